"""An input column's values as the user knows them: numbers, dates, times and category names."""

from datetime import timedelta

import numpy as np

from mcdist.data.formatting import format_number
from mcdist.data.preprocessing.features import InputColumn
from mcdist.report.charts import MAX_TICKS, Axis

MISSING_LABEL = "(missing)"
# Steps between ticks, from the finest: a unit of `numpy.datetime64`, and multiples of it.
_CLOCK_STEPS = (("s", (1, 5, 15)), ("m", (1, 5, 15)), ("h", (1, 3, 6)), ("D", (1, 2, 7, 14)))
_CALENDAR_STEPS = (("M", (1, 3, 6)), ("Y", (1, 2, 5, 10, 20, 50, 100, 500)))


def format_value(column: InputColumn, value: float) -> str:
    """Return the text of `value`, which is a result of `column.read_values`."""
    if np.isnan(value):
        return MISSING_LABEL
    if column.kind == "category":
        is_known = value < len(column.categories)
        return str(column.categories[int(value)]) if is_known else "(not seen in training)"
    if column.kind == "date":
        text = str(np.datetime64(round(value), "s")).removesuffix("T00:00:00")
        return text.removesuffix(":00").replace("T", " ")
    if column.kind == "time":
        return str(timedelta(seconds=round(value))).removesuffix(":00")
    if column.kind == "duration" and 60 <= abs(value) < 1e12:
        text = str(timedelta(seconds=round(abs(value)))).removesuffix(", 0:00:00")
        return f"-{text}" if value < 0 else text
    if column.kind == "duration":
        return f"{format_number(value)} s"
    text = format_number(value, 6)
    return text.replace(",", "") if abs(value) < 10_000 else text  # it may be a year


def list_temporal_ticks(column: InputColumn, axis: Axis) -> list[tuple[float, str]]:
    """Return (value, label) pairs at round dates or times within `axis`, if there are any."""
    steps = _CLOCK_STEPS + (_CALENDAR_STEPS if column.kind == "date" else ())
    if column.kind not in ("date", "time", "duration") or max(-axis.low, axis.high) > 1e12:
        return []
    ends = np.array([axis.low, axis.high]).astype(int).astype("datetime64[s]")
    for unit, multiples in steps:
        first, last = ends.astype(f"datetime64[{unit}]").astype(int)
        for step in (step for step in multiples if last - first <= MAX_TICKS * step):
            dates = (step * np.arange(first // step + 1, last // step + 1)).astype(f"M8[{unit}]")
            seconds = dates.astype("datetime64[s]").astype(float).tolist()
            labels = (
                dates.astype(str) if unit in "MY" else [format_value(column, s) for s in seconds]
            )
            return list(zip(seconds, labels, strict=True))
    return []


def list_frequent_values(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` of the distinct `values` other than NaN, the most frequent first."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:max_count]]
