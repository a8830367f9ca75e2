"""What a task costs the driver and the scheduler, and how busy they keep many simulated workers.

    python benchmarks/scaling.py [memory] [trials] [draws] [experts] [--workers 1000]

Every run uses the real driver, method, store and TLS cluster. The scheduler is a process of its
own, to be measured apart.

memory  Two worker processes run tiny tasks as fast as they can. The driver is told that there are
        --workers, so it keeps as many tasks in flight and merges them in the same trees.
trials  The workers of simulated_workers.py run the default method with folds and permutations.
draws   The simulated workers run the paper's method.
experts They fit local experts to a million rows, for --seconds. The leaves' rows and weights are
        really sent and stored, but do not move, so the experts are given a fixed weight.
"""

import argparse
import functools
import os
import pickle
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from large import make_regression
from simulated_workers import RECORDING

import mcdist
from mcdist.errors import Interrupted
from mcdist.methods.samplers.mcmc import chain
from mcdist.methods.samplers.mcmc.experts import blending
from mcdist.runs.resampling_search import PausedFit, ResamplingSearch, ResamplingState
from mcdist.runtime import driver
from mcdist.runtime.cluster.dask_pool import DaskPool

SECTIONS = ("memory", "trials", "draws", "experts")
READINGS = 10
FOLDS = 5  # and one permutation for each worker, so each has five trials to do
DRAW_TASKS_EACH = 5
SCHEDULER = [sys.executable, "-m", "mcdist.runtime.cluster.scheduler", "--port=0"]
WORKERS = [sys.executable, "-m", "mcdist.runtime.cluster.workers", "--processes=2"]
SIMULATED_WORKERS = [sys.executable, str(Path(__file__).with_name("simulated_workers.py"))]


@dataclass(frozen=True)
class Reading:
    tasks: int
    clock: float
    cpu_seconds: dict[str, float]
    megabytes: dict[str, float]
    files: int


@dataclass(frozen=True)
class Cluster:
    directory: Path
    address: str
    scheduler: psutil.Popen
    host: psutil.Popen  # the parent of the workers
    size: int

    @functools.cached_property
    def worker(self) -> psutil.Process:
        return self.host.children()[0]

    def train(self, name: str, *table: np.ndarray, **options: object) -> None:
        keys, run = str(self.directory / "keys.pem"), self.directory / name
        mcdist.train(*table, **options, run=run, scheduler=self.address, tls_cert=keys)

    def take_reading(self, name: str, tasks: int) -> Reading:
        roles = {"driver": psutil.Process(), "scheduler": self.scheduler, "worker": self.worker}
        cpu = {role: sum(process.cpu_times()[:2]) for role, process in roles.items()}
        memory = {role: process.memory_info().rss / 1e6 for role, process in roles.items()}
        files = sum(len(names) for _, _, names in os.walk(self.directory / name))
        return Reading(tasks, time.time(), cpu, memory, files)

    def measure_utilization(self, start: float, end: float) -> float:
        """Return the fraction of worker time spent in tasks between `start` and `end`."""
        fractions = []
        for log in self.directory.glob("busy-*"):
            clock, busy = np.loadtxt(log).T
            fractions.append(busy[np.searchsorted(clock, np.linspace(start, end, 1000)) - 1].mean())
        return float(np.mean(fractions))


@contextmanager
def start_cluster(workers: list[str], size: int, directory: Path) -> Iterator[Cluster]:
    with ExitStack() as stack:

        def start(*command: str) -> psutil.Popen:
            args = [*command, "--keys", directory / "keys.pem"]
            process = stack.enter_context(psutil.Popen(args, stdout=subprocess.PIPE, text=True))
            stack.callback(process.terminate)
            return process

        scheduler = start(*SCHEDULER)
        address = scheduler.stdout.readline().strip()
        yield Cluster(directory, address, scheduler, start(*workers, address), size)


