"""Fits prediction intervals to held-out residuals."""

from collections.abc import Iterator

import numpy as np

from mcdist.model.intervals import LEVEL_LOGITS, ResidualQuantiles, compute_logit, interpolate_scale
from mcdist.model.statistics import compute_weighted_mean, count_effective_rows

_KNOT_COUNT = 13
# Half-widths of the triangular kernels on the ranks of the predictions: (fraction, rows).
_SCALE_BANDWIDTH, _QUANTILE_BANDWIDTH = (0.08, 50), (0.15, 400)
_MIN_CEILING_FRACTION = 0.01  # of the rows on the highest target, for it to be a ceiling


def fit_residual_quantiles(
    predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray, bounds: np.ndarray
) -> ResidualQuantiles:
    """Fit the interval model to held-out `predictions` and `targets`, each (rows, targets).

    `bounds` come from `infer_target_bounds`.
    """
    fits = (
        _fit_target(predictions[:, index], targets[:, index], weights, bounds[index])
        for index in range(targets.shape[1])
    )
    knots, scales, quantiles, masses = map(np.array, zip(*fits, strict=True))
    span = np.maximum(np.ptp(predictions, axis=0), scales.max(axis=1))
    return ResidualQuantiles(knots, scales, quantiles, masses, bounds, span)


def infer_target_bounds(targets: np.ndarray, has_exposure: bool) -> np.ndarray:
    """Return the lowest and highest value, shape (targets, 2), that each target can take."""
    if has_exposure:
        return np.tile([0.0, np.inf], (targets.shape[1], 1))
    return np.array([[-_infer_ceiling(-y), _infer_ceiling(y)] for y in targets.T]) + 0.0


def _infer_ceiling(targets: np.ndarray) -> float:
    """Return an upper bound: a frequent maximum of `targets`, 0, 1, 100, or else infinity."""
    low, high = targets.min(), targets.max()
    top_count = np.count_nonzero(targets == high)
    next_count = np.count_nonzero(targets == targets[targets < high].max(initial=low))
    # The highest of some counts may recur too, but far less often than the one below it.
    if top_count >= max(3, _MIN_CEILING_FRACTION * len(targets), next_count / 3):
        return high
    if high <= 0:
        return 0.0
    if low >= 0:
        return next((full for full in (1.0, 100.0) if 0.9 * full <= high <= full), np.inf)
    return np.inf


def _fit_target(
    predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    order = np.argsort(predictions, kind="stable")
    predictions, targets, weights = predictions[order], targets[order], weights[order]
    residuals = targets - predictions
    columns = np.column_stack([predictions, abs(residuals), targets[:, None] == bounds])
    means = np.array(
        [
            compute_weighted_mean(columns[rows], local)
            for rows, local in _iterate_neighborhoods(weights, *_SCALE_BANDWIDTH)
        ]
    )
    knots = np.maximum.accumulate(means[:, 0])
    scales = np.maximum(means[:, 1], 1e-6 * means[:, 1].max() + 1e-300)
    standardized = residuals / interpolate_scale(predictions, knots, scales)
    quantiles = [
        _tabulate_quantiles(standardized[rows], local)
        for rows, local in _iterate_neighborhoods(weights, *_QUANTILE_BANDWIDTH)
    ]
    return knots, scales, np.array(quantiles), means[:, 2:]


def _iterate_neighborhoods(
    weights: np.ndarray, min_fraction: float, min_rows: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each knot, the indices of the sorted rows near it and their kernel weights."""
    ranks = _compute_midpoints(weights)
    bandwidth = max(min_fraction, min_rows / count_effective_rows(weights))
    for center in np.linspace(0, 1, _KNOT_COUNT):
        kernel = 1 - abs(ranks - center) / bandwidth
        rows = np.flatnonzero(kernel > 0)
        yield rows, weights[rows] * kernel[rows]


def _compute_midpoints(weights: np.ndarray) -> np.ndarray:
    """Return the fraction of the total weight that lies below the middle of each row."""
    cumulative = np.cumsum(weights)
    return (cumulative - weights / 2) / cumulative[-1]


def _tabulate_quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the quantiles at `LEVEL_LOGITS`. Beyond the values, the tails are exponential.

    Of n values, the i-th has the level i / (n + 1): the probability that a new value is lower.
    """
    order, count = np.argsort(values, kind="stable"), count_effective_rows(weights)
    values = values[order]
    logits = compute_logit((_compute_midpoints(weights[order]) * count + 0.5) / (count + 1))
    quantiles, median = np.interp(LEVEL_LOGITS, logits, values), np.interp(0.0, logits, values)
    for end in (0, -1):
        if logits[end]:
            quantiles += np.maximum(LEVEL_LOGITS / logits[end] - 1, 0) * (values[end] - median)
    return quantiles
