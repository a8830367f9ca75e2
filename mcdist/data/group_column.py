"""Reads the column of --group as one code per row, and validates the groups."""

import hashlib
from typing import Any

import numpy as np

from mcdist.data.formatting import MessageCallback, WarningNote, format_count, quote_value
from mcdist.data.grouping import count_groups, find_group_starts
from mcdist.data.io.cells import make_key
from mcdist.data.io.column import Column
from mcdist.data.io.conversion import convert_to_pandas
from mcdist.data.io.table import Table, load_separate_columns
from mcdist.errors import InputError
from mcdist.model.statistics import count_effective_rows

_MIN_EFFECTIVE_GROUPS = 10  # fewer get a warning


def find_group_column(table: Table, name: str | None, groups: Any) -> Column | None:
    """Return the column `name` of `table`, or the separate array `groups`, or None."""
    if groups is None:
        return None if name is None else table.resolve_column(name, "--group")
    if name is not None:
        raise InputError("give group (a column) or groups (one label per row), not both")
    labels = np.asarray(convert_to_pandas(groups))
    if labels.dtype.kind in "iu":  # float64 would merge long identifiers
        labels = labels.astype(object)
    columns = load_separate_columns(labels, len(table), "groups")
    if len(columns) > 1:
        raise InputError("groups must hold one label per row")
    return columns[0]


def read_group_codes(column: Column, is_ordered: bool, on_message: MessageCallback) -> np.ndarray:
    """Return (rows,) int64 codes. A row without a value has a negative code of its own.

    Any other code is a hash of the label, so the codes of two tables are comparable.
    """
    labels = column.labels
    keys = (make_key(label).encode(errors="replace") for label in labels.values)
    digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    hashes = (np.frombuffer(digests, "<u8") >> 1).astype(np.int64)
    is_missing = labels.codes < 0
    codes = np.where(
        is_missing, -1 - np.arange(len(is_missing)), np.append(hashes, 0)[labels.codes]
    )
    if is_missing.all():
        raise InputError(f"--group: column {quote_value(column.name)} has no values")
    if missing_count := np.count_nonzero(is_missing):
        rows = format_count(int(missing_count), "row")
        on_message(
            WarningNote(f"{quote_value(column.name)} is missing in {rows}: each is its own group")
        )
    if is_ordered:
        _require_consecutive_groups(column, codes)
    return codes


def report_groups(name: str, groups: np.ndarray, on_message: MessageCallback) -> None:
    """Report the sizes of the training table's `groups`. Raise if there is only one."""
    sizes = np.unique(groups, return_counts=True)[1]
    if len(sizes) < 2:
        raise InputError(f"--group needs 2 or more groups, but {quote_value(name)} has 1")
    size_text = format_count(sizes.max(), "row")
    if sizes.min() < sizes.max():
        size_text = f"{sizes.min():,} to {size_text}"
    on_message(f"Groups: {name} ({len(sizes):,} groups of {size_text}; not an input)")
    if (effective_count := count_effective_rows(sizes.astype(float))) < _MIN_EFFECTIVE_GROUPS:
        message = (
            f"The {len(sizes):,} groups are worth {effective_count:.0f} of equal size (the largest "
            f"has {sizes.max() / len(groups):.0%} of the rows), so held-out costs are imprecise"
        )
        on_message(WarningNote(message))


def report_shared_groups(
    groups: np.ndarray, fitted_groups: np.ndarray, on_message: MessageCallback
) -> None:
    """Warn if a test table's `groups` occur among the `fitted_groups`."""
    shared = groups[(groups >= 0) & np.isin(groups, fitted_groups)]
    if len(shared):
        message = (
            f"{format_count(len(shared), 'row')} in {format_count(count_groups(shared), 'group')} "
            "of the training table, so the test cost is optimistic for new groups"
        )
        on_message(WarningNote(message))


def _require_consecutive_groups(column: Column, codes: np.ndarray) -> None:
    starts = find_group_starts(codes)
    is_recurrence = np.zeros(len(codes), bool)
    is_recurrence[np.delete(starts, np.unique(codes[starts], return_index=True)[1])] = True
    if is_recurrence.any():
        raise column.make_error(
            is_recurrence,
            "recurs after other groups, but ordered rows need each group's rows to be consecutive: "
            "use --group alone to test on new groups, or --ordered alone to test on later rows",
        )
