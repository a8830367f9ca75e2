"""The Dask pool: each task group is a tree of tasks and merges that runs on the workers."""

import asyncio
import queue
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, suppress
from typing import Any, Self

import cloudpickle
import distributed
import numpy as np

from mcdist.errors import RunError
from mcdist.runtime.cluster import remote
from mcdist.runtime.cluster.adaptive import Placeholders
from mcdist.runtime.cluster.calls import make_lost_scheduler_error
from mcdist.runtime.cluster.connection import await_cleanup, connect_client
from mcdist.runtime.cluster.launchers import Launcher
from mcdist.runtime.cluster.servers import configure_dask
from mcdist.runtime.cluster.worker_registry import WorkerRegistry
from mcdist.runtime.cluster_config import ClusterConfig
from mcdist.runtime.work import DemandEstimator, PoolTask, SharedData, merge_all, next_group_id

FAN_IN = 8
MAX_ATTEMPTS = 10  # Dask fails a task after 4 worker deaths, so a group survives 40
_SCALE_SECONDS = 1.0
_MAX_PLACEHOLDERS = 256  # the scheduler scans every placeholder when a worker joins


class DaskPool:
    """A pool whose Dask calls all run on one event loop in a background thread.

    The caller therefore never blocks on the network, and keeps its signal handlers.
    """

    def __init__(self, config: ClusterConfig, shared: SharedData, launcher: Launcher) -> None:
        self._config, self._shared = config, shared
        self._launcher = launcher
        self._registry = WorkerRegistry(shared, launcher)
        self._client: distributed.Client | None = None
        self._connected = asyncio.Event()
        self._futures: dict[int, Future[Any]] = {}
        self._finished: Future[None] = Future()
        self._completed_ids: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._finished.add_done_callback(lambda _: self._completed_ids.put(None))
        self._placeholders = Placeholders()
        self._next_scale_time = 0.0
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(configure_dask())
        self._loop = asyncio.new_event_loop()
        # Dask leaves exceptions unretrieved when a peer dies. Fatal ones arrive in `_finished`.
        self._loop.set_exception_handler(lambda *_: None)
        self._serve_task = self._loop.create_task(self._serve_client())
        thread = threading.Thread(target=self._run_loop, name="mcdist-pool", daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._stack:
            self.cancel_groups(list(self._futures))
            self._loop.call_soon_threadsafe(self._shut_down)

    def count_ready_slots(self) -> int:
        self._raise_if_failed()
        return self._registry.slot_count

    def get_wait_reason(self) -> str:
        if not self._connected.is_set():
            return f"the scheduler {self._config.scheduler or 'to start'}"
        if self._registry.loading_count:
            return "workers to load the data and compile"
        return self._launcher.get_wait_reason()

    def scale_workers(self, estimate_demand: DemandEstimator) -> None:
        """Request more slots from an external cluster, which may be adaptive."""
        if not (self._config.is_external and self._connected.is_set()):
            return
        if time.monotonic() >= self._next_scale_time:
            assert self._client
            slots = self._registry.slot_count
            self._next_scale_time = time.monotonic() + _SCALE_SECONDS * max(1, slots / 100)
            requested = estimate_demand(slots + min(max(8, 3 * slots), _MAX_PLACEHOLDERS))
            request = self._placeholders.set_count(self._client, max(0, requested - slots))
            asyncio.run_coroutine_threadsafe(request, self._loop)

    def submit_tasks(self, tasks: Sequence[PoolTask]) -> int:
        return self.submit_group(next_group_id(), tasks)

    def submit_group(self, group_id: int, tasks: Sequence[PoolTask]) -> int:
        if tasks[0].placement == "driver":
            work = asyncio.to_thread(merge_all, (task.run_task(self._shared) for task in tasks))
        else:
            # Pickled, so that the scheduler does not import the kernel. Dask sends an array
            # out of band, but would copy and scan `bytes` at each hop.
            pickled = [np.frombuffer(cloudpickle.dumps(task), np.uint8) for task in tasks]
            work = self._place_group(pickled, needs_table=tasks[0].placement == "table")
        self._futures[group_id] = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._futures[group_id].add_done_callback(lambda _: self._completed_ids.put(group_id))
        return group_id

    def collect_results(self, timeout: float) -> list[tuple[int, Any]]:
        self._raise_if_failed()
        completed_ids: list[int] = []
        with suppress(queue.Empty):
            while (group_id := self._completed_ids.get(not completed_ids, timeout)) is not None:
                if group_id in self._futures:  # else it was cancelled
                    completed_ids.append(group_id)
        self._raise_if_failed()
        return [(group_id, self._futures.pop(group_id).result()) for group_id in completed_ids]

    def cancel_groups(self, group_ids: Iterable[int]) -> None:
        for group_id in list(group_ids):
            if future := self._futures.pop(group_id, None):
                future.cancel()

    def _raise_if_failed(self) -> None:
        if self._finished.done():
            self._finished.result()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            asyncio.set_event_loop(self._loop)
            self._loop.run_forever()

    def _shut_down(self) -> None:
        if not self._finished.done():  # otherwise it is already cleaning up
            self._serve_task.cancel()
        self._serve_task.add_done_callback(lambda _: self._loop.stop())

    async def _serve_client(self) -> None:
        try:
            async with connect_client(self._config, self._launcher) as self._client:
                self._connected.set()
                try:
                    await self._registry.monitor_workers(self._client)
                except Exception as error:
                    # Set it first, because closing the client fails every group.
                    self._finished.set_exception(error)
                finally:
                    if self._config.is_external and self._client.status == "running":
                        await await_cleanup(self._registry.release_workers)
        except Exception as error:
            if not self._finished.done():
                self._finished.set_exception(error)

    async def _place_group(self, tasks: list[np.ndarray], needs_table: bool) -> Any:
        await self._connected.wait()
        if not (needs_table and (demand := self._registry.table_demand)):
            return await self._compute_group(tasks, remote.COMMON)
        async with demand.reserve_slots(len(tasks)):
            return await self._compute_group(tasks, remote.TABLE)

    async def _compute_group(self, tasks: list[np.ndarray], part: str) -> Any:
        assert self._client
        for _ in range(MAX_ATTEMPTS):
            if self._client.status != "running":
                raise make_lost_scheduler_error()
            root = self._submit_tree(self._client, tasks, part)
            try:
                return await root
            except (distributed.KilledWorker, CancelledError):
                continue
            except OSError as error:
                if root.status == "error":
                    raise  # raised by the task itself
                raise make_lost_scheduler_error() from error
            finally:
                root.release()
        raise RunError("a task keeps killing its workers: is there enough memory?")

    def _submit_tree(
        self, client: distributed.Client, tasks: list[np.ndarray], part: str
    ) -> distributed.Future:
        pool_id = client.id
        level = client.map(
            remote.run_task,
            tasks,
            pool_id=pool_id,
            part=part,
            pure=False,
            resources={pool_id: 1, pool_id + part: 1},
        )
        while len(level) > 1:
            groups = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
            # A merge needs no slot and has priority: it frees memory, and the driver waits for it.
            level = [
                client.submit(
                    remote.merge_results, *group, pure=False, resources={pool_id: 0}, priority=1
                )
                for group in groups
            ]
        return level[0]
