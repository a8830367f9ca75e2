"""Cross-validation and the permutation test, as one more search of a run.

A fit is a complete training on one worker. With K folds, fit i is fold i % K of permutation
i // K. Permutation 0 is the unpermuted table.
"""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from mcdist.evaluation.baselines import fit_baselines
from mcdist.evaluation.comparison import MODEL, compare_with_baselines
from mcdist.evaluation.metrics import Predictions
from mcdist.evaluation.permutation_test import compute_p_value
from mcdist.methods import spans
from mcdist.methods.problem import Problem
from mcdist.methods.protocol import EvaluationCounts, Outcome, SchedulingLimits, Search, SearchTask
from mcdist.methods.scheduler import Assignment, ChainScheduler
from mcdist.model.objective import create_score_evaluator, evaluate_scores
from mcdist.runs.assembly import assemble_model
from mcdist.runs.resampler import ResampledFit, Resampler
from mcdist.serialization import finite_or_none, stored
from mcdist.summary import SummaryJson


@stored("trials.paused")
@dataclass(frozen=True)
class PausedFit:
    index: Annotated[int, "number"]
    states: Annotated[tuple[Any, ...], "states"]  # one for each of its searches
    steps: Annotated[int, "steps"] = 0
    input_checksum: Annotated[int | None, "input_checksum"] = None


@stored("trials.scored")
@dataclass(frozen=True)
class ScoredFit:
    index: Annotated[int, "number"]
    # Of the held-out rows: from the model, and in permutation 0 also from the baselines.
    cost_inputs: Annotated[dict[str, np.ndarray], "judged"]
    log_odds: Annotated[np.ndarray | None, "log_odds"] = None  # the model's, in permutation 0


@stored("trials.state")
@dataclass(frozen=True)
class ResamplingState:
    """The progress of all fits. A finished permutation's scores are replaced by its cost."""

    finished: Annotated[spans.Spans, "ended"] = ()
    paused: Annotated[tuple[PausedFit, ...], "paused"] = ()
    scored: Annotated[tuple[ScoredFit, ...], "scored"] = ()
    counts: Annotated[EvaluationCounts, "tally"] = EvaluationCounts()
    permutation_costs: Annotated[np.ndarray, "shuffle_costs"] = field(
        default_factory=lambda: np.zeros(0)
    )

    def merge_result(self, other: "ResamplingState") -> "ResamplingState":
        finished = spans.merge_spans(self.finished + other.finished)
        by_progress = sorted(self.paused + other.paused, key=lambda fit: (fit.index, fit.steps))
        newest = {fit.index: fit for fit in by_progress}.values()
        return replace(
            self,
            finished=finished,
            paused=tuple(fit for fit in newest if not spans.contains_index(finished, fit.index)),
            scored=tuple(sorted(self.scored + other.scored, key=lambda fit: fit.index)),
            counts=self.counts + other.counts,
        )


@dataclass(frozen=True)
class ResamplingTask:
    """Resumes `paused`, then starts the new fits of `assignment`, until `seconds` have passed."""

    assignment: Assignment
    paused: PausedFit | None
    seconds: float

    def run_task(self, search: "ResamplingSearch") -> ResamplingState:
        deadline, result = time.perf_counter() + self.seconds, ResamplingState()
        new_fits = (PausedFit(index, ()) for index in self.assignment.started)
        for fit in itertools.chain([self.paused] if self.paused else [], new_fits):
            result = result.merge_result(search.advance_fit(fit, deadline))
            if time.perf_counter() >= deadline:
                break
        return result


