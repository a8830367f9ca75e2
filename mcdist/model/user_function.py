"""A custom cost or activation, specified as `file.py:name` or passed as a callable."""

import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from mcdist.errors import InputError
from mcdist.model.function_state import PickledFunction, compute_state_digest

_Function = TypeVar("_Function", bound=Callable[..., Any])

_STATE_PREFIX = "state-"  # absent from format 1's digests, which cover little but the source


def per_row(cost: _Function) -> _Function:
    """Mark a cost as one row's loss, to be averaged. If Numba can compile it, it runs compiled.

    >>> @per_row
    ... def too_low(truth, prediction):
    ...     return 3 * (truth - prediction) if prediction < truth else prediction - truth
    """
    cost.mcdist_per_row = True  # type: ignore[attr-defined]
    return cost


@dataclass(frozen=True)
class UserFunction:
    """A custom function. A run stores only `name` and `digest`, so loading one runs no code.

    `digest` covers the code and every value that it can reach at the time of `from_spec`.
    """

    name: str
    digest: str
    # The file's contents are sent to the workers, so they need no shared file system.
    source: bytes | None = field(default=None, compare=False, repr=False)
    given: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    format_1_digest: str | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_spec(cls, spec: "str | Callable[..., Any]") -> "UserFunction":
        if callable(spec):
            name = getattr(spec, "__name__", type(spec).__name__)
            text_digest = _hash_bytes(_build_format_1_text(spec).encode())
            return cls(name, _STATE_PREFIX + compute_state_digest(spec), None, spec, text_digest)
        path, _, name = spec.rpartition(":")
        try:
            source = Path(os.path.expanduser(path)).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        function, text_digest = _load_from_file(spec, source), _hash_bytes(source + name.encode())
        digest = _hash_bytes((text_digest + compute_state_digest(function)).encode())
        return cls(spec, _STATE_PREFIX + digest, source, function, text_digest)

    def matches(self, recorded: "UserFunction") -> bool:
        """Return whether the digest of `recorded`, in either format, is this function's."""
        return recorded.digest in (self.digest, self.format_1_digest)

    def get_callable(self) -> Callable[..., Any]:
        return self._function

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        if self.given is not None:
            return self.given
        if self.source is None:
            raise InputError(
                f"this run uses the custom function {self.name}: "
                "name it again with --cost or --activation, as when training"
            )
        return _load_from_file(self.name, self.source)

    def wrap_error(self, error: BaseException) -> InputError:
        return InputError(f"{self.name} raised {_format_error(error)}")

    def __getstate__(self) -> dict[str, Any]:
        """Send a file's source for the worker to execute, or a callable with its current state."""
        state = {item.name: getattr(self, item.name) for item in fields(self)}
        is_pickled = self.given is not None and self.source is None
        return state | {"given": PickledFunction.from_function(self.given) if is_pickled else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        given = state["given"]
        is_pickled = isinstance(given, PickledFunction)
        vars(self).update(state, given=given.load_function() if is_pickled else given)


def _load_from_file(spec: str, source: bytes) -> Callable[..., Any]:
    """Execute `source` and return the function in `spec`. Not cached: its data may change."""
    path, _, name = spec.rpartition(":")
    module = ModuleType(f"mcdist_user_{_hash_bytes(source)[:12]}")
    module.__file__ = os.path.expanduser(path)
    sys.modules[module.__name__] = module  # dataclasses and Numba look modules up there
    try:
        exec(compile(source, module.__file__, "exec", dont_inherit=True), module.__dict__)
    except Exception as error:
        raise InputError(f"loading {path} raised {_format_error(error)}") from error
    function = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{path} defines no function called {name!r}")
    return function


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _format_error(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def _build_format_1_text(function: Any) -> str:
    """Return the text that format 1 hashed for `function`. Stored runs depend on every byte."""
    if isinstance(function, functools.partial):
        text = _build_format_1_text(function.func)
        bound = [*function.args, *function.keywords.values()]
    elif inspect.isfunction(function := getattr(function, "py_func", function)):
        code, cells = function.__code__, function.__closure__ or ()
        bound = [*(function.__defaults__ or ()), *_read_cells(cells)]
        # A lambda's source is its entire line, and an interactively defined function has none.
        text = repr((code.co_code, code.co_names, list(filter(_is_scalar, code.co_consts))))
        with suppress(OSError):
            text = text if code.co_name == "<lambda>" else inspect.getsource(function)
    else:
        text, bound = getattr(function, "__name__", type(function).__name__), []
    return text + repr([value for value in bound if _is_scalar(value)])


def _read_cells(cells: Any) -> Iterator[Any]:
    for cell in cells:
        with suppress(ValueError):  # not yet assigned
            yield cell.cell_contents


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | str)
