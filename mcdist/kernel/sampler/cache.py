"""Each row's pre-activations, activations and outputs, cached so that a move is one pass.

The network has at most one hidden layer. Its weights are two matrices, each with the biases in
its first column: hidden (units, features + 1) and output (outputs, units + 1). Without hidden
units, the activations are the inputs. A sweep calls `refresh_cache`, and then these two sequences
any number of times, in any order:

    open_unit; evaluate_move and perhaps undo_move, many times; close_unit
    begin_outputs; then for each output in order: open_output, the moves, close_output

Rounding errors accumulate in the cache until the next `refresh_cache`. The parameter `address`
is that of the cache's record, and columns are passed as addresses too.
"""

from typing import Any

import numba
import numpy as np

from mcdist.kernel.columns import (
    LANES,
    add_products,
    allocate_columns,
    compute_stride,
    view_float32,
)
from mcdist.kernel.compiling import jit_inline, jit_inner
from mcdist.kernel.elementary import softplus
from mcdist.kernel.lanes import F32, F64, Lanes, Memory, Variable, emit_loop
from mcdist.kernel.pointers import call_address, define_intrinsic, to_pointer
from mcdist.kernel.sampler.proposal_loss import CACHE_RECORD, Loss

_LOG_ZERO = -1e30  # the log of an empty sum
_STEP_OFFSET = 8 * (CACHE_RECORD.names or ()).index("step")


