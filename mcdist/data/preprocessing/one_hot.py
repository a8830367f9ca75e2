"""Indicators of the categories that a value, as an index, may select."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from mcdist.data.formatting import MessageCallback
from mcdist.data.io.cells import Label
from mcdist.data.preprocessing.transform import Transform
from mcdist.serialization import stored

NO_INDEX = -1  # of a category that a refit did not see, whose indicator is always 0


@stored("transform.one_hot")
@dataclass(frozen=True)
class OneHot(Transform):
    """One output for each of `indexes`: `level` where the value equals it, and otherwise 0."""

    indexes: Annotated[tuple[int, ...], "indexes"]
    labels: Annotated[tuple[Label, ...], "labels"]  # one per index, for the features' names
    level: Annotated[int, "level"] = 1  # at most 255

    @classmethod
    def from_labels(cls, labels: tuple[Label, ...], level: int = 1) -> Self:
        """Return the indicators of all `labels`."""
        return cls(tuple(range(len(labels))), labels, level)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(f"={label}" for label in self.labels)

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> np.ndarray:
        # One byte per value, since there may be a thousand outputs.
        indicators = (values == np.array(self.indexes, float)[:, None]).view(np.uint8)
        indicators *= self.level
        return indicators
