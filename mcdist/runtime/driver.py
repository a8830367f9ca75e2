"""The loop behind every method: submit tasks, apply results, checkpoint and report progress."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mcdist.methods.protocol import EvaluationCounts, Outcome, SchedulingLimits, Search, SearchTask
from mcdist.runtime.critical_path import CriticalPath
from mcdist.runtime.pool import WorkerPool
from mcdist.runtime.progress import ProgressReporter
from mcdist.runtime.tasks import NodeTask, TimedResult

CHECKPOINT_SECONDS = 4.0
_MAX_CHECKPOINT_FRACTION = 0.05  # of wall time, so slow checkpoints are written less often
TASK_SECONDS = 1.5
SECONDS_PER_WORKER = 0.008  # tasks lengthen with the worker count, since the scheduler is serial
MAX_TASK_SECONDS = 8.0
_MIN_WORKER_SECONDS = 2.5  # of work per worker; with less, start-up costs more than it saves
_MAX_GROUP_SIZE = 64  # tasks whose results are merged on the workers
_MAX_HISTORY_LENGTH = 1000


def get_task_seconds(worker_count: int) -> float:
    return min(max(TASK_SECONDS, worker_count * SECONDS_PER_WORKER), MAX_TASK_SECONDS)


@dataclass
class ActiveSearch:
    """A search with its current state and its pending tasks."""

    search: Search
    state: Any
    pending: dict[int, list[SearchTask]] = field(default_factory=dict)  # by task group id
    rate: float = 0.0  # evaluations per second on one worker
    seconds: float = 0.0  # summed over its tasks
    critical_path: CriticalPath = field(default_factory=CriticalPath)

    def __post_init__(self) -> None:
        self.outcome: Outcome = self.search.get_outcome(self.state)

    def apply_result(self, group_id: int, timed: TimedResult) -> bool:
        """Apply a task group's result; return whether the search entered a new stage."""
        stage = self.outcome.details.get("stage")
        del self.pending[group_id]
        self.state = self.search.apply_result(self.state, timed.result)
        self.outcome = self.search.get_outcome(self.state)
        self.seconds += timed.seconds
        for timing in timed.timings:
            self.critical_path.add_task(timing)
        if timed.result.counts.samples:
            self.rate = timed.result.counts.samples / timed.seconds
        return stage != self.outcome.details.get("stage")


