"""Infers whether a column holds dates, times of day or durations."""

import datetime
import re
from typing import Literal

import numpy as np

from mcdist.data.io.cells import is_number, normalize_cell, parse_sentinels
from mcdist.data.io.column import Column
from mcdist.data.io.date_numbers import NOTATIONS, SPREADSHEET_DAYS
from mcdist.data.io.date_texts import has_date_shape, parse_timestamps
from mcdist.data.io.dates import find_missing_texts, get_date_types, normalize_text
from mcdist.data.io.durations import DURATION_TYPES, is_time_of_day, list_duration_units

TemporalKind = Literal["date", "time", "duration"]

_SAMPLE_SIZE = 200  # of the distinct cells
_MIN_VALID_FRACTION = 0.9
# These match a name's words, joined by spaces.
_DATE_NAME = re.compile(
    r"(?<!\bto )\bdate\b|\bdate(time|key|of\w+)|\w\w(?<!\bup)(?<!candi)(?<!vali)(?<!\bman)date\b"
    r"|\b(datum|fecha|dob|birthday|timestamp|unix)\b|ed (at|on)$|\bdt$"
)
_TIME_NAME = re.compile(
    r"\b(time|day|week|month|yearmonth|period|epoch|ts|when|created|updated|modified|yyyy\w+)\b"
)
_RECENT_SECONDS = (631_152_000, 2_524_608_000)  # 1990 to 2050
# Seasons such as 2011-12, scores and version numbers have these shapes too.
_WEAK_SHAPE = re.compile(r"\d+[-/]\d+|\d\d?[-.]\d\d?[-.]\d\d")
_VERSION = re.compile(r"\d\.\d\d?\.\d\d?|\d\d\.\d\.\d\d?")


def infer_temporal_kind(sample: Column) -> TemporalKind | None:
    """Return the kind of most distinct values in `sample`, or None if they are not temporal."""
    if sample.has_numeric_dtype:
        return "date" if _are_date_numbers(sample) else None
    distinct = sample.factorized[0]
    cells = np.fromiter(distinct[:: len(distinct) // _SAMPLE_SIZE + 1], object)
    texts = np.array(list(map(normalize_text, cells)), object)
    is_present = ~find_missing_texts(texts, sample)
    cells, texts = cells[is_present], texts[is_present]

    def is_majority(count: int) -> bool:
        return 2 * count > len(cells)

    types: dict[TemporalKind, tuple[type, ...]]
    types = {"date": get_date_types(), "time": (datetime.time,), "duration": DURATION_TYPES}
    for kind, classes in types.items():
        if is_majority(sum(isinstance(cell, classes) for cell in cells)):
            return kind
    if is_majority(sum(map(is_number, texts))):
        return "date" if _are_date_numbers(sample) else None
    dates = list(filter(has_date_shape, texts))
    if is_majority(len(dates)) and _are_date_texts(dates, sample.name):
        return "date"
    time_count = sum(map(is_time_of_day, texts))
    # 2D and 3S are codes, unlike 2d and 3s.
    is_code = [re.fullmatch(r"\d+[A-Z]", str(normalize_cell(cell))) is not None for cell in cells]
    units = [list_duration_units(text) for text in texts[~np.array(is_code, bool)]]
    duration_count = sum(map(bool, units))
    if is_majority(time_count) and time_count >= duration_count:
        return "time"
    # In a single unit, such as 36 months or 5 m, they are numbers.
    return "duration" if is_majority(duration_count) and len(set().union(*units)) > 1 else None


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()


def _are_date_texts(texts: list[str], name: str) -> bool:
    """Return whether `texts`, which have the shapes of dates, are meant as dates."""
    valid_count = np.count_nonzero(~np.isnan(parse_timestamps(texts)), axis=1).max()
    if not all(map(_WEAK_SHAPE.fullmatch, texts)):
        return bool(2 * valid_count >= len(texts))
    if _DATE_NAME.search(_split_words(name)):
        return bool(valid_count >= _MIN_VALID_FRACTION * len(texts))
    return valid_count == len(texts) and not any(map(_VERSION.fullmatch, texts))


def _are_date_numbers(sample: Column) -> bool:
    """Return whether `sample` is named like dates, and its numbers are in one of NOTATIONS."""
    words = _split_words(sample.name)
    has_date_name = _DATE_NAME.search(words)
    if not (has_date_name or _TIME_NAME.search(words)) or sample.number_format.unit:
        return False
    numbers = np.setdiff1d(sample.parsed_numbers, [0, *parse_sentinels(sample.missing)])
    numbers = numbers[~np.isnan(numbers)]
    for notation in NOTATIONS if len(numbers) else ():
        seconds = notation.parse_numbers(numbers)
        if notation.date_format:
            if np.mean(~np.isnan(seconds)) >= _MIN_VALID_FRACTION:
                return True
        elif has_date_name and notation is SPREADSHEET_DAYS:
            if not np.isnan(seconds).any():
                return True
        # Any number in its range is a count of days or seconds, so the range must be narrow.
        elif ((_RECENT_SECONDS[0] <= seconds) & (seconds <= _RECENT_SECONDS[1])).all():
            return True
    return False
