"""The independent reference: one plain float64 forward pass, and costs from scikit-learn."""

from itertools import pairwise

import numpy as np
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics

DEVIANCE_POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
ACTIVATIONS = {
    "tanh": np.tanh,
    "logistic": expit,
    "relu": lambda z: np.maximum(z, 0),
    "step": lambda z: (z > 0) * 1.0,
    "sign": lambda z: np.where(z > 0, 1.0, -1.0),
    "identity": lambda z: z,
}


def compute_outputs(sizes, activation, weights, inputs):
    """Return the outputs, shape (..., rows, outputs), for `weights` of shape (..., M)."""
    values, weights, offset = np.asarray(inputs, float), np.asarray(weights, float), 0
    for depth, (fan_in, units) in enumerate(pairwise(sizes)):
        layer = weights[..., offset : offset + units * (fan_in + 1)]
        layer = layer.reshape(*weights.shape[:-1], units, fan_in + 1).swapaxes(-1, -2)
        values = ACTIVATIONS.get(activation, activation)(values) if depth else values
        values, offset = (
            values @ layer[..., :-1, :] + layer[..., -1:, :],
            offset + units * (fan_in + 1),
        )
    return values


def compute_cost(loss_spec, outputs, targets, weights):
    options = {"sample_weight": weights}
    if loss_spec.cost == "sharpe":
        positions = np.tanh(outputs[:, 0])
        trades = abs(np.diff(positions, prepend=0))
        returns = positions * targets[:, 0] - loss_spec.options.get("transaction_cost", 0) * trades
        mean = np.average(returns, weights=weights)
        return -mean / np.sqrt(np.average((returns - mean) ** 2, weights=weights))
    if loss_spec.cost in DEVIANCE_POWERS:
        power = loss_spec.options.get("tweedie_power", DEVIANCE_POWERS[loss_spec.cost])
        means = np.exp(outputs.clip(-30, 30)) * loss_spec.target_scale
        pairs = zip(targets.T, means.T, strict=True)
        return np.mean(
            [metrics.mean_tweedie_deviance(*pair, power=power, **options) for pair in pairs]
        )
    if not loss_spec.class_count:
        return _compute_regression_cost(
            loss_spec, outputs * loss_spec.target_scale + loss_spec.target_mean, targets, options
        )
    labels, is_binary = targets[:, 0].astype(int), loss_spec.class_count == 2
    scores = np.c_[0 * outputs, outputs] if is_binary else outputs
    y_pred, one_hot = scores.argmax(axis=1), np.eye(loss_spec.class_count)[labels]
    if loss_spec.cost in ("mse", "mae", "max-error"):
        return _compute_regression_cost(
            loss_spec, outputs + 0.5 * is_binary, one_hot[:, 1:] if is_binary else one_hot, options
        )
    ranked = outputs[:, 0] if is_binary else softmax(outputs, axis=1)
    average = "binary" if is_binary else "macro"
    return {
        "error": lambda: metrics.zero_one_loss(labels, y_pred, **options),
        "balanced-error": lambda: 1 - metrics.balanced_accuracy_score(labels, y_pred, **options),
        "f1": lambda: (
            1
            - metrics.fbeta_score(
                labels, y_pred, beta=loss_spec.options.get("beta", 1), average=average, **options
            )
        ),
        "auc": lambda: 1 - metrics.roc_auc_score(labels, ranked, multi_class="ovr", **options),
        "log-loss": lambda: -np.average((log_softmax(scores, 1) * one_hot).sum(1), weights=weights),
        "matrix": lambda: np.average(
            np.array(loss_spec.options["matrix"].factors)[labels, y_pred], weights=weights
        ),
    }[loss_spec.cost]()


def _compute_regression_cost(loss_spec, predictions, targets, options):
    return {
        "mse": lambda: metrics.mean_squared_error(targets, predictions, **options),
        "mae": lambda: metrics.mean_absolute_error(targets, predictions, **options),
        "median-ae": lambda: metrics.median_absolute_error(targets, predictions, **options),
        "max-error": lambda: abs(targets - predictions).max(),
        "pinball": lambda: metrics.mean_pinball_loss(
            targets, predictions, alpha=loss_spec.options.get("quantile", 0.5), **options
        ),
    }[loss_spec.cost]()
