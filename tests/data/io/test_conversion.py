"""Polars and PyArrow inputs, category dtypes, and pandas indexes."""

import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mcdist
from mcdist.errors import InputError

FAST = {"workers": 1, "sweeps": 20}
CONVERTERS = {
    "polars": pl.from_arrow,
    "lazy": lambda table: pl.from_arrow(table).lazy(),
    "table": lambda table: table,
    "batch": lambda table: table.to_batches()[0],
}
DAYS = [datetime.date(2024, 1, day) for day in (5, 4, 3, 2, 1)]
TIMESTAMPS = [datetime.datetime(2024, 1, day) for day in (5, 4, 3, 2, 1)]
TYPED = pa.table(
    {
        "count": [1, None, 3, 4, 4],
        "flag": [True, False, None, True, True],
        "price": [Decimal("1.10"), None, Decimal("2.35"), Decimal("0.70"), Decimal("1.234")],
        "grade": pa.array(["a", None, "b", "a", "b"]).dictionary_encode(),
        "site": ["x", "y", None, "x", "y"],
        "day": DAYS,
        "moment": [*TIMESTAMPS[:4], None],
        "zoned": pa.array(TIMESTAMPS, pa.timestamp("us", "Europe/Rome")),
        "empty": pa.nulls(5),
        "y": [0.5, 1.5, 2.5, 3.5, 4.5],
    }
)
UNIFORM_FRAME = pd.DataFrame(np.random.default_rng(0).uniform(0, 10, (60, 2)), columns=["a", "b"])
each_library = pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)


def prepare_setup(data, y=None, sample_weight=None, **options):
    return mcdist.build_network_setup(data, mcdist.TrainConfig(**options), y, sample_weight)


@each_library
@pytest.mark.parametrize("categorical", [(), ("day", "moment", "zoned", "price")])
def test_typed_columns_are_encoded_as_in_pandas(convert, categorical, fit):
    expected = fit(TYPED.to_pandas(), categorical=categorical)
    prepared = fit(convert(TYPED), categorical=categorical)
    assert prepared.encoding == expected.encoding
    assert prepared.notes == expected.notes
    np.testing.assert_array_equal(prepared.train.inputs, expected.train.inputs)


@each_library
@pytest.mark.slow
def test_columns_are_matched_by_name(convert):
    table = pa.table(UNIFORM_FRAME.assign(y=3 * UNIFORM_FRAME["a"]))
    reordered = convert(table.select(["y", "b", "a"]))
    run = mcdist.train(convert(table), target="y", test=reordered, **FAST)
    assert run.predict(convert(pa.table({"b": [8.0], "a": [2.0]}))) == pytest.approx(6, abs=2)
    assert run.evaluate(reordered) == run.evaluate(table.to_pandas())
    assert run.summary["test_cost"] < 5
    assert run.importance(reordered)["column"][0] == "a"


@pytest.mark.parametrize("convert", [pl.from_arrow, pa.chunked_array, lambda array: array])
def test_series_serve_as_targets_and_weights(convert):
    y = pa.array(["a", None, "b", "a"]).dictionary_encode()
    weights = pa.array([1, 1, 2, 3])
    if convert is pa.chunked_array:
        y, weights = [y], [weights]
    train = prepare_setup(UNIFORM_FRAME[:4], convert(y), convert(weights), ordered=True).subsets[
        "train"
    ]
    assert train.targets.ravel().tolist() == [0, 1, 0]
    assert (train.weights / train.weights[0]).tolist() == pytest.approx([1, 2, 3])


def test_target_frame_is_matched_by_name(fit):
    frame = UNIFORM_FRAME.assign(x=UNIFORM_FRAME["a"] + UNIFORM_FRAME["b"])
    examples = fit(frame, "a", "b").encoding.read_examples(frame[["x"]], frame[["b", "a"]])
    np.testing.assert_allclose(examples.targets, UNIFORM_FRAME, rtol=1e-6)


@each_library
def test_stored_pandas_index_is_excluded_from_inputs(convert, fit):
    table = pa.table(UNIFORM_FRAME.sample(frac=1, random_state=0))
    assert fit(convert(table), "b").encoding.table_names == ("a", "b")


