"""The permutation test of independence between inputs and targets."""

import numpy as np

from mcdist.data.grouping import index_groups

_BLOCK_GROUP_COUNT = 10  # the groups of similar size that exchange inputs, if too few are equal
_MIN_SHIFT_FRACTION = 0.05  # of the rows; a shorter shift leaves autocorrelated inputs aligned


def permute_rows(
    row_count: int, index: int, seed: int, ordered: bool, groups: np.ndarray | None = None
) -> np.ndarray:
    """Return the input row for each target row in permutation `index`; 0 is the identity.

    Targets, weights and cost column values stay fixed, so every permutation is scored on the same
    ones. `ordered` inputs are shifted circularly, which preserves their autocorrelation. Otherwise
    `groups` exchange their inputs whole, which preserves the correlation within them.
    """
    if not index:
        return np.arange(row_count)
    # NumPy guarantees the stability of the raw stream only.
    generator = np.random.PCG64([seed, index])
    if not ordered and groups is not None:
        return _permute_groups(index_groups(groups), generator)
    if not ordered:
        return np.argsort(generator.random_raw(row_count), kind="stable")
    min_shift = max(1, int(_MIN_SHIFT_FRACTION * row_count))
    shift = min_shift + int(generator.random_raw()) % max(1, row_count - 2 * min_shift + 1)
    return np.roll(np.arange(row_count), shift)


def _permute_groups(indices: np.ndarray, generator: np.random.PCG64) -> np.ndarray:
    """Give each group the rows of one of equal or similar size, repeated or truncated to fit."""
    sizes = np.bincount(indices)
    blocks = np.searchsorted(np.sort(sizes), sizes) // _BLOCK_GROUP_COUNT
    blocks = np.minimum(blocks, len(sizes) // _BLOCK_GROUP_COUNT - 1)
    donors = np.empty(len(sizes), int)
    shuffled = np.lexsort((generator.random_raw(len(sizes)), blocks))
    donors[np.argsort(blocks, kind="stable")] = shuffled
    by_group, starts = np.argsort(indices, kind="stable"), np.cumsum(sizes) - sizes
    ranks, donor = np.argsort(by_group) - starts[indices], donors[indices]
    return by_group[starts[donor] + ranks % sizes[donor]]


def compute_p_value(observed: float, costs: np.ndarray) -> float:
    """Return (1 + k) / (1 + n), where k of the n permuted `costs` do not exceed `observed`."""
    return (1 + int(np.count_nonzero(~(costs > observed)))) / (1 + len(costs))
