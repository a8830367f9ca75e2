"""A new likelihood with a new link needs only its own entries in `COSTS` and `LINKS`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.kernel.elementary import softplus
from mcdist.kernel.sampler.proposal_loss import Loss
from mcdist.model.costs import COSTS, Cost, CostTargets
from mcdist.model.costs.definition import build_mean_head
from mcdist.model.likelihoods.base import Dispersion, KernelTargets, Likelihood
from mcdist.model.links import LINKS
from tests.export.support import READERS


def compute_toy_loss(output, target):
    residual = softplus(output) - target
    return residual * residual


@dataclass(frozen=True)
class ToyLikelihood(Likelihood):
    """Gaussian noise around softplus(output)."""

    link: ClassVar = "softplus"
    loss: ClassVar = Loss(
        "toy", "pointwise", lambda row: compute_toy_loss(row.score, *row.columns), 1
    )
    dispersion: ClassVar = Dispersion(shape=0.5)

    def fit_intercept(self, examples):
        return np.log(np.expm1(self.prepare_targets(examples).columns[0].mean(axis=0)))

    def prepare_targets(self, examples):
        targets = self.loss_spec.standardize_targets(examples.targets)
        return KernelTargets(0 * targets, [targets])


def prepare_toy_targets(loss_spec, examples):
    divisor = examples.weights.sum() / loss_spec.target_scale[0] ** 2
    return CostTargets(loss_spec.standardize_targets(examples.targets), examples.weights, [divisor])


TOY_COST = Cost(
    ("regress",),
    prepare_toy_targets,
    lambda _: build_mean_head(lambda row: compute_toy_loss(*row.outputs, *row.targets), 1),
    link=ToyLikelihood.link,
    likelihood=ToyLikelihood,
)


@pytest.mark.slow
@pytest.mark.service
def test_toy_likelihood_is_sampled_and_exported(tmp_path, monkeypatch):
    monkeypatch.setitem(LINKS, "softplus", lambda outputs: list(map(softplus, outputs)))
    monkeypatch.setitem(COSTS, "toy", TOY_COST)
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.uniform(-3, 3, 500)})
    table["y"] = np.logaddexp(0, 2 * table["x"] - 1) + 0.1 * random.normal(size=500)

    run = mcdist.train(table, target="y", cost="toy", hidden=0, scale=False, workers=1)

    assert run.summary["method"] == "mcmc"
    assert run.weights()["estimate"] == pytest.approx([2, -1], abs=0.05)
    predictions = run.predict(table)
    error = np.mean((predictions - table["y"]) ** 2)
    assert run.summary["train_cost"] == pytest.approx(error, rel=1e-4)
    assert error == pytest.approx(0.01, rel=0.2)
    for format_name, read in READERS.items():
        mcdist.export_model(run, path := tmp_path / f"model.{format_name}")
        assert read(path, table)[1][:, 0] == pytest.approx(predictions, rel=1e-4), format_name
