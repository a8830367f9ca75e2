"""Which rows a chain uses: its held-out fold, and a subsample if all rows would be too slow."""

import functools
import math

import numpy as np

from mcdist.data.grouping import (
    align_boundaries,
    assign_group_folds,
    index_groups,
    restore_missing_classes,
)
from mcdist.data.seeds import derive_seed
from mcdist.kernel import variates
from mcdist.kernel.sampler.mcmc import GOLDEN_RATIO
from mcdist.methods.problem import NetworkProblem
from mcdist.methods.samplers.data import SamplerData

NO_ROWS = np.zeros(0, int)
_MAX_FOLD_OUTPUTS = 2**20  # rows times outputs
_MIN_FOLD_GROUPS = 50  # a fold exceeds `max_rows` to hold this many


def select_fold_rows(
    problem: NetworkProblem, fold: int, fold_count: int, max_rows: int
) -> np.ndarray:
    """Return the indices of at most `max_rows` rows of `fold`. No class is held out entirely.

    For ordered rows every fold is the last fifth. If the rows have groups, a fold holds whole
    groups, and may therefore exceed `max_rows`.
    """
    class_count = problem.loss_spec.class_count
    row_limit = _MAX_FOLD_OUTPUTS // problem.loss_spec.output_count
    max_rows = min(max_rows, row_limit)

    def compute_rows() -> np.ndarray:
        examples = problem.get_examples()
        count, groups = len(examples), examples.groups
        labels = examples.targets[:, 0].astype(int) if class_count else np.zeros(count, int)
        if problem.ordered:
            start = align_boundaries(count - min(count // 5, max_rows), groups)
            rows = np.arange(int(start), count)
        elif groups is not None:
            folds = assign_group_folds(groups, fold_count, derive_seed("chain folds"), labels)
            rows = np.flatnonzero(folds == fold)
            rows = rows[_limit_groups(groups[rows], max_rows, row_limit)]
        else:
            rows = np.arange(count * fold // fold_count, count * (fold + 1) // fold_count)
            rows = rows[:max_rows]
        if groups is not None:
            is_held_out = np.isin(np.arange(count), rows)
            return np.flatnonzero(restore_missing_classes(is_held_out, groups, labels))
        if not class_count:
            return rows if len(rows) < count else NO_ROWS
        remaining = np.bincount(np.delete(labels, rows), minlength=class_count)
        return rows[remaining[labels[rows]] > 0]

    return problem.get_cached(("fold", fold), compute_rows)


def _limit_groups(groups: np.ndarray, max_rows: int, row_limit: int) -> np.ndarray:
    """Return a row mask of whole `groups`: at most `max_rows`, or for few groups `row_limit`."""
    indices = index_groups(groups)
    sizes = np.bincount(indices)
    order = create_strided_order(len(sizes))  # since large groups tend to appear first
    totals = np.cumsum(sizes[order])
    minimum = min(_MIN_FOLD_GROUPS, int(np.count_nonzero(totals <= row_limit)))
    return np.isin(indices, order[: max(1, minimum, int(np.count_nonzero(totals <= max_rows)))])


class RowSampler:
    """Draws subsamples of the rows of `data`, except the indices `held_out`."""

    def __init__(self, data: SamplerData, held_out: np.ndarray) -> None:
        self._loss_spec, self._targets = data.likelihood.loss_spec, data.examples.targets
        rows = np.delete(np.arange(len(data.examples)), held_out)
        self.rows = rows[create_strided_order(len(rows))] if data.is_ordered else rows

    def choose_rows(self, count: int, sample_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return about `count` rows, which differ by `sample_index`, and an offset for each output.

        Rare classes are oversampled. That multiplies their odds by a known factor, which the
        offsets supply, so the network's weights need no correction.
        """
        class_count, rows = self._loss_spec.class_count, self.rows
        phase, no_offsets = sample_index * GOLDEN_RATIO % 1, np.zeros(self._loss_spec.output_count)
        if count >= len(rows):
            return rows, no_offsets
        if not class_count:
            return rows[(np.arange(count) + int(phase * len(rows))) % len(rows)], no_offsets
        by_class, sizes = self._classes
        quotas = _compute_class_quotas(sizes, count)
        ranks = np.arange(quotas.sum()) - np.repeat(np.cumsum(quotas) - quotas, quotas)
        ranks = (ranks + np.repeat((phase * sizes).astype(int), quotas)) % np.repeat(sizes, quotas)
        chosen = by_class[ranks + np.repeat(np.cumsum(sizes) - sizes, quotas)]
        offsets = np.array([variates.log(rate) for rate in (quotas + 1e-9) / (sizes + 1e-9)])
        order = create_strided_order(len(chosen))
        return chosen[order], np.diff(offsets) if class_count == 2 else offsets

    @functools.cached_property
    def _classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows sorted by class, and each class's size."""
        labels = self._targets[self.rows, 0].astype(np.int16)
        sizes = np.bincount(labels, minlength=self._loss_spec.class_count)
        return self.rows[np.argsort(labels, kind="stable")], sizes


def create_strided_order(count: int) -> np.ndarray:
    """Return a permutation of range(`count`) in which every slice covers the range evenly."""
    step = max(1, int(count * GOLDEN_RATIO))
    while math.gcd(step, count) > 1:
        step += 1
    return np.arange(count) * step % max(count, 1)


def _compute_class_quotas(sizes: np.ndarray, count: int) -> np.ndarray:
    """Return the class `sizes`, capped at the one limit that makes them sum to about `count`."""
    ascending = np.sort(sizes)
    limits = (count - (np.cumsum(ascending) - ascending)) // np.arange(len(sizes), 0, -1)
    return np.minimum(sizes, max(1, limits.max()))
