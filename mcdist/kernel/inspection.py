"""Static inspection of Python functions: their closure cells, bytecode and source text."""

import dis
import functools
import inspect
import os
import textwrap
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType


def get_closure_cells(function: FunctionType) -> dict[str, CellType]:
    """Return the closure cells of `function` by variable name."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def list_instructions(code: CodeType) -> list[dis.Instruction]:
    return [
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.opname != "EXTENDED_ARG"
    ]


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code of the functions and comprehensions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


@functools.lru_cache(maxsize=1024)
def collect_names(code: CodeType) -> tuple[list[str], list[str], list[str]]:
    """Return the globals that `code` reads, the modules that it imports, and all its names."""
    variables, imports, names = set(), set(), set[str]()
    for part in walk_code(code):
        names.update(part.co_names)
        instructions = list_instructions(part)
        for index, instruction in enumerate(instructions):
            if instruction.opname in (
                "LOAD_GLOBAL",
                "LOAD_NAME",
            ) and not instruction.argval.startswith("__"):
                variables.add(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                imports.add("." * instructions[index - 2].argval + instruction.argval)
    return sorted(variables), sorted(imports), sorted(name for name in names if name[:2] != "__")


@functools.lru_cache(maxsize=1024)
def read_source(code: CodeType) -> str | None:
    """Return the source of `code`, which unlike bytecode is stable across Python versions.

    The result is None if there is no source, or if the file was edited after it was loaded.
    """
    if code.co_name == "<lambda>":  # its source would be the entire line
        return None
    with suppress(OSError, SyntaxError, ValueError, IndexError, tokenize.TokenError):
        lines, first = inspect.findsource(code)
        if code in _compile_source("".join(lines)):
            return textwrap.dedent("".join(inspect.getblock(lines[first:])))
    return None


@functools.lru_cache(maxsize=16)
def _compile_source(source: str) -> list[CodeType]:
    with warnings.catch_warnings(action="ignore"):
        return list(walk_code(compile(source, "", "exec", dont_inherit=True)))


def is_in_standard_library(file: str) -> bool:
    relative_path = os.path.relpath(file, os.path.dirname(os.__file__))
    return not relative_path.startswith((os.pardir, "site-packages", "dist-packages"))
