"""All uses of private or unstable APIs of `distributed`."""

import pickle
from typing import Any, NamedTuple

from dask.utils import key_split
from distributed import Client, Scheduler, Worker
from distributed.node import ServerNode
from distributed.scheduler import TaskState, WorkerState
from distributed.stealing import WorkStealing
from distributed.utils import get_ip, get_ip_interface
from tornado.ioloop import PeriodicCallback


def get_interface_address(name: str) -> str:
    return get_ip_interface(name)


def get_route_address(host: str) -> str:
    """Return this machine's address on the route to `host`."""
    return get_ip(host)


def reduce_send_interval(client: Client) -> None:
    """Shorten Dask's 10 ms message batching, which would dominate a round trip."""
    assert client.scheduler_comm
    client.scheduler_comm.interval = 0.001


class _LeanServer(ServerNode):
    serves_http = False

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Start HTTP only if `serves_http`: Dask has no such option, and TLS does not cover it."""
        if self.serves_http:
            super().start_http_server(*args, **kwargs)

    def start_periodic_callbacks(self) -> None:
        self.periodic_callbacks["mcdist"] = PeriodicCallback(self.run_maintenance, 10_000)
        super().start_periodic_callbacks()

    def run_maintenance(self) -> None:
        key_split.cache_clear()  # it retains the last 100,000 task keys: 30 MB


class LeanScheduler(_LeanServer, Scheduler):
    def __init__(self, dashboard: str | None, **options: Any) -> None:
        self.serves_http = dashboard is not None
        # The other extensions are unused, and `spans` retains every task group.
        extensions = {"stealing": WorkStealing}
        super().__init__(dashboard_address=dashboard, extensions=extensions, **options)

    def run_maintenance(self) -> None:
        super().run_maintenance()
        if stealing := self.periodic_callbacks.get("stealing"):
            stealing.callback_time = max(100, 2 * len(self.workers))  # a pass visits every worker

    def decide_worker_non_rootish(self, ts: TaskState) -> WorkerState | None:
        """Choose the worker with the shortest queue.

        Dask's start-time estimate makes the same choice for identical tasks, but dominates the
        scheduler's CPU time with 1,000 workers.
        """
        if ts.dependencies or len(ts.resource_restrictions or ()) != 1:
            return super().decide_worker_non_rootish(ts)
        holders = self.resources.get(next(iter(ts.resource_restrictions or ())), {})
        candidates = (worker for worker in self.running if worker.address in holders)
        return min(
            candidates, key=lambda worker: len(worker.processing) / worker.nthreads, default=None
        )


class LeanWorker(_LeanServer, Worker):
    async def start_unsafe(self) -> Worker:
        await super().start_unsafe()
        # The scheduler counts one thread. The second runs merges while a task is running.
        self.state.nthreads = 2
        return self


# The rest of this module runs on the scheduler, whether mcdist's or the user's.


class WorkerInfo(NamedTuple):
    """The scheduler's view of a worker."""

    name: str
    identity: str  # a later worker can reuse an address
    threads: int
    last_seen: float
    has_pool_tasks: bool


def list_workers(pool_id: str, dask_scheduler: Scheduler) -> bytes:
    """Return the workers by address and the client ids, pickled so that Dask skips traversal."""
    workers = {
        address: WorkerInfo(
            str(worker.name),
            worker.server_id,
            worker.nthreads,
            worker.last_seen,
            any(
                pool_id in (task.resource_restrictions or ())
                for tasks in (worker.processing, worker.has_what)
                for task in tasks
            ),
        )
        for address, worker in dask_scheduler.workers.items()
    }
    return pickle.dumps((workers, set(dask_scheduler.clients)))


def schedule_waiting_tasks(address: str, dask_scheduler: Scheduler) -> None:
    """Schedule tasks that have no worker. Dask does not when a worker gains a resource."""
    if worker := dask_scheduler.workers.get(address):
        runnable = dask_scheduler.bulk_schedule_unrunnable_after_adding_worker(worker)
        dask_scheduler.transitions(runnable, "mcdist-worker-warm")


async def evict_worker(address: str, dask_scheduler: Scheduler) -> None:
    """Restart or remove the worker at `address`, as Dask does after five minutes of silence."""
    await dask_scheduler.restart_workers(
        [address], timeout=5, wait_for_workers=False, on_error="return", stimulus_id="mcdist-frozen"
    )
