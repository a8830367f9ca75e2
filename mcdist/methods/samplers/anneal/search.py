"""The anneal search: pilot chains try each shape and schedule, and final chains use the best.

A pilot is evaluated on a fold that it holds out. Final chains fit all rows, and the best of them is
the model. Chain indices run over the candidates, fold by fold, and then over the final chains.
"""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcdist.evaluation.calibration import fit_logit_scale
from mcdist.kernel.sampler.anneal import run_segment
from mcdist.kernel.sampler.loss_deltas import compile_loss_deltas
from mcdist.methods.monotonic import compute_chain_signs
from mcdist.methods.problem import NetworkProblem
from mcdist.methods.protocol import (
    EvaluationCounts,
    NewState,
    Outcome,
    SchedulingLimits,
    SearchStep,
    SearchTask,
)
from mcdist.methods.samplers.anneal import budget
from mcdist.methods.samplers.anneal.budget import ModelShape
from mcdist.methods.samplers.anneal.chain import (
    AnnealChain,
    AnnealChainConfig,
    AnnealRunner,
    get_searched_network,
    has_sign_units,
)
from mcdist.methods.samplers.anneal.state import AnnealState, PilotScore, PilotSelection
from mcdist.methods.samplers.anneal.tuning import AnnealTuning, CoolingSchedule
from mcdist.methods.samplers.data import get_sampler_data, resize_network
from mcdist.methods.samplers.passes import compile_shared_kernels
from mcdist.methods.samplers.problem_size import ProblemSize
from mcdist.methods.samplers.progress import (
    ChainProgress,
    create_scheduler,
    describe_finished_chains,
)
from mcdist.methods.samplers.subsampling import NO_ROWS, select_fold_rows
from mcdist.methods.scheduler import Assignment
from mcdist.model.costs.definition import convert_one_hot_to_scores
from mcdist.model.decision import compute_softmax
from mcdist.model.ensemble import pool_members
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.selection import select_likelihood
from mcdist.model.network import Network
from mcdist.model.objective import evaluate_scores
from mcdist.serialization import finite_or_none

_MAX_EVALUATED_ROWS = 20_000  # of a fold, and of the training rows that rank the final chains
_MIN_WORK_FACTOR, _MAX_WORK_FACTOR = 0.25, 32  # on a chain's default work, under a time limit


@dataclass(frozen=True)
class AnnealTask:
    """Starts or resumes one chain, and runs it for about `seconds`."""

    assignment: Assignment
    config: AnnealChainConfig
    chain: AnnealChain | None
    seconds: float

    def run_task(self, search: "AnnealSearch") -> ChainProgress[AnnealChain]:
        start_time, config = time.perf_counter(), self.config
        runner = search.create_runner(self.assignment.index, config)
        before = self.chain or runner.create_chain()
        after = search.evaluate_chain(runner.advance_chain(before, start_time + self.seconds))
        sweep_seconds = search.get_size(config.units).estimate_sweep_seconds(
            config.units, config.rows
        )
        work = config.sweeps * sweep_seconds * (after.segment - before.segment) / config.segments
        counts = EvaluationCounts(after.move_index - before.move_index)
        return ChainProgress((after,), counts, work, time.perf_counter() - start_time)


