"""A run's summary as typed fields, and its conversion to and from JSON. It loads no kernel.

The keys are public: `--json` prints them, and docs/reference.md describes them.
"""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Annotated, Any, NamedTuple, Self

from mcdist.serialization import from_fields, get_field_keys

SummaryJson = dict[str, Any]
CostsByName = dict[str, float | None]

FINISHED_STATUSES = ("converged", "stopped")


@dataclass(frozen=True, kw_only=True)
class _JsonRecord:
    """A dataclass whose JSON omits a field at its default, unless it was parsed with that key."""

    # The parsed object. It preserves explicit nulls, and the keys of methods that have no field.
    source: Annotated[SummaryJson, "source"] = field(default_factory=dict, repr=False)

    @classmethod
    def from_json(cls, items: SummaryJson) -> Self:
        return from_fields(cls, items | {"source": items})

    def to_json(self) -> SummaryJson:
        cls: type = type(self)
        items, keys = dict(self.source), get_field_keys(cls)
        for definition in fields(self)[1:]:
            key, value = keys[definition.name], getattr(self, definition.name)
            factory = definition.default_factory
            if key in items or value != (definition.default if factory is MISSING else factory()):
                items[key] = value
        return items

    def merge_fields(self, items: SummaryJson) -> Self:
        """Return a copy in which the JSON keys of `items` are added or replaced."""
        return self.from_json(self.to_json() | items)


@dataclass(frozen=True, kw_only=True)
class NodeSummary(_JsonRecord):
    """The result of one search: the only network, or one node of a cascade."""

    status: Annotated[str, "status"]
    train_cost: Annotated[float | None, "train_cost"] = None
    finished_chain_count: Annotated[int, "chains"] = 0
    started_chain_count: Annotated[int, "chains_begun"] = 0
    sweep_count: Annotated[int | None, "sweeps"] = None  # None unless the method is a sampler
    r_hat: Annotated[float | None, "r_hat"] = None
    chains_agree: Annotated[bool, "chains_agree"] = False
    needs_more_time: Annotated[bool, "more_would_help"] = False
    best_draw_cost: Annotated[float | None, "best_draw_cost"] = None
    clusters: Annotated[Sequence[SummaryJson] | None, "clusters"] = None
    candidates: Annotated[Sequence[SummaryJson], "candidates"] = ()
    # In a cascade: the training rows that reach the node, and its error rate on them.
    row_count: Annotated[int | None, "rows"] = None
    error_rate: Annotated[float | None, "error"] = None


class SubsetResult(NamedTuple):
    """The model's cost on one subset of rows, with its 95% interval and further metrics."""

    cost: float | None
    low: float | None = None
    high: float | None = None
    deviation: str = ""  # how a threshold rule misses its requested precision or fraction
    metrics: dict[str, CostsByName] | None = None  # for "model" and for each baseline


