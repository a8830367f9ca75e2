"""Local experts, against a NumPy evaluation of the stored arrays and against known functions."""

import itertools
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import mcdist
from mcdist.methods.protocol import SchedulingLimits
from mcdist.methods.samplers.mcmc.experts.forest import FittedLeaf, LeafProgress
from mcdist.methods.samplers.mcmc.experts.tree_fitting import build_tree
from mcdist.methods.samplers.mcmc.search import McmcState
from mcdist.runtime.packing import pack_state, unpack_state
from mcdist.runtime.work import merge_all
from tests.support import build_search, make_checkerboard, make_random_examples, run_search

INPUTS, TARGETS = make_checkerboard(2400)
TEST_INPUTS, TEST_TARGETS = make_checkerboard(1500, seed=1)
BUDGET = {"sweeps": 40, "workers": 1}


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    return mcdist.train(INPUTS, TARGETS, run=tmp_path_factory.mktemp("experts") / "run", **BUDGET)


def find_leaf(tree, row):
    node = 0
    while node >= 0:
        node = tree.children[node][int(row[tree.features[node]] > tree.thresholds[node])]
    return -1 - node


def pool_networks(members, sizes, row):
    features, units, outputs = sizes
    scores = []
    for weights in members.astype(float):
        hidden, output = np.split(weights, [units * (features + 1)])
        activations = np.tanh(hidden.reshape(units, -1) @ np.r_[row, 1])
        scores.append(output.reshape(outputs, -1) @ np.r_[activations, 1])
    if outputs == 1:
        return np.mean(scores, axis=0)
    return 2 * np.log(np.sqrt(softmax(scores, axis=1)).mean(axis=0))


def compute_reference_scores(run, inputs):
    node, scores = run.predictor.nodes[0], []
    for row in run.encoding.read_inputs(inputs):
        local = [
            pool_networks(members[find_leaf(tree, row)], node.experts.sizes, row)
            for tree, members in zip(node.experts.trees, node.experts.members, strict=True)
        ]
        own, weight = (
            pool_networks(node.members, run.predictor.network.sizes, row),
            node.experts.weight,
        )
        scores.append((1 - weight) * own + weight * np.mean(local, axis=0))
    return np.array(scores)


def test_experts_lower_the_loss_of_a_locally_varying_target(regression):
    plain = mcdist.train(INPUTS, TARGETS, vote=32, **BUDGET)
    errors = [
        np.mean((run.predict(TEST_INPUTS) - TEST_TARGETS) ** 2) for run in (regression, plain)
    ]
    assert regression.summary["expert_count"] > 0 == plain.summary["expert_count"]
    assert errors[0] < 0.8 * errors[1]
    assert 0.9 < regression.summary["validation_cost"] / errors[0] < 2  # high without noise
    ends = regression.predictions(TEST_INPUTS, interval=0.9)
    assert 0.86 < np.mean((ends["low"] <= TEST_TARGETS) & (ends["high"] >= TEST_TARGETS)) < 0.95


def test_prediction_matches_numpy_after_storage_and_pickling(regression):
    scores = compute_reference_scores(regression, TEST_INPUTS[:40])[:, 0]
    expected = scores * regression.encoding.target_scale + regression.encoding.target_mean
    predictions = regression.predict(TEST_INPUTS)
    np.testing.assert_allclose(predictions[:40], expected, atol=1e-3)
    for run in (mcdist.load(regression.summary["run"]), pickle.loads(pickle.dumps(regression))):
        np.testing.assert_array_equal(run.predict(TEST_INPUTS), predictions)
        np.testing.assert_array_equal(run.predict(TEST_INPUTS[7:8]), predictions[7:8])


def test_weighted_classes_match_numpy():
    labels, weights = (
        np.digitize(TARGETS, [-0.3, 0.3]),
        np.random.default_rng(0).uniform(1, 2, 2400),
    )
    run = mcdist.train(INPUTS, labels, sample_weight=weights, task="classify", **BUDGET)
    expected = softmax(compute_reference_scores(run, TEST_INPUTS[:40]), axis=1)
    np.testing.assert_allclose(run.predict_proba(TEST_INPUTS[:40]), expected, atol=1e-3)


def test_exposure_and_link_apply_to_experts():
    random = np.random.default_rng(0)
    years = random.uniform(0.5, 2, len(INPUTS))
    counts = random.poisson(years * 50 * np.exp(TARGETS))
    table = pd.DataFrame(INPUTS).add_prefix("x").assign(years=years, y=counts)
    run = mcdist.train(table, target="y", cost="poisson", exposure="years", **BUDGET)
    assert run.summary["expert_count"] > 0
    assert run.predict(table).sum() == pytest.approx(counts.sum(), rel=0.03)


def test_noisy_linear_table_gets_no_experts_after_a_short_probe():
    targets = INPUTS[:, 0] + np.random.default_rng(2).normal(size=len(INPUTS))
    run, plain = (mcdist.train(INPUTS, targets, **BUDGET, **extra) for extra in ({}, {"vote": 32}))
    assert run.summary["expert_count"] == 0
    assert run.summary["samples"] < 1.5 * plain.summary["samples"]
    assert np.mean((run.predict(TEST_INPUTS) - TEST_INPUTS[:, 0]) ** 2) < 0.02


