"""Parses dates and clock times in text as seconds, with pandas and explicit formats.

A timestamp is split into its day, clock time and zone, so any spelling of one combines with any of
the others, and each distinct part is parsed once. Texts are in lower case.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcdist.data.options import DATE_ORDERS

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
# Names become numbers, as in m1, because %b depends on the locale.
_MONTH_TOKENS = {
    name[:length]: f"m{number}"
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}
_ZONE_HOURS = {"": 0, "z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2} | {
    f"{zone}{season}t": hours + (season == "d")
    for zone, hours in zip("ecmp", (-5, -6, -7, -8), strict=True)
    for season in "sd"
}
_MAX_LENGTH = 64

_MERIDIEM = r" ?[ap]\.?m\.?"
CLOCK = rf"\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?|\.\d\d\.\d\d)(?:{_MERIDIEM})?|\d\d?{_MERIDIEM}"
ZONE = rf"(?:utc|gmt)?[-+]\d\d?(?::?\d\d)?|{'|'.join(filter(None, _ZONE_HOURS))}"
_TIMESTAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<day>.+?)"
    rf"(?:(?:,? (?:at )?|[t:_,])(?P<clock>{CLOCK}|(?<=\d{{8}}.)\d{{4}}(?:\d\d(?:\.\d+)?)?)"
    rf" ?(?P<zone>{ZONE})?(?P<year> \d{{4}})?)?"
)
_NUMERIC_DAY = re.compile(r"\d+(?:[-/]\d+)?|\d+([-/.]) ?\d+\1 ?\d+\.?")
_YEAR = r"(?:1[89]|2[01])\d\d"  # where the shape alone is weak evidence of a date
# The shape of a normalized day, and its format: one, or one for each of DATE_ORDERS.
_DAY_FORMATS = {
    r"\d{4}-\d\d?-\d\d?": ("%Y-%m-%d",),
    r"\d\d?-\d\d?-\d{4}": ("%d-%m-%Y", "%m-%d-%Y", "%Y-%m-%d"),
    r"\d\d?-\d\d?-\d\d": ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    rf"{_YEAR}\d{{4}}": ("%Y%m%d",),
    rf"{_YEAR}-\d\d?": ("%Y-%m",),
    rf"\d\d?-{_YEAR}": ("%m-%Y",),
    r"\d\d?-m\d+-\d{4}": ("%d-m%m-%Y",),
    r"m\d+-\d\d?-\d{4}": ("m%m-%d-%Y",),
    r"\d{4}-m\d+-\d\d?": ("%Y-m%m-%d",),
    r"\d\d?-m\d+-\d\d": ("%d-m%m-%y",),
    r"m\d+-\d\d?-\d\d": ("m%m-%d-%y",),
    rf"m\d+-{_YEAR}": ("m%m-%Y",),
    rf"{_YEAR}-m\d+": ("%Y-m%m",),
    r"m\d+-\d\d": ("m%m-%y",),
    rf"{_YEAR}-w\d\d?-\d": ("%G-w%V-%u",),
}
_DAY_SHAPE = re.compile("|".join(f"({shape})" for shape in _DAY_FORMATS))
# %H%M precedes %H%M%S, which would read 1230 as 12:03:00.
_CLOCK_FORMATS = (
    *("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%H.%M.%S", "%H%M", "%H%M%S", "%H%M%S.%f"),
    *("%I:%M:%S%p", "%I:%M%p", "%I%p", "%I:%M:%S.%f%p", "%I.%M.%S%p"),
)
_CLOCK_ORIGIN = -2_208_988_800  # 1900-01-01, the day that a format without one gives
_CYCLE_YEARS, _CYCLE_SECONDS = 400, 146_097 * 86_400  # after which dates and weekdays repeat


def convert_to_seconds(times: Any) -> np.ndarray:
    """Return the pandas index `times` in seconds, since 1970 for instants, with NaN for NaT."""
    return np.where(times.isna(), np.nan, times.as_unit("us").asi8 / 1e6)


def parse_with_format(texts: Sequence[str] | np.ndarray, date_format: str) -> np.ndarray:
    """Return seconds since 1970, or NaN for a text that is not in `date_format`."""
    cells = np.array(texts, object)
    seconds = _parse_with_pandas(cells, date_format)
    if re.search("%Y|%G|ISO8601", date_format):
        # pandas 2 reads only the years 1678 to 2261, so the others are shifted into that range.
        shifted = {index: _shift_year(cells[index]) for index in np.flatnonzero(np.isnan(seconds))}
        if indices := [index for index, (_, cycle_count) in shifted.items() if cycle_count]:
            retried, cycle_counts = np.array([shifted[index] for index in indices], object).T
            offsets = cycle_counts.astype(float) * _CYCLE_SECONDS
            seconds[indices] = _parse_with_pandas(retried, date_format) + offsets
    return seconds


def _shift_year(text: str) -> tuple[str, int]:
    """Return `text` with a year from 1800 to 2199, and the calendar cycles that were subtracted."""
    if not (year := re.search(r"\d{4}", text)):
        return text, 0
    cycle_count, remainder = divmod(int(year[0]) - 1800, _CYCLE_YEARS)
    return f"{text[: year.start()]}{1800 + remainder}{text[year.end() :]}", cycle_count


def _parse_with_pandas(cells: np.ndarray, date_format: str) -> np.ndarray:
    import pandas as pd

    times = pd.to_datetime(cells, format=date_format, utc=True, errors="coerce", cache=False)
    return convert_to_seconds(times)


def has_date_shape(text: str) -> bool:
    """Return whether `text` is spelled like a date, even if its day does not exist."""
    return _DAY_SHAPE.fullmatch(_normalize_day(_split_timestamp(text)[0])) is not None


def find_zone_offset(text: str) -> float | None:
    """Return the seconds by which the timestamp `text` is ahead of UTC, or None without a zone."""
    zone = _split_timestamp(text)[2]
    return _parse_zone(zone) if zone else None


def parse_timestamps(texts: Sequence[str]) -> np.ndarray:
    """Return (orders, texts) seconds since 1970 for each of DATE_ORDERS, with NaN for no date."""
    days, clocks, zones = np.array(list(map(_split_timestamp, texts)), object).reshape(-1, 3).T
    offsets = _parse_distinct(zones, lambda distinct: np.array(list(map(_parse_zone, distinct))))
    return _parse_distinct(days, _parse_days) + (_parse_distinct(clocks, parse_clocks) - offsets)


def parse_clocks(texts: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return the seconds since midnight of `texts` such as 17:30 and 5:30 pm, or NaN."""
    clocks = np.array([re.sub(r" |\.(?!\d)", "", text).replace(",", ".") for text in texts], object)
    seconds = np.full(len(clocks), np.nan)
    seconds[clocks == ""] = 0
    seconds[(clocks == "24:00") | (clocks == "24:00:00")] = 86_400
    for clock_format in _CLOCK_FORMATS:
        if (is_left := np.isnan(seconds)).any():
            instants = parse_with_format(clocks[is_left], clock_format)
            seconds[is_left] = np.rint((instants - _CLOCK_ORIGIN) * 1e6) / 1e6
    return seconds


