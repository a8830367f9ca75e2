"""Detection of the weights whose bounds are active at the estimate."""

import numpy as np

from mcdist.methods.box import Box

_BOUND_TOLERANCE = 1e-3  # of the half width
_MIN_TREND_DRAWS = 8


def find_active_bounds(
    weights: np.ndarray, members: np.ndarray, costs: np.ndarray, bounds: Box
) -> np.ndarray:
    """Return a mask of the `weights` that are on `bounds`, or whose cost decreases toward one.

    A mean is never exactly on a bound, so the trend is taken from `members` and their `costs`.
    """
    is_on_bound = bounds.is_near_bound(weights, _BOUND_TOLERANCE * bounds.half_width)
    if len(members) < _MIN_TREND_DRAWS:
        return is_on_bound
    return is_on_bound | _is_descending_to_bound(members, costs, bounds)


def _is_descending_to_bound(members: np.ndarray, costs: np.ndarray, bounds: Box) -> np.ndarray:
    """Per weight, test that `members` reach one bound only, and the better half is nearer to it."""
    lowest, highest = members.min(axis=0), members.max(axis=0)
    margin = (highest - lowest) * max(0.1, 3 / len(members))  # wider for a sparse sample
    reaches_low, reaches_high = lowest - bounds.low <= margin, bounds.high - highest <= margin
    better_half = members[np.argsort(costs, kind="stable")[: len(costs) // 2]]
    trend = better_half.mean(axis=0, dtype=float) - members.mean(axis=0, dtype=float)
    return (
        (reaches_low != reaches_high)
        & np.where(reaches_low, trend < 0, trend > 0)
        & ~bounds.is_fixed
    )
