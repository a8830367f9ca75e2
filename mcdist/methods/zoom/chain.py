"""One zoom chain: generations in a box that follows the best draws, until progress stalls."""

import math
import time
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from mcdist.kernel import zoom as kernel
from mcdist.kernel.algebra import pad_size
from mcdist.kernel.context import BLOCK_ROWS
from mcdist.kernel.zoom import BEST, CENTER, HIGH, LOW, MAX_STD, MIN_STD, PENALTY_MASK, SQRT_3, STD
from mcdist.methods.paper.draw_task import MAX_INVALID_DRAWS, create_nonfinite_error
from mcdist.methods.protocol import EvaluationCounts
from mcdist.methods.zoom.chain_config import ZoomChainConfig
from mcdist.methods.zoom.selection import Candidate, ModelSelector, Penalty
from mcdist.methods.zoom.tuning import ZoomTuning
from mcdist.serialization import stored


@stored("zoom.chain")
@dataclass(frozen=True)
class ZoomChain:
    """A chain's complete state. Its final result does not depend on where it is paused."""

    number: Annotated[int, "number"]
    frame: Annotated[np.ndarray, "frame"]  # in `Problem.coordinates`; see `kernel.zoom`
    rotation: Annotated[np.ndarray, "rotation"]
    uses_surrogate: Annotated[bool, "guiding"]
    subsample_size: Annotated[int, "window"]
    best: Annotated[Candidate | None, "best"] = None
    draw_count: Annotated[int, "index"] = 0  # also the index of the next draw
    row_offset: Annotated[int, "row"] = 0
    invalid_count: Annotated[int, "invalid"] = 0
    # Draws, each weighted by the fraction of rows that it was scored on.
    work: Annotated[float, "work"] = 0.0
    min_cost: Annotated[float, "record"] = np.inf  # in the current phase
    last_improvement: Annotated[int, "progress_at"] = 0  # a generation index
    is_finished: Annotated[bool, "finished"] = False


