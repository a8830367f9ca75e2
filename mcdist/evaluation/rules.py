"""Fits the decision rule for a cost to predicted probabilities, preferably held-out ones."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mcdist.data.formatting import format_list, format_number
from mcdist.errors import InputError
from mcdist.evaluation.metrics import Predictions
from mcdist.evaluation.rescoring import Rescorer
from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.costs.definition import compute_balancing_weights
from mcdist.model.costs.matrix import MATRIX
from mcdist.model.costs.ranking import compute_label_metrics, describe_deviation
from mcdist.model.decision import Decision, compute_softmax
from mcdist.model.examples import Examples
from mcdist.model.objective import apply_link, evaluate_scores
from mcdist.model.predictor import Predictor

# Candidate offsets in log-odds: a coarse grid, then a fine grid around its best point.
_COARSE_GRID, _FINE_GRID = np.arange(-16, 17) / 2, np.arange(-8, 9) / 8
_SMOOTHING_KERNEL = np.array([1, 6, 15, 20, 15, 6, 1]) / 64  # narrower minima are noise
_PROBABILITY_WEIGHT = 0.75  # of a row's predicted probability in its soft label
_MAX_WORK = 2e9  # scores evaluated in one search
_GROUP_COUNT, _MIN_T_STATISTIC = (
    10,
    3.0,
)  # for an improvement to be significant


def fit_rule(
    loss_spec: LossSpec,
    calibrated: Decision,
    scores: np.ndarray,
    examples: Examples,
    train: Examples,
    fitted: np.ndarray | None = None,
) -> Decision:
    """Add a rule to `calibrated`, fitted to `scores` for `examples` and the classes of `train`.

    If `scores` are out-of-fold, `fitted` holds the ensemble's scores for the same rows. A threshold
    is then transferred by rank, since one chain's scale differs from the ensemble's.
    """
    cost, log_odds = get_cost_definition(loss_spec.cost), calibrated.compute_log_odds(scores)
    if cost.compares_one_hot:
        return replace(calibrated, rule="shares")
    if cost.rule == "expected cost":
        return replace(calibrated, rule="expected cost")
    offsets = np.zeros(loss_spec.output_count)
    if cost.rule == "balanced":
        offsets = _compute_balancing_offsets(loss_spec, train)
    elif cost.find_threshold:
        examples = _soften_labels(log_odds, examples)
        if fitted is not None:
            ranks = np.argsort(np.argsort(scores[:, 0], kind="stable"))
            log_odds = calibrated.compute_log_odds(np.sort(fitted, axis=0)[ranks])
        offsets -= cost.find_threshold(loss_spec, log_odds, examples)
    elif cost.rule == "search" and isinstance(loss_spec.cost, str):
        offsets = _fit_builtin_offsets(loss_spec, log_odds, examples, train)
    elif cost.rule == "search":
        offsets = _fit_custom_offsets(loss_spec, log_odds, examples, train)
    return replace(calibrated, rule="offsets", offsets=tuple(offsets.astype("f4").tolist()))


def _compute_balancing_offsets(loss_spec: LossSpec, train: Examples) -> np.ndarray:
    """Return the Bayes offsets for a uniform class prior; a class absent from `train` gets 0."""
    rarity = compute_balancing_weights(loss_spec, train)
    offsets = apply_link("log", rarity[:, None].astype("f4"))[:, 0].astype(float)
    return offsets[1:] - offsets[0] if loss_spec.class_count == 2 else offsets


def _soften_labels(log_odds: np.ndarray, examples: Examples) -> Examples:
    probabilities = compute_softmax(log_odds)[:, 1:]
    targets = (1 - _PROBABILITY_WEIGHT) * examples.targets + _PROBABILITY_WEIGHT * probabilities
    return replace(examples, targets=targets)


def _fit_builtin_offsets(
    loss_spec: LossSpec, log_odds: np.ndarray, examples: Examples, train: Examples
) -> np.ndarray:
    """Search one direction, toward a uniform prior, since an offset per class would overfit."""
    if loss_spec.class_count == 2:
        return _search_offsets(loss_spec, *_expand_soft_labels(log_odds, examples), [np.ones(1)])
    direction = _compute_balancing_offsets(loss_spec, train) / _COARSE_GRID[-1]
    return _search_offsets(loss_spec, log_odds, examples, [direction])


def _fit_custom_offsets(
    loss_spec: LossSpec, log_odds: np.ndarray, examples: Examples, train: Examples
) -> np.ndarray:
    """Search each class's offset. A cost of probabilities keeps them only if significant."""
    directions = list(np.eye(loss_spec.output_count))
    if loss_spec.class_count > 2:
        balancing = _compute_balancing_offsets(loss_spec, train) / _COARSE_GRID[-1]
        directions = [balancing, *directions, *directions]
    offsets = _search_offsets(loss_spec, log_odds, examples, directions)
    shifted = log_odds + offsets.astype("f4")
    cost = evaluate_scores(loss_spec, shifted, examples)
    if cost == evaluate_scores(loss_spec, shifted / 2, examples):  # it uses only the top class
        return offsets
    improvements = []
    for rows in np.array_split(np.arange(len(examples)), min(_GROUP_COUNT, len(examples))):
        with suppress(InputError):  # the cost may reject some subsets of rows
            before = evaluate_scores(loss_spec, log_odds[rows], examples.take_rows(rows))
            after = evaluate_scores(loss_spec, shifted[rows], examples.take_rows(rows))
            improvements.append(before - after)
    improvements = [value for value in improvements if math.isfinite(value)]
    if len(improvements) < 2:
        return np.zeros(loss_spec.output_count)
    margin = _MIN_T_STATISTIC * np.std(improvements) / np.sqrt(len(improvements) - 1)
    return offsets if np.mean(improvements) > margin else np.zeros(loss_spec.output_count)


