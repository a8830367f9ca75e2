"""Sends a pool's shared data to its workers."""

import asyncio
import pickle
from collections.abc import Iterator
from typing import Any

import cloudpickle
from distributed import Client

from mcdist.errors import McdistError, RunError
from mcdist.runtime.cluster import remote
from mcdist.runtime.cluster.calls import CALL_TIMEOUT_SECONDS, run_on_worker
from mcdist.runtime.cluster.dask_internals import WorkerInfo

_CHUNK_BYTES = 8 * 2**20
_MAX_CHUNKS_IN_FLIGHT = 4
_MAX_FAILED_LOADS = 10  # per worker, while none has succeeded


class DataSender:
    """One `part` of the shared data, pickled without copying its arrays, and sent in chunks.

    No process holds a second full copy, whatever the data's size or the number of workers.
    """

    def __init__(self, data: object, part: str) -> None:
        buffers: list[pickle.PickleBuffer] = []
        header = cloudpickle.dumps(data, protocol=5, buffer_callback=buffers.append)
        self._frames = [memoryview(header), *(buffer.raw() for buffer in buffers)]
        self.part = part
        self.failure_count = 0
        self.last_failure = "is there enough memory?"
        self._has_succeeded = False
        self._sending = asyncio.Semaphore(_MAX_CHUNKS_IN_FLIGHT)

    def check_failures(self, worker_count: int) -> None:
        if not self._has_succeeded and self.failure_count > _MAX_FAILED_LOADS * worker_count:
            raise RunError(f"workers keep dying while they load the data: {self.last_failure}")

    async def send_data(
        self, client: Client, address: str, info: WorkerInfo, clients: set[str]
    ) -> None:
        """Load the data on the worker at `address`, and compile there.

        The worker frees the data of pools whose ids are not in `clients`.
        """

        async def call_remote(function: Any, *args: Any) -> Any:
            return await run_on_worker(client, address, function, client.id, self.part, *args)

        sizes, chunks = [frame.nbytes for frame in self._frames], self._iterate_chunks()
        await call_remote(remote.allocate_frames, sizes, clients)
        while True:
            async with self._sending, asyncio.timeout(CALL_TIMEOUT_SECONDS):
                if (chunk := next(chunks, None)) is None:
                    break
                await call_remote(remote.receive_chunk, chunk)
        error = await call_remote(remote.load_shared_data, info.threads)
        if isinstance(error, McdistError):
            raise error
        if error is not None:
            raise RunError(f"worker {info.name} cannot load the run: {error!r}") from error
        self._has_succeeded = True

    def _iterate_chunks(self) -> Iterator[list[tuple[int, int, bytes]]]:
        chunk: list[tuple[int, int, bytes]] = []
        for index, frame in enumerate(self._frames):
            for start in range(0, frame.nbytes, _CHUNK_BYTES):
                chunk.append((index, start, bytes(frame[start : start + _CHUNK_BYTES])))
                if sum(len(piece) for *_, piece in chunk) >= _CHUNK_BYTES:
                    yield chunk
                    chunk = []
        yield chunk
