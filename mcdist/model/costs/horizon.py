"""Detects returns that overlap, such as a five-day return on every day's row."""

import numpy as np

_MAX_ROWS = 20_000
_MAX_HORIZON = 520
_MIN_ROWS_PER_HORIZON = 3
_MIN_AUTOCORRELATION = 0.25  # at lag 1, where sums of h returns have 1 - 1/h
_MAX_DIFFERENCE_AUTOCORRELATION = -0.25  # at lag h, where their differences have -1/2


def detect_horizon(returns: np.ndarray) -> int:
    """Return the number of rows that each of `returns` spans, which is 1 if they do not overlap.

    The first difference of a sum of h uncorrelated returns is r[t + h] - r[t], so it is
    correlated only at lag h.
    """
    returns = returns[-_MAX_ROWS:]
    lags = range(1, min(_MAX_HORIZON, len(returns) // _MIN_ROWS_PER_HORIZON) + 1)
    if len(lags) < 2 or _autocorrelate(returns, range(1, 2))[0] < _MIN_AUTOCORRELATION:
        return 1
    correlations = _autocorrelate(np.diff(returns), lags)
    if correlations.min() > _MAX_DIFFERENCE_AUTOCORRELATION:
        return 1
    return lags[correlations.argmin()]


def _autocorrelate(values: np.ndarray, lags: range) -> np.ndarray:
    """Without BLAS, since the result decides the model."""
    centered = values - values.mean()
    covariances = np.array([(centered[lag:] * centered[:-lag]).sum() for lag in lags])
    return covariances / ((centered * centered).sum() or 1.0)
