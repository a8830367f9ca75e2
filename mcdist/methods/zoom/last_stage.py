"""Zoom's last stage: the paper's algorithm in a box around the best model, for its intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from mcdist.kernel.zoom import SQRT_3
from mcdist.methods.box import Box
from mcdist.methods.estimate import Estimate
from mcdist.methods.paper.algorithm import PaperSearch, PaperState
from mcdist.methods.paper.draw_task import DrawTask
from mcdist.methods.problem import Problem
from mcdist.methods.protocol import EvaluationCounts, Outcome, SchedulingLimits, SearchTask
from mcdist.methods.zoom.selection import Candidate
from mcdist.methods.zoom.tuning import LastStageTuning
from mcdist.serialization import stored

_STREAMS_PER_STAGE = 16  # one for the stage, and one for each pilot run


@stored("zoom.last_stage")
@dataclass(frozen=True)
class LastStageState:
    box: Annotated[Box, "box"]
    samples: Annotated[int, "samples"]  # per round; 0 if the budget is too small
    paper: Annotated[PaperState, "paper"]
    pilot_counts: Annotated[EvaluationCounts, "pilots"] = EvaluationCounts()
    # Distinguishes the random streams of a search's successive last stages.
    number: Annotated[int, "number"] = 0


@dataclass(frozen=True)
class LastStage:
    problem: Problem
    seed: int
    stream: int
    tuning: LastStageTuning

    def create_search(self, box: Box, samples: int, number: int, pilot: int = 0) -> PaperSearch:
        tuning, stream = self.tuning, self.stream + _STREAMS_PER_STAGE * number + pilot
        count = int(np.clip(samples // tuning.samples_per_retained, *tuning.retained_range))
        # The box is too small to contain two symmetric copies of a network, so alignment is off.
        return PaperSearch(
            self.problem, box, samples, count, count, tuning.max_rounds, self.seed, stream, False
        )

    def _get_search(self, state: LastStageState) -> PaperSearch:
        return self.create_search(state.box, state.samples, state.number)

    def compile_kernels(self) -> None:
        self.create_search(self.problem.box, 1, 0).compile_kernels()

    def run_pilots(
        self, best: Candidate, chain_work: int, number: int, log_samples: bool
    ) -> LastStageState:
        """Return the stage's initial state, with a budget proportional to `chain_work`.

        Each pilot run doubles the box around `best` along the weights whose retained draws reach
        its bounds, until none do or the costs show that the box has left this minimum.
        """
        problem, bounds, tuning = self.problem, self.problem.box, self.tuning
        min_half_width = problem.coordinates.to_weight_std(problem.get_initial_region()[1] * 1e-5)
        half_width = np.maximum(best.std * SQRT_3, min_half_width)
        box, counts = bounds.intersect_neighborhood(best.weights, half_width), EvaluationCounts()
        draw_work = len(half_width) * problem.row_count
        base_samples = min(int(tuning.negligible_work / draw_work), 2 * tuning.min_samples)
        samples = max(int(chain_work * tuning.budget_fraction) // tuning.rounds, base_samples)
        if samples < tuning.min_samples:
            return LastStageState(box, 0, self.create_search(box, 0, number).create_state())
        pilot_budget = int(tuning.pilot_work / tuning.max_pilots / draw_work)
        count = int(np.clip(min(samples // 8, pilot_budget), *tuning.pilot_samples))
        tolerance = max(abs(best.train_cost) * tuning.max_cost_increase, 1 / problem.row_count**2)
        for attempt in range(1, tuning.max_pilots + 1):
            pilot_box = bounds.intersect_neighborhood(best.weights, half_width)
            pilot = self.create_search(pilot_box, count, number, attempt)
            result = DrawTask((0, count), np.inf, np.inf, -np.inf, log_samples).run_task(pilot)
            counts += result.counts
            if not result.best.is_full or result.best.costs[0] > best.train_cost + tolerance:
                break
            box = pilot_box
            estimate = Estimate.from_draws(pilot.generate_draws(result.best.indices))
            reaches_low, reaches_high = self._find_active_bounds(estimate, box)
            grows = reaches_low & (box.low > bounds.low) | reaches_high & (box.high < bounds.high)
            if not grows.any():
                break
            half_width = np.where(grows, 2 * half_width, half_width)
        paper = self.create_search(box, samples, number).create_state()
        return LastStageState(box, samples, paper, counts, number)

    def plan_tasks(
        self, state: LastStageState, pending: Sequence[Any], limits: SchedulingLimits
    ) -> list[SearchTask]:
        if not state.samples:
            return []
        tasks = self._get_search(state).plan_tasks(state.paper, pending, limits)
        return [LastStageTask(state.box, state.samples, state.number, task) for task in tasks]

    def apply_result(self, state: LastStageState, result: Any) -> LastStageState:
        return replace(state, paper=self._get_search(state).apply_result(state.paper, result))

    def compute_estimate(self, state: LastStageState) -> Estimate | None:
        if not state.paper.is_released:
            return None
        estimate = Estimate.from_draws(state.paper.members)
        is_active = np.logical_or(*self._find_active_bounds(estimate, state.box))
        return replace(estimate, is_determined=~is_active | self.problem.box.is_fixed)

    def extend_outcome(self, outcome: Outcome, state: LastStageState) -> Outcome:
        if not state.samples:
            return outcome
        paper = self._get_search(state).get_outcome(state.paper)
        paper.details.pop("best_draw_cost", None)  # it excludes the chains' draws
        return replace(
            outcome,
            counts=outcome.counts + state.pilot_counts + paper.counts,
            rounds=paper.rounds,
            retained_draws=paper.retained_draws,
            retained_costs=paper.retained_costs,
            required_count=paper.required_count,
            estimate=self.compute_estimate(state),
            details=outcome.details | paper.details,
        )

    def _find_active_bounds(self, estimate: Estimate, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the weights whose draws reach `box.low`, and `box.high`."""
        margin = self.tuning.bound_margin * box.half_width
        return estimate.range_low <= box.low + margin, estimate.range_high >= box.high - margin


@dataclass(frozen=True)
class LastStageTask:
    """Runs a `PaperSearch` task in the last stage's box."""

    box: Box
    samples: int
    number: int
    task: Any

    @property
    def span(self) -> tuple[int, int]:
        return self.task.span

    def run_task(self, zoom: Any) -> Any:
        search = zoom.last_stage.create_search(self.box, self.samples, self.number)
        return self.task.run_task(search)
