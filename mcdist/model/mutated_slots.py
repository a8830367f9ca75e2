"""Finds the slots that a custom function mutates, such as a call counter or a list of results.

They change on every call, so they are excluded from the function's digest. They are found in the
bytecode, since not every function has a source. An unrecognised pattern fails safely: the value
stays in the digest, and the function counts as changed.
"""

import functools
import inspect
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dis import Instruction
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from mcdist.kernel.fingerprint import ENTIRE_OBJECT, Slot
from mcdist.kernel.inspection import get_closure_cells, list_instructions, walk_code

_APPENDABLE_TYPES = (list, deque, set)
_APPEND_METHODS = {"append", "appendleft", "extend", "add"}
_MAX_EXPRESSION_LENGTH = 32  # instructions
_UNKNOWN = object()


def find_mutated_slots(function: Any, is_library: Callable[[str], bool]) -> set[Slot]:
    """Return the reachable slots that `function` or its callees assign or append to."""
    finder = _MutationFinder(is_library)
    finder.visit_callable(function)
    return finder.slots


class _MutationFinder:
    def __init__(self, is_library: Callable[[str], bool]) -> None:
        self.slots: set[Slot] = set()
        self._is_library = is_library
        self._visited: set[tuple[int, ...]] = set()

    def visit_callable(self, callee: Any, /, *arguments: Any, **keywords: Any) -> None:
        """Scan `callee`, given those of its `arguments` and `keywords` that are known."""
        if isinstance(callee, functools.partial):
            self.visit_callable(callee.func, *callee.args, *arguments, **callee.keywords | keywords)
        elif isinstance(callee, MethodType):
            self.visit_callable(callee.__func__, callee.__self__, *arguments, **keywords)
        elif callable(callee) and not isinstance(callee, type):
            call = tuple(map(id, (callee, *arguments, *keywords.values())))
            if call in self._visited:
                return
            self._visited.add(call)
            if isinstance(callee, FunctionType):
                self._scan_function(callee, _bind_parameters(callee, arguments, keywords))
            elif isinstance(method := _get_static_attribute(callee, "__call__"), MethodType):
                self.visit_callable(method, *arguments, **keywords)
            self.visit_callable(
                getattr(callee, "__dict__", {}).get("__wrapped__"), *arguments, **keywords
            )

    def _scan_function(self, function: FunctionType, parameters: dict[str, Any]) -> None:
        if self._is_library(function.__code__.co_filename):
            return
        scope, cells = function.__globals__, get_closure_cells(function)
        known = dict(parameters)
        for name, cell in cells.items():
            with suppress(ValueError):  # not yet assigned
                known[name] = cell.cell_contents
        for code in walk_code(function.__code__):
            visible = known.keys() if code is function.__code__ else known.keys() & code.co_freevars
            instructions = list_instructions(code)
            for index, instruction in enumerate(instructions):
                opname, operand = instruction.opname, instruction.argval
                following = instructions[index + 1 : index + _MAX_EXPRESSION_LENGTH]
                # From Python 3.13, one instruction may handle two variables.
                name = operand[-1] if opname.count("_FAST") == 2 else operand
                if opname == "STORE_GLOBAL":
                    self.slots.add((id(scope), name))
                elif opname == "STORE_DEREF" and name in visible and name in cells:
                    self.slots.add((id(cells[name]), ENTIRE_OBJECT))
                elif opname == "LOAD_GLOBAL":
                    self._follow_expression(scope.get(name, _UNKNOWN), following)
                elif ("LOAD_FAST" in opname or opname == "LOAD_DEREF") and name in visible:
                    self._follow_expression(known[name], following)

    def _follow_expression(
        self, value: Any, instructions: list[Instruction], slot: Slot | None = None
    ) -> None:
        """Follow `instructions` such as `self.stats["calls"]` from `value` to a store or a call."""
        match [_normalize_opname(instruction) for instruction in instructions[:3]]:
            case ["STORE_ATTR", *_]:
                self.slots.add(_get_attribute_slot(value, instructions[0].argval))
            case ["COPY", "LOAD_ATTR", *_] if instructions[0].argval == 1:  # value.name += ...
                self.slots.add(_get_attribute_slot(value, instructions[1].argval))
            case ["LOAD_CONST", "STORE_SUBSCR", *_] | ["LOAD_CONST", "COPY", "COPY"]:
                self.slots.add(_get_item_slot(value, instructions[0].argval))
            case ["LOAD_CONST", "BINARY_SUBSCR", *_]:
                key = instructions[0].argval
                self._follow_expression(
                    _get_item(value, key), instructions[2:], _get_item_slot(value, key)
                )
            case ["LOAD_ATTR", *_]:
                name = instructions[0].argval
                attribute = _get_static_attribute(value, name)
                if name in _APPEND_METHODS and isinstance(value, _APPENDABLE_TYPES):
                    self.slots |= {(id(value), ENTIRE_OBJECT), slot or (id(value), ENTIRE_OBJECT)}
                elif name in _APPEND_METHODS and value is _UNKNOWN and slot:  # not created yet
                    self.slots.add(slot)
                elif isinstance(attribute, property) and attribute.fget:
                    self.visit_callable(attribute.fget, value)
                else:
                    self._follow_expression(
                        attribute, instructions[1:], _get_attribute_slot(value, name)
                    )
            case _:
                self.visit_callable(value)


def _normalize_opname(instruction: Instruction) -> str:
    """Return the name of `instruction`, normalised across Python versions."""
    if instruction.opname == "BINARY_OP" and instruction.argrepr == "[]":
        return "BINARY_SUBSCR"
    aliases = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_SMALL_INT": "LOAD_CONST"}
    return aliases.get(instruction.opname, instruction.opname)


def _bind_parameters(function: FunctionType, arguments: Any, keywords: Any) -> dict[str, Any]:
    """Return the parameters of `function` whose values are known and never reassigned."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    values = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
    values |= (function.__kwdefaults__ or {}) | keywords | dict(zip(names, arguments, strict=False))
    for instruction in list_instructions(code):
        if instruction.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            operand = instruction.argval
            targets = operand if isinstance(operand, tuple) else (operand,)
            for name in targets[: instruction.opname.count("STORE")]:
                values.pop(name, None)
    return values


def _get_static_attribute(value: Any, name: str) -> Any:
    """Return the attribute `name` of `value` without running user code."""
    attribute = inspect.getattr_static(value, name, _UNKNOWN)
    in_class = name not in getattr(value, "__dict__", ()) and not isinstance(value, type)
    with suppress(AttributeError, TypeError):
        if isinstance(attribute, staticmethod | classmethod):
            return attribute.__get__(None, value if isinstance(value, type) else type(value))
        if in_class and isinstance(attribute, FunctionType | MemberDescriptorType):
            return attribute.__get__(value)
    return attribute


def _get_attribute_slot(value: Any, name: str) -> Slot:
    return id(vars(value) if isinstance(value, ModuleType) else value), name


def _get_item(value: Any, key: Any) -> Any:
    with suppress(LookupError, TypeError):
        if isinstance(value, dict):
            return dict.get(value, key, _UNKNOWN)
        if isinstance(value, list | tuple):
            return value[key]
    return _UNKNOWN


def _get_item_slot(value: Any, key: Any) -> Slot:
    if isinstance(value, list | np.ndarray) and isinstance(key, int) and key < 0:
        key += len(value)
    return id(value), key
