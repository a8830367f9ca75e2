"""A cost matrix as the user gives it: a file, a DataFrame or an array, of numbers and columns."""

import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mcdist.data.io.cells import Label, make_key, normalize_cell, parse_number
from mcdist.data.io.column import Column
from mcdist.data.io.matching import match_labels
from mcdist.data.io.table import load_table
from mcdist.data.options import TableOptions
from mcdist.data.preprocessing.features import sort_labels
from mcdist.errors import InputError
from mcdist.model.costs.matrix import NO_COST_COLUMN, CostMatrix

MatrixCell = tuple[float, str | None]  # a factor, and the column that it multiplies


@dataclass(frozen=True)
class MatrixInput:
    cells: tuple[tuple[MatrixCell, ...], ...]  # [true][predicted]
    true_labels: tuple[Label, ...] | None = None  # None: the classes in sorted order
    predicted_labels: tuple[Label, ...] | None = None

    @classmethod
    def from_source(cls, source: Any) -> Self:
        if isinstance(source, str | os.PathLike):
            options = TableOptions(header=True, not_missing=("NA",))  # NA may be a class label
            return cls._from_columns(load_table(source, options).columns)
        table = np.array(source, object)
        if table.ndim != 2:
            raise InputError("--matrix takes a file, or a row of costs for each true class")
        cells = tuple(tuple(_parse_cell(value, ".") for value in row) for row in table)
        # pandas numbers rows and columns that have no labels.
        if hasattr(source, "loc") and list(source.columns) != list(range(table.shape[1])):
            return cls(cells, tuple(source.index), tuple(source.columns))
        return cls(cells)

    @classmethod
    def _from_columns(cls, columns: tuple[Column, ...]) -> Self:
        """Take the true labels from the column whose cells match the most headings."""
        headings = {make_key(column.name) for column in columns}
        label_column = max(
            columns, key=lambda column: len(headings & set(map(make_key, column.cells)))
        )
        labels = set(map(make_key, label_column.cells))
        others = [column for column in columns if column is not label_column]
        predicted = [column for column in others if make_key(column.name) in labels]
        rows = tuple(zip(*map(_parse_column, predicted), strict=True))
        true_labels = tuple(map(normalize_cell, label_column.cells))
        return cls(rows, true_labels, tuple(column.name for column in predicted))

    @property
    def cost_column_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for row in self.cells for _, name in row if name))

    def to_cost_matrix(self, classes: tuple[Label, ...]) -> CostMatrix:
        sorted_labels = sort_labels(list(classes))
        if self.true_labels is None and {len(self.cells), *map(len, self.cells)} != {len(classes)}:
            raise InputError(f"--matrix must hold {len(classes)} by {len(classes)} costs")
        true = sorted_labels if self.true_labels is None else self.true_labels
        rows = _find_label_indices(classes, true, "row (true class)")
        predicted = sorted_labels if self.predicted_labels is None else self.predicted_labels
        columns = _find_label_indices(classes, predicted, "column (predicted class)")
        cells = [[self.cells[row][column] for column in columns] for row in rows]
        index_by_name = {name: index for index, name in enumerate(self.cost_column_names)}
        indices = tuple(
            tuple(index_by_name[name] if name else NO_COST_COLUMN for _, name in row)
            for row in cells
        )
        factors = tuple(tuple(factor for factor, _ in row) for row in cells)
        return CostMatrix(factors, indices if index_by_name else ())


def _find_label_indices(
    classes: tuple[Label, ...], labels: tuple[Label, ...], axis: str
) -> list[int]:
    """Return each class's index in `labels`: an exact match, or else a normalised one."""
    by_text: dict[str, list[int]] = {}
    by_key: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        by_text.setdefault(str(label), []).append(position)
        by_key.setdefault(make_key(label), []).append(position)
    indices = []
    for label in classes:
        matches = by_text.get(str(label)) or by_key.get(make_key(label), [])
        matches = matches or [
            index for index in match_labels([label], labels, make_key) if index >= 0
        ]
        if len(matches) != 1 or matches[0] in indices:
            raise InputError(f"--matrix needs one {axis} labelled {label!r}")
        indices += matches
    return indices


def _parse_column(column: Column) -> list[MatrixCell]:
    cells = []
    for row, (text, number) in enumerate(zip(column.cells, column.parsed_numbers, strict=True)):
        if np.isnan(number) and not column.is_non_numeric[row]:
            raise InputError(f"{column.locate_row(row)}: {column.name!r} needs a number")
        cells.append(_parse_cell(text if np.isnan(number) else number, column.decimal or "."))
    return cells


def _parse_cell(value: Any, decimal: str) -> MatrixCell:
    """Parse `value` as NUMBER, COLUMN, -COLUMN, NUMBER*COLUMN or COLUMN*NUMBER."""

    def parse_factor(text: Any) -> float | None:
        candidates = (parse_number(text, mark) for mark in (decimal, ".", ","))
        return next((number for number in candidates if number is not None), None)

    factor, name = parse_factor(value), None
    if factor is None and isinstance(value, str) and value.strip():
        first, _, second = (part.strip() for part in value.partition("*"))
        first, second = (
            (second, first) if parse_factor(first) is None and second else (first, second)
        )
        factor, name = parse_factor(first), second
        if factor is None:
            name = value.strip()
            factor, name = (-1.0, name[1:].strip()) if name[0] in "-−" else (1.0, name)
    if factor is None or not abs(factor) < 1e30:
        raise InputError(f"--matrix holds finite numbers, COLUMN or NUMBER*COLUMN, not {value}")
    return factor, name
