"""The data that a sweep works on: a batch of rows, and the layout of a chain's weights."""

from dataclasses import dataclass

from mcdist.kernel.sampler.cache import ActivationCache
from mcdist.kernel.scorer import Scorer

# The rows of a chain's `integrator` array, which is float64 (3, weights). Its columns are the
# hidden matrix and then the output matrix of `cache`, both row-major.
WEIGHTS, MOMENTA, STEP_SIZES = range(3)


@dataclass(frozen=True)
class RowBatch:
    cache: ActivationCache
    scorer: Scorer  # keeps custom functions alive, and records their exceptions
    total_weight: float  # the sum of the row weights
