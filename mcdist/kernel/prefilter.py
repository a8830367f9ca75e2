"""Early rejection of uniform draws, most of which exceed the cost limit within a few rows.

Each lane holds one draw, so a group can stop after any row. Only draws that are certain to exceed
the limit are rejected, so the prefilter changes no result.
"""

from typing import Any

from llvmlite import ir
from numba import types

from mcdist.kernel.compiling import compile_address
from mcdist.kernel.context import BLOCK_ROWS
from mcdist.kernel.generator import GROUP_SIZE
from mcdist.kernel.lanes import (
    F32,
    F64,
    I32,
    I64,
    Index,
    Lanes,
    Memory,
    Variable,
    emit_loop,
    transpose_lanes,
)
from mcdist.kernel.layers import LayerEmitter
from mcdist.kernel.pointers import intrinsic, unpack_integers
from mcdist.kernel.program import KernelSpec

_MAX_WEIGHTS = 128  # so that a transposed group of draws fits the L1 cache
_MIN_SURVIVORS = 12  # scoring this few is faster than filtering further, given enough rows
_ROUNDING_MARGIN = 1 + 4e-6  # exceeds the rounding error of a sum over 32 rows

_specs: dict[str, KernelSpec] = {}


def compile_prefilter(spec: KernelSpec) -> int:
    """Return the address of prefilter(context, draws), or 0 if `spec` does not support one.

    It sets a bit of the context's `survivor_mask` for each draw of the group that may be within the
    batch buffer's first limit. After that limit changes, it must first be called with `draws` = 0.
    """
    is_supported = spec.head.sums == 1 and not spec.head.values and spec.activation
    if not is_supported or spec.weight_count > _MAX_WEIGHTS:
        return 0
    name = f"{spec.name} prefilter"
    _specs[name] = spec

    def prefilter(context: int, draws: int) -> float:
        _run_prefilter(name, (context, draws))
        return 0.0

    return compile_address(prefilter, "f8(i8, i8)", name)


class PrefilterEmitter(LayerEmitter):
    def __init__(self, spec: KernelSpec, context: Lanes, draws: Lanes) -> None:
        super().__init__(spec, GROUP_SIZE, 1, context)
        self.limit = Memory.from_address(self.load_field("batch_buffer"), F64).load(0)
        self.draws = draws
        self.transposed = Memory.allocate_stack(self.builder, spec.weight_count * GROUP_SIZE)

    def load_weight(self, start: Index, offset: int, lane: int) -> Lanes:
        return (self.transposed + start * GROUP_SIZE).load(offset * GROUP_SIZE + lane, self.width)

    def emit_prefilter(self) -> None:
        with self.builder.if_else(self.draws.equals(0).value) as (new_limit, new_draws):
            with new_limit:
                self._find_max_sum()
            with new_draws:
                self._transpose_draws()
                self._reject_draws()

    def _find_max_sum(self) -> None:
        """Bisect a float's bits for the largest sum within the limit, so rows compare sums only."""
        assert self.spec.head.bound
        bits = Variable(Lanes(self.builder, I32(0)))
        for index in emit_loop(self.builder, 31):
            assert isinstance(index, Lanes)
            candidate = bits.get() | bits.get().coerce(2**30) >> index.cast("trunc", I32)
            total = candidate.cast("bitcast", F32).cast("fpext", F64)
            exceeds_limit = self.spec.head.bound([total], self.load_constant) > self.limit
            bits.set(bits.get().where(exceeds_limit, candidate))
        first_above = (bits.get() + 1).cast("bitcast", F32).cast("fpext", F64)
        self.locate_field("max_sum", F64).store(0, first_above * _ROUNDING_MARGIN)

    def _transpose_draws(self) -> None:
        size, width = self.spec.weight_count, self.width

        def transpose_tile(lane: Index, first: Index, count: int) -> None:
            start = Memory.from_address(self.draws) + lane * size + first
            square = transpose_lanes([start.load(draw * size, width) for draw in range(width)])
            for index, lanes in enumerate(square[:count]):
                (self.transposed + first * GROUP_SIZE + lane).store(index * GROUP_SIZE, lanes)

        for part in emit_loop(self.builder, GROUP_SIZE // width):
            for square in emit_loop(self.builder, size // width):
                transpose_tile(part * width, square * width, width)
            transpose_tile(part * width, size - size % width, size % width)

    def _reject_draws(self) -> None:
        builder, max_sum = self.builder, self.load_field("max_sum", F64).cast("fptrunc", F32)
        row = Variable(self.context.coerce(0))
        total = Variable(max_sum.coerce(0.0).broadcast(GROUP_SIZE))
        row_count = self.load_field("rows").clamp_max(BLOCK_ROWS)
        min_survivors = (self.load_field("rows") // 8).clamp_max(_MIN_SURVIVORS)
        loop_block, exit_block = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop_block)
        builder.position_at_end(loop_block)
        self.row = row.get()
        row.set(self.row + 1)
        total.set(self.spec.head.combine(total.get(), *self.emit_terms()))
        survivor_mask = (total.get() > max_sum).cast("bitcast", I64, 0) ^ -1
        has_survivors = Lanes(builder, builder.ctpop(survivor_mask.value)) > min_survivors
        builder.cbranch((has_survivors & (row_count > row.get())).value, loop_block, exit_block)
        builder.position_at_end(exit_block)
        # A draw with a non-finite sum survives, so that it is counted as invalid.
        overflowed = total.get().equals(float("inf")).cast("bitcast", I64, 0)
        self.locate_field("survivor_mask").store(0, survivor_mask | overflowed)


@intrinsic(prefer_literal=True)
def _run_prefilter(_: Any, name: Any, integers: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        operands = unpack_integers(context, builder, integers, arguments[1])
        PrefilterEmitter(_specs[name.literal_value], *operands).emit_prefilter()

    return types.void(name, integers), generate
