"""Fits the linear baseline's coefficients. No model depends on them, so BLAS is allowed."""

import numpy as np

from mcdist.data.preprocessing.outlier_detection import clip_outliers
from mcdist.model.cost_probe import fit_output_units
from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.costs.definition import convert_one_hot_to_scores
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.deviance import DevianceLikelihood

_SCORING_ITERATIONS = 6
_RIDGE = 1e-9  # on standardised columns; only to regularise collinear ones


def fit_least_squares(loss_spec: LossSpec, train: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Return the bias and coefficients fitted to `train`, with one-hot targets for classes."""
    cost = get_cost_definition(loss_spec.cost)
    likelihood = not loss_spec.class_count and cost.likelihood and cost.likelihood(loss_spec)
    if loss_spec.class_count:
        one_hot = train.targets == np.arange(loss_spec.class_count)
        targets = convert_one_hot_to_scores(one_hot.astype(float))
    elif isinstance(likelihood, DevianceLikelihood):
        return _fit_log_linear(likelihood, train)
    elif cost.link:
        targets = train.targets / (train.targets.std() or 1.0)
    elif has_custom_link(loss_spec, train):  # its output units are those of standardised targets
        targets = (train.targets - train.targets.mean(axis=0)) / train.targets.std(axis=0)
    elif cost.is_robust:
        targets = loss_spec.standardize_targets(clip_outliers(train.targets))
    else:
        targets = loss_spec.standardize_targets(train.targets)
    return _solve_weighted(train.inputs, targets, train.weights)


def has_custom_link(loss_spec: LossSpec, train: Examples) -> bool:
    return not isinstance(loss_spec.cost, str) and fit_output_units(loss_spec, train) is not None


def _fit_log_linear(
    likelihood: DevianceLikelihood, train: Examples
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bias and coefficients of a generalised linear model, by Fisher scoring."""
    prepared, bias = likelihood.prepare_targets(train), likelihood.fit_intercept(train)
    coefficients = np.zeros((train.inputs.shape[1], len(bias)))
    for index, (targets, offsets) in enumerate(
        zip(prepared.columns[0].T, prepared.offsets.T, strict=True)
    ):
        # Starting between each target and the constant keeps the first steps short.
        outputs = np.log((targets / np.exp(offsets) + np.exp(bias[index])) / 2)
        for _ in range(_SCORING_ITERATIONS):
            means = np.exp(outputs + offsets)
            response, weights = outputs + targets / means - 1, means ** (2 - likelihood.power)
            fit = _solve_weighted(
                train.inputs, response[:, None], train.weights * weights, ridge=1 / len(train)
            )
            bias[index], coefficients[:, index] = fit[0][0], fit[1][:, 0]
            outputs += (train.inputs @ coefficients[:, index] + bias[index] - outputs).clip(-2, 2)
    return bias, coefficients


def _solve_weighted(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, ridge: float = _RIDGE
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bias and coefficients of weighted least squares."""
    fractions = weights / weights.sum()
    root, inputs = np.sqrt(fractions)[:, None], inputs.astype(float)
    centre, mean = fractions @ inputs, fractions @ targets
    inputs -= centre
    inputs *= root
    std = np.sqrt(np.einsum("ij,ij->j", inputs, inputs))
    std[std <= 1e-12 * abs(centre)] = np.inf  # a constant column gets a zero coefficient
    inputs /= std
    coefficients = _solve_ridge(inputs, (targets - mean) * root, ridge) / std[:, None]
    return mean - centre @ coefficients, coefficients


def _solve_ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Solve the ridge normal equations with `penalty`, in the smaller of primal and dual form."""
    ridge = penalty * np.eye(min(inputs.shape))
    if len(inputs) >= inputs.shape[1]:
        return np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ targets)
    return inputs.T @ np.linalg.solve(inputs @ inputs.T + ridge, targets)
