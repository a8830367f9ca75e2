"""The fitted preprocessing of a run, which encodes new rows as it encoded the training rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, product
from typing import Annotated, Any, Self

import numpy as np

from mcdist import serialization
from mcdist.data.chronology import sort_chronologically
from mcdist.data.formatting import (
    MessageCallback,
    WarningNote,
    format_count,
    format_list,
    ignore_message,
    quote_value,
)
from mcdist.data.group_column import find_group_column, read_group_codes
from mcdist.data.io.alignment import check_index_order
from mcdist.data.io.cells import Label, make_key
from mcdist.data.io.column import Column
from mcdist.data.io.layout import LayoutHints
from mcdist.data.io.table import Table, has_totals_row, load_separate_columns, load_table
from mcdist.data.limits import check_limit
from mcdist.data.options import DEFAULT_TABLE_OPTIONS, TableOptions, TaskType
from mcdist.data.preprocessing.basis import choose_cosine_count
from mcdist.data.preprocessing.extrapolation import Range, measure_extrapolation
from mcdist.data.preprocessing.features import InputColumn
from mcdist.data.preprocessing.level_effects import (
    EffectModel,
    compute_training_features,
    convert_to_responses,
    fill_effect_tables,
    has_level_effects,
)
from mcdist.data.preprocessing.migrations import migrate_encoding
from mcdist.data.preprocessing.moments import compute_mean_and_scale
from mcdist.data.preprocessing.number_fitting import ScalingOptions
from mcdist.data.preprocessing.outlier_detection import clip_outliers, find_outliers
from mcdist.data.preprocessing.quantized_lookup import list_packed_inputs
from mcdist.data.preprocessing.targets import (
    drop_zero_exposure,
    read_cost_values,
    read_target_values,
    select_usable_rows,
)
from mcdist.data.preprocessing.units import ColumnUnit, check_units, report_number_styles
from mcdist.data.row_weights import repeat_rows
from mcdist.errors import InputError
from mcdist.model.examples import Examples
from mcdist.model.quantization.packing import PackedInput


@dataclass(frozen=True)
class RawRows:
    """A table's usable rows as numbers, before any transform."""

    values: list[np.ndarray]  # for each input column
    targets: np.ndarray
    weights: np.ndarray
    cost_values: np.ndarray | None
    groups: np.ndarray | None = None

    def to_examples(self, features: np.ndarray) -> Examples:
        inputs = np.ascontiguousarray(features)  # row-major, for fast row selection
        return Examples(inputs, self.targets, self.weights, self.cost_values, self.groups)

    @classmethod
    def from_examples(cls, values: np.ndarray, examples: Examples) -> Self:
        """Return the rows of `examples`, with their (rows, columns) `values`."""
        columns = list(values.T)
        return cls(
            columns, examples.targets, examples.weights, examples.cost_values, examples.groups
        )

    def take_rows(self, rows: np.ndarray) -> "RawRows":
        cost_values = None if self.cost_values is None else self.cost_values[rows]
        values = [column[rows] for column in self.values]
        groups = None if self.groups is None else self.groups[rows]
        return RawRows(values, self.targets[rows], self.weights[rows], cost_values, groups)

    def repeat_by_weight(self, limit: int) -> "RawRows":
        """Return the rows repeated by their weights, as `repeat_rows` does, unless `limit` is 0."""
        if not limit:
            return self
        rows, weights = repeat_rows(self.weights, limit)
        return replace(self.take_rows(rows), weights=weights)


@dataclass(frozen=True)
class PredictionRows:
    """The rows of a table to predict."""

    inputs: np.ndarray  # (rows, features) float32
    cost_values: np.ndarray | None  # (rows, cost columns), or None if the cost reads no column
    extrapolation: np.ndarray  # (rows,): see `measure_extrapolation`


