"""The Gibbs step of the likelihood's noise rate. `likelihoods.base.Dispersion` has its formula."""

import numpy as np

from mcdist.kernel.columns import view_float64
from mcdist.kernel.compiling import jit_inner
from mcdist.kernel.sampler.cache import evaluate_move, view_cache
from mcdist.kernel.sampler.mcmc_state import CURVATURE, MEAN_LOSS, NOISE_RATE, McmcContext
from mcdist.kernel.variates import draw_gamma

_MIN_ROW_LOSS = 1e-9  # below this, float32 cannot distinguish exact fits


@jit_inner
def sample_noise(
    context: McmcContext,
    generator: np.ndarray,
    noise: np.ndarray,
    output: int,
    preactivations: int,
    loss: float,
) -> None:
    """Update `noise` for the open `output`, whose summed loss is `loss`."""
    cache = view_cache(context.cache)
    noise[MEAN_LOSS, output] = loss / context.total_weight
    if not context.dispersion_shape:
        if context.output_adaptation:
            noise[CURVATURE, output] = (0.5 * loss + 1) / context.total_weight
        return
    if not (context.samples_noise and abs(loss) < np.inf):
        return
    if context.has_common_noise and output < cache.outputs - 1:
        return
    if context.max_row_loss < np.inf or cache.dispersion_pass != cache.output_pass:
        cache.max_row_loss = context.max_row_loss / noise[NOISE_RATE, output]
        loss = evaluate_move(
            context.cache, cache.dispersion_pass, preactivations, cache.inputs, 0.0
        )
        cache.max_row_loss = np.inf
    term_count = context.total_weight * (cache.outputs if context.has_common_noise else 1)
    variate = draw_gamma(generator, term_count * context.dispersion_shape + 0.5)
    rate = variate / (max(loss, 0.0) + _MIN_ROW_LOSS * term_count) * context.tempering
    rate = max(rate, view_float64(context.min_noise_rates, cache.outputs)[output])
    is_quadratic = context.dispersion_shape < 2 / 3
    curvature = 2 * rate if is_quadratic else rate * rate * context.tempering / 2
    for index in range(0 if context.has_common_noise else output, output + 1):
        noise[NOISE_RATE, index], noise[CURVATURE, index] = rate, curvature
