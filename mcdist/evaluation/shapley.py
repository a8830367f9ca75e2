"""Shapley values by sampled permutations (Štrumbelj and Kononenko 2014).

The value of a set of columns is the mean output when those columns come from the explained row and
the others from a background row. Each background row gets one permutation of the columns and its
reverse, which is exact for interactions of two columns (Mitchell et al. 2022).
"""

from collections.abc import Callable, Sequence
from itertools import cycle

import numpy as np

# Maps (rows, features) float32 inputs to (rows, outputs) float64.
OutputFunction = Callable[[np.ndarray], np.ndarray]

_MAX_BATCH_ELEMENTS = 2**21  # of the inputs of one call of the model
_MAX_CACHED_ELEMENTS = 2**23


class ShapleySampler:
    """Uses the same permutations for every row, so that no row's values depend on another row."""

    def __init__(
        self,
        submodels: Sequence[OutputFunction],
        background: np.ndarray,
        feature_columns: np.ndarray,
        seed: int,
    ) -> None:
        """The `background` rows are divided among `submodels`, whose mean is about the model.

        `feature_columns` holds the column index of each feature.
        """
        column_count = int(feature_columns.max()) + 1
        self._feature_columns, self._background = feature_columns, np.repeat(background, 2, axis=0)
        self._ranks = _draw_paired_ranks(len(background), column_count, seed)
        path_elements = column_count * len(feature_columns)
        size = min(len(self._ranks) // len(submodels), _MAX_BATCH_ELEMENTS // path_elements + 1)
        batches = [slice(start, start + size) for start in range(0, len(self._ranks), size)]
        self._batches = list(zip(batches, cycle(submodels)))
        self._background_outputs = np.vstack(
            [compute_outputs(self._background[batch]) for batch, compute_outputs in self._batches]
        )
        is_cached = len(self._ranks) * path_elements <= _MAX_CACHED_ELEMENTS
        self._masks = {batch.start: self._build_masks(batch) for batch in batches if is_cached}

    def compute_contributions(self, inputs: np.ndarray, index: int, total: float) -> np.ndarray:
        """Return each column's contribution to output `index` for the (features,) `inputs`.

        They add up to `total`: the submodels' small error is divided in proportion to magnitude.
        """
        column_count = self._ranks.shape[1]
        paths = np.empty((len(self._ranks), column_count + 1))
        paths[:, 0] = self._background_outputs[:, index]
        for batch, compute_outputs in self._batches:
            is_revealed, hidden = self._masks.get(batch.start) or self._build_masks(batch)
            mixed = is_revealed * inputs[:, None]  # several times faster than np.where
            mixed += hidden
            paths[batch, 1:] = compute_outputs(mixed.T)[:, index].reshape(-1, column_count)
        contributions = np.take_along_axis(np.diff(paths), self._ranks, axis=1).mean(axis=0)
        magnitudes = np.abs(contributions) if contributions.any() else np.ones(column_count)
        return contributions + (total - contributions.sum()) * (magnitudes / magnitudes.sum())

    def _build_masks(self, batch: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return where the explained row's features go, and the background's features elsewhere.

        Both are float32 (features, permutations * steps), the layout that the kernel reads fastest.
        """
        steps = np.arange(self._ranks.shape[1])
        is_revealed = self._ranks[batch].T[self._feature_columns, :, None] <= steps
        hidden = np.where(is_revealed, np.float32(0), self._background[batch].T[:, :, None])
        shape = (len(self._feature_columns), -1)
        return is_revealed.astype(np.float32, "C").reshape(shape), hidden.copy("C").reshape(shape)


def _draw_paired_ranks(pair_count: int, column_count: int, seed: int) -> np.ndarray:
    """Return each column's rank in each permutation, shape (2 * `pair_count`, `column_count`).

    Successive pairs rotate one permutation, so that a column takes every rank equally often.
    """
    generator, shifts = np.random.default_rng(seed), np.arange(column_count)[:, None]
    squares = [
        (generator.permutation(column_count) + shifts[:pair_count]) % column_count
        for _ in range(0, pair_count, column_count)
    ]
    ranks = np.vstack(squares)[:pair_count]
    return np.stack([ranks, column_count - 1 - ranks], axis=1).reshape(-1, column_count)
