"""The stored state of the default search."""

from dataclasses import dataclass, replace
from typing import Annotated

from mcdist.methods.protocol import EvaluationCounts
from mcdist.methods.samplers.mcmc.experts.forest import (
    FittedTree,
    ForestFit,
    LeafProgress,
    TreePlan,
)
from mcdist.methods.samplers.mcmc.search import McmcState
from mcdist.serialization import stored

REJECTED = 0  # as `ExpertState.leaf_rows`


@stored("experts.state")
@dataclass(frozen=True)
class ExpertState:
    root: Annotated[McmcState, "root"]
    probed_size_count: Annotated[int, "probe_count"] = 0  # leaf sizes that have been probed
    # The leaf size that passed its probe: None until that is decided, and `REJECTED` if none did.
    leaf_rows: Annotated[int | None, "leaf_rows"] = None
    weight: Annotated[float, "weight"] = 0.0  # of `trees`, or as the probe suggests
    trees: Annotated[tuple[FittedTree, ...], "trees"] = ()
    fit: Annotated[ForestFit | None, "fit"] = None
    planned_count: Annotated[int, "planned_count"] = 0  # of all trees so far
    counts: Annotated[EvaluationCounts, "counts"] = EvaluationCounts()  # of all leaves
    leaf_work: Annotated[float, "leaf_work"] = 0.0  # of all leaves, in nominal seconds
    leaf_speed: Annotated[float, "leaf_speed"] = 0.0  # work in one second on one worker

    @property
    def is_rejected(self) -> bool:
        """Whether local experts were found not to lower the loss."""
        return self.leaf_rows == REJECTED

    @property
    def units(self) -> int:
        """The hidden units of the global networks, which new leaves inherit."""
        assert self.root.batch
        return self.root.batch.config.units

    @property
    def plans(self) -> list[TreePlan]:
        """Those of the trees that are being fitted, and then those of the finished trees."""
        return [*(self.fit.plans if self.fit else ()), *(tree.plan for tree in self.trees)]

    @property
    def root_work(self) -> float:
        assert self.root.batch
        return self.root.batch.work * self.root.batch.chain_count

    @property
    def speed(self) -> float:
        return self.leaf_speed or self.root.speed

    def merge_leaves(self, result: LeafProgress) -> "ExpertState":
        """Return the state with `result`. Without `fit`, its forest has been discarded."""
        state = replace(
            self, counts=self.counts + result.counts, leaf_work=self.leaf_work + result.work
        )
        if not self.fit:
            return state
        leaves = self.fit.leaves.merge_result(result)
        return replace(
            state, fit=replace(self.fit, leaves=leaves), leaf_speed=leaves.work / leaves.seconds
        )

    def merge_forests(self, other: "ExpertState") -> "ExpertState":
        """Return `other`, whose trees are newer, with the newer leaf progress of this state."""
        assert self.fit
        return replace(
            other,
            fit=other.fit and other.fit.replace_leaves(self.fit.leaves),
            counts=self.counts,
            leaf_work=self.leaf_work,
            leaf_speed=self.leaf_speed,
        )
