"""--increasing and --decreasing hold for every input, in every method and export."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcdist
from mcdist.config import TrainConfig
from mcdist.errors import InputError
from mcdist.estimators import MonteCarloClassifier, MonteCarloRegressor
from mcdist.runs.request import build_network_setup
from mcdist.runs.resampler import Resampler
from tests.export.quantized_support import assert_quantized_exports_agree
from tests.export.support import READERS

pytestmark = pytest.mark.filterwarnings("ignore")

SIGNS = {"debt": 1, "income": -1, "late": 1}
CONSTRAINTS = {"increasing": ["debt", "late"], "decreasing": "income"}
ROUNDING_TOLERANCE = 1e-5  # of float32 arithmetic, relative to the largest prediction
SAMPLING = {"sweeps": 30, "chains": 2}
CASES = {
    "default": ("amount", SAMPLING),
    "classes": ("label", SAMPLING | {"cost": "matrix", "matrix": [[0, 1], [5, 0]]}),
    "poisson": ("count", SAMPLING | {"cost": "poisson"}),
    "linear": ("amount", SAMPLING | {"hidden": 0, "scale": False}),
    "relu": ("label", SAMPLING | {"hidden": 4, "activation": "relu"}),
    "bounds": ("amount", SAMPLING | {"bounds": 2, "activation": "relu"}),
    "zoom": ("label", {"hidden": (2, 2), "chains": 1, "cost": "auc"}),
    "paper": (
        "amount",
        {"method": "paper", "hidden": 2, "samples": 2000, "keep": 10, "max_rounds": 3},
    ),
    "integers": ("amount", SAMPLING | {"bits": 4, "hidden": 4}),
    "steps": ("label", SAMPLING | {"bits": 3, "hidden": 4, "activation": "step"}),
}


def make_table(row_count=200, seed=0):
    """Return inputs with outliers, sentinels and missing values, and targets that defy SIGNS."""
    random = np.random.default_rng(seed)
    inputs = pd.DataFrame(
        {
            "debt": random.normal(size=row_count),
            "income": random.lognormal(size=row_count),
            "late": random.poisson(1, row_count).astype(float),
            "age": random.normal(size=row_count),
        }
    )
    score = np.sin(3 * inputs.debt) + inputs.debt * inputs.age + np.cos(2 * inputs.income)
    score += abs(inputs.late - 1) + random.normal(0, 0.2, row_count)
    inputs.loc[:2, "debt"], inputs.loc[3:5, "debt"] = [-500, -900, -4000], [300, 800, 5000]
    inputs.loc[6:12, "late"], inputs.loc[13:22, "income"] = 98, np.nan
    score[:3], score[3:13] = 4, -2
    count = random.poisson(np.exp(score.clip(-2, 2)))
    return inputs, {"amount": score, "label": (score > 1).astype(int), "count": count}


INPUTS, TARGETS = make_table()


@functools.cache
def train_case(name):
    target, options = CASES[name]
    task = "classify" if target == "label" else "regress"
    return mcdist.train(INPUTS, TARGETS[target], task=task, workers=1, **CONSTRAINTS, **options)


def make_grid(row, column, extra_values=()):
    """Return copies of `row` with ascending values of `column`, far beyond the training range."""
    magnitudes = np.geomspace(1e-2, 1e8, 60)
    values = np.unique([*magnitudes, *-magnitudes, *INPUTS[column].dropna()[:40], *extra_values])
    return pd.DataFrame(row | {column: values})[list(INPUTS)]


def predict_numbers(run, frame):
    return run.predict_proba(frame)[:, 1] if run.encoding.classes else run.predict(frame)


def assert_monotonic(predictions, sign):
    signed = sign * predictions
    violations = np.maximum.accumulate(signed) - signed
    assert (violations <= ROUNDING_TOLERANCE * np.maximum(abs(signed), 1)).all()


NUMBERS = st.floats(-4, 4) | st.floats(-1e4, 1e4) | st.floats(-1e300, 1e300)
ROWS = st.fixed_dictionaries(dict.fromkeys(INPUTS, NUMBERS | st.just(np.nan)))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@given(ROWS, st.sampled_from(list(SIGNS)), st.lists(NUMBERS, max_size=5))
def test_prediction_is_monotonic_for_any_row(case, row, column, values):
    predictions = predict_numbers(train_case(case), make_grid(row, column, values))
    assert_monotonic(predictions, SIGNS[column])


@pytest.mark.slow
def test_unconstrained_prediction_is_not_monotonic():
    run = mcdist.train(INPUTS, TARGETS["amount"], workers=1, **SAMPLING)
    for column, sign in SIGNS.items():
        with pytest.raises(AssertionError):
            assert_monotonic(run.predict(make_grid(dict.fromkeys(INPUTS, 0.5), column)), sign)


@pytest.mark.slow
@pytest.mark.parametrize("export_format", READERS)
def test_export_is_monotonic(export_format, tmp_path):
    run, path = train_case("classes"), tmp_path / f"model.{export_format}"
    grids = [make_grid(dict(INPUTS.iloc[13]), column) for column in SIGNS]
    frame = pd.concat(grids, ignore_index=True)
    mcdist.export_model(run, path)
    probabilities = np.asarray(READERS[export_format](path, frame)[1])[:, 1]
    np.testing.assert_allclose(probabilities, predict_numbers(run, frame), atol=1e-5)
    parts = np.split(probabilities, np.cumsum([len(grid) for grid in grids])[:-1])
    for part, sign in zip(parts, SIGNS.values(), strict=True):
        assert_monotonic(part, sign)
        assert np.ptp(part) > 0


@pytest.mark.slow
def test_integer_model_is_exactly_monotonic_in_exports(tmp_path):
    run, grid = train_case("integers"), make_grid(dict(INPUTS.iloc[30]), "late")
    assert (np.diff(run.predict(grid)) >= 0).all()
    assert_quantized_exports_agree(run, grid[abs(grid.late) < 1e6], tmp_path)


@pytest.mark.slow
def test_constrained_model_fits_steps_and_unconstrained_curve():
    inputs = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    targets = 2.0 * (inputs[:, 0] > 0.3) - inputs[:, 1] ** 3 + np.cos(4 * inputs[:, 2])
    model = MonteCarloRegressor(increasing=[0], decreasing=[False, True, False], sweeps=100)
    assert model.fit(inputs[:400], targets[:400]).score(inputs[400:], targets[400:]) > 0.95
    assert [column.monotonic_sign for column in model.run_.encoding.columns] == [1, -1, 0]


@pytest.mark.slow
def test_local_experts_are_monotonic():
    inputs = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
    targets = np.sin(9 * inputs[:, 1] * inputs[:, 2]) + inputs[:, 0] * (inputs[:, 1] + 0.5)
    run = mcdist.train(inputs, targets, increasing=1, workers=1)
    assert run.summary["expert_count"] > 0
    grid = np.repeat(inputs[:40, None], 101, axis=1)
    grid[:, :, 0] = np.linspace(-2, 2, 101)
    for predictions in run.predict(grid.reshape(-1, 3)).reshape(40, -1):
        assert_monotonic(predictions, 1)


@pytest.mark.slow
def test_constraint_applies_to_positive_class():
    labels = np.where(INPUTS.age > 0, "yes", "no")
    model = MonteCarloClassifier(decreasing="age", positive="no", **SAMPLING).fit(INPUTS, labels)
    assert model.score(INPUTS, labels) > 0.9
    assert "Monotonic probability of 'no': decreasing in age" in model.run_.setup.notes


@pytest.mark.slow
def test_resume_and_retraining_keep_constraints(tmp_path):
    options = {"run": tmp_path / "run", "workers": 1, **SAMPLING}
    mcdist.train(INPUTS, TARGETS["amount"], **options, **CONSTRAINTS)
    with pytest.raises(InputError, match="holds a run with"):
        mcdist.train(INPUTS, TARGETS["amount"], continues=True, **options)
    resumed = mcdist.resume(tmp_path / "run", chains=3, workers=1)
    retrained = mcdist.train(INPUTS, -TARGETS["amount"], start=resumed, workers=1, **SAMPLING)
    for run in (resumed, retrained):
        for column, sign in SIGNS.items():
            assert_monotonic(run.predict(make_grid(dict(INPUTS.iloc[30]), column)), sign)
    with pytest.raises(InputError, match="earlier run's: increasing in debt, late; decreasing"):
        mcdist.train(INPUTS, TARGETS["amount"], start=resumed, increasing="age")


@pytest.mark.parametrize("options", [{}, {"bounds": 3}])
def test_folds_and_permutations_keep_weight_signs(options):
    config = TrainConfig(method="zoom", hidden=0, cv=3, shuffles=1, **CONSTRAINTS, **options)
    setup = build_network_setup(INPUTS, config, TARGETS["amount"])
    resampler = Resampler(setup, setup.resampling)
    for index in range(resampler.fit_count):
        fold = resampler.build_fit(index).setup
        names, box = fold.architecture.encoding.feature_names, fold.box
        expected = [SIGNS.get(name.split("~")[0], 0) * ("~missing" not in name) for name in names]
        assert np.sign(box.low + box.high).tolist() == [*expected, 0]
        assert fold.create_searches()[0].problem.monotonic_signs.tolist() == expected


@given(
    st.lists(NUMBERS, min_size=1, max_size=8),
    st.integers(0, 100),
    st.sampled_from([{}, {"hidden": 2}, {"hidden": 2, "scale": False}, {"bits": 4}]),
)
def test_features_are_non_decreasing_for_any_training_values(extremes, count, options):
    values = np.append(np.random.default_rng(count).normal(size=count).round(1), extremes * 8)
    config = TrainConfig(increasing=1, task="regress", **options)
    encoding = build_network_setup(
        values[:, None], config, np.arange(len(values))
    ).architecture.encoding
    magnitudes = np.geomspace(1e-3, 1e12, 200)
    grid = np.unique([*values, *magnitudes, *-magnitudes, -1e308, 1e308])
    features = encoding.encode_rows(grid[:, None])
    assert (np.diff(features, axis=0) >= -1e-12).all()


def test_date_and_counter_can_be_constrained():
    dates = pd.date_range("2020-01-01", periods=200, freq="7D")
    frame = INPUTS.assign(day=dates, id=np.arange(200), y=TARGETS["amount"])
    config = TrainConfig(target="y", increasing="day", decreasing="id")
    encoding = build_network_setup(frame, config).architecture.encoding
    later = frame.assign(day=pd.date_range("2010-01-01", periods=200, freq="50D"))
    features = encoding.read_inputs(later)[:, encoding.monotonic_signs != 0]
    assert [column.monotonic_sign for column in encoding.columns[-2:]] == [1, -1]
    assert (np.diff(features, axis=0) >= 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"increasing": "height"}, "--increasing: .* has no column 'height'"),
        ({"decreasing": "debt"}, "'debt' is given to both"),
        ({"increasing": "y"}, "'y' is not an input"),
        ({"ignore": "debt"}, "'debt' is not an input"),
        ({"increasing": "late", "categorical": "late"}, "'late' is read as categories"),
        ({"target": "late", "task": "classify"}, "a numeric target or two classes"),
        ({"method": "delta"}, "--method delta cannot enforce"),
        ({"cascade": "chain"}, "do not go with --cascade"),
        ({"activation": np.sin}, "need a built-in --activation"),
        ({"hidden": 0, "bounds": (-2, -1)}, "debt->1 >= 0, but its --bounds end at -1"),
        ({"hidden": 0, "start": [-0.5, 0, 0, 0, 0]}, "debt->1 >= 0, but --start has -0.5"),
    ],
)
def test_unsupported_constraint_is_rejected(options, message):
    frame = INPUTS[23:].assign(income=lambda frame: frame.income.clip(0, 3), y=TARGETS["label"])
    with pytest.raises(InputError, match=message):
        mcdist.train(frame, **{"target": "y", "increasing": "debt"} | options)
