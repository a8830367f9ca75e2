"""Pools that add workers on demand."""

import signal
import time
from contextlib import suppress
from types import SimpleNamespace

import distributed
import numpy as np
import psutil
import pytest

import mcdist
from mcdist.runtime import tasks
from mcdist.runtime.cluster.keys import build_security, generate_keys
from mcdist.runtime.cluster_config import ClusterConfig
from mcdist.runtime.pool import open_pool
from mcdist.runtime.signals import catch_signals
from tests.runtime.stubs import LookupTask, StubData
from tests.runtime.support import have_exited, list_descendants, wait_until

XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]
SEARCH = {"method": "paper", "hidden": 2, "cost": "mse", "keep": 100, "max_rounds": 3}


@pytest.fixture(autouse=True)
def two_cpus(monkeypatch):
    monkeypatch.setattr("dask.system.cpu_count", lambda: 2)


@pytest.mark.service
def test_growing_pool_transfers_pending_groups_to_workers(monkeypatch):
    monkeypatch.setattr("mcdist.runtime.pool._SCALE_SECONDS", 0)
    driver_pid, existing = psutil.Process().pid, set(list_descendants(psutil.Process().pid))
    with open_pool(ClusterConfig(), StubData(), start_in_process=True) as pool:
        pool.scale_workers(lambda max_workers: 1)
        assert set(list_descendants(driver_pid)) <= existing
        pool.scale_workers(lambda max_workers: max_workers)
        pending_id = pool.submit_tasks([LookupTask(5, 0.02)])
        while pool.count_ready_slots() == 1:
            ((group_id, result),) = pool.collect_results(0)
            assert (group_id, result.pids) == (pending_id, {driver_pid})
            pending_id = pool.submit_tasks([LookupTask(5, 0.02)])
        assert pool.count_ready_slots() == 2
        ((group_id, result),) = wait_until(lambda: pool.collect_results(1))
        assert (group_id, result.total) == (pending_id, 5) and driver_pid not in result.pids
        workers = set(list_descendants(driver_pid)) - existing
    assert len(workers) == 3 and have_exited(workers)


@pytest.mark.slow
def test_only_long_runs_start_workers(monkeypatch):
    class Launched(Exception):
        pass

    def raise_launched(*_):
        raise Launched

    monkeypatch.setattr("mcdist.runtime.pool.create_launcher", raise_launched)
    assert mcdist.train(*XOR, **SEARCH, samples=1e4).summary["samples"]
    with pytest.raises(Launched):
        mcdist.train(*XOR, **SEARCH, samples=1e12)


def test_signal_aborts_compilation():
    def compile_slowly():
        signal.raise_signal(signal.SIGINT)
        with suppress(Exception):
            time.sleep(100)
        pytest.fail("compilation was not aborted")

    shared = SimpleNamespace(compile_kernels=compile_slowly)
    with catch_signals(True) as received, open_pool(ClusterConfig(), shared, start_in_process=True):
        signal.raise_signal(signal.SIGTERM)
    assert received == ["SIGINT", "SIGTERM"]


@pytest.mark.service
def test_adaptive_cluster_scales_with_demand():
    options = {
        "n_workers": 0,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "protocol": "tls",
        "security": build_security(generate_keys()),
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
        "processes": False,
    }
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=6, interval="100ms")
        with open_pool(ClusterConfig(client=client), StubData()) as pool:
            wait_until(
                lambda: (
                    pool.scale_workers(lambda max_workers: 3) or len(cluster.scheduler.workers) >= 3
                )
            )
            assert len(cluster.plan) == 3
        wait_until(lambda: not cluster.scheduler.workers and not cluster.scheduler.tasks)
        remote_run = mcdist.train(*XOR, **SEARCH, samples=1e5, client=client)
    local_run = mcdist.train(*XOR, **SEARCH, samples=1e5, workers=1)
    assert np.array_equal(remote_run.weights()["estimate"], local_run.weights()["estimate"])


def test_search_set_evicts_least_recently_used_nodes(monkeypatch):
    monkeypatch.setattr(tasks, "_MAX_CACHED_ROWS", 30)
    released = []

    def make_search(node, rows):
        problem = SimpleNamespace(row_count=rows, clear_cache=lambda: released.append(node))
        return SimpleNamespace(problem=problem)

    searches = tasks.SearchSet(tuple(map(make_search, range(5), [10, 10, 10, 10, 99])))
    for node in (0, 1, 2, 0, 3, 0, 4, 4):
        searches.get_search(node)
    assert released == [1, 2, 3, 0]
