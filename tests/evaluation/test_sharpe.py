"""The Sharpe ratio on overlapping returns, and its bootstrap interval under transaction costs."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import mcdist
from mcdist.evaluation.comparison import MODEL, compare_with_baselines
from mcdist.evaluation.metrics import Predictions
from mcdist.evaluation.resampled_cost import bind_costs
from mcdist.model.costs import COSTS, LossSpec
from mcdist.model.costs.horizon import detect_horizon
from mcdist.model.examples import Examples
from mcdist.model.objective import evaluate_scores
from tests.evaluation.support import ZOOM_OPTIONS, train_run

TRADING = {"cost": "sharpe", "periods": 252}


def sum_returns(returns, horizon):
    return np.convolve(returns, np.ones(horizon), "valid")


def make_examples(targets):
    return Examples(np.zeros((len(targets), 0), "f4"), targets[:, None], np.ones(len(targets)))


def make_scores(generator, row_count, autocorrelation):
    shocks = generator.normal(size=row_count + 500) * np.sqrt(1 - autocorrelation**2)
    return lfilter([1], [1, -autocorrelation], shocks)[500:, None].astype("f4")


def make_market(horizon, row_count=4000):
    """Return a table, and the annual Sharpe ratio of its daily returns on the last quarter."""
    generator = np.random.default_rng(0)
    returns = generator.normal(0.001, 0.01, row_count + horizon - 1)
    table = pd.DataFrame(
        {"x": generator.normal(size=row_count), "y": sum_returns(returns, horizon)}
    )
    last_quarter = returns[-row_count // 4 :]
    return table, last_quarter.mean() / last_quarter.std() * 252**0.5


@pytest.mark.parametrize("horizon", [1, 2, 5, 21, 63])
def test_horizon_is_detected_in_compounded_heavy_tailed_returns(horizon):
    for seed in range(20):
        log_returns = 0.01 * np.random.default_rng(seed).standard_t(4, 600)
        assert detect_horizon(np.expm1(sum_returns(log_returns, horizon))) == horizon


@pytest.mark.parametrize("autocorrelation", [-0.3, 0.3, 0.6, 0.95])
def test_autoregressive_returns_have_no_horizon(autocorrelation):
    assert detect_horizon(make_scores(np.random.default_rng(0), 600, autocorrelation)[:, 0]) == 1


@pytest.mark.parametrize("returns", [[0.1], [0.1, 0.2, 0.3], [0.1] * 50, range(50)])
def test_degenerate_returns_have_no_horizon(returns):
    assert detect_horizon(np.array(returns, float)) == 1


@pytest.mark.parametrize(
    ("horizon", "options"), [(5, {"cv": 2, "gap": 5}), (5, {}), (10, {}), (1, {"cv": 2, "gap": 5})]
)
@pytest.mark.slow
def test_buy_and_hold_has_sharpe_ratio_of_daily_returns(horizon, options):
    table, expected = make_market(horizon)
    run = train_run(table, ZOOM_OPTIONS, test=0.25, **TRADING, **options)
    summary = run.summary
    metrics = summary["test_metrics"]["buy-and-hold"]
    assert metrics["annual_sharpe"] == pytest.approx(expected, rel=0.12)
    assert metrics["net_return"] == pytest.approx(table["y"][3000:].sum() / horizon, rel=1e-5)
    headline = summary["baselines"]["buy-and-hold"]["test"] * summary["cost_factor"]
    assert headline == pytest.approx(metrics["annual_sharpe"])
    assert run.evaluate(table[3000:])["cost"] == pytest.approx(summary["test_cost"])


@pytest.mark.parametrize("autocorrelation", [0, 0.7, 0.99])
def test_overlapping_sharpe_matches_staggered_daily_returns(autocorrelation):
    generator, row_count, fee = np.random.default_rng(0), 100_000, 0.001
    scores = make_scores(generator, row_count, autocorrelation)
    positions = pd.Series(np.tanh(scores[:, 0].astype(float)))
    exposures = positions.rolling(5, min_periods=1).sum().to_numpy() / 5
    returns = 0.001 * exposures + generator.normal(0, 0.01, row_count)
    daily = exposures * returns - fee * abs(np.diff(exposures, prepend=0)) / 4
    loss_spec = LossSpec("sharpe", options={"horizon": 5, "transaction_cost": fee / 4})
    cost = evaluate_scores(loss_spec, scores[:-4], make_examples(sum_returns(returns, 5)))
    assert -cost == pytest.approx(daily.mean() / daily.std(), rel=0.03)


@pytest.mark.parametrize("horizon", [1, 5, 200])
def test_kernel_and_row_terms_give_equal_cost(horizon):
    generator = np.random.default_rng(0)
    examples = make_examples(generator.normal(size=101))
    examples = dataclasses.replace(examples, weights=generator.uniform(1, 3, 101))
    loss_spec = LossSpec("sharpe", options={"horizon": horizon, "transaction_cost": 0.1})
    for scores in (make_scores(generator, 101, 0.5), np.zeros((101, 1), "f4")):
        [expected] = bind_costs(loss_spec, [scores], examples)(slice(None), examples)
        assert evaluate_scores(loss_spec, scores, examples) == pytest.approx(expected, rel=1e-5)


def test_given_horizon_overrides_detection():
    table, _ = make_market(5, 600)
    settings = mcdist.TrainConfig(target="y", horizon=1, **TRADING)
    assert (
        mcdist.build_network_setup(table, settings).architecture.loss_spec.options["horizon"] == 1
    )


def test_continue_adds_no_horizon_to_run_without_one(tmp_path, monkeypatch):
    table, _ = make_market(5, 600)
    with monkeypatch.context() as patch:
        undetecting = dataclasses.replace(COSTS["sharpe"], infer_options=lambda examples: {})
        patch.setitem(COSTS, "sharpe", undetecting)
        expected = train_run(table, ZOOM_OPTIONS, run=tmp_path, **TRADING).summary
    assert (
        train_run(table, ZOOM_OPTIONS, run=tmp_path, continues=True, **TRADING).summary == expected
    )


def test_resampling_charges_no_fee_where_blocks_join():
    """The position changes once, so no resample has many trades."""
    scores = np.repeat([10, -10], 200).astype("f4")[:, None]
    examples = make_examples(np.random.default_rng(0).normal(0, 0.01, 400))
    predictions = Predictions(LossSpec("sharpe"), examples, scores, scores)
    low, high = predictions.compute_intervals(True)["turnover"]
    assert low == 0 and high < 4 * 3 / 400


@pytest.mark.parametrize("horizon", [1, 5])
@pytest.mark.slow
def test_sharpe_interval_covers_true_ratio_under_high_fees(horizon):
    generator = np.random.default_rng(0)
    loss_spec = LossSpec("sharpe", options={"transaction_cost": 0.04, "horizon": horizon})

    def simulate(row_count):
        returns = sum_returns(generator.normal(0, 0.01, row_count + horizon - 1), horizon)
        is_long = (np.arange(row_count) + generator.integers(200)) % 200 < 100
        return np.where(is_long, 10, -10).astype("f4")[:, None], make_examples(returns)

    true_cost, covered_count = evaluate_scores(loss_spec, *simulate(10**6)), 0
    for _ in range(60):
        scores, examples = simulate(400)
        result = compare_with_baselines(loss_spec, {MODEL: scores}, examples, True, "test")
        covered_count += result["test_low"] <= true_cost <= result["test_high"]
    assert covered_count >= 54
