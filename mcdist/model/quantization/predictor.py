"""A model that predicts in integers. No sum overflows 32 bits, whatever the inputs.

    sum        = bias + weights @ levels
    activation = sign or step of the sum; for relu, min(max(sum, 0) >> unit_shift, MAX_ACTIVATION)
    total      = output weights @ activations, clipped to ±max_total
    score      = score + (total * multiplier >> shift) + bias, saturated, for each member in turn

Without hidden units, the activations are the levels. In a cascade, a class's score starts at its
offset and adds, saturated, the `approximate_log_sigmoid` of each node on the path to its leaf.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import numpy as np

from mcdist.model.activations import get_activation
from mcdist.model.costs import LossSpec
from mcdist.model.costs.definition import convert_one_hot_to_scores
from mcdist.model.costs.matrix import MATRIX
from mcdist.model.decision import Decision
from mcdist.model.ensemble import Ensemble
from mcdist.model.network import Network
from mcdist.model.predictor import Predictor, convert_to_predictions
from mcdist.model.quantization.fixed_point import (
    SCORE_UNIT,
    approximate_log_sigmoid,
    approximate_odds,
    saturate_scores,
)
from mcdist.model.quantization.packing import BitPacker, PackedInput
from mcdist.model.quantization.quantizer import get_power_of_ten, to_fixed_point
from mcdist.serialization import stored

MAX_ACTIVATION = 2**13 - 1
_BATCH_ELEMENTS = 2**21


@stored("whole.arithmetic")
@dataclass(frozen=True)
class IntegerArithmetic:
    """The parameters of a quantized model besides its weights and decision rule."""

    bits: Annotated[int, "bits"]
    input_bits: Annotated[int, "input_bits"]
    unit_shift: Annotated[int, "unit_shift"]
    shift: Annotated[int, "shift"] = 0
    # [node][member][output]
    multipliers: Annotated[tuple[tuple[tuple[int, ...], ...], ...], "multipliers"] = ()
    # For each target, a prediction is (score + base) / 10**decimals.
    bases: Annotated[tuple[int, ...], "bases"] = ()
    decimals: Annotated[tuple[int, ...], "decimals"] = ()

    @property
    def max_total(self) -> int:
        return (2**30 - 1) // max(1, *(int(np.max(node)) for node in self.multipliers))


@stored("whole.decision")
@dataclass(frozen=True)
class QuantizedDecision(Decision):
    """Integer scores include `integer_offsets`. The predictor's scores are log-odds without."""

    integer_offsets: Annotated[tuple[int, ...], "whole_offsets"] = ()  # one per output
    # For expected costs: the matrix's factors, the cost columns' decimals, and the odds' shift.
    costs: Annotated[tuple[tuple[int, ...], ...], "costs"] = ()
    cost_value_decimals: Annotated[int, "stake_decimals"] = 0
    power_shift: Annotated[int, "power_shift"] = 0

    def compute_decision_scores(
        self, loss_spec: LossSpec, scores: np.ndarray, cost_values: np.ndarray | None
    ) -> np.ndarray:
        if not loss_spec.class_count:
            return scores
        scores = np.rint(scores.astype(float) / SCORE_UNIT).astype(np.int64) + self.integer_offsets
        if not self.costs:
            return (scores * SCORE_UNIT).astype(np.float32)
        scores = np.hstack([0 * scores, scores]) if loss_spec.class_count == 2 else scores
        odds = approximate_odds(scores.max(axis=1, keepdims=True) - scores) >> self.power_shift
        matrix = replace(loss_spec[MATRIX], factors=self.costs)
        if cost_values is not None:
            cost_values = to_fixed_point(cost_values, self.cost_value_decimals)
        expected = np.zeros_like(odds)
        for true in range(loss_spec.class_count):
            costs = matrix.compute_row_costs(true, cost_values).astype(np.int64)
            expected += odds[:, [true]] * costs
        is_chosen = expected.argmin(axis=1)[:, None] == np.arange(loss_spec.class_count)
        return convert_one_hot_to_scores(is_chosen).astype(np.float32)


def compute_totals(
    network: Network, weights: np.ndarray, levels: np.ndarray, unit_shift: int
) -> np.ndarray:
    """Return one member's int64 (rows, outputs) totals. Float64 sums are exact in any order."""
    *hidden, output = network.split_layers(weights.astype(float))
    totals, step = [], _BATCH_ELEMENTS // max(network.sizes) + 1
    for start in range(0, max(len(levels), 1), step):
        activations = levels[start : start + step].astype(float)
        for layer in hidden:
            sums = activations @ layer[:, :-1].T + layer[:, -1]
            activations = compute_activations(network, sums, unit_shift)
        totals.append((activations @ output[:, :-1].T).astype(np.int64))
    return np.vstack(totals)


def compute_activations(network: Network, sums: np.ndarray, unit_shift: int) -> np.ndarray:
    if (off := get_off_activation(network)) is not None:
        return np.where(sums > 0, 1.0, off)
    return np.floor(sums / 2**unit_shift).clip(0, MAX_ACTIVATION)


def get_off_activation(network: Network) -> int | None:
    """Return a sign or step unit's activation for a sum of 0 or less; None for relu."""
    activation = get_activation(network.activation)
    return int(activation.mirror or 0) - 1 if activation.is_piecewise_constant else None


