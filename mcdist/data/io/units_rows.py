"""Recognises the rows of units or descriptions between a header and the data."""

import re
from collections import Counter
from collections.abc import Sequence

from mcdist.data.io.cells import NUMERIC_MISSING_MARKERS, is_date, is_number, make_key
from mcdist.data.io.quantities import is_currency, parse_quantity

MAX_UNITS_ROWS = 3

_SYMBOL = (
    r"([kMGmµμucdhn]?(m|g|s|l|L|mol|Pa|bar|Wh?|V|A|J|N|Hz|S|Ω|eV|cal|t)|°? ?[CFK]|°|h|d|ha|dB|rad"
    r"|(?i:deg(rees?)?[ _]?[CFK]?|celsius|min|hrs?|secs?|yrs?|in|ft|mi|lbs?|oz|gal|psi|mph|kph|rpm"
    r"|pp[mbt]|pct|percent|mmHg|bpm|pcs|pts|(second|minute|hour|day|week|month|year|met(er|re)|gram"
    r"|mile|volt|amp|watt|dollar|euro|point|unit)s|inches|feet))\^?-?[23²³1]?"
)
# Campbell Scientific's loggers mark the time, the record number and each column's statistic.
_LOGGER_CODE = "TS|RN|Smp|Avg|Tot|Min|Max|Std"
_UNIT = re.compile(
    rf"\[.*\]|\(.*\)|[%‰].{{0,3}}|(1/)?{_SYMBOL}([/·*. ]{_SYMBOL})*|\S+/{_SYMBOL}|{_LOGGER_CODE}"
)
_MAX_UNIT_LENGTH = 24


def is_text(cell: object) -> bool:
    """Return whether `cell` is neither missing, a number, a quantity nor a date."""
    if make_key(cell) in NUMERIC_MISSING_MARKERS:
        return False
    return not (_is_amount(cell) or is_date(cell))


def _is_amount(cell: object) -> bool:
    return is_number(cell) or (not _is_unit(cell) and bool(parse_quantity(cell, ".")))


def _is_unit(cell: object) -> bool:
    text = str(cell).strip()
    return len(text) <= _MAX_UNIT_LENGTH and bool(_UNIT.fullmatch(text) or is_currency(text))


def is_units_row(cells: Sequence[object]) -> bool:
    """Return whether most of the filled `cells` are well-known units."""
    filled = [cell for cell in cells if make_key(cell) not in NUMERIC_MISSING_MARKERS]
    return 2 * sum(map(_is_unit, filled)) > len(filled)


def find_numeric_columns(rows: Sequence[Sequence[object]]) -> frozenset[int]:
    """Return the indexes of the columns of `rows` that have more amounts than other values."""
    balances: Counter[int] = Counter()
    for row in rows:
        for column, cell in enumerate(row):
            if make_key(cell) not in NUMERIC_MISSING_MARKERS:
                balances[column] += 1 if _is_amount(cell) else -1
    return frozenset(column for column, balance in balances.items() if balance > 0)


def count_units_rows(rows: Sequence[Sequence[object]], known_labels: frozenset[str]) -> int:
    """Return how many of the first `rows` below a header describe the columns.

    `known_labels` are keys of categories, which only a row of data holds.
    """
    count = 0
    for index, row in enumerate(rows[: min(MAX_UNITS_ROWS, len(rows) - 1)]):
        if all(make_key(cell) in NUMERIC_MISSING_MARKERS for cell in row):
            continue  # an empty row counts only if units follow it
        if not _describes_columns(row, rows[index + 1 :], known_labels, count > 0):
            break
        count = index + 1
    return count


def _describes_columns(
    row: Sequence[object],
    rows_below: Sequence[Sequence[object]],
    known_labels: frozenset[str],
    follows_units: bool,
) -> bool:
    filled = {
        column: cell
        for column, cell in enumerate(row)
        if make_key(cell) not in NUMERIC_MISSING_MARKERS
    }
    if is_units_row(row):  # a dimensionless quantity has the unit 1
        filled = {column: cell for column, cell in filled.items() if make_key(cell) != "1"}
    if not all(map(is_text, filled.values())):
        return False
    numeric = find_numeric_columns(rows_below[len(rows_below) // 2 :])
    data_rows = [cells for cells in rows_below if any(map(_is_amount, cells))]
    data_keys = {pair for cells in data_rows for pair in enumerate(map(make_key, cells))}
    for column, cell in filled.items():
        is_label = make_key(cell) in known_labels and not _is_unit(cell)
        if is_label or (column, make_key(cell)) in data_keys:
            return False
    texts = [str(cell) for column, cell in filled.items() if column in numeric]
    if any(map(_is_unit, texts)):
        return True
    # A row of data may hold one word for all its missing values, or censored values such as <0.1.
    if any(re.match(r"\W*\d", text) for text in texts):
        return False
    return len(set(texts)) > 1 or (follows_units and len(texts) > 1)
