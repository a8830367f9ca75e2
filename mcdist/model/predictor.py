"""A trained model on encoded inputs: one network, an ensemble, or a cascade of either."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.decision import Decision
from mcdist.model.ensemble import Ensemble
from mcdist.model.examples import Examples
from mcdist.model.intervals import EnsembleDeviation, Interval, ResidualQuantiles
from mcdist.model.links import INVERSE_LINKS
from mcdist.model.loss_spec import EXPOSURE
from mcdist.model.network import Network
from mcdist.model.objective import apply_link
from mcdist.model.tree import CascadeSplit


@dataclass(frozen=True)
class Predictor:
    network: Network  # of every member of every node
    loss_spec: LossSpec
    nodes: tuple[Ensemble, ...]
    splits: tuple[CascadeSplit, ...] = ()  # one per node in a cascade
    decision: Decision = Decision()
    interval_model: ResidualQuantiles | EnsembleDeviation | None = None
    link: str = ""  # from the pooled outputs to the scores, if the search's cost had another link

    @property
    def needs_cost_values(self) -> bool:
        """Whether a prediction depends on a column that the cost reads."""
        return self.decision.needs_cost_values or self.loss_spec[EXPOSURE] is not None

    def compute_scores(self, inputs: np.ndarray) -> np.ndarray:
        """Return the scores from which all predictions derive, float32 (rows, outputs)."""
        outputs = (node.compute_outputs(self.network, inputs) for node in self.nodes)
        return self.combine_outputs(outputs)

    def combine_outputs(self, outputs: Iterable[np.ndarray]) -> np.ndarray:
        """Return the scores, given each node's `outputs`.

        A cascade's scores are log-probabilities of the classes, summed along the path to each leaf.
        """
        if not self.splits:
            return apply_link(self.link, next(iter(outputs))) if self.link else next(iter(outputs))
        scores = None
        for node, split, output in zip(self.nodes, self.splits, outputs, strict=True):
            log_odds = node.compute_log_odds(output)
            if len(self.splits) == 1:
                return log_odds if split.right == (1,) else -log_odds
            if scores is None:
                scores = np.zeros((self.loss_spec.class_count, len(log_odds)), np.float32)
            left, right = apply_link("log-sigmoid", np.hstack([-log_odds, log_odds])).T
            scores[list(split.left)] += left
            scores[list(split.right)] += right
        assert scores is not None
        return scores.T

    def compute_node_log_odds(self, inputs: np.ndarray, node_index: int) -> np.ndarray:
        node = self.nodes[node_index]
        return node.compute_log_odds(node.compute_outputs(self.network, inputs))

    def predict_classes(
        self, scores: np.ndarray, cost_values: np.ndarray | None = None
    ) -> np.ndarray:
        return self.decision.predict_classes(self.loss_spec, scores, cost_values)

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return self.decision.compute_probabilities(scores)

    def predict_values(
        self, scores: np.ndarray, cost_values: np.ndarray | None = None
    ) -> np.ndarray:
        return convert_to_predictions(self.loss_spec, scores, cost_values)

    def compute_interval(
        self, inputs: np.ndarray, predictions: np.ndarray, level: float, extrapolation: np.ndarray
    ) -> Interval:
        """Return the ends around `predictions` that hold a new target with probability `level`."""
        model = self.interval_model
        if isinstance(model, EnsembleDeviation):
            outputs = model.compute_interval(self.network, self.nodes[0].members, inputs, level)
            return Interval(*map(self.predict_values, outputs))
        assert model
        return model.compute_interval(predictions, level, extrapolation)

    def compute_member_std(
        self, inputs: np.ndarray, cost_values: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the standard deviation of the members' predictions, shape (rows, targets)."""
        node = self.nodes[0]
        center = self.predict_values(self.compute_scores(inputs), cost_values)
        total, squares = np.zeros(center.shape), np.zeros(center.shape)
        for member in node.split_members():  # one at a time, since there may be hundreds
            outputs = member.compute_outputs(self.network, inputs)
            deviation = self.predict_values(self.combine_outputs([outputs]), cost_values) - center
            total, squares = total + deviation, squares + deviation * deviation
        count = len(node.members)
        return np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))

    def compute_display_scores(
        self, scores: np.ndarray, cost_values: np.ndarray | None
    ) -> np.ndarray:
        """Return `scores` as the cost takes them, with a binary one-hot estimate uncentred."""
        if self.decision.rule == "expected cost":
            return scores
        cost_inputs = self.decision.compute_cost_inputs(self.loss_spec, scores, cost_values)
        if get_cost_definition(self.loss_spec.cost).compares_one_hot:
            return cost_inputs.astype(float) + 0.5 * (self.loss_spec.class_count == 2)
        return cost_inputs

    def get_summary_fields(self) -> dict[str, int]:
        """Return the summary keys that are specific to this type of model."""
        return {}

    def compute_cost(self, examples: Examples, scores: np.ndarray | None = None) -> float:
        scores = self.compute_scores(examples.inputs) if scores is None else scores
        return self.decision.compute_cost(self.loss_spec, scores, examples)


def convert_to_predictions(
    loss_spec: LossSpec, scores: np.ndarray, cost_values: np.ndarray | None = None
) -> np.ndarray:
    """Return a regression's predictions, float64 (rows, targets), as `Cost.link` describes them."""
    cost = get_cost_definition(loss_spec.cost)
    values = (apply_link(cost.link, scores) if cost.link else scores).astype(float)
    if not cost.estimates_target:
        return values
    exposure = loss_spec.get_exposure(cost_values)
    return (values * loss_spec.target_scale + loss_spec.target_mean) * exposure


def convert_to_scores(
    loss_spec: LossSpec, predictions: np.ndarray, cost_values: np.ndarray | None
) -> np.ndarray:
    """Invert `convert_to_predictions`. The score is NaN where `predictions` has no inverse."""
    with np.errstate(all="ignore"):
        values = loss_spec.standardize_targets(predictions / loss_spec.get_exposure(cost_values))
        return INVERSE_LINKS[get_cost_definition(loss_spec.cost).link](values)
