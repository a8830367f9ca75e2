"""A run's validated configuration and data, from which its searches are built."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np

from mcdist.data.preprocessing.baseline_inputs import undo_soft_clip
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.data.value_sample import ValueSample
from mcdist.methods.box import Box
from mcdist.methods.method import Method
from mcdist.methods.problem import FunctionProblem, NetworkProblem
from mcdist.methods.protocol import Search
from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.tree import CascadeSplit
from mcdist.model.user_function import UserFunction
from mcdist.serialization import stored

SUBSET_NAMES = ("train", "validation", "test")
_STREAMS_PER_NODE = 2**48


@dataclass(frozen=True)
class Architecture:
    """Everything that defines a model apart from its weights."""

    encoding: Encoding
    network: Network
    loss_spec: LossSpec
    # What the searches minimise, if not `loss_spec.cost`; a decision rule then serves that.
    searched_cost: str | None = None
    splits: tuple[CascadeSplit, ...] = ()
    tree_shape: str | None = None  # balanced or chain, if the splits were chosen from the rows
    ordered: bool = False
    row_seed: int = 0  # of the split, the folds and the permutations

    @property
    def searched_loss_spec(self) -> LossSpec:
        """The loss that each search minimises."""
        if self.searched_cost is None:
            return self.loss_spec
        if self.splits:
            return LossSpec(self.searched_cost, 2)
        return replace(self.loss_spec, cost=self.searched_cost, options={}, cost_column_names=())

    @property
    def chosen_link(self) -> str:
        """The link of a regression's `searched_cost`, which its own cost does not apply."""
        return get_cost_definition(self.searched_cost).link if self.searched_cost else ""

    def get_weight_names(self, network: Network | None = None) -> list[str]:
        labels = [str(label) for label in self.encoding.classes][-self.loss_spec.output_count :]
        outputs = ["right"] if self.splits else labels or self.encoding.target_names
        return (network or self.network).list_weight_names(self.encoding.feature_names, outputs)


@dataclass(frozen=True)
class FunctionSpec:
    """The function of `minimize`, and the names of its parameters."""

    function: UserFunction
    names: tuple[str, ...]


@stored("resampling")
@dataclass(frozen=True)
class ResamplingConfig:
    """The options of cross-validation and of the permutation test."""

    method: Annotated[Method, "procedure"]  # without a time limit
    fold_count: Annotated[int, "cv"] = 0  # 0: a single split into training and held-out rows
    gap: Annotated[int, "gap"] = 0
    permutation_count: Annotated[int, "shuffles"] = 0


@dataclass(frozen=True)
class NetworkSetup:
    method: Method
    box: Box
    architecture: Architecture
    subsets: dict[str, Examples]  # those of SUBSET_NAMES that have rows
    start: np.ndarray | None = None  # (weights,), or (members, weights) to continue an ensemble
    resampling: ResamplingConfig | None = None
    # For resampling, each subset's (rows, columns) values before any fitted transform.
    values: dict[str, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # the files that hold all its rows, if any do; not stored
    # If the inputs are quantised, each subset's (rows, features) inputs without quantisation.
    real_inputs: dict[str, np.ndarray] = field(default_factory=dict)
    # For the report, by subset. A run of an earlier release has none.
    value_samples: dict[str, ValueSample] = field(default_factory=dict)

    @property
    def model_spec(self) -> Architecture:
        return self.architecture

    def replace_model_spec(self, model_spec: Any) -> Self:
        return replace(self, architecture=model_spec)

    @property
    def functions(self) -> dict[str, str | UserFunction]:
        architecture = self.architecture
        return {"cost": architecture.loss_spec.cost, "activation": architecture.network.activation}

    def get_baseline_examples(self, subset: str) -> Examples:
        """Return the rows of `subset` with inputs that are neither quantised nor clipped."""
        examples = self.subsets[subset]
        if subset in self.real_inputs:
            return replace(examples, inputs=self.real_inputs[subset])
        return replace(examples, inputs=undo_soft_clip(self.architecture.encoding, examples.inputs))

    def create_searches(self) -> tuple[Search, ...]:
        """Return one search, or one for each node of a cascade."""
        architecture, validation = self.architecture, self.subsets.get("validation")
        encoding, class_count = architecture.encoding, architecture.loss_spec.class_count
        groups = [group for column in encoding.columns for group in column.prior_groups]
        sides = [split.get_sides(class_count) for split in architecture.splits]
        root = NetworkProblem(
            architecture.network,
            architecture.searched_loss_spec,
            self.box,
            encoding.clip_target_outliers(self.subsets["train"]),
            validation and encoding.clip_target_outliers(validation),
            sides=sides[0] if sides else None,
            ordered=architecture.ordered,
            feature_kinds=np.array(groups, np.int64),
            monotonic_signs=encoding.monotonic_signs,
        )
        descendants = (replace(root, sides=node_sides) for node_sides in sides[1:])
        return tuple(
            self.method.create_search(problem, node * _STREAMS_PER_NODE, self.start)
            for node, problem in enumerate([root, *descendants])
        )


@dataclass(frozen=True)
class FunctionSetup:
    """The setup of `minimize`. A parameter is `origin` + `unit` * a float32 weight."""

    method: Method
    box: Box
    function_spec: FunctionSpec
    origin: np.ndarray
    unit: np.ndarray
    start: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()

    @property
    def model_spec(self) -> FunctionSpec:
        return self.function_spec

    def replace_model_spec(self, model_spec: Any) -> Self:
        return replace(self, function_spec=model_spec)

    @property
    def functions(self) -> dict[str, str | UserFunction]:
        return {"cost": self.function_spec.function}

    @property
    def problem(self) -> FunctionProblem:
        return FunctionProblem(self.function_spec.function, self.box, self.origin, self.unit)

    def create_searches(self) -> tuple[Search, ...]:
        return (self.method.create_search(self.problem, 0, self.start),)


Setup = NetworkSetup | FunctionSetup
