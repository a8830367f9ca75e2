"""Piecewise-linear interpolation of a column."""

import numpy as np

from mcdist.kernel.compiling import jit_entry

_CHUNK_ROWS = 256


@jit_entry("void(f8[::1], f8[::1], f8[::1], f8[::1])")
def interpolate_linear(xs: np.ndarray, ys: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Interpolate the knots (`xs`, `ys`) at `values` into `out`, constant beyond the end knots.

    Counting the knots below a value vectorises and has no branches, unlike a binary search.
    """
    slopes, pieces = np.empty(len(xs) - 1), np.empty(_CHUNK_ROWS, np.uint64)
    for piece in range(len(slopes)):
        slopes[piece] = (ys[piece + 1] - ys[piece]) / (xs[piece + 1] - xs[piece])
    low, high = xs[0], xs[-1]
    knots = np.full((len(xs) + 1) // 4 * 4, np.nan)  # the inner ones, padded to groups of four
    for index in range(len(xs) - 2):
        knots[index] = xs[index + 1]
    for start in range(0, len(values), _CHUNK_ROWS):
        chunk, results = values[start : start + _CHUNK_ROWS], out[start:]
        for row in range(len(chunk)):
            pieces[row] = 0
        for index in range(0, len(knots), 4):
            a, b, c, d = knots[index], knots[index + 1], knots[index + 2], knots[index + 3]
            for row in range(len(chunk)):
                value = chunk[row]
                pieces[row] += np.uint64((value >= a) + (value >= b) + (value >= c) + (value >= d))
        for row in range(len(chunk)):
            value, piece = min(max(chunk[row], low), high), pieces[row]
            results[row] = ys[piece] + (value - xs[piece]) * slopes[piece]
