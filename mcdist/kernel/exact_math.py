"""Logarithms and exponentials of float64 arrays, with the same bits on every processor.

NumPy's own versions choose their algorithm by the instruction set. These use only exactly rounded
operations, and have a relative error below 1e-12.
"""

import numpy as np
from numpy.typing import ArrayLike

_LN_2 = 0.6931471805599453


def log(values: ArrayLike) -> np.ndarray:
    """Return the natural logarithm of positive `values`, from the series of artanh."""
    fraction, exponent = np.frexp(np.asarray(values, float))
    is_low = fraction < 0.7071
    fraction, exponent = fraction * (1 + is_low), exponent - is_low
    ratio = (fraction - 1) / (fraction + 1)
    square, series = ratio * ratio, 0.0
    for odd in range(15, 0, -2):
        series = series * square + 1 / odd
    return exponent * _LN_2 + 2 * ratio * series


def exp(values: ArrayLike) -> np.ndarray:
    """Return e to the power of finite `values`, from the Taylor series."""
    exponent = np.rint(np.asarray(values, float) / _LN_2)
    remainder, series = values - exponent * _LN_2, 1.0
    for order in range(12, 0, -1):
        series = 1 + series * remainder / order
    return np.ldexp(series, exponent.astype(int))


def power(values: np.ndarray, exponent: float) -> np.ndarray:
    """Return `values` to the power of `exponent`. A value of zero gives zero."""
    is_positive = values > 0
    return exp(exponent * log(np.where(is_positive, values, 1.0))) * is_positive
