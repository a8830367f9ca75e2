"""The background of Shapley values: a few synthetic rows that represent a table to a model.

A pickled model carries its background, so each row takes its columns from four neighbouring
rows of the table. Of many such candidates, kernel herding (Chen, Welling and Smola 2010) selects
those whose mean outputs match the table's, also with some columns replaced. Matrix products are
of small integers, so they are exact in any order.
"""

from collections.abc import Sequence

import numpy as np

from mcdist.evaluation.shapley import OutputFunction

_MAX_SAMPLE_ROWS = 4096
_MAX_CANDIDATES = 2048
_MAX_PROBES = 128
_MAX_PROBE_ELEMENTS = 2**26  # of all the inputs that the probes evaluate
_GROUP_SIZE = 4  # of the rows that exchange columns
_BASELINE_WEIGHT = 4  # of the unchanged rows' outputs, relative to a probe's
_EXCHANGE_PASSES = 2


def select_background(
    submodels: Sequence[OutputFunction],
    inputs: np.ndarray,
    weights: np.ndarray,
    feature_columns: np.ndarray,
    row_count: int,
    seed: int,
) -> np.ndarray:
    """Return (`row_count`, features) rows that represent `inputs` with the row `weights`.

    `submodels` and `feature_columns` are as for `ShapleySampler`.
    """
    generator = np.random.default_rng(seed)
    if len(inputs) > _MAX_SAMPLE_ROWS:
        inputs = inputs[_sample_rows(weights, _MAX_SAMPLE_ROWS, generator)]
        weights = np.ones(len(inputs))
    count = min(8 * row_count, _MAX_CANDIDATES)
    sample = inputs[np.unique(_sample_rows(weights, count, generator))]
    candidates = _swap_columns(sample, count * 3 // 4, feature_columns, generator)
    rows = np.asfortranarray(np.vstack([candidates, inputs]))
    fractions = (weights / weights.sum())[:, None]

    def compute_deviations(outputs: np.ndarray) -> np.ndarray:
        outputs = np.nan_to_num(outputs, posinf=0, neginf=0)
        deviations = outputs - (outputs[len(candidates) :] * fractions).sum(axis=0)
        # Matching the mean alone would favour rows near it, so the mean distance is matched too.
        distances = np.abs(deviations)
        distances -= (distances[len(candidates) :] * fractions).sum(axis=0)
        return np.hstack([deviations, distances / 2])[: len(candidates)]

    outputs = sum(compute_outputs(rows) for compute_outputs in submodels) / len(submodels)
    deviations = [_BASELINE_WEIGHT * compute_deviations(np.asarray(outputs))]
    probe_count = min(_MAX_PROBES, _MAX_PROBE_ELEMENTS // rows.size + 1)
    for index, probe in enumerate(inputs[_sample_rows(weights, probe_count, generator)]):
        is_replaced = generator.random(feature_columns.max() + 1) * probe_count < index + 0.5
        mixed, features = rows.copy("F"), is_replaced[feature_columns]
        mixed[:, features] = probe[features]
        outputs = submodels[index % len(submodels)](mixed)
        deviations.append(compute_deviations(outputs[:, [index % outputs.shape[1]]]))
    return candidates[_select_balanced_rows(_quantize(np.hstack(deviations)), row_count)]


def _sample_rows(weights: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Return a systematic sample of `count` row indexes, in proportion to `weights`."""
    order = generator.permutation(len(weights))
    ends = np.cumsum(weights[order])
    return order[np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])]


def _quantize(values: np.ndarray) -> np.ndarray:
    return np.rint(values / (np.abs(values).max() or 1) * 2**14)


def _group_neighbours(inputs: np.ndarray) -> np.ndarray:
    """Return disjoint groups of nearby rows of `inputs`, as indexes of shape (groups, size)."""
    points = _quantize(inputs.astype(float) - np.median(inputs, axis=0))
    products, size = points @ points.T, min(_GROUP_SIZE, len(inputs))
    norms = products.diagonal().copy()  # infinite for a row that is in a group
    groups = np.empty((len(inputs) // size, size), int)
    anchors = iter(np.argsort(-norms, kind="stable"))  # remote rows have the fewest neighbours
    for group in groups:
        distances = norms - 2 * products[next(row for row in anchors if norms[row] < np.inf)]
        for index in range(size):  # unlike a partition, argmin breaks ties alike everywhere
            group[index] = nearest = distances.argmin()
            distances[nearest] = norms[nearest] = np.inf
    return groups


def _swap_columns(
    inputs: np.ndarray, count: int, feature_columns: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Return about `count` rows: those of `inputs`, with columns swapped among neighbours."""
    groups = _group_neighbours(inputs)
    groups, size = np.tile(groups, (-(-count // groups.size), 1)), groups.shape[1]
    shifts = np.tile(np.arange(feature_columns.max() + 1), (len(groups), 1))
    shifts = generator.permuted(shifts, axis=1)[:, None] + np.arange(size)[:, None]
    sources = np.take_along_axis(groups[:, :, None], shifts % size, axis=1)
    sources = sources.reshape(groups.size, -1)[:, feature_columns]
    return inputs[sources, np.arange(len(feature_columns))]


def _select_balanced_rows(deviations: np.ndarray, count: int) -> list[int]:
    """Return `count` indexes of distinct rows of `deviations` whose sum is near 0."""
    products = deviations @ deviations.T
    increases = products.diagonal().copy()  # in the sum's squared norm, if a row is added
    penalties = np.zeros(len(products))
    selected: list[int] = []
    for _ in range(count * (1 + _EXCHANGE_PASSES)):
        if len(selected) == count:
            removed = selected.pop(0)
            increases -= 2 * products[removed]
            penalties[removed] = 0
        selected.append(added := int((increases + penalties).argmin()))
        increases += 2 * products[added]
        penalties[added] = np.inf
    return selected
