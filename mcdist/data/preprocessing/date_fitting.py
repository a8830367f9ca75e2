"""Chooses and fits the features of a date, whose value is in seconds since 1970.

They must also serve dates after the training rows. There the trend keeps the part of its last value
that is likely to persist, the cycles repeat, and every other feature is 0.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdist.data.preprocessing.basis import (
    COSINE_GROUP,
    HIGH_COSINE_GROUP,
    MIN_COSINES,
    MONOTONIC_GROUP,
)
from mcdist.data.preprocessing.cycle import Cycle
from mcdist.data.preprocessing.impute import Impute
from mcdist.data.preprocessing.interval_index import IntervalIndex
from mcdist.data.preprocessing.lookup import LevelEffects
from mcdist.data.preprocessing.moments import compute_mean_and_scale
from mcdist.data.preprocessing.number_fitting import ScalingOptions
from mcdist.data.preprocessing.one_hot import OneHot
from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.data.preprocessing.standardize import Standardize
from mcdist.data.preprocessing.transform import Branch, Branches, Transforms, map_transforms
from mcdist.data.preprocessing.trend_persistence import estimate_persistence
from mcdist.kernel.algebra import average_in_order

HOUR, DAY, WEEK, YEAR = 3600.0, 86_400.0, 604_800.0, 31_556_952.0
_FIRST_MONDAY = 4 * DAY
_YEAR_ORIGIN = -2 * DAY  # leap days move 1 January by less, so it is always early in the cycle
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# The periods that the rows must span to tell a cycle from a trend. On ordered rows every
# prediction rests on the cycle's repeating.
_MIN_PERIODS, _MIN_ORDERED_PERIODS = 1.5, 1.9
_SEGMENT_COUNT = 48
_MAX_SORTED_ROWS = 2**16
_FADE_FRACTION = 0.04  # of the span, over which a feature fades beyond the training rows
_MARGIN_STEPS = 4  # between dates: a held-out row may lie as far outside the training rows
_MIN_WAVE_DEVIATION = 0.1
_MIN_ROWS_PER_LEVEL = 3


@dataclass(frozen=True)
class Calendar:
    """The cycles along which some dates vary, and the start of their days."""

    day_origin: float
    year: Cycle | None
    week: Cycle | None
    day: Cycle | None

    @classmethod
    def from_times(cls, times: np.ndarray, min_periods: float = _MIN_PERIODS) -> Self:
        """`times` are distinct and increasing."""
        origin, span = _find_day_origin(times), _measure_span(times)
        steps = np.diff(times)

        def select_cycle(cycle: Cycle, min_range: float) -> Cycle | None:
            is_repeated = span >= min_periods * cycle.period
            return cycle if is_repeated and np.ptp(cycle(times)) >= min_range else None

        # The weekday of the first of a month means nothing, nor does a shift to summer time.
        is_daily = len(steps) and steps.min() < 27 * DAY
        has_hours = len(steps) and steps.min() < 23 * HOUR
        return cls(
            origin,
            select_cycle(Cycle(_YEAR_ORIGIN, YEAR), 7 * DAY),
            select_cycle(Cycle(_FIRST_MONDAY + origin, WEEK), DAY) if is_daily else None,
            select_cycle(Cycle(origin, DAY), HOUR * (0.5 if has_hours else 1.5)),
        )


def fit_date_transforms(values: np.ndarray, scaling: ScalingOptions) -> Transforms:
    """Return the transforms for the training `values`, in which NaN is a missing value."""
    present = np.sort(values[~np.isnan(values)])
    times = np.unique(present)
    if len(times) < 2:
        time = float(times[0]) if len(times) else 0.0
        return Impute(time), PiecewiseLinear((time, time + DAY), (0.0, 0.0))
    calendar = Calendar.from_times(times, _MIN_ORDERED_PERIODS if scaling.ordered else _MIN_PERIODS)
    sample = present[:: len(present) // _MAX_SORTED_ROWS + 1]
    trend = _fit_trend(present, times)
    fill = Impute(float(PiecewiseLinear(trend.ys, trend.xs)(np.zeros(1))[0]))
    cycles = {"~day-of-year": calendar.year, "~weekday": calendar.week, "~hour": calendar.day}
    if not scaling.expand_features:
        branches = [Branch((fill, trend), "~time")]
        for suffix, cycle in cycles.items():
            if cycle:
                mean, scale = compute_mean_and_scale(cycle(sample))
                branches.append(Branch((cycle, Impute(mean), Standardize(mean, scale)), suffix))
        return (Branches(tuple(branches)),)

    branches = [Branch((fill, trend), "~time", MONOTONIC_GROUP)]
    branches += _fit_time_cosines(sample, times, trend, scaling.cosine_count)
    if calendar.year:
        count = MIN_COSINES if scaling.ordered else scaling.cosine_count // 2 + 1
        branches += _fit_harmonics(sample, calendar.year, "~day-of-year", count)
    if calendar.week:
        branches.append(_fit_weekdays(times, calendar.week))
    if calendar.day:
        branches += _fit_harmonics(sample, calendar.day, "~hour", scaling.cosine_count)
    if not scaling.ordered:
        branches += _create_effect_branches(times, len(present), calendar.day_origin)
    return (Branches(tuple(branches)),)


def fit_trend_extension(
    transforms: Transforms, values: np.ndarray, responses: np.ndarray
) -> Transforms:
    """Return `transforms` with the trend extended beyond `values`, given the rows' `responses`.

    No feature of a training row changes.
    """
    rows = np.flatnonzero(~np.isnan(values))
    times = np.unique(values[rows])
    if len(times) < 2:
        return transforms
    trend = _fit_trend(np.sort(values[rows]), times)
    rows = rows[:: len(rows) // _MAX_SORTED_ROWS + 1]
    year = Calendar.from_times(times, _MIN_ORDERED_PERIODS).year
    months = (year(values[rows]) * 12 / YEAR).astype(int) if year else np.zeros(len(rows), int)
    persistence = estimate_persistence(trend(values[rows]), months, responses[rows])
    knots, (low, *_, high) = _extend_knots(np.array(trend.xs), times), trend.ys
    rise = (high - low) * (knots[2] - knots[1]) / (times[-1] - times[0])
    low, high = low - rise, high + rise
    heights = np.array([persistence * low, low, *trend.ys, high, persistence * high])
    extended = _create_curve(knots, heights)
    return map_transforms(transforms, lambda step: extended if step == trend else step)


def list_calendar_factors(values: np.ndarray) -> list[np.ndarray]:
    """Return the (rows,) codes of the month, weekday and hour of `values`, where they vary."""
    is_missing = np.isnan(values)
    if is_missing.all():
        return []
    calendar = Calendar.from_times(np.unique(values[~is_missing]))
    widths = [(calendar.year, YEAR / 12), (calendar.week, DAY), (calendar.day, HOUR)]
    return [
        np.where(is_missing, 0, 1 + np.floor(cycle(values) / width)).astype(int)
        for cycle, width in widths
        if cycle
    ]


def _find_day_origin(times: np.ndarray) -> float:
    """Return the time of day at which days start: midnight, unless that splits the active hours.

    It does if the times were converted to UTC from a distant zone.
    """
    hours = np.bincount(np.floor(times / HOUR).astype(np.int64) % 24, minlength=24)
    idle = np.flatnonzero(hours == 0)
    if not len(idle) or not (hours[0] and hours[23]):
        return 0.0
    return float((idle[len(idle) // 2] + 12) % 24 - 12) * HOUR


def _measure_span(times: np.ndarray) -> float:
    """Return the range of sorted `times`, which a placeholder such as 9999-12-31 does not widen."""
    trimmed = len(times) // 20 + (len(times) > 4)
    inner = times[trimmed : len(times) - trimmed]
    return float(inner[-1] - inner[0]) * (len(times) - 1) / max(len(inner) - 1, 1)


def _fit_trend(present: np.ndarray, times: np.ndarray) -> PiecewiseLinear:
    """Return the standardized time, with any gap cut to the span of the other `times`."""
    knots = np.unique(present[np.arange(_SEGMENT_COUNT + 1) * (len(present) - 1) // _SEGMENT_COUNT])
    span = _measure_span(times)
    gaps = np.flatnonzero(np.diff(times) > span)
    knots = np.unique(np.concatenate([knots, times[gaps], times[gaps + 1]]))
    heights = np.cumsum(np.minimum(np.diff(knots, prepend=knots[0]), span))
    mean, scale = compute_mean_and_scale(_create_curve(knots, heights)(present))
    return _create_curve(knots, (heights - mean) / scale)


def _extend_knots(knots: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return `knots` and two more on each side, between which a feature of `times` fades."""
    span = _measure_span(times)
    fade = max(_FADE_FRACTION * span, 1.0)
    margin = max(min(_MARGIN_STEPS * span / len(times), fade), 1.0)
    offsets = np.array([margin, margin + fade])
    return np.concatenate([knots[0] - offsets[::-1], knots, knots[-1] + offsets])


