"""The rows of each leaf of a tree."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcdist.methods.samplers.mcmc.experts.forest import TreePlan
from mcdist.methods.samplers.mcmc.search import McmcSearch
from mcdist.methods.samplers.subsampling import create_strided_order
from mcdist.model.examples import Examples


@dataclass(frozen=True)
class Leaf:
    """It refers to the whole `table`, but a pickled copy holds only the leaf's own rows."""

    index: int  # within its tree
    table: Examples
    rows: np.ndarray  # indices of `table`, ascending
    # Indices of `rows`: those in the parent's fold, and those of its in-sample rows.
    held_out: np.ndarray
    in_sample: np.ndarray

    def get_examples(self) -> Examples:
        return self.table if len(self.rows) == len(self.table) else self.table.take_rows(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        rows = np.arange(len(self.rows), dtype=self.rows.dtype)
        return vars(replace(self, table=self.get_examples(), rows=rows))


def list_leaves(root: McmcSearch, plan: TreePlan) -> list[Leaf]:
    """Return the leaves of `plan` in the order of fitting, in which a prefix is a sample."""
    cache, table = _get_cache(root), root.problem.train
    if (leaves := cache.get(plan.index)) is None:
        roles = np.zeros(len(table), np.int8)
        roles[root.get_holdout_rows(plan.parent_index)] = 1
        roles[root.get_in_sample_rows(plan.parent_index)] = 2
        leaves = [
            Leaf(
                index,
                table,
                rows.astype(np.uint32),
                *(np.flatnonzero(roles[rows] == role) for role in (1, 2)),
            )
            for index, rows in plan.tree.partition_rows(table.inputs)
        ]
        leaves = cache[plan.index] = [leaves[rank] for rank in create_strided_order(len(leaves))]
    return leaves


def clear_leaf_cache(root: McmcSearch, plans: Iterable[TreePlan]) -> None:
    for plan in plans:
        _get_cache(root).pop(plan.index, None)


def _get_cache(root: McmcSearch) -> dict[int, list[Leaf]]:
    return root.problem.get_cached("leaves", dict)
