"""The model's outputs as the report presents them: predictions, or probabilities of classes."""

import numpy as np

from mcdist.data.preprocessing.encoder import Encoding
from mcdist.model.costs import get_cost_definition
from mcdist.model.predictor import Predictor


def compute_outputs(
    model: Predictor, inputs: np.ndarray, cost_values: np.ndarray | None
) -> np.ndarray:
    """Return (rows, classes) probabilities, or else (rows, targets) predictions."""
    scores = model.compute_scores(inputs)
    if model.loss_spec.class_count:
        return model.compute_probabilities(scores)
    return model.predict_values(scores, cost_values)


def describe_output(model: Predictor, encoding: Encoding, index: int) -> str:
    """Return the name of column `index` of `compute_outputs`."""
    if encoding.classes:
        return f"probability of {encoding.classes[index]}"
    if not get_cost_definition(model.loss_spec.cost).estimates_target:
        return "position"
    return f"predicted {encoding.target_names[index]}"
