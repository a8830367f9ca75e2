"""The trees of local experts, with their splits and leaves numbered through the whole forest."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdist.model.experts import Experts


@dataclass(frozen=True)
class FlatForest:
    """See `ExpertTree` for the arrays. As there, a negative child is the leaf -1 - child."""

    roots: np.ndarray  # (trees,)
    features: np.ndarray  # (splits,)
    thresholds: np.ndarray  # float32 (splits,)
    children: np.ndarray  # (splits, 2)
    members: np.ndarray  # float32 (leaves, draws, weights)

    @classmethod
    def from_experts(cls, experts: Experts) -> Self:
        trees = experts.trees
        first_leaves = np.cumsum([0, *(tree.leaf_count for tree in trees[:-1])])
        roots = first_leaves - np.arange(len(trees))  # a tree has one split fewer than leaves
        children = [
            tree.children + np.where(tree.children < 0, -first_leaf, root)
            for tree, root, first_leaf in zip(trees, roots, first_leaves, strict=True)
        ]
        return cls(
            roots,
            np.concatenate([tree.features for tree in trees]),
            np.concatenate([tree.thresholds for tree in trees], dtype=np.float32),
            np.concatenate(children),
            np.concatenate(experts.members, dtype=np.float32),
        )

    def compute_depth(self) -> int:
        """Return the count of splits on the longest path from a root to a leaf."""
        splits, depth = self.roots, 0
        while len(splits):
            children = self.children[splits]
            splits, depth = children[children >= 0], depth + 1
        return depth
