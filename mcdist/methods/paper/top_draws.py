"""Step 7: draws in order of (cost, index), which makes merging associative and commutative."""

from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np

from mcdist.serialization import stored


@stored("paper.best")
@dataclass(frozen=True)
class TopDraws:
    """The first `capacity` draws, by cost or else by index alone."""

    capacity: Annotated[int, "capacity"]
    by_cost: Annotated[bool, "by_cost"] = True
    indices: Annotated[np.ndarray, "indices"] = field(default_factory=lambda: np.zeros(0, np.int64))
    costs: Annotated[np.ndarray, "costs"] = field(default_factory=lambda: np.zeros(0))

    @property
    def is_full(self) -> bool:
        return len(self.indices) >= self.capacity

    def add_draws(self, indices: np.ndarray, costs: np.ndarray) -> Self:
        if not len(indices):
            return self
        indices, costs = np.append(self.indices, indices), np.append(self.costs, costs)
        order = np.lexsort((indices, costs) if self.by_cost else (indices,))[: self.capacity]
        return type(self)(self.capacity, self.by_cost, indices[order], costs[order])

    def merge_result(self, other: "TopDraws") -> Self:
        return self.add_draws(other.indices, other.costs)

    def get_cost_limit(self, index: int) -> float:
        """Return the highest cost with which a draw at `index` or later could still be added."""
        if not self.is_full:
            return np.inf
        loses_ties = index > self.indices[-1]
        return float(np.nextafter(self.costs[-1], -np.inf) if loses_ties else self.costs[-1])
