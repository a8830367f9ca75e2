"""Sentinels: repeated extreme values, such as 999 for "never", far from a column's other values.

Detection uses the distinct values, so a sentinel may fill any fraction of the rows.
"""

import itertools

import numpy as np

from mcdist.data.preprocessing.moments import compute_mean_and_scale

MAX_SENTINELS = 10  # distinct values on each side
# The gap to a sentinel exceeds each of these multiples of the other distinct values' statistics.
MIN_GAP_RANGES, MIN_GAP_DEVIATIONS, MIN_GAP_SPACINGS = 0.5, 4.0, 8.0


@np.errstate(over="ignore", invalid="ignore")
def find_sentinels(values: np.ndarray) -> np.ndarray:
    """Return a mask of the sentinels in `values`, and of any values beyond them."""
    distinct, counts = np.unique(values, return_counts=True)
    gaps, size = np.diff(distinct), len(distinct)
    lengths = range(1, min(MAX_SENTINELS, size - 2) + 1)
    low_counts = [0, *(length for length in lengths if counts[length - 1] > 1)]
    high_counts = [0, *(length for length in lengths if counts[-length] > 1)]
    for low, high in sorted(itertools.product(low_counts, high_counts), key=sum)[:0:-1]:
        inliers = distinct[low : size - high]
        if len(inliers) <= max(low, high):
            continue
        gap = min(gaps[low - 1] if low else np.inf, gaps[-high] if high else np.inf)
        if (
            gap > MIN_GAP_RANGES * (inliers[-1] - inliers[0])
            and gap > MIN_GAP_DEVIATIONS * compute_mean_and_scale(inliers)[1]
            and gap > MIN_GAP_SPACINGS * np.median(np.diff(inliers))
        ):
            return (values < inliers[0]) | (values > inliers[-1])
    return np.zeros(len(values), bool)
