"""Likelihoods of class labels. Their loss is the log loss, and they have no dispersion."""

from dataclasses import dataclass

import numpy as np

from mcdist.kernel import exact_math
from mcdist.kernel.sampler.cache import ActivationCache
from mcdist.kernel.sampler.proposal_loss import Loss
from mcdist.kernel.scorer import Scorer
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.base import Likelihood


@dataclass(frozen=True)
class CategoricalLikelihood(Likelihood):
    """One output per class, whose softmax gives the probabilities."""

    @property
    def loss(self) -> Loss:
        return Loss("categorical", "multiclass")

    def fit_intercept(self, examples: Examples) -> np.ndarray:
        labels = examples.targets[:, 0].astype(int)
        totals = np.bincount(labels, examples.weights, self.loss_spec.class_count)
        return exact_math.log(totals / totals.sum() + 1e-12)

    def fill_cache(self, cache: ActivationCache, scorer: Scorer, examples: Examples) -> None:
        labels, row_count = examples.targets[:, 0], len(examples)
        cache.arrays["labels"][0, :row_count] = labels
        cache.arrays["signs"][0, :row_count] = 1 - 2 * (labels > 0)


@dataclass(frozen=True)
class BernoulliLikelihood(CategoricalLikelihood):
    """One output: the log-odds of the second class."""

    @property
    def loss(self) -> Loss:
        return Loss("bernoulli", "binary")

    def fit_intercept(self, examples: Examples) -> np.ndarray:
        return np.diff(super().fit_intercept(examples))