def test_duplicate_arrow_names_are_rejected(fit):
    with pytest.raises(InputError, match="unique column names"):
        fit(pa.table([[1, 2], [3, 4]], names=["y", "y"]))


@pytest.mark.slow
def test_polars_needs_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import polars as pl
from mcdist.data.io.table import load_table
assert "narwhals" not in sys.modules
frame = pl.DataFrame({"a": ["x", None], "b": [1, None]}, {"a": pl.Enum(["x"]), "b": pl.Int128})
a, b = load_table(frame).columns
assert a.labels.codes.tolist() == [0, -1] and b.to_numbers()[0] == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture(params=["pandas", "backed", "arrow", "enum", "pandas.pq", "arrow.pq", "enum.pq"])
def coded_source(request, tmp_path):
    """Integer codes with a category dtype, in the input and in the target."""
    codes = {"shop": [7, 9, None, 7, 11, 9], "y": [500, 600, 700] * 2}
    library, _, suffix = request.param.partition(".")
    if library == "pandas":
        frame = pd.DataFrame({name: pd.Categorical(values) for name, values in codes.items()})
        write = frame.to_parquet
    elif library in ("arrow", "backed"):
        frame = pa.table({name: pa.array(codes[name]).dictionary_encode() for name in codes})
        write = lambda path: pq.write_table(frame, path)  # noqa: E731
        if library == "backed":
            frame = frame.to_pandas(types_mapper=pd.ArrowDtype)
    else:
        dtypes = {"shop": pl.Categorical, "y": pl.Enum(["500", "600", "700"])}
        frame = pl.DataFrame(codes).cast(pl.String).cast(dtypes)
        write = frame.write_parquet
    if suffix:
        write(tmp_path / "table.pq")
    return tmp_path / "table.pq" if suffix else frame


def test_category_dtype_gives_categories_and_classes(coded_source, fit):
    prepared = fit(coded_source)
    assert prepared.encoding.feature_names == ("shop=7", "shop=9", "shop=11")
    assert prepared.train.inputs[:3].tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert prepared.encoding.classes == (500, 600, 700)
    assert fit(coded_source, task="regress").train.targets[:2, 0].tolist() == [500, 600]


def test_separate_category_target_gives_classes():
    y = pd.Categorical([500, 600, 700] * 20)
    for source in (y, pd.Series(y), pd.DataFrame({"y": y}), pa.array(y)):
        assert prepare_setup(UNIFORM_FRAME, source).architecture.encoding.classes == (500, 600, 700)


def test_category_dtype_of_unique_values_is_identifier(fit):
    frame = UNIFORM_FRAME.assign(
        name=pd.Categorical([f"n{row}" for row in range(len(UNIFORM_FRAME))])
    )
    assert fit(frame, "b").encoding.feature_names == ("a",)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(60),
        pd.Index([1, "a", None] * 20),
        pd.date_range("2024", periods=60),
        pd.MultiIndex.from_product([range(30), ["a", "b"]]),
    ],
)
def test_reordered_index_is_rejected(index, fit):
    frame = UNIFORM_FRAME.set_axis(index)
    shuffled = frame["b"].sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r"different orders.*y\.loc\[data\.index\]"):
        mcdist.train(frame[["a"]], shuffled)
    with pytest.raises(InputError, match="y and sample_weight have the same index"):
        mcdist.train(frame.to_numpy(), frame["b"], sample_weight=shuffled)
    with pytest.raises(InputError, match="different orders"):
        fit(frame, "b").encoding.read_examples(frame, shuffled)


def test_unrelated_indexes_are_paired_by_position():
    y = UNIFORM_FRAME["b"].sample(frac=1, random_state=0)
    for data in (
        UNIFORM_FRAME.set_axis(range(1, 61)),
        pl.from_pandas(UNIFORM_FRAME),
        UNIFORM_FRAME.loc[y.index],
    ):
        targets = prepare_setup(data, y, ordered=True).subsets["train"].targets
        np.testing.assert_allclose(targets[:, 0], y, rtol=1e-6)
