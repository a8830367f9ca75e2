"""The features of all numeric columns of one row, in a fixed number of array operations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcdist.data.preprocessing.features import InputColumn
from mcdist.data.preprocessing.impute import Impute
from mcdist.data.preprocessing.is_missing import IsMissing
from mcdist.data.preprocessing.outlier_bounds import OutlierBounds
from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.data.preprocessing.standardize import MAX_FEATURE, Standardize
from mcdist.data.preprocessing.transform import Transform, compose_transforms

_MAX_MAGNITUDE = 1e250  # of a value or a scale, so that nothing overflows
_ZERO = PiecewiseLinear((0.0, 1.0), (0.0, 0.0))


@dataclass(frozen=True)
class FeatureFormula:
    """A feature is `curve`(`standardize`(x)), without any warning, for `low` <= x <= `high`."""

    standardize: Standardize | None = None
    curve: PiecewiseLinear | None = None
    low: float = -_MAX_MAGNITUDE
    high: float = _MAX_MAGNITUDE

    def narrow_range(self, low: float, high: float) -> "FeatureFormula":
        return replace(self, low=max(self.low, low), high=min(self.high, high))


def trace_formulas(column: InputColumn) -> list[FeatureFormula] | None:
    """Return the formula of each feature of `column`, or None if one has no such form."""
    formulas: list[FeatureFormula | None]
    formulas = compose_transforms(column.transforms, FeatureFormula(), _trace_transform)
    return None if None in formulas else list(filter(None, formulas))


def _trace_transform(
    step: Transform, formula: FeatureFormula | None
) -> list[FeatureFormula | None]:
    if formula is None or formula.curve:
        return [None]
    match step:
        case Impute():
            return [formula]
        case IsMissing():
            return [replace(formula, curve=_ZERO)]
        case PiecewiseLinear():
            return [replace(formula, curve=step)]
        case OutlierBounds(low, high) if not formula.standardize:
            return [formula.narrow_range(low, high).narrow_range(*step.thresholds or (low, high))]
        case Standardize(mean, scale) if not formula.standardize and scale < _MAX_MAGNITUDE:
            distance = scale * MAX_FEATURE / 4
            formula = formula.narrow_range(mean - distance, mean + distance)
            return [replace(formula, standardize=step)]
    return [None]


class NumberPlan:
    """Repeats the arithmetic of `Standardize` and `PiecewiseLinear` to the bit, across features."""

    def __init__(self, columns: Sequence[Sequence[FeatureFormula]]) -> None:
        formulas = [formula for column in columns for formula in column]
        self._sources = np.repeat(np.arange(len(columns)), [len(column) for column in columns])
        steps = [formula.standardize or Standardize() for formula in formulas]
        self._means = np.array([step.mean for step in steps])
        self._scales = np.array([step.scale for step in steps])
        curves = {index: formula.curve for index, formula in enumerate(formulas) if formula.curve}
        self._curved = np.array(list(curves), int)
        self._lows = np.array([curve.xs[0] for curve in curves.values()])
        self._highs = np.array([curve.xs[-1] for curve in curves.values()])
        segments = [
            (index, x, y, (next_y - y) / (next_x - x))
            for index, (xs, ys) in zip(curves, ((c.xs, c.ys) for c in curves.values()), strict=True)
            for x, next_x, y, next_y in zip(xs, xs[1:], ys, ys[1:], strict=False)
        ]
        indexes, self._xs, self._ys, self._slopes = np.reshape(segments, (-1, 4)).T.copy()
        # Complex numbers sort by their real part first, so one search serves all curves.
        self._keys = indexes + 1j * self._xs

    def compute_features(self, values: list[float]) -> np.ndarray:
        """Return float64 features for each column's value: in its formulas' range, or NaN."""
        features = (np.array(values, float)[self._sources] - self._means) / self._scales
        clipped = np.minimum(np.maximum(features[self._curved], self._lows), self._highs)
        segments = self._keys.searchsorted(self._curved + 1j * clipped, "right") - 1
        offsets = clipped - self._xs[segments]
        features[self._curved] = self._ys[segments] + offsets * self._slopes[segments]
        return features
