"""Members' weights, rearranged once so that predicting one row is one call of the kernel."""

from collections.abc import Callable

import numpy as np

from mcdist.kernel.single_row import MEMBER_LANES, pool_single_row
from mcdist.model.callbacks import get_builtin_activation_address
from mcdist.model.experts import ExpertTree
from mcdist.model.network import Network

_NO_TREE = ExpertTree(np.zeros(0, np.int64), np.zeros(0, np.float32), np.zeros((0, 2), np.int64))


def bind_single_row_pool(
    network: Network, members: np.ndarray, pooling: int, tree: ExpertTree | None
) -> Callable[[np.ndarray], np.ndarray]:
    """Return `pool_members` as a function of writable float32 inputs of shape (1, features)."""
    members = members if tree else members[None]
    leaf_count, member_count, _ = members.shape
    padded = np.pad(members, ((0, 0), (0, -member_count % MEMBER_LANES), (0, 0)))
    blocks = padded.reshape(leaf_count, -1, MEMBER_LANES, network.weight_count)
    layers = [
        layer.transpose(0, 1, 4, 3, 2).reshape(*blocks.shape[:2], -1)
        for layer in network.split_layers(blocks)
    ]
    assert isinstance(network.activation, str)
    arguments = (
        np.ascontiguousarray(np.concatenate(layers, axis=2), np.float32),
        member_count,
        np.array(network.sizes, np.int64),
        get_builtin_activation_address(network.activation),
        pooling,
        *(np.require(array, None, ["C", "W"]) for array in vars(tree or _NO_TREE).values()),
    )
    dispatcher = pool_single_row.dispatcher
    return lambda inputs: dispatcher(inputs, *arguments)
