"""The steps of fitting a forest: add its trees, assign their leaves to tasks, and collect them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcdist.methods import spans
from mcdist.methods.protocol import Outcome, SchedulingLimits
from mcdist.methods.samplers.data import resize_network
from mcdist.methods.samplers.mcmc.experts import blending
from mcdist.methods.samplers.mcmc.experts.budget import ForestBudget
from mcdist.methods.samplers.mcmc.experts.forest import ForestFit, TreePlan
from mcdist.methods.samplers.mcmc.experts.leaves import LeafTask
from mcdist.methods.samplers.mcmc.experts.partition import Leaf, clear_leaf_cache, list_leaves
from mcdist.methods.samplers.mcmc.experts.state import REJECTED, ExpertState
from mcdist.methods.samplers.mcmc.experts.tree_fitting import build_tree
from mcdist.methods.samplers.mcmc.experts.tuning import ExpertTuning
from mcdist.methods.samplers.mcmc.search import McmcSearch
from mcdist.methods.scheduler import ChainScheduler


@dataclass(frozen=True)
class ForestFitter:
    root: McmcSearch
    tuning: ExpertTuning

    def list_leaf_rows(self, state: ExpertState) -> list[int]:
        network = resize_network(self.root.problem.network, state.units)
        return self.tuning.list_leaf_rows(self.root.problem.row_count, network.weight_count)

    def add_trees(
        self, state: ExpertState, leaf_rows: int, tree_count: int, sweeps: int
    ) -> ExpertState:
        """Add `tree_count` trees to `state.fit`. If the rows cannot be split, none ever follow."""
        assert state.root.batch
        root, batch, problem, plans = self.root, state.root.batch, self.root.problem, []
        # The networks may be larger than those of the probe.
        leaf_rows = max([leaf_rows, *self.list_leaf_rows(state)[:1]])
        parents = [chain for chain in batch.chains if chain.holdout_network is not None]
        features = np.flatnonzero(root.input_kinds < 2)
        if problem.monotonic_signs is not None:  # a prediction can jump either way at a split
            features = features[problem.monotonic_signs[features] == 0]
        for index in range(state.planned_count, state.planned_count + tree_count * bool(parents)):
            parent = parents[index % len(parents)]
            rows = np.delete(np.arange(problem.row_count), root.get_holdout_rows(parent.index))
            seed, size = (root.seed, root.stream, index), leaf_rows * len(rows) // problem.row_count
            tree = build_tree(
                problem.train, rows, problem.loss_spec.class_count, features, size, seed
            )
            if tree and parent.holdout_network is not None:
                start = (parent.index, parent.holdout_network, parent.hyperparameters)
                plans.append(TreePlan(tree, index, *start, batch.config.units, sweeps))
        state = replace(state, planned_count=state.planned_count + tree_count)
        if not plans:
            return replace(state, leaf_rows=REJECTED)
        fit = state.fit or ForestFit(())
        return replace(state, fit=replace(fit, plans=(*fit.plans, *plans)))

    def plan_leaves(
        self, state: ExpertState, busy: Sequence[LeafTask], limits: SchedulingLimits
    ) -> list[LeafTask]:
        assert state.fit
        fit, tuning, budget = state.fit, self.tuning, ForestBudget(self.root, self.tuning)
        end = int(tuning.holdout_end * tuning.segments) if fit.probe_count else tuning.segments
        paused = {chain.index: chain for chain in fit.leaves.paused if chain.segment < end}
        scheduler = ChainScheduler(
            fit.leaf_indices,
            fit.find_finished(end),
            dict.fromkeys(paused, 0.0),
            [task.assignment for task in busy],
        )
        startable = scheduler.startable
        remaining = spans.count_indices(startable)
        next_plan = fit.locate_leaf(startable[0][0])[0] if startable else fit.plans[0]
        seconds = budget.choose_task_seconds(next_plan.tree.leaf_count, limits)
        capacity = int(limits.seconds / 2 * state.speed / budget.estimate_leaf_work(next_plan))
        chains_per_task = max(1, min(capacity, remaining // (2 * limits.slots)))
        # Each worker has a task queued, since new trees and checkpoints stall the driver.
        queue_length = min(limits.slots, remaining) if limits.slots > 1 else 0

        def get_leaf(index: int) -> tuple[TreePlan, Leaf]:
            plan, rank = fit.locate_leaf(index)
            return plan, list_leaves(self.root, plan)[rank]

        return [
            LeafTask(
                item,
                {index: get_leaf(index) for index in (item.index, *item.started)},
                paused.get(item.index),
                end,
                seconds,
            )
            for item in scheduler.assign_chains(
                limits, chains_per_task=chains_per_task, queue_length=queue_length
            )
        ]

    def collect_forest(self, state: ExpertState, root_outcome: Outcome) -> ExpertState:
        """Move the first forest's finished trees into the model, and choose the weight.

        Earlier trees with far fewer sweeps are dropped.
        """
        assert state.fit
        forest, rest = state.fit.split_first_forest()
        new, state = blending.collect_trees(self.root, forest), replace(state, fit=rest)
        clear_leaf_cache(self.root, forest.plans)
        if not new:
            return state
        plan = new[0].plan
        old = [
            tree
            for tree in state.trees
            if tree.plan.units == plan.units and 3 * tree.plan.sweeps > plan.sweeps
        ]
        if len(old) < len(state.trees) and len(new) < len(forest.plans) / 2:
            return state  # too few to replace the earlier trees
        trees = tuple((new + old)[: self.tuning.max_trees])
        weight, improvement = blending.choose_weight(self.root, trees, root_outcome)
        if improvement < self.tuning.min_improvement:
            clear_leaf_cache(self.root, rest.plans if rest else ())
            return replace(state, fit=None, trees=(), weight=0.0, leaf_rows=REJECTED)
        return replace(state, trees=trees, weight=weight)