def _parse_distinct(texts: np.ndarray, parse: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    import pandas as pd

    codes, distinct = pd.factorize(texts)
    return parse(distinct)[..., codes]


def _split_timestamp(text: str) -> tuple[str, str, str]:
    """Return the day, the clock time and the zone of `text`. An absent part is empty."""
    if len(text) > _MAX_LENGTH or not (match := _TIMESTAMP.fullmatch(text)):
        return "", "", ""
    day, clock, zone, year = match.groups("")
    return day + year, clock, zone


def _parse_zone(zone: str) -> float:
    if match := re.search(r"([-+])(\d\d??):?(\d\d)?$", zone):
        sign, hours, minutes = match.groups("0")
        return (-1 if sign == "-" else 1) * (3600.0 * int(hours) + 60 * int(minutes))
    return 3600.0 * _ZONE_HOURS[zone]


def _normalize_day(text: str) -> str:
    """Return the fields of `text` joined by hyphens, as in _DAY_FORMATS, or "" for no day."""
    if _NUMERIC_DAY.fullmatch(text):
        return "-".join(re.findall(r"\d+", text))
    if quarter := re.fullmatch(r"(\d{4})[-/ ]?q([1-4])|q([1-4])[-/ ]?(\d{4})", text):
        return f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2}"
    if week := re.fullmatch(r"(\d{4})[- ]?w(\d\d?)(?:-?(\d))?", text):
        return f"{week[1]}-w{week[2]}-{week[3] or 1}"
    if month := re.fullmatch(r"(\d{4})[- ]?m(\d\d?)", text):
        return f"{month[1]}-{month[2]}"
    if re.fullmatch(r"[a-z]+\.? \d\d", text):  # June 15 has no year, unlike Jun-15
        return ""
    tokens = re.findall(r"\d+|[a-z]+|[^-/.,' ]", re.sub(r"(?<=\d)(st|nd|rd|th)\b( of)?", "", text))
    if _MONTH_TOKENS.keys().isdisjoint(tokens):
        return ""
    return "-".join(_MONTH_TOKENS.get(token, token) for token in tokens)


def _parse_days(texts: np.ndarray) -> np.ndarray:
    days = np.array(list(map(_normalize_day, texts)), object)
    shapes = np.array(
        [match.lastindex if match else 0 for match in map(_DAY_SHAPE.fullmatch, days)]
    )
    seconds = np.full((len(DATE_ORDERS), len(days)), np.nan)
    for shape, formats in enumerate(_DAY_FORMATS.values(), 1):
        if (has_shape := shapes == shape).any():
            seconds[:, has_shape] = [parse_with_format(days[has_shape], each) for each in formats]
    return seconds
