"""Columns and transforms in both ONNX formats. Each value is a (1, rows) tensor of doubles."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mcdist.data.preprocessing.features import CategoryColumn, NumberColumn
from mcdist.data.preprocessing.impute import Impute
from mcdist.data.preprocessing.is_missing import IsMissing
from mcdist.data.preprocessing.lookup import LOOKUP_TYPES, Lookup
from mcdist.data.preprocessing.one_hot import OneHot
from mcdist.data.preprocessing.outlier_bounds import OutlierBounds
from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.data.preprocessing.quantize import Quantize
from mcdist.data.preprocessing.quantized_lookup import QuantizedLookup
from mcdist.data.preprocessing.standardize import MAX_FEATURE, Standardize
from mcdist.data.preprocessing.transform import Transform, compose_transforms
from mcdist.export import onnx_dates
from mcdist.export.categories import (
    build_missing_patterns,
    build_number_matches,
    build_patterns,
    list_missing_numbers,
)
from mcdist.export.exported_model import (
    ExportedModel,
    get_emitter,
    has_missing_indicator,
    has_text_categories,
)
from mcdist.export.onnx_categories import match_texts
from mcdist.export.onnx_graph import FLOAT, INT64, OnnxGraph
from mcdist.export.onnx_search import search_numbers
from mcdist.export.onnx_text_lookup import look_up_texts
from mcdist.model.quantization.quantizer import INT32, get_power_of_ten


def emit_features(graph: OnnxGraph, model: ExportedModel) -> str:
    """Return the (features, rows) tensor of doubles."""

    def emit_transform(transform: Transform, value: str) -> list[str]:
        return get_emitter(TRANSFORM_EMITTERS, transform, "ONNX")(graph, transform, value)

    features, counts = [], {"numbers": 0, "texts": 0}
    for column in model.encoding.columns:
        source = "texts" if has_text_categories(column) else "numbers"
        cells = graph("Unsqueeze", graph("Gather", source, counts[source], axis=1), [0])
        counts[source] += 1
        value = get_emitter(COLUMN_EMITTERS, column, "ONNX")(graph, column, cells, model)
        features += compose_transforms(column.transforms, value, emit_transform)
    return graph("Concat", *features, axis=0)


def emit_number(graph: OnnxGraph, _: object, cells: str, model: ExportedModel) -> str:
    """Return `cells` with NaN for each number that --missing named."""
    for sentinel in model.missing_numbers:
        cells = graph("Where", graph("Equal", cells, sentinel), np.nan, cells)
    return cells


def _emit_category(
    graph: OnnxGraph, column: CategoryColumn, cells: str, model: ExportedModel
) -> str:
    if not has_text_categories(column):
        matches = build_number_matches(column.categories)
        indexes = search_numbers(graph, cells, matches, len(column.categories))
        is_missing = graph("IsNaN", cells)
        for sentinel in list_missing_numbers(model.missing_texts):
            is_missing = graph("Or", is_missing, graph("Equal", cells, sentinel))
        return graph("Where", is_missing, np.nan, indexes)
    # A one-hot column has a row for each category anyway, and needs only the default domain.
    is_one_hot = len(column.feature_names) >= len(column.categories)
    find_indexes = _match_each_category if is_one_hot else look_up_texts
    indexes = find_indexes(graph, cells, column, model.encoding.missing)
    if not has_missing_indicator(column):
        return indexes
    (is_missing,) = match_texts(graph, cells, [build_missing_patterns(model.missing_texts)], False)
    return graph("Where", is_missing, np.nan, indexes)


def _match_each_category(
    graph: OnnxGraph, cells: str, column: CategoryColumn, missing: Iterable[str]
) -> str:
    masks = match_texts(graph, cells, build_patterns(column, missing), column.exact)
    is_match = graph("Cast", graph("Concat", *masks, axis=0), to=FLOAT)
    # A last row of ones matches every cell that no category does.
    matches = graph("Pad", is_match, [0, 0, 1, 0], np.float32(1))
    return graph.to_double(graph("ArgMax", matches, axis=0))


def _emit_impute(graph: OnnxGraph, step: Impute, value: str) -> list[str]:
    return [graph("Where", graph("IsNaN", value), float(step.fill), value)]


def _emit_outlier_bounds(graph: OnnxGraph, step: OutlierBounds, value: str) -> list[str]:
    low, high, below, above = map(float, (step.low, step.high, step.below, step.above))
    capped = graph("Where", graph("Greater", value, high), above, value)
    return [graph("Where", graph("Less", value, low), below, capped)]


def _emit_standardize(graph: OnnxGraph, step: Standardize, value: str) -> list[str]:
    value = graph("Div", graph("Sub", value, float(step.mean)), float(step.scale))
    return [graph.emit_clip(value, -MAX_FEATURE, MAX_FEATURE)]


def _emit_piecewise_linear(graph: OnnxGraph, step: PiecewiseLinear, value: str) -> list[str]:
    xs, ys = np.array(step.xs, float), np.array(step.ys, float)
    value = graph.emit_clip(value, xs[0], xs[-1])
    is_past_knot = graph("GreaterOrEqual", value, np.append(xs[1:-1], np.inf)[:, None])
    segment = graph("ReduceSum", graph("Cast", is_past_knot, to=INT64), [0])
    x, y, slope = (graph("Gather", table, segment) for table in (xs, ys, np.diff(ys) / np.diff(xs)))
    return [graph("Add", y, graph("Mul", graph("Sub", value, x), slope))]


def _emit_one_hot(graph: OnnxGraph, step: OneHot, value: str) -> list[str]:
    is_equal = graph("Equal", value, np.array(step.indexes, float)[:, None])
    indicators = graph("Where", is_equal, float(step.level), 0.0)
    return [graph("Gather", indicators, [index]) for index in range(len(step.indexes))]


def _emit_codes(graph: OnnxGraph, value: str, level_count: int) -> str:
    """As `convert_to_codes`."""
    count = float(level_count)
    is_index = graph("And", graph("GreaterOrEqual", value, 0.0), graph("Less", value, count))
    return graph("Cast", graph("Where", is_index, value, count), to=INT64)


def _emit_lookup(graph: OnnxGraph, step: Lookup, value: str) -> list[str]:
    codes = _emit_codes(graph, value, len(step.tables[0]))
    return [graph("Gather", np.append(table, 0.0), codes) for table in step.tables]


def _emit_quantized_lookup(graph: OnnxGraph, step: QuantizedLookup, value: str) -> list[str]:
    codes = _emit_codes(graph, value, len(step.tables[0]) - 1)
    tables = (np.frombuffer(table, np.uint8) for table in step.tables)
    return [graph.to_double(graph("Gather", table, codes)) for table in tables]


def emit_fixed_point(graph: OnnxGraph, value: str, decimals: int) -> str:
    rounded = graph("Round", graph("Mul", value, get_power_of_ten(decimals)))
    return graph.emit_clip(rounded, INT32.min, INT32.max)


def _emit_quantize(graph: OnnxGraph, step: Quantize, value: str) -> list[str]:
    value, levels = emit_fixed_point(graph, value, step.quantizer.decimals), []
    for part in step.quantizer.parts:
        offset = graph.emit_clip(graph("Sub", value, float(part.low)), 0, 2 << part.exponent)
        scaled = graph("Mul", offset, float(part.multiplier))
        level = graph.emit_right_shift(scaled, part.exponent + 4 - part.bits)
        levels.append(graph.emit_clip(level, 0, 2**part.bits - 1))
    return levels


COLUMN_EMITTERS: dict[type, Callable[[OnnxGraph, Any, str, ExportedModel], str]] = {
    **onnx_dates.COLUMN_EMITTERS,
    NumberColumn: emit_number,
    CategoryColumn: _emit_category,
}
TRANSFORM_EMITTERS: dict[type, Callable[[OnnxGraph, Any, str], list[str]]] = {
    **onnx_dates.TRANSFORM_EMITTERS,
    Impute: _emit_impute,
    OutlierBounds: _emit_outlier_bounds,
    Standardize: _emit_standardize,
    PiecewiseLinear: _emit_piecewise_linear,
    OneHot: _emit_one_hot,
    IsMissing: lambda graph, step, value: [
        graph("Where", graph("IsNaN", value), float(step.level), 0.0)
    ],
    **dict.fromkeys(LOOKUP_TYPES, _emit_lookup),
    Quantize: _emit_quantize,
    QuantizedLookup: _emit_quantized_lookup,
}
