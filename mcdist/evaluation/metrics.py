"""Standard classification and regression metrics, computed from the cost definitions."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcdist.evaluation.bootstrap import NON_NEGATIVE, UNIT_RANGE, Bootstrap, ConfidenceInterval
from mcdist.model.costs import (
    CLASSIFICATION_METRICS,
    DEFAULT_COSTS,
    REGRESSION_METRICS,
    LossSpec,
    get_cost_definition,
)
from mcdist.model.decision import select_top_class
from mcdist.model.examples import Examples
from mcdist.model.objective import evaluate_scores
from mcdist.model.predictor import Predictor, convert_to_predictions

_RESAMPLE_COUNT = 200
_METRIC_RANGES = (
    dict.fromkeys((*CLASSIFICATION_METRICS, "precision", "recall", "flagged_share"), UNIT_RANGE)
    | dict.fromkeys((*REGRESSION_METRICS, "rmse", "log_loss"), NON_NEGATIVE)
    | {"r2": (-np.inf, 1.0)}
)


@dataclass(frozen=True)
class Predictions:
    """A model's scores for `examples`, from which any subset's metrics can be computed."""

    loss_spec: LossSpec
    examples: Examples
    cost_inputs: np.ndarray  # (rows, outputs); for classes, the highest gives the predicted class
    log_odds: np.ndarray  # for classification

    @classmethod
    def from_scores(cls, model: Predictor, examples: Examples, scores: np.ndarray) -> Self:
        decision, loss_spec = model.decision, model.loss_spec
        cost_inputs = decision.compute_cost_inputs(loss_spec, scores, examples.cost_values)
        return cls(loss_spec, examples, cost_inputs, decision.compute_log_odds(scores))

    @classmethod
    def from_inputs(cls, model: Predictor, examples: Examples) -> Self:
        return cls.from_scores(model, examples, model.compute_scores(examples.inputs))

    @functools.cached_property
    def predicted_classes(self) -> np.ndarray:
        return select_top_class(self.cost_inputs)

    def compute_metrics(self) -> dict[str, float]:
        return self._compute_metrics(np.arange(len(self.examples)), self.examples)

    def compute_intervals(self, ordered: bool) -> dict[str, ConfidenceInterval]:
        bootstrap = Bootstrap.from_loss_spec(self.loss_spec, self.examples, ordered)
        has_classes = bool(self.loss_spec.class_count)
        bootstrap = replace(
            bootstrap, adds_pseudo_errors=has_classes, resample_count=_RESAMPLE_COUNT
        )
        return bootstrap.compute_intervals(self._compute_metrics, _METRIC_RANGES)

    def compute_confusion_matrix(self) -> np.ndarray:
        """Return row counts, indexed by [true class, predicted class]."""
        count = self.loss_spec.class_count
        pairs = self.examples.targets[:, 0].astype(int) * count + self.predicted_classes
        return np.bincount(pairs, minlength=count * count).reshape(count, count)

    @functools.cached_property
    def _row_terms(self) -> np.ndarray:
        loss_spec, sequential = self.loss_spec, get_cost_definition(self.loss_spec.cost).sequential
        assert sequential
        values = convert_to_predictions(loss_spec, self.cost_inputs)
        return sequential.compute_row_terms(loss_spec, values, self.examples)

    def _compute_metrics(self, rows: np.ndarray, examples: Examples) -> dict[str, float]:
        loss_spec = self.loss_spec
        if sequential := get_cost_definition(loss_spec.cost).sequential:
            return sequential.compute_metrics(loss_spec, self._row_terms[rows], examples.weights)
        if compute_metrics := get_cost_definition(loss_spec.cost).compute_metrics:
            values = convert_to_predictions(loss_spec, self.cost_inputs[rows])
            return compute_metrics(loss_spec, values, examples)
        if loss_spec.class_count:
            return self._compute_class_metrics(rows, examples)
        return _compute_regression_metrics(loss_spec, self.cost_inputs[rows], examples)

    def _compute_class_metrics(self, rows: np.ndarray, examples: Examples) -> dict[str, float]:
        loss_spec, costs, metrics = self.loss_spec, {}, {}
        for metric, (name, is_complement) in CLASSIFICATION_METRICS.items():
            if name not in costs:
                costs[name] = self._compute_class_cost(name, rows, examples)
            metrics[metric] = 1 - costs[name] if is_complement else costs[name]
        if loss_spec.class_count == 2:
            predicted = examples.weights * self.predicted_classes[rows]
            actual = examples.weights * examples.targets[:, 0]
            true_positives = (predicted * examples.targets[:, 0]).sum()
            metrics["precision"] = true_positives / predicted.sum() if predicted.any() else np.nan
            metrics["recall"] = true_positives / actual.sum() if actual.any() else np.nan
        return metrics

    def _compute_class_cost(self, name: str, rows: np.ndarray, examples: Examples) -> float:
        cost = get_cost_definition(name)
        if cost.uses_predicted_class:
            return _compute_named_cost(name, self.loss_spec, self.cost_inputs[rows], examples)
        if not cost.outputs_log_odds and not np.ptp(examples.targets):
            return np.nan  # a cost of ranks needs rows of two classes
        return _compute_named_cost(name, self.loss_spec, self.log_odds[rows], examples)


def _compute_named_cost(
    name: str, loss_spec: LossSpec, scores: np.ndarray, examples: Examples
) -> float:
    return evaluate_scores(replace(loss_spec, cost=name, options={}), scores, examples)


def _compute_regression_metrics(
    loss_spec: LossSpec, scores: np.ndarray, examples: Examples
) -> dict[str, float]:
    if get_cost_definition(loss_spec.cost).link:
        predictions = convert_to_predictions(loss_spec, scores, examples.cost_values)
        loss_spec = replace(loss_spec, cost=DEFAULT_COSTS["regress"], options={})  # has no link
        scores = loss_spec.standardize_targets(predictions)
    metrics = {
        metric: _compute_named_cost(name, loss_spec, scores, examples)
        for metric, name in REGRESSION_METRICS.items()
    }
    centred = examples.targets - np.average(examples.targets, 0, examples.weights)
    variance = np.average(centred * centred, 0, examples.weights).mean()
    explained = 1 - metrics["mse"] / variance if variance else np.nan
    return metrics | {"rmse": np.sqrt(metrics["mse"]), "r2": explained}
