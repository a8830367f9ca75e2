"""The interface between pools and their work: tasks on shared data, whose results merge."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from mcdist.methods.protocol import TaskPlacement

DemandEstimator = Callable[[int], int]
"""Maps a maximum worker count to the count that the remaining work justifies."""

next_group_id = itertools.count().__next__  # unique across pools, which transfer groups


class SharedData(Protocol):
    """The data that tasks need. A worker holds at most one copy."""

    def compile_kernels(self) -> None: ...

    def get_row_free_part(self) -> "SharedData | None":
        """Return the data of tasks that run on any worker. If None, every worker gets all data."""


class PoolTask(Protocol):
    @property
    def placement(self) -> TaskPlacement:
        """It is the same for all tasks of a group."""

    def run_task(self, shared: Any) -> Any:
        """Return a result whose `merge_result` is associative and commutative. May run twice."""


def merge_all(results: Iterable[Any]) -> Any:
    return functools.reduce(lambda merged, result: merged.merge_result(result), results)
