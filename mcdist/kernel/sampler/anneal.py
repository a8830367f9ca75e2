"""The anneal sweep: it moves each hidden unit, each output, and then the outputs' common scale."""

import functools

import numba
import numpy as np

from mcdist.kernel.columns import compute_dot, view_float32, view_float64
from mcdist.kernel.compiling import jit_entry, jit_inner
from mcdist.kernel.pointers import call_address, to_pointer
from mcdist.kernel.sampler.anneal_moves import (
    Move,
    OpenUnit,
    apply_move,
    compute_noise_width,
    compute_squared_norm,
    draw_index,
    move_pairs,
    move_weights,
)
from mcdist.kernel.sampler.anneal_state import (
    ANNEAL_RECORD,
    MEAN_LOSS,
    OUTPUT_SCALE,
    AnnealConfig,
    AnnealContext,
    AnnealSweepState,
)
from mcdist.kernel.sampler.batch import MOMENTA, WEIGHTS, RowBatch
from mcdist.kernel.sampler.cache import (
    add_weighted_columns,
    begin_outputs,
    close_output,
    close_unit,
    compute_class_loss,
    evaluate_move,
    get_column,
    open_output,
    open_unit,
    refresh_cache,
    view_cache,
)
from mcdist.kernel.sampler.priors import sample_precision
from mcdist.kernel.sampler.records import pack_record
from mcdist.kernel.variates import draw_exponential, draw_normals, draw_uniform


def run_sweeps(
    state: AnnealSweepState, config: AnnealConfig, batch: RowBatch, sweeps: range
) -> AnnealSweepState:
    """Return `state` after `sweeps`, which are indices from the chain's start."""
    cache = batch.cache
    scratch, zeros, move = cache.get_workspace("anneal_scratch", 3)
    context = AnnealContext(
        **vars(config),
        cache=cache.address,
        total_weight=batch.total_weight,
        scratch=scratch,
        zeros=zeros,
        jitter=_create_jitter(2 * cache.stride),
        move=move,
        centered=cache.get_workspace("centered", len(cache.arrays["activations"])),
        loss_deltas=cache.get_workspace("loss_deltas", len(cache.arrays["preactivations"])),
    )
    record = pack_record(context, ANNEAL_RECORD)
    arrays = state.generator.copy(), state.integrator.copy(), state.scale_and_loss.copy()
    run_segment(record.ctypes.data, *arrays, sweeps.start, sweeps.stop)
    return AnnealSweepState(*arrays)


@functools.lru_cache(4)
def _create_jitter(count: int) -> np.ndarray:
    """Return `count` evenly spaced numbers within ±0.5, in a fixed pseudorandom order."""
    order = np.argsort(draw_normals(np.zeros(3, np.int64), count), kind="stable")
    return ((order + 0.5) / count - 0.5).astype(np.float32)


