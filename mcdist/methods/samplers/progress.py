"""The result of a sampler's tasks, and the scheduling of its chains."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from mcdist.methods import spans
from mcdist.methods.protocol import EvaluationCounts
from mcdist.methods.scheduler import ChainScheduler


class SamplerChain(Protocol):
    @property
    def index(self) -> int: ...

    @property
    def move_index(self) -> int: ...


Chain = TypeVar("Chain", bound=SamplerChain)


@dataclass(frozen=True)
class ChainProgress(Generic[Chain]):
    chains: tuple[Chain, ...]
    counts: EvaluationCounts
    work: float  # in nominal seconds
    seconds: float  # measured

    def merge_result(self, other: "ChainProgress[Chain]") -> "ChainProgress[Chain]":
        return ChainProgress(
            select_newest_chains(self.chains + other.chains),
            self.counts + other.counts,
            self.work + other.work,
            self.seconds + other.seconds,
        )


def select_newest_chains(chains: Iterable[Chain]) -> tuple[Chain, ...]:
    """Return the most advanced state of each chain, ordered by index."""
    ordered = sorted(chains, key=lambda chain: (chain.index, chain.move_index))
    return tuple({chain.index: chain for chain in ordered}.values())


def create_scheduler(
    chains: range, progress: dict[int, float], busy: Sequence[Any]
) -> ChainScheduler:
    """Return the scheduler of `chains`, given the completed fraction of each started one."""
    finished = spans.merge_spans((index, index + 1) for index in progress if progress[index] >= 1)
    paused = {index: fraction for index, fraction in progress.items() if fraction < 1}
    return ChainScheduler(chains, finished, paused, [task.assignment for task in busy])


def describe_finished_chains(count: int) -> str:
    return f"all {count} chains ended" if count > 1 else "the chain ended"
