"""Zoom's empirically tuned constants. A run stores them, so later tuning does not affect it."""

from dataclasses import dataclass
from typing import Annotated

from mcdist.serialization import stored


@stored("zoom.style")
@dataclass(frozen=True)
class ChainStyle:
    """One kind of chain. `build_chain_config` derives its rates for a problem's size."""

    population_size: Annotated[int, "draws"]  # Hansen's λ; a multiple of 64
    parent_count: Annotated[int, "keep"]  # μ
    # Of the first box, as a fraction of the initial region. Successive chains cycle through them.
    widths: Annotated[tuple[float, ...], "widths"]
    uses_surrogate: Annotated[bool, "guided"] = True  # whether it minimizes the surrogate first
    penalty_strengths: Annotated[tuple[float, ...], "strengths"] = (0.0,)  # cycled likewise
    # If False, the penalty applies in the surrogate phase only, to prevent early saturation.
    keeps_penalty: Annotated[bool, "keeps_penalty"] = False
    # Multipliers of the default learning rates for the std and the rotation.
    std_speed: Annotated[float, "spread_speed"] = 2.0
    rotation_speed: Annotated[float, "rotation_speed"] = 3.0
    # A chain has stalled after this many generations without a relative improvement of `tolerance`.
    max_stall_generations: Annotated[int, "patience"] = 30
    tolerance: Annotated[float, "tolerance"] = 1e-3
    surrogate_tolerance: Annotated[float, "guide_tolerance"] = 3e-3  # for the surrogate
    max_generations: Annotated[int, "most_generations"] = 3000  # plus two per weight
    max_subsample_size: Annotated[int | None, "last_window"] = None  # effective rows
    # The multiple of the population's mean that is subtracted from the parents' mean.
    contrast: Annotated[float, "contrast"] = 1.0
    # Caps μ at this multiple of sqrt(rows), since a cost on few rows has few distinct values.
    parents_per_sqrt_row: Annotated[float | None, "keep_per_root"] = None


@stored("zoom.last_stage_tuning")
@dataclass(frozen=True)
class LastStageTuning:
    budget_fraction: Annotated[float, "share"] = 0.1  # of the chains' work, and of a time limit
    rounds: Annotated[int, "rounds"] = 5  # the work is divided by this; 3 or 4 is typical
    max_rounds: Annotated[int, "most_rounds"] = 10
    min_samples: Annotated[int, "fewest_samples"] = 256  # per round
    # Work is weights * rows * draws. This amount is always allowed.
    negligible_work: Annotated[float, "free_work"] = 1e8
    samples_per_retained: Annotated[int, "samples_per_kept"] = 32
    retained_range: Annotated[tuple[int, int], "keep"] = (32, 100)  # minimum and maximum
    max_pilots: Annotated[int, "pilots"] = 12  # at most 15, as each has a stream
    pilot_samples: Annotated[tuple[int, int], "pilot_samples"] = (128, 4096)
    pilot_work: Annotated[float, "pilot_work"] = 2e9  # so that all of them are one short task
    max_cost_increase: Annotated[float, "pilot_rise"] = 0.1  # relative; limits the box
    bound_margin: Annotated[float, "wall"] = 0.1  # a fraction of the half width


@stored("zoom.polish_tuning")
@dataclass(frozen=True)
class PolishTuning:
    budget_fraction: Annotated[float, "share"] = 0.3  # of a time limit
    difference_step: Annotated[float, "nudge"] = 2.0**-9  # well above float32 rounding
    max_steps: Annotated[int, "most_steps"] = 500
    history_size: Annotated[int, "memory"] = 10  # correction pairs of L-BFGS-B
    gradient_work: Annotated[float, "slope_work"] = 5e8  # per gradient on the first subsample
    min_rows: Annotated[int, "fewest_rows"] = 2048