@dataclass(frozen=True, kw_only=True)
class RunSummary(_JsonRecord):
    """The state of a run at a checkpoint. A field that does not apply has its default."""

    status: Annotated[str, "status"]
    reason: Annotated[str, "reason"]
    method: Annotated[str, "method"]
    sample_count: Annotated[int, "samples"]
    invalid_count: Annotated[int, "invalid"]
    seconds: Annotated[float, "seconds"]
    task_seconds: Annotated[float, "task_seconds"]
    round_count: Annotated[int, "rounds"]
    retained_count: Annotated[int, "kept"]
    required_count: Annotated[int, "required"]
    train_cost: Annotated[float | None, "train_cost"]
    validation_cost: Annotated[float | None, "validation_cost"]
    nodes: Annotated[tuple[NodeSummary, ...], "nodes"]
    # None in a checkpoint of an earlier release.
    critical_path_seconds: Annotated[float | None, "critical_path_seconds"] = None
    location: Annotated[str | None, "run"] = None
    search_phrases: Annotated[Sequence[str], "search"] = ()
    notes: Annotated[Sequence[str], "remarks"] = ()

    cost_name: Annotated[str, "cost"] = ""
    cost_label: Annotated[str, "cost_label"] = ""
    cost_factor: Annotated[float, "cost_factor"] = 1  # multiplies a cost for display
    weight_count: Annotated[int, "weight_count"] = 0

    # The network. A run of `minimize` has none, so its `layer_sizes` are empty.
    layer_sizes: Annotated[Sequence[int], "sizes"] = ()
    task: Annotated[str, "task"] = ""
    link: Annotated[str | None, "link"] = None
    activation: Annotated[str, "activation"] = ""
    ensemble_size: Annotated[int, "vote"] = 1
    expert_count: Annotated[int, "expert_count"] = 0  # leaves, in all trees
    expert_weight: Annotated[float, "expert_weight"] = 0.0
    tree: Annotated[Sequence[dict[str, list[Any]]], "tree"] = ()  # labels "left" and "right"
    rule: Annotated[str | None, "rule"] = None
    threshold: Annotated[float | None, "threshold"] = None
    model_bytes: Annotated[int | None, "model_bytes"] = None
    bits: Annotated[int | None, "bits"] = None
    input_bits: Annotated[int | None, "input_bits"] = None
    candidates: Annotated[Sequence[SummaryJson], "candidates"] = ()

    # The evaluation.
    row_counts: Annotated[dict[str, int], "rows"] = field(default_factory=dict)  # by subset
    out_of_fold_row_count: Annotated[int | None, "out_of_fold_rows"] = None
    is_selected_by_validation: Annotated[bool, "validation_chose"] = False
    baselines: Annotated[dict[str, CostsByName], "baselines"] = field(default_factory=dict)
    train_deviation: Annotated[str, "train_deviation"] = ""
    test_cost: Annotated[float | None, "test_cost"] = None
    test_low: Annotated[float | None, "test_low"] = None
    test_high: Annotated[float | None, "test_high"] = None
    test_deviation: Annotated[str, "test_deviation"] = ""
    test_metrics: Annotated[dict[str, CostsByName] | None, "test_metrics"] = None

    # For squared error and deviances: "mae" and "rmse", of "model" and of each baseline.
    train_errors: Annotated[dict[str, CostsByName] | None, "train_errors"] = None
    validation_errors: Annotated[dict[str, CostsByName] | None, "validation_errors"] = None
    cv_errors: Annotated[dict[str, CostsByName] | None, "cv_errors"] = None
    test_errors: Annotated[dict[str, CostsByName] | None, "test_errors"] = None

    # Cross-validation and the permutation test.
    finished_fit_count: Annotated[int, "trials"] = 0
    requested_fit_count: Annotated[int, "trials_wanted"] = 0
    cv_row_count: Annotated[int | None, "cv_rows"] = None
    cv_cost: Annotated[float | None, "cv_cost"] = None
    cv_low: Annotated[float | None, "cv_low"] = None
    cv_high: Annotated[float | None, "cv_high"] = None
    cv_deviation: Annotated[str, "cv_deviation"] = ""
    cv_metrics: Annotated[dict[str, CostsByName] | None, "cv_metrics"] = None
    fold_costs: Annotated[Sequence[CostsByName], "folds"] = ()
    p_value: Annotated[float | None, "p_value"] = None
    unpermuted_cost: Annotated[float | None, "unshuffled_cost"] = None
    permutation_costs: Annotated[Sequence[float | None], "shuffle_costs"] = ()

    @classmethod
    def from_json(cls, items: SummaryJson) -> Self:
        return super().from_json(
            items | {"nodes": tuple(map(NodeSummary.from_json, items["nodes"]))}
        )

    def to_json(self) -> SummaryJson:
        return super().to_json() | {"nodes": [node.to_json() for node in self.nodes]}

    @property
    def is_finished(self) -> bool:
        return self.status in FINISHED_STATUSES

    def get_target_errors(self, subset: str) -> dict[str, CostsByName] | None:
        return {
            "train": self.train_errors,
            "validation": self.validation_errors,
            "cv": self.cv_errors,
            "test": self.test_errors,
        }[subset]

    def get_subset_result(self, subset: str) -> SubsetResult:
        """Return the result on `subset`, which is "train", "validation", "cv" or "test"."""
        return {
            "train": SubsetResult(self.train_cost, deviation=self.train_deviation),
            "validation": SubsetResult(self.validation_cost),
            "cv": SubsetResult(
                self.cv_cost, self.cv_low, self.cv_high, self.cv_deviation, self.cv_metrics
            ),
            "test": SubsetResult(
                self.test_cost,
                self.test_low,
                self.test_high,
                self.test_deviation,
                self.test_metrics,
            ),
        }[subset]