def _fit_time_cosines(
    sample: np.ndarray, times: np.ndarray, trend: PiecewiseLinear, count: int
) -> list[Branch]:
    """Return cosines of the ranks that fade to 0 beyond `sample`, and for a missing date.

    Each is orthogonal to `trend`, so that without them the model is left with the best line.
    """
    knots, heights, line = np.array(trend.xs), np.array(trend.ys), trend(sample)
    below, through = (np.searchsorted(sample, knots, side) for side in ("left", "right"))
    ranks = (below + through) / (2 * len(sample))
    faded_knots = _extend_knots(knots, times)
    branches = []
    for index in range(min(count, len(knots) - 2)):
        cosine = _compute_cosine((index + 2) * ranks / 2)
        fitted = _create_curve(knots, cosine)(sample)
        cosine -= average_in_order(fitted) + average_in_order(fitted * line) * heights
        curve = _create_curve(faded_knots, np.pad(np.pad(cosine, 1, "edge"), 1))
        group = COSINE_GROUP if index < MIN_COSINES else HIGH_COSINE_GROUP
        branches.append(Branch((Impute(curve.xs[0]), curve), f"~time{index + 2}", group))
    return branches


def _fit_harmonics(sample: np.ndarray, cycle: Cycle, suffix: str, count: int) -> list[Branch]:
    """Return up to `count` pairs of a cosine and a sine along `cycle`, centered on `sample`."""
    phases, turns = cycle(sample), np.arange(_SEGMENT_COUNT + 1) / _SEGMENT_COUNT
    knots = np.append(-cycle.period, turns * cycle.period)  # the first is for a missing date
    max_count = len(np.unique(np.rint(phases / cycle.period * _SEGMENT_COUNT))) - 1
    branches: list[Branch] = []
    for frequency in range(1, count + 1):
        for name, shift in (("cos", 0.0), ("sin", 0.25)):
            wave = _compute_cosine(frequency * turns - shift)
            fitted = _create_curve(knots[1:], wave)(phases)
            mean, deviation = compute_mean_and_scale(fitted)
            if np.ptp(fitted) and deviation > _MIN_WAVE_DEVIATION and len(branches) < max_count:
                curve = _create_curve(knots, np.append(0, wave - mean))
                group = COSINE_GROUP if frequency <= MIN_COSINES else HIGH_COSINE_GROUP
                transforms = (cycle, Impute(-cycle.period), curve)
                branches.append(Branch(transforms, f"{suffix}-{name}{frequency}", group))
    return branches


