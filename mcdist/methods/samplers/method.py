"""What the registry entries of mcmc and anneal have in common."""

from dataclasses import dataclass
from typing import ClassVar

from mcdist.errors import InputError
from mcdist.methods.method import Method
from mcdist.model.costs import LossSpec, make_default_loss_spec
from mcdist.options import Option, make_integer_parser
from mcdist.summary import RunSummary

SWEEPS = Option("sweeps", "Sweeps of all weights, per chain.", "S", make_integer_parser(1, 10**9))


@dataclass(frozen=True, kw_only=True)
class SamplingMethod(Method):
    budget_fields: ClassVar = ("time", "chains")
    supports_monotonic: ClassVar = True

    @classmethod
    def get_search_loss(cls, loss_spec: LossSpec, is_node: bool) -> LossSpec:
        return make_default_loss_spec(loss_spec) if loss_spec.class_count else loss_spec

    def count_reported_chains(self, summary: RunSummary) -> int:
        return count_started_chains(summary)

    def describe_search(self, summary: RunSummary) -> list[str]:
        chains = self.count_reported_chains(summary)
        sweeps = max(node.sweep_count or 0 for node in summary.nodes)
        return [f"{chains:,} chain{'s' * (chains != 1)} of {sweeps:,} sweeps"] if chains else []

    def get_resume_hint(self, summary: RunSummary) -> str:
        return f"--time, or --chains above {count_started_chains(summary)}"


def count_started_chains(summary: RunSummary) -> int:
    """Return the maximum over a cascade's nodes."""
    return max(node.started_chain_count for node in summary.nodes)


def check_chain_total(chains: int, minimum: int, maximum: int) -> None:
    """Raise InputError unless `chains`, as given to `resume`, is from `minimum` to `maximum`."""
    if not minimum <= chains <= maximum:
        raise InputError(f"--chains is the total, and this run needs {minimum} to {maximum:,}")
