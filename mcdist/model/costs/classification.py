"""Classification costs. The single target column holds the class index."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mcdist.kernel.elementary import log, softplus
from mcdist.kernel.lanes import Lanes
from mcdist.kernel.program import CostHead, CostInputs
from mcdist.model import links, measures
from mcdist.model.costs.definition import (
    Cost,
    CostTargets,
    LossSpec,
    build_mean_head,
    build_values_head,
    compute_balancing_weights,
    divide_total,
    sum_class_weights,
)
from mcdist.model.examples import Examples
from mcdist.options import Option, make_float_parser

BETA = Option(
    "beta",
    "Makes it the F-beta score.",
    "B",
    make_float_parser(lambda beta: 0 < beta < 1e6, "a number above 0"),
    1.0,
)


def _prepare_class_targets(loss_spec: LossSpec, examples: Examples) -> CostTargets:
    weights = examples.weights
    if loss_spec.class_weights:
        weights = weights * np.array(loss_spec.class_weights)[examples.targets[:, 0].astype(int)]
    return CostTargets(examples.targets, weights, [weights.sum()])


def _prepare_balanced_targets(loss_spec: LossSpec, examples: Examples) -> CostTargets:
    totals = sum_class_weights(loss_spec, examples)
    weights = examples.weights / totals[examples.targets[:, 0].astype(int)]
    return CostTargets(examples.targets, weights, [float(np.count_nonzero(totals))])


def _compute_log_loss(row: CostInputs) -> Lanes:
    label, true_score = row.targets[0], row.outputs[0]
    if len(row.outputs) == 1:
        return softplus((-true_score).where(label > 0.0, true_score))
    for index, output in enumerate(row.outputs[1:], start=1):
        true_score = output.where(label.equals(index), true_score)
    maximum, _, total = links.compute_softmax_terms(row.outputs)
    return (maximum - true_score) + log(total)


def _build_error_head(output_count: int) -> CostHead:
    def weigh_error(row: CostInputs) -> list[Lanes]:
        is_correct = links.find_top_class(row.outputs).equals(row.targets[0])
        return [row.weight.coerce(0.0).where(is_correct, row.weight)]

    return CostHead(1, 1, weigh_error, bound=divide_total)


def _prepare_f_score_targets(loss_spec: LossSpec, examples: Examples) -> CostTargets:
    constants = [loss_spec[BETA] * loss_spec[BETA], *sum_class_weights(loss_spec, examples)]
    return CostTargets(examples.targets, examples.weights, constants)


def _build_f_score_head(output_count: int) -> CostHead:
    """Return the head of 1 - F-beta: of the second of two classes, or else the macro average."""
    classes = [1] if output_count == 1 else range(output_count)

    def weigh_errors(row: CostInputs) -> list[Lanes]:
        y_pred, label = links.find_top_class(row.outputs), row.targets[0]
        error = row.weight.coerce(0.0).where(y_pred.equals(label), row.weight)
        return [error.where(side.equals(k), 0.0) for k in classes for side in (label, y_pred)]

    def compute_bound(sums: list[Lanes], constant: Callable[[int], Lanes]) -> Lanes:
        loss = class_count = constant(0).coerce(0.0)
        for k, false_negatives, false_positives in zip(classes, sums[::2], sums[1::2], strict=True):
            errors = constant(0) * false_negatives + false_positives
            true_positives = (constant(k + 1) - false_negatives).clamp_min(0.0)
            denominator = (constant(0) + 1.0) * true_positives + errors
            loss += errors / denominator.clamp_min(1e-300)
            class_count += denominator.coerce(1.0).where(denominator > 0.0, 0.0)
        return loss / class_count.clamp_min(1.0)

    return CostHead(1, 2 * len(classes), weigh_errors, bound=compute_bound)


LOG_LOSS = Cost(
    ("classify",),
    _prepare_class_targets,
    lambda _: build_mean_head(_compute_log_loss, 1),
    is_smooth=True,
    has_units=False,
    outputs_log_odds=True,
)
ERROR = Cost(
    ("classify",),
    _prepare_class_targets,
    _build_error_head,
    surrogate_loss="log-loss",
    lower_bound=0.0,
    uses_predicted_class=True,
)
BALANCED_ERROR = replace(
    ERROR,
    prepare_targets=_prepare_balanced_targets,
    compute_class_weights=compute_balancing_weights,
    rule="balanced",
)
F1 = replace(
    ERROR,
    prepare_targets=_prepare_f_score_targets,
    build_head=_build_f_score_head,
    options=(BETA,),
    rule="search",
    get_display=lambda loss_spec: ("1 − F", 1),
)
AUC = Cost(
    ("classify",),
    _prepare_class_targets,
    lambda count: build_values_head("outputs" if count == 1 else "probabilities", count),
    measures.compute_auc_loss,
    surrogate_loss="log-loss",
    compute_class_weights=compute_balancing_weights,
    lower_bound=0.0,
    get_display=lambda loss_spec: ("1 − AUC", 1),
)