class ActivationCache:
    """The buffers of `CACHE_RECORD` for one batch of rows. It is not thread-safe."""

    def __init__(self, rows: int, features: int, units: int, outputs: int, loss: Loss) -> None:
        self._record = np.zeros(1, CACHE_RECORD)
        self.address = self._record.ctypes.data
        self.row_count, self.stride = rows, compute_stride(rows)
        self.arrays: dict[str, np.ndarray] = {}
        self.set_fields(
            inputs=allocate_columns(features + 1, self.stride),
            preactivations=allocate_columns(units, self.stride),
            activations=allocate_columns(units + 1, self.stride),
            scores=allocate_columns(outputs, self.stride),
            offsets=allocate_columns(outputs, self.stride),
            weights=allocate_columns(1, self.stride),
            labels=allocate_columns(1, self.stride),
            signs=allocate_columns(1, self.stride),
            scratch=allocate_columns(3, self.stride),
            suffix_sums=allocate_columns(
                outputs if loss.kind in ("multiclass", "custom") else 0, self.stride
            ),
            outgoing_weights=np.zeros(outputs, np.float32),
            noise_rates=np.ones(outputs, np.float32),
            factors=np.zeros(max(units, outputs) * (max(features, units) + 1), np.float32),
        )
        self.set_fields(features=features, units=units, outputs=outputs, max_row_loss=np.inf)
        self.set_fields(rows=rows, padded_rows=-(-rows // LANES) * LANES, stride=self.stride)
        self.set_fields(is_multiclass=loss.kind == "multiclass")
        self.arrays["inputs"][0, :rows] = self.arrays["activations"][0, :rows] = 1
        if not units:
            self.set_fields(activations=self.arrays["inputs"])

    def get_workspace(self, name: str, column_count: int) -> np.ndarray:
        """Return a sweep's own columns, which are zeros on the first call with this `name`."""
        if name not in self.arrays:
            self.arrays[name] = allocate_columns(column_count, self.stride)
        return self.arrays[name]

    def set_fields(self, **fields: Any) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self.arrays[name], value = value, value.ctypes.data
            self._record[name] = value

    def set_targets(self, columns: list[np.ndarray]) -> None:
        """Store the `columns` of a pointwise loss, each of shape (outputs, rows)."""
        if columns:
            self.set_fields(targets=allocate_columns(sum(map(len, columns)), self.stride))
            self.arrays["targets"][:, : self.row_count] = np.vstack(columns)

    def set_weights(self, weights: np.ndarray) -> None:
        self.arrays["weights"][0, : self.row_count] = weights
        if (weights == 1).all():
            self.set_fields(unweighted_rows=self.row_count // LANES * LANES)


@jit_inline
def view_cache(address: int) -> Any:
    return numba.carray(to_pointer(address), 1, CACHE_RECORD)[0]


@jit_inline
def get_column(address: int, columns: int, index: int) -> int:
    return columns + 4 * view_cache(address).stride * index


@jit_inner
def copy_floats(out: int, source: int, count: int) -> None:
    """Copy `count` floats from `source` to `out`, or write zeros if `source` is 0."""
    target = view_float32(out, count)
    if source:
        values = view_float32(source, count)
        for index in range(count):
            target[index] = values[index]
    else:
        for index in range(count):
            target[index] = 0.0


@jit_inner
def add_weighted_columns(address: int, out: int, weights: np.ndarray, sources: int) -> None:
    """Add `weights` @ the columns at `sources` to the columns at `out`."""
    cache, (count, terms) = view_cache(address), weights.shape
    buffer = view_float32(cache.factors, weights.shape)
    for index in range(count):
        for term in range(terms):
            buffer[index, term] = weights[index, term]
    add_products(out, count, cache.factors, terms, sources, terms, cache.stride, cache.padded_rows)


@jit_inner
def _activate_unit(address: int, unit: int) -> None:
    cache = view_cache(address)
    activation = get_column(address, cache.activations, unit + 1)
    copy_floats(activation, get_column(address, cache.preactivations, unit), cache.padded_rows)
    call_address(cache.activation, (cache.scoring_context, activation, cache.padded_rows))


@jit_inner
def refresh_cache(address: int, hidden: np.ndarray, output: np.ndarray) -> None:
    """Recompute the cache from the weight matrices `hidden` and `output`."""
    cache = view_cache(address)
    copy_floats(cache.preactivations, 0, cache.units * cache.stride)
    add_weighted_columns(address, cache.preactivations, hidden, cache.inputs)
    for unit in range(cache.units):
        _activate_unit(address, unit)
    copy_floats(cache.scores, cache.offsets, cache.outputs * cache.stride)
    add_weighted_columns(address, cache.scores, output, cache.activations)


@jit_inline
def evaluate_move(
    address: int, loss_pass: int, preactivations: int, column: int, step: float
) -> float:
    """Add `step` * `column` to `preactivations`, and return the sum that `loss_pass` computes."""
    view_cache(address).step = step
    return call_address(loss_pass, (address, preactivations, column))


@define_intrinsic
def _undo_move(preactivations: Lanes, column: Lanes, step: Lanes, rows: Lanes) -> None:
    factor = -Memory.from_address(step, F64).load(0).cast("fptrunc", F32)
    for block in emit_loop(rows.builder, rows // LANES):
        target, source = (
            Memory.from_address(base) + block * LANES for base in (preactivations, column)
        )
        target.store(0, source.load(0, LANES).fma(factor, target.load(0, LANES)))


@jit_inline
def undo_move(address: int, preactivations: int, column: int) -> None:
    """Revert the last `evaluate_move`, which was along `column`."""
    _undo_move(preactivations, column, address + _STEP_OFFSET, view_cache(address).padded_rows)


@jit_inner
def _add_activation(address: int, unit: int, outgoing_weights: np.ndarray, sign: float) -> None:
    cache = view_cache(address)
    buffer = view_float32(cache.outgoing_weights, cache.outputs)
    for output in range(cache.outputs):
        buffer[output] = sign * outgoing_weights[output]
    activation, rows = get_column(address, cache.activations, unit + 1), cache.padded_rows
    add_products(
        cache.scores, cache.outputs, cache.outgoing_weights, 1, activation, 1, cache.stride, rows
    )


@define_intrinsic
def _gather_true_class(
    out: Lanes, labels: Lanes, scores: Lanes, weights: Lanes, count: Lanes, stride: Lanes
) -> None:
    """Write two columns to `out`: the entries of `scores` and of `weights` for each row's class."""
    for block in emit_loop(out.builder, stride // LANES):
        row = block * LANES
        label = Memory.from_address(labels).load(row, LANES)
        true_score, true_weight = Variable(label.coerce(0.0)), Variable(label.coerce(0.0))
        for output in emit_loop(out.builder, count):
            assert isinstance(output, Lanes)
            is_true_class = label.equals(output.cast("sitofp", F32))
            score = Memory.from_address(scores).load(stride * output + row, LANES)
            true_score.set(score.where(is_true_class, true_score.get()))
            weight = label.coerce(Memory.from_address(weights).load(output))
            true_weight.set(weight.where(is_true_class, true_weight.get()))
        Memory.from_address(out).store(row, true_score.get())
        Memory.from_address(out).store(stride + row, true_weight.get())


@jit_inner
def open_unit(address: int, unit: int, outgoing_weights: np.ndarray) -> int:
    """Subtract `unit` from the scores, and return the column of its pre-activations."""
    cache = view_cache(address)
    _add_activation(address, unit, outgoing_weights, -1.0)
    weights, outputs = cache.outgoing_weights, cache.outputs
    for output in range(outputs):
        view_float32(weights, outputs)[output] = outgoing_weights[output]
    if cache.is_multiclass:
        _gather_true_class(
            cache.scratch, cache.labels, cache.scores, weights, outputs, cache.stride
        )
    return get_column(address, cache.preactivations, unit)


@jit_inner
def close_unit(address: int, unit: int, outgoing_weights: np.ndarray) -> None:
    _activate_unit(address, unit)
    _add_activation(address, unit, outgoing_weights, 1.0)


@jit_inner
def compute_class_loss(address: int) -> float:
    """Return the summed log loss. No unit or output may be open."""
    cache = view_cache(address)
    if not cache.is_multiclass:
        return evaluate_move(address, cache.output_pass, cache.scores, cache.inputs, 0.0)
    view_float32(cache.outgoing_weights, cache.outputs)[:] = 0.0
    _gather_true_class(
        cache.scratch,
        cache.labels,
        cache.scores,
        cache.outgoing_weights,
        cache.outputs,
        cache.stride,
    )
    return evaluate_move(address, cache.unit_pass, cache.inputs, cache.inputs, 0.0)


# For the moves of one class's output, the other classes act as a single second class. Its score is
# their log-sum-exp, which is combined from a prefix sum and a suffix sum.


@define_intrinsic
def _add_in_log_space(out: Lanes, first: Lanes, second: Lanes, rows: Lanes) -> None:
    for block in emit_loop(out.builder, rows // LANES):
        a, b = (Memory.from_address(base).load(block * LANES, LANES) for base in (first, second))
        Memory.from_address(out).store(block * LANES, a.clamp_min(b) + softplus(-abs(a - b)))


@jit_inner
def begin_outputs(address: int, first: int) -> None:
    """Prepare to open the outputs in order, from the index `first`."""
    cache = view_cache(address)
    if not cache.is_multiclass:
        return
    rows, prefix_sum = cache.padded_rows, cache.scratch
    view_float32(prefix_sum, rows)[:] = _LOG_ZERO
    for output in range(first):
        _add_in_log_space(prefix_sum, prefix_sum, get_column(address, cache.scores, output), rows)
    view_float32(get_column(address, cache.suffix_sums, cache.outputs - 1), rows)[:] = _LOG_ZERO
    for output in range(cache.outputs - 1, first, -1):
        later = get_column(address, cache.suffix_sums, output)
        score = get_column(address, cache.scores, output)
        _add_in_log_space(get_column(address, cache.suffix_sums, output - 1), later, score, rows)


@jit_inner
def open_output(address: int, output: int) -> int:
    """Return the column of `output`'s scores. A multiclass loss then omits a constant."""
    cache = view_cache(address)
    preactivations, rows = get_column(address, cache.scores, output), cache.padded_rows
    if cache.is_multiclass:
        suffix_sum = get_column(address, cache.suffix_sums, output)
        _add_in_log_space(suffix_sum, suffix_sum, cache.scratch, rows)
        scores, others = view_float32(preactivations, rows), view_float32(suffix_sum, rows)
        labels, signs = view_float32(cache.labels, rows), view_float32(cache.signs, rows)
        for row in range(rows):
            scores[row] -= others[row]
        for row in range(rows):
            signs[row] = -1.0 if labels[row] == np.float32(output) else 1.0
    return preactivations


@jit_inner
def close_output(address: int, output: int) -> None:
    cache = view_cache(address)
    if cache.is_multiclass:
        preactivations, rows = get_column(address, cache.scores, output), cache.padded_rows
        scores = view_float32(preactivations, rows)
        others = view_float32(get_column(address, cache.suffix_sums, output), rows)
        for row in range(rows):
            scores[row] += others[row]
        _add_in_log_space(cache.scratch, cache.scratch, preactivations, rows)
