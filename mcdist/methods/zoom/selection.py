"""Zoom's model selection: one rule for early stopping, chains, the last stage and the polish."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from mcdist.methods.problem import Problem, RowSubset
from mcdist.methods.zoom.tuning import ZoomTuning
from mcdist.serialization import stored


class Penalty(NamedTuple):
    """An L2 penalty: cost c becomes c (1 + relative s) + absolute s, for a sum of squares s."""

    relative: float = 0.0
    absolute: float = 0.0

    def penalize_cost(self, cost: float, point: np.ndarray, problem: Problem) -> float:
        """Penalize `cost` at `point`, which is in `problem.coordinates` and so has no units."""
        if not (self.relative or self.absolute):
            return float(cost)
        squares = float((point * point * problem.penalty_mask).sum(dtype=float))
        return float(cost * (1 + self.relative * squares) + self.absolute * squares)


def compute_penalty(problem: Problem, strength: float, tuning: ZoomTuning) -> Penalty:
    """Return a Gaussian prior on the weights, proportional to `strength` / effective rows.

    It also decreases on very few rows, which are more often a truth table than a sample. A cost in
    the targets' units has no fixed scale, so its penalty is relative, and zero at an exact fit.
    """
    rows = problem.effective_row_count
    factor = strength * rows / (rows * rows + tuning.penalty_fade_rows * tuning.penalty_fade_rows)
    if not problem.smooth_cost:
        return Penalty()
    if problem.smooth_cost.has_units:
        return Penalty(relative=tuning.relative_penalty * factor)
    return Penalty(absolute=tuning.absolute_penalty * factor)


@stored("zoom.candidate")
@dataclass(frozen=True)
class Candidate:
    # The selection cost, then the surrogate loss, which breaks ties.
    rank: Annotated[tuple[float, float], "rank"]
    chain: Annotated[int, "chain"]  # -1 for weights that the user gave
    weights: Annotated[np.ndarray, "weights"]
    std: Annotated[np.ndarray, "spread"]  # of the chain's draws in that generation
    train_cost: Annotated[float, "train_cost"]


def select_leaders(candidates: Iterable[Candidate | None], count: int) -> tuple[Candidate, ...]:
    """Return the best `count` of `candidates`, at most one per chain."""
    by_chain: dict[int, Candidate] = {}
    for candidate in sorted(
        filter(None, candidates), key=lambda candidate: (candidate.rank, candidate.chain)
    ):
        by_chain.setdefault(candidate.chain, candidate)
    return tuple(by_chain.values())[:count]


@dataclass(frozen=True)
class ModelSelector:
    """Ranks models on validation rows if any, else on training rows; smooth costs get `penalty`."""

    problem: Problem
    penalty: Penalty = Penalty()
    max_train_cost: float = np.inf  # models with a higher training cost are rejected

    @property
    def subset(self) -> RowSubset:
        return "selection" if self.problem.has_validation else "train"

    def select_best(
        self, best: Candidate | None, proposals: np.ndarray, chain: int, std: np.ndarray
    ) -> Candidate | None:
        """Return the best of `best` and the weight vectors `proposals`; ties go to the earliest."""
        problem, limit = self.problem, best.rank[0] if best else np.inf
        costs = problem.get_scorer(self.subset).compute_costs(proposals, limit)
        for weights, cost in zip(proposals, costs.tolist(), strict=True):
            if cost == np.inf or (best and cost > best.rank[0]):
                continue
            rank = self._compute_rank(weights, cost)
            if best is None or rank < best.rank:
                train_cost = np.nan if problem.has_validation else cost
                candidate = Candidate(rank, chain, weights.astype("f4"), std.copy(), train_cost)
                is_limited = self.max_train_cost < np.inf
                best = (self.fill_train_cost(candidate) or best) if is_limited else candidate
        return best

    def fill_train_cost(self, candidate: Candidate | None) -> Candidate | None:
        """Return `candidate` with its training cost, or None if that exceeds the maximum."""
        if candidate and np.isnan(candidate.train_cost):
            cost = float(self.problem.compute_costs(candidate.weights[None])[0])
            candidate = replace(candidate, train_cost=cost)
        return candidate if candidate and candidate.train_cost <= self.max_train_cost else None

    def evaluate_weights(self, weights: np.ndarray, origin: Candidate) -> Candidate | None:
        """Return a candidate with `weights`, and with the chain and std of `origin`."""
        return self.fill_train_cost(self.select_best(None, weights[None], origin.chain, origin.std))

    def _compute_rank(self, weights: np.ndarray, cost: float) -> tuple[float, float]:
        problem, point = self.problem, self.problem.coordinates.to_points(weights)
        if not problem.has_surrogate:
            penalized = self.penalty.penalize_cost(cost, point, problem)
            return penalized, penalized
        scorer = problem.get_scorer(self.subset, surrogate=True)
        return cost, self.penalty.penalize_cost(
            scorer.compute_costs(weights[None])[0], point, problem
        )


def create_selector(
    problem: Problem, tuning: ZoomTuning, is_penalized: bool, start: np.ndarray | None
) -> ModelSelector:
    """Return a selector that rejects models with a higher training cost than `start`."""
    # A small validation set is noisy, so a weaker penalty also applies to its costs.
    strength = tuning.validation_penalty if problem.has_validation else 1.0
    penalty = compute_penalty(problem, strength if is_penalized else 0.0, tuning)
    max_train_cost = np.inf if start is None else float(problem.compute_costs(start[None])[0])
    return ModelSelector(problem, penalty, max_train_cost)
