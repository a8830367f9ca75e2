"""Zoom's model selection with rare classes and row weights."""

import numpy as np
import pytest
from sklearn import datasets, metrics

import mcdist
from mcdist.methods.box import Box
from mcdist.methods.problem import NetworkProblem
from mcdist.model.costs import LossSpec
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.runs.request import build_network_setup
from tests.support import build_search

ZOOM = {"method": "zoom", "hidden": 3, "chains": 2, "workers": 1}


def build_weighted_search(inputs, targets, weights, **options):
    return build_network_setup(
        inputs, mcdist.TrainConfig(**options), targets, weights
    ).create_searches()[0]


def make_rare_class_table(count, common=1):
    """Return `common` frequent classes and a well-separated last class of `count` rows."""
    inputs = np.random.default_rng(count).normal(size=(300, 3))
    labels = (inputs[:, 1] > 0) * (common - 1)
    inputs[:count, 0], labels[:count] = np.linspace(3.5, 4, count), common
    return inputs, labels


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 5])  # none held out, and one
@pytest.mark.parametrize("cost", ["f1", "balanced-error", "auc"])
def test_zoom_learns_class_that_is_rare_in_validation(count, cost):
    inputs, labels = make_rare_class_table(count)
    assert not build_search(inputs, labels, method="zoom", cost=cost).problem.has_validation
    assert mcdist.train(inputs, labels, cost=cost, **ZOOM).summary["train_cost"] < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"cost": "f1"}, {"cascade": "((0,1),2)"}])
def test_zoom_learns_rare_class_in_multiclass_and_cascade(options):
    inputs, labels = make_rare_class_table(2, common=2)
    y_pred = mcdist.train(inputs, labels, **ZOOM | options).predict(inputs)
    assert metrics.recall_score(labels, y_pred, average=None).min() > 0.9


def test_selection_adds_training_rows_of_underrepresented_class_only():
    def make_examples(labels):
        return Examples(np.zeros((len(labels), 1), "f4"), np.c_[labels] + 0.0, np.ones(len(labels)))

    train, validation = (
        make_examples([0] * 39 + [1] * 39 + [2] * 2),
        make_examples([0] * 10 + [1] * 10),
    )
    box = Box(-np.ones(6), np.ones(6))
    selection = NetworkProblem(
        Network((1, 3)), LossSpec("f1", 3), box, train, validation
    ).get_examples("selection")
    totals = np.bincount(selection.targets[:, 0].astype(int), selection.weights)
    np.testing.assert_allclose(totals, [10, 10, 2 * 0.2])


def test_balanced_surrogate_uses_row_weights():
    inputs, labels = datasets.make_classification(120, 4, weights=[0.7], random_state=0)
    weights = np.where(labels, 50.0, 1.0) * (1 + np.arange(120) % 3)
    options = {"method": "zoom", "cost": "balanced-error", "hidden": 0}
    problem = build_weighted_search(inputs, labels, weights, **options).problem
    train, model_weights = problem.get_examples(), np.float32([[1, -1, 0.5, 0, 2]])
    y_true = train.targets[:, 0]
    losses = np.logaddexp(
        0, (1 - 2 * y_true) * (train.inputs @ model_weights[0, :4] + model_weights[0, 4])
    )
    class_losses = [
        np.average(losses[y_true == k], weights=train.weights[y_true == k]) for k in (0, 1)
    ]
    assert problem.get_scorer(surrogate=True).compute_costs(model_weights)[0] == pytest.approx(
        np.mean(class_losses), 1e-5
    )


def test_subsample_size_scales_with_effective_rows():
    inputs, targets = datasets.make_friedman1(20_000, 5, random_state=0)
    weights = np.where(np.arange(20_000) % 20, 1e-6, 1.0)
    plain, weighted = (
        build_weighted_search(inputs, targets, row_weights, method="zoom")
        .create_runner(0)
        .create_chain(0, None)
        for row_weights in (None, weights)
    )
    assert weighted.subsample_size == pytest.approx(20 * plain.subsample_size, 0.1)
