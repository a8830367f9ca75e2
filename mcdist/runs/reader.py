"""Encoding of a new run's rows, as its method and cost require."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcdist.config import TrainConfig
from mcdist.data.formatting import MessageCallback, format_list, ignore_message
from mcdist.data.group_column import report_shared_groups
from mcdist.data.input_selection import find_stored_kinds
from mcdist.data.io.table import Table
from mcdist.data.options import WEIGHT_TYPES, ColumnOptions, SplitOptions
from mcdist.data.prepare import PreparedData, prepare_data
from mcdist.data.preprocessing.baseline_inputs import fit_unquantized_encoding, undo_soft_clip
from mcdist.data.preprocessing.encoder import Encoding, RawRows
from mcdist.data.value_sample import ValueSample
from mcdist.errors import InputError
from mcdist.methods.method import Method, Request
from mcdist.methods.options import START
from mcdist.model.costs import get_cost_definition
from mcdist.model.examples import Examples
from mcdist.model.loss_spec import EXPOSURE
from mcdist.runs.cost_options import CostOptions
from mcdist.runs.setup import SUBSET_NAMES, NetworkSetup
from mcdist.runs.warm_start import WarmStart


def is_ordered(config: TrainConfig, request: Request) -> bool:
    return bool(config.ordered or (request.cost and get_cost_definition(request.cost).needs_order))


@dataclass(frozen=True)
class TrainingDataReader:
    """A table, with the options for its rows and columns."""

    table: Table
    config: TrainConfig
    y: Any
    sample_weight: Any
    start: WarmStart
    row_seed: int
    groups: Any = None

    def prepare_data(
        self,
        method: type[Method],
        request: Request,
        costs: CostOptions,
        stored: NetworkSetup | None,
    ) -> PreparedData:
        config, start_encoding = self.config, self.start.encoding
        if start_encoding and self.y is None:
            named = tuple(self.table.resolve_column(key, "--target").name for key in config.target)
            if named and self.table.has_header and named != start_encoding.target_names:
                raise InputError(
                    f"the start run predicts {format_list(start_encoding.target_names)}"
                )
        # The start may have been fitted to any row, so by default none are held out.
        holds_out = method.uses_validation and START not in request
        split = SplitOptions(
            config.validation if holds_out else config.validation or 0.0,
            config.test if isinstance(config.test, float) else 0.0,
            is_ordered(config, request),
            self.row_seed,
        )
        columns = self._build_column_options(method, request, costs)
        if stored and not columns.task:  # task inference may differ between releases
            columns = replace(columns, task=stored.architecture.encoding.task)
        if stored:  # and so may that of column types
            kinds = find_stored_kinds(stored.architecture.encoding, stored.notes)
            columns = replace(columns, stored_kinds=kinds)

        def encode_table(encoding: Encoding | None) -> PreparedData:
            return prepare_data(
                self.table,
                columns,
                split,
                targets=self.y,
                weights=self.sample_weight,
                groups=self.groups,
                encoding=encoding,
            )

        prepared, stored_encoding = (
            encode_table(start_encoding),
            stored.architecture.encoding if stored else None,
        )
        # A run keeps its encoding, although a later release may scale the columns differently.
        uses_stored_encoding = (
            stored_encoding
            and stored_encoding != prepared.encoding
            and config.row_weight_type in (None, WEIGHT_TYPES[not stored_encoding.repetition_limit])
            and get_column_roles(stored_encoding) == get_column_roles(prepared.encoding)
        )
        return encode_table(stored_encoding) if uses_stored_encoding else prepared

    def _build_column_options(
        self, method: type[Method], request: Request, costs: CostOptions
    ) -> ColumnOptions:
        config, cost = self.config, request.cost and get_cost_definition(request.cost)
        tasks = cost.tasks if cost else ()
        if config.cascade or method.needs_two_classes:
            tasks = ("classify",)
        return ColumnOptions(
            targets=config.target,
            ignore=config.ignore,
            categorical=config.categorical,
            increasing=config.increasing,
            decreasing=config.decreasing,
            row_weight=config.row_weight,
            row_weight_type=config.row_weight_type,
            group=config.group,
            scale=config.scale,
            positive=config.positive,
            spellings=config.spellings,
            task=config.task or (tasks[0] if len(tasks) == 1 else None),
            has_numeric_cost=bool(cost and cost.compares_one_hot),
            cost_values=costs.cost_column_names,
            exposure=costs.values.get(EXPOSURE.name),
            input_bits=method.get_input_bits(request),
            expand_features=method.expands_features(request),
            robust_target=bool(cost and cost.is_robust),
            keeps_values=bool(config.cv or config.shuffles or method.get_input_bits(request)),
        )

    def collect_subsets_and_notes(
        self, prepared: PreparedData
    ) -> tuple[dict[str, Examples], dict[str, ValueSample], tuple[str, ...]]:
        """Return the examples and the value sample of each subset, and the messages."""
        test_notes: list[str] = []
        subsets = {name: examples for name in SUBSET_NAMES if (examples := getattr(prepared, name))}
        samples = dict(prepared.value_samples)
        if self._test_table is not None:
            fitted_groups = [rows.groups for rows in subsets.values() if rows.groups is not None]
            raw = self._read_test_table(prepared.encoding, test_notes.append)
            test = subsets["test"] = prepared.encoding.encode_examples(raw, test_notes.append)
            samples["test"] = ValueSample.from_columns(raw.values, np.arange(len(test)))
            if fitted_groups and test.groups is not None:
                report_shared_groups(test.groups, np.concatenate(fitted_groups), test_notes.append)
        notes = (*prepared.notes, *(type(note)(f"--test: {note}") for note in test_notes))
        return subsets, samples, notes

    def encode_real_inputs(self, prepared: PreparedData) -> dict[str, np.ndarray]:
        """Return each subset's unquantised inputs, if those of `prepared` are quantised."""
        if not prepared.encoding.scaling.input_bits:
            return {}
        train = RawRows.from_examples(prepared.values["train"], prepared.train)
        encoding = fit_unquantized_encoding(prepared.encoding, train)
        inputs = {name: encoding.encode_rows(values) for name, values in prepared.values.items()}
        encoding.cross_fit_inputs(train, inputs["train"])
        if self._test_table is not None:
            rows = self._read_test_table(encoding, ignore_message)
            inputs["test"] = encoding.encode_examples(rows, ignore_message).inputs
        return {name: undo_soft_clip(encoding, features) for name, features in inputs.items()}

    def _read_test_table(self, encoding: Encoding, on_message: MessageCallback) -> RawRows:
        options = replace(self.config.table_options, sheet=None, header=None)
        return encoding.load_raw_rows(self._test_table, None, None, options, on_message)

    @property
    def _test_table(self) -> Any:
        return None if isinstance(self.config.test, float) else self.config.test

    @property
    def sources(self) -> tuple[str, ...]:
        """The paths of the tables, or () if any data came from memory."""
        tables: list[Any] = [self.table.path] + [self._test_table] * (self._test_table is not None)
        has_separate_arrays = any(
            array is not None for array in (self.y, self.sample_weight, self.groups)
        )
        if has_separate_arrays or not all(isinstance(table, str | os.PathLike) for table in tables):
            return ()
        return tuple(os.path.expanduser(table) for table in tables)


def get_column_roles(encoding: Encoding) -> tuple[Any, ...]:
    """Return the properties of `encoding` that the user's options determine."""
    columns = [(column.name, column.kind, column.categories) for column in encoding.columns]
    is_scaled = any((column.mean, column.scale) != (0, 1) for column in encoding.columns)
    return (
        columns,
        [column.monotonic_sign for column in encoding.columns],
        is_scaled,
        encoding.scaling.input_bits,
        encoding.target_names,
        encoding.classes,
        encoding.row_weight,
        encoding.exposure,
        encoding.group,
        encoding.missing,
    )
