"""The size of a forest, and how a time limit is divided between it and the global chains."""

import math
import operator
from dataclasses import dataclass, replace

from mcdist.methods.protocol import SchedulingLimits
from mcdist.methods.samplers.mcmc.experts.forest import TreePlan
from mcdist.methods.samplers.mcmc.experts.state import ExpertState
from mcdist.methods.samplers.mcmc.experts.tuning import ExpertTuning
from mcdist.methods.samplers.mcmc.search import (
    FINAL_FRACTION,
    MIN_NEW_BATCH_GROWTH,
    PLANNED_FRACTION,
    McmcSearch,
)

_MAX_GROWTH = 16  # of the time from one forest to the next, so that a long run improves early
_MIN_ROOT_FRACTION, _MAX_ROOT_FRACTION = 0.08, 0.6  # of a time limit
# The driver sends the whole table for each tree, and a paused leaf's rows again.
_BYTES_PER_SECOND = 2e7
_SENDING_FRACTION = 0.5  # of that on many workers, whose queues it must refill after a stall
_OVERLAP_LEAVES_PER_SLOT = 5  # still unfinished when the next forest is built
_MEASURED_PLANNED_FRACTION = 0.95  # of the time left, once a whole forest has measured the speed
_RESUMED_FRACTION = 0.95  # with more of the time left, the speed may be that of other processors
_FIRST_FOREST_FRACTION = 1 / 8  # of the time left, for the forest that measures the speed
_MAX_RELATIVE_LEAF_ROWS = 1.5
_MAX_NEW_FRACTION = 0.75  # of `max_trees` in one forest, so that the last seconds can add trees


def compute_leaf_seconds_left(limits: SchedulingLimits) -> float:
    """Return the time in which leaves may still start. The rest is for collecting them."""
    if limits.time_fraction_left <= FINAL_FRACTION:
        return 0.0
    return limits.seconds_left * (1 - FINAL_FRACTION / limits.time_fraction_left)


