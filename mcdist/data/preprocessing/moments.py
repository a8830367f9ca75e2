"""The mean and standard deviation that standardize a column."""

import math

import numpy as np

from mcdist.kernel.algebra import average_in_order


def compute_mean_and_scale(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and standard deviation (1 for a constant), bit-identical on any CPU."""
    if not len(values):
        return 0.0, 1.0
    low, high = float(values.min()), float(values.max())
    if low == high:
        return low, 1.0
    # A power of two rescales exactly, so that squares neither overflow nor vanish.
    unit = math.ldexp(0.5, math.frexp(max(-low, high))[1])
    values = values / unit
    # The second pass corrects the first.
    mean = average_in_order(values)
    mean += average_in_order(values - mean)
    values -= mean
    deviation = math.sqrt(average_in_order(values * values))
    return float(mean * unit), deviation * unit or 1.0
