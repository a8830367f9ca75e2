"""Errors in the target's units, for a regression whose cost is in other units."""

import functools
import math

import numpy as np

from mcdist.evaluation.out_of_fold import OutOfFold
from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.examples import Examples
from mcdist.model.predictor import convert_to_predictions
from mcdist.model.statistics import compute_weighted_mean
from mcdist.serialization import finite_or_none


def needs_target_errors(loss_spec: LossSpec) -> bool:
    """Return whether the cost is squared error or a deviance. Robust costs have the units."""
    cost = get_cost_definition(loss_spec.cost)
    return bool(cost.likelihood) and not (cost.is_robust or loss_spec.class_count)


def compute_target_errors(
    loss_spec: LossSpec,
    scores: np.ndarray,
    examples: Examples,
    out_of_fold: OutOfFold | None = None,
) -> dict[str, float | None]:
    """Return "mae" and "rmse" of `scores`, over all targets.

    With `out_of_fold`, whose rows `examples` must be, they are the estimates for new rows.
    """

    @np.errstate(all="ignore")
    def compute_mean_loss(loss: np.ufunc, scores: np.ndarray) -> float:
        predictions = convert_to_predictions(loss_spec, scores, examples.cost_values)
        means = compute_weighted_mean(loss(examples.targets - predictions), examples.weights)
        return sum(means.tolist()) / len(means)

    mae, mse = (
        out_of_fold.estimate_cost(compute_loss, scores) if out_of_fold else compute_loss(scores)
        for compute_loss in (
            functools.partial(compute_mean_loss, loss) for loss in (np.abs, np.square)
        )
    )
    return {"mae": finite_or_none(mae), "rmse": finite_or_none(math.sqrt(mse))}
