"""Detects outliers: a few values far beyond what the tail of their column makes plausible.

In a power-law tail, the k-th largest distance from the median is about exp(index · E / k) times
the next, where E is exponentially distributed (Hill, 1975). So a skewed column gets wide bounds,
and a bell-shaped one narrow bounds.
"""

import numpy as np

MIN_VALUE_COUNT = 20  # that differ from the median, to estimate a tail
MAX_OUTLIER_FRACTION = 0.1  # of those, if they repeat as sentinels do
MAX_DISTINCT_COUNT, MAX_DISTINCT_FRACTION = 10, 0.01  # more than both form a cluster
MAX_TAIL_INDEX = 1.0  # a tail without a mean
EXPONENTIAL_QUANTILE = 7  # E exceeds it once in a thousand
MIN_JUMP_RATIO = 8.0
EXTRAPOLATION_FACTOR = 100.0  # times the largest distance, if there is no outlier
SAMPLE_SIZE = 10_000
MAX_FLOAT = float(np.finfo(float).max)


def find_outliers(values: np.ndarray) -> np.ndarray:
    """Return a mask of the outliers in `values`."""
    low, high = find_inlier_bounds(values) or (-np.inf, np.inf)
    return (values < low) | (values > high)


def clip_outliers(targets: np.ndarray) -> np.ndarray:
    """Return (rows, targets) `targets` clipped to their inlier bounds.

    This keeps the minimum of an absolute error, and removes the large constant term beside which
    every improvement would be lost to rounding.
    """
    bounds = [find_inlier_bounds(target) or (-np.inf, np.inf) for target in targets.T]
    low, high = np.array(bounds).T
    return targets.clip(low, high)


@np.errstate(over="ignore", invalid="ignore")
def find_inlier_bounds(values: np.ndarray) -> tuple[float, float] | None:
    """Return the (low, high) beyond which a value is an outlier, or None for too few `values`."""
    if len(values) < MIN_VALUE_COUNT:
        return None
    sample = np.sort(values[:: len(values) // SAMPLE_SIZE + 1])
    median = sample[len(sample) // 2]
    distances = np.abs(values - median)
    count = np.count_nonzero(distances)  # a sparse column is assessed by its other values
    if count < MIN_VALUE_COUNT:
        return None
    farthest = distances.max()
    max_distance = EXTRAPOLATION_FACTOR * farthest
    # Most columns have too many distant values for a jump, and need no sorting.
    distant_count = np.count_nonzero(MIN_JUMP_RATIO * distances >= farthest)
    if distant_count <= max(3, MAX_OUTLIER_FRACTION * count):
        max_distance = _compute_max_distance(np.sort(distances)[::-1][:count])
    if not np.isfinite(max_distance):
        return None
    low, high = float(median - max_distance), float(median + max_distance)
    return max(low, -MAX_FLOAT), min(high, MAX_FLOAT)


def _compute_max_distance(distances: np.ndarray) -> float:
    """Return an inlier's largest distance from the median, given decreasing `distances`."""
    count = len(distances)
    ranks = np.arange(1, max(3, int(MAX_OUTLIER_FRACTION * count)) + 1)
    inner = np.maximum(ranks, max(3, count // 20))  # where the index is measured, inside each jump
    index = np.log(distances[inner] / distances[4 * inner]) / np.log(4)
    index = np.minimum(index, MAX_TAIL_INDEX)
    jumps = np.maximum(MIN_JUMP_RATIO, np.exp(EXPONENTIAL_QUANTILE * index / ranks))
    distinct = np.cumsum(distances[ranks - 1] != distances[ranks])
    are_few = distinct <= max(MAX_DISTINCT_COUNT, MAX_DISTINCT_FRACTION * count)
    jump_indexes = np.flatnonzero(are_few & (distances[ranks - 1] > jumps * distances[ranks]))
    if len(jump_indexes):
        return distances[jump_indexes[-1] + 1] * _floor_to_power_of_two(jumps[jump_indexes[-1]])
    return distances[0] * max(EXTRAPOLATION_FACTOR, _floor_to_power_of_two(jumps[0]))


def _floor_to_power_of_two(ratio: float) -> float:
    """Rounding hides the last bits of exp and log, which differ between CPUs."""
    return float(np.exp2(np.floor(np.log2(ratio))))