@dataclass(frozen=True)
class AnnealSearch:
    problem: NetworkProblem
    tuning: AnnealTuning
    shapes: tuple[ModelShape, ...]
    seed: int = 0
    stream: int = 0
    chains: int | None = None  # None: as many as the time limit allows
    sweeps: int | None = None
    ensemble_size: int = 1

    @functools.cached_property
    def candidates(self) -> list[tuple[ModelShape, CoolingSchedule]]:
        candidates = []
        for shape in self.shapes:
            is_sign = has_sign_units(self._get_network(shape.units))
            schedules = self.tuning.sign_schedules if is_sign else self.tuning.other_schedules
            candidates += [(shape, schedule) for schedule in schedules]
        return candidates

    @functools.cached_property
    def fold_count(self) -> int:
        """The number of pilots of each candidate."""
        count = math.ceil(self.tuning.min_holdout_rows * self.tuning.folds / self.problem.row_count)
        return 1 if self.problem.ordered else min(count, self.tuning.folds)

    @property
    def pilot_count(self) -> int:
        return len(self.candidates) * self.fold_count

    def create_runner(self, index: int, config: AnnealChainConfig) -> AnnealRunner:
        data, network = get_sampler_data(self.problem), self._get_network(config.units)
        rows, stream = self._get_holdout_rows(index), self.stream + index
        signs = compute_chain_signs(network, self.problem.monotonic_signs)
        return AnnealRunner(data, network, config, index, self.seed, stream, rows, signs)

    def evaluate_chain(self, chain: AnnealChain) -> AnnealChain:
        """Return `chain` with its training scores, and once it has finished its fold's outputs."""
        examples = get_sampler_data(self.problem).examples
        network, members = self._get_network(chain.config.units), chain.weights[None]
        sample = examples.take_rows(slice(None, None, len(examples) // _MAX_EVALUATED_ROWS + 1))
        outputs = pool_members(network, members, sample.inputs)
        cost, score = self._score_outputs(outputs, sample)
        chain = replace(chain, cost=cost, selection_score=score)
        if not chain.is_finished:
            return chain
        inputs = examples.inputs[self._get_holdout_rows(chain.index)]
        out_of_fold = pool_members(network, members, inputs) if len(inputs) else outputs[:0]
        return replace(chain, integrator=np.zeros((3, 0)), out_of_fold=out_of_fold)

    def get_size(self, units: int) -> ProblemSize:
        """Return the size from nominal nanoseconds a row. A hidden weight has 1.5 moves a sweep."""
        loss_spec, features = self.problem.loss_spec, self.problem.network.sizes[0]
        outputs, is_sign = loss_spec.output_count, has_sign_units(self._get_network(units))
        loss = 0.15 + (0.09 if loss_spec.class_count > 2 else 0.02) * outputs
        unit = 0.1 + 4 * loss / (features + 2) if is_sign else 1.5 * loss
        return ProblemSize(self.problem.row_count, features, outputs, unit * 1e-9, 0.15e-9)

    def compile_kernels(self) -> None:
        _ = run_segment.dispatcher
        for units in {min(shape.units, 1) for shape in self.shapes}:
            network = self._get_network(units)
            if has_sign_units(network):
                compile_loss_deltas(select_likelihood(self.problem.loss_spec).loss)
            compile_shared_kernels(get_searched_network(network), self.problem.loss_spec)

    def create_state(self) -> AnnealState:
        return AnnealState()

    def plan_tasks(
        self, state: AnnealState, busy: Sequence[Any], limits: SchedulingLimits
    ) -> list[SearchTask]:
        if any(isinstance(task, SearchStep) for task in busy):
            return []
        assigned_count = len(busy) + sum(chain.is_finished for chain in state.chains)
        if not (state.selection or busy) and assigned_count >= self.pilot_count:
            return [SearchStep(AnnealSearch.choose_candidate, state)]
        count = self.pilot_count + ((self.chains or 2**40) if state.selection else 0)
        started = {chain.index: chain for chain in state.chains}
        progress = {chain.index: chain.progress for chain in state.chains}
        scheduler = create_scheduler(range(count), progress, busy)
        # Under a time limit a chain's length is fixed here, so its task must not wait in a queue.
        prefetches = bool(self.chains) and assigned_count + 2 * limits.slots < count
        queue_length = limits.prefetch_count if prefetches else 0
        tasks: list[SearchTask] = []
        for assignment in scheduler.assign_chains(limits, queue_length=queue_length):
            chain = started.get(assignment.index)
            config = chain.config if chain else self._create_config(state, assignment.index, limits)
            tasks.append(AnnealTask(assignment, config, chain, limits.seconds))
        return tasks

    def choose_candidate(self, state: AnnealState) -> AnnealState:
        """Choose each shape's schedule by selection score, and then the shape by cost."""
        rows = np.concatenate([self._get_holdout_rows(fold) for fold in range(self.fold_count)])
        held_out = get_sampler_data(self.problem).examples.take_rows(rows)
        by_shape: dict[ModelShape, tuple[PilotScore, np.ndarray]] = {}
        for index, (shape, _) in enumerate(self.candidates):
            pilots = state.chains[index * self.fold_count : (index + 1) * self.fold_count]
            score, outputs = self._score_pilots(index, pilots, held_out)
            if shape not in by_shape or score.selection_score < by_shape[shape][0].selection_score:
                by_shape[shape] = score, outputs
        best, outputs = min(by_shape.values(), key=lambda pair: pair[0].cost)
        scores = tuple(score for score, _ in by_shape.values())
        chains = tuple(replace(chain, out_of_fold=None) for chain in state.chains)
        return replace(state, chains=chains, selection=PilotSelection(best, scores, rows, outputs))

    def apply_result(self, state: AnnealState, result: Any) -> AnnealState:
        if isinstance(result, NewState):
            return result.state
        previous = ChainProgress(state.chains, state.counts, state.work, state.seconds)
        total = result.merge_result(previous)
        return AnnealState(total.chains, total.counts, total.work, total.seconds, state.selection)

    def get_outcome(self, state: AnnealState) -> Outcome:
        if not state.chains:
            return Outcome(np.zeros((0, 0), np.float32), np.inf, state.counts, 0.0)
        selection, members = state.selection, self._select_members(state)
        pilots, finals = state.chains[: self.pilot_count], state.chains[self.pilot_count :]
        config, logit_scale = members[0].config, selection.best.logit_scale if selection else 1.0
        network, out_of_fold = self._get_network(config.units), None
        weights = np.array([chain.weights for chain in members])
        network.split_layers(weights)[-1][:] *= np.float32(logit_scale)
        if selection and len(selection.rows):
            out_of_fold = np.full((self.problem.row_count, network.sizes[-1]), np.nan, np.float32)
            out_of_fold[selection.rows] = selection.out_of_fold
        progress, finished_count = 0.0, sum(chain.is_finished for chain in finals)
        if self.chains:  # the pilots are about half of the work
            progress = sum(chain.progress for chain in pilots) / self.pilot_count / 2
            progress += sum(chain.progress for chain in finals) / self.chains / 2
        is_finished = finished_count == self.chains
        return Outcome(
            weights,
            members[0].cost,
            state.counts,
            progress,
            status="converged" if is_finished else "running",
            reason=describe_finished_chains(finished_count) if is_finished else "",
            details={
                "chains": finished_count,
                "chains_begun": len(finals),
                "sweeps": config.sweeps,
                "bits": config.bits,
                "candidates": self._describe_candidates(selection) if selection else [],
            },
            network=network,
            quantization_steps=np.array([chain.quantization_steps for chain in members])
            * logit_scale,
            out_of_fold_outputs=out_of_fold,
        )

    def reopen_state(self, state: AnnealState, more_time: bool) -> AnnealState:
        return state

    def rescore_state(self, state: AnnealState) -> AnnealState:
        """A custom cost affects only the decision rule, which is not in the state."""
        return state

    def _select_members(self, state: AnnealState) -> list[AnnealChain]:
        """Return the best final chains, completed by pilots of the same shape if too few exist."""
        best_index = state.selection.best.candidate_index if state.selection else None

        def rank_chain(chain: AnnealChain) -> tuple[bool, bool, bool, float]:
            is_pilot = chain.index < self.pilot_count
            is_rejected = is_pilot and chain.index // self.fold_count != best_index
            return not chain.is_finished, is_pilot, is_rejected, chain.selection_score

        best, *others = sorted(state.chains, key=rank_chain)
        shape = (best.config.units, best.config.bits)
        matching = [
            chain
            for chain in others
            if chain.is_finished and (chain.config.units, chain.config.bits) == shape
        ]
        return [best, *matching][: self.ensemble_size]

    def _describe_candidates(self, selection: PilotSelection) -> list[dict[str, Any]]:
        return [
            {
                "sizes": list(self._get_network(shape.units).sizes),
                "bits": shape.bits,
                "model_bytes": shape.max_bytes,
                "cost": finite_or_none(score.cost),
                "error": score.error_rate,
                "chosen": score.candidate_index == selection.best.candidate_index,
            }
            for shape, score in zip(self.shapes, selection.scores, strict=True)
        ]

    def _create_config(
        self, state: AnnealState, index: int, limits: SchedulingLimits
    ) -> AnnealChainConfig:
        tuning, selection = self.tuning, state.selection
        candidate_index = selection.best.candidate_index if selection else index // self.fold_count
        shape, schedule = self.candidates[candidate_index]
        size, sweeps = self.get_size(shape.units), self.sweeps
        work = budget.compute_default_work(size, shape.units, tuning)
        if not selection:
            fraction = tuning.pilot_fraction / math.sqrt(self.fold_count)
            work, sweeps = work * fraction, sweeps and math.ceil(sweeps * fraction)
        elif not self.chains:
            # Two rounds of chains, or more for an ensemble, should fit in the time left.
            rounds = 1 + max(1, self.ensemble_size / limits.slots)
            affordable = limits.seconds_left * state.work / state.seconds / rounds
            work = min(max(affordable, _MIN_WORK_FACTOR * work), _MAX_WORK_FACTOR * work)
        return budget.create_chain_config(size, shape, schedule, tuning, work, sweeps)

    def _score_pilots(
        self, candidate_index: int, pilots: Sequence[AnnealChain], held_out: Examples
    ) -> tuple[PilotScore, np.ndarray]:
        """Return the score of `pilots` on `held_out`, and their calibrated outputs there."""
        outputs = np.vstack(
            [pilot.out_of_fold for pilot in pilots if pilot.out_of_fold is not None]
        )
        if not len(held_out):
            return PilotScore(candidate_index, pilots[0].cost, pilots[0].selection_score), outputs
        loss_spec, logit_scale, error_rate = self.problem.loss_spec, 1.0, None
        if loss_spec.class_count:
            error_rate = evaluate_scores(replace(loss_spec, cost="error"), outputs, held_out)
            logit_scale = fit_logit_scale(outputs, held_out)
        outputs = outputs * np.float32(logit_scale)
        cost, score = self._score_outputs(outputs, held_out)
        return PilotScore(candidate_index, cost, score, error_rate, logit_scale), outputs

    def _score_outputs(self, outputs: np.ndarray, examples: Examples) -> tuple[float, float]:
        """Return the cost and the selection score of `outputs`.

        For classes the latter is the Brier score, which a few confident errors do not dominate.
        """
        loss_spec = self.problem.loss_spec
        cost = evaluate_scores(loss_spec, outputs, examples)
        cost = cost if math.isfinite(cost) else math.inf
        if not loss_spec.class_count:
            return cost, cost
        scores = convert_one_hot_to_scores(compute_softmax(outputs)).astype(np.float32)
        return cost, evaluate_scores(replace(loss_spec, cost="mse"), scores, examples)

    def _get_network(self, units: int) -> Network:
        return resize_network(self.problem.network, units)

    def _get_holdout_rows(self, index: int) -> np.ndarray:
        if index >= self.pilot_count:
            return NO_ROWS
        fold = index % self.fold_count
        return select_fold_rows(self.problem, fold, self.tuning.folds, _MAX_EVALUATED_ROWS)
