"""Explicit SIMD arithmetic for Numba.

A function on `Lanes` runs once, at compile time, and each operation emits one LLVM instruction.
Every operation is exactly rounded, so results are bitwise equal on all processors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from mcdist.kernel.numba_internals import cgutils

F32, F64, I32, I64 = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_FLOAT_NAMES = {F32: "f32", F64: "f64"}


def _define_operator(
    float_opcode: str, integer_opcode: str, reflected: bool = False
) -> Callable[..., Lanes]:
    def apply(self: Lanes, other: Operand) -> Lanes:
        emit = getattr(self.builder, float_opcode if self.kind in _FLOAT_NAMES else integer_opcode)
        operands = (self.value, self.coerce(other).value)
        return self._to_lanes(emit(*(operands[::-1] if reflected else operands)))

    return apply


class Lanes:
    """A SIMD vector, or a scalar if `width` is 0."""

    def __init__(self, builder: ir.IRBuilder, value: Any) -> None:
        self.builder, self.value = builder, value
        self.width: int = getattr(value.type, "count", 0)
        self.kind = value.type.element if self.width else value.type

    __add__ = __radd__ = _define_operator("fadd", "add")
    __mul__ = __rmul__ = _define_operator("fmul", "mul")
    __sub__ = _define_operator("fsub", "sub")
    __rsub__ = _define_operator("fsub", "sub", reflected=True)
    __truediv__, __floordiv__ = _define_operator("fdiv", ""), _define_operator("", "udiv")
    __mod__, __xor__ = _define_operator("", "urem"), _define_operator("", "xor")
    __and__, __or__ = _define_operator("", "and_"), _define_operator("", "or_")
    __lshift__, __rshift__ = _define_operator("", "shl"), _define_operator("", "lshr")
    signed_shift = _define_operator("", "ashr")

    def __neg__(self) -> Lanes:
        return self._to_lanes(self.builder.fneg(self.value))

    def __abs__(self) -> Lanes:
        return self._call_intrinsic("fabs")

    def sqrt(self) -> Lanes:
        return self._call_intrinsic("sqrt")

    def __gt__(self, other: Operand) -> Lanes:
        return self._compare(">", other)

    def equals(self, other: Operand) -> Lanes:
        return self._compare("==", other)

    def where(self, mask: Lanes, otherwise: Operand) -> Lanes:
        """Return this value in the lanes where `mask` is true, and `otherwise` in the others."""
        return self._to_lanes(
            self.builder.select(mask.value, self.value, self.coerce(otherwise).value)
        )

    def clamp_min(self, floor: Operand) -> Lanes:
        """Return the maximum of this value and `floor`. A NaN in `self` propagates."""
        floor = self.coerce(floor)
        return floor.where(floor > self, self)

    def clamp_max(self, ceiling: Operand) -> Lanes:
        ceiling = self.coerce(ceiling)
        return ceiling.where(self > ceiling, self)

    def fma(self, factor: Operand, addend: Operand) -> Lanes:
        """Return `self` * `factor` + `addend`, rounded once."""
        return self._call_intrinsic("fma", factor, addend)

    def coerce(self, other: Operand) -> Lanes:
        """Convert `other` to this value's type and width."""
        if not isinstance(other, Lanes):
            return self._to_lanes(self.value.type([other] * self.width if self.width else other))
        return other.broadcast(self.width) if self.width and not other.width else other

    def broadcast(self, width: int) -> Lanes:
        """Copy this scalar to `width` lanes."""
        empty = ir.VectorType(self.kind, width)(ir.Undefined)
        return self._to_lanes(self.builder.insert_element(empty, self.value, I32(0))).shuffle(
            [0] * width
        )

    def shuffle(self, indices: list[int], second: Lanes | None = None) -> Lanes:
        """Select the lanes at `indices` from the concatenation of this vector and `second`."""
        order = ir.VectorType(I32, len(indices))(indices)
        return self._to_lanes(
            self.builder.shuffle_vector(self.value, (second or self).value, order)
        )

    def split(self, width: int) -> list[Lanes]:
        return [
            self.shuffle(list(range(start, start + width))) for start in range(0, self.width, width)
        ]

    def reduce(self, combine: Callable[[Lanes, Lanes], Lanes], group_count: int = 1) -> Lanes:
        """Reduce each of `group_count` contiguous groups of lanes to one lane, by halving."""
        if self.width == group_count:
            return self
        half = self.width // group_count // 2
        lower = [lane for lane in range(self.width) if lane // half % 2 == 0]
        upper = [lane + half for lane in lower]
        return combine(self.shuffle(lower), self.shuffle(upper)).reduce(combine, group_count)

    def sum_lanes(self) -> Lanes:
        """Return the sum of the lanes as a scalar, in the order of `reduce`."""
        return self._to_lanes(
            self.builder.extract_element(self.reduce(Lanes.__add__).value, I32(0))
        )

    def cast(self, instruction: str, kind: Any, width: int | None = None) -> Lanes:
        width = self.width if width is None else width
        target = ir.VectorType(kind, width) if width else kind
        return self._to_lanes(getattr(self.builder, instruction)(self.value, target))

    def _to_lanes(self, value: Any) -> Lanes:
        return Lanes(self.builder, value)

    def _compare(self, relation: str, other: Operand) -> Lanes:
        emit = self.builder.fcmp_ordered if self.kind in _FLOAT_NAMES else self.builder.icmp_signed
        return self._to_lanes(emit(relation, self.value, self.coerce(other).value))

    def _call_intrinsic(self, name: str, *others: Operand) -> Lanes:
        operands = [self.value, *(self.coerce(other).value for other in others)]
        shape = f"v{self.width}" if self.width else ""
        signature = ir.FunctionType(self.value.type, [self.value.type] * len(operands))
        function = cgutils.get_or_insert_function(
            self.builder.module, signature, f"llvm.{name}.{shape}{_FLOAT_NAMES[self.kind]}"
        )
        return self._to_lanes(self.builder.call(function, operands))


Operand = Lanes | float
Index = Lanes | int


def concatenate_lanes(parts: list[Lanes]) -> Lanes:
    """Concatenate `parts`, which have equal widths and whose count is a power of two."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    first, second = concatenate_lanes(parts[:half]), concatenate_lanes(parts[half:])
    return first.shuffle(list(range(2 * first.width)), second)


def transpose_lanes(square: list[Lanes]) -> list[Lanes]:
    """Move lane j of `square[i]` to lane i of vector j, by recursive block swaps."""
    size = half = len(square)
    while half := half // 2:
        lower = [lane + (size - half if lane & half else 0) for lane in range(size)]
        upper = [lane + half for lane in lower]
        square = [
            square[index & ~half].shuffle(upper if index & half else lower, square[index | half])
            for index in range(size)
        ]
    return square


class Memory:
    """A pointer to elements of the LLVM type `kind`."""

    def __init__(self, builder: ir.IRBuilder, pointer: Any, kind: Any) -> None:
        self.builder, self.kind = builder, kind
        self.pointer = builder.bitcast(pointer, kind.as_pointer())

    @classmethod
    def from_address(cls, address: Lanes, kind: Any = F32) -> Memory:
        return cls(address.builder, address.cast("inttoptr", kind.as_pointer()).value, kind)

    @classmethod
    def allocate_stack(cls, builder: ir.IRBuilder, size: int) -> Memory:
        """Allocate `size` floats on the stack. LLVM promotes them to registers where it can."""
        with builder.goto_entry_block():  # Numba's alloca_once would zero it on every call
            pointer = builder.alloca(ir.ArrayType(F32, size))
        pointer.align = 64
        return cls(builder, pointer, F32)

    def __add__(self, offset: Index) -> Memory:
        index = offset.value if isinstance(offset, Lanes) else I64(offset)
        return Memory(self.builder, self.builder.gep(self.pointer, [index]), self.kind)

    def load(self, offset: Index, width: int = 0) -> Lanes:
        kind = ir.VectorType(self.kind, width) if width else self.kind
        pointer = self.builder.bitcast((self + offset).pointer, kind.as_pointer())
        return Lanes(self.builder, self.builder.load(pointer, align=4))

    def gather(self, offsets: list[Lanes]) -> Lanes:
        """Load one lane from each of `offsets`."""
        vector = ir.VectorType(self.kind, len(offsets))(ir.Undefined)
        for lane, offset in enumerate(offsets):
            vector = self.builder.insert_element(vector, self.load(offset).value, I32(lane))
        return Lanes(self.builder, vector)

    def store(self, offset: Index, lanes: Lanes) -> None:
        pointer = self.builder.bitcast((self + offset).pointer, lanes.value.type.as_pointer())
        self.builder.store(lanes.value, pointer, align=4)

    def emit_barrier(self) -> None:
        """Prevent LLVM from reordering across this point or promoting this memory to registers."""
        kind = ir.FunctionType(ir.VoidType(), [self.pointer.type])
        self.builder.asm(kind, "", "r,~{memory}", [self.pointer], side_effect=True)


class Variable:
    """A mutable value that is carried between iterations of an emitted loop."""

    def __init__(self, initial: Lanes) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once_value(self._builder, initial.value)

    def get(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._slot))

    def set(self, lanes: Lanes) -> None:
        self._builder.store(lanes.value, self._slot)


def emit_loop(builder: ir.IRBuilder, count: Index, max_unrolled: int = 1) -> Iterator[Index]:
    """Emit the body of a `for` as a loop of `count` iterations, and yield its index.

    A constant `count` of at most `max_unrolled` is unrolled instead.
    """
    if isinstance(count, int) and count <= max_unrolled:
        yield from range(count)
        return
    trip_count = count.value if isinstance(count, Lanes) else I64(count)
    with cgutils.for_range(builder, trip_count) as loop:
        yield Lanes(builder, loop.index)
        latch = builder.basic_block
    # If LLVM unrolls a tile's loop, it reorders it until the sums spill from the registers.
    module = builder.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    loop_id = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop_id.operands = (loop_id, hint)
    latch.terminator.set_metadata("llvm.loop", loop_id)
