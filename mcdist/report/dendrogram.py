"""Lays out a cascade's tree, with the root on the left and the classes on the right."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcdist.model.tree import CascadeSplit

MAX_LEAVES = 64  # above this, only the table of nodes is shown
_ROW_HEIGHT, _ROOT_X, _LEAF_X = 34, 40, 700

Point = tuple[float, float]


@dataclass(frozen=True)
class Dendrogram:
    nodes: list[Point]
    leaves: list[tuple[int, Point]]  # by class
    branches: str  # SVG path data
    height: int


def build_dendrogram(splits: Sequence[CascadeSplit]) -> Dendrogram | None:
    if not 0 < len(splits) < MAX_LEAVES:
        return None
    # Nodes are listed parents first, so one pass down orders the leaves.
    root = tuple(sorted(splits[0].left + splits[0].right))
    depths, rows = {root: 0}, {root: 0}
    parents = [tuple(sorted(split.left + split.right)) for split in splits]
    for parent, split in zip(parents, splits, strict=True):
        depths[split.left] = depths[split.right] = depths[parent] + 1
        rows[split.left], rows[split.right] = rows[parent], rows[parent] + len(split.left)
    points: dict[tuple[int, ...], Point] = {
        (leaf,): (_LEAF_X, _ROW_HEIGHT * (rows[leaf,] + 0.5)) for leaf in root
    }
    stride, branches = (_LEAF_X - _ROOT_X) / max(depths.values()), ""
    for parent, split in zip(reversed(parents), reversed(splits), strict=True):
        (upper_x, upper_y), (lower_x, lower_y) = points[split.left], points[split.right]
        x = round(_ROOT_X + stride * depths[parent], 1)
        points[parent] = x, round((upper_y + lower_y) / 2, 1)
        branches += f"M{upper_x:g} {upper_y:g}H{x:g}V{lower_y:g}H{lower_x:g}"
    leaves = [(leaf, points[leaf,]) for leaf in root]
    nodes = [points[parent] for parent in parents]
    return Dendrogram(nodes, leaves, branches, _ROW_HEIGHT * len(root))
