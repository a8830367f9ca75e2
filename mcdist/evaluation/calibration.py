"""Platt scaling for outputs that are not log-odds, such as those trained on the error rate."""

import numpy as np

from mcdist.evaluation.rescoring import Rescorer
from mcdist.model.costs import LossSpec, sum_class_weights
from mcdist.model.decision import Decision, compute_softmax
from mcdist.model.examples import Examples

MAX_CALIBRATION_ROWS = 20_000
_MAX_ROUNDS = 60
_MIN_HELD_OUT_ROWS = 50


def fit_logit_scale(outputs: np.ndarray, held_out: Examples) -> float:
    """Return the scale for the log-odds `outputs`, or 1 if `held_out` has too few rows."""
    if len(held_out) < _MIN_HELD_OUT_ROWS:
        return 1.0
    return fit_calibration(outputs, held_out, fits_shifts=False).logit_scale


def fit_calibration(outputs: np.ndarray, examples: Examples, fits_shifts: bool) -> Decision:
    """Return the logit scale, and with `fits_shifts` the shifts, that minimise log loss.

    `outputs` has shape (rows, outputs). As in Platt's method, a penalty of about one row keeps the
    scale finite on separable data.
    """
    outputs = outputs[:MAX_CALIBRATION_ROWS].astype("f4")
    examples = examples.take_rows(slice(MAX_CALIBRATION_ROWS))
    width = outputs.shape[1]
    loss_spec = LossSpec("log-loss", max(2, width))
    centred = outputs - outputs.mean(axis=1, keepdims=True) if width > 1 else outputs
    magnitude = float(np.abs(centred).mean(dtype=float))
    magnitude = magnitude if 1e-30 < magnitude < 1e30 else 1.0
    scaled = outputs / np.float32(magnitude)
    rescorer = Rescorer(loss_spec, scaled, examples)
    frequencies = (sum_class_weights(loss_spec, examples) / examples.weights.sum())[-width:]
    # Scaling about the mean output nearly preserves the predicted class frequencies.
    pivot = scaled.mean(axis=0, dtype=float) * fits_shifts

    def compute_loss(scale: float, shift: np.ndarray) -> float:
        return rescorer.compute_cost(shift - scale * pivot, scale) + scale / (len(examples) + 2)

    def compute_newton_step(scale: float, shift: np.ndarray) -> np.ndarray:
        probabilities = compute_softmax(((scaled - pivot) * scale + shift).astype("f4"))[:, -width:]
        gradient = frequencies - np.average(probabilities, 0, examples.weights)
        curvature = np.average(probabilities * (1 - probabilities), 0, examples.weights)
        return (gradient / (curvature + 1 / len(examples))).clip(-2, 2)

    scale, shift, factor = 2.0, np.zeros(width), 4.0
    lowest = compute_loss(scale, shift)
    for _ in range(_MAX_ROUNDS):  # a pattern search; the loss is convex
        moves = [(scale * factor, shift), (scale / factor, shift)]
        if fits_shifts:
            step = compute_newton_step(scale, shift)
            moves += [(scale, shift + step), (scale, shift + step / 3)]
        costs = [compute_loss(*move) for move in moves]
        if min(costs) < lowest - 1e-7:
            lowest, (scale, shift) = min(costs), moves[int(np.argmin(costs))]
        elif (factor := float(np.sqrt(factor))) <= 1.02:
            break
    added = tuple((shift - scale * pivot).astype("f4").tolist()) if fits_shifts else ()
    return Decision(float(np.float32(scale / magnitude)), added)
