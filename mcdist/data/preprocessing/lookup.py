"""Looks a level's index up in tables of numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from mcdist.data.formatting import MessageCallback
from mcdist.data.preprocessing.transform import Transform
from mcdist.serialization import stored


@stored("transform.lookup")
@dataclass(frozen=True)
class Lookup(Transform):
    """One output per table: its entry at an integer value, or 0 if the value is no index of it."""

    tables: Annotated[tuple[tuple[float, ...], ...], "tables"]  # of equal length

    @property
    def suffixes(self) -> tuple[str, ...]:
        count = len(self.tables)
        return tuple(str(index + 1) if count > 1 else "" for index in range(count))

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> np.ndarray:
        return self._padded_tables[:, convert_to_codes(values, len(self.tables[0]))]

    @cached_property
    def _padded_tables(self) -> np.ndarray:
        return np.pad(np.array(self.tables, float), ((0, 0), (0, 1)))


@stored("transform.level_counts")
@dataclass(frozen=True)
class LevelCounts(Lookup):
    """The logarithm of 1 + each level's count in the training rows."""


@stored("transform.level_effects")
@dataclass(frozen=True)
class LevelEffects(Lookup):
    """Each level's effect on the target. See `level_effects`, which fills the tables."""

    @classmethod
    def create_unfitted(cls, level_count: int) -> "LevelEffects":
        return cls(((0.0,) * level_count,))


LOOKUP_TYPES = (Lookup, LevelCounts, LevelEffects)


def convert_to_codes(values: np.ndarray, level_count: int) -> np.ndarray:
    """Return `values` as int32 indexes, with `level_count` for each that is out of range or NaN."""
    return np.where((values >= 0) & (values < level_count), values, level_count).astype(np.int32)
