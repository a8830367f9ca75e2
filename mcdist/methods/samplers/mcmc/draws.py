"""Networks drawn from the posterior, and the reduction of several to one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.kernel.algebra import average_in_order, sum_in_order
from mcdist.model.ensemble import Ensemble
from mcdist.model.network import Network
from mcdist.serialization import stored

MAX_COMPARED_CHAINS = 16
_MAX_PROBE_ROWS = 512


@stored("mcmc.draws")
@dataclass(frozen=True)
class Draws:
    segments: Annotated[tuple[int, ...], "legs"]  # at whose ends they were taken
    weights: Annotated[np.ndarray, "weights"]  # float32 (draws, weights), in the problem's units

    def __len__(self) -> int:
        return len(self.segments)

    def __add__(self, other: "Draws") -> "Draws":
        return Draws(self.segments + other.segments, np.vstack([self.weights, other.weights]))

    def select_draws(self, indices: Iterable[int]) -> "Draws":
        indices = list(indices)
        return Draws(tuple(self.segments[index] for index in indices), self.weights[indices])


def select_probe_rows(inputs: np.ndarray) -> np.ndarray:
    """Return the rows of `inputs` on which networks are compared with each other."""
    return inputs[:: -(-len(inputs) // _MAX_PROBE_ROWS)]


def interleave_draws(by_chain: list[Draws]) -> Draws:
    """Return all draws, each chain's latest first, so that any prefix is a balanced ensemble."""
    ages = [age for draws in by_chain for age in reversed(range(len(draws)))]
    segments = tuple(segment for draws in by_chain for segment in draws.segments)
    joined = Draws(segments, np.vstack([draws.weights for draws in by_chain]))
    return joined.select_draws(sorted(range(len(ages)), key=ages.__getitem__))


def average_draws(draws: Draws) -> Draws:
    return Draws(draws.segments[-1:], average_in_order(draws.weights)[None].astype(np.float32))


def select_typical_network(
    by_chain: list[Draws], network: Network, inputs: np.ndarray, has_classes: bool
) -> Draws:
    """Return the single network whose outputs on `inputs` are nearest to those of all draws.

    Averaging weights reduces their noise only as long as the units do not permute, so the
    candidates are the means of each chain's last 1 to 12 draws.
    """
    by_chain = by_chain[:MAX_COMPARED_CHAINS]
    target = Ensemble(interleave_draws(by_chain).weights).compute_outputs(network, inputs)
    candidates = [
        average_draws(draws.select_draws(range(len(draws) - count, len(draws))))
        for draws in by_chain
        for count in (1, 2, 3, 4, 6, 9, 12)
        if count <= len(draws)
    ]
    outputs = [Ensemble(draws.weights).compute_outputs(network, inputs) for draws in candidates]
    residuals = np.array(outputs) - target
    if network.sizes[-1] > 1 and has_classes:  # only the differences between scores matter
        residuals -= sum_in_order(residuals.T).T[..., None].astype(np.float32) / network.sizes[-1]
    distances = sum_in_order((residuals * residuals).reshape(len(candidates), -1).T)
    return candidates[int(np.argmin(np.nan_to_num(distances, nan=np.inf)))]
