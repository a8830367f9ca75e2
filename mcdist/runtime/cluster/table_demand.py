"""How many workers must hold the table, if only some of a pool's tasks need it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

RELEASE_SECONDS = 3.0  # without demand; a shorter gap would not justify sending the table again


class TableDemand:
    """Used only on the pool's event loop. `on_increase` is called whenever `task_count` rises."""

    def __init__(self, on_increase: Callable[[], None]) -> None:
        self.task_count = 0  # of the pending tasks that need the table
        # Held while workers release the table, so that no task is sent to one of them.
        self.lock = asyncio.Lock()
        self._on_increase, self._last_use_time = on_increase, time.monotonic()

    @property
    def is_expired(self) -> bool:
        return not self.task_count and time.monotonic() - self._last_use_time > RELEASE_SECONDS

    @asynccontextmanager
    async def reserve_slots(self, count: int) -> AsyncIterator[None]:
        async with self.lock:
            self.task_count += count
        self._on_increase()
        try:
            yield
        finally:
            self.task_count -= count
            self._last_use_time = time.monotonic()
