"""Runs under a time limit, with the real driver and searches on simulated workers and clocks."""

import contextlib
import heapq
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import mcdist
from mcdist.methods.samplers.mcmc import chain, search
from mcdist.methods.samplers.mcmc.experts import budget, leaves
from mcdist.runs import trainer
from mcdist.runtime import driver, tasks
from mcdist.runtime.work import merge_all
from tests.support import make_checkerboard

pytestmark = pytest.mark.slow
INPUTS = np.random.default_rng(0).normal(size=(120, 2))
TARGETS = np.sin(2 * INPUTS[:, 0]) + 0.3 * np.random.default_rng(1).normal(size=120)


class SimulatedPool:
    """Each move of a chain takes `get_move_seconds()`, and nothing else takes any time."""

    def __init__(self):
        self.now = self.task_clock = 0.0
        self.get_worker_count = lambda: 1
        self.get_move_seconds = lambda: 4e-7
        self.results, self.group_ids = [], itertools.count()

    def open_pool(self, config, searches, start_in_process):
        self.searches, self.now = searches, 0.0
        return contextlib.nullcontext(self)

    def count_ready_slots(self):
        return self.get_worker_count()

    def scale_workers(self, estimate_demand):
        pass

    def submit_tasks(self, group):
        results = [task.run_task(self.searches) for task in group]
        end, group_id = self.now + max(result.seconds for result in results), next(self.group_ids)
        heapq.heappush(self.results, (end, group_id, merge_all(results)))
        return group_id

    def collect_results(self, timeout):
        if not self.results or self.results[0][0] > self.now + timeout:
            self.now += timeout
            return []
        self.now, group_id, result = heapq.heappop(self.results)
        return [(group_id, result)]

    def cancel_groups(self, group_ids):
        self.results.clear()


@pytest.fixture
def pool(monkeypatch):
    pool, run_sweeps = SimulatedPool(), chain.run_sweeps

    def run_timed_sweeps(*arguments):
        state = run_sweeps(*arguments)
        pool.task_clock += state.proposal_count * pool.get_move_seconds()
        return state

    clock = SimpleNamespace(monotonic=lambda: pool.now, perf_counter=lambda: pool.task_clock)
    for module in (chain, search, leaves, tasks, driver):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(driver, "SECONDS_PER_WORKER", 0.0)
    monkeypatch.setattr(driver, "TASK_SECONDS", 0.01)
    monkeypatch.setattr(budget, "_BYTES_PER_SECOND", 1e12)
    monkeypatch.setattr(chain, "run_sweeps", run_timed_sweeps)
    monkeypatch.setattr(trainer, "open_pool", pool.open_pool)
    return pool


def get_members(run):
    return run.predictor.nodes[0].members


def assert_improved(before, after):
    assert not np.array_equal(get_members(before), get_members(after))
    assert after.summary["nodes"][0]["sweeps"] > before.summary["nodes"][0]["sweeps"]
    assert after.summary["out_of_fold_rows"] == len(TARGETS)
    assert "unchanged" not in " ".join(after.summary["remarks"])


def test_resume_with_time_after_sweeps_uses_every_worker(pool, tmp_path):
    before = mcdist.train(INPUTS, TARGETS, run=tmp_path, sweeps=30, chains=2)
    pool.get_worker_count = lambda: 6
    after = mcdist.resume(tmp_path, time=0.04)
    assert_improved(before, after)
    assert after.summary["task_seconds"] - before.summary["task_seconds"] > 0.8 * 6 * 0.04


def test_resume_with_small_fraction_of_total_time_extends_chains(pool, tmp_path):
    before = mcdist.train(INPUTS, TARGETS, run=tmp_path, time=0.3)
    assert_improved(before, mcdist.resume(tmp_path, time=0.004))


def test_extension_forks_chains_for_further_workers(pool, tmp_path):
    before = mcdist.train(INPUTS, TARGETS, run=tmp_path, time=0.3)
    pool.get_worker_count = lambda: 7
    after = mcdist.resume(tmp_path, time=0.03)
    assert_improved(before, after)
    assert after.summary["sizes"] == before.summary["sizes"]
    assert after.summary["vote"] == before.summary["vote"]
    assert after.summary["train_cost"] == pytest.approx(before.summary["train_cost"], rel=0.1)
    assert after.summary["task_seconds"] - before.summary["task_seconds"] > 0.8 * 7 * 0.03


