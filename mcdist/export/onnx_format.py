"""The model as an ONNX graph from a table's raw values to labels or numbers.

Inside the graph, rows are the last axis.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from mcdist import __version__
from mcdist.export.exported_model import ExportedModel, has_text_categories
from mcdist.export.flat_forest import FlatForest
from mcdist.export.onnx_columns import emit_features, emit_number
from mcdist.export.onnx_graph import DOUBLE, FLOAT, INT64, ML_DOMAIN, OnnxGraph, onnx
from mcdist.export.onnx_routing import emit_leaf_indexes
from mcdist.model.experts import Experts

OPSET, IR_VERSION = 20, 9  # the first with RegexFullMatch
_OPSETS = {"": OPSET, ML_DOMAIN: 2}  # the first with a LabelEncoder that has keys and values


def render_model(model: ExportedModel) -> bytes:
    graph = OnnxGraph("mcdist")
    scores = _emit_scores(graph, model, graph("Cast", emit_features(graph, model), to=FLOAT))
    emit_outputs = _emit_classification if model.encoding.classes else _emit_regression
    return serialize_model(graph, model, emit_outputs(graph, model, scores))


def serialize_model(graph: OnnxGraph, model: ExportedModel, outputs: dict[str, Any]) -> bytes:
    encoding = model.encoding
    groups = {
        "numbers": list_numeric_names(model),
        "texts": [column.name for column in encoding.columns if has_text_categories(column)],
    }
    types = {"numbers": DOUBLE, "texts": onnx.TensorProto.STRING}
    inputs = {name: (types[name], ["rows", len(names)]) for name, names in groups.items() if names}
    proto = onnx.helper.make_model(
        graph.to_proto(inputs, outputs),
        opset_imports=[
            onnx.helper.make_opsetid(name, _OPSETS[name]) for name in sorted(graph.domains)
        ],
        ir_version=IR_VERSION,
        producer_name="mcdist",
        producer_version=__version__,
    )
    metadata = {"classes": encoding.classes, "targets": encoding.target_names, "units": model.units}
    properties = {name: json.dumps(value) for name, value in {**groups, **metadata}.items()}
    onnx.helper.set_model_props(proto, properties)
    return proto.SerializeToString()


def list_numeric_names(model: ExportedModel) -> list[str]:
    return model.numeric_input_names + model.extra_column_names


def read_cost_values(graph: OnnxGraph, model: ExportedModel) -> tuple[str, str]:
    """Return the (cost columns, rows) values, and a mask of those that are missing or infinite."""
    indexes = [list_numeric_names(model).index(name) for name in model.cost_columns]
    cells = graph("Gather", graph("Transpose", "numbers"), indexes)
    values = emit_number(graph, None, cells, model)
    return cells, graph("Or", graph("IsNaN", values), graph("IsInf", values))


def _emit_scores(graph: OnnxGraph, model: ExportedModel, features: str) -> str:
    """Return (outputs, rows) scores, as `Predictor.compute_scores`, with all networks batched."""
    functions, nodes = model.trace_functions(), model.predictor.nodes
    if model.experts:
        return _emit_blend(graph, model, model.experts, features)
    outputs = _emit_global_members(graph, model, features)
    if not model.predictor.splits:
        return graph("Squeeze", outputs, [1])
    logit_scale, shift = model.calibration.T[:, :, None]
    odds = graph("Add", graph("Mul", graph("Squeeze", outputs, [0]), logit_scale), shift)
    if len(nodes) == 1:
        return odds
    both = graph("Mul", graph("Unsqueeze", odds, [1]), np.array([[-1], [1]], "f4"))
    log_sigmoids = graph("Flatten", graph.emit_program(functions["log_sigmoid"], both), axis=2)
    is_on_side = model.sides[:, None] == np.array([[0], [1]])
    weights = is_on_side.reshape(2 * len(nodes), -1, 1).astype("f4")
    return graph.emit_weighted_sum(weights, log_sigmoids, np.zeros_like(weights[0]))


def _emit_global_members(graph: OnnxGraph, model: ExportedModel, features: str) -> str:
    """Return the (outputs, nodes, rows) pooled outputs of the nodes' members."""
    layers = [layer.T[..., None] for layer in model.predictor.network.split_layers(model.weights)]
    member_counts = [len(node.members) for node in model.predictor.nodes]
    return _emit_pooling(graph, model, _emit_layers(graph, model, layers, features), member_counts)


