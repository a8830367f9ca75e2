"""Search coordinates: the weights that a network would have on standardized inputs and targets.

Under `--no-scale` the weights differ by orders of magnitude, and each bias must cancel the input
means. These coordinates remove both problems. Paused chains are stored in them, so their definition
is part of the run format.
"""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcdist.kernel.zoom import project_points
from mcdist.methods.box import MAX_BOUND, Box
from mcdist.methods.options import DEFAULT_BOUND
from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.examples import Examples
from mcdist.model.network import Network

_SAMPLE_ROWS = 2048


@dataclass(frozen=True)
class CoordinateScaling:
    """The mean and scale of each column."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def create_identity(cls, columns: int) -> Self:
        return cls(np.zeros(columns), np.ones(columns))

    @classmethod
    def from_table(cls, table: np.ndarray, robust: bool = True) -> Self:
        """Fit to `table`. Approximately standardized columns, such as 0/1, get the identity."""
        ordered = np.sort(table[:: -(-len(table) // _SAMPLE_ROWS)], axis=0).astype(float)
        tail = len(ordered) // 20 if robust else 0
        clipped = ordered.clip(ordered[tail], ordered[-1 - tail])  # outliers must not set the scale
        sample = np.where(clipped[0] < clipped[-1], clipped, ordered)
        mean, span = sample.mean(axis=0), ordered[-1] - ordered[0]
        scale = np.where(span > 0, sample.std(axis=0), np.maximum(abs(mean), 1))
        is_standard = (abs(mean) <= 1) & (scale <= 2) & ((span > 0.99) | (span == 0))
        return cls(np.where(is_standard, 0, mean), np.where(is_standard, 1, scale.clip(1e-25)))

    @property
    def is_identity(self) -> bool:
        return not self.mean.any() and bool((self.scale == 1).all())


@dataclass(frozen=True)
class Coordinates:
    """The map between a search's points and weights. This base class is the identity."""

    bounds: Box  # on the weights

    is_identity = True

    @property
    def box(self) -> Box:
        """The smallest box that contains every point whose weights are within `bounds`."""
        return self.bounds

    @property
    def bias_limits(self) -> np.ndarray:
        """The constraints that `bounds` adds to `box`; see `kernel.zoom.project_biases`."""
        return np.zeros((0, 0), np.float32)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return a float32 copy of `points`, with each row's weights moved within `bounds`."""
        return project_points(points, self.box.low, self.box.high, self.bias_limits)

    def to_weights(self, points: np.ndarray) -> np.ndarray:
        return points

    def to_points(self, weights: np.ndarray) -> np.ndarray:
        return weights

    def to_weight_std(self, std: np.ndarray) -> np.ndarray:
        return std


