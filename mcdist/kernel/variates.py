"""Scalar random variates, each a pure function of (seed, stream, index).

A generator is the int64 array [seed, stream, index], and each draw advances its index. The
logarithm is implemented here because libm's last bits differ between processors.
"""

import math

import numpy as np

from mcdist.kernel.compiling import jit_entry, jit_inner
from mcdist.kernel.generator import run_philox
from mcdist.kernel.lanes import F64, Lanes
from mcdist.kernel.pointers import define_float_intrinsic

_COUNTER_TAG = 0xFFFFFFFF  # a counter word that `generator.py` never uses
_LN_2 = 0.6931471805599453


@define_float_intrinsic
def _compute_uniform(seed: Lanes, stream: Lanes, index: Lanes) -> Lanes:
    counter = [stream, index.coerce(_COUNTER_TAG), index, index >> 32]
    high, low, _, _ = run_philox(counter, [seed, stream >> 32])
    bits = ((high & 0xFFFFF) << 32) | (low & 0xFFFFFFFF)
    return (bits.cast("sitofp", F64) + 0.5) * 2.0**-52


@jit_inner
def draw_uniform(generator: np.ndarray) -> float:
    """Draw from the open interval (0, 1)."""
    generator[2] += 1
    return _compute_uniform(generator[0], generator[1], generator[2])


@jit_inner
def compute_log(x: float) -> float:
    """Return the natural logarithm of `x` to within 1e-12, from the series of artanh."""
    fraction, exponent = math.frexp(x)
    if fraction < 0.7071:
        fraction, exponent = 2 * fraction, exponent - 1
    ratio = (fraction - 1) / (fraction + 1)
    square, series = ratio * ratio, 0.0
    for odd in range(13, 0, -2):
        series = series * square + 1 / odd
    return exponent * _LN_2 + 2 * ratio * series


@jit_inner
def draw_exponential(generator: np.ndarray) -> float:
    return -compute_log(draw_uniform(generator))


@jit_inner
def draw_normal(generator: np.ndarray) -> float:
    """Draw a standard normal variate by the polar method."""
    while True:
        x, y = 2 * draw_uniform(generator) - 1, 2 * draw_uniform(generator) - 1
        radius = x * x + y * y
        if radius < 1:
            return x * math.sqrt(-2 * compute_log(radius) / radius)


@jit_inner
def draw_gamma(generator: np.ndarray, shape: float) -> float:
    """Draw a gamma variate with scale 1 and `shape` >= 1/2 (Marsaglia and Tsang 2000)."""
    d = shape - 1 / 3
    while True:
        x = draw_normal(generator)
        root = 1 + x / math.sqrt(9 * d)
        v = root * root * root
        if v <= 0:
            continue
        if compute_log(draw_uniform(generator)) < x * x / 2 + d * (1 - v + compute_log(v)):
            return d * v


@jit_entry("f8[::1](i8[::1], i8)")
def draw_normals(generator: np.ndarray, count: int) -> np.ndarray:
    values = np.empty(count)
    for index in range(count):
        values[index] = draw_normal(generator)
    return values


@jit_entry("f8(f8)")
def log(x: float) -> float:
    return compute_log(x)
