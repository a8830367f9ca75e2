"""Emits the forward pass and cost terms on 32 or 64 lanes, each one row of one candidate.

Every sum has a fixed order. Only register allocation depends on the processor.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from mcdist.kernel.compiling import describe_processor
from mcdist.kernel.context import BLOCK_ROWS, SCORING_CONTEXT
from mcdist.kernel.lanes import (
    F32,
    F64,
    I64,
    Index,
    Lanes,
    Memory,
    Variable,
    concatenate_lanes,
    emit_loop,
)
from mcdist.kernel.pointers import emit_call
from mcdist.kernel.program import CostInputs, KernelSpec


def get_register_width() -> int:
    return 16 if "+avx512f" in describe_processor()[2] else 8


def _apply_identity(sums: Lanes) -> Lanes:
    return sums


@dataclass(frozen=True)
class ColumnView:
    """Columns `stride` floats apart, whose `row_count` rows are repeated for each candidate."""

    memory: Memory
    stride: int
    row_count: int

    def load(self, column: Index, lane: Index, width: int) -> Lanes:
        offset = column * self.stride + lane % self.row_count
        loaded = self.memory.load(offset, min(self.row_count, width))
        return concatenate_lanes([loaded] * (width // loaded.width))


class LayerEmitter:
    """Emits code for `row_count` rows from `row`, for `lanes / row_count` candidates."""

    row: Lanes
    limit: Lanes

    def __init__(self, spec: KernelSpec, lanes: int, row_count: int, context: Lanes) -> None:
        self.spec, self.lanes, self.row_count, self.context = spec, lanes, row_count, context
        self.builder, self.width = context.builder, get_register_width()
        self.span = min(lanes, 4 * self.width)  # lanes per activation call that fit the registers
        self.is_large = max(spec.sizes[1:], default=0) > 2  # the sums exceed the registers

    def load_weight(self, start: Index, offset: int, lane: int) -> Lanes:
        """Load the weight at index `start` + `offset`, for the register that starts at `lane`."""
        raise NotImplementedError

    def emit_terms(self) -> list[Lanes]:
        """Return each lane's contribution to each of the cost's running sums."""
        sizes, head, lanes = self.spec.sizes, self.spec.head, self.lanes
        inputs, first_weight = self._view_blocks("inputs", sizes[0]), 0
        for depth, (input_count, unit_count) in enumerate(pairwise(sizes), start=2):
            sums = Memory.allocate_stack(self.builder, unit_count * lanes)
            # A piecewise-linear activation is applied before the sums leave the registers.
            is_fused = depth < len(sizes) and self.spec.is_piecewise_linear
            activation = (is_fused and self.spec.activation) or _apply_identity
            self._emit_layer(inputs, input_count, first_weight, unit_count, sums, activation)
            if depth < len(sizes) and not is_fused:
                self._emit_activation(sums, unit_count)
            inputs = ColumnView(sums, lanes, lanes)
            first_weight += unit_count * (input_count + 1)
        # Many outputs fill the registers by themselves; few need all lanes to hide latency.
        width = self.span if sizes[-1] <= 3 else self.span // 2 if sizes[-1] <= 16 else self.width
        terms = Memory.allocate_stack(self.builder, max(1, head.sums) * lanes)
        for part in emit_loop(self.builder, lanes // width):
            lane = part * width
            outputs = [inputs.load(index, lane, width) for index in range(sizes[-1])]
            self._apply_head(self._load_row(outputs, lane), terms + lane, lane)
        return [terms.load(index * lanes, lanes) for index in range(head.sums)]

    def _emit_layer(
        self,
        inputs: ColumnView,
        input_count: int,
        first_weight: int,
        unit_count: int,
        sums: Memory,
        activation: Callable[[Lanes], Lanes],
    ) -> None:
        """Emit `unit_count` units in tiles of nearly equal size, whose sums fill the registers."""
        registers = 20 if self.width == 16 else 12
        tile_count = -(-unit_count // (registers * self.width // self.lanes))
        tile_size, larger_count = divmod(unit_count, tile_count)
        first_unit = 0
        for count, tile in ((larger_count, tile_size + 1), (tile_count - larger_count, tile_size)):
            for index in emit_loop(self.builder, count, 2 if input_count <= 8 else 1):
                unit = index * tile + first_unit
                weight = unit * (input_count + 1) + first_weight
                self._emit_tile(
                    inputs, input_count, weight, tile, sums + unit * self.lanes, activation
                )
            first_unit += count * tile

    def _emit_tile(
        self,
        inputs: ColumnView,
        input_count: int,
        first_weight: Index,
        unit_count: int,
        sums: Memory,
        activation: Callable[[Lanes], Lanes],
    ) -> None:
        def load_weight(unit: int, source: Index, lane: int) -> Lanes:
            return self.load_weight(source + first_weight, unit * (input_count + 1), lane)

        totals = {
            (lane, unit): Variable(load_weight(unit, input_count, lane))
            for lane in range(0, self.lanes, self.width)
            for unit in range(unit_count)
        }

        def add_input(source: Index) -> None:
            for (lane, unit), total in totals.items():
                value = inputs.load(source, lane, self.width)
                total.set(load_weight(unit, source, lane).fma(value, total.get()))
            if self.is_large:
                sums.emit_barrier()

        for group in emit_loop(self.builder, input_count // 4, 2):
            for source in range(4):
                add_input(group * 4 + source)
        for source in range(input_count // 4 * 4, input_count):
            add_input(source)
        for (lane, unit), total in totals.items():
            sums.store(unit * self.lanes + lane, activation(total.get()))
        if self.is_large:
            sums.emit_barrier()

    def _emit_activation(self, sums: Memory, unit_count: int) -> None:
        if self.spec.activation is None:
            address = self.builder.ptrtoint(sums.pointer, I64)
            arguments = [self.context.value, address, I64(unit_count * self.lanes)]
            emit_call(self.builder, self.load_field("activation").value, arguments)
            return
        for part in emit_loop(self.builder, unit_count * self.lanes // self.span, 2):
            chunk = sums + part * self.span
            chunk.store(0, self.spec.activation(chunk.load(0, self.span)))

    def _load_row(self, outputs: list[Lanes], lane: Index) -> CostInputs:
        column_count, width = self.spec.head.columns + 1, outputs[0].width
        view = self._view_blocks("targets", column_count)
        *targets, weight = (view.load(column, lane, width) for column in range(column_count))

        def to_lanes(scalar: Lanes) -> Lanes:
            return scalar.cast("fptrunc", F32).broadcast(width)

        return CostInputs(
            outputs,
            targets,
            weight,
            lambda k: to_lanes(self.load_constant(k)),
            to_lanes(self.limit),
        )

    def _apply_head(self, row: CostInputs, terms: Memory, lane: Index) -> None:
        head = self.spec.head
        for index, value in enumerate(head.values(row) if head.values else ()):
            values = Memory.from_address(self.load_field("values")) + self.row + lane
            values.store(self.load_field("padded_rows") * index, value)
        for index, term in enumerate(head.terms(row) if head.terms else ()):
            if index == 0 and self.spec.may_overflow:
                term = functools.reduce(operator.add, row.outputs).fma(0.0, term)
            terms.store(index * self.lanes, term)

    def _view_blocks(self, field: str, column_count: int) -> ColumnView:
        blocks = Memory.from_address(self.load_field(field))
        start = blocks + self.row // BLOCK_ROWS * (column_count * BLOCK_ROWS)
        return ColumnView(start + self.row % BLOCK_ROWS, BLOCK_ROWS, self.row_count)

    def load_constant(self, index: int) -> Lanes:
        return Memory.from_address(self.load_field("constants"), F64).load(index)

    def load_field(self, name: str, kind: Any = I64) -> Lanes:
        return self.locate_field(name, kind).load(0)

    def locate_field(self, field: str, kind: Any = I64) -> Memory:
        index = (SCORING_CONTEXT.names or ()).index(field)
        return Memory.from_address(self.context, kind) + index
