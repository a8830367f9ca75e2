"""Partitions weighted values into ordered buckets, for rank statistics without a full sort.

The sign of a weight is its row's label. Each bucket has two cells: negative rows, then positive
rows.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from mcdist.kernel.compiling import jit_inline
from mcdist.kernel.pointers import to_pointer

_MAX_BUCKETS = 256
_CELLS = 2 * _MAX_BUCKETS
_COPIES = 4  # of each cell's total, to break the dependency chain on equal values
_PADDING = 16  # vector loads may read this far past the last row


class BucketScratch(NamedTuple):
    values: np.ndarray  # (2, rows): a double buffer, whose halves are called sides
    weights: np.ndarray  # (2, rows)
    cells: np.ndarray  # per row
    totals: np.ndarray  # per cell, its weight
    ends: np.ndarray  # per cell, the end index of its rows after partitioning
    pending: np.ndarray  # (side, start, end) of buckets that are still to be split


def allocate_scratch(row_count: int) -> np.ndarray:
    return np.zeros((_COPIES + 1) * _CELLS + 4 * (row_count + _PADDING))


@jit_inline
def view_scratch(address: int, row_count: int) -> BucketScratch:
    capacity, start = row_count + _PADDING, address + 8 * (_COPIES + 1) * _CELLS
    return BucketScratch(
        numba.carray(to_pointer(start), (2, capacity), np.float32),
        numba.carray(to_pointer(start + 8 * capacity), (2, capacity), np.float64),
        numba.carray(to_pointer(start + 28 * capacity), capacity, np.uint32),
        numba.carray(to_pointer(address + 8 * _CELLS), _COPIES * _CELLS, np.float64),
        numba.carray(to_pointer(address), _CELLS, np.uint64),
        numba.carray(to_pointer(start + 24 * capacity), (capacity // 6, 3), np.int64),
    )


@jit_inline
def view_bits(values: np.ndarray) -> np.ndarray:
    return numba.carray(to_pointer(values.ctypes.data), len(values), np.int32)


@jit_inline
def _to_sort_key(bits: Any) -> Any:
    """Map a float's `bits` to an integer with the same order. The map is its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@jit_inline
def fill_buckets(values: np.ndarray, weights: np.ndarray, scratch: BucketScratch) -> int:
    """Fill `scratch.cells` and `scratch.totals` from `values`, and return the bucket count.

    The count is 1 only if all values are equal, and 0 if any is not finite.
    """
    bits, cells, totals = view_bits(values), scratch.cells, scratch.totals
    min_key, max_key = np.int32(2**31 - 1), np.int32(-(2**31))
    for row in range(len(values)):
        key = _to_sort_key(bits[row])
        min_key, max_key = min(min_key, key), max(max_key, key)
    low = np.float64(np.int32(_to_sort_key(min_key)).view(np.float32))
    high = np.float64(np.int32(_to_sort_key(max_key)).view(np.float32))
    if not high - low < np.inf:
        return 0
    bucket_count = min(_MAX_BUCKETS, 4 + len(values) // 16) if high > low else 1
    # Values of one sign are bucketed by their bits, a logarithmic scale that suits long tails.
    by_bits = not low < 0 <= high
    low, high = (np.float64(min_key), np.float64(max_key)) if by_bits else (low, high)
    buckets_per_unit = (bucket_count - 0.5) / (high - low) if bucket_count > 1 else 0.0
    for row in range(len(values)):
        position = np.float64(_to_sort_key(bits[row])) if by_bits else np.float64(values[row])
        cells[row] = 2 * np.int32((position - low) * buckets_per_unit) + (weights[row] > 0)
    for cell in range(2 * bucket_count * _COPIES):
        totals[cell] = 0.0
    for row in range(len(values)):
        totals[np.uint64(cells[row] * _COPIES + row % _COPIES)] += abs(weights[row])
    for cell in range(2 * bucket_count):
        first = _COPIES * cell
        totals[cell] = (totals[first] + totals[first + 1]) + (totals[first + 2] + totals[first + 3])
    return bucket_count


@jit_inline
def has_only_ties(values: np.ndarray, scratch: BucketScratch) -> bool:
    """Return whether each bucket's `values` are all equal, as is common with step units."""
    bits, cells, sample = view_bits(values), scratch.cells, scratch.ends
    for row in range(len(values)):
        sample[np.uint64(cells[row] >> 1)] = bits[row]
    differences = np.uint64(0)
    for row in range(len(values)):
        differences |= sample[np.uint64(cells[row] >> 1)] ^ np.uint64(bits[row])
    return not differences


@jit_inline
def partition_rows(
    side: int, start: int, end: int, bucket_count: int, scratch: BucketScratch
) -> None:
    """Move rows `start` to `end` from `side` to the other side, ordered by cell."""
    cells, ends, one = scratch.cells, scratch.ends, np.uint64(1)
    for cell in range(2 * bucket_count):
        ends[cell] = 0
    for row in range(end - start):
        ends[cells[row]] += one
    offset = np.uint64(start)
    for cell in range(2 * bucket_count):
        ends[cell], offset = offset, offset + ends[cell]
    values, weights = scratch.values[side, start:end], scratch.weights[side, start:end]
    moved_values, moved_weights = scratch.values[1 - side], scratch.weights[1 - side]
    for row in range(end - start):
        cell = cells[row]
        index = ends[cell]
        moved_values[index], moved_weights[index] = values[row], weights[row]
        ends[cell] = index + one
