"""Fits the level effects of columns with many levels, and cross-fits them for the training rows.

A level's effect comes from an additive model of all columns together, so it holds what the other
columns do not explain. A training row's features come from a model that has not seen its target:
one of the other folds, or on ordered rows one of earlier rows alone. Folds hold whole groups.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mcdist.data.formatting import ignore_message
from mcdist.data.grouping import align_boundaries, assign_group_folds, index_groups
from mcdist.data.preprocessing.features import InputColumn
from mcdist.data.preprocessing.lookup import LevelCounts, LevelEffects, convert_to_codes
from mcdist.data.preprocessing.outlier_detection import clip_outliers
from mcdist.data.preprocessing.quantized_lookup import fit_effect_quantizers
from mcdist.data.preprocessing.transform import Transform, compose_transforms, map_transforms
from mcdist.data.seeds import derive_seed
from mcdist.kernel import exact_math
from mcdist.kernel.algebra import sum_in_order
from mcdist.kernel.backfitting import fit_random_effects
from mcdist.model.statistics import compute_weighted_mean

MAX_OUTPUTS = 16  # effects per column
_MAX_ADJUSTING_COLUMNS = 48
_FOLD_COUNT, _MIN_FOLD_COUNT, _MAX_FITTED_ROWS = 10, 4, 2_000_000  # rows over all folds' fits
_ORDERED_BLOCK_COUNT = 24
_DECIMALS_FACTOR = 1e6  # rounding keeps the stored tables short


def convert_to_responses(targets: np.ndarray, class_count: int) -> np.ndarray:
    """Return the (rows, at most MAX_OUTPUTS) numbers on which a level has its effects.

    They are the targets, or the indicators of the classes. Past MAX_OUTPUTS, each class or target
    is projected onto a fixed random code of signs.
    """
    if class_count == 2 or (not class_count and targets.shape[1] <= MAX_OUTPUTS):
        return targets
    count = class_count or targets.shape[1]
    bits = np.random.PCG64(derive_seed("level codes")).random_raw((count, MAX_OUTPUTS)) >> 63
    codes = np.eye(count) if count <= MAX_OUTPUTS else 2.0 * bits - 1
    if class_count:
        return codes[targets[:, 0].astype(int)]
    return np.column_stack([sum_in_order((targets * code).T) for code in codes.T])


def has_level_effects(column: InputColumn) -> bool:
    return bool(_find_effect_inputs(column, np.zeros(0)))


@dataclass(frozen=True)
class EffectModel:
    """The additive model for some training rows. Its first factors are those of `transforms`."""

    transforms: list[LevelEffects]
    codes: np.ndarray  # int32 (factors, rows)
    offsets: np.ndarray  # (factors + 1,): where each factor's levels start
    responses: np.ndarray  # (rows, outputs)
    weights: np.ndarray
    clips_outliers: bool  # of the responses, for a cost that is robust to them

    @classmethod
    def from_rows(
        cls,
        columns: Sequence[InputColumn],
        values: Sequence[np.ndarray],
        responses: np.ndarray,
        weights: np.ndarray,
        clips_outliers: bool,
    ) -> "EffectModel":
        transforms, codes, sizes = [], [], []
        others: list[np.ndarray] = []
        for column, column_values in zip(columns, values, strict=True):
            for transform, inputs in (pairs := _find_effect_inputs(column, column_values)):
                transforms.append(transform)
                sizes.append(len(transform.tables[0]) + 1)
                codes.append(convert_to_codes(inputs, sizes[-1] - 1))
            if len(others) < _MAX_ADJUSTING_COLUMNS:
                others += column.list_adjusting_factors(column_values, bool(pairs))
        sizes += [int(factor.max()) + 1 for factor in others]
        return cls(
            transforms,
            np.array(codes + others, np.int32),
            np.cumsum([0, *sizes]),
            responses,
            weights,
            clips_outliers,
        )

    def fit_tables(self, rows: np.ndarray | slice) -> list[np.ndarray]:
        """Return, for each of `transforms`, the (outputs, levels + 1) effects given `rows` alone.

        Their unit is the response's standard deviation. The last level, for no index, has none.
        """
        codes, weights = np.ascontiguousarray(self.codes[:, rows]), self.weights[rows]
        effects = np.zeros((self.responses.shape[1], self.offsets[-1]))
        if len(weights):
            weights = weights / weights.max()
            weights = weights * (sum_in_order(weights) / sum_in_order(weights * weights))
            responses = self.responses[rows]
            for index, response in enumerate(
                (clip_outliers(responses) if self.clips_outliers else responses).T
            ):
                centered = response - compute_weighted_mean(response, weights)
                centered /= abs(centered).max() or 1.0  # so that no square overflows
                centered /= np.sqrt(compute_weighted_mean(centered * centered, weights)) or 1.0
                effects[index] = fit_random_effects(codes, self.offsets, centered, weights)
        effects[:, self.offsets[1:] - 1] = 0
        effects = np.rint(effects * _DECIMALS_FACTOR) / _DECIMALS_FACTOR
        return np.split(effects, self.offsets[1:], axis=1)[: len(self.transforms)]

    def cross_fit(self, is_ordered: bool, groups: np.ndarray | None = None) -> list[np.ndarray]:
        """Return, for each of `transforms`, the (outputs, rows) features of the training rows."""
        shape = (len(self.transforms), *self.responses.shape[::-1])
        features = np.zeros(shape, np.float32)
        for fitted, held_out in _iterate_folds(len(self.weights), is_ordered, groups):
            for feature, table, codes in zip(
                features, self.fit_tables(fitted), self.codes, strict=False
            ):
                feature[:, held_out] = table[:, codes[held_out]]
        return list(features)


def fill_effect_tables(
    columns: Sequence[InputColumn], model: EffectModel
) -> tuple[InputColumn, ...]:
    """Return `columns` with the effects of all the rows of `model`, which new rows get."""
    tables = iter(model.fit_tables(slice(None)))

    def fill_table(transform: Transform) -> Transform:
        if not isinstance(transform, LevelEffects):
            return transform
        return replace(transform, tables=tuple(map(tuple, next(tables)[:, :-1].tolist())))

    return tuple(
        replace(
            column, transforms=fit_effect_quantizers(map_transforms(column.transforms, fill_table))
        )
        for column in columns
    )


def compute_training_features(
    column: InputColumn,
    values: np.ndarray,
    cross_fitted: Iterator[np.ndarray],
    groups: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Return the features of `column` as a new row would get them: without its own contribution.

    `cross_fitted` yields the outputs of each `LevelEffects` in turn. With `groups`, a row's
    contribution is that of its whole group.
    """

    def apply_transform(transform: Transform, inputs: np.ndarray) -> Iterable[np.ndarray]:
        if isinstance(transform, LevelEffects):
            return next(cross_fitted)
        outputs = transform.apply(inputs, ignore_message)
        if isinstance(transform, LevelCounts):
            excluded = 1 if groups is None else _count_rows_in_group(inputs, groups)
            counts = (np.rint(exact_math.exp(logs)) - excluded for logs in outputs)
            return [exact_math.log(np.maximum(count, 1)) for count in counts]
        return outputs

    return compose_transforms(column.transforms, values, apply_transform)


