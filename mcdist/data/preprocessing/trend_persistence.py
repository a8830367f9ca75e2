"""Estimates how much of a date's trend still holds beyond the training rows.

Half a season or a slow oscillation also has a slope, which later rows will not follow. It differs
from a lasting trend in that the target strays from the line for long stretches.
"""

import numpy as np

from mcdist.data.preprocessing.moments import compute_mean_and_scale
from mcdist.kernel.algebra import average_in_order

_STRETCH_COUNT = 6
# Nothing persists if the stretches' means explain this fraction of the variance that the line does.
_MAX_STRAYING = 0.25
_BACKFITTING_ROUNDS = 6


def estimate_persistence(times: np.ndarray, months: np.ndarray, responses: np.ndarray) -> float:
    """Return a fraction from 0 to 1, for standardized `times` and (rows, outputs) `responses`.

    `months` are (rows,) codes of a seasonal effect that the model has other features for.
    """
    edges = np.sort(times)[np.arange(1, _STRETCH_COUNT) * len(times) // _STRETCH_COUNT]
    stretches = np.searchsorted(edges, times, "right")
    line_variance = straying = 0.0
    for response in responses.T:
        mean, scale = compute_mean_and_scale(response.astype(float))
        residuals, slope = response / scale - mean / scale, 0.0
        for _ in range(_BACKFITTING_ROUNDS):
            step = average_in_order(residuals * times)
            residuals, slope = residuals - step * times, slope + step
            residuals -= _compute_group_means(residuals, months)
        means = _compute_group_means(residuals, stretches)
        noise = (_STRETCH_COUNT - 2) * average_in_order(residuals * residuals) / len(times)
        line_variance += slope * slope
        straying += average_in_order(means * means) - noise
    if not line_variance:
        return 0.0
    return float(np.clip(1 - straying / (_MAX_STRAYING * line_variance), 0, 1))


def _compute_group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return for each row the mean of `values` in its group."""
    return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]
