"""Moments and quantiles of columns, with the same bits on every processor."""

import numpy as np
from numpy.typing import ArrayLike

from mcdist.kernel.algebra import average_in_order, sum_in_order


def compute_clipped_moments(
    values: np.ndarray, tail_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of each column of `values`, outliers clipped.

    An outlier lies more than three times the inner range beyond it. The inner range excludes
    `tail_fraction` of the rows at each end. A constant column has a standard deviation of 1.
    """
    values = np.sort(values.astype(float), axis=0)
    tail = int(tail_fraction * len(values))
    low, high = values[tail], values[-1 - tail]
    margin = np.where(high > low, 3 * (high - low), np.inf)
    values = values.clip(low - margin, high + margin)
    largest = np.maximum(abs(values).max(axis=0), 1e-300)  # so that no square overflows
    values = values / largest
    mean = average_in_order(values)
    std = np.sqrt(average_in_order((values - mean) * (values - mean)))
    return mean * largest, np.where(values[0] < values[-1], std * largest, 1.0)


def compute_weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mean over the first axis of `values`, with one weight per row."""
    weights = weights / weights.max()
    return sum_in_order((values.T * weights).T) / sum_in_order(weights)


def compute_weighted_quantiles(
    values: np.ndarray, weights: np.ndarray, levels: ArrayLike
) -> np.ndarray:
    """Return, for each of `levels`, the smallest of `values` with that cumulative weight."""
    order = np.argsort(values, kind="stable")
    cumulative = np.cumsum(weights[order])
    indices = np.searchsorted(cumulative, np.asarray(levels) * cumulative[-1])
    return values[order[np.minimum(indices, len(values) - 1)]]


def count_effective_rows(weights: np.ndarray) -> float:
    """Return the number of equally weighted rows that is as informative (Kish 1965)."""
    weights = weights / weights.max()
    total = sum_in_order(weights)
    return float(total * total / sum_in_order(weights * weights))
