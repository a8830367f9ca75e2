"""Selects the columns that are inputs, and excludes identifiers, free text and constants."""

from collections.abc import Sequence

import numpy as np

from mcdist.data.formatting import MessageCallback, WarningNote, format_list
from mcdist.data.io.column import Column
from mcdist.data.options import ColumnKind
from mcdist.data.preprocessing.column_types import (
    CONSTANT_REASON,
    infer_column_type,
    is_numeric_identifier,
    sample_column,
)
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.data.preprocessing.features import (
    InputColumn,
    create_input_column,
)
from mcdist.data.preprocessing.label_variants import (
    resolve_label_variants,
)
from mcdist.data.preprocessing.temporal_columns import ORDER_NAMES, TEMPORAL_COLUMNS, DateColumn
from mcdist.data.preprocessing.temporal_types import infer_temporal_kind
from mcdist.data.roles import ColumnRoles
from mcdist.errors import InputError

_LEFT_OUT = "Columns left out: "  # stored runs have it in their notes


def select_inputs(
    columns: list[Column],
    roles: ColumnRoles,
    train: np.ndarray,
    spellings: str | None,
    on_message: MessageCallback,
) -> dict[Column, InputColumn]:
    """Map each usable one of `columns` to its unfitted encoding, given the row indices `train`."""
    inputs: dict[Column, InputColumn] = {}
    excluded: dict[Column, str] = {}
    identifiers, constants = [], []
    columns = list(columns)
    for index, column in enumerate(columns):
        kind: ColumnKind | None
        skips_inference = roles.has_separate_targets and column.has_numeric_dtype
        if column.name in roles.ignored:
            kind, reason = None, "--ignore"
        elif column.name in roles.categorical:
            kind, reason = "category", ""
        elif column.name in roles.stored_kinds:
            kind, reason = roles.stored_kinds[column.name], "as in the stored run"
        elif skips_inference:
            kind, reason = infer_temporal_kind(sample_column(column)) or "number", ""
        else:
            kind, reason = infer_column_type(column)
        if kind == "category":
            column = columns[index] = resolve_label_variants(column, spellings)
        is_required = roles.has_separate_targets or column.name in roles.monotonic_signs
        if kind is None:
            excluded[column] = reason
        elif kind == "number" and not is_required and is_numeric_identifier(column):
            identifiers.append(column)
        elif kind in TEMPORAL_COLUMNS:
            inputs[column] = TEMPORAL_COLUMNS[kind].from_cells(column)
        elif (encoded := create_input_column(column, kind, train)).feature_names:
            inputs[column] = encoded
            if not is_required and _is_constant(column, kind, train):
                constants.append(column)
        else:
            excluded[column] = "no values"

    if identifiers and len(constants) == len(inputs):
        # With no other informative input, a counter is the independent variable.
        inputs |= {column: create_input_column(column, "number", train) for column in identifiers}
    else:
        excluded |= dict.fromkeys(identifiers, "an identifier")
    if len(constants) < len(inputs):
        excluded |= dict.fromkeys(constants, CONSTANT_REASON)
    inputs = {
        column: inputs[column] for column in columns if column in inputs and column not in excluded
    }

    reasons = {column.name: excluded[column] for column in columns if column in excluded}
    _report_selection(list(inputs.values()), reasons, roles.ignored, on_message)
    return inputs


def _report_selection(
    inputs: list[InputColumn],
    reasons: dict[str, str],
    ignored: frozenset[str],
    on_message: MessageCallback,
) -> None:
    """Report `inputs` and the `reasons` for excluding columns. Raise if there are no `inputs`."""
    entries = {name: f"{name} ({reason})" for name, reason in reasons.items()}
    if not inputs:
        text = format_list(list(entries.values()))
        hint = f"left out {text}; --categorical keeps one" if entries else "check --separator"
        raise InputError(f"the table has no column to learn from: {hint}")
    if numbers := [item.name for item in inputs if item.kind == "number"]:
        on_message(f"Number columns: {format_list(numbers)}")
    if texts := [f"{item.name} ({len(item.categories)})" for item in inputs if item.categories]:
        on_message(f"Category columns: {format_list(texts)}")
    if times := [_describe_temporal(item) for item in inputs if item.kind in TEMPORAL_COLUMNS]:
        on_message(f"Date and time columns: {format_list(times)}")
    if requested := [entry for name, entry in entries.items() if name in ignored]:
        on_message(_LEFT_OUT + format_list(requested))
    if dropped := [entry for name, entry in entries.items() if name not in ignored]:
        on_message(WarningNote(_LEFT_OUT + format_list(dropped)))


def _describe_temporal(column: InputColumn) -> str:
    order = column.order if isinstance(column, DateColumn) else None
    return f"{column.name} ({column.kind}{f', {ORDER_NAMES[order]}' if order else ''})"


def find_stored_kinds(encoding: Encoding, notes: Sequence[str]) -> dict[str, ColumnKind | None]:
    """Return the types that a stored run gave its columns, and None for those that it excluded.

    The release that made the run may have inferred other types. Categories are omitted, since
    they may stem from --categorical, and so are the columns of --ignore. A truncated note omits
    some excluded columns, whose types are then inferred again.
    """
    listing = " ".join(
        f", {note.removeprefix(_LEFT_OUT)}" for note in notes if note.startswith(_LEFT_OUT)
    )
    kinds: dict[str, ColumnKind | None] = {
        name: None
        for name in encoding.table_names
        if f", {name} (" in listing and f", {name} (--ignore)" not in listing
    }
    return kinds | {item.name: item.kind for item in encoding.columns if item.kind != "category"}


def _is_constant(column: Column, kind: ColumnKind, train: np.ndarray) -> bool:
    """Return whether the rows `train` have one value. A missing value counts as another."""
    values = column.labels.codes if kind == "category" else column.parsed_numbers
    return not any(len(np.unique(values[rows])) > 1 for rows in (train[:100], train))
