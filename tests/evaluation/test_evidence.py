import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter
from sklearn import metrics

import mcdist
from mcdist.evaluation.bootstrap import Bootstrap
from mcdist.evaluation.comparison import MODEL, compare_with_baselines
from mcdist.model.costs import LossSpec
from mcdist.model.examples import Examples
from tests.evaluation.support import FIVE_TO_ONE, ZOOM_OPTIONS, make_loans, make_market, train_run
from tests.support import read_cli_table, run_mcdist

TABLE, NEW = make_loans(1500), make_loans(3000, 1)


def make_examples(targets):
    return Examples(np.zeros((len(targets), 0), "f4"), targets[:, None], np.ones(len(targets)))


def compute_mean_target(rows, resample):
    return {"mean": resample.targets.mean()}


@pytest.mark.parametrize("rows", [500, 50_000])
@pytest.mark.slow
def test_intervals_agree_with_paired_t_test(rows):
    y_true, first, second = np.random.default_rng(0).normal(size=(3, rows, 1)).astype("f4")
    cost_inputs = {MODEL: y_true + first, "other": y_true + first + second / 2}
    result = compare_with_baselines(
        LossSpec("mae"), cost_inputs, make_examples(y_true[:, 0].astype(float)), False, "test"
    )
    model_losses, other_losses = (abs(scores - y_true)[:, 0] for scores in cost_inputs.values())
    for fields, prefix, losses in (
        (result, "test", model_losses),
        (result["baselines"]["other"], "test_difference", model_losses - other_losses),
    ):
        low, high = stats.ttest_1samp(losses, 0).confidence_interval()
        ends = [fields[f"{prefix}_low"], fields[f"{prefix}_high"]]
        assert ends == pytest.approx([low, high], abs=0.15 * float(high - low))


def test_block_bootstrap_width_matches_autocorrelation():
    series = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=2000))
    low, high = Bootstrap(make_examples(series), True).compute_intervals(compute_mean_target)[
        "mean"
    ]
    assert high - low == pytest.approx(2 * 1.96 / (1 - 0.8) / 2000**0.5, rel=0.25)


def test_zero_errors_on_few_rows_give_nonzero_upper_bound():
    labels = np.arange(30.0) % 2
    cost_inputs = {MODEL: (labels[:, None] - 0.5).astype("f4")}
    result = compare_with_baselines(
        LossSpec("error", 2), cost_inputs, make_examples(labels), False, "test"
    )
    assert result["test_cost"] == 0
    assert 0.05 < result["test_high"] < 0.15


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("loans")
    NEW.to_csv(directory / "new.csv", index=False)
    pd.DataFrame([[0, 2], ["amount", 0]]).to_csv(directory / "costs.csv")
    train_run(TABLE, cost="matrix", matrix=FIVE_TO_ONE, run=directory / "run")
    return directory


@pytest.mark.slow
def test_evaluate_scores_same_decisions_by_another_cost(directory):
    run = mcdist.load(directory / "run")
    y_true, y_pred, probabilities = NEW["bad"], run.predict(NEW), run.predict_proba(NEW)[:, 1]
    for cost, expected in {
        "f1": 1 - metrics.f1_score(y_true, y_pred),
        "auc": 1 - metrics.roc_auc_score(y_true, probabilities),
        "log-loss": metrics.log_loss(y_true, probabilities),
        "mse": metrics.brier_score_loss(y_true, probabilities),
    }.items():
        assert run.evaluate(NEW, cost=cost)["cost"] == pytest.approx(expected, rel=1e-4)
    arguments = [
        "evaluate",
        "run",
        "new.csv",
        "--cost",
        "matrix",
        "--matrix",
        "costs.csv",
        "--json",
    ]
    result = json.loads(run_mcdist(*arguments, cwd=directory).stdout)
    row_costs = np.where(y_true == y_pred, 0, np.where(y_true, NEW["amount"], 2))
    assert result["cost"] == pytest.approx(row_costs.mean(), rel=1e-5)
    assert result["recall"] == pytest.approx(metrics.recall_score(y_true, y_pred))
    assert result["intervals"]["cost"][0] < result["cost"] < result["intervals"]["cost"][1]


@pytest.mark.slow
def test_importance_is_reported_per_table_column(directory):
    table = read_cli_table("importance", "run", "new.csv", cwd=directory).set_index("column")
    assert list(table.index[:2]) == ["risk", "home"]
    assert (table["low"][:2] > 0).all()
    assert (table["importance"][2:].abs() < 0.02).all()
    run, random = mcdist.load(directory / "run"), np.random.default_rng(1)

    def compute_cost(frame):
        return np.array(FIVE_TO_ONE)[frame["bad"], run.predict(frame)].mean()

    permuted_costs = [
        compute_cost(NEW.assign(risk=random.permutation(NEW["risk"]))) for _ in range(10)
    ]
    assert table["importance"]["risk"] == pytest.approx(
        np.mean(permuted_costs) - compute_cost(NEW), rel=0.1
    )


@pytest.mark.slow
def test_trading_metrics_are_net_of_transaction_costs():
    frame, options = make_market(600), {"cost": "sharpe", "transaction_cost": 0.001, "periods": 252}
    run, later = train_run(frame, ZOOM_OPTIONS, test=0.25, **options), frame[450:]

    def compute_net_metrics(positions):
        trades = abs(np.diff(positions, prepend=0))
        returns = positions * later["gain"].to_numpy() - 0.001 * trades
        cumulative = pd.Series([0, *returns]).cumsum()
        return {
            "annual_sharpe": returns.mean() / returns.std() * 252**0.5,
            "net_return": returns.sum(),
            "max_drawdown": (cumulative.cummax() - cumulative).max(),
            "turnover": trades.mean(),
        }

    summary, expected = run.summary, compute_net_metrics(run.predict(later))
    for name, expected_metrics in {
        "model": expected,
        "buy-and-hold": compute_net_metrics(np.ones(150)),
    }.items():
        result = summary["test_metrics"][name]
        assert {key: result[key] for key in expected_metrics} == pytest.approx(
            expected_metrics, rel=1e-5
        )
    headline = summary["test_cost"] * summary["cost_factor"]
    assert headline == pytest.approx(expected["annual_sharpe"], rel=1e-4)

    trader = mcdist.MonteCarloRegressor(0, chains=1, **options)
    trader.fit(frame[["signal", "other"]][:450], frame["gain"][:450])
    inputs = later[["signal", "other"]]
    expected = compute_net_metrics(trader.predict(inputs))["annual_sharpe"]
    assert trader.score(inputs, later["gain"]) == pytest.approx(expected, rel=1e-5)
