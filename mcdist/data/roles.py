"""Resolves the options that assign roles to a table's columns, and the task that they imply."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from mcdist.data.formatting import format_list, quote_value
from mcdist.data.group_column import find_group_column
from mcdist.data.io.column import Column
from mcdist.data.io.table import Table, load_separate_columns
from mcdist.data.monotonic import resolve_monotonic_signs
from mcdist.data.options import ColumnKind, ColumnOptions, TaskType
from mcdist.data.preprocessing.encoder import (
    load_sample_weights,
)
from mcdist.data.preprocessing.targets import (
    infer_task,
)
from mcdist.errors import InputError


@dataclass(frozen=True)
class ColumnRoles:
    targets: tuple[Column, ...]
    weight: Column | None
    cost_columns: tuple[Column, ...]
    exposure: Column | None
    ignored: frozenset[str]
    categorical: frozenset[str]
    has_separate_targets: bool
    stored_kinds: Mapping[str, ColumnKind | None]
    monotonic_signs: Mapping[str, int]
    group: Column | None = None


def assign_roles(
    table: Table, options: ColumnOptions, y: Any, sample_weight: Any, groups: Any = None
) -> ColumnRoles:
    """Resolve `options` in `table`. `y` and `sample_weight` take precedence, unless None."""
    resolve = table.resolve_column
    if y is not None:
        targets = load_separate_columns(y, len(table), "y")
    elif options.targets:
        targets = tuple(dict.fromkeys(resolve(name, "--target") for name in options.targets))
    else:
        raise InputError(f"name the column to predict with --target: {format_list(table.names)}")
    weight = None if sample_weight is None else load_sample_weights(sample_weight, table)
    if weight is None and options.row_weight is not None:
        weight = resolve(options.row_weight, "--row-weight")
    ignored = {resolve(name, "--ignore") for name in options.ignore}
    categorical = frozenset(resolve(name, "--categorical").name for name in options.categorical)
    cost_columns = find_cost_columns(table, options)
    exposure = None if options.exposure is None else cost_columns[0]
    other_roles: dict[str, Container[Column | None]]
    other_roles = {"--row-weight": {weight}, "--ignore": ignored, "--exposure": {exposure}}
    group = find_group_column(table, options.group, groups)
    other_roles["--group"] = {group}
    for target, (option, columns) in product(targets, other_roles.items()):
        if target in columns:
            name = quote_value(target.name)
            raise InputError(f"column {name} is given to both --target and {option}")
    names = frozenset(column.name for column in ignored)
    return ColumnRoles(
        targets,
        weight,
        cost_columns,
        exposure,
        names,
        categorical,
        y is not None,
        options.stored_kinds,
        resolve_monotonic_signs(table, options),
        group,
    )


def find_cost_columns(table: Table, options: ColumnOptions) -> tuple[Column, ...]:
    if options.exposure is not None:
        return (table.resolve_column(options.exposure, "--exposure"),)
    return tuple(table.resolve_column(name, "the cost") for name in options.cost_values)


def choose_task(roles: ColumnRoles, options: ColumnOptions) -> tuple[TaskType, str]:
    """Return the task, and the reason for it if it was inferred."""
    if options.task not in (None, "classify", "regress"):
        raise InputError(f"--task is classify or regress, not {quote_value(options.task)}")
    if options.task == "regress" and options.positive is not None:
        raise InputError("--positive names a class, so it does not go with --task regress")
    if options.task:
        return options.task, ""
    if options.positive is not None or roles.targets[0].name in roles.categorical:
        return "classify", ""
    is_category = len(roles.targets) == 1 and roles.targets[0].is_categorical
    if is_category and not options.has_numeric_cost:
        return "classify", "the target has a category dtype"
    return infer_task(roles.targets, options.has_numeric_cost)
