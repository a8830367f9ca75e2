"""Features that keep a column's outliers distinct from its inliers.

The inliers alone set the scale and the basis of the column's main features, in which an outlier
takes a replacement value. Each side that has outliers adds features that are 0 for every inlier.
All of them are piecewise-linear curves of the standardized column.
"""

from dataclasses import replace

import numpy as np

from mcdist.data.preprocessing.basis import create_branches
from mcdist.data.preprocessing.moments import compute_mean_and_scale
from mcdist.data.preprocessing.outlier_detection import (
    EXTRAPOLATION_FACTOR,
    MAX_FLOAT,
    find_inlier_bounds,
    find_outliers,
)
from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.data.preprocessing.sentinels import find_sentinels
from mcdist.data.preprocessing.standardize import MAX_FEATURE, Standardize
from mcdist.data.preprocessing.transform import Branch

_MAX_RANK_KNOTS = 16


@np.errstate(over="ignore")
def find_outlier_thresholds(values: np.ndarray) -> tuple[float, float] | None:
    """Return the (low, high) beyond which a value is an outlier, or None if that is unknown."""
    is_sentinel = find_sentinels(values)
    others = values[~is_sentinel]
    bounds = find_inlier_bounds(others)
    if bounds is None:
        if not is_sentinel.any():
            return None
        margin = EXTRAPOLATION_FACTOR * np.ptp(others)
        bounds = max(others.min() - margin, -MAX_FLOAT), min(others.max() + margin, MAX_FLOAT)
    low, high = bounds
    inliers = others[(others >= low) & (others <= high)]
    smallest, largest = inliers.min(), inliers.max()
    if len(below := values[values < smallest]):
        low = max(low, below.max() / 2 + smallest / 2)
    if len(above := values[values > largest]):
        high = min(high, above.min() / 2 + largest / 2)
    return float(low), float(high)


def fit_outlier_branches(
    values: np.ndarray,
    thresholds: tuple[float, float],
    inlier_curves: tuple[PiecewiseLinear, ...],
    standardize: Standardize,
    regression_targets: np.ndarray | None,
    is_robust_loss: bool,
    is_monotonic: bool = False,
) -> tuple[Branch, ...]:
    """Return a branch for each of the column's features, to follow `standardize`.

    `inlier_curves` are empty if the column's main feature is the standardized value itself. With
    `is_monotonic`, an outlier is replaced by the nearest inlier and every curve is non-decreasing.
    """
    is_inlier = (values >= thresholds[0]) & (values <= thresholds[1])
    standardized = standardize.compute_unclipped(np.append(values, thresholds))
    standardized = standardized.clip(-MAX_FEATURE, MAX_FEATURE)
    standardized, (low, high) = standardized[:-2], standardized[-2:].tolist()
    curves = inlier_curves or (PiecewiseLinear((low, high), (low, high)),)
    added: dict[str, PiecewiseLinear] = {}
    for side, threshold in (("low", -low), ("high", high)):
        # The low side is the high side of the negated column.
        signed = -standardized if side == "low" else standardized
        is_outlier = signed > threshold
        if not is_outlier.any():
            continue
        replacement, extrapolates = float(signed[is_inlier].max()), False
        if is_monotonic:
            threshold = replacement
        if regression_targets is not None:
            if not is_robust_loss and _have_extreme_targets(regression_targets, is_outlier):
                threshold, extrapolates = replacement, True
            elif not is_monotonic and _have_typical_targets(
                regression_targets, signed, is_outlier, is_inlier
            ):
                replacement = compute_mean_and_scale(signed[is_inlier])[0]
        orient_curve = _mirror_curve if side == "low" else lambda curve: curve
        nearest = float(signed[is_outlier].min())
        curves = tuple(
            orient_curve(_truncate_curve(orient_curve(curve), threshold, nearest, replacement))
            for curve in curves
        )
        side_curves = _fit_side_curves(signed[is_outlier], threshold, len(values), extrapolates)
        if is_monotonic and side == "low":
            side_curves = [
                replace(curve, ys=tuple(0 - y for y in curve.ys)) for curve in side_curves
            ]
        excess, *rank = side_curves
        added[side] = orient_curve(excess)
        added |= {f"{side}-rank": orient_curve(curve) for curve in rank}
    # Truncation may make a cosine monotonic, so the prior groups come from `inlier_curves`.
    pairs = zip(create_branches(inlier_curves, is_monotonic) or [Branch(())], curves, strict=True)
    return (
        *(replace(branch, transforms=(curve,)) for branch, curve in pairs),
        *(Branch((curve,), f"~{suffix}") for suffix, curve in added.items()),
    )


