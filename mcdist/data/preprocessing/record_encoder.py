"""Encodes a few records with the results of `Encoding.read_new_rows`, in far less time.

A plain cell is a known category, or a number that needs no parsing and causes no message. Those
are encoded from precomputed tables. All other cells, and so every check and message, are left to
`Encoding.read_new_rows`.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mcdist.data.formatting import MessageCallback, ignore_message
from mcdist.data.io.cells import parse_sentinels
from mcdist.data.io.column import Column
from mcdist.data.io.records import MAX_EXACT_INTEGER, list_records
from mcdist.data.options import DEFAULT_TABLE_OPTIONS, TableOptions
from mcdist.data.preprocessing.encoder import Encoding, PredictionRows
from mcdist.data.preprocessing.features import CategoryColumn, NumberColumn
from mcdist.data.preprocessing.number_plan import NumberPlan, trace_formulas

_MAX_RECORDS = 64  # more are encoded faster by column
_MAX_TABLE_ELEMENTS = 2**22  # of one column's features for all its categories
_CACHE_SIZE = 1024  # combinations of cells that are not plain, such as missing values
_NUMBER_TYPES = frozenset({float, int, np.float64, np.int64, np.int32})
_BOOLEAN_TYPES = frozenset({bool, np.bool_})
_SCALAR_TYPES = _NUMBER_TYPES | _BOOLEAN_TYPES | {str, np.str_, type(None)}

_Cells = tuple[tuple[int, type, Any], ...]  # the column index, type and value of each


class RecordEncoder:
    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._spans = encoding, encoding.feature_slices
        self._sentinels = frozenset(parse_sentinels(encoding.missing))
        self._numbers: list[tuple[int, str, frozenset[type], float, float]] = []
        self._categories: list[tuple[int, str, slice, dict[Any, int], np.ndarray]] = []
        self._others: list[int] = []
        formulas_by_column = []
        number_features: list[int] = []
        for index, (column, span) in enumerate(zip(encoding.columns, self._spans, strict=True)):
            table_size = len(column.categories) * len(column.feature_names)
            if type(column) is NumberColumn and (formulas := trace_formulas(column)):
                limits = [(formula.low, formula.high) for formula in formulas]
                limits += filter(None, encoding.input_ranges[index : index + 1])  # type: ignore[arg-type]
                types = _NUMBER_TYPES | _BOOLEAN_TYPES if column.reads_booleans else _NUMBER_TYPES
                self._numbers.append(
                    (index, column.name, types, *self._find_plain_range(column.name, limits))
                )
                formulas_by_column.append(formulas)
                number_features += range(span.start, span.stop)
            elif type(column) is CategoryColumn and table_size <= _MAX_TABLE_ELEMENTS:
                self._categories.append((index, column.name, span, *self._tabulate_levels(column)))
            else:
                self._others.append(index)
        self._plan, self._number_features = (
            NumberPlan(formulas_by_column),
            np.array(number_features, np.intp),
        )
        self._cost_ranges = {
            name: self._find_plain_range(name, [(0, MAX_EXACT_INTEGER)])
            for name in encoding.cost_column_names
        }
        self._read_cached_cells = functools.lru_cache(_CACHE_SIZE)(self._read_cells)

    def _find_plain_range(
        self, name: str, limits: list[tuple[float, float]]
    ) -> tuple[float, float]:
        """Return the range of the plain numbers of the column `name`, within all `limits`."""
        for unit in self._encoding.units:
            if unit.column == name and unit.symbol == "%":  # a larger number may lack its % sign
                limits = [*limits, (-unit.max_magnitude, unit.max_magnitude)]
        lows, highs = zip((-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER), *limits, strict=True)
        return max(lows), min(highs)

    def _tabulate_levels(self, column: CategoryColumn) -> tuple[dict[Any, int], np.ndarray]:
        """Return the index of each plain label, by `_make_label_key`, and each index's features."""
        markers = {"missing": self._encoding.missing, "not_missing": self._encoding.not_missing}
        indexes = {}
        for labels in (column.categories, tuple(map(str, column.categories))):
            cells = Column(column.name, 1, np.array(labels, object), str, **markers)  # type: ignore[arg-type]
            values = column.read_values(cells, ignore_message).tolist()
            for index, (label, value) in enumerate(zip(labels, values, strict=True)):
                if value == index:
                    indexes[_make_label_key(label)] = index
        features = column.compute_features(np.arange(float(len(labels))), ignore_message)
        return indexes, np.array(features, np.float32).T.copy()

    def encode_records(
        self, records: list[Mapping[Any, Any]], on_message: MessageCallback
    ) -> PredictionRows | None:
        """Return the encoded `records`, or None if they must be read as a table."""
        inputs = np.empty((len(records), self._spans[-1].stop), np.float32)
        extrapolation, costs = np.zeros(len(records)), []
        for row, record in enumerate(records):
            try:
                indexes = self._encode_plain_cells(record, inputs[row])
                if self._cost_ranges:
                    costs.append([record[name] for name in self._cost_ranges])
                cells = [record[self._encoding.columns[index].name] for index in indexes]
            except KeyError:  # the name may be written differently, or the column be absent
                return None
            if (costs and not self._are_plain_costs(costs[-1])) or (indexes and len(records) > 1):
                return None
            if indexes:
                extrapolation[0] = self._encode_other_cells(indexes, cells, inputs[0], on_message)
        return PredictionRows(inputs, np.array(costs, float) if costs else None, extrapolation)

    def _are_plain_costs(self, cells: list[Any]) -> bool:
        return all(
            type(cell) in _NUMBER_TYPES and low <= cell <= high and cell not in self._sentinels
            for cell, (low, high) in zip(cells, self._cost_ranges.values(), strict=True)
        )

    def _encode_plain_cells(self, record: Mapping[Any, Any], features: np.ndarray) -> list[int]:
        """Fill `features` for the plain cells, and return the column indexes of the others."""
        others, values, sentinels = self._others.copy(), [], self._sentinels
        for index, name, types, low, high in self._numbers:
            cell = record[name]
            if not (type(cell) in types and low <= cell <= high and cell not in sentinels):
                others.append(index)
                cell = math.nan  # its features are overwritten
            values.append(cell)
        features[self._number_features] = self._plan.compute_features(values)
        for index, name, span, indexes, table in self._categories:
            cell = record[name]
            if (level := indexes.get(cell if type(cell) is str else _make_label_key(cell))) is None:
                others.append(index)
            else:
                features[span] = table[level]
        return sorted(others)

    def _encode_other_cells(
        self,
        indexes: list[int],
        values: list[Any],
        features: np.ndarray,
        on_message: MessageCallback,
    ) -> float:
        """Fill `features` for the `values` of the columns `indexes`. Return the extrapolation."""
        # Each NaN is unequal to the last, and would miss the cache.
        values = [
            None if isinstance(value, float) and math.isnan(value) else value for value in values
        ]
        types = list(map(type, values))
        read_cells = (
            self._read_cached_cells if _SCALAR_TYPES.issuperset(types) else self._read_cells
        )
        rows, positions, messages = read_cells(tuple(zip(indexes, types, values, strict=True)))
        for message in messages:
            on_message(message)
        features[positions] = rows.inputs[0]
        return rows.extrapolation[0]

    def _read_cells(self, cells: _Cells) -> tuple[PredictionRows, np.ndarray, list[str]]:
        """Return `cells` encoded as a table, their features' indexes, and the messages."""
        encoding, indexes = self._encoding, [index for index, _, _ in cells]
        subset = replace(
            encoding,
            columns=tuple(encoding.columns[index] for index in indexes),
            input_ranges=encoding.input_ranges and tuple(encoding.input_ranges[i] for i in indexes),
            cost_column_names=(),
        )
        record = {encoding.columns[index].name: value for index, _, value in cells}
        messages: list[str] = []
        rows = subset.read_new_rows([record], None, messages.append)
        return rows, np.r_[tuple(self._spans[index] for index in indexes)], messages


class RowReader:
    """Reads any table to predict, with a `RecordEncoder` where one applies."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding

    @functools.cached_property
    def _record_encoder(self) -> RecordEncoder:
        return RecordEncoder(self._encoding)

    def read_rows(
        self, source: Any, options: TableOptions, on_message: MessageCallback
    ) -> PredictionRows:
        # `in` tests identity first, which is faster than comparing the fields.
        is_eligible = self._encoding.has_header and options in (DEFAULT_TABLE_OPTIONS,)
        rows = None
        if is_eligible and 0 < len(records := list_records(source) or []) <= _MAX_RECORDS:
            rows = self._record_encoder.encode_records(records, on_message)
        return rows or self._encoding.read_new_rows(source, options, on_message)


def _make_label_key(cell: Any) -> Any:
    """Return `cell` as a key that tells True from 1, or None if it cannot be a plain label."""
    if type(cell) in _BOOLEAN_TYPES:
        return bool, bool(cell)
    return cell if type(cell) in _SCALAR_TYPES else None
