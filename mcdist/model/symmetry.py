"""Aligns networks: permutes, mirrors and rescales hidden units to match a reference network.

Every transformation preserves the network's function and keeps the weights within their bounds.
"""

import numpy as np

from mcdist.model.activations import Activation, get_activation
from mcdist.model.network import Network

_MAX_BATCH_WEIGHTS = 2**18  # weights of all draws aligned in one pass
_INFEASIBLE_COST = 1e200


def align_draws(
    network: Network, draws: np.ndarray, reference: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Return each row of `draws` aligned to `reference`, within the bounds `low` and `high`."""
    aligned = draws.astype(np.float32)
    activation = get_activation(network.activation)
    bounds = [network.split_layers(bound.astype(np.float32)) for bound in (low, high)]
    step = max(1, _MAX_BATCH_WEIGHTS // len(reference))
    for start in range(0, len(draws), step):
        layers = network.split_layers(aligned[start : start + step])
        for depth in range(len(layers) - 1):
            pair = slice(depth, depth + 2)
            layer_data = (network.split_layers(reference)[pair], bounds[0][pair], bounds[1][pair])
            _align_layer(activation, layers[pair], *layer_data, is_last=depth == len(layers) - 2)
    return aligned


def _stack_unit_weights(pair: list[np.ndarray]) -> np.ndarray:
    """Return (..., units, incoming + outgoing weights) for the units between a `pair` of layers."""
    return np.concatenate([pair[0], np.swapaxes(pair[1][..., :-1], -1, -2)], axis=-1).astype(float)


def _align_layer(
    activation: Activation,
    pair: list[np.ndarray],
    reference: list[np.ndarray],
    low: list[np.ndarray],
    high: list[np.ndarray],
    is_last: bool,
) -> None:
    from scipy.optimize import linear_sum_assignment  # slow to import, and zoom needs none

    units, targets, lowest, highest = map(_stack_unit_weights, (pair, reference, low, high))
    fan_in = pair[0].shape[-1]
    # Outgoing weights can be compared only if the next layer's units are in a fixed order.
    compared = slice(None if is_last else fan_in)
    signs = [1.0] if activation.mirror is None else [1.0, -1.0]
    has_symmetric_bounds = (lowest == -highest[0]).all() and (highest == highest[0]).all()

    mismatch = np.empty((len(signs), len(units), len(targets), len(targets)))
    normalized = _normalize_units(activation, units, fan_in)[..., compared]
    by_weight = np.ascontiguousarray(np.moveaxis(normalized, -1, 0))
    for slot, target in enumerate(_normalize_units(activation, targets, fan_in)[..., compared]):
        similarity = (by_weight * target[:, None, None]).sum(axis=0)
        for side, sign in enumerate(signs):
            mismatch[side, :, slot] = -sign * similarity
            if not has_symmetric_bounds:
                is_inside = (sign * units >= lowest[slot]) & (sign * units <= highest[slot])
                mismatch[side, :, slot][~is_inside.all(axis=-1)] = _INFEASIBLE_COST
    order = np.array([linear_sum_assignment(costs)[1] for costs in mismatch.min(axis=0)])
    draw, slots = np.arange(len(units))[:, None], np.arange(len(targets))
    mirrored = mismatch.argmin(axis=0)[draw, slots, order] == 1
    units = units[draw, order]

    # f(-z) = mirror - f(z), so the next layer's bias absorbs the difference.
    shift = (units[..., fan_in:] * mirrored[..., None]).sum(axis=1) * (activation.mirror or 0.0)
    bias = pair[1][..., -1] + shift
    units[mirrored] *= -1
    if activation.scaling:
        _rescale_units(activation, units, targets, lowest, highest, fan_in)
    is_feasible = ((bias >= low[1][:, -1]) & (bias <= high[1][:, -1])).all(axis=1)
    is_feasible &= ((units >= lowest) & (units <= highest)).all(axis=(1, 2))
    pair[0][is_feasible] = units[is_feasible, :, :fan_in]
    pair[1][is_feasible, :, :-1] = np.swapaxes(units[is_feasible, :, fan_in:], 1, 2)
    pair[1][is_feasible, :, -1] = bias[is_feasible]


def _compute_norm(weights: np.ndarray) -> np.ndarray:
    return np.sqrt((weights * weights).sum(axis=-1, keepdims=True)) + 1e-30


def _normalize_units(activation: Activation, units: np.ndarray, fan_in: int) -> np.ndarray:
    """Return `units` with their scale symmetry removed."""
    if not activation.scaling:
        return units
    incoming, outgoing = units[..., :fan_in], units[..., fan_in:]
    ratio = _compute_norm(outgoing) / _compute_norm(incoming)
    if activation.scaling == "linear":
        return np.concatenate([incoming * np.sqrt(ratio), outgoing / np.sqrt(ratio)], axis=-1)
    return np.concatenate([incoming * ratio, outgoing], axis=-1)


def _rescale_units(
    activation: Activation,
    units: np.ndarray,
    targets: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
    fan_in: int,
) -> None:
    """Scale the incoming weights of `units` in place toward the norms of `targets`."""
    incoming, outgoing = np.s_[..., :fan_in], np.s_[..., fan_in:]
    with np.errstate(divide="ignore", invalid="ignore"):
        max_factor = np.where(units > 0, highest, lowest) / units  # to reach a bound
        max_factor = np.where(units == 0, np.inf, max_factor) * (1 - 1e-6)
    factor = _compute_norm(targets[incoming]) / _compute_norm(units[incoming])
    factor = np.minimum(factor, max_factor[incoming].min(-1, keepdims=True))
    scaled = units.copy()
    if activation.scaling == "linear":
        factor = np.maximum(factor, 1 / max_factor[outgoing].min(-1, keepdims=True))
        scaled[outgoing] /= np.maximum(factor, 1e-3)
    scaled[incoming] *= np.maximum(factor, 1e-3)
    is_inside = ((scaled >= lowest) & (scaled <= highest)).all(axis=-1)
    is_nearer = (_compute_norm(scaled - targets) < _compute_norm(units - targets))[..., 0]
    units[is_inside & is_nearer] = scaled[is_inside & is_nearer]
