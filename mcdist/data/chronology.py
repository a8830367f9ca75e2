"""Detects whether a table's rows are in ascending or descending chronological order."""

import re
from dataclasses import replace

import numpy as np

from mcdist.data.formatting import MessageCallback, quote_value
from mcdist.data.io.cells import normalize_cell
from mcdist.data.io.column import Column
from mcdist.data.io.dates import read_dates
from mcdist.data.io.durations import read_durations
from mcdist.data.io.table import Table
from mcdist.data.preprocessing.temporal_types import infer_temporal_kind

SAMPLED_STEPS = 200
MIN_TREND = 0.5  # 75% of steps agree; the rest allows for several series in one table
_HEAD_ROWS = 50
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])")
_TIME_NAME = re.compile(r"(?i).*(date|datum|time|stamp|epoch|year|month|period|day).*|ts|dt")
# Years, a spreadsheet's days, months such as 202401, and Unix times.
_NUMERIC_TIME_RANGES = ((1500, 2200), (10_000, 80_000), (150_001, 220_012), (1e8, 1e19))


def sort_chronologically(table: Table, rows: np.ndarray, on_message: MessageCallback) -> np.ndarray:
    """Return the ascending indices `rows`, oldest first, by the first date column with a trend."""
    kinds = {column: _find_kind(column) for column in (*table.index, *table.columns)}
    date_columns = [column for column, kind in kinds.items() if kind == "date"]
    time_columns = [column for column, kind in kinds.items() if kind == "time"]
    for column in (*date_columns, *time_columns):
        trend = _compute_trend(column, kinds[column])
        if trend >= MIN_TREND:
            return rows
        if trend <= -MIN_TREND:
            name = quote_value(column.name)
            on_message(f"The dates in {name} fall, so the rows are read oldest first")
            # ascending within a day
            if any(_compute_trend(other, "time") >= MIN_TREND for other in time_columns):
                days = np.cumsum(np.append(True, column.cells[1:] != column.cells[:-1]))
                return rows[np.argsort(-days[rows], kind="stable")]
            return rows[::-1]
    if text_columns := [column for column in date_columns if not column.has_numeric_dtype]:
        name = quote_value(text_columns[0].name)
        on_message(f"The dates in {name} neither rise nor fall, so the rows keep the table's order")
    return rows


def _drop_missing(column: Column) -> np.ndarray:
    import pandas as pd

    return column.cells[~pd.isna(column.cells)]


def _find_kind(column: Column) -> str | None:
    """Return "date" or "time" for a column that may give the order of the rows."""
    head = column.take_rows(np.arange(min(_HEAD_ROWS, len(column.cells))))
    if not column.has_numeric_dtype:
        return infer_temporal_kind(replace(head, name="date"))
    values = head.cells[np.isfinite(head.cells)]
    if not len(values):
        return None
    # A name alone is not enough: "days left" falls as time goes on.
    is_in_range = any(
        low <= values.min() and values.max() <= high for low, high in _NUMERIC_TIME_RANGES
    )
    is_compact = all(_COMPACT_DATE.fullmatch(str(normalize_cell(value))) for value in values)
    return "date" if is_compact or (is_in_range and _TIME_NAME.fullmatch(column.name)) else None


def _compute_trend(column: Column, kind: str | None) -> float:
    """Return the mean sign of the time steps in `column`: 1 if ascending, -1 if descending."""
    cells = _drop_missing(column)
    steps = np.flatnonzero(cells[1:] != cells[:-1])
    if not len(steps):
        return 0.0
    if len(steps) > SAMPLED_STEPS:  # a prime stride avoids aliasing with periodic data
        steps = steps[np.arange(SAMPLED_STEPS) * 2_147_483_647 % len(steps)]
    pairs = np.concatenate([cells[steps], cells[steps + 1]])
    candidates = (
        [pairs] if column.has_numeric_dtype else _parse_times(replace(column, cells=pairs), kind)
    )
    signs = (np.sign(np.diff(times.reshape(2, -1), axis=0)) for times in candidates)
    return max((float(np.nan_to_num(step_signs).mean()) for step_signs in signs), key=abs)


def _parse_times(column: Column, kind: str | None) -> list[np.ndarray]:
    """Return the seconds of `column` in each order. The right one has the clearest trend."""
    if kind == "time":
        return [read_durations(column, minutes_first=False, takes_numbers=False)[0]]
    readings = read_dates(column)
    orders = [column.date_order] if column.date_order else ["mdy", "dmy", "ymd"]
    return list(map(readings.get_seconds, orders))
