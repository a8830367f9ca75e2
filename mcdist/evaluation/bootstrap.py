"""Bootstrap 95% confidence intervals for metrics of held-out rows (Efron 1979).

Ordered rows use a circular block bootstrap, which preserves autocorrelation. Grouped rows use a
jackknife of the groups.
"""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcdist.data.grouping import count_groups
from mcdist.data.seeds import derive_seed
from mcdist.errors import InputError
from mcdist.evaluation.jackknife import assign_clusters, compute_jackknife_interval
from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.costs.matrix import MATRIX
from mcdist.model.examples import Examples
from mcdist.serialization import finite_or_none

RESAMPLE_COUNT = 400
_MAX_ROWS = 10_000  # per resample; the deviations of a subsample are rescaled to the row count
_MAX_SCORES = 200_000  # per resample: rows * outputs

ConfidenceInterval = list[float | None]
ValueRange = tuple[float, float]
UNBOUNDED, NON_NEGATIVE, UNIT_RANGE = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)
# Maps the indices of the predictions, and the examples that score them, to named metrics.
MetricFunction = Callable[[np.ndarray, Examples], dict[str, float]]


@dataclass(frozen=True)
class Bootstrap:
    examples: Examples
    ordered: bool
    output_count: int = 1
    # If the sample has no errors, no resample has any. So on average one row per resample gets
    # another row's prediction, like the pseudo-observations of Agresti and Coull (1998).
    adds_pseudo_errors: bool = False
    resample_count: int = RESAMPLE_COUNT
    horizon: int = 1  # the number of ordered rows that each target spans

    @classmethod
    def from_loss_spec(cls, loss_spec: LossSpec, examples: Examples, ordered: bool) -> Self:
        cost = get_cost_definition(loss_spec.cost)
        horizon = cost.sequential.get_horizon(loss_spec) if cost.sequential else 1
        counts_errors = cost.lower_bound == 0
        return cls(examples, ordered, loss_spec.output_count, counts_errors, horizon=horizon)

    def compute_intervals(
        self, compute_metrics: MetricFunction, ranges: Mapping[str, ValueRange] | None = None
    ) -> dict[str, ConfidenceInterval]:
        """Return the interval of each metric that `compute_metrics` returns.

        `ranges` holds the possible values of the metrics that are bounded.
        """
        groups = self.examples.groups
        if groups is None or count_groups(groups) == len(groups):
            return self._resample_rows(compute_metrics)
        intervals: dict[str, ConfidenceInterval] = {}
        for name, ends in self._leave_out_groups(compute_metrics, groups).items():
            clipped = np.clip(ends, *(ranges or {}).get(name, UNBOUNDED)).tolist()
            intervals[name] = clipped if np.isfinite(ends).all() else [None, None]
        return intervals

    def _leave_out_groups(
        self, compute_metrics: MetricFunction, groups: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the two ends for each metric, which are NaN if it has no interval."""
        examples = replace(self.examples, inputs=self.examples.inputs[:, :0])
        estimates = compute_metrics(np.arange(len(examples)), examples)
        block_length = self._get_block_length(len(examples)) if self.ordered else None
        clusters = assign_clusters(groups, self.output_count, block_length)
        weights = np.bincount(clusters, examples.weights)
        samples = []
        with suppress(InputError):  # a custom cost may reject some subsets of rows
            for cluster in range(len(weights) if len(weights) > 1 else 0):
                rows = np.flatnonzero(clusters != cluster)
                samples.append(compute_metrics(rows, examples.take_rows(rows)))
        resample_rows = functools.cache(lambda: self._resample_rows(compute_metrics))
        intervals = {}
        for name, value in estimates.items():
            left_out, ends = np.array([sample[name] for sample in samples]), np.full(2, np.nan)
            if len(samples) == len(weights) and np.isfinite([value, *left_out]).all():
                ends = np.array(compute_jackknife_interval(value, left_out, weights))
            if ends[0] == ends[1]:  # as without errors: allow a pseudo-error for a whole group
                mean_size = len(groups) / count_groups(groups)
                ends = value + (np.array(resample_rows()[name], float) - value) * mean_size
            intervals[name] = ends
        return intervals

    def _get_block_length(self, row_count: int) -> int:
        length = max(round(1.5 * row_count**0.5), 3 * self.horizon)
        return max(1, min(length, row_count // 4)) if self.ordered else 1

    def _resample_rows(self, compute_metrics: MetricFunction) -> dict[str, ConfidenceInterval]:
        row_count = len(self.examples)
        examples = replace(self.examples, inputs=self.examples.inputs[:, :0])
        estimates = compute_metrics(np.arange(row_count), examples)
        generator = np.random.default_rng(derive_seed("bootstrap"))
        size = min(row_count, _MAX_ROWS, max(200, _MAX_SCORES // self.output_count))
        block_length = self._get_block_length(size)
        # Few long blocks underestimate the variance, and estimate it with more noise.
        widening = np.sqrt(size / row_count) * (1 + 2 * (block_length - 1) / row_count)
        # The ends of a block cut overlapping targets apart, which loses some of their covariance.
        widening *= np.sqrt(1 + (self.horizon - 1) / (2.5 * block_length))
        samples = []
        for _ in range(self.resample_count if row_count > 1 else 0):
            chosen = _draw_blocks(generator, row_count, size, block_length)
            predicted = chosen.copy()
            if self.adds_pseudo_errors:
                swapped = generator.integers(size, size=generator.poisson(1))
                predicted[swapped] = generator.integers(row_count, size=len(swapped))
            with suppress(InputError):  # a custom cost may reject some subsets of rows
                samples.append(compute_metrics(predicted, examples.take_rows(chosen)))
        return {
            name: _compute_interval(value, np.array([sample[name] for sample in samples]), widening)
            for name, value in estimates.items()
        }


def get_cost_range(loss_spec: LossSpec) -> ValueRange:
    cost = get_cost_definition(loss_spec.cost)
    if cost.sequential or MATRIX in cost.options or not isinstance(loss_spec.cost, str):
        return UNBOUNDED
    return UNIT_RANGE if cost.lower_bound == 0 else NON_NEGATIVE


def _draw_blocks(
    generator: np.random.Generator, row_count: int, size: int, length: int
) -> np.ndarray:
    starts = generator.integers(row_count, size=-(-size // length))
    return (starts[:, None] + np.arange(length)).ravel()[:size] % row_count


def _compute_interval(value: float, samples: np.ndarray, widening: float) -> ConfidenceInterval:
    """Use the 2% and 98% quantiles of `samples`, since 95% undercovers for skewed metrics."""
    samples = samples[np.isfinite(samples)]
    if len(samples) < 20 or not np.isfinite(value):
        return [None, None]
    ends = value + (np.quantile(samples, [0.02, 0.98]) - value) * widening
    low, high = ends.clip(samples.min(), samples.max())  # keeps a rate within [0, 1]
    return [finite_or_none(min(low, value)), finite_or_none(max(high, value))]
