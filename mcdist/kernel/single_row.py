"""An ensemble's forward pass for one row, with members in the SIMD lanes in place of rows.

Every operation and its order are those of `kernel.ensemble`, so the results are equal.
"""

import numpy as np

from mcdist.kernel.columns import LANES
from mcdist.kernel.compiling import jit_entry, jit_inner
from mcdist.kernel.ensemble import POOL_OUTPUTS, add_probabilities, compute_log_means
from mcdist.kernel.lanes import Lanes, Memory, emit_loop
from mcdist.kernel.pointers import call_address, define_intrinsic
from mcdist.kernel.routing import find_leaf

MEMBER_LANES = 8


@define_intrinsic
def _add_term(
    sums: Lanes, weights: Lanes, source: Lanes, unit_count: Lanes, is_shared: Lanes
) -> None:
    """Add `weights` * `source` to each unit's `sums`. A shared `source` is one float."""
    address = Memory.from_address(source)
    shared = address.load(0).broadcast(MEMBER_LANES)
    factor = shared.where(is_shared.equals(1), address.load(0, MEMBER_LANES))
    for unit in emit_loop(sums.builder, unit_count):
        totals = Memory.from_address(sums) + unit * MEMBER_LANES
        weight = Memory.from_address(weights).load(unit * MEMBER_LANES, MEMBER_LANES)
        totals.store(0, factor.fma(weight, totals.load(0, MEMBER_LANES)))


@jit_inner
def _run_members(
    weights: np.ndarray, sizes: np.ndarray, activation: int, layers: np.ndarray
) -> None:
    """Fill each row of `layers` from the previous one. The first holds the row's features."""
    start = 0
    for depth in range(1, len(sizes)):
        input_count, size = sizes[depth - 1], sizes[depth] * MEMBER_LANES
        sources, sums, is_first = layers[depth - 1], layers[depth], int(depth == 1)
        biases = weights[start + input_count * size :]
        for index in range(size):
            sums[index] = biases[index]
        for term in range(input_count):
            offset = term if is_first else term * MEMBER_LANES
            if not is_first or sources[offset] != 0:  # most indicators are 0
                factors = weights.ctypes.data + 4 * (start + term * size)
                source = sources.ctypes.data + 4 * offset
                _add_term(sums.ctypes.data, factors, source, sizes[depth], is_first)
        if depth < len(sizes) - 1:
            call_address(activation, (0, sums.ctypes.data, -(-size // LANES) * LANES))
        start += (input_count + 1) * size


@jit_entry("f4[:, ::1](f4[:, :], f4[:, :, ::1], i8, i8[::1], i8, i8, i8[::1], f4[::1], i8[:, ::1])")
def pool_single_row(
    inputs: np.ndarray,
    weights: np.ndarray,
    member_count: int,
    sizes: np.ndarray,
    activation: int,
    pooling: int,
    features: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
) -> np.ndarray:
    """Return the pooled (1, outputs) for the (1, features) `inputs`.

    `weights` is (leaves, blocks of members, weights * MEMBER_LANES), ordered by layer, input, unit
    and member. The last three arrays are a tree's, or empty if there is only one leaf.
    """
    leaf = find_leaf(inputs[0], features, thresholds, children) if len(features) else 0
    output_count, pools_probabilities = sizes[-1], pooling != POOL_OUTPUTS
    implied = int(pools_probabilities and output_count == 1)  # the first of two classes scores 0
    width, score_count = sizes[0], output_count + implied
    for size in sizes[1:]:
        width = max(width, size * MEMBER_LANES)
    layers = np.zeros((len(sizes), width + LANES), np.float32)
    for feature in range(sizes[0]):
        layers[0, feature] = inputs[0, feature]
    lane_count = -(-member_count // LANES) * LANES
    # One allocation, since Numba frees an array after its last use, even if its address is in use.
    tables = np.zeros((2, score_count, lane_count), np.float32)
    scores, terms = tables[0], tables[int(pools_probabilities)]
    for block in range(weights.shape[1]):
        _run_members(weights[leaf, block], sizes, activation, layers)
        for output in range(output_count):
            for lane in range(MEMBER_LANES):
                score = layers[-1, output * MEMBER_LANES + lane]
                scores[implied + output, block * MEMBER_LANES + lane] = score
    if pools_probabilities:
        add_probabilities(terms.ctypes.data, scores.ctypes.data, score_count, lane_count, pooling)
    totals = np.zeros(-(-score_count // LANES) * LANES, np.float32)
    for index in range(score_count):
        total = np.float32(-0.0)
        for member in range(member_count):
            total += terms[index, member]
        totals[index] = total if pools_probabilities else total / np.float32(member_count)
    if pools_probabilities:
        compute_log_means(totals.ctypes.data, len(totals), member_count, pooling)
    results = np.empty((1, output_count), np.float32)
    for output in range(output_count):
        results[0, output] = totals[1] - totals[0] if implied else totals[output]
    return results
