"""Prediction intervals of a regression, from held-out residuals."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mcdist.kernel import exact_math
from mcdist.model.ensemble import pool_members
from mcdist.model.network import Network

LEVEL_LOGITS = np.linspace(-8, 8, 65)  # the levels at which quantiles are tabulated


class Interval(NamedTuple):
    low: np.ndarray
    high: np.ndarray


def compute_logit(levels: np.ndarray | float) -> np.ndarray:
    return exact_math.log(levels / (1 - levels))


def interpolate_scale(predictions: np.ndarray, knots: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the residual scale at `predictions`. Beyond the `knots`, it can only increase."""
    result, middle = np.interp(predictions, knots, scales), len(knots) // 2
    for end in (0, -1):
        if knots[end] != knots[middle] and scales[end] > scales[middle]:
            excess = (predictions - knots[end]) / (knots[end] - knots[middle])
            result += np.maximum(excess, 0) * (scales[end] - scales[middle])
    return result


@dataclass(frozen=True)
class ResidualQuantiles:
    """Quantiles of (target - prediction) / scale, where both vary with the prediction.

    Every array has one row per target. All are interpolated linearly between the knots.
    """

    knots: np.ndarray  # (targets, knots): increasing predictions
    scales: np.ndarray  # (targets, knots): the mean absolute residual
    quantiles: np.ndarray  # (targets, knots, levels)
    bound_masses: np.ndarray  # (targets, knots, 2): the probability of a target at each bound
    bounds: np.ndarray  # (targets, 2): the lowest and highest possible target, or ±infinity
    span: np.ndarray  # (targets,): the range of the predictions for the training rows

    def compute_scale(self, predictions: np.ndarray) -> np.ndarray:
        """Return the mean absolute residual at `predictions`, shape (rows, targets)."""
        return np.array(list(map(interpolate_scale, predictions.T, self.knots, self.scales))).T

    def compute_interval(
        self, predictions: np.ndarray, level: float, extrapolation: np.ndarray
    ) -> Interval:
        """Return ends, each (rows, targets), that cover a new target with probability `level`.

        `extrapolation` is each row's distance from the training inputs, in multiples of their
        range. Each end moves out by that multiple of `span`, as if the trend might continue.
        """
        tail = max((1 - level) / 2, 1e-15)
        ends = [
            self._compute_ends(index, column, tail, extrapolation * self.span[index])
            for index, column in enumerate(predictions.T)
        ]
        return Interval(*np.transpose(ends, (1, 2, 0)))

    def _compute_ends(
        self, index: int, predictions: np.ndarray, tail: float, margin: np.ndarray
    ) -> Interval:
        knots, (lowest, highest) = self.knots[index], self.bounds[index]
        scale = interpolate_scale(predictions, knots, self.scales[index])
        low, high = (
            predictions + scale * np.interp(predictions, knots, self._get_quantiles(index, logit))
            for logit in (float(compute_logit(tail)), -float(compute_logit(tail)))
        )
        # Targets on a bound, such as zero claims, do not move with the prediction.
        at_lowest, at_highest = (
            np.interp(predictions, knots, masses) for masses in self.bound_masses[index].T
        )
        low = np.where(at_highest > 1 - tail, np.minimum(low, predictions), low)
        high = np.where(at_lowest > 1 - tail, np.maximum(high, predictions), high)
        low = np.where(at_lowest > tail, lowest, low - margin)
        high = np.where(at_highest > tail, highest, high + margin)
        return Interval(low.clip(lowest, highest), high.clip(lowest, highest))

    def _get_quantiles(self, index: int, logit: float) -> np.ndarray:
        """Return each knot's quantile at the level of `logit`. The outer segments are extended."""
        position = (logit - LEVEL_LOGITS[0]) / (LEVEL_LOGITS[1] - LEVEL_LOGITS[0])
        start = min(max(int(position), 0), len(LEVEL_LOGITS) - 2)
        first, second = self.quantiles[index, :, start : start + 2].T
        return first + (position - start) * (second - first)


@dataclass(frozen=True)
class EnsembleDeviation:
    """The interval model that runs of format 2 store: noise plus the members' disagreement."""

    noise: np.ndarray  # (members, outputs): the standard deviation of a target about each member
    # (count, outputs): evenly spaced quantiles of (target - output) / deviation on held-out rows.
    quantiles: np.ndarray | None

    def compute_interval(
        self, network: Network, members: np.ndarray, inputs: np.ndarray, level: float
    ) -> Interval:
        """Return the outputs between which a new row's target lies with probability `level`."""
        outputs = pool_members(network, members, inputs)
        total = np.zeros(outputs.shape)
        for weights, noise in zip(members, self.noise.astype(float), strict=True):
            difference = pool_members(network, weights[None], inputs).astype(float) - outputs
            total += difference * difference + noise * noise
        deviation = np.sqrt(total / len(members))
        low, high = (self._get_quantile(end) for end in ((1 - level) / 2, (1 + level) / 2))
        return Interval(outputs + deviation * low, outputs + deviation * high)

    def _get_quantile(self, level: float) -> np.ndarray | float:
        """Beyond the stored quantiles, the tails are normal."""
        normal = NormalDist().inv_cdf
        level = min(max(level, 1e-15), 1 - 1e-15)
        if self.quantiles is None:
            return normal(level)
        levels = np.arange(1, len(self.quantiles) + 1) / (len(self.quantiles) + 1)
        beyond = normal(level) - normal(min(max(level, levels[0]), levels[-1]))
        return np.array([np.interp(level, levels, column) for column in self.quantiles.T]) + beyond
