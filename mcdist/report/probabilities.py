"""Charts of a classifier's probabilities: calibration, and the effect of the threshold."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mcdist.errors import InputError
from mcdist.evaluation.metrics import Predictions
from mcdist.evaluation.rules import compute_threshold
from mcdist.model.costs import get_cost_definition, get_cost_display
from mcdist.model.decision import Decision
from mcdist.model.objective import evaluate_score_tables, evaluate_scores
from mcdist.report.charts import Chart

_MAX_BINS, _MIN_BIN_ROWS = 10, 25
_THRESHOLDS = np.concatenate([[0.001, 0.002, 0.005], np.arange(1, 100) / 100, [0.995, 0.999]])
_UNIT_INTERVAL = np.array([0.0, 1.0])


def plot_calibration(predictions: Predictions, labels: Sequence[Any]) -> Chart:
    """Plot the reliability of the positive class, or else of each row's most probable class."""
    probabilities = Decision().compute_probabilities(predictions.log_odds)
    examples = predictions.examples
    is_binary = len(labels) == 2
    classes = np.ones(len(examples), int) if is_binary else probabilities.argmax(axis=1)
    predicted = probabilities[np.arange(len(examples)), classes]
    is_correct = examples.targets[:, 0] == classes
    bin_count = min(_MAX_BINS, max(1, len(examples) // _MIN_BIN_ROWS))
    bins = np.array_split(np.argsort(predicted, kind="stable"), bin_count)
    weights = [examples.weights[rows] / examples.weights[rows].sum() for rows in bins]
    means = np.array([w @ predicted[rows] for rows, w in zip(bins, weights, strict=True)])
    rates = np.array([w @ is_correct[rows] for rows, w in zip(bins, weights, strict=True)])
    lows, highs = _compute_wilson_interval(rates, np.array([1 / (w @ w) for w in weights]))
    ends = np.array([min(means.min(), lows.min()), max(means.max(), highs.max())])
    class_name = labels[1] if is_binary else "the likeliest class"
    chart = Chart.from_values((f"probability of {class_name}", ends), ("observed frequency", ends))
    chart.add_line(ends, ends, "reference").add_stems(means, lows, highs, "whiskers")
    chart.add_dots(means, rates, "marks")
    return chart.add_legend(whiskers="groups of rows, with 95% intervals", reference="perfect")


def _compute_wilson_interval(
    rates: np.ndarray, row_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    correction = 1.96**2 / row_counts
    centre = (rates + correction / 2) / (1 + correction)
    half_width = np.sqrt(correction * rates * (1 - rates) + correction**2 / 4) / (1 + correction)
    return centre - half_width, centre + half_width


def plot_thresholds(predictions: Predictions, decision: Decision, labels: Sequence[Any]) -> Chart:
    """Plot the cost by threshold, or precision and recall if the cost ignores the threshold."""
    loss_spec, cost = predictions.loss_spec, get_cost_definition(predictions.loss_spec.cost)
    x_data, chart = (f"threshold on the probability of {labels[1]}", _UNIT_INTERVAL), None
    if cost.uses_predicted_class or cost.rule == "search":
        with suppress(InputError):  # the custom cost function is not loaded
            chart = _plot_costs(predictions, x_data)
    chart = chart or _plot_precision_recall(predictions, x_data)
    if (threshold := compute_threshold(loss_spec, decision)) is not None:
        return chart.add_vertical_line(threshold).add_legend(reference="the rule's threshold")
    return chart


def _plot_costs(predictions: Predictions, x_data: tuple[str, np.ndarray]) -> Chart:
    loss_spec, examples = predictions.loss_spec, predictions.examples
    label, factor = get_cost_display(loss_spec)
    logits = np.log(_THRESHOLDS / (1 - _THRESHOLDS)).astype("f4")
    tables = (predictions.log_odds - logit for logit in logits)
    costs = evaluate_score_tables(loss_spec, tables, examples)
    rule_cost = evaluate_scores(loss_spec, predictions.cost_inputs, examples)
    chart = Chart.from_values(x_data, (label, factor * np.array([*costs, rule_cost])))
    chart.add_line(_THRESHOLDS, factor * np.array(costs))
    chart.add_legend(line="one threshold for all rows")
    if loss_spec.cost_column_names:
        chart.add_line(_UNIT_INTERVAL, np.full(2, factor * rule_cost), "secondary")
        chart.add_legend(secondary="the rule")
    return chart


def _plot_precision_recall(predictions: Predictions, x_data: tuple[str, np.ndarray]) -> Chart:
    probabilities = Decision().compute_probabilities(predictions.log_odds)[:, 1]
    examples = predictions.examples
    positive = examples.weights * examples.targets[:, 0]
    flagged = np.array([examples.weights @ (probabilities > level) for level in _THRESHOLDS])
    true_positives = np.array([positive @ (probabilities > level) for level in _THRESHOLDS])
    chart = Chart.from_values(x_data, ("fraction", _UNIT_INTERVAL))
    if flagged.any():
        chart.add_line(_THRESHOLDS[flagged > 0], true_positives[flagged > 0] / flagged[flagged > 0])
    if positive.any():
        chart.add_line(_THRESHOLDS, true_positives / positive.sum(), "secondary")
    return chart.add_legend(line="precision", secondary="recall")
