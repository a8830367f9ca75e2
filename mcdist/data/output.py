"""Writes results as CSV, with formulas escaped so that it is safe to open in a spreadsheet."""

import re
from functools import lru_cache
from typing import TextIO

import numpy as np

BLOCK_CELLS = 200_000
# Bare signs (+, +/-) and single numbers (-5%) are not formulas.
_FORMULA = re.compile(r"\s*[=+\-@].*[\w\"'(]", re.DOTALL)
_SIGNED_NUMBER = re.compile(r"[-+][$€£]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)? ?(%|[^\W\d]*)")


def write_csv(columns: dict[str, np.ndarray], stream: TextIO) -> None:
    """Write equally long columns under their names. NaN and None are empty cells."""
    arrays = [np.asarray(column) for column in columns.values()]
    stream.write(",".join(map(_format_text, columns)) + "\n")
    step = max(1, BLOCK_CELLS // len(arrays))
    for start in range(0, len(arrays[0]), step):
        cells = [_format_cells(array[start : start + step]) for array in arrays]
        # An empty single cell is quoted, since readers skip blank lines.
        lines = (",".join(row) or '""' for row in zip(*cells, strict=True))
        stream.write("\n".join(lines) + "\n")


def _format_cells(values: np.ndarray) -> list[str]:
    if values.dtype.kind not in "fiub":
        return [_format_text(value) for value in values.tolist()]
    # Use the shortest round-trip text. As Python floats, float32 values would need more digits.
    is_float32 = values.dtype == np.float32
    cells = values.astype(str).tolist() if is_float32 else list(map(repr, values.tolist()))
    for row in np.flatnonzero(np.isnan(values)):
        cells[row] = ""
    return cells


@lru_cache(maxsize=4096, typed=True)
def _format_text(value: object) -> str:
    if value is None or value != value:
        return ""
    text = str(value)
    if isinstance(value, str) and _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text):
        text = "'" + text
    # Semicolons and tabs separate cells in some locales' spreadsheets.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text
