"""The sign constraints on a network's weights that make it monotonic in some of its features.

`feature_signs` has 1 for an increasing feature, -1 for a decreasing one, and otherwise 0. With a
non-decreasing activation it suffices that the weights along each path from such a feature to an
output have a product of the feature's sign.
"""

import numpy as np

from mcdist.methods.box import Box
from mcdist.model.activations import get_activation
from mcdist.model.network import Network


def compute_weight_signs(network: Network, feature_signs: np.ndarray | None) -> np.ndarray:
    """Return the required sign of each weight of `network`, or 0 where it is unconstrained."""
    signs = np.zeros(network.weight_count)
    if feature_signs is None:
        return signs
    # A symmetric unit with negated weights computes the same function. Other units alternate in
    # sign, since a sum of relu units with positive weights would be convex in every feature.
    alternates = get_activation(network.activation).mirror is None
    layers, source_signs = network.split_layers(signs), feature_signs
    for layer in layers:
        unit_signs = np.ones(len(layer))
        if alternates and layer is not layers[-1]:
            unit_signs[1::2] = -1
        layer[:, :-1] = unit_signs[:, None] * source_signs
        source_signs = unit_signs
    return signs


def constrain_box(box: Box, network: Network, feature_signs: np.ndarray | None) -> Box:
    """Return `box` with each bound of the wrong sign replaced by 0."""
    signs = compute_weight_signs(network, feature_signs)
    low, high = (np.where(np.sign(bound) * signs < 0, 0.0, bound) for bound in (box.low, box.high))
    return Box(low, high)


def compute_chain_signs(network: Network, feature_signs: np.ndarray | None) -> np.ndarray:
    """Return `compute_weight_signs` in a chain's layout, which has each unit's bias first."""
    layers = network.split_layers(compute_weight_signs(network, feature_signs))
    return np.concatenate([np.roll(layer, 1, 1).ravel() for layer in layers])


def compute_chain_bounds(network: Network, feature_signs: np.ndarray | None) -> np.ndarray | None:
    """Return a chain's (2, weights) lower and upper bounds, or None without constraints.

    Each is 0 or infinite, so they hold for any centering and positive scaling of the inputs.
    """
    if feature_signs is None:
        return None
    signs = compute_chain_signs(network, feature_signs)
    return np.array([np.where(signs > 0, 0.0, -np.inf), np.where(signs < 0, 0.0, np.inf)])
