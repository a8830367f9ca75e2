"""An additive model of random effects, fitted by backfitting with empirical-Bayes shrinkage."""

import numpy as np

from mcdist.kernel.compiling import jit_entry

_ITERATIONS, _SHRINKAGE_ITERATIONS = 6, 4
_INITIAL_SHRINKAGE, _MIN_SHRINKAGE, _MAX_SHRINKAGE = 10.0, 0.05, 1e6  # in rows


@jit_entry("f8[::1](i4[:, ::1], i8[::1], f8[::1], f8[::1])")
def fit_random_effects(
    codes: np.ndarray, offsets: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the effects of all factors' levels, those of factor f from index `offsets[f]`.

    `codes` is (factors, rows). `residuals` holds the centred targets, and is overwritten. A level's
    effect is its rows' summed partial residual over (their weight + shrinkage), where a factor's
    shrinkage is the noise variance over the variance of its effects (MacKay 1992).
    """
    effects, totals = np.zeros(offsets[-1]), np.zeros(offsets[-1])
    shrinkages, row_count = np.full(len(codes), _INITIAL_SHRINKAGE), len(residuals)
    for factor in range(len(codes)):
        for row in range(row_count):
            totals[offsets[factor] + codes[factor, row]] += weights[row]
    for _ in range(_ITERATIONS):
        noise_variance = 1e-6
        for row in range(row_count):
            noise_variance += weights[row] * residuals[row] * residuals[row]
        noise_variance /= row_count
        for factor in range(len(codes)):
            levels, start, stop = codes[factor], offsets[factor], offsets[factor + 1]
            counts, current = totals[start:stop], effects[start:stop]
            sums = counts * current
            for row in range(row_count):
                sums[levels[row]] += weights[row] * residuals[row]
            for _ in range(_SHRINKAGE_ITERATIONS):
                degrees_of_freedom, squares = 0.0, 1e-12
                for level in range(stop - start):
                    inverse = 1 / (counts[level] + shrinkages[factor])
                    degrees_of_freedom += counts[level] * inverse
                    squares += (sums[level] * inverse) * (sums[level] * inverse)
                ratio = noise_variance * degrees_of_freedom / squares
                shrinkages[factor] = min(max(ratio, _MIN_SHRINKAGE), _MAX_SHRINKAGE)
            for level in range(stop - start):
                updated = sums[level] / (counts[level] + shrinkages[factor])
                sums[level], current[level] = updated - current[level], updated
            for row in range(row_count):
                residuals[row] -= sums[levels[row]]
    return effects
