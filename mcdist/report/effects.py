"""Partial dependence (Friedman 2001): the mean output when one column is set to a given value."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mcdist.data.formatting import format_number, ignore_message
from mcdist.data.preprocessing.features import InputColumn
from mcdist.data.seeds import derive_seed
from mcdist.model.ensemble import NODE_WORK_PER_ROW
from mcdist.report.charts import Chart, subsample_indices
from mcdist.report.column_values import format_value, list_frequent_values, list_temporal_ticks
from mcdist.report.outputs import compute_outputs, describe_output
from mcdist.runs.run import Run
from mcdist.runs.setup import NetworkSetup

MAX_EFFECT_COLUMNS = 6
MAX_LEVELS = 10
_POINT_COUNT = 40
_TAIL_FRACTION = 0.01  # of the rows, omitted at each end of a curve
_MIN_ROWS, _MAX_ROWS = 20, 400
_MAX_WORK = 2e10  # weights * rows, over all points of all columns


@dataclass(frozen=True)
class ColumnEffect:
    name: str
    output_label: str
    chart: Chart | None  # None for a category
    # (label, fraction of the rows, mean output) of frequent categories, and of a missing value.
    levels: list[tuple[str, float, float]] = field(default_factory=list)
    omitted_level_count: int = 0


@dataclass(frozen=True)
class _Dependence:
    column: InputColumn
    values: np.ndarray  # of the sampled training rows
    points: np.ndarray  # (points,): values of the column, of which the last may be NaN
    means: np.ndarray  # (points,)
    output_label: str


def build_effects(run: Run, column_indices: Sequence[int]) -> list[ColumnEffect]:
    """Return the effects of the first `column_indices`; none if `run` stores no value sample."""
    setup = run.setup
    if not isinstance(setup, NetworkSetup) or "train" not in setup.value_samples:
        return []
    dependences = [
        _measure_dependence(run, setup, index) for index in column_indices[:MAX_EFFECT_COLUMNS]
    ]
    dependences = [item for item in dependences if len(item.points) > 1]
    dependences.sort(key=lambda item: item.column.kind == "category")  # charts side by side
    curves = [item.means for item in dependences if item.column.kind != "category"]
    return [
        _build_effect(item, np.concatenate([item.means, *curves]), bool(run.encoding.classes))
        for item in dependences
    ]


def _measure_dependence(run: Run, setup: NetworkSetup, column_index: int) -> _Dependence:
    model, encoding, sample = run.predictor, run.encoding, setup.value_samples["train"]
    column, values = encoding.columns[column_index], sample.values[:, column_index]
    work = sum(node.row_weight_count + NODE_WORK_PER_ROW for node in model.nodes)
    affordable = _MAX_WORK / work / _POINT_COUNT / MAX_EFFECT_COLUMNS
    row_count = int(np.clip(affordable, _MIN_ROWS, _MAX_ROWS))
    background = setup.subsets["train"].take_rows(
        sample.rows[subsample_indices(len(sample.rows), row_count)]
    )
    generator, means = np.random.default_rng(derive_seed("effects")), []
    bins = _list_bins(column, values)
    for bin_values in bins:
        cells = generator.permutation(np.resize(generator.permutation(bin_values), len(background)))
        features = column.compute_features(cells, ignore_message)
        background.inputs[:, encoding.feature_slices[column_index]] = np.transpose(features)
        outputs = compute_outputs(model, background.inputs, background.cost_values)
        means.append(np.average(outputs, 0, background.weights))
    table, class_count = np.array(means), len(encoding.classes)
    output_index = int(np.ptp(table, axis=0).argmax()) if class_count > 2 else class_count // 2
    points = np.array([bin_values.mean() for bin_values in bins])
    label = describe_output(model, encoding, output_index)
    return _Dependence(column, values, points, table[:, output_index], label)


def _list_bins(column: InputColumn, values: np.ndarray) -> list[np.ndarray]:
    """Return the values that each point averages over: several for dates, otherwise one."""
    present = np.sort(values[~np.isnan(values)])
    missing = [np.array([np.nan])] * (len(present) < len(values))
    if column.kind == "category":
        return [*list_frequent_values(values, MAX_LEVELS)[:, None], *missing]
    tail_count = int(_TAIL_FRACTION * len(present))
    if len(np.unique(central := present[tail_count : len(present) - tail_count])) > 1:
        present = central
    if len(distinct := np.unique(present)) <= _POINT_COUNT:
        return [*distinct[:, None], *missing]
    if column.kind == "date":  # single dates would alias the daily and weekly cycles
        return [*np.array_split(present, _POINT_COUNT), *missing]
    return [*np.unique(present[subsample_indices(len(present), _POINT_COUNT)])[:, None], *missing]


def _compute_frequency(values: np.ndarray, value: float) -> float:
    return float(np.mean(np.isnan(values) if np.isnan(value) else values == value))


def _build_effect(
    dependence: _Dependence, output_range: np.ndarray, is_probability: bool
) -> ColumnEffect:
    """Return the chart or table of `dependence`. A chart's y axis covers `output_range`."""
    column, points, means = dependence.column, dependence.points, dependence.means
    values, label = dependence.values, dependence.output_label
    is_listed = np.isnan(points) | (column.kind == "category")
    levels = [
        (
            format_value(column, point),
            _compute_frequency(values, point),
            mean,
        )
        for point, mean in zip(points[is_listed], means[is_listed].tolist(), strict=True)
    ]
    if is_listed.all():
        levels.sort(key=lambda level: -level[2])
        omitted_count = max(0, len(column.categories) - int(np.isfinite(points).sum()))
        return ColumnEffect(column.name, label, None, levels, omitted_count)
    points, means = points[~is_listed], means[~is_listed]
    chart = Chart.from_values((column.name, points), (label, output_range))
    if is_probability:
        percentages = ((y, f"{format_number(100 * y, 6)}%") for y in chart.y.list_round_values())
        chart.y = replace(chart.y, custom_ticks=tuple(percentages))
    chart.x = replace(chart.x, is_integer=not (points % 1).any())
    ticks = list_temporal_ticks(column, chart.x) or [
        (value, format_value(column, value)) for value in chart.x.list_round_values()
    ]
    chart.x = replace(chart.x, custom_ticks=tuple(ticks))
    chart.add_line(points, means).add_dots(points, means)
    return ColumnEffect(column.name, label, chart, levels)