def _emit_blend(graph: OnnxGraph, model: ExportedModel, experts: Experts, features: str) -> str:
    """Return (outputs, rows), as `Ensemble.compute_outputs`. The trees are batched like nodes."""
    forest, tree_count = FlatForest.from_experts(experts), len(experts.trees)
    network = replace(model.predictor.network, sizes=experts.sizes)
    layers = [layer.T for layer in network.split_layers(forest.members)]
    leaves = emit_leaf_indexes(graph, forest, features)
    activations = _emit_layers(graph, model, layers, features, leaves)
    pooled = _emit_pooling(graph, model, activations, [forest.members.shape[1]])
    by_tree = graph("Transpose", pooled, perm=[1, 0, 2])
    total = graph.emit_weighted_sum(np.ones(tree_count, "f4"), by_tree, np.zeros(1, "f4"))
    local_outputs = graph("Div", total, np.float32(tree_count))
    if not model.uses_global_members:
        return local_outputs
    outputs = graph("Squeeze", _emit_global_members(graph, model, features), [1])
    return graph(
        "Add",
        graph("Mul", outputs, np.float32(1 - experts.weight)),
        graph("Mul", local_outputs, np.float32(experts.weight)),
    )


def _emit_layers(
    graph: OnnxGraph,
    model: ExportedModel,
    layers: list[np.ndarray],
    features: str,
    leaves: str | None = None,
) -> str:
    """Return (outputs, members, nodes, rows), for `layers` of (inputs + 1, units, members, ...).

    Their last axes are (nodes, 1), or one axis that the (trees, rows) `leaves` index.
    """
    activations = graph("Unsqueeze", features, [1, 2])
    for depth, layer in enumerate(layers):
        if depth:
            activations = graph.emit_program(model.trace_functions()["activation"], activations)
        activations = graph.emit_weighted_sum(layer[:-1], activations, layer[-1], leaves)
    return activations


def _emit_pooling(
    graph: OnnxGraph, model: ExportedModel, activations: str, member_counts: list[int]
) -> str:
    """Pool (outputs, members, nodes, rows) `activations` over the members, as `Ensemble` does."""
    counts = np.array(member_counts, "f4")[:, None]
    is_member = (np.arange(counts.max())[:, None, None] < counts).astype("f4")
    outputs = model.predictor.network.sizes[-1]
    if model.pools_probabilities:
        scores = (
            graph("Pad", activations, [1, 0, 0, 0, 0, 0, 0, 0]) if outputs == 1 else activations
        )
        activations = graph("Sqrt", _emit_softmax(graph, model, scores, max(2, outputs)))
    by_member = graph("Transpose", activations, perm=[1, 0, 2, 3])
    total = graph.emit_weighted_sum(is_member, by_member, np.zeros(1, "f4"))
    if not model.pools_probabilities:
        return graph("Div", total, counts)
    logs = graph.emit_program(model.trace_functions()["logarithm"], graph("Div", counts, total))
    logs = graph("Mul", logs, np.array(-2, "f4"))
    if outputs > 1:
        return logs
    return graph("Sub", graph("Gather", logs, [1]), graph("Gather", logs, [0]))


def _emit_softmax(graph: OnnxGraph, model: ExportedModel, scores: str, classes: int) -> str:
    """Return the softmax over the first axis of `scores`, with the kernel's arithmetic."""
    shifted = graph("Sub", scores, graph("ReduceMax", scores, [0]))
    powers = graph.emit_program(model.trace_functions()["exponential"], shifted)
    total = graph.emit_weighted_sum(np.ones(classes, "f4"), powers, np.zeros(1, "f4"))
    return graph("Div", powers, total)


