"""One chain: a network that cools, segment by segment, until all its weights are integers."""

import math
import time
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from mcdist.kernel import variates
from mcdist.kernel.algebra import sum_in_order
from mcdist.kernel.sampler.anneal import run_sweeps
from mcdist.kernel.sampler.anneal_state import (
    MEAN_LOSS,
    OUTPUT_SCALE,
    AnnealConfig,
    AnnealSweepState,
)
from mcdist.kernel.sampler.batch import STEP_SIZES, WEIGHTS, RowBatch
from mcdist.kernel.sampler.loss_deltas import compile_loss_deltas
from mcdist.methods.samplers.anneal.tuning import REFERENCE_LOSS, CoolingSchedule
from mcdist.methods.samplers.data import (
    SamplerData,
    count_hidden_units,
    to_network_layout,
    view_matrices,
)
from mcdist.methods.samplers.subsampling import RowSampler
from mcdist.model.activations import get_activation
from mcdist.model.likelihoods.base import Dispersion
from mcdist.model.network import Network
from mcdist.serialization import stored

_ROW_FACTORS = (0.4, 0.6, 0.8, 1.2, 2.0)  # on a subsample's size, in each fifth of a chain
_SAMPLED_ROWS = 4096  # from which the inputs' norm is estimated


@stored("anneal.course")
@dataclass(frozen=True)
class AnnealChainConfig:
    units: Annotated[int, "units"]
    bits: Annotated[int, "bits"]
    schedule: Annotated[CoolingSchedule, "schedule"]
    rows: Annotated[int, "rows"]  # in a segment, on average
    sweeps: Annotated[int, "sweeps"]
    segments: Annotated[int, "legs"]  # runs of sweeps at one temperature; it can pause after each

    @property
    def max_weight(self) -> int:
        return 2 ** (self.bits - 1) - 1

    def count_sweeps_before(self, segment: int) -> int:
        return segment * self.sweeps // self.segments


@stored("anneal.chain")
@dataclass(frozen=True)
class AnnealChain:
    index: Annotated[int, "number"]
    config: Annotated[AnnealChainConfig, "course"]
    move_index: Annotated[int, "moves"]
    segment: Annotated[int, "legs"]  # the count of finished segments
    random_index: Annotated[int, "index"]  # of its last random number
    integrator: Annotated[np.ndarray, "particles"]  # this and the next: see `AnnealSweepState`
    scale_and_loss: Annotated[np.ndarray, "gauges"]
    weights: Annotated[
        np.ndarray, "weights"
    ]  # this and the next: see `AnnealRunner._round_weights`
    quantization_steps: Annotated[np.ndarray, "steps"]
    cost: Annotated[float, "cost"] = math.inf  # on training rows
    selection_score: Annotated[float, "miss"] = math.inf  # the cost, or for classes the Brier score
    out_of_fold: Annotated[np.ndarray | None, "held_out"] = (
        None  # its fold's outputs, once finished
    )

    @property
    def progress(self) -> float:
        return self.segment / self.config.segments

    @property
    def is_finished(self) -> bool:
        return self.segment == self.config.segments


def has_sign_units(network: Network) -> bool:
    """Return whether the hidden units are piecewise constant, and so are searched as sign units."""
    has_units = count_hidden_units(network) > 0
    return has_units and get_activation(network.activation).is_piecewise_constant


def get_searched_network(network: Network) -> Network:
    return replace(network, activation="sign") if has_sign_units(network) else network