@serialization.stored("encoding")
@dataclass(frozen=True)
class Encoding:
    task: Annotated[TaskType, "task"]
    columns: Annotated[tuple[InputColumn, ...], "columns"]
    target_names: Annotated[tuple[str, ...], "target_names"]
    # Empty for regression. Of two classes, the second is the positive one.
    classes: Annotated[tuple[Label, ...], "classes"]
    # One per target; 0 and 1 for classification and with --no-scale.
    target_mean: Annotated[tuple[float, ...], "target_mean"]
    target_scale: Annotated[tuple[float, ...], "target_scale"]
    row_weight: Annotated[str | None, "row_weight"] = None
    # The training table's layout, as hints for reading other tables.
    table_names: Annotated[tuple[str, ...], "table_names"] = ()
    has_header: Annotated[bool, "has_header"] = True
    has_separate_targets: Annotated[bool, "targets_apart"] = False
    missing: Annotated[tuple[str, ...], "missing"] = ()
    separator: Annotated[str | None, "separator"] = None
    decimal: Annotated[str | None, "decimal"] = None
    scaling: Annotated[ScalingOptions, "scaling"] = ScalingOptions()
    cost_column_names: Annotated[tuple[str, ...], "stake_names"] = ()
    not_missing: Annotated[tuple[str, ...], "not_missing"] = ()
    units: Annotated[tuple[ColumnUnit, ...], "units"] = ()
    ordered: Annotated[bool, "ordered"] = False  # whether examples are read oldest first
    exposure: Annotated[str | None, "exposure"] = None  # also the first of `cost_column_names`
    mean_exposure: Annotated[float, "mean_exposure"] = 1.0
    # Whether `target_mean` and `target_scale` suit the cost's link, so that no refit changes them.
    has_fixed_target_units: Annotated[bool, "fixed_target_units"] = False
    # If the row weights are counts, the maximum expanded row count; otherwise 0.
    repetition_limit: Annotated[int, "repetition_limit"] = 0
    input_ranges: Annotated[tuple[Range, ...], "input_ranges"] = ()  # of a regression's columns
    group: Annotated[str | None, "group"] = None  # the column of --group

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in column.feature_names)

    @property
    def feature_slices(self) -> tuple[slice, ...]:
        """The range of each column's features."""
        ends = accumulate((len(column.feature_names) for column in self.columns), initial=0)
        return tuple(slice(start, stop) for start, stop in pairwise(ends))

    @property
    def monotonic_signs(self) -> np.ndarray | None:
        """The (features,) `feature_signs` of all columns, or None if none is constrained."""
        if not any(column.monotonic_sign for column in self.columns):
            return None
        return np.array([sign for column in self.columns for sign in column.feature_signs])

    @property
    def quantizers(self) -> tuple[PackedInput, ...]:
        """For a quantized model: the parameters of the transforms that count in its bytes."""
        return tuple(
            packed for column in self.columns for packed in list_packed_inputs(column.transforms)
        )

    def to_json(self) -> dict[str, Any]:
        return serialization.to_json(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Load `stored`, which may be of any run format."""
        return serialization.from_json(migrate_encoding(stored))

    def fit_transforms(self, train: RawRows) -> Self:
        """Return the encoding fitted to the rows `train` alone."""
        targets = train.targets
        count = choose_cosine_count(len(targets), len(self.columns), len(self.classes))
        scaling = replace(self.scaling, ordered=self.ordered, cosine_count=count)
        regression_targets = targets if self.task == "regress" else None
        columns, ranges = [], []
        for column, values in zip(self.columns, train.values, strict=True):
            column = column.fit_transforms(values, scaling, regression_targets)
            columns.append(column.fit_extrapolation(values, targets, len(self.classes)))
            if self.task == "regress":
                ranges.append(column.find_range(values))
        fitted = replace(self, columns=tuple(columns), input_ranges=tuple(ranges))
        fitted = fitted.fit_level_effects(train)
        if self.has_fixed_target_units:
            return fitted
        means, scales = zip(*map(self._compute_target_moments, targets.T), strict=True)
        return replace(fitted, target_mean=means, target_scale=scales)

    def fit_level_effects(self, train: RawRows) -> Self:
        """Return the encoding with the level effects of the rows `train`."""
        model = self._build_effect_model(train)
        return replace(self, columns=fill_effect_tables(self.columns, model)) if model else self

    def cross_fit_inputs(self, train: RawRows, inputs: np.ndarray) -> np.ndarray:
        """Cross-fit the level effects in `inputs`, those of the fitted rows `train`, in place."""
        if model := self._build_effect_model(train):
            effects = iter(model.cross_fit(self.ordered, train.groups))
            for column, values, span in zip(
                self.columns, train.values, self.feature_slices, strict=True
            ):
                if has_level_effects(column):
                    inputs[:, span] = np.transpose(
                        compute_training_features(column, values, effects, train.groups)
                    )
        return inputs

    def encode_training_rows(self, train: RawRows) -> np.ndarray:
        """Return (rows, features) float32 for the rows `train` that the encoding was fitted to."""
        inputs = self.encode_columns(train.values, len(train.targets), ignore_message)
        return self.cross_fit_inputs(train, inputs)

    def _build_effect_model(self, train: RawRows) -> EffectModel | None:
        if not any(map(has_level_effects, self.columns)):
            return None
        targets, weights = train.targets, train.weights
        if self.exposure and train.cost_values is not None:
            targets, weights = targets / train.cost_values[:, :1], weights * train.cost_values[:, 0]
        responses = convert_to_responses(targets, len(self.classes))
        return EffectModel.from_rows(
            self.columns,
            train.values,
            responses,
            weights,
            self.scaling.robust_target and not self.classes,
        )

    def _compute_target_moments(self, target: np.ndarray) -> tuple[float, float]:
        if self.task != "regress" or not (self.scaling.scale or self.scaling.input_bits):
            return 0.0, 1.0
        inliers = target[~find_outliers(target)] if self.scaling.robust_target else target
        return compute_mean_and_scale(inliers)

    def clip_target_outliers(self, examples: Examples) -> Examples:
        """Return `examples` for a search under a robust loss. Reports use the true targets."""
        if self.task == "regress" and self.scaling.robust_target:
            return replace(examples, targets=clip_outliers(examples.targets))
        return examples

    def encode_rows(self, values: np.ndarray) -> np.ndarray:
        """Return (rows, features) float32 for (rows, columns) `values`."""
        return self.encode_columns(values.T, len(values), ignore_message)

    def encode_columns(
        self, values: Iterable[np.ndarray], row_count: int, on_message: MessageCallback
    ) -> np.ndarray:
        """As `encode_rows`, with `values` given as one (rows,) array per column."""
        width = len(self.feature_names)
        hint = "use fewer rows, or leave out columns with --ignore"
        check_limit("the table gives", width, "features", "leave out columns with --ignore")
        check_limit("the table gives", row_count * width, "encoded values", hint)
        features = np.empty((width, row_count), np.float32)  # each feature is contiguous
        incomplete, empty = [], []
        for column, inputs, span in zip(self.columns, values, self.feature_slices, strict=True):
            outputs = column.compute_features(inputs, on_message)
            for feature, output in zip(features[span], outputs, strict=True):
                feature[:] = output
            missing_count = np.count_nonzero(np.isnan(inputs))
            # One row with a missing value is routine if training had missing values too.
            if missing_count == row_count and not (row_count == 1 and column.has_missing_indicator):
                empty.append(quote_value(column.name))
            elif missing_count:
                incomplete.append(f"{column.name} ({missing_count:,})")
        filling = "with the training mean, or no category"
        if empty:
            names = format_list(empty)
            on_message(WarningNote(f"Columns missing in every row (filled {filling}): {names}"))
        if incomplete:
            on_message(f"Missing values filled ({filling}): {format_list(incomplete)}")
        return features.T

    def read_inputs(
        self,
        source: Any,
        options: TableOptions | None = None,
        on_message: MessageCallback = ignore_message,
    ) -> np.ndarray:
        """Return (rows, features) float32 for every row of `source`, in order."""
        return replace(self, cost_column_names=()).read_new_rows(source, options, on_message).inputs

    def read_new_rows(
        self,
        source: Any,
        options: TableOptions | None = None,
        on_message: MessageCallback = ignore_message,
    ) -> PredictionRows:
        """Return every row of `source`, in order, with the columns that the cost reads."""
        table = self._load_table(source, options, on_message)
        cells = self._match_columns(table, self.cost_column_names)
        self._check_numbers(cells, on_message)
        values = [column.read_values(cells[column.name], on_message) for column in self.columns]
        cost_columns = [cells[name] for name in self.cost_column_names]
        cost_values = read_cost_values(cost_columns, self.exposure)
        names = [column.name for column in self.columns]
        extrapolation = measure_extrapolation(names, values, self.input_ranges, on_message)
        inputs = self.encode_columns(values, len(table), on_message)
        return PredictionRows(inputs, cost_values, extrapolation)

    def read_examples(
        self,
        source: Any,
        targets: Any = None,
        weights: Any = None,
        options: TableOptions | None = None,
        on_message: MessageCallback = ignore_message,
        groups: Any = None,
    ) -> Examples:
        """Return the encoded rows of `source` that have a target and a positive weight."""
        rows = self.load_raw_rows(source, targets, weights, options, on_message, groups)
        return self.encode_examples(rows, on_message)

    def encode_examples(self, rows: RawRows, on_message: MessageCallback) -> Examples:
        return rows.to_examples(self.encode_columns(rows.values, len(rows.targets), on_message))

    def load_raw_rows(
        self,
        source: Any,
        targets: Any,
        weights: Any,
        options: TableOptions | None,
        on_message: MessageCallback,
        groups: Any = None,
    ) -> RawRows:
        """As `read_raw_rows`, for a `source` that may not be a `Table` yet."""
        check_index_order(data=source, y=targets, sample_weight=weights, groups=groups)
        table = self._load_table(source, options, on_message)
        group = find_group_column(table, None, groups)
        return self.read_raw_rows(table, targets, weights, on_message, group)

    def read_raw_rows(
        self,
        table: Table,
        targets: Any,
        weights: Any,
        on_message: MessageCallback,
        group: Column | None = None,
    ) -> RawRows:
        """Return the rows that `read_examples` encodes. `targets` and `weights` may be None.

        `group` replaces the table's group column.
        """
        if targets is None:
            cells = self._match_columns(table, (*self.target_names, *self.cost_column_names))
            target_cells = tuple(cells[name] for name in self.target_names)
        else:
            cells = self._match_columns(table, self.cost_column_names)
            target_cells = load_separate_columns(targets, len(table), "y", self.target_names)
            if len(target_cells) != len(self.target_names):
                expected = format_count(len(self.target_names), "target")
                raise InputError(f"the run has {expected}, but y has {len(target_cells)}")
        weight = cells.get(self.row_weight or "")
        if weights is not None:
            weight = load_sample_weights(weights, table)
        rows, weights = select_usable_rows(target_cells, weight, self.task, on_message)
        if self.exposure:
            rows, weights = drop_zero_exposure(cells[self.exposure], rows, weights, on_message)
        if self.ordered:
            rows, weights = sort_rows_by_time(table, rows, weights, on_message)
        groups = None
        if group := group or cells.get(self.group or ""):
            groups = read_group_codes(group.take_rows(rows), self.ordered, on_message)
        elif self.group:
            message = f"No group column {quote_value(self.group)}: the rows count as independent"
            on_message(WarningNote(message))
        cells = {name: column.take_rows(rows) for name, column in cells.items()}
        target_cells = tuple(column.take_rows(rows) for column in target_cells)
        self._check_numbers(cells, on_message)
        return RawRows(
            [column.read_values(cells[column.name], on_message) for column in self.columns],
            read_target_values(target_cells, self.classes, on_message),
            weights,
            read_cost_values([cells[name] for name in self.cost_column_names]),
            groups,
        ).repeat_by_weight(self.repetition_limit)

    def _check_numbers(self, cells: dict[str, Column], on_message: MessageCallback) -> None:
        names = [column.name for column in self.columns if column.reads_numbers]
        names += [*(() if self.classes else self.target_names), *self.cost_column_names]
        numbers = {name: cells[name] for name in names if name in cells}
        check_units(numbers, self.units)
        report_number_styles(numbers.values(), on_message)

    def _load_table(
        self, source: Any, options: TableOptions | None, on_message: MessageCallback
    ) -> Table:
        options = options or DEFAULT_TABLE_OPTIONS
        labels = [*self.classes, *(label for column in self.columns for label in column.categories)]
        hints = LayoutHints(
            frozenset(map(make_key, self.table_names if self.has_header else ())),
            frozenset(map(make_key, labels)),
            frozenset(map(len, self._list_layouts())),
            self.separator,
            self.decimal,
            keeps_all_rows=True,
        )
        missing = (*self.missing, *options.missing)
        not_missing = (*self.not_missing, *options.not_missing)
        options = replace(options, missing=missing, not_missing=not_missing)
        table = load_table(source, options, hints)
        if table.skipped:
            on_message(table.describe())
        if table.path and has_totals_row(table):
            on_message(WarningNote("The last row may be a row of totals, but is used as data"))
        return table

    def _list_layouts(self) -> list[list[str]]:
        """Return the column lists that a file without a header may hold, most likely first."""
        targets = set() if self.has_separate_targets else set(self.target_names)
        used = {column.name for column in self.columns}
        unused = set(self.table_names) - used - targets
        weight = unused & {self.row_weight}
        omissions = [set(), targets, targets | weight, targets | unused, unused]
        if group := unused & {self.group}:
            omissions += [targets | group, targets | group | weight]
        omissions += [omitted - set(self.cost_column_names) for omitted in omissions]
        return [[name for name in self.table_names if name not in omitted] for omitted in omissions]

    def _match_columns(self, table: Table, extra_names: tuple[str, ...]) -> dict[str, Column]:
        """Return the inputs, `extra_names` and any weight and group of `table`, by name."""
        needed = [*(column.name for column in self.columns), *extra_names]
        requested = {*needed, *filter(None, [self.row_weight, self.group])}
        is_nameless = table.has_default_names and set(table.names).isdisjoint(self.table_names)
        if self.has_header and table.has_header and not is_nameless:
            exact = dict(zip(table.names, table.columns, strict=True))
            # A column that has another's exact name cannot substitute for a missing one.
            trained = set(self.table_names)
            unmatched = tuple(column for column in table.columns if column.name not in trained)
            others = replace(table, columns=unmatched)
            matches = {name: exact.get(name) or others.get_column(name) for name in requested}
            cells = {name: column for name, column in matches.items() if column}
            if absent := [quote_value(name) for name in needed if name not in cells]:
                raise InputError(
                    f"{table.source} has no column {format_list(absent)}, which the run needs; "
                    f"its columns are {format_list(table.names)}"
                )
            return cells
        layouts = [layout for layout in self._list_layouts() if set(needed) <= set(layout)]
        if not layouts:
            raise InputError("the run was given its targets separately from the table: give y too")
        without_index = table.columns[table.index_width :]
        for columns, layout in product((without_index, table.columns), layouts):
            if len(layout) == len(columns):
                pairs = zip(layout, columns, strict=True)
                return {name: column for name, column in pairs if name in requested}
        widths = " or ".join(map(str, sorted(set(map(len, layouts)), reverse=True)))
        raise InputError(
            f"{table.source} has {format_count(len(table.columns), 'column')}, but without names "
            f"to match it needs {widths}, in the order of training: {format_list(layouts[0])}"
        )


def sort_rows_by_time(
    table: Table, rows: np.ndarray, weights: np.ndarray, on_message: MessageCallback
) -> tuple[np.ndarray, np.ndarray]:
    ordered = sort_chronologically(table, rows, on_message)
    return ordered, weights[np.searchsorted(rows, ordered)]


def load_sample_weights(weights: Any, table: Table) -> Column:
    columns = load_separate_columns(weights, len(table), "sample_weight")
    if len(columns) > 1:
        raise InputError("sample_weight must hold one number per row")
    return columns[0]
