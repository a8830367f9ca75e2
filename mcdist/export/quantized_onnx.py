"""A quantized model as an ONNX graph, with the inputs and outputs of any other export.

Doubles hold its integers exactly, and have more operators. Rows are the last axis.
"""

from typing import Any

import numpy as np

from mcdist.export import onnx_format
from mcdist.export.exported_model import ExportedModel
from mcdist.export.onnx_columns import emit_features, emit_fixed_point
from mcdist.export.onnx_graph import DOUBLE, INT64, OnnxGraph
from mcdist.model.costs.matrix import MATRIX, NO_COST_COLUMN
from mcdist.model.quantization.fixed_point import (
    MAX_SCORE,
    SCORE_UNIT,
    SCORES_PER_DOUBLING,
    approximate_log_sigmoid,
    approximate_odds,
)
from mcdist.model.quantization.predictor import (
    MAX_ACTIVATION,
    QuantizedDecision,
    QuantizedPredictor,
    get_off_activation,
)
from mcdist.model.quantization.quantizer import get_power_of_ten

_MAX_TABLE_INDEX = 32 * SCORES_PER_DOUBLING  # beyond it, both approximations are 0


def render_model(model: ExportedModel) -> bytes:
    graph, predictor = OnnxGraph("mcdist"), model.predictor
    assert isinstance(predictor, QuantizedPredictor)
    levels, nodes = emit_features(graph, model), range(len(predictor.nodes))
    scores = [_emit_node_scores(graph, predictor, levels, index) for index in nodes]
    if model.encoding.classes:
        class_scores = _emit_class_scores(graph, predictor, scores)
        outputs = _emit_classification(graph, model, predictor, class_scores)
    else:
        bases, decimals = predictor.arithmetic.bases, predictor.arithmetic.decimals
        integers = graph("Add", graph("Transpose", scores[0]), np.array(bases, float))
        graph("Div", integers, list(map(get_power_of_ten, decimals)), name="prediction")
        outputs = {"prediction": (DOUBLE, ["rows", model.loss_spec.output_count])}
    return onnx_format.serialize_model(graph, model, outputs)


def _emit_node_scores(
    graph: OnnxGraph, predictor: QuantizedPredictor, levels: str, index: int
) -> str:
    arithmetic, off, scores = predictor.arithmetic, get_off_activation(predictor.network), ""
    members = predictor.nodes[index].members
    for weights, multipliers in zip(members, arithmetic.multipliers[index], strict=True):
        *hidden, output = predictor.network.split_layers(weights.astype(float))
        activations = levels
        for layer in hidden:
            sums = graph("Add", graph("MatMul", layer[:, :-1], levels), layer[:, -1:])
            if off is None:
                sums = graph.emit_right_shift(sums, arithmetic.unit_shift)
                activations = graph.emit_clip(sums, 0, MAX_ACTIVATION)
            else:
                activations = graph("Where", graph("Greater", sums, 0.0), 1.0, float(off))
        totals = graph("MatMul", output[:, :-1], activations)
        totals = graph.emit_clip(totals, -arithmetic.max_total, arithmetic.max_total)
        products = graph("Mul", totals, np.array(multipliers, float)[:, None])
        term = graph("Add", graph.emit_right_shift(products, arithmetic.shift), output[:, -1:])
        scores = graph("Add", scores, term) if scores else term
        scores = graph.emit_clip(scores, -MAX_SCORE, MAX_SCORE)
    return scores


def _emit_lookup(graph: OnnxGraph, table: np.ndarray, indexes: str) -> str:
    indexes = graph.emit_clip(indexes, 0, _MAX_TABLE_INDEX)
    return graph("Gather", table, graph("Cast", indexes, to=INT64))


def _emit_class_scores(graph: OnnxGraph, predictor: QuantizedPredictor, nodes: list[str]) -> str:
    """Return the (classes, rows) integer scores, from the scores of `nodes`."""
    class_count = predictor.loss_spec.class_count
    if not predictor.splits:
        return graph("Pad", nodes[0], [1, 0, 0, 0]) if class_count == 2 else nodes[0]
    scores: Any = predictor.class_offsets.astype(float)[:, None]
    table = approximate_log_sigmoid(np.arange(_MAX_TABLE_INDEX + 1)).astype(float)
    for split, odds in zip(predictor.splits, nodes, strict=True):
        sides = split.get_sides(class_count)[:, None]
        linear_term = graph("Min", graph("Mul", odds, 2.0 * sides - 1), 0.0)
        log_sigmoid = graph("Add", linear_term, _emit_lookup(graph, table, graph("Abs", odds)))
        scores = graph("Add", scores, graph("Mul", log_sigmoid, 1.0 * (sides >= 0)))
        scores = graph.emit_clip(scores, -MAX_SCORE, MAX_SCORE)
    return scores


def _emit_classification(
    graph: OnnxGraph, model: ExportedModel, predictor: QuantizedPredictor, scores: str
) -> dict[str, Any]:
    chosen = graph("ArgMax", scores, axis=0, keepdims=0)
    if predictor.decision.costs:
        chosen = _emit_min_cost_class(graph, model, predictor.decision, scores)
    odds = graph("Sub", graph("Transpose", scores), predictor.class_offsets.astype(float))
    return onnx_format.emit_class_outputs(graph, model, chosen, graph("Mul", odds, SCORE_UNIT))


def _emit_min_cost_class(
    graph: OnnxGraph, model: ExportedModel, decision: QuantizedDecision, scores: str
) -> str:
    """Compare expected costs in int64, since with cost columns they exceed a double's precision."""
    table = approximate_odds(np.arange(_MAX_TABLE_INDEX + 1)) >> decision.power_shift
    odds = _emit_lookup(graph, table, graph("Sub", graph("ReduceMax", scores, [0]), scores))
    costs, columns = np.array(decision.costs).T, np.array(model.loss_spec[MATRIX].column_indices).T
    expected = graph("MatMul", costs * (columns == NO_COST_COLUMN) if columns.size else costs, odds)
    for index in range(len(model.cost_columns)):
        values = graph("Gather", onnx_format.read_cost_values(graph, model)[0], index)
        values = emit_fixed_point(graph, values, decision.cost_value_decimals)
        factors = graph("MatMul", costs * (columns == index), odds)
        expected = graph("Add", expected, graph("Mul", factors, graph("Cast", values, to=INT64)))
    min_cost = graph("Gather", expected, 0)
    chosen = graph("Mul", min_cost, 0)
    for predicted in range(1, len(costs)):
        cost = graph("Gather", expected, predicted)
        is_less = graph("Less", cost, min_cost)
        min_cost = graph("Where", is_less, cost, min_cost)
        chosen = graph("Where", is_less, predicted, chosen)
    return chosen
