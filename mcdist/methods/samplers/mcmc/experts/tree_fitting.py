"""Builds a random, roughly balanced tree whose splits tend to separate the targets."""

import numpy as np

from mcdist.kernel.algebra import sum_in_order
from mcdist.model.examples import Examples
from mcdist.model.experts import ExpertTree

_SAMPLE_ROWS = 512  # of a node, on which its split is chosen
_MIN_QUANTILE, _MAX_QUANTILE = 0.3, 0.7
_MIN_SIDE_FRACTION = 0.1
_MIN_CANDIDATES, _CANDIDATE_FRACTION = 2, 1 / 3


def build_tree(
    examples: Examples,
    rows: np.ndarray,
    class_count: int,
    features: np.ndarray,
    leaf_rows: int,
    seed: tuple[int, ...],
) -> ExpertTree | None:
    """Return a tree with about `leaf_rows` of `rows` in each leaf, or None if none can split.

    Each split is the best of a random third of `features`, each at a random central quantile.
    """
    generator = np.random.PCG64(list(seed))
    # Further rows would exceed the sample of even the smallest node that is split.
    stride = max(1, 3 * leaf_rows // (2 * _SAMPLE_ROWS))
    rows, leaf_rows = rows[::stride], leaf_rows // stride
    split_features, thresholds = [], []
    children: list[list[int]] = []
    leaf_count = 0

    def add_node(rows: np.ndarray) -> int:
        nonlocal leaf_count
        split = None
        if 2 * len(rows) > 3 * leaf_rows:
            sample = examples.take_rows(rows[:: -(-len(rows) // _SAMPLE_ROWS)])
            split = _choose_split(sample, class_count, features, generator)
        if split is None:
            leaf_count += 1
            return -leaf_count
        index, is_right = len(children), examples.inputs[rows, split[0]] > split[1]
        split_features.append(split[0])
        thresholds.append(split[1])
        children.append([0, 0])
        children[index] = [add_node(rows[~is_right]), add_node(rows[is_right])]
        return index

    if add_node(rows) < 0:
        return None
    return ExpertTree(
        np.array(split_features), np.array(thresholds, np.float32), np.array(children)
    )


def _choose_split(
    sample: Examples, class_count: int, features: np.ndarray, generator: np.random.PCG64
) -> tuple[int, np.float32] | None:
    row_count, draws = len(sample), generator.random_raw((2, len(features))) / 2.0**64
    inputs = sample.inputs[:, features]
    ranks = (_MIN_QUANTILE + (_MAX_QUANTILE - _MIN_QUANTILE) * draws[0]) * row_count
    ascending = np.sort(inputs, axis=0)
    thresholds = ascending[ranks.astype(int), np.arange(len(features))]
    # At the largest value, as for an indicator that is mostly 1, the split goes just below it.
    below = np.where(ascending < thresholds, ascending, ascending[0]).max(axis=0)
    thresholds = np.where(thresholds == ascending[-1], below, thresholds)
    is_right = inputs > thresholds
    counts = is_right.sum(axis=0)
    is_balanced = np.minimum(counts, row_count - counts) > _MIN_SIDE_FRACTION * row_count
    order = np.argsort(draws[1], kind="stable")
    candidates = order[is_balanced[order]]
    if not len(candidates):
        return None
    candidates = candidates[: max(_MIN_CANDIDATES, int(_CANDIDATE_FRACTION * len(candidates)))]
    best = max(candidates, key=lambda index: _compute_gain(sample, class_count, is_right[:, index]))
    return int(features[best]), thresholds[best]


def _compute_gain(sample: Examples, class_count: int, is_right: np.ndarray) -> float:
    """Return the fall in the squared error of the first target, or of the class indicators."""
    gain, targets = 0.0, sample.targets[:, 0]
    for side in (targets[is_right], targets[~is_right]):
        if class_count:
            gain += int(np.square(np.bincount(side.astype(int))).sum()) / len(side)
        else:
            total = float(sum_in_order(side - targets[0]))
            gain += total * total / len(side)
    return gain