@dataclass(frozen=True)
class ResamplingSearch:
    resampler: Resampler
    problem: Problem = field(default_factory=Problem)  # only a cache; each fit has its own

    def advance_fit(self, paused: PausedFit, deadline: float) -> ResamplingState:
        """Run `paused` until it finishes, or `time.perf_counter()` passes `deadline`."""
        fit, searches = self._get_fit(paused.index)
        # The states are invalid if another release encoded the fold with other features.
        states = list(paused.states if paused.input_checksum == fit.input_checksum else ())
        states = states or [search.create_state() for search in searches]
        counts, steps = EvaluationCounts(), paused.steps
        for node, search in enumerate(searches):
            rate = 0.0
            while tasks := search.plan_tasks(
                states[node], [], SchedulingLimits(1, _get_seconds_left(deadline), rate)
            ):
                if steps > paused.steps and time.perf_counter() >= deadline:
                    paused = PausedFit(paused.index, tuple(states), steps, fit.input_checksum)
                    return ResamplingState(paused=(paused,), counts=counts)
                start_time, result = time.perf_counter(), tasks[0].run_task(search)
                rate = result.counts.samples / (time.perf_counter() - start_time) or rate
                states[node] = search.apply_result(states[node], result)
                counts, steps = counts + result.counts.without_log, steps + 1
        outcomes = [
            search.get_outcome(state) for search, state in zip(searches, states, strict=True)
        ]
        scored = self._score_fit(paused.index, fit, outcomes)
        return ResamplingState(((paused.index, paused.index + 1),), scored=(scored,), counts=counts)

    def _get_fit(self, index: int) -> tuple[ResampledFit, tuple[Search, ...]]:
        """Return fit `index` and its searches. The last is cached, as a fit spans many tasks."""
        last = self.problem.get_cached("last fit", dict)
        if index not in last:
            last.clear()
            fit = self.resampler.build_fit(index)
            last[index] = fit, fit.setup.create_searches()
        return last[index]

    def _score_fit(self, index: int, fit: ResampledFit, outcomes: list[Outcome]) -> ScoredFit:
        model, resampler = assemble_model(fit.setup, outcomes)[0], self.resampler
        loss_spec, scores = model.loss_spec, model.compute_scores(fit.held_out.inputs)
        predictions = Predictions.from_scores(model, fit.held_out, scores)
        cost_inputs, log_odds = {MODEL: predictions.cost_inputs}, None
        if index < resampler.config.fold_count:
            baselines = fit_baselines(loss_spec, fit.setup.get_baseline_examples("train"))
            for name, baseline in baselines.items():
                cost_inputs[name] = baseline.compute_cost_inputs(fit.baseline_held_out)
            log_odds = predictions.log_odds if loss_spec.class_count else None
        for name, values in cost_inputs.items():
            cost_inputs[name] = resampler.convert_to_run_units(loss_spec, values)
        return ScoredFit(index, cost_inputs, log_odds)

    def compile_kernels(self) -> None:
        pass  # the run's main searches compile the same code

    def create_state(self) -> ResamplingState:
        cost_count = self.resampler.fit_count // self.resampler.fold_count
        return ResamplingState(permutation_costs=np.full(cost_count, np.nan))

    def plan_tasks(
        self, state: ResamplingState, busy: Sequence[ResamplingTask], limits: SchedulingLimits
    ) -> list[SearchTask]:
        paused: dict[int | None, PausedFit] = {fit.index: fit for fit in state.paused}
        progress = {fit.index: fit.steps for fit in state.paused}
        running = [task.assignment for task in busy]
        scheduler = ChainScheduler(
            range(self.resampler.fit_count), state.finished, progress, running
        )
        remaining = spans.count_indices(scheduler.startable)
        started = spans.count_indices(state.finished) + len(paused)
        samples_per_fit = state.counts.samples / max(1, started)
        capacity = int(limits.rate * limits.seconds / samples_per_fit) + 1 if samples_per_fit else 1
        fits_per_task = max(1, min(capacity, max(remaining // limits.slots, capacity // 4)))
        # A pause sends a fit's state to the driver and back, so tasks are long until the end.
        # Then the least advanced fits go first, so that the workers finish together.
        is_ending = limits.slots > 1 and remaining <= 1.5 * limits.slots
        seconds = limits.seconds * (3 if limits.slots > 1 and not is_ending else 1)
        queue_length = 0 if is_ending else limits.prefetch_count
        assignments = scheduler.assign_chains(
            limits, chains_per_task=fits_per_task, balances=is_ending, queue_length=queue_length
        )
        return [ResamplingTask(item, paused.get(item.resumed), seconds) for item in assignments]

    def apply_result(self, state: ResamplingState, result: ResamplingState) -> ResamplingState:
        state, fold_count = state.merge_result(result), self.resampler.fold_count
        costs, retained = state.permutation_costs.copy(), []
        groups = itertools.groupby(state.scored, lambda fit: fit.index // fold_count)
        for permutation, group in groups:
            fits = list(group)
            if len(fits) == fold_count and np.isnan(costs[permutation]):
                costs[permutation] = self._compute_pooled_cost(fits)
            retained += fits if len(fits) < fold_count or not permutation else []
        return replace(state, scored=tuple(retained), permutation_costs=costs)

    def _compute_pooled_cost(self, folds: list[ScoredFit]) -> float:
        """Return the cost over the rows of all `folds`, since a single fold may lack a class."""
        cost_inputs = np.concatenate([fold.cost_inputs[MODEL] for fold in folds])
        cost = evaluate_scores(self.resampler.loss_spec, cost_inputs, self.resampler.held_out)
        return np.inf if np.isnan(cost) else cost

    def get_outcome(self, state: ResamplingState) -> Outcome:
        progress = spans.count_indices(state.finished) / self.resampler.fit_count
        status = "converged" if progress == 1 else "running"
        return Outcome(np.zeros((0, 0), np.float32), np.nan, state.counts, progress, status=status)

    def compute_summary_fields(self, state: ResamplingState) -> SummaryJson:
        """Return the summary fields that the finished fits of `state` determine."""
        resampler, config = self.resampler, self.resampler.config
        fields: SummaryJson = {
            "trials": spans.count_indices(state.finished),
            "trials_wanted": resampler.fit_count,
        }
        unpermuted_cost, *costs = state.permutation_costs.tolist()
        if np.isnan(unpermuted_cost):
            return fields
        if config.fold_count:
            folds = state.scored[: config.fold_count]
            fields |= self.problem.get_cached("folds", lambda: self._summarize_folds(folds))
        if config.permutation_count and not np.isnan(costs).any():
            fields |= {
                "p_value": compute_p_value(unpermuted_cost, np.array(costs)),
                "unshuffled_cost": finite_or_none(unpermuted_cost),
                "shuffle_costs": [finite_or_none(cost) for cost in costs],
            }
        return fields

    def collect_predictions(self, state: ResamplingState) -> Predictions:
        """Return the predictions for the held-out rows of all folds, which must be finished."""
        folds = state.scored[: self.resampler.fold_count]
        cost_inputs = np.concatenate([fold.cost_inputs[MODEL] for fold in folds])
        log_odds = [fold.log_odds for fold in folds if fold.log_odds is not None]
        scores = np.concatenate(log_odds) if log_odds else cost_inputs
        return Predictions(self.resampler.loss_spec, self.resampler.held_out, cost_inputs, scores)

    def _summarize_folds(self, folds: Sequence[ScoredFit]) -> SummaryJson:
        loss_spec, held_out = self.resampler.loss_spec, self.resampler.held_out
        inputs = [fold.cost_inputs for fold in folds]
        names = [name for name in inputs[0] if all(name in fold for fold in inputs)]
        fold_costs, stop = [], 0
        for fold in inputs:
            start, stop = stop, stop + len(fold[MODEL])
            compute_cost = create_score_evaluator(loss_spec, held_out.take_rows(slice(start, stop)))
            fold_costs.append({name: finite_or_none(compute_cost(fold[name])) for name in names})
        pooled = {name: np.concatenate([fold[name] for fold in inputs]) for name in names}
        ordered = self.resampler.setup.architecture.ordered
        comparison = compare_with_baselines(loss_spec, pooled, held_out, ordered, "cv")
        return comparison | {"cv_rows": len(held_out), "folds": fold_costs}

    def reopen_state(self, state: ResamplingState, more_time: bool) -> ResamplingState:
        return state

    def rescore_state(self, state: ResamplingState) -> ResamplingState:
        return self.create_state()


def _get_seconds_left(deadline: float) -> float:
    return max(deadline - time.perf_counter(), 0.002)
