"""Records what a function on `Lanes` does, so that exports repeat the kernel's arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

from mcdist.kernel.lanes import F32, I32, Lanes, Operand

ValueType = Literal["float", "bits", "mask"]
_CASTS: dict[tuple[str, Any], tuple[str, ValueType]] = {
    ("bitcast", I32): ("to_bits", "bits"),
    ("bitcast", F32): ("from_bits", "float"),
    ("sitofp", F32): ("to_float", "float"),
}


@dataclass(frozen=True)
class Instruction:
    operation: str
    value_type: ValueType  # of the result
    operands: tuple[int, ...] = ()  # indexes of earlier instructions
    constant: float = 0


class UntraceableError(Exception):
    """The function does something that exports cannot repeat. The message says what."""


def trace_function(function: Callable[[Lanes], Lanes]) -> list[Instruction]:
    """The first instruction is the argument, and the last is the result."""
    return trace_elementwise(lambda arguments: [function(arguments[0])], 1)


def trace_elementwise(
    function: Callable[[list[Lanes]], list[Lanes]], count: int
) -> list[Instruction]:
    """Return, as `trace` does, the one function that `function` applies to `count` arguments."""
    recording: list[Instruction] = []
    results = function([_Symbol(recording, Instruction("argument", "float")) for _ in range(count)])
    programs = [
        _extract_program(recording, argument, result.value)
        for argument, result in enumerate(results)
    ]
    if len(programs) != count or any(program != programs[0] for program in programs):
        raise UntraceableError("it does not treat every output alike")
    return programs[0]


def _extract_program(recording: list[Instruction], argument: int, result: int) -> list[Instruction]:
    """Return the instructions that lead from index `argument` to index `result`, renumbered."""
    needed = {argument, result}
    for index in range(result, -1, -1):
        if index in needed:
            needed.update(recording[index].operands)
    if sum(recording[index].operation == "argument" for index in needed) > 1:
        raise UntraceableError("it combines several outputs")
    new_indexes = {old: new for new, old in enumerate(sorted(needed))}
    return [
        replace(
            recording[old], operands=tuple(map(new_indexes.__getitem__, recording[old].operands))
        )
        for old in new_indexes
    ]


def _reject_op(operation: str) -> Any:
    def reject(*operands: Any) -> NoReturn:
        raise UntraceableError(f"exports have no operation {operation}")

    return reject


def _record_op(operation: str, kind: ValueType | None = None, reflected: bool = False) -> Any:
    def record(self: "_Symbol", *others: Operand) -> "_Symbol":
        operands = (self.value, *(self.coerce(other).value for other in others))
        order = operands[::-1] if reflected else operands
        return _Symbol(self.program, Instruction(operation, kind or self.kind, order))

    return record


class _Symbol(Lanes):
    """Its value is the index of the instruction that computes it."""

    def __init__(self, program: list[Instruction], instruction: Instruction) -> None:
        self.program, self.kind, self.value = program, instruction.value_type, len(program)
        program.append(instruction)

    __add__ = __radd__ = _record_op("add")
    __mul__ = __rmul__ = _record_op("multiply")
    __sub__, __rsub__ = _record_op("subtract"), _record_op("subtract", reflected=True)
    __truediv__, __gt__ = _record_op("divide"), _record_op("greater", "mask")
    __lshift__, __rshift__ = _record_op("shift_left"), _record_op("shift_right")
    __neg__, __abs__ = _record_op("negate"), _record_op("absolute")
    fma, where = _record_op("fma"), _record_op("where")
    sqrt, equals = _record_op("sqrt"), _record_op("equal", "mask")
    __and__, __or__, __xor__ = _reject_op("&"), _reject_op("|"), _reject_op("^")
    __floordiv__, __mod__ = _reject_op("//"), _reject_op("%")
    signed_shift = _reject_op("signed_shift")
    shuffle, sum_lanes = _reject_op("shuffle"), _reject_op("sum_lanes")

    def coerce(self, other: Operand) -> Lanes:
        if isinstance(other, Lanes):
            return other
        return _Symbol(self.program, Instruction("constant", self.kind, constant=other))

    def cast(self, instruction: str, kind: Any, width: int | None = None) -> Lanes:
        if (instruction, kind) not in _CASTS:
            raise UntraceableError(f"exports have no cast {instruction} to {kind}")
        return _record_op(*_CASTS[instruction, kind])(self)
