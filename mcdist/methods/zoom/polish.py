"""The paper's second stage: SciPy's L-BFGS-B refines the best model, on central differences.

SciPy cannot export its state, so a checkpoint stores the objective's evaluations and a resume
replays them. The polish can therefore pause even within a gradient, without changing its result.
"""

import time
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from mcdist.kernel.context import BLOCK_ROWS
from mcdist.methods.zoom.selection import Candidate, ModelSelector
from mcdist.methods.zoom.tuning import PolishTuning
from mcdist.serialization import stored

_SUBSAMPLE_GROWTH = 4
_MAX_CHUNK_WEIGHTS = 64  # partial derivatives computed between two checks of the deadline
_MAX_CHUNK_WORK = 2e8  # likewise, in weights * rows * candidates
_MAX_REPLAY_VALUES = 2**20  # steps * weights, after which L-BFGS-B restarts


@stored("zoom.polish")
@dataclass(frozen=True)
class PolishState:
    best: Annotated[Candidate, "best"]  # the search's best model, until a step improves on it
    point: Annotated[np.ndarray, "point"]  # where L-BFGS-B started, in the problem's coordinates
    subsample_size: Annotated[int, "window"]  # only this many leading rows are scored
    # (evaluations, 1 + weights): each cost and gradient since `point`. NaN: not yet computed.
    evaluations: Annotated[np.ndarray, "evaluations"] = field(default_factory=lambda: np.zeros(0))
    step_count: Annotated[int, "steps"] = 0  # on this subsample, before `point`
    has_improved: Annotated[bool, "has_improved"] = False
    is_finished: Annotated[bool, "finished"] = False


class _DeadlineError(Exception):
    pass


class Polish:
    def __init__(self, selector: ModelSelector, tuning: PolishTuning) -> None:
        self.selector, self.problem, self.tuning = selector, selector.problem, tuning
        self.coordinates, self.size = self.problem.coordinates, len(self.problem.box.low)
        # Where a gradient on all rows is slow, the early steps use subsamples.
        row_count, self.subsample_sizes = self.problem.row_count, []
        min_size = tuning.min_rows * row_count / self.problem.effective_row_count
        size = int(max(tuning.gradient_work / (2 * self.size**2), min_size))
        size -= size % BLOCK_ROWS
        while 2 * size <= row_count and self.problem.supports_subsampling(surrogate=False):
            self.subsample_sizes.append(size)
            size *= _SUBSAMPLE_GROWTH
        self.subsample_sizes.append(row_count)

    def create_state(self, best: Candidate) -> PolishState:
        point = self.coordinates.project_points(self.coordinates.to_points(best.weights)[None])[0]
        return PolishState(best, point, self.subsample_sizes[0])

    def advance_state(self, state: PolishState, deadline: float) -> PolishState:
        """Run L-BFGS-B to its end, or to the end of the first gradient chunk after `deadline`."""
        from scipy.optimize import minimize  # slow to import, and only the polish needs it
        from threadpoolctl import threadpool_limits

        log, call_count, is_late = list(state.evaluations.copy()), 0, False
        iterate_cost = np.inf

        def evaluate_objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal call_count, is_late
            if call_count == len(log):
                cost = self._compute_costs(point[None], state)[0]
                # The line search rejects a point that is no better, so skip its gradient.
                is_better = cost < (min(iterate_cost, log[0][0]) if log else np.inf)
                log.append(np.append(cost, np.full(self.size, np.nan if is_better else 0)))
            cost, gradient = log[call_count][0], log[call_count][1:]
            call_count += 1
            while len(missing := np.flatnonzero(np.isnan(gradient))):
                if is_late:
                    raise _DeadlineError
                chunk = self._compute_derivatives(point, missing[0], state)
                gradient[missing[: len(chunk)]] = chunk
                is_late = time.perf_counter() >= deadline
            # The first step is the negative gradient, so scale that to unit length. The line
            # search cannot interpolate an infinite cost, but backtracks from a high one.
            scale = np.sqrt(np.square(log[0][1:]).sum()) or 1.0
            return cost / scale if cost < np.inf else log[0][0] / scale + 1, gradient / scale

        def select_iterate(point: np.ndarray) -> None:
            nonlocal state, iterate_cost
            iterate_cost = log[call_count - 1][0]
            if call_count >= len(state.evaluations):  # earlier tasks evaluated the others
                weights = self.coordinates.to_weights(self.coordinates.project_points(point[None]))
                candidate = self.selector.evaluate_weights(weights[0], state.best)
                if candidate and candidate.rank < state.best.rank:
                    state = replace(state, best=candidate, has_improved=True)

        steps_left = self.tuning.max_steps // len(self.subsample_sizes) - state.step_count
        max_steps = min(steps_left, _MAX_REPLAY_VALUES // self.size)
        options = {"maxiter": max_steps, "maxcor": self.tuning.history_size, "ftol": 0, "gtol": 0}
        try:
            with threadpool_limits(1, "blas"):  # long dot products depend on the thread count
                result = minimize(
                    evaluate_objective,
                    state.point,
                    method="L-BFGS-B",
                    jac=True,
                    bounds=np.column_stack([self.coordinates.box.low, self.coordinates.box.high]),
                    callback=select_iterate,
                    options=options,
                )
        except _DeadlineError:
            return replace(state, evaluations=np.array(log))
        state = replace(state, evaluations=np.zeros(0))
        # Rounding errors can end a line search early, so restart while the cost decreases.
        if iterate_cost < log[0][0] and result.nit < steps_left:
            return replace(state, point=result.x, step_count=state.step_count + result.nit)
        if larger := [size for size in self.subsample_sizes if size > state.subsample_size]:
            # Continue from the best model, since the last steps may have overfitted the subsample.
            point = self.create_state(state.best).point
            return replace(state, point=point, subsample_size=larger[0], step_count=0)
        return replace(state, is_finished=True)

    def _compute_derivatives(self, point: np.ndarray, first: int, state: PolishState) -> np.ndarray:
        """Return a chunk of the gradient at `point`, from weight `first`; 0 where not finite."""
        count = max(1, int(_MAX_CHUNK_WORK / (2 * self.size * state.subsample_size)))
        count = min(count, _MAX_CHUNK_WEIGHTS, self.size - first)
        point, box = point.astype("f4"), self.coordinates.box
        scale = np.minimum(self.problem.get_initial_region()[1] / 5, np.maximum(abs(point), 1))
        steps = np.maximum(self.tuning.difference_step * scale, 4 * np.spacing(abs(point)))
        offsets = steps * np.eye(count, self.size, first)
        above, below = (np.clip(point + sign * offsets, box.low, box.high) for sign in (1, -1))
        distances = (above.astype("f4") - below.astype("f4")).diagonal(first)
        with np.errstate(invalid="ignore", divide="ignore"):
            differences = self._compute_costs(above, state) - self._compute_costs(below, state)
            return np.nan_to_num(differences / distances, posinf=0, neginf=0)

    def _compute_costs(self, points: np.ndarray, state: PolishState) -> np.ndarray:
        scorer = self.problem.get_scorer("standardized")
        points = self.coordinates.project_points(points)
        return scorer.compute_costs(points, rows=state.subsample_size)
