"""Locates the header and the first data row among a file's first rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np

from mcdist.data.formatting import format_count
from mcdist.data.io.cells import (
    NUMERIC_MISSING_MARKERS,
    is_date,
    is_number,
    make_key,
    normalize_cell,
)
from mcdist.data.io.quantities import parse_quantity
from mcdist.data.io.units_rows import count_units_rows, is_units_row
from mcdist.data.options import TableOptions

HEAD_ROWS = 100
HEAD_CELLS = 50_000

CellRow = Sequence[object]


@dataclass(frozen=True)
class LayoutHints:
    """Properties of the training table, which resolve ambiguities in a short prediction file."""

    names: frozenset[str] = frozenset()  # keys of the columns' names
    labels: frozenset[str] = frozenset()  # keys of the categories and classes
    widths: frozenset[int] = frozenset()
    separator: str | None = None
    decimal: str | None = None
    keeps_all_rows: bool = False  # whether every row needs a prediction, so none may be dropped


NO_HINTS = LayoutHints()


@dataclass(frozen=True)
class RawTable:
    """A reader's output: the cells below the header, by column."""

    source: str
    names: CellRow | None
    columns: list[np.ndarray]
    locate_row: Callable[[int], str]
    details: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = "."
    skipped: tuple[str, ...] = ()  # descriptions such as "2 title lines"
    # by column index
    text_readers: dict[int, Callable[[], np.ndarray]] = field(default_factory=dict)
    index: dict[str, np.ndarray] = field(default_factory=dict)  # a DataFrame's, by level
    index_width: int = 0  # how many of the first columns were a Parquet file's index
    categorical: frozenset[int] = frozenset()  # indexes of the columns with a category dtype


