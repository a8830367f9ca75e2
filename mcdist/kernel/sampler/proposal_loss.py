"""The passes over the rows that apply a proposed move and return the summed loss.

A pass has the signature f(cache, preactivations, column), all addresses. It adds the cache's `step`
times `column` to `preactivations`, which are a hidden unit's or an output's. The `cache` module
describes what must be done first.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from mcdist.kernel.columns import LANES, compile_emitter
from mcdist.kernel.elementary import exp, log
from mcdist.kernel.lanes import F32, F64, I64, Index, Lanes, Memory, Variable, emit_loop
from mcdist.kernel.layers import get_register_width
from mcdist.kernel.pointers import emit_call

_ADDRESSES = (
    # Columns of float32, `stride` apart.
    "inputs",  # ones, then the inputs
    "preactivations",  # of each hidden unit
    "activations",  # ones, then each hidden unit's
    "scores",  # each output plus its offset
    "offsets",  # minus the targets, for a loss of residuals
    "targets",  # a pointwise loss's first column for each output, then its second, and so on
    "weights",  # of the rows; 0 for the padding
    "labels",  # class indices
    "signs",  # -1 in the rows of the open output's class, else 1
    "scratch",  # three columns
    "suffix_sums",  # multiclass: the log-sum-exp of all later scores; custom loss: proposed scores
    "coefficients",  # of the surrogate, and then a copy of the open unit's pre-activations
    # Other arrays.
    "node_factors",  # float32: the surrogate's factor for each class and node
    "factors",  # float32 buffer for one weight matrix
    "outgoing_weights",  # float32 (outputs,): those of the open unit
    "noise_rates",  # float32 (outputs,): multiplies each output's pointwise loss
    "constants",  # float64: see `LossArguments.constant`
    # The sparse inputs; see `sparse`.
    "is_sparse",  # bool (features + 1,), or 0 if no input is
    "sparse_starts",  # int64: the index of each input's first entry, then the count of all
    "sparse_rows",  # int32, of each entry
    "sparse_values",  # float32, likewise
    # Functions, and the context with which custom ones are called.
    "unit_pass",
    "surrogate_pass",
    "sparse_pass",
    "output_pass",
    "dispersion_pass",
    "activation",
    "measure",
    "scoring_context",
)
_COUNTS = ("rows", "padded_rows", "stride", "unweighted_rows", "features", "units", "outputs")
CACHE_RECORD = np.dtype(
    [(name, np.int64) for name in (*_ADDRESSES, *_COUNTS, "is_multiclass")]
    + [(name, np.float64) for name in ("step", "max_row_loss", "measure_scale", "measure_offset")]
)

_CHUNK_ROWS = 16 * LANES  # summed in float32; a product of 64 factors up to 2 cannot overflow
_BLOCK_REGISTERS = 4
_MAX_EXPONENT = 60.0


@dataclass(frozen=True)
class LossArguments:
    """The arguments of a pointwise loss for one output. Each lane holds one row."""

    score: Lanes  # the output plus its offset
    columns: list[Lanes]
    constant: Callable[[int], Lanes]


Pointwise = Callable[[LossArguments], Lanes]


@dataclass(frozen=True)
class Loss:
    name: str  # must identify the other fields, since it keys the compiled code
    kind: Literal["pointwise", "binary", "multiclass", "custom"]
    pointwise: Pointwise | None = None
    column_count: int = 0  # of `LossArguments.columns`
    dispersion_statistic: Pointwise | None = None  # if it is not the pointwise loss


@dataclass(frozen=True)
class LossTerm:
    """A row's loss is `linear` + log(`factor`), so that many rows can share one logarithm."""

    linear: Lanes
    factor: Lanes | None = None


def _emit_softplus(z: Lanes, sign: Lanes) -> LossTerm:
    """Return softplus(`sign` * `z`), with the arithmetic of `elementary.softplus`."""
    return LossTerm((z * sign).clamp_min(0.0), exp(-abs(z)) + 1.0)


