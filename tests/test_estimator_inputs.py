"""The estimators on data frames, and their state after a failed fit."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError

from mcdist import DataWarning, MonteCarloClassifier, MonteCarloRegressor

X = pd.DataFrame({"x": np.linspace(0.5, 9, 60), "site": ["a", "b", None] * 20})
Y = (X["x"] > 4).astype(int)
each_estimator = pytest.mark.parametrize("estimator", [MonteCarloClassifier, MonteCarloRegressor])


@each_estimator
@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda frame: pl.LazyFrame(frame), pa.table, pa.record_batch]
)
def test_polars_and_arrow_frames_match_pandas_model(estimator, convert):
    expected = estimator(sweeps=10).fit(X, Y, Y + 1)
    model = estimator(sweeps=10).fit(convert(X), pl.Series(Y), pa.chunked_array([Y + 1]))
    assert model.feature_names_in_.tolist() == ["x", "site"]
    np.testing.assert_array_equal(model.predict(convert(X)), expected.predict(X))
    assert model.score(convert(X), pa.array(Y)) == expected.score(X, Y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(convert(X[["site", "x"]]))


def test_category_dtype_is_one_hot_encoded():
    shops = pd.DataFrame({"shop": pd.Categorical([1, 2, 3] * 20)})
    model = MonteCarloRegressor(sweeps=20).fit(shops, [5.0, 40.0, 15.0] * 20)
    assert model.run_.encoding.feature_names == ("shop=1", "shop=2", "shop=3")
    assert model.predict(shops[:3]) == pytest.approx([5, 40, 15], abs=2)


@each_estimator
def test_reordered_index_is_rejected(estimator):
    model = estimator(sweeps=10).fit(X, Y)
    for method in (model.score, model.fit):
        with pytest.raises(ValueError, match=r"different orders.*y\.loc\[X\.index\]"):
            method(X, Y[::-1])
        with pytest.raises(ValueError, match=r"sample_weight\.loc\[X\.index\]"):
            method(X, Y, Y[::-1] + 1)


@each_estimator
def test_estimator_emits_data_warnings(estimator):
    with pytest.warns(DataWarning, match="left out: day"):
        model = estimator(sweeps=10).fit(X.assign(day="2024-01-31"), Y)
    with pytest.warns(DataWarning, match="missing in every row.*'x'"):
        model.predict(X.assign(day="2024-01-31", x=np.nan))


@each_estimator
@pytest.mark.parametrize("is_refit", [False, True])
def test_failed_fit_leaves_estimator_unfitted(estimator, is_refit):
    model = estimator(sweeps=10)
    if is_refit:
        model.fit(X, Y)
    with pytest.raises(ValueError, match="negative row weight"):
        model.fit(X[["x"]], Y + 5, -np.ones(len(X)))
    assert vars(model).keys() == model.get_params().keys()
    for call in (model.predict, getattr(model, "predict_proba", model.predict)):
        with pytest.raises(NotFittedError):
            call(X)
    with pytest.raises(NotFittedError):
        model.score(X, Y)
