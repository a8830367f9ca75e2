"""The specification of a compiled scorer: layer sizes, an activation and a cost head."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from mcdist.kernel.lanes import Lanes


@dataclass(frozen=True)
class CostInputs:
    """The inputs of a cost for one row. Each lane holds another row or another candidate."""

    outputs: list[Lanes]
    targets: list[Lanes]
    weight: Lanes
    constant: Callable[[int], Lanes]
    limit: Lanes  # a candidate above this cost is rejected; only for heads with `values`


@dataclass(frozen=True)
class CostHead:
    """Maps the network's outputs to running sums, stored values, or both."""

    columns: int = 0  # number of target columns
    sums: int = 0
    terms: Callable[[CostInputs], list[Lanes]] | None = None
    combine: Callable[[Lanes, Lanes], Lanes] = operator.add
    # Maps the partial sums and the constants to a lower bound on the final cost.
    bound: Callable[[list[Lanes], Callable[[int], Lanes]], Lanes] | None = None
    value_count: int = 0
    values: Callable[[CostInputs], list[Lanes]] | None = None


@dataclass(frozen=True)
class KernelSpec:
    name: str  # uniquely identifies the other fields
    sizes: tuple[int, ...]
    activation: Callable[[Lanes], Lanes] | None  # None: call the context's `activation`
    head: CostHead
    is_piecewise_linear: bool  # if so, the activation takes one or two instructions
    may_overflow: bool  # if so, a non-finite output makes the cost NaN

    @property
    def weight_count(self) -> int:
        return count_weights(self.sizes)


def count_weights(sizes: tuple[int, ...]) -> int:
    return sum((inputs + 1) * units for inputs, units in pairwise(sizes))
