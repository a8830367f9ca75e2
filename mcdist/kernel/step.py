"""One step of a batch, which adds a few rows to the running sums of a few surviving candidates."""

import operator

from mcdist.kernel.context import BLOCK_ROWS, BUFFER_STRIDE
from mcdist.kernel.lanes import F64, I64, Index, Lanes, Memory, concatenate_lanes
from mcdist.kernel.layers import LayerEmitter, get_register_width
from mcdist.kernel.program import KernelSpec

_MAX_NARROW_WEIGHTS = 256  # smaller networks are latency-bound unless they use many lanes


def choose_lane_count(spec: KernelSpec) -> int:
    """Return the lanes per step. A head with `values` takes one candidate at a time."""
    is_narrow = spec.weight_count <= _MAX_NARROW_WEIGHTS
    return 4 * get_register_width() if is_narrow and not spec.head.values else BLOCK_ROWS


class StepEmitter(LayerEmitter):
    """Emits `row_count` rows from `row`, for as many survivors from `first` as fill the lanes."""

    def __init__(
        self,
        spec: KernelSpec,
        row_count: int,
        context: Lanes,
        weights: Lanes,
        stride: Lanes,
        buffer: Lanes,
        first: Lanes,
        row: Lanes,
    ) -> None:
        super().__init__(spec, choose_lane_count(spec), row_count, context)
        limits, self.costs, _, self.totals = (
            Memory.from_address(buffer, F64) + part * BUFFER_STRIDE for part in range(4)
        )
        survivors = Memory.from_address(buffer, I64) + 2 * BUFFER_STRIDE + first
        self.slots = [survivors.load(index) for index in range(self.lanes // row_count)]
        self.candidates = [Memory.from_address(weights) + slot * stride for slot in self.slots]
        self.row, self.limit = row, limits.load(self.slots[0])

    def load_weight(self, start: Index, offset: int, lane: int) -> Lanes:
        first, width = lane // self.row_count, min(self.width, self.row_count)
        candidates = self.candidates[first : first + self.width // width]
        parts = [(weights + start).load(offset).broadcast(width) for weights in candidates]
        return concatenate_lanes(parts)

    def emit_step(self) -> None:
        """Emit the step. Sums are float32 within a step and float64 across steps."""
        head, count, terms = self.spec.head, len(self.slots), self.emit_terms()
        if not head.bound:
            return
        totals = []
        for index, term in enumerate(terms):
            column = self.totals + index * BUFFER_STRIDE
            previous = concatenate_lanes([column.load(slot, 1) for slot in self.slots])
            increment = term.reduce(head.combine, count).cast("fpext", F64)
            totals.append(head.combine(previous, increment))
            self._scatter_values(column, totals[-1])
        if head.combine is operator.add:
            totals = [total * self.load_field("row_scale", F64) for total in totals]
        costs = head.bound(totals, lambda k: self.load_constant(k).broadcast(count))
        self._scatter_values(self.costs, costs)

    def _scatter_values(self, column: Memory, per_candidate: Lanes) -> None:
        for slot, value in zip(self.slots, per_candidate.split(1), strict=True):
            column.store(slot, value)
