"""Estimates and their intervals on a shared axis, drawn one per table row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdist.report.charts import Axis

STRIP_PIXELS = (4, 236)  # the x range of each row's SVG


@dataclass(frozen=True)
class Strips:
    axis: Axis
    pixels: list[list[float | None]]  # the x coordinate of each value, by row

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[float | None]], with_zero: bool = False) -> Self:
        values = np.array(rows, float)
        axis = Axis.from_values(np.append(values, [0] * with_zero), STRIP_PIXELS)
        pixels = axis.to_pixels(values).astype(object)
        pixels[~np.isfinite(values)] = None
        return cls(axis, pixels.tolist())
