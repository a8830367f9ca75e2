"""A single linear unit on two classes: the delta rule and the perceptron rule (Garimella 2024)."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from mcdist.kernel.algebra import compute_cross_product, solve_system
from mcdist.kernel.compiling import jit_entry
from mcdist.methods.box import Box
from mcdist.methods.method import Method, Request
from mcdist.methods.options import HIDDEN, MAX_ROUNDS
from mcdist.methods.problem import NetworkProblem, Problem
from mcdist.methods.protocol import (
    EvaluationCounts,
    NewState,
    Outcome,
    SchedulingLimits,
    Search,
    SearchStep,
    SearchTask,
)
from mcdist.model.costs import LossSpec
from mcdist.model.network import Network
from mcdist.model.user_function import UserFunction
from mcdist.options import Option
from mcdist.serialization import stored
from mcdist.summary import RunSummary

_MAX_DOUBLINGS = 48
_CHUNK_ROWS = 16384


def append_bias(inputs: np.ndarray) -> np.ndarray:
    return np.column_stack([inputs.astype(float), np.ones(len(inputs))])


def compute_moments(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the weighted means of x x' and x t', for `inputs` x with a bias and `targets` t."""
    size, total = inputs.shape[1] + 1, 0.0
    for start in range(0, len(inputs), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        rows = append_bias(inputs[chunk])
        total += compute_cross_product(
            rows * weights[chunk, None], np.hstack([rows, targets[chunk]])
        )
    return tuple(np.hsplit(total / weights.sum(), [size]))


def solve_least_squares(gram: np.ndarray, cross: np.ndarray, ridge: float = 1e-9) -> np.ndarray:
    """Solve `gram` w = `cross`. The relative `ridge` regularizes collinear columns."""
    return solve_system(gram + np.diag(ridge * gram.diagonal() + 1e-30), cross)


def run_delta_rule(
    gram: np.ndarray, cross: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, int, bool]:
    """Iterate w <- w + δ (`cross` - `gram` w) from `start`; return (w, step count, converged).

    δ is 1 over a bound on the largest eigenvalue, so no step overshoots. A step is an affine map,
    and composing it with itself doubles the step count, so the time is logarithmic in the condition
    number.
    """
    rate = 1 / abs(gram).sum(axis=1).max()
    # The map is w -> w - decay w + shift. Storing `decay`, not 1 - decay, keeps small rates exact.
    decay, shift, weights = rate * gram, rate * cross, start[:, None].astype(float)
    size = np.sqrt(gram.diagonal())[:, None] + 1e-30
    for doubling in range(1, _MAX_DOUBLINGS + 1):
        weights = weights - compute_cross_product(decay, weights) + shift
        gradient = (cross - compute_cross_product(gram, weights)) / size
        if abs(gradient).max() <= 1e-11 * max(1, abs(weights * size).max()):
            return weights[:, 0], 2**doubling - 1, True
        shift = 2 * shift - compute_cross_product(decay, shift)
        decay = 2 * decay - compute_cross_product(decay, decay)
    return weights[:, 0], 2**_MAX_DOUBLINGS - 1, False


@jit_entry("f8(f4[:, ::1], f8[::1], f8[::1], f8[::1], b1)")
def run_perceptron_epoch(
    inputs: np.ndarray, labels: np.ndarray, rates: np.ndarray, weights: np.ndarray, updates: bool
) -> float:
    """Return the sum of `rates` over the misclassified rows of one epoch.

    If `updates`, each of those rows applies w <- w + δ (t - o) x in place, with its rate as δ.
    """
    error_weight = 0.0
    for row in range(len(inputs)):
        total = weights[-1]
        for column in range(inputs.shape[1]):
            total += weights[column] * inputs[row, column]
        change = rates[row] * (labels[row] - (total > 0))
        error_weight += abs(change)
        if updates and change:
            for column in range(inputs.shape[1]):
                weights[column] += change * inputs[row, column]
            weights[-1] += change
    return error_weight


@stored("linear.state")
@dataclass(frozen=True)
class LinearState:
    weights: Annotated[np.ndarray, "weights"]
    best_weights: Annotated[np.ndarray, "best"]
    cost: Annotated[float, "cost"] = np.inf  # of `best_weights`, under the run's cost
    error_weight: Annotated[float, "mistakes"] = np.inf
    step_count: Annotated[int, "steps"] = 0
    status: Annotated[str, "status"] = "running"
    reason: Annotated[str, "reason"] = ""


@dataclass(frozen=True)
class _LinearSearch:
    """A serial search, which runs one `update_weights` task at a time."""

    problem: NetworkProblem

    def _compute_cost(self, weights: np.ndarray) -> float:
        return float(self.problem.compute_costs(weights[None])[0])

    def update_weights(self, state: LinearState, seconds: float) -> LinearState:
        raise NotImplementedError

    def create_state(self) -> LinearState:
        zero = np.zeros(len(self.problem.box.low))
        return LinearState(zero, zero)

    def plan_tasks(
        self, state: LinearState, pending: Sequence[Any], limits: SchedulingLimits
    ) -> list[SearchTask]:
        is_due = state.status == "running" and not pending
        return [SearchStep(type(self).update_weights, state, limits.seconds)] if is_due else []

    def apply_result(self, state: LinearState, result: NewState) -> LinearState:
        return result.state

    def rescore_state(self, state: LinearState) -> LinearState:
        return replace(state, cost=self._compute_cost(state.best_weights))

    def _build_outcome(self, state: LinearState, rounds: int, max_rounds: int) -> Outcome:
        weights = state.best_weights[None][: state.step_count].astype(np.float32)
        progress = rounds / max_rounds if state.status == "running" else 1.0
        counts = EvaluationCounts(rounds)
        return Outcome(weights, state.cost, counts, progress, rounds, state.status, state.reason)


@dataclass(frozen=True)
class DeltaRule(_LinearSearch):
    def update_weights(self, state: LinearState, seconds: float) -> LinearState:
        examples = self.problem.get_examples()
        gram, cross = compute_moments(examples.inputs, examples.targets - 0.5, examples.weights)
        weights, steps, has_converged = run_delta_rule(gram, cross, state.weights)
        state = LinearState(weights, weights, self._compute_cost(weights), step_count=steps)
        if has_converged:
            return replace(state, status="converged", reason="the gradient vanished")
        return replace(state, status="stopped", reason="the columns' scales differ too much")

    def compile_kernels(self) -> None:
        self._compute_cost(self.create_state().weights)
        compute_cross_product(np.eye(1), np.eye(1))

    def get_outcome(self, state: LinearState) -> Outcome:
        return self._build_outcome(state, state.step_count.bit_length(), _MAX_DOUBLINGS)

    def reopen_state(self, state: LinearState, more_time: bool) -> LinearState:
        return state


@dataclass(frozen=True)
class PerceptronRule(_LinearSearch):
    max_epochs: int

    def update_weights(self, state: LinearState, seconds: float) -> LinearState:
        examples, deadline = self.problem.get_examples(), time.perf_counter() + seconds
        rates = examples.weights / examples.weights.mean()
        rows = (np.array(examples.inputs, order="C"), examples.targets[:, 0].copy(), rates)
        weights, best = state.weights.copy(), state.best_weights
        min_error, epochs = state.error_weight, state.step_count
        while min_error and epochs < self.max_epochs:
            run_perceptron_epoch(*rows, weights, True)
            epochs += 1
            if (error := run_perceptron_epoch(*rows, weights, False)) < min_error:
                best, min_error = weights.copy(), error
            if time.perf_counter() > deadline:
                break
        state = LinearState(weights, best, self._compute_cost(best), min_error, epochs)
        if not min_error:
            return replace(state, status="converged", reason="every training row is on its side")
        if epochs < self.max_epochs:
            return state
        reason = f"no line separated the rows in {epochs:,} epochs, so the best weights were kept"
        return replace(state, status="stopped", reason=reason)

    def compile_kernels(self) -> None:
        self._compute_cost(self.create_state().weights)
        _ = run_perceptron_epoch.dispatcher

    def get_outcome(self, state: LinearState) -> Outcome:
        return self._build_outcome(state, state.step_count, self.max_epochs)

    def reopen_state(self, state: LinearState, more_time: bool) -> LinearState:
        can_continue = state.error_weight and state.step_count < self.max_epochs
        return replace(state, status="running", reason="") if can_continue else state


@dataclass(frozen=True, kw_only=True)
class _LinearMethod(Method):
    options: ClassVar[tuple[Option, ...]] = (HIDDEN,)
    needs_two_classes: ClassVar = True
    default_cost: ClassVar = "error"
    minimizes_loss: ClassVar = False

    @classmethod
    def get_unsupported_reason(cls, request: Request) -> str:
        return "trains a single unit, so it has no --hidden" if request[HIDDEN] else ""

    @classmethod
    def is_default_candidate(cls, request: Request) -> bool:
        return False

    @classmethod
    def build_network(
        cls, request: Request, inputs: int, outputs: int, activation: str | UserFunction
    ) -> Network:
        return Network((inputs, outputs), activation)

    @classmethod
    def get_search_loss(cls, loss_spec: LossSpec, is_node: bool) -> LossSpec:
        """Return the loss to report. The update rules do not depend on it."""
        search_loss = super().get_search_loss(loss_spec, is_node)
        return replace(search_loss, cost="error") if is_node else search_loss


@stored("delta")
@dataclass(frozen=True, kw_only=True)
class DeltaMethod(_LinearMethod):
    name: ClassVar = "delta"

    def create_search(self, problem: Problem, stream: int, start: np.ndarray | None) -> Search:
        assert isinstance(problem, NetworkProblem)
        return DeltaRule(problem)


@stored("perceptron")
@dataclass(frozen=True, kw_only=True)
class PerceptronMethod(_LinearMethod):
    max_rounds: Annotated[int | None, "max_rounds"] = None
    # The limit on weights * rows * epochs if `max_rounds` is None.
    max_work: Annotated[float, "most_work"] = field(default=2e9, compare=False)

    name: ClassVar = "perceptron"
    options: ClassVar = (HIDDEN, MAX_ROUNDS)
    budget_fields: ClassVar = ("time", "max_rounds")

    @classmethod
    def from_request(cls, request: Request, box: Box, names: list[str]) -> Self:
        return cls(seed=request.seed, time=request.time, max_rounds=request[MAX_ROUNDS])

    def create_search(self, problem: Problem, stream: int, start: np.ndarray | None) -> Search:
        assert isinstance(problem, NetworkProblem)
        epoch_budget = self.max_work / problem.row_count / len(problem.box.low)
        return PerceptronRule(problem, self.max_rounds or int(np.clip(epoch_budget, 100, 100_000)))

    def extend_budget(self, more: Request, summary: RunSummary) -> Self:
        return replace(self, max_rounds=more[MAX_ROUNDS] or self.max_rounds)

    def get_resume_hint(self, summary: RunSummary) -> str:
        is_separated = all(node.status == "converged" for node in summary.nodes)
        return "" if is_separated else "a larger --max-rounds"
