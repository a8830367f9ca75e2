"""Splits and orders rows for training, validation and testing."""

import numpy as np

from mcdist.data.formatting import format_count
from mcdist.data.grouping import (
    align_boundaries,
    count_groups,
    create_too_few_groups_error,
    select_held_out_groups,
)
from mcdist.data.options import SplitOptions
from mcdist.errors import InputError

MIN_ROWS_TO_VALIDATE = 200
MIN_GROUPS_TO_VALIDATE = 5
DEFAULT_VALIDATION_FRACTION = 0.2
MIN_TRAIN_ROWS_PER_CLASS = 2  # a class with no more than these gives no row to validation


def split_rows(
    classes: np.ndarray, options: SplitOptions, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return training, validation and test row indices, stratified by `classes` (0 if none).

    Rows with equal `groups` go to the same subset.
    """
    rows = np.arange(len(classes))
    if not options.ordered:
        # NumPy guarantees the stability of the raw stream only.
        draws = np.random.PCG64(options.seed % 2**64).random_raw(len(rows))
        rows = _stratify_rows(np.argsort(draws, kind="stable"), classes)
    rows, test = _hold_out_rows(rows, classes, groups, options.test, options, "--test")
    fraction = options.validation
    if fraction is None:
        has_groups = groups is None or count_groups(groups[rows]) >= MIN_GROUPS_TO_VALIDATE
        can_validate = has_groups and len(rows) >= MIN_ROWS_TO_VALIDATE
        fraction = DEFAULT_VALIDATION_FRACTION if can_validate else 0.0
    train, validation = _hold_out_rows(rows, classes, groups, fraction, options, "--validation")
    if not options.ordered and groups is None:
        train, validation = _swap_in_rare_classes(train, validation, classes)
    return train, validation, test


def _hold_out_rows(
    rows: np.ndarray,
    classes: np.ndarray,
    groups: np.ndarray | None,
    fraction: float,
    options: SplitOptions,
    option: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Split off the last `fraction` of `rows`, which is stratified if their order is.

    Of unordered rows with `groups`, a sample of the groups is split off instead.
    """
    if not 0 <= fraction < 1:
        raise InputError(f"{option} must be a fraction in [0, 1), such as 0.2, not {fraction}")
    if fraction == 0:
        return rows, rows[:0]
    ordered = options.ordered
    reserved = [0] if ordered else np.unique(classes[rows], return_index=True)[1]
    eligible = np.delete(np.arange(len(rows)), reserved)
    if not len(eligible):
        raise InputError(
            f"{option}: too few rows ({format_count(len(rows), 'row')}) to hold any out"
        )
    held_out = eligible[-max(1, round(fraction * len(rows))) :]
    if groups is not None and ordered:
        held_out = np.arange(int(align_boundaries(held_out[0], groups[rows])), len(rows))
        if not len(held_out):
            raise create_too_few_groups_error(option, 1)
    elif groups is not None:
        mask = select_held_out_groups(groups[rows], classes[rows], fraction, options.seed, option)
        held_out = np.flatnonzero(mask)
    rest = np.delete(rows, held_out)
    if ordered:
        return rest, rows[held_out]
    return _stratify_rows(rest, classes), _stratify_rows(rows[held_out], classes)


def _swap_in_rare_classes(
    train: np.ndarray, validation: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Swap into `validation` one row of each class that it lacks and `train` has enough of."""
    sizes = np.bincount(classes[train])
    absent = np.setdiff1d(np.flatnonzero(sizes > MIN_TRAIN_ROWS_PER_CLASS), classes[validation])
    if not len(absent):
        return train, validation
    first_indices = np.unique(classes[validation], return_index=True)[1]
    outgoing = np.delete(np.arange(len(validation)), first_indices)[: len(absent)]
    incoming = [np.flatnonzero(classes[train] == rare)[-1] for rare in absent[: len(outgoing)]]
    if not incoming:
        return train, validation
    train, validation = train.copy(), validation.copy()
    train[incoming], validation[outgoing] = validation[outgoing], train[incoming]
    return _stratify_rows(train, classes), _stratify_rows(validation, classes)


def _stratify_rows(rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Reorder the rows so that every class is evenly spaced, keeping the order within each."""
    labels = classes[rows].astype(np.int16)  # which NumPy sorts by radix
    sizes = np.bincount(labels)
    if len(sizes) == 1:
        return rows
    ranks = np.empty(len(rows))
    ranks[np.argsort(labels, kind="stable")] = np.arange(len(rows))
    ranks -= (np.cumsum(sizes) - sizes)[labels]
    return rows[np.argsort((ranks + 0.5) / sizes[labels], kind="stable")]
