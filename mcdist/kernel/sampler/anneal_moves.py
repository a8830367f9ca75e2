"""The moves of the weights of one unit or output: those of `mcmc`, with rounding to integers.

Weights start as real numbers within their bounds. Each is rounded once it is within a tolerance of
an integer, and the others compensate. It then takes integer steps, alone or with a partner. Biases
stay real.
"""

import math
from typing import NamedTuple

import numpy as np

from mcdist.kernel.columns import LANES, compute_dot, view_float32, view_float64
from mcdist.kernel.compiling import jit_inline, jit_inner
from mcdist.kernel.sampler.anneal_state import AnnealContext
from mcdist.kernel.sampler.batch import MOMENTA, STEP_SIZES, WEIGHTS
from mcdist.kernel.sampler.cache import evaluate_move, get_column, undo_move, view_cache
from mcdist.kernel.sampler.loss_deltas import (
    INVERSE_WIDTH,
    PARTNER_STEP,
    STEP,
    add_two_columns,
    compute_expected_loss,
)
from mcdist.kernel.variates import draw_exponential, draw_uniform

_MIN_STEP_SIZE = 1e-4
_PARTNER_CANDIDATES, _PARTNER_ROWS = 3, 4 * LANES


class OpenUnit(NamedTuple):
    """The hidden unit or the output whose weights are being moved."""

    offset: int  # of its weights in the integrator
    preactivations: int
    columns: int  # of its inputs
    scale: float  # a step of 1 adds `scale` times a column to the pre-activations
    loss_pass: int  # 0 to use the loss deltas
    loss_scale: float  # multiplies the loss in the potential energy


class Move(NamedTuple):
    """The addition of `step` * `column` + `partner_step` * `partner_column`."""

    column: int
    step: float
    partner_column: int
    partner_step: float


@jit_inline
def draw_index(generator: np.ndarray, count: int) -> int:
    return int(draw_uniform(generator) * count)


@jit_inline
def apply_move(context: AnnealContext, out: int, source: int, move: Move) -> None:
    """Write the column `source` plus `move` to the column `out`."""
    parameters, rows = view_float32(context.move, 3), view_cache(context.cache).padded_rows
    parameters[STEP], parameters[PARTNER_STEP] = move.step, move.partner_step
    add_two_columns(out, source, move.column, move.partner_column, context.move, rows)


@jit_inline
def compute_noise_width(context: AnnealContext, squared_norm: float) -> float:
    return context.noise * math.sqrt(max(squared_norm, 0.25))


@jit_inline
def compute_squared_norm(weights: np.ndarray) -> float:
    """Return the sum of the squares of `weights`, without the bias."""
    total = 0.0
    for index in range(1, len(weights)):
        total += weights[index] * weights[index]
    return total


@jit_inline
def _is_feasible(context: AnnealContext, index: int, weight: float) -> bool:
    """Return whether `weight` is within the bounds of the weight at `index` in the integrator."""
    sign = view_float64(context.weight_signs, index + 1)[index]
    return abs(weight) <= context.max_weight and sign * weight >= 0


@jit_inner
def _propose_move(context: AnnealContext, unit: OpenUnit, move: Move, squared_norm: float) -> float:
    """Return the loss after `move`, which gives the unit's weights this `squared_norm`."""
    column, step, partner_column, partner_step = move
    if not unit.loss_pass:
        parameters, rows = view_float32(context.move, 3), view_cache(context.cache).padded_rows
        parameters[STEP], parameters[PARTNER_STEP] = step, partner_step
        parameters[INVERSE_WIDTH] = 1 / compute_noise_width(context, squared_norm)
        deltas, values = context.open_loss_deltas, unit.preactivations
        return compute_expected_loss(deltas, values, column, partner_column, context.move, rows)
    if partner_step:
        apply_move(context, context.scratch, context.zeros, move)
        column, step = context.scratch, 1.0
    return evaluate_move(context.cache, unit.loss_pass, unit.preactivations, column, step)


@jit_inner
def _finish_move(context: AnnealContext, unit: OpenUnit, move: Move, is_accepted: bool) -> None:
    """A loss pass has changed the pre-activations already, whereas the loss deltas have not."""
    if unit.loss_pass and not is_accepted:
        column = context.scratch if move.partner_step else move.column
        undo_move(context.cache, unit.preactivations, column)
    elif is_accepted and not unit.loss_pass:
        apply_move(context, unit.preactivations, unit.preactivations, move)


