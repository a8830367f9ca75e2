"""Moves of the weight of a sparse input, such as a rare category's indicator, on its own rows.

Such a move changes no other row's loss. Its pass gathers the rows in which the input is not zero,
and returns the change in their loss without applying the move.
"""

from collections.abc import Callable

import numba
import numpy as np

from mcdist.kernel.columns import compile_emitter, view_float32
from mcdist.kernel.compiling import jit_inline
from mcdist.kernel.lanes import F32, F64, I32, I64, Index, Lanes, Memory, Variable, emit_loop
from mcdist.kernel.pointers import to_pointer
from mcdist.kernel.sampler.cache import ActivationCache, evaluate_move, view_cache
from mcdist.kernel.sampler.proposal_loss import Loss, ProposalEmitter

SPARSE_RATE_FACTOR = 3  # on the frequency of the moves, which mix slowly without conjugacy
_BLOCK_ENTRIES = 16


def index_sparse_inputs(cache: ActivationCache, is_sparse: np.ndarray) -> None:
    """Store the nonzero entries of the inputs that `is_sparse`, as compressed sparse columns.

    Each column is padded to whole blocks with entries of value zero.
    """
    sources = np.flatnonzero(is_sparse) + 1
    inputs, counts = cache.arrays["inputs"], np.zeros(len(is_sparse) + 1, np.int64)
    ranks, rows = np.divmod(np.flatnonzero(inputs[sources] != 0), cache.stride)
    counts[sources] = np.bincount(ranks, minlength=len(sources))
    padding = -counts % _BLOCK_ENTRIES
    starts = np.concatenate([[0], np.cumsum(counts + padding)])
    entries = np.arange(len(rows)) + np.repeat(np.cumsum(padding) - padding, counts)
    padded_rows, values = np.zeros(starts[-1], np.int32), np.zeros(starts[-1], np.float32)
    padded_rows[entries], values[entries] = rows, inputs[sources[ranks], rows]
    cache.set_fields(
        is_sparse=np.append(False, is_sparse),
        sparse_starts=starts,
        sparse_rows=padded_rows,
        sparse_values=values,
    )


@jit_inline
def evaluate_sparse_move(address: int, preactivations: int, source: int, step: float) -> float:
    """Return the change in loss if the open unit's weight of input `source` changed by `step`."""
    cache = view_cache(address)
    bounds = cache.sparse_starts + 8 * source
    return evaluate_move(address, cache.sparse_pass, preactivations, bounds, step)


@jit_inline
def apply_sparse_move(address: int, preactivations: int, source: int) -> None:
    """Apply the last `evaluate_sparse_move`, which was of input `source`."""
    cache = view_cache(address)
    starts = numba.carray(to_pointer(cache.sparse_starts), cache.features + 2, np.int64)
    rows = numba.carray(to_pointer(cache.sparse_rows), starts[-1], np.uint32)
    values, step = view_float32(cache.sparse_values, starts[-1]), np.float32(cache.step)
    target = view_float32(preactivations, cache.padded_rows)
    for entry in range(np.uint64(starts[source]), np.uint64(starts[source + 1])):
        target[rows[entry]] += step * values[entry]


class _SparseEmitter(ProposalEmitter):
    """Its blocks are of sparse entries, so each load gathers the rows of those entries."""

    def gather_rows(self, memory: Memory, entry: Lanes) -> Lanes:
        rows = Memory.from_address(self.fields["sparse_rows"], I32) + entry
        return memory.gather([rows.load(lane).cast("zext", I64) for lane in range(_BLOCK_ENTRIES)])

    def load_block(self, name: str, row: Lanes, column: Index = 0) -> Lanes:
        return self.gather_rows(self.get_memory(name, column), row)


def compile_sparse_loss(loss: Loss, name: str, apply: Callable[[Lanes], Lanes]) -> int:
    """Return the pass of `evaluate_sparse_move`. `name` must identify the activation `apply`."""

    def emit_sparse_loss(cache: Lanes, preactivations: Lanes, bounds: Lanes) -> Lanes:
        emitter = _SparseEmitter(loss, cache, preactivations, bounds)
        start, stop = (Memory.from_address(bounds, I64).load(index) for index in range(2))
        total = Variable(Lanes(cache.builder, F32(0.0)).broadcast(_BLOCK_ENTRIES))
        for block in emit_loop(cache.builder, (stop - start) // _BLOCK_ENTRIES):
            entry = start + block * _BLOCK_ENTRIES
            before = emitter.gather_rows(emitter.preactivations, entry)
            values = emitter.get_memory("sparse_values").load(entry, _BLOCK_ENTRIES)
            after = before + values * emitter.step
            difference = emitter.emit_unit_difference(entry, apply(after), apply(before))
            total.set(total.get() + difference)
        return total.get().sum_lanes().cast("fpext", F64)

    return compile_emitter(f"sparse pass {loss.name} {name}", emit_sparse_loss)
