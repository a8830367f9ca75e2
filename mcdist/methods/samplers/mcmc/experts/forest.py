"""The stored states of local experts: trees that are being fitted, and a finished forest."""

import bisect
import functools
import itertools
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Annotated

import numpy as np

from mcdist.methods import spans
from mcdist.methods.protocol import EvaluationCounts
from mcdist.methods.samplers.mcmc.chain import McmcChain
from mcdist.methods.samplers.progress import select_newest_chains
from mcdist.model.experts import ExpertTree
from mcdist.serialization import stored


@stored("experts.plan")
@dataclass(frozen=True)
class TreePlan:
    """A tree, and how the chains of its leaves start."""

    tree: Annotated[ExpertTree, "tree"]
    index: Annotated[int, "index"]  # among all the trees that the run has built
    # The global chain whose fold the leaves hold out, its weights before it trained on that fold,
    # and its final hyperparameters.
    parent_index: Annotated[int, "parent_index"]
    parent_weights: Annotated[np.ndarray, "parent_weights"]
    parent_hyperparameters: Annotated[np.ndarray, "parent_hyperparameters"]
    units: Annotated[int, "units"]
    sweeps: Annotated[int, "sweeps"]


@stored("experts.leaves")
@dataclass(frozen=True)
class LeafProgress:
    """The chains of some leaves. A leaf's index counts through the trees of a `ForestFit`."""

    paused: Annotated[tuple[McmcChain, ...], "paused"] = ()
    finished: Annotated[tuple["FittedLeaf", ...], "finished"] = ()
    counts: Annotated[EvaluationCounts, "counts"] = EvaluationCounts()
    work: Annotated[float, "work"] = 0.0  # in nominal seconds
    seconds: Annotated[float, "seconds"] = 0.0  # measured

    def merge_result(self, other: "LeafProgress") -> "LeafProgress":
        finished = sorted(self.finished + other.finished, key=attrgetter("index"))
        finished_indices = {leaf.index for leaf in finished}
        chains = select_newest_chains(self.paused + other.paused)
        return LeafProgress(
            tuple(chain for chain in chains if chain.index not in finished_indices),
            tuple(finished),
            self.counts + other.counts,
            self.work + other.work,
            self.seconds + other.seconds,
        )


@stored("experts.leaf")
@dataclass(frozen=True)
class FittedLeaf:
    index: Annotated[int, "index"]
    members: Annotated[np.ndarray, "members"]  # float32 (draws, weights)
    out_of_fold: Annotated[np.ndarray | None, "out_of_fold"]  # this and the next: see `McmcChain`
    in_sample: Annotated[np.ndarray | None, "in_sample"]


@stored("experts.fit")
@dataclass(frozen=True)
class ForestFit:
    """The trees that are being fitted. Consecutive trees with equal sweeps form one forest."""

    plans: Annotated[tuple[TreePlan, ...], "plans"]
    # If positive, only this many leaves run, and only until they have predicted their fold.
    probe_count: Annotated[int, "probe_count"] = 0
    leaves: Annotated[LeafProgress, "leaves"] = LeafProgress()
    first_index: Annotated[int, "first_index"] = 0  # of a leaf; earlier ones have been collected

    @functools.cached_property
    def offsets(self) -> list[int]:
        """The index of each tree's first leaf, and then the index after the last leaf."""
        counts = (plan.tree.leaf_count for plan in self.plans)
        return list(itertools.accumulate(counts, initial=self.first_index))

    @property
    def leaf_indices(self) -> range:
        """The leaves to run."""
        return range(self.first_index, self.probe_count or self.offsets[-1])

    @functools.cached_property
    def unfinished_counts(self) -> list[int]:
        """The number of unfinished leaves in each tree."""
        finished, key = self.leaves.finished, attrgetter("index")
        totals = [end - bisect.bisect_left(finished, end, key=key) for end in self.offsets]
        return [after - before for before, after in itertools.pairwise(totals)]

    @property
    def is_first_forest_finished(self) -> bool:
        return not any(self.unfinished_counts[: self._first_forest_tree_count])

    @property
    def _first_forest_tree_count(self) -> int:
        return len(list(next(itertools.groupby(self.plans, attrgetter("sweeps")))[1]))

    def split_first_forest(self) -> tuple["ForestFit", "ForestFit | None"]:
        """Return the fit of the first forest, and that of the later ones if there are any."""
        count = self._first_forest_tree_count
        first = replace(self, plans=self.plans[:count])
        rest = ForestFit(self.plans[count:], first_index=self.offsets[count])
        return first, rest.replace_leaves(self.leaves) if rest.plans else None

    def replace_leaves(self, leaves: LeafProgress) -> "ForestFit":
        """Return a copy with `leaves`, less those before `first_index`."""
        paused = tuple(chain for chain in leaves.paused if chain.index >= self.first_index)
        finished = tuple(leaf for leaf in leaves.finished if leaf.index >= self.first_index)
        return replace(self, leaves=replace(leaves, paused=paused, finished=finished))

    def locate_leaf(self, index: int) -> tuple[TreePlan, int]:
        """Return the tree of the leaf `index`, and the leaf's rank in its order of fitting."""
        tree_index = bisect.bisect(self.offsets, index) - 1
        return self.plans[tree_index], index - self.offsets[tree_index]

    def find_finished(self, end_segment: int) -> spans.Spans:
        """Return the leaves that are finished, or are paused at `end_segment` or later."""
        paused = [chain for chain in self.leaves.paused if chain.segment >= end_segment]
        is_finished = np.zeros(self.offsets[-1] + 2, bool)  # with a margin at each end
        for leaves in (self.leaves.finished, paused):
            is_finished[[leaf.index + 1 for leaf in leaves]] = True
        edges = np.flatnonzero(np.diff(is_finished)).tolist()
        return spans.merge_spans(zip(edges[::2], edges[1::2], strict=True))


@stored("experts.fitted_tree")
@dataclass(frozen=True)
class FittedTree:
    plan: Annotated[TreePlan, "plan"]
    members: Annotated[np.ndarray, "members"]  # float32 (leaves, draws, weights)
    # (rows of the parent's fold, outputs), and likewise for the parent's in-sample rows.
    out_of_fold: Annotated[np.ndarray, "out_of_fold"]
    in_sample: Annotated[np.ndarray | None, "in_sample"]
