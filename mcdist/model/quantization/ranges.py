"""Chooses a numeric column's quantizers, each of which is one feature.

One uniform quantizer suits most columns, and keeps a linear effect linear. Where it would merge
values that a model may need to separate, others with narrower or wider ranges are added to it.
"""

import math
from dataclasses import replace

import numpy as np

from mcdist.kernel.algebra import average_in_order
from mcdist.model.quantization.quantizer import (
    MAX_EXPONENT,
    Quantizer,
    choose_decimals,
    find_central_range,
    to_fixed_point,
)

_MAX_SPAN = 2**MAX_EXPONENT  # in fixed-point units
_MAX_ZOOMS = 4
_MAX_SEARCHED_ROWS = 2**14
_MAX_CLIPPED_VARIANCE = 0.02  # fraction that a regression may lose to the clipped tails
_NEIGHBOUR_COUNT = 8  # distinct values whose extent an isolated value's gap must exceed


def fit_quantizers(
    inliers: np.ndarray, outliers: np.ndarray, bits: int, is_regression: bool
) -> Quantizer:
    """Return the quantizer of the central range, with any others as its `extras`."""
    ordered = np.sort(inliers) if len(inliers) else np.zeros(1)
    sample = ordered[:: len(ordered) // _MAX_SEARCHED_ROWS + 1]
    central = find_central_range(ordered, bits)
    needs_tails = is_regression and _loses_variance(ordered, central, bits)
    resolved = ordered if needs_tails else ordered.clip(*central)

    def cover_range(ends: np.ndarray | list[float]) -> Quantizer:
        low, high = to_fixed_point(np.array(ends), decimals).tolist()
        return Quantizer.from_range(low, min(high, low + _MAX_SPAN), bits, decimals)

    decimals = choose_decimals(resolved)
    if _count_merged_rows(sample, [cover_range(central)])[0].max() > _compute_merge_limit(
        sample, bits
    ):
        decimals = choose_decimals(resolved, _MAX_SPAN)
    quantizers = [cover_range(central), *[cover_range(ordered[[0, -1]])] * needs_tails]
    for _ in range(_MAX_ZOOMS):
        if not (zoom := _find_zoom(sample, quantizers)):
            break
        quantizers.append(zoom)

    distinct, counts = np.unique(ordered, return_counts=True)
    for step, side in ((1, outliers[outliers < ordered[0]]), (-1, outliers[outliers > ordered[0]])):
        inward = distinct[::step]
        if _is_isolated(inward, counts[::step][0] > 1, quantizers):
            quantizers.append(_split_gap(inward[1], inward[0], bits, decimals))
        if len(side):
            ends = np.array([side.min(), side.max()])
            quantizers.append(_split_gap(inward[0], ends[::step][1], bits, decimals))
            if np.ptp(to_fixed_point(ends, decimals)):
                quantizers.append(cover_range(ends))
    return replace(quantizers[0], extras=tuple(quantizers[1:]))


@np.errstate(over="ignore", invalid="ignore")
def _loses_variance(ordered: np.ndarray, central: np.ndarray, bits: int) -> bool:
    """Return whether clipping to `central` costs much more than rounding over the full range."""
    if not 0 < (span := ordered[-1] - ordered[0]) < np.inf:
        return False
    clipped = (ordered - ordered.clip(*central)) / span
    centered = (ordered - ordered[0]) / span
    centered -= average_in_order(centered)
    loss, variance = average_in_order(clipped * clipped), average_in_order(centered * centered)
    rounding_loss = 1 / (12 * 4**bits)
    return bool(loss > max(_MAX_CLIPPED_VARIANCE * variance, 4 * rounding_loss))


def _compute_merge_limit(sample: np.ndarray, bits: int) -> float:
    """Return the maximum rows that a level may merge: 2.9% at 8 bits and 16% at 4, plus noise.

    That is 1.5 to 3.5 times what the fullest level of a normal distribution holds.
    """
    expected = len(sample) * (1 / 2**bits + 0.4 / math.sqrt(2**bits))
    return expected + 2 * math.sqrt(expected)


def _count_merged_rows(
    sample: np.ndarray, quantizers: list[Quantizer]
) -> tuple[np.ndarray, np.ndarray]:
    """Group the sorted `sample` by its levels.

    Return each group's count of rows that differ from its commonest value, and its median.
    """
    distinct, counts = np.unique(sample, return_counts=True)
    # Levels never fall as a value rises, so their sum changes whenever one of them does.
    levels = np.sum([quantizer.compute_levels(distinct) for quantizer in quantizers], axis=0)
    starts = np.flatnonzero(np.diff(levels, prepend=-1))
    sizes = np.add.reduceat(counts, starts)
    return sizes - np.maximum.reduceat(counts, starts), sample[np.cumsum(sizes) - 1 - sizes // 2]


def _find_zoom(sample: np.ndarray, quantizers: list[Quantizer]) -> Quantizer | None:
    """Return a narrower quantizer around the level that merges most rows, if that is too many."""
    central = quantizers[0]
    merged, medians = _count_merged_rows(sample, quantizers)
    if merged.max() <= _compute_merge_limit(sample, central.bits):
        return None
    center = int(central.to_fixed_point(medians[merged.argmax()]))
    smallest, largest = central.to_fixed_point(sample[[0, -1]]).tolist()
    best, best_collisions = None, int((merged * merged).sum())
    for exponent in range(central.exponent, 0, -1):
        span = 1 << exponent
        low = max(min(center - span // 2, largest - span), smallest)
        zoom = Quantizer.from_range(low, low + span, central.bits, central.decimals)
        merged, _ = _count_merged_rows(sample, [*quantizers, zoom])
        if (collisions := int((merged * merged).sum())) < best_collisions:
            best, best_collisions = zoom, collisions
    return best


@np.errstate(over="ignore")
def _is_isolated(distinct: np.ndarray, is_repeated: bool, quantizers: list[Quantizer]) -> bool:
    """Return whether `distinct[0]` is far from its neighbours, but has the levels of the next.

    The extreme of any long tail is far from its neighbours, so a value that occurs only once
    must be farther than the range of all the others.
    """
    if len(distinct) < 3:
        return False
    last = min(_NEIGHBOUR_COUNT, len(distinct) - 1) if is_repeated else -1
    is_far = abs(distinct[1] - distinct[0]) > abs(distinct[last] - distinct[1])
    return bool(is_far) and not any(
        np.ptp(each.compute_levels(distinct[:2])) for each in quantizers
    )


def _split_gap(inlier: float, outlier: float, bits: int, decimals: int) -> Quantizer:
    """Return a quantizer with `inlier` and `outlier` at opposite ends of its levels."""
    inner, outer = to_fixed_point(np.array([inlier, outlier]), decimals).tolist()
    gap = max(-_MAX_SPAN, min(outer - inner, _MAX_SPAN))
    low, high = sorted((inner + gap // 3, inner + 2 * gap // 3))
    return Quantizer.from_range(low, high, bits, decimals)
