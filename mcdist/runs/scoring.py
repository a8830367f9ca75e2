"""The result of `evaluate`: a model's metrics on a table, under any compatible cost."""

from dataclasses import replace
from typing import Any

import numpy as np

from mcdist.config import TrainConfig, describe_misplaced_option
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.errors import InputError
from mcdist.evaluation.bootstrap import Bootstrap, get_cost_range
from mcdist.evaluation.metrics import Predictions
from mcdist.evaluation.resampled_cost import bind_costs
from mcdist.methods.method import Request
from mcdist.model.costs import (
    COSTS,
    Cost,
    LossSpec,
    get_cost_definition,
    get_function_name,
    get_target_link,
)
from mcdist.model.examples import Examples
from mcdist.model.links import INVERSE_LINKS
from mcdist.model.loss_spec import EXPOSURE
from mcdist.model.objective import evaluate_scores
from mcdist.model.predictor import Predictor, convert_to_scores
from mcdist.runs.cost_options import CostOptions
from mcdist.runs.functions import resolve_function
from mcdist.runs.predictions import compute_finite_scores
from mcdist.runs.setup import Architecture
from mcdist.serialization import finite_or_none
from mcdist.summary import SummaryJson


def resolve_evaluation_loss(
    architecture: Architecture, cost: Any, options: dict[str, Any]
) -> tuple[LossSpec, Encoding]:
    """Return the loss of `cost` and `options`, and an encoding for the table to evaluate.

    The encoding reads the model's cost columns, followed by those of the returned loss.
    """
    trained, encoding = architecture.loss_spec, architecture.encoding
    cost = resolve_function("--cost", cost, COSTS) or trained.cost
    overrides = TrainConfig(**options).owned_options
    for name in overrides.keys() - {option.name for option in get_cost_definition(cost).options}:
        raise InputError(describe_misplaced_option(name))
    if not _can_convert(get_cost_definition(trained.cost), get_cost_definition(cost)):
        trained_name, name = get_function_name(trained.cost), get_function_name(cost)
        raise InputError(f"a model for {trained_name} cannot be scored by {name}")
    is_same = cost == trained.cost or not (isinstance(cost, str) or isinstance(trained.cost, str))
    if is_same and not overrides:
        names = trained.cost_column_names * 2
        return replace(trained, cost=cost), replace(encoding, cost_column_names=names)
    if EXPOSURE.name in overrides:
        raise InputError("--exposure is fixed by training, and is part of the predictions")
    inherited = {name: value for name, value in trained.options.items() if is_same}
    cost_options = CostOptions.from_request(Request(inherited | overrides, cost))
    names = cost_options.cost_column_names
    loss_spec = cost_options.build_loss_spec(cost, replace(encoding, cost_column_names=names))
    if get_target_link(cost) and not get_target_link(trained.cost):
        loss_spec = replace(loss_spec, target_mean=(0.0,) * loss_spec.output_count)
    return loss_spec, replace(encoding, cost_column_names=trained.cost_column_names + names)


def _can_convert(trained: Cost, scoring: Cost) -> bool:
    """Return whether the predictions of a model for `trained` are arguments of `scoring`."""
    both_estimate = trained.estimates_target and scoring.estimates_target
    return trained.link == scoring.link or (both_estimate and scoring.link in INVERSE_LINKS)


def evaluate_model(
    model: Predictor, architecture: Architecture, loss_spec: LossSpec, examples: Examples
) -> SummaryJson:
    """Return the metrics on `examples`, encoded as `resolve_evaluation_loss` specifies."""
    trained = model.loss_spec
    model_rows = loss_rows = examples
    if examples.cost_values is not None:
        halves = np.hsplit(examples.cost_values, [len(trained.cost_column_names)])
        model_rows, loss_rows = (replace(examples, cost_values=values) for values in halves)
    scores, cost_values = compute_finite_scores(model, examples.inputs), model_rows.cost_values
    cost_inputs = model.decision.compute_cost_inputs_for(loss_spec, trained, scores, cost_values)
    has_link = get_target_link(loss_spec.cost) or get_target_link(trained.cost)
    if has_link and loss_spec.cost != trained.cost:
        values = model.predict_values(scores, cost_values)
        cost_inputs = convert_to_scores(loss_spec, values, loss_rows.cost_values)
    elif not loss_spec.class_count:
        model = replace(model, loss_spec=loss_spec)
    predictions = Predictions.from_scores(model, model_rows, scores)
    find_threshold = get_cost_definition(loss_spec.cost).find_in_sample_threshold
    is_same = (loss_spec.cost, loss_spec.options) == (model.loss_spec.cost, model.loss_spec.options)
    if find_threshold and not is_same:
        cost_inputs = cost_inputs - np.float32(find_threshold(loss_spec, cost_inputs, loss_rows))
    compute_costs = bind_costs(loss_spec, [cost_inputs], loss_rows)

    value, ordered = evaluate_scores(loss_spec, cost_inputs, loss_rows), architecture.ordered
    bootstrap = Bootstrap.from_loss_spec(loss_spec, loss_rows, ordered)
    intervals = bootstrap.compute_intervals(
        lambda rows, drawn: {"cost": compute_costs(rows, drawn)[0]},
        {"cost": get_cost_range(loss_spec)},
    )
    summary: SummaryJson = {
        "cost": finite_or_none(value),
        "cost_name": get_function_name(loss_spec.cost),
        "rows": len(examples),
    }
    for name, metric in predictions.compute_metrics().items():
        summary[name] = finite_or_none(metric)
    summary["intervals"] = intervals | predictions.compute_intervals(ordered)
    if loss_spec.class_count:
        summary["classes"] = list(architecture.encoding.classes)
        summary["confusion"] = predictions.compute_confusion_matrix().tolist()
    return summary