@dataclass(frozen=True, kw_only=True)
class QuantizedPredictor(Predictor):
    """A predictor whose members have integer weights."""

    decision: QuantizedDecision = field(default_factory=QuantizedDecision)
    arithmetic: IntegerArithmetic
    quantizers: tuple[PackedInput, ...]  # as in `Encoding`

    def compute_node_scores(self, inputs: np.ndarray, index: int) -> np.ndarray:
        scores = np.zeros((len(inputs), self.network.sizes[-1]), np.int64)
        for member_scores in self._compute_member_scores(inputs, index):
            scores = saturate_scores(scores + member_scores)
        return scores

    def _compute_member_scores(self, inputs: np.ndarray, index: int) -> Iterator[np.ndarray]:
        """Yield each member's term of the scores of node `index`."""
        arithmetic, members = self.arithmetic, self.nodes[index].members
        for weights, multipliers in zip(members, arithmetic.multipliers[index], strict=True):
            biases = self.network.split_layers(weights)[-1][:, -1].astype(np.int64)
            totals = compute_totals(self.network, weights, inputs, arithmetic.unit_shift)
            totals = totals.clip(-arithmetic.max_total, arithmetic.max_total)
            yield (totals * np.array(multipliers) >> arithmetic.shift) + biases

    def compute_integer_scores(self, inputs: np.ndarray) -> np.ndarray:
        """Return the C export's int64 (rows, outputs) scores, without a regression's bases."""
        if not self.splits:
            return self.compute_node_scores(inputs, 0)
        scores = np.tile(self.class_offsets, (len(inputs), 1))
        for index, split in enumerate(self.splits):
            odds = self.compute_node_scores(inputs, index)
            for side, sign in ((list(split.left), -1), (list(split.right), 1)):
                log_probability = approximate_log_sigmoid(sign * odds)
                scores[:, side] = saturate_scores(scores[:, side] + log_probability)
        return np.diff(scores) if self.loss_spec.class_count == 2 else scores

    @property
    def class_offsets(self) -> np.ndarray:
        return np.array((0, *self.decision.integer_offsets))[-self.loss_spec.class_count :]

    def compute_scores(self, inputs: np.ndarray) -> np.ndarray:
        scores = self.compute_integer_scores(inputs)
        if self.loss_spec.class_count:
            return ((scores - self.decision.integer_offsets) * SCORE_UNIT).astype(np.float32)
        numbers = (scores + self.arithmetic.bases) / self._decimal_factors
        return self.loss_spec.standardize_targets(numbers).astype(np.float32)

    def compute_node_log_odds(self, inputs: np.ndarray, index: int) -> np.ndarray:
        return (self.compute_node_scores(inputs, index) * SCORE_UNIT).astype(np.float32)

    def predict_values(
        self, scores: np.ndarray, cost_values: np.ndarray | None = None
    ) -> np.ndarray:
        """Rounding recovers the exact digits of the integer prediction."""
        factors = self._decimal_factors
        return np.rint(convert_to_predictions(self.loss_spec, scores) * factors) / factors

    def compute_member_std(
        self, inputs: np.ndarray, cost_values: np.ndarray | None = None
    ) -> np.ndarray:
        terms = list(self._compute_member_scores(inputs, 0))
        return np.std(terms, axis=0) * len(terms) / self._decimal_factors

    @property
    def _decimal_factors(self) -> np.ndarray:
        return np.array([get_power_of_ten(decimals) for decimals in self.arithmetic.decimals])

    def replace_members(self, members: Iterable[np.ndarray]) -> Self:
        return replace(self, nodes=tuple(Ensemble(node.astype(np.float32)) for node in members))

    def get_summary_fields(self) -> dict[str, int]:
        bits, input_bits = self.arithmetic.bits, self.arithmetic.input_bits
        return {"model_bytes": self.pack_model().byte_count, "bits": bits, "input_bits": input_bits}

    def pack_model(self) -> BitPacker:
        """Pack the model's integers in the order in which the C export reads them."""
        packer, class_count = BitPacker(), self.loss_spec.class_count
        packer.add_columns(self.quantizers)
        if self.splits:
            packer.add_values("offset", self.class_offsets)
        for index, node in enumerate(self.nodes):
            packer.add_values("members", [len(node.members)])
            for member in zip(node.members, self.arithmetic.multipliers[index], strict=True):
                self._pack_member(packer, *member)
            if self.splits:
                packer.add_values("side", self.splits[index].get_sides(class_count))
        packer.add_values("base", self.arithmetic.bases)
        if self.decision.costs:
            columns = self.loss_spec[MATRIX].column_indices
            for predicted, true in np.ndindex(class_count, class_count):
                packer.add_values("cost", [self.decision.costs[true][predicted]])
                packer.add_values("cost_column", [columns[true][predicted]] if columns else [])
        packer.add_tables(self.quantizers)  # last, since they are read by index
        return packer

    def _pack_member(
        self, packer: BitPacker, weights: np.ndarray, multipliers: Iterable[int]
    ) -> None:
        *hidden, output = self.network.split_layers(weights.astype(np.int64))
        if hidden:
            used_units = np.flatnonzero(output[:, :-1].any(axis=0))
            used_units = used_units if len(used_units) else np.zeros(1, int)
            packer.add_values("units", [len(used_units)])
            for unit in used_units:
                packer.add_values("unit_bias", hidden[0][unit, -1:])
                packer.add_values("weight", np.append(hidden[0][unit, :-1], output[:, unit]))
        else:
            packer.add_values("weight", output[:, :-1].T.ravel())
        for multiplier, bias in zip(multipliers, output[:, -1], strict=True):
            packer.add_values("multiplier", [multiplier])
            packer.add_values("bias", [bias])