@contextmanager
def patch_pool(present: int, claimed: int, on_done: Callable[[int], None]) -> Iterator[None]:
    """Report `claimed` workers once `present` are ready. `on_done` gets the tasks done so far."""
    sizes: dict[int, int] = {}
    done, has_started = 0, False

    def count_ready_slots(pool: DaskPool, original=DaskPool.count_ready_slots) -> int:
        nonlocal has_started
        if original(pool) == present and not has_started:
            has_started = True
            on_done(0)
        return claimed if has_started else 0

    def submit_tasks(pool: DaskPool, group: list, original=DaskPool.submit_tasks) -> int:
        group_id = original(pool, group)
        sizes[group_id] = len(group)
        return group_id

    def collect_results(pool: DaskPool, timeout: float, original=DaskPool.collect_results) -> list:
        nonlocal done
        results = original(pool, timeout)
        if results:
            done += sum(sizes.pop(group_id) for group_id, _ in results)
            on_done(done)
        return results

    with patch.multiple(
        DaskPool,
        count_ready_slots=count_ready_slots,
        submit_tasks=submit_tasks,
        collect_results=collect_results,
    ):
        yield


def run_draws(cluster: Cluster, name: str, claimed: int, tasks: int) -> list[Reading]:
    """The paper's method with almost no search in a task. The readings are evenly spaced."""
    readings: list[Reading] = []

    def record_reading(done: int) -> None:
        if len(readings) < READINGS and done >= (len(readings) + 1) * tasks / READINGS:
            readings.append(cluster.take_reading(name, done))
            if len(readings) == READINGS:
                signal.raise_signal(signal.SIGUSR1)

    xor = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    with (
        patch_pool(cluster.size, claimed, record_reading),
        patch.object(driver, "get_task_seconds", lambda _: 2e-4),
        suppress(Interrupted),
    ):
        cluster.train(name, *xor, method="paper", hidden=2, samples=1e12, keep=100, task="regress")
    return readings


def make_study_table() -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    inputs = random.normal(size=(500, 10))
    return inputs, np.sin(inputs[:, 0]) + inputs[:, 1] * inputs[:, 2] + random.normal(0, 0.3, 500)


def measure_move_seconds() -> float:
    """Return the time of real chains for one row and one weight in a sweep."""
    row_moves = 0

    def run_sweeps(state, config, batch, stage_ends, original=chain.run_sweeps):
        nonlocal row_moves
        result = original(state, config, batch, stage_ends)
        row_moves += (result.move_index - state.move_index) * batch.cache.row_count
        return result

    with patch.object(chain, "run_sweeps", run_sweeps):
        run = mcdist.train(*make_regression(10_000), workers=1)
    return run.summary["task_seconds"] / row_moves


