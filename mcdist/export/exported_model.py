"""The view of a run's model that all export formats use."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from mcdist.data.io.cells import MISSING_MARKERS, make_key, parse_sentinels
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.data.preprocessing.features import InputColumn
from mcdist.data.preprocessing.is_missing import IsMissing
from mcdist.data.preprocessing.transform import Transform, map_transforms
from mcdist.errors import InputError
from mcdist.export.tracing import Instruction, UntraceableError, trace_elementwise, trace_function
from mcdist.kernel.elementary import exp, log
from mcdist.model.activations import get_activation
from mcdist.model.costs import LossSpec, get_cost_definition, get_function_name
from mcdist.model.costs.matrix import MATRIX, CostMatrix
from mcdist.model.experts import Experts
from mcdist.model.links import LINKS
from mcdist.model.loss_spec import EXPOSURE
from mcdist.model.predictor import Predictor

_Emitter = TypeVar("_Emitter")


@dataclass(frozen=True)
class ExportedModel:
    encoding: Encoding
    predictor: Predictor

    @property
    def loss_spec(self) -> LossSpec:
        return self.predictor.loss_spec

    @property
    def task(self) -> str:
        """A link or an exposure has a separate task, so no reader mistakes it for `regress`."""
        if self.link == "position" and not self.estimates_target:
            return "position"
        return "regress-with-link" if self.link or self.exposure else self.encoding.task

    @property
    def link(self) -> str:
        """A key of LINKS, or empty."""
        if self.encoding.classes:
            return ""
        return self.predictor.link or get_cost_definition(self.loss_spec.cost).link

    @property
    def estimates_target(self) -> bool:
        """Whether the link's values are scaled to the targets' units and by any exposure."""
        return get_cost_definition(self.loss_spec.cost).estimates_target

    @property
    def exposure(self) -> str | None:
        """The column that multiplies the predictions. It is the first of `cost_columns`."""
        has_exposure = self.loss_spec[EXPOSURE] is not None and self.estimates_target
        return self.encoding.cost_column_names[0] if has_exposure else None

    def trace_link(self) -> list[Instruction]:
        try:
            return trace_elementwise(LINKS[self.link or "outputs"], self.loss_spec.output_count)
        except UntraceableError as error:
            cost = get_function_name(self.loss_spec.cost)
            raise InputError(
                f"the link {self.link!r} of the cost {cost} cannot be exported: {error}"
            ) from None

    @property
    def missing_numbers(self) -> list[float]:
        """The numbers that `--missing` named."""
        return [value for value in parse_sentinels(self.encoding.missing) if np.isfinite(value)]

    @property
    def missing_texts(self) -> list[str]:
        """The texts that are a missing category, in any variant."""
        defaults = MISSING_MARKERS - set(map(make_key, self.encoding.not_missing))
        return sorted(defaults | set(self.encoding.missing))

    @property
    def units(self) -> dict[str, str]:
        return {unit.column: unit.symbol for unit in self.encoding.units}

    @property
    def weights(self) -> np.ndarray:
        """(nodes, members, weights), with zeros where an unfinished cascade lacks a member."""
        nodes = [node.members for node in self.predictor.nodes]
        count = max(map(len, nodes))
        return np.array([np.pad(node, ((0, count - len(node)), (0, 0))) for node in nodes], "f4")

    @property
    def experts(self) -> Experts | None:
        """The local experts, which only a model of one node can have."""
        return self.predictor.nodes[0].experts

    @property
    def uses_global_members(self) -> bool:
        return not self.experts or self.experts.weight != 1

    @property
    def layer_sizes(self) -> list[tuple[int, ...]]:
        """The layer sizes of each kind of network that is evaluated: global, then local."""
        global_sizes = [self.predictor.network.sizes] if self.uses_global_members else []
        return global_sizes + ([self.experts.sizes] if self.experts else [])

    @property
    def pools_probabilities(self) -> bool:
        return self.predictor.nodes[0].pooling == "probabilities"

    @property
    def matrix(self) -> CostMatrix | None:
        """The cost matrix, if the decision rule minimizes expected cost."""
        return self.loss_spec[MATRIX] if self.predictor.decision.needs_cost_values else None

    @property
    def cost_columns(self) -> tuple[str, ...]:
        """The columns that the decision reads, or the exposure."""
        return self.encoding.cost_column_names if self.matrix or self.exposure else ()

    @property
    def numeric_input_names(self) -> list[str]:
        return [column.name for column in self.encoding.columns if not has_text_categories(column)]

    @property
    def extra_column_names(self) -> list[str]:
        """The cost columns that are not numeric inputs. They follow the inputs."""
        return [name for name in self.cost_columns if name not in self.numeric_input_names]

    def pad_to_classes(self, values: tuple[float, ...]) -> np.ndarray:
        """Return one value per class from one per output, or none. The first of two gets 0."""
        return np.pad(np.array(values, float), (self.loss_spec.class_count - len(values), 0))

    @property
    def calibration(self) -> np.ndarray:
        """Each node's (logit scale, shift). A single node's sign favours the second class."""
        splits = self.predictor.splits
        sign = -1 if len(splits) == 1 and splits[0].right == (0,) else 1
        pairs = [(node.logit_scale, node.shift) for node in self.predictor.nodes]
        return sign * np.array(pairs, np.float32)

    @property
    def sides(self) -> np.ndarray:
        """(nodes, classes): 0 on the left, 1 on the right, -1 elsewhere."""
        class_count = self.loss_spec.class_count
        return np.array([split.get_sides(class_count) for split in self.predictor.splits])

    def trace_functions(self) -> dict[str, list[Instruction]]:
        """Return the scalar functions that the model needs, by their names in C."""
        network, functions = self.predictor.network, {}
        if max(map(len, self.layer_sizes)) > 2:
            if not (apply := get_activation(network.activation).apply):
                raise InputError(
                    f"the custom activation {get_function_name(network.activation)} is Python, "
                    "which ONNX and C cannot hold: use --format json, or a built-in activation"
                )
            functions["activation"] = trace_function(apply)
        if len(self.predictor.splits) > 1:
            functions["log_sigmoid"] = trace_function(lambda z: LINKS["log-sigmoid"]([z])[0])
        if self.pools_probabilities or self.matrix:
            functions["exponential"] = trace_function(exp)
        if self.pools_probabilities:
            functions["logarithm"] = trace_function(log)
        if self.link:
            functions["apply_link"] = self.trace_link()
        return functions


def get_emitter(emitters: dict[type, _Emitter], item: object, format_name: str) -> _Emitter:
    """Return the emitter for the type of `item`, which is a column or a transform."""
    if type(item) not in emitters:
        raise InputError(f"the {format_name} export has no emitter for {type(item).__name__}")
    return emitters[type(item)]


def has_missing_indicator(column: InputColumn) -> bool:
    """Return whether a missing value has its own feature, which an unknown category lacks."""
    types = set()

    def record_type(transform: Transform) -> Transform:
        types.add(type(transform))
        return transform

    map_transforms(column.transforms, record_type)
    return IsMissing in types


def has_text_categories(column: InputColumn) -> bool:
    """Return whether `column` is passed as text. All-numeric categories are passed as numbers."""
    return any(isinstance(category, str | bool) for category in column.categories)