def _emit_decision(graph: OnnxGraph, model: ExportedModel, scores: str) -> str:
    """Return the (rows,) class indexes that `Decision` chooses for (classes, rows) `scores`."""
    decision, matrix = model.predictor.decision, model.matrix
    if matrix or decision.rule == "offsets":
        scores = graph("Mul", scores, np.float32(decision.logit_scale))
        for terms in (decision.shifts, decision.offsets):
            scores = graph("Add", scores, model.pad_to_classes(terms).astype("f4")[:, None])
    if not matrix:
        return graph("ArgMax", scores, axis=0, keepdims=0)
    probabilities = graph.to_double(_emit_softmax(graph, model, scores, len(matrix.factors)))
    if matrix.column_indices:
        cost_values, _ = read_cost_values(graph, model)
        cost_values = graph("Pad", cost_values, [0, 0, 1, 0], 1.0)  # NO_COST_COLUMN indexes the 1
    expected: Any = np.zeros(1)
    for true, costs in enumerate(np.array(matrix.factors, float)[..., None]):
        if matrix.column_indices:
            costs = graph("Mul", costs, graph("Gather", cost_values, matrix.column_indices[true]))
        expected = graph(
            "Add", expected, graph("Mul", graph("Gather", probabilities, [true]), costs)
        )
    return graph("ArgMin", expected, axis=0, keepdims=0)


def _emit_classification(graph: OnnxGraph, model: ExportedModel, scores: str) -> dict[str, Any]:
    classes, decision = model.encoding.classes, model.predictor.decision
    if len(classes) == 2:
        scores = graph("Pad", scores, [1, 0, 0, 0])  # the first class scores 0
    odds = graph("Mul", graph.to_double(graph("Transpose", scores)), decision.logit_scale)
    odds = graph("Add", odds, model.pad_to_classes(decision.shifts))
    return emit_class_outputs(graph, model, _emit_decision(graph, model, scores), odds)


def emit_class_outputs(
    graph: OnnxGraph, model: ExportedModel, chosen: str, odds: str
) -> dict[str, Any]:
    classes = model.encoding.classes
    labels = np.array(classes)
    if labels.dtype.kind not in "bif":
        labels = np.array(list(map(str, classes)), object)
    if model.cost_columns:
        # No label of every type can mean "none", and ONNX has no assertion. An index out of
        # bounds stops the run, as `predict` stops, and the error message names this node.
        is_invalid = graph("Cast", read_cost_values(graph, model)[1], to=INT64)
        index = graph("ReduceSum", is_invalid, [0], keepdims=0)
        chosen = graph("Add", chosen, graph("Gather", [0], index, name="cost_column_is_missing"))
    graph("Gather", labels, chosen, name="prediction")
    graph("Softmax", odds, name="probabilities")
    return {
        "prediction": (onnx.helper.np_dtype_to_tensor_dtype(labels.dtype), ["rows"]),
        "probabilities": (DOUBLE, ["rows", len(classes)]),
    }


def _emit_regression(graph: OnnxGraph, model: ExportedModel, scores: str) -> dict[str, Any]:
    """As `convert_to_predictions`. A row whose exposure is missing or negative gives NaN."""
    loss_spec, scores = model.loss_spec, graph("Transpose", scores)
    numbers = graph.to_double(graph.emit_program(model.trace_link(), scores))
    if model.estimates_target:
        numbers = graph("Add", graph("Mul", numbers, loss_spec.target_scale), loss_spec.target_mean)
    if model.exposure:
        exposure, is_missing = read_cost_values(graph, model)
        is_invalid = graph("Or", is_missing, graph("Less", exposure, 0.0))
        exposure = graph("Gather", graph("Where", is_invalid, np.nan, exposure), [0])
        numbers = graph("Mul", numbers, graph("Transpose", exposure))
    graph("Identity", numbers, name="prediction")
    return {"prediction": (DOUBLE, ["rows", loss_spec.output_count])}
