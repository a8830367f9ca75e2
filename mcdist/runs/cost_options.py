"""A cost's options as given, and the `LossSpec` that they define for an encoding."""

from dataclasses import dataclass
from typing import Any, Self

from mcdist.data.preprocessing.encoder import Encoding
from mcdist.errors import InputError
from mcdist.methods.method import Request
from mcdist.model.costs import COST_COLUMN, LossSpec, get_cost_definition, get_function_name
from mcdist.model.costs.matrix import MATRIX
from mcdist.model.loss_spec import EXPOSURE
from mcdist.model.user_function import UserFunction
from mcdist.options import format_flag
from mcdist.runs.matrix_file import MatrixInput
from mcdist.runs.schema import build_loss_spec


@dataclass(frozen=True)
class CostOptions:
    values: dict[str, Any]  # only those that differ from their defaults

    @classmethod
    def from_request(cls, request: Request) -> Self:
        if request.cost is None:
            return cls({})
        cost = get_cost_definition(request.cost)
        for option in cost.required_options:
            if option not in request:
                raise InputError(
                    f"--cost {request.cost} needs {format_flag(option.name)} {option.metavar}"
                )
        values = {option: request[option] for option in cost.options if option in request}
        if MATRIX in values:
            values[MATRIX] = MatrixInput.from_source(values[MATRIX])
        return cls(
            {option.name: value for option, value in values.items() if value != option.default}
        )

    @property
    def cost_column_names(self) -> tuple[str, ...]:
        """The names of the table columns that the cost reads."""
        if EXPOSURE.name in self.values:
            return (self.values[EXPOSURE.name],)
        matrix = self.values.get(MATRIX.name)
        return matrix.cost_column_names if matrix else self.values.get(COST_COLUMN.name, ())

    def build_loss_spec(self, cost: str | UserFunction, encoding: Encoding) -> LossSpec:
        definition, values = get_cost_definition(cost), dict(self.values)
        if encoding.task not in definition.tasks:
            raise InputError(
                f"--cost {get_function_name(cost)} does not go with --task {encoding.task}"
            )
        scales = () if encoding.classes else encoding.target_scale
        if not all(1e-100 < scale < 1e100 for scale in scales):
            raise InputError(
                "the scale of the target must lie between 1e-100 and 1e100: rescale it"
            )
        if MATRIX.name in values:
            if set(encoding.cost_column_names) & set(encoding.target_names):
                raise InputError("--matrix cannot name the target column: it would leak")
            values[MATRIX.name] = values[MATRIX.name].to_cost_matrix(encoding.classes)
        loss_spec = build_loss_spec(encoding, cost, values)
        definition.check_loss_spec(loss_spec)
        return loss_spec
