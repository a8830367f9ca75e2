"""Converts a model's scores to probabilities, and those to the class that minimises the cost."""

import functools
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.costs.definition import convert_one_hot_to_scores
from mcdist.model.costs.matrix import MATRIX
from mcdist.model.examples import Examples
from mcdist.model.objective import apply_link, evaluate_scores
from mcdist.serialization import stored

Rule = Literal["scores", "shares", "offsets", "expected cost"]


@stored("decision")
@dataclass(frozen=True)
class Decision:
    """A calibration and a decision rule. The log-odds are `logit_scale` * scores + `shifts`.

    By `rule`, the predicted class is the argmax of:

    scores          the scores, which the search optimised for the cost
    shares          the scores, but a cost of one-hot targets is given the probabilities
    offsets         the log-odds plus `offsets`
    expected cost   the negated expected cost of each prediction, under the cost matrix
    """

    logit_scale: Annotated[float, "gain"] = 1.0
    shifts: Annotated[tuple[float, ...], "shifts"] = ()  # one per output, or empty
    rule: Annotated[Rule, "rule"] = "scores"
    offsets: Annotated[tuple[float, ...], "offsets"] = ()  # one per output

    @property
    def needs_cost_values(self) -> bool:
        return self.rule == "expected cost"

    def get_effective_offsets(self, output_count: int) -> np.ndarray:
        """Return what the rule adds to the log-odds before the argmax, shape (`output_count`,)."""
        if self.rule == "offsets":
            return np.array(self.offsets)
        return np.zeros(output_count) - (self.shifts or 0)

    def compute_log_odds(self, scores: np.ndarray) -> np.ndarray:
        return scores * np.float32(self.logit_scale) + np.array(self.shifts or 0, np.float32)

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return float64 probabilities, shape (rows, classes). No decision depends on them."""
        # Class-major order, since NumPy reduces short rows slowly.
        logits = (scores.astype(float, order="F") * self.logit_scale + (self.shifts or 0)).T
        logits = np.vstack([np.zeros_like(logits), logits]) if len(logits) == 1 else logits
        exponentials = np.exp(logits - logits.max(axis=0))
        return np.ascontiguousarray((exponentials / functools.reduce(np.add, exponentials)).T)

    def compute_decision_scores(
        self, loss_spec: LossSpec, scores: np.ndarray, cost_values: np.ndarray | None
    ) -> np.ndarray:
        """Return `scores` transformed so that their top class is the rule's decision."""
        if self.rule == "offsets":
            return self.compute_log_odds(scores) + np.array(self.offsets, np.float32)
        if self.rule == "expected cost":
            probabilities = compute_softmax(self.compute_log_odds(scores))
            return _mark_lowest_expected_cost(loss_spec, probabilities, cost_values)
        return scores

    def predict_classes(
        self, loss_spec: LossSpec, scores: np.ndarray, cost_values: np.ndarray | None
    ) -> np.ndarray:
        return select_top_class(self.compute_decision_scores(loss_spec, scores, cost_values))

    def compute_cost_inputs(
        self, loss_spec: LossSpec, scores: np.ndarray, cost_values: np.ndarray | None
    ) -> np.ndarray:
        """Return `scores` in the form that the cost of `loss_spec` takes."""
        if self.rule == "shares":
            return convert_one_hot_to_scores(self.compute_probabilities(scores))
        return self.compute_decision_scores(loss_spec, scores, cost_values)

    def compute_cost_inputs_for(
        self,
        metric_spec: LossSpec,
        loss_spec: LossSpec,
        scores: np.ndarray,
        cost_values: np.ndarray | None,
    ) -> np.ndarray:
        """Return the `scores` of a model of `loss_spec` in the form that `metric_spec` takes."""
        cost = get_cost_definition(metric_spec.cost)
        if not loss_spec.class_count or metric_spec.cost == loss_spec.cost:
            return self.compute_cost_inputs(loss_spec, scores, cost_values)
        if cost.uses_predicted_class:
            return self.compute_decision_scores(loss_spec, scores, cost_values)
        if cost.compares_one_hot:
            return convert_one_hot_to_scores(self.compute_probabilities(scores))
        return self.compute_log_odds(scores)

    def compute_cost(self, loss_spec: LossSpec, scores: np.ndarray, examples: Examples) -> float:
        inputs = self.compute_cost_inputs(loss_spec, scores, examples.cost_values)
        return evaluate_scores(loss_spec, inputs, examples)


def select_top_class(scores: np.ndarray) -> np.ndarray:
    """Return each row's class index. Ties go to the first class, as in `links.find_top_class`."""
    return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)


def compute_softmax(log_odds: np.ndarray) -> np.ndarray:
    """Return each class's probability in the kernel's arithmetic, which is reproducible."""
    if log_odds.shape[1] == 1:
        log_odds = np.hstack([np.zeros_like(log_odds), log_odds])
    return apply_link("probabilities", log_odds).astype(float)


def _mark_lowest_expected_cost(
    loss_spec: LossSpec, probabilities: np.ndarray, cost_values: np.ndarray | None
) -> np.ndarray:
    """Return one-hot scores of the prediction with the lowest expected cost under `probabilities`.

    Expected costs are summed in float64, in the order of the true classes.
    """
    matrix, expected = loss_spec[MATRIX], np.zeros(probabilities.shape)
    for true_class, probability in enumerate(probabilities.T):
        expected += probability[:, None] * matrix.compute_row_costs(true_class, cost_values)
    is_lowest = expected.argmin(axis=1)[:, None] == np.arange(loss_spec.class_count)
    return convert_one_hot_to_scores(is_lowest).astype(np.float32)
