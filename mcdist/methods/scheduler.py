"""Decides which of a search's chains to start or to resume next.

A chain is any serial job that has an index and can pause: a sampler's chain, a resampled fit.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from mcdist.methods import spans
from mcdist.methods.protocol import SchedulingLimits


@dataclass(frozen=True)
class Assignment:
    """The chains of one task: a paused chain to resume, and then new ones to start."""

    resumed: int | None = None
    started: range = range(0)

    @property
    def index(self) -> int:
        """The index of the first chain."""
        return self.started.start if self.resumed is None else self.resumed


@dataclass(frozen=True)
class ChainScheduler:
    chains: range  # the indices of all chains
    finished: spans.Spans
    paused: Mapping[int, float]  # the progress, in any unit, of each started but unfinished chain
    busy: Sequence[Assignment]  # of the running tasks
    # A chain starts only after those listed under its index have finished.
    dependencies: Mapping[int, Iterable[int]] = field(default_factory=dict)

    @functools.cached_property
    def startable(self) -> spans.Spans:
        """The chains that are not started, assigned, or waiting for a dependency."""
        blocked = [
            index
            for index, required in self.dependencies.items()
            if not all(spans.contains_index(self.finished, other) for other in required)
        ]
        excluded = [
            *self.finished,
            *((index, index + 1) for index in (*self.paused, *blocked)),
            *((task.started.start, task.started.stop) for task in self.busy),
        ]
        return spans.find_gaps(excluded, self.chains.start, self.chains.stop)

    def assign_chains(
        self,
        limits: SchedulingLimits,
        *,
        chains_per_task: int = 1,
        balances: bool = False,
        queue_length: int = 0,
        combines: bool = False,
    ) -> list[Assignment]:
        """Return an assignment for each free slot of `limits`, as far as there are chains.

        By default paused chains go first, by index, so that a time limit finds finished chains.
        With `balances` the least advanced go first, so that all finish together. `queue_length`
        tasks are queued beyond the slots, to hide round trips. A task starts up to
        `chains_per_task` new chains; with `combines` it does so after resuming a paused one.
        """
        running = {task.resumed for task in self.busy}
        waiting = sorted(self.paused.keys() - running)
        if balances:
            waiting.sort(key=self.paused.__getitem__)
        pieces = spans.split_spans(self.startable, chains_per_task)
        new = itertools.starmap(range, pieces)
        assignments: Iterator[Assignment]
        if combines:
            pairs = itertools.zip_longest(waiting, new)
            assignments = (Assignment(index, started or range(0)) for index, started in pairs)
        else:
            resumed, started = map(Assignment, waiting), (Assignment(None, piece) for piece in new)
            groups = (started, resumed) if balances else (resumed, started)
            assignments = itertools.chain(*groups)
        slot_count = max(0, limits.slots + queue_length - len(self.busy))
        return list(itertools.islice(assignments, slot_count))
