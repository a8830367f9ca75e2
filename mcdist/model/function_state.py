"""Hashes and pickles a custom function together with the values that it reads."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cloudpickle

from mcdist.errors import InputError
from mcdist.kernel.fingerprint import Fingerprint
from mcdist.kernel.inspection import is_in_standard_library
from mcdist.model.mutated_slots import find_mutated_slots

_PACKAGE = Path(__file__).parent.parent
_PICKLING_LOCK = threading.RLock()  # cloudpickle's list of modules is shared by all threads


def compute_state_digest(function: Callable[..., Any]) -> str:
    """Return a digest of the code of `function` and of the current values that it reaches."""
    is_per_row = getattr(function, "mcdist_per_row", False)
    return _build_fingerprint(function).compute_digest((function, is_per_row))


@dataclass(frozen=True)
class PickledFunction:
    """A pickled function, with the globals that it has in this process.

    With plain pickling a worker would import the function's module again, and lose any value that
    was assigned there after the import.
    """

    pickled: bytes
    expected_digest: str | None = None  # set if the worker must import the function's module

    @classmethod
    def from_function(cls, function: Any) -> Self:
        fingerprint = _build_fingerprint(function, use_source=False)
        digest = fingerprint.compute_digest(function)
        with suppress(Exception), _PICKLING_LOCK, ExitStack() as stack:
            for name in fingerprint.user_modules - cloudpickle.list_registry_pickle_by_value():
                module = sys.modules[name]
                if not _is_installed(getattr(module, "__file__", None) or name):
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return cls(cloudpickle.dumps(function))
        # A global such as a lock or an open file cannot be pickled, so the worker imports it.
        return cls(cloudpickle.dumps(function), digest)

    def load_function(self) -> Callable[..., Any]:
        function = cloudpickle.loads(self.pickled)
        if self.expected_digest is None:
            return function
        digest = _build_fingerprint(function, use_source=False).compute_digest(function)
        return function if digest == self.expected_digest else _raise_state_mismatch


def _raise_state_mismatch(*_: Any, **__: Any) -> None:
    raise InputError(
        "the custom function references an object that cannot be pickled, and importing its "
        "module on a worker gives other values than in this process: assign them in the module, "
        "or use workers=1"
    )


def _build_fingerprint(function: Any, use_source: bool = True) -> Fingerprint:
    """Return a hasher that identifies installed code by name, except the file of `function`."""
    source_file = _find_source_file(function)

    def is_library(file: str) -> bool:
        return file != source_file and _is_installed(file)

    return Fingerprint(is_library, find_mutated_slots(function, is_library), use_source)


def _find_source_file(function: Any) -> str | None:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    if not inspect.isroutine(function):
        function = type(function).__call__
    return function.__code__.co_filename if hasattr(function, "__code__") else None


@functools.cache
def _is_installed(file: str) -> bool:
    path = Path(file)
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(_PACKAGE) or is_in_standard_library(file)
