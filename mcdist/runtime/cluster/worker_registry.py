"""Track which workers can run tasks: prepare each new worker, and evict unresponsive ones."""

import asyncio
import logging
import pickle
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from distributed import Client

from mcdist.errors import McdistError
from mcdist.runtime.cluster import remote
from mcdist.runtime.cluster.calls import check_version, run_on_scheduler, run_on_worker
from mcdist.runtime.cluster.dask_internals import (
    WorkerInfo,
    evict_worker,
    list_workers,
    schedule_waiting_tasks,
)
from mcdist.runtime.cluster.data_transfer import DataSender
from mcdist.runtime.cluster.launchers import Launcher
from mcdist.runtime.cluster.table_demand import TableDemand
from mcdist.runtime.work import SharedData

logger = logging.getLogger("mcdist")

HEARTBEAT_TIMEOUT_SECONDS = 20.0
_STRAGGLER_SECONDS = 30.0  # how long the first ready worker waits for the other initial ones


@dataclass
class _WorkerEntry:
    info: WorkerInfo
    preparation: asyncio.Task[bool]
    table_transfer: asyncio.Task[bool] | None = None  # if the table is sent separately
    silent_seconds: float = 0.0

    @property
    def is_ready(self) -> bool:
        return _has_succeeded(self.preparation)

    @property
    def transfers(self) -> list[asyncio.Task[bool]]:
        return [task for task in (self.preparation, self.table_transfer) if task]


def _has_succeeded(transfer: asyncio.Task[bool] | None) -> bool:
    return bool(transfer and transfer.done() and transfer.result())


