"""The fast path for sign units, whose activation is 1 or -1.

A row's loss delta is its loss with the unit on minus its loss with the unit off. It is computed
once, when the unit is opened. A move then needs only a multiply, a clamp and a sum for each row.
"""

from mcdist.kernel.columns import LANES, compile_emitter
from mcdist.kernel.lanes import F32, F64, Index, Lanes, Memory, Variable, emit_loop
from mcdist.kernel.pointers import define_float_intrinsic, define_intrinsic
from mcdist.kernel.sampler.proposal_loss import Loss, ProposalEmitter

STEP, PARTNER_STEP, INVERSE_WIDTH = range(3)  # indices in the float32 array `move`


def compile_loss_deltas(loss: Loss) -> int:
    """Return the address of f(cache, out, unused), which writes the open unit's loss deltas."""

    def emit_loss_deltas(cache: Lanes, out: Lanes, unused: Lanes) -> Lanes:
        emitter = ProposalEmitter(loss, cache, out, unused)
        for row in emitter.iterate_blocks():
            on, off = (Lanes(cache.builder, F32(sign)).broadcast(emitter.width) for sign in (1, -1))
            Memory.from_address(out).store(row, emitter.emit_unit_difference(row, on, off))
        return Lanes(cache.builder, F64(0.0))

    return compile_emitter(f"loss deltas {loss.name}", emit_loss_deltas)


def _add_steps(columns: tuple[Lanes, Lanes, Lanes], move: list[Lanes], row: Index) -> Lanes:
    values, first, second = (Memory.from_address(column).load(row, LANES) for column in columns)
    return second.fma(move[PARTNER_STEP], first.fma(move[STEP], values))


@define_float_intrinsic
def compute_expected_loss(
    deltas: Lanes, preactivations: Lanes, column: Lanes, partner: Lanes, move: Lanes, rows: Lanes
) -> Lanes:
    """Return the loss after `move`, up to a constant, under uniform noise on `preactivations`."""
    parameters = [Memory.from_address(move).load(index) for index in range(3)]
    half_width = parameters[INVERSE_WIDTH].coerce(0.5) / parameters[INVERSE_WIDTH]
    total = Variable(Lanes(rows.builder, F32(0.0)).broadcast(LANES))
    for block in emit_loop(rows.builder, rows // LANES):
        values = _add_steps((preactivations, column, partner), parameters, block * LANES)
        values = values.clamp_min(-half_width).clamp_max(half_width)
        total.set(values.fma(Memory.from_address(deltas).load(block * LANES, LANES), total.get()))
    return (total.get().sum_lanes() * parameters[INVERSE_WIDTH]).cast("fpext", F64)


@define_intrinsic
def add_two_columns(
    out: Lanes, source: Lanes, column: Lanes, partner: Lanes, move: Lanes, rows: Lanes
) -> None:
    """Write `source` + step * `column` + partner step * `partner` to `out`."""
    steps = [Memory.from_address(move).load(index) for index in (STEP, PARTNER_STEP)]
    for block in emit_loop(rows.builder, rows // LANES):
        values = _add_steps((source, column, partner), steps, block * LANES)
        Memory.from_address(out).store(block * LANES, values)
