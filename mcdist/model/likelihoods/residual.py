"""Likelihoods with the identity link, whose loss is a function of output - target."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mcdist.kernel import exact_math
from mcdist.kernel.lanes import Lanes
from mcdist.kernel.sampler.proposal_loss import Loss, LossArguments
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.base import Dispersion, KernelTargets, Likelihood
from mcdist.model.statistics import (
    compute_clipped_moments,
    compute_weighted_mean,
    compute_weighted_quantiles,
)
from mcdist.options import Option, parse_fraction

QUANTILE = Option("quantile", "The quantile to predict.", "Q", parse_fraction, 0.5)
ROBUST_TAIL_FRACTION = 0.15
_MAX_STANDARD_TARGET = 1e3  # single precision must keep the digits of the other targets
_MAX_ROW_LOSS = 6.0  # so that a few outliers do not set the noise rate


def compute_squared_error(row: LossArguments) -> Lanes:
    return row.score * row.score


def compute_absolute_error(row: LossArguments) -> Lanes:
    return abs(row.score)


def compute_pinball_loss(row: LossArguments) -> Lanes:
    residual, quantile = -row.score, row.constant(0)
    return (residual * quantile).clamp_min(residual * (quantile - 1.0))


@dataclass(frozen=True)
class ResidualLikelihood(Likelihood):
    """The offset is minus the target, so the pointwise loss gets the residual as its score."""

    tail_fraction: ClassVar[float] = ROBUST_TAIL_FRACTION  # see `compute_clipped_moments`

    def fit_units(self, examples: Examples) -> Self:
        mean, std = compute_clipped_moments(examples.targets, self.tail_fraction)
        loss_spec = replace(self.loss_spec, target_mean=tuple(mean), target_scale=tuple(std))
        return replace(self, loss_spec=loss_spec)

    def prepare_targets(self, examples: Examples) -> KernelTargets:
        limit = _MAX_STANDARD_TARGET if self.tail_fraction else np.inf
        return KernelTargets(
            -self.loss_spec.standardize_targets(examples.targets).clip(-limit, limit)
        )

    def convert_loss_to_cost(self, mean_losses: np.ndarray) -> float:
        return float(np.mean(mean_losses * self.loss_spec.target_scale))


@dataclass(frozen=True)
class GaussianLikelihood(ResidualLikelihood):
    """Squared error with one variance for all rows: it estimates the mean under any noise."""

    tail_fraction: ClassVar = 0.0

    @property
    def loss(self) -> Loss:
        return Loss("gaussian", "pointwise", compute_squared_error)

    @property
    def dispersion(self) -> Dispersion:
        return Dispersion(shape=0.5)

    def fit_intercept(self, examples: Examples) -> np.ndarray:
        return compute_weighted_mean(
            self.loss_spec.standardize_targets(examples.targets), examples.weights
        )

    def convert_loss_to_cost(self, mean_losses: np.ndarray) -> float:
        return super().convert_loss_to_cost(mean_losses * self.loss_spec.target_scale)


@dataclass(frozen=True)
class LaplaceLikelihood(ResidualLikelihood):
    """Absolute error, which estimates the median."""

    @property
    def loss(self) -> Loss:
        return Loss("laplace", "pointwise", compute_absolute_error)

    @property
    def dispersion(self) -> Dispersion:
        """The likelihood is tempered toward the tails, where few rows determine a quantile q.

        The noise rate that matches the sampling error is density / (q * (1 - q)).
        For logistic noise, that is the binary entropy of q over the mean loss.
        """
        fractions = np.array([self.loss_spec[QUANTILE], 1 - self.loss_spec[QUANTILE]])
        entropy = -math.fsum(fractions * exact_math.log(fractions)) / float(exact_math.log(2.0))
        return Dispersion(shape=1.0, tempering=entropy, max_row_loss=_MAX_ROW_LOSS)

    def fit_intercept(self, examples: Examples) -> np.ndarray:
        columns, level = (
            self.loss_spec.standardize_targets(examples.targets).T,
            self.loss_spec[QUANTILE],
        )
        return np.array([compute_weighted_quantiles(y, examples.weights, level) for y in columns])


@dataclass(frozen=True)
class QuantileLikelihood(LaplaceLikelihood):
    """Pinball loss: the asymmetric Laplace distribution (Yu and Moyeed 2001)."""

    options: ClassVar = (QUANTILE,)

    @property
    def loss(self) -> Loss:
        return Loss("quantile", "pointwise", compute_pinball_loss)

    def prepare_targets(self, examples: Examples) -> KernelTargets:
        return replace(super().prepare_targets(examples), constants=[self.loss_spec[QUANTILE]])