def _search_offsets(
    loss_spec: LossSpec, log_odds: np.ndarray, examples: Examples, directions: list[np.ndarray]
) -> np.ndarray:
    """Minimise the smoothed cost by a grid search along each of `directions` in turn."""
    rescorer, offsets = Rescorer(loss_spec, log_odds, examples), np.zeros(loss_spec.output_count)
    affordable = max(1, int(_MAX_WORK / (len(_COARSE_GRID) + len(_FINE_GRID)) / log_odds.size))
    for direction in directions[:affordable]:
        for steps, kernel in ((_COARSE_GRID, np.ones(1)), (_FINE_GRID, _SMOOTHING_KERNEL)):
            candidates = offsets + steps[:, None] * direction
            costs = np.array([rescorer.compute_cost(candidate) for candidate in candidates])
            offsets = candidates[_find_smoothed_minimum(costs, kernel)]
    return offsets


def _expand_soft_labels(log_odds: np.ndarray, examples: Examples) -> tuple[np.ndarray, Examples]:
    """Return each row once per class, weighted by its soft label."""
    positive = _soften_labels(log_odds, examples).targets[:, 0]
    doubled = replace(examples, inputs=log_odds).take_rows(np.tile(np.arange(len(examples)), 2))
    labels = np.repeat([[0.0], [1.0]], len(examples), axis=0)
    weights = doubled.weights * np.concatenate([1 - positive, positive])
    return doubled.inputs, replace(doubled, targets=labels, weights=weights)


def _find_smoothed_minimum(costs: np.ndarray, kernel: np.ndarray) -> int:
    """Return the argmin of `costs` smoothed by `kernel`. Ties go to the middle: a zero step."""
    padded = np.pad(np.where(np.isfinite(costs), costs, np.inf), len(kernel) // 2, "edge")
    smoothed = (sliding_window_view(padded, len(kernel)) * kernel).sum(axis=1)
    return int(np.lexsort((abs(np.arange(len(costs)) - len(costs) // 2), smoothed))[0])


def compute_threshold(loss_spec: LossSpec, decision: Decision) -> float | None:
    """Return the threshold on the positive class's probability, or None if none is common."""
    if loss_spec.class_count != 2:
        return None
    if decision.rule != "expected cost":
        return (1 + math.tanh(decision.get_effective_offsets(loss_spec.output_count)[0] / -2)) / 2
    if not (regrets := loss_spec[MATRIX].regrets):
        return None
    false_positive, false_negative = regrets
    return false_positive / (false_positive + false_negative)


def describe_rule_deviation(model: Predictor, examples: Examples) -> str:
    """Return how a threshold rule deviates from --top or --precision on `examples`, or ""."""
    cost_inputs = Predictions.from_inputs(model, examples).cost_inputs
    return describe_deviation(model.loss_spec, compute_label_metrics(cost_inputs, examples))


def describe_rule(loss_spec: LossSpec, decision: Decision, labels: Sequence[Any]) -> str:
    threshold = compute_threshold(loss_spec, decision)
    if threshold is not None:
        return f"{labels[1]} if its probability is above {threshold:.3g}, else {labels[0]}"
    if decision.rule == "expected cost":
        names = format_list(loss_spec.cost_column_names)
        source = f", from the row's own {names}" if names else ""
        return f"the class with the least expected cost{source}"
    offsets = decision.get_effective_offsets(loss_spec.output_count)
    if not np.ptp(offsets):
        return "the likeliest class"
    factors = np.exp(offsets - offsets.min())
    order = np.argsort(-factors, kind="stable")
    text = format_list([f"{labels[k]} {format_number(factors[k], 3)}" for k in order], 10)
    return f"the class whose probability is highest after these factors: {text}"
