"""The progress of a set of zoom chains, and the task that advances them."""

import itertools
import time
from dataclasses import dataclass, replace
from typing import Annotated, Any

from mcdist.methods import spans
from mcdist.methods.protocol import EvaluationCounts
from mcdist.methods.scheduler import Assignment
from mcdist.methods.zoom.chain import ZoomChain
from mcdist.methods.zoom.selection import Candidate, select_leaders
from mcdist.serialization import stored


@stored("zoom.chains")
@dataclass(frozen=True)
class ZoomChainSet:
    ensemble_size: Annotated[int, "vote"]
    started: Annotated[spans.Spans, "begun"] = ()
    paused: Annotated[tuple[ZoomChain, ...], "paused"] = ()
    finished: Annotated[spans.Spans, "ended"] = ()
    leaders: Annotated[tuple[Candidate, ...], "leaders"] = ()  # of the finished chains
    work: Annotated[int, "work"] = 0  # likewise
    counts: Annotated[EvaluationCounts, "tally"] = EvaluationCounts()

    @property
    def best(self) -> tuple[Candidate, ...]:
        candidates = [*self.leaders, *(chain.best for chain in self.paused)]
        return select_leaders(candidates, self.ensemble_size)

    def merge_result(self, other: "ZoomChainSet") -> "ZoomChainSet":
        finished = spans.merge_spans(self.finished + other.finished)
        paused = sorted(self.paused + other.paused, key=lambda c: (c.number, c.draw_count))
        newest = {chain.number: chain for chain in paused}
        return ZoomChainSet(
            self.ensemble_size,
            spans.merge_spans(self.started + other.started),
            tuple(chain for n, chain in newest.items() if not spans.contains_index(finished, n)),
            finished,
            select_leaders(self.leaders + other.leaders, self.ensemble_size),
            self.work + other.work,
            self.counts + other.counts,
        )


@dataclass(frozen=True)
class ZoomChainTask:
    """Runs the chains of `assignment` in order, and pauses after `seconds`."""

    assignment: Assignment
    resumed: ZoomChain | None
    seconds: float
    log_samples: bool

    def run_task(self, zoom: Any) -> ZoomChainSet:
        deadline, result = time.perf_counter() + self.seconds, ZoomChainSet(zoom.ensemble_size)
        resumed = {self.resumed.number: self.resumed} if self.resumed else {}
        for number in itertools.chain(resumed, self.assignment.started):
            runner = zoom.create_runner(number, self.log_samples)
            chain = resumed.get(number) or runner.create_chain(number, zoom.initial_weights)
            chain, counts = runner.advance_chain(chain, deadline)
            span = ((number, number + 1),)
            update = ZoomChainSet(zoom.ensemble_size, span, (chain,), counts=counts)
            if chain.is_finished:
                leaders = select_leaders([chain.best], 1)
                update = replace(update, finished=span, leaders=leaders, work=int(chain.work))
            result = result.merge_result(update)
            if time.perf_counter() >= deadline:
                break
        return result
