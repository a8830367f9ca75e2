"""The chains of the leaves. Each continues from a global network, on its own rows alone."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from mcdist.methods.monotonic import compute_chain_bounds
from mcdist.methods.protocol import EvaluationCounts, TaskPlacement
from mcdist.methods.samplers.data import SamplerData, resize_network
from mcdist.methods.samplers.mcmc import budget, restart
from mcdist.methods.samplers.mcmc.chain import McmcChain, McmcRunner, compile_chain_kernels
from mcdist.methods.samplers.mcmc.experts.forest import FittedLeaf, LeafProgress, TreePlan
from mcdist.methods.samplers.mcmc.experts.partition import Leaf
from mcdist.methods.samplers.mcmc.experts.tuning import ExpertTuning
from mcdist.methods.samplers.mcmc.search import McmcSearch
from mcdist.methods.samplers.mcmc.tuning import McmcTuning
from mcdist.methods.samplers.problem_size import ProblemSize
from mcdist.methods.scheduler import Assignment
from mcdist.model.network import Network

_FIRST_STREAM = 2**46  # above those of the global chains, and below the next node's
_STREAMS_PER_TREE = 2**16


@dataclass(frozen=True)
class LeafSampler:
    """Everything that the chain of a leaf needs besides its rows."""

    data: SamplerData  # without rows
    network: Network
    size: ProblemSize
    chain_tuning: McmcTuning
    tuning: ExpertTuning
    seed: int
    stream: int
    input_kinds: np.ndarray
    monotonic_signs: np.ndarray | None

    @classmethod
    def from_root(cls, root: McmcSearch, tuning: ExpertTuning) -> "LeafSampler":
        return cls(
            data=root.data.copy_without_rows(),
            network=root.problem.network,
            size=root.size,
            chain_tuning=tuning.adapt_chain_tuning(root.tuning),
            tuning=tuning,
            seed=root.seed,
            stream=root.stream + _FIRST_STREAM,
            input_kinds=root.input_kinds,
            monotonic_signs=root.problem.monotonic_signs,
        )

    @property
    def row_free_search(self) -> "LeafSampler":
        return self

    def compile_kernels(self) -> None:
        compile_chain_kernels(self.network, self.data)

    def create_runner(self, plan: TreePlan, leaf: Leaf, index: int) -> McmcRunner:
        tuning = self.chain_tuning
        data = self.data.adapt_to_subset(leaf.get_examples(), self.tuning.min_input_scale)
        network, draws = resize_network(self.network, plan.units), self.tuning.draws
        size = replace(self.size, rows=len(leaf.rows))
        config = budget.create_chain_config(size, tuning, 0, plan.units, plan.sweeps, draws, draws)
        return McmcRunner(
            data=data,
            network=network,
            config=replace(config, segments=tuning.segments),
            tuning=tuning,
            index=index,
            seed=self.seed,
            stream=self.stream + plan.index * _STREAMS_PER_TREE + leaf.index,
            input_kinds=self.input_kinds,
            holdout_rows=leaf.held_out,
            in_sample_rows=leaf.in_sample,
            draw_count=draws,
            cools=False,
            bounds=compute_chain_bounds(network, self.monotonic_signs),
            prior_means=restart.convert_to_chain_units(network, data.scaling, plan.parent_weights),
        )

    def create_chain(self, plan: TreePlan, runner: McmcRunner) -> McmcChain:
        """The parent's relevances are the leaf's first: a few rows could not find them soon."""
        chain = restart.set_weights(runner, runner.create_chain(), plan.parent_weights)
        return replace(chain, hyperparameters=plan.parent_hyperparameters)


@dataclass(frozen=True)
class LeafTask:
    """Resumes `paused`, then starts the other `leaves`, until `seconds` have passed."""

    assignment: Assignment
    leaves: Mapping[int, tuple[TreePlan, Leaf]]  # those of `assignment`, in its order
    paused: McmcChain | None
    end_segment: int
    seconds: float

    placement: ClassVar[TaskPlacement] = "any worker"
    gains_by_merging: ClassVar[bool] = False  # the driver needs every leaf's draws

    def run_task(self, search: Any) -> LeafProgress:
        start_time, result = time.perf_counter(), LeafProgress()
        deadline = start_time + self.seconds
        for index in self.leaves:
            result = result.merge_result(
                self._advance_leaf(search.row_free_search, index, deadline)
            )
            if time.perf_counter() >= deadline:
                break
        return replace(result, seconds=time.perf_counter() - start_time)

    def _advance_leaf(self, sampler: LeafSampler, index: int, deadline: float) -> LeafProgress:
        plan, leaf = self.leaves[index]
        runner = sampler.create_runner(plan, leaf, index)
        paused = self.paused if index == self.assignment.resumed else None
        before = paused or sampler.create_chain(plan, runner)
        chain, config = runner.advance_chain(before, deadline, self.end_segment), runner.config
        sweeps = (chain.move_index - before.move_index) / runner.network.weight_count
        progress = LeafProgress(
            counts=EvaluationCounts(runner.proposal_count),
            work=config.work * sweeps / config.sweeps,
        )
        if chain.segment < config.segments:
            return replace(progress, paused=(chain,))
        fitted = FittedLeaf(index, chain.retained.weights, chain.out_of_fold, chain.in_sample)
        return replace(progress, finished=(fitted,))
