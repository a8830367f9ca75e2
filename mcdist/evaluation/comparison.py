"""Compares a model with its baselines on the same held-out rows, with confidence intervals."""

from typing import Any

import numpy as np

from mcdist.evaluation.bootstrap import Bootstrap, get_cost_range
from mcdist.evaluation.resampled_cost import bind_costs
from mcdist.evaluation.target_errors import compute_target_errors, needs_target_errors
from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.costs.ranking import compute_label_metrics, describe_deviation
from mcdist.model.examples import Examples
from mcdist.model.objective import evaluate_score_tables
from mcdist.model.predictor import convert_to_predictions
from mcdist.serialization import finite_or_none

MODEL = "model"


def compare_with_baselines(
    loss_spec: LossSpec,
    cost_inputs: dict[str, np.ndarray],
    examples: Examples,
    ordered: bool,
    split: str,
) -> dict[str, Any]:
    """Return the summary fields of `split`, from the `cost_inputs` of MODEL and each baseline."""
    bound_costs = bind_costs(loss_spec, list(cost_inputs.values()), examples)

    def compute_costs(rows: np.ndarray, resample: Examples) -> dict[str, float]:
        return _add_differences(dict(zip(cost_inputs, bound_costs(rows, resample), strict=True)))

    # Use the kernel's arithmetic, from which the resampled costs may differ by rounding.
    costs = evaluate_score_tables(loss_spec, cost_inputs.values(), examples)
    values = _add_differences(dict(zip(cost_inputs, costs, strict=True)))
    bootstrap = Bootstrap.from_loss_spec(loss_spec, examples, ordered)
    ranges = dict.fromkeys(cost_inputs, get_cost_range(loss_spec))
    intervals = bootstrap.compute_intervals(compute_costs, ranges)

    def make_fields(name: str, key: str, prefix: str) -> dict[str, float | None]:
        low, high = intervals[name]
        return {key: finite_or_none(values[name]), f"{prefix}_low": low, f"{prefix}_high": high}

    difference = f"{split}_difference"
    baselines = {
        name: make_fields(name, split, split)
        | make_fields(f"{name} difference", difference, difference)
        for name in cost_inputs
        if name != MODEL
    }
    fields: dict[str, Any] = make_fields(MODEL, f"{split}_cost", split) | {"baselines": baselines}
    if needs_target_errors(loss_spec):
        fields[f"{split}_errors"] = {
            name: compute_target_errors(loss_spec, scores, examples)
            for name, scores in cost_inputs.items()
        }
    cost = get_cost_definition(loss_spec.cost)
    for name, scores in cost_inputs.items():
        if cost.find_threshold:
            metrics = compute_label_metrics(scores, examples)
            if name == MODEL:
                fields[f"{split}_deviation"] = describe_deviation(loss_spec, metrics)
        elif cost.compute_metrics:
            predictions = convert_to_predictions(loss_spec, scores)
            metrics = cost.compute_metrics(loss_spec, predictions, examples)
        else:
            break
        finite_metrics = {key: finite_or_none(value) for key, value in metrics.items()}
        fields.setdefault(f"{split}_metrics", {})[name] = finite_metrics
    return fields


def _add_differences(costs: dict[str, float]) -> dict[str, float]:
    baselines = (name for name in costs if name != MODEL)
    return costs | {f"{name} difference": costs[MODEL] - costs[name] for name in baselines}


def merge_comparison(summary: dict[str, Any], comparison: dict[str, Any]) -> dict[str, Any]:
    """Return `summary` updated with `comparison`, merging the fields of each baseline."""
    baselines = dict(summary.get("baselines", {}))
    for name, fields in comparison.get("baselines", {}).items():
        baselines[name] = baselines.get(name, {}) | fields
    return summary | comparison | ({"baselines": baselines} if baselines else {})
