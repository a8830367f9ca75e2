"""Selection of a cascade's tree (Garimella 2024) by fitting linear nodes to the data."""

from collections.abc import Iterator

import numpy as np

from mcdist.kernel.algebra import compute_cross_product
from mcdist.methods.linear import append_bias, compute_moments, solve_least_squares
from mcdist.model.examples import Examples
from mcdist.model.tree import Tree

TREE_SHAPES = ("balanced", "chain")
_MAX_ROWS_PER_CLASS = 500
_MAX_SPLIT_STARTS = 8  # initial splits tried for a balanced node
_RIDGE = 1e-3


def choose_tree(examples: Examples, class_count: int, shape: str) -> Tree:
    """Build a tree of `shape` top down; each split minimizes a linear unit's squared error."""
    labels = examples.targets[:, 0].astype(int)
    rows = [np.flatnonzero(labels == label)[:_MAX_ROWS_PER_CLASS] for label in range(class_count)]
    inputs = [examples.inputs[indices] for indices in rows]
    means = np.array([append_bias(block).mean(axis=0) for block in inputs])

    def compute_explained(group: list[int]) -> np.ndarray:
        """Return A, where a linear unit explains t'At of targets t, one per class of `group`."""
        row_weights = np.concatenate([np.full(len(rows[k]), 1 / len(rows[k])) for k in group])
        stacked = np.concatenate([inputs[k] for k in group])
        gram, _ = compute_moments(stacked, np.zeros((len(stacked), 0)), row_weights)
        centroids = means[group].T
        return compute_cross_product(centroids, solve_least_squares(gram, centroids, _RIDGE))

    def bisect_classes(group: list[int]) -> Tree:
        if len(group) <= 2:
            return group[0] if len(group) == 1 else (group[0], group[1])
        explained = compute_explained(group)
        bisections = _generate_bisections(explained)
        signs = max(bisections, key=lambda t: (t[:, None] * explained * t).sum())
        sides = [
            [k for k, sign in zip(group, signs, strict=True) if (sign > 0) == side]
            for side in (False, True)
        ]
        left, right = sorted(sides)
        return bisect_classes(left), bisect_classes(right)

    if shape == "balanced":
        return bisect_classes(list(range(class_count)))
    order: list[int] = []
    remaining = list(range(class_count))
    while len(remaining) > 1:  # the most separable class is split off first
        ranking = np.argsort(-compute_explained(remaining).diagonal(), kind="stable")
        split_off = [remaining[index] for index in ranking[: 1 + len(remaining) // 32]]
        order, remaining = order + split_off, [k for k in remaining if k not in split_off]
    tree: Tree = remaining[0]
    for label in reversed(order):
        tree = (label, tree)
    return tree


def _generate_bisections(explained: np.ndarray) -> Iterator[np.ndarray]:
    """Yield balanced splits as centered ±1 targets t, with t' `explained` t locally maximal."""
    count, diagonal = len(explained), explained.diagonal()
    distances = diagonal + diagonal[:, None] - 2 * explained
    for anchor in range(min(count, _MAX_SPLIT_STARTS)):
        order = np.argsort(-explained[anchor], kind="stable")
        inside, outside = np.sort(order[: count // 2]), np.sort(order[count // 2 :])
        signs = np.full(count, -1.0)
        signs[inside] = 1
        residual = (explained * (signs - signs.mean())).sum(axis=1)
        cross_distances = distances[np.ix_(inside, outside)]  # a swap changes one row and column
        for _ in range(count):
            improvement = cross_distances + residual[outside]
            row = (improvement.max(axis=1) - residual[inside]).argmax()
            column = improvement[row].argmax()
            leaving, joining = inside[row], outside[column]
            if improvement[row, column] - residual[leaving] <= 1e-9:
                break
            signs[leaving], signs[joining] = -1, 1
            inside[row], outside[column] = joining, leaving
            cross_distances[row], cross_distances[:, column] = (
                distances[joining, outside],
                distances[inside, leaving],
            )
            residual += 2 * (explained[:, joining] - explained[:, leaving])
        yield signs - signs.mean()
