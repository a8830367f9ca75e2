"""Costs that do not decompose over rows. Each has the signature `MEASURE_SIGNATURE`."""

import operator
from typing import Any

import numpy as np

from mcdist.kernel.columns import view_float32, view_float64
from mcdist.kernel.compiling import jit_inline
from mcdist.kernel.context import BLOCK_ROWS
from mcdist.kernel.lanes import F32, F64, I32, Lanes, Memory, Variable, emit_loop
from mcdist.kernel.pointers import define_intrinsic
from mcdist.kernel.scorer import view_context
from mcdist.model.buckets import (
    BucketScratch,
    fill_buckets,
    has_only_ties,
    partition_rows,
    view_bits,
    view_scratch,
)

_WIDTH = 8  # the same on every processor, since it sets the order of sums
_MAX_PAIRS_PER_ROW = 32  # up to this, comparing all pairs is faster than more bucketing
_NO_PAIRS = -1.0


@jit_inline
def _view_arrays(
    context_address: int, address: int, column_count: int, first: int, last: int
) -> Any:
    """Return the values of all rows, and the first target and weight of rows `first` to `last`."""
    context = view_context(context_address)
    values = view_float32(address, (context.value_count, context.padded_rows))
    truth = view_float64(context.truth, (column_count + 1, context.rows))
    return values, truth[0, first:last], truth[column_count, first:last]


@jit_inline
def _select_median(values: np.ndarray, weights: np.ndarray, scratch: BucketScratch) -> float:
    """Return the weighted median of `values`, by repeatedly bucketing the middle bucket."""
    remaining, remaining_weights, totals = values, weights, scratch.totals
    half = below = 0.0
    while True:
        bucket_count = fill_buckets(remaining, remaining_weights, scratch)
        if not bucket_count:
            return np.nan
        for cell in range(0 if half else 2 * bucket_count):
            half += totals[cell] / 2
        cell = 1  # comparisons with `half` have a tolerance, so that rounding hides no tie
        while below + totals[cell] < half * (1 - 1e-12) and cell < 2 * bucket_count - 1:
            below, cell = below + totals[cell], cell + 2
        if bucket_count == 1:
            break
        count = np.uint64(0)
        for row in range(len(remaining)):
            value, weight = remaining[row], remaining_weights[row]
            scratch.values[0, count], scratch.weights[0, count] = value, weight
            count += np.uint64(scratch.cells[row] == cell)
        remaining, remaining_weights = scratch.values[0, :count], scratch.weights[0, :count]
    if below + totals[1] > half * (1 + 1e-12):
        return remaining[0]
    # The weight splits evenly, so average with the next value. The errors' bits are ordered.
    bits, lower, upper = view_bits(values), view_bits(remaining)[0], np.int32(2**31 - 1)
    for row in range(len(values)):
        is_above = (bits[row] > lower) & (weights[row] > 0)
        upper = min(upper, np.int32(bits[row] | (np.int32(is_above) - 1) & 0x7FFFFFFF))
    return (np.float64(remaining[0]) + np.int32(upper).view(np.float32)) / 2


def compute_median_error(
    context_address: int, address: int, first: int, last: int, limit: int
) -> float:
    """Return the weighted median of each output's absolute errors, averaged over the outputs."""
    context = view_context(context_address)
    errors, _, weights = _view_arrays(context_address, address, context.value_count, first, last)
    scratch, total = view_scratch(context.scratch, context.rows), 0.0
    for output in range(context.value_count):
        total += _select_median(errors[output, first:last], weights, scratch)
    return total / context.value_count / view_float64(context.constants, 1)[0]


