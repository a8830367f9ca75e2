"""Cross-validation folds: stratified, or walk-forward for ordered rows. No fold splits a group."""

from itertools import pairwise

import numpy as np

from mcdist.data.grouping import align_boundaries, assign_group_folds, count_groups
from mcdist.data.options import SplitOptions
from mcdist.data.splitting import split_rows
from mcdist.errors import InputError

Fold = tuple[np.ndarray, np.ndarray]  # training and held-out row indices


def make_stratified_folds(
    classes: np.ndarray, count: int, seed: int, groups: np.ndarray | None = None
) -> list[Fold]:
    """Return `count` folds stratified by `classes`, which is all 0 for a regression."""
    if count > len(classes):
        raise InputError(f"--cv {count} needs as many rows, and there are {len(classes)}")
    if groups is None:
        shuffled = split_rows(classes, SplitOptions(0.0, seed=seed))[0]
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        folds = np.empty(len(classes), int)
        folds[by_class] = np.arange(len(classes)) % count
    elif (group_count := count_groups(groups)) < count:
        raise InputError(
            f"--cv or --shuffles: {count} folds need as many groups, but the rows outside the "
            f"test set have {group_count}"
        )
    else:
        folds = assign_group_folds(groups, count, seed, classes)
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(count)]


def make_forward_folds(
    row_count: int, count: int, gap: int, groups: np.ndarray | None = None
) -> list[Fold]:
    """Return `count` expanding-window folds, with `gap` rows before each held-out block."""
    blocks = np.array_split(np.arange(row_count), count + 1)
    if groups is not None:
        ends = align_boundaries(np.cumsum([0, *map(len, blocks)]), groups)
        blocks = [np.arange(start, stop) for start, stop in pairwise(ends)]
        if not all(map(len, blocks)):
            raise InputError(
                f"{count_groups(groups):,} groups are too few or too unequal to walk forward in "
                f"{count} folds: use a lower --cv"
            )
    if not len(blocks[-1]) or len(blocks[0]) < gap + 2:
        raise InputError(
            f"{row_count:,} rows are too few to walk forward in {count} folds with a --gap of {gap}"
        )
    return [(np.arange(held_out[0] - gap), held_out) for held_out in blocks[1:]]
