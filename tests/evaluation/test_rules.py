import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

import mcdist
from mcdist.evaluation.baselines import LINEAR, fit_baselines, predict_out_of_fold
from mcdist.model.costs import LossSpec
from mcdist.model.examples import Examples
from mcdist.runs.matrix_file import MatrixInput
from tests.evaluation.support import (
    FIVE_TO_ONE,
    MCMC_OPTIONS,
    ZOOM_OPTIONS,
    compute_true_probability,
    make_loans,
    train_run,
)
from tests.support import IRIS, make_random_examples

TABLE, NEW = make_loans(1500), make_loans(20_000, 1)
COSTS = {
    "log-loss": {},
    "matrix": {"matrix": FIVE_TO_ONE},
    "f1": {},
    "balanced-error": {},
    "auc": {},
    "mse": {"task": "classify"},
    "recall-at-precision": {"precision": 0.7},
}


def compute_matrix_cost(y_true, y_pred):
    return np.mean(np.where(y_true == y_pred, 0, np.where(y_true, 5, 1)))


@pytest.mark.parametrize(
    "budget", [MCMC_OPTIONS, ZOOM_OPTIONS, {"method": "delta"}], ids=["mcmc", "zoom", "delta"]
)
@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.slow
def test_probabilities_are_calibrated_under_every_cost(cost, budget):
    y_prob = train_run(TABLE, budget, cost=cost, **COSTS[cost]).predict_proba(NEW)[:, 1]
    assert y_prob.mean() == pytest.approx(NEW["bad"].mean(), abs=0.03)
    bayes_loss = metrics.log_loss(NEW["bad"], compute_true_probability(NEW))
    assert metrics.log_loss(NEW["bad"], y_prob) < 1.05 * bayes_loss


@pytest.mark.slow
def test_cost_matrix_gives_exact_threshold_to_model_and_baseline():
    run = train_run(TABLE, cost="matrix", matrix=FIVE_TO_ONE, test=NEW)
    y_pred, summary = run.predict(NEW), run.summary
    assert (y_pred == (run.predict_proba(NEW)[:, 1] > 1 / 6)).all()
    assert summary["rule"] == "1 if its probability is above 0.167, else 0"
    assert summary["test_cost"] == pytest.approx(compute_matrix_cost(NEW["bad"], y_pred))
    old, new = (pd.get_dummies(table.drop(columns="bad")) for table in (TABLE, NEW))
    linear = LinearDiscriminantAnalysis().fit(old, TABLE["bad"]).predict_proba(new)[:, 1] > 1 / 6
    costs = {name: fields["test"] for name, fields in summary["baselines"].items()}
    assert costs["linear"] == pytest.approx(compute_matrix_cost(NEW["bad"], linear), rel=0.02)
    assert costs["constant"] == pytest.approx(compute_matrix_cost(NEW["bad"], 1))


@pytest.mark.parametrize("budget", [MCMC_OPTIONS, ZOOM_OPTIONS], ids=["mcmc", "zoom"])
@pytest.mark.slow
def test_decision_uses_cost_column_of_each_row(budget, tmp_path):
    (tmp_path / "costs.csv").write_text("true,NA,EU\nEU,amount,0.5\nNA,-0.1*amount,2\n")
    old, new = (table.assign(bad=np.array(["NA", "EU"])[table["bad"]]) for table in (TABLE, NEW))
    run = train_run(old, budget, cost="matrix", matrix=tmp_path / "costs.csv", not_missing="NA")
    assert "amount" in run.encoding.feature_names
    bad, amount = run.predict_proba(new)[:, run.encoding.classes.index("EU")], new["amount"]
    is_rejected = bad * 0.5 + (1 - bad) * 2 < bad * amount - (1 - bad) * 0.1 * amount
    assert ((run.predict(new) == "EU") == is_rejected).all()
    row_costs = np.where(
        NEW["bad"], np.where(is_rejected, 0.5, amount), np.where(is_rejected, 2, -0.1 * amount)
    )
    assert run.evaluate(new)["cost"] == pytest.approx(row_costs.mean(), rel=1e-5)


@pytest.mark.parametrize("corner", ["", "true"])
@pytest.mark.parametrize("title", ["", "Costs\n"])
def test_matrix_file_accepts_numeric_labels_with_cost_columns(corner, title, tmp_path):
    (tmp_path / "costs.csv").write_text(f"{title}{corner},0,1\n0,0,2*fee\n1,5*amount,0\n")
    read, given = map(
        MatrixInput.from_source, [tmp_path / "costs.csv", [[0, "2*fee"], ["5*amount", 0]]]
    )
    assert read.cost_column_names == given.cost_column_names
    assert read.to_cost_matrix((0, 1)) == given.to_cost_matrix((0, 1))


