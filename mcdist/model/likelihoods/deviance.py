"""Quasi-likelihoods with a log link, for targets whose variance is a power of their mean.

    mean = target_scale * exp(output) * exposure        variance = dispersion * mean ** power

The loss is the unit deviance, which estimates the mean whatever the true distribution is. The
dispersion comes from Pearson's statistic, since the deviance understates it for sparse counts.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mcdist.kernel import exact_math
from mcdist.kernel.elementary import exp
from mcdist.kernel.lanes import Lanes
from mcdist.kernel.sampler.proposal_loss import Loss, LossArguments
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.base import Dispersion, KernelTargets, Likelihood
from mcdist.model.links import clip_exponent
from mcdist.model.loss_spec import EXPOSURE
from mcdist.model.statistics import compute_weighted_mean
from mcdist.options import Option, make_float_parser

TWEEDIE_POWER = Option(
    "tweedie_power",
    "The power of the mean to which the variance is proportional.",
    "P",
    make_float_parser(
        lambda power: 1.01 <= power <= 1.99, "from 1.01 to 1.99 (1 is poisson, 2 is gamma)"
    ),
    1.5,
)
_MIN_MEAN = 1e-12  # of targets that are all zero, in target units

# The score is log(mean) in target units. The columns are the target, and the term of the half
# deviance that depends on the target alone. The first constants are 1 - power and 2 - power.


def compute_poisson_deviance(row: LossArguments) -> Lanes:
    score, (target, saturated) = clip_exponent(row.score), row.columns
    return (exp(score) + target.fma(-score, saturated)) * 2.0


def compute_gamma_deviance(row: LossArguments) -> Lanes:
    score, (target, saturated) = clip_exponent(row.score), row.columns
    return target.fma(exp(-score), score + saturated) * 2.0


def compute_tweedie_deviance(row: LossArguments) -> Lanes:
    score, (target, saturated) = clip_exponent(row.score), row.columns
    mean_term = exp(score * row.constant(1)).fma(row.constant(3), saturated)
    return (target * row.constant(2)).fma(exp(score * row.constant(0)), mean_term) * 2.0


def compute_pearson_statistic(row: LossArguments) -> Lanes:
    score = clip_exponent(row.score)
    residual = row.columns[0] - exp(score)
    standardized = residual * exp(score * (row.constant(0) - 1.0) * 0.5)
    return standardized * standardized


@dataclass(frozen=True)
class DevianceLikelihood(Likelihood):
    options: ClassVar[tuple[Option, ...]] = (EXPOSURE,)
    link: ClassVar = "exp"
    extra_nanoseconds: ClassVar = 0.08

    @property
    def power(self) -> float:
        """The power of the mean in the variance."""
        raise NotImplementedError

    def compute_saturated_term(self, targets: np.ndarray) -> np.ndarray:
        """Return the term that makes the half deviance zero where the mean equals `targets`."""
        raise NotImplementedError

    @property
    def dispersion(self) -> Dispersion:
        return Dispersion(shape=0.5)

    @property
    def loss_units(self) -> np.ndarray:
        """For each output, the deviance in the user's units of a pointwise loss of 1."""
        return exact_math.power(self._target_units, 2 - self.power)

    def describe_invalid_targets(self, targets: np.ndarray) -> str:
        return "targets of zero or more" if (targets < 0).any() else ""

    def fit_intercept(self, examples: Examples) -> np.ndarray:
        exposure = self.loss_spec.get_exposure(examples.cost_values) / self.loss_spec.mean_exposure
        rates = examples.targets / self._target_units / exposure
        weights = examples.weights * exact_math.power(exposure, 2 - self.power)[:, 0]
        return exact_math.log(np.maximum(compute_weighted_mean(rates, weights), _MIN_MEAN))

    def fit_min_noise_rate(self, examples: Examples) -> np.ndarray:
        """The dispersion is at most the intercept-only model's.

        One tiny mean makes Pearson's statistic huge. Without a limit that would free the weights,
        which would give tinier means.
        """
        prepared = self.prepare_targets(examples)
        means = exact_math.exp(self.fit_intercept(examples) + prepared.offsets)
        residuals = prepared.columns[0] - means
        statistics = residuals * residuals / exact_math.power(means, self.power)
        return 0.5 / np.maximum(compute_weighted_mean(statistics, examples.weights), _MIN_MEAN)

    def prepare_targets(self, examples: Examples) -> KernelTargets:
        targets, power = examples.targets / self._target_units, self.power
        offsets = exact_math.log(
            self.loss_spec.get_exposure(examples.cost_values) / self.loss_spec.mean_exposure
        )
        return KernelTargets(
            np.broadcast_to(offsets, targets.shape),
            [targets, self.compute_saturated_term(targets)],
            [1 - power, 2 - power],
        )

    def convert_loss_to_cost(self, mean_losses: np.ndarray) -> float:
        return float(np.mean(mean_losses * self.loss_units))

    @property
    def _target_units(self) -> np.ndarray:
        """The mean target, which keeps the kernel's numbers near 1."""
        return np.array(self.loss_spec.target_scale) * self.loss_spec.mean_exposure


@dataclass(frozen=True)
class PoissonLikelihood(DevianceLikelihood):
    """For counts."""

    @property
    def power(self) -> float:
        return 1.0

    @property
    def loss(self) -> Loss:
        return Loss("poisson", "pointwise", compute_poisson_deviance, 2, compute_pearson_statistic)

    def compute_saturated_term(self, targets: np.ndarray) -> np.ndarray:
        return targets * (exact_math.log(np.where(targets > 0, targets, 1.0)) - 1)


@dataclass(frozen=True)
class GammaLikelihood(DevianceLikelihood):
    """For positive amounts whose standard deviation is proportional to their mean."""

    @property
    def power(self) -> float:
        return 2.0

    @property
    def loss(self) -> Loss:
        return Loss("gamma", "pointwise", compute_gamma_deviance, 2, compute_pearson_statistic)

    def describe_invalid_targets(self, targets: np.ndarray) -> str:
        return "targets above zero (--cost tweedie allows zero)" if (targets <= 0).any() else ""

    def compute_saturated_term(self, targets: np.ndarray) -> np.ndarray:
        return -exact_math.log(targets) - 1


@dataclass(frozen=True)
class TweedieLikelihood(DevianceLikelihood):
    """For amounts that are often exactly zero, such as the total of a policy's claims."""

    options: ClassVar = (EXPOSURE, TWEEDIE_POWER)
    extra_nanoseconds: ClassVar = 0.16

    @property
    def power(self) -> float:
        return self.loss_spec[TWEEDIE_POWER]

    @property
    def loss(self) -> Loss:
        return Loss("tweedie", "pointwise", compute_tweedie_deviance, 2, compute_pearson_statistic)

    def compute_saturated_term(self, targets: np.ndarray) -> np.ndarray:
        return exact_math.power(targets, 2 - self.power) / ((1 - self.power) * (2 - self.power))

    def prepare_targets(self, examples: Examples) -> KernelTargets:
        targets = super().prepare_targets(examples)
        targets.constants.extend([1 / (self.power - 1), 1 / (2 - self.power)])
        return targets
