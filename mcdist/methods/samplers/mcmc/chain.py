"""One chain: it warms up, predicts its held-out fold, adds those rows, and retains draws."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from mcdist.kernel import variates
from mcdist.kernel.ensemble import POOL_OUTPUTS, POOL_PROBABILITIES
from mcdist.kernel.sampler.batch import STEP_SIZES, WEIGHTS, RowBatch
from mcdist.kernel.sampler.mcmc import run_stage, run_sweeps
from mcdist.kernel.sampler.mcmc_state import (
    CURVATURE,
    MEAN_LOSS,
    McmcConfig,
    McmcSweepState,
)
from mcdist.kernel.sampler.priors import create_hyperparameters
from mcdist.methods.samplers.data import SamplerData, view_matrices
from mcdist.methods.samplers.mcmc.budget import McmcChainConfig
from mcdist.methods.samplers.mcmc.draws import Draws, select_probe_rows, select_typical_network
from mcdist.methods.samplers.mcmc.tuning import McmcTuning
from mcdist.methods.samplers.passes import compile_shared_kernels, compile_sparse_pass
from mcdist.methods.samplers.subsampling import NO_ROWS, RowSampler
from mcdist.model.ensemble import pool_members
from mcdist.model.likelihoods.base import Dispersion
from mcdist.model.network import Network
from mcdist.serialization import stored

_HOLDOUT_DRAWS = 16
# On the initial values and prior precisions of the hidden weights of monotonic features.
_SIGNED_WEIGHT_FACTOR, _SIGNED_PRECISION_FACTOR = 0.15, 16
_MOVE_OVERHEAD_ROWS = 400  # this many rows take as long as a move's fixed overhead


@stored("mcmc.chain")
@dataclass(frozen=True)
class McmcChain:
    index: Annotated[int, "number"]
    random_index: Annotated[int, "index"]  # of its last random number
    integrator: Annotated[np.ndarray, "particles"]  # this and the next two: see `McmcSweepState`
    hyperparameters: Annotated[np.ndarray, "hypers"]
    noise: Annotated[np.ndarray, "noise"]
    latest: Annotated[Draws, "latest"]  # from its last finished segment, or later
    retained: Annotated[Draws, "kept"]
    holdout_draws: Annotated[Draws, "blind"]  # made without its fold, until they have predicted it
    segment: Annotated[int, "leg"] = 0  # the count of finished segments
    segment_fraction: Annotated[float, "leg_share"] = 0.0  # the completed part of the current one
    segment_start: Annotated[int, "leg_start"] = 0  # the move index at which that started
    move_index: Annotated[int, "moves"] = 0
    cost: Annotated[float, "cost"] = np.inf  # of `latest`, on its last batch
    # (rows of a fold, outputs): the holdout draws' predictions of its fold, and of a training fold.
    out_of_fold: Annotated[np.ndarray | None, "held_out"] = None
    in_sample: Annotated[np.ndarray | None, "in_sample"] = None
    is_fork: Annotated[bool, "is_fork"] = False  # whether it began as a copy of another chain
    # (weights,): the last of the holdout draws, from which local experts start.
    holdout_network: Annotated[np.ndarray | None, "holdout_network"] = None

    def restart_segment(self) -> "McmcChain":
        """Count the current segment from the current sweep, so that it can take any length."""
        start = self.move_index - self.move_index % self.integrator.shape[1]
        return replace(self, segment_start=start, segment_fraction=0.0)


def compile_chain_kernels(network: Network, data: SamplerData) -> None:
    _ = run_stage.dispatcher
    compile_shared_kernels(network, data.likelihood.loss_spec)
    if data.may_be_sparse:
        compile_sparse_pass(network, data.likelihood.loss_spec)


def select_evenly(choices: range, count: int) -> set[int]:
    """Return `count` of `choices`, from the last one by bisection. A larger count is a superset."""
    chosen: set[int] = set()
    divisions = 1
    while len(chosen) < min(count, len(choices)):
        bit_count = divisions.bit_length() - 1
        for index in range(divisions):
            bit_reversed = int(f"{index:0{bit_count}b}"[::-1], 2)
            if len(chosen) < count:
                chosen.add(choices[-1 - bit_reversed * len(choices) // divisions])
        divisions *= 2
    return chosen


def select_draw_segments(
    config: McmcChainConfig, tuning: McmcTuning, count: int, cools: bool
) -> set[int]:
    """Return the `count` segments whose draws are retained, or with `cools` the last few."""
    end = config.segments
    if cools:
        return set(range(end - max(1, end * 3 // 16), end))
    start = 0 if config.is_extension else min(int(tuning.draws_start * end), end - 1)
    return select_evenly(range(start, end), count)


@dataclass
class McmcRunner:
    """Advances one chain. Pauses change no result, since each stage recomputes the cache."""

    data: SamplerData
    network: Network
    config: McmcChainConfig
    tuning: McmcTuning
    index: int
    seed: int
    stream: int
    input_kinds: np.ndarray  # int64, the prior group of each feature
    holdout_rows: np.ndarray  # excluded until `tuning.holdout_end`
    in_sample_rows: np.ndarray  # never excluded, and predicted together with those
    draw_count: int  # to retain
    cools: bool  # toward a single network
    bounds: np.ndarray | None  # (2, weights), in the chain's units
    prior_means: np.ndarray | None = None  # (weights,), likewise; None means zeros

    def __post_init__(self) -> None:
        config, tuning = self.config, self.tuning
        self._output_kinds = np.zeros(config.units, np.int64) if config.units else self.input_kinds
        self._draw_segments = select_draw_segments(config, tuning, self.draw_count, self.cools)
        has_fold = len(self.holdout_rows) and not config.is_extension
        self._holdout_end = end = int(tuning.holdout_end * config.segments) if has_fold else 0
        start = min(int(tuning.holdout_draws_start * config.segments), end - 1)
        self._holdout_segments = select_evenly(range(max(start, 0), end), _HOLDOUT_DRAWS)
        self.proposal_count = 0
        self._sampler: RowSampler | None = None
        self._batches: dict[tuple[int, ...], RowBatch] = {}  # at most one

    def create_chain(self) -> McmcChain:
        tuning, features, count = self.tuning, len(self.input_kinds), self.network.weight_count
        largest_kind = int(self.input_kinds.max(initial=0))
        variance = tuning.initial_input_variance / (features + 1)
        hidden_prior = create_hyperparameters(features, largest_kind, variance, 1.0)
        variance = tuning.initial_output_variance / max(self.config.units, 1)
        output_prior = create_hyperparameters(
            len(self._output_kinds), largest_kind, variance, tuning.bias_variance
        )
        hyperparameters = np.concatenate([[1.0], hidden_prior, output_prior])

        generator, integrator = np.array([self.seed, self.stream, 0]), np.zeros((3, count))
        integrator[WEIGHTS] = variates.draw_normals(generator, count)
        integrator[STEP_SIZES] = tuning.initial_step_size
        hidden, output = view_matrices(self.network, integrator[WEIGHTS])
        hidden *= tuning.initial_std / np.sqrt(hidden_prior[-features - 1 :])
        output *= 0.1 / np.sqrt(output.shape[1])
        if self.data.likelihood.dispersion:
            output[:, 0] += self.data.intercept
        if self.bounds is not None:
            low, high = self.bounds
            margin = np.minimum((high - low) / 4, 0.1)
            integrator[WEIGHTS] = integrator[WEIGHTS].clip(low + margin, high - margin)
            # Weights of one sign add up rather than cancel, and would start the units saturated.
            is_signed = view_matrices(self.network, np.isinf(low) != np.isinf(high))[0]
            hidden[is_signed] *= _SIGNED_WEIGHT_FACTOR
            precisions = hyperparameters[len(hidden_prior) - features : len(hidden_prior) + 1]
            precisions[is_signed.any(axis=0)] *= _SIGNED_PRECISION_FACTOR

        noise = np.ones((3, len(output)))
        noise[CURVATURE] = 2.0 if self.data.likelihood.dispersion else 0.25 / len(output)
        latest = self._create_draw(0, integrator)
        empty = latest.select_draws([])
        return McmcChain(
            self.index, int(generator[2]), integrator, hyperparameters, noise, latest, empty, empty
        )

    def advance_chain(self, chain: McmcChain, deadline: float, end_segment: int = 0) -> McmcChain:
        """Return `chain` after at least one stage. `deadline` is a `time.perf_counter` value.

        A positive `end_segment` pauses it once that many segments are finished.
        """
        while chain.segment < (end_segment or self.config.segments):
            chain = self._run_segment(chain, deadline)
            if time.perf_counter() >= deadline:
                break
        if chain.segment and chain.latest.segments[0] != chain.segment - 1:
            return replace(chain, latest=self._create_draw(chain.segment - 1, chain.integrator))
        return chain

    def _run_segment(self, chain: McmcChain, deadline: float) -> McmcChain:
        config, tuning, segment = self.config, self.tuning, chain.segment
        held_out = self.holdout_rows if segment < self._holdout_end else NO_ROWS
        max_rows = min(config.rows, len(self.data.examples) - len(held_out))
        # Temper the likelihood during warm-up: the effective row count grows with warmup ** 2.
        # Subsample rows first, which is faster, and apply the rest as an inverse temperature.
        warmup = 1.0 if config.is_extension else (segment + 1) / config.segments / tuning.warmup_end
        effective_rows = min(max_rows, max(max_rows * warmup * warmup, tuning.min_effective_rows))
        rows = max(int(effective_rows * tuning.warmup_row_factor), tuning.min_warmup_rows)
        rows = min(max_rows, rows)
        final_weight = tuning.compute_likelihood_weight(config.rows, len(self.data.examples))
        likelihood_weight = 1 + (final_weight - 1) * min(warmup, 1.0)

        sweeps = (segment + 1) * config.sweeps // config.segments
        sweeps -= segment * config.sweeps // config.segments
        if config.fills_segments:
            sweeps = round(sweeps * (max_rows + _MOVE_OVERHEAD_ROWS) / (rows + _MOVE_OVERHEAD_ROWS))
        end = chain.segment_start + sweeps * chain.integrator.shape[1]
        generator = np.array([self.seed, self.stream, chain.random_index])
        state = run_sweeps(
            McmcSweepState(
                generator, chain.integrator, chain.hyperparameters, chain.noise, chain.move_index
            ),
            self.create_sweep_config(segment, likelihood_weight * effective_rows / rows),
            self._get_batch(segment, held_out, rows),
            self._iterate_stage_ends(chain.move_index, end, deadline),
        )
        self.proposal_count += state.proposal_count
        chain = replace(
            chain,
            random_index=int(state.generator[2]),
            integrator=state.integrator,
            hyperparameters=state.hyperparameters,
            noise=state.noise,
            move_index=state.move_index,
            segment_fraction=(state.move_index - chain.segment_start) / (end - chain.segment_start),
        )
        return self._finish_segment(chain) if state.move_index == end else chain

    def _iterate_stage_ends(self, start: int, end: int, deadline: float) -> Iterator[int]:
        """Yield the move index that ends each stage from `start` to `end`, until `deadline`."""
        hidden_count = self.config.units * (self.network.sizes[0] + 1)
        stages, weight_count = self.config.stages, self.network.weight_count
        while start < end:
            start = min(stages.find_stage_end(start, hidden_count, weight_count), end)
            yield start
            if time.perf_counter() >= deadline:
                return

    def _get_batch(self, segment: int, held_out: np.ndarray, row_count: int) -> RowBatch:
        data = self.data
        if self._sampler is None or len(self._sampler.rows) + len(held_out) != len(data.examples):
            self._sampler = RowSampler(data, held_out)
        sample_index = self.index * self.config.segments + segment
        key = (
            len(held_out),
            row_count,
            sample_index if row_count < len(self._sampler.rows) else -1,
        )
        if key not in self._batches:
            self._batches.clear()  # frees the memory before the next allocation
            rows, offsets = self._sampler.choose_rows(row_count, sample_index)
            self._batches[key] = data.create_batch(self.network, data.scaling, rows, offsets)
        return self._batches[key]

    def create_sweep_config(self, segment: int, inverse_temperature: float) -> McmcConfig:
        config, tuning, likelihood = self.config, self.tuning, self.data.likelihood
        progress, start = (segment + 1) / config.segments, tuning.cooling_start
        cooling = max(0.0, progress - start) / (1 - start) * self.cools
        adapts = cooling > 0 or (progress <= tuning.draws_start and not config.is_extension)
        dispersion = likelihood.dispersion or Dispersion(shape=0.0)
        output_shape, output_rate = tuning.get_output_prior(config.units, likelihood.link)
        is_long = config.units and not cooling
        trajectory_length = tuning.trajectory_length if is_long else tuning.linear_trajectory_length
        momentum_scale = max(tuning.final_momentum_scale, 1 - 4 * cooling)
        if config.units:
            momentum_scale = min(momentum_scale, tuning.momentum_scale)
        return McmcConfig(
            trajectory_length=trajectory_length,
            momentum_scale=momentum_scale,
            inverse_temperature=inverse_temperature,
            moves_per_unit=config.moves_per_unit,
            bounds=self.bounds,
            max_surrogate_weight=tuning.max_surrogate_weight * config.uses_surrogate,
            target_rejection_rate=tuning.target_rejection_rate,
            unit_adaptation=tuning.adaptation if adapts else tuning.late_adaptation,
            output_adaptation=tuning.adaptation * adapts,
            mean_squared_gradient=tuning.mean_squared_gradient,
            samples_noise=not cooling,
            has_common_noise=dispersion.is_shared,
            dispersion_shape=dispersion.shape,
            tempering=dispersion.tempering,
            max_row_loss=dispersion.max_row_loss,
            min_noise_rates=self.data.min_noise_rates,
            prior_means=self.prior_means,
            samples_priors=not cooling and (progress > tuning.priors_start or config.is_extension),
            input_kinds=self.input_kinds,
            input_shape=tuning.input_shape,
            input_rate=tuning.input_rate * (self.network.sizes[0] + 1),
            output_kinds=self._output_kinds,
            output_shape=output_shape,
            output_rate=output_rate,
        )

    def _create_draw(self, segment: int, integrator: np.ndarray) -> Draws:
        weights = self.data.scaling.to_problem_units(self.network, integrator[WEIGHTS])
        return Draws((segment,), weights[None])

    def _finish_segment(self, chain: McmcChain) -> McmcChain:
        segment = chain.segment
        if segment in self._draw_segments | self._holdout_segments:
            chain = replace(chain, latest=self._create_draw(segment, chain.integrator))
        chain = replace(
            chain,
            segment=segment + 1,
            segment_fraction=0.0,
            segment_start=chain.move_index,
            cost=self.data.likelihood.convert_loss_to_cost(chain.noise[MEAN_LOSS]),
        )
        if segment in self._draw_segments:
            chain = replace(chain, retained=chain.retained + chain.latest)
        if segment in self._holdout_segments:
            chain = replace(chain, holdout_draws=chain.holdout_draws + chain.latest)
        return self._predict_fold(chain) if segment == self._holdout_end - 1 else chain

    def _predict_fold(self, chain: McmcChain) -> McmcChain:
        has_classes, draws = bool(self.data.likelihood.loss_spec.class_count), chain.holdout_draws
        inputs = self.data.examples.inputs[np.concatenate([self.holdout_rows, self.in_sample_rows])]
        if self.cools:  # an ensemble would overstate the accuracy of the single network
            probe_rows = select_probe_rows(inputs[: len(self.holdout_rows)])
            draws = select_typical_network([draws], self.network, probe_rows, has_classes)
        # One chain is more confident than all together; a plain mean of probabilities offsets that.
        pooling = POOL_PROBABILITIES if has_classes else POOL_OUTPUTS
        outputs = pool_members(self.network, draws.weights, inputs, pooling)
        out_of_fold, in_sample = np.split(outputs, [len(self.holdout_rows)])
        return replace(
            chain,
            holdout_draws=draws.select_draws([]),
            holdout_network=draws.weights[-1],
            out_of_fold=out_of_fold,
            in_sample=in_sample if len(in_sample) else None,
        )
