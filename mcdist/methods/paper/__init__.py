"""`--method paper`: Corazza's (2004) algorithm."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np

from mcdist.errors import InputError
from mcdist.methods.box import Box, count_required_draws, to_exact_fraction
from mcdist.methods.method import Method, Request
from mcdist.methods.options import ACTIVATION, BOUNDS, HIDDEN, MAX_ROUNDS, SAVE_SAMPLES
from mcdist.methods.paper.algorithm import PaperSearch
from mcdist.methods.problem import Problem
from mcdist.options import Option, make_float_parser, make_integer_parser
from mcdist.serialization import stored
from mcdist.summary import RunSummary

DEFAULT_KEEP = 100
DEFAULT_ROUNDS = 200
SAMPLES = Option("samples", "Draws per round.", "N", make_integer_parser(1, 10**15), default=10**6)
KEEP = Option(
    "keep",
    "⌊Np⌋, in place of --epsilon.",
    "K",
    make_integer_parser(1, 10**6),
    default_help=str(DEFAULT_KEEP),
)
EPSILON = Option(
    "epsilon",
    "The neighbourhood, for ⌊Np⌋.",
    "E|BELOW,ABOVE|FILE",
    pair_headings=("below", "above"),
)
NARROW = Option(
    "narrow",
    "Intervals C times narrower.",
    "C",
    make_float_parser(lambda factor: 1 <= factor < 1e6, "1 or more"),
    default=1.0,
    resume_help="Intervals C times narrower.",
)
MAX_RETAINED_VALUES = 20_000_000  # retained draws * weights


@stored("paper")
@dataclass(frozen=True, kw_only=True)
class PaperMethod(Method):
    samples: Annotated[int, "samples"]  # N
    keep: Annotated[int, "keep"]  # ⌊Np⌋
    required: Annotated[int, "required"]  # ⌊Np⌋, or more for narrower intervals
    max_rounds: Annotated[int, "max_rounds"]
    save_samples: Annotated[bool, "save_samples"] = False

    name: ClassVar = "paper"
    options: ClassVar = (
        HIDDEN, ACTIVATION, BOUNDS, SAMPLES, KEEP, EPSILON, NARROW,
        replace(MAX_ROUNDS, default_help=str(DEFAULT_ROUNDS)), SAVE_SAMPLES,
    )  # fmt: skip
    budget_fields: ClassVar = ("time", "required", "max_rounds")
    minimizes_functions: ClassVar = True
    supports_monotonic: ClassVar = True

    @classmethod
    def is_default_candidate(cls, request: Request) -> bool:
        return False

    @classmethod
    def from_request(cls, request: Request, box: Box, names: list[str]) -> Self:
        if EPSILON in request and KEEP in request:
            raise InputError("give --epsilon or --keep, not both")
        samples = request[SAMPLES]
        keep = request[KEEP] or min(DEFAULT_KEEP, samples // 10)
        if EPSILON in request:
            keep = count_required_draws(samples, box, *request[EPSILON])
        if not 2 <= keep < samples:
            raise InputError(
                f"⌊Np⌋ (--keep) is {keep}, but must be at least 2 and below N, {samples}"
            )
        return cls(
            seed=request.seed,
            time=request.time,
            samples=samples,
            keep=keep,
            required=_scale_required_count(keep, request[NARROW], len(names)),
            max_rounds=request[MAX_ROUNDS] or DEFAULT_ROUNDS,
            save_samples=SAVE_SAMPLES in request,
        )

    def create_search(self, problem: Problem, stream: int, start: np.ndarray | None) -> PaperSearch:
        rounds = min(self.max_rounds, 2**63 // self.samples - 1)  # indices have 64 bits
        return PaperSearch(
            problem, problem.box, self.samples, self.keep, self.required, rounds, self.seed, stream
        )

    def extend_budget(self, more: Request, summary: RunSummary) -> Self:
        narrowed = _scale_required_count(self.keep, more[NARROW], summary.weight_count)
        required = max(self.required, narrowed)
        rounds = more[MAX_ROUNDS] or math.ceil(self.max_rounds * required / self.required)
        return replace(self, required=required, max_rounds=rounds)

    def describe_search(self, summary: RunSummary) -> list[str]:
        retained = f"{summary.retained_count:,} kept of {summary.required_count:,} required"
        phrases = [f"{summary.round_count:,} rounds, {retained}"]
        node, *others = summary.nodes
        if not others and node.best_draw_cost is not None and node.train_cost is not None:
            best = summary.cost_factor * node.best_draw_cost
            released = summary.cost_factor * node.train_cost
            mean = f" (the mean's is {released:.4g})" if released != best else ""
            phrases.append(f"best draw's cost {best:.4g}{mean}")
        return phrases

    def get_resume_hint(self, summary: RunSummary) -> str:
        if any(node.status == "running" for node in summary.nodes):
            return "--time"
        if any(node.status == "stopped" for node in summary.nodes):
            return f"--max-rounds above {self.max_rounds}"
        return f"--narrow above {math.sqrt(self.required / self.keep):.3g}"

    def describe_sample_log(self, searches: int) -> str:
        return f"{24e-6 * self.samples * searches:,.1f} MB a round" if self.save_samples else ""


def _scale_required_count(keep: int, narrowing: float, weight_count: int) -> int:
    """Return ⌈c²⌊Np⌋⌉ for c = `narrowing` and ⌊Np⌋ = `keep` (the paper's section 4)."""
    required = math.ceil(to_exact_fraction(narrowing) ** 2 * keep)
    if required * weight_count > MAX_RETAINED_VALUES:
        raise InputError(
            f"keeping {required:,} draws of {weight_count:,} weights is over the limit of "
            f"{MAX_RETAINED_VALUES:,} values: keep fewer"
        )
    return required
