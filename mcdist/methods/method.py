"""The base class of a registry entry: a method's options, validation, searches and summary.

A subclass is a frozen dataclass, marked `stored` under the method's name. A run stores its fields:
the resolved options and the tuning constants. The latter take `compare=False`, since a run may be
continued under a release whose constants differ.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from mcdist.data.preprocessing.encoder import Encoding
from mcdist.methods.box import Box
from mcdist.methods.options import HIDDEN
from mcdist.methods.problem import Problem
from mcdist.methods.protocol import Outcome, Search
from mcdist.model.activations import DEFAULT_ACTIVATION
from mcdist.model.costs import LossSpec, get_cost_definition, make_default_loss_spec
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.predictor import Predictor
from mcdist.model.user_function import UserFunction
from mcdist.options import Option
from mcdist.summary import RunSummary, SummaryJson


@dataclass(frozen=True)
class Request:
    """The user's options. `loss_spec`, `train` and `encoding` are None until the table is read."""

    options: Mapping[str, Any]  # the options of methods and costs that were given, by name
    cost: str | UserFunction | None = None
    seed: int = 0
    time: float | None = None
    validation: float | None = None
    loss_spec: LossSpec | None = None
    train: Examples | None = None
    stored_method: "Method | None" = None  # of the run that this request may continue
    encoding: Encoding | None = None
    is_cascade: bool = False

    def __getitem__(self, option: Option) -> Any:
        return self.options.get(option.name, option.default)

    def __contains__(self, option: Option) -> bool:
        return option.name in self.options


@dataclass(frozen=True, kw_only=True)
class Method:
    seed: Annotated[int, "seed"] = 0
    time: Annotated[float | None, "time"] = None  # the limit, in seconds over all resumes

    name: ClassVar[str]
    options: ClassVar[tuple[Option, ...]] = ()
    budget_fields: ClassVar[tuple[str, ...]] = ("time",)  # the fields that `resume` may change
    needs_two_classes: ClassVar[bool] = False  # if so, more classes need a cascade
    default_activation: ClassVar[str] = DEFAULT_ACTIVATION
    default_cost: ClassVar[str | None] = None  # None: the task's default
    uses_validation: ClassVar[bool] = False  # whether rows are held out by default
    continues_ensembles: ClassVar[bool] = False  # if so, its start is (members, weights)
    minimizes_functions: ClassVar[bool] = False  # as well as training networks
    supports_monotonic: ClassVar[bool] = False  # whether it obeys the problem's box or its signs
    minimizes_loss: ClassVar[bool] = True  # if so, its outputs under log loss are logits

    @classmethod
    def get_unsupported_reason(cls, request: Request) -> str:
        """Return why `request` is unsupported, as a phrase to follow the method's name, or ""."""
        return ""

    @classmethod
    def is_default_candidate(cls, request: Request) -> bool:
        return True

    @classmethod
    def expands_features(cls, request: Request) -> bool:
        """Return whether a numeric column may be expanded into several features."""
        return False

    @classmethod
    def get_input_bits(cls, request: Request) -> int:
        """Return the bit width of the integer features, or 0 for floating-point features."""
        return 0

    @classmethod
    def build_network(
        cls, request: Request, inputs: int, outputs: int, activation: str | UserFunction
    ) -> Network:
        hidden = request.options.get(HIDDEN.name, (8,) if outputs <= 8 else (16,))
        return Network((inputs, *hidden, outputs), activation)

    @classmethod
    def get_search_loss(cls, loss_spec: LossSpec, is_node: bool) -> LossSpec:
        """Return the loss to minimize. If it is not `loss_spec`, a decision rule is fitted later.

        Cascade nodes (`is_node`) use log loss, whose sum over the nodes is the tree's log loss.
        """
        is_searchable = get_cost_definition(loss_spec.cost).is_searchable(loss_spec)
        return loss_spec if is_searchable and not is_node else make_default_loss_spec(loss_spec)

    @classmethod
    def from_request(cls, request: Request, box: Box, names: list[str]) -> Self:
        """Resolve `request` for the weights called `names`; raise InputError if it is invalid."""
        return cls(seed=request.seed, time=request.time)

    def create_search(self, problem: Problem, stream: int, start: np.ndarray | None) -> Search:
        """Return a search of `problem` that uses random streams `stream` to `stream + 2**48`."""
        raise NotImplementedError

    def finalize_model(
        self, model: Predictor, outcomes: Sequence[Outcome], encoding: Encoding, train: Examples
    ) -> Predictor:
        """Return the model to store, given the `model` built from `outcomes`."""
        return model

    def get_summary_fields(self, summary: RunSummary) -> SummaryJson:
        """Return this method's additional summary fields."""
        return {}

    def extend_budget(self, more: Request, summary: RunSummary) -> Self:
        """Return a copy with the budget options of `more`. The caller extends the time limit."""
        return self

    def describe_search(self, summary: RunSummary) -> list[str]:
        """Return phrases for the printed summary's line about the search."""
        return []

    def get_notes(self, summary: RunSummary) -> list[str]:
        """Return sentences for the end of the printed summary."""
        return []

    def explain_unchanged_model(self, summary: RunSummary) -> str:
        """Return why further time gave the same weights, as a clause."""
        return "the search found no better one in that time"

    def get_resume_hint(self, summary: RunSummary) -> str:
        """Return the `resume` options that would extend a finished run, or ""."""
        return ""

    def describe_sample_log(self, searches: int) -> str:
        """Return the disk usage of --save-samples for `searches` searches, or "" if it is off."""
        return ""

    def clear_budget(self) -> Self:
        return replace(self, **dict.fromkeys(self.budget_fields))  # type: ignore[arg-type]