def count_head_rows(width: int) -> int:
    return max(6, min(HEAD_ROWS, HEAD_CELLS // max(width, 1)))


@dataclass(frozen=True)
class Header:
    names: CellRow | None
    data_start: int  # the index of the first row of data
    height: int = 1
    units_row_count: int = 0  # between the names and the data

    def describe_skipped(self, noun: str) -> tuple[str, ...]:
        """Describe the rows above the data, other than the names. `noun` is "line" or "row"."""
        units_count = self.units_row_count
        title_count = self.data_start - units_count - (0 if self.names is None else self.height)
        titles = [format_count(title_count, f"title {noun}")] if title_count else []
        units = [f"{format_count(units_count, noun)} of units"] if units_count else []
        return (*titles, *units)

    def skip_units_rows(self, head: Sequence[CellRow], hints: LayoutHints) -> "Header":
        if self.names is None:
            return self
        count = count_units_rows(head[self.data_start :], hints.labels)
        return replace(self, data_start=self.data_start + count, units_row_count=count)


def find_header(head: Sequence[CellRow], options: TableOptions, hints: LayoutHints) -> Header:
    multirow = None if options.header is False else _find_multirow_header(head)
    header = multirow or Header(*_find_single_header(head, options, hints))
    return header.skip_units_rows(head, hints)


def _find_multirow_header(head: Sequence[CellRow]) -> Header | None:
    """Detect pandas' MultiIndex layout: rows of names, then a row with only the index name."""

    def get_names(row: CellRow) -> list[str]:
        cells = [str(normalize_cell(cell)) for cell in row[1:]]
        return [] if any(map(is_number, cells)) or not any(cells) else cells

    for last in range(2, min(8, len(head) - 1)):
        index_name, *others = head[last]
        if any(map(make_key, others)) or not make_key(index_name) or is_date(index_name):
            continue
        levels = list(takewhile(bool, map(get_names, head[last - 1 :: -1])))[::-1]
        is_above_numbers = any(map(is_number, head[last + 1][1:]))
        if len(levels) < 2 or not is_above_numbers or {*map(len, levels)} != {len(others)}:
            continue
        levels = [_fill_merged_cells(level) for level in levels]
        varying = [level for level in levels if len(set(level)) > 1] or levels[:1]
        names = [" ".join(components) for components in zip(*varying, strict=True)]
        return Header([index_name, *names], last + 1, len(levels) + 1)
    return None


def _fill_merged_cells(names: list[str]) -> list[str]:
    """Forward-fill `names`, since a merged cell has its text only in its first column."""
    filled = names[:1]
    for name in names[1:]:
        filled.append(name or filled[-1])
    return filled


def _parse_unit(cell: object) -> str | None:
    quantity = parse_quantity(cell, ".") or parse_quantity(cell, ",")
    if quantity is None:
        return None
    return quantity.unit or ("multiple" if quantity.suffix else "")


def _find_single_header(
    head: Sequence[CellRow], options: TableOptions, hints: LayoutHints
) -> tuple[CellRow | None, int]:
    """Return the header row in `head`, or None, and the index of the first data row."""
    missing_keys = NUMERIC_MISSING_MARKERS | set(map(make_key, options.missing))
    keys = [dict(enumerate(map(make_key, row))) for row in head]
    filled = [
        {column: text for column, text in row.items() if text not in missing_keys} for row in keys
    ]
    # The lower half is assumed to be data.
    body = range(len(head) // 2, len(head))
    units = [
        {column: _parse_unit(cells[column]) for column in row if not is_number(cells[column])}
        for row, cells in zip(filled, head, strict=True)
    ]
    # "10m" is a number only above others in metres, and otherwise may be a name.
    body_units = {cell for index in body for cell in units[index].items() if cell[1] is not None}
    texts = [
        {
            column: row[column]
            for column, unit in row_units.items()
            if unit != "" and (column, unit) not in body_units
        }
        for row, row_units in zip(filled, units, strict=True)
    ]
    fill_counts = Counter(column for index in body for column in filled[index])
    text_counts = Counter(column for index in body for column in texts[index])
    dense = {column for column, count in fill_counts.items() if 2 * count >= len(body)}
    numeric = {column for column, count in fill_counts.items() if 2 * text_counts[column] <= count}
    repeats = Counter(cell for row in texts for cell in row.items())

    def count_known_names(index: int) -> int:
        known = hints.names.intersection(keys[index].values())
        if known and all(map(is_number, known)):  # a row of data may hold such names by chance
            cells = list(filled[index].values())
            are_names = len(set(cells)) == len(cells) and len(known) >= min(3, len(cells))
            return len(known) if are_names and not any(map(is_wide, range(index))) else 0
        return len(known)

    def is_heading(index: int) -> bool:
        numerals = [text for column, text in filled[index].items() if column not in texts[index]]
        may_be_range = len(numerals) > 2 and not any(map(is_wide, range(index)))
        if may_be_range and numerals == [str(column) for column in range(len(numerals))]:
            return len(head) > 1  # the names that pandas gives to an array's columns
        label_count = sum(
            repeats[column, text] > 1 or text in hints.labels
            for column, text in texts[index].items()
        )
        if numeric & texts[index].keys():
            return not numerals or not label_count
        return not numerals and 2 * label_count < len(texts[index])

    def is_wide(index: int) -> bool:
        return 2 * len(dense & filled[index].keys()) > len(dense)

    def rank_header(index: int) -> tuple[int, bool, int]:
        # A logger's preamble may have more cells than the table has columns.
        names = [text for column, text in texts[index].items() if column in fill_counts]
        return len(set(names)), not is_units_row(head[index]), len(names) - len(texts[index])

    best_match = max(range(len(head)), key=count_known_names)
    if options.header is not False and 2 * count_known_names(best_match) > len(filled[best_match]):
        return head[best_match], best_match + 1

    headings = []
    for index in range(len(head)):
        if is_heading(index):
            headings.append(index)
        elif dense - filled[index].keys() <= ({0} if options.header else set()):
            break  # at data, or at a header of numbers over an unnamed index
    # Above two columns, one name at the right is a header over an unnamed index.
    candidates = [row for row in headings if is_wide(row) or dense - filled[row].keys() == {0}]
    title_count = next((index for index in range(len(head)) if index not in headings), 0)
    if options.header is False or not (candidates or options.header):
        return None, next((index for index in range(title_count) if is_wide(index)), title_count)
    first_wide = next(filter(is_wide, range(len(head))), 0)
    if not numeric:  # every text row resembles a header, so take the first wide one
        candidates = candidates[:1]
    header = max(candidates, key=rank_header, default=first_wide)
    return head[header], header + 1
