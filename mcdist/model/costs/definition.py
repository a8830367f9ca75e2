"""The definition of a cost: its arithmetic, and the properties that other modules rely on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

from mcdist.kernel.lanes import Lanes
from mcdist.kernel.program import CostHead, CostInputs
from mcdist.model import links
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.base import Likelihood
from mcdist.model.loss_spec import LossSpec
from mcdist.options import Option

TaskType = Literal["classify", "regress"]
_Result = TypeVar("_Result")
_RowFunction = Callable[[LossSpec, np.ndarray, Examples], _Result]  # of scores or predictions


@dataclass(frozen=True)
class CostTargets:
    """The targets in the form that one cost's head reads."""

    columns: np.ndarray  # (rows, columns)
    weights: np.ndarray  # (rows,)
    constants: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class SequentialCost:
    """A cost whose rows depend on earlier rows, in two steps so that rows can be resampled."""

    compute_row_terms: _RowFunction[np.ndarray]  # takes predictions
    # These two take any rows of those terms, and their weights.
    compute_cost: Callable[[LossSpec, np.ndarray, np.ndarray], float]
    compute_metrics: Callable[[LossSpec, np.ndarray, np.ndarray], dict[str, float]]
    get_horizon: Callable[[LossSpec], int]  # the number of rows that each target spans


@dataclass(frozen=True)
class Cost:
    tasks: tuple[TaskType, ...]

    # Arithmetic: in the kernel, which every search can use, or else in NumPy.
    prepare_targets: Callable[[LossSpec, Examples], CostTargets] | None = None
    build_head: Callable[[int], CostHead] | None = None  # takes the output count
    measure: Callable[..., float] | None = None  # for a cost that needs all rows' values at once
    reads_targets: bool = True  # whether `measure` needs the context's `truth` and bucket scratch
    compute_from_scores: _RowFunction[float] | None = None

    # Requirements on a run.
    options: tuple[Option, ...] = ()
    required_options: tuple[Option, ...] = ()
    # Returns values for unset options, from the training rows.
    infer_options: Callable[[Examples], dict[str, Any]] = lambda examples: {}
    check_loss_spec: Callable[[LossSpec], None] = lambda loss_spec: None  # raises InputError
    needs_order: bool = False
    # A regression's prediction is link(outputs) * target_scale + target_mean, times the exposure.
    link: str = ""  # a key of `links.LINKS`; empty for the identity
    estimates_target: bool = True  # if not, the prediction is link(outputs) alone

    # Properties that a search may rely on. If not searchable, a decision rule optimises the cost.
    is_searchable: Callable[[LossSpec], bool] = lambda loss_spec: True
    surrogate_loss: str | None = None  # a smooth loss with its minimum in the same region
    # Returns the class weights for `surrogate_loss`.
    compute_class_weights: Callable[[LossSpec, Examples], np.ndarray] | None = None
    supports_subsampling: bool = True  # whether a subsample of the rows estimates it
    is_smooth: bool = False  # whether it has useful gradients
    has_units: bool = True  # the target's, so that only relative changes are meaningful
    lower_bound: float = -np.inf  # an attainable minimum
    likelihood: type[Likelihood] | None = None  # for a regression, if it is a mean over the rows
    has_noisy_targets: bool = False  # whether its targets have a low signal-to-noise ratio
    is_robust: bool = False  # whether a few outliers among the targets barely move its minimum
    outputs_log_odds: bool = False  # whether the outputs that minimise it are calibrated
    uses_predicted_class: bool = False  # whether it depends on the predicted class alone
    compares_one_hot: bool = False  # whether it compares a classifier's outputs with one-hot rows

    # How a class is chosen from probabilities; see `evaluation.rules`.
    rule: Literal["likeliest", "balanced", "expected cost", "search", "threshold"] = "likeliest"
    # For "threshold": returns the log-odds above which the second class is predicted.
    find_threshold: _RowFunction[float] | None = None
    # Likewise, but optimal on the given rows, to evaluate a model whose rule is for another cost.
    find_in_sample_threshold: _RowFunction[float] | None = None

    # Reporting. `get_display` returns a label, and the factor from the cost to that metric.
    get_display: Callable[[LossSpec], tuple[str, float]] | None = None
    # Returns candidates for the constant baseline, one per row, in place of the default ones.
    list_constant_outputs: Callable[[LossSpec, Examples], np.ndarray] | None = None
    named_baselines: dict[str, tuple[float, ...]] = field(default_factory=dict)  # constant outputs
    # These take predictions. The metrics replace the default ones, and the first is `score`.
    compute_metrics: _RowFunction[dict[str, float]] | None = None
    compute_row_returns: _RowFunction[np.ndarray] | None = None
    sequential: SequentialCost | None = None


def sum_class_weights(loss_spec: LossSpec, examples: Examples) -> np.ndarray:
    return np.bincount(examples.targets[:, 0].astype(int), examples.weights, loss_spec.class_count)


def convert_one_hot_to_scores(one_hot: np.ndarray) -> np.ndarray:
    """Return the estimates `one_hot` as outputs. Two classes have one output, centred on 0."""
    return one_hot[:, 1:] - 0.5 if one_hot.shape[1] == 2 else one_hot


def compute_balancing_weights(loss_spec: LossSpec, examples: Examples) -> np.ndarray:
    """Return each class's factor up to the largest total weight; 1 for a class without rows."""
    totals = sum_class_weights(loss_spec, examples)
    return totals.max() / np.where(totals > 0, totals, totals.max())


def divide_total(totals: list[Lanes], constant: Callable[[int], Lanes]) -> Lanes:
    return totals[0] / constant(0)


def build_mean_head(loss: Callable[[CostInputs], Lanes], columns: int) -> CostHead:
    return CostHead(columns, 1, lambda row: [loss(row) * row.weight], bound=divide_total)


def build_values_head(link: str, count: int) -> CostHead:
    """Return a head that stores the `count` values of `link` for every row, and sums nothing."""
    return CostHead(value_count=count, values=lambda row: links.LINKS[link](row.outputs))
