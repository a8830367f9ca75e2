"""SIMD arithmetic on float32 columns whose count and length are known only at run time.

A column's length is a multiple of `LANES`, and consecutive columns start `stride` floats apart.
Reductions over rows have a fixed order, so no result depends on the register width.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from mcdist.kernel.compiling import compile_address, jit_inline
from mcdist.kernel.lanes import F32, F64, Index, Lanes, Memory, Variable, emit_loop
from mcdist.kernel.layers import get_register_width
from mcdist.kernel.pointers import (
    allocate_aligned,
    define_float_intrinsic,
    define_intrinsic,
    intrinsic,
    to_pointer,
    unpack_integers,
)

LANES = 64
_TILE = 4  # number of outputs whose sums are held in registers at once
_WIDE_TILE = 6  # the most that fit, which need fewer loads for each multiply-add


def compute_stride(row_count: int) -> int:
    """Round `row_count` up to an odd multiple of `LANES`, to avoid cache set conflicts."""
    return (-(-row_count // LANES) | 1) * LANES


def allocate_columns(count: int, stride: int) -> np.ndarray:
    return allocate_aligned(count * stride).reshape(count, stride)


@jit_inline
def view_float32(address: int, shape: Any) -> np.ndarray:
    return numba.carray(to_pointer(address), shape, np.float32)


@jit_inline
def view_float64(address: int, shape: Any) -> np.ndarray:
    return numba.carray(to_pointer(address), shape, np.float64)


def _count_overlapping_tiles(output_count: Lanes) -> dict[int, Lanes]:
    """Return the count of each size of tile. From 6 outputs on, at most one is computed twice."""
    pair_count, has_tile = (output_count + 1) // 2, (output_count // _TILE).clamp_max(1)
    has_wide_tile = (output_count // _WIDE_TILE).clamp_max(1)
    # A wide tile has three pairs, and two plain tiles replace one of them for one more pair.
    plain_count = has_wide_tile * (pair_count * 2 % 3)
    wide_count = has_wide_tile * (pair_count - plain_count * 2) // 3
    plain_count = plain_count + (has_tile - has_wide_tile) * ((output_count + 3) // _TILE)
    return {_WIDE_TILE: wide_count, _TILE: plain_count, 1: (1 - has_tile) * output_count}


def _define_products(has_bias: bool) -> Any:
    def emit(
        out: Lanes,
        output_count: Lanes,
        weights: Lanes,
        weight_stride: Lanes,
        sources: Lanes,
        term_count: Lanes,
        stride: Lanes,
        row_count: Lanes,
    ) -> None:
        builder, width = out.builder, LANES if get_register_width() == 16 else 16
        out_stride = row_count if has_bias else stride

        def emit_tile(first: Index, size: int, row: Index) -> None:
            sums = [Memory.from_address(out) + out_stride * (first + k) + row for k in range(size)]
            factors = [
                Memory.from_address(weights) + weight_stride * (first + k) for k in range(size)
            ]
            if has_bias:
                totals = [Variable(factor.load(term_count).broadcast(width)) for factor in factors]
            else:
                totals = [Variable(column.load(0, width)) for column in sums]
            for term in emit_loop(builder, term_count):
                source = Memory.from_address(sources).load(stride * term + row, width)
                for total, factor in zip(totals, factors, strict=True):
                    total.set(source.fma(factor.load(term), total.get()))
            for total, column in zip(totals, sums, strict=True):
                column.store(0, total.get())

        counts = {_TILE: output_count // _TILE, 1: output_count % _TILE}
        if has_bias:  # the outputs are overwritten, so a last tile may overlap the one before
            counts = _count_overlapping_tiles(output_count)
        for strip in emit_loop(builder, row_count // width):
            first: Index = 0
            for size, count in counts.items():
                for index in emit_loop(builder, count):
                    start = (output_count - size).clamp_max(index * size + first)
                    emit_tile(start, size, strip * width)
                first = count * size + first

    return define_intrinsic(emit)


add_products = _define_products(has_bias=False)
"""Compute `out` += `weights` @ `sources`, with the parameters of `emit` above.

Each term is one fused multiply-add, in the order of `sources`.
"""
compute_layer = _define_products(has_bias=True)
"""Compute `out` = `weights` @ `sources` + bias. Each output's bias follows its weights.

The columns of `out` are `row_count` floats apart.
"""


@define_float_intrinsic
def compute_dot(first: Lanes, second: Lanes, row_count: Lanes) -> Lanes:
    zero = Lanes(row_count.builder, F32(0.0)).broadcast(LANES)
    total = Variable(zero)
    for block in emit_loop(row_count.builder, row_count // LANES):
        left = Memory.from_address(first).load(block * LANES, LANES)
        right = Memory.from_address(second).load(block * LANES, LANES)
        total.set(left.fma(right, total.get()))
    return total.get().sum_lanes().cast("fpext", F64)


_emitters: dict[str, Callable[..., Lanes]] = {}


def compile_emitter(name: str, emit: Callable[[Lanes, Lanes, Lanes], Lanes]) -> int:
    """Compile `emit` as a function of three integers to a float64, and return its address.

    `name` must identify the emitted code uniquely.
    """
    # Numba can cache a closure over a string, but not one over functions.
    _emitters[name] = emit

    def function(first: int, second: int, third: int) -> float:
        return _emit_function(name, (first, second, third))

    return compile_address(function, "f8(i8, i8, i8)", name)


@intrinsic(prefer_literal=True)
def _emit_function(_: Any, name: Any, integers: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        operands = unpack_integers(context, builder, integers, arguments[1])
        return _emitters[name.literal_value](*operands).value

    return types.float64(name, integers), generate


def compile_activation(name: str, apply: Callable[[Lanes], Lanes]) -> int:
    """Return the address of f(context, address, count), which applies `apply` in place."""

    def emit(_: Lanes, address: Lanes, count: Lanes) -> Lanes:
        for block in emit_loop(count.builder, count // LANES):
            values = Memory.from_address(address) + block * LANES
            values.store(0, apply(values.load(0, LANES)))
        return Lanes(count.builder, F64(0.0))

    return compile_emitter(f"in place {name}", emit)