def record_fits(directory: Path, seconds: float) -> None:
    """Run each fold for real, and keep its scores and a state from half-way, for the simulation."""
    results: list[ResamplingState] = []

    def advance_fit(
        search: ResamplingSearch,
        paused: PausedFit,
        deadline: float,
        original=ResamplingSearch.advance_fit,
    ) -> ResamplingState:
        results.append(original(search, paused, min(deadline, time.perf_counter() + 0.02)))
        return results[-1]

    with patch.object(ResamplingSearch, "advance_fit", advance_fit):
        mcdist.train(*make_study_table(), cv=FOLDS, workers=1)
    states = [paused for result in results for paused in result.paused if paused.index == 0]
    scored = [fold for result in results for fold in result.scored]
    recording = {
        "paused": states[len(states) // 2],
        "scored": sorted(scored, key=lambda fold: fold.index),
        "seconds": seconds,
        "move_seconds": measure_move_seconds(),
    }
    (directory / RECORDING).write_bytes(pickle.dumps(recording))


def run_training(
    cluster: Cluster, name: str, *table: np.ndarray, **options: object
) -> tuple[Reading, Reading]:
    """From the moment that all workers are ready to the last result."""
    readings: list[Reading] = []
    tasks = 0

    def record_reading(done: int) -> None:
        nonlocal tasks
        tasks = done
        if not readings:
            readings.append(cluster.take_reading(name, tasks))

    def run_searches(*arguments: object, original=driver.Driver.run_searches) -> None:
        original(*arguments)
        readings.append(cluster.take_reading(name, tasks))

    with (
        patch_pool(cluster.size, cluster.size, record_reading),
        patch.object(driver.Driver, "run_searches", run_searches),
    ):
        cluster.train(name, *table, **options)
    return readings[0], readings[-1]


def print_row(label: str, first: Reading, last: Reading, busy: float | None = None) -> None:
    spent = [last.cpu_seconds[role] - first.cpu_seconds[role] for role in ("driver", "scheduler")]
    cells = [f"{1e3 * seconds / (last.tasks - first.tasks):.2f}" for seconds in spent]
    if busy is not None:
        seconds = last.clock - first.clock
        cells += [f"{seconds:.0f}", f"{sum(spent) / seconds:.0%}", f"{busy:.1%}"]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def print_header(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n|" + " ---: |" * len(names))


def measure_memory(directory: Path, worker_count: int, tasks: int) -> None:
    with start_cluster(WORKERS, 2, directory) as cluster:
        readings = run_draws(cluster, "memory", worker_count, tasks)
    print_header("tasks", "driver MB", "scheduler MB", "worker MB", "files in the run")
    for reading in readings:
        memory = " | ".join(f"{size:.0f}" for size in reading.megabytes.values())
        print(f"| {reading.tasks:,} | {memory} | {reading.files} |")
    print_header("workers", "driver ms a task", "scheduler ms a task")
    print_row("2", readings[0], readings[-1])


def measure_crowd(
    directory: Path, worker_count: int, sections: list[str], trial_seconds: float, seconds: float
) -> None:
    record_fits(directory, trial_seconds)
    costs = ("driver ms a task", "scheduler ms a task", "seconds", "both, of one core")
    print_header(f"{worker_count:,} simulated workers", *costs, "workers busy")
    with start_cluster(
        [*SIMULATED_WORKERS, f"--workers={worker_count}"], worker_count, directory
    ) as cluster:
        if "trials" in sections:
            first, last = run_training(
                cluster, "trials", *make_study_table(), cv=FOLDS, shuffles=worker_count - 1
            )
            label = f"{FOLDS * worker_count:,} trials of {trial_seconds:g} s, start to end"
            print_row(label, first, last, cluster.measure_utilization(first.clock, last.clock))
        if "experts" in sections:
            with patch.object(blending, "_select_weight", lambda _: (0.75, 0.2)):
                first, last = run_training(
                    cluster, "experts", *make_regression(10**6), time=seconds
                )
            label = "local experts on a million rows, start to end"
            print_row(label, first, last, cluster.measure_utilization(first.clock, last.clock))
        if "draws" in sections:
            readings = run_draws(cluster, "draws", worker_count, DRAW_TASKS_EACH * worker_count)
            first, last = readings[2], readings[-1]  # past the start, when all tasks end together
            print_row(
                "`paper`, within a round",
                first,
                last,
                cluster.measure_utilization(first.clock, last.clock),
            )


def main(
    sections: list[str], tasks: int, worker_count: int, trial_seconds: float, seconds: float
) -> None:
    print(f"{platform.machine()}, {os.cpu_count()} CPUs, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as directory:
        if "memory" in sections:
            measure_memory(Path(directory), worker_count, tasks)
        if set(sections) - {"memory"}:
            measure_crowd(Path(directory), worker_count, sections, trial_seconds, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", default=SECTIONS, help=", ".join(SECTIONS))
    parser.add_argument("--tasks", type=int, default=50_000, help="in the memory run")
    parser.add_argument(
        "--workers", dest="worker_count", type=int, default=1000, help="how many workers"
    )
    parser.add_argument("--trial-seconds", type=float, default=12, help="a simulated trial's time")
    parser.add_argument("--seconds", type=float, default=600, help="the experts' time limit")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    main(**vars(options))