@jit_entry("void(i8, i8[::1], f8[:, ::1], f8[::1], i8, i8)")
def run_segment(
    address: int,
    generator: np.ndarray,
    integrator: np.ndarray,
    scale_and_loss: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Make the sweeps from `start` to `stop` in place. `address` is that of an `AnnealContext`."""
    context = numba.carray(to_pointer(address), 1, ANNEAL_RECORD)[0]
    cache = view_cache(context.cache)
    units, fan_in = cache.units, cache.features + 1
    hidden = view_float64(integrator.ctypes.data, (units, fan_in))
    output_shape = (cache.outputs, units + 1 if units else fan_in)
    output = view_float64(integrator[WEIGHTS, hidden.size :].ctypes.data, output_shape)
    outgoing, losses = np.empty(output_shape), np.empty(cache.outputs)
    precisions, means = np.zeros(fan_in), np.zeros(output_shape[1])
    precisions[0] = context.bias_precision

    _scale_matrix(output, scale_and_loss[OUTPUT_SCALE], outgoing)
    refresh_cache(context.cache, hidden, outgoing)
    for unit in range(units if context.loss_delta_pass else 0):
        open_unit(context.cache, unit, outgoing[:, unit + 1])
        _close_unit_with_noise(context, generator, unit, hidden[unit], outgoing[:, unit + 1])
    estimate_noise(context, losses)
    for sweep in range(start, stop):
        if sweep % context.trajectory_length == 0:
            refresh_momenta(context, generator, integrator)
        if units and (sweep == start or sweep % context.trajectory_length == 0):
            sample_priors(context, generator, hidden, precisions)
        scale = scale_and_loss[OUTPUT_SCALE]
        _scale_matrix(output, scale, outgoing)
        decay = min(context.loss_delta_decay, 1 - 1 / (sweep - start + 1))
        update_hidden_layer(context, generator, integrator, hidden, outgoing, precisions, decay)
        update_output_layer(context, generator, integrator, output, means, scale)
        estimate_noise(context, losses)
        update_scale(context, generator, output, means, scale_and_loss, outgoing, losses)


@jit_inner
def refresh_momenta(context: AnnealContext, generator: np.ndarray, integrator: np.ndarray) -> None:
    for index in range(integrator.shape[1]):
        energy = context.momentum_scale * draw_exponential(generator)
        integrator[MOMENTA, index] = np.copysign(energy, draw_uniform(generator) - 0.5)


@jit_inner
def sample_priors(
    context: AnnealContext, generator: np.ndarray, hidden: np.ndarray, precisions: np.ndarray
) -> None:
    """Sample the `precisions` of the columns of `hidden`, so that an irrelevant input shrinks."""
    shape, variance = context.input_shape, context.prior_std * context.prior_std
    for index in range(1, hidden.shape[1]):
        precision = sample_precision(generator, hidden, index, shape, shape * variance)
        precisions[index] = context.precision * variance * precision


@jit_inner
def update_hidden_layer(
    context: AnnealContext,
    generator: np.ndarray,
    integrator: np.ndarray,
    hidden: np.ndarray,
    outgoing: np.ndarray,
    precisions: np.ndarray,
    decay: float,
) -> None:
    """Move each row of `hidden`. `outgoing` is the output matrix times its scale."""
    cache, fan_in = view_cache(context.cache), len(precisions)
    loss_pass, means = 0 if context.loss_delta_pass else cache.unit_pass, np.zeros(fan_in)
    loss_scale, pair_moves = context.inverse_temperature, context.pair_moves
    for index in range(cache.units):
        preactivations = open_unit(context.cache, index, outgoing[:, index + 1])
        if context.loss_delta_pass:
            _update_loss_deltas(context, index, decay)
        unit = OpenUnit(index * fan_in, preactivations, cache.inputs, 1.0, loss_pass, loss_scale)
        loss = move_weights(context, integrator, unit, precisions, means, context.unit_tolerance)
        move_pairs(context, generator, hidden[index], unit, precisions, means, loss, pair_moves)
        if context.loss_delta_pass:
            _close_unit_with_noise(context, generator, index, hidden[index], outgoing[:, index + 1])
        else:
            close_unit(context.cache, index, outgoing[:, index + 1])


@jit_inner
def update_output_layer(
    context: AnnealContext,
    generator: np.ndarray,
    integrator: np.ndarray,
    output: np.ndarray,
    means: np.ndarray,
    scale: float,
) -> None:
    """Move each row of `output` along centered inputs, whose means are written to `means`."""
    cache, fan_in = view_cache(context.cache), len(means)
    total_weight = compute_dot(cache.weights, cache.inputs, cache.padded_rows)
    for index in range(fan_in):
        source = get_column(context.cache, cache.activations, index)
        total = compute_dot(source, cache.weights, cache.padded_rows)
        means[index] = total / total_weight * (index > 0)
        centering = Move(cache.inputs, -means[index], cache.inputs, 0.0)
        apply_move(context, get_column(context.cache, context.centered, index), source, centering)
    precisions = np.full(fan_in, context.precision)
    precisions[0] = 0.0
    pair_moves = (fan_in // 4 if cache.units else fan_in) * (context.pair_moves > 0)
    noise_rates = view_float32(cache.noise_rates, cache.outputs)
    begin_outputs(context.cache, 0)
    for index in range(cache.outputs):
        offset = cache.units * (cache.features + 1) + index * fan_in
        scores = open_output(context.cache, index)
        loss_scale = context.inverse_temperature * noise_rates[index]
        unit = OpenUnit(offset, scores, context.centered, scale, cache.output_pass, loss_scale)
        loss = move_weights(context, integrator, unit, precisions, means, context.output_tolerance)
        move_pairs(context, generator, output[index], unit, precisions, means, loss, pair_moves)
        close_output(context.cache, index)


@jit_inner
def estimate_noise(context: AnnealContext, losses: np.ndarray) -> None:
    """Set each output's noise rate to its point estimate. `losses` is scratch, (outputs,)."""
    if not context.dispersion_shape:
        return
    cache = view_cache(context.cache)
    _sum_losses(context, losses)
    for index in range(cache.outputs):
        mean_loss = losses[index] / context.total_weight
        rate = context.tempering / (mean_loss / context.dispersion_shape + 1e-4)
        view_float32(cache.noise_rates, cache.outputs)[index] = rate


@jit_inner
def update_scale(
    context: AnnealContext,
    generator: np.ndarray,
    output: np.ndarray,
    means: np.ndarray,
    scale_and_loss: np.ndarray,
    change: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Make a Metropolis move that scales each output about its mean.

    `change`, shaped like `output`, and `losses`, (outputs,), are scratch.
    """
    cache = view_cache(context.cache)
    loss, scale = _sum_losses(context, losses), scale_and_loss[OUTPUT_SCALE]
    scale_and_loss[MEAN_LOSS] = loss / context.total_weight
    factor = 1 + 0.1 * draw_uniform(generator)
    proposal = scale * factor if draw_uniform(generator) < 0.5 else scale / factor
    if proposal > max(scale, context.max_output_scale):
        return
    _scale_matrix(output, proposal - scale, change)
    for row in range(len(output)):
        change[row, 0] = 0.0
        for column in range(1, output.shape[1]):
            change[row, 0] -= change[row, column] * means[column]
    add_weighted_columns(context.cache, cache.scores, change, cache.activations)
    increase = context.inverse_temperature * (_sum_losses(context, losses) - loss)
    if increase < context.momentum_scale * draw_exponential(generator):
        scale_and_loss[OUTPUT_SCALE] = proposal
        for row in range(len(output)):
            output[row, 0] = (output[row, 0] * scale + change[row, 0]) / proposal
    else:
        _scale_matrix(change, -1.0, change)
        add_weighted_columns(context.cache, cache.scores, change, cache.activations)


@jit_inner
def _scale_matrix(matrix: np.ndarray, scale: float, out: np.ndarray) -> None:
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            out[row, column] = matrix[row, column] * scale


@jit_inner
def _update_loss_deltas(context: AnnealContext, unit: int, decay: float) -> None:
    """Update the moving average of the open `unit`, which smooths out the other units' noise."""
    average = get_column(context.cache, context.loss_deltas, unit)
    call_address(context.loss_delta_pass, (context.cache, context.scratch, context.cache))
    apply_move(context, average, context.zeros, Move(average, decay, context.scratch, 1 - decay))
    context.open_loss_deltas = average


@jit_inner
def _close_unit_with_noise(
    context: AnnealContext,
    generator: np.ndarray,
    unit: int,
    weights: np.ndarray,
    outgoing_weights: np.ndarray,
) -> None:
    """Close `unit` with noise on its pre-activations, so that it sometimes errs as on new rows."""
    cache = view_cache(context.cache)
    width = compute_noise_width(context, compute_squared_norm(weights))
    preactivations = get_column(context.cache, cache.preactivations, unit)
    jitter = context.jitter + 4 * draw_index(generator, cache.stride)
    apply_move(context, preactivations, preactivations, Move(jitter, width, jitter, 0.0))
    close_unit(context.cache, unit, outgoing_weights)
    apply_move(context, preactivations, preactivations, Move(jitter, -width, jitter, 0.0))


@jit_inner
def _sum_losses(context: AnnealContext, losses: np.ndarray) -> float:
    """Return the negative log likelihood. A regression also writes each output's to `losses`."""
    cache, total = view_cache(context.cache), 0.0
    if not context.dispersion_shape:
        return compute_class_loss(context.cache)
    for index in range(cache.outputs):
        scores = get_column(context.cache, cache.scores, index)
        losses[index] = evaluate_move(context.cache, cache.output_pass, scores, cache.inputs, 0.0)
        total += losses[index] * view_float32(cache.noise_rates, cache.outputs)[index]
    return total
