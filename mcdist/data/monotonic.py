"""Resolves and validates the columns of --increasing and --decreasing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mcdist.data.formatting import format_list, quote_value
from mcdist.data.io.table import Table
from mcdist.data.options import ColumnOptions
from mcdist.data.preprocessing.features import InputColumn
from mcdist.errors import InputError

_FLAGS = {1: "--increasing", -1: "--decreasing"}


def resolve_monotonic_signs(table: Table, options: ColumnOptions) -> dict[str, int]:
    """Return 1 for each increasing column and -1 for each decreasing one, by name."""
    signs: dict[str, int] = {}
    for sign, references in ((1, options.increasing), (-1, options.decreasing)):
        for reference in references:
            name = table.resolve_column(reference, _FLAGS[sign]).name
            if signs.setdefault(name, sign) != sign:
                raise InputError(
                    f"column {quote_value(name)} is given to both --increasing and --decreasing"
                )
    return signs


def constrain_columns(
    columns: Sequence[InputColumn], signs: Mapping[str, int], class_count: int
) -> tuple[InputColumn, ...]:
    """Return the unfitted `columns` with their `signs`. `class_count` is 0 for a regression."""
    kinds = {column.name: column.kind for column in columns}
    for name, sign in signs.items():
        prefix = f"{_FLAGS[sign]} {quote_value(name)}"
        if class_count > 2:
            raise InputError(f"{prefix} needs a numeric target or two classes, not {class_count}")
        if name not in kinds:
            raise InputError(f"{prefix} is not an input; the inputs are {format_list(list(kinds))}")
        if kinds[name] == "category":
            raise InputError(
                f"{prefix} is read as categories, which have no order: give it as numbers"
            )
    return tuple(replace(column, monotonic_sign=signs.get(column.name, 0)) for column in columns)


def require_stored_signs(columns: Sequence[InputColumn], signs: Mapping[str, int]) -> None:
    """Raise InputError unless `signs` are empty, or are those of an earlier run's `columns`."""
    stored = {column.name: column.monotonic_sign for column in columns if column.monotonic_sign}
    if signs and signs != stored:
        raise InputError(
            "--increasing and --decreasing must be left out, or match the earlier run's: "
            + (describe_constraints(columns) or "none")
        )


def describe_constraints(columns: Sequence[InputColumn]) -> str:
    """Return text such as "increasing in debt; decreasing in age", or "" without constraints."""
    return "; ".join(
        f"{flag.removeprefix('--')} in {format_list(names)}"
        for sign, flag in _FLAGS.items()
        if (names := [column.name for column in columns if column.monotonic_sign == sign])
    )
