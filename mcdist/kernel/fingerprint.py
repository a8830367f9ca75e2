"""A digest of a function's code and of every value that the code can reach.

The digest is equal in every process, so it depends on no address and no set order. Pickle is
unsuitable: it stores most functions by name, and can give equal values unequal bytes.

Stored runs hold these digests. Any change to the hashed bytes, including the marker strings below,
makes those runs reject their unchanged function.
"""

import functools
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from mcdist.kernel.inspection import collect_names, get_closure_cells, read_source

Slot = tuple[int, Any]
"""An object's id, with one of its attribute names, keys or indices, or with ENTIRE_OBJECT."""
ENTIRE_OBJECT = object()

_SCALAR_TYPES = {type(None), type(...), bool, int, float, complex, str, bytes}
_MAX_DEPTH = 60  # deeper values are deferred, to stay within Python's recursion limit
# Reading from these mutates them, so their state is not part of a function's identity.
_STREAM_TYPES = {
    "_io._IOBase",
    "itertools.count",
    "numpy.random._generator.Generator",
    "numpy.random.mtrand.RandomState",
    "queue.Queue",
    "random.Random",
    "tqdm.std.tqdm",
}
_CLASS_INTERNALS = {"__annotate__", "__annotate_func__", "_abc_impl", "_value2member_map_"}


