"""A sample of rows in the user's own values, which encoded inputs do not preserve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 200, 20_000, 500_000


@dataclass(frozen=True)
class ValueSample:
    rows: np.ndarray  # increasing indices into one subset's examples
    values: np.ndarray  # (rows, input columns), as `InputColumn.read_values` gives them

    @classmethod
    def from_columns(
        cls, columns: Sequence[np.ndarray], subset_rows: np.ndarray, is_shuffled: bool = False
    ) -> Self:
        """Sample the subset that consists of the indices `subset_rows` into each of `columns`.

        If `is_shuffled`, the sample is its first rows, which out-of-fold scores cover too.
        """
        count = min(len(subset_rows), _MAX_ROWS, max(_MIN_ROWS, _MAX_CELLS // len(columns)))
        rows = np.arange(count) if is_shuffled else np.arange(count) * len(subset_rows) // count
        sources = subset_rows[rows]
        return cls(rows, np.column_stack([column[sources] for column in columns]))

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the sample of the subset's distinct `rows`, as indices into `rows`."""
        indices = np.flatnonzero(np.isin(rows, self.rows))
        return type(self)(indices, self.values[np.searchsorted(self.rows, rows[indices])])
