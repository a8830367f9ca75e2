"""Loads a table from any supported source as named columns."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from mcdist.data.formatting import WarningNote, format_count, format_list, quote_value
from mcdist.data.io import frames
from mcdist.data.io.cells import MISSING_MARKERS, make_key, normalize_cell
from mcdist.data.io.column import Column
from mcdist.data.io.conversion import convert_to_pandas
from mcdist.data.io.files import read_path
from mcdist.data.io.layout import NO_HINTS, LayoutHints, RawTable
from mcdist.data.io.records import list_records
from mcdist.data.options import DATE_ORDERS, DEFAULT_TABLE_OPTIONS, TableOptions
from mcdist.errors import InputError

_TOTALS_ROW = "a row of totals"
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt(summe|ergebnis)?)\b")


@dataclass(frozen=True, eq=False)
class Table:
    source: str  # for messages
    columns: tuple[Column, ...]
    has_header: bool
    separator: str | None = None
    details: tuple[str, ...] = ()
    path: Path | None = None  # of the source file or directory
    skipped: tuple[str, ...] = ()  # descriptions such as "2 title lines"
    index: tuple[Column, ...] = ()  # a DataFrame's index, used only for chronological order
    index_width: int = 0  # how many of the first columns were a Parquet file's index

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def describe(self) -> str:
        size = f"{format_count(len(self), 'row')}, {format_count(len(self.columns), 'column')}"
        skipped = (f"{item} skipped" for item in self.skipped)
        note = f"Read {self.source}: {'; '.join((size, *self.details, *skipped))}"
        return WarningNote(note) if _TOTALS_ROW in self.skipped else note

    def get_column(self, name: str) -> Column | None:
        """Return the column called `name`, or the only one that differs in case, spacing or #."""
        matches = self._by_name_key.get(_make_name_key(name), [])
        matches = [column for column in matches if column.name == name] or matches
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def _by_name_key(self) -> dict[str, list[Column]]:
        groups = defaultdict(list)
        for column in self.columns:
            groups[_make_name_key(column.name)].append(column)
        return groups

    def resolve_column(self, reference: str, option: str) -> Column:
        """Return the column with the name or 1-based position `reference`, given to `option`."""
        reference = str(reference)
        if column := self.get_column(reference):
            return column
        width = len(self.columns)
        position = "-1" if reference == "last" else reference
        if re.fullmatch(r"-?\d{1,9}", position) and 1 <= abs(number := int(position)) <= width:
            return self.columns[number - 1 if number > 0 else number]
        hint = (
            f"its columns are {format_list(self.names)}"
            if self.has_header
            else f"it has no header (--header says it has), so give a position from 1 to {width}"
        )
        raise InputError(f"{option}: {self.source} has no column {quote_value(reference)}; {hint}")

    @property
    def has_default_names(self) -> bool:
        """Whether the column names are pandas' defaults: 0, 1, 2 and so on."""
        return self.names == tuple(map(str, range(len(self.columns))))

    def add_missing_markers(self, missing: tuple[str, ...], not_missing: tuple[str, ...]) -> Self:
        """Return a copy whose columns also have these `missing` and `not_missing` markers."""
        if not missing and not not_missing:
            return self
        first = self.columns[0]
        missing = tuple(dict.fromkeys((*first.missing, *map(str, missing))))
        not_missing = tuple(dict.fromkeys((*first.not_missing, *map(str, not_missing))))
        if conflicts := [text for text in not_missing if make_key(text) in map(make_key, missing)]:
            raise InputError(
                f"{quote_value(conflicts[0])} is given to both --missing and --not-missing"
            )
        columns = (
            replace(column, missing=missing, not_missing=not_missing) for column in self.columns
        )
        return replace(self, columns=tuple(columns))


