import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcdist
from mcdist import MonteCarloRegressor
from mcdist.evaluation.interval_fitting import fit_residual_quantiles, infer_target_bounds


def predict_intervals(inputs, targets, train_count, sample_weight=None, **options):
    """Return the prediction, the ends and the coverage of each row after `train_count`."""
    model = MonteCarloRegressor(**options)
    model.fit(inputs[:train_count], targets[:train_count], sample_weight)
    predictions, low, high = model.predict(inputs[train_count:], interval=0.9)
    is_covered = (low <= targets[train_count:]) & (targets[train_count:] <= high)
    return pd.DataFrame({"mean": predictions, "low": low, "high": high, "covered": is_covered})


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_interval_matches_true_lognormal_quantiles(level):
    random = np.random.default_rng(0)
    means = np.exp(random.uniform(0, 3, (40_000, 1)))
    targets = means * random.lognormal(-0.125, 0.5, means.shape)
    bounds = infer_target_bounds(targets, False)
    model = fit_residual_quantiles(means, targets, np.ones(len(means)), bounds)
    new = np.array([[1.5], [5.0], [18.0]])
    factors = stats.lognorm(0.5, scale=np.exp(-0.125)).interval(level)
    for end, factor in zip(model.compute_interval(new, level, np.zeros(3)), factors, strict=True):
        assert end == pytest.approx(new * factor, rel=0.12)


@pytest.mark.slow
def test_coverage_holds_in_each_quintile_of_skewed_prices():
    random = np.random.default_rng(0)
    inputs = random.uniform(0, 3, (6500, 2))
    prices = 5e4 * np.exp(inputs[:, 0]) * random.lognormal(0, 0.3, 6500)
    rows = predict_intervals(inputs, prices, 1500)
    coverage = rows["covered"].groupby(pd.qcut(rows["mean"], 5)).mean()
    assert coverage.between(0.85, 0.95).all() and (rows["low"] > 0).all()


@pytest.mark.slow
def test_zero_inflated_intervals_start_at_zero_and_contain_mean():
    random = np.random.default_rng(0)
    inputs = random.integers(0, 2, (6000, 1))
    claims = (random.random(6000) < 0.02 + 0.15 * inputs[:, 0]) * random.gamma(2, 250, 6000)
    rows = predict_intervals(inputs, claims, 2000)
    assert (rows["low"] == 0).all() and (rows["mean"] <= rows["high"]).all()
    assert rows["covered"].mean() > 0.93


def test_ends_stay_within_rating_scale():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2000, 1))
    stars = np.rint(3 + 1.5 * inputs[:, 0] + random.normal(0, 0.7, 2000)).clip(1, 5)
    rows = predict_intervals(inputs, stars, 500)
    assert (rows["low"].min(), rows["high"].max()) == (1, 5) and rows["covered"].mean() > 0.87


@pytest.mark.slow
def test_coverage_is_weighted_by_row_weights():
    random = np.random.default_rng(0)
    inputs, is_heavy = random.normal(size=(7000, 2)), random.random(7000) < 0.3
    targets = inputs[:, 0] + random.normal(size=7000) * np.where(is_heavy, 3, 0.3)
    weights = np.where(is_heavy, 20.5, 1)
    rows = predict_intervals(inputs, targets, 2000, weights[:2000])
    assert np.average(rows["covered"], weights=weights[2000:]) == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("train_count", [15, 40])
def test_small_tables_have_intervals(train_count):
    coverages = []
    for seed in range(12):
        inputs, noise = np.split(np.random.default_rng(seed).normal(size=(500, 3)), [2], axis=1)
        rows = predict_intervals(inputs, inputs[:, 0] + noise[:, 0], train_count)
        coverages.append(rows["covered"].mean())
    assert 0.86 < np.mean(coverages) < 0.98


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"method": "zoom"}, {"bits": 6}, {"hidden_layer_sizes": 3}])
def test_other_models_with_held_out_rows_have_intervals(options):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(3000, 2))
    rows = predict_intervals(inputs, inputs[:, 0] + random.normal(size=3000), 1000, **options)
    assert rows["covered"].mean() == pytest.approx(0.9, abs=0.04)


def test_rows_beyond_training_range_warn_and_widen():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"area": random.uniform(20, 150, 400)})
    model = MonteCarloRegressor().fit(table, 3000 * table["area"] + random.normal(0, 1e4, 400))
    new = pd.DataFrame({"area": [100, 200, 300]})
    with pytest.warns(mcdist.DataWarning, match="2 rows beyond the training range of area"):
        _, low, high = model.predict(new, interval=0.9)
    assert (np.diff(high - low) > 0).all()
    assert ((low < 3000 * new["area"]) & (3000 * new["area"] < high)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "tolerance"), [(0.5, 0.12), (0.2, 0.35)])
def test_out_of_fold_cost_predicts_test_cost(noise, tolerance):
    """With little noise the error falls faster with rows than the correction assumes."""
    ratios = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        inputs = random.normal(size=(3500, 4))
        targets = np.sin(2 * inputs[:, 0]) * inputs[:, 1] + noise * random.normal(size=3500)
        model = MonteCarloRegressor().fit(inputs[:500], targets[:500])
        test_cost = np.mean((model.predict(inputs[500:]) - targets[500:]) ** 2)
        ratios.append(model.run_.summary["validation_cost"] / test_cost)
    assert stats.gmean(ratios) == pytest.approx(1, abs=tolerance)