class WorkerRegistry:
    """Runs on the pool's event loop. Other threads only read `slot_count` and `loading_count`."""

    def __init__(self, shared: SharedData, launcher: Launcher) -> None:
        self.slot_count = 0
        self.loading_count = 0
        row_free_part = shared.get_row_free_part()
        self._common = DataSender(row_free_part or shared, remote.COMMON)
        self._table = DataSender(shared, remote.TABLE) if row_free_part else None
        self.table_demand = TableDemand(self._request_table) if self._table else None
        self._launcher = launcher
        self._entries: dict[str, _WorkerEntry] = {}
        self._first_ready_time: float | None = None
        self._has_started = False
        self._clients: set[str] = set()  # the ids of all the scheduler's clients
        self._max_worker_count = 1
        self._changed = asyncio.Event()

    async def monitor_workers(self, client: Client) -> None:
        """Poll the scheduler until cancelled, or until the pool fails."""
        self._client = client
        await check_version("the scheduler", partial(run_on_scheduler, client))
        try:
            while True:
                self._changed.clear()
                start_time = time.monotonic()
                workers, self._clients = pickle.loads(
                    await run_on_scheduler(self._client, list_workers, client.id)
                )
                self._update_entries(workers)
                await self._update_table_holders()
                self._update_counts()
                await self._launcher.replace_lost_workers([info.name for info in workers.values()])
                is_starting = (
                    not self._has_started and len(workers) < self._launcher.initial_workers
                )
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), 0.02 if is_starting else 0.5)
                await asyncio.sleep(len(workers) / 1000)  # polling costs more with many workers
                # Capped, so that a suspended driver does not count the time against its workers.
                await self._evict_unresponsive(elapsed=min(time.monotonic() - start_time, 2.0))
        finally:
            self.slot_count = 0
            transfers = [task for entry in self._entries.values() for task in entry.transfers]
            for transfer in transfers:
                transfer.cancel()
            await asyncio.gather(*transfers, return_exceptions=True)

    async def release_workers(self) -> None:
        """Free the shared data on workers that will outlive the pool."""
        if self._entries:
            addresses = list(self._entries)
            await self._client.run(
                remote.release_shared_data, self._client.id, workers=addresses, on_error="ignore"
            )

    def _update_entries(self, workers: dict[str, WorkerInfo]) -> None:
        for address, entry in list(self._entries.items()):
            info = workers.get(address)
            has_failed = any(task.done() and not task.result() for task in entry.transfers)
            if has_failed or info is None or info.identity != entry.info.identity:
                for sender, transfer in zip(
                    (self._common, self._table), entry.transfers, strict=False
                ):
                    assert sender
                    sender.failure_count += not _has_succeeded(transfer)
                    transfer.cancel()
                del self._entries[address]
            elif info.last_seen != entry.info.last_seen:
                entry.info, entry.silent_seconds = info, 0.0
            else:
                entry.info = info
        for address in workers.keys() - self._entries.keys():
            preparation = self._start_transfer(self._common, address, workers[address])
            self._entries[address] = _WorkerEntry(workers[address], preparation)

    def _start_transfer(
        self, sender: DataSender, address: str, info: WorkerInfo
    ) -> asyncio.Task[bool]:
        transfer = asyncio.create_task(self._send_data(sender, address, info))
        transfer.add_done_callback(lambda _: self._changed.set())
        return transfer

    def _request_table(self) -> None:
        """Send the table to further workers, until there is a slot for each task that needs it."""
        assert self._table and self.table_demand
        entries = self._entries
        slots = sum(entry.info.threads for entry in entries.values() if entry.table_transfer)
        for address, entry in entries.items():
            if slots < self.table_demand.task_count and entry.is_ready and not entry.table_transfer:
                entry.table_transfer = self._start_transfer(self._table, address, entry.info)
                slots += entry.info.threads
                self._changed.set()

    async def _update_table_holders(self) -> None:
        if not self.table_demand:
            return
        self._request_table()
        holders = [
            key for key, entry in self._entries.items() if _has_succeeded(entry.table_transfer)
        ]
        if holders and self.table_demand.is_expired:
            async with self.table_demand.lock:
                for address in holders:
                    self._entries[address].table_transfer = None
                with suppress(TimeoutError, OSError):  # a later poll handles a lost peer
                    async with asyncio.timeout(HEARTBEAT_TIMEOUT_SECONDS):
                        await self._client.run(
                            remote.release_table,
                            self._client.id,
                            workers=holders,
                            on_error="ignore",
                        )

    def _update_counts(self) -> None:
        entries = self._entries.values()
        ready_workers = [entry.info for entry in entries if entry.is_ready]
        self.loading_count = sum(not all(map(_has_succeeded, entry.transfers)) for entry in entries)
        self._max_worker_count = max(self._max_worker_count, len(self._entries))
        if ready_workers and not self._has_started:
            self._first_ready_time = self._first_ready_time or time.monotonic()
            is_overdue = time.monotonic() - self._first_ready_time > _STRAGGLER_SECONDS
            self._has_started = is_overdue or len(ready_workers) >= self._launcher.initial_workers
        for sender in filter(None, (self._common, self._table)):
            sender.check_failures(self._max_worker_count)
        # Like start-up, the wait for the table's first holder does not count toward a time limit.
        has_holder = any(_has_succeeded(entry.table_transfer) for entry in entries)
        is_waiting = self.table_demand and self.table_demand.task_count and not has_holder
        can_run = self._has_started and not is_waiting
        self.slot_count = sum(info.threads for info in ready_workers) if can_run else 0

    async def _evict_unresponsive(self, elapsed: float) -> None:
        # Dask lengthens the heartbeat interval with the worker count.
        timeout = HEARTBEAT_TIMEOUT_SECONDS * max(1, len(self._entries) / 300)
        for address, entry in list(self._entries.items()):
            entry.silent_seconds += elapsed
            if entry.silent_seconds > timeout and entry.info.has_pool_tasks:
                logger.warning("worker %s does not respond: continuing without it", entry.info.name)
                await run_on_scheduler(self._client, evict_worker, address)
                self._launcher.kill_worker(entry.info.name)

    async def _send_data(self, sender: DataSender, address: str, info: WorkerInfo) -> bool:
        """Send a part of the shared data to a worker. Return False if the worker is lost."""
        try:
            call = partial(run_on_worker, self._client, address)
            await check_version(f"worker {info.name} at {address}", call)
            await sender.send_data(self._client, address, info, self._clients)
        except McdistError:
            raise
        except Exception as failure:  # a dying worker raises arbitrary errors
            sender.last_failure = repr(failure)
            await asyncio.sleep(0.5)
            return False
        await run_on_scheduler(self._client, schedule_waiting_tasks, address)
        return True
