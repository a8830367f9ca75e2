"""A run's setup and model as records, and back: format 3, which docs/run-format.md describes.

Every key here is part of the format. Reading one that was added later must supply a default.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from mcdist import __version__
from mcdist.data.preprocessing import temporal_columns  # noqa: F401  (registers stored types)
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.data.value_sample import ValueSample
from mcdist.errors import InputError
from mcdist.methods.box import Box
from mcdist.methods.method import Method
from mcdist.methods.protocol import Outcome
from mcdist.methods.registry import METHODS
from mcdist.model.costs import LossSpec
from mcdist.model.ensemble import Ensemble
from mcdist.model.examples import Examples
from mcdist.model.intervals import EnsembleDeviation, ResidualQuantiles
from mcdist.model.network import Network
from mcdist.model.predictor import Predictor
from mcdist.model.quantization.predictor import QuantizedPredictor
from mcdist.model.tree import CascadeSplit
from mcdist.model.user_function import UserFunction
from mcdist.runs.expert_schema import experts_from_arrays
from mcdist.runs.setup import (
    SUBSET_NAMES,
    Architecture,
    FunctionSetup,
    FunctionSpec,
    NetworkSetup,
    Setup,
)
from mcdist.runtime.record import LabelledArray, Record
from mcdist.serialization import from_json, to_json

FORMAT = 3
STATISTIC_PREFIX = "statistic_"  # of the arrays of a method's per-weight statistics
# Each array's field of `ResidualQuantiles`, and its dimensions.
_INTERVAL_ARRAYS = {
    "interval_knots": ("knots", ("output", "knot")),
    "interval_scales": ("scales", ("output", "knot")),
    "interval_quantiles": ("quantiles", ("output", "knot", "level")),
    "interval_bound_masses": ("bound_masses", ("output", "knot", "bound")),
    "interval_bounds": ("bounds", ("output", "bound")),
    "interval_span": ("span", ("output",)),
}
_REAL_INPUTS_SUFFIX = "_real_inputs"  # follows a subset's name
_SAMPLE_ROWS_SUFFIX, _SAMPLE_VALUES_SUFFIX = "_sample_rows", "_sample_values"
_UNSEARCHED_SUFFIXES = (_REAL_INPUTS_SUFFIX, _SAMPLE_ROWS_SUFFIX, _SAMPLE_VALUES_SUFFIX)


@dataclass(frozen=True, kw_only=True)
class _StoredArchitecture:
    """The keys of an architecture, apart from "encoding"."""

    sizes: Annotated[tuple[int, ...], "sizes"]
    # The functions that the run started with. Readers take the current ones from the checkpoint.
    activation: Annotated[Any, "activation"] = None
    cost: Annotated[Any, "cost"] = None
    cost_options: Annotated[dict[str, Any], "cost_options"]
    searched_cost: Annotated[str | None, "searched_cost"]
    splits: Annotated[tuple[tuple[tuple[int, ...], tuple[int, ...]], ...], "splits"]
    tree_shape: Annotated[str | None, "tree_shape"]
    ordered: Annotated[bool, "ordered"]
    row_seed: Annotated[int | None, "row_seed"] = None  # None: the rows were chosen by --seed


@dataclass(frozen=True)
class _StoredNode:
    logit_scale: Annotated[float, "gain"]
    shift: Annotated[float, "shift"]
    pooling: Annotated[str, "pooling"]
    expert_sizes: Annotated[tuple[int, ...], "expert_sizes"] = ()  # empty without local experts
    expert_weight: Annotated[float, "expert_weight"] = 0.0


@dataclass(frozen=True)
class _StoredModel:
    sizes: Annotated[tuple[int, ...], "sizes"]
    nodes: Annotated[tuple[_StoredNode, ...], "nodes"]
    decision: Annotated[Any, "decision"]  # a `Decision`, or its quantised subclass
    arithmetic: Annotated[Any, "whole"] = None  # of a quantised model


def setup_to_record(setup: Setup) -> Record:
    vectors = {"low": setup.box.low, "high": setup.box.high, "start": setup.start}
    if isinstance(setup, FunctionSetup):
        attrs: dict[str, Any] = {"kind": "function", "names": setup.function_spec.names}
        arrays = _label_weight_vectors(vectors | {"origin": setup.origin, "unit": setup.unit})
    else:
        attrs = {
            "kind": "network",
            "architecture": architecture_to_json(setup.architecture),
            "resampling": to_json(setup.resampling),
        }
        arrays = _label_weight_vectors(vectors)
        for subset, examples in setup.subsets.items():
            arrays |= _subset_to_arrays(subset, examples, setup.values.get(subset))
        for subset, inputs in setup.real_inputs.items():
            dimensions = (f"{subset}_row", "real_feature")
            arrays[subset + _REAL_INPUTS_SUFFIX] = LabelledArray(dimensions, inputs)
        for subset, sample in setup.value_samples.items():
            dimensions = (f"{subset}_sample_row", "column")
            arrays[subset + _SAMPLE_ROWS_SUFFIX] = LabelledArray(dimensions[:1], sample.rows)
            arrays[subset + _SAMPLE_VALUES_SUFFIX] = LabelledArray(dimensions, sample.values)
    attrs |= {
        "format": FORMAT,
        "procedure": method_to_json(setup.method),
        "notes": setup.notes,
        "fingerprint": compute_fingerprint(arrays),
        "mcdist_version": __version__,
    }
    return Record(json.loads(json.dumps(attrs)), arrays)


def setup_from_record(record: Record, model_spec: Architecture | FunctionSpec) -> Setup:
    arrays = {name: array.values for name, array in record.arrays.items()}
    method, box = method_from_json(record.attrs["procedure"]), Box(arrays["low"], arrays["high"])
    if isinstance(model_spec, FunctionSpec):
        return FunctionSetup(
            method, box, model_spec, arrays["origin"], arrays["unit"], arrays.get("start")
        )
    subsets = {
        subset: Examples(
            arrays[f"{subset}_inputs"],
            arrays[f"{subset}_targets"],
            arrays[f"{subset}_weights"],
            arrays.get(f"{subset}_stakes"),
            arrays.get(f"{subset}_groups"),
        )
        for subset in SUBSET_NAMES
        if f"{subset}_inputs" in arrays
    }

    def select_arrays(suffix: str) -> dict[str, np.ndarray]:
        return {subset: arrays[subset + suffix] for subset in subsets if subset + suffix in arrays}

    return NetworkSetup(
        method,
        box,
        model_spec,
        subsets,
        arrays.get("start"),
        from_json(record.attrs["resampling"]),
        select_arrays("_values"),
        tuple(record.attrs["notes"]),
        real_inputs=select_arrays(_REAL_INPUTS_SUFFIX),
        value_samples={
            subset: ValueSample(rows, arrays[subset + _SAMPLE_VALUES_SUFFIX])
            for subset, rows in select_arrays(_SAMPLE_ROWS_SUFFIX).items()
        },
    )


def model_spec_from_records(setup: Record, checkpoint: Record) -> Architecture | FunctionSpec:
    """Return the model specification, with the custom functions that `checkpoint` last used."""
    functions = functions_from_record(checkpoint)
    if setup.attrs["kind"] == "function":
        assert isinstance(functions["cost"], UserFunction)
        return FunctionSpec(functions["cost"], tuple(setup.attrs["names"]))
    attrs = dict(setup.attrs["architecture"])
    encoding = Encoding.from_json(attrs.pop("encoding"))
    stored: _StoredArchitecture = from_json(attrs, cls=_StoredArchitecture)
    return Architecture(
        encoding,
        Network(stored.sizes, functions["activation"]),
        build_loss_spec(encoding, functions["cost"], stored.cost_options),
        stored.searched_cost,
        tuple(CascadeSplit(left, right) for left, right in stored.splits),
        stored.tree_shape,
        stored.ordered,
        setup.attrs["procedure"]["seed"] if stored.row_seed is None else stored.row_seed,
    )


def build_loss_spec(
    encoding: Encoding, cost: str | UserFunction, options: dict[str, Any]
) -> LossSpec:
    return LossSpec(
        cost,
        len(encoding.classes),
        encoding.target_mean,
        encoding.target_scale,
        options=options,
        cost_column_names=encoding.cost_column_names,
        mean_exposure=encoding.mean_exposure,
    )


def architecture_to_json(architecture: Architecture) -> dict[str, Any]:
    stored = _StoredArchitecture(
        sizes=architecture.network.sizes,
        activation=function_to_json(architecture.network.activation),
        cost=function_to_json(architecture.loss_spec.cost),
        cost_options=architecture.loss_spec.options,
        searched_cost=architecture.searched_cost,
        splits=tuple((split.left, split.right) for split in architecture.splits),
        tree_shape=architecture.tree_shape,
        ordered=architecture.ordered,
        row_seed=architecture.row_seed,
    )
    return {"encoding": architecture.encoding.to_json()} | to_json(stored)


def _label_weight_vectors(vectors: dict[str, np.ndarray | None]) -> dict[str, LabelledArray]:
    return {
        name: LabelledArray(("start_member", "weight")[-vector.ndim :], vector)
        for name, vector in vectors.items()
        if vector is not None
    }


def _subset_to_arrays(
    subset: str, examples: Examples, values: np.ndarray | None
) -> dict[str, LabelledArray]:
    tables = {
        "inputs": (("feature",), examples.inputs),
        "targets": (("target",), examples.targets),
        "weights": ((), examples.weights),
        "stakes": (("stake",), examples.cost_values),
        "groups": ((), examples.groups),
        "values": (("column",), values),
    }
    return {
        f"{subset}_{name}": LabelledArray((f"{subset}_row", *dimensions), table)
        for name, (dimensions, table) in tables.items()
        if table is not None
    }


def compute_fingerprint(arrays: dict[str, LabelledArray]) -> str:
    """Return the SHA-256 of the `arrays` that searches read, so not the baselines' or report's."""
    digest = hashlib.sha256()
    for name in sorted(name for name in arrays if not name.endswith(_UNSEARCHED_SUFFIXES)):
        digest.update(np.ascontiguousarray(arrays[name].values).data)
    return digest.hexdigest()


def method_to_json(method: Method) -> dict[str, Any]:
    return {"method": method.name} | to_json(method)


def method_from_json(method_json: dict[str, Any]) -> Method:
    if method_json["method"] not in METHODS:
        raise InputError(f"this run needs --method {method_json['method']}: use a newer mcdist")
    return from_json(method_json)


def functions_to_json(setup: Setup) -> dict[str, Any]:
    return {role: function_to_json(function) for role, function in setup.functions.items()}


def function_to_json(function: str | UserFunction) -> Any:
    if isinstance(function, str):
        return function
    return {"name": function.name, "sha256": function.digest}


def functions_from_record(checkpoint: Record) -> dict[str, str | UserFunction]:
    return {
        role: value if isinstance(value, str) else UserFunction(value["name"], value["sha256"])
        for role, value in checkpoint.attrs["functions"].items()
    }


def results_to_arrays(outcomes: Sequence[Outcome], weight_count: int) -> dict[str, LabelledArray]:
    """Return the weights and estimates of `outcomes` as arrays that need no search state."""
    arrays = {}
    for name, row, tables in (
        ("weights", "voter", [outcome.weights for outcome in outcomes]),
        ("kept", "draw", [outcome.retained_draws for outcome in outcomes]),
    ):
        tables = [table.reshape(-1, weight_count).astype(np.float32) for table in tables]
        arrays[name] = LabelledArray((row, "weight"), np.concatenate(tables))
        nodes = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        arrays[f"{name}_node"] = LabelledArray((row,), nodes)
    costs = np.concatenate([outcome.retained_costs for outcome in outcomes])
    estimates = np.full((len(outcomes), 6, weight_count), np.nan)
    for node, outcome in enumerate(outcomes):
        if estimate := outcome.estimate:
            estimates[node] = (
                estimate.mean,
                estimate.std,
                estimate.margin_of_error,
                estimate.range_low,
                estimate.range_high,
                estimate.is_determined,
            )
    arrays["kept_cost"] = LabelledArray(("draw",), costs)
    arrays["estimate"] = LabelledArray(("node", "statistic", "weight"), estimates)
    unknown = np.full(weight_count, np.nan)
    for name in sorted({name for outcome in outcomes for name in outcome.statistics}):
        table = np.array([outcome.statistics.get(name, unknown) for outcome in outcomes], float)
        arrays[STATISTIC_PREFIX + name] = LabelledArray(("node", "weight"), table)
    return arrays


def interval_model_to_arrays(model: Predictor) -> dict[str, LabelledArray]:
    if not isinstance(model.interval_model, ResidualQuantiles):
        return {}
    return {
        name: LabelledArray(dimensions, getattr(model.interval_model, field))
        for name, (field, dimensions) in _INTERVAL_ARRAYS.items()
    }


def _interval_model_from_arrays(
    arrays: dict[str, np.ndarray],
) -> ResidualQuantiles | EnsembleDeviation | None:
    if "noise" in arrays:
        return EnsembleDeviation(arrays["noise"], arrays.get("misses"))
    fields = {
        field: arrays[name] for name, (field, _) in _INTERVAL_ARRAYS.items() if name in arrays
    }
    return ResidualQuantiles(**fields) if fields else None


def model_to_json(model: Predictor) -> dict[str, Any]:
    nodes = tuple(
        _StoredNode(
            node.logit_scale,
            node.shift,
            node.pooling,
            node.experts.sizes if node.experts else (),
            node.experts.weight if node.experts else 0.0,
        )
        for node in model.nodes
    )
    arithmetic = model.arithmetic if isinstance(model, QuantizedPredictor) else None
    return to_json(_StoredModel(model.network.sizes, nodes, model.decision, arithmetic))


def model_from_record(checkpoint: Record, architecture: Architecture) -> Predictor | None:
    """Return the model of `checkpoint`, or None until every node has weights."""
    stored: _StoredModel | None = from_json(checkpoint.attrs["model"], cls=_StoredModel)
    if stored is None:
        return None
    arrays = {name: array.values for name, array in checkpoint.arrays.items()}
    weights, node_indices = arrays["weights"], arrays["weights_node"]
    nodes = tuple(
        Ensemble(
            weights[node_indices == index],
            node.logit_scale,
            node.shift,
            node.pooling,
            experts_from_arrays(arrays, node.expert_sizes, node.expert_weight),
        )
        for index, node in enumerate(stored.nodes)
    )
    network = replace(architecture.network, sizes=stored.sizes)
    interval_model = _interval_model_from_arrays(arrays)
    arguments = (network, architecture.loss_spec, nodes, architecture.splits)
    if not stored.arithmetic:
        return Predictor(*arguments, stored.decision, interval_model, architecture.chosen_link)
    return QuantizedPredictor(
        *arguments,
        interval_model=interval_model,
        decision=stored.decision,
        arithmetic=stored.arithmetic,
        quantizers=architecture.encoding.quantizers,
    )