class ZoomRunner:
    """Runs one chain, and checks its progress every few generations."""

    def __init__(
        self,
        selector: ModelSelector,
        config: ZoomChainConfig,
        tuning: ZoomTuning,
        seed: int,
        stream: int,
        log_samples: bool,
    ) -> None:
        self.selector, self.problem = selector, selector.problem
        self.config, self.style, self.tuning = config, config.style, tuning
        self.stream, self.log_samples = stream, log_samples
        self.coordinates, self.size = self.problem.coordinates, len(self.problem.box.low)
        self.kernel = kernel.GenerationKernel(
            seed,
            stream,
            self.style.population_size,
            config.parent_count,
            config.rates,
            ~self.coordinates.box.is_fixed,
            self.coordinates.bias_limits,
        )

    def create_chain(self, number: int, initial_weights: np.ndarray | None) -> ZoomChain:
        box, width = self.coordinates.box, pad_size(self.size)
        center, half_width = self.problem.get_initial_region()
        if initial_weights is not None:
            center = self.coordinates.to_points(initial_weights)
        padded = np.zeros((kernel.FRAME_ROWS, width), np.float32)
        padded[STD] = 1
        frame = padded[:, : self.size]
        frame[CENTER] = self.coordinates.project_points(center[None])[0]
        frame[LOW], frame[HIGH], frame[PENALTY_MASK] = box.low, box.high, self.problem.penalty_mask
        frame[MAX_STD] = np.maximum(box.half_width / SQRT_3, MIN_STD)
        frame[STD] = np.maximum(half_width / SQRT_3 * self.config.width, MIN_STD)
        identity = np.eye(width if self.config.rates.rank_mu_rate else 0, dtype=np.float32)
        drops_penalty = self.config.penalty != Penalty() and not self.style.keeps_penalty
        uses_surrogate = self.style.uses_surrogate and (self.problem.has_surrogate or drops_penalty)
        subsample_size = self._get_subsample_size(0, uses_surrogate)
        return ZoomChain(number, padded, np.array([identity] * 2), uses_surrogate, subsample_size)

    def advance_chain(
        self, chain: ZoomChain, deadline: float
    ) -> tuple[ZoomChain, EvaluationCounts]:
        """Run `chain` until it finishes, or until the first check after `deadline`."""
        chain = replace(chain, frame=chain.frame.copy(), rotation=chain.rotation.copy())
        initial, log = chain, []
        while not chain.is_finished:
            first_index = chain.draw_count
            chain, costs = self._run_to_next_check(chain)
            log += [(self.stream, first_index, costs.ravel())] if self.log_samples else []
            if time.perf_counter() >= deadline:
                break
        samples = chain.draw_count - initial.draw_count
        counts = EvaluationCounts(samples, chain.invalid_count - initial.invalid_count, tuple(log))
        return replace(chain, best=self.selector.fill_train_cost(chain.best)), counts

    def _run_to_next_check(self, chain: ZoomChain) -> tuple[ZoomChain, np.ndarray]:
        problem, population_size = self.problem, self.style.population_size
        generations = self._get_check_interval(chain.subsample_size)
        keeps_penalty = self.style.keeps_penalty and not problem.has_surrogate
        penalty = self.config.penalty if chain.uses_surrogate or keeps_penalty else Penalty()
        scorer = problem.get_scorer("standardized", chain.uses_surrogate)
        log = np.zeros((generations, population_size if self.log_samples else 0))
        result = self.kernel.run_generations(
            scorer,
            chain.frame,
            chain.rotation,
            log,
            draw_index=chain.draw_count,
            row_offset=chain.row_offset,
            subsample_size=chain.subsample_size,
            penalty=penalty,
        )
        frame, cost = chain.frame[:, : self.size], result.parent_cost
        points = frame[[CENTER, BEST] if result.best_cost < np.inf else [CENTER]]
        # Costs on different subsamples are not comparable, so score the center on fixed rows.
        if chain.subsample_size < problem.row_count:
            row_count = min(problem.row_count, self.tuning.check_subsamples * chain.subsample_size)
            points = points[:1]
            cost = scorer.compute_costs(points, rows=row_count)[0]
            cost = penalty.penalize_cost(cost, points[0], problem)
        weights = self.coordinates.to_weights(points)
        std, draw_count = self.coordinates.to_weight_std(frame[STD]), generations * population_size
        chain = replace(
            chain,
            best=self.selector.select_best(chain.best, weights, chain.number, std),
            draw_count=chain.draw_count + draw_count,
            row_offset=result.row_offset,
            invalid_count=chain.invalid_count + result.invalid_count,
            work=chain.work + draw_count * chain.subsample_size / problem.row_count,
        )
        # Fail only once the box has grown to the bounds without finding a finite cost.
        if (
            result.invalid_count == draw_count
            and (chain.frame[STD] >= chain.frame[MAX_STD]).all()
            and chain.invalid_count >= min(MAX_INVALID_DRAWS, 20 * population_size)
        ):
            raise create_nonfinite_error(draw_count)
        return self._check_progress(chain, cost), log

    def _get_check_interval(self, subsample_size: int) -> int:
        """Return enough generations to amortize a check's Python overhead and full data pass."""
        tuning, scored_rows = self.tuning, self.style.population_size * subsample_size
        for_python = min(tuning.check_work / (scored_rows * self.size), tuning.check_generations)
        for_rows = tuning.check_passes * self.problem.row_count / scored_rows
        return int(max(for_python, min(for_rows, tuning.check_subsamples), 1))

    def _check_progress(self, chain: ZoomChain, cost: float) -> ZoomChain:
        """Record `cost`. On a stall, grow the subsample, else drop the surrogate, else finish."""
        style, tuning, row_count = self.style, self.tuning, self.problem.row_count
        generation = chain.draw_count // style.population_size
        if chain.best and chain.best.rank[0] <= self.problem.min_cost:
            return replace(chain, is_finished=True)
        tolerance = style.surrogate_tolerance if chain.uses_surrogate else self.config.tolerance
        if cost < np.inf and cost + tolerance * abs(cost) < chain.min_cost:
            chain = replace(chain, min_cost=cost, last_improvement=generation)
        # The final phase has extra generations, in case the surrogate phase used them all.
        budget_factor = 1 if chain.uses_surrogate else 1 + tuning.final_phase_fraction
        is_exhausted = generation >= self.config.max_generations * budget_factor
        if generation - chain.last_improvement < style.max_stall_generations and not is_exhausted:
            return chain
        chain = replace(chain, min_cost=np.inf, last_improvement=generation, row_offset=0)
        size = chain.subsample_size
        max_size = self._to_row_count(style.max_subsample_size or row_count)
        if size < min(row_count, max_size) and not is_exhausted:
            size = self._get_subsample_size(tuning.subsample_growth * size, chain.uses_surrogate)
            return replace(chain, subsample_size=size)
        if chain.uses_surrogate:
            size = self._get_subsample_size(size, uses_surrogate=False)
            return replace(chain, uses_surrogate=False, subsample_size=size)
        return replace(chain, is_finished=True)

    def _get_subsample_size(self, min_size: int, uses_surrogate: bool) -> int:
        """Return at least `min_size` rows, and enough to include some of the rarest class."""
        problem, tuning = self.problem, self.tuning
        for_rarest = tuning.rare_class_rows * problem.row_count / problem.min_class_rows
        for_rarest = min(for_rarest, self._to_row_count(tuning.rare_class_subsample_size))
        size = max(min_size, for_rarest, self._to_row_count(tuning.min_subsample_size))
        size = math.ceil(size / BLOCK_ROWS) * BLOCK_ROWS
        subsamples = 2 * size <= problem.row_count and problem.supports_subsampling(uses_surrogate)
        return size if subsamples else problem.row_count

    def _to_row_count(self, effective_rows: int) -> int:
        """Return how many weighted rows have an effective sample size of `effective_rows`."""
        return round(effective_rows * self.problem.row_count / self.problem.effective_row_count)
