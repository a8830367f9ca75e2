"""The likelihood of a custom per-row loss, of which only the values are known."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcdist.kernel import exact_math
from mcdist.kernel.algebra import sum_in_order
from mcdist.kernel.sampler.cache import ActivationCache
from mcdist.kernel.sampler.proposal_loss import Loss
from mcdist.kernel.scorer import Scorer
from mcdist.model import callbacks
from mcdist.model.cost_probe import fit_output_units, minimize_functions, take_probe_rows
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.base import Dispersion, Likelihood
from mcdist.model.likelihoods.residual import ROBUST_TAIL_FRACTION
from mcdist.model.statistics import compute_clipped_moments, compute_weighted_mean

_PROBE_RESIDUAL = 0.25  # in output units
_MAX_OUTPUT = 1e5  # a row whose loss still decreases at this output has no minimum


@dataclass(frozen=True)
class CustomLikelihood(Likelihood):
    """The pointwise loss is (loss - the row's lowest possible loss) / `loss_unit`.

    That is a deviance, whatever constant the loss adds and whatever link its prediction has.
    """

    degree: float = 1.0  # of the loss's growth around its minimum: 2 for a quadratic one
    loss_unit: float = 1.0  # the custom loss of an error of one output unit

    @property
    def loss(self) -> Loss:
        return Loss("custom", "custom")

    @property
    def dispersion(self) -> Dispersion:
        return Dispersion(shape=1 / self.degree, is_shared=True)

    def fit_intercept(self, examples: Examples) -> np.ndarray:
        compute_losses = self._bind_targets(take_probe_rows(examples))
        weights = take_probe_rows(examples).weights

        def compute_mean_loss(outputs: np.ndarray) -> np.ndarray:
            losses = compute_losses(np.repeat(outputs, len(weights), axis=0))
            return compute_weighted_mean(losses, weights)[None]

        return minimize_functions(compute_mean_loss, np.zeros((1, self.loss_spec.output_count)))[0][
            0
        ]

    def fit_units(self, examples: Examples) -> Self:
        units = fit_output_units(self.loss_spec, examples)
        mean, scale = units or compute_clipped_moments(examples.targets, ROBUST_TAIL_FRACTION)
        loss_spec = replace(self.loss_spec, target_mean=tuple(mean), target_scale=tuple(scale))
        return replace(self, loss_spec=loss_spec)._fit_growth(take_probe_rows(examples))

    def describe_invalid_targets(self, targets: np.ndarray) -> str:
        rows = take_probe_rows(Examples(targets[:, :0], targets, np.ones(len(targets))))
        outputs, losses = self._fit_saturated_model(rows)
        if np.isfinite(losses).all() and (abs(outputs) < _MAX_OUTPUT).all():
            return ""
        return "a finite minimum over the prediction for every target"

    def fill_cache(self, cache: ActivationCache, scorer: Scorer, examples: Examples) -> None:
        loss_spec, scores = self.loss_spec, cache.arrays["scores"]
        scorer.set_fields(
            truth=np.ascontiguousarray(np.column_stack([examples.targets, examples.weights]).T),
            constants=np.array([*loss_spec.target_mean, *loss_spec.target_scale]),
            scratch=np.zeros(loss_spec.output_count),
            rows=len(examples),
            padded_rows=scores.shape[1],
        )
        measure = callbacks.build_measure(scorer, loss_spec, examples, scores)
        scorer.set_fields(measure=measure)
        min_losses = np.nan_to_num(self._fit_saturated_model(examples)[1], posinf=0.0, neginf=0.0)
        cache.set_fields(
            measure=measure.address,
            measure_scale=float(sum_in_order(examples.weights)) / self.loss_unit,
            measure_offset=float(compute_weighted_mean(min_losses, examples.weights)),
        )

    def convert_loss_to_cost(self, mean_losses: np.ndarray) -> float:
        return float(mean_losses[-1] * self.loss_unit)

    def _bind_targets(self, examples: Examples) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function from outputs, shape (rows, outputs), to each row's loss."""
        loss_spec = self.loss_spec
        compute = functools.partial(callbacks.compile_row_losses(loss_spec), examples.targets)
        return lambda outputs: compute(outputs * loss_spec.target_scale + loss_spec.target_mean)

    def _fit_saturated_model(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's best outputs and its loss there, searched from its target or zero."""
        compute_losses, start = (
            self._bind_targets(examples),
            self.loss_spec.standardize_targets(examples.targets),
        )
        is_better = compute_losses(start) <= compute_losses(0 * start)
        return minimize_functions(compute_losses, start * is_better[:, None])

    def _fit_growth(self, examples: Examples) -> Self:
        compute_losses, (outputs, min_losses) = (
            self._bind_targets(examples),
            self._fit_saturated_model(examples),
        )

        def compute_increase(residual: float) -> float:
            """Take the median, since a loss may be undefined on one side of some rows."""
            increases = [compute_losses(outputs + sign * residual) - min_losses for sign in (1, -1)]
            both = (increases[0] + increases[1]) / 2
            return float(np.median(both[np.isfinite(both)])) if np.isfinite(both).any() else 0.0

        near, far = compute_increase(_PROBE_RESIDUAL), compute_increase(2 * _PROBE_RESIDUAL)
        if not (near > 0 and far > 0):
            return replace(self, loss_unit=far if far > 0 else 1.0)
        degree = float(exact_math.log(far / near) / exact_math.log(2.0))
        return replace(self, degree=min(max(degree, 1.0), 4.0), loss_unit=far * far / near)
