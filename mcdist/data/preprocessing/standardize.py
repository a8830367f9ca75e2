"""Centres and scales a value."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.data.formatting import MessageCallback, format_count
from mcdist.data.preprocessing.transform import Transform
from mcdist.serialization import stored

MAX_FEATURE = 1e30  # small enough that weighted sums do not overflow float32


@stored("transform.standardize")
@dataclass(frozen=True)
class Standardize(Transform):
    """(x − `mean`) / `scale`, clipped to ±MAX_FEATURE."""

    mean: Annotated[float, "mean"] = 0.0
    scale: Annotated[float, "scale"] = 1.0

    @np.errstate(over="ignore")
    def compute_unclipped(self, values: np.ndarray) -> np.ndarray:
        if self.scale > 1e290:  # halving is exact, and keeps the difference finite
            return (values / 2 - self.mean / 2) / (self.scale / 2)
        return (values - self.mean) / self.scale

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> list[np.ndarray]:
        values = self.compute_unclipped(values)
        if count := int(np.count_nonzero(np.abs(values) > MAX_FEATURE)):
            on_warning(f"has {format_count(count, 'value')} clipped to ±{MAX_FEATURE:g}")
            values = values.clip(-MAX_FEATURE, MAX_FEATURE)
        return [values]
