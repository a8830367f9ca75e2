"""The design effect of grouped rows: how many of them are as informative as one independent row.

If a group's rows share both inputs and residuals, a likelihood of independent rows rewards a
network for recognising the group. Dividing it by the design effect removes that reward.
"""

from dataclasses import dataclass

import numpy as np

from mcdist.data.grouping import assign_group_folds, index_groups
from mcdist.data.preprocessing.level_effects import convert_to_responses
from mcdist.data.seeds import derive_seed
from mcdist.evaluation.link_selection import compute_out_of_fold_residuals
from mcdist.kernel.algebra import average_in_order, sum_in_order
from mcdist.model.examples import Examples

_MAX_ROWS, _MIN_ROWS_PER_GROUP, _FOLD_COUNT = 6000, 8, 5
_MAX_RELATIVE_SIZE = 10  # to the median, so that one huge group does not discount all others


@dataclass(frozen=True)
class DesignEffect:
    excess: float = 0.0  # the design effect of all rows, minus 1

    @classmethod
    def from_examples(cls, examples: Examples, class_count: int) -> "DesignEffect":
        """Estimate Moulton's factor, 1 + (group size - 1) * input ICC * residual ICC."""
        if examples.groups is None or not examples.inputs.shape[1]:
            return cls()
        indices = index_groups(examples.groups)
        sizes = np.bincount(indices)
        if sizes.max() == 1 or len(sizes) == 1:
            return cls()
        rows = _select_sample_rows(indices, sizes)
        sample, indices = examples.take_rows(rows), index_groups(indices[rows])
        folds = assign_group_folds(indices, _FOLD_COUNT, derive_seed("design effect"))
        responses = convert_to_responses(sample.targets, class_count)
        responses = responses / np.maximum(abs(responses).max(axis=0), 1e-300)
        inputs = sample.inputs.astype(float)
        residuals = compute_out_of_fold_residuals(inputs, responses, folds)
        input_correlation = compute_intraclass_correlations(inputs, indices).max()
        correlation = average_in_order(compute_intraclass_correlations(residuals, indices))
        typical = np.sort(sizes[sizes > 1])[np.count_nonzero(sizes > 1) // 2]
        sizes = np.minimum(sizes, _MAX_RELATIVE_SIZE * typical)
        mean_size = (sizes * sizes).sum() / sizes.sum()  # that of a random row's group
        return cls(float((mean_size - 1) * input_correlation * correlation))

    def compute_factor(self, row_fraction: float) -> float:
        """Return the design effect of a random `row_fraction` of the rows."""
        return 1 + self.excess * row_fraction


def compute_intraclass_correlations(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return each column's correlation, in [0, 1], between rows with equal group `indices`."""
    sizes, correlations = np.bincount(indices), []
    has_pairs = sizes > 1
    for column in (values - average_in_order(values)).T:
        sums, squares = (np.bincount(indices, terms)[has_pairs] for terms in (column, column**2))
        covariance = sum_in_order((sums * sums - squares) / (sizes[has_pairs] - 1))
        correlations.append(covariance / (sum_in_order(squares) + 1e-300))
    return np.clip(correlations, 0, 1)


def _select_sample_rows(indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return at most `_MAX_ROWS` rows, several from each of the groups that they cover."""
    by_group = np.argsort(indices, kind="stable")
    ranks = np.arange(len(indices)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    rows = by_group[ranks < max(_MIN_ROWS_PER_GROUP, _MAX_ROWS // len(sizes))]
    return rows[np.argsort(sizes[indices[rows]] == 1, kind="stable")[:_MAX_ROWS]]
