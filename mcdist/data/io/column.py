"""One column of a table, parsed lazily as numbers or as labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mcdist.data.formatting import quote_value
from mcdist.data.io.cells import (
    BOOLEANS,
    MISSING_MARKERS,
    NUMERIC_MISSING_MARKERS,
    Label,
    make_exact_key,
    make_key,
    normalize_cell,
    parse_number,
    parse_sentinels,
)
from mcdist.data.io.matching import match_labels
from mcdist.data.io.quantities import NumberFormat, parse_quantity, read_quantities
from mcdist.errors import InputError


@dataclass(frozen=True)
class Labels:
    """A column's distinct values. Variants with equal keys are one value."""

    values: list[Label]  # the most frequent variant of each
    codes: np.ndarray  # (rows,) indices into `values`; -1 for a missing value
    key_function: Callable[[object], str]
    variants: dict[str, tuple[int, int]]  # the code and the row count of each
    missing_variants: list[str]

    def match_codes(self, known: tuple[Label, ...]) -> np.ndarray:
        """Return the index in `known` of each code's value, or -1."""
        return np.array([*match_labels(self.values, known, self.key_function), -1])

    def match_rows(self, known: tuple[Label, ...]) -> np.ndarray:
        """Return the index in `known` of each row's value; -1 if it is missing or unknown."""
        return self.match_codes(known)[self.codes]


