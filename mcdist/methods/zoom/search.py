"""Zoom's stages: independent chains, the paper's algorithm around the best, and the polish."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from mcdist.kernel.generator import GROUP_SIZE
from mcdist.kernel.zoom import SQRT_3, load_kernels
from mcdist.methods import spans
from mcdist.methods.paper.draw_task import create_nonfinite_error
from mcdist.methods.problem import Problem
from mcdist.methods.protocol import (
    TIME_LIMIT_REASON,
    NewState,
    Outcome,
    SchedulingLimits,
    SearchStep,
    SearchTask,
)
from mcdist.methods.scheduler import ChainScheduler
from mcdist.methods.zoom.chain import ZoomRunner
from mcdist.methods.zoom.chain_config import build_chain_config, choose_style
from mcdist.methods.zoom.chain_set import ZoomChainSet, ZoomChainTask
from mcdist.methods.zoom.last_stage import LastStage, LastStageState
from mcdist.methods.zoom.polish import Polish, PolishState
from mcdist.methods.zoom.selection import Candidate, ModelSelector, select_leaders
from mcdist.methods.zoom.tuning import ZoomTuning
from mcdist.serialization import stored

MAX_CHAINS = 2**44  # higher stream offsets belong to the last stage


@stored("zoom.state")
@dataclass(frozen=True)
class ZoomState:
    chains: Annotated[ZoomChainSet, "chains"]
    last_stage: Annotated[LastStageState | None, "last_stage"] = None
    members: Annotated[tuple[Candidate, ...], "voters"] = ()  # once the search finishes
    # The origin of the first member's weights: chain, start, mean or polish.
    source: Annotated[str, "source"] = ""
    polish: Annotated[PolishState | None, "polish"] = None  # of the first member
    is_timed_out: Annotated[bool, "out_of_time"] = False
    rescore_count: Annotated[int, "rescorings"] = 0

    @property
    def is_polishing(self) -> bool:
        return self.polish is not None and not self.polish.is_finished


@dataclass(frozen=True)
class ZoomSearch:
    selector: ModelSelector
    tuning: ZoomTuning
    chains: int | None  # None: as many as the time limit allows
    ensemble_size: int
    is_penalized: bool  # whether large weights are penalized
    seed: int
    stream: int = 0
    initial_weights: np.ndarray | None = None
    has_polish: bool = False

    @property
    def problem(self) -> Problem:
        return self.selector.problem

    @property
    def last_stage(self) -> LastStage:
        return LastStage(self.problem, self.seed, self.stream + MAX_CHAINS, self.tuning.last_stage)

    def create_runner(self, number: int, log_samples: bool = False) -> ZoomRunner:
        is_warm_start, stream = self.initial_weights is not None, self.stream + number
        style, variant = choose_style(number, self.tuning, self.is_penalized, is_warm_start)
        config = build_chain_config(style, variant, self.problem, self.tuning)
        return ZoomRunner(self.selector, config, self.tuning, self.seed, stream, log_samples)

    def compile_kernels(self) -> None:
        load_kernels()
        if self.has_polish:
            import scipy.optimize  # noqa: F401  (so that --time does not count it)
        for surrogate in (False, True):
            self.problem.get_scorer("standardized", surrogate)
            self.problem.get_scorer(self.selector.subset, surrogate)
        self.last_stage.compile_kernels()

    def create_state(self) -> ZoomState:
        start = None
        if self.initial_weights is not None:
            std = self.problem.coordinates.to_weight_std(self.problem.get_initial_region()[1] / 100)
            start = self.selector.select_best(None, self.initial_weights[None], -1, std)
        leaders = select_leaders([self.selector.fill_train_cost(start)], 1)
        return ZoomState(ZoomChainSet(self.ensemble_size, leaders=leaders))

    def plan_tasks(
        self, state: ZoomState, pending: Sequence[Any], limits: SchedulingLimits
    ) -> list[SearchTask]:
        """Plan the current stage. A time limit reserves a fraction for each later stage."""
        if state.members:
            is_due = state.is_polishing and not pending
            return [SearchStep(ZoomSearch.advance_polish, state, limits.seconds)] if is_due else []
        polish_fraction = self.tuning.polish.budget_fraction if self.has_polish else 0.0
        reserved = self.tuning.last_stage.budget_fraction + polish_fraction
        has_time = limits.time_fraction_left > reserved
        if not self._has_finished_chains(state.chains) and (has_time or not state.chains.best):
            return self._plan_chain_tasks(state.chains, pending, limits)
        if any(isinstance(task, ZoomChainTask) for task in pending):
            return []
        if self.has_polish and limits.time_fraction_left <= polish_fraction:
            return [] if pending else [SearchStep(ZoomSearch.select_members, state)]
        if not state.last_stage:
            step = SearchStep(ZoomSearch.start_last_stage, state, limits.log_samples)
            return [] if pending else [step]
        tasks = self.last_stage.plan_tasks(state.last_stage, pending, limits)
        return tasks if tasks or pending else [SearchStep(ZoomSearch.select_members, state)]

    def _plan_chain_tasks(
        self, chains: ZoomChainSet, pending: Sequence[ZoomChainTask], limits: SchedulingLimits
    ) -> list[SearchTask]:
        paused = {chain.number: chain for chain in chains.paused}
        scheduler = ChainScheduler(
            range(self.chains or MAX_CHAINS),
            chains.finished,
            {number: chain.draw_count for number, chain in paused.items()},
            [task.assignment for task in pending],
        )
        # Assign twice the chains that are expected to fit in a task, but leave no slot empty.
        per_chain = chains.counts.samples / max(1, spans.count_indices(chains.started))
        count = int(2 * limits.rate * limits.seconds / per_chain) + 1 if per_chain else 16
        per_slot = -(-spans.count_indices(scheduler.startable) // limits.slots)
        assignments = scheduler.assign_chains(
            limits, chains_per_task=max(1, min(count, per_slot)), combines=True
        )
        return [
            ZoomChainTask(item, paused.get(item.index), limits.seconds, limits.log_samples)
            for item in assignments
        ]

    def start_last_stage(self, state: ZoomState, log_samples: bool) -> NewState:
        chains = state.chains
        work = chains.work + int(sum(chain.work for chain in chains.paused))
        # This increases with each last stage, and does not depend on task boundaries or resumes.
        number = chains.counts.samples // GROUP_SIZE + state.rescore_count
        best = self._require_candidates(chains)[0]
        stage = self.last_stage.run_pilots(best, work, number, log_samples)
        stored_stage = replace(stage, pilot_counts=stage.pilot_counts.without_log)
        return NewState(replace(state, last_stage=stored_stage), stage.pilot_counts)

    def select_members(self, state: ZoomState) -> ZoomState:
        """Select the ensemble. The last stage's mean replaces the best model if it is no worse."""
        best, *others = self._require_candidates(state.chains)
        source = "start" if best.chain < 0 else "chain"
        if state.last_stage and (estimate := self.last_stage.compute_estimate(state.last_stage)):
            mean = self.selector.evaluate_weights(estimate.mean, best)
            if mean and mean.rank <= best.rank:
                best, source = mean, "mean"
        polish = state.polish  # from before a resume, if no chain has advanced since
        if self.has_polish and not polish:
            polish = Polish(self.selector, self.tuning.polish).create_state(best)
        is_timed_out = not self._has_finished_chains(state.chains)
        state = replace(state, members=(best, *others), source=source, is_timed_out=is_timed_out)
        return _apply_polish(state, polish)

    def advance_polish(self, state: ZoomState, seconds: float) -> ZoomState:
        assert state.polish
        polish, deadline = Polish(self.selector, self.tuning.polish), time.perf_counter() + seconds
        return _apply_polish(state, polish.advance_state(state.polish, deadline))

    def apply_result(self, state: ZoomState, result: Any) -> ZoomState:
        if isinstance(result, NewState) and isinstance(result.state, ZoomState):
            return result.state
        if not isinstance(result, ZoomChainSet):
            assert state.last_stage
            return replace(state, last_stage=self.last_stage.apply_result(state.last_stage, result))
        # The chains have advanced, so discard the later stages.
        chains = state.chains.merge_result(replace(result, counts=result.counts.without_log))
        if state.polish and self.chains is None:  # more time must not give a worse model
            polished = ZoomChainSet(self.ensemble_size, leaders=(state.polish.best,))
            chains = chains.merge_result(polished)
        return ZoomState(chains, rescore_count=state.rescore_count)

    def get_outcome(self, state: ZoomState) -> Outcome:
        chains, members = state.chains, state.members or state.chains.best
        finished_count, size = spans.count_indices(chains.finished), len(self.problem.box.low)
        status, reason = self._get_status(state)
        outcome = Outcome(
            np.array([member.weights for member in members]).reshape(len(members), size),
            members[0].train_cost if members else np.inf,
            chains.counts,
            0.9 * finished_count / (self.chains or MAX_CHAINS) if status == "running" else 1.0,
            status=status,
            reason=reason,
            details={
                "chains": finished_count,
                "chains_begun": chains.started[-1][1] if chains.started else 0,
                "source": state.source or "chain",
            },
            statistics={"at_bound": self._find_active_bounds(members[0])} if members else {},
        )
        if self.has_polish:
            outcome.details["stage"] = "polish" if state.members else "search"
        if state.last_stage:
            outcome = self.last_stage.extend_outcome(outcome, state.last_stage)
        has_intervals = state.members and state.source != "polish"
        return outcome if has_intervals else replace(outcome, estimate=None)

    def _get_status(self, state: ZoomState) -> tuple[str, str]:
        """Return the status and its reason. While running, the reason is that for a timeout."""
        if state.is_polishing or (self.has_polish and not state.members):
            when = "during" if state.members else "before"
            return "running", f"{TIME_LIMIT_REASON} {when} the polish; `resume --time` finishes it"
        if not state.members:
            return "running", ""
        if not self._has_finished_chains(state.chains):
            return "stopped", TIME_LIMIT_REASON
        count = spans.count_indices(state.chains.finished)
        return "converged", f"all {count} chains stalled" if count > 1 else "the chain stalled"

    def _find_active_bounds(self, best: Candidate) -> np.ndarray:
        """Return a mask of the weights of `best` whose chain's box reaches a bound."""
        tolerance = np.minimum(SQRT_3 * best.std, self.problem.box.half_width / 1000)
        tolerance = np.maximum(tolerance, 1e-6 * abs(best.weights))
        return self.problem.box.is_near_bound(best.weights, tolerance)

    def reopen_state(self, state: ZoomState, more_time: bool) -> ZoomState:
        """Resume the unfinished chains. The later stages remain valid until a chain advances."""
        if self._has_finished_chains(state.chains):
            return state
        was_interrupted = state.is_timed_out or bool(state.chains.paused) or self.chains is None
        if state.members and was_interrupted and not more_time:
            return state
        # An unlimited number of chains would use up the time that was added for the polish.
        if state.members and state.is_polishing and self.chains is None:
            return state
        # An earlier release may have ranked its models by another rule.
        return replace(self.rescore_state(state), members=(), source="")

    def rescore_state(self, state: ZoomState) -> ZoomState:
        def rescore_model(old: Candidate | None) -> Candidate | None:
            return old and self.selector.evaluate_weights(old.weights, old)

        def is_unchanged(old: Candidate | None) -> bool:
            new = rescore_model(old)
            return old is None or (new is not None and new.rank == old.rank)

        chains = state.chains
        if all(map(is_unchanged, [*chains.leaders, *(chain.best for chain in chains.paused)])):
            return state
        paused = tuple(
            replace(chain, best=rescore_model(chain.best), min_cost=np.inf)
            for chain in chains.paused
        )
        best = select_leaders(map(rescore_model, chains.leaders), self.ensemble_size)
        chains = replace(chains, paused=paused, leaders=best)
        return ZoomState(chains, rescore_count=state.rescore_count + 1)

    def _has_finished_chains(self, chains: ZoomChainSet) -> bool:
        return self.chains is not None and spans.count_indices(chains.finished) >= self.chains

    def _require_candidates(self, chains: ZoomChainSet) -> tuple[Candidate, ...]:
        if not chains.best:
            raise create_nonfinite_error(chains.counts.samples)
        return chains.best


def _apply_polish(state: ZoomState, polish: PolishState | None) -> ZoomState:
    if polish and polish.has_improved:
        state = replace(state, members=(polish.best, *state.members[1:]), source="polish")
    return replace(state, polish=polish)
