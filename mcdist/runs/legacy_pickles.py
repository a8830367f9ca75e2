"""Migrates the pickles of release 0.2.0, which name its internal classes, to format 2 data.

This module uses only that release's module paths, class names and field names. All of those
classes occur inside a `Run`, so between its `__new__` and its `__setstate__` the unpickler gets a
placeholder for each, whether or not a current module or class has the same name. It is imported
only when such a pickle is read.
"""

import contextlib
import importlib
import pickle
import sys
import threading
import traceback
import weakref
from types import ModuleType
from typing import Any

_CLASS_NAMES = {
    "mcdist.data.encoding.curve": {"Curve"},
    "mcdist.data.encoding.encoder": {"Encoding"},
    "mcdist.data.encoding.features": {"InputColumn", "Scaling"},
    "mcdist.data.encoding.units": {"Unit"},
    "mcdist.data.encoding.wild": {"Fences"},
    "mcdist.model.costs.definition": {"Goal"},
    "mcdist.model.costs.matrix": {"CostMatrix"},
    "mcdist.model.decision": {"Decision"},
    "mcdist.model.function_state": {"PickledFunction"},
    "mcdist.model.network": {"Network"},
    "mcdist.model.predictor": {"Predictor"},
    "mcdist.model.tree": {"Split"},
    "mcdist.model.user_function": {"UserFunction"},
    "mcdist.model.vote": {"Node"},
    "mcdist.model.whole.predictor": {"Arithmetic", "WholeDecision", "WholePredictor"},
    "mcdist.model.whole.quantiser": {"Quantiser"},
    "mcdist.runs.setup": {"Architecture", "Parameters"},
    "mcdist.runtime.record": {"Labelled", "Record"},
}

# `run` is a weak reference to the Run that this thread is reading, and `frame` is its reader's.
_reader = threading.local()


class _LegacyRecord:
    """A placeholder for an instance of any old class: the unpickler fills its `__dict__`."""


class _LegacyModule(ModuleType):
    """A module at an old path. Outside the reading of an old `Run`, it behaves as it did."""

    def __getattribute__(self, name: str) -> Any:
        class_names = _CLASS_NAMES.get(super().__getattribute__("__name__"), ())
        if name in class_names and _is_reading():
            return _LegacyRecord
        return super().__getattribute__(name)


def _is_reading() -> bool:
    """A failed load never finishes: it frees the run, or leaves the frame that read it."""
    if not (vars(_reader) and _reader.run() is not None):
        return False
    return any(frame is _reader.frame for frame, _ in traceback.walk_stack(sys._getframe()))


def start_reading(run: object) -> None:
    """Resolve the old classes to placeholders. Call it directly from the `__new__` of `run`."""
    for name in _CLASS_NAMES:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name)
    for name in _CLASS_NAMES:
        sys.modules.setdefault(name, ModuleType(name)).__class__ = _LegacyModule
    # The Python unpickler, which joblib uses, calls `__new__` from a method that returns at once.
    caller = sys._getframe(2)
    _reader.run, _reader.frame = weakref.ref(run), caller.f_back or caller


def finish_reading(state: dict[str, Any]) -> dict[str, Any]:
    """Return the old `state` of a `Run` with the keys that `runs.pickling` describes."""
    vars(_reader).clear()
    subject, checkpoint = state["subject"], state["checkpoint"]
    setup = {"format": 2, "procedure": checkpoint.attrs["procedure"]}
    if hasattr(subject, "function"):
        setup |= {"kind": "function", "names": list(subject.names)}
        functions = {"cost": subject.function}
    else:
        architecture = _convert_architecture(subject) | checkpoint.attrs["functions"]
        setup |= {"kind": "network", "architecture": architecture}
        functions = {"cost": subject.goal.cost, "activation": subject.network.activation}
    return {
        "setup": setup,
        "checkpoint": checkpoint.attrs,
        "arrays": {name: (array.dims, array.values) for name, array in checkpoint.arrays.items()},
        "functions": {
            role: _convert_function(function)
            for role, function in functions.items()
            if not isinstance(function, str)
        },
        "location": state["location"],
    }


def _convert_architecture(old: Any) -> dict[str, Any]:
    """Return `old` as JSON without the cost and the activation, which the checkpoint has."""
    options = dict(old.goal.options)
    if matrix := options.get("matrix"):
        options["matrix"] = {
            "type": "cost_matrix",
            "factors": matrix.factors,
            "stakes": matrix.stakes,
        }
    return _convert_value(
        {
            "encoding": old.encoding,
            "sizes": old.network.sizes,
            "cost_options": options,
            "searched_cost": old.searched_cost,
            "splits": [(split.left, split.right) for split in old.splits],
            "tree_shape": old.tree_shape,
            "ordered": old.ordered,
        }
    )


def _convert_value(old: Any) -> Any:
    """Return `old` as JSON. In an encoding, each field's name was also its key."""
    if isinstance(old, _LegacyRecord):
        old = vars(old)
    if isinstance(old, dict):
        return {key: _convert_value(item) for key, item in old.items()}
    return [_convert_value(item) for item in old] if isinstance(old, tuple | list) else old


def _convert_function(old: Any) -> dict[str, Any]:
    return {
        "name": old.name,
        "sha256": old.digest,
        "source": old.source,
        "format_1_sha256": old.format_1_digest,
        "pickled": old.given and (old.given.pickled, old.given.expected_digest),
    }


def migrate_estimator_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return an estimator's old `state`, its attributes by name, as versioned data."""
    old = pickle.loads(state["by_value"]) if "by_value" in state else state
    keys = {"_places": "class_indices", "_row_shape": "target_shape"}
    return {"format": 2, "attributes": {keys.get(name, name): old[name] for name in old}}