def test_workers_that_join_late_are_used(pool, monkeypatch):
    monkeypatch.setattr(driver, "TASK_SECONDS", 0.002)  # short beside the time that they get
    pool.get_worker_count = lambda: 4 if pool.now < 0.03 else 10
    summary = mcdist.train(INPUTS, TARGETS, time=0.06).summary
    assert summary["task_seconds"] > 0.8 * (4 + 10) * 0.03
    assert summary["out_of_fold_rows"] == len(TARGETS)


@pytest.mark.parametrize("options", [{}, {"hidden": 3}])
def test_batch_finishes_in_time_when_workers_slow_down(pool, tmp_path, options):
    before = mcdist.train(INPUTS, TARGETS, run=tmp_path, sweeps=30, **options)
    pool.get_move_seconds = lambda: 4 * 4e-7
    assert_improved(before, mcdist.resume(tmp_path, time=0.2))


def test_batch_that_cannot_beat_previous_one_is_replaced_by_extension(pool, tmp_path):
    before = mcdist.train(INPUTS, TARGETS, run=tmp_path, time=0.1)
    pool.get_move_seconds = lambda: 10 * 4e-7
    after = mcdist.resume(tmp_path, time=0.4)
    assert_improved(before, after)
    assert after.summary["sizes"] == before.summary["sizes"]


def test_unchanged_model_is_explained(pool, tmp_path, caplog):
    before = mcdist.train(INPUTS, TARGETS, run=tmp_path, hidden=3, sweeps=300)
    after = mcdist.resume(tmp_path, time=0.001)
    assert np.array_equal(get_members(before), get_members(after))
    note = after.summary["remarks"][-1]
    assert note.startswith("The model is unchanged") and "--time 1s" in note and note in caplog.text
    assert_improved(before, mcdist.resume(tmp_path, time=before.summary["seconds"]))


def test_critical_path_of_equal_chains_is_one_chain(pool, tmp_path):
    pool.get_worker_count = lambda: 3
    summary = mcdist.train(INPUTS, TARGETS, run=tmp_path, hidden=3, sweeps=600, chains=5).summary
    assert summary["critical_path_seconds"] == pytest.approx(summary["task_seconds"] / 5)
    resumed = mcdist.resume(tmp_path, chains=8).summary
    assert resumed["critical_path_seconds"] == pytest.approx(2 * summary["critical_path_seconds"])


@pytest.mark.parametrize("worker_count", [1, 8])
def test_added_time_improves_local_experts_on_every_worker(pool, tmp_path, worker_count):
    table, (inputs, targets) = make_checkerboard(2400), make_checkerboard(1000, seed=1)
    before = mcdist.train(*table, run=tmp_path, sweeps=20)
    pool.get_worker_count = lambda: worker_count
    after = mcdist.resume(tmp_path, time=0.3 / worker_count)
    errors = [np.mean((run.predict(inputs) - targets) ** 2) for run in (before, after)]
    assert after.summary["expert_count"] > 0 and errors[1] < 0.8 * errors[0]
    assert after.summary["task_seconds"] - before.summary["task_seconds"] > 0.7 * 0.3


def test_time_too_short_for_a_tree_is_explained(pool, tmp_path):
    inputs, targets = make_checkerboard(2400)
    before = mcdist.train(inputs, targets, run=tmp_path, sweeps=20)
    after = mcdist.resume(tmp_path, time=0.002)
    assert before.summary["expert_weight"] == 1
    np.testing.assert_array_equal(after.predict(inputs), before.predict(inputs))
    assert "a further tree of local experts" in after.summary["remarks"][-1]


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (5e4, 1e3)])
def test_heavy_tailed_noise_gets_more_chains_in_any_units(pool, offset, scale):
    random = np.random.default_rng(2)
    inputs, noise = random.normal(size=(300, 1)), random.normal(size=300)
    outliers = 30 * np.resize([1, -1], 300) * (np.arange(300) < 2)
    runs = (
        mcdist.train(inputs, offset + scale * targets, link="identity", time=0.1)
        for targets in (inputs[:, 0] + noise, inputs[:, 0] + noise + outliers)
    )
    gaussian, heavy_tailed = (run.summary["nodes"][0] for run in runs)
    assert gaussian["chains"] == 4 < heavy_tailed["chains"]
