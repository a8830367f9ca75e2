"""A cost matrix. Each entry is a constant, or a multiple of the row's value in a cost column."""

import functools
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.kernel.program import CostHead
from mcdist.model import links
from mcdist.model.costs.definition import Cost, CostTargets, LossSpec
from mcdist.model.examples import Examples
from mcdist.options import Option
from mcdist.serialization import stored

MATRIX = Option("matrix", "A row for each true class, with labels.", "FILE")
NO_COST_COLUMN = -1


@stored("cost_matrix")
@dataclass(frozen=True)
class CostMatrix:
    """`factors` and `column_indices` are both indexed [true class][predicted class]."""

    factors: Annotated[tuple[tuple[float, ...], ...], "factors"]
    # The cost column that each factor multiplies, or NO_COST_COLUMN. Empty if no factor has one.
    column_indices: Annotated[tuple[tuple[int, ...], ...], "stakes"] = ()

    def compute_row_costs(self, labels: np.ndarray | int, values: np.ndarray | None) -> np.ndarray:
        """Return each prediction's cost, given the true `labels` and the cost columns' `values`.

        The shape is (rows, classes), or (classes,) for one label and no cost columns.
        """
        factors, indices = self._arrays
        if not self.column_indices:
            return factors[labels]
        assert values is not None
        padded = np.column_stack([values, np.ones(len(values))])  # NO_COST_COLUMN selects the 1
        return factors[labels] * padded[np.arange(len(values))[:, None], indices[labels]]

    @property
    def regrets(self) -> tuple[float, float] | None:
        """The extra cost of a false positive and a false negative, if they set one threshold."""
        if len(self.factors) != 2 or self.column_indices:
            return None
        (true_negative, false_positive), (false_negative, true_positive) = self.factors
        regrets = false_positive - true_negative, false_negative - true_positive
        return regrets if regrets[0] > 0 and regrets[1] > 0 else None

    @functools.cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.factors, float), np.array(self.column_indices, int)


def _prepare_targets(loss_spec: LossSpec, examples: Examples) -> CostTargets:
    """Subtract each row's lowest cost, so that partial sums are lower bounds."""
    labels, weights = examples.targets[:, 0].astype(int), examples.weights
    costs = loss_spec[MATRIX].compute_row_costs(labels, examples.cost_values)
    lowest = costs.min(axis=1)
    return CostTargets(costs - lowest[:, None], weights, [weights.sum(), (lowest * weights).sum()])


def _build_head(output_count: int) -> CostHead:
    return CostHead(
        max(2, output_count),
        1,
        lambda row: [links.select_by_top_class(row.outputs, list(row.targets)) * row.weight],
        bound=lambda totals, constant: (totals[0] + constant(1)) / constant(0),
    )


def _compute_class_weights(loss_spec: LossSpec, examples: Examples) -> np.ndarray:
    """Weight each class by the mean extra cost of misclassifying it."""
    factors = loss_spec[MATRIX].factors
    regrets = np.mean(factors, axis=1) - np.min(factors, axis=1)
    return (regrets + 1e-30) / (regrets.max() + 1e-30) + 1e-6


COST_MATRIX = Cost(
    ("classify",),
    _prepare_targets,
    _build_head,
    options=(MATRIX,),
    required_options=(MATRIX,),
    is_searchable=lambda loss_spec: not loss_spec.cost_column_names,
    surrogate_loss="log-loss",
    compute_class_weights=_compute_class_weights,
    uses_predicted_class=True,
    rule="expected cost",
    get_display=lambda loss_spec: ("cost per row", 1),
)
