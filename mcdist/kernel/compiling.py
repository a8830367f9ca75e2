"""Lazy Numba compilation, with a disk cache that processes can share and that is never stale.

A build is identified by one digest of the sources of the compiled layers. Code from any other file,
such as a registered activation, is keyed by its fingerprint. A process whose sources have changed
since it imported mcdist bypasses the cache.
"""

import dataclasses
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np

from mcdist.kernel.disk_cache import DiskCache
from mcdist.kernel.fingerprint import Fingerprint
from mcdist.kernel.inspection import is_in_standard_library
from mcdist.kernel.installation import has_changed_since_import
from mcdist.kernel.numba_internals import (
    CacheEntry,
    compile_cfunc,
    compile_dispatcher,
    describe_processor,
)

_PACKAGE = Path(__file__).parent.parent
_COMPILED_LAYERS = ("kernel", "model", "methods")
_COMPILERS = (llvmlite, np, numba)
_IMPORT = re.compile(rb"from mcdist([\w.]*) import (\([^)]*|.*)")

# No fastmath: it would let results differ between processors.
_C_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
_OPTIONS: dict[str, Any] = _C_OPTIONS | {"no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
jit_inner: Any = numba.njit(**_INNER_OPTIONS)
"""Decorator for a function that only compiled code calls. It is cached as part of its callers."""
jit_inline: Any = numba.njit(**_INNER_OPTIONS, forceinline=True)
"""Like `jit_inner` with forced inlining, for functions whose call overhead would dominate."""


class EntryPoint:
    """A function that Python calls. It is compiled on first use and releases the GIL."""

    def __init__(self, function: Callable[..., Any], signature: str) -> None:
        self._function, self._signature = function, signature

    @functools.cached_property
    def dispatcher(self) -> Callable[..., Any]:
        entry = CacheEntry(_get_cache(), _compute_cache_key(self._function, self._signature))
        return compile_dispatcher(
            self._function, self._signature, _OPTIONS | {"nogil": True}, entry
        )

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)


def jit_entry(signature: str) -> Callable[[Callable[..., Any]], EntryPoint]:
    return lambda function: EntryPoint(function, signature)


_callbacks: dict[str, Any] = {}
_addresses: dict[Hashable, int] = {}  # by lookup key


def compile_address(function: Callable[..., Any], signature: str, name: str) -> int:
    """Compile `function` as a C function with `signature`, and return its address.

    Numba passes only strings to an intrinsic, so generated code looks up its specification, such as
    a `KernelSpec`, under `name` in a dict of its module. That specification is part of the key.
    """
    tables = [value for value in function.__globals__.copy().values() if type(value) is dict]
    specs = tuple(table[name] for table in tables if name in table)
    try:
        lookup_key = _build_lookup_key((function, signature, name, specs))
    except (ValueError, RecursionError):
        return _compile_callback(function, signature, name, specs)
    if lookup_key not in _addresses:
        _addresses[lookup_key] = _compile_callback(function, signature, name, specs)
    return _addresses[lookup_key]


def _compile_callback(function: Callable[..., Any], signature: str, *details: Any) -> int:
    key = _compute_cache_key(function, signature, *details)
    if key not in _callbacks:
        callback = compile_cfunc(function, signature, _C_OPTIONS, CacheEntry(_get_cache(), key))
        _callbacks.setdefault(key, callback)  # another thread may already use the first address
    return _callbacks[key].address


def _build_lookup_key(value: Any) -> Hashable:
    """Return a process-local key for `value` that is much faster to compute than a fingerprint.

    Raises ValueError for code outside the build, since the globals that it reads may change.
    """
    value_type = type(value)
    if value_type in (str, int, bool, float, type(None)):
        return repr(value)
    if value_type in (range, BuiltinFunctionType):
        return value
    if value_type in (tuple, list):
        return tuple(map(_build_lookup_key, value))
    if value_type is FunctionType and _is_in_build(value.__code__.co_filename):
        captured = tuple(cell.cell_contents for cell in value.__closure__ or ())
        defaults = (value.__defaults__, value.__kwdefaults__)
        return value.__module__, value.__code__, _build_lookup_key(captured + defaults)
    if dataclasses.is_dataclass(value) and value_type.__module__.startswith("mcdist.kernel."):
        return value_type.__qualname__, _build_lookup_key(tuple(vars(value).values()))
    raise ValueError(f"cannot build a lookup key for a value of type {value_type}")


def _compute_cache_key(function: Callable[..., Any], *details: Any) -> str:
    parts = (function, function.__module__, function.__qualname__, details)
    return Fingerprint(_is_in_build).compute_digest(parts)[:32]


def _get_cache() -> DiskCache:
    """Return the build's cache, or a disabled one if loaded code may differ from the sources."""
    cache = _open_build_cache()  # first, so that the check covers the time of hashing
    return DiskCache(None) if _has_stale_sources(len(sys.modules)) else cache


@functools.lru_cache(maxsize=1)
def _has_stale_sources(module_count: int) -> bool:
    """`module_count` is the memo's key: only an import can load code that was not hashed."""
    return has_changed_since_import(_hash_sources())


@functools.cache
def _open_build_cache() -> DiskCache:
    versions = [sys.implementation.cache_tag, *(module.__version__ for module in _COMPILERS)]
    settings = [os.environ.get(name) for name in ("NUMBA_OPT", "NUMBA_BOUNDSCHECK")]
    build = (versions, settings, describe_processor(), sorted(_hash_sources().values()))
    return DiskCache(hashlib.sha256(repr(build).encode()).hexdigest())


@functools.cache
def _hash_sources() -> dict[Path, tuple[str, str]]:
    """Return the name and digest of each file in the compiled layers and of their imports."""
    pending = [file for layer in _COMPILED_LAYERS for file in (_PACKAGE / layer).rglob("*.py")]
    sources = {}
    imports: set[tuple[bytes, bytes]] = set()
    while pending:
        file = pending.pop()
        if file in sources or not file.is_file():
            continue
        text = file.read_bytes()
        sources[file] = file.relative_to(_PACKAGE).as_posix(), hashlib.sha256(text).hexdigest()
        for module, names in set(_IMPORT.findall(text)) - imports:
            imports.add((module, names))
            parts = module.decode().split(".")[1:]
            if parts and parts[0] in _COMPILED_LAYERS:
                continue
            path = _PACKAGE.joinpath(*parts)
            if path.is_dir():
                stems = ["__init__", *re.findall(r"\w+", names.decode())]
                pending += [path / f"{stem}.py" for stem in stems]
            else:
                pending.append(path.with_suffix(".py"))
    return sources


@functools.cache
def _is_in_build(file: str) -> bool:
    """Return whether a change to `file` changes the build's digest."""
    path = Path(file)
    in_compiler = any(path.is_relative_to(module.__path__[0]) for module in _COMPILERS)
    return path in _hash_sources() or in_compiler or is_in_standard_library(file)
