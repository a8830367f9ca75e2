"""Raw addresses, which let separately compiled functions call each other and share arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from mcdist.kernel.lanes import Lanes

# Callers omit the first parameter of an intrinsic, which type checkers cannot know.
intrinsic: Any = extending.intrinsic


def allocate_aligned(size: int) -> np.ndarray:
    """Return `size` zeroed float32 values that start on a cache line."""
    buffer = np.zeros(size + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size]


def define_intrinsic(emit: Callable[..., None]) -> Any:
    """Make `emit`, a function on `Lanes` of integers and addresses, callable from Numba."""

    def declare(_: Any, *integers: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> None:
            emit(*unpack_integers(context, builder, signature.args[0], packed[0]))

        return types.void(types.StarArgTuple.from_types(integers)), generate

    return intrinsic(declare)


def define_float_intrinsic(emit: Callable[..., Lanes]) -> Any:
    """Like `define_intrinsic`, for an `emit` that returns a float64."""

    def declare(_: Any, *integers: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> Any:
            return emit(*unpack_integers(context, builder, signature.args[0], packed[0])).value

        return types.float64(types.StarArgTuple.from_types(integers)), generate

    return intrinsic(declare)


def unpack_integers(context: Any, builder: ir.IRBuilder, kinds: Any, packed: Any) -> list[Lanes]:
    """Return the elements of the Numba tuple `packed`, of types `kinds`, as int64 values."""
    pairs = ((builder.extract_value(packed, index), kind) for index, kind in enumerate(kinds))
    return [Lanes(builder, context.cast(builder, *pair, types.int64)) for pair in pairs]


@intrinsic
def to_pointer(_: Any, address: Any) -> Any:
    """Convert `address` to the void pointer that `numba.carray` takes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@intrinsic
def call_address(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with the integers `arguments`, and return its float64."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        passed = [lanes.value for lanes in unpack_integers(context, builder, arguments, values[1])]
        return emit_call(builder, values[0], passed)

    return types.float64(types.int64, arguments), generate


def emit_call(builder: ir.IRBuilder, address: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(ir.DoubleType(), [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
