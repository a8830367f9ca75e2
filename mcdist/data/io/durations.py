"""Reads durations, and times of day, which are durations since midnight, as seconds."""

import datetime
import re

import numpy as np

from mcdist.data.io.cells import parse_number
from mcdist.data.io.column import Column
from mcdist.data.io.date_texts import CLOCK, ZONE, convert_to_seconds, parse_clocks
from mcdist.data.io.dates import find_missing_texts, normalize_text

DURATION_TYPES = (datetime.timedelta, np.timedelta64)
_UNITS = {
    spelling: unit
    for unit, spellings in {
        "W": "w wk wks week weeks",
        "days": "d day days",
        "hours": "h hr hrs hour hours",
        "minutes": "m min mins minute minutes",
        "seconds": "s sec secs second seconds",
        "milliseconds": "ms",
    }.items()
    for spelling in spellings.split()
}
_AMOUNT = r"\d{1,9}(?:\.\d{1,9})?"
_TERM = re.compile(rf"({_AMOUNT}) ?({'|'.join(_UNITS)})(?![a-z]),? ?")
_TERMS = re.compile(rf"-?(?:{_TERM.pattern}){{1,6}}")
_ISO_DURATION = re.compile(rf"-?p(?=.)(\d+w)?(\d+d)?(t(?=.)(\d+h)?(\d+m)?({_AMOUNT}s)?)?")
_ELAPSED = re.compile(r"(-?\d{1,6} days?,? \+?|-?)(\d{1,6}):([0-5]\d)(:[0-5]\d)?([.,]\d{1,9})?")
_TIME_OF_DAY = re.compile(rf"({CLOCK}) ?(?:{ZONE})?")


def is_time_of_day(text: str) -> bool:
    return bool(_TIME_OF_DAY.fullmatch(text)) and int(re.split(r"\D", text)[0]) <= 24


def list_duration_units(text: str) -> list[str]:
    """Return the units in which `text` is a duration: all of them for a clock or ISO 8601."""
    if _ELAPSED.fullmatch(text) or _ISO_DURATION.fullmatch(text):
        return list(_UNITS.values())
    return [_UNITS[unit] for _, unit in _TERM.findall(text)] if _TERMS.fullmatch(text) else []


def has_minutes_first(column: Column) -> bool:
    """Return whether `column` has times such as 58:30 beside 1:02:10, as a race's results do."""
    matches = [_ELAPSED.fullmatch(cell) for cell in column.factorized[0] if isinstance(cell, str)]
    clocks = [match for match in matches if match and "day" not in match[1]]
    has_hours = any(clock[4] for clock in clocks)
    return has_hours and any(not clock[4] and int(clock[2]) > 24 for clock in clocks)


def read_durations(
    column: Column, minutes_first: bool, takes_numbers: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows,) seconds of `column`, with NaN if missing, and the mask of invalid rows.

    `minutes_first` reads 12:30 as minutes and seconds. `takes_numbers` reads a number as seconds.
    """
    import pandas as pd

    distinct, codes = column.factorized
    cells = np.fromiter([*distinct, ""], object)  # the code -1 selects the last
    seconds = np.full(len(cells), np.nan)
    is_typed = np.array([isinstance(cell, DURATION_TYPES) for cell in cells])
    seconds[is_typed] = convert_to_seconds(pd.to_timedelta(cells[is_typed]))

    texts = np.array(list(map(normalize_text, cells[~is_typed])), object)
    spelled = [_convert_to_pandas_text(text, minutes_first) for text in texts]
    parsed = convert_to_seconds(pd.to_timedelta(np.array(spelled, object), errors="coerce"))
    clocks = {
        index: match[1]
        for index in np.flatnonzero(np.isnan(parsed))
        if (match := _TIME_OF_DAY.fullmatch(texts[index]))
    }
    parsed[list(clocks)] = parse_clocks(list(clocks.values()))
    if takes_numbers:
        is_left, decimal = np.isnan(parsed), column.decimal or "."
        parsed[is_left] = np.array([parse_number(text, decimal) for text in texts[is_left]], float)
    is_missing = np.zeros(len(cells), bool)
    seconds[~is_typed], is_missing[~is_typed] = parsed, find_missing_texts(texts, column)
    seconds[is_missing] = np.nan
    return seconds[codes], (~np.isfinite(seconds) & ~is_missing)[codes]


def _convert_to_pandas_text(text: str, minutes_first: bool) -> str | None:
    """Return the duration `text` in the notation of `pandas.to_timedelta`, or None."""
    if clock := _ELAPSED.fullmatch(text):
        prefix, first, second, third, fraction = clock.groups("")
        fields = f"{first}:{second}{third or ':00'}"
        if not third and (minutes_first or fraction):
            fields = f"0:{first}:{second}"
        return prefix + fields + fraction.replace(",", ".")
    if _ISO_DURATION.fullmatch(text):
        text = re.sub("[pt]", "", text)
    if not _TERMS.fullmatch(text):
        return None
    terms = (f"{amount} {_UNITS[unit]}" for amount, unit in _TERM.findall(text))
    return "-" * text.startswith("-") + " ".join(terms)
