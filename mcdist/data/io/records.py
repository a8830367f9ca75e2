"""Reads a dict as one row, a list of dicts as rows, and a dict of sequences as columns."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcdist.data.limits import check_shape
from mcdist.errors import InputError

MAX_EXACT_INTEGER = 2**53  # in float64


def list_records(source: Any) -> list[Mapping[Any, Any]] | None:
    """Return the rows of a mapping or of a list of mappings, or None for any other `source`."""
    if isinstance(source, Mapping) and not _is_sequence(source):  # SciPy's dok_array is a dict
        is_columns = bool(source) and all(map(_is_sequence, source.values()))
        return _convert_columns(source) if is_columns else [source]
    if not (isinstance(source, list | tuple) and source and isinstance(source[0], Mapping)):
        return None
    for row, record in enumerate(source, 1):
        if not isinstance(record, Mapping):
            raise InputError(f"row 1 of the table is a dict, but row {row} is not")
    return list(source)


def extract_columns(records: list[Mapping[Any, Any]]) -> dict[Any, np.ndarray]:
    """Return the cells of each key of `records`. A row without the key has a missing value."""
    names = dict.fromkeys(name for record in records for name in record)
    check_shape("the table", len(records), len(names))
    return {name: _convert_cells([record.get(name) for record in records]) for name in names}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _convert_columns(columns: Mapping[Any, Any]) -> list[Mapping[Any, Any]]:
    if len(lengths := set(map(len, columns.values()))) > 1:
        raise InputError("the columns of the table differ in length")
    check_shape("the table", lengths.pop(), len(columns))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _convert_cells(cells: list[Any]) -> np.ndarray:
    if all(map(_is_float_compatible, cells)):
        return np.array(cells, float)
    return np.fromiter(cells, object, len(cells))


def _is_float_compatible(cell: Any) -> bool:
    if isinstance(cell, numbers.Integral):  # NumPy counts a timedelta as an integer
        is_number = not isinstance(cell, bool | np.timedelta64)
        return is_number and abs(int(cell)) <= MAX_EXACT_INTEGER
    return cell is None or isinstance(cell, float | np.floating)
