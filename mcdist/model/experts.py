"""Local experts: trees that route each row to the networks of one leaf (Jacobs et al. 1991)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.kernel.routing import find_leaves
from mcdist.serialization import stored


@stored("experts.tree")
@dataclass(frozen=True)
class ExpertTree:
    """A binary tree of one split or more. Split 0 is the root.

    A row goes to `children[split, 1]` if its feature `features[split]` exceeds `thresholds[split]`,
    and otherwise to `children[split, 0]`. A negative child is the leaf -1 - child.
    """

    features: Annotated[np.ndarray, "features"]  # int64 (splits,)
    thresholds: Annotated[np.ndarray, "thresholds"]  # float32 (splits,)
    children: Annotated[np.ndarray, "children"]  # int64 (splits, 2)

    @property
    def leaf_count(self) -> int:
        return len(self.features) + 1

    def find_leaves(self, inputs: np.ndarray) -> np.ndarray:
        """Return the leaf index of each row of the (rows, features) `inputs`."""
        arrays = (np.require(array, None, ["C", "W"]) for array in vars(self).values())
        return find_leaves(np.require(inputs, np.float32, "W"), *arrays)

    def partition_rows(self, inputs: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each leaf that has rows of `inputs`, with their indices in ascending order."""
        leaves = self.find_leaves(inputs).astype(np.uint16)  # which NumPy sorts by radix
        order, ends = np.argsort(leaves, kind="stable"), np.cumsum(counts := np.bincount(leaves))
        for leaf in np.flatnonzero(counts).tolist():
            yield leaf, order[ends[leaf] - counts[leaf] : ends[leaf]]


@dataclass(frozen=True)
class Experts:
    """A forest, whose trees contribute equally. See `model.ensemble` for its arithmetic."""

    sizes: tuple[int, ...]  # of the layers of each network
    trees: tuple[ExpertTree, ...]
    members: tuple[np.ndarray, ...]  # for each tree, float32 (leaves, draws, weights)
    weight: float  # against the global networks; at 1 those are not evaluated

    @property
    def leaf_count(self) -> int:
        return sum(tree.leaf_count for tree in self.trees)

    def select_draw(self, index: int) -> "Experts":
        """Return one draw of one tree. Consecutive values of `index` cycle through all."""
        draw, tree = divmod(index, len(self.trees))
        members = self.members[tree][:, draw % self.members[tree].shape[1], None]
        return Experts(self.sizes, (self.trees[tree],), (members,), self.weight)


def blend_outputs(outputs: np.ndarray, local_outputs: np.ndarray, weight: float) -> np.ndarray:
    """Return the float32 blend of the global networks' `outputs` with those of the experts."""
    return outputs * np.float32(1 - weight) + local_outputs * np.float32(weight)
