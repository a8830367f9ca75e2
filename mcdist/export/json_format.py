"""The model as plain data. docs/export.md defines each field."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from mcdist.evaluation.rules import describe_rule
from mcdist.export.exported_model import ExportedModel
from mcdist.export.json_columns import describe_columns
from mcdist.model.costs.matrix import NO_COST_COLUMN
from mcdist.model.experts import Experts
from mcdist.model.network import Network
from mcdist.runs.schema import function_to_json

FORMAT_VERSION = 2
LINK_FORMAT_VERSION = 3  # of a model that needs the fields `link` and `exposure`
TRANSFORMS_FORMAT_VERSION = 4  # of a model in which a column has `transforms`
EXPERTS_FORMAT_VERSION = 5  # of a model that has `experts`


def render_model(model: ExportedModel) -> bytes:
    encoding, predictor = model.encoding, model.predictor
    network = predictor.network
    targets = zip(encoding.target_names, encoding.target_mean, encoding.target_scale, strict=True)
    document = {
        "format": "mcdist-model",
        "format_version": FORMAT_VERSION,
        "task": model.task,
        "columns": describe_columns(model),
        "missing": model.missing_numbers,
        "units": model.units,
        "targets": [{"name": name, "mean": mean, "scale": scale} for name, mean, scale in targets],
        "classes": encoding.classes,
        "activation": function_to_json(network.activation),
        "tree": [{"left": split.left, "right": split.right} for split in predictor.splits],
        "nodes": [
            {
                "gain": node.logit_scale,
                "shift": node.shift,
                "voters": [
                    describe_layers(network, weights)
                    for weights in node.members.astype("f4")
                    if model.uses_global_members
                ],
            }
            for node in predictor.nodes
        ],
        "pooling": predictor.nodes[0].pooling,
        "decision": _describe_decision(model) if encoding.classes else None,
    }
    if model.task == "regress-with-link":
        document |= _describe_link(model)
    if model.experts:
        document["format_version"] = EXPERTS_FORMAT_VERSION
        document["experts"] = _describe_experts(network, model.experts)
    return serialize_document(document, TRANSFORMS_FORMAT_VERSION)


def serialize_document(document: dict[str, Any], transforms_version: int) -> bytes:
    """Return `document` as JSON, at `transforms_version` or later if a column needs that."""
    if any("transforms" in column for column in document["columns"]):
        version = max(document["format_version"], transforms_version)
        document = document | {"format_version": version}
    indent = None if "experts" in document else 1  # which would indent millions of weights
    return (json.dumps(document, indent=indent, allow_nan=False) + "\n").encode()


def _describe_experts(global_network: Network, experts: Experts) -> dict[str, Any]:
    network = replace(global_network, sizes=experts.sizes)
    trees = [
        {
            "features": tree.features.tolist(),
            "thresholds": tree.thresholds.tolist(),
            "children": tree.children.tolist(),
            "leaves": [[describe_layers(network, weights) for weights in leaf] for leaf in members],
        }
        for tree, members in zip(experts.trees, experts.members, strict=True)
    ]
    return {"weight": experts.weight, "trees": trees}


def _describe_link(model: ExportedModel) -> dict[str, Any]:
    steps = [
        {"operation": step.operation, "type": step.value_type, "operands": step.operands}
        | ({"value": step.constant} if step.operation == "constant" else {})
        for step in model.trace_link()
    ]
    fields = {
        "format_version": LINK_FORMAT_VERSION,
        "link": {"name": model.link or "outputs", "steps": steps},
        "exposure": model.exposure,
    }
    if model.estimates_target:
        return fields
    names = model.encoding.target_names
    return fields | {"targets": [{"name": name, "mean": 0.0, "scale": 1.0} for name in names]}


def describe_layers(network: Network, weights: np.ndarray) -> list[dict[str, Any]]:
    return [
        {"weights": layer[:, :-1].tolist(), "biases": layer[:, -1].tolist()}
        for layer in network.split_layers(weights)
    ]


def describe_matrix_columns(model: ExportedModel) -> list[list[str | None]]:
    matrix = model.matrix
    assert matrix
    names = np.array([*model.cost_columns, None], object)  # NO_COST_COLUMN indexes the None
    indexes = matrix.column_indices or np.full(np.shape(matrix.factors), NO_COST_COLUMN)
    return names[np.array(indexes)].tolist()


def _describe_decision(model: ExportedModel) -> dict[str, Any]:
    decision, costs = model.predictor.decision, None
    offsets = decision.get_effective_offsets(model.loss_spec.output_count)
    if matrix := model.matrix:
        costs = {"factors": matrix.factors, "columns": describe_matrix_columns(model)}
    return {
        "in_words": describe_rule(model.loss_spec, decision, model.encoding.classes),
        "gain": decision.logit_scale,
        "shifts": model.pad_to_classes(decision.shifts).tolist(),
        "offsets": model.pad_to_classes(tuple(offsets)).tolist(),
        "costs": costs,
    }
