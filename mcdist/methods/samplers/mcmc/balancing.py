"""Makes the predictions of a model with a log link add up to the training targets.

A mean of outputs is a geometric mean of predictions, which is too low. Unlike a model without a
link, the intercept of a squared error does not restore the total either.
"""

from dataclasses import replace

import numpy as np

from mcdist.kernel import exact_math
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.predictor import Predictor
from mcdist.model.statistics import compute_weighted_mean

_MAX_ROWS = 100_000


def balance_predictions(model: Predictor, train: Examples) -> Predictor:
    """Return `model` with the output biases of all its networks shifted by one amount."""
    train, (node,) = train.take_rows(slice(None, None, -(-len(train) // _MAX_ROWS))), model.nodes
    predictions = model.predict_values(model.compute_scores(train.inputs), train.cost_values)
    means = [compute_weighted_mean(table, train.weights) for table in (train.targets, predictions)]
    if not all(np.isfinite(mean).all() and (mean > 0).all() for mean in means):
        return model
    shifts = exact_math.log(means[0] / means[1]).astype(np.float32)
    node = replace(node, members=_shift_outputs(model.network, node.members, shifts))
    if experts := node.experts:
        network = replace(model.network, sizes=experts.sizes)
        members = tuple(_shift_outputs(network, leaves, shifts) for leaves in experts.members)
        node = replace(node, experts=replace(experts, members=members))
    return replace(model, nodes=(node,))


def _shift_outputs(network: Network, members: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return a copy of `members`, (..., weights), with `shifts` added to the output biases."""
    shifted, fan_in = members.copy(), network.sizes[-2] + 1
    shifted[..., network.weight_count - 1 - fan_in * (len(shifts) - 1) :: fan_in] += shifts
    return shifted
