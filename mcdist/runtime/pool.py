"""Worker pools. They run task groups: lists of tasks whose results merge into one."""

import importlib
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol

from mcdist.runtime.cluster.launcher_factory import create_launcher
from mcdist.runtime.cluster.launchers import Launcher
from mcdist.runtime.cluster_config import ClusterConfig, count_default_workers
from mcdist.runtime.signals import abort_on_signal
from mcdist.runtime.work import DemandEstimator, PoolTask, SharedData, merge_all, next_group_id

if TYPE_CHECKING:
    from mcdist.runtime.cluster.dask_pool import DaskPool

_SCALE_SECONDS = 0.3  # of work before the remaining time can be estimated


class WorkerPool(Protocol):
    def count_ready_slots(self) -> int:
        """Return the number of ready task slots. Raise RunError if the pool has failed."""

    def get_wait_reason(self) -> str:
        """Return what the pool lacks while it has no slots, as text to follow "waiting for"."""

    def scale_workers(self, estimate_demand: DemandEstimator) -> None:
        """Add workers if the pool can and `estimate_demand` justifies them. Call it often."""

    def submit_tasks(self, tasks: Sequence[PoolTask]) -> int:
        """Start `tasks` as one group, and return the group's id."""

    def collect_results(self, timeout: float) -> list[tuple[int, Any]]:
        """Return (group id, merged result) pairs, waiting up to `timeout` seconds for one."""

    def cancel_groups(self, group_ids: Iterable[int]) -> None: ...


class InProcessPool:
    """A pool with one slot and no Dask: `collect_results` runs the tasks."""

    def __init__(self, shared: SharedData) -> None:
        with abort_on_signal():  # compiling may take seconds
            shared.compile_kernels()
        self._shared = shared
        self.task_groups: dict[int, list[PoolTask]] = {}

    def count_ready_slots(self) -> int:
        return 1

    def get_wait_reason(self) -> str:
        return "nothing"

    def scale_workers(self, estimate_demand: DemandEstimator) -> None:
        pass

    def submit_tasks(self, tasks: Sequence[PoolTask]) -> int:
        group_id = next_group_id()
        self.task_groups[group_id] = list(tasks)
        return group_id

    def collect_results(self, timeout: float) -> list[tuple[int, Any]]:
        if not self.task_groups:
            time.sleep(timeout)
            return []
        oldest = next(iter(self.task_groups))
        tasks = self.task_groups.pop(oldest)
        return [(oldest, merge_all(task.run_task(self._shared) for task in tasks))]

    def cancel_groups(self, group_ids: Iterable[int]) -> None:
        for group_id in group_ids:
            self.task_groups.pop(group_id, None)


class GrowingPool:
    """A pool that starts in-process and adds workers once the run is long enough to need them.

    It keeps running tasks while the workers start, then transfers its pending groups to them.
    """

    def __init__(self, shared: SharedData, stack: ExitStack) -> None:
        self._shared, self._stack = shared, stack
        self._local_pool = InProcessPool(shared)
        self._active_pool: WorkerPool = self._local_pool
        self._next_scale_time = time.monotonic() + _SCALE_SECONDS
        self._launcher: Launcher | None = None
        self._import_thread = threading.Thread(target=_import_dask, name="mcdist-import")
        self._dask_pool: DaskPool | None = None

    def scale_workers(self, estimate_demand: DemandEstimator) -> None:
        if self._launcher or time.monotonic() < self._next_scale_time:
            return
        self._next_scale_time = time.monotonic() + _SCALE_SECONDS
        if estimate_demand(2) > 1 and count_default_workers() > 1:
            self._import_thread.start()
            self._stack.callback(self._import_thread.join)
            self._launcher = self._stack.enter_context(
                _create_launcher(ClusterConfig(), self._shared)
            )

    def count_ready_slots(self) -> int:
        if self._launcher and not (self._dask_pool or self._import_thread.is_alive()):
            dask_pool = _create_dask_pool(ClusterConfig(), self._shared, self._launcher)
            self._dask_pool = self._stack.enter_context(dask_pool)
        if (
            self._active_pool is self._local_pool
            and self._dask_pool
            and self._dask_pool.count_ready_slots()
        ):
            self._active_pool = self._dask_pool
            for group_id, tasks in self._local_pool.task_groups.items():
                self._dask_pool.submit_group(group_id, tasks)
        return self._active_pool.count_ready_slots()

    def get_wait_reason(self) -> str:
        return self._active_pool.get_wait_reason()

    def submit_tasks(self, tasks: Sequence[PoolTask]) -> int:
        return self._active_pool.submit_tasks(tasks)

    def collect_results(self, timeout: float) -> list[tuple[int, Any]]:
        return self._active_pool.collect_results(timeout)

    def cancel_groups(self, group_ids: Iterable[int]) -> None:
        self._active_pool.cancel_groups(group_ids)


@contextmanager
def open_pool(
    config: ClusterConfig, shared: SharedData, start_in_process: bool = False
) -> Iterator[WorkerPool]:
    """Start or join workers, which connect and compile in the background.

    With `start_in_process` and a default `config`, workers start only when the work justifies them.
    """
    with ExitStack() as stack:
        if start_in_process and config == ClusterConfig():
            yield GrowingPool(shared, stack)
        elif config.is_in_process:
            yield InProcessPool(shared)
        else:
            # The launcher comes first, so that workers import Dask while this process does.
            launcher = stack.enter_context(_create_launcher(config, shared))
            yield stack.enter_context(_create_dask_pool(config, shared, launcher))


def _create_launcher(config: ClusterConfig, shared: SharedData) -> Launcher:
    return create_launcher(config, type(shared).__module__)


def _create_dask_pool(config: ClusterConfig, shared: SharedData, launcher: Launcher) -> "DaskPool":
    from mcdist.runtime.cluster.dask_pool import DaskPool

    return DaskPool(config, shared, launcher)


def _import_dask() -> None:
    with suppress(ImportError):  # `_create_dask_pool` raises it again
        importlib.import_module("mcdist.runtime.cluster.dask_pool")