@dataclass(frozen=True)
class StandardizedCoordinates(Coordinates):
    network: Network
    inputs: CoordinateScaling
    outputs: CoordinateScaling

    is_identity = False

    def transform_examples(self, examples: Examples) -> Examples:
        inputs = examples.inputs - self.inputs.mean.astype(np.float32)
        inputs /= self.inputs.scale.astype(np.float32)
        return replace(examples, inputs=inputs)

    def transform_loss(self, loss_spec: LossSpec) -> LossSpec:
        """Return the loss that gives a point the cost that `loss_spec` gives its weights."""
        if self.outputs.is_identity:
            return loss_spec
        target_scale = np.array(loss_spec.target_scale)
        mean = np.array(loss_spec.target_mean) + target_scale * self.outputs.mean
        scale = target_scale * self.outputs.scale
        return replace(
            loss_spec, target_mean=tuple(mean.tolist()), target_scale=tuple(scale.tolist())
        )

    def to_weights(self, points: np.ndarray) -> np.ndarray:
        """Convert `points`, and clip the rounding errors that would exceed `bounds`."""
        weights = self._offset + self._factor * (points - self._shift_biases(points, self._shifts))
        return weights.clip(self.bounds.low, self.bounds.high).astype(np.float32)

    def to_points(self, weights: np.ndarray) -> np.ndarray:
        scaled = self._scale_weights(weights)
        return scaled + self._shift_biases(scaled, self._shifts)

    def to_weight_std(self, std: np.ndarray) -> np.ndarray:
        variance = std.astype(float) * std
        variance += self._shift_biases(variance, self._shifts * self._shifts)
        return (self._factor * np.sqrt(variance)).astype(np.float32)

    def compute_weight_bounds(self, point_bound: float) -> np.ndarray:
        """Return each weight's maximum magnitude over the points within ±`point_bound`."""
        corner = np.full(self.network.weight_count, point_bound)
        corner += self._shift_biases(corner, abs(self._shifts))
        return abs(self._offset) + self._factor * corner

    @functools.cached_property
    def box(self) -> Box:
        low, high = self._scale_weights(self.bounds.low), self._scale_weights(self.bounds.high)
        positive, negative = self._shifts.clip(min=0), self._shifts.clip(max=0)
        lowest = low + self._shift_biases(low, positive) + self._shift_biases(high, negative)
        highest = high + self._shift_biases(high, positive) + self._shift_biases(low, negative)
        return Box(*np.clip([lowest, highest], -MAX_BOUND, MAX_BOUND))

    @functools.cached_property
    def bias_limits(self) -> np.ndarray:
        if not self._shifts.any():
            return super().bias_limits
        ends = self._scale_weights(np.array([self.bounds.low, self.bounds.high]))
        low, high = self.network.split_layers(ends)[0][..., -1].clip(-MAX_BOUND, MAX_BOUND)
        limits = np.column_stack([np.tile(self._shifts, (len(low), 1)), low, high])
        return np.ascontiguousarray(limits, np.float32)

    @functools.cached_property
    def _shifts(self) -> np.ndarray:
        """Each input's mean, in units of its scale."""
        return self.inputs.mean / self.inputs.scale

    @functools.cached_property
    def _factor(self) -> np.ndarray:
        factor = np.ones(self.network.weight_count)
        self.network.split_layers(factor)[0][:, :-1] /= self.inputs.scale
        self.network.split_layers(factor)[-1] *= self.outputs.scale[:, None]
        return factor

    @functools.cached_property
    def _offset(self) -> np.ndarray:
        offset = np.zeros(self.network.weight_count)
        self.network.split_layers(offset)[-1][:, -1] = self.outputs.mean
        return offset

    def _scale_weights(self, weights: np.ndarray) -> np.ndarray:
        return (weights - self._offset) / self._factor

    def _shift_biases(self, points: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Return zeros like `points`, with weights · `shifts` at each first-layer unit's bias."""
        delta, first_layer = np.zeros(points.shape), self.network.split_layers(points)[0]
        self.network.split_layers(delta)[0][..., -1] = (first_layer[..., :-1] * shifts).sum(axis=-1)
        return delta


def fit_coordinates(
    network: Network, loss_spec: LossSpec, train: Examples, bounds: Box
) -> Coordinates:
    cost, inputs = get_cost_definition(loss_spec.cost), CoordinateScaling.from_table(train.inputs)
    outputs = CoordinateScaling.create_identity(network.sizes[-1])
    if not loss_spec.class_count and not cost.link:
        targets = loss_spec.standardize_targets(train.targets)
        outputs = CoordinateScaling.from_table(targets, robust=cost.is_robust)
    if inputs.is_identity and outputs.is_identity:
        return Coordinates(bounds)
    return StandardizedCoordinates(bounds, network, inputs, outputs)


def compute_default_bounds(network: Network, loss_spec: LossSpec, train: Examples) -> np.ndarray:
    """Return ± bounds for unscaled `train`, as wide as DEFAULT_BOUND is for scaled rows."""
    bounds = np.full(network.weight_count, DEFAULT_BOUND)
    coordinates = fit_coordinates(network, loss_spec, train, Box(-bounds, bounds))
    if isinstance(coordinates, StandardizedCoordinates):
        bounds = coordinates.compute_weight_bounds(DEFAULT_BOUND).clip(DEFAULT_BOUND, MAX_BOUND)
    if (cost := get_cost_definition(loss_spec.cost)).link and cost.likelihood:
        intercept = cost.likelihood(loss_spec).fit_intercept(train)
        network.split_layers(bounds)[-1][:, -1] += abs(intercept)
    return bounds
