"""A quantized model as plain data. docs/whole-numbers.md defines each field."""

from typing import Any

import numpy as np

from mcdist.evaluation.rules import describe_rule
from mcdist.export.exported_model import ExportedModel
from mcdist.export.json_columns import describe_columns
from mcdist.export.json_format import describe_layers, describe_matrix_columns, serialize_document
from mcdist.model.quantization.fixed_point import MAX_SCORE
from mcdist.model.quantization.predictor import MAX_ACTIVATION, QuantizedPredictor

FORMAT_VERSION = 1
TRANSFORMS_FORMAT_VERSION = 2  # of a model in which a column has `transforms`


def render_model(model: ExportedModel) -> bytes:
    encoding, predictor = model.encoding, model.predictor
    assert isinstance(predictor, QuantizedPredictor)
    arithmetic = predictor.arithmetic
    targets = zip(encoding.target_names, arithmetic.bases, arithmetic.decimals, strict=False)
    document = {
        "format": "mcdist-whole-model",
        "format_version": FORMAT_VERSION,
        "task": model.task,
        **predictor.get_summary_fields(),
        "columns": describe_columns(model, arithmetic.input_bits),
        "missing": model.missing_numbers,
        "units": model.units,
        "targets": [
            {"name": name, "base": base, "decimals": decimals} for name, base, decimals in targets
        ],
        "classes": encoding.classes,
        "activation": predictor.network.activation,
        "unit_shift": arithmetic.unit_shift,
        "shift": arithmetic.shift,
        "largest": {"signal": MAX_ACTIVATION, "total": arithmetic.max_total, "score": MAX_SCORE},
        "tree": [{"left": split.left, "right": split.right} for split in predictor.splits],
        "nodes": [
            [
                {"layers": describe_layers(predictor.network, weights), "multipliers": multipliers}
                for weights, multipliers in zip(node.members.astype(np.int64), factors, strict=True)
            ]
            for node, factors in zip(predictor.nodes, arithmetic.multipliers, strict=True)
        ],
        "decision": _describe_decision(model, predictor) if encoding.classes else None,
    }
    return serialize_document(document, TRANSFORMS_FORMAT_VERSION)


def _describe_decision(model: ExportedModel, predictor: QuantizedPredictor) -> dict[str, Any]:
    decision = predictor.decision
    costs = {
        "factors": decision.costs,
        "columns": describe_matrix_columns(model) if decision.costs else None,
        "decimals": decision.cost_value_decimals,
        "power_shift": decision.power_shift,
    }
    return {
        "in_words": describe_rule(predictor.loss_spec, decision, model.encoding.classes),
        "offsets": predictor.class_offsets.tolist(),
        "costs": costs if decision.costs else None,
    }
