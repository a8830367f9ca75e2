"""Bootstrapping builds thousands of scorers, so looking up a compiled function must be fast."""

import numpy as np
import pytest

from mcdist.kernel import compiling
from mcdist.model.activations import ACTIVATIONS, Activation
from mcdist.model.costs import COSTS, LossSpec
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.objective import Objective, run_network

FLOOR = 0.0


@pytest.mark.parametrize("cost", COSTS)
def test_built_in_cost_is_fingerprinted_once(cost, monkeypatch):
    addresses = []
    monkeypatch.setattr(compiling, "_addresses", {})
    monkeypatch.setattr(
        compiling, "_compile_callback", lambda *_: addresses.append(1) or len(addresses)
    )
    monkeypatch.setattr(Objective, "_arrays", {})
    rows = Examples(np.zeros((9, 1), np.float32), np.zeros((9, 1)), np.ones(9))
    objective = Objective(Network((1, 2, 1)), LossSpec(cost, 1), rows)
    objective.build_scorer()
    first = len(addresses)
    objective.build_scorer()
    assert 0 < first == len(addresses)


def test_external_activation_recompiles_when_global_changes(monkeypatch):
    monkeypatch.setitem(ACTIVATIONS, "toy", Activation(lambda z: z.clamp_min(FLOOR)))
    for floor in (0.0, -1.0):
        monkeypatch.setitem(globals(), "FLOOR", floor)
        weights, inputs = np.array([1, 0, 1, 0]), np.array([[-2.0]])
        assert run_network(Network((1, 1, 1), "toy"), weights, inputs) == floor
