"""A quantized model as one freestanding C file, which repeats `QuantizedPredictor` exactly."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcdist.data.preprocessing.features import CategoryColumn, InputColumn, NumberColumn
from mcdist.data.preprocessing.impute import Impute
from mcdist.data.preprocessing.is_missing import IsMissing
from mcdist.data.preprocessing.one_hot import OneHot
from mcdist.data.preprocessing.quantize import Quantize
from mcdist.data.preprocessing.quantized_lookup import QuantizedLookup
from mcdist.data.preprocessing.temporal_columns import TEMPORAL_COLUMNS
from mcdist.data.preprocessing.transform import Transform, compose_transforms
from mcdist.errors import InputError
from mcdist.export.c_categories import build_category_tables
from mcdist.export.c_format import render_template
from mcdist.export.exported_model import ExportedModel, get_emitter, has_missing_indicator
from mcdist.model.quantization.fixed_point import MAX_SCORE
from mcdist.model.quantization.predictor import (
    MAX_ACTIVATION,
    QuantizedPredictor,
    get_off_activation,
)
from mcdist.model.quantization.quantizer import INT32, get_category_level, to_fixed_point

_MISSING_VALUE = INT32.min + 1  # the minimum itself stands for every value below 32 bits


@dataclass(frozen=True)
class RowEntry:
    """One fixed-point value in the C function's `row`."""

    name: str
    decimals: int
    missing_value: int  # which the caller passes for a missing value


@dataclass
class PackedCode:
    """What the C file evaluates from its packed data, in the order of `Encoding.quantizers`."""

    category_level: int
    values: list[str] = field(default_factory=list)  # the input of each Quantize and OneHot
    level_count: int = 0  # of their outputs
    table_length: int = 0  # of all tables of levels


@dataclass
class ColumnCode:
    """The state of one column's emitters."""

    entry: RowEntry
    packed: PackedCode
    # The decimals of each expression that may be the input of a packed transform.
    decimals: dict[str, int]

    def check_packable(self, transform: Transform, is_packable: bool) -> None:
        if not is_packable:
            raise InputError(
                f"the integer C export cannot pack this {type(transform).__name__} "
                f"of column {self.entry.name!r}"
            )

    def add_levels(self, transform: Transform, value: str) -> list[str]:
        """Return the outputs of a transform that the loop over the packed data evaluates."""
        start = self.packed.level_count
        self.packed.values.append(value)
        self.packed.level_count += len(transform.suffixes)
        return [f"levels[{index}]" for index in range(start, self.packed.level_count)]


def _create_number_entry(column: NumberColumn) -> RowEntry:
    if not (quantizer := column.quantizer):
        raise InputError(f"the integer C export needs a quantizer for column {column.name!r}")
    fill = int(quantizer.to_fixed_point(np.array(column.fill)))
    missing_value = _MISSING_VALUE if has_missing_indicator(column) else fill
    return RowEntry(column.name, quantizer.decimals, missing_value)


def _emit_impute(code: ColumnCode, step: Impute, value: str) -> list[str]:
    code.check_packable(step, value in code.decimals)
    decimals, missing_value = code.decimals[value], code.entry.missing_value
    fill = int(to_fixed_point(np.array(step.fill), decimals))
    imputed = value if fill == missing_value else f"({value} == {missing_value} ? {fill} : {value})"
    code.decimals[imputed] = decimals
    return [imputed]


def _emit_is_missing(code: ColumnCode, step: IsMissing, value: str) -> list[str]:
    code.check_packable(step, value in code.decimals)
    return [f"({value} == {code.entry.missing_value} ? {step.level} : 0)"]


def _emit_one_hot(code: ColumnCode, step: OneHot, value: str) -> list[str]:
    is_complete = step == OneHot.from_labels(step.labels, code.packed.category_level)
    code.check_packable(step, is_complete and code.decimals.get(value) == 0)
    return code.add_levels(step, value)


def _emit_quantize(code: ColumnCode, step: Quantize, value: str) -> list[str]:
    code.check_packable(step, code.decimals.get(value) == step.quantizer.decimals)
    return code.add_levels(step, value)


def _emit_quantized_lookup(code: ColumnCode, step: QuantizedLookup, value: str) -> list[str]:
    code.check_packable(step, code.decimals.get(value) == 0)
    levels = []
    for table in step.tables:
        levels.append(f"mcdist_read_level({code.packed.table_length}, {len(table) - 1}, {value})")
        code.packed.table_length += len(table)
    return levels


COLUMN_EMITTERS: dict[type, Callable[[Any], RowEntry]] = {
    NumberColumn: _create_number_entry,
    **dict.fromkeys(TEMPORAL_COLUMNS.values(), _create_number_entry),
    CategoryColumn: lambda column: RowEntry(column.name, 0, -1),
}
# An emitter maps an integer C expression to one for each output. A feature lies within 0 to 255.
TRANSFORM_EMITTERS: dict[type, Callable[[ColumnCode, Any, str], list[str]]] = {
    Impute: _emit_impute,
    IsMissing: _emit_is_missing,
    OneHot: _emit_one_hot,
    Quantize: _emit_quantize,
    QuantizedLookup: _emit_quantized_lookup,
}


def _emit_features(column: InputColumn, code: ColumnCode, cell: str) -> list[str]:
    def emit_transform(transform: Transform, value: str) -> list[str]:
        return get_emitter(TRANSFORM_EMITTERS, transform, "integer C")(code, transform, value)

    return compose_transforms(column.transforms, cell, emit_transform)


def render_model(model: ExportedModel) -> bytes:
    encoding, predictor = model.encoding, model.predictor
    assert isinstance(predictor, QuantizedPredictor)
    packed = PackedCode(get_category_level(predictor.arithmetic.input_bits))
    cells = [f"row[{index}]" for index in range(len(encoding.columns))]
    entries, features = [], []
    for column, cell in zip(encoding.columns, cells, strict=True):
        entry = get_emitter(COLUMN_EMITTERS, column, "integer C")(column)
        entries.append(entry)
        features += _emit_features(column, ColumnCode(entry, packed, {cell: entry.decimals}), cell)
    decimals, packer = predictor.decision.cost_value_decimals, predictor.pack_model()
    entries += [RowEntry(name, decimals, _MISSING_VALUE) for name in model.cost_columns]
    levels, fields = [f"levels[{index}]" for index in range(packed.level_count)], packer.fields
    table_bits = packed.table_length and packed.table_length * fields["level"].width
    return render_template(
        "quantized.c.jinja",
        model,
        columns=entries,
        packed=packed,
        values=packed.values if packed.values != cells else None,
        features=features if features != levels else None,
        data=packer.data,
        fields=fields,
        table_start=packer.bit_count - table_bits,
        off=get_off_activation(predictor.network),
        max_activation=MAX_ACTIVATION,
        max_score=MAX_SCORE,
        **build_category_tables(model, lambda column: True),
    )
