"""`--method zoom`: chains of boxes that follow their best draws."""

from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Self

import numpy as np

from mcdist.data.formatting import format_count
from mcdist.errors import InputError
from mcdist.methods.box import Box
from mcdist.methods.method import Method, Request
from mcdist.methods.options import (
    ACTIVATION,
    BOUNDS,
    CHAINS,
    ENSEMBLE_SIZE,
    HIDDEN,
    SAVE_SAMPLES,
    START,
)
from mcdist.methods.problem import Problem
from mcdist.methods.zoom.search import ZoomSearch
from mcdist.methods.zoom.selection import create_selector
from mcdist.methods.zoom.tuning import ZoomTuning
from mcdist.model.activations import ACTIVATIONS
from mcdist.model.costs import get_cost_definition
from mcdist.options import Option
from mcdist.serialization import stored
from mcdist.summary import RunSummary

POLISH = Option("polish", "Refine a smooth network with L-BFGS-B.")
DEFAULT_CHAINS = 8
_NOISY_SIZE = 4  # the default ensemble size for a cost with noisy targets
DEFAULT_TUNING = ZoomTuning()  # for new runs


@stored("zoom")
@dataclass(frozen=True, kw_only=True)
class ZoomMethod(Method):
    chains: Annotated[int | None, "chains"] = None  # None: as many as the time limit allows
    ensemble_size: Annotated[int, "vote"] = 1
    is_penalized: Annotated[bool, "penalised"] = False  # whether large weights are penalized
    polish: Annotated[bool, "polish"] = False
    save_samples: Annotated[bool, "save_samples"] = False
    tuning: Annotated[ZoomTuning, "tuning"] = field(default=DEFAULT_TUNING, compare=False)

    name: ClassVar = "zoom"
    options: ClassVar = (
        HIDDEN, ACTIVATION, BOUNDS,
        replace(CHAINS, default_help=f"{DEFAULT_CHAINS}, or as many as --time allows"),
        replace(ENSEMBLE_SIZE, default_help=f"1, or {_NOISY_SIZE} for sharpe without --hidden"),
        START, POLISH, SAVE_SAMPLES,
    )  # fmt: skip
    budget_fields: ClassVar = ("time", "chains")
    uses_validation: ClassVar = True
    minimizes_functions: ClassVar = True
    supports_monotonic: ClassVar = True

    @classmethod
    def from_request(cls, request: Request, box: Box, names: list[str]) -> Self:
        is_penalized = bool(request.loss_spec) and request.validation != 0 and START not in request
        size = request.options.get(ENSEMBLE_SIZE.name) or (
            _get_default_ensemble_size(request) if is_penalized else 1
        )
        if START in request and size > 1:
            raise InputError("give --start or --vote, not both")
        if CHAINS in request and request[ENSEMBLE_SIZE] > request[CHAINS]:
            raise InputError(f"--vote {size} needs at least as many --chains")
        if POLISH in request:
            _check_smoothness(request)
        return cls(
            seed=request.seed,
            time=request.time,
            chains=request[CHAINS] or (None if request.time else max(DEFAULT_CHAINS, 2 * size)),
            ensemble_size=size,
            is_penalized=is_penalized,
            polish=POLISH in request,
            save_samples=SAVE_SAMPLES in request,
            tuning=DEFAULT_TUNING,
        )

    def create_search(self, problem: Problem, stream: int, start: np.ndarray | None) -> ZoomSearch:
        return ZoomSearch(
            create_selector(problem, self.tuning, self.is_penalized, start),
            self.tuning,
            self.chains,
            self.ensemble_size,
            self.is_penalized,
            self.seed,
            stream,
            start,
            self.polish,
        )

    def extend_budget(self, more: Request, summary: RunSummary) -> Self:
        if CHAINS in more:
            min_chains = max(
                min(self.ensemble_size, self.chains or 1),
                *(node.started_chain_count for node in summary.nodes),
            )
            if more[CHAINS] < min_chains:
                raise InputError(f"--chains is the total, and this run needs {min_chains} or more")
            return replace(self, chains=more[CHAINS])
        if more.time and all(node.status == "converged" for node in summary.nodes):
            return replace(self, chains=None)  # all chains finished, so time is the budget now
        return self

    def describe_search(self, summary: RunSummary) -> list[str]:
        chain_count = sum(node.finished_chain_count for node in summary.nodes)
        return [f"{format_count(chain_count, 'chain')} ended"]

    def get_resume_hint(self, summary: RunSummary) -> str:
        started = max(self.chains or 0, *(node.started_chain_count for node in summary.nodes))
        if self.chains and any(node.finished_chain_count < self.chains for node in summary.nodes):
            return f"--time, or --chains {started}"
        return f"--time, or --chains above {started}"

    def describe_sample_log(self, searches: int) -> str:
        return "about 2.4 MB for a chain of 100,000 draws" if self.save_samples else ""


def _get_default_ensemble_size(request: Request) -> int:
    """Return more than 1 for a cost with noisy targets, unless `request` implies one network."""
    stored_method = request.stored_method
    was_single = isinstance(stored_method, ZoomMethod) and stored_method.ensemble_size == 1
    if HIDDEN in request or POLISH in request or was_single or request.cost is None:
        return 1
    return _NOISY_SIZE if get_cost_definition(request.cost).has_noisy_targets else 1


def _check_smoothness(request: Request) -> None:
    activation = ACTIVATIONS.get(str(request[ACTIVATION]))
    if activation and activation.is_piecewise_constant and request[HIDDEN] != ():
        raise InputError(f"--polish needs a gradient, and {request[ACTIVATION]} has none")
    if isinstance(request.cost, str) and not get_cost_definition(request.cost).is_smooth:
        raise InputError(f"--polish needs a gradient, and --cost {request.cost} has none")
