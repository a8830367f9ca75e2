"""Converts networks with integer weights, but real biases, scales and rule, to integers only."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Any

import numpy as np

from mcdist.kernel import variates
from mcdist.kernel.algebra import average_in_order
from mcdist.model.costs import LossSpec
from mcdist.model.costs.matrix import MATRIX, NO_COST_COLUMN
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.predictor import Predictor, convert_to_predictions
from mcdist.model.quantization.fixed_point import MAX_SCORE, POWER_BITS, SCORE_UNIT, round_to_bits
from mcdist.model.quantization.packing import BitPacker, PackedInput
from mcdist.model.quantization.predictor import (
    IntegerArithmetic,
    QuantizedDecision,
    QuantizedPredictor,
    compute_totals,
    get_off_activation,
)
from mcdist.model.quantization.quantizer import choose_decimals, get_power_of_ten
from mcdist.serialization import stored

_CALIBRATION_ROWS = 2048  # on which the ranges of sums are measured
_ACTIVATION_BITS = 10  # that those rows' relu activations may fill
_MULTIPLIER_BITS = 8
_COST_BITS, _SCALED_COST_BITS = 10, 23
_MAX_OFFSET = 2**13
_MAX_BIAS = 2**28


@stored("whole.widths")
@dataclass(frozen=True)
class BiasWidths:
    """The maximum bit widths of a hidden unit's bias and of an output's."""

    unit_bias: Annotated[int, "unit_bias"]
    bias: Annotated[int, "bias"]


def compute_max_bytes(
    network: Network,
    bits: int,
    widths: BiasWidths,
    quantizers: Sequence[PackedInput],
    loss_spec: LossSpec,
    node_count: int,
    member_count: int,
) -> int:
    """Return an upper bound on the bytes of `quantize_model`'s result, whatever the weights.

    `node_count` is that of a cascade, or 0 without one.
    """

    def count_bits(count: int, width: int) -> int:
        return count * width * (count > 1)  # a single value is a constant in the code

    packer, count = BitPacker(), max(node_count, 1) * member_count
    packer.add_columns(quantizers)
    packer.add_tables(quantizers)
    units, outputs, classes = sum(network.sizes[1:-1]), network.sizes[-1], loss_spec.class_count
    total = packer.bit_count + count * (network.weight_count - units - outputs) * bits
    total += count_bits(count * units, widths.unit_bias) + count_bits(count, units.bit_length())
    total += count_bits(count * outputs, widths.bias)
    total += count_bits(node_count, (member_count - 1).bit_length())
    if count > 1 or (outputs > 1 and not classes):  # a network's classes have one multiplier
        total += count * outputs * _MULTIPLIER_BITS
    if node_count:
        total += classes * (widths.bias + 2 * node_count)
    if not classes:
        total += count_bits(outputs, 24)
    elif loss_spec[MATRIX] and loss_spec.cost_column_names:
        total += classes**2 * (_SCALED_COST_BITS + len(loss_spec.cost_column_names).bit_length())
    elif loss_spec[MATRIX] and _compute_matrix_offset(loss_spec) is None:
        total += classes**2 * _COST_BITS
    return max(1, -(-total // 8))


def quantize_model(
    model: Predictor,
    steps: Sequence[np.ndarray],
    bits: int,
    input_bits: int,
    widths: BiasWidths,
    quantizers: tuple[PackedInput, ...],
    train: Examples,
) -> QuantizedPredictor:
    """Return `model` in integers. `steps` has each node's (members, outputs) weight step sizes."""
    network, loss_spec = model.network, model.loss_spec
    inputs = train.inputs[:: len(train) // _CALIBRATION_ROWS + 1]
    counts = np.array([len(node.members) for node in model.nodes])
    ends, members = np.cumsum(counts)[:-1], np.vstack([node.members for node in model.nodes])
    members = members.astype(float)
    *hidden, output = network.split_layers(members)
    output[..., :-1] = np.rint(output[..., :-1] / np.vstack(steps)[..., None])
    unit_shift = _round_units(network, hidden[0], inputs, widths) if hidden else 0
    arithmetic = IntegerArithmetic(bits, input_bits, unit_shift)

    # `score_scale` converts an output to score units. `means` are the nodes' mean scores.
    outputs = [node.compute_log_odds(node.compute_outputs(network, inputs)) for node in model.nodes]
    if loss_spec.class_count:
        decision = _quantize_decision(model, train, widths)
        score_scale: np.ndarray | float = model.decision.logit_scale / SCORE_UNIT
        means = np.array([average_in_order(each) for each in outputs]) * score_scale
        if not model.splits:
            means += np.array(model.decision.shifts or 0) / SCORE_UNIT + decision.integer_offsets
    else:
        decision, arithmetic = QuantizedDecision(), _add_target_decimals(arithmetic, loss_spec)
        decimal_factors = np.array([get_power_of_ten(decimals) for decimals in arithmetic.decimals])
        score_scale = np.array(loss_spec.target_scale) * decimal_factors
        predictions = convert_to_predictions(loss_spec, outputs[0])
        means = average_in_order(predictions)[None] * decimal_factors - arithmetic.bases

    member_scales = np.repeat([node.logit_scale for node in model.nodes] / counts, counts)[:, None]
    factors = np.vstack(steps) * member_scales * score_scale * 2**unit_shift
    shift = min(max(_MULTIPLIER_BITS - math.frexp(factors.max())[1], 0), 29)
    multipliers = round_to_bits(np.minimum(factors * 2**shift, MAX_SCORE), _MULTIPLIER_BITS)
    means = np.repeat(means / counts[:, None], counts, 0)
    for weights, factor, biases, mean in zip(
        members, multipliers, output[..., -1], means, strict=True
    ):
        totals = compute_totals(network, weights, inputs, unit_shift)
        biases[:] = mean - average_in_order(totals * factor >> shift)
    output[..., -1] = round_to_bits(output[..., -1].clip(-MAX_SCORE, MAX_SCORE), widths.bias)
    by_node = tuple(tuple(map(tuple, part.tolist())) for part in np.split(multipliers, ends))
    arithmetic = replace(arithmetic, shift=shift, multipliers=by_node)
    fields: dict[str, Any] = {
        "decision": decision,
        "arithmetic": arithmetic,
        "quantizers": quantizers,
    }
    quantized = QuantizedPredictor(network, loss_spec, (), model.splits, **fields)
    return quantized.replace_members(np.split(members + 0.0, ends))


def _round_units(
    network: Network, hidden: np.ndarray, inputs: np.ndarray, widths: BiasWidths
) -> int:
    """Round the biases of `hidden` in place, and return the right shift of a relu's sum."""
    biases = hidden[..., -1].clip(-_MAX_BIAS, _MAX_BIAS)
    is_binary = get_off_activation(network) is not None
    hidden[..., -1] = round_to_bits(np.ceil(biases) if is_binary else biases, widths.unit_bias)
    if is_binary:
        return 0
    largest = max((inputs.astype(float) @ each[:, :-1].T + each[:, -1]).max() for each in hidden)
    return max(int(max(largest, 0)).bit_length() - _ACTIVATION_BITS, 0)


def _choose_target_decimals(loss_spec: LossSpec) -> list[int]:
    """Give each target's standard deviation four digits, if its mean then fits 32 bits."""
    return [
        min(3 - Decimal(scale).adjusted(), 8 - Decimal(mean or scale).adjusted())
        for mean, scale in zip(loss_spec.target_mean, loss_spec.target_scale, strict=True)
    ]


def resolves_targets(loss_spec: LossSpec) -> bool:
    pairs = zip(loss_spec.target_scale, _choose_target_decimals(loss_spec), strict=True)
    return all(scale * get_power_of_ten(decimals) >= 10 for scale, decimals in pairs)


def _add_target_decimals(arithmetic: IntegerArithmetic, loss_spec: LossSpec) -> IntegerArithmetic:
    decimals = _choose_target_decimals(loss_spec)
    means = np.array(loss_spec.target_mean) * [get_power_of_ten(count) for count in decimals]
    bases = tuple(round_to_bits(means, 24).tolist())
    return replace(arithmetic, bases=bases, decimals=tuple(decimals))


def _quantize_decision(model: Predictor, train: Examples, widths: BiasWidths) -> QuantizedDecision:
    loss_spec, rule = model.loss_spec, model.decision.rule
    offsets = model.decision.get_effective_offsets(loss_spec.output_count)
    if rule == "expected cost":
        if (offset := _compute_matrix_offset(loss_spec)) is None:
            return _quantize_cost_matrix(loss_spec, train)
        offsets = np.array([offset])
    integers = (offsets / SCORE_UNIT).clip(-_MAX_OFFSET, _MAX_OFFSET)
    integers = round_to_bits(np.append(integers, 0), widths.bias)[:-1]
    return QuantizedDecision(
        rule="shares" if rule == "shares" else "offsets",
        offsets=tuple((integers * SCORE_UNIT).tolist()),
        integer_offsets=tuple(integers.tolist()),
    )


def _compute_matrix_offset(loss_spec: LossSpec) -> float | None:
    """Return the log-odds offset, if the cost matrix amounts to one threshold for all rows."""
    if not (regrets := loss_spec[MATRIX].regrets):
        return None
    risked, saved = regrets
    return variates.log(saved) - variates.log(risked)


def _quantize_cost_matrix(loss_spec: LossSpec, train: Examples) -> QuantizedDecision:
    """Return a rule whose expected costs fit 32 bits, or 64 if the matrix reads columns."""
    matrix, decimals = loss_spec[MATRIX], 0
    factors = np.array(matrix.factors, float)
    if matrix.column_indices:
        assert train.cost_values is not None
        is_fixed = np.array(matrix.column_indices) == NO_COST_COLUMN
        decimals = choose_decimals(np.sort(train.cost_values.ravel()))
        while abs(factors * is_fixed).max() * get_power_of_ten(decimals) > 2**16:
            decimals -= 1
        factors = np.where(is_fixed, factors * get_power_of_ten(decimals), factors)
        largest = abs(np.where(is_fixed, factors / 2**21, factors / 2**12)).max()
        free_bits = 63 - 44
    else:
        factors -= factors.min(axis=1, keepdims=True)  # which changes no choice
        largest, free_bits = factors.max() / (2**_COST_BITS - 1), 31 - _COST_BITS
    costs = np.rint(factors / (largest or 1)).astype(int)
    return QuantizedDecision(
        rule="expected cost",
        integer_offsets=(0,) * loss_spec.output_count,
        costs=tuple(map(tuple, costs.tolist())),
        cost_value_decimals=decimals,
        power_shift=max(POWER_BITS + (loss_spec.class_count - 1).bit_length() - free_bits, 0),
    )