class ProposalEmitter:
    def __init__(self, loss: Loss, cache: Lanes, preactivations: Lanes, column: Lanes) -> None:
        self.loss, self.builder = loss, cache.builder
        # The rows in one block. With narrow registers, `LANES` of them would spill to the stack.
        self.width = min(LANES, _BLOCK_REGISTERS * get_register_width())
        self.preactivations, self.column = (
            Memory.from_address(preactivations),
            Memory.from_address(column),
        )
        # Loaded once, since LLVM cannot prove that stores to the rows do not alias them.
        self.fields: dict[str, Lanes] = {}
        for index, name in enumerate(CACHE_RECORD.names or ()):
            record = Memory.from_address(cache, F64 if CACHE_RECORD[name].kind == "f" else I64)
            self.fields[name] = record.load(index)
        self.step = self.get_float32("step")
        self._output_index = (preactivations - self.fields["scores"]) // (self.fields["stride"] * 4)

    def get_float32(self, name: str) -> Lanes:
        return self.fields[name].cast("fptrunc", F32)

    def get_memory(self, name: str, column: Index = 0) -> Memory:
        return Memory.from_address(self.fields[name]) + self.fields["stride"] * column

    def load_block(self, name: str, row: Lanes, column: Index = 0) -> Lanes:
        return self.get_memory(name, column).load(row, self.width)

    def apply_step(self, row: Lanes) -> Lanes:
        values = self.preactivations.load(row, self.width)
        values = self.column.load(row, self.width).fma(self.step, values)
        self.preactivations.store(row, values)
        return values

    def iterate_blocks(self) -> Any:
        return self._iterate_offsets(self.fields["padded_rows"])

    def _iterate_offsets(self, row_count: Lanes) -> Any:
        return (block * self.width for block in emit_loop(self.builder, row_count // self.width))

    def emit_unit_loss(self, apply: Callable[[Lanes], Lanes] | None) -> Lanes:
        if apply is None:
            for row in self.iterate_blocks():
                self.get_memory("scratch", 2).store(row, self.apply_step(row))
            self._call_field(
                "activation", self.get_memory("scratch", 2), self.fields["padded_rows"]
            )

        def load_activation(row: Lanes) -> Lanes:
            return apply(self.apply_step(row)) if apply else self.load_block("scratch", row, 2)

        if self.loss.kind == "custom":
            return self._emit_custom_unit_loss(load_activation)
        splits_loop = self.loss.kind != "pointwise" or self.loss.column_count > 0
        return self.sum_rows(load_activation, self.emit_unit_term, splits_loop)

    def emit_unit_term(self, row: Lanes, activation: Lanes) -> LossTerm:
        """Return the loss of the block at `row`, if the open unit has this `activation`."""
        return {
            "pointwise": self._sum_over_outputs,
            "binary": self._emit_binary_term,
            "multiclass": self._emit_multiclass_term,
        }[self.loss.kind](row, activation)

    def emit_unit_difference(self, row: Lanes, first: Lanes, second: Lanes) -> Lanes:
        """Return the block's weighted loss at the activation `first`, minus that at `second`."""
        minuend, subtrahend = (self.emit_unit_term(row, value) for value in (first, second))
        difference = minuend.linear - subtrahend.linear
        if minuend.factor and subtrahend.factor:
            difference += log(minuend.factor) - log(subtrahend.factor)
        return difference * self.load_block("weights", row)

    def emit_output_loss(self) -> Lanes:
        """A pointwise loss covers only the open output, without its noise rate, and is capped."""
        if self.loss.kind == "custom":
            for row in self.iterate_blocks():
                self.apply_step(row)
            return self._emit_custom_loss(self.get_memory("scores"))
        if self.loss.kind == "pointwise":
            max_row_loss, output = self.get_float32("max_row_loss"), self._output_index

            def compute_term(row: Lanes, score: Lanes) -> LossTerm:
                return LossTerm(self._compute_pointwise(row, score, output).clamp_max(max_row_loss))

            return self.sum_rows(self.apply_step, compute_term)
        return self.sum_rows(
            self.apply_step, lambda row, z: _emit_softplus(z, self.load_block("signs", row))
        )

    def _compute_score(self, row: Lanes, activation: Lanes, output: Index) -> Lanes:
        return activation.fma(
            self.get_memory("outgoing_weights").load(output), self.load_block("scores", row, output)
        )

    def _compute_pointwise(self, row: Lanes, score: Lanes, output: Index) -> Lanes:
        def load_constant(index: int) -> Lanes:
            constant = Memory.from_address(self.fields["constants"], F64).load(index)
            return score.coerce(constant.cast("fptrunc", F32))

        columns = [
            self.load_block("targets", row, self.fields["outputs"] * index + output)
            for index in range(self.loss.column_count)
        ]
        assert self.loss.pointwise
        return self.loss.pointwise(LossArguments(score, columns, load_constant))

    def _sum_over_outputs(self, row: Lanes, activation: Lanes) -> LossTerm:
        def compute_loss(output: Index) -> Lanes:
            return self._compute_pointwise(
                row, self._compute_score(row, activation, output), output
            )

        noise_rates = self.get_memory("noise_rates")
        total = Variable(compute_loss(0) * noise_rates.load(0))
        for index in emit_loop(self.builder, self.fields["outputs"] - 1):
            total.set(compute_loss(index + 1).fma(noise_rates.load(index + 1), total.get()))
        return LossTerm(total.get())

    def _emit_binary_term(self, row: Lanes, activation: Lanes) -> LossTerm:
        return _emit_softplus(
            self._compute_score(row, activation, 0), self.load_block("signs", row)
        )

    def _emit_multiclass_term(self, row: Lanes, activation: Lanes) -> LossTerm:
        """Relative to the true class's score, the sum is at least 1, so no maximum is needed."""
        true_score = activation.fma(
            self.load_block("scratch", row, 1), self.load_block("scratch", row, 0)
        )
        total = Variable(true_score.coerce(0.0))
        for output in emit_loop(self.builder, self.fields["outputs"]):
            margin = self._compute_score(row, activation, output) - true_score
            total.set(total.get() + exp(margin.clamp_max(_MAX_EXPONENT)))
        return LossTerm(log(total.get()))

    def _emit_custom_unit_loss(self, load_activation: Callable[[Lanes], Lanes]) -> Lanes:
        for row in self.iterate_blocks():
            activation = load_activation(row)
            for output in emit_loop(self.builder, self.fields["outputs"]):
                self.get_memory("suffix_sums", output).store(
                    row, self._compute_score(row, activation, output)
                )
        noise_rates = self.get_memory("noise_rates").load(0).cast("fpext", F64)
        return self._emit_custom_loss(self.get_memory("suffix_sums")) * noise_rates

    def _emit_custom_loss(self, scores: Memory) -> Lanes:
        rows = self.fields["rows"]
        mean = self._call_field("measure", scores, rows.coerce(0), rows, rows.coerce(0))
        return (mean - self.fields["measure_offset"]) * self.fields["measure_scale"]

    def _call_field(self, name: str, values: Memory, *arguments: Lanes) -> Lanes:
        address = self.builder.ptrtoint(values.pointer, I64)
        passed = [
            self.fields["scoring_context"].value,
            address,
            *(item.value for item in arguments),
        ]
        return Lanes(self.builder, emit_call(self.builder, self.fields[name].value, passed))

    def sum_rows(
        self,
        load_value: Callable[[Lanes], Lanes],
        compute_term: Callable[[Lanes, Lanes], LossTerm],
        splits_loop: bool = False,
    ) -> Lanes:
        """Sum compute_term(row, load_value(row)). The first `unweighted_rows` have weight 1."""

        def compute_weighted_term(row: Lanes, value: Lanes) -> LossTerm:
            term = compute_term(row, value)
            loss = term.linear + log(term.factor) if term.factor else term.linear
            return LossTerm(loss * self.load_block("weights", row))

        total = Variable(Lanes(self.builder, F64(0.0)).broadcast(8))
        boundary = self.fields["unweighted_rows"]
        self._accumulate_rows(
            total, load_value, compute_term, splits_loop, boundary.coerce(0), boundary
        )
        self._accumulate_rows(
            total,
            load_value,
            compute_weighted_term,
            splits_loop,
            boundary,
            self.fields["padded_rows"],
        )
        return total.get().sum_lanes()

    def _accumulate_rows(
        self,
        total: Variable,
        load_value: Callable[[Lanes], Lanes],
        compute_term: Callable[[Lanes, Lanes], LossTerm],
        splits_loop: bool,
        start: Lanes,
        stop: Lanes,
    ) -> None:
        """`splits_loop` divides a long dependency chain in two, so that more blocks overlap.

        Row i goes to accumulator i % `LANES`, so the sum does not depend on `width`.
        """
        zero = self.step.coerce(0.0).broadcast(LANES)
        values = Memory.allocate_stack(self.builder, _CHUNK_ROWS)
        linear, product = (Memory.allocate_stack(self.builder, LANES) for _ in range(2))
        for chunk in emit_loop(self.builder, (stop - start + (_CHUNK_ROWS - 1)) // _CHUNK_ROWS):
            first = start + chunk * _CHUNK_ROWS
            count = (stop - first).clamp_max(_CHUNK_ROWS)
            for offset in self._iterate_offsets(count) if splits_loop else ():
                values.store(offset, load_value(first + offset))
            linear.store(0, zero)
            product.store(0, zero.coerce(1.0))
            for offset in self._iterate_offsets(count):
                row, lane = first + offset, offset % LANES if self.width < LANES else 0
                term = compute_term(
                    row, values.load(offset, self.width) if splits_loop else load_value(row)
                )
                linear.store(lane, linear.load(lane, self.width) + term.linear)
                if term.factor:
                    product.store(lane, product.load(lane, self.width) * term.factor)
            subtotal = _reduce_lanes(linear.load(0, LANES), operator.add, 16)
            if term.factor:
                subtotal += log(_reduce_lanes(product.load(0, LANES), operator.mul, 16))
            total.set(total.get() + _reduce_lanes(subtotal, operator.add, 8).cast("fpext", F64))


def _reduce_lanes(lanes: Lanes, combine: Callable[[Lanes, Lanes], Lanes], width: int) -> Lanes:
    while lanes.width > width:
        lanes = combine(*lanes.split(lanes.width // 2))
    return lanes


def compile_unit_loss(loss: Loss, name: str, apply: Callable[[Lanes], Lanes] | None) -> int:
    """Return the pass for a unit whose activation is `apply`, or if that is None the cache's.

    `name` must identify `apply`, since it keys the compiled code.
    """
    return compile_emitter(
        f"unit pass {loss.name} {name}",
        lambda *addresses: ProposalEmitter(loss, *addresses).emit_unit_loss(apply),
    )


def compile_output_loss(loss: Loss) -> int:
    return compile_emitter(
        f"output pass {loss.name}",
        lambda *addresses: ProposalEmitter(loss, *addresses).emit_output_loss(),
    )


def compile_dispersion_statistic(loss: Loss) -> int:
    """Return an output pass that sums the statistic from which the noise rate is drawn."""
    if loss.dispersion_statistic:
        loss = replace(loss, name=f"{loss.name} dispersion", pointwise=loss.dispersion_statistic)
    return compile_output_loss(loss)
