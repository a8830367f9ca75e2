"""The index of the interval, such as a day of the training rows, that holds a value."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.data.formatting import MessageCallback
from mcdist.data.preprocessing.transform import Transform
from mcdist.serialization import stored


@stored("transform.interval_index")
@dataclass(frozen=True)
class IntervalIndex(Transform):
    """The last k with `starts`[k] ≤ x, if x < `starts`[k] + `width`. Otherwise, or for NaN, −1."""

    starts: Annotated[tuple[float, ...], "starts"]  # one or more, increasing
    width: Annotated[float, "width"]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        starts = np.array(self.starts)
        indexes = np.searchsorted(starts, values, "right") - 1
        return np.where(values < starts[indexes] + self.width, indexes, -1.0)

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> list[np.ndarray]:
        return [self(values)]

    def list_search_steps(self) -> list[int]:
        """Return the strides of a binary search of `starts`, which exports unroll."""
        return [1 << bit for bit in reversed(range((len(self.starts) - 1).bit_length()))]
