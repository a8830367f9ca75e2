"""The basis expansion of a numeric column, for a model whose architecture mcdist chooses.

The first feature is the soft-clipped column. A skewed column also gives its logarithm if that
removes the skew, and otherwise its ranks. Cosines of the ranks follow, which let a few units fit a
non-monotonic effect. A monotonic column has ramps after its first feature: their non-negative sums
approximate any increasing function.
"""

import numpy as np

from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.data.preprocessing.transform import Branch
from mcdist.kernel import exact_math
from mcdist.kernel.algebra import average_in_order

MONOTONIC_GROUP, COSINE_GROUP, HIGH_COSINE_GROUP, RAMP_GROUP = 1, 2, 3, 4  # prior groups
MIN_COSINES, _MAX_COSINES = 2, 6
_ROWS_PER_COSINE = 50  # in each column, beyond MIN_COSINES
# The identity within 2 standard deviations, with a decreasing slope beyond.
_SOFT_CLIP = PiecewiseLinear(
    (-50.0, -12.0, -6.0, -2.0, 2.0, 6.0, 12.0, 50.0), (-6.5, -5.5, -4.5, -2.0, 2.0, 4.5, 5.5, 6.5)
)
INVERSE_SOFT_CLIP = PiecewiseLinear(_SOFT_CLIP.ys, _SOFT_CLIP.xs)
_SEGMENTS_PER_COSINE = 6  # of the ranks, each with equally many rows
_RAMP_COUNT, _SEGMENTS_PER_RAMP = 4, 3  # more ramps are highly correlated, and mix slowly
_LOG_SEGMENTS = 32
_MAX_SORTED_ROWS = 2**16
_MIN_RANK_CORRELATION = 0.96  # a column that correlates less with its ranks is skewed
_MIN_KNOT_SPACING = 1e-6  # in standard deviations


def choose_cosine_count(row_count: int, column_count: int, class_count: int) -> int:
    """Return the resolution that a table of this shape can carry. Classes divide the rows."""
    rows = 3 * row_count // (column_count * max(3, class_count))
    return min(MIN_COSINES + rows // _ROWS_PER_COSINE, _MAX_COSINES)


def fit_basis(
    standardized: np.ndarray, cosine_count: int = MIN_COSINES, origin: float = np.inf
) -> tuple[PiecewiseLinear, ...]:
    """Return one curve per feature, or none if `standardized` has too few distinct values.

    `origin` is the standardized value of zero.
    """
    values = _sort_sample(standardized)
    if np.count_nonzero(np.diff(values)) < 2:
        return ()
    segment_count = _SEGMENTS_PER_COSINE * (cosine_count + 2)
    knots = np.unique(values[np.arange(segment_count + 1) * (len(values) - 1) // segment_count])
    knots = knots[np.diff(knots, prepend=-np.inf) > _MIN_KNOT_SPACING]
    if len(knots) < 2:
        return ()
    below, through = (np.searchsorted(values, knots, side) for side in ("left", "right"))
    ranks = (below + through) / len(values) - 1  # from -1 to 1

    def create_curve(heights: np.ndarray) -> PiecewiseLinear:
        return PiecewiseLinear(tuple(knots.tolist()), tuple(heights.tolist()))

    curves = [_SOFT_CLIP]
    row_ranks = create_curve(ranks)(values)
    if len(knots) > 2 and _is_skewed(values, row_ranks):
        logarithm = _fit_logarithm(values[0], values[-1], origin)
        is_suitable = logarithm and not _is_skewed(logarithm(values), row_ranks)
        curves.append(logarithm if logarithm and is_suitable else create_curve(ranks))
    # Chebyshev's polynomials of a cubic that is close to sin(π/2 * rank): nearly cosines.
    sine = ranks * (1.5 - 0.5 * ranks * ranks)
    cosines = [2 * sine * sine - 1, sine * (4 * sine * sine - 3)]
    while len(cosines) < cosine_count:
        cosines.append(2 * sine * cosines[-1] - cosines[-2])
    max_count = max(len(knots) - 1 - len(curves), 0)  # more would be linearly dependent
    return (*curves, *map(create_curve, cosines[:max_count]))


def fit_monotonic_basis(standardized: np.ndarray) -> tuple[PiecewiseLinear, ...]:
    """As `fit_basis`, but the soft clip is followed by ramps between adjacent quantiles."""
    distinct, counts = np.unique(_sort_sample(standardized), return_counts=True)
    is_separated = np.diff(distinct, prepend=-np.inf) > _MIN_KNOT_SPACING
    # Square roots of the counts keep a frequent value, such as 0, from taking most of the knots.
    distinct, masses = distinct[is_separated], np.sqrt(counts[is_separated])
    if len(distinct) < 3:
        return ()
    ranks = np.cumsum(masses) - masses / 2
    segment_count = _SEGMENTS_PER_RAMP * _RAMP_COUNT
    levels = np.arange(segment_count + 1) / segment_count
    levels = (
        levels * levels * (3 - 2 * levels)
    )  # denser in the tails, where quantiles are far apart
    knot_ranks = ranks[0] + levels * (ranks[-1] - ranks[0])
    indices = np.searchsorted((ranks[:-1] + ranks[1:]) / 2, knot_ranks)  # of the nearest rank
    curves = [_SOFT_CLIP]
    for start in range(0, segment_count, _SEGMENTS_PER_RAMP):
        if len(knots := np.unique(indices[start : start + _SEGMENTS_PER_RAMP + 1])) > 1:
            heights = 2 * (ranks[knots] - ranks[knots[0]]) / np.ptp(ranks[knots]) - 1
            curves.append(PiecewiseLinear(tuple(distinct[knots].tolist()), tuple(heights.tolist())))
    return tuple(curves)


def create_branches(
    curves: tuple[PiecewiseLinear, ...], has_ramps: bool = False
) -> tuple[Branch, ...]:
    """Return a branch for each of `curves`, with its feature's suffix and prior group."""
    branches, cosine_count = [], 0
    for number, curve in enumerate(curves, 1):
        group = RAMP_GROUP if has_ramps and number > 1 else MONOTONIC_GROUP
        if (np.diff(curve.ys) < 0).any():
            cosine_count += 1
            group = COSINE_GROUP if cosine_count <= MIN_COSINES else HIGH_COSINE_GROUP
        branches.append(Branch((curve,), f"~{number}" if len(curves) > 1 else "", group))
    return tuple(branches)


def _fit_logarithm(low: float, high: float, origin: float) -> PiecewiseLinear | None:
    """Return log(x - `origin`) for x from `low` to `high`, scaled to -1 to 1, if it is defined."""
    if not low - origin > _MIN_KNOT_SPACING * _LOG_SEGMENTS:
        return None
    heights = np.arange(_LOG_SEGMENTS + 1) / _LOG_SEGMENTS
    first, last = exact_math.log([low - origin, high - origin])
    knots = origin + exact_math.exp(first + heights * (last - first))
    if not (np.diff(knots) > 0).all():
        return None
    return PiecewiseLinear(tuple(knots.tolist()), tuple((2 * heights - 1).tolist()))


def _is_skewed(values: np.ndarray, ranks: np.ndarray) -> bool:
    return _compute_correlation(values, ranks) < _MIN_RANK_CORRELATION


def _sort_sample(values: np.ndarray) -> np.ndarray:
    return np.sort(values[:: -(-len(values) // _MAX_SORTED_ROWS)])


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first - average_in_order(first), second - average_in_order(second)
    variances = average_in_order(first * first) * average_in_order(second * second)
    return float(average_in_order(first * second) / np.sqrt(variances))
