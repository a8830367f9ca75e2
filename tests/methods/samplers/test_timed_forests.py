"""Forests under a time limit, on a clock that counts nominal work."""

import math
from collections import deque
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from mcdist.methods.protocol import EvaluationCounts, SchedulingLimits
from mcdist.methods.samplers.mcmc.batch import ChainBatch
from mcdist.methods.samplers.mcmc.experts import blending
from mcdist.methods.samplers.mcmc.experts.forest import FittedTree, ForestFit, TreePlan
from mcdist.methods.samplers.mcmc.experts.leaves import LeafTask
from mcdist.methods.samplers.mcmc.experts.search import ForestTask
from mcdist.methods.samplers.mcmc.experts.state import ExpertState
from mcdist.methods.samplers.mcmc.search import McmcState
from mcdist.runtime.packing import pack_state, unpack_state
from tests.support import build_search, make_checkerboard

SLOTS, TIME_LIMIT = 5, 0.4


@pytest.fixture(scope="module")
def search():
    return build_search(*make_checkerboard(4000), time=TIME_LIMIT)


def run_on_nominal_clock(search):
    """Return the final state, and each finished task with its result and the other pending ones."""
    state, pending, seconds, log = search.create_state(), deque(), 0.0, []
    while True:
        left = max(TIME_LIMIT - seconds, 1e-3)
        limits = SchedulingLimits(SLOTS, 1e-3, 0.0, left / TIME_LIMIT, seconds_left=left)
        pending += search.plan_tasks(state, list(pending), limits)
        if not pending:
            return state, log
        result = (task := pending.popleft()).run_task(search)
        if hasattr(result, "work"):
            result, seconds = replace(result, seconds=result.work), seconds + result.work / SLOTS
        state = search.apply_result(state, result)
        if isinstance(task, ForestTask):
            state = unpack_state(*pack_state(state))
        log.append((task, result, list(pending)))


def fit_tree_alone(search, state, plan):
    state = replace(state, fit=ForestFit((plan,)))
    while tasks := search.fitter.plan_leaves(state, [], SchedulingLimits(1, 60.0, 0.0)):
        state = search.apply_result(state, tasks[0].run_task(search))
    return blending.collect_trees(search.root, state.fit)[0]


def count_evaluations(log):
    return sum((result.counts for _, result, _ in log), EvaluationCounts())


def test_overlapping_forests_give_the_trees_of_separate_fits(search):
    state, log = run_on_nominal_clock(search)
    overlapping_steps = {
        task.step.function.__name__
        for task, _, pending in log
        if isinstance(task, ForestTask) and any(isinstance(item, LeafTask) for item in pending)
    }
    assert overlapping_steps == {"add_trees", "collect_forest"}
    assert search.get_outcome(state).counts == count_evaluations(log)
    assert len({tree.plan.index for tree in state.trees}) == len(state.trees) > 2
    for tree in (state.trees[0], state.trees[-1]):
        expected = fit_tree_alone(search, state, tree.plan)
        np.testing.assert_array_equal(tree.members, expected.members)
        np.testing.assert_array_equal(tree.out_of_fold, expected.out_of_fold)


def test_leaves_of_a_discarded_forest_are_only_counted(search, monkeypatch):
    monkeypatch.setattr(blending, "choose_weight", lambda *_: (0.0, 0.0))
    state, log = run_on_nominal_clock(search)
    assert any(
        isinstance(task, ForestTask) and result.state.is_rejected and pending
        for task, result, pending in log
    )
    outcome = search.get_outcome(state)
    assert outcome.experts is None and len(outcome.weights)
    assert outcome.counts == count_evaluations(log)


def create_state(tree_count, weight=1.0, root_work=1e9, batch_rows=100):
    """Return a state after the probe, whose trees have made 10,000 sweeps."""
    plan = TreePlan(None, 0, 0, None, None, units=8, sweeps=10_000)
    batch = ChainBatch(0, SimpleNamespace(units=8, rows=batch_rows, work=root_work), 4)
    trees = (FittedTree(plan, None, None, None),) * tree_count
    return ExpertState(McmcState(batch), leaf_rows=750, weight=weight, trees=trees)


@pytest.mark.parametrize(("default_forest_count", "expected_fraction"), [(2, 0.77), (16, 0.096)])
def test_first_forest_is_short_unless_far_below_the_default_size(
    search, default_forest_count, expected_fraction
):
    state, budget = create_state(0), search.budget
    total_sweeps = default_forest_count * math.prod(budget.get_default_size())
    seconds = total_sweeps * budget.estimate_sweep_work(state) / state.speed
    size = budget.size_next_forest(state, SchedulingLimits(1, 1.0, 0.0, seconds_left=seconds))
    assert math.prod(size) / total_sweeps == pytest.approx(expected_fraction, rel=0.05)


@pytest.mark.parametrize(
    ("weight", "root_work", "batch_rows", "expected"),
    [
        (1.0, 1e-6, 4000, False),
        (0.75, 1.0, 100, False),
        (0.75, 1e-6, 100, True),
        (0.75, 1.0, 4000, True),
        (0.25, 1.0, 100, True),
    ],
)
def test_global_chains_get_the_remaining_time_only_if_the_model_gains(
    search, weight, root_work, batch_rows, expected
):
    state = create_state(12, weight, root_work, batch_rows)
    limits = SchedulingLimits(1, 1.0, 0.0, seconds_left=0.01)
    assert search.budget.size_next_forest(state, limits) is None
    assert search.budget.limit_next_batch(state, limits) == (limits if expected else None)


@pytest.mark.parametrize("slots", [1, 1000])
def test_shorter_trees_do_not_displace_longer_ones(search, slots):
    state = create_state(12)
    stages = [
        search.budget.size_next_forest(state, SchedulingLimits(slots, 1.0, 0.0, seconds_left=left))
        for left in np.geomspace(0.01, 1e4, 100)
    ]
    sizes = [stage for stage in stages if stage]
    assert min(count for count, _ in sizes) <= 4 < max(count for count, _ in sizes)
    assert all(sweeps >= (10_000 if count > 4 else 5_000) for count, sweeps in sizes)