def _mirror_curve(curve: PiecewiseLinear) -> PiecewiseLinear:
    return PiecewiseLinear(tuple(-x for x in curve.xs[::-1]), curve.ys[::-1])


def _truncate_curve(
    curve: PiecewiseLinear, threshold: float, nearest: float, replacement: float
) -> PiecewiseLinear:
    """Return `curve` up to `threshold`, with its value at `replacement` from `nearest` on."""
    xs = [*(x for x in curve.xs if x < threshold), threshold]
    return PiecewiseLinear((*xs, nearest), tuple(curve(np.array([*xs, replacement])).tolist()))


def _fit_side_curves(
    outliers: np.ndarray, threshold: float, row_count: int, extrapolates: bool
) -> list[PiecewiseLinear]:
    """Return the excess over `threshold`, and the rank too if `outliers` differ.

    The excess keeps a linear effect linear. The rank separates a near outlier from the inliers
    when another is much farther. Both have a mean square of 1, as a standardized column has.
    """

    def normalize_curve(xs: list[float], ys: list[float]) -> PiecewiseLinear:
        heights = PiecewiseLinear(tuple(xs), tuple(ys))(outliers)
        mean, deviation = compute_mean_and_scale(heights)
        variance = deviation * deviation if np.ptp(heights) else 0.0
        norm = np.sqrt((mean * mean + variance) * len(outliers) / row_count)
        return PiecewiseLinear(tuple(xs), tuple((np.array(ys) / norm).tolist()))

    distinct = np.unique(outliers)
    length = EXTRAPOLATION_FACTOR if extrapolates else 1.0
    end = threshold + length * (float(distinct[-1]) - threshold)
    curves = [normalize_curve([threshold, end], [0.0, length])]
    if (count := min(len(distinct), _MAX_RANK_KNOTS)) > 1:
        knots = distinct[np.arange(count) * (len(distinct) - 1) // (count - 1)]
        ranks = 1 + np.arange(count) / (count - 1)
        curves.append(normalize_curve([threshold, *knots.tolist()], [0.0, *ranks.tolist()]))
    return curves


def _have_extreme_targets(targets: np.ndarray, is_outlier: np.ndarray) -> bool:
    """Return whether the outliers' targets lie beyond all others, or include an outlier."""
    return any(
        target[is_outlier].min() > target[~is_outlier].max()
        or target[is_outlier].max() < target[~is_outlier].min()
        or find_outliers(target)[is_outlier].any()
        for target in targets.T
    )


def _have_typical_targets(
    targets: np.ndarray, values: np.ndarray, is_outlier: np.ndarray, is_inlier: np.ndarray
) -> bool:
    """Return whether the outliers' targets are nearer the median than the largest inliers' are."""
    is_edge = is_inlier & (values >= np.quantile(values[is_inlier], 0.9, method="nearest"))
    low, median, high = np.quantile(targets[is_inlier], [0.05, 0.5, 0.95], axis=0, method="nearest")
    outlier, edge = np.median(targets[is_outlier], axis=0), np.median(targets[is_edge], axis=0)
    is_nearer = abs(outlier - median) <= abs(outlier - edge)
    return bool(((low <= outlier) & (outlier <= high) & is_nearer).all())