@jit_inner
def move_weights(
    context: AnnealContext,
    integrator: np.ndarray,
    unit: OpenUnit,
    precisions: np.ndarray,
    means: np.ndarray,
    tolerance: float,
) -> float:
    """Move the bias and each weight of `unit`, and return the new loss.

    `means` have been subtracted from the unit's input columns. A weight within `tolerance` of an
    integer is rounded.
    """
    offset, count = unit.offset, len(precisions)
    weights = integrator[WEIGHTS, offset : offset + count]
    momenta, step_sizes = integrator[MOMENTA, offset:], integrator[STEP_SIZES, offset:]
    growth = 1 + context.adaptation * context.target_rejection_rate
    decay = 1 - context.adaptation * (1 - context.target_rejection_rate)
    squared_norm = compute_squared_norm(weights)
    loss = _propose_move(context, unit, Move(unit.columns, 0.0, unit.columns, 0.0), squared_norm)
    for index in range(count):
        weight, momentum = weights[index], momenta[index]
        step, to_integer = np.copysign(step_sizes[index], momentum), np.rint(weight) - weight
        is_near = index > 0 and abs(to_integer) < tolerance
        is_rounding = is_near and to_integer != 0
        if is_rounding:
            step = to_integer
        elif is_near:
            step = np.copysign(max(1.0, np.rint(step_sizes[index])), momentum)
        energy, square_change = 0.0, step * (2 * weight + step)
        proposed_norm = squared_norm + square_change if index else squared_norm
        if not index or _is_feasible(context, offset + index, weight + step) or is_rounding:
            column = get_column(context.cache, unit.columns, index)
            move = Move(column, step * unit.scale, column, 0.0)
            proposed_loss = _propose_move(context, unit, move, proposed_norm)
            energy = abs(momentum)
            if not is_rounding:
                energy -= unit.loss_scale * (proposed_loss - loss)
                energy -= 0.5 * precisions[index] * square_change
            _finish_move(context, unit, move, energy > 0)
            if energy > 0:
                loss, squared_norm = proposed_loss, proposed_norm
                weights[index] = np.rint(weight + step) if is_near else weight + step
                weights[0] -= step * means[index]
        momenta[index] = np.copysign(energy, momentum) if energy > 0 else -momentum
        step_size = max(step_sizes[index] * (growth if energy > 0 else decay), _MIN_STEP_SIZE)
        step_sizes[index] = min(step_size, context.max_weight * (1 if index else count))
    return loss


@jit_inner
def move_pairs(
    context: AnnealContext,
    generator: np.ndarray,
    weights: np.ndarray,
    unit: OpenUnit,
    precisions: np.ndarray,
    means: np.ndarray,
    loss: float,
    count: int,
) -> None:
    """Make `count` Metropolis moves that offset an integer step by one on a correlated input."""
    cache, input_count = context.cache, len(weights) - 1
    rows = min(_PARTNER_ROWS, view_cache(cache).padded_rows)
    squared_norm = compute_squared_norm(weights)
    for _ in range(count):
        choice = draw_index(generator, 2 * input_count)
        index, step = 1 + choice // 2, 2.0 * (choice % 2) - 1
        is_integer = weights[index] == np.rint(weights[index])
        if not (is_integer and _is_feasible(context, unit.offset + index, weights[index] + step)):
            continue
        column = get_column(cache, unit.columns, index)
        partner, partner_step, max_product = 0, 0.0, 0.0
        position = draw_uniform(generator)
        for _ in range(_PARTNER_CANDIDATES):
            position = position % 1 * input_count
            other = 1 + int(position)
            product = compute_dot(column, get_column(cache, unit.columns, other), rows)
            opposite = -np.copysign(1.0, product * step)
            is_better = other != index and abs(product) > max_product
            if is_better and _is_feasible(context, unit.offset + other, weights[other] + opposite):
                partner, partner_step, max_product = other, opposite, abs(product)
        if not partner:
            continue
        square_change = step * (2 * weights[index] + step)
        partner_change = partner_step * (2 * weights[partner] + partner_step)
        proposed_norm = squared_norm + square_change + partner_change
        partner_column = get_column(cache, unit.columns, partner)
        move = Move(column, step * unit.scale, partner_column, partner_step * unit.scale)
        proposed_loss = _propose_move(context, unit, move, proposed_norm)
        prior = 0.5 * (precisions[index] * square_change + precisions[partner] * partner_change)
        increase = unit.loss_scale * (proposed_loss - loss) + prior
        is_accepted = increase < context.momentum_scale * draw_exponential(generator)
        _finish_move(context, unit, move, is_accepted)
        if is_accepted:
            loss, squared_norm = proposed_loss, proposed_norm
            weights[index] += step
            weights[partner] += partner_step
            weights[0] -= step * means[index] + partner_step * means[partner]
