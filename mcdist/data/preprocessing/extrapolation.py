"""How far new rows lie beyond the range of the training rows."""

from collections.abc import Sequence

import numpy as np

from mcdist.data.formatting import (
    MessageCallback,
    WarningNote,
    format_count,
    format_list,
    format_number,
)

Range = tuple[float, ...]  # (lowest, highest), or empty for a column that has no range
_MIN_REPORTED_DISTANCE = 0.1  # a new sample's extremes often exceed the range by less


def find_range(values: np.ndarray) -> Range:
    """Return the range of `values`, ignoring NaN. It is empty unless they vary."""
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    return (float(low), float(high)) if low < high else ()


def measure_extrapolation(
    names: Sequence[str],
    values: Sequence[np.ndarray],
    ranges: Sequence[Range],
    on_message: MessageCallback,
) -> np.ndarray:
    """Return each row's largest distance beyond a column's range, in multiples of that range."""
    distances, exceeded = np.zeros(len(values[0])), []
    for name, column, limits in zip(names, values, ranges, strict=False):
        if not limits or not ((column < limits[0]).any() or (column > limits[1]).any()):
            continue
        low, high, half = limits[0] / 2, limits[1] / 2, column / 2  # halved to avoid overflow
        with np.errstate(over="ignore"):
            distance = np.minimum(np.maximum(low - half, half - high) / (high - low), 1e30)
        distances = np.fmax(distances, distance)
        if (distance > _MIN_REPORTED_DISTANCE).any():
            exceeded.append(
                f"{name} ({format_number(limits[0], 6)} to {format_number(limits[1], 6)})"
            )
    if exceeded:
        rows = format_count(int(np.count_nonzero(distances > _MIN_REPORTED_DISTANCE)), "row")
        message = f"{rows} beyond the training range of {format_list(exceeded, 5)}"
        on_message(WarningNote(f"{message}: predictions there are extrapolated, and less certain"))
    return distances
