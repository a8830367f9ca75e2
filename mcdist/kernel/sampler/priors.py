"""Hierarchical priors for automatic relevance determination, after Neal (1996).

A layer is a matrix of weights, with the biases in its first column. Each weight is normal with
mean zero and the precision of its column. The precisions of the columns of one kind are drawn
around a common variance, so an irrelevant input, or a kind of them, shrinks to zero.

A layer's hyperparameters are one vector: each kind's variance, then each column's precision.
"""

import numpy as np

from mcdist.kernel.compiling import jit_inner
from mcdist.kernel.variates import draw_gamma

_MIN_KIND_COUNT = 3
_MAX_PRECISION = 1e12


def create_hyperparameters(
    input_count: int, largest_kind: int, variance: float, bias_variance: float
) -> np.ndarray:
    kind_count = max(largest_kind + 1, _MIN_KIND_COUNT)
    return np.array([*[variance] * kind_count, 1 / bias_variance, *[1 / variance] * input_count])


@jit_inner
def sample_hyperparameters(
    generator: np.ndarray,
    layer: np.ndarray,
    hyperparameters: np.ndarray,
    kinds: np.ndarray,
    shape: float,
    rate: float,
) -> None:
    """Make a Gibbs step for all `hyperparameters` of `layer` except the biases' precision.

    A smaller `shape` lets the precisions differ more. Each kind's variance has an exponential
    prior of this `rate`. `kinds` has the kind of each input.
    """
    kind_count = len(hyperparameters) - layer.shape[1]
    for source in range(len(kinds)):
        scale = shape * hyperparameters[kinds[source]]
        precision = sample_precision(generator, layer, source + 1, shape, scale)
        hyperparameters[kind_count + 1 + source] = precision
    for kind in range(kind_count):
        count, total = 0, 0.0
        for source in range(len(kinds)):
            if kinds[source] == kind:
                count, total = count + 1, total + hyperparameters[kind_count + 1 + source]
        if count:
            variate = draw_gamma(generator, 1 + shape * count)
            hyperparameters[kind] = variate / (rate + shape * total)


@jit_inner
def sample_precision(
    generator: np.ndarray, layer: np.ndarray, column: int, shape: float, rate: float
) -> float:
    """Return a posterior draw of the precision of `column`, whose prior is Gamma(shape, rate)."""
    squares = 0.0
    for row in range(len(layer)):
        squares += layer[row, column] * layer[row, column]
    precision = draw_gamma(generator, shape + len(layer) / 2) / (rate + squares / 2)
    return min(precision, _MAX_PRECISION)
