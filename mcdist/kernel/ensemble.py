"""The forward pass of an ensemble of equally shaped networks, compiled once for all shapes."""

import numpy as np

from mcdist.kernel.columns import LANES, compute_layer, view_float32
from mcdist.kernel.compiling import jit_entry, jit_inner
from mcdist.kernel.elementary import exp, log
from mcdist.kernel.lanes import Lanes, Memory, Variable, emit_loop
from mcdist.kernel.pointers import allocate_aligned, call_address, define_intrinsic

# What is averaged over the members: outputs, square roots of probabilities, or probabilities.
POOL_OUTPUTS, POOL_ROOTS, POOL_PROBABILITIES = range(3)
_INPUT_PADDING = 16  # floats after each input column, so that columns use all cache sets


@define_intrinsic
def add_probabilities(
    totals: Lanes, scores: Lanes, class_count: Lanes, row_count: Lanes, pooling: Lanes
) -> None:
    builder = row_count.builder
    for block in emit_loop(builder, row_count // LANES):
        block_scores = Memory.from_address(scores) + block * LANES
        sums = Memory.from_address(totals) + block * LANES
        max_score = Variable(block_scores.load(0, LANES))
        for index in emit_loop(builder, class_count):
            max_score.set(max_score.get().clamp_min(block_scores.load(row_count * index, LANES)))
        total = Variable(max_score.get().coerce(0.0))
        for index in emit_loop(builder, class_count):
            power = exp(block_scores.load(row_count * index, LANES) - max_score.get())
            block_scores.store(row_count * index, power)
            total.set(total.get() + power)
        for index in emit_loop(builder, class_count):
            probability = block_scores.load(row_count * index, LANES) / total.get()
            probability = probability.sqrt().where(pooling.equals(POOL_ROOTS), probability)
            sums.store(row_count * index, sums.load(row_count * index, LANES) + probability)


@define_intrinsic
def compute_log_means(totals: Lanes, count: Lanes, member_count: Lanes, pooling: Lanes) -> None:
    for block in emit_loop(count.builder, count // LANES):
        block_totals = Memory.from_address(totals) + block * LANES
        total = block_totals.load(0, LANES)
        factor = total.coerce(-2.0).where(pooling.equals(POOL_ROOTS), -1.0)
        inverse_mean = total.coerce(member_count.cast("sitofp", total.kind)) / total
        block_totals.store(0, log(inverse_mean) * factor)


@jit_inner
def _run_member(
    weights: int,
    sizes: np.ndarray,
    activation: int,
    context: int,
    activations: int,
    out: int,
    row_count: int,
) -> None:
    """Write one member's outputs to `out`.

    `activations` holds the padded input columns, and then space for every hidden unit's column.
    """
    last, stride = len(sizes) - 1, row_count + _INPUT_PADDING
    for depth in range(1, last + 1):
        input_count, unit_count = sizes[depth - 1], sizes[depth]
        sums = out if depth == last else activations + 4 * input_count * stride
        compute_layer(
            sums,
            unit_count,
            weights,
            input_count + 1,
            activations,
            input_count,
            stride,
            row_count,
        )
        if depth < last:
            call_address(activation, (context, sums, unit_count * row_count))
        weights += 4 * unit_count * (input_count + 1)
        activations, stride = sums, row_count


@jit_inner
def _sort_rows(leaves: np.ndarray, row_count: int) -> np.ndarray:
    """Return the row indices ordered by `leaves`, which may be empty, with a counting sort."""
    order, leaf_count = np.empty(row_count, np.uint32), 1
    for leaf in leaves:
        leaf_count = max(leaf_count, leaf + 1)
    starts = np.zeros(leaf_count + 1, np.int64)
    for leaf in leaves:
        starts[leaf + 1] += 1
    for leaf in range(leaf_count):
        starts[leaf + 1] += starts[leaf]
    for row in range(row_count):
        leaf = leaves[row] if len(leaves) else 0
        order[starts[leaf]] = row
        starts[leaf] += 1
    return order


@jit_entry("void(i8, i8, i8, i8[::1], i8, i8, i8, f4[:, :], i8[::1], i8, i8, f4[:, ::1])")
def run_ensemble_kernel(
    weights: int,
    member_count: int,
    weight_count: int,
    sizes: np.ndarray,
    activation: int,
    context: int,
    pooling: int,
    table: np.ndarray,
    leaves: np.ndarray,
    scratch: int,
    chunk_rows: int,
    results: np.ndarray,
) -> None:
    """Write the pooled outputs for the rows of `table` to `results`, `chunk_rows` at a time.

    `scratch` is the address of `allocate_scratch(sizes, chunk_rows)`. Unless `leaves` is empty,
    `weights` holds several ensembles, and `leaves` the index of each row's.
    """
    feature_count, output_count, pools_probabilities = sizes[0], sizes[-1], pooling != POOL_OUTPUTS
    implied = int(pools_probabilities and output_count == 1)  # the first of two classes scores 0
    size = (output_count + implied) * chunk_rows
    totals, scores = view_float32(scratch, size), view_float32(scratch + 4 * size, size)
    activations = view_float32(scratch + 8 * size, (feature_count, chunk_rows + _INPUT_PADDING))
    order, end = _sort_rows(leaves, len(results)), 0
    while end < len(results):
        start, end = end, min(end + chunk_rows, len(results))
        leaf = leaves[order[start]] if len(leaves) else 0
        while len(leaves) and leaves[order[end - 1]] != leaf:
            end -= 1
        rows, count = order[start:end], end - start
        for feature in range(feature_count):
            column, inputs = table[:, feature], activations[feature]
            if len(leaves):
                for row in range(count):
                    inputs[row] = column[rows[row]]
            else:  # without the indirection, the copy is vectorised
                column = column[start:end]
                for row in range(count):
                    inputs[row] = column[row]
            for row in range(count, chunk_rows):
                inputs[row] = inputs[count - 1]
        for index in range(size):
            totals[index] = -0.0  # the additive identity that preserves every bit
        for member in range(member_count):
            member_weights = weights + 4 * weight_count * (leaf * member_count + member)
            out = scores.ctypes.data + 4 * implied * chunk_rows
            _run_member(
                member_weights, sizes, activation, context, activations.ctypes.data, out, chunk_rows
            )
            if pools_probabilities:
                for index in range(implied * chunk_rows):
                    scores[index] = 0.0
                add_probabilities(
                    scratch, scores.ctypes.data, output_count + implied, chunk_rows, pooling
                )
            else:
                for index in range(size):
                    totals[index] += scores[index]
        if pools_probabilities:
            compute_log_means(scratch, size, member_count, pooling)
        for row in range(count):
            for output in range(output_count):
                total = totals[output * chunk_rows + row]
                if implied:
                    total = totals[chunk_rows + row] - total
                elif not pools_probabilities:
                    total /= np.float32(member_count)
                results[rows[row], output] = total


def count_scratch_columns(sizes: tuple[int, ...]) -> int:
    return sum(sizes[:-1]) + 2 * (sizes[-1] + 1)


def allocate_scratch(sizes: tuple[int, ...], chunk_rows: int) -> np.ndarray:
    return allocate_aligned(count_scratch_columns(sizes) * chunk_rows + sizes[0] * _INPUT_PADDING)