def test_forest_is_invariant_to_slots_pauses_and_serialization(regression):
    search = build_search(INPUTS, TARGETS, sweeps=BUDGET["sweeps"])
    state, step = search.create_state(), 0
    while tasks := search.plan_tasks(state, [], SchedulingLimits(3, 0.0, 0.0)):
        # The first result of some rounds is lost, as when a worker is killed.
        for task in reversed(tasks[(step := step + 1) % 3 == 0 :]):
            state = search.apply_result(state, task.run_task(search))
        state = unpack_state(*pack_state(state))
    expected = regression.predictor.nodes[0].experts
    for experts in (search.get_outcome(item).experts for item in (state, run_search(search))):
        assert experts.weight == expected.weight
        np.testing.assert_array_equal(np.vstack(experts.members), np.vstack(expected.members))


def test_timed_run_on_many_workers_gives_the_table_to_four():
    search = build_search(INPUTS, TARGETS, time=1)
    state, limits = search.create_state(), SchedulingLimits(50, 1.0, 0.0, seconds_left=1.0)
    while not state.fit:
        tasks = search.plan_tasks(state, [], limits)
        assert len(tasks) <= 4
        for task in tasks:
            state = search.apply_result(state, task.run_task(search))
    assert state.root.batch.chain_count == 4


@pytest.mark.parametrize("time_factor", [10, 1000])
def test_timed_run_probes_against_a_batch_as_long_as_the_pilot(time_factor):
    pilot = build_search(INPUTS, TARGETS).create_state().root.batch
    search = build_search(INPUTS, TARGETS, time=1)
    seconds = time_factor * pilot.chain_count * pilot.work
    state, limits = search.create_state(), SchedulingLimits(1, 1.0, 0.0, seconds_left=seconds)
    (task,) = search.plan_tasks(state, [], limits)
    assert search.apply_result(state, task.run_task(search)).root.batch.config == pilot.config


@pytest.mark.parametrize(
    ("class_count", "row_fraction", "weight", "expected"),
    [(2, 0.4, 0.75, True), (2, 0.4, 0.25, False), (2, 1.0, 0.75, False), (4, 0.4, 0.75, False)],
)
def test_global_chains_get_the_default_work_unless_the_pilot_suffices(
    class_count, row_fraction, weight, expected
):
    labels = np.argsort(np.argsort(TARGETS)) * class_count // len(TARGETS)
    state = build_search(INPUTS, labels, task="classify").create_state()
    search, pilot = build_search(INPUTS, labels, task="classify", time=1), state.root.batch
    rows = int(row_fraction * search.problem.row_count)
    pilot = replace(pilot, config=replace(pilot.config, rows=rows))
    state = replace(state, root=McmcState(pilot), weight=weight, leaf_rows=750)
    assert search.budget.has_dominant_experts(state) == expected

    default_work = search.root.default_work
    seconds = 3 * pilot.chain_count * default_work / state.speed
    state = search.start_stage(state, SchedulingLimits(1, 1.0, 0.0, seconds_left=seconds))
    assert (state.planned_count > 0) == expected
    assert state.root.batch.work == pytest.approx(pilot.work if expected else default_work, 0.02)


def test_leaf_progress_merges_in_any_order():
    paused = [SimpleNamespace(index=index, move_index=moves) for index, moves in ((0, 5), (1, 5))]
    later = SimpleNamespace(index=1, move_index=9)
    parts = [
        LeafProgress(paused=tuple(paused)),
        LeafProgress(finished=(FittedLeaf(2, None, None, None),), paused=(later,)),
        LeafProgress(finished=(FittedLeaf(0, None, None, None),)),
    ]
    for ordering in itertools.permutations(parts):
        merged = merge_all(ordering)
        assert merged.paused == (later,)
        assert [leaf.index for leaf in merged.finished] == [0, 2]


@pytest.mark.parametrize("class_count", [0, 3])
def test_tree_partitions_rows_on_allowed_features(class_count):
    examples, rows = make_random_examples(4000, 5, class_count), np.arange(4000)
    tree = build_tree(examples, rows, class_count, np.array([1, 3]), 200, (0,))
    leaves = dict(tree.partition_rows(examples.inputs))
    assert set(tree.features) <= {1, 3} and len(leaves) == tree.leaf_count
    assert all(30 < len(indices) <= 300 for indices in leaves.values())
    assert all(
        find_leaf(tree, examples.inputs[indices[0]]) == leaf for leaf, indices in leaves.items()
    )
    np.testing.assert_array_equal(np.sort(np.concatenate(list(leaves.values()))), rows)


def test_constant_features_give_no_tree():
    examples = make_random_examples(1000, 2)
    examples.inputs[:] = 1
    assert build_tree(examples, np.arange(1000), 0, np.arange(2), 100, (0,)) is None
