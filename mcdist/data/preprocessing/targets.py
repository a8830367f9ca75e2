"""Infers the task and the classes, and reads targets, row weights and cost columns."""

from dataclasses import replace

import numpy as np

from mcdist.data.formatting import (
    MessageCallback,
    WarningNote,
    format_count,
    format_list,
    quote_value,
)
from mcdist.data.io.cells import Label, choose_key_function, make_key
from mcdist.data.io.column import Column
from mcdist.data.io.matching import match_labels
from mcdist.data.limits import check_limit
from mcdist.data.options import TaskType
from mcdist.data.preprocessing.column_types import is_numeric_column, sample_column
from mcdist.data.preprocessing.features import sort_labels
from mcdist.data.preprocessing.label_variants import report_merged_variants
from mcdist.errors import InputError

MAX_INFERRED_CLASSES = 20
_POSITIVE = {"1", "yes", "y", "true", "t", "positive", "pos", "+", "on", "present"}
_NEGATIVE = {"0", "-1", "no", "n", "false", "negative", "neg", "-", "off", "absent", "none"}
_CLASSIFY_HINT = ", or give --task classify"


def infer_task(targets: tuple[Column, ...], has_numeric_cost: bool = False) -> tuple[TaskType, str]:
    """Return the likely task for `targets`, and the reason for it."""
    if len(targets) > 1:
        return "regress", "there are several targets"
    (target,) = targets
    if not is_numeric_column(sample_column(target)):
        return "classify", "the target is text"
    values = target.to_numbers(as_labels=_CLASSIFY_HINT)
    values = values[~np.isnan(values)]
    distinct, frequencies = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        return "classify", "the target has two values"
    if has_numeric_cost:
        return "regress", "the target and the cost are numeric; give --task classify for classes"
    are_small_integers = (distinct == np.floor(distinct)).all() and np.abs(distinct).max() <= 100
    if are_small_integers and len(distinct) <= min(MAX_INFERRED_CLASSES, len(values) / 3):
        if _are_counts(distinct, frequencies):
            return "regress", "the target looks like counts; give --task classify for classes"
        reason = f"the target has only {len(distinct)} integer values"
        return "classify", f"{reason}; give --task regress if they are amounts"
    return "regress", f"the target has {len(distinct):,} different numbers"


def _are_counts(values: np.ndarray, frequencies: np.ndarray) -> bool:
    """Return whether distinct integer `values` with these `frequencies` are counts of events.

    Counts have one mode and a thin upper tail, and at least about the variance of a Poisson
    distribution. Class codes have no such order, and ratings vary far less than their mean.
    """
    if values[0] < 0:
        return False
    histogram, mode = np.bincount(values.astype(int), frequencies), int(frequencies.argmax())
    steps = np.diff(histogram) * np.where(np.arange(len(histogram) - 1) < values[mode], -1, 1)
    is_unimodal = (steps <= 3 * np.sqrt(histogram[1:] + histogram[:-1])).all()
    mean = np.average(values, weights=frequencies)
    variance = np.average((values - mean) * (values - mean), weights=frequencies)
    tail_ratio = 5 if len(values) > 3 else 25  # of three classes, one is often rare
    has_thin_tail = frequencies[-1] * tail_ratio <= frequencies[mode]
    return bool(is_unimodal and has_thin_tail and variance >= mean / 2)


