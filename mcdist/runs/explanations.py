"""The columns that `explain` prints."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcdist.data.formatting import MessageCallback, format_list, quote_value
from mcdist.data.io.cells import make_key
from mcdist.data.preprocessing.encoder import Encoding, PredictionRows
from mcdist.data.seeds import derive_seed
from mcdist.errors import InputError
from mcdist.evaluation.background import select_background
from mcdist.evaluation.shapley import OutputFunction, ShapleySampler
from mcdist.model.ensemble import Ensemble
from mcdist.model.predictor import Predictor
from mcdist.model.quantization.predictor import QuantizedPredictor
from mcdist.runs.predictions import OutputColumns, compute_finite_scores
from mcdist.runs.setup import Architecture

# The background shrinks with the cube of the column count, from the maximum at _NARROW_COLUMNS.
_MIN_BACKGROUND_ROWS, _MAX_BACKGROUND_ROWS, _NARROW_COLUMNS = 32, 512, 8
_LARGE_BACKGROUND_ROWS = 128  # with fewer, the sampling error exceeds that of omitting members
_MIN_SPLIT_MEMBERS = 16
_MAX_IMPORTANCE_ROWS = 256


def build_background(
    model: Predictor,
    architecture: Architecture,
    inputs: np.ndarray,
    weights: np.ndarray,
    precise: bool = False,
) -> np.ndarray:
    """Return the background rows that represent the encoded `inputs` with the row `weights`."""
    encoding, seed = architecture.encoding, derive_seed("background", architecture.row_seed)
    count = _MAX_BACKGROUND_ROWS * _NARROW_COLUMNS**3 // len(encoding.columns) ** 3
    count = _MAX_BACKGROUND_ROWS if precise else count
    count = max(min(count, _MAX_BACKGROUND_ROWS, 2 * len(inputs)) // 8 * 8, _MIN_BACKGROUND_ROWS)
    submodels, feature_columns = _split_model(model, count), _list_feature_columns(encoding)
    return select_background(submodels, inputs, weights, feature_columns, count, seed)


class Explainer:
    """Divides predictions among the input columns, relative to (rows, features) `background`."""

    def __init__(self, model: Predictor, architecture: Architecture, background: np.ndarray):
        self._model, self._encoding, self._background = model, architecture.encoding, background
        self._baselines = _predict_outputs(model, background).mean(axis=0)
        self._sampler = ShapleySampler(
            _split_model(model, len(background)),
            background,
            _list_feature_columns(self._encoding),
            derive_seed("explanation", architecture.row_seed),
        )

    def explain_rows(self, rows: PredictionRows, output_index: int | None) -> OutputColumns:
        """Explain the class or target `output_index`, or if None each row's predicted class."""
        model, scores = self._model, compute_finite_scores(self._model, rows.inputs)
        if output_index is None:
            indices = model.predict_classes(scores, rows.cost_values)
        else:
            indices = np.full(len(scores), output_index)
        table = self._compute_contributions(rows.inputs, indices)
        table *= model.loss_spec.get_exposure(rows.cost_values)
        names, baseline_name = [column.name for column in self._encoding.columns], "baseline"
        while baseline_name in names:
            baseline_name += "_"
        return dict(zip([baseline_name, *names], table.T, strict=True))

    @cached_property
    def importances(self) -> np.ndarray:
        """Each column's mean absolute contribution to the background rows' predictions."""
        rows = self._background[:: -(-len(self._background) // _MAX_IMPORTANCE_ROWS)]
        outputs = _predict_outputs(self._model, rows)
        if self._encoding.classes:
            tables = [self._compute_contributions(rows, outputs.argmax(axis=1))]
        else:
            tables = [
                self._compute_contributions(rows, np.full(len(rows), index)) / (target.std() or 1)
                for index, target in enumerate(outputs.T)
            ]
        return np.abs(np.vstack(tables)[:, 1:]).mean(axis=0)

    def _compute_contributions(self, inputs: np.ndarray, indices: np.ndarray) -> np.ndarray:
        table = np.empty((len(inputs), 1 + len(self._encoding.columns)))
        for row, outputs in enumerate(_predict_outputs(self._model, inputs)):
            index = indices[row]
            table[row, 0] = baseline = self._baselines[index]
            total = outputs[index] - baseline
            table[row, 1:] = self._sampler.compute_contributions(inputs[row], index, total)
        return table


def find_output_index(
    encoding: Encoding, label: Any, target: Any, on_message: MessageCallback
) -> int | None:
    """Return the index of the class or target to explain, or None for the predicted class."""
    if encoding.classes and target is not None:
        raise InputError("--target is for regression: choose a class with --label")
    if not encoding.classes and label is not None:
        raise InputError("--label needs a run with classes")
    names = list(encoding.classes or encoding.target_names)
    option, requested = ("--label", label) if encoding.classes else ("--target", target)
    if requested is None:
        if encoding.classes:
            return 1 if len(names) == 2 else None
        if len(names) > 1:
            on_message(f"Explaining {quote_value(names[0])}: choose another target with --target")
        return 0
    for normalize in (str, make_key):
        if (key := normalize(requested)) in (keys := list(map(normalize, names))):
            return keys.index(key)
    choices = format_list([quote_value(name) for name in names])
    raise InputError(f"{option} {quote_value(requested)} is none of {choices}")


def _split_model(model: Predictor, background_count: int) -> list[OutputFunction]:
    """Return disjoint groups of the members of `model`, or all of it if they are few.

    Members differ far less than permutations do, so the same work gives more accurate values if
    each permutation is evaluated by one group.
    """
    has_few_members = min(len(node.members) for node in model.nodes) < _MIN_SPLIT_MEMBERS
    if has_few_members or isinstance(model, QuantizedPredictor):  # whose members are terms of a sum
        return [partial(_predict_outputs, model)]
    count, stride = (8, 1) if background_count >= _LARGE_BACKGROUND_ROWS else (4, 4)
    groups = (
        tuple(_select_members(node, index, count, stride) for node in model.nodes)
        for index in range(count)
    )
    return [partial(_predict_outputs, replace(model, nodes=nodes)) for nodes in groups]


def _select_members(node: Ensemble, index: int, count: int, stride: int) -> Ensemble:
    """Return group `index` of `count`, of every `stride`th member, with draws of one tree."""
    experts = node.experts
    if experts and count % len(experts.trees) == 0:
        start, tree = divmod(index, len(experts.trees))
        draws = experts.members[tree]
        draws = draws[:, start % draws.shape[1] :: stride * count // len(experts.trees)].copy()
        experts = replace(experts, trees=(experts.trees[tree],), members=(draws,))
    members = node.members[index * stride :: count * stride].copy()
    return replace(node, members=members, experts=experts)


def _list_feature_columns(encoding: Encoding) -> np.ndarray:
    widths = [len(column.feature_names) for column in encoding.columns]
    return np.repeat(np.arange(len(widths)), widths)


def _predict_outputs(model: Predictor, inputs: np.ndarray) -> np.ndarray:
    """Return the classes' probabilities, or the predictions for an exposure of 1."""
    scores = model.compute_scores(inputs)
    if model.loss_spec.class_count:
        return model.compute_probabilities(scores)
    # An exposure is the first cost column, and a regression reads no other.
    return model.predict_values(scores, np.ones((1, 1)))