def _fit_weekdays(times: np.ndarray, week: Cycle) -> Branch:
    weekday = IntervalIndex(tuple(index * DAY for index in range(7)), DAY)
    indexes = tuple(int(index) for index in np.unique(weekday(week(times))))
    indicators = OneHot(indexes, tuple(_WEEKDAYS[index] for index in indexes))
    return Branch((week, weekday, indicators), "~weekday")


def _create_effect_branches(times: np.ndarray, row_count: int, day_origin: float) -> list[Branch]:
    """Return level effects for the days and the instants of `times`, if they recur in the rows."""
    days = np.unique(np.floor((times - day_origin) / DAY)) * DAY + day_origin
    instants = np.unique(np.floor(times))
    levels = {"~day-effect": (days, DAY)}
    if len(instants) > len(days):
        levels["~instant-effect"] = (instants, 1.0)
    return [
        Branch(
            (
                IntervalIndex(tuple(starts.tolist()), width),
                LevelEffects.create_unfitted(len(starts)),
            ),
            suffix,
            MONOTONIC_GROUP,
        )
        for suffix, (starts, width) in levels.items()
        if 2 < len(starts) <= row_count / _MIN_ROWS_PER_LEVEL
    ]


def _create_curve(knots: np.ndarray, heights: np.ndarray) -> PiecewiseLinear:
    return PiecewiseLinear(tuple(knots.tolist()), tuple(heights.tolist()))


def _compute_cosine(turns: np.ndarray) -> np.ndarray:
    """Return cos(2π `turns`) within 1e-4, by a polynomial that is the same on every processor."""
    triangle = 1 - 4 * abs(turns - np.rint(turns))
    square = triangle * triangle
    return triangle * (1.5706268 + square * (-0.6432292 + square * 0.0727102))
