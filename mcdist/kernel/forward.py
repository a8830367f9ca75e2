"""The forward pass and cost of a batch of candidates, compiled for one shape and one cost.

The batch advances through the rows together, and a candidate is dropped as soon as its partial cost
exceeds its limit. The list of survivors is compacted without a branch.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from mcdist.kernel.compiling import compile_address
from mcdist.kernel.context import BLOCK_ROWS, BUFFER_STRIDE
from mcdist.kernel.pointers import intrinsic, to_pointer, unpack_integers
from mcdist.kernel.program import KernelSpec
from mcdist.kernel.step import StepEmitter, choose_lane_count

_specs: dict[str, KernelSpec] = {}


def compile_forward(spec: KernelSpec, row_count: int) -> int:
    """Compile `spec` for `row_count` rows, and return the address of `forward`.

    `forward` scores `count` candidates, `stride` floats apart at `weights`, on rows `first` to
    `last`. `context.py` describes the layout of `buffer`.
    """
    # The rows after the last full block take short steps of several candidates each.
    tail_rows = BLOCK_ROWS if spec.head.values else 4 if row_count <= 4 else 8
    has_blocks, lanes = tail_rows == 8, choose_lane_count(spec)
    # Numba can cache a closure over a string, but not one over functions.
    name = f"{spec.name} {tail_rows}"
    _specs[name] = spec

    def forward(
        context: int, weights: int, stride: int, count: int, first: int, last: int, buffer: int
    ) -> float:
        limits = numba.carray(to_pointer(buffer), BUFFER_STRIDE, np.float64)
        costs = numba.carray(to_pointer(buffer + 8 * BUFFER_STRIDE), BUFFER_STRIDE, np.float64)
        survivors = numba.carray(to_pointer(buffer + 16 * BUFFER_STRIDE), BUFFER_STRIDE, np.uint64)
        for slot in range(count):
            survivors[np.uint64(slot)] = slot
        row = first
        while row < last and count > 0:
            for padding in range(lanes // tail_rows - 1):
                survivors[np.uint64(count + padding)] = survivors[np.uint64(count - 1)]
            if has_blocks and last - row > BLOCK_ROWS - tail_rows:
                for index in range(0, count, lanes // BLOCK_ROWS):
                    _run_step(name, BLOCK_ROWS, (context, weights, stride, buffer, index, row))
                row += BLOCK_ROWS
            else:
                for index in range(0, count, lanes // tail_rows):
                    _run_step(name, tail_rows, (context, weights, stride, buffer, index, row))
                row += tail_rows
            survivor_count = 0
            for index in range(count if row < last else 0):
                slot = survivors[np.uint64(survivor_count)] = survivors[np.uint64(index)]
                survivor_count += not costs[slot] > limits[slot]
            count = survivor_count
        return 0.0

    return compile_address(forward, "f8(i8, i8, i8, i8, i8, i8, i8)", name)


@intrinsic(prefer_literal=True)
def _run_step(_: Any, name: Any, row_count: Any, integers: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        operands = unpack_integers(context, builder, integers, arguments[2])
        StepEmitter(_specs[name.literal_value], row_count.literal_value, *operands).emit_step()

    return types.void(name, row_count, integers), generate