@dataclass
class Driver:
    searches: list[ActiveSearch]
    node_count: int  # the first `node_count` searches form the model; the rest are resampled fits
    time_limit: float | None = None
    seconds: float = 0.0  # of search, excluding start-up, compilation and waiting for workers
    task_seconds: float = 0.0  # spent inside tasks, summed over the workers
    history: list[tuple[float, float, float]] = field(default_factory=list)  # as in `Run`
    log_samples: Callable[[EvaluationCounts], None] | None = None
    # The `seconds` at which `time_limit` was raised. Searches divide only the time since then.
    extension_start: float = 0.0

    @property
    def critical_path_seconds(self) -> float:
        return max(search.critical_path.seconds for search in self.searches)

    @property
    def running_searches(self) -> list[ActiveSearch]:
        return [search for search in self.searches if search.outcome.status == "running"]

    @property
    def is_out_of_time(self) -> bool:
        """Whether `time_limit` has passed and every node has at least one network."""
        is_late = self.time_limit is not None and self.seconds >= self.time_limit
        nodes = self.searches[: self.node_count]
        return is_late and all(len(search.outcome.weights) for search in nodes)

    @property
    def is_finished(self) -> bool:
        return not self.running_searches or self.is_out_of_time

    def run_searches(
        self,
        pool: WorkerPool,
        save_checkpoint: Callable[[], None],
        progress: ProgressReporter,
        is_interrupted: Callable[[], bool],
    ) -> None:
        """Run until every search finishes, `time_limit` passes or `is_interrupted()` is true."""
        next_save_time = time.monotonic() + CHECKPOINT_SECONDS
        while not (self.is_finished or is_interrupted()):
            pool.scale_workers(self._estimate_demand)
            start_time, worker_count = time.monotonic(), pool.count_ready_slots()
            if worker_count:
                self._submit_tasks(pool, worker_count)
            if (save_start := time.monotonic()) >= next_save_time:  # while the workers are busy
                save_checkpoint()
                min_interval = (time.monotonic() - save_start) / _MAX_CHECKPOINT_FRACTION
                next_save_time = save_start + max(CHECKPOINT_SECONDS, min_interval)
            timeout = self._get_collect_timeout() if worker_count else 0.02
            for group_id, timed in pool.collect_results(timeout):
                if self._apply_result(group_id, timed):
                    save_checkpoint()
            if worker_count:
                self.seconds += time.monotonic() - start_time
                self._report_progress(progress)
            else:
                progress.report_waiting(pool.get_wait_reason())
        pool.cancel_groups(group_id for search in self.searches for group_id in search.pending)

    def _apply_result(self, group_id: int, timed: TimedResult) -> bool:
        self.task_seconds += timed.seconds
        if self.log_samples and timed.result.counts.log:
            self.log_samples(timed.result.counts)
        active = next(active for active in self.searches if group_id in active.pending)
        return active.apply_result(group_id, timed)

    def _estimate_demand(self, max_workers: int) -> int:
        """Return the number of workers, up to `max_workers`, that are worth starting."""
        fraction, spent = self._get_completed_fraction(), self.task_seconds
        is_late = (self.time_limit or math.inf) - self.seconds < _MIN_WORKER_SECONDS
        if is_late or not spent:
            return 1
        # A search that has exceeded its forecast is assumed to need as long again.
        seconds_left = max(spent * (1 - fraction) / fraction, spent) if fraction else math.inf
        max_workers = math.ceil(min(max_workers, seconds_left / _MIN_WORKER_SECONDS))
        task_count = 0
        for active in self.running_searches:
            limits = SchedulingLimits(max_workers, TASK_SECONDS, active.rate)
            task_count += len(active.search.plan_tasks(active.state, [], limits))
            if task_count >= max_workers:
                break
        return max(1, min(max_workers, task_count))

    def _get_completed_fraction(self) -> float:
        fractions = [search.outcome.progress for search in self.searches]
        model_fraction = sum(fractions[: self.node_count]) / self.node_count
        return min([model_fraction, *fractions[self.node_count :]])

    def _get_collect_timeout(self) -> float:
        seconds_left = math.inf if self.time_limit is None else self.time_limit - self.seconds
        return min(0.2, max(seconds_left, 0.005))

    def _submit_tasks(self, pool: WorkerPool, worker_count: int) -> None:
        """Submit tasks for the searches with the least compute time so far.

        Two active nodes per worker hide the round-trip latency.
        """
        running = [
            (index, active)
            for index, active in enumerate(self.searches)
            if active.outcome.status == "running"
        ]
        # Tasks are short at first, for early progress, and near `time_limit`, to stop on time.
        ramp_seconds = max(0.02, worker_count * SECONDS_PER_WORKER) + self.seconds / 2
        seconds = min(get_task_seconds(worker_count), ramp_seconds)
        time_left, search_seconds = 1.0, math.inf
        if self.time_limit is not None:
            seconds_left = self.time_limit - self.seconds
            search_seconds = max(seconds_left, 1e-3) * min(1, worker_count / len(running))
            seconds = min(seconds, max(0.002, search_seconds / 3))
            time_left = seconds_left / max(self.time_limit - self.extension_start, 1e-9)
        running.sort(key=lambda pair: (not pair[1].pending, pair[1].seconds))
        max_active = 1 if worker_count == 1 else 2 * worker_count
        selected = sorted(running[:max_active], key=lambda pair: pair[0])
        free_slots = worker_count
        for index, (node, active) in enumerate(selected):
            # Workers that one search cannot use go to the next; resampled fits come last.
            slots = max(1, -(-free_slots // (len(selected) - index)))
            pending = [task for tasks in active.pending.values() for task in tasks]
            should_log = bool(self.log_samples) and node < self.node_count
            limits = SchedulingLimits(
                slots, seconds, active.rate, time_left, should_log, search_seconds
            )
            tasks = active.search.plan_tasks(active.state, pending, limits)
            in_flight = len(pending) + len(tasks)
            free_slots -= min(slots, in_flight)
            # A group waits for its slowest task. Resampled fits gain nothing by merging.
            node_tasks = [NodeTask(node, task) for task in tasks]
            gains_by_merging = all(task.gains_by_merging for task in node_tasks)
            should_merge = node < self.node_count and gains_by_merging
            group_size = min(_MAX_GROUP_SIZE, 1 + in_flight // 4) if should_merge else 1
            for start in range(0, len(tasks), group_size):
                group = slice(start, start + group_size)
                active.pending[pool.submit_tasks(node_tasks[group])] = tasks[group]

    def _report_progress(self, progress: ProgressReporter) -> None:
        outcomes = [search.outcome for search in self.searches]
        samples = sum(outcome.counts.samples for outcome in outcomes)
        cost = sum(outcome.cost for outcome in outcomes[: self.node_count]) / self.node_count
        if math.isfinite(cost) and not (self.history and self.history[-1][2] == cost):
            if len(self.history) >= _MAX_HISTORY_LENGTH:
                del self.history[1::2]
            self.history.append((self.seconds, samples, cost))
        fraction = max(self._get_completed_fraction(), self.seconds / (self.time_limit or math.inf))
        progress.report_progress(min(fraction, 1.0), samples, cost, self.seconds)
