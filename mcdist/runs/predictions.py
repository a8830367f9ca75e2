"""The columns that `predict` prints."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.data.preprocessing.encoder import Encoding, PredictionRows
from mcdist.errors import InputError
from mcdist.model.predictor import Predictor
from mcdist.options import parse_fraction

OutputColumns = dict[str, np.ndarray]


@dataclass(frozen=True)
class PredictionOptions:
    """The columns to add to the prediction."""

    probabilities: bool = False
    scores: bool = False
    spread: bool = False
    path: bool = False
    interval: Any = None  # the probability that a new row's target lies between `low` and `high`

    def check_supported(self, model: Predictor) -> None:
        class_count, has_interval = model.loss_spec.class_count, self.interval is not None
        is_regression_ensemble = not class_count and len(model.nodes[0].members) > 1
        for is_requested, is_supported, message in [
            (self.probabilities, class_count, "--probabilities needs a run with classes"),
            (self.scores, class_count, "--scores needs a run with classes"),
            (self.spread, is_regression_ensemble, "--spread needs a regression with --vote"),
            (self.path, model.splits, "--path needs a cascade"),
            (has_interval, not class_count, "--interval is for regression: use --probabilities"),
            (
                has_interval,
                model.interval_model is not None,
                "--interval needs estimates of the target for held-out rows, "
                "and this run has none: train with --method mcmc, or with --validation, "
                "or resume it if --time stopped it early",
            ),
        ]:
            if is_requested and not is_supported:
                raise InputError(message)
        if has_interval:
            parse_fraction("interval", self.interval)


def compute_finite_scores(model: Predictor, inputs: np.ndarray) -> np.ndarray:
    scores = model.compute_scores(inputs)
    if not np.isfinite(scores).all():
        row = int(np.isfinite(scores).all(axis=1).argmin()) + 1
        raise InputError(f"the network's output is not finite for row {row} of the table")
    return scores


def compute_prediction_columns(
    model: Predictor, encoding: Encoding, rows: PredictionRows, options: PredictionOptions
) -> OutputColumns:
    inputs, cost_values = rows.inputs, rows.cost_values
    scores, labels = compute_finite_scores(model, inputs), encoding.classes
    if not labels:
        suffixes = ["", *(f"_{name}" for name in encoding.target_names[1:])]
        predictions = model.predict_values(scores, cost_values)
        columns = _name_columns("prediction", suffixes, predictions)
        if options.spread:
            columns |= _name_columns(
                "spread", suffixes, model.compute_member_std(inputs, cost_values)
            )
        if options.interval is not None:
            level = float(options.interval)
            low, high = model.compute_interval(inputs, predictions, level, rows.extrapolation)
            columns |= _name_columns("low", suffixes, low) | _name_columns("high", suffixes, high)
        return columns
    predicted, suffixes = (
        model.predict_classes(scores, cost_values),
        [f"_{label}" for label in labels],
    )
    has_one_type = len(set(map(type, labels))) == 1
    columns = {"prediction": np.array(labels, None if has_one_type else object)[predicted]}
    if options.probabilities:
        columns |= _name_columns("probability", suffixes, model.compute_probabilities(scores))
    if options.scores:
        display_scores = model.compute_display_scores(scores, cost_values)
        columns |= _name_columns("score", suffixes[-scores.shape[1] :], display_scores)
    return columns | ({"path": _format_paths(model, inputs, predicted)} if options.path else {})


def _name_columns(prefix: str, suffixes: list[str], table: np.ndarray) -> OutputColumns:
    return {prefix + suffix: column for suffix, column in zip(suffixes, table.T, strict=True)}


def _format_paths(model: Predictor, inputs: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return each row's path to its `predicted` class: node, side and probability."""
    steps: list[list[str]] = [[] for _ in predicted]
    for index, split in enumerate(model.splits):
        sides = split.get_sides(model.loss_spec.class_count)[predicted]
        rows = np.flatnonzero(sides >= 0)
        right = (1 + np.tanh(model.compute_node_log_odds(inputs[rows], index)[:, 0] / 2)) / 2
        for row, probability in zip(rows, right, strict=True):
            side, probability = ("right", probability) if sides[row] else ("left", 1 - probability)
            steps[row].append(f"node{index + 1} {side} {probability:.2f}")
    return np.array([" > ".join(row_steps) for row_steps in steps], object)
