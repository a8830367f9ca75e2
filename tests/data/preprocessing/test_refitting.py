"""Basis curves, refits on a subset of the rows, and cost columns."""

import json

import numpy as np
import pandas as pd
import pytest

from mcdist.data.io.table import load_table
from mcdist.data.options import ColumnOptions, SplitOptions
from mcdist.data.prepare import prepare_data
from mcdist.data.preprocessing import basis
from mcdist.data.preprocessing.encoder import Encoding, RawRows
from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.errors import InputError


@pytest.fixture
def two_ramps(monkeypatch):
    def fit_basis(values, cosine_count, origin):
        ends = float(values.min()), float(values.max())
        return PiecewiseLinear((ends[0], 0.0), (0.0, 1.0)), PiecewiseLinear(
            (0.0, ends[1]), (0.0, 1.0)
        )

    monkeypatch.setattr(basis, "fit_basis", fit_basis)


def test_each_curve_gives_one_feature(two_ramps, fit):
    prepared = fit("x,c,y\n0,a,1\n1,b,2\n,a,3\n5,a,4.5\n", scale=True, expand_features=True)
    encoding = prepared.encoding
    assert encoding.feature_names == ("x~1", "x~2", "c=a", "c=b")
    assert encoding.feature_slices == (slice(0, 2), slice(2, 4))
    assert prepared.train.inputs[:, :2].tolist() == [[0, 0], [0.5, 0], [1, 0], [1, 1]]
    assert Encoding.from_json(json.loads(json.dumps(encoding.to_json()))) == encoding


def test_expanded_flag_is_centered_but_not_scaled(fit):
    (flag,) = fit("x,y\n0,1\n0,2\n0,3\n1,4.5\n", scale=True, expand_features=True).encoding.columns
    assert (flag.mean, flag.scale) == (0.25, 1)


def test_refit_equals_fit_without_other_rows(two_ramps, fit):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=60), "c": list("ab" * 20 + "z" * 20)})
    frame["y"], frame.loc[3, "x"] = rng.normal(size=60), np.nan
    prepared = fit(frame, scale=True, expand_features=True, keeps_values=True)
    rows = RawRows.from_examples(prepared.values["train"], prepared.train)
    refit = prepared.encoding.fit_transforms(rows.take_rows(np.arange(40)))
    subset_encoding = fit(frame[:40], scale=True, expand_features=True).encoding
    features = refit.encode_rows(prepared.values["train"])
    assert np.array_equal(features[:, :-1], subset_encoding.read_inputs(frame))
    assert not features[:, -1].any()
    assert (refit.target_mean, refit.target_scale) == (
        subset_encoding.target_mean,
        subset_encoding.target_scale,
    )


def test_stored_values_follow_row_order_of_each_split():
    table = load_table(np.random.default_rng(0).normal(size=(50, 3)))
    prepared = prepare_data(table, ColumnOptions(("3",), keeps_values=True), SplitOptions(0.2, 0.2))
    for part in ("train", "validation", "test"):
        features = prepared.encoding.encode_rows(prepared.values[part])
        assert np.array_equal(features, getattr(prepared, part).inputs)


def test_cost_values_keep_table_units(fit, save):
    text = "x,loan,y\n1,500,a\n2,,\n3,700,b\n"
    prepared = fit(text, cost_values=("loan",), ignore=("loan",), scale=True)
    encoding = prepared.encoding
    assert (
        prepared.train.cost_values.tolist()
        == encoding.read_examples(save(text)).cost_values.tolist()
    )
    assert prepared.train.cost_values.tolist() == [[500], [700]]
    for new in ("loan,x\n90,3\n", "3,90\n"):
        rows = encoding.read_new_rows(save(new))
        inputs, cost_values = rows.inputs, rows.cost_values
        assert (inputs.tolist(), cost_values.tolist()) == ([[1]], [[90]])
    assert encoding.read_inputs(save("x\n3\n")).tolist() == [[1]]
    with pytest.raises(InputError, match=r"line 3 .*the cost column 'loan' is missing"):
        encoding.read_new_rows(save(text))


def test_lognormal_column_gets_its_logarithm():
    values = np.random.default_rng(0).lognormal(size=500)
    standardized, origin = (values - values.mean()) / values.std(), -values.mean() / values.std()
    logarithm, ranks = (basis.fit_basis(standardized, 2, zero)[1] for zero in (origin, np.inf))
    assert np.corrcoef(logarithm(standardized), np.log(values))[0, 1] > 0.9999
    assert np.corrcoef(ranks(standardized), values.argsort().argsort())[0, 1] > 0.999
