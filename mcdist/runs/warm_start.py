"""Initial weights from an earlier run, a scikit-learn MLP or a vector."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.data.io.cells import choose_key_function
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.errors import InputError
from mcdist.kernel import exact_math
from mcdist.methods.method import Method
from mcdist.model.costs import get_target_link
from mcdist.model.ensemble import Ensemble
from mcdist.model.examples import Examples
from mcdist.model.objective import Objective
from mcdist.model.quantization.predictor import QuantizedPredictor
from mcdist.runs.functions import is_custom_function
from mcdist.runs.run import Run, load
from mcdist.runs.setup import Architecture

_RETRAINING_NOTE = "Start: continuing an ensemble of {} networks, with its encoding and its shape"
_BEST_MEMBER_NOTE = (
    "The start is an ensemble of {} networks. The search begins at the best of them, "
    "and its result may be worse than the ensemble"
)


@dataclass(frozen=True)
class WarmStart:
    """The source of the initial weights, and the options of the new run that it determines."""

    source: Any = None
    hidden: tuple[int, ...] | None = None
    activation: Any = None
    encoding: Encoding | None = None
    link: str | None = None  # from its outputs to its predictions, if that is known

    def get_notes(self, method: type[Method]) -> tuple[str, ...]:
        if not isinstance(self.source, Ensemble) or len(self.source.members) == 1:
            return ()
        note = _RETRAINING_NOTE if method.continues_ensembles else _BEST_MEMBER_NOTE
        return (note.format(len(self.source.members)),)

    def compute_weights(self, architecture: Architecture, train: Examples) -> np.ndarray | None:
        """Return one network's weights: of an ensemble, the member that fits `train` best."""
        network, encoding = architecture.network, architecture.encoding
        if self.source is None:
            return None
        if isinstance(self.source, Ensemble):
            scorer = Objective(network, architecture.searched_loss_spec, train).build_scorer()
            return self.source.members[scorer.compute_costs(self.source.members).argmin()]
        if hasattr(self.source, "coefs_"):
            weights = _convert_mlp_weights(self.source, encoding, self.link)
        else:
            weights = np.array(self.source, float)
        if weights.shape != (network.weight_count,) or not np.isfinite(weights).all():
            raise InputError(f"start must hold {network.weight_count} finite weights")
        return weights.astype(np.float32)


def resolve_warm_start(source: Any, hidden: tuple[int, ...] | None, activation: Any) -> WarmStart:
    """Return the start for `source`. `hidden` and `activation`, if given, must match it."""
    if isinstance(source, str | os.PathLike | Run):
        custom = activation if is_custom_function(activation) else None
        run = source if isinstance(source, Run) else load(source, activation=custom)
        model = run.predictor
        if isinstance(model, QuantizedPredictor):
            raise InputError("--start cannot take an integer model: resume that run instead")
        member_count = len(model.nodes[0].members)
        # The default model is an ensemble although the user asked for none, so it is accepted.
        if model.splits or (member_count > 1 and not run.encoding.scaling.expand_features):
            raise InputError(
                "--start takes one network, not a cascade or an ensemble: train it with --hidden"
            )
        start = WarmStart(
            model.nodes[0],
            model.network.sizes[1:-1],
            model.network.activation,
            run.encoding,
            model.link or get_target_link(model.loss_spec.cost),
        )
    elif hasattr(source, "coefs_"):
        sizes = tuple(len(bias) for bias in source.intercepts_[:-1])
        link = "exp" if getattr(source, "out_activation_", "") == "exp" else ""
        start = WarmStart(source, sizes, source.activation, link=link)
    elif hasattr(source, "fit"):
        raise InputError("start must be a fitted MLPClassifier or MLPRegressor")
    else:
        return WarmStart(source)
    if hidden not in (None, start.hidden):
        raise InputError(f"--hidden must be left out, or match the start's {start.hidden}")
    has_builtin_activation = start.hidden and isinstance(start.activation, str)
    if has_builtin_activation and activation not in (None, start.activation):
        raise InputError(f"--activation must be left out, or match the start's {start.activation}")
    return start


def _convert_mlp_weights(mlp: Any, encoding: Encoding, link: str | None) -> np.ndarray:
    """Return the weights of `mlp` in the standardised units and class order of `encoding`."""
    layers = [
        np.column_stack([weights.T, biases]).astype(float)
        for weights, biases in zip(mlp.coefs_, mlp.intercepts_, strict=True)
    ]
    columns, first = encoding.columns, layers[0]
    names = [column.name for column in columns]
    if len(columns) != first.shape[1] - 1 or any(column.categories for column in columns):
        raise InputError(
            f"the MLP has {first.shape[1] - 1} numeric inputs, which the table must match"
        )
    if encoding.has_header and list(getattr(mlp, "feature_names_in_", names)) != names:
        raise InputError("the table must have the MLP's columns, in the same order")
    first[:, -1] += (first[:, :-1] * [column.mean for column in columns]).sum(axis=1)
    first[:, :-1] *= [column.scale for column in columns]
    # The MLP has no input for a column's outlier features, so their weights start at 0.
    layers[0] = np.zeros((len(first), len(encoding.feature_names) + 1))
    layers[0][:, [*(features.start for features in encoding.feature_slices), -1]] = first
    last = layers[-1]
    make_key = choose_key_function(encoding.classes)
    mlp_keys = [make_key(label) for label in np.asarray(getattr(mlp, "classes_", ())).tolist()]
    class_keys = [make_key(label) for label in encoding.classes]
    if sorted(mlp_keys) != sorted(class_keys) or (
        not class_keys and len(last) != len(encoding.target_mean)
    ):
        raise InputError("the MLP was fitted to other classes or targets than the table has")
    if len(class_keys) == 2:
        last *= 1 if mlp_keys == class_keys else -1
    elif class_keys:
        last[:] = last[[mlp_keys.index(label) for label in class_keys]]
    elif link:
        last[:, -1] -= exact_math.log(encoding.target_scale)
    else:
        last[:, -1] -= encoding.target_mean
        last /= np.array(encoding.target_scale)[:, None]
    return np.concatenate([layer.ravel() for layer in layers])
