"""A polynomial surrogate of the multiclass loss, whose cost does not grow with the class count.

While a unit is open, a row's loss is a function of that unit's activation alone. The surrogate
interpolates it on [-1, 1], up to a constant. It does not depend on the unit's own weights, so a
Metropolis step on its error makes the moves exact (Liu 2001, "surrogate transitions").
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from mcdist.kernel.columns import compile_emitter, view_float32
from mcdist.kernel.compiling import jit_inner
from mcdist.kernel.elementary import exp, log
from mcdist.kernel.lanes import Lanes, Memory, Variable, emit_loop
from mcdist.kernel.layers import get_register_width
from mcdist.kernel.pointers import define_intrinsic
from mcdist.kernel.sampler.cache import ActivationCache, view_cache
from mcdist.kernel.sampler.proposal_loss import Loss, LossTerm, ProposalEmitter

# Chebyshev-Lobatto nodes. They include -1, 0 and 1, so saturated and threshold units are exact.
NODES = (-1.0, -0.866, -0.5, 0.0, 0.5, 0.866, 1.0)
DEGREE = len(NODES) - 1
_FACTOR_LANES = 8  # the nodes, padded to a vector
_MAX_MARGIN = 40.0  # with outgoing weights of up to 20, no sum overflows


def allocate_surrogate(cache: ActivationCache) -> None:
    cache.set_fields(
        coefficients=cache.get_workspace("coefficients", DEGREE + 1),
        node_factors=np.zeros((len(cache.arrays["scores"]), _FACTOR_LANES), np.float32),
    )


def _compute_lagrange_basis(node: float) -> list[float]:
    """Return the coefficients, by ascending power, of the basis polynomial that is 1 at `node`."""
    coefficients = [Fraction(1)]
    others = [Fraction(other) for other in NODES if other != node]
    for other in others:
        pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [lower - other * same for lower, same in pairs]
    denominator = math.prod(Fraction(node) - other for other in others)
    return [float(coefficient / denominator) for coefficient in coefficients]


@define_intrinsic
def _exponentiate_factors(factors: Lanes, class_count: Lanes) -> None:
    for index in emit_loop(factors.builder, class_count):
        vector = Memory.from_address(factors) + index * _FACTOR_LANES
        vector.store(0, exp(vector.load(0, _FACTOR_LANES)))


@define_intrinsic
def _interpolate_losses(
    out: Lanes,
    scores: Lanes,
    true_class: Lanes,
    factors: Lanes,
    class_count: Lanes,
    stride: Lanes,
    row_count: Lanes,
) -> None:
    """Write the coefficient of each power from 1 to `DEGREE` to a column of `out`.

    `true_class` has two columns: the score and the outgoing weight of each row's class. Since
    exp(score + weight * node) is a product, all nodes share one exponential of each score.
    """
    builder, width = out.builder, get_register_width()
    bases = [_compute_lagrange_basis(node) for node in NODES]
    for block in emit_loop(builder, row_count // width):
        row = block * width
        true_score = Memory.from_address(true_class).load(row, width)
        sums = [Variable(true_score.coerce(0.0)) for _ in NODES]
        for output in emit_loop(builder, class_count):
            margin = Memory.from_address(scores).load(stride * output + row, width) - true_score
            odds = exp(margin.clamp_max(_MAX_MARGIN))
            for index, total in enumerate(sums):
                factor = Memory.from_address(factors).load(output * _FACTOR_LANES + index)
                total.set(odds.fma(factor, total.get()))
        losses = [log(total.get()) for total in sums]
        true_weight = Memory.from_address(true_class).load(stride + row, width)
        for power in range(1, DEGREE + 1):
            coefficient = -true_weight if power == 1 else true_weight.coerce(0.0)
            for loss, basis in zip(losses, bases, strict=True):
                coefficient = loss.fma(basis[power], coefficient)
            Memory.from_address(out).store(stride * (power - 1) + row, coefficient)


@jit_inner
def fit_surrogate(address: int, outgoing_weights: np.ndarray) -> None:
    """Fill the cache's `coefficients` for the open unit, which has these `outgoing_weights`."""
    cache, shift = view_cache(address), 0.0
    for weight in outgoing_weights:
        shift = max(shift, abs(weight))  # so that each sum is at least 1, as `log` requires
    factors = view_float32(cache.node_factors, (cache.outputs, _FACTOR_LANES))
    for output in range(cache.outputs):
        for index in range(len(NODES)):
            factors[output, index] = outgoing_weights[output] * NODES[index] + shift
    _exponentiate_factors(cache.node_factors, cache.outputs)
    _interpolate_losses(
        cache.coefficients,
        cache.scores,
        cache.scratch,
        cache.node_factors,
        cache.outputs,
        cache.stride,
        cache.padded_rows,
    )


def compile_surrogate_loss(name: str, apply: Callable[[Lanes], Lanes]) -> int:
    """Return a unit pass that sums the surrogate. `name` must identify the activation `apply`."""

    def emit_surrogate_loss(*addresses: Lanes) -> Lanes:
        emitter = ProposalEmitter(Loss("surrogate", "multiclass"), *addresses)

        def compute_term(row: Lanes, activation: Lanes) -> LossTerm:
            total = emitter.load_block("coefficients", row, DEGREE - 1)
            for column in reversed(range(DEGREE - 1)):
                total = total.fma(activation, emitter.load_block("coefficients", row, column))
            return LossTerm(total * activation)

        return emitter.sum_rows(lambda row: apply(emitter.apply_step(row)), compute_term, True)

    return compile_emitter(f"surrogate pass {name}", emit_surrogate_loss)
