"""Corazza's (2004) algorithm: `DrawTask` is steps 1 to 6, and `conclude_round` steps 7 to 10."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from mcdist.kernel.generator import generate_draws
from mcdist.methods import spans
from mcdist.methods.box import Box
from mcdist.methods.estimate import Estimate
from mcdist.methods.paper.active_bounds import find_active_bounds
from mcdist.methods.paper.clusters import (
    COST_TOLERANCE,
    DrawCluster,
    Neighborhood,
    choose_cluster,
    find_clusters,
)
from mcdist.methods.paper.draw_task import DrawTask, RoundResult, create_nonfinite_error
from mcdist.methods.paper.top_draws import TopDraws
from mcdist.methods.problem import Problem
from mcdist.methods.protocol import (
    EvaluationCounts,
    NewState,
    Outcome,
    SchedulingLimits,
    SearchStep,
    SearchTask,
)
from mcdist.serialization import stored

_TASKS_PER_SLOT = 3  # so that a worker never waits for the driver
_MAX_LOGGED_DRAWS = 2**21  # per task, under --save-samples


@stored("paper.state")
@dataclass(frozen=True)
class PaperState:
    round_result: Annotated[RoundResult, "harvest"]  # of the current round
    members: Annotated[np.ndarray, "members"]  # (Ñ, M): aligned draws in the neighborhood
    member_costs: Annotated[np.ndarray, "member_costs"] = field(default_factory=lambda: np.zeros(0))
    rounds: Annotated[int, "rounds"] = 0  # concluded
    counts: Annotated[EvaluationCounts, "tally"] = EvaluationCounts()  # of those rounds
    best_draw: Annotated[TopDraws, "record"] = TopDraws(1)  # of those rounds
    clusters: Annotated[tuple[DrawCluster, ...], "clusters"] = ()
    chosen_index: Annotated[int, "chosen"] = 0
    neighborhood: Annotated[Neighborhood | None, "neighbourhood"] = None
    # The lowest cost when the neighborhood was chosen.
    initial_cost: Annotated[float, "chosen_at_cost"] = np.inf
    mean_cost: Annotated[float, "mean_cost"] = np.inf  # of the members' mean
    is_released: Annotated[bool, "released"] = False


@dataclass(frozen=True)
class PaperSearch:
    problem: Problem
    box: Box
    samples: int  # N
    retained_count: int  # ⌊Np⌋
    required_count: int  # ⌊Np⌋, or more for narrower intervals
    max_rounds: int
    seed: int
    stream: int = 0
    aligns_draws: bool = True

    def conclude_round(self, state: PaperState) -> PaperState:
        """Run steps 7 to 10 on the N draws of `state.round_result`."""
        compute_costs = self.problem.compute_costs
        # Step 7: order the draws by cost.
        best, within = state.round_result.best, state.round_result.within_cutoff
        state = self._start_next_round(state)
        neighborhood = state.neighborhood
        if neighborhood is None or self._has_better_minimum(state, best):
            # Step 8: retain the best ⌊Np⌋. Step 8.1: cluster them.
            retained = self.generate_draws(best.indices)
            clusters = find_clusters(retained, best.costs, compute_costs, self._align_draws)
            # Step 8.2: choose the cluster of the minimum.
            return self._freeze_neighborhood(state, clusters, choose_cluster(clusters))

        # Step 8.3: count new draws only. Those that chose the neighborhood would bias equation 7.
        draws = self._align_draws(self.generate_draws(within.indices), neighborhood.leader)
        inside = neighborhood.contains_draws(draws, compute_costs)
        members = np.concatenate([state.members, draws[inside]])
        member_costs = np.append(state.member_costs, within.costs[inside])
        state = self._set_members(state, members, member_costs)
        # Step 8.4: draw another round until Ñ >= ⌊Np⌋.
        if len(members) < self.required_count:
            return state

        # Step 9: the estimate is the members' mean, unless that lies outside the minimum.
        if state.mean_cost > neighborhood.cutoff:
            return self._shrink_neighborhood(state, neighborhood)
        # Step 10: release it.
        return replace(state, is_released=True)

    def _start_next_round(self, state: PaperState) -> PaperState:
        result = state.round_result
        if not len(result.best.indices):
            raise create_nonfinite_error(self.samples)
        return replace(
            state,
            round_result=self.create_round_result(),
            rounds=state.rounds + 1,
            counts=state.counts + result.counts,
            best_draw=state.best_draw.merge_result(result.best),
        )

    def _has_better_minimum(self, state: PaperState, best: TopDraws) -> bool:
        """Return whether `best` has a clearly lower minimum outside the neighborhood."""
        neighborhood = state.neighborhood
        assert neighborhood
        min_cost = state.member_costs.min(initial=state.initial_cost)
        is_lower = best.costs < min_cost - COST_TOLERANCE * (neighborhood.cutoff - min_cost)
        if not is_lower.any() or self.required_count > self.retained_count:  # under --narrow
            return False
        draw = self._align_draws(self.generate_draws(best.indices[:1]), neighborhood.leader)
        return not neighborhood.contains_draws(draw, self.problem.compute_costs)[0]

    def _freeze_neighborhood(
        self, state: PaperState, clusters: list[DrawCluster], chosen: int
    ) -> PaperState:
        return replace(
            self._set_members(state, state.members[:0], state.member_costs[:0]),
            clusters=tuple(clusters),
            chosen_index=chosen,
            neighborhood=clusters[chosen].neighborhood,
            initial_cost=clusters[0].best_cost,
        )

    def _shrink_neighborhood(self, state: PaperState, region: Neighborhood) -> PaperState:
        def get_limits(order: np.ndarray) -> np.ndarray:
            return np.where(np.arange(len(order)) < 0.75 * len(order) - 1, region.cutoff, -np.inf)

        members, costs = state.members, state.member_costs
        region, indices = region.shrink_radius(members, get_limits, self.problem.compute_costs)
        state = replace(state, neighborhood=region)
        return self._set_members(state, members[indices], costs[indices])

    def _set_members(self, state: PaperState, members: np.ndarray, costs: np.ndarray) -> PaperState:
        mean_cost = np.inf
        if len(costs):
            mean_cost = self.problem.compute_costs(Estimate.from_draws(members).mean[None])[0]
        return replace(state, members=members, member_costs=costs, mean_cost=float(mean_cost))

    def _align_draws(self, draws: np.ndarray, leader: np.ndarray) -> np.ndarray:
        return self.problem.align_draws(draws, leader) if self.aligns_draws else draws

    def generate_draws(self, indices: np.ndarray) -> np.ndarray:
        return generate_draws(self.box.to_region(), self.seed, self.stream, indices)

    def create_round_result(self) -> RoundResult:
        return RoundResult(
            TopDraws(self.retained_count), TopDraws(4 * self.retained_count + 64, by_cost=False)
        )

    def compile_kernels(self) -> None:
        DrawTask((0, 1), 0.0, np.inf, -np.inf).run_task(self)
        draw = self.generate_draws(np.arange(1))
        self.problem.compute_costs(self._align_draws(draw, draw[0]))

    def create_state(self) -> PaperState:
        return PaperState(self.create_round_result(), np.zeros((0, len(self.box.low)), np.float32))

    def plan_tasks(
        self, state: PaperState, pending: Sequence[Any], limits: SchedulingLimits
    ) -> list[SearchTask]:
        if state.is_released or state.rounds >= self.max_rounds:
            return []
        result, first = state.round_result, state.rounds * self.samples
        if spans.count_indices(result.covered) == self.samples:
            return [] if pending else [SearchStep(PaperSearch.conclude_round, state)]
        covered = [*result.covered, *(task.span for task in pending)]
        free = spans.find_gaps(covered, first, first + self.samples)
        # Tasks shrink toward the end of a round, so that the workers finish together.
        slot_length = max(spans.count_indices(free) // (2 * limits.slots), int(limits.rate * 0.05))
        length = min(slot_length, int(limits.rate * limits.seconds)) if limits.rate else slot_length
        length = max(64, min(length, _MAX_LOGGED_DRAWS) if limits.log_samples else length)
        seconds = 2 * limits.seconds if limits.rate else min(limits.seconds, 0.1)
        cutoff = state.neighborhood.cutoff if state.neighborhood else -np.inf
        task_count = max(0, limits.slots * (_TASKS_PER_SLOT if limits.rate else 1) - len(pending))
        return [
            DrawTask(span, seconds, result.best.get_cost_limit(span[0]), cutoff, limits.log_samples)
            for span in itertools.islice(spans.split_spans(free, length), task_count)
        ]

    def apply_result(self, state: PaperState, result: RoundResult | NewState) -> PaperState:
        if isinstance(result, NewState):
            return result.state
        result = replace(result, counts=result.counts.without_log)
        return replace(state, round_result=state.round_result.merge_result(result))

    def get_outcome(self, state: PaperState) -> Outcome:
        best = state.best_draw.merge_result(state.round_result.best)
        estimate = Estimate.from_draws(state.members) if len(state.members) else None
        weights, cost = self.generate_draws(best.indices), float(best.costs.min(initial=np.inf))
        best_draw = {"best_draw_cost": cost} if len(weights) else {}
        if estimate and (state.is_released or state.mean_cost <= cost):
            weights, cost = estimate.mean[None].astype(np.float32), state.mean_cost
        member_count, statistics = len(state.members), {}
        if len(weights):
            statistics["at_bound"] = find_active_bounds(
                weights[0], state.members, state.member_costs, self.box
            )
        status, reason = "running", ""
        if state.is_released:
            status, reason = "converged", f"the neighbourhood holds {member_count} draws"
        elif state.rounds >= self.max_rounds:
            status, reason = "stopped", f"--max-rounds ({self.max_rounds}) was reached"
        return Outcome(
            weights,
            cost,
            state.counts + state.round_result.counts,
            self._estimate_progress(state),
            state.rounds,
            status,
            reason,
            state.members,
            state.member_costs,
            self.required_count,
            estimate if state.is_released else None,
            _describe_clusters(state) | best_draw,
            statistics=statistics,
        )

    def _estimate_progress(self, state: PaperState) -> float:
        """Return the fraction of rounds completed, assuming that the fill rate stays constant."""
        if state.is_released:
            return 1.0
        completed = state.rounds + spans.count_indices(state.round_result.covered) / self.samples
        clusters = state.clusters
        rate = clusters[state.chosen_index].size if clusters else self.retained_count / 2
        fill_rounds = max(1, math.ceil((self.required_count - len(state.members)) / rate))
        total = min(self.max_rounds, state.rounds + fill_rounds + (not clusters))
        return completed / max(completed, total)

    def reopen_state(self, state: PaperState, more_time: bool) -> PaperState:
        is_filled = len(state.members) >= self.required_count
        return replace(state, is_released=state.is_released and is_filled)

    def rescore_state(self, state: PaperState) -> PaperState:
        def rescore_draws(draws: TopDraws) -> TopDraws:
            costs = self.problem.compute_costs(self.generate_draws(draws.indices))
            is_finite = costs < np.inf
            return TopDraws(draws.capacity).add_draws(draws.indices[is_finite], costs[is_finite])

        result = state.round_result
        best_draw, best = rescore_draws(state.best_draw), rescore_draws(result.best)
        before = np.r_[state.best_draw.costs, result.best.costs, state.member_costs]
        after = np.r_[best_draw.costs, best.costs, self.problem.compute_costs(state.members)]
        if before.shape == after.shape and np.allclose(before, after, rtol=1e-5, atol=0):
            return state
        # The cutoff applies to the old cost only, so this round chooses a new neighborhood.
        result = replace(result, best=best, within_cutoff=self.create_round_result().within_cutoff)
        return PaperState(
            result, state.members[:0], rounds=state.rounds, counts=state.counts, best_draw=best_draw
        )


def _describe_clusters(state: PaperState) -> dict[str, Any]:
    if not state.neighborhood:
        return {}
    clusters = [
        {
            "size": cluster.size,
            "best_cost": cluster.best_cost,
            "average_cost": cluster.average_cost,
            "chosen": index == state.chosen_index,
        }
        for index, cluster in enumerate(state.clusters)
    ]
    return {"clusters": clusters, "cutoff": state.neighborhood.cutoff}
