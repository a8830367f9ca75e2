"""The functions that run on workers. Dask supplies the `dask_` arguments.

`pool_id` is the id of the pool's client. It also names a Dask resource that only workers with the
pool's shared data have, so no task is scheduled on a worker that is not ready. If only some
tasks need the table, it is a second part of the data, with a resource of its own.
"""

import asyncio
import gc
import pickle
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from distributed import Worker, get_worker

from mcdist.runtime.work import merge_all

COMMON, TABLE = "", "-table"  # the parts of a pool's data, as suffixes of their resources' names


@dataclass
class _PoolData:
    frames: list[bytearray] = field(default_factory=list)
    shared: Any = None


_pool_data: WeakKeyDictionary[Worker, dict[tuple[str, str], _PoolData]] = WeakKeyDictionary()


def allocate_frames(
    pool_id: str, part: str, sizes: list[int], clients: Collection[str], dask_worker: Worker
) -> None:
    """Allocate buffers of `sizes` bytes, and free the data of pools that are not in `clients`."""
    parts = _pool_data.get(dask_worker, {})
    _pool_data[dask_worker] = {key: data for key, data in parts.items() if key[0] in clients}
    _pool_data[dask_worker][pool_id, part] = _PoolData([bytearray(size) for size in sizes])


def receive_chunk(
    pool_id: str, part: str, pieces: list[tuple[int, int, bytes]], dask_worker: Worker
) -> None:
    for frame, start, piece in pieces:
        _pool_data[dask_worker][pool_id, part].frames[frame][start : start + len(piece)] = piece


async def load_shared_data(
    pool_id: str, part: str, slots: int, dask_worker: Worker
) -> Exception | None:
    """Load and compile. Errors are returned, to distinguish them from connection errors."""
    data = _pool_data[dask_worker][pool_id, part]

    def load_data() -> None:
        data.shared = pickle.loads(data.frames[0], buffers=data.frames[1:])
        data.frames = []
        data.shared.compile_kernels()

    try:
        await asyncio.to_thread(load_data)
    except Exception as error:
        return error
    await dask_worker.set_resources(**{pool_id + part: slots})
    return None


async def release_table(pool_id: str, dask_worker: Worker) -> None:
    await dask_worker.set_resources(**{pool_id + TABLE: 0})
    _pool_data.get(dask_worker, {}).pop((pool_id, TABLE), None)
    gc.collect()  # a search's caches can refer to the search


def release_shared_data(pool_id: str, dask_worker: Worker) -> None:
    for part in (COMMON, TABLE):
        _pool_data.get(dask_worker, {}).pop((pool_id, part), None)


def run_task(task: np.ndarray, pool_id: str, part: str) -> Any:
    return pickle.loads(task.data).run_task(_pool_data[get_worker()][pool_id, part].shared)


def merge_results(*results: Any) -> Any:
    return merge_all(results)
