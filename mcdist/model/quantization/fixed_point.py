"""Fixed-point approximations of exp and log, which the exports repeat exactly.

A class's score is a log-odds, in 64ths of a doubling.
"""

import numpy as np

SCORES_PER_DOUBLING = 64
SCORE_UNIT = 0.6931471805599453 / SCORES_PER_DOUBLING  # in natural logarithms
MAX_SCORE = 2**22  # float32 then holds a score in any unit, and keeps scores' order
POWER_BITS = 20


def saturate_scores(scores: np.ndarray) -> np.ndarray:
    return scores.clip(-MAX_SCORE, MAX_SCORE)


def approximate_log_sigmoid(scores: np.ndarray) -> np.ndarray:
    """Return a cubic within 0.05 of log σ(`scores`), which keeps the two sides' odds exact."""
    margin = np.maximum(6 * SCORES_PER_DOUBLING - abs(scores), 0)
    return np.minimum(scores, 0) - ((margin * margin * margin >> 10) * 76 >> 16)


def approximate_odds(deficit: np.ndarray) -> np.ndarray:
    """Return 2**POWER_BITS times the odds of a score `deficit` below the highest, to 0.4%."""
    fraction = deficit & (SCORES_PER_DOUBLING - 1)
    return (2**POWER_BITS - fraction * (11008 - 44 * fraction)) >> np.minimum(deficit >> 6, 31)


def round_to_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """Round `values` to multiples of the smallest power of two at which their range fits `bits`."""
    step = 1
    while np.ptp(integers := np.rint(values / step).astype(np.int64)) >= 2**bits:
        step *= 2
    return integers * step
