"""A cascade's tree: C classes as leaves under C - 1 binary nodes."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.errors import InputError

Tree = int | tuple["Tree", "Tree"]


@dataclass(frozen=True)
class CascadeSplit:
    """The classes on each side of a node. A positive output predicts the right side."""

    left: tuple[int, ...]
    right: tuple[int, ...]

    def get_sides(self, class_count: int) -> np.ndarray:
        """Return each class's side: 0 for left, 1 for right, -1 if it does not reach the node."""
        sides = np.full(class_count, -1)
        sides[list(self.left)], sides[list(self.right)] = 0, 1
        return sides


def list_leaves(tree: Tree) -> tuple[int, ...]:
    leaves, stack = [], [tree]
    while stack:
        if isinstance(node := stack.pop(), int):
            leaves.append(node)
        else:
            stack += node
    return tuple(sorted(leaves))


def list_splits(tree: Tree) -> tuple[CascadeSplit, ...]:
    """Return the nodes of `tree` in pre-order."""
    splits, stack = [], [tree]
    while stack:
        if not isinstance(node := stack.pop(), int):
            splits.append(CascadeSplit(list_leaves(node[0]), list_leaves(node[1])))
            stack += reversed(node)
    return tuple(splits)


def parse_tree(text: str, labels: Sequence[Any]) -> Tree:
    """Parse `text`, nested pairs of `labels` such as `((cat, dog), "fish, raw")`."""
    indices = {str(label).casefold(): index for index, label in enumerate(labels)}
    indices |= {str(label): index for index, label in enumerate(labels)}  # AA and aa may differ
    groups: list[list[Tree]] = [[]]
    for token in re.findall(r'"(?:[^"]|"")*"|[()]|[^(),\s](?:[^(),]*[^(),\s])?', text):
        if token == "(":
            groups.append([])
        elif token == ")":
            if len(groups) == 1 or len(groups[-1]) != 2:
                raise InputError(
                    "each pair of brackets in --cascade must hold exactly two branches"
                )
            left, right = groups.pop()
            groups[-1].append((left, right))
        else:
            label = next(csv.reader([token]))[0]
            if (index := indices.get(label, indices.get(label.casefold()))) is None:
                raise InputError(
                    f"--cascade is balanced, chain or a tree such as ((a,b),c), "
                    f"and there is no class {label!r}"
                )
            groups[-1].append(index)
    if len(groups) != 1 or len(groups[0]) != 1:
        raise InputError("the tree in --cascade must be one pair of brackets, such as ((a,b),c)")
    leaves = list_leaves(groups[0][0])
    for index, label in enumerate(labels):
        if leaves.count(index) != 1:
            raise InputError(
                f"--cascade must name class {label!r} once, not {leaves.count(index)} times"
            )
    return groups[0][0]
