"""Jackknife 95% confidence intervals for metrics of grouped rows.

Leaving out each group in turn gives a standard error that holds for few and unequal groups
(the cluster jackknife). A bootstrap of the groups is too narrow there.
"""

import numpy as np

from mcdist.data.grouping import assign_group_folds, count_groups, index_groups
from mcdist.data.seeds import derive_seed

_MIN_CLUSTERS, _MAX_CLUSTERS = 30, 200  # beyond the limit, groups are merged into clusters
_MAX_EVALUATED_SCORES = 10_000_000  # clusters * rows * outputs
# Both are calibrated by simulation; benchmarks/significance.py measures the coverage.
_SIZE_EXPONENT = 1.5  # a group's variance grows as its size to a power between 1 and 2
_SKEWNESS_FACTOR = 1.5


def assign_clusters(groups: np.ndarray, output_count: int, block_length: int | None) -> np.ndarray:
    """Return each row's cluster, from 0: its group, or several groups if there are many.

    For ordered rows, a cluster holds consecutive groups of about `block_length` rows or more.
    """
    affordable = max(_MIN_CLUSTERS, _MAX_EVALUATED_SCORES // (len(groups) * output_count))
    group_count = count_groups(groups)
    count = min(group_count, affordable, _MAX_CLUSTERS)
    if block_length is None:
        return assign_group_folds(groups, count, derive_seed("jackknife"))
    return index_groups(groups) * min(count, len(groups) // block_length) // group_count


def compute_jackknife_interval(
    value: float, left_out: np.ndarray, cluster_weights: np.ndarray
) -> tuple[float, float]:
    """Return the interval of `value`, given its values with each cluster `left_out`."""
    from scipy.special import stdtrit

    count, influences = len(left_out), value - left_out
    if not (scale := abs(influences).max()):
        return value, value
    influences = influences / scale
    squares = (influences**2).sum()
    standard_error = scale * np.sqrt(squares * (count - 1) / count)
    sizes = (cluster_weights / cluster_weights.max()) ** _SIZE_EXPONENT
    degrees_of_freedom = max(sizes.sum() ** 2 / (sizes**2).sum() - 1, 1)
    half_width = stdtrit(degrees_of_freedom, 0.975) * standard_error
    # A sample that lacks the rare costly groups underestimates both the cost and its variance.
    skewness = _SKEWNESS_FACTOR * (influences**3).sum() / squares**1.5
    return value - half_width * (1 + max(-skewness, 0)), value + half_width * (1 + max(skewness, 0))
