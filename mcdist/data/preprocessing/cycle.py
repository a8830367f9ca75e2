"""The position of a time within a repeating period, such as a day or a week."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.data.formatting import MessageCallback
from mcdist.data.preprocessing.transform import Transform
from mcdist.serialization import stored


@stored("transform.cycle")
@dataclass(frozen=True)
class Cycle(Transform):
    """(x − `origin`) modulo `period`. NaN stays NaN."""

    origin: Annotated[float, "origin"]
    period: Annotated[float, "period"]  # an integer, so that its multiples are exact

    def __call__(self, values: np.ndarray) -> np.ndarray:
        elapsed = values - self.origin
        return elapsed - np.floor(elapsed / self.period) * self.period

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> list[np.ndarray]:
        return [self(values)]
