"""Charts as coordinates and SVG path data, which the templates render."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mcdist.data.formatting import format_number

HEIGHT, LEFT, TOP, BOTTOM, RIGHT = 290, 60, 26, 44, 20
HALF_WIDTH, FULL_WIDTH = 470, 960
MAX_POINTS = 2000
MAX_TICKS = 7
_CHARACTER_WIDTH, _LABEL_GAP = 7, 10  # of tick labels, in pixels


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    pixels: tuple[float, float]
    is_log: bool = False
    is_integer: bool = False  # whether ticks are restricted to integers
    custom_ticks: tuple[tuple[float, str], ...] = ()  # (value, label), instead of round numbers

    @classmethod
    def from_values(
        cls, values: np.ndarray, pixels: tuple[float, float], may_log: bool = False
    ) -> Self:
        values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        low, high = float(values.min()), float(values.max())
        if may_log and 0 < 50 * low < high:
            margin = (high / low) ** 0.04
            return cls(low / margin, high * margin, pixels, True)
        margin = max(0.04 * (high - low), 1e-5 * abs(high)) if high > low else abs(high) / 4 or 1.0
        return cls(low - margin, high + margin, pixels, is_integer=values.dtype.kind == "i")

    def to_pixels(self, values: np.ndarray | float) -> np.ndarray:
        transform = np.log if self.is_log else np.asarray
        low, high = transform(self.low), transform(self.high)
        fraction = (transform(values) - low) / (high - low)
        return np.round(self.pixels[0] + fraction * (self.pixels[1] - self.pixels[0]), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The (pixel, label) pairs of the ticks, at round values."""
        labelled = self.custom_ticks or [
            (value, format_number(value, 6)) for value in self.list_round_values()
        ]
        ticks = [(float(self.to_pixels(value)), label) for value, label in labelled]
        if len(ticks) < 3 or self.pixels[0] > self.pixels[1]:  # labels of a vertical axis fit
            return ticks
        width = _CHARACTER_WIDTH * max(len(label) for _, label in ticks) + _LABEL_GAP
        stride = math.ceil(width * (len(ticks) - 1) / (ticks[-1][0] - ticks[0][0]))
        return ticks[:: min(stride, len(ticks) - 1)]

    def list_round_values(self) -> list[float]:
        if self.is_log:
            first, last = math.ceil(math.log10(self.low)), math.floor(math.log10(self.high))
            powers = range(first - 1, last + 1, 1 + (last - first) // 7)
            digits = (1, 3) if last < first + 3 else (1,)
            values = [digit * 10.0**power for power in powers for digit in digits]
        else:
            min_step = max((self.high - self.low) / 6, float(self.is_integer))
            unit = 10.0 ** math.floor(math.log10(min_step))
            step = next(unit * digit for digit in (1, 2, 5, 10) if unit * digit >= min_step)
            values = [step * (math.ceil(self.low / step) + count) for count in range(MAX_TICKS)]
        return [value for value in values if self.low <= value <= self.high]


@dataclass
class Chart:
    x_label: str
    y_label: str
    x: Axis
    y: Axis
    width: int
    height: int = HEIGHT
    paths: list[tuple[str, str]] = field(default_factory=list)  # (style, path data)
    legend: dict[str, str] = field(default_factory=dict)  # the label of each style

    @classmethod
    def from_values(
        cls,
        x_data: tuple[str, np.ndarray],
        y_data: tuple[str, np.ndarray],
        width: int = HALF_WIDTH,
        may_log: bool = False,
    ) -> Self:
        """Return an empty chart whose axes cover `x_data` and `y_data`, each (label, values)."""
        y = Axis.from_values(y_data[1], (HEIGHT - BOTTOM, TOP), may_log)
        label_width = _CHARACTER_WIDTH * max((len(label) for _, label in y.ticks), default=0)
        left = max(LEFT, label_width + _LABEL_GAP)
        x = Axis.from_values(x_data[1], (left, width - RIGHT), may_log)
        return cls(x_data[0], y_data[0], x, y, width)

    def add_line(self, xs: np.ndarray, ys: np.ndarray, style: str = "line") -> Self:
        self.paths.append((style, "M" + "L".join(self._format_points(xs, ys))))
        return self

    def add_steps(self, xs: np.ndarray, ys: np.ndarray, style: str = "line") -> Self:
        """Add a step function in which each of `ys` holds until the next of `xs`."""
        return self.add_line(xs.repeat(2)[1:], ys.repeat(2)[:-1], style)

    def add_dots(self, xs: np.ndarray, ys: np.ndarray, style: str = "dots") -> Self:
        self.paths.append((style, "".join(f"M{point}h0" for point in self._format_points(xs, ys))))
        return self

    def add_horizontal_line(self, y: float) -> Self:
        return self.add_line(np.array([self.x.low, self.x.high]), np.array([y, y]), "reference")

    def add_vertical_line(self, x: float, style: str = "reference") -> Self:
        return self.add_line(np.array([x, x]), np.array([self.y.low, self.y.high]), style)

    def add_stems(self, xs: np.ndarray, lows: np.ndarray, highs: np.ndarray, style: str) -> Self:
        """Add a vertical segment from `lows` to `highs` at each of `xs`."""
        ends = zip(self._format_points(xs, lows), self._format_points(xs, highs), strict=True)
        self.paths.append((style, "".join(f"M{low}L{high}" for low, high in ends)))
        return self

    def add_legend(self, **legend: str) -> Self:
        self.legend |= legend
        return self

    def _format_points(self, xs: np.ndarray, ys: np.ndarray) -> list[str]:
        pixels = zip(self.x.to_pixels(xs), self.y.to_pixels(ys), strict=True)
        return [f"{x:g} {y:g}" for x, y in pixels if math.isfinite(x + y)]


def subsample_indices(count: int, max_count: int = MAX_POINTS) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)