@stored("zoom.tuning")
@dataclass(frozen=True)
class ZoomTuning:
    # For the lowest training cost, chains take the next three styles in this order.
    order: Annotated[tuple[str, ...], "order"] = ("quick", "quick", "direct", "thorough")
    quick: Annotated[ChainStyle, "quick"] = ChainStyle(
        population_size=64,
        parent_count=30,
        widths=(0.03, 0.03, 0.05, 0.05),
        penalty_strengths=(0.3, 0.03),
        std_speed=1.0,
        rotation_speed=4.0,
        max_stall_generations=28,
        tolerance=3e-3,
        surrogate_tolerance=1e-2,
    )
    # A random walk on the plateaus of the cost itself, which solves truth tables.
    direct: Annotated[ChainStyle, "direct"] = ChainStyle(
        population_size=64,
        parent_count=24,
        parents_per_sqrt_row=0.75,
        widths=(0.4, 0.35, 0.1, 0.4),
        uses_surrogate=False,
        std_speed=0.2,
        rotation_speed=6.0,
        max_stall_generations=140,
        tolerance=3e-3,
        contrast=0.0,
    )
    thorough: Annotated[ChainStyle, "thorough"] = ChainStyle(
        population_size=128,
        parent_count=56,
        widths=(0.05, 0.1, 0.2),
        penalty_strengths=(0.1,),
        std_speed=0.7,
        rotation_speed=3.0,
    )
    # For a model that must generalize.
    penalized: Annotated[ChainStyle, "penalised"] = ChainStyle(
        population_size=64,
        parent_count=28,
        widths=(0.05, 0.03, 0.1, 0.03, 0.1, 0.05, 0.05, 0.07),
        penalty_strengths=(1.0, 3.0, 0.3, 10.0, 1.0, 0.1, 0.01, 3.0),
        keeps_penalty=True,
        std_speed=1.0,
        rotation_speed=4.0,
        max_stall_generations=36,
        tolerance=3e-3,
        max_generations=600,
        max_subsample_size=6000,
    )
    # For --start.
    refining: Annotated[ChainStyle, "refining"] = ChainStyle(
        population_size=128,
        parent_count=24,
        widths=(0.01, 0.003, 0.03, 0.001, 0.1),
        uses_surrogate=False,
    )

    # A custom function has no units to saturate, so its first box is wider by this factor.
    function_width_factor: Annotated[float, "function_widening"] = 12.0
    # It may also have any offset, so its stall tolerance is near float32 precision.
    function_tolerance: Annotated[float, "function_tolerance"] = 1e-7

    # The learning rates; see `chain_config.py`.
    effective_fraction: Annotated[float, "effective_share"] = 0.55  # μ_eff over μ
    max_rate: Annotated[float, "fastest_rate"] = 0.5
    max_path_rate: Annotated[float, "fastest_path_rate"] = 0.6
    damping: Annotated[float, "damping"] = 16.0
    # The box rotates if rank_mu_rate * max_generations is at least this.
    min_rotations: Annotated[float, "fewest_rotations"] = 12.0

    # Row subsamples, in effective rows.
    min_subsample_size: Annotated[int, "first_window"] = 256
    subsample_growth: Annotated[int, "window_growth"] = 3
    rare_class_rows: Annotated[int, "rare_rows"] = 8  # expected in a subsample
    rare_class_subsample_size: Annotated[int, "rare_window"] = 4096  # the cap on that demand

    # Progress is checked after this much work or this many generations,
    check_work: Annotated[float, "check_work"] = 1e8
    check_generations: Annotated[int, "check_generations"] = 12
    check_passes: Annotated[int, "check_passes"] = 24  # but not before this many data passes
    check_subsamples: Annotated[int, "check_windows"] = 64  # scored by one check
    final_phase_fraction: Annotated[float, "own_cost_share"] = 0.5  # extra, after the surrogate

    # The penalty on weights; see `selection.py`.
    absolute_penalty: Annotated[float, "absolute_penalty"] = 0.2
    relative_penalty: Annotated[float, "relative_penalty"] = 4.0
    step_activation_penalty: Annotated[float, "flat_penalty"] = 3.0  # a multiplier
    validation_penalty: Annotated[float, "held_out_penalty"] = 0.5  # strength in selection
    penalty_fade_rows: Annotated[float, "sample_rows"] = 64.0  # the penalty peaks at this count

    last_stage: Annotated[LastStageTuning, "last_stage"] = LastStageTuning()
    polish: Annotated[PolishTuning, "polish"] = PolishTuning()