@define_intrinsic
def _compare_pairs(
    out: Lanes, scores: Lanes, signed_weights: Lanes, negatives: Lanes, row_count: Lanes
) -> None:
    """Write the weight of discordant pairs to `out`. The first `negatives` rows are negative."""
    values, weights = Memory.from_address(scores), Memory.from_address(signed_weights, F64)
    discordant = Variable(weights.load(0, _WIDTH).coerce(0.0))
    for strip in emit_loop(out.builder, (negatives + (_WIDTH - 1)) // _WIDTH):
        negative = values.load(strip * _WIDTH, _WIDTH)
        exceeded, tied = Variable(negative.coerce(0.0)), Variable(negative.coerce(0.0))
        for row in emit_loop(out.builder, row_count - negatives):
            positive = values.load(negatives + row)
            weight = negative.coerce(weights.load(negatives + row).cast("fptrunc", F32))
            exceeded.set(exceeded.get() + weight.where(negative > positive, 0.0))
            tied.set(tied.get() + weight.where(negative.equals(positive), 0.0))
        pairs = tied.get().fma(0.5, exceeded.get()).cast("fpext", F64)
        pairs *= weights.load(strip * _WIDTH, _WIDTH)
        remaining = (negatives - strip * _WIDTH).cast("trunc", I32).broadcast(_WIDTH)
        is_negative = remaining > Lanes(out.builder, remaining.value.type(list(range(_WIDTH))))
        discordant.set(discordant.get() - pairs.where(is_negative, 0.0))
    Memory.from_address(out, F64).store(0, discordant.get().reduce(operator.add))


@jit_inline
def _compute_discordant_fraction(scratch: BucketScratch, row_count: int, limit: float) -> float:
    """Return the weighted fraction of discordant pairs, or stop once it exceeds `limit`.

    Pairs in different buckets are counted from the buckets' totals, and the others bucket by
    bucket.
    """
    values, weights, _, totals, ends, pending = scratch
    pending[0, 0], pending[0, 1], pending[0, 2] = 0, 0, row_count
    depth, discordant, pairs = 1, 0.0, 0.0
    while depth:
        depth -= 1
        side, start, end = (pending[depth, 0], pending[depth, 1], pending[depth, 2])
        bucket_count = fill_buckets(values[side, start:end], weights[side, start:end], scratch)
        if not bucket_count:
            return np.nan
        positives = negatives = within = 0.0
        occupied = 0
        for bucket in range(bucket_count):
            negative, positive = totals[2 * bucket], totals[2 * bucket + 1]
            discordant, within = discordant + negative * positives, within + negative * positive
            negatives, positives = negatives + negative, positives + positive
            occupied += negative + positive > 0
        pairs = pairs or positives * negatives
        if not pairs:
            return _NO_PAIRS
        if discordant > limit * pairs:
            break
        is_sparse = 3 * occupied < bucket_count
        if bucket_count == 1 or (is_sparse and has_only_ties(values[side, start:end], scratch)):
            discordant += within / 2
            continue
        partition_rows(side, start, end, bucket_count, scratch)
        for bucket in range(bucket_count):
            middle, end = np.int64(ends[2 * bucket]), np.int64(ends[2 * bucket + 1])
            if (middle - start) * (end - middle) > _MAX_PAIRS_PER_ROW * (end - start):
                pending[depth, 0], pending[depth, 1], pending[depth, 2] = (1 - side, start, end)
                depth += 1
            elif start < middle < end:
                scores = values[1 - side, start:].ctypes.data
                signed = weights[1 - side, start:].ctypes.data
                _compare_pairs(totals.ctypes.data, scores, signed, middle - start, end - start)
                discordant += totals[0]
            start = end
    return discordant / pairs


def compute_auc_loss(
    context_address: int, address: int, first: int, last: int, limit: int
) -> float:
    """Return 1 - AUC, averaged one-versus-rest if there are more than two classes."""
    context = view_context(context_address)
    scores, labels, weights = _view_arrays(context_address, address, 1, first, last)
    scratch = view_scratch(context.scratch, context.rows)
    max_total = view_float64(limit, 1)[0] * context.value_count
    total, class_count = 0.0, 0
    for output in range(context.value_count):
        class_scores, label = scores[output, first:last], output + (context.value_count == 1)
        for row in range(len(class_scores)):
            scratch.values[0, row] = class_scores[row] + np.float32(0)  # -0 ties with 0
            scratch.weights[0, row] = weights[row] if labels[row] == label else -weights[row]
        fraction = _compute_discordant_fraction(scratch, len(class_scores), max_total - total)
        if fraction != _NO_PAIRS:
            total, class_count = total + fraction, class_count + 1
    return total / class_count if class_count else 0.5


@define_intrinsic
def _sum_returns(
    out: Lanes, positions: Lanes, targets: Lanes, block_count: Lanes, fee: Lanes
) -> None:
    """Write the sums of weight, weight * net return and weight * net return² to `out`."""
    charge = Memory.from_address(fee, F64).load(0).broadcast(_WIDTH)
    sums = [Variable(charge.coerce(0.0)) for _ in range(3)]
    charge = charge.cast("fptrunc", F32)
    carried = Variable(charge.coerce(0.0))
    for block in emit_loop(out.builder, block_count):
        block_targets = Memory.from_address(targets) + block * (2 * BLOCK_ROWS)
        for index in range(0, BLOCK_ROWS, _WIDTH):
            position = Memory.from_address(positions).load(block * BLOCK_ROWS + index, _WIDTH)
            previous = carried.get().shuffle(list(range(_WIDTH - 1, 2 * _WIDTH - 1)), position)
            carried.set(position)
            gross_return = position * block_targets.load(index, _WIDTH)
            net_return = abs(position - previous).fma(-charge, gross_return).cast("fpext", F64)
            weight = block_targets.load(BLOCK_ROWS + index, _WIDTH).cast("fpext", F64)
            sums[0].set(sums[0].get() + weight)
            sums[1].set(weight.fma(net_return, sums[1].get()))
            sums[2].set((weight * net_return).fma(net_return, sums[2].get()))
    for index, total in enumerate(sums):
        Memory.from_address(out, F64).store(index, total.get().reduce(operator.add))


@jit_inline
def _compute_overlapping_sharpe_loss(
    positions: np.ndarray, blocks: np.ndarray, fee: float, horizon: int
) -> float:
    """Return the loss for returns that span `horizon` rows, as `costs.trading` defines it."""
    total_weight = return_sum = return_squares = position_squares = exposure_squares = 0.0
    exposure = horizon * np.float64(positions[0])
    for row in range(len(positions)):
        position, earlier = np.float64(positions[row]), np.float64(positions[max(row - horizon, 0)])
        trade = abs(position - earlier) if row >= horizon else abs(position)
        net_return = position * blocks[row // BLOCK_ROWS, 0, row % BLOCK_ROWS] - fee * trade
        weight = np.float64(blocks[row // BLOCK_ROWS, 1, row % BLOCK_ROWS])
        exposure += position - earlier
        total_weight += weight
        return_sum += weight * net_return
        return_squares += weight * net_return * net_return
        position_squares += weight * position * position
        exposure_squares += weight * exposure * exposure
    mean = return_sum / total_weight
    variance = return_squares / total_weight - mean * mean
    if variance <= 1e-14 * mean * mean:
        return 0.0
    return -mean / np.sqrt(variance * exposure_squares / (horizon * position_squares))


def compute_sharpe_loss(
    context_address: int, address: int, first: int, last: int, limit: int
) -> float:
    """Return minus the mean over the standard deviation of position * return - fee * |trade|."""
    context, blocks = view_context(context_address), -((first - last) // BLOCK_ROWS)
    constants = view_float64(context.constants, 2)
    if constants[1] > 1:
        positions = view_float32(address + 4 * first, last - first)
        targets = view_float32(context.targets + 8 * first, (blocks, 2, BLOCK_ROWS))
        return _compute_overlapping_sharpe_loss(positions, targets, constants[0], int(constants[1]))
    _sum_returns(
        context.scratch, address + 4 * first, context.targets + 8 * first, blocks, context.constants
    )
    sums = view_float64(context.scratch, 3)
    mean = sums[1] / sums[0]
    variance = sums[2] / sums[0] - mean * mean
    return 0.0 if variance <= 1e-14 * mean * mean else -mean / np.sqrt(variance)
