"""A piecewise-linear function of a value."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.data.formatting import MessageCallback
from mcdist.data.preprocessing.transform import Transform
from mcdist.kernel.interpolation import interpolate_linear
from mcdist.serialization import stored


@stored("transform.piecewise_linear")
@dataclass(frozen=True)
class PiecewiseLinear(Transform):
    """Linear between the knots (`xs`, `ys`), and constant beyond the first and the last."""

    xs: Annotated[tuple[float, ...], "xs"]  # two or more, increasing
    ys: Annotated[tuple[float, ...], "ys"]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Interpolate at `values` with correctly rounded operations, which exports repeat."""
        values, out = np.require(values, float, ["C", "W"]), np.empty(len(values))
        interpolate_linear(np.array(self.xs), np.array(self.ys), values, out)
        return out

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> list[np.ndarray]:
        return [self(values)]
