import numpy as np
import pytest
from scipy.special import log_expit

from mcdist.kernel import forward, layers, step
from mcdist.model.costs import LossSpec
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.objective import Objective, apply_link, run_network
from tests import oracle
from tests.support import make_random_examples


@pytest.mark.parametrize("activation", oracle.ACTIVATIONS)
@pytest.mark.parametrize("sizes", [(1, 1, 1), (13, 7, 5, 4)])
def test_forward_pass_matches_oracle(sizes, activation):
    network, inputs = Network(sizes, activation), make_random_examples(77, sizes[0]).inputs
    weights = np.random.default_rng(1).normal(size=network.weight_count).astype("f4")
    expected = oracle.compute_outputs(sizes, activation, weights, inputs)
    np.testing.assert_allclose(run_network(network, weights, inputs), expected, 1e-5, 1e-5)


def test_elementary_functions_have_single_precision():
    z = np.r_[np.linspace(-30, 30, 200_001), -1e30, 1e30].astype("f4")[:, None]
    assert abs(apply_link("position", z) - np.tanh(z.astype(float))).max() < 7e-7
    np.testing.assert_allclose(apply_link("log-sigmoid", z), log_expit(z.astype(float)), 3e-7, 3e-7)


def test_scorer_counts_each_row_once_for_any_row_and_candidate_count():
    network = Network((3, 2, 1), "tanh")
    weights = np.random.default_rng(0).normal(size=(131, network.weight_count))
    for rows in [*range(1, 70), 95, 96, 97, 1001]:
        examples = make_random_examples(rows, 3, weighted=True)
        residuals = (
            oracle.compute_outputs(network.sizes, "tanh", weights, examples.inputs)
            - examples.targets
        )
        expected = np.average(residuals[..., 0] ** 2, axis=1, weights=examples.weights)
        scorer = Objective(network, LossSpec("mse"), examples).build_scorer()
        np.testing.assert_allclose(scorer.compute_costs(weights), expected, 2e-5, 1e-5)
        assert (
            scorer.compute_costs(weights[:3]).tolist() == scorer.compute_costs(weights)[:3].tolist()
        )


@pytest.mark.slow
def test_scorer_sums_millions_of_rows_accurately():
    rows = 3_000_000
    examples = Examples(np.zeros((rows, 1), "f4"), np.full((rows, 1), 0.1), np.ones(rows))
    scorer = Objective(Network((1, 1)), LossSpec("mae"), examples).build_scorer()
    assert scorer.compute_costs(np.zeros((1, 2)))[0] == pytest.approx(0.1, 1e-6)


def test_scorer_returns_infinity_on_overflow():
    network, examples = Network((1, 1, 1), "relu"), make_random_examples(40, 1, classes=2)
    scorer = Objective(network, LossSpec("error", 2), examples).build_scorer()
    assert scorer.compute_costs(np.array([[1e30, 1e30, 1e30, 0]])) == np.inf


@pytest.mark.parametrize(
    ("rows", "loss_spec"), [(4, LossSpec("mse")), (75, LossSpec("log-loss", 5))]
)
@pytest.mark.slow
def test_costs_are_identical_for_8_and_16_lane_registers(rows, loss_spec, monkeypatch):
    network = Network((9, 13, loss_spec.output_count), "tanh")
    objective = Objective(network, loss_spec, make_random_examples(rows, 9, loss_spec.class_count))
    weights, costs = np.random.default_rng(0).normal(size=(50, network.weight_count)), []
    compile_address = forward.compile_address
    for width in (8, 16):
        for module in (layers, step):
            monkeypatch.setattr(module, "get_register_width", lambda width=width: width)
        monkeypatch.setattr(
            forward,
            "compile_address",
            lambda f, types, name, width=width: compile_address(f, types, f"{name} on {width}"),
        )
        costs.append(objective.build_scorer().compute_costs(weights).tolist())
    assert costs[0] == costs[1]
