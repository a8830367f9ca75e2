"""Costs of flagging the top of a ranking: a threshold is fitted, and its labels are scored."""

import functools
from typing import Any

import numpy as np

from mcdist.errors import InputError
from mcdist.model.costs.definition import Cost, LossSpec
from mcdist.model.examples import Examples
from mcdist.options import Option, parse_fraction

PRECISION = Option(
    "precision", "The minimum fraction of correct positive predictions.", "P", parse_fraction
)
TOP = Option("top", "The fraction of the rows to flag.", "FRACTION", parse_fraction)

# A threshold that only just meets the precision on these rows has an optimistic bias.
_MARGIN = 0.75  # standard errors
_TOLERANCE = 1 - 1e-12  # for rounding in sums of weights
_NOTABLE_DEVIATION = 0.25  # of the flagged fraction from --top, relative
_PADDING = 16.0  # log-odds beyond all scores, to flag every row or none


def _accumulate_by_score(scores: np.ndarray, examples: Examples) -> tuple[np.ndarray, ...]:
    """Return the distinct `scores`, descending, and the cumulative total and positive weights."""
    order = np.argsort(-scores[:, 0], kind="stable")
    levels, weights = scores[order, 0], examples.weights[order]
    is_last_tie = np.append(levels[1:] != levels[:-1], True)
    flagged, true_positives = np.cumsum(weights), np.cumsum(weights * examples.targets[order, 0])
    return levels[is_last_tie], flagged[is_last_tie], true_positives[is_last_tie]


def _compute_threshold(levels: np.ndarray, count: int) -> float:
    """Return a threshold that exactly the first `count` of `levels` exceed, also in float32."""
    padded = np.concatenate([levels[:1] + _PADDING, levels, levels[-1:] - _PADDING])
    upper, lower = padded[count : count + 2].tolist()
    middle = float(np.float32((upper + lower) / 2))
    return middle if middle < upper else lower


def compute_label_metrics(scores: np.ndarray, examples: Examples) -> dict[str, float]:
    """Return the metrics of the predicted labels, which are positive where `scores` are above 0."""
    weights, labels = examples.weights, examples.targets[:, 0]
    flagged = weights * (scores[:, 0] > 0)
    true_positives, positives = (flagged * labels).sum(), (weights * labels).sum()
    return {
        "precision": true_positives / flagged.sum() if flagged.any() else np.nan,
        "recall": true_positives / positives if positives else np.nan,
        "flagged_share": flagged.sum() / weights.sum(),
    }


def _compute_recall_loss(loss_spec: LossSpec, scores: np.ndarray, examples: Examples) -> float:
    """Return 1 - recall. Flagging every row counts only if it meets the precision."""
    metrics = compute_label_metrics(scores, examples)
    if (scores > 0).all() and 0 < metrics["precision"] < loss_spec[PRECISION] * _TOLERANCE:
        return 1.0
    return 1 - metrics["recall"]


def _compute_precision_loss(loss_spec: LossSpec, scores: np.ndarray, examples: Examples) -> float:
    return 1 - float(np.nan_to_num(compute_label_metrics(scores, examples)["precision"]))


def _find_precise_threshold(
    loss_spec: LossSpec, scores: np.ndarray, examples: Examples, margin: float = _MARGIN
) -> float:
    """Return the lowest threshold that exceeds the precision by `margin` standard errors.

    If tied scores leave no such threshold, return the one that meets it most significantly.
    """
    levels, flagged, true_positives = _accumulate_by_score(scores, examples)
    precision, weights = loss_spec[PRECISION], examples.weights
    row_counts = flagged * weights.sum() / (weights * weights).sum()
    errors = np.sqrt(precision * (1 - precision) / row_counts)
    errors[-1] = 0  # flagging every row involves no selection
    is_precise = true_positives >= flagged * np.minimum(precision + margin * errors, 1) * _TOLERANCE
    if is_precise.any():
        return _compute_threshold(levels, int(np.flatnonzero(is_precise)[-1]) + 1)
    excess = (true_positives / flagged - precision) * np.sqrt(row_counts)
    return _compute_threshold(levels, int(excess.argmax()) + 1 if excess.max() >= 0 else 0)


def _find_top_threshold(loss_spec: LossSpec, scores: np.ndarray, examples: Examples) -> float:
    """Return the threshold whose flagged fraction is nearest to `top` by ratio, so never 0."""
    levels, flagged, _ = _accumulate_by_score(scores, examples)
    ratios = flagged / (loss_spec[TOP] * flagged[-1])
    if loss_spec[TOP] <= 0.5 and len(ratios) > 1:  # flagging every row would select nothing
        ratios = ratios[:-1]
    return _compute_threshold(levels, int(np.maximum(ratios, 1 / ratios).argmin()) + 1)


def describe_deviation(loss_spec: LossSpec, metrics: dict[str, float]) -> str:
    """Return how labels with these `metrics` deviate from --top or --precision, or ""."""
    fraction, precision = metrics["flagged_share"], metrics["precision"]
    if not fraction:
        return "no row is flagged"
    top, required = loss_spec[TOP], loss_spec[PRECISION]
    if top and abs(fraction / top - 1) > _NOTABLE_DEVIATION:
        return f"the rule flags {fraction:.1%} of the rows, for a --top of {top:g}"
    if required and precision < required * _TOLERANCE:
        return f"the precision is {precision:.1%}, below the --precision of {required:g}"
    return ""


def _check_binary(loss_spec: LossSpec) -> None:
    if loss_spec.class_count != 2:
        raise InputError(f"--cost {loss_spec.cost} needs two classes, not {loss_spec.class_count}")


def _define_ranking_cost(option: Option, label: str, **functions: Any) -> Cost:
    """Return a cost that requires `option`. `label` formats its value as a percentage."""
    return Cost(
        ("classify",),
        options=(option,),
        required_options=(option,),
        check_loss_spec=_check_binary,
        is_searchable=lambda loss_spec: False,
        lower_bound=0.0,
        rule="threshold",
        get_display=lambda loss_spec: (label.format(100 * loss_spec[option]), 1),
        **functions,
    )


RECALL_AT_PRECISION = _define_ranking_cost(
    PRECISION,
    "1 − recall at {:g}% precision",
    compute_from_scores=_compute_recall_loss,
    find_threshold=_find_precise_threshold,
    find_in_sample_threshold=functools.partial(_find_precise_threshold, margin=0.0),
)
PRECISION_AT_TOP = _define_ranking_cost(
    TOP,
    "1 − precision in the top {:g}%",
    compute_from_scores=_compute_precision_loss,
    find_threshold=_find_top_threshold,
    find_in_sample_threshold=_find_top_threshold,
)
