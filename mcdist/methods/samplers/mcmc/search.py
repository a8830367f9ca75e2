"""The mcmc search: independent chains, run in time slices, whose draws form an ensemble."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from mcdist.evaluation.calibration import fit_logit_scale
from mcdist.methods.box import Box
from mcdist.methods.monotonic import compute_chain_bounds, constrain_box
from mcdist.methods.problem import NetworkProblem
from mcdist.methods.protocol import (
    TIME_LIMIT_REASON,
    EvaluationCounts,
    NewState,
    Outcome,
    SchedulingLimits,
    SearchStep,
    SearchTask,
)
from mcdist.methods.samplers.data import (
    SamplerData,
    count_hidden_units,
    get_sampler_data,
    resize_network,
)
from mcdist.methods.samplers.mcmc import budget, draws, restart, summary
from mcdist.methods.samplers.mcmc.batch import ChainBatch
from mcdist.methods.samplers.mcmc.budget import McmcChainConfig
from mcdist.methods.samplers.mcmc.chain import McmcChain, McmcRunner, compile_chain_kernels
from mcdist.methods.samplers.mcmc.tuning import McmcTuning
from mcdist.methods.samplers.passes import can_move_sparsely
from mcdist.methods.samplers.problem_size import ProblemSize
from mcdist.methods.samplers.progress import (
    ChainProgress,
    create_scheduler,
    describe_finished_chains,
)
from mcdist.methods.samplers.subsampling import NO_ROWS, select_fold_rows
from mcdist.methods.scheduler import Assignment
from mcdist.model.network import Network
from mcdist.serialization import stored

MAX_CHAINS = 2**20
_LINEAR_DRAWS = 2000  # for the credible intervals of a network without hidden units
_MAX_RETAINED_WEIGHTS = 2**24
_MAX_MEMBERS = 1000
_MAX_INTERIM_CELLS = 2**22  # of the out-of-fold outputs, while the search runs
_FIRST_BATCH_FRACTION = 0.05  # of a time limit, for the batch that measures the speed
_MAX_FIRST_BATCH_FRACTION = 0.3  # if that batch is the pilot of local experts
PLANNED_FRACTION = 0.8  # of the time left; the rest is a margin, and then extends the chains
MIN_NEW_BATCH_GROWTH = 2  # of the effective work; with less, the old chains are extended
_OVERDUE_FRACTION = 0.9  # of the time left; a batch that needs more is shortened
_MEASURED_FRACTION = 0.1  # of the time left, which a batch must have run for its speed to count
FINAL_FRACTION = 0.04  # of a time limit, in which no batch starts


@stored("mcmc.state")
@dataclass(frozen=True)
class McmcState:
    batch: Annotated[ChainBatch | None, "batch"] = None
    previous_batch: Annotated[ChainBatch | None, "earlier"] = None  # predicts until `batch` can
    counts: Annotated[EvaluationCounts, "tally"] = EvaluationCounts()
    # The nominal and the measured seconds of this batch, which only a time limit uses.
    work: Annotated[float, "work"] = 0.0
    seconds: Annotated[float, "seconds"] = 0.0
    is_out_of_time: Annotated[bool, "is_out_of_time"] = False
    # Whether `batch` is a pilot, which `finish_pilot` has yet to accept or to replace.
    is_pilot: Annotated[bool, "is_pilot"] = False

    @property
    def speed(self) -> float:
        """The work that one worker does in a second; a low estimate until it is measured."""
        return self.work / self.seconds if self.work and self.seconds else 0.5


@dataclass(frozen=True)
class McmcTask:
    """Starts, forks or resumes one chain, and runs it for about `seconds`."""

    assignment: Assignment
    batch: ChainBatch  # without its chains
    chain: McmcChain | None  # the chain to resume, or the parent to fork
    seconds: float
    parent_count: int = 1  # of the chains among which the batch's forks are distributed

    def run_task(self, search: "McmcSearch") -> ChainProgress[McmcChain]:
        batch, index, before = self.batch, self.assignment.index, self.chain
        is_fork = before is not None and (before.is_fork or before.index != index)
        runner, start_time = search.create_runner(batch, index, is_fork), time.perf_counter()
        if before is None:
            before = search.create_chain(runner)
        elif before.index != index:
            before = restart.fork_chain(runner, before, index // self.parent_count + 1)
        after = runner.advance_chain(before, start_time + self.seconds)
        fraction = batch.get_chain_progress(after) - batch.get_chain_progress(before)
        counts, seconds = EvaluationCounts(runner.proposal_count), time.perf_counter() - start_time
        return ChainProgress((after,), counts, fraction * batch.config.work, seconds)


@dataclass(frozen=True)
class McmcSearch:
    problem: NetworkProblem
    tuning: McmcTuning
    seed: int = 0
    stream: int = 0
    chooses_units: bool = True  # if not, the problem's network is sampled
    is_bounded: bool = False  # whether the problem's box constrains the weights
    chains: int | None = None
    sweeps: int | None = None
    ensemble_size: int | None = None
    is_timed: bool = False
    start: np.ndarray | None = None  # (members, weights) of `problem.network`, to continue from

    def create_runner(self, batch: ChainBatch, index: int, is_fork: bool = False) -> McmcRunner:
        problem, network = self.problem, resize_network(self.problem.network, batch.config.units)
        data, tuning = self.data, self.tuning
        if batch.config.continues_pilot:
            tuning = restart.adapt_to_warm_start(tuning, batch.config.rows)
        bounds = compute_chain_bounds(network, problem.monotonic_signs)
        if self.is_bounded:
            corners = self._get_bounds(network)
            bounds = np.array([data.scaling.to_chain_units(network, bound) for bound in corners])
        return McmcRunner(
            data=data,
            network=network,
            config=batch.config,
            tuning=tuning.adapt_to_subsampling(batch.config.rows / problem.row_count),
            index=index,
            seed=self.seed,
            stream=self.stream + batch.index * MAX_CHAINS + index,
            input_kinds=self.input_kinds,
            holdout_rows=NO_ROWS if is_fork else self.get_holdout_rows(index),
            in_sample_rows=self.get_in_sample_rows(index),
            draw_count=batch.draws_per_chain,
            cools=self._should_cool(batch),
            bounds=bounds,
        )

    def create_chain(self, runner: McmcRunner) -> McmcChain:
        if self.start is None:
            return runner.create_chain()
        return restart.create_warm_chain(runner, self.start[runner.index % len(self.start)])

    def compile_kernels(self) -> None:
        compile_chain_kernels(self.problem.network, self.data)

    def create_state(self) -> McmcState:
        if self.fills_time:
            return McmcState()
        if not self._has_pilot:
            return McmcState(self._create_full_batch())
        config = self._create_config(self.pilot_work)
        return McmcState(ChainBatch(1, config, self.tuning.chains), is_pilot=True)

    def plan_tasks(
        self, state: McmcState, busy: Sequence[Any], limits: SchedulingLimits
    ) -> list[SearchTask]:
        batch = state.batch
        if state.is_out_of_time or any(isinstance(task, SearchStep) for task in busy):
            return []
        if batch is None or batch.is_finished:
            if self.fills_time and not busy:
                return [SearchStep(McmcSearch.start_next_batch, state, limits)]
            return (
                [SearchStep(McmcSearch.finish_pilot, state)] if state.is_pilot and not busy else []
            )
        if self._is_overdue(state, busy, limits):
            return [] if busy else [SearchStep(McmcSearch.shorten_batch, state, limits)]
        # Workers that joined late get new chains, or forks if it is too late for a warm-up.
        count, can_grow = batch.chain_count, self.fills_time and not self.chains
        if can_grow:
            count = max(count, limits.slots)
        is_late = can_grow and state.speed * limits.seconds_left < batch.config.work
        can_fork = is_late or batch.config.is_extension
        parents = [chain for chain in batch.chains if can_fork and not chain.is_fork]
        started = {chain.index: chain for chain in batch.chains}

        def get_chain(index: int) -> McmcChain | None:
            has_fold = index < self.tuning.folds and not batch.config.is_extension
            if index in started or has_fold or not parents:
                return started.get(index)
            return parents[index % len(parents)]

        progress = {chain.index: batch.get_chain_progress(chain) for chain in batch.chains}
        scheduler = create_scheduler(range(count), progress, busy)
        empty = replace(batch, chain_count=count, chains=())
        # A time limit can end the run at any point, so its chains advance evenly.
        return [
            McmcTask(assignment, empty, get_chain(assignment.index), limits.seconds, len(parents))
            for assignment in scheduler.assign_chains(limits, balances=self.is_timed)
        ]

    def finish_pilot(self, state: McmcState, is_sufficient: bool = False) -> McmcState:
        """Keep the pilot if its chains agree or `is_sufficient`, and else continue it, wider."""
        assert state.batch
        pilot, state = state.batch, replace(state, is_pilot=False)
        if is_sufficient or self._build_outcome(state, pilot).details.get("chains_agree"):
            return state
        batch = self._create_full_batch().shorten_chains(self.tuning.continuation_fraction)
        config = replace(batch.config, continues_pilot=True)
        batch = replace(batch, index=pilot.index + 1, config=config)
        chains = tuple(
            restart.widen_chain(self.create_runner(batch, chain.index), chain, pilot.config.units)
            for chain in pilot.chains
        )
        return replace(state, batch=replace(batch, chains=chains), previous_batch=pilot)

    def start_first_batch(
        self, state: McmcState, limits: SchedulingLimits, is_pilot: bool = False
    ) -> McmcState:
        """Under a time limit, start the short chains that measure the speed."""
        count = self._choose_chain_count(0.0, limits.slots)
        work_left = limits.seconds_left * state.speed / limits.compute_relative_wall_time(count)
        if is_pilot:
            work = min(_MAX_FIRST_BATCH_FRACTION * work_left, self.pilot_work)
        else:
            work = min(_FIRST_BATCH_FRACTION * work_left, self.default_work)
        batch = ChainBatch(0, self._create_config(work), count)
        return replace(state, batch=batch, work=0.0, seconds=0.0)

    def start_next_batch(self, state: McmcState, limits: SchedulingLimits) -> McmcState:
        """Under a time limit, start new chains if they can be much longer, else extend the old."""
        tuning, batch = self.tuning, state.batch
        if batch is None:
            return self.start_first_batch(state, limits)
        if limits.time_fraction_left < FINAL_FRACTION:
            return replace(state, is_out_of_time=True)
        reset, work_left = replace(state, work=0.0, seconds=0.0), limits.seconds_left * state.speed
        tail_weight = budget.compute_tail_weight(self.problem, self._average_out_of_fold(batch))

        def divide_work(chain_count: int) -> float:
            return work_left / limits.compute_relative_wall_time(chain_count)

        def size_batch(fraction: float) -> tuple[float, int]:
            """Return the work and the count of chains that take `fraction` of the time left."""
            count = self._choose_chain_count(fraction * work_left, limits.slots, tail_weight)
            return fraction * divide_work(count), count

        work, count = size_batch(PLANNED_FRACTION)
        if work * math.sqrt(count) > MIN_NEW_BATCH_GROWTH * batch.effective_work:
            if work > 256 * batch.work:  # an intermediate batch gives a better model sooner
                work, count = size_batch(PLANNED_FRACTION / 16)
            new_batch = ChainBatch(batch.index + 1, self._create_config(work), count)
            return replace(reset, batch=new_batch, previous_batch=batch)
        work = PLANNED_FRACTION * divide_work(batch.chain_count)
        if not self._should_cool(batch):
            return replace(reset, batch=batch.extend_chains(work, tuning.draws_start))
        if work < batch.work / 2:  # a faster cooling would give a worse network
            return replace(state, is_out_of_time=True)
        reheated = batch.reheat_chains(work, tuning.segments)
        return replace(reset, batch=reheated, previous_batch=batch)

    def shorten_batch(self, state: McmcState, limits: SchedulingLimits) -> McmcState:
        """Fit the batch into the time left, or drop it if it would not beat the previous one."""
        assert state.batch
        batch, previous = state.batch.shorten_chains(1.0), state.previous_batch
        seconds = _estimate_seconds(batch, state.speed, limits.slots)
        shortened = batch.shorten_chains(min(1.0, PLANNED_FRACTION * limits.seconds_left / seconds))
        if previous and previous.is_finished and not previous.is_obsolete:
            # The work of reheated chains includes the previous batch's, and must add half to it.
            factor = 1.5 if batch.config.is_extension else 1.0
            if shortened.effective_work < factor * previous.effective_work:
                return replace(state, batch=previous, previous_batch=None)
        return replace(state, batch=shortened)

    def apply_result(self, state: McmcState, result: Any) -> McmcState:
        if isinstance(result, NewState):
            return result.state
        assert state.batch
        batch = state.batch.merge_chains(result.chains)
        is_ready = batch.is_finished if self._should_cool(batch) else batch.has_enough_draws
        return replace(
            state,
            batch=batch,
            previous_batch=None if is_ready else state.previous_batch,
            counts=state.counts + result.counts,
            work=state.work + result.work,
            seconds=state.seconds + result.seconds,
        )

    def get_outcome(self, state: McmcState) -> Outcome:
        batch = state.previous_batch or state.batch
        if not (batch and batch.chains):
            return Outcome(np.zeros((0, 0), np.float32), np.inf, state.counts, 0.0)
        outcome = self._build_outcome(state, batch)
        if state.is_out_of_time:
            return replace(outcome, progress=1.0, status="stopped", reason=TIME_LIMIT_REASON)
        if self.is_finished(state):
            reason = describe_finished_chains(batch.chain_count)
            return replace(outcome, status="converged", reason=reason)
        return outcome

    def reopen_state(self, state: McmcState, more_time: bool) -> McmcState:
        batch = state.batch
        if batch:
            state = replace(state, is_pilot=state.is_pilot and not self.fills_time)
            count, previous = self.chains or 0, state.previous_batch or batch
            has_more_work = more_time or count > batch.chain_count or not self.is_finished(state)
            if batch.is_obsolete and has_more_work:
                return replace(self.create_state(), previous_batch=previous, counts=state.counts)
            if count > batch.chain_count and batch.index and not self.is_timed:
                # A run with `chains` has no pilot, and this one must end on the same model.
                return McmcState(self._create_full_batch(), previous, state.counts)
            if count > batch.chain_count:
                state = replace(
                    state, batch=replace(batch, chain_count=count), is_out_of_time=False
                )
                if batch.config.is_extension:  # new chains cannot join those past their warm-up
                    batch = ChainBatch(batch.index + 1, self._create_config(batch.work), count)
                    state = replace(state, batch=batch, previous_batch=previous)
        return replace(state, is_out_of_time=False) if more_time else state

    def rescore_state(self, state: McmcState) -> McmcState:
        """Draws are retained by their position in a chain, so no cost needs to be recomputed."""
        return state

    @property
    def fills_time(self) -> bool:
        return self.is_timed and self.sweeps is None

    @property
    def data(self) -> SamplerData:
        problem = self.problem
        is_supported = can_move_sparsely(problem.network, problem.loss_spec)
        fraction = self.tuning.max_sparse_fraction * is_supported / problem.loss_spec.output_count
        return get_sampler_data(problem, not self.is_bounded, fraction)

    @property
    def input_kinds(self) -> np.ndarray:
        kinds = self.problem.feature_kinds
        return np.zeros(self.problem.network.sizes[0], np.int64) if kinds is None else kinds

    @property
    def _has_pilot(self) -> bool:
        """Whether the default ensemble is sampled, with a budget of its own choice."""
        has_budget = self.sweeps is not None or self.chains is not None
        # Short chains from different members would disagree, however well those had converged.
        is_default = self.chooses_units and not self._is_single and self.start is None
        return bool(self.tuning.pilot_fraction) and is_default and not has_budget

    @property
    def _pilot_fraction(self) -> float:
        """The pilot's work over the default's. It gets more if it would subsample the rows."""
        tuning = self.tuning
        config = self._create_config(tuning.pilot_fraction * self.default_work)
        return min(tuning.pilot_fraction * self.size.rows / config.rows, tuning.max_pilot_fraction)

    @property
    def _is_single(self) -> bool:
        return self.ensemble_size == 1 or (self.ensemble_size is None and not self.chooses_units)

    @functools.cached_property
    def size(self) -> ProblemSize:
        """A cascade's sparse inputs are ignored, lest the driver copy the rows of every node."""
        densities = self.data.densities[self.data.is_sparse] if self.problem.sides is None else ()
        return budget.compute_problem_size(self.problem, self.tuning, densities)

    @property
    def default_work(self) -> float:
        """The work of one chain, without a time limit."""
        size, tuning = self.size, self.tuning
        work, units = (
            budget.compute_default_work(size, tuning),
            count_hidden_units(self.problem.network),
        )
        if units and self.start is not None:
            has_classes = bool(self.problem.loss_spec.class_count)
            return tuning.retraining_fraction * budget.estimate_start_work(
                size, tuning, units, has_classes
            )
        if units:
            return work
        return min(work, tuning.linear_sweeps * size.estimate_sweep_seconds(0, size.rows))

    @property
    def pilot_work(self) -> float:
        return self._pilot_fraction * self.default_work

    def _is_overdue(self, state: McmcState, busy: Sequence[Any], limits: SchedulingLimits) -> bool:
        """Return whether the batch should be shortened, to finish before the time limit."""
        assert state.batch
        config, seconds_left = state.batch.config, limits.seconds_left
        is_measured = (
            state.work and state.seconds / limits.slots > _MEASURED_FRACTION * seconds_left
        )
        if not (self.fills_time and is_measured and config.sweeps > config.segments):
            return False
        in_flight = sum(task.seconds for task in busy) / limits.slots
        seconds = _estimate_seconds(state.batch, state.speed, limits.slots)
        return seconds - in_flight > _OVERDUE_FRACTION * seconds_left

    def is_finished(self, state: McmcState) -> bool:
        has_finished = bool(state.batch and state.batch.is_finished and not self.fills_time)
        return state.is_out_of_time or (has_finished and not state.is_pilot)

    def _compute_progress(self, state: McmcState) -> float:
        if not state.batch or self.fills_time:
            return 0.0
        if not self._has_pilot or self.is_finished(state):
            return state.batch.progress
        pilot_work, continuation_work = self._pilot_fraction, self.tuning.continuation_fraction
        completed_work = pilot_work * state.batch.progress
        if not state.is_pilot:
            completed_work = pilot_work + continuation_work * state.batch.progress
        return completed_work / (pilot_work + continuation_work)

    def _should_cool(self, batch: ChainBatch) -> bool:
        return self._is_single and batch.config.units > 0

    def _get_bounds(self, network: Network) -> list[np.ndarray]:
        """Return the lower and upper bounds. If the search chooses the units, they are uniform."""
        box = self.problem.box
        if self.chooses_units:
            ones = np.ones(network.weight_count)
            uniform = Box(box.low.min() * ones, box.high.max() * ones)
            box = constrain_box(uniform, network, self.problem.monotonic_signs)
        return [box.low, box.high]

    def get_holdout_rows(self, index: int) -> np.ndarray:
        """Two chains predict each fold; more would enlarge the state for little accuracy."""
        folds = self.tuning.folds
        if index >= 2 * folds:
            return NO_ROWS
        return select_fold_rows(self.problem, index % folds, folds, self.tuning.max_fold_rows)

    def get_in_sample_rows(self, index: int) -> np.ndarray:
        """Return the next chain's fold, on which chain `index` is trained throughout."""
        if self.problem.ordered or index >= 2 * self.tuning.folds:
            return NO_ROWS
        return self.get_holdout_rows((index + 1) % self.tuning.folds)

    def _choose_chain_count(self, work: float, slots: int, tail_weight: float = 0.0) -> int:
        """Return `chains`, or a multiple of `slots`, each of which can do this much `work`."""
        if self.chains:
            return self.chains
        tuning, count = self.tuning, self.tuning.chains
        if self.chooses_units and work:
            work *= slots / tuning.chains
            count = budget.choose_chain_count(self.size, tuning, work, tail_weight)
        return max(round(count / slots), math.ceil(tuning.chains / slots)) * slots

    def _average_out_of_fold(self, batch: ChainBatch) -> np.ndarray | None:
        chains = self._select_holdout_chains(batch)
        pairs = [(self.get_holdout_rows(chain.index), chain.out_of_fold) for chain in chains]
        return summary.average_over_chains(pairs, self.problem.row_count)

    def _create_full_batch(self) -> ChainBatch:
        config = self._create_config(self.default_work)
        return ChainBatch(0, config, self.chains or self.tuning.chains)

    def _create_config(self, work: float) -> McmcChainConfig:
        size, tuning, units = self.size, self.tuning, count_hidden_units(self.problem.network)
        if self.chooses_units and self.start is None:
            has_classes = bool(self.problem.loss_spec.class_count)
            units = budget.choose_unit_count(size, tuning, work, has_classes)
        growth = math.sqrt(min(max(work / self.default_work, 1), 16))
        total = self.ensemble_size or int(tuning.ensemble_size * growth)
        if not units:
            capacity = _MAX_RETAINED_WEIGHTS // sum(size.count_weights(0))
            total = max(total, min(_LINEAR_DRAWS, capacity))
        # The result must not depend on the chain count, so one chain can fill the ensemble.
        per_chain = max(self.ensemble_size or 1, -(-total // tuning.chains))
        return budget.create_chain_config(size, tuning, work, units, self.sweeps, total, per_chain)

    def _select_holdout_chains(self, batch: ChainBatch) -> list[McmcChain]:
        """Return the chains whose predictions are used: for a single network, one for each row."""
        chains = [chain for chain in batch.chains if chain.out_of_fold is not None]
        folds = 1 if self.problem.ordered else self.tuning.folds
        return [chain for chain in chains if chain.index < folds or not self._should_cool(batch)]

    def _fit_logit_scale(self, batch: ChainBatch, out_of_fold: np.ndarray) -> float:
        """Return the factor that corrects the overconfidence of a single network's logits."""

        def fit_scale() -> float:
            rows = np.flatnonzero(np.isfinite(out_of_fold).all(axis=1))
            examples = self.problem.get_examples().take_rows(rows)
            return min(1.0, fit_logit_scale(out_of_fold[rows], examples))

        indices = tuple(chain.index for chain in self._select_holdout_chains(batch))
        return self.problem.get_cached(("logit scale", batch.index, indices), fit_scale)

    def _build_outcome(self, state: McmcState, batch: ChainBatch) -> Outcome:
        problem, config, is_cooled = self.problem, batch.config, self._should_cool(batch)
        network, row_count = resize_network(problem.network, config.units), problem.row_count
        has_classes, out_of_fold, in_sample = bool(problem.loss_spec.class_count), None, None
        by_chain = summary.collect_draws(batch, self.tuning, is_cooled)
        probe_rows = draws.select_probe_rows(problem.train.inputs)
        all_draws = draws.interleave_draws(by_chain)
        if not self._is_single:
            count = self.ensemble_size or max(config.draws, min(batch.chain_count, _MAX_MEMBERS))
            weights = all_draws.weights[:count].copy()
        elif config.units:
            weights = draws.select_typical_network(
                by_chain, network, probe_rows, has_classes
            ).weights
        else:
            weights = draws.average_draws(all_draws).weights
        if self.is_bounded:  # rounding to float32 can cross a bound
            weights = weights.clip(*np.array(self._get_bounds(network), np.float32))
        if self.is_finished(state) or row_count * network.sizes[-1] <= _MAX_INTERIM_CELLS:
            out_of_fold = self._average_out_of_fold(batch)
            chains = self._select_holdout_chains(batch)
            pairs = [(self.get_in_sample_rows(chain.index), chain.in_sample) for chain in chains]
            in_sample = summary.average_over_chains(pairs, row_count)
        if is_cooled and has_classes and out_of_fold is not None and not self.is_bounded:
            scale = self._fit_logit_scale(batch, out_of_fold)
            # The model is trained on more rows than the holdout draws, so it gets scale ** 0.75.
            network.split_layers(weights)[-1][:] *= np.float32(math.sqrt(scale * math.sqrt(scale)))
            out_of_fold = out_of_fold * np.float32(scale)
            in_sample = None if in_sample is None else in_sample * np.float32(scale)
        # A fork agrees with its parent whether or not that has converged.
        if any(chain.is_fork for chain in batch.chains):
            by_chain = [chain.retained for chain in batch.chains if not chain.is_fork]
        r_hat = None if is_cooled else summary.compute_r_hat(by_chain, network, probe_rows)
        is_exact = not config.units and config.rows == row_count
        return Outcome(
            weights=weights,
            cost=min(chain.cost for chain in batch.chains),
            counts=state.counts,
            progress=self._compute_progress(state),
            details=summary.describe_batch(batch, row_count, r_hat),
            network=network if self.chooses_units else None,
            pooling="probabilities" if has_classes and len(weights) > 1 else "outputs",
            out_of_fold_outputs=out_of_fold,
            in_sample_outputs=in_sample,
            training_fraction=1 - len(self.get_holdout_rows(0)) / row_count,
            statistics=summary.compute_weight_statistics(all_draws.weights) if is_exact else {},
        )


def _estimate_seconds(batch: ChainBatch, speed: float, slots: int) -> float:
    """Return the time in which `slots` workers of this `speed` would finish `batch`."""
    slowest = min(map(batch.get_chain_progress, batch.chains), default=0.0)
    chains_per_slot = (1 - batch.progress) * batch.chain_count / slots
    return max(1 - slowest, chains_per_slot) * batch.config.work / speed