class Fingerprint:
    """Hashes object graphs. Functions and classes count by name if `is_library(file)` is true.

    The values of the `ignored` slots are skipped. With `use_source`, source text replaces bytecode
    where it exists. It must be false to compare with a process that lacks the sources.
    """

    def __init__(
        self,
        is_library: Callable[[str], bool],
        ignored: Collection[Slot] = (),
        use_source: bool = True,
    ) -> None:
        self._is_library, self._ignored, self._use_source = is_library, ignored, use_source
        self._seen: dict[int, tuple[Any, bytes]] = {}  # holds each object, so no id is reused
        self._deferred: list[Any] = []
        self._depth = 0
        self.user_modules: set[str] = set()
        """The names of the visited modules that are not libraries."""

    def compute_digest(self, value: Any) -> str:
        digest = hashlib.sha256(self._hash_value(value))
        while self._deferred:
            digest.update(self._hash_value(self._deferred.pop()))
        return digest.hexdigest()

    def _hash_value(self, value: Any) -> bytes:
        if type(value) in _SCALAR_TYPES:
            return hashlib.sha256(_encode_scalar(value)).digest()
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if self._depth == _MAX_DEPTH:
            self._deferred.append(value)
            return b"put off"
        self._seen[id(value)] = value, b"circle"
        self._depth += 1
        digest = hashlib.sha256()
        for part in self._decompose_value(value):
            digest.update(self._hash_value(part))
        self._depth -= 1
        self._seen[id(value)] = value, digest.digest()
        return digest.digest()

    def _decompose_value(self, value: Any) -> list[Any]:
        """Return the simpler values that together determine `value`."""
        value_type = type(value)
        if (id(value), ENTIRE_OBJECT) in self._ignored:
            return []
        if value_type in (list, tuple):
            items = list(self._drop_ignored(value, dict(enumerate(value))).values())
            # fast path for a table's column
            if {type(None), float, str}.issuperset(map(type, items)):
                return [f"cells in a {value_type.__name__}", ascii(items)]
            return [value_type.__name__, *items]
        if value_type in (set, frozenset):
            return ["set", *sorted(map(self._hash_value, value))]
        if value_type is dict:  # sorted, since insertion order may come from a set
            pairs = self._drop_ignored(value, value).items()
            digests = (self._hash_value(key) + self._hash_value(item) for key, item in pairs)
            return ["dict", *sorted(digests)]
        if value_type in (np.ndarray, np.memmap):
            return self._decompose_array(value)
        if value_type is CodeType:
            return [value.co_code, value.co_consts, value.co_names, _get_parameter_names(value)]
        if value_type is MethodType:
            return [value.__func__, value.__self__]
        if value_type is property:
            return [value.fget]
        if value_type in (staticmethod, classmethod):
            return [value.__func__]
        if value_type is functools.cached_property:
            return [value.func]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if name := self._find_library_name(value):
            return [name]
        if value_type is FunctionType:
            return self._decompose_function(value)
        if isinstance(value, type):
            return self._decompose_class(value)
        return self._decompose_object(value)

    def _drop_ignored(self, owner: Any, items: Mapping[Any, Any]) -> dict[Any, Any]:
        if not self._ignored:
            return dict(items)
        return {key: item for key, item in items.items() if (id(owner), key) not in self._ignored}

    def _is_user_module(self, module_name: str | None) -> bool:
        module = sys.modules.get(module_name or "")
        if module_name in sys.builtin_module_names:
            return False
        file = getattr(module, "__file__", None)
        # Under a profiler or a debugger, `__main__` has the tool's file and the user's code.
        if file and module_name != "__main__" and self._is_library(file):
            return False
        if module and module_name:
            self.user_modules.add(module_name)
        return True

    def _find_library_name(self, value: Any) -> str | None:
        """Return the name under which a library exports `value`, if one does."""
        with suppress(Exception):  # attribute access on an arbitrary object may raise anything
            module, name = value.__module__, value.__qualname__
            exported = functools.reduce(getattr, name.split("."), sys.modules[module])
            if exported is value and not self._is_user_module(module):
                return f"{module.partition('.')[0]}.{name}"  # libraries move their private modules
        return None

    def _decompose_function(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        bound = [self._read_closure(function), function.__defaults__, function.__kwdefaults__]
        if not self._is_user_module(function.__globals__.get("__name__")):
            return [function.__qualname__, code, *bound]
        attributes = self._drop_ignored(function, vars(function))
        text = read_source(code) if self._use_source else None
        return [text or code, *bound, attributes, self._read_globals(function)]

    def _read_closure(self, function: FunctionType) -> dict[str, Any]:
        values = {}
        for name, cell in get_closure_cells(function).items():
            if (id(cell), ENTIRE_OBJECT) not in self._ignored:
                with suppress(ValueError):  # not yet assigned
                    values[name] = cell.cell_contents
        return values

    def _read_globals(self, function: FunctionType) -> dict[str, Any]:
        """Return the globals that `function` reads, including attributes of modules."""
        variables, imports, attributes = collect_names(function.__code__)
        scope = function.__globals__
        values = {name: scope[name] for name in variables if name in scope}
        values = self._drop_ignored(scope, values)
        values |= {f"import {name}": self._import_user_module(name, scope) for name in imports}
        pending, visited = [*values.items(), *self._read_closure(function).items()], set()
        while pending:
            path, module = pending.pop()
            if not isinstance(module, ModuleType) or id(module) in visited:
                continue
            visited.add(id(module))
            is_user_module = self._is_user_module(module.__name__)
            members = {name: vars(module)[name] for name in attributes if name in vars(module)}
            for name, value in self._drop_ignored(vars(module), members).items():
                if is_user_module or isinstance(value, int | float | np.ndarray):
                    values[f"{path}.{name}"] = value
                    pending.append((f"{path}.{name}", value))
        return values

    def _import_user_module(self, name: str, scope: dict[str, Any]) -> ModuleType | None:
        """Import the module `name`, which a function imports lazily, unless it is a library."""
        with suppress(Exception):  # the call will report it
            name = importlib.util.resolve_name(name, scope.get("__package__"))
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec and spec.has_location and not self._is_library(spec.origin or ""):
                return importlib.import_module(name)
        return None

    def _decompose_class(self, value_type: type) -> list[Any]:
        if not self._is_user_module(value_type.__module__):
            return [value_type.__qualname__]
        members = {
            name: member
            for name, member in self._drop_ignored(value_type, vars(value_type)).items()
            if name not in _CLASS_INTERNALS
            and (not name.startswith("__") or inspect.isfunction(member))
        }
        return [value_type.__name__, value_type.__bases__, members]

    def _decompose_array(self, array: np.ndarray) -> list[Any]:
        if self._ignored and array.ndim and len(array) <= 1000:  # such as count[0] += 1
            rows = self._drop_ignored(array, dict.fromkeys(range(len(array))))
            array = array[list(rows)] if len(rows) < len(array) else array
        layout = [str(array.dtype), array.shape]
        if array.dtype.char in "gG":  # long doubles have uninitialised padding
            array = array.astype(str)
        if array.dtype.kind not in "biufcmMSU":  # pointers, or records with padding
            return [*layout, array.tolist()]
        content = np.ascontiguousarray(array).ravel().view(np.uint8)
        return [*layout, hashlib.sha256(content.data).digest()]

    def _decompose_object(self, value: Any) -> list[Any]:
        value_type = type(value)
        base_names = {f"{base.__module__}.{base.__name__}" for base in value_type.__mro__}
        attributes = getattr(value, "__dict__", {})
        if base_names & _STREAM_TYPES:
            return [value_type.__name__]
        if "__wrapped__" in attributes and not self._is_user_module(value_type.__module__):
            return [attributes["__wrapped__"]]  # a Numba dispatcher or a memoised function
        if pandas := sys.modules.get("pandas"):  # its pickles depend on how a table was built
            if isinstance(value, pandas.DataFrame):
                return [value.columns, value.index, *(column.array for _, column in value.items())]
            if isinstance(value, pandas.Series):
                return [value.name, value.index, value.array]
            if isinstance(value, pandas.Index):
                return [list(value.names), str(value.dtype), np.asarray(value)]
            if isinstance(value, pandas.api.extensions.ExtensionArray):
                return [str(value.dtype), np.asarray(value), getattr(value, "categories", None)]
        if isinstance(value, set | frozenset):
            return [value_type, set(value), attributes]
        if isinstance(value, Counter):  # whose pickle holds its items in an argument
            return [value_type, self._drop_ignored(value, value)]
        try:
            reduction = value.__reduce_ex__(4)
        except Exception:  # a lock, a connection, a view
            state = self._filter_state(value, dict(attributes))
            return [value_type, dict(value) if isinstance(value, Mapping) else None, state]
        if isinstance(reduction, str):
            return [reduction]
        _, arguments, state, items, pairs = (*reduction, None, None, None)[:5]
        pairs = self._drop_ignored(value, dict(pairs or ()))
        return [value_type, arguments, self._filter_state(value, state), list(items or ()), pairs]

    def _filter_state(self, value: Any, state: Any) -> Any:
        """Return the pickled `state` of `value` without ignored slots and cached properties."""
        match state:
            case (None | dict() as in_dict, dict() as in_slots):
                state = (in_dict or {}) | in_slots
            case None:
                state = {}
        if not isinstance(state, dict):
            return state
        return {
            name: item
            for name, item in self._drop_ignored(value, state).items()
            if not isinstance(getattr(type(value), str(name), None), functools.cached_property)
        }


def _encode_scalar(value: Any) -> bytes:
    if type(value) is bytes:
        return b"b" + value
    return (hex(value) if type(value) is int else ascii(value)).encode()


def _get_parameter_names(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
