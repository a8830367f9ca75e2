"""Columns and transforms in the floating-point C format.

An emitter gets the name of a double, and returns a C expression for each output. It may call the
functions of transforms.c.jinja.
"""

from collections.abc import Callable
from typing import Any

from mcdist.data.preprocessing.features import CategoryColumn, InputColumn, NumberColumn
from mcdist.data.preprocessing.impute import Impute
from mcdist.data.preprocessing.is_missing import IsMissing
from mcdist.data.preprocessing.lookup import LOOKUP_TYPES, Lookup
from mcdist.data.preprocessing.one_hot import OneHot
from mcdist.data.preprocessing.outlier_bounds import OutlierBounds
from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.data.preprocessing.quantize import Quantize
from mcdist.data.preprocessing.standardize import MAX_FEATURE, Standardize
from mcdist.data.preprocessing.transform import Transform, compose_transforms
from mcdist.export import c_dates
from mcdist.export.c_function import CFunction
from mcdist.export.categories import build_number_matches, list_missing_numbers
from mcdist.export.exported_model import ExportedModel, get_emitter, has_text_categories
from mcdist.model.quantization.quantizer import INT32, get_power_of_ten


def emit_column(column: InputColumn, model: ExportedModel) -> list[str]:
    """Return the body of the C function that encodes `column`."""
    code = CFunction()

    def emit_transform(transform: Transform, value: str) -> list[str]:
        emit = get_emitter(TRANSFORM_EMITTERS, transform, "C")
        return emit(code, transform, code.add_variable(value))

    value = get_emitter(COLUMN_EMITTERS, column, "C")(code, column, model)
    features = compose_transforms(column.transforms, value, emit_transform)
    stores = [f"features[{index}] = (float)({value});" for index, value in enumerate(features)]
    return code.statements + stores


def _emit_number(code: CFunction, column: NumberColumn, model: ExportedModel) -> str:
    is_sentinel = " || ".join(f"cell == {sentinel}" for sentinel in model.missing_numbers)
    return f"{is_sentinel} ? NAN : cell" if is_sentinel else "cell"


def _emit_category(code: CFunction, column: CategoryColumn, model: ExportedModel) -> str:
    count = len(column.categories)
    if has_text_categories(column):  # the caller passes an index, from mcdist_category
        is_index = f"cell >= 0 && cell < {count} && cell == floor(cell)"
        return f"isnan(cell) || ({is_index}) ? cell : {count}"
    matches = build_number_matches(column.categories)
    table = code.add_table(number for match in matches for number in match)
    sentinels = "".join(f" || cell == {x}" for x in list_missing_numbers(model.missing_texts))
    index = f"mcdist_match_number(cell, {table}, {len(matches)}, {count})"
    return f"isnan(cell){sentinels} ? NAN : {index}"


def _emit_outlier_bounds(code: CFunction, step: OutlierBounds, x: str) -> list[str]:
    return [f"{x} < {step.low} ? {step.below} : {x} > {step.high} ? {step.above} : {x}"]


def _emit_standardize(code: CFunction, step: Standardize, x: str) -> list[str]:
    return [f"mcdist_clip(({x} - {step.mean}) / {step.scale}, -{MAX_FEATURE}, {MAX_FEATURE})"]


def _emit_piecewise_linear(code: CFunction, step: PiecewiseLinear, x: str) -> list[str]:
    xs, ys = code.add_table(step.xs), code.add_table(step.ys)
    return [f"mcdist_interpolate({x}, {xs}, {ys}, {len(step.xs)})"]


def _emit_lookup(code: CFunction, step: Lookup, x: str) -> list[str]:
    is_index = f"{x} >= 0 && {x} < {len(step.tables[0])}"
    return [f"{is_index} ? {code.add_table(table)}[(long){x}] : 0" for table in step.tables]


def _emit_quantize(code: CFunction, step: Quantize, x: str) -> list[str]:
    factor = get_power_of_ten(step.quantizer.decimals)
    x = code.add_variable(f"mcdist_clip(rint({x} * {factor}), {INT32.min}.0, {INT32.max})")
    return [
        f"fmin(floor(ldexp(mcdist_clip({x} - {part.low}, 0, {2 << part.exponent}) * "
        f"{part.multiplier}, {part.bits - part.exponent - 4})), {2**part.bits - 1})"
        for part in step.quantizer.parts
    ]


COLUMN_EMITTERS: dict[type, Callable[[CFunction, Any, ExportedModel], str]] = {
    **c_dates.COLUMN_EMITTERS,
    NumberColumn: _emit_number,
    CategoryColumn: _emit_category,
}
TRANSFORM_EMITTERS: dict[type, Callable[[CFunction, Any, str], list[str]]] = {
    **c_dates.TRANSFORM_EMITTERS,
    Impute: lambda code, step, x: [f"isnan({x}) ? {step.fill} : {x}"],
    OutlierBounds: _emit_outlier_bounds,
    Standardize: _emit_standardize,
    PiecewiseLinear: _emit_piecewise_linear,
    OneHot: lambda code, step, x: [f"{x} == {index} ? {step.level} : 0" for index in step.indexes],
    IsMissing: lambda code, step, x: [f"isnan({x}) ? {step.level} : 0"],
    **dict.fromkeys(LOOKUP_TYPES, _emit_lookup),
    Quantize: _emit_quantize,
}
