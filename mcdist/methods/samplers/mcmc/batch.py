"""Chains that share one configuration. A batch may follow a pilot, or fill a time limit."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

from mcdist.methods.samplers.mcmc.budget import McmcChainConfig
from mcdist.methods.samplers.mcmc.chain import McmcChain, select_evenly
from mcdist.methods.samplers.progress import select_newest_chains
from mcdist.serialization import stored


@stored("mcmc.batch")
@dataclass(frozen=True)
class ChainBatch:
    index: Annotated[int, "number"]
    config: Annotated[McmcChainConfig, "plan"]
    chain_count: Annotated[int, "count"]
    chains: Annotated[tuple[McmcChain, ...], "chains"] = ()  # those started, by index
    previous_work: Annotated[float, "earlier_work"] = 0.0  # of each chain, beyond `config`
    # Sampled under a likelihood of format 2: its draws predict until new chains replace them.
    is_obsolete: Annotated[bool, "obsolete"] = False

    @property
    def draws_per_chain(self) -> int:
        return -(-self.config.draws // self.chain_count)

    @property
    def work(self) -> float:
        """The work of each chain, once it has finished."""
        return self.previous_work + self.config.work

    @property
    def effective_work(self) -> float:
        """The measure by which batches are compared. Longer chains gain more than further ones."""
        return self.work * math.sqrt(self.chain_count)

    @property
    def progress(self) -> float:
        return sum(map(self.get_chain_progress, self.chains)) / self.chain_count

    @property
    def finished_count(self) -> int:
        return sum(self.get_chain_progress(chain) == 1 for chain in self.chains)

    @property
    def is_finished(self) -> bool:
        return self.finished_count == self.chain_count

    @property
    def has_enough_draws(self) -> bool:
        draw_count = sum(len(chain.retained) for chain in self.chains)
        return 4 * draw_count >= self.config.draws or self.is_finished

    def get_chain_progress(self, chain: McmcChain) -> float:
        return (chain.segment + chain.segment_fraction) / self.config.segments

    def merge_chains(self, chains: tuple[McmcChain, ...]) -> "ChainBatch":
        merged = select_newest_chains(self.chains + chains)
        return replace(self, chains=merged, chain_count=max(self.chain_count, merged[-1].index + 1))

    def extend_chains(self, work: float, draws_start: float) -> "ChainBatch":
        """Continue the finished chains for `work`. New draws replace old ones in proportion."""
        fraction = work / (work + self.work * (1 - draws_start))
        batch = self._continue_chains(work, max(1, round(fraction * self.draws_per_chain)))
        capacity = self.chain_count * (self.draws_per_chain - batch.config.segments)
        # Forks have fewer draws than their parents, which may retain the difference.
        lengths = [len(chain.retained) for chain in self.chains]
        limits = range(max(lengths), 0, -1)
        fitting = (limit for limit in limits if sum(min(limit, n) for n in lengths) <= capacity)
        return batch._thin_draws(next(fitting, 1))

    def shorten_chains(self, fraction: float) -> "ChainBatch":
        """Keep `fraction` of the sweeps of each unfinished segment, but at least one."""
        sweeps = max(self.config.segments, int(fraction * self.config.sweeps))
        work = self.config.work * sweeps / self.config.sweeps
        chains = tuple(chain.restart_segment() for chain in self.chains)
        batch = replace(self, config=replace(self.config, sweeps=sweeps, work=work), chains=chains)
        uncounted = self.progress * self.config.work - batch.progress * work
        return replace(batch, previous_work=self.previous_work + uncounted)

    def reheat_chains(self, work: float, segments: int) -> "ChainBatch":
        """Continue cooled chains for `work`, and cool them again. All old draws are discarded."""
        return self._continue_chains(work, segments)._thin_draws(0)

    def _continue_chains(self, work: float, segments: int) -> "ChainBatch":
        sweeps = max(1, int(self.config.sweeps * work / self.config.work))
        work = self.config.work * sweeps / self.config.sweeps
        config = replace(
            self.config, sweeps=sweeps, segments=min(segments, sweeps), work=work, is_extension=True
        )
        chains = tuple(replace(chain, segment=0) for chain in self.chains)
        return ChainBatch(self.index, config, self.chain_count, chains, self.work)

    def _thin_draws(self, count: int) -> "ChainBatch":
        def thin_chain(chain: McmcChain) -> McmcChain:
            indices = sorted(select_evenly(range(len(chain.retained)), count))
            return replace(chain, retained=chain.retained.select_draws(indices))

        return replace(self, chains=tuple(map(thin_chain, self.chains)))
