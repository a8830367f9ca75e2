"""Columns and transforms in both JSON formats. docs/export.md defines each field."""

from collections.abc import Callable
from typing import Any

from mcdist.data.preprocessing.features import CategoryColumn, InputColumn, NumberColumn
from mcdist.data.preprocessing.impute import Impute
from mcdist.data.preprocessing.is_missing import IsMissing
from mcdist.data.preprocessing.lookup import LOOKUP_TYPES
from mcdist.data.preprocessing.one_hot import OneHot
from mcdist.data.preprocessing.outlier_bounds import OutlierBounds
from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.data.preprocessing.quantize import Quantize
from mcdist.data.preprocessing.quantized_lookup import QuantizedLookup
from mcdist.data.preprocessing.standardize import Standardize
from mcdist.data.preprocessing.transform import Branches, Transforms
from mcdist.export import json_dates
from mcdist.export.exported_model import ExportedModel, get_emitter
from mcdist.model.quantization.quantizer import Quantizer, get_category_level

Json = dict[str, Any]


def _describe_bounds(bounds: OutlierBounds) -> Json:
    return {"low": bounds.low, "high": bounds.high, "below": bounds.below, "above": bounds.above}


def _describe_quantizer(part: Quantizer) -> Json:
    fields = {"decimals": part.decimals, "low": part.low}
    return fields | {"exponent": part.exponent, "gain": part.multiplier}


COLUMN_EMITTERS: dict[type, Callable[[Any], Json]] = {
    **json_dates.COLUMN_EMITTERS,
    NumberColumn: lambda column: {},
    CategoryColumn: lambda column: {"categories": column.categories, "exact": column.exact},
}
TRANSFORM_EMITTERS: dict[type, Callable[[Any], Json]] = {
    **json_dates.TRANSFORM_EMITTERS,
    Impute: lambda step: {"type": "impute", "fill": step.fill},
    OutlierBounds: lambda step: {"type": "outlier_bounds", **_describe_bounds(step)},
    Standardize: lambda step: {"type": "standardize", "mean": step.mean, "scale": step.scale},
    PiecewiseLinear: lambda step: {"type": "piecewise_linear", "xs": step.xs, "ys": step.ys},
    OneHot: lambda step: {"type": "one_hot", "indexes": step.indexes, "level": step.level},
    IsMissing: lambda step: {"type": "is_missing", "level": step.level},
    **dict.fromkeys(LOOKUP_TYPES, lambda step: {"type": "lookup", "tables": step.tables}),
    Quantize: lambda step: {
        "type": "quantize",
        "bits": step.quantizer.bits,
        "quantizers": list(map(_describe_quantizer, step.quantizer.parts)),
    },
    QuantizedLookup: lambda step: {
        "type": "quantized_lookup",
        "tables": [list(table[:-1]) for table in step.tables],
        "defaults": [table[-1] for table in step.tables],
    },
    Branches: lambda step: {
        "type": "branches",
        "branches": [_describe_transforms(branch.transforms) for branch in step.branches],
    },
}


def _describe_transforms(transforms: Transforms) -> list[Json]:
    return [get_emitter(TRANSFORM_EMITTERS, step, "JSON")(step) for step in transforms]


def describe_columns(model: ExportedModel, input_bits: int = 0) -> list[Json]:
    """Return the entries of `columns`. `input_bits` is 0 unless the model is quantized."""
    entries = []
    for column in model.encoding.columns:
        entry = {"name": column.name, "kind": column.kind}
        entry |= get_emitter(COLUMN_EMITTERS, column, "JSON")(column)
        general: list[Json] = [{"transforms": _describe_transforms(column.transforms)}]
        if isinstance(column, CategoryColumn):
            general[0]["missing"] = model.missing_texts
        entries += [entry | fields for fields in _flatten_transforms(column, input_bits) or general]
    return entries


def _flatten_transforms(column: InputColumn, input_bits: int) -> list[Json] | None:
    """Return the fields that replace `transforms` for the standard lists, or None for others."""
    types = [type(column), *map(type, column.transforms)]
    if types == [CategoryColumn, OneHot]:
        one_hot = OneHot.from_labels(column.categories, get_category_level(input_bits or 1))
        return [{}] if column.transforms == (one_hot,) else None
    if input_bits:
        if types != [NumberColumn, Impute, Quantize] or not column.quantizer:
            return None
        return [
            {"fill": column.fill} | _describe_quantizer(part) for part in column.quantizer.parts
        ]
    bounds, fork = column.find_transform(OutlierBounds), column.find_transform(Branches)
    standard = [NumberColumn, Impute, bounds and OutlierBounds, Standardize, fork and Branches]
    if types != list(filter(None, standard)):
        return None
    curves = []
    for branch in fork.branches if fork else ():
        match branch.transforms:
            case [PiecewiseLinear(xs, ys)]:
                curves.append({"xs": xs, "ys": ys})
            case _:
                return None
    fields = {"mean": column.mean, "scale": column.scale, "fill": column.fill}
    return [fields | {"fences": bounds and _describe_bounds(bounds), "curves": curves}]
