"""Routes rows through a tree of threshold splits."""

import numpy as np

from mcdist.kernel.compiling import jit_entry, jit_inline


@jit_inline
def find_leaf(
    row: np.ndarray, features: np.ndarray, thresholds: np.ndarray, children: np.ndarray
) -> int:
    node = 0
    while node >= 0:
        node = children[node, int(row[features[node]] > thresholds[node])]
    return ~node


@jit_entry("i8[::1](f4[:, :], i8[::1], f4[::1], i8[:, ::1])")
def find_leaves(
    inputs: np.ndarray, features: np.ndarray, thresholds: np.ndarray, children: np.ndarray
) -> np.ndarray:
    """Return the leaf of each row of `inputs`. See `model.experts.ExpertTree` for the arrays."""
    leaves = np.empty(len(inputs), np.int64)
    for row in range(len(inputs)):
        leaves[row] = find_leaf(inputs[row], features, thresholds, children)
    return leaves
