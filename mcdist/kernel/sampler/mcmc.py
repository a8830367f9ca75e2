"""The mcmc sweep: discontinuous Hamiltonian Monte Carlo (Nishimura, Dunson and Lu 2020).

A sweep makes one move for each weight, then samples the noise and the priors. A move's momentum
gives its direction by its sign and its kinetic energy by its magnitude. The move is accepted if
that energy exceeds the increase in loss and prior, which is then subtracted from it. Otherwise the
momentum is reflected. The tests hold a NumPy reference, in tests/kernel/sampler/reference.py.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numba
import numpy as np

from mcdist.kernel.columns import view_float32, view_float64
from mcdist.kernel.compiling import jit_entry, jit_inner
from mcdist.kernel.pointers import to_pointer
from mcdist.kernel.sampler.batch import MOMENTA, STEP_SIZES, WEIGHTS, RowBatch
from mcdist.kernel.sampler.cache import (
    begin_outputs,
    close_output,
    close_unit,
    compute_class_loss,
    copy_floats,
    evaluate_move,
    get_column,
    open_output,
    open_unit,
    refresh_cache,
    undo_move,
    view_cache,
)
from mcdist.kernel.sampler.directions import GROUP_SIZE, find_directions
from mcdist.kernel.sampler.mcmc_state import (
    CURVATURE,
    MCMC_RECORD,
    MEAN_LOSS,
    NOISE_RATE,
    STEP_JITTER,
    McmcConfig,
    McmcContext,
    McmcSweepState,
)
from mcdist.kernel.sampler.noise import sample_noise
from mcdist.kernel.sampler.priors import sample_hyperparameters, sample_precision
from mcdist.kernel.sampler.records import pack_record
from mcdist.kernel.sampler.sparse import SPARSE_RATE_FACTOR, apply_sparse_move, evaluate_sparse_move
from mcdist.kernel.sampler.surrogate import DEGREE, allocate_surrogate, fit_surrogate
from mcdist.kernel.variates import draw_exponential, draw_uniform

GOLDEN_RATIO = 0.6180339887498949  # its multiples modulo 1 are a low-discrepancy sequence
_INPUT_SAMPLE_ROWS, _UNIT_SAMPLE_ROWS = 4096, 512  # from which directions are computed
# Never reached in equilibrium. It limits how far a steep decrease in the loss can move a weight.
_MAX_MOMENTUM = 100.0
_MAX_STEP_SIZE, _MIN_STEP_SIZE = 30.0, 1e-9


def run_sweeps(
    state: McmcSweepState, config: McmcConfig, batch: RowBatch, stage_ends: Iterable[int]
) -> McmcSweepState:
    """Return `state` advanced to the last of the move indices `stage_ends`.

    The cache is recomputed from the weights after each of them, so a chain that is split into
    several calls at those indices gives the same bits.
    """
    cache = batch.cache
    if config.max_surrogate_weight:
        allocate_surrogate(cache)
    context = McmcContext(
        **vars(config),
        cache=cache.address,
        total_weight=batch.total_weight,
        hidden_columns=cache.get_workspace("hidden_columns", len(config.input_kinds) + 1),
        output_columns=cache.get_workspace("output_columns", len(config.output_kinds) + 1),
    )
    record, start = pack_record(context, MCMC_RECORD), state.move_index
    generator, integrator = state.generator.copy(), state.integrator.copy()
    hyperparameters, noise = state.hyperparameters.copy(), state.noise.copy()
    for stop in stage_ends:
        run_stage(record.ctypes.data, generator, integrator, hyperparameters, noise, start, stop)
        batch.scorer.raise_failure()
        start = stop
    proposal_count = int(record["proposal_count"][0])
    return McmcSweepState(generator, integrator, hyperparameters, noise, start, proposal_count)


class _Layer(NamedTuple):
    """What the moves of one layer need. Each array has an entry for each input, the bias first."""

    precisions: np.ndarray
    directions: np.ndarray  # float32 (inputs, GROUP_SIZE)
    is_active: np.ndarray  # whether the input's direction has a move in this sweep
    is_sparse: np.ndarray  # whether it moves on its own rows, before the others
    columns: int  # the address of the change in pre-activations along each direction
    loss_pass: int
    adaptation: float


class _Moves(NamedTuple):
    """The weight indices from `first` to `last` that a stage moves in one sweep."""

    first: int
    last: int
    step_jitter: float
    is_reversed: bool  # whether a unit's moves are made in descending order
    is_sparse: bool  # whether these are the moves of the sparse inputs, or of the others


@jit_entry("void(i8, i8[::1], f8[:, ::1], f8[::1], f8[:, ::1], i8, i8)")
def run_stage(
    address: int,
    generator: np.ndarray,
    integrator: np.ndarray,
    hyperparameters: np.ndarray,
    noise: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Make the moves from `start` to `stop` in place. `address` is that of an `McmcContext`."""
    context = numba.carray(to_pointer(address), 1, MCMC_RECORD)[0]
    cache, count = view_cache(context.cache), integrator.shape[1]
    units, fan_in = cache.units, cache.features + 1
    hidden = view_float64(integrator.ctypes.data, (units, fan_in))
    output_shape = (cache.outputs, units + 1 if units else fan_in)
    output = view_float64(integrator[WEIGHTS, hidden.size :].ctypes.data, output_shape)
    kind_count = (len(hyperparameters) - 1 - fan_in - output.shape[1]) // 2  # of each layer
    boundary = 1 + kind_count + fan_in
    hidden_prior, output_prior = hyperparameters[1:boundary], hyperparameters[boundary:]
    hidden_layer = _create_layer(
        hidden_prior[kind_count:], context.hidden_columns, cache.unit_pass, context.unit_adaptation
    )
    output_layer = _create_layer(
        output_prior[kind_count:],
        context.output_columns,
        cache.output_pass,
        context.output_adaptation,
    )
    for source in range(fan_in if cache.is_sparse else 0):
        hidden_layer.is_sparse[source] = numba.carray(
            to_pointer(cache.is_sparse), fan_in, np.bool_
        )[source]
    move_rates = _compute_move_rates(hidden_layer, context.moves_per_unit)
    is_bounded = _find_bounded_weights(context, count)

    refresh_cache(context.cache, hidden, output)
    if units:
        curvature = _estimate_curvatures(context, noise, output)[0]
        _precondition_layer(
            context, hidden_layer, cache.inputs, curvature, _INPUT_SAMPLE_ROWS, is_bounded
        )
    for sweep in range(start // count, -(-stop // count)):
        first, last = max(start - sweep * count, 0), min(stop - sweep * count, count)
        if first == 0 and sweep % context.trajectory_length == 0:
            refresh_momenta(context, generator, integrator, hyperparameters)
        moves = _Moves(first, last, hyperparameters[STEP_JITTER], False, False)
        _select_active_inputs(hidden_layer.is_active, move_rates, sweep)
        update_hidden_layer(context, generator, integrator, noise, hidden_layer, output, moves)
        if last <= hidden.size:
            break
        if units or sweep == start // count:
            curvature = _estimate_curvatures(context, noise, output)[1]
            sample_rows = _UNIT_SAMPLE_ROWS if units else _INPUT_SAMPLE_ROWS
            _precondition_layer(
                context,
                output_layer,
                cache.activations,
                curvature,
                sample_rows,
                is_bounded[hidden.size :],
            )
        update_output_layer(context, generator, integrator, noise, output_layer, moves)
        if last == count and context.samples_priors:
            sample_priors(context, generator, hidden, hidden_prior, output, output_prior)
    if not context.dispersion_shape:  # the moves of one class's output see only a part of the loss
        noise[MEAN_LOSS, :] = compute_class_loss(context.cache) / context.total_weight


@jit_inner
def refresh_momenta(
    context: McmcContext, generator: np.ndarray, integrator: np.ndarray, hyperparameters: np.ndarray
) -> None:
    """Start a trajectory: draw its step jitter, and Laplace momenta."""
    hyperparameters[STEP_JITTER] = 0.6 + 0.8 * draw_uniform(generator)
    for index in range(integrator.shape[1]):
        sign = 1.0 if draw_uniform(generator) < 0.5 else -1.0
        integrator[MOMENTA, index] = sign * context.momentum_scale * draw_exponential(generator)


@jit_inner
def update_hidden_layer(
    context: McmcContext,
    generator: np.ndarray,
    integrator: np.ndarray,
    noise: np.ndarray,
    layer: _Layer,
    output: np.ndarray,
    moves: _Moves,
) -> None:
    """Move the weights of each hidden unit. `output` is the output layer's weight matrix."""
    cache, fan_in = view_cache(context.cache), len(layer.precisions)
    for index in range(cache.outputs):
        view_float32(cache.noise_rates, cache.outputs)[index] = noise[NOISE_RATE, index]
    loss, loss_scale = np.nan, context.inverse_temperature
    sparse_moves = _Moves(moves.first, moves.last, moves.step_jitter, False, True)
    for unit in range(moves.first // fan_in, min(cache.units, -(-moves.last // fan_in))):
        preactivations = open_unit(context.cache, unit, output[:, unit + 1])
        if np.isnan(loss):
            loss = evaluate_move(context.cache, layer.loss_pass, preactivations, cache.inputs, 0.0)
        offset = unit * fan_in
        if cache.is_sparse:
            loss = _move_weights(
                context, integrator, layer, sparse_moves, offset, preactivations, loss, loss_scale
            )
        uses_surrogate = abs(loss) < np.inf
        for weight in output[:, unit + 1]:
            uses_surrogate &= abs(weight) < context.max_surrogate_weight
        if uses_surrogate:
            fit_surrogate(context.cache, output[:, unit + 1])
            loss = _move_on_surrogate(
                context, generator, integrator, layer, moves, offset, preactivations, loss
            )
        else:
            loss = _move_weights(
                context, integrator, layer, moves, offset, preactivations, loss, loss_scale
            )
        close_unit(context.cache, unit, output[:, unit + 1])


@jit_inner
def _move_on_surrogate(
    context: McmcContext,
    generator: np.ndarray,
    integrator: np.ndarray,
    layer: _Layer,
    moves: _Moves,
    offset: int,
    preactivations: int,
    loss: float,
) -> float:
    """Like `_move_weights` on the fitted surrogate, and then accept or reject all moves together.

    The inverse of the moves is their reversed sequence, so both orders must be equally probable.
    """
    address, cache, scale = context.cache, view_cache(context.cache), context.inverse_temperature
    precisions, directions, is_active, is_sparse, columns, exact_pass, adaptation = layer
    layer = _Layer(
        precisions, directions, is_active, is_sparse, columns, cache.surrogate_pass, adaptation
    )
    moves = _Moves(moves.first, moves.last, moves.step_jitter, draw_uniform(generator) < 0.5, False)
    weights, momenta = integrator[WEIGHTS, offset:], integrator[MOMENTA, offset:]
    old_weights, old_momenta = weights[: len(precisions)].copy(), momenta[: len(precisions)].copy()
    old_preactivations = get_column(address, cache.coefficients, DEGREE)
    copy_floats(old_preactivations, preactivations, cache.padded_rows)

    start = evaluate_move(address, layer.loss_pass, preactivations, cache.inputs, 0.0)
    end = _move_weights(context, integrator, layer, moves, offset, preactivations, start, scale)
    proposed_loss = evaluate_move(address, exact_pass, preactivations, cache.inputs, 0.0)
    if scale * (proposed_loss - loss - (end - start)) < draw_exponential(generator):
        return proposed_loss
    copy_floats(preactivations, old_preactivations, cache.padded_rows)
    for source in range(len(precisions)):
        weights[source] = old_weights[source]
        has_moved = is_active[source] and not is_sparse[source]
        if has_moved and moves.first <= offset + source < moves.last:
            momenta[source] = -old_momenta[source]
    return loss


@jit_inner
def update_output_layer(
    context: McmcContext,
    generator: np.ndarray,
    integrator: np.ndarray,
    noise: np.ndarray,
    layer: _Layer,
    moves: _Moves,
) -> None:
    """Move the weights of each output, and then sample its noise rate."""
    cache, fan_in = view_cache(context.cache), len(layer.precisions)
    hidden_size = cache.units * (cache.features + 1)
    first_output = max(moves.first - hidden_size, 0) // fan_in
    begin_outputs(context.cache, first_output)
    for output in range(first_output, -((hidden_size - moves.last) // fan_in)):
        preactivations, offset = open_output(context.cache, output), hidden_size + output * fan_in
        loss = evaluate_move(context.cache, layer.loss_pass, preactivations, cache.inputs, 0.0)
        loss_scale = context.inverse_temperature * noise[NOISE_RATE, output]
        loss = _move_weights(
            context, integrator, layer, moves, offset, preactivations, loss, loss_scale
        )
        if moves.last >= offset + fan_in:
            sample_noise(context, generator, noise, output, preactivations, loss)
        close_output(context.cache, output)


@jit_inner
def sample_priors(
    context: McmcContext,
    generator: np.ndarray,
    hidden: np.ndarray,
    hidden_prior: np.ndarray,
    output: np.ndarray,
    output_prior: np.ndarray,
) -> None:
    """Make a Gibbs step for the hyperparameters of the weight matrices `output` and `hidden`."""
    if context.prior_means:
        output = _subtract_means(output, context.prior_means + 8 * hidden.size)
        hidden = _subtract_means(hidden, context.prior_means)
    kinds = numba.carray(to_pointer(context.output_kinds), output.shape[1] - 1, np.int64)
    shape, rate = context.output_shape, context.output_rate
    sample_hyperparameters(generator, output, output_prior, kinds, shape, rate)
    if len(hidden):
        kinds = numba.carray(to_pointer(context.input_kinds), hidden.shape[1] - 1, np.int64)
        shape, rate = context.input_shape, context.input_rate
        sample_hyperparameters(generator, hidden, hidden_prior, kinds, shape, rate)
        hidden_prior[-hidden.shape[1]] = sample_precision(generator, hidden, 0, 1.0, 1.0)


@jit_inner
def _subtract_means(layer: np.ndarray, address: int) -> np.ndarray:
    """Return the matrix `layer` minus the one at `address`."""
    deviations, means = np.empty(layer.shape), view_float64(address, layer.shape)
    for row in range(len(layer)):
        for column in range(layer.shape[1]):
            deviations[row, column] = layer[row, column] - means[row, column]
    return deviations


@jit_inner
def _move_weights(
    context: McmcContext,
    integrator: np.ndarray,
    layer: _Layer,
    moves: _Moves,
    offset: int,
    preactivations: int,
    loss: float,
    loss_scale: float,
) -> float:
    """Move the weights of the open unit or output, which start at `offset`. Return the new loss.

    The potential energy is `loss_scale` * `loss` plus the negative log prior.
    """
    precisions, directions, is_active, is_sparse, columns, loss_pass, adaptation = layer
    cache, bounds = context.cache, view_float64(context.bounds, (2, integrator.shape[1]))
    growth = 1 + adaptation * context.target_rejection_rate
    decay = 1 - adaptation * (1 - context.target_rejection_rate)
    momenta, step_sizes = integrator[MOMENTA], integrator[STEP_SIZES]
    means = view_float64(context.prior_means, len(momenta))
    first, last = max(moves.first, offset), min(moves.last, offset + len(precisions))
    for position in range(first, last):
        move = first + last - 1 - position if moves.is_reversed else position
        source = move - offset
        if not is_active[source] or is_sparse[source] != moves.is_sparse:
            continue
        context.proposal_count += 1
        size, direction = source % GROUP_SIZE + 1, directions[source]
        weights = integrator[WEIGHTS, move + 1 - size :]
        group_precisions = precisions[source + 1 - size :]
        step = np.copysign(step_sizes[move] * moves.step_jitter, momenta[move])
        energy = abs(momenta[move])
        first_term = size - 1 if moves.is_sparse else 0
        for index in range(first_term, size):
            change, deviation = step * direction[index], weights[index]
            if context.prior_means:
                deviation -= means[move + 1 - size + index]
            energy -= group_precisions[index] * change * (deviation + 0.5 * change)
        # A bounded weight is part of no direction but its own, so one check suffices.
        proposal = weights[size - 1] + step * direction[size - 1]
        is_accepted = not context.bounds or bounds[0, move] <= proposal <= bounds[1, move]
        if is_accepted:
            column = get_column(cache, columns, source)
            if moves.is_sparse:
                change = step * direction[size - 1]
                proposed_loss = loss + evaluate_sparse_move(cache, preactivations, source, change)
            else:
                proposed_loss = evaluate_move(cache, loss_pass, preactivations, column, step)
            if abs(loss) < np.inf:  # until the loss is finite, the chain samples the prior
                energy -= loss_scale * (proposed_loss - loss)
            is_accepted = 0 < energy < np.inf
            if is_accepted:
                loss = proposed_loss
            if is_accepted and moves.is_sparse:
                apply_sparse_move(cache, preactivations, source)
            elif not (is_accepted or moves.is_sparse):
                undo_move(cache, preactivations, column)
        if is_accepted:
            for index in range(first_term, size):
                weights[index] += step * direction[index]
            momenta[move] = np.copysign(min(energy, _MAX_MOMENTUM), step)
            step_sizes[move] = min(step_sizes[move] * growth, _MAX_STEP_SIZE)
        else:
            momenta[move] = -momenta[move]
            step_sizes[move] = max(step_sizes[move] * decay, _MIN_STEP_SIZE)
    return loss


@jit_inner
def _create_layer(
    precisions: np.ndarray, columns: int, loss_pass: int, adaptation: float
) -> _Layer:
    directions = np.empty((len(precisions), GROUP_SIZE), np.float32)
    is_active = np.ones(len(precisions), np.bool_)
    is_sparse = np.zeros(len(precisions), np.bool_)
    return _Layer(precisions, directions, is_active, is_sparse, columns, loss_pass, adaptation)


@jit_inner
def _find_bounded_weights(context: McmcContext, count: int) -> np.ndarray:
    """Return whether each of the `count` weights has a finite bound."""
    is_bounded, bounds = np.zeros(count, np.bool_), view_float64(context.bounds, (2, count))
    for index in range(count if context.bounds else 0):
        is_bounded[index] = bounds[0, index] > -np.inf or bounds[1, index] < np.inf
    return is_bounded


@jit_inner
def _precondition_layer(
    context: McmcContext,
    layer: _Layer,
    sources: int,
    curvature: float,
    sample_rows: int,
    is_bounded: np.ndarray,
) -> None:
    """Compute the directions of `layer`, whose input columns are at `sources`.

    `is_bounded` starts at its first unit. All its units must have bounds on the same inputs.
    """
    precisions, directions, _, is_sparse, columns, _, _ = layer
    find_directions(
        context.cache,
        sources,
        curvature,
        precisions,
        sample_rows,
        is_bounded,
        is_sparse,
        directions,
        columns,
    )


@jit_inner
def _compute_move_rates(layer: _Layer, total: float) -> np.ndarray:
    """Return the fraction of sweeps in which each input moves.

    The fractions sum to `total`, before those of sparse inputs are raised.
    """
    precisions = layer.precisions
    rates, priorities = np.ones(len(precisions)), np.empty(len(precisions))
    for source in range(len(rates)):
        priorities[source] = 1 / np.sqrt(np.sqrt(precisions[source]))
    factor = 0.0
    for _ in range(8 if total < len(rates) else 0):  # redistributes the excess over 1
        remaining, priority_sum = total - 1, 0.0
        for source in range(1, len(rates)):
            if factor * priorities[source] < 1:
                priority_sum += priorities[source]
            else:
                remaining -= 1
        factor = remaining / priority_sum
        for source in range(1, len(rates)):
            rates[source] = min(1.0, factor * priorities[source])
    for source in range(len(rates)):
        if layer.is_sparse[source]:
            rates[source] = min(1.0, SPARSE_RATE_FACTOR * rates[source])
    return rates


@jit_inner
def _select_active_inputs(is_active: np.ndarray, move_rates: np.ndarray, sweep: int) -> None:
    for source in range(len(is_active)):
        phase = sweep * move_rates[source] + source * GOLDEN_RATIO
        is_active[source] = int(phase + move_rates[source]) > int(phase)


@jit_inner
def _estimate_curvatures(
    context: McmcContext, noise: np.ndarray, output: np.ndarray
) -> tuple[float, float]:
    """Return the summed loss's curvature in a hidden unit's pre-activation, and in an output."""
    in_unit = in_output = 0.0
    for index in range(len(output)):
        in_output += noise[CURVATURE, index] / len(output)
        for source in range(1, output.shape[1]):
            in_unit += noise[CURVATURE, index] * output[index, source] * output[index, source]
    in_unit *= context.mean_squared_gradient / max(1, output.shape[1] - 1)
    scale = context.inverse_temperature * context.total_weight
    return scale * in_unit, scale * in_output