def select_usable_rows(
    targets: tuple[Column, ...], weight: Column | None, task: TaskType, on_message: MessageCallback
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indexes of the rows with every target and a positive weight, and the weights."""
    if task == "classify":
        if len(targets) > 1:
            raise InputError(f"classifying takes one --target, not {len(targets)}")
        _check_class_count(sample_column(targets[0]), "has at least")
        has_target = targets[0].labels.codes >= 0
        if targets[0].has_numeric_dtype or not targets[0].is_non_numeric.any():
            targets[0].to_numbers()  # rejects infinity
    else:
        is_missing = [np.isnan(target.to_numbers(as_labels=_CLASSIFY_HINT)) for target in targets]
        has_target = ~np.logical_or.reduce(is_missing)
    if not has_target.any():
        names = format_list([quote_value(target.name) for target in targets])
        raise InputError(f"no row has a value for {names}")
    if not has_target.all():
        variants = targets[0].labels.missing_variants if task == "classify" else []
        texts = [text for text in variants if text.isalpha() and text != "nan"]
        texts = [text for text in texts if make_key(text) not in map(make_key, targets[0].missing)]
        hint = f" (in training, --not-missing {texts[0]} makes that a class)" if texts else ""
        count = format_count(int((~has_target).sum()), "row")
        on_message(WarningNote(f"Left out {count} with no target{hint}"))
    rows = np.flatnonzero(has_target)
    if weight is None:
        return rows, np.ones(len(rows))

    weight = weight.take_rows(rows)
    weights = _read_required_numbers(weight, "row weight")
    if (weights < 0).any():
        raise weight.make_error(weights < 0, "is a negative row weight")
    if not weights.any():
        raise InputError(f"every row weight in {quote_value(weight.name)} is zero")
    if not weights.all():
        on_message(f"Left out {format_count(int((weights == 0).sum()), 'row')} with zero weight")
    return rows[weights > 0], weights[weights > 0]


def find_classes(target: Column, positive: str | None) -> tuple[Label, ...]:
    """Return the sorted labels of `target`. Of two, the positive class is the second."""
    _check_class_count(target, "has")
    classes = sort_labels(target.labels.values)
    if len(classes) == 1:
        raise InputError(
            f"the target {quote_value(target.name)} has only one class, {quote_value(classes[0])}: "
            "classification needs at least two"
        )
    keys = [make_key(label) for label in classes]
    key_function = choose_key_function(classes)
    named_index = -1 if positive is None else match_labels([positive], classes, key_function)[0]
    if positive is not None and (len(classes) > 2 or named_index < 0):
        raise InputError(
            f"--positive {quote_value(positive)} must be one of two classes, "
            f"and {quote_value(target.name)} has {format_list(classes)}"
        )
    if len(classes) > 2:
        return classes
    counts = np.bincount(target.labels.match_rows(classes))

    def rank_as_positive(index: int) -> tuple[bool, int, int]:
        convention = (keys[index] in _POSITIVE) - (keys[index] in _NEGATIVE)
        if set(keys) & {"1", "0", "-1"} and not set(keys) <= {"1", "0", "-1"}:
            convention = 0  # 1 and 2 are arbitrary codes
        return index == named_index, convention, -counts[index]

    return classes[::-1] if rank_as_positive(0) > rank_as_positive(1) else classes


def read_target_values(
    targets: tuple[Column, ...], classes: tuple[Label, ...], on_message: MessageCallback
) -> np.ndarray:
    """Return the (rows, targets) class indexes or numbers. No target may be missing."""
    if not classes:
        return np.column_stack([target.to_numbers() for target in targets])
    (target,) = targets
    if choose_key_function(classes) is not make_key:
        target = replace(target, keeps_variants=True)
    report_merged_variants(target, classes, on_message)
    indexes = target.labels.match_rows(classes)
    if (indexes < 0).any():
        problem = f"is none of the run's classes ({format_list(classes)})"
        raise target.make_error(indexes < 0, problem)
    return indexes[:, None].astype(float)


def read_cost_values(columns: list[Column], exposure_name: str | None = None) -> np.ndarray | None:
    """Return the (rows, cost columns) values of `columns`, in the table's units."""
    values = [
        _read_exposure(column)
        if column.name == exposure_name
        else _read_required_numbers(column, "cost column")
        for column in columns
    ]
    return np.column_stack(values) if values else None


def drop_zero_exposure(
    exposure: Column, rows: np.ndarray, weights: np.ndarray, on_message: MessageCallback
) -> tuple[np.ndarray, np.ndarray]:
    """Return those of `rows` and their `weights` whose `exposure` is positive."""
    is_exposed = _read_exposure(exposure.take_rows(rows)) > 0
    if not is_exposed.any():
        raise InputError(f"every exposure in {quote_value(exposure.name)} is zero")
    if not is_exposed.all():
        count = format_count(int((~is_exposed).sum()), "row")
        on_message(WarningNote(f"Left out {count} with zero exposure"))
    return rows[is_exposed], weights[is_exposed]


def _read_exposure(column: Column) -> np.ndarray:
    values = _read_required_numbers(column, "exposure")
    if (values < 0).any():
        raise column.make_error(values < 0, "is a negative exposure")
    return values


def _read_required_numbers(column: Column, role: str) -> np.ndarray:
    values = column.to_numbers()
    if np.isnan(values).any():
        location = column.locate_row(int(np.isnan(values).argmax()))
        raise InputError(f"{location}: the {role} {quote_value(column.name)} is missing")
    return values


def _check_class_count(target: Column, verb: str) -> None:
    hint = "give --task regress if they are amounts, or check --target"
    check_limit(f"{quote_value(target.name)} {verb}", len(target.labels.values), "classes", hint)
