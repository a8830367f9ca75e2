"""The units of the training columns, which later tables must use too."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.data.formatting import MessageCallback, format_list, quote_value
from mcdist.data.io.column import Column
from mcdist.data.io.quantities import is_currency
from mcdist.errors import InputError


@dataclass(frozen=True)
class ColumnUnit:
    column: Annotated[str, "column"]
    symbol: Annotated[str, "symbol"]
    max_magnitude: Annotated[float, "largest"]  # distinguishes 2.58 from 0.0258


def find_units(columns: dict[str, Column]) -> tuple[ColumnUnit, ...]:
    return tuple(
        ColumnUnit(name, column.number_format.unit, float(np.nanmax(np.abs(column.to_numbers()))))
        for name, column in columns.items()
        if column.number_format.unit
    )


def report_number_styles(columns: Iterable[Column], on_message: MessageCallback) -> None:
    formats = {column.name: column.number_format.describe() for column in columns}
    styles = [f"{name} ({style})" for name, style in formats.items() if style]
    if styles:
        on_message(f"Read as numbers: {format_list(styles)}")


def check_units(columns: dict[str, Column], units: tuple[ColumnUnit, ...]) -> None:
    """Raise if `columns` contradict the trained `units`. A plain number matches any unit."""
    trained = {unit.column: unit for unit in units}
    for name, column in columns.items():
        given, unit = column.number_format.unit, trained.get(name, ColumnUnit(name, "", 0.0))
        if given and given != unit.symbol and (unit.symbol or not is_currency(given)):
            expected = f"it in {unit.symbol}" if unit.symbol else "plain numbers"
            raise InputError(
                f"column {quote_value(column.name)} is in {given}, but training had {expected}: "
                "write it as in training"
            )
        if unit.symbol == "%" and not given:
            magnitudes = np.abs(column.parsed_numbers)
            if 2 * np.sum(magnitudes > 3 * unit.max_magnitude) > np.sum(magnitudes > 0):
                problem = "seems to lack the % that it had in training, where 5% was read as 0.05"
                raise column.make_error(
                    magnitudes > 3 * unit.max_magnitude, f"{problem}: add the sign"
                )
