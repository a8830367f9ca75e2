"""Every use of Numba's private API. pyproject.toml caps Numba's version for this file.

Most of it stores machine code in `DiskCache`. Numba's `cache=True` checks only the file that
defines a function, so it returns stale code after a callee in another file changes. It also loads
entries without a checksum, and first initialises the entire compiler, which takes several times as
long as loading.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import cgutils, serialize, sigutils
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import _nrt_python  # type: ignore[attr-defined]
from numba.cpython.unsafe.numbers import trailing_zeros

from mcdist.kernel.disk_cache import DiskCache

__all__ = [
    "CacheEntry",
    "cgutils",
    "compile_cfunc",
    "compile_dispatcher",
    "describe_processor",
    "trailing_zeros",
]


def describe_processor() -> tuple[str, str, str]:
    """Return the triple, name and features of the processor that Numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()


class CacheEntry:
    """The entry of `cache` under `key`, with the interface of Numba's `caching.Cache`."""

    def __init__(self, cache: DiskCache, key: str) -> None:
        self._cache, self._key = cache, key

    def load_overload(self, signature: Any, context: Any) -> Any:
        content = self._cache.read_entry(self._key)
        if content is None:
            return None
        try:
            symbols, result = pickle.loads(content)
            _define_symbols(symbols, context)
            return CompileResult._rebuild(context, *result)
        except Exception:  # for example, it references a module that cannot be imported
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # its addresses are valid only in this process
            return
        with suppress(Exception):  # such as a constant that cannot be pickled
            symbols = _list_external_symbols(result.library._final_module)
            self._cache.write_entry(self._key, serialize.dumps((symbols, result._reduce())))


def _list_external_symbols(module: Any) -> list[str]:
    values = [*module.functions, *module.global_variables]
    names = [value.name for value in values if value.is_declaration]
    return [name for name in names if not name.startswith("llvm.")]


def _define_symbols(symbols: list[str], context: Any) -> None:
    """Initialise only as much of Numba as `symbols` need. An undefined symbol would crash."""
    for name, address in _nrt_python.c_helpers.items():  # as `rtsys.initialize` names them
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
    if not all(map(llvm.address_of_symbol, symbols)):
        context.refresh()


def compile_dispatcher(
    function: Callable[..., Any], signature: str, options: dict[str, Any], entry: CacheEntry
) -> Any:
    """Return the equivalent of `numba.njit(signature, **options)`, cached in `entry`."""
    dispatcher = numba.njit(**options)(function)
    dispatcher._cache = entry
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def compile_cfunc(
    function: Callable[..., Any], signature: str, options: dict[str, Any], entry: CacheEntry
) -> Any:
    """Return the equivalent of `numba.cfunc(signature, **options)`, cached in `entry`."""
    callback: Any = CFunc(function, sigutils.normalize_signature(signature), {}, options)
    callback._cache = entry
    callback.compile()
    return callback
