"""Assigns whole groups of rows to subsets and folds. `groups` holds one integer code per row."""

import numpy as np

from mcdist.data.formatting import format_count
from mcdist.errors import InputError

_MAX_ENLARGED_FRACTION = 0.5  # of the other groups, held out in place of oversized ones


def index_groups(groups: np.ndarray) -> np.ndarray:
    """Return each row's group as an index from 0, in order of first appearance."""
    _, first_rows, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[inverse]


def count_groups(groups: np.ndarray) -> int:
    return len(np.unique(groups))


def find_group_starts(groups: np.ndarray) -> np.ndarray:
    """Return the index of the first row of each run of equal `groups`."""
    return np.flatnonzero(np.append(True, groups[1:] != groups[:-1]))


def align_boundaries(boundaries: np.ndarray | int, groups: np.ndarray | None) -> np.ndarray:
    """Return the row indices `boundaries`, each moved to the nearest boundary between groups.

    The rows of each group must be consecutive. The first and last boundary, 0 and the row count,
    stay in place, and no other moves there if there are two groups.
    """
    boundaries = np.asarray(boundaries)
    if groups is None:
        return boundaries
    starts = find_group_starts(groups)[1:] if groups[0] != groups[-1] else np.array([len(groups)])
    nearest = starts[np.searchsorted((starts[1:] + starts[:-1]) / 2, boundaries)]
    return np.where((boundaries > 0) & (boundaries < len(groups)), nearest, boundaries)


def assign_group_folds(
    groups: np.ndarray, fold_count: int, seed: int, classes: np.ndarray | None = None
) -> np.ndarray:
    """Return each row's fold. The folds' counts of groups differ by at most one."""
    indices, generator = index_groups(groups), np.random.PCG64(seed)
    order = _sort_by_stratum(indices, classes, generator)
    # Each block of `fold_count` similar groups is distributed at random.
    ranks = np.arange(len(order))
    order = order[np.lexsort((generator.random_raw(len(order)), ranks // fold_count))]
    folds = np.empty(len(order), int)
    folds[order] = ranks % fold_count
    return folds[indices]


def select_held_out_groups(
    groups: np.ndarray, classes: np.ndarray, fraction: float, seed: int, option: str
) -> np.ndarray:
    """Return a mask of about `fraction` of the rows: a stratified random sample of the groups.

    A group of each class stays in training, and so does any large group that exceeds `fraction`.
    """
    indices, generator = index_groups(groups), np.random.PCG64(seed % 2**64)
    sizes = np.bincount(indices)
    is_oversized = sizes > max(fraction * len(groups), 2 * np.sort(sizes)[(len(sizes) - 1) // 2])
    order = _sort_by_stratum(indices, classes, generator)
    order = order[~is_oversized[order]]
    enlarged = min(fraction * len(groups) / sizes[order].sum(), _MAX_ENLARGED_FRACTION)
    count = min(max(1, round(max(fraction, enlarged) * len(order))), len(order))
    edges = np.arange(count + 1) * len(order) // count
    offsets = (generator.random_raw(count) >> 1).astype(np.int64) % np.diff(edges)
    for shift in range(min(len(order), 16)):  # retries if only indispensable groups were drawn
        is_chosen = np.zeros(len(sizes), bool)
        is_chosen[order[(edges[:-1] + offsets + shift) % len(order)]] = True
        if (mask := restore_missing_classes(is_chosen[indices], groups, classes)).any():
            return mask
    raise create_too_few_groups_error(option, len(sizes))


def restore_missing_classes(
    is_held_out: np.ndarray, groups: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Return the row mask `is_held_out` without one group of each class that it holds entirely."""
    for label in np.setdiff1d(classes, classes[~is_held_out]):
        rows = np.flatnonzero(classes == label)
        if is_held_out[rows].all():
            is_held_out = is_held_out & (groups != groups[rows[0]])
    return is_held_out


def create_too_few_groups_error(option: str, group_count: int) -> InputError:
    return InputError(
        f"{option}: too few groups ({format_count(group_count, 'group')} of --group) to hold any "
        "out and keep training rows of every class"
    )


def _sort_by_stratum(
    indices: np.ndarray, classes: np.ndarray | None, generator: np.random.PCG64
) -> np.ndarray:
    """Return the group indices sorted by their rarest class, then by size, then at random."""
    sizes = np.bincount(indices)
    strata = np.zeros(len(sizes), int)
    if classes is not None:
        rarity = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
        np.maximum.at(strata, indices, rarity[classes])
    # NumPy guarantees the stability of the raw stream only.
    return np.lexsort((generator.random_raw(len(sizes)), -sizes, -strata))