@dataclass
class AnnealRunner:
    """Advances one chain. Pauses change no result, since each segment recomputes the cache."""

    data: SamplerData
    network: Network
    config: AnnealChainConfig
    index: int
    seed: int
    stream: int
    holdout_rows: np.ndarray
    weight_signs: np.ndarray  # see `AnnealConfig`

    def __post_init__(self) -> None:
        config, data, features = self.config, self.data, self.network.sizes[0]
        self._has_sign_units = has_sign_units(self.network)
        self._prior_std = config.schedule.prior_std * (config.max_weight + 0.5)
        # Integer weights need one scale for all inputs. This gives pre-activations unit variance.
        sample = data.examples.inputs[:: len(data.examples) // _SAMPLED_ROWS + 1]
        centered = sample - data.scaling.input_center
        norm = math.sqrt(sum_in_order(sum_in_order(centered * centered)) / len(sample)) or 1.0
        self._input_scale = norm * self._prior_std if config.units else norm / math.sqrt(features)
        self._scaling = replace(data.scaling, input_scale=np.full(features, self._input_scale))
        self._sampler, self._batch_key = RowSampler(data, self.holdout_rows), (0, 0)

    def create_chain(self) -> AnnealChain:
        generator, limit = np.array([self.seed, self.stream, 0]), self.config.max_weight
        integrator, std = np.zeros((3, self.network.weight_count)), self._prior_std
        weights = variates.draw_normals(generator, integrator.shape[1]) * std
        weights = np.where(self.weight_signs * weights < 0, -weights, weights)
        integrator[WEIGHTS], integrator[STEP_SIZES] = weights.clip(-limit, limit), 0.3 * std
        hidden, output = view_matrices(self.network, integrator[WEIGHTS])
        hidden[:, 0] *= 0.5 / std
        output *= 0.3
        scale_and_loss = np.array([1 / (std * math.sqrt(self.network.sizes[-2])), 0.5])
        return self._build_chain(0, AnnealSweepState(generator, integrator, scale_and_loss))

    def advance_chain(self, chain: AnnealChain, deadline: float) -> AnnealChain:
        """Return `chain` after at least one segment. `deadline` is a `time.perf_counter` value."""
        generator = np.array([self.seed, self.stream, chain.random_index])
        state = AnnealSweepState(generator, chain.integrator, chain.scale_and_loss)
        for segment in range(chain.segment, self.config.segments):
            batch = self._get_batch(segment)
            config = self._create_sweep_config(segment, batch, state.scale_and_loss[MEAN_LOSS])
            sweeps = range(*map(self.config.count_sweeps_before, (segment, segment + 1)))
            state = run_sweeps(state, config, batch, sweeps)
            if time.perf_counter() >= deadline:
                break
        return self._build_chain(segment + 1, state)

    def _build_chain(self, segment: int, state: AnnealSweepState) -> AnnealChain:
        move_index = self.config.count_sweeps_before(segment) * state.integrator.shape[1]
        arrays = state.integrator, state.scale_and_loss, *self._round_weights(state)
        random_index = int(state.generator[2])
        return AnnealChain(self.index, self.config, move_index, segment, random_index, *arrays)

    def _round_weights(self, state: AnnealSweepState) -> tuple[np.ndarray, np.ndarray]:
        """Return the network's weights for the problem's inputs, and each output's step.

        Hidden weights are integers, and output weights are integer multiples of their steps.
        """
        scaling, weights = self._scaling, to_network_layout(self.network, state.integrator[WEIGHTS])
        layers = self.network.split_layers(weights)
        for layer in layers:
            layer[:, :-1] = np.rint(layer[:, :-1])
        first, last, step = layers[0], layers[-1], state.scale_and_loss[OUTPUT_SCALE]
        offset = sum_in_order((first[:, :-1] * scaling.input_center).T)
        first[:, -1] = first[:, -1] * self._input_scale - offset
        if not self._has_sign_units:
            step /= self._input_scale
            last[:, -1] *= self._input_scale if self.config.units else 1
        elif mirror := get_activation(self.network.activation).mirror:  # a step unit
            step *= 2 / mirror
            last[:, -1] = (last[:, -1] - sum_in_order(last[:, :-1].T)) * mirror / 2
        steps = step * scaling.output_scale
        last *= steps[:, None]
        last[:, -1] += scaling.output_center
        return weights.astype(np.float32), steps

    def _create_sweep_config(self, segment: int, batch: RowBatch, mean_loss: float) -> AnnealConfig:
        config, schedule, std = self.config, self.config.schedule, self._prior_std
        progress = segment / (config.segments - 1) if config.segments > 1 else 1.0
        summed_loss = batch.total_weight * min(max(mean_loss, 0.01), 1.0)
        temperature = _interpolate(
            schedule.initial_temperature, schedule.final_temperature, progress
        )
        temperature *= math.sqrt(summed_loss / REFERENCE_LOSS)
        start = schedule.rounding_start
        rounding = (progress - start) / (schedule.rounding_end - start)
        noise = _interpolate(schedule.initial_noise, schedule.final_noise, progress)
        features, fan_in = self.network.sizes[0], self.network.sizes[-2]
        output_std = std * (fan_in if self._has_sign_units else math.sqrt(fan_in))
        likelihood = self.data.likelihood
        dispersion = likelihood.dispersion or Dispersion(shape=0.0)
        return AnnealConfig(
            trajectory_length=schedule.trajectory_length,
            momentum_scale=min(temperature, 1.0),
            inverse_temperature=1 / max(temperature, 1.0),
            pair_moves=int(schedule.pair_fraction * features) if rounding > 0 else 0,
            target_rejection_rate=schedule.target_rejection_rate,
            adaptation=schedule.adaptation,
            max_weight=config.max_weight,
            weight_signs=self.weight_signs,
            max_output_scale=schedule.max_scale / output_std,
            unit_tolerance=_compute_tolerance(rounding),
            output_tolerance=_compute_tolerance(rounding * schedule.output_rounding_speed),
            prior_std=std,
            precision=schedule.prior_strength / (std * std),
            bias_precision=schedule.bias_precision,
            input_shape=schedule.input_shape,
            dispersion_shape=dispersion.shape,
            tempering=dispersion.tempering,
            loss_delta_pass=compile_loss_deltas(likelihood.loss) if self._has_sign_units else 0,
            loss_delta_decay=schedule.loss_delta_decay,
            noise=noise / (std * math.sqrt(features)),
        )

    def _get_batch(self, segment: int) -> RowBatch:
        available = len(self._sampler.rows)
        count = min(self.config.rows, available)
        if count < available:  # the same total work, with more rows as the weights converge
            count = min(int(count * _ROW_FACTORS[5 * segment // self.config.segments]), available)
        key = count, self.index * self.config.segments + segment if count < available else 0
        if self._batch_key != key:
            network, subsample = get_searched_network(self.network), self._sampler.choose_rows(*key)
            self._batch = self.data.create_batch(network, self._scaling, *subsample)
            self._batch_key = key
        return self._batch


def _interpolate(initial: float, final: float, fraction: float) -> float:
    """Interpolate geometrically, by square roots: unlike powers, they are exactly rounded."""
    value, root = initial, final / initial
    for _ in range(12):
        root, fraction = math.sqrt(root), 2 * fraction
        if fraction >= 1:
            value, fraction = value * root, fraction - 1
    return value


def _compute_tolerance(progress: float) -> float:
    """Return the distance from an integer within which a weight is rounded at this `progress`."""
    return 1.0 if progress >= 1 else 0.5 * max(progress, 0.0) * progress
