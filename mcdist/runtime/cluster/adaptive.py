"""Placeholder tasks that make an adaptive cluster scale up.

It scales on pending tasks, but the driver creates tasks only for ready workers. So one placeholder,
which no worker can run, is submitted for each additional slot that is needed.
"""

import asyncio
import uuid

import dask
from distributed import Client, Future

_NAME = "mcdist-wants-a-worker"


def _set_placeholder_duration() -> None:
    """Run on the scheduler, which requests one thread per pending task only for long tasks."""
    dask.config.set({f"distributed.scheduler.default-task-durations.{_NAME}": "1h"})


class Placeholders:
    """The pending placeholders. Used only on the pool's event loop; released with its client."""

    def __init__(self) -> None:
        self._pending: list[Future] = []
        self._lock = asyncio.Lock()

    async def set_count(self, client: Client, count: int) -> None:
        async with self._lock:
            if count and not self._pending:
                await client.run_on_scheduler(_set_placeholder_duration)
            while len(self._pending) > count:
                self._pending.pop().release()
            if indices := range(len(self._pending), count):
                keys = [f"{_NAME}-{uuid.uuid4().hex}" for _ in indices]
                self._pending += client.map(int, indices, key=keys, resources={_NAME: 1})
