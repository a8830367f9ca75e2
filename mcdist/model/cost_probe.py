"""Infers from a custom regression cost's values which units its predictions have."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mcdist.errors import InputError
from mcdist.model.costs import LossSpec
from mcdist.model.examples import Examples
from mcdist.model.objective import evaluate_scores
from mcdist.model.statistics import compute_clipped_moments

_MAX_PROBE_ROWS = 512
_MAX_ITERATIONS = 60
_FIRST_STEP, _LAST_STEP = 0.25, 1e-3
_SLOPE_EXPONENTS = range(-40, 6)  # powers of two, times the standard deviation of the targets


def take_probe_rows(examples: Examples) -> Examples:
    """Return at most `_MAX_PROBE_ROWS` evenly spaced rows of `examples`."""
    return examples.take_rows(slice(None, None, -(-len(examples) // _MAX_PROBE_ROWS)))


def minimize_functions(
    compute_losses: Callable[[np.ndarray], np.ndarray], start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise independent functions by pattern search, and return the points and the losses.

    `start` has shape (functions, coordinates). `compute_losses` maps such an array to one loss per
    function, with infinity where it is undefined.
    """
    points, losses = start.astype(float), compute_losses(start)
    steps = np.full(len(points), _FIRST_STEP)
    for _ in range(_MAX_ITERATIONS):
        if (steps < _LAST_STEP).all():
            break
        previous = losses
        for direction in np.vstack([np.eye(start.shape[1]), -np.eye(start.shape[1])]):
            proposals = points + steps[:, None] * direction
            proposed = compute_losses(proposals)
            is_lower = proposed < losses
            points[is_lower], losses = proposals[is_lower], np.where(is_lower, proposed, losses)
        steps *= np.where(previous > losses + 1e-9 * abs(losses.clip(-1e300, 1e300)), 2.0, 0.25)
    return points, losses


def fit_output_units(
    loss_spec: LossSpec, examples: Examples
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the centre and scale of the best predictions, if they are not in the targets' units.

    A cost may apply a link to its predictions, such as a Poisson loss of the log mean. The centre
    is then its best constant, and the scale is its best slope along the standardised targets. The
    result is None if the targets themselves do as well, or if no constant is best.
    """
    rows = take_probe_rows(examples)
    mean, std = compute_clipped_moments(rows.targets, 0.0)
    standardized = (rows.targets - mean) / std

    def compute_cost(center: np.ndarray, slope: np.ndarray) -> float:
        shifted = replace(loss_spec, target_mean=tuple(center), target_scale=tuple(slope))
        with suppress(InputError), np.errstate(all="ignore"):  # it need not accept every probe
            cost = evaluate_scores(shifted, standardized, rows)
            return cost if np.isfinite(cost) else np.inf
        return np.inf

    exact = compute_cost(mean, std)
    nearby = [compute_cost(mean + shift * std, std) for shift in (-1, 1)]
    if exact < np.inf and exact <= min(*nearby, compute_cost(mean, 0 * std)):
        return None

    start = min(0 * mean, mean, key=lambda center: compute_cost(center, 0 * std))
    (center,), (constant,) = minimize_functions(
        lambda centers: np.array([compute_cost(centers[0], 0 * std)]), start[None]
    )
    distance = 1 + abs(center) + std
    if not all(constant < compute_cost(center + sign * distance, 0 * std) for sign in (-1, 1)):
        return None
    slopes = [sign * np.ldexp(std, exponent) for exponent in _SLOPE_EXPONENTS for sign in (1, -1)]
    costs = [compute_cost(center, slope) for slope in slopes]
    if not min(costs) < min(constant, exact):
        return None
    return center, abs(slopes[int(np.argmin(costs))])
