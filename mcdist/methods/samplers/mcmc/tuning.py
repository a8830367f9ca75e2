"""Every constant of the mcmc method. A run stores a copy, so that new defaults never alter it."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

from mcdist.serialization import stored


@stored("mcmc.tuning")
@dataclass(frozen=True)
class McmcTuning:
    # The integrator; see `McmcConfig`.
    trajectory_length: Annotated[int, "flight"] = 100
    linear_trajectory_length: Annotated[int, "linear_flight"] = 5  # without hidden units
    target_rejection_rate: Annotated[float, "bounces"] = 0.5
    adaptation: Annotated[float, "adaptation"] = 0.05  # until draws are retained
    late_adaptation: Annotated[float, "late_adaptation"] = 0.01  # after that, for hidden units
    # In a sweep, a unit moves this many weights and this fraction of its other weights.
    min_unit_moves: Annotated[int, "sure_moves"] = 8
    extra_move_fraction: Annotated[float, "further_moves"] = 0.25
    mean_squared_gradient: Annotated[float, "unit_slope"] = 0.3
    momentum_scale: Annotated[float, "momentum_scale"] = 1.0  # with hidden units
    # These defaults are those of runs stored without the keys; new runs have `DEFAULT_TUNING`'s.
    initial_step_size: Annotated[float, "initial_step_size"] = 0.5
    max_surrogate_weight: Annotated[float, "max_surrogate_weight"] = 0.0
    # An indicator that is 1 in less than this fraction of the rows, over the output count,
    # moves on those rows alone.
    max_sparse_fraction: Annotated[float, "max_sparse_fraction"] = 0.0

    # The priors; see `priors.sample_hyperparameters`.
    input_shape: Annotated[float, "input_shape"] = 1.0
    input_rate: Annotated[float, "input_rate"] = 0.3  # for each input
    output_shape: Annotated[float, "output_shape"] = 2.0
    output_rate: Annotated[float, "output_rate"] = 1.0
    # Under a link, where one large weight would multiply a prediction many times over.
    link_output_shape: Annotated[float, "link_output_shape"] = 20.0
    link_output_rate: Annotated[float, "link_output_rate"] = 100.0
    linear_shape: Annotated[float, "linear_shape"] = 8.0  # without hidden units
    linear_rate: Annotated[float, "linear_rate"] = 0.1
    bias_variance: Annotated[float, "bias_variance"] = 100.0  # of the outputs
    initial_std: Annotated[float, "first_spread"] = 0.5  # of the weights, over the prior's
    initial_input_variance: Annotated[float, "first_input_variance"] = 3.0  # of a pre-activation
    initial_output_variance: Annotated[float, "first_output_variance"] = 1.0  # of an output

    # A chain's schedule. Starts and ends are fractions of its sweeps.
    segments: Annotated[int, "legs"] = 64
    priors_start: Annotated[float, "priors_from"] = 0.1
    warmup_end: Annotated[float, "warm_until"] = 0.2
    holdout_draws_start: Annotated[float, "blind_from"] = 0.35
    holdout_end: Annotated[float, "blind_until"] = 0.5
    draws_start: Annotated[float, "keeps_from"] = 0.5
    cooling_start: Annotated[float, "cools_from"] = 0.75  # only for a single network
    final_momentum_scale: Annotated[float, "last_energy"] = 0.75
    min_effective_rows: Annotated[float, "first_rows"] = 50.0  # of the tempered likelihood
    min_warmup_rows: Annotated[int, "fewest_rows"] = 512  # in a batch
    warmup_row_factor: Annotated[float, "spare_rows"] = 2.0  # a batch's rows over effective rows
    folds: Annotated[int, "folds"] = 4
    max_fold_rows: Annotated[int, "largest_fold"] = 20_000

    # The limits of some of those as a batch's fraction of the table tends to 0.
    large_warmup_end: Annotated[float, "large_warm_until"] = 0.4
    large_warmup_row_factor: Annotated[float, "large_spare_rows"] = 1.0
    large_holdout_end: Annotated[float, "large_blind_until"] = 0.9
    # These two defaults, too, are those of runs stored without the keys.
    large_trajectory_length: Annotated[int, "large_trajectory_length"] = 100
    large_momentum_scale: Annotated[float, "large_momentum_scale"] = 1.0
    # See `compute_likelihood_weight`. 0, as in runs stored without the key, weights no batch.
    max_weighted_rows: Annotated[int, "max_weighted_rows"] = 0

    # The budget; see `budget`.
    chains: Annotated[int, "chains"] = 4
    ensemble_size: Annotated[int, "vote"] = 32
    seconds: Annotated[float, "seconds"] = 0.13
    # The default work grows with outputs ** (this / 8).
    output_exponent_numerator: Annotated[int, "output_eighths"] = 6
    # The work of a pilot batch over the default's. 0, as in runs stored without the key, is none.
    pilot_fraction: Annotated[float, "pilot_fraction"] = 0.0
    max_pilot_fraction: Annotated[float, "max_pilot_fraction"] = 0.45
    # The sweeps of the chains that continue a pilot, over those of chains without one.
    continuation_fraction: Annotated[float, "continuation_fraction"] = 0.7
    retraining_fraction: Annotated[float, "retraining_fraction"] = 1.0  # of the start's work
    min_sweeps: Annotated[int, "fewest_sweeps"] = 150
    sufficient_sweeps: Annotated[int, "ample_sweeps"] = 1500  # beyond it, more chains gain more
    linear_sweeps: Annotated[int, "linear_sweeps"] = 2000  # the default's limit without units
    width: Annotated[float, "width"] = 1.0
    min_units_per_class: Annotated[float, "min_units_per_class"] = 0.0  # 0 in earlier runs

    def get_output_prior(self, unit_count: int, link: str) -> tuple[float, float]:
        """Return the `shape` and `rate` of `priors.sample_hyperparameters` for the output layer."""
        if not unit_count:
            return self.linear_shape, self.linear_rate
        if link:
            return self.link_output_shape, self.link_output_rate
        return self.output_shape, self.output_rate

    def compute_likelihood_weight(self, batch_rows: int, table_rows: int) -> float:
        """Return the factor on the loss of a batch of `batch_rows`.

        At 1, the prior outweighs a small batch, which underfits a table with little noise. At
        `table_rows` / `batch_rows`, the chain overfits each batch. This is their geometric mean.
        At most `max_weighted_rows` count: a large batch gains nothing, and would mix more slowly.
        """
        return 1 / math.sqrt(batch_rows / max(batch_rows, min(table_rows, self.max_weighted_rows)))

    def adapt_to_subsampling(self, row_fraction: float) -> "McmcTuning":
        """Return the tuning of a chain whose batches hold `row_fraction` of the rows.

        It can afford few sweeps of a full batch, so it warms up for longer on small ones. It does
        not need its fold's rows, so it predicts them later, when it is more accurate.

        Each new batch raises the loss, which the moves convert into momentum. Short trajectories
        discard that energy, which would otherwise accumulate. Smaller momenta offset a part of the
        width that a batch's posterior has beyond the table's.
        """

        def interpolate(full: float, large: float) -> float:
            return full + (large - full) * (1 - row_fraction)

        holdout_end = interpolate(self.holdout_end, self.large_holdout_end)
        refresh_rate = interpolate(1 / self.trajectory_length, 1 / self.large_trajectory_length)
        momentum_scale = interpolate(self.momentum_scale, self.large_momentum_scale)
        return replace(
            self,
            trajectory_length=round(1 / refresh_rate),
            momentum_scale=interpolate(self.momentum_scale, momentum_scale),  # thus quadratic
            warmup_end=interpolate(self.warmup_end, self.large_warmup_end),
            warmup_row_factor=interpolate(self.warmup_row_factor, self.large_warmup_row_factor),
            holdout_draws_start=self.holdout_draws_start + (holdout_end - self.holdout_end),
            holdout_end=holdout_end,
        )


DEFAULT_TUNING = McmcTuning(
    max_surrogate_weight=12.0,
    max_sparse_fraction=1 / 16,
    large_trajectory_length=4,
    large_momentum_scale=0.75,
    pilot_fraction=0.3,
    min_units_per_class=2.3,
)
_LARGE_TABLE_ROWS = 80_000


def create_expanded_tuning(row_count: int) -> McmcTuning:
    """Return the tuning of networks whose size mcdist chooses, for a table of `row_count` rows.

    They move more weights in each of fewer sweeps. On a large table, that work gains more when it
    buys a larger subsample and more units.
    """
    extra_move_fraction = 0.5 * min(max(0.5, _LARGE_TABLE_ROWS / max(row_count, 1)), 1)
    return replace(
        DEFAULT_TUNING,
        extra_move_fraction=extra_move_fraction,
        initial_step_size=1.5,
        seconds=0.11,
        output_exponent_numerator=5,
        min_sweeps=100,
        max_weighted_rows=_LARGE_TABLE_ROWS,
    )
