"""Many Dask workers in a few processes, whose tasks sleep where real ones would compute.

scaling.py starts this. Each process logs, in a file beside the keys, the time and the fraction of
its workers that are inside a task.
"""

import argparse
import asyncio
import gc
import multiprocessing
import os
import pickle
import random
import signal
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

from mcdist.kernel.sampler.mcmc_state import McmcSweepState
from mcdist.methods.paper.draw_task import DrawTask
from mcdist.methods.protocol import EvaluationCounts
from mcdist.methods.samplers.mcmc import chain
from mcdist.runs.resampling_search import PausedFit, ResamplingSearch, ResamplingState, ScoredFit
from mcdist.runtime import driver
from mcdist.runtime.cluster.servers import configure_dask, make_worker
from mcdist.runtime.tasks import NodeTask, SearchSet

PROCESSES = 4
RECORDING = "trials.pickle"  # beside the keys


@dataclass(frozen=True)
class Recording:
    """Recorded results of real fits, so that simulated ones send and store as much data."""

    paused: PausedFit
    scored: list[ScoredFit]  # one for each fold
    seconds: float  # mean duration of a simulated fit
    move_seconds: float  # of a real chain, for one row and one weight in a sweep

    def run_sweeps(
        self, state: McmcSweepState, _: object, row_count: int, stage_ends: Iterable[int]
    ) -> McmcSweepState:
        """Replace the kernel's `run_sweeps`, with the row count in place of the batch."""
        start = index = state.move_index
        for stop in stage_ends:
            time.sleep((stop - index) * row_count * self.move_seconds)
            index = stop
        return replace(state, move_index=index, proposal_count=index - start)

    def advance_fit(self, fit: PausedFit, deadline: float) -> ResamplingState:
        """Replace `ResamplingSearch.advance_fit`. One step is one millisecond."""
        index = fit.index
        steps_left = round(1e3 * self.seconds * random.Random(index).uniform(0.8, 1.2)) - fit.steps
        steps = int(min(steps_left, max(1, 1e3 * (deadline - time.perf_counter()))))
        time.sleep(steps / 1e3 + 0.001)
        if steps < steps_left:
            paused = replace(self.paused, index=index, steps=fit.steps + steps)
            return ResamplingState(paused=(paused,), counts=EvaluationCounts(steps))
        scored = replace(self.scored[index % len(self.scored)], index=index)
        return ResamplingState(
            ((index, index + 1),), scored=(scored,), counts=EvaluationCounts(steps)
        )


async def host_workers(numbers: range, seconds: float, address: str, keys: Path) -> None:
    busy: set[int] = set()
    recording = Recording(**pickle.loads(keys.with_name(RECORDING).read_bytes()))

    def run_task(task: NodeTask, searches: SearchSet, original=NodeTask.run_task) -> object:
        busy.add(id(task))
        result = original(task, searches)
        if isinstance(task.task, DrawTask):
            time.sleep(seconds * random.uniform(0.8, 1.2))
        busy.remove(id(task))
        return result

    gc.disable()  # this and each worker's own timers would be too much for one process
    with (
        configure_dask(),
        patch.object(NodeTask, "run_task", run_task),
        patch.object(ResamplingSearch, "advance_fit", recording.advance_fit),
        patch.object(chain, "run_sweeps", recording.run_sweeps),
        patch.object(chain.McmcRunner, "_get_batch", lambda *arguments: arguments[-1]),
    ):
        for number in numbers:
            worker = await make_worker(address, str(keys), str(number), None, 60, str(keys.parent))
            for name, timer in worker.periodic_callbacks.items():
                if name != "heartbeat":
                    timer.stop()
        with open(keys.with_name(f"busy-{os.getpid()}"), "w", buffering=1) as log:
            while True:
                print(time.time(), len(busy) / len(numbers), file=log)
                await asyncio.sleep(0.25)


def main(address: str, keys: Path, workers: int) -> None:
    def run_host(numbers: range) -> None:
        asyncio.run(host_workers(numbers, driver.get_task_seconds(workers), address, keys))

    for first in range(PROCESSES):
        indices = range(first, workers, PROCESSES)
        multiprocessing.get_context("fork").Process(
            target=run_host, args=[indices], daemon=True
        ).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.pause()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("address")
    parser.add_argument("--keys", type=Path, required=True)
    parser.add_argument("--workers", type=int, required=True)
    main(**vars(parser.parse_args()))