def load_table(
    source: Any, options: TableOptions = DEFAULT_TABLE_OPTIONS, hints: LayoutHints = NO_HINTS
) -> Table:
    """Read a path, a data frame, records, a 2-D array or a Table."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes . or , and not {quote_value(options.decimal)}")
    if options.date_order not in (None, *DATE_ORDERS):
        raise InputError(f"--date-order is dmy, mdy or ymd, not {quote_value(options.date_order)}")
    if isinstance(source, Table):
        table = source
    elif isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        raw = _trim_empty_columns(read_path(path, options, hints), hints)
        table = replace(_build_table(raw), path=path)
        _reject_repeated_header(table)
        if not hints.keeps_all_rows and has_totals_row(table):
            rest = tuple(column.take_rows(np.arange(len(table) - 1)) for column in table.columns)
            table = replace(table, columns=rest, skipped=(*table.skipped, _TOTALS_ROW))
    else:
        raw = _read_object(source)
        table = _build_table(replace(raw, decimal=options.decimal or raw.decimal))
    if options.date_order:
        columns = (replace(column, date_order=options.date_order) for column in table.columns)
        table = replace(table, columns=tuple(columns))
    return table.add_missing_markers(options.missing, options.not_missing)


def _read_object(source: Any) -> RawTable:
    if (records := list_records(source)) is not None:
        return frames.read_records(records, "the table")
    source = convert_to_pandas(source)
    read = frames.read_frame if hasattr(source, "iloc") else frames.read_array
    return read(source.to_frame() if hasattr(source, "to_frame") else source, "the table")


def load_separate_columns(
    values: Any, row_count: int, name: str, column_order: tuple[str, ...] = ()
) -> tuple[Column, ...]:
    """Load `values`, which are targets or weights for a table of `row_count` rows, as columns.

    A frame whose columns are those in `column_order` is read in that order.
    """
    values = convert_to_pandas(values)
    if Counter(getattr(values, "columns", [None])) == Counter(column_order):
        values = values[list(column_order)]
    array = np.asarray(values)
    array = array[:, None] if array.ndim == 1 else array
    # Unlike inputs, true and false are labels here.
    raw = frames.read_array(array.astype(object) if array.dtype == bool else array, name)
    if len(array) != row_count:
        raise InputError(
            f"{name} has {format_count(len(array), 'row')}, but the table has {row_count:,}"
        )
    width = array.shape[1]
    names = [name] if width == 1 else [f"{name}{index + 1}" for index in range(width)]
    categorical = frames.find_categorical_columns(values)
    return _build_table(replace(raw, names=names, categorical=categorical)).columns


def _make_name_key(name: str) -> str:
    key = make_key(name).replace(" ", "")
    return key.lstrip("#") or key  # a header may be written as a comment


def _trim_empty_columns(raw: RawTable, hints: LayoutHints) -> RawTable:
    """Drop the leading and trailing columns of `raw` that have neither a name nor a value."""
    if raw.names is None and len(raw.columns) in hints.widths:
        return raw  # columns match by position, so an empty one holds missing values
    names = list(raw.names or ())

    def is_used(index: int) -> bool:
        if any(map(make_key, names[index : index + 1])):
            return True
        cells = raw.columns[index]
        return any(map(make_key, cells[cells == cells]))  # NaN is unequal to itself

    indices = range(len(raw.columns))
    first = next(filter(is_used, indices), 0)
    used = slice(first, next(filter(is_used, reversed(indices)), -1) + 1)
    text_readers = {index - first: read for index, read in raw.text_readers.items()}
    return replace(
        raw,
        names=raw.names and names[used],
        columns=raw.columns[used],
        text_readers=text_readers,
        categorical=frozenset(index - first for index in raw.categorical),
    )


def _build_table(raw: RawTable) -> Table:
    if not raw.columns or not len(raw.columns[0]):
        raise InputError(f"{raw.source} is empty")
    header_names = dict(enumerate(raw.names or (), 1))
    seen: Counter[str] = Counter()
    columns = []
    for position, cells in enumerate(raw.columns, 1):
        name = str(normalize_cell(header_names.get(position, ""))) or f"column {position}"
        seen[name] += 1
        while seen[name] > 1:
            name = f"{name} ({seen[name]})"
            seen[name] += 1
        is_categorical = position - 1 in raw.categorical
        column = Column(
            name, position, cells, raw.locate_row, raw.decimal, is_categorical=is_categorical
        )
        if read := raw.text_readers.get(position - 1):  # it also returns trailing blank lines
            column = replace(column, read_text=partial(_read_first_rows, read, len(cells)))
        columns.append(column)
    details = list(raw.details)
    if raw.decimal == ",":
        details.append("decimal commas")
    if raw.names is None:
        details.append("no header")
    return Table(
        raw.source,
        tuple(columns),
        bool(header_names),
        raw.separator,
        tuple(details),
        skipped=raw.skipped,
        index_width=raw.index_width,
        index=tuple(Column(name, 0, cells, raw.locate_row) for name, cells in raw.index.items()),
    )


def _read_first_rows(read: Callable[[], np.ndarray], row_count: int) -> np.ndarray:
    return read()[:row_count]


def _reject_repeated_header(table: Table) -> None:
    """Reject concatenated tables, which may differ in ways that only their titles state."""
    named = [column for column in table.columns if column.name != f"column {column.position}"]
    if len(named) < 2 or any(column.has_numeric_dtype for column in named):
        return
    rows = np.arange(len(table))
    for column in named:
        cells = column.cells[rows]
        name = column.name
        rows = rows[[isinstance(cell, str) and cell.strip("\ufeff ") == name for cell in cells]]
        if not len(rows):
            return
    raise InputError(
        f"{named[0].locate_row(int(rows[0]))} repeats the header: "
        "remove it and any title above it, or give one table at a time"
    )


def has_totals_row(table: Table) -> bool:
    """Return whether the last row of `table` is the sum of the other rows."""
    keys = {column: make_key(column.cells[-1]) for column in table.columns}
    last = [(column, text) for column, text in keys.items() if text not in MISSING_MARKERS]
    is_labelled = any(_TOTAL.match(text) for _, text in last)
    if len(table) < 4 or not (is_labelled or 0 < len(last) < len(table.columns)):
        return False

    def ends_in_sum(column: Column) -> bool:
        if not column.has_numeric_dtype and not re.search(r"\d", str(column.cells[-1])):
            return False
        values = column.parsed_numbers
        with np.errstate(all="ignore"):
            is_close = abs(np.nansum(values[:-1]) - values[-1]) < 1e-3 * abs(values[-1])
        return bool(is_close and np.count_nonzero(np.nan_to_num(values)) > 3)

    return (any if is_labelled else all)(ends_in_sum(column) for column, _ in last)
