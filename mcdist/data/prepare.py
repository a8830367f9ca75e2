"""Encodes a table and splits it into training, validation and test examples."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mcdist.data.formatting import MessageCallback, WarningNote, format_list, quote_value
from mcdist.data.group_column import find_group_column, read_group_codes, report_groups
from mcdist.data.input_selection import select_inputs
from mcdist.data.io.cells import Label
from mcdist.data.io.column import Column
from mcdist.data.io.table import Table, load_table
from mcdist.data.monotonic import (
    constrain_columns,
    describe_constraints,
    require_stored_signs,
    resolve_monotonic_signs,
)
from mcdist.data.options import ColumnOptions, SplitOptions, TaskType
from mcdist.data.preprocessing.encoder import (
    Encoding,
    RawRows,
    sort_rows_by_time,
)
from mcdist.data.preprocessing.features import (
    ScalingOptions,
)
from mcdist.data.preprocessing.label_variants import (
    SPELLING_MODES,
    check_na_class,
    resolve_label_variants,
)
from mcdist.data.preprocessing.targets import (
    drop_zero_exposure,
    find_classes,
    read_cost_values,
    read_target_values,
    select_usable_rows,
)
from mcdist.data.preprocessing.units import find_units, report_number_styles
from mcdist.data.roles import ColumnRoles, assign_roles, choose_task, find_cost_columns
from mcdist.data.row_weights import choose_repetition_limit, repeat_rows
from mcdist.data.splitting import split_rows
from mcdist.data.value_sample import ValueSample
from mcdist.errors import InputError
from mcdist.model.examples import Examples

SplitRows = tuple[np.ndarray, np.ndarray, np.ndarray]
SPLIT_NAMES = ("train", "validation", "test")


@dataclass(frozen=True)
class PreparedData:
    encoding: Encoding
    train: Examples
    validation: Examples | None
    test: Examples | None
    notes: tuple[str, ...]  # messages that describe how the table was interpreted
    # With `keeps_values`, the (rows, columns) values of each non-empty split.
    values: dict[str, np.ndarray] = field(default_factory=dict)
    value_samples: dict[str, ValueSample] = field(default_factory=dict)  # of the same splits


def prepare_data(
    table: Table,
    columns: ColumnOptions,
    split: SplitOptions,
    *,
    targets: Any = None,
    weights: Any = None,
    groups: Any = None,
    encoding: Encoding | None = None,
) -> PreparedData:
    """Encode `table` according to `columns`, and split its rows according to `split`.

    `targets`, `weights` and `groups` are scikit-learn's y, sample_weight and groups, passed
    separately. If an earlier run's `encoding` is given, it is reused and nothing is fitted.
    """
    table = load_table(table)
    notes = [table.describe()]
    if encoding is None:
        roles = assign_roles(table, columns, targets, weights, groups)
        encoding, usable, splits = _fit_encoding(table, roles, columns, split, notes.append)
    else:
        cost_names = tuple(column.name for column in find_cost_columns(table, columns))
        if encoding.exposure != (columns.exposure and cost_names[0]):
            raise InputError(f"--exposure must be the earlier run's: {encoding.exposure or 'none'}")
        encoding = replace(encoding, cost_column_names=cost_names, ordered=split.ordered)
        require_stored_signs(encoding.columns, resolve_monotonic_signs(table, columns))
        table = table.add_missing_markers(encoding.missing, encoding.not_missing)
        if group := find_group_column(table, columns.group, groups):
            if groups is None and group.name in (column.name for column in encoding.columns):
                raise InputError(f"--group: the earlier run has {group.name} as an input")
            encoding = replace(encoding, group=group.name)
        usable = encoding.read_raw_rows(table, targets, weights, notes.append, group)
        if encoding.group and usable.groups is not None:
            report_groups(encoding.group, usable.groups, notes.append)
        splits = _split_targets(usable.targets, encoding.task, split, usable.groups)
        encoding = encoding.fit_level_effects(usable.take_rows(splits[0]))
    if constraints := describe_constraints(encoding.columns):
        labels = format_list([quote_value(label) for label in encoding.classes[1:]])
        notes.append(
            f"Monotonic {f'probability of {labels}' if labels else 'prediction'}: {constraints}"
        )
    features = encoding.encode_columns(usable.values, len(usable.targets), notes.append)
    examples = usable.to_examples(features)

    uses = zip(splits, ("to train", "to validate", "to test"), strict=True)
    notes.append("Rows: " + ", ".join(f"{len(rows):,} {use}" for rows, use in uses if len(rows)))
    train = examples.take_rows(splits[0])
    encoding.cross_fit_inputs(usable.take_rows(splits[0]), train.inputs)
    if untrained := np.setdiff1d(range(len(encoding.classes)), train.targets).tolist():
        labels = format_list([encoding.classes[index] for index in untrained])
        notes.append(WarningNote(f"No training row has {labels}"))
    validation, test = (examples.take_rows(rows) if len(rows) else None for rows in splits[1:])
    values = {
        name: np.array([column[rows] for column in usable.values]).T
        for name, rows in zip(SPLIT_NAMES, splits, strict=True)
        if columns.keeps_values and len(rows)
    }
    samples = {
        name: ValueSample.from_columns(usable.values, rows, is_shuffled=not split.ordered)
        for name, rows in zip(SPLIT_NAMES, splits, strict=True)
        if len(rows)
    }
    return PreparedData(encoding, train, validation, test, tuple(notes), values, samples)


def _fit_encoding(
    table: Table,
    roles: ColumnRoles,
    options: ColumnOptions,
    split: SplitOptions,
    on_message: MessageCallback,
) -> tuple[Encoding, RawRows, SplitRows]:
    if options.spellings not in (None, *SPELLING_MODES):
        raise InputError(f"--spellings is keep or merge, not {quote_value(options.spellings)}")
    task, reason = choose_task(roles, options)
    rows, weights = select_usable_rows(roles.targets, roles.weight, task, on_message)
    if roles.exposure:
        rows, weights = drop_zero_exposure(roles.exposure, rows, weights, on_message)
    if split.ordered:
        rows, weights = sort_rows_by_time(table, rows, weights, on_message)
    uses_all_rows = np.array_equal(rows, np.arange(len(table)))

    def select_usable(column: Column) -> Column:
        return column if uses_all_rows else column.take_rows(rows)

    targets = tuple(map(select_usable, roles.targets))
    classes: tuple[Label, ...] = ()
    if task == "classify":
        check_na_class(roles.targets[0])
        targets = (resolve_label_variants(targets[0], options.spellings),)
        classes = find_classes(targets[0], options.positive)
    values = read_target_values(targets, classes, on_message)
    names = tuple(target.name for target in targets)
    class_text = f" as {format_list(classes)}" if classes else ""
    positive_text = f", with {quote_value(classes[1])} as positive" if len(classes) == 2 else ""
    reason_text = reason and f" (since {reason})"
    on_message(f"Task: {task} {format_list(names)}{class_text}{positive_text}{reason_text}")
    weight_name = roles.weight.name if roles.weight and roles.weight in table.columns else None
    if weight_name:
        on_message(f"Row weights: {format_list([weight_name])} (left out of the inputs)")
    if roles.exposure:
        on_message(f"Exposure: {format_list([roles.exposure.name])} (left out of the inputs)")

    groups = None
    if roles.group:
        groups = read_group_codes(select_usable(roles.group), split.ordered, on_message)
        report_groups(roles.group.name, groups, on_message)

    not_inputs = (roles.weight, roles.exposure, roles.group, *roles.targets)
    others = [select_usable(column) for column in table.columns if column not in not_inputs]
    limit = choose_repetition_limit(weights, others, values, options.row_weight_type, on_message)
    sources = repeat_rows(weights, limit)[0] if limit else np.arange(len(rows))
    splits = _split_targets(
        values[sources], task, split, None if groups is None else groups[sources]
    )
    train = sources[np.sort(splits[0])]
    inputs = select_inputs(others, roles, train, options.spellings, on_message)
    cost_columns = [select_usable(column) for column in roles.cost_columns]
    numeric = [column for column, encoded in inputs.items() if encoded.kind == "number"]
    numeric += [*(() if classes else targets), *cost_columns]
    numbers = {column.name: column for column in numeric}
    report_number_styles(numbers.values(), on_message)
    encoding = Encoding(
        task=task,
        columns=constrain_columns(list(inputs.values()), roles.monotonic_signs, len(classes)),
        target_names=names,
        classes=classes,
        target_mean=(),
        target_scale=(),
        row_weight=weight_name,
        table_names=table.names,
        has_header=table.has_header,
        has_separate_targets=roles.has_separate_targets,
        missing=table.columns[0].missing,
        separator=table.separator,
        decimal=table.columns[0].decimal,
        scaling=ScalingOptions(
            options.scale, options.expand_features, options.robust_target, options.input_bits
        ),
        cost_column_names=tuple(column.name for column in cost_columns),
        not_missing=table.columns[0].not_missing,
        units=find_units(numbers),
        ordered=split.ordered,
        exposure=roles.exposure.name if roles.exposure else None,
        repetition_limit=limit,
        group=roles.group.name if roles.group else None,
    )
    input_values = [encoded.read_values(column, on_message) for column, encoded in inputs.items()]
    raw_rows = RawRows(input_values, values, weights, read_cost_values(cost_columns), groups)
    raw_rows = raw_rows.repeat_by_weight(limit)
    return encoding.fit_transforms(raw_rows.take_rows(splits[0])), raw_rows, splits


def _split_targets(
    targets: np.ndarray, task: TaskType, options: SplitOptions, groups: np.ndarray | None
) -> SplitRows:
    strata = targets[:, 0] if task == "classify" else np.zeros(len(targets))
    return split_rows(strata.astype(np.int16), options, groups)
