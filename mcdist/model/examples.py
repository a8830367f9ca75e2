"""The paper's data set D (step 0): encoded inputs with their targets."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Examples:
    inputs: np.ndarray  # (rows, features) float32, encoded and finite
    targets: np.ndarray  # (rows, targets) float64: class indices, or values in the table's units
    weights: np.ndarray  # (rows,) float64, positive
    cost_values: np.ndarray | None = None  # (rows, columns that the cost reads) float64
    groups: np.ndarray | None = None  # (rows,) int64: rows with equal codes are held out together

    def __len__(self) -> int:
        return len(self.weights)

    def take_rows(self, rows: np.ndarray | slice) -> Self:
        cost_values = None if self.cost_values is None else self.cost_values[rows]
        groups = None if self.groups is None else self.groups[rows]
        return type(self)(
            self.inputs[rows], self.targets[rows], self.weights[rows], cost_values, groups
        )

    def select_node_rows(self, sides: np.ndarray) -> Self:
        """Return the rows that reach a cascade's node, with each class's `sides` as targets."""
        targets = sides[self.targets.astype(int)].astype(float)
        return replace(self, targets=targets).take_rows(targets[:, 0] >= 0)


def concatenate_examples(subsets: list[Examples]) -> Examples:
    fields = zip(*(vars(subset).values() for subset in subsets), strict=True)
    return Examples(*[None if arrays[0] is None else np.concatenate(arrays) for arrays in fields])  # type: ignore[arg-type]
