"""Evaluates the cost of fixed scores under many scales and shifts, with one kernel setup."""

from dataclasses import replace

import numpy as np

from mcdist.model.costs import LossSpec
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.objective import NO_WEIGHTS, Objective


class Rescorer:
    def __init__(self, loss_spec: LossSpec, scores: np.ndarray, examples: Examples) -> None:
        network = Network((loss_spec.output_count,))
        objective = Objective(network, loss_spec, replace(examples, inputs=scores))
        self._scores, self._adjusted_scores = objective.inputs.copy(), objective.inputs
        self._scorer = objective.build_scorer()

    def compute_cost(self, shifts: np.ndarray, scale: float = 1.0) -> float:
        np.multiply(self._scores, np.float32(scale), out=self._adjusted_scores)
        self._adjusted_scores += shifts.astype("f4")[:, None]
        return float(self._scorer.compute_costs(NO_WEIGHTS[None])[0])
