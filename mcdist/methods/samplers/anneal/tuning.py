"""Every constant of the anneal method. A run stores a copy, so that new defaults never alter it."""

from dataclasses import dataclass, replace
from typing import Annotated

from mcdist.model.quantization.rounding import BiasWidths
from mcdist.serialization import stored

REFERENCE_LOSS = 300


@stored("anneal.schedule")
@dataclass(frozen=True)
class CoolingSchedule:
    # For a summed loss of REFERENCE_LOSS. They scale with the square root of the summed loss.
    initial_temperature: Annotated[float, "first_temperature"] = 0.9
    final_temperature: Annotated[float, "last_temperature"] = 0.15

    # For sign units: the width of the noise on the pre-activations, in standard deviations of
    # those, and the weight of the past in the moving average of the loss deltas.
    initial_noise: Annotated[float, "first_noise"] = 1.2
    final_noise: Annotated[float, "last_noise"] = 0.35
    loss_delta_decay: Annotated[float, "memory"] = 0.88

    # When weights are rounded to integers, in fractions of the sweeps. The outputs' go faster.
    rounding_start: Annotated[float, "catches_from"] = 0.25
    rounding_end: Annotated[float, "catches_until"] = 0.8
    output_rounding_speed: Annotated[float, "output_haste"] = 1.5

    # The priors.
    prior_std: Annotated[float, "spread"] = 0.58  # of the weights, as a fraction of their bound
    prior_strength: Annotated[float, "prior"] = 0.1  # multiplies their precision
    input_shape: Annotated[float, "input_shape"] = 10.0  # the lower, the more inputs are unused
    bias_precision: Annotated[float, "bias_precision"] = 1.5
    # An output's prior standard deviation; for sign units, its magnitude when they all agree.
    max_scale: Annotated[float, "largest_scale"] = 55.0

    # The integrator; see `AnnealConfig`.
    trajectory_length: Annotated[int, "flight"] = 4
    pair_fraction: Annotated[float, "pairs"] = 0.5  # moves of two weights, for each move of one
    target_rejection_rate: Annotated[float, "bounces"] = 0.3
    adaptation: Annotated[float, "adaptation"] = 0.1


_NOISY = CoolingSchedule(  # for many weakly informative inputs
    initial_noise=2.5,
    final_noise=1.2,
    rounding_start=0.45,
    rounding_end=0.92,
    prior_strength=0.07,
    max_scale=16.0,
)
_SIGN_SCHEDULES = (
    CoolingSchedule(),
    CoolingSchedule(initial_noise=0.6, final_noise=0.12),
    _NOISY,
    CoolingSchedule(prior_strength=0.4, input_shape=0.7, max_scale=11.0),
    replace(
        _NOISY,
        initial_noise=3.5,
        final_noise=2.0,
        prior_std=0.7,
        prior_strength=0.1,
        input_shape=3.0,
        max_scale=14.0,
    ),
)
_CONTINUOUS = CoolingSchedule(
    final_temperature=0.1,
    rounding_start=0.3,
    rounding_end=0.85,
    output_rounding_speed=1.0,
    prior_std=0.65,
    prior_strength=0.3,
    max_scale=25.0,
    trajectory_length=15,
    pair_fraction=0.3,
)
_OTHER_SCHEDULES = (
    _CONTINUOUS,
    replace(_CONTINUOUS, prior_strength=0.4, input_shape=1.5, max_scale=6.0),
    replace(_CONTINUOUS, max_scale=2.0),
)


@stored("anneal.tuning")
@dataclass(frozen=True)
class AnnealTuning:
    # The schedules that the pilots compare, for piecewise-constant activations and for others.
    sign_schedules: Annotated[tuple[CoolingSchedule, ...], "for_flat_units"] = _SIGN_SCHEDULES
    other_schedules: Annotated[tuple[CoolingSchedule, ...], "for_others"] = _OTHER_SCHEDULES

    # The budget; see `budget`.
    seconds: Annotated[float, "seconds"] = 0.3  # nominal, a chain's on 1,000 rows and 200 weights
    pilot_fraction: Annotated[float, "pilot_share"] = 0.25  # of a final chain's work
    min_sweeps: Annotated[int, "fewest_sweeps"] = 200
    max_sweeps: Annotated[int, "most_sweeps"] = 100_000
    segments: Annotated[int, "legs"] = 40
    chains: Annotated[int, "chains"] = 3
    folds: Annotated[int, "folds"] = 5  # a pilot holds out one of these
    min_holdout_rows: Annotated[int, "judging_rows"] = 500  # pilots use enough folds to reach it

    widths: Annotated[BiasWidths, "widths"] = BiasWidths(12, 14)
    tight_widths: Annotated[BiasWidths, "tight_widths"] = BiasWidths(8, 10)  # under --max-bytes
