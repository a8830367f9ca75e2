"""The objects that the driver and its workers exchange."""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from mcdist.methods.protocol import Search, SearchStep, SearchTask, TaskPlacement, TaskResult
from mcdist.runtime.critical_path import TaskTiming

_MAX_CACHED_ROWS = 2_000_000  # summed over the nodes whose rows a worker caches
_cache_lock = threading.Lock()  # the user's workers may have several threads


@dataclass(frozen=True)
class RowFreeSearchSet:
    searches: dict[int, Any]  # the `row_free_search` of each node that has one

    def compile_kernels(self) -> None:
        for search in self.searches.values():
            search.compile_kernels()

    def get_row_free_part(self) -> None:
        return None

    def get_search(self, node: int) -> Any:
        return self.searches[node]


@dataclass
class SearchSet:
    """A run's searches: one per node, then the resampled fits."""

    searches: tuple[Search, ...]
    _row_counts: OrderedDict[int, int] = field(default_factory=OrderedDict)  # node -> row count
    _cached_rows: int = 0

    def compile_kernels(self) -> None:
        self.get_search(0).compile_kernels()  # nodes share their compiled code

    def get_row_free_part(self) -> RowFreeSearchSet | None:
        parts = (getattr(search, "row_free_search", None) for search in self.searches)
        searches = {node: part for node, part in enumerate(parts) if part}
        return RowFreeSearchSet(searches) if searches else None

    def get_search(self, node: int) -> Search:
        """Return the search of `node`, and evict the rows of the least recently used nodes."""
        with _cache_lock:
            self._cached_rows -= self._row_counts.pop(node, 0)
            row_count = self._row_counts[node] = self.searches[node].problem.row_count
            self._cached_rows += row_count
            while self._cached_rows > _MAX_CACHED_ROWS and len(self._row_counts) > 1:
                oldest, row_count = self._row_counts.popitem(last=False)
                self._cached_rows -= row_count
                self.searches[oldest].problem.clear_cache()
        return self.searches[node]


@dataclass(frozen=True)
class TimedResult:
    result: TaskResult
    timings: tuple[TaskTiming, ...]  # of the merged tasks

    @property
    def seconds(self) -> float:
        return sum(timing.seconds for timing in self.timings)

    def merge_result(self, other: "TimedResult") -> "TimedResult":
        return TimedResult(self.result.merge_result(other.result), self.timings + other.timings)


@dataclass(frozen=True)
class NodeTask:
    node: int
    task: SearchTask

    @property
    def placement(self) -> TaskPlacement:
        return getattr(self.task, "placement", "table")

    @property
    def gains_by_merging(self) -> bool:
        return getattr(self.task, "gains_by_merging", True)

    def run_task(self, searches: SearchSet | RowFreeSearchSet) -> TimedResult:
        start_time = time.perf_counter()
        result = self.task.run_task(searches.get_search(self.node))
        seconds = time.perf_counter() - start_time
        assignment = getattr(self.task, "assignment", None)  # only tasks of chains have one
        timing = TaskTiming(seconds, assignment, isinstance(self.task, SearchStep))
        return TimedResult(result, (timing,))
