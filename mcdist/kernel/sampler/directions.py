"""Conjugate directions that precondition the moves of a unit's weights.

The posterior of the weights of correlated inputs is ill-conditioned, so moves of one weight mix
slowly. A move therefore changes several weights in fixed proportions, which are conjugate under
the inputs' Gram matrix plus the prior. It still reads only one column of the rows.
A sparse input moves alone, since any mixture would be dense.
"""

import numpy as np

from mcdist.kernel.columns import add_products, compute_dot, view_float32
from mcdist.kernel.compiling import jit_inner
from mcdist.kernel.sampler.cache import get_column, view_cache

GROUP_SIZE = 64  # adjacent inputs that move together; keeps the work linear in their count
_MIN_PIVOT = 2e-6  # as a fraction of its diagonal entry; below it, float32 leaves only noise
_CHUNK_ROWS = 512


@jit_inner
def _compute_conjugate_directions(
    metric: np.ndarray, size: int, is_bounded: np.ndarray, directions: np.ndarray
) -> None:
    """Fill `directions` with U such that U @ metric @ U.T = I. Overwrites `metric`.

    An input that `is_bounded` is part of no direction but its own, which leaves U only partly
    conjugate, but lets a move check a single bound.
    """
    for pivot in range(size):
        directions[pivot, 0] = metric[pivot, pivot] * _MIN_PIVOT
    for pivot in range(size):
        squared_norm = max(metric[pivot, pivot], directions[pivot, 0])
        is_eliminated = metric[pivot, pivot] > directions[pivot, 0] and not is_bounded[pivot]
        inverse, source = (1 / squared_norm if is_eliminated else 0.0), metric[pivot]
        source[pivot] = 1.0
        for row in range(pivot + 1, size):
            target = metric[row]
            factor = target[pivot] * inverse
            target[pivot] = 0.0
            for column in range(size):
                target[column] -= factor * source[column]
        scale = 1 / np.sqrt(squared_norm)
        for column in range(size):
            directions[pivot, column] = source[column] * scale if column <= pivot else 0.0


@jit_inner
def find_directions(
    address: int,
    sources: int,
    curvature: float,
    precisions: np.ndarray,
    sample_rows: int,
    is_bounded: np.ndarray,
    is_sparse: np.ndarray,
    directions: np.ndarray,
    columns: int,
) -> None:
    """Fill `directions`, (sources, GROUP_SIZE), and the `columns` that moves along them add.

    `address` is the cache's, and `sources` that of the layer's input columns, whose first
    `sample_rows` rows give the Gram matrix. `curvature` is the loss's, for a column of ones.
    An input that `is_sparse` gets no column.
    """
    cache, count = view_cache(address), len(precisions)
    sample_rows = min(sample_rows, cache.padded_rows)
    metric, per_row = np.empty((GROUP_SIZE, GROUP_SIZE)), curvature / min(sample_rows, cache.rows)
    for start in range(0, count, GROUP_SIZE):
        size, first = min(GROUP_SIZE, count - start), get_column(address, sources, start)
        for i in range(size):
            column = get_column(address, first, i)
            for j in range(i + 1):
                product = 0.0
                has_sparse = is_sparse[start + i] or is_sparse[start + j]
                if i == j or not (has_sparse or (is_bounded[start + i] and is_bounded[start + j])):
                    product = compute_dot(column, get_column(address, first, j), sample_rows)
                    product *= per_row
                metric[i, j] = metric[j, i] = product
            metric[i, i] += precisions[start + i]
        _compute_conjugate_directions(metric, size, is_bounded[start:], directions[start:])
        out = get_column(address, columns, start)
        _combine_columns(address, first, directions[start:], is_sparse[start : start + size], out)


@jit_inner
def _find_dense_runs(is_sparse: np.ndarray) -> np.ndarray:
    """Return the (start, stop) indices of each run of adjacent inputs that are not sparse."""
    runs, count = np.empty((len(is_sparse), 2), np.int64), 0
    for index in range(len(is_sparse)):
        if not is_sparse[index]:
            if index == 0 or is_sparse[index - 1]:
                runs[count, 0] = index
                count += 1
            runs[count - 1, 1] = index + 1
    return runs[:count]


@jit_inner
def _combine_columns(
    address: int, sources: int, directions: np.ndarray, is_sparse: np.ndarray, out: int
) -> None:
    """Write the triangular `directions` @ `sources` to `out`, for the dense inputs of one group."""
    cache, runs = view_cache(address), _find_dense_runs(is_sparse)
    for row in range(0, cache.padded_rows, _CHUNK_ROWS):
        rows = min(_CHUNK_ROWS, cache.padded_rows - row)
        for run in range(len(runs)):
            for index in range(runs[run, 0], runs[run, 1], 4):
                end = min(index + 4, runs[run, 1])
                target = get_column(address, out, index) + 4 * row
                for offset in range(end - index):
                    view_float32(get_column(address, target, offset), rows)[:] = 0.0
                for earlier in range(run + 1):
                    first, terms = runs[earlier, 0], min(runs[earlier, 1], end) - runs[earlier, 0]
                    factors = directions[index].ctypes.data + 4 * first
                    inputs = get_column(address, sources, first) + 4 * row
                    add_products(
                        target, end - index, factors, GROUP_SIZE, inputs, terms, cache.stride, rows
                    )
