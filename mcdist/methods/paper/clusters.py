"""Steps 8.1 and 8.2: cluster the retained draws by minimum, and choose one cluster."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from mcdist.serialization import stored

MAX_CLUSTERS = 8
COST_TOLERANCE = 0.25  # a fraction of the range from the best cost to the cutoff
_SEGMENT_FRACTIONS = (0.5, 0.25, 0.75)

CostFunction = Callable[[np.ndarray, float], np.ndarray]  # (draws, limit) -> costs
AlignFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (draws, leader) -> draws


@stored("paper.neighbourhood")
@dataclass(frozen=True)
class Neighborhood:
    """The aligned draws within `radius` whose segment to `leader` costs at most `cutoff`."""

    leader: Annotated[np.ndarray, "leader"]
    cutoff: Annotated[float, "cutoff"]
    radius: Annotated[float, "radius"] = np.inf

    def compute_distances(self, draws: np.ndarray) -> np.ndarray:
        offsets = draws.astype(float) - self.leader
        return np.sqrt((offsets * offsets).sum(axis=1))

    def contains_draws(self, draws: np.ndarray, compute_costs: CostFunction) -> np.ndarray:
        """Return a membership mask for aligned `draws`, which all cost at most `cutoff`."""
        inside = self.compute_distances(draws) <= self.radius
        for fraction in _SEGMENT_FRACTIONS:
            waypoints = self.leader + np.float32(fraction) * (draws[inside] - self.leader)
            inside[inside] = compute_costs(waypoints, self.cutoff) <= self.cutoff
        return inside

    def shrink_radius(
        self,
        draws: np.ndarray,
        get_limits: Callable[[np.ndarray], np.ndarray],
        compute_costs: CostFunction,
    ) -> tuple["Neighborhood", np.ndarray]:
        """Shrink to the most `draws`, nearest first, whose mean's cost is within its limit.

        `get_limits` maps the indices of `draws`, nearest first, to a cost limit for each prefix.
        Returns the new neighborhood and the indices of the remaining draws.
        """
        distances = self.compute_distances(draws)
        order = np.argsort(distances, kind="stable")
        means = np.cumsum(draws[order], axis=0, dtype=float) / np.arange(1, len(order) + 1)[:, None]
        limits = get_limits(order)
        feasible = np.flatnonzero(compute_costs(means, float(limits.max())) <= limits)
        count = feasible[-1] + 1 if len(feasible) else 1
        if count == len(order):
            return self, order
        radius = float(distances[order[count - 1 : count + 1]].mean())
        return replace(self, radius=radius), order[:count]


@stored("paper.cluster")
@dataclass(frozen=True)
class DrawCluster:
    neighborhood: Annotated[Neighborhood, "neighbourhood"]
    size: Annotated[int, "size"]
    best_cost: Annotated[float, "best_cost"]
    average_cost: Annotated[float, "average_cost"]


def find_clusters(
    draws: np.ndarray, costs: np.ndarray, compute_costs: CostFunction, align_draws: AlignFunction
) -> list[DrawCluster]:
    """Step 8.1, on `draws` sorted by `costs`. The best unassigned draw leads each cluster."""
    clusters: list[DrawCluster] = []
    cutoff = float(costs[-1])
    while len(draws) and len(clusters) < MAX_CLUSTERS:
        region = Neighborhood(draws[0], cutoff)
        aligned = np.concatenate([draws[:1], align_draws(draws[1:], draws[0])])
        joined = np.flatnonzero(np.append(True, region.contains_draws(aligned[1:], compute_costs)))

        def compute_averages(
            order: np.ndarray, joined_costs: np.ndarray = costs[joined]
        ) -> np.ndarray:
            averages = np.cumsum(joined_costs[order]) / np.arange(1, len(order) + 1)
            return averages + 1e-7 * abs(averages)

        region, remaining = region.shrink_radius(aligned[joined], compute_averages, compute_costs)
        members = joined[remaining]
        average_cost = float(costs[members].mean())
        clusters.append(DrawCluster(region, len(members), float(costs[0]), average_cost))
        draws, costs = np.delete(draws, members, axis=0), np.delete(costs, members)
    return clusters


def choose_cluster(clusters: list[DrawCluster]) -> int:
    """Step 8.2: return the index of the largest cluster within COST_TOLERANCE of the best cost."""
    best, cutoff = clusters[0].best_cost, clusters[0].neighborhood.cutoff
    threshold = best + COST_TOLERANCE * (cutoff - best)
    return int(np.argmax([cluster.size * (cluster.best_cost <= threshold) for cluster in clusters]))
