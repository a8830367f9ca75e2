"""The critical path of a search: its longest sequence of tasks that depend on each other."""

from collections import deque
from dataclasses import dataclass, field

from mcdist.methods.scheduler import Assignment

_MAX_REMEMBERED_TASKS = 2**16


@dataclass(frozen=True)
class TaskTiming:
    seconds: float
    assignment: Assignment | None = None  # the chains that the task advanced, if any
    is_barrier: bool = False  # it depends on all earlier tasks, and all later ones depend on it


@dataclass
class CriticalPath:
    """A task depends on the last barrier, and on the previous task of the chain that it resumes."""

    seconds: float = 0.0
    # The chains of each task since the last barrier, and the length of the path that it ends.
    _chain_paths: deque[tuple[Assignment, float]] = field(
        default_factory=lambda: deque(maxlen=_MAX_REMEMBERED_TASKS)
    )

    def __post_init__(self) -> None:
        self._barrier_seconds = self.seconds

    def add_task(self, timing: TaskTiming) -> None:
        if timing.is_barrier:
            self.seconds = self._barrier_seconds = self.seconds + timing.seconds
            self._chain_paths.clear()
            return
        path_seconds = self._get_start_seconds(timing.assignment) + timing.seconds
        self.seconds = max(self.seconds, path_seconds)
        if timing.assignment:
            self._chain_paths.append((timing.assignment, path_seconds))

    def _get_start_seconds(self, assignment: Assignment | None) -> float:
        if assignment and (index := assignment.resumed) is not None:
            for earlier, seconds in reversed(self._chain_paths):
                if index == earlier.resumed or index in earlier.started:
                    return seconds
        return self._barrier_seconds
