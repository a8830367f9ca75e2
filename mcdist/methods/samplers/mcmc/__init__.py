"""`--method mcmc`: an ensemble of networks sampled from the posterior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Self

import numpy as np

from mcdist.data.preprocessing.encoder import Encoding
from mcdist.methods.box import Box
from mcdist.methods.method import Request
from mcdist.methods.options import ACTIVATION, BOUNDS, CHAINS, ENSEMBLE_SIZE, HIDDEN, LINK, START
from mcdist.methods.problem import NetworkProblem, Problem
from mcdist.methods.protocol import Outcome, Search
from mcdist.methods.samplers.mcmc.balancing import balance_predictions
from mcdist.methods.samplers.mcmc.experts.search import ExpertSearch
from mcdist.methods.samplers.mcmc.experts.tuning import ExpertTuning
from mcdist.methods.samplers.mcmc.restart import adapt_to_retraining
from mcdist.methods.samplers.mcmc.search import MAX_CHAINS, McmcSearch
from mcdist.methods.samplers.mcmc.tuning import DEFAULT_TUNING, McmcTuning, create_expanded_tuning
from mcdist.methods.samplers.method import (
    SWEEPS,
    SamplingMethod,
    check_chain_total,
    count_started_chains,
)
from mcdist.model.costs import COST_COLUMN, get_function_name
from mcdist.model.ensemble import Ensemble
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.selection import has_likelihood, select_likelihood
from mcdist.model.network import Network
from mcdist.model.predictor import Predictor
from mcdist.model.user_function import UserFunction
from mcdist.serialization import stored
from mcdist.summary import RunSummary

MIN_DEFAULT_ROWS = 50  # fewer are more likely a truth table than a sample
_MIN_REGRESSION_ROWS = 8  # two in each fold
_ENSEMBLE_SIZE = replace(
    ENSEMBLE_SIZE, default_help=f"{McmcTuning().ensemble_size} without --hidden, else 1"
)


@stored("mcmc")
@dataclass(frozen=True, kw_only=True)
class McmcMethod(SamplingMethod):
    # The budget chooses any of these three that is None.
    chains: Annotated[int | None, "chains"] = None
    sweeps: Annotated[int | None, "sweeps"] = None
    ensemble_size: Annotated[int | None, "vote"] = None
    chooses_units: Annotated[bool, "chooses_units"] = True
    is_bounded: Annotated[bool, "boxed"] = False
    tuning: Annotated[McmcTuning, "tuning"] = field(default=DEFAULT_TUNING, compare=False)
    # None in a run that started without local experts.
    expert_tuning: Annotated[ExpertTuning | None, "experts"] = field(default=None, compare=False)

    name: ClassVar = "mcmc"
    options: ClassVar = (HIDDEN, ACTIVATION, BOUNDS, CHAINS, SWEEPS, _ENSEMBLE_SIZE, LINK, START)
    continues_ensembles: ClassVar = True

    @classmethod
    def get_unsupported_reason(cls, request: Request) -> str:
        if len(request[HIDDEN] or ()) > 1:
            return "samples networks of one hidden layer or none: use --method zoom"
        if START in request and not _has_ensemble_start(request):
            return "takes only a default ensemble as its --start: use --method zoom"
        if START in request and BOUNDS in request:
            return "takes --start or --bounds, not both: use --method zoom"
        if (request[CHAINS] or 0) > MAX_CHAINS:
            return f"runs at most {MAX_CHAINS:,} --chains"
        loss_spec = request.loss_spec
        if not loss_spec:
            return ""
        if not loss_spec.class_count and (COST_COLUMN in request or not has_likelihood(loss_spec)):
            return (
                "needs a cost that is a mean of each row's loss on its target alone, "
                f"which {get_function_name(loss_spec.cost)} is not: use --method zoom"
            )
        if request.train and isinstance(loss_spec.cost, UserFunction):
            likelihood, name = select_likelihood(loss_spec), loss_spec.cost.name
            if requirement := likelihood.describe_invalid_targets(request.train.targets):
                return f"needs a loss with {requirement}, which {name} lacks: use --method zoom"
        return ""

    @classmethod
    def is_default_candidate(cls, request: Request) -> bool:
        if request.validation is not None:
            return False
        if request.loss_spec is None or request.train is None or START in request:
            return True
        if request.loss_spec.class_count or len(np.unique(request.train.targets)) <= 2:
            return len(request.train) >= MIN_DEFAULT_ROWS
        return len(request.train) >= _MIN_REGRESSION_ROWS

    @classmethod
    def expands_features(cls, request: Request) -> bool:
        return HIDDEN not in request and (BOUNDS not in request or _is_one_pair(request[BOUNDS]))

    @classmethod
    def build_network(
        cls, request: Request, inputs: int, outputs: int, activation: str | UserFunction
    ) -> Network:
        if cls.expands_features(request):  # the search widens it
            return Network((inputs, 1, outputs), activation)
        return super().build_network(request, inputs, outputs, activation)

    @classmethod
    def from_request(cls, request: Request, box: Box, names: list[str]) -> Self:
        chooses_units = cls.expands_features(request) or START in request
        tuning, expert_tuning = DEFAULT_TUNING, ExpertTuning()
        if chooses_units:
            tuning = create_expanded_tuning(len(request.train or ()))
        if START in request and request.train:
            tuning = adapt_to_retraining(tuning, len(request.train))
            expert_tuning = expert_tuning.adapt_to_retraining()
        return cls(
            seed=request.seed,
            time=request.time,
            chains=request[CHAINS],
            sweeps=request[SWEEPS],
            ensemble_size=request.options.get(ENSEMBLE_SIZE.name),
            chooses_units=chooses_units,
            is_bounded=BOUNDS in request,
            tuning=tuning,
            expert_tuning=expert_tuning,
        )

    def create_search(self, problem: Problem, stream: int, start: np.ndarray | None) -> Search:
        assert isinstance(problem, NetworkProblem)
        root = McmcSearch(
            problem=problem,
            tuning=self.tuning,
            seed=self.seed,
            stream=stream,
            chooses_units=self.chooses_units,
            is_bounded=self.is_bounded,
            chains=self.chains,
            sweeps=self.sweeps,
            ensemble_size=self.ensemble_size,
            is_timed=self.time is not None,
            start=start,
        )
        if self.expert_tuning and ExpertSearch.is_applicable(root, self.expert_tuning):
            return ExpertSearch(root, self.expert_tuning)
        return root

    def finalize_model(
        self, model: Predictor, outcomes: Sequence[Outcome], encoding: Encoding, train: Examples
    ) -> Predictor:
        is_free_ensemble = len(model.nodes[0].members) > 1 and not self.is_bounded
        return balance_predictions(model, train) if model.link and is_free_ensemble else model

    def extend_budget(self, more: Request, summary: RunSummary) -> Self:
        method = self
        if more.time and all(node.status == "converged" for node in summary.nodes):
            method = replace(self, chains=None, sweeps=None)  # time is the budget now
        if CHAINS not in more:
            return method
        check_chain_total(more[CHAINS], count_started_chains(summary), MAX_CHAINS)
        return replace(method, chains=more[CHAINS])

    def explain_unchanged_model(self, summary: RunSummary) -> str:
        if summary.expert_count:
            return "a further tree of local experts needs a longer --time"
        if summary.ensemble_size > 1 or len(summary.layer_sizes) < 3:
            return "no chain reached its next draw; `resume --time` continues them"
        return (
            "a single network changes only when its chains finish cooling, which takes up to "
            f"--time {math.ceil(summary.seconds)}s"
        )

    def get_notes(self, summary: RunSummary) -> list[str]:
        nodes = [node for node in summary.nodes if node.r_hat is not None]
        if not nodes:
            return []
        r_hat = max(node.r_hat or 0.0 for node in nodes)
        if not all(node.chains_agree for node in nodes):
            return [f"The chains differ (R-hat {r_hat:.2f}), so more --time should help."]
        if any(node.needs_more_time for node in nodes):
            return [f"The chains agree (R-hat {r_hat:.2f}); more --time would use more rows."]
        return [f"The chains agree (R-hat {r_hat:.2f}), so more --time would gain little."]


def _has_ensemble_start(request: Request) -> bool:
    return isinstance(request[START], Ensemble) and len(request[START].members) > 1


def _is_one_pair(bounds: object) -> bool:
    """Return whether `bounds` is one interval, which fits a network of any size."""
    try:
        return np.array(bounds.split(",") if isinstance(bounds, str) else bounds, float).size <= 2
    except (TypeError, ValueError):
        return False
