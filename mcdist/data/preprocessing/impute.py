"""Replaces missing values with a constant."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.data.formatting import MessageCallback
from mcdist.data.preprocessing.transform import Transform
from mcdist.serialization import stored


@stored("transform.impute")
@dataclass(frozen=True)
class Impute(Transform):
    fill: Annotated[float, "fill"]

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> list[np.ndarray]:
        is_missing = np.isnan(values)
        return [np.where(is_missing, self.fill, values) if is_missing.any() else values]
