"""A date's features, and their use for dates after the training rows."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.data.io.table import load_table
from mcdist.data.options import ColumnOptions, SplitOptions
from mcdist.data.prepare import prepare_data


def fit_encoding(times, ordered=False, expand_features=True):
    frame = pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(size=len(times))})
    options = ColumnOptions(("y",), expand_features=expand_features)
    return prepare_data(load_table(frame), options, SplitOptions(0, ordered=ordered)).encoding


def compute_features(encoding, times):
    inputs = encoding.read_inputs(pd.DataFrame({"t": pd.Series(times, dtype="datetime64[us]")}))
    return pd.DataFrame(inputs, columns=encoding.feature_names)


def create_times(count, step, start="2021-01-01"):
    return pd.date_range(start, periods=count, freq=step)


@pytest.mark.parametrize(
    ("times", "ordered", "expected"),
    [
        (create_times(400, "D"), False, "time weekday"),
        (create_times(400, "2D"), True, "time day-of-year weekday"),
        (create_times(400, "h"), False, "time weekday hour day-effect"),
        (create_times(400, "h"), True, "time weekday hour"),
        (create_times(40, "h").repeat(3), False, "time hour instant-effect"),
        (create_times(48, "MS"), False, "time day-of-year"),
        (create_times(48, "YS"), False, "time"),
        (create_times(48, "7D"), False, "time"),
        (create_times(99, "D").tz_localize("Europe/London"), False, "time weekday"),
        ([*create_times(99, "D"), *[pd.Timestamp("9999-12-31")] * 9], False, "time weekday"),
    ],
)
def test_date_has_only_features_that_vary(times, ordered, expected):
    names = fit_encoding(times, ordered).feature_names
    parts = dict.fromkeys(re.sub(r"^t~|(-cos|-sin)?\d+$|=.*", "", name) for name in names)
    assert " ".join(parts) == expected


def test_small_network_gets_one_feature_per_part():
    names = fit_encoding(create_times(3000, "7h"), expand_features=False).feature_names
    assert names == ("t~time", "t~day-of-year", "t~weekday", "t~hour")


def test_date_features_match_calendar():
    times = create_times(1500, "13h", "1968-05-01")
    features = compute_features(fit_encoding(times), times)
    for name in times.day_name().unique():
        np.testing.assert_array_equal(features[f"t~weekday={name}"], times.day_name() == name)
    np.testing.assert_allclose(features["t~hour-sin2"], np.sin(np.pi * times.hour / 6), atol=0.01)
    season = np.cos(2 * np.pi * (times.day_of_year + 1.5) / 365.25).to_numpy()
    np.testing.assert_allclose(features["t~day-of-year-cos1"], season - season.mean(), atol=0.03)
    rows = np.arange(1500)
    np.testing.assert_allclose(features["t~time"], (rows - rows.mean()) / rows.std(), atol=1e-5)


def test_later_and_missing_dates_have_neutral_features():
    times = create_times(60, "D").repeat(5)
    features = compute_features(fit_encoding(times), [times[-1], "2021-04-01", "2300-01-01", None])
    _, later, much_later, missing = features["t~time"]
    assert (later, missing) == pytest.approx((much_later, 0), abs=1e-6)
    others = features.filter(regex=r"time\d|effect")
    assert others.shape[1] > 2
    np.testing.assert_allclose(others[1:], 0, atol=1e-12)


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize(
    ("effect", "expected"), [(lambda day: day / 100 - 1.5, 1), (lambda day: np.sin(day / 50), 0)]
)
def test_trend_persists_only_if_target_follows_line(effect, expected, is_binary):
    days = np.arange(3000) // 10
    y = effect(days) + np.random.default_rng(0).normal(size=3000)
    frame = pd.DataFrame({"t": create_times(300, "D")[days], "y": y > 0 if is_binary else y})
    encoding = prepare_data(load_table(frame), ColumnOptions(("y",)), SplitOptions(0)).encoding
    last, later = compute_features(encoding, [frame["t"].max(), "2030-01-01"])["t~time"]
    assert later / last == pytest.approx(expected, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("effect", "ordered", "max_ratio"),
    [
        ("none", True, 1.05),
        ("season", True, 1.1),
        ("daily shocks", False, 1.05),
        ("trend and weekend", True, 0.5),
    ],
)
def test_date_does_not_worsen_predictions_of_later_rows(effect, ordered, max_ratio):
    frames = [simulate_series(effect, seed) for seed in range(4)]

    def compute_error(frame, **options):
        options |= {"target": "y", "ordered": ordered, "sweeps": 60, "workers": 1}
        run = mcdist.train(frame[:600], **options)
        with warnings.catch_warnings(action="error"):
            return np.mean((run.predict(frame[600:]) - frame["y"][600:]) ** 2)

    ratios = [compute_error(frame) / compute_error(frame, ignore="t") for frame in frames]
    assert np.mean(ratios) < max_ratio


def simulate_series(effect, seed):
    generator, days = np.random.default_rng(seed), np.arange(800) // 4
    times = create_times(200, "D")[days]
    x, noise = generator.uniform(-2, 2, 800), generator.normal(size=800)
    effects = {
        "none": 0,
        "season": 2 * np.sin(days / 25 + 1.5 * seed),
        "daily shocks": generator.normal(size=200)[days],
        "trend and weekend": days / 50 + 3 * (times.day_of_week > 4),
    }
    return pd.DataFrame({"t": times, "x": x, "y": 2 * x + noise + effects[effect]})


@pytest.mark.slow
def test_continued_run_keeps_column_types_of_earlier_release(tmp_path, monkeypatch):
    frame = simulate_series("none", 0)[:60].assign(t="01/02/2024", member=[1, None] * 30)
    frame.loc[30:, "t"], frame["date"] = "03/04/2024", 20_240_101 + frame.index % 9
    options = {"target": "y", "sweeps": 10, "workers": 1, "run": tmp_path / "run"}
    with monkeypatch.context() as patch, pytest.warns(mcdist.DataWarning, match="left out"):
        patch.setattr(
            "mcdist.data.input_selection.infer_column_type",
            lambda column: ("number", "") if column.name in ("x", "date") else (None, "a reason"),
        )
        earlier = mcdist.train(frame, **options)
    with warnings.catch_warnings(action="ignore"):
        continued = mcdist.train(frame, continues=True, **options)
    np.testing.assert_array_equal(continued.predict(frame), earlier.predict(frame))
    with pytest.raises(mcdist.InputError, match="holds a run with"):
        mcdist.train(frame, continues=True, categorical="member", **options)
