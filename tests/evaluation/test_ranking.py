"""`precision-at-top` and `recall-at-precision` report the labels that `predict` gives."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from mcdist.cli.summary_text import format_summary
from mcdist.model.costs import COSTS, LossSpec
from mcdist.model.examples import Examples
from mcdist.model.objective import evaluate_scores
from tests.evaluation.support import MCMC_OPTIONS, ZOOM_OPTIONS, make_loans, train_run
from tests.support import make_random_examples

TOP = {"cost": "precision-at-top", "top": 0.1}
RECALL = {"cost": "recall-at-precision", "precision": 0.6}


def make_tied_table(row_count, seed=0):
    """Three plans of equal size, of which 70%, 30% and 3% are positive."""
    generator = np.random.default_rng(seed)
    plans = generator.integers(3, size=row_count)
    labels = generator.random(row_count) < np.array([0.7, 0.3, 0.03])[plans]
    return pd.DataFrame({"plan": np.array(["a", "b", "c"])[plans], "bad": labels.astype(int)})


def make_examples(labels):
    return Examples(np.zeros((len(labels), 0)), np.array(labels)[:, None], np.ones(len(labels)))


@pytest.mark.parametrize("make_table", [make_tied_table, make_loans])
@pytest.mark.parametrize(
    ("options", "score"), [(TOP, metrics.precision_score), (RECALL, metrics.recall_score)]
)
@pytest.mark.parametrize("budget", [MCMC_OPTIONS, ZOOM_OPTIONS], ids=["mcmc", "zoom"])
@pytest.mark.slow
def test_reported_costs_are_those_of_predict(make_table, options, score, budget):
    table, test_table = make_table(900), make_table(500, 1)
    run = train_run(
        table, budget, test=test_table, validation=0, method=budget.get("method", "mcmc"), **options
    )
    for key, rows in (("train_cost", table), ("test_cost", test_table)):
        expected = 1 - score(rows["bad"], run.predict(rows))
        assert expected < 1
        assert run.summary[key] == pytest.approx(expected)
        assert run.evaluate(rows)["cost"] == pytest.approx(expected)
        assert run.evaluate(rows, **options)["cost"] == pytest.approx(expected)


@pytest.mark.slow
def test_tied_top_rows_are_flagged_in_every_split_and_baseline():
    table = make_tied_table(900)
    run, is_top = train_run(table, cv=3, **TOP), table["plan"] == "a"
    assert (run.predict(table) == is_top).all()
    summary, expected = run.summary, 1 - table["bad"][is_top].mean()
    assert summary["cv_cost"] == pytest.approx(expected)
    assert summary["baselines"]["linear"]["cv"] == pytest.approx(expected)
    assert summary["baselines"]["constant"]["cv"] == pytest.approx(1 - table["bad"].mean())
    assert summary["validation_cost"] == pytest.approx(expected, abs=0.05)
    assert f"flags {is_top.mean():.1%} of the rows, for a --top of 0.1" in format_summary(summary)


def test_constant_baseline_has_no_recall_below_precision():
    summary = train_run(make_loans(600), **RECALL).summary
    assert summary["baselines"]["constant"]["train"] == 1
    assert summary["status"] == "converged"


@pytest.mark.parametrize(
    ("group_sizes", "flagged_count"),
    [([30, 70], 30), ([1, 29, 70], 30), ([8, 22, 70], 8), ([1, 199], 1), ([100], 100)],
)
def test_top_threshold_is_nearest_by_ratio(group_sizes, flagged_count):
    # Adjacent floats, whose midpoint may round to either.
    levels = 2 - np.arange(len(group_sizes)) * np.spacing(np.float32(1))
    scores = np.repeat(levels, group_sizes).astype("f4")[:, None]
    loss_spec = LossSpec("precision-at-top", 2, options={"top": 0.1})
    threshold = COSTS[loss_spec.cost].find_threshold(
        loss_spec, scores, make_examples(np.ones(len(scores)))
    )
    assert (scores > np.float32(threshold)).sum() == flagged_count


def test_tied_rows_at_required_precision_are_flagged():
    scores = np.repeat([1, -1], 100).astype("f4")[:, None]
    examples = make_examples(np.arange(200) < 61)
    loss_spec = LossSpec("recall-at-precision", 2, options={"precision": 0.6})
    assert COSTS[loss_spec.cost].find_threshold(loss_spec, scores, examples) == 0


@pytest.mark.parametrize("weighted", [False, True])
def test_costs_at_in_sample_thresholds_match_scikit_learn(weighted):
    examples = make_random_examples(200, 1, classes=2, weighted=weighted)
    labels, weights = examples.targets[:, 0], examples.weights
    scores = examples.inputs + examples.targets.astype("f4")

    def compute_cost(name, scores, **options):
        loss_spec = LossSpec(name, 2, options=options)
        threshold = COSTS[name].find_in_sample_threshold(loss_spec, scores, examples)
        return evaluate_scores(loss_spec, scores - threshold, examples)

    tied = scores.round(1)
    precision, recall, _ = metrics.precision_recall_curve(labels, tied[:, 0], sample_weight=weights)
    expected = 1 - recall[precision >= 0.8].max()
    assert compute_cost("recall-at-precision", tied, precision=0.8) == pytest.approx(expected)
    flagged = scores[:, 0] > 1
    top = np.average(flagged, weights=weights)
    expected = 1 - metrics.precision_score(labels, flagged, sample_weight=weights)
    assert compute_cost("precision-at-top", scores, top=top) == pytest.approx(expected)


def test_evaluate_with_other_top_fraction_scores_ranking():
    run, table = train_run(make_loans(600), **TOP), make_loans(500, 1)
    top_rows = np.argsort(-run.predict_proba(table)[:, 1])[:150]
    assert run.evaluate(table, top=0.3)["cost"] == pytest.approx(1 - table["bad"][top_rows].mean())
