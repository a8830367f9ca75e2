"""Reads a column of dates as seconds since 1970 in UTC. A time without a zone counts as UTC."""

import datetime
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mcdist.data.io.cells import (
    NUMERIC_MISSING_MARKERS,
    make_key,
    normalize_cell,
    parse_number,
    parse_sentinels,
)
from mcdist.data.io.column import Column
from mcdist.data.io.date_numbers import parse_date_numbers
from mcdist.data.io.date_texts import (
    convert_to_seconds,
    find_zone_offset,
    parse_timestamps,
    parse_with_format,
)
from mcdist.data.options import DATE_ORDERS

_MISSING_KEYS = NUMERIC_MISSING_MARKERS | {"nat"}
_ZERO_DATE = re.compile(r"0[-/.:0 ]*")  # what databases write for no date
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_ZONE_SAMPLE_SIZE = 200
_INSTANT_DTYPE = "datetime64[us, UTC]"  # the default of pandas 2, nanoseconds, ends in 2262


@dataclass(frozen=True)
class DateReadings:
    """A column's distinct cells, as each of DATE_ORDERS reads them."""

    seconds: np.ndarray  # (orders, cells), with NaN for a missing or invalid cell
    is_missing: np.ndarray  # (cells,)
    codes: np.ndarray  # (rows,) indexes of cells

    def get_seconds(self, order: str | None) -> np.ndarray:
        """Return the (rows,) values in `order`. None suits a column that needs no order."""
        return self.seconds[DATE_ORDERS.index(order or DATE_ORDERS[0])][self.codes]

    def find_invalid_rows(self, order: str | None) -> np.ndarray:
        return np.isnan(self.get_seconds(order)) & ~self.is_missing[self.codes]

    def find_differing_rows(self, first: str, second: str) -> np.ndarray:
        """Return the mask of rows that are different dates in the orders `first` and `second`."""
        return abs(self.get_seconds(first) - self.get_seconds(second)) > 0

    def list_best_orders(self) -> list[str]:
        """Return those of DATE_ORDERS that read the most cells."""
        counts = np.count_nonzero(~np.isnan(self.seconds), axis=1)
        spans = np.fmax.reduce(self.seconds, axis=1) - np.fmin.reduce(self.seconds, axis=1)
        # 31/01/24 is also a date with its year first, but then the days scatter over decades.
        year_last = counts[:2].argmax()
        if 2 * counts[year_last] >= counts[2] and spans[year_last] <= spans[2]:
            counts[2] = -1
        pairs = zip(DATE_ORDERS, counts, strict=True)
        return [order for order, count in pairs if count == counts.max()]


def get_date_types() -> tuple[type, ...]:
    import pandas as pd

    return datetime.date, np.datetime64, pd.Period


def read_dates(column: Column) -> DateReadings:
    """Parse each distinct cell of `column`, whether it is a date object, text or a number."""
    import pandas as pd

    distinct, codes = column.factorized
    cells = np.fromiter([*distinct, ""], object)  # the code -1 selects the last
    instants = np.full(len(cells), np.nan)
    date_types = get_date_types()
    is_typed = np.array([isinstance(cell, date_types) for cell in cells])
    starts = [
        np.datetime64(cell.asfreq("us", "S").ordinal, "us") if isinstance(cell, pd.Period) else cell
        for cell in cells[is_typed]
    ]
    instants[is_typed] = convert_to_seconds(pd.DatetimeIndex(starts, dtype=_INSTANT_DTYPE))
    is_iso = np.array([isinstance(cell, str) and bool(_ISO_DATE.fullmatch(cell)) for cell in cells])
    instants[is_iso] = parse_with_format(cells[is_iso], "ISO8601")

    others = np.flatnonzero(np.isnan(instants))
    texts = np.array(list(map(normalize_text, cells[others])), object)
    numbers = np.array([parse_number(text, column.decimal or ".") for text in texts], float)
    instants[others] = parse_date_numbers(numbers)
    seconds, is_text = np.tile(instants, (len(DATE_ORDERS), 1)), np.isnan(numbers)
    seconds[:, others[is_text]] = parse_timestamps(texts[is_text].tolist())

    is_missing = np.zeros(len(cells), bool)
    is_missing[others] = find_missing_texts(texts, column) | [
        bool(_ZERO_DATE.fullmatch(text)) for text in texts
    ]
    is_missing[others] |= np.isin(numbers, parse_sentinels(column.missing))
    markers = parse_timestamps(list(map(normalize_text, column.missing)))
    for values, marker_values in zip(seconds, markers, strict=True):
        is_missing |= np.isin(values, marker_values)  # --missing 9999-12-31, in any spelling
    seconds[:, is_missing] = np.nan
    return DateReadings(seconds, is_missing, codes)


def normalize_text(cell: object) -> str:
    return str(normalize_cell(cell)).lower()


def find_missing_texts(texts: np.ndarray, column: Column) -> np.ndarray:
    """Return the mask of the normalized `texts` that mark a missing value in `column`."""
    keys = _MISSING_KEYS | set(map(make_key, column.missing))
    return np.array([text.rstrip(".") in keys for text in texts], bool)


def find_zone_type(column: Column) -> Literal["none", "utc", "offset"]:
    """Return whether the first dates of `column` have no zone, are in UTC, or have an offset."""
    offsets = {
        cell.utcoffset()
        if isinstance(cell, datetime.datetime)
        else find_zone_offset(normalize_text(cell))
        for cell in column.factorized[0][:_ZONE_SAMPLE_SIZE]
    }
    return "offset" if any(offsets) else "utc" if offsets - {None} else "none"
