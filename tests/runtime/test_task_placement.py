"""Pools whose table is sent only to the workers that need it."""

import asyncio
import os
import pickle

import numpy as np
import pytest

from mcdist.methods.protocol import SchedulingLimits
from mcdist.runtime.cluster import remote, table_demand
from mcdist.runtime.cluster_config import ClusterConfig
from mcdist.runtime.tasks import NodeTask, SearchSet
from tests.runtime.stubs import LookupTask, SignalTask, StubData
from tests.runtime.support import open_ready_pool, run_group, wait_until
from tests.support import build_search, make_checkerboard


def count_table_holders(pool):
    def has_table(dask_worker):
        return any(part == remote.TABLE for _, part in remote._pool_data[dask_worker])

    async def query_workers():
        return await pool._client.run(has_table)

    return sum(asyncio.run_coroutine_threadsafe(query_workers(), pool._loop).result().values())


@pytest.mark.service
def test_workers_hold_the_table_only_while_tasks_need_it(tmp_path, monkeypatch):
    monkeypatch.setattr(table_demand, "RELEASE_SECONDS", 1.0)
    shared = StubData(np.arange(100), row_free_part=StubData(-np.arange(100)))
    with open_ready_pool(ClusterConfig(workers=2), shared) as pool:
        result = run_group(pool, [LookupTask(3, 0.02, placement="any worker")] * 6)
        assert (result.total, len(result.pids), count_table_holders(pool)) == (-18, 2, 0)
        result = run_group(pool, [LookupTask(4, placement="driver")])
        assert (result.total, result.pids, count_table_holders(pool)) == (4, {os.getpid()}, 0)
        assert (run_group(pool, [LookupTask(5)]).total, count_table_holders(pool)) == (5, 1)
        wait_until(lambda: count_table_holders(pool) == 0)
        assert run_group(pool, [SignalTask(tmp_path / "runs", 1)]).total == 7


def test_leaf_task_is_sent_only_its_own_rows():
    search = build_search(*make_checkerboard(20_000), sweeps=10)
    state, limits = search.create_state(), SchedulingLimits(100, 1.0, 0.0)
    while not state.fit:
        for task in search.plan_tasks(state, [], limits):
            state = search.apply_result(state, task.run_task(search))
    task, searches = NodeTask(0, search.plan_tasks(state, [], limits)[0]), SearchSet((search,))
    sent = [pickle.dumps(item) for item in (task, searches.get_row_free_part())]
    assert task.placement == "any worker"
    assert sum(map(len, sent)) < 0.15 * search.problem.train.inputs.nbytes
    remote_task, row_free_part = map(pickle.loads, sent)
    (actual,) = remote_task.run_task(row_free_part).result.paused
    (expected,) = task.run_task(searches).result.paused
    np.testing.assert_array_equal(actual.out_of_fold, expected.out_of_fold)
    np.testing.assert_array_equal(actual.integrator, expected.integrator)
