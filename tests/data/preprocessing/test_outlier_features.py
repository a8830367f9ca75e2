"""Outliers and sentinels stay distinct from real values, and leave those their resolution."""

import time

import numpy as np
import pandas as pd
import pytest
from sklearn.neural_network import MLPRegressor

import mcdist
from mcdist.data.formatting import WarningNote
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.runs.resampler import Resampler
from mcdist.runs.resampling_search import PausedFit, ResamplingSearch
from tests.export.support import assert_exports_agree

pytestmark = pytest.mark.filterwarnings("ignore::mcdist.errors.DataWarning")

ROW_COUNT = 600
ENCODINGS = {
    "plain": {"scale": True},
    "unscaled": {},
    "expanded": {"scale": True, "expand_features": True},
    "quantized": {"input_bits": 8},
}


def make_sentinel_table(sentinels, fraction):
    """Days from 0 to 29, of which 25 or more are class 1. A sentinel's class is 0."""
    days = np.arange(ROW_COUNT) % 30.0
    count = max(len(sentinels), int(fraction * ROW_COUNT))
    days[:count] = np.resize(sentinels, count)
    return pd.DataFrame({"days": days, "y": ((days >= 25) & (days < 30)).astype(int)})


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("task", ["classify", "regress"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.3, 0.9])
@pytest.mark.parametrize("sentinels", [[999], [-200], [-999, 99999], [997, 998, 999], [999, 1e12]])
def test_every_value_has_distinct_features(sentinels, fraction, task, encoding, fit):
    frame = make_sentinel_table(sentinels, fraction)
    prepared = fit(frame, task=task, **ENCODINGS[encoding])
    inputs, is_real = prepared.train.inputs, frame["days"].between(0, 29).to_numpy()
    assert len(np.unique(inputs, axis=0)) == frame["days"].nunique()
    assert np.ptp(inputs[is_real, 0]) > (200 if encoding == "quantized" else 3)
    # Some feature sets the sentinels apart by more than the step between two real values.
    distances = abs(inputs[~is_real, None] - inputs[is_real]).max(axis=2)
    assert distances.min() > (100 if encoding == "quantized" else 0.5)
    assert Encoding.from_json(prepared.encoding.to_json()) == prepared.encoding


def test_sentinel_among_few_distinct_values_does_not_set_scale(fit):
    frame = pd.DataFrame({"grade": [1, 2, 3, 4, 5, 99] * 10, "y": np.arange(60) / 7})
    prepared = fit(frame, scale=True)
    assert prepared.encoding.feature_names == ("grade", "grade~high")
    assert prepared.encoding.columns[0].scale == pytest.approx(2**0.5)
    assert any(isinstance(note, WarningNote) and "99" in note for note in prepared.notes)


@pytest.mark.parametrize("count", [1, 2])
def test_quantizer_separates_rare_inlier_sentinel(count, fit):
    amounts = np.append(np.linspace(0, 100 if count == 1 else 1000, ROW_COUNT), [-200] * count)
    inputs = fit(pd.DataFrame({"x": amounts, "y": amounts < 0}), input_bits=8).train.inputs
    assert abs(inputs[-1] - inputs[:-count]).max(axis=1).min() > 100


@pytest.mark.parametrize(
    "options",
    [
        {"sweeps": 100},
        {"hidden": 0},
        {"method": "zoom", "hidden": 0, "chains": 1},
        {"bits": 8, "sweeps": 200},
    ],
    ids=str,
)
@pytest.mark.slow
def test_sentinel_is_classified_without_errors_in_folds_too(options):
    frame = make_sentinel_table([999], 0.1)
    run = mcdist.train(frame, target="y", cost="error", cv=2, workers=1, **options)
    assert run.predict(frame).tolist() == frame["y"].tolist()
    assert run.summary["cv_cost"] == 0


@pytest.mark.parametrize("options", [{"hidden": 2}, {"sweeps": 40}], ids=str)
@pytest.mark.service
def test_exports_encode_outliers_as_predict_does(options, tmp_path):
    frame = make_sentinel_table([-200, 998, 999], 0.2)
    run = mcdist.train(frame, target="y", workers=1, **options)
    days = [-1e300, -201, -200, -150, -5, 0, 29, 40, 600, 998, 998.5, 999, 1e9, np.nan]
    assert_exports_agree(run, pd.DataFrame({"days": days}), tmp_path)


@pytest.mark.slow
def test_linear_effect_of_outliers_is_interpolated_and_extrapolated():
    x = np.append(np.random.default_rng(0).normal(size=200), [300, 900])
    run = mcdist.train(pd.DataFrame({"x": x, "y": 2 * x}), target="y", hidden=0, workers=1)
    new = pd.DataFrame({"x": [1.0, 50, 600, 2000]})
    assert run.predict(new) == pytest.approx(2 * new["x"], rel=0.01, abs=0.05)


@pytest.mark.slow
def test_fold_without_outlier_keeps_bounds_by_weight_name():
    frame = make_sentinel_table([999], 0).assign(y=lambda table: table["days"].clip(0, 29) / 3)
    bounds = {"days->y": (0.5, 3), "days~high->y": (-2, 2), "bias->y": (-1, 1)}
    options = {"method": "zoom", "hidden": 0, "chains": 1, "bounds": bounds, "validation": 0}
    setup = mcdist.train(frame, target="y", cv=3, workers=1, **options).setup
    trials = map(Resampler(setup, setup.resampling).build_fit, range(3))
    upper_bounds = sorted(trial.setup.box.high.tolist() for trial in trials)
    assert upper_bounds == [[3, 1], [3, 2, 1], [3, 2, 1]]


@pytest.mark.slow
def test_paused_fold_restarts_if_its_features_have_changed():
    frame = make_sentinel_table([999], 0.1)
    setup = mcdist.train(frame, target="y", cv=2, sweeps=5, workers=1).setup
    trials = ResamplingSearch(Resampler(setup, setup.resampling))
    stale = PausedFit(0, ("a state for other features",), steps=1)
    (resumed,), (fresh,) = (
        trials.advance_fit(each, time.perf_counter() + 600).scored
        for each in (stale, PausedFit(0, ()))
    )
    assert np.array_equal(resumed.log_odds, fresh.log_odds)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.slow
def test_mlp_start_gets_zero_weights_for_outlier_features():
    frame = make_sentinel_table([999], 0.1)
    mlp = MLPRegressor(hidden_layer_sizes=(2,), max_iter=5, random_state=0)
    mlp.fit(frame[["days"]], frame["y"])
    run = mcdist.train(frame, target="y", task="regress", start=mlp, chains=1, workers=1)
    assert run.predictor.network.split_layers(run.setup.start)[0][:, 1].tolist() == [0, 0]