@dataclass(frozen=True)
class _ParsedNumbers:
    values: np.ndarray  # NaN for missing and non-numeric cells
    is_non_numeric: np.ndarray
    is_ambiguous: np.ndarray  # whether the value depends on an undetermined decimal mark
    number_format: NumberFormat


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    position: int  # 1-based
    cells: np.ndarray  # float64 with NaN for missing values, or the source's objects
    locate_row: Callable[[int], str]  # formats a row index, as in "line 7 of a.csv"
    decimal: str | None = "."  # None if the decimal mark could not be inferred
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    keeps_variants: bool = False  # whether each variant is a distinct label
    read_text: Callable[[], np.ndarray] | None = None  # re-reads numeric cells as text
    is_categorical: bool = False  # whether the source gave it a category dtype
    date_order: str | None = None  # of --date-order

    @property
    def has_numeric_dtype(self) -> bool:
        return self.cells.dtype != object

    def take_rows(self, rows: np.ndarray) -> Self:
        read_text = self.read_text
        return replace(
            self,
            cells=self.cells[rows],
            locate_row=lambda row: self.locate_row(int(rows[row])),
            read_text=read_text and (lambda: read_text()[rows]),
        )

    def make_error(self, mask: np.ndarray, problem: str) -> InputError:
        """Return an error that reports `problem` for the first row in the boolean `mask`."""
        row = int(mask.argmax())
        value = quote_value(normalize_cell(self.cells[row]))
        location, name = self.locate_row(row), quote_value(self.name)
        return InputError(f"{location}: {value} in column {name} {problem}")

    @cached_property
    def labels(self) -> Labels:
        if self.read_text:
            return replace(self, cells=self.read_text(), read_text=None).labels
        distinct, codes = self.factorized
        missing_keys = (MISSING_MARKERS - set(map(make_key, self.not_missing))) | self._missing_keys
        label_key = make_exact_key if self.keeps_variants else make_key
        counts = np.bincount(codes + 1, minlength=len(distinct) + 1)[1:]
        code_by_key: dict[str, int] = {}
        values: list[Label] = []
        variants: dict[str, tuple[int, int]] = {}
        missing_variants = []
        recoded = np.full(len(distinct) + 1, -1)
        for index in np.argsort(-counts, kind="stable").tolist():
            label = normalize_cell(distinct[index])
            if (key := make_key(distinct[index])) in missing_keys:
                missing_variants.append(str(label))
                continue
            key = label_key(distinct[index]) if self.keeps_variants else key
            code = recoded[index] = code_by_key.setdefault(key, len(values))
            if code == len(values):
                values.append(label)
            _, row_count = variants.get(str(label), (code, 0))
            variants[str(label)] = code, row_count + int(counts[index])
        return Labels(values, recoded[codes], label_key, variants, missing_variants)

    @property
    def is_non_numeric(self) -> np.ndarray:
        """The mask of rows that are neither numeric nor missing."""
        return self._parsed.is_non_numeric

    @property
    def parsed_numbers(self) -> np.ndarray:
        """The values, with NaN for missing and non-numeric cells."""
        return self._parsed.values

    @property
    def number_format(self) -> NumberFormat:
        return self._parsed.number_format

    def to_numbers(self, hint: str = "", as_labels: str = "") -> np.ndarray:
        """Return finite values, with NaN for missing ones and 0 or 1 for booleans.

        The error for a non-numeric cell ends with `as_labels`, if values repeat, and `hint`.
        """
        values, is_non_numeric = self.parsed_numbers, self.is_non_numeric
        advice = "correct it, or name it with --missing"
        if is_non_numeric.any():
            if (booleans := self._read_booleans()) is not None:
                return booleans
            cell = self.cells[is_non_numeric.argmax()]
            is_quantity = parse_quantity(cell, ".") or parse_quantity(cell, ",")
            if is_quantity or parse_number(cell, ".") is not None:
                advice = "write the whole column in one unit, with one decimal mark"
            has_repeats = 2 * len(self.labels.values) <= len(values)
            raise self.make_error(
                is_non_numeric, f"is not a number: {advice}{as_labels * has_repeats}{hint}"
            )
        if (is_ambiguous := self._parsed.is_ambiguous).any():
            raise self.make_error(
                is_ambiguous, "can be read two ways: give --decimal . or --decimal ,"
            )
        if np.isinf(values).any():
            raise self.make_error(np.isinf(values), f"is infinite: {advice}")
        return values

    def _read_booleans(self) -> np.ndarray | None:
        """Return the values, if every cell is true, false, 0, 1 or missing."""
        distinct, codes = self.factorized
        booleans = np.array([*(BOOLEANS.get(make_key(cell)) for cell in distinct), None], float)
        values = np.where(self.is_non_numeric, booleans[codes], self.parsed_numbers)
        is_filled = self.is_non_numeric | ~np.isnan(values)
        return values if np.isin(values[is_filled], (0, 1)).all() else None

    @cached_property
    def _missing_keys(self) -> frozenset[str]:
        return frozenset(map(make_key, self.missing))

    @cached_property
    def factorized(self) -> tuple[list[object], np.ndarray]:
        """The distinct cells, unparsed, and each row's index among them, or -1 for a null."""
        if self.has_numeric_dtype:
            distinct, codes = np.unique(self.cells, return_inverse=True)
        else:
            import pandas as pd

            try:
                codes, distinct = pd.factorize(self.cells)
            except TypeError as error:
                problem = f"column {quote_value(self.name)} holds more than single values ({error})"
                raise InputError(f"{problem}: leave it out with --ignore") from error
        return distinct.tolist(), codes

    @cached_property
    def _parsed(self) -> _ParsedNumbers:
        if self.has_numeric_dtype:
            all_false = np.zeros(len(self.cells), bool)
            parsed = _ParsedNumbers(self.cells, all_false, all_false, NumberFormat())
        else:
            parsed = self._parse_text()
        for sentinel in parse_sentinels(self.missing):
            values = np.where(parsed.values == sentinel, np.nan, parsed.values)
            parsed = replace(parsed, values=values)
        return parsed

    def _parse_text(self) -> _ParsedNumbers:
        values, is_text, number_format = self._read_distinct(self.decimal or ".")
        is_ambiguous = np.zeros_like(is_text)
        if self.decimal is None or is_text.any():
            other = self._read_distinct("." if self.decimal == "," else ",")
            other_values, other_is_text, _ = other
            if not other_is_text.any():
                if is_text.any():  # the entire column uses the other decimal mark
                    values, is_text, number_format = other
                else:
                    is_ambiguous = (values != other_values) & ~np.isnan(values)
        _, codes = self.factorized
        return _ParsedNumbers(values[codes], is_text[codes], is_ambiguous[codes], number_format)

    def _read_distinct(self, mark: str) -> tuple[np.ndarray, np.ndarray, NumberFormat]:
        """Return values and a non-numeric mask by code, with code -1 last, and the format."""
        distinct, codes = self.factorized
        missing_keys = NUMERIC_MISSING_MARKERS | self._missing_keys
        values = np.array([*(parse_number(cell, mark) for cell in distinct), None], float)
        nan_codes = np.flatnonzero(np.isnan(values[:-1]))
        unparsed = [code for code in nan_codes if make_key(distinct[code]) not in missing_keys]
        counts = np.bincount(codes % len(values), minlength=len(values))
        is_plain = (np.abs(values) > 0) & ~np.isin(values, parse_sentinels(self.missing))
        cells, plain_count = [distinct[code] for code in unparsed], counts[is_plain].sum()
        parsed, number_format = read_quantities(cells, counts[unparsed].tolist(), plain_count, mark)
        values[unparsed] = np.array(parsed, float)
        is_text = np.zeros(len(values), bool)
        is_text[unparsed] = np.isnan(values[unparsed])
        if number_format.unit == "%":  # a plain 5 among them may be 5% or 500%
            is_text |= is_plain
        return np.where(is_text, np.nan, values), is_text, number_format
