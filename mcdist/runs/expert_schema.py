"""Local experts as arrays of a checkpoint. The splits and the leaves of all trees are joined."""

import numpy as np

from mcdist.model.experts import Experts, ExpertTree
from mcdist.runtime.record import LabelledArray

EXPERT_WEIGHTS = "expert_weights"
# Each array's field of `ExpertTree`, and its dimensions.
_SPLIT_ARRAYS = {
    "expert_features": ("features", ("expert_split",)),
    "expert_thresholds": ("thresholds", ("expert_split",)),
    "expert_children": ("children", ("expert_split", "side")),
}


def experts_to_arrays(experts: Experts | None) -> dict[str, LabelledArray]:
    if not experts:
        return {}
    leaf_counts = np.array([tree.leaf_count for tree in experts.trees])
    weights = np.concatenate(experts.members)
    return {
        "expert_leaf_counts": LabelledArray(("expert_tree",), leaf_counts),
        EXPERT_WEIGHTS: LabelledArray(("expert_leaf", "expert_draw", "expert_weight"), weights),
    } | {
        name: LabelledArray(
            dimensions, np.concatenate([getattr(tree, field) for tree in experts.trees])
        )
        for name, (field, dimensions) in _SPLIT_ARRAYS.items()
    }


def experts_from_arrays(
    arrays: dict[str, np.ndarray], sizes: tuple[int, ...], weight: float
) -> Experts | None:
    """Return the experts of a node whose stored layer `sizes` are not empty."""
    if not sizes:
        return None
    leaf_counts = arrays["expert_leaf_counts"]
    splits = [np.split(arrays[name], np.cumsum(leaf_counts - 1)[:-1]) for name in _SPLIT_ARRAYS]
    members = np.split(arrays[EXPERT_WEIGHTS], np.cumsum(leaf_counts)[:-1])
    return Experts(sizes, tuple(map(ExpertTree, *splits)), tuple(members), weight)
