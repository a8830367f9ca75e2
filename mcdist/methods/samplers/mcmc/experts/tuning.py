"""The constants of local experts, and the size of a forest. A run stores a copy of them."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

from mcdist.methods.samplers.mcmc.tuning import McmcTuning
from mcdist.serialization import stored


@stored("experts.tuning")
@dataclass(frozen=True)
class ExpertTuning:
    # The default forest, for a table of up to `full_rows` rows. A larger table gets larger leaves,
    # and fewer sweeps and trees.
    leaf_rows: Annotated[int, "leaf_rows"] = 750
    trees: Annotated[int, "trees"] = 4
    sweeps: Annotated[int, "sweeps"] = 36
    draws: Annotated[int, "draws"] = 3  # retained in each leaf
    full_rows: Annotated[int, "full_rows"] = 40_000
    min_trees: Annotated[int, "min_trees"] = 2
    min_sweeps: Annotated[int, "min_sweeps"] = 16
    max_trees: Annotated[int, "max_trees"] = 16  # under a time limit
    # Leaves grow until the default forest has at most this many weights for each row,
    # counting at least `min_budget_rows` rows.
    weights_per_row: Annotated[float, "weights_per_row"] = 20.0
    min_budget_rows: Annotated[int, "min_budget_rows"] = 100_000

    # The probe: the leaves that show whether a forest is worth fitting.
    probe_rows: Annotated[int, "probe_rows"] = 2500  # held out, in at most `probe_trees` trees
    probe_trees: Annotated[int, "probe_trees"] = 1
    # The relative fall in loss that the probe and the forest must show. The probe's is higher,
    # since a second model lowers the loss of one chain even if it is no better.
    min_probe_improvement: Annotated[float, "min_probe_improvement"] = 0.03
    min_improvement: Annotated[float, "min_improvement"] = 0.005
    dominant_weight: Annotated[float, "dominant_weight"] = 0.5  # from which the pilot suffices
    coarsening: Annotated[int, "coarsening"] = 8  # the factor on leaf rows after a failed probe

    # A leaf's integrator and schedule; see `McmcTuning`. Its few sweeps could not enlarge small
    # steps, and small momenta offset the energy that its descent from the parent releases.
    initial_step_size: Annotated[float, "initial_step_size"] = 3.0
    target_rejection_rate: Annotated[float, "target_rejection_rate"] = 0.65
    momentum_scale: Annotated[float, "momentum_scale"] = 0.75
    segments: Annotated[int, "segments"] = 10
    priors_start: Annotated[float, "priors_start"] = 0.15
    holdout_draws_start: Annotated[float, "holdout_draws_start"] = 0.3
    holdout_end: Annotated[float, "holdout_end"] = 0.5
    draws_start: Annotated[float, "draws_start"] = 0.6
    min_input_scale: Annotated[float, "min_input_scale"] = 0.1  # of the whole table's

    def adapt_chain_tuning(self, tuning: McmcTuning) -> McmcTuning:
        """Return the tuning of a leaf's chain, which starts warm and so is never tempered."""
        return replace(
            tuning,
            initial_step_size=self.initial_step_size,
            target_rejection_rate=self.target_rejection_rate,
            momentum_scale=self.momentum_scale,
            segments=self.segments,
            min_effective_rows=math.inf,
            priors_start=self.priors_start,
            holdout_draws_start=self.holdout_draws_start,
            holdout_end=self.holdout_end,
            draws_start=self.draws_start,
        )

    def adapt_to_retraining(self) -> "ExpertTuning":
        return replace(self, sweeps=self.sweeps // 2, min_sweeps=self.min_sweeps // 2)

    def get_default_size(self, row_count: int) -> tuple[int, int]:
        """Return the tree count and the sweeps of the default forest on `row_count` rows."""
        total = self.trees * self.sweeps / math.sqrt(max(1.0, row_count / self.full_rows))
        trees = min(max(self.min_trees, int(total / self.min_sweeps)), self.trees)
        return trees, max(self.min_sweeps, round(total / trees))

    def list_leaf_rows(self, row_count: int, weight_count: int) -> list[int]:
        """Return the leaf sizes to probe, deepest tree first, for networks of `weight_count`."""
        weights = self.get_default_size(row_count)[0] * self.draws * weight_count
        capacity = self.weights_per_row * max(row_count, self.min_budget_rows)
        growth = math.sqrt(math.sqrt(max(1.0, row_count / self.full_rows)))
        sizes = [int(max(self.leaf_rows * growth, row_count * weights / capacity))]
        while 4 * sizes[-1] * self.coarsening <= row_count:
            sizes.append(sizes[-1] * self.coarsening)
        return sizes if self.can_split(row_count, sizes[0]) else []

    @staticmethod
    def can_split(row_count: int, leaf_rows: int) -> bool:
        return row_count >= 3 * leaf_rows
