"""The default search: global chains, and then local experts where they lower the loss.

The stages are the global chains, a probe of a few leaves, and the forest. Under a time limit,
further global batches and forests follow, and on many workers the forests overlap. No step reads
the clock without a time limit.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from mcdist.methods.problem import NetworkProblem
from mcdist.methods.protocol import (
    NewState,
    Outcome,
    SchedulingLimits,
    SearchStep,
    SearchTask,
    TaskPlacement,
)
from mcdist.methods.samplers.mcmc.experts import blending
from mcdist.methods.samplers.mcmc.experts.budget import ForestBudget, compute_leaf_seconds_left
from mcdist.methods.samplers.mcmc.experts.fitting import ForestFitter
from mcdist.methods.samplers.mcmc.experts.forest import LeafProgress
from mcdist.methods.samplers.mcmc.experts.leaves import LeafSampler, LeafTask
from mcdist.methods.samplers.mcmc.experts.partition import clear_leaf_cache, list_leaves
from mcdist.methods.samplers.mcmc.experts.state import REJECTED, ExpertState
from mcdist.methods.samplers.mcmc.experts.tuning import ExpertTuning
from mcdist.methods.samplers.mcmc.search import McmcSearch

_MAX_ROW_SECONDS = 2e-8  # of a move; an uncompiled function is too slow for sweeps of every row


class DriverStep(SearchStep):
    """The driver has the table, and the state can be as large as the model."""

    placement: TaskPlacement = "driver"


class ForestUpdate(NewState):
    """A new state, but for the progress of the leaves, which has advanced meanwhile."""


@dataclass(frozen=True)
class ForestTask:
    """A step that adds or collects trees while leaves are running."""

    step: DriverStep

    placement: ClassVar[TaskPlacement] = "driver"

    def run_task(self, search: "ExpertSearch") -> ForestUpdate:
        return ForestUpdate(self.step.run_task(search).state)


@dataclass(frozen=True)
class RootTask:
    """A task of the global chains."""

    task: Any

    @property
    def assignment(self) -> Any:
        return self.task.assignment

    def run_task(self, search: "ExpertSearch") -> Any:
        return self.task.run_task(search.root)


@dataclass(frozen=True)
class ExpertSearch:
    root: McmcSearch
    tuning: ExpertTuning

    @staticmethod
    def is_applicable(root: McmcSearch, tuning: ExpertTuning) -> bool:
        """Return whether `root` samples the default ensemble, on enough rows to split."""
        is_default = root.chooses_units and root.ensemble_size is None and not root.is_bounded
        return (
            is_default
            and root.problem.sides is None
            and tuning.can_split(root.problem.row_count, tuning.leaf_rows)
            and root.size.unit_row_seconds < _MAX_ROW_SECONDS
        )

    @property
    def problem(self) -> NetworkProblem:
        return self.root.problem

    @property
    def row_free_search(self) -> LeafSampler:
        build = functools.partial(LeafSampler.from_root, self.root, self.tuning)
        return self.problem.get_cached("leaf sampler", build)

    @property
    def budget(self) -> ForestBudget:
        return ForestBudget(self.root, self.tuning)

    @property
    def fitter(self) -> ForestFitter:
        return ForestFitter(self.root, self.tuning)

    def compile_kernels(self) -> None:
        self.root.compile_kernels()

    def create_state(self) -> ExpertState:
        return ExpertState(self.root.create_state())

    def plan_tasks(
        self, state: ExpertState, busy: Sequence[Any], limits: SchedulingLimits
    ) -> list[SearchTask]:
        if any(isinstance(task, SearchStep) for task in busy) or self._is_finished(state):
            return []
        if state.fit:
            return self._plan_forest(state, busy, limits)
        if any(isinstance(task, LeafTask) for task in busy):  # of a discarded forest
            return []
        batch = state.root.batch
        if not batch or (batch.is_finished and not state.is_rejected):
            return [] if busy else [DriverStep(ExpertSearch.start_stage, state, limits)]
        limits = self.budget.limit_root_slots(state, limits)
        return [
            DriverStep(ExpertSearch.run_root_step, state, task)
            if isinstance(task, SearchStep)
            else RootTask(task)
            for task in self.root.plan_tasks(state.root, [item.task for item in busy], limits)
        ]

    def run_root_step(self, state: ExpertState, step: SearchStep) -> ExpertState:
        return replace(state, root=step.run_task(self.root).state)

    def start_stage(self, state: ExpertState, limits: SchedulingLimits) -> ExpertState:
        """Start the first global batch, or choose what follows a batch, a probe or a forest."""
        if not state.root.batch:  # experts would seem to dominate chains shorter than a pilot
            limits = self.budget.limit_root_slots(state, limits)
            root = self.root.start_first_batch(state.root, limits, is_pilot=True)
            return replace(state, root=root)
        if state.leaf_rows is None:
            return self._start_probe(state)
        if size := self.budget.size_next_forest(state, limits):
            return self.add_trees(state, *size)
        if batch_limits := self.budget.limit_next_batch(state, limits):
            return replace(state, root=self.root.start_next_batch(state.root, batch_limits))
        return replace(state, root=replace(state.root, is_out_of_time=True))

    def add_trees(self, state: ExpertState, tree_count: int, sweeps: int) -> ExpertState:
        assert state.leaf_rows
        return self.fitter.add_trees(state, state.leaf_rows, tree_count, sweeps)

    def finish_probe(self, state: ExpertState) -> ExpertState:
        """Continue the probed forest if it lowers the loss, and else discard it."""
        assert state.fit
        fit, outcome = state.fit, self._get_root_outcome(state)
        weight, improvement = blending.evaluate_probe(self.root, fit, outcome)
        state = replace(state, fit=None, probed_size_count=state.probed_size_count + 1)
        if improvement < self.tuning.min_probe_improvement:
            clear_leaf_cache(self.root, fit.plans)
            return state
        leaf_rows = self.fitter.list_leaf_rows(state)[state.probed_size_count - 1]
        state = replace(state, weight=weight, leaf_rows=leaf_rows)
        if state.root.is_pilot:
            root = self.root.finish_pilot(state.root, self.budget.has_dominant_experts(state))
            state = replace(state, root=root)
        if self.root.fills_time or not self.root.is_finished(state.root):
            clear_leaf_cache(self.root, fit.plans)
            return state
        tree_count, sweeps = self.budget.get_default_size()
        state = replace(state, fit=replace(fit, probe_count=0))
        return self.add_trees(state, tree_count - len(fit.plans), sweeps)

    def collect_forest(self, state: ExpertState) -> ExpertState:
        return self.fitter.collect_forest(state, self._get_root_outcome(state))

    def apply_result(self, state: ExpertState, result: Any) -> ExpertState:
        if isinstance(result, ForestUpdate):
            return state.merge_forests(result.state)
        if isinstance(result, NewState):
            return result.state
        if isinstance(result, LeafProgress):
            return state.merge_leaves(result)
        return replace(state, root=self.root.apply_result(state.root, result))

    def get_outcome(self, state: ExpertState) -> Outcome:
        outcome = self._get_root_outcome(state)
        if state.trees:
            add_experts = functools.partial(
                blending.add_experts, self.root, state.trees, state.weight, outcome
            )
            outcome = self._get_cached_outcome(
                "blended outcome", (outcome, state.trees), add_experts
            )
        outcome = replace(outcome, counts=outcome.counts + state.counts)
        if self._is_finished(state) or self.root.fills_time:
            return outcome
        progress = self._estimate_progress(state, outcome.progress)
        return replace(outcome, status="running", reason="", progress=progress)

    def reopen_state(self, state: ExpertState, more_time: bool) -> ExpertState:
        root = self.root.reopen_state(state.root, more_time)
        old, new = state.root.batch, root.batch
        if old and new and new.chain_count > old.chain_count:
            if self.root.fills_time:
                return replace(state, root=root, fit=None)
            # The experts start afresh, so that the model is that of a run with this many chains.
            return ExpertState(root, counts=state.counts)
        return replace(state, root=root)

    def rescore_state(self, state: ExpertState) -> ExpertState:
        return state

    def _is_finished(self, state: ExpertState) -> bool:
        if self.root.fills_time:
            return state.root.is_out_of_time
        is_decided = state.fit is None and (state.is_rejected or bool(state.trees))
        return is_decided and self.root.is_finished(state.root)

    def _get_cached_outcome(self, name: str, sources: tuple[Any, ...], build: Any) -> Any:
        """Return `build()`, cached under `name` while `sources` are the same objects."""
        cache = self.problem.get_cached("last outcomes", dict)
        entry = cache.get(name)
        if not (entry and all(old is new for old, new in zip(entry[0], sources, strict=True))):
            entry = cache[name] = sources, build()
        return entry[1]

    def _get_root_outcome(self, state: ExpertState) -> Outcome:
        build = functools.partial(self.root.get_outcome, state.root)
        return self._get_cached_outcome("root outcome", (state.root,), build)

    def _estimate_progress(self, state: ExpertState, root_progress: float) -> float:
        """Before the probe has passed, the forest is not counted."""
        if not state.leaf_rows:
            return 0.95 * root_progress
        budget = self.budget
        total = math.prod(budget.get_default_size()) * budget.estimate_sweep_work(state)
        return min(0.99, (state.root_work + state.leaf_work) / (state.root_work + total))

    def _start_probe(self, state: ExpertState) -> ExpertState:
        sizes, tuning = self.fitter.list_leaf_rows(state), self.tuning
        if state.probed_size_count >= len(sizes):
            return replace(state, leaf_rows=REJECTED)
        leaf_rows, sweeps = sizes[state.probed_size_count], self.budget.get_default_size()[1]
        state = self.fitter.add_trees(state, leaf_rows, tuning.probe_trees, sweeps)
        if not state.fit:
            return state
        leaves = [leaf for plan in state.fit.plans for leaf in list_leaves(self.root, plan)]
        held_out = np.cumsum([len(leaf.held_out) for leaf in leaves])
        count = min(int(np.searchsorted(held_out, tuning.probe_rows)) + 1, len(leaves))
        return replace(state, fit=replace(state.fit, probe_count=count))

    def _plan_forest(
        self, state: ExpertState, busy: Sequence[Any], limits: SchedulingLimits
    ) -> list[SearchTask]:
        assert state.fit
        is_late = self.root.fills_time and not compute_leaf_seconds_left(limits)
        leaves = [task for task in busy if isinstance(task, LeafTask)]
        tasks = [] if is_late else self.fitter.plan_leaves(state, leaves, limits)
        if not (tasks or busy):
            is_probe = state.fit.probe_count
            finish = ExpertSearch.finish_probe if is_probe else ExpertSearch.collect_forest
            return [DriverStep(finish, state)]
        step = self._plan_overlap(state, limits) if 0 < len(leaves) == len(busy) else None
        return [*tasks, ForestTask(step)] if step else [*tasks]

    def _plan_overlap(self, state: ExpertState, limits: SchedulingLimits) -> DriverStep | None:
        """Return the step that collects a finished forest or adds the next, if one is due."""
        assert state.fit
        if state.fit.is_first_forest_finished:
            return DriverStep(ExpertSearch.collect_forest, state)
        size = self.budget.size_overlapping_forest(state, limits)
        return DriverStep(ExpertSearch.add_trees, state, *size) if size else None
