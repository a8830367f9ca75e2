"""The checkpointed state of the anneal search."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.methods.protocol import EvaluationCounts
from mcdist.methods.samplers.anneal.chain import AnnealChain
from mcdist.serialization import stored


@stored("anneal.verdict")
@dataclass(frozen=True)
class PilotScore:
    """The out-of-fold scores of one candidate's pilot chains."""

    candidate_index: Annotated[int, "setting"]
    cost: Annotated[float, "cost"]
    selection_score: Annotated[float, "miss"]  # as in `AnnealChain`
    error_rate: Annotated[float | None, "error"] = None  # for classes
    logit_scale: Annotated[float, "gain"] = 1.0  # calibrates their outputs to log-odds


@stored("anneal.choice")
@dataclass(frozen=True)
class PilotSelection:
    best: Annotated[PilotScore, "chosen"]
    scores: Annotated[tuple[PilotScore, ...], "verdicts"]  # of each shape's best schedule
    rows: Annotated[np.ndarray, "rows"]  # of the folds
    out_of_fold: Annotated[np.ndarray, "held_out"]  # the best pilots' calibrated outputs there


@stored("anneal.state")
@dataclass(frozen=True)
class AnnealState:
    chains: Annotated[tuple[AnnealChain, ...], "chains"] = ()  # those started, by index
    counts: Annotated[EvaluationCounts, "tally"] = EvaluationCounts()
    # Nominal and measured seconds, which only a time limit uses.
    work: Annotated[float, "work"] = 0.0
    seconds: Annotated[float, "seconds"] = 0.0
    selection: Annotated[PilotSelection | None, "choice"] = None