@dataclass(frozen=True)
class ForestBudget:
    root: McmcSearch
    tuning: ExpertTuning

    def get_default_size(self) -> tuple[int, int]:
        """Return the tree count and the sweeps of a forest without a time limit."""
        tree_count, sweeps = self.tuning.get_default_size(self.root.problem.row_count)
        return tree_count, max(self.tuning.segments, min(sweeps, self.root.sweeps or sweeps))

    def estimate_sweep_work(self, state: ExpertState) -> float:
        """Return the work of one sweep of all the leaves of a new tree."""
        assert state.leaf_rows
        rows, size = state.leaf_rows, self.root.size
        return size.estimate_sweep_seconds(state.units, rows) * size.rows / rows

    def estimate_leaf_work(self, plan: TreePlan) -> float:
        size = self.root.size
        return plan.sweeps * size.estimate_sweep_seconds(
            plan.units, size.rows // plan.tree.leaf_count
        )

    def has_dominant_experts(self, state: ExpertState) -> bool:
        """Return whether longer global chains would gain little.

        Experts must have most of the weight, and see many more rows than a global batch. With
        several outputs, a leaf has too few rows of each to correct its parent's errors.
        """
        assert state.root.batch
        problem = self.root.problem
        return (
            state.weight >= self.tuning.dominant_weight
            and 2 * state.root.batch.config.rows < problem.row_count
            and problem.loss_spec.output_count == 1
        )

    def limit_root_slots(self, state: ExpertState, limits: SchedulingLimits) -> SchedulingLimits:
        """Return the limits of the global chains, each of whose workers needs the whole table.

        They get few workers, unless the probe has shown that they need more work.
        """
        if state.leaf_rows is not None and not self.has_dominant_experts(state):
            return limits
        return replace(limits, slots=min(limits.slots, self.root.tuning.chains))

    def choose_task_seconds(self, leaf_count: int, limits: SchedulingLimits) -> float:
        """Return a duration that lets the driver supply all workers, for trees of `leaf_count`."""
        seconds = 2 * limits.slots * self._estimate_sending_seconds(limits.slots) / leaf_count
        return max(limits.seconds, min(seconds, limits.seconds_left / 3) if limits.slots > 1 else 0)

    def size_next_forest(
        self, state: ExpertState, limits: SchedulingLimits
    ) -> tuple[int, int] | None:
        """Return its tree count and sweeps, or None if none fits or a global batch is due first."""
        if not self.root.fills_time:
            return self.get_default_size()
        size = self._size_timed_forest(state, limits)
        return size if size and not self._compute_root_seconds(state, limits) else None

    def limit_next_batch(
        self, state: ExpertState, limits: SchedulingLimits
    ) -> SchedulingLimits | None:
        """Return the limits of a global batch, or None if it would not improve the model.

        It gets all time that no forest can use.
        """
        root_limits = self.limit_root_slots(state, limits)
        if self._size_timed_forest(state, limits):
            return replace(root_limits, seconds_left=self._compute_root_seconds(state, limits))
        work = state.root.speed * root_limits.slots * limits.seconds_left
        gains_little = self.has_dominant_experts(state) and work < state.root_work
        return None if state.trees and (state.weight == 1 or gains_little) else root_limits

    def size_overlapping_forest(
        self, state: ExpertState, limits: SchedulingLimits
    ) -> tuple[int, int] | None:
        """Return the size of a forest to start before `state.fit` ends, or None if none is due.

        Many workers would otherwise wait for its last leaves, and then for the new trees.
        """
        assert state.fit
        fit, slots = state.fit, limits.slots
        if not (self.root.fills_time and state.leaf_rows and self._has_many_workers(slots)):
            return None
        is_measured = fit.leaves.seconds > slots * limits.seconds
        if not is_measured or sum(fit.unfinished_counts) > _OVERLAP_LEAVES_PER_SLOT * slots:
            return None
        return self.size_next_forest(state, limits)

    def _has_many_workers(self, slots: int) -> bool:
        return slots > self.root.tuning.chains

    def _compute_root_seconds(self, state: ExpertState, limits: SchedulingLimits) -> float:
        """Return the time for the next global batch, or 0 if none is due."""
        return max(
            self._compute_root_share_seconds(state, limits),
            self._compute_min_root_seconds(state, limits),
        )

    def _compute_min_root_seconds(self, state: ExpertState, limits: SchedulingLimits) -> float:
        """Return the time that gives the global chains their default work, if they need it.

        A run without a time limit gives them as much, and more time must not give a worse model.
        """
        batch, default_work = state.root.batch, self.root.default_work
        assert batch
        if self.has_dominant_experts(state) or 2 * batch.work > default_work:
            return 0.0
        wall_time = limits.compute_relative_wall_time(self.root.tuning.chains)
        speed = PLANNED_FRACTION * state.root.speed / wall_time
        seconds = min(default_work / speed, _MAX_ROOT_FRACTION * limits.seconds_left)
        return seconds if seconds * speed > batch.work else 0.0

    def _compute_root_share_seconds(self, state: ExpertState, limits: SchedulingLimits) -> float:
        """Return the global chains' share of the time left; 0 unless it doubles their work."""
        relative_weight = min(1.0, state.weight / self.tuning.dominant_weight)
        fraction = _MAX_ROOT_FRACTION + relative_weight * (_MIN_ROOT_FRACTION - _MAX_ROOT_FRACTION)
        # The workers that the global chains do not use are idle meanwhile.
        slot_fraction = self.limit_root_slots(state, limits).slots / limits.slots
        root_seconds = state.root_work / state.root.speed
        spent_seconds = root_seconds + state.leaf_work / state.speed
        total_seconds = spent_seconds + limits.slots * limits.seconds_left
        seconds = fraction * slot_fraction * total_seconds - root_seconds
        # Dominant experts gain only from new global chains, which need more than an extension.
        factor = MIN_NEW_BATCH_GROWTH / PLANNED_FRACTION if self.has_dominant_experts(state) else 1
        return seconds / limits.slots if seconds * slot_fraction > factor * root_seconds else 0.0

    def _size_timed_forest(
        self, state: ExpertState, limits: SchedulingLimits
    ) -> tuple[int, int] | None:
        slots = limits.slots
        pending_seconds = self._estimate_pending_work(state) / (state.speed * slots)
        is_measured = state.trees and (state.fit or limits.time_fraction_left < _RESUMED_FRACTION)
        fraction = _MEASURED_PLANNED_FRACTION if is_measured else PLANNED_FRACTION
        seconds = fraction * compute_leaf_seconds_left(limits) - pending_seconds
        if seconds <= 0:
            return None
        size = self._size_forest(state, seconds, slots)
        if state.plans:
            return size
        # A forest far below the default size could be discarded by chance.
        first_size = self._size_forest(state, _FIRST_FOREST_FRACTION * seconds, slots)
        min_total = math.prod(self.get_default_size()) / 2
        return first_size if first_size and math.prod(first_size) >= min_total else size

    def _estimate_pending_work(self, state: ExpertState) -> float:
        if not state.fit:
            return 0.0
        leaf_works = map(self.estimate_leaf_work, state.fit.plans)
        return sum(map(operator.mul, state.fit.unfinished_counts, leaf_works))

    def _estimate_sending_seconds(self, slots: int) -> float:
        """Return the time in which the driver sends the leaves of one tree."""
        fraction = _SENDING_FRACTION if self._has_many_workers(slots) else 1.0
        return self.root.problem.train.inputs.nbytes / (fraction * _BYTES_PER_SECOND)

    def _size_forest(
        self, state: ExpertState, seconds: float, slots: int
    ) -> tuple[int, int] | None:
        """Return the tree count and the sweeps that fill `seconds`, or None if too few would."""
        tuning, default_size = self.tuning, self.get_default_size()
        default_total, sweeps = math.prod(default_size), [plan.sweeps for plan in state.plans]
        slot_sweeps = seconds * state.speed / self.estimate_sweep_work(state)
        total = min(slot_sweeps * slots, _MAX_GROWTH * max(sum(sweeps), slots * default_total))
        if sweeps and state.plans[0].units != state.units and total < sum(sweeps):
            return None  # too few sweeps to replace the trees of other networks
        max_count = min(
            round(default_size[0] * math.sqrt(total / default_total)),
            int(_MAX_NEW_FRACTION * tuning.max_trees),
            max(1, int(seconds / self._estimate_sending_seconds(slots))),
        )
        assert state.leaf_rows
        max_leaf_fraction = _MAX_RELATIVE_LEAF_ROWS * state.leaf_rows / self.root.problem.row_count
        for count in range(max_count, 0, -1):
            # The last leaf ends after the others' share of the work and its own (Graham 1966).
            max_sweeps = slot_sweeps / (count / slots + max_leaf_fraction * (1 - 1 / slots))
            tree_sweeps = min(total / count, max_sweeps)
            # New trees make half the sweeps of the old, or all of them if they displace old ones.
            fraction = 1.0 if len(sweeps) + count > tuning.max_trees else 0.5
            if tree_sweeps >= max(tuning.min_sweeps, fraction * max(sweeps, default=0)):
                return count, max(tuning.segments, int(tree_sweeps))
        return None
