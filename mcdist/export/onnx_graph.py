"""An ONNX graph under construction, with the kernel's arithmetic in standard operators.

ONNX has no fused multiply-add. A product of two floats is exact as a double, so rounding the
double sum to a float gives the same bits, but for about one sum in a billion.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mcdist.errors import import_extra
from mcdist.export.tracing import Instruction

onnx = import_extra("onnx", "onnx")
FLOAT, DOUBLE, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64
INT32 = onnx.TensorProto.INT32
ML_DOMAIN = "ai.onnx.ml"

Tensor = Any  # a name in the graph, or a constant

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "greater": "Greater",
    "equal": "Equal",
    "sqrt": "Sqrt",
    "negate": "Neg",
    "absolute": "Abs",
}
_MANTISSA = 2**23
_ULP_BY_EXPONENT = np.ldexp(1.0, np.arange(256) - 150)  # of a float32, by its biased exponent


class OnnxGraph:
    def __init__(self, name: str) -> None:
        self.name = name
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, operator: str, *operands: Tensor, name: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        return self.add_node(operator, operands, 1, name, **attributes)[0]

    def add_node(
        self,
        operator: str,
        operands: Iterable[Tensor],
        output_count: int,
        name: str = "",
        **attributes: Any,
    ) -> list[str]:
        """Add a node, and return the names of its outputs."""
        inputs = [
            operand if isinstance(operand, str) else self.add_constant(operand)
            for operand in operands
        ]
        name = name or f"{self.name}_{operator}_{len(self._nodes)}"
        outputs = [name, *(f"{name}_{index}" for index in range(1, output_count))]
        self._nodes.append(onnx.helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs

    @property
    def domains(self) -> set[str]:
        return {node.domain for node in self._nodes}

    def create_subgraph(self) -> "OnnxGraph":
        """Return an empty graph for the body of a later node, with names of its own."""
        return OnnxGraph(f"body{len(self._nodes)}")

    def add_constant(self, value: Any) -> str:
        name = f"{self.name}_constant_{len(self._constants)}"
        self._constants.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def to_proto(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> Any:
        """`inputs` and `outputs` map each name to its (type, shape)."""
        ends = (
            [onnx.helper.make_tensor_value_info(name, *form) for name, form in end.items()]
            for end in (inputs, outputs)
        )
        return onnx.helper.make_graph(self._nodes, self.name, *ends, self._constants)

    def to_double(self, tensor: Tensor) -> Tensor:
        return self("Cast", tensor, to=DOUBLE) if isinstance(tensor, str) else np.float64(tensor)

    def emit_clip(self, tensor: str, low: float, high: float) -> str:
        return self("Clip", tensor, float(low), float(high))

    def emit_right_shift(self, tensor: str, shift: int) -> str:
        """Shift integers that are held in doubles, rounding down."""
        return self("Floor", self("Mul", tensor, 2.0**-shift))

    def emit_fma(self, value: Tensor, factor: Tensor, addend: Tensor, name: str = "") -> str:
        product = self("Mul", self.to_double(value), self.to_double(factor))
        return self("Cast", self("Add", product, self.to_double(addend)), to=FLOAT, name=name)

    def emit_weighted_sum(
        self, weights: np.ndarray, inputs: str, start: Tensor, indexes: str | None = None
    ) -> str:
        """start + Σ weights[i] * inputs[i], in that order, which MatMul would not keep.

        `indexes` select from the last axis of `start` and of each weights[i]. They do so one term
        at a time, so no tensor holds all the weights of every row.
        """
        step = self.create_subgraph()
        weight = "weight"
        if indexes:
            weight = step("Gather", weight, indexes, axis=weights.ndim - 2)
            start = self("Gather", start, indexes, axis=-1)
        step.emit_fma(weight, "input", "partial_sum", name="with_term")
        floats = (FLOAT, None)
        body = step.to_proto(
            dict.fromkeys(("partial_sum", "weight", "input"), floats), {"with_term": floats}
        )
        first = self("Expand", start, self("Shape", inputs, start=1))
        return self("Scan", first, weights, inputs, body=body, num_scan_inputs=2)

    def emit_program(self, program: list[Instruction], argument: str) -> str:
        values: list[Tensor] = [argument]
        for step in program[1:]:
            operands = [values[index] for index in step.operands]
            values.append(self._emit_instruction(step, *operands))
        return values[-1]

    def _emit_instruction(self, step: Instruction, *operands: Tensor) -> Tensor:
        """Bits are held in an int64, and only those of positive normal floats are needed."""
        match step.operation, *operands:
            case ("constant",):
                return np.array(
                    step.constant, np.float32 if step.value_type == "float" else np.int64
                )
            case "fma", value, factor, addend:
                return self.emit_fma(value, factor, addend)
            case "where", value, mask, otherwise:
                return self("Where", mask, value, otherwise)
            case "shift_left", bits, shift:
                return self("Mod", self("Mul", bits, 2 ** int(shift)), 2**32)
            case "shift_right", bits, shift:
                return self("Div", bits, 2 ** int(shift))
            case "to_float", integer:
                return self("Cast", integer, to=FLOAT)
            case "to_bits", value:
                value = self.to_double(value)
                log2 = self("Div", self("Log", value), np.log(2))
                exponent = self("Cast", self("Add", log2, 127 + 1e-9), to=INT64)
                significand = self("Div", value, self("Gather", _ULP_BY_EXPONENT, exponent))
                above = self("Mul", self("Sub", exponent, 1), _MANTISSA)
                return self("Add", above, self("Cast", significand, to=INT64))
            case "from_bits", bits:
                significand = self.to_double(self("Add", self("Mod", bits, _MANTISSA), _MANTISSA))
                ulp = self("Gather", _ULP_BY_EXPONENT, self("Div", bits, _MANTISSA))
                return self("Cast", self("Mul", significand, ulp), to=FLOAT)
        return self(_OPERATORS[step.operation], *operands)
