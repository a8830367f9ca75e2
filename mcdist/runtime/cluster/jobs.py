"""Workers as batch jobs. dask-jobqueue submits and cancels them; this module replaces lost ones."""

import asyncio
import itertools
import logging
import shutil
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcdist.errors import InputError, RunError
from mcdist.runtime.cluster.job_scripts import (
    JOB_DIRECTORY,
    get_job_cpus,
    make_job,
    read_site_settings,
)
from mcdist.runtime.cluster.keys import write_keys
from mcdist.runtime.cluster.launchers import Launcher, get_reachable_host
from mcdist.runtime.cluster.queues import query_job_states
from mcdist.runtime.cluster_config import ClusterConfig

logger = logging.getLogger("mcdist")

QUEUE_SECONDS = 15.0  # between queue polls, which load a shared service
HELD_SECONDS = 600.0  # how long a run waits while every one of its jobs is held
_ABSENT_SECONDS = 3.0  # a job restarts a dead worker sooner than this
_MAX_FAILED_STARTS = 10  # per job slot, while no worker has ever connected


@dataclass
class _JobSlot:
    """A slot for one job, refilled whenever its job is lost."""

    cpus: int
    job: Any = None
    last_seen: float | None = None  # when a worker of this job was last connected


class JobLauncher(Launcher):
    def __init__(self, config: ClusterConfig, worker_options: list[str]) -> None:
        assert config.cluster and config.workers
        self._config = config
        self._keys = Path(JOB_DIRECTORY, f"{uuid.uuid4().hex}.pem").absolute()
        self._options = [*worker_options, "--keys", str(self._keys)]
        self._job_numbers = itertools.count()
        self._scheduler = ""
        self._connected: set[str] = set()
        self._has_connected = False
        self._failed_start_count = 0
        self._held_count = 0
        self._last_unheld_time = time.monotonic()  # when some job was last seen not held
        site = read_site_settings(config.cluster)
        self._log_directory = site.get("log-directory") or JOB_DIRECTORY
        cpus = get_job_cpus(config, site)
        starts = range(0, config.workers, cpus)
        self._slots = [_JobSlot(min(cpus, config.workers - start)) for start in starts]
        self.host = get_reachable_host(config.interface or site.get("interface"))
        submit_command = type(self._create_job(self._slots[0])).submit_command
        if not shutil.which(submit_command):
            raise InputError(
                f"--cluster {config.cluster} needs {submit_command}, which is not on PATH"
            )

    def _create_job(self, slot: _JobSlot) -> Any:
        name = f"job{next(self._job_numbers)}"
        return make_job(self._config, self._scheduler, name, slot.cpus, self._options)

    async def start_workers(self, scheduler: str, keys: str) -> None:
        self._scheduler = scheduler
        self._stopping = asyncio.Event()
        self._maintenance_task = asyncio.create_task(self._maintain_slots())
        try:
            self._keys.parent.mkdir(exist_ok=True)
            write_keys(self._keys, keys)
        except OSError as error:
            raise InputError(f"cannot write {self._keys}: {error.strerror}") from error

    async def replace_lost_workers(self, connected: Collection[str]) -> None:
        if self._maintenance_task.done():
            self._maintenance_task.result()
        jobs = {name.partition("/")[0] for name in connected}
        for slot in self._slots:
            if slot.job and slot.job.name in jobs:
                slot.last_seen, self._has_connected = time.monotonic(), True
        self._connected = jobs

    async def stop_workers(self) -> None:
        # Do not cancel the task: an interrupted submission would leave a job with an unknown id.
        self._stopping.set()
        await asyncio.wait([self._maintenance_task], timeout=30)
        self._keys.unlink(missing_ok=True)
        slots = iter(self._slots)

        async def cancel_jobs() -> None:
            for slot in slots:
                await self._cancel_job(slot)

        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(cancel_jobs() for _ in range(16))), 30)

    def get_wait_reason(self) -> str:
        jobs = f"worker jobs to start in the {self._config.cluster} queue"
        if self._held_count:
            return f"{jobs} ({self._held_count} held, until an operator releases them)"
        if failed_count := self._failed_start_count:
            return f"{jobs} ({failed_count} ended without joining: see {self._log_directory}/)"
        return jobs

    async def _maintain_slots(self) -> None:
        """Keep every slot filled. Runs as a separate task, because batch commands can be slow."""
        next_poll = next_submission = 0.0
        while not self._stopping.is_set():
            now = time.monotonic()
            for slot in self._slots:
                is_lost = slot.last_seen is not None and slot.job.name not in self._connected
                if is_lost and now - (slot.last_seen or now) > _ABSENT_SECONDS:
                    await self._cancel_job(slot)
            if now > next_poll:
                next_poll = now + QUEUE_SECONDS
                await self._poll_queue()
            if now > next_submission and not await self._submit_missing_jobs():
                next_submission = now + QUEUE_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), 0.5)

    async def _submit_missing_jobs(self) -> bool:
        """Fill the empty slots. Return False if a job is rejected, as at a limit on queued jobs."""
        for slot in self._slots:
            if slot.job is None and not self._stopping.is_set():
                job = self._create_job(slot)
                try:
                    await job.start()
                except (RuntimeError, ValueError, OSError) as error:
                    output = str(error).rpartition("stdout:")[2].replace("stderr:", "")
                    reason = " ".join(output.split())
                    message = f"{self._config.cluster} refused a worker job: {reason}"
                    if not (self._has_connected or any(other.job for other in self._slots)):
                        raise InputError(message) from error
                    logger.warning("%s", message)
                    return False
                slot.job = job
        return True

    async def _cancel_job(self, slot: _JobSlot) -> None:
        job, slot.job, slot.last_seen = slot.job, None, None
        if job:
            await job.close()

    async def _poll_queue(self) -> None:
        """Cancel the jobs that failed before any of their workers connected.

        A held job is not replaced, because that would override an operator's decision.
        """
        pending_slots = [slot for slot in self._slots if slot.job and slot.last_seen is None]
        cluster = str(self._config.cluster)
        states = await asyncio.to_thread(query_job_states, cluster) if pending_slots else {}
        if states is None:
            return
        held_count = 0
        for slot in pending_slots:
            state = states.get(slot.job.job_id.partition(".")[0], "failed")
            held_count += state == "held"
            if state == "failed":
                self._failed_start_count += 1
                await self._cancel_job(slot)
        if held_count > self._held_count:
            logger.warning("the %s queue holds %d of this run's worker jobs", cluster, held_count)
        self._held_count = held_count
        if not held_count or held_count < sum(slot.job is not None for slot in self._slots):
            self._last_unheld_time = time.monotonic()
        elif time.monotonic() - self._last_unheld_time > HELD_SECONDS:
            raise RunError(f"every worker job stays held in the {cluster} queue")
        if not self._has_connected and self._failed_start_count >= _MAX_FAILED_STARTS * len(
            self._slots
        ):
            raise RunError(
                f"worker jobs keep ending without joining {self._scheduler}: "
                f"see their logs in {self._log_directory}/, and try --interface"
            )
