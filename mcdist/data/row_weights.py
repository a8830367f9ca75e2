"""Interprets row weights as the counts of an aggregated table, or as relative weights."""

import math
from collections.abc import Sequence

import numpy as np

from mcdist.data.formatting import MessageCallback
from mcdist.data.io.column import Column
from mcdist.data.preprocessing.column_types import is_numeric_column, sample_column
from mcdist.model.statistics import count_effective_rows

_MAX_REPEATED_ROWS = 500_000
_MAX_REPEATED_CELLS = 2**26  # rows times features
_FEATURES_PER_NUMBER = 4


def choose_repetition_limit(
    weights: np.ndarray,
    inputs: Sequence[Column],
    targets: np.ndarray,
    weight_type: str | None,
    on_message: MessageCallback,
) -> int:
    """Return the `limit` for `repeat_rows`, which is 0 for relative weights, and report it."""
    if (weights == 1).all():
        return 0
    can_be_counts = weight_type is None and (weights == np.rint(weights)).all()
    if weight_type == "counts" or can_be_counts:
        encoded = [_encode_column(column) for column in inputs]
        codes = [column_codes for column_codes, _ in encoded]
        if weight_type or _is_contingency_table(weights, codes, targets):
            width = max(1, sum(feature_count for _, feature_count in encoded))
            limit = max(len(weights), min(_MAX_REPEATED_ROWS, _MAX_REPEATED_CELLS // width))
            total = math.fsum(weights)
            scaled = f", scaled down to about {limit:,}" if total > limit else ""
            on_message(
                f"Row weights are read as counts: {len(weights):,} rows stand for {total:,.0f}"
                f"{scaled} (--row-weight-type relative if they are not counts)"
            )
            return limit
    on_message(
        f"Row weights are read as relative: {len(weights):,} rows are worth "
        f"{count_effective_rows(weights):,.0f} of equal weight"
        + " (--row-weight-type counts if they count repeated rows)"
        * bool(can_be_counts)
    )
    return 0


def repeat_rows(counts: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return row indices, each repeated by its count, and the weight of each repetition.

    If the counts add up to more than `limit`, there are fewer repetitions of larger weight.
    """
    repeats = np.maximum(np.rint(counts * min(1.0, limit / math.fsum(counts))), 1).astype(int)
    return np.repeat(np.arange(len(counts)), repeats), np.repeat(counts / repeats, repeats)


def _encode_column(column: Column) -> tuple[np.ndarray, int]:
    """Return a code for each row's value, and about how many features the column gives."""
    if is_numeric_column(sample_column(column)):
        return np.unique(column.parsed_numbers, return_inverse=True)[1], _FEATURES_PER_NUMBER
    return column.labels.codes + 1, len(column.labels.values)


def _is_contingency_table(
    weights: np.ndarray, input_codes: list[np.ndarray], targets: np.ndarray
) -> bool:
    """Return whether inputs recur and targets recur, but hardly ever the same pair of both.

    That is the mark of aggregation. In a sample, however its rows are weighted, rows with equal
    inputs share a target at least as often as any two rows do.
    """
    row_count = len(weights)
    keys = [codes for codes in input_codes if len(np.unique(codes)) < row_count]  # no identifiers
    cells = _group_rows(keys, row_count)
    outcomes = _group_rows([np.unique(y, return_inverse=True)[1] for y in targets.T], row_count)
    for groups in (cells, outcomes):
        if 2 * math.fsum(weights[np.bincount(groups)[groups] > 1]) < math.fsum(weights):
            return False
    expected = _count_pairs(cells) * _count_pairs(outcomes) / math.comb(row_count, 2)
    return _count_pairs(_group_rows([cells, outcomes], row_count)) <= expected / 10


def _group_rows(columns: list[np.ndarray], row_count: int) -> np.ndarray:
    """Return one code per row, equal where the codes of all `columns` are equal."""
    groups = np.zeros(row_count, np.int64)
    for codes in columns:
        groups = np.unique(groups * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
    return groups


def _count_pairs(groups: np.ndarray) -> int:
    sizes = np.bincount(groups)
    return int((sizes * (sizes - 1) // 2).sum())
