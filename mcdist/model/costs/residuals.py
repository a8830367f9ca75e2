"""Costs of residuals.

Their constants are the divisor, each output's scale relative to the largest, then the quantile.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mcdist.kernel.lanes import Lanes
from mcdist.kernel.program import CostHead, CostInputs
from mcdist.model import measures
from mcdist.model.costs.definition import (
    Cost,
    CostTargets,
    LossSpec,
    TaskType,
    build_mean_head,
    convert_one_hot_to_scores,
    divide_total,
)
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.residual import (
    QUANTILE,
    GaussianLikelihood,
    LaplaceLikelihood,
    QuantileLikelihood,
)


def _prepare_targets(
    loss_spec: LossSpec, examples: Examples, power: int = 1, is_mean: bool = True
) -> CostTargets:
    if loss_spec.class_count:
        one_hot = (examples.targets == np.arange(loss_spec.class_count)).astype(float)
        columns, scales = convert_one_hot_to_scores(one_hot), (1.0,) * loss_spec.output_count
    else:
        columns, scales = loss_spec.standardize_targets(examples.targets), loss_spec.target_scale
    unit = max(scales) if power == 1 else max(scales) * max(scales)
    divisor = (examples.weights.sum() * loss_spec.output_count if is_mean else 1.0) / unit
    relative = [scale / max(scales) for scale in scales]
    return CostTargets(columns, examples.weights, [divisor, *relative, loss_spec[QUANTILE]])


def _compute_residuals(row: CostInputs) -> list[Lanes]:
    errors = [target - output for target, output in zip(row.targets, row.outputs, strict=True)]
    if len(errors) == 1:
        return errors
    return [error * row.constant(index) for index, error in enumerate(errors, start=1)]


def _compute_squared_loss(row: CostInputs) -> Lanes:
    first, *others = _compute_residuals(row)
    return functools.reduce(lambda total, error: error.fma(error, total), others, first * first)


def _compute_absolute_loss(row: CostInputs) -> Lanes:
    return functools.reduce(operator.add, map(abs, _compute_residuals(row)))


def _compute_pinball_loss(row: CostInputs) -> Lanes:
    quantile = row.constant(len(row.outputs) + 1)
    errors = _compute_residuals(row)
    losses = ((error * quantile).clamp_min(error * (quantile - 1.0)) for error in errors)
    return functools.reduce(operator.add, losses)


def _compute_eighth_power(row: CostInputs) -> Lanes:
    def compute_power(error: Lanes) -> Lanes:
        fourth = (square := (error * error).clamp_max(1e8)) * square
        return (fourth := fourth.clamp_min(1e-15)) * fourth  # subnormal numbers are slow

    return functools.reduce(operator.add, map(compute_power, _compute_residuals(row)))


def _compute_eighth_root(totals: list[Lanes], constant: Callable[[int], Lanes]) -> Lanes:
    return divide_total(totals, constant).sqrt().sqrt().sqrt()


def _compute_saturating_loss(row: CostInputs) -> Lanes:
    """Return a loss that is near 1 for residuals well above a third of the target's std."""
    losses = (error * error / error.fma(error, 0.1) for error in _compute_residuals(row))
    return functools.reduce(operator.add, losses)


def _select_maximum(first: Lanes, second: Lanes) -> Lanes:
    return first.clamp_min(second).where(second.equals(second), second)  # propagates NaN


def _build_max_error_head(count: int) -> CostHead:
    def find_max_error(row: CostInputs) -> list[Lanes]:
        return [functools.reduce(Lanes.clamp_min, map(abs, _compute_residuals(row)))]

    return CostHead(count, 1, find_max_error, combine=_select_maximum, bound=divide_total)


def _prepare_median_targets(loss_spec: LossSpec, examples: Examples) -> CostTargets:
    targets = _prepare_targets(loss_spec, examples, is_mean=False)
    targets.constants.append(examples.weights.sum())
    return targets


def _build_median_head(count: int) -> CostHead:
    """Return a head that rejects early once most residuals, and so the median, exceed the limit."""

    def weigh_excess(row: CostInputs) -> list[Lanes]:
        limit = row.limit * row.constant(0) * (count * 1.00001)
        return [row.weight.where(abs(_compute_residuals(row)[0]) > limit, 0.0)]

    def get_bound(totals: list[Lanes], constant: Callable[[int], Lanes]) -> Lanes:
        is_rejected = totals[0] > constant(count + 2) * 0.50001
        return totals[0].coerce(1e300).where(is_rejected, totals[0] * 0.0)

    def list_errors(row: CostInputs) -> list[Lanes]:
        return [abs(error) for error in _compute_residuals(row)]

    return CostHead(count, 1, weigh_excess, bound=get_bound, value_count=count, values=list_errors)


_ALL_TASKS: tuple[TaskType, ...] = ("classify", "regress")

MSE = Cost(
    _ALL_TASKS,
    functools.partial(_prepare_targets, power=2),
    functools.partial(build_mean_head, _compute_squared_loss),
    is_smooth=True,
    likelihood=GaussianLikelihood,
    compares_one_hot=True,
)
MAE = Cost(
    _ALL_TASKS,
    _prepare_targets,
    functools.partial(build_mean_head, _compute_absolute_loss),
    is_smooth=True,
    likelihood=LaplaceLikelihood,
    is_robust=True,
    compares_one_hot=True,
)
PINBALL = Cost(
    ("regress",),
    _prepare_targets,
    functools.partial(build_mean_head, _compute_pinball_loss),
    options=QuantileLikelihood.options,
    is_smooth=True,
    likelihood=QuantileLikelihood,
    is_robust=True,
)
MEDIAN_AE = Cost(
    ("regress",),
    _prepare_median_targets,
    _build_median_head,
    measures.compute_median_error,
    surrogate_loss="saturating",
    is_robust=True,
)
MAX_ERROR = Cost(
    _ALL_TASKS,
    functools.partial(_prepare_targets, is_mean=False),
    _build_max_error_head,
    surrogate_loss="8-norm",
    supports_subsampling=False,
    compares_one_hot=True,
)

EIGHT_NORM = Cost(
    _ALL_TASKS,
    _prepare_targets,
    lambda count: replace(
        build_mean_head(_compute_eighth_power, count), bound=_compute_eighth_root
    ),
    supports_subsampling=False,
)
SATURATING = Cost(
    ("regress",),
    _prepare_targets,
    functools.partial(build_mean_head, _compute_saturating_loss),
)