def test_target_is_rejected_as_cost_column():
    with pytest.raises(mcdist.InputError, match="cannot name the target"):
        train_run(TABLE, cost="matrix", matrix=[[0, 1], ["5*bad", 0]])


@pytest.mark.parametrize("cascade", [None, "chain"])
def test_multiclass_decision_minimises_expected_cost(cascade):
    matrix = np.array([[0, 1, 1], [1, 0, 1], [1, 40, 0]])
    run = mcdist.train(
        *IRIS, cost="matrix", matrix=matrix, cascade=cascade, workers=1, **MCMC_OPTIONS
    )
    probabilities, y_pred = run.predict_proba(IRIS[0]), run.predict(IRIS[0])
    assert (y_pred == (probabilities @ matrix).argmin(axis=1)).all()
    assert (y_pred != probabilities.argmax(axis=1)).any()


@pytest.mark.slow
def test_f1_threshold_is_near_optimal():
    run = train_run(TABLE, cost="f1", sweeps=400)
    y_prob = run.predict_proba(NEW)[:, 1]
    precision, recall, _ = metrics.precision_recall_curve(NEW["bad"], y_prob)
    best = np.max(2 * precision * recall / (precision + recall + 1e-30))
    assert metrics.f1_score(NEW["bad"], run.predict(NEW)) > best - 0.005
    assert metrics.f1_score(NEW["bad"], y_prob > 0.5) < best - 0.02


@pytest.mark.slow
def test_f1_rule_finds_class_too_rare_for_folds():
    inputs = np.random.default_rng(0).normal(size=(300, 3)).clip(-2.2, 2.2)
    inputs[[60, 90], 0] = 3.0, 3.2
    run = mcdist.train(inputs, inputs[:, 0] > 2.5, cost="f1", hidden=3, chains=2, workers=1)
    assert np.flatnonzero(run.predict(inputs)).tolist() == [60, 90]


@pytest.mark.slow
def test_ranking_rules_meet_precision_and_top_fraction():
    y_pred = train_run(TABLE, cost="recall-at-precision", precision=0.7, sweeps=200).predict(NEW)
    assert 0.68 < metrics.precision_score(NEW["bad"], y_pred) < 0.78
    y_pred = train_run(TABLE, cost="precision-at-top", top=0.1).predict(TABLE)
    assert y_pred.sum() == 150
    assert not train_run(TABLE, cost="recall-at-precision", precision=0.999).predict(NEW).any()


@pytest.mark.slow
def test_custom_decision_cost_gets_columns_and_threshold():
    def compute_loss(y_true, probabilities, columns):
        return np.mean(np.where(probabilities > 0.5, 1 - y_true, y_true * columns["amount"]))

    run = train_run(TABLE, cost=compute_loss, cost_column="amount")
    cost = compute_loss(NEW["bad"], run.predict(NEW), NEW)
    assert run.evaluate(NEW)["cost"] == pytest.approx(cost)
    assert cost < 1.05 * compute_loss(NEW["bad"], compute_true_probability(NEW) > 1 / 11.5, NEW)


@pytest.mark.slow
def test_custom_probability_cost_is_offset_only_if_it_improves():
    def compute_brier(y_true, probabilities):
        return np.mean((y_true - probabilities) ** 2)

    def compute_weighted_brier(y_true, probabilities):
        return np.mean((y_true - probabilities) ** 2 * (1 + 8 * y_true))

    run = train_run(TABLE, cost=compute_brier, test=NEW)
    expected = compute_brier(NEW["bad"], run.predict_proba(NEW)[:, 1])
    assert run.summary["test_cost"] == pytest.approx(expected, rel=1e-5)
    assert train_run(TABLE, cost=compute_weighted_brier).summary["threshold"] == pytest.approx(
        0.1, abs=0.03
    )


@pytest.mark.parametrize("rows", [8, 200])
def test_linear_baseline_is_least_squares_in_and_out_of_fold(rows):
    plain = make_random_examples(rows, 10, weighted=True)
    inputs = np.column_stack([plain.inputs * 50 + 1000, plain.inputs[:, 0] * 50, np.ones(rows)])
    examples = Examples(inputs.astype("f4"), plain.targets, plain.weights)
    baseline = fit_baselines(LossSpec("mse"), examples)[LINEAR]

    def fit_reference(subset):
        return LinearRegression().fit(
            plain.inputs[subset], plain.targets[subset], plain.weights[subset]
        )

    expected = fit_reference(slice(None)).predict(plain.inputs)
    np.testing.assert_allclose(baseline.compute_cost_inputs(examples), expected, atol=0.01)
    if rows > 10:
        out_of_fold = predict_out_of_fold(baseline, examples, np.arange(rows))[:50]
        expected = fit_reference(slice(50, None)).predict(plain.inputs[:50])
        np.testing.assert_allclose(out_of_fold, expected, atol=0.01)
