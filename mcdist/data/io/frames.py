"""Reads arrays and DataFrames."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mcdist.data.io.layout import RawTable
from mcdist.data.io.records import extract_columns
from mcdist.data.limits import check_shape
from mcdist.errors import InputError

_BLOCK_ROWS = 512  # a wide array is transposed three times as fast in such blocks
_MAX_EXACT_INTEGER = 2**53  # of float64; larger identifiers are read again as labels


def get_index_levels(frame: Any) -> list[Any]:
    return [frame.index.get_level_values(index) for index in range(frame.index.nlevels)]


def read_frame(frame: Any, source: str) -> RawTable:
    check_shape(source, *frame.shape)
    columns = [_extract_cells(column) for _, column in frame.items()]
    raw = _make_raw_table(source, list(frame.columns), columns)
    levels = [
        level for level in get_index_levels(frame) if level.name or level.dtype.kind not in "iu"
    ]
    index = {str(level.name or "the index"): _extract_cells(level) for level in levels}
    readers: dict[int, Callable[[], np.ndarray]] = {
        position: partial(column.to_numpy, object)
        for position, (_, column) in enumerate(frame.items())
        if column.dtype.kind in "iu" and (abs(columns[position]) >= _MAX_EXACT_INTEGER).any()
    }
    categorical = find_categorical_columns(frame)
    return replace(raw, index=index, categorical=categorical, text_readers=readers)


def find_categorical_columns(values: Any) -> frozenset[int]:
    """Return the indexes of the columns of a frame or 1-D array that have a category dtype."""
    dtypes = values.dtypes if hasattr(values, "columns") else [getattr(values, "dtype", None)]
    return frozenset(index for index, dtype in enumerate(dtypes) if _is_category_dtype(dtype))


def _is_category_dtype(dtype: Any) -> bool:
    if dtype is None or isinstance(dtype, np.dtype):
        return False
    import pandas as pd

    # An Arrow dictionary in a pandas frame has this scalar type too.
    return getattr(dtype, "type", None) is pd.CategoricalDtype.type


def _extract_cells(column: Any) -> np.ndarray:
    if column.dtype.kind in "fiu":
        return column.to_numpy(float, na_value=np.nan)
    return column.to_numpy(object)


def read_array(values: Any, source: str) -> RawTable:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"the rows of {source} differ in length") from error
    if array.ndim != 2:
        raise InputError(f"{source} must have rows and columns, but has the shape {array.shape}")
    if array.dtype.kind == "c":
        raise InputError(f"{source} holds complex numbers")
    check_shape(source, *array.shape)
    if array.dtype.kind in "mM":
        array = array.astype(str)
    columns = np.empty(array.shape[::-1], float if array.dtype.kind in "fiub" else object)
    for start in range(0, len(array), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        columns[:, rows] = array[rows].T
    return _make_raw_table(source, None, list(columns))


def read_records(records: list[Any], source: str) -> RawTable:
    columns = extract_columns(records)
    return _make_raw_table(source, list(columns), list(columns.values()))


def _make_raw_table(source: str, names: list[object] | None, columns: list[np.ndarray]) -> RawTable:
    return RawTable(source, names, columns, lambda row: f"row {row + 1} of {source}")
