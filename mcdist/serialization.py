"""The one serialiser: dataclasses as JSON, under type names and keys of the run format.

    @stored("zoom.chain")
    @dataclass(frozen=True)
    class ZoomChain:
        index: Annotated[int, "number"]

The class and its fields may be renamed; the two strings may not. A new field needs a default,
which older runs then get. A dataclass without `@stored` is written without a type name, and is
read as the class in its field's annotation.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import numpy as np

_Class = TypeVar("_Class", bound=type)

_CLASSES: dict[str, type] = {}
_TYPE_NAMES: dict[type, str] = {}
_FIELD_KEYS: dict[type, dict[str, str]] = {}


def stored(type_name: str) -> Callable[[_Class], _Class]:
    """Return a decorator that registers a dataclass under `type_name`."""

    def register_class(cls: _Class) -> _Class:
        get_field_keys(cls)  # so that a field without a key fails at import
        _CLASSES[type_name], _TYPE_NAMES[cls] = cls, type_name
        return cls

    return register_class


def get_field_keys(cls: type) -> dict[str, str]:
    """Return the JSON key of each field of the dataclass `cls`, by field name."""
    if cls not in _FIELD_KEYS:
        fields = dataclasses.fields(cls)
        if unkeyed := [field.name for field in fields if not hasattr(field.type, "__metadata__")]:
            raise TypeError(f'{cls.__name__}.{unkeyed[0]} needs a key: Annotated[type, "key"]')
        _FIELD_KEYS[cls] = {field.name: get_args(field.type)[1] for field in fields}
    return _FIELD_KEYS[cls]


def to_json(value: Any, put_array: Callable[[np.ndarray], Any] = np.ndarray.tolist) -> Any:
    """Return `value` as strict JSON, with the result of `put_array` in place of each array."""
    cls: type = type(value)
    if cls in (int, str, bool, type(None)):
        return value
    if isinstance(value, np.ndarray):
        return put_array(value)
    if dataclasses.is_dataclass(value):
        header = {"type": _TYPE_NAMES[cls]} if cls in _TYPE_NAMES else {}
        value = header | {key: getattr(value, name) for name, key in get_field_keys(cls).items()}
    if isinstance(value, dict):
        return {key: to_json(item, put_array) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(item, put_array) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    is_non_finite = isinstance(value, float) and not math.isfinite(value)
    return {"float": repr(value)} if is_non_finite else value


def from_json(
    value: Any, get_array: Callable[[dict[str, Any]], Any] = dict, cls: type | None = None
) -> Any:
    """Invert `to_json`. `cls` is the dataclass of the objects in `value` that have no type name.

    Only `cls`, the classes in its annotations and `@stored` classes are built, so no other code
    runs. Lists become tuples, and a key that no field has is ignored.
    """
    if isinstance(value, list):
        return tuple(from_json(item, get_array, cls) for item in value)
    if not isinstance(value, dict):
        return value
    if "float" in value:
        return float(value["float"])
    if "array" in value:
        return get_array(value)
    if not (cls := _CLASSES[value["type"]] if "type" in value else cls):
        return {key: from_json(item, get_array) for key, item in value.items()}
    annotations = {field.name: field.type for field in dataclasses.fields(cls)}
    arguments = {
        name: from_json(value[key], get_array, _find_untagged_class(annotations[name]))
        for name, key in get_field_keys(cls).items()
        if key in value
    }
    return cls(**arguments)


def _find_untagged_class(annotation: Any) -> type | None:
    """Return the first dataclass without a type name in `annotation`, such as `tuple[X, ...]`."""
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return None if annotation in _TYPE_NAMES else annotation
    return next(filter(None, map(_find_untagged_class, get_args(annotation))), None)


def from_fields(cls: type, items: dict[str, Any]) -> Any:
    return cls(**{name: items[key] for name, key in get_field_keys(cls).items() if key in items})


def finite_or_none(number: float | None) -> float | None:
    """Return `number`, or None if it is not finite, since a summary is strict JSON."""
    return float(number) if number is not None and math.isfinite(number) else None