def _count_rows_in_group(levels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each row, the count of rows with both its level and its group."""
    pairs = index_groups(index_groups(groups) * len(groups) + index_groups(levels))
    return np.bincount(pairs)[pairs]


def _find_effect_inputs(
    column: InputColumn, values: np.ndarray
) -> list[tuple[LevelEffects, np.ndarray]]:
    pairs = []

    def apply_transform(transform: Transform, inputs: np.ndarray) -> Iterable[np.ndarray]:
        if isinstance(transform, LevelEffects):
            pairs.append((transform, inputs))
        return transform.apply(inputs, ignore_message)

    if not len(values) or has_level_effects(column):
        compose_transforms(column.transforms, values, apply_transform)
    return pairs


def _iterate_folds(
    row_count: int, is_ordered: bool, groups: np.ndarray | None
) -> Iterator[tuple[np.ndarray | slice, np.ndarray | slice]]:
    """Yield the rows to fit on, and the rows that take the result."""
    if is_ordered:
        ends = np.arange(_ORDERED_BLOCK_COUNT + 1) * row_count // _ORDERED_BLOCK_COUNT
        ends = np.unique(align_boundaries(ends, groups))
        yield from ((slice(start), slice(start, stop)) for start, stop in pairwise(ends))
        return
    count = min(max(_MAX_FITTED_ROWS // row_count, _MIN_FOLD_COUNT), _FOLD_COUNT)
    seed = derive_seed("level folds")
    if groups is None:
        folds = np.random.PCG64(seed).random_raw(row_count) % count
    else:
        folds = assign_group_folds(groups, count, seed)
    yield from (
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(count)
    )
