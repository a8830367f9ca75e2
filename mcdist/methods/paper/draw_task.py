"""Steps 1 to 7 over a range of indices: one task of a round."""

import time
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from mcdist.errors import InputError
from mcdist.methods import spans
from mcdist.methods.paper.top_draws import TopDraws
from mcdist.methods.protocol import EvaluationCounts
from mcdist.serialization import stored

_FIRST_CHUNK_SIZE = 64
MAX_INVALID_DRAWS = 4096


def create_nonfinite_error(count: int) -> InputError:
    return InputError(f"the cost was NaN or infinite for all {count} candidates of a batch")


@stored("paper.harvest")
@dataclass(frozen=True)
class RoundResult:
    best: Annotated[TopDraws, "best"]
    # The first draws within the cutoff, by index: an unbiased sample even if many costs tie.
    within_cutoff: Annotated[TopDraws, "within"]
    covered: Annotated[spans.Spans, "covered"] = ()
    counts: Annotated[EvaluationCounts, "tally"] = EvaluationCounts()

    def merge_result(self, other: "RoundResult") -> "RoundResult":
        return RoundResult(
            self.best.merge_result(other.best),
            self.within_cutoff.merge_result(other.within_cutoff),
            spans.merge_spans(self.covered + other.covered),
            self.counts + other.counts,
        )


@dataclass(frozen=True)
class DrawTask:
    """Draws and scores the indices in `span`, and stops early after `seconds`."""

    span: tuple[int, int]
    seconds: float
    limit: float  # an upper bound on the costs of the round's best Ñ draws
    cutoff: float  # -inf unless a neighborhood is being filled
    log_samples: bool = False

    def run_task(self, paper: Any) -> RoundResult:
        scorer, region = paper.problem.get_scorer(), paper.box.to_region()
        empty = paper.create_round_result()
        best, within, invalid, log = empty.best, empty.within_cutoff, 0, []
        (start, stop), start_time = self.span, time.perf_counter()
        index, chunk_size = start, _FIRST_CHUNK_SIZE
        while index < stop:
            cutoff = -np.inf if within.is_full else self.cutoff
            limit = max(min(self.limit, best.get_cost_limit(index)), cutoff)
            span = range(index, min(index + chunk_size, stop))
            capacity = len(span) if self.log_samples else max(256, best.capacity // 2)
            filter_limit = np.inf if self.log_samples else limit
            index, indices, costs, chunk_invalid = scorer.filter_draws(
                region, paper.seed, paper.stream, span, filter_limit, capacity
            )
            if self.log_samples:
                log.append((paper.stream, span.start, np.full(index - span.start, np.nan)))
                log[-1][2][indices - span.start] = costs
            best = best.add_draws(indices[costs <= limit], costs[costs <= limit])
            within = within.add_draws(indices[costs <= self.cutoff], costs[costs <= self.cutoff])
            invalid += chunk_invalid
            if invalid == index - start >= MAX_INVALID_DRAWS:
                raise create_nonfinite_error(invalid)
            elapsed = time.perf_counter() - start_time
            if elapsed >= self.seconds:
                break
            # Check the clock again after about a tenth of `seconds`.
            target_size = (index - start) * self.seconds / 10 / (elapsed + 1e-6)
            chunk_size = 1 + int(min(8 * chunk_size, target_size, 1e15))
        counts = EvaluationCounts(index - start, invalid, tuple(log))
        return RoundResult(best, within, ((start, index),), counts)
