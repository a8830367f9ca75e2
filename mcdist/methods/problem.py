"""The objective of a search: a network's cost on rows, or any function of a vector."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mcdist.kernel.context import to_blocks
from mcdist.kernel.scorer import Scorer
from mcdist.methods.box import Box
from mcdist.methods.coordinates import Coordinates, StandardizedCoordinates, fit_coordinates
from mcdist.methods.options import DEFAULT_BOUND
from mcdist.model import callbacks
from mcdist.model.activations import get_activation
from mcdist.model.costs import Cost, LossSpec, get_cost_definition, make_surrogate_loss_spec
from mcdist.model.examples import Examples, concatenate_examples
from mcdist.model.network import Network
from mcdist.model.objective import Objective
from mcdist.model.symmetry import align_draws
from mcdist.model.user_function import UserFunction

# "standardized": the training rows, for scoring points in `Problem.coordinates`.
# "selection": the rows that select among models, if the problem `has_validation`.
RowSubset = Literal["train", "validation", "standardized", "selection"]

MIN_VALIDATION_ROWS = 5  # effective rows per class that model selection needs


class Problem:
    """Base class. Scorers are cached per thread, and are not pickled with the problem."""

    box: Box
    is_network = False
    row_count = 1
    effective_row_count = 1.0  # Kish's effective sample size
    has_validation = False  # whether validation rows select among models
    has_surrogate = False  # whether the cost has a smooth surrogate
    smooth_cost: Cost | None = None  # the surrogate, or the cost itself if it needs none
    is_piecewise_constant = False  # whether the hidden activation is
    min_cost = -np.inf  # a chain stops when it reaches this cost
    min_class_rows = np.inf  # effective rows of the rarest class

    @functools.cached_property
    def penalty_mask(self) -> np.ndarray:
        """Per weight, the coefficient of its squared coordinate in the L2 penalty."""
        return np.zeros(len(self.box.low), np.float32)

    @functools.cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.box)

    def get_initial_region(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the center and half width of the region to search first, in `coordinates`."""
        return self.box.center, self.box.half_width

    def get_scorer(self, subset: RowSubset = "train", surrogate: bool = False) -> Scorer:
        if subset == "standardized" and self.coordinates.is_identity:
            subset = "train"
        cache, key = self._cache, (subset, surrogate and self.has_surrogate, threading.get_ident())
        if key not in cache or cache[key].error:
            cache[key] = self._build_scorer(*key[:2])
        return cache[key]

    def compute_costs(self, weights: np.ndarray, limit: float = np.inf) -> np.ndarray:
        return self.get_scorer().compute_costs(weights, limit)

    def align_draws(self, draws: np.ndarray, leader: np.ndarray) -> np.ndarray:
        return draws

    def supports_subsampling(self, surrogate: bool) -> bool:
        """Return whether a row subsample approximates the cost, or its surrogate if `surrogate`."""
        return False

    def _build_scorer(self, subset: RowSubset, surrogate: bool) -> Scorer:
        raise NotImplementedError

    @functools.cached_property
    def _cache(self) -> dict[Any, Any]:
        return {}

    def get_cached(self, key: Any, build: Callable[[], Any]) -> Any:
        """Return `build()`, cached under `key` together with the scorers."""
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]

    def clear_cache(self) -> None:
        """Free the scorers and their copies of the rows."""
        self.__dict__.pop("_cache", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_cache"}


@dataclass(eq=False)
class FunctionProblem(Problem):
    """Minimizes `function`(`origin` + `unit` * weights), since weights are only float32."""

    function: UserFunction
    box: Box
    origin: np.ndarray
    unit: np.ndarray

    def to_parameters(self, weights: np.ndarray) -> np.ndarray:
        return self.origin + self.unit * weights.clip(self.box.low, self.box.high)

    def _build_scorer(self, subset: RowSubset, surrogate: bool) -> Scorer:
        scorer, function, size = Scorer(rows=1), self.function.get_callable(), len(self.box.low)

        def evaluate_function(_: int, address: int, *__: int) -> float:
            vector = self.to_parameters(callbacks.view_float_buffer(address, size))
            return callbacks.to_scalar(self.function, function(vector))

        scorer.set_fields(
            measure=callbacks.PythonCallback(scorer, self.function, 5, evaluate_function)
        )
        return scorer


@dataclass(eq=False)
class NetworkProblem(Problem):
    network: Network
    loss_spec: LossSpec
    box: Box
    train: Examples
    validation: Examples | None = None
    # For a cascade's node, each class's side or -1. Nodes share `train` and filter it on use.
    sides: np.ndarray | None = None
    ordered: bool = False  # whether the rows are in order of time; if not, they are shuffled
    feature_kinds: np.ndarray | None = None  # features of one kind share a prior
    # The `feature_signs` of `methods.monotonic`, or None. `box` includes their constraints.
    monotonic_signs: np.ndarray | None = None

    is_network = True

    def __post_init__(self) -> None:
        counts = self._count_class_rows(self.train)
        groups = np.where(self._get_labels(self.train) >= 0, 0, -1)
        self.row_count = int((groups == 0).sum())
        self.effective_row_count = float(_count_effective_rows(groups, self.train.weights, 1)[0])
        val_counts = self._count_class_rows(self.validation) if self.validation else 0 * counts
        self._is_underrepresented = (counts > 0) & (val_counts < MIN_VALIDATION_ROWS - 1e-6)
        # Selection needs at least two classes with enough validation rows.
        is_validated = (counts > 0) & ~self._is_underrepresented
        is_classifier = bool(self.loss_spec.class_count)
        self.has_validation = bool(is_validated.sum() >= 2 if is_classifier else val_counts[0])
        cost = get_cost_definition(self.loss_spec.cost)
        self.has_surrogate = bool(cost.surrogate_loss) or not isinstance(self.loss_spec.cost, str)
        smooth_loss = self._get_surrogate_loss() if self.has_surrogate else self.loss_spec
        self.smooth_cost = get_cost_definition(smooth_loss.cost)
        has_hidden = len(self.network.sizes) > 2
        self.is_piecewise_constant = (
            has_hidden and get_activation(self.network.activation).is_piecewise_constant
        )
        self.min_cost = -np.inf if self.has_validation else cost.lower_bound
        if is_classifier:
            self.min_class_rows = float(counts[counts > 0].min(initial=np.inf))

    @functools.cached_property
    def penalty_mask(self) -> np.ndarray:
        mask = np.ones(self.network.weight_count, np.float32)
        for layer in self.network.split_layers(mask):
            layer[:, -1] = 0  # biases
        return mask

    @functools.cached_property
    def coordinates(self) -> Coordinates:
        return fit_coordinates(self.network, self.loss_spec, self.train, self.box)

    def get_initial_region(self) -> tuple[np.ndarray, np.ndarray]:
        """Limit the half width to DEFAULT_BOUND, since large weights saturate the units."""
        box = self.coordinates.box
        return np.clip(0.0, box.low, box.high), np.minimum(box.half_width, DEFAULT_BOUND)

    def get_examples(self, subset: RowSubset = "train") -> Examples:
        if subset == "selection":
            return self._build_selection_examples()
        if subset == "standardized" and isinstance(self.coordinates, StandardizedCoordinates):
            return self.coordinates.transform_examples(self.get_examples())
        examples = self.validation if subset == "validation" and self.validation else self.train
        return examples if self.sides is None else examples.select_node_rows(self.sides)

    def align_draws(self, draws: np.ndarray, leader: np.ndarray) -> np.ndarray:
        return align_draws(self.network, draws, leader, self.box.low, self.box.high)

    def supports_subsampling(self, surrogate: bool) -> bool:
        cost = self.smooth_cost if surrogate else get_cost_definition(self.loss_spec.cost)
        return bool(cost and cost.supports_subsampling)

    def _get_labels(self, examples: Examples) -> np.ndarray:
        """Return each row's class, or -1 if the node excludes it; zeros in a regression."""
        if not self.loss_spec.class_count:
            return np.zeros(len(examples), int)
        labels = examples.targets[:, 0].astype(int)
        return labels if self.sides is None else self.sides[labels]

    def _count_class_rows(self, examples: Examples) -> np.ndarray:
        return _count_effective_rows(
            self._get_labels(examples), examples.weights, self.loss_spec.class_count or 1
        )

    def _build_selection_examples(self) -> Examples:
        """Return the validation rows, plus the training rows of underrepresented classes."""
        validation, train = self.get_examples("validation"), self.get_examples()
        if not (self.loss_spec.class_count and self._is_underrepresented.any()):
            return validation
        # Each class retains its fraction of the total weight.
        fraction = validation.weights.sum() / (validation.weights.sum() + train.weights.sum())
        substitutes = train.take_rows(self._is_underrepresented[train.targets[:, 0].astype(int)])
        combined = concatenate_examples([validation, substitutes])
        factors = np.where(self._is_underrepresented, fraction, 1.0)
        labels = combined.targets[:, 0].astype(int)
        return dataclasses.replace(combined, weights=combined.weights * factors[labels])

    def _build_scorer(self, subset: RowSubset, surrogate: bool) -> Scorer:
        if subset not in self._cache:
            examples = self.get_examples(subset)
            self._cache[subset] = examples, to_blocks(examples.inputs)
        loss_spec = self._get_surrogate_loss() if surrogate else self.loss_spec
        if subset == "standardized" and isinstance(self.coordinates, StandardizedCoordinates):
            loss_spec = self.coordinates.transform_loss(loss_spec)
        return Objective(self.network, loss_spec, *self._cache[subset]).build_scorer()

    def _get_surrogate_loss(self) -> LossSpec:
        return make_surrogate_loss_spec(self.loss_spec, self.get_examples()) or self.loss_spec


def _count_effective_rows(groups: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return Kish's effective sample size of each of `count` groups, excluding group -1."""
    relative = weights / weights.max()
    total, squares = (
        np.bincount(groups + 1, terms, count + 1)[1:] for terms in (relative, relative * relative)
    )
    return total * total / np.where(squares > 0, squares, 1)
