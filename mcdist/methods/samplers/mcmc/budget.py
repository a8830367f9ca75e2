"""How many units, rows and sweeps a chain gets. Work is in the nominal seconds of `ProblemSize`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from mcdist.kernel.sampler.sparse import SPARSE_RATE_FACTOR
from mcdist.methods.options import MAX_WEIGHTS
from mcdist.methods.problem import NetworkProblem
from mcdist.methods.samplers.mcmc.tuning import McmcTuning
from mcdist.methods.samplers.problem_size import ProblemSize
from mcdist.model import callbacks
from mcdist.model.activations import get_activation
from mcdist.model.likelihoods.residual import GaussianLikelihood
from mcdist.model.likelihoods.selection import select_likelihood
from mcdist.serialization import stored

_PRODUCT_SECONDS = 3e-11  # for one weight and one row, in a forward pass
_SPARSE_ROW_FACTOR = 5  # the time for a row in a sparse move, over that in a dense one
_STAGE_SECONDS = 0.1
_MAX_STAGE_SWEEPS = 10
_MIN_SEGMENT_SWEEPS = 6  # enough to amortize the creation of a batch
_MAX_UNITS, _MAX_CLASS_UNITS = 256, 64
_MAX_USEFUL_CHAINS = 32


@stored("mcmc.stages")
@dataclass(frozen=True)
class StageLimits:
    """The length of a stage: the moves between two points at which a chain can pause."""

    sweeps: Annotated[int, "sweeps"]  # 0 if even one sweep is too long
    unit_moves: Annotated[int, "unit_moves"]  # then the limit within the hidden layer
    output_moves: Annotated[int, "output_moves"]  # and within the output layer

    def find_stage_end(self, start: int, hidden_weight_count: int, weight_count: int) -> int:
        """Return the move index at which the stage that begins at `start` ends."""
        if self.sweeps:
            return start + self.sweeps * weight_count
        offset = start % weight_count
        if offset < hidden_weight_count:
            return start + min(self.unit_moves, hidden_weight_count - offset)
        return start + min(self.output_moves, weight_count - offset)


@stored("mcmc.plan")
@dataclass(frozen=True)
class McmcChainConfig:
    units: Annotated[int, "units"]
    moves_per_unit: Annotated[float, "moves_per_unit"]
    rows: Annotated[int, "rows"]  # the maximum in one segment
    sweeps: Annotated[int, "sweeps"]
    segments: Annotated[int, "legs"]  # runs of sweeps, each with one row subset and temperature
    stages: Annotated[StageLimits, "stages"]
    draws: Annotated[int, "draws"]  # retained by all chains together
    work: Annotated[float, "work"]
    # Whether a segment with fewer rows makes more sweeps, for the same work.
    fills_segments: Annotated[bool, "fills_legs"]
    is_extension: Annotated[bool, "is_extension"] = False  # of chains that are past warm-up
    uses_surrogate: Annotated[bool, "uses_surrogate"] = False
    continues_pilot: Annotated[bool, "continues_pilot"] = False


def compute_problem_size(
    problem: NetworkProblem, tuning: McmcTuning, sparse_densities: Sequence[float]
) -> ProblemSize:
    """Return the size of `problem`, from nominal nanoseconds for one row in a move.

    `sparse_densities` has the fraction of nonzero rows of each sparse input.
    """
    loss_spec, outputs = problem.loss_spec, problem.loss_spec.output_count
    features, activation = problem.network.sizes[0], problem.network.activation
    if loss_spec.class_count:
        unit, output = (0.23 if outputs == 1 else 0.15 + 0.1 * outputs), 0.13
    else:
        extra = select_likelihood(loss_spec).extra_nanoseconds
        unit, output = 0.13 + (0.02 + extra) * outputs, 0.05 + extra
    if not isinstance(activation, str):
        unit += 1.5 if callbacks.can_compile_activation(activation) else 6
    elif get_activation(activation).scaling:  # piecewise linear, so there is no tanh to evaluate
        unit -= 0.07
    if not (loss_spec.class_count or isinstance(loss_spec.cost, str)):
        custom = 1.0 * outputs if callbacks.can_compile_cost(loss_spec.cost, loss_spec) else 1000
        unit, output = unit + custom, output + custom
    fan_in, minimum = features + 1, tuning.min_unit_moves
    moves = min(fan_in, minimum + tuning.extra_move_fraction * (fan_in - minimum))
    # Besides its moves, the surrogate needs a fit and an exact pass for each unit.
    surrogate = 0.2 + (1.0 + 0.14 * outputs + unit) / moves
    has_surrogate = loss_spec.class_count > 2 and get_activation(activation).is_bounded
    uses_surrogate = bool(tuning.max_surrogate_weight and has_surrogate and surrogate < 0.8 * unit)
    if uses_surrogate:  # the geometric mean spends half of the gain on more sweeps
        unit = math.sqrt(unit * surrogate)
    factor = SPARSE_RATE_FACTOR * _SPARSE_ROW_FACTOR * outputs
    unit *= 1 - math.fsum(1 - factor * density for density in sparse_densities) / fan_in
    return ProblemSize(
        problem.row_count, features, outputs, unit * 1e-9, output * 1e-9, moves, uses_surrogate
    )


def compute_default_work(size: ProblemSize, tuning: McmcTuning) -> float:
    """Return one chain's default work.

    The total is `tuning.seconds`, scaled by about sqrt(`size.rows` * `size.features`) and by
    a power of `size.outputs`. It is divided equally among `tuning.chains`.
    """
    cells = size.rows / 500 * (size.features + 2) / 12
    growth = math.sqrt(cells) / _take_fourth_root(1 + cells / 4000)  # large tables are subsampled
    eighth_root = math.sqrt(_take_fourth_root(size.outputs))
    growth *= math.prod([eighth_root] * tuning.output_exponent_numerator)
    return tuning.seconds * growth / tuning.chains


def choose_unit_count(size: ProblemSize, tuning: McmcTuning, work: float, has_classes: bool) -> int:
    """Return the hidden units of a chain with this `work`, which buys both units and sweeps.

    Long chains of a narrow regression overfit single noisy targets. A wide network stays smooth
    (Neal 1996), so a regression spends much of its surplus on units.
    """
    units = _compute_balanced_units(size, tuning, work)
    if has_classes:  # with about as many units as classes, the hidden layer is a bottleneck
        units = max(units, min(tuning.min_units_per_class * size.outputs, _MAX_CLASS_UNITS))
    else:
        units *= math.sqrt(_compute_surplus(size, tuning, work))
    capacity = (MAX_WEIGHTS - size.outputs) // (size.features + 1 + size.outputs)
    return min(max(4, round(units)), _MAX_UNITS, max(1, capacity))


def estimate_start_work(
    size: ProblemSize, tuning: McmcTuning, units: int, has_classes: bool
) -> float:
    """Return the work that made a default ensemble of `units`: a pilot's, the default, or between.

    The units grow with the fourth root of the work.
    """
    work = compute_default_work(size, tuning)
    ratio = units / choose_unit_count(size, tuning, work, has_classes)
    return work * min(max(ratio * ratio * ratio * ratio, tuning.pilot_fraction), 1.0)


def choose_chain_count(
    size: ProblemSize, tuning: McmcTuning, work: float, tail_weight: float
) -> int:
    """Return how many chains should share a total of `tuning.chains` * `work`.

    Under heavy-tailed noise a long chain soon fits single targets, with errors of its own on new
    rows, which more chains average out. See `compute_tail_weight`.
    """
    sweeps = max(tuning.min_sweeps, int(tuning.sufficient_sweeps / max(1.0, tail_weight)))
    surplus = _compute_surplus(size, replace(tuning, sufficient_sweeps=sweeps), work)
    return min(round(tuning.chains * math.sqrt(surplus)), _MAX_USEFUL_CHAINS)


def compute_tail_weight(problem: NetworkProblem, out_of_fold: np.ndarray | None) -> float:
    """Return the residuals' fourth moment, over that of a normal with the targets' variance.

    That is at most about 1 under Gaussian noise. It is 0 unless the likelihood is Gaussian, which
    rewards the fit of an outlier the most. Rows of NaN in `out_of_fold` are ignored.
    """
    loss_spec = problem.loss_spec
    if out_of_fold is None or not isinstance(select_likelihood(loss_spec), GaussianLikelihood):
        return 0.0
    targets = loss_spec.standardize_targets(problem.train.targets)
    with np.errstate(all="ignore"):  # a target may be constant
        residuals = (out_of_fold - targets) / targets.std(axis=0)
    residuals = residuals[np.isfinite(residuals)]
    return float(np.mean(residuals**4)) / 3 if len(residuals) else 0.0


def create_chain_config(
    size: ProblemSize,
    tuning: McmcTuning,
    work: float,
    units: int,
    sweeps: int | None,
    draws: int,
    max_chain_draws: int,
) -> McmcChainConfig:
    """Return a chain of about this `work`, with enough segments to retain `max_chain_draws`.

    Unless `sweeps` is given, it subsamples the rows rather than make too few sweeps.
    """
    rows = size.compute_max_rows(units)
    can_subsample = bool(units and not sweeps)  # a linear model's intervals need all rows at once
    if can_subsample:
        affordable = size.count_affordable_rows(units, work / tuning.min_sweeps)
        rows = min(rows, max(affordable, 1024, 16 * size.outputs))
    seconds = size.estimate_sweep_seconds(units, rows)
    sweeps = sweeps or max(tuning.min_sweeps // 2, 2 * max_chain_draws, int(work / seconds))
    segments = min(max(sweeps // _MIN_SEGMENT_SWEEPS, tuning.segments // 2), tuning.segments)
    segments = min(sweeps, max(segments, 2 * max_chain_draws))
    moves, stages = size.moves_per_unit or size.features + 1, _limit_stages(size, units, rows)
    return McmcChainConfig(
        units,
        moves,
        rows,
        sweeps,
        segments,
        stages,
        draws,
        work=sweeps * seconds,
        fills_segments=can_subsample,
        uses_surrogate=size.uses_surrogate and units > 0,
    )


def _limit_stages(size: ProblemSize, units: int, rows: int) -> StageLimits:
    """Each stage starts with a forward pass, which its moves should amortize."""
    seconds = max(_STAGE_SECONDS, 2 * _PRODUCT_SECONDS * rows * size.count_products(units))
    return StageLimits(
        min(_MAX_STAGE_SWEEPS, int(seconds / size.estimate_sweep_seconds(units, rows))),
        max(1, int(seconds / (rows * size.unit_row_seconds))),
        max(1, int(seconds / (rows * size.output_row_seconds))),
    )


def _take_fourth_root(value: float) -> float:
    """Unlike powers, square roots are exactly rounded on every processor."""
    return math.sqrt(math.sqrt(value))


def _compute_balanced_units(size: ProblemSize, tuning: McmcTuning, work: float) -> float:
    rows = min(size.rows, 20_000)
    unit_seconds = size.estimate_sweep_seconds(2, rows) - size.estimate_sweep_seconds(1, rows)
    return tuning.width * _take_fourth_root(work / unit_seconds) * _take_fourth_root(rows) / 3


def _compute_surplus(size: ProblemSize, tuning: McmcTuning, work: float) -> float:
    """Return `work` over that of `tuning.sufficient_sweeps` on all rows, but at least 1."""
    units = math.ceil(_compute_balanced_units(size, tuning, work))
    return max(1.0, work / size.estimate_sweep_seconds(units, size.rows) / tuning.sufficient_sweeps)
