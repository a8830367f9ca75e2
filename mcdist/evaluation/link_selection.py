"""Chooses whether the mean of a non-negative target is sampled with a log link.

Under squared error, a flexible network overfits the few largest targets of a skewed distribution. A
deviance estimates the same mean, and allows for such targets.
"""

import numpy as np

from mcdist.data.grouping import index_groups
from mcdist.kernel import exact_math
from mcdist.kernel.algebra import average_in_order, compute_cross_product, solve_system
from mcdist.model.costs import LOG_LINK_COSTS
from mcdist.model.examples import Examples
from mcdist.model.statistics import compute_weighted_mean

_MAX_ROWS, _MAX_FEATURES = 4000, 96
_MIN_ROWS = 50
_ZERO_OFFSET = 0.1  # added before the logarithm if any target is zero, as a fraction of the mean
_MAX_ZERO_FRACTION = 0.05  # with more, few rows would carry the logarithm of a small mean
_MIN_IMPROVEMENT = 0.4  # in nats per row


def choose_deviance(train: Examples) -> str | None:
    """Return the name of the cost to sample in place of squared error, or None to keep that."""
    targets = train.targets
    if targets.shape[1] > 1 or len(train) < _MIN_ROWS or targets.min() < 0 or not np.ptp(targets):
        return None
    if np.count_nonzero(targets == 0) > _MAX_ZERO_FRACTION * len(train):
        return None
    sample = train.take_rows(slice(None, None, -(-len(train) // _MAX_ROWS)))
    return None if compare_log_scale(sample) < _MIN_IMPROVEMENT else get_deviance_name(targets)


def get_deviance_name(targets: np.ndarray) -> str:
    """Return the name of the cost with a log link that suits the non-negative `targets`."""
    return LOG_LINK_COSTS[bool(targets.min() <= 0)]


def compare_log_scale(examples: Examples) -> float:
    """Return the increase in out-of-fold log-likelihood per row from fitting log(target) linearly.

    The Jacobian makes the two scales comparable (Box and Cox 1964).
    """
    targets = examples.targets[:, 0] / (average_in_order(examples.targets[:, 0]) or 1.0)
    logs = exact_math.log(targets + _ZERO_OFFSET * (targets.min() == 0))
    units = np.arange(len(examples)) if examples.groups is None else index_groups(examples.groups)
    responses = np.column_stack([targets, logs])
    residuals = compute_out_of_fold_residuals(examples.inputs, responses, units % 2)
    variances = compute_weighted_mean(residuals * residuals, examples.weights) + 1e-12
    jacobian = compute_weighted_mean(logs, examples.weights)
    return float(exact_math.log(variances[0] / variances[1]) / 2 - jacobian)


def compute_out_of_fold_residuals(
    inputs: np.ndarray, targets: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Return the residuals of ridge regressions, each fitted without the rows of one of `folds`."""
    inputs, targets = inputs - average_in_order(inputs), targets - average_in_order(targets)
    inputs /= np.sqrt(average_in_order(inputs * inputs)) + 1e-30
    relevance = abs(compute_cross_product(inputs, targets[:, -1:]))[:, 0]
    inputs = inputs[:, np.argsort(-relevance, kind="stable")[:_MAX_FEATURES]]
    inputs, residuals = np.column_stack([inputs, np.ones(len(inputs))]), targets.copy()
    for fold in np.unique(folds):
        fitted, held_out = folds != fold, folds == fold
        gram = compute_cross_product(inputs[fitted], inputs[fitted])
        gram = gram + np.eye(inputs.shape[1]) * inputs.shape[1] / 4
        coefficients = solve_system(gram, compute_cross_product(inputs[fitted], targets[fitted]))
        residuals[held_out] -= compute_cross_product(inputs[held_out].T, coefficients)
    return residuals
