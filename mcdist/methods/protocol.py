"""The interface between the driver and a search, which plans tasks and applies their results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Concatenate, Literal, ParamSpec, Protocol, Self

import numpy as np

from mcdist.methods.estimate import Estimate
from mcdist.methods.problem import Problem
from mcdist.model.experts import Experts
from mcdist.model.network import Network
from mcdist.serialization import stored

TIME_LIMIT_REASON = "the time limit was reached"

_Parameters = ParamSpec("_Parameters")

# Where a task runs: on a worker that holds the search with its table, on any worker, or in the
# driver. On any worker, a task gets only the search's `row_free_search`, and brings its own rows.
TaskPlacement = Literal["table", "any worker", "driver"]


@dataclass(frozen=True)
class SchedulingLimits:
    """Limits on the number and duration of tasks. They affect results only under a time limit."""

    slots: int  # workers that this search may occupy
    seconds: float  # target duration of a task
    rate: float  # candidates per second on one worker; 0 until measured
    time_fraction_left: float = 1.0  # of the time limit
    log_samples: bool = False
    seconds_left: float = math.inf  # the remaining time that is allotted to this search

    def compute_relative_wall_time(self, chain_count: int) -> float:
        """Return the wall time of `chain_count` equal chains, over the time of one."""
        return max(1.0, chain_count / self.slots)

    @property
    def prefetch_count(self) -> int:
        """The number of queued tasks that hides the round-trip latency."""
        return 0 if self.slots == 1 else math.ceil(math.sqrt(self.slots))


@stored("tally")
@dataclass(frozen=True)
class EvaluationCounts:
    """The number of cost evaluations behind a result."""

    samples: Annotated[int, "samples"] = 0
    invalid: Annotated[int, "invalid"] = 0  # costs that were NaN or infinite
    # (stream, first index, costs) under --save-samples. States store no log.
    log: Annotated[tuple[tuple[int, int, np.ndarray], ...], "log"] = ()

    @property
    def without_log(self) -> "EvaluationCounts":
        return EvaluationCounts(self.samples, self.invalid)

    def __add__(self, other: "EvaluationCounts") -> "EvaluationCounts":
        return EvaluationCounts(
            self.samples + other.samples, self.invalid + other.invalid, self.log + other.log
        )


class TaskResult(Protocol):
    @property
    def counts(self) -> EvaluationCounts: ...

    def merge_result(self, other: Any) -> Self: ...


class SearchTask(Protocol):
    """It may also have a `placement` ("table" by default) and `gains_by_merging` (True)."""

    def run_task(self, search: Any, /) -> TaskResult: ...


@dataclass(frozen=True)
class NewState:
    """The result of a `SearchStep`, which replaces the state."""

    state: Any
    counts: EvaluationCounts = EvaluationCounts()

    def merge_result(self, other: Any) -> Self:
        raise TypeError("a NewState cannot be merged: a SearchStep must be the only pending task")


class SearchStep:
    """A task that calls `function(search, *args, **kwargs)` on a worker, to get the next state.

    `function` is an unbound method of the search, so that the task is pickled without the data.
    """

    def __init__(
        self,
        function: Callable[Concatenate[Any, _Parameters], Any],
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs

    def run_task(self, search: Any) -> NewState:
        result = self.function(search, *self.args, **self.kwargs)
        return result if isinstance(result, NewState) else NewState(result)


@dataclass(frozen=True)
class Outcome:
    """The status of a search, and its best model so far."""

    weights: np.ndarray  # (members, weights), best first; empty until a candidate is scored
    cost: float  # of the first member, on the training rows
    counts: EvaluationCounts
    progress: float  # estimated fraction of the work that is complete
    rounds: int = 0
    status: str = "running"  # or converged, or stopped
    reason: str = ""
    retained_draws: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    retained_costs: np.ndarray = field(default_factory=lambda: np.zeros(0))
    required_count: int = 0
    estimate: Estimate | None = None
    details: dict[str, Any] = field(default_factory=dict)  # JSON, for the summary and the report
    network: Network | None = None  # the members' architecture, if the search chose it
    pooling: str = "outputs"  # what the ensemble averages: outputs, or probabilities
    experts: Experts | None = None
    # (members, outputs): the weights are integer multiples of these.
    quantization_steps: np.ndarray | None = None
    # (training rows, outputs), from the networks whose training excluded the row; NaN if none.
    out_of_fold_outputs: np.ndarray | None = None
    # The same shape, from those of the same networks whose training included the row.
    in_sample_outputs: np.ndarray | None = None
    training_fraction: float = 1.0  # of the rows on which each of those networks was trained
    statistics: dict[str, np.ndarray] = field(default_factory=dict)  # per weight, by name


class Search(Protocol):
    """A method applied to one problem. It is immutable, and its states are stored dataclasses."""

    @property
    def problem(self) -> Problem: ...

    def compile_kernels(self) -> None:
        """Compile or load the code that the tasks call."""

    def create_state(self) -> Any: ...

    def plan_tasks(
        self, state: Any, pending: Sequence[Any], limits: SchedulingLimits, /
    ) -> list[SearchTask]:
        """Return tasks to run concurrently with `pending`. Their results must be mergeable."""

    def apply_result(self, state: Any, result: Any) -> Any: ...

    def get_outcome(self, state: Any) -> Outcome: ...

    def reopen_state(self, state: Any, more_time: bool) -> Any:
        """Prepare a stored `state` to continue under this search's budget, which may be larger."""

    def rescore_state(self, state: Any) -> Any:
        """Recompute the costs in a stored `state`, after the user's function has changed."""
