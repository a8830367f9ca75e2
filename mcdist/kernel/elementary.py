"""tanh, exp and log on `Lanes`, by minimax approximations with an error below 7e-7.

The results of libm's versions differ between processors in their last bits.
"""

from mcdist.kernel.lanes import F32, I32, Lanes

_TANH_NUMERATOR = (1.1730820518e-05, 2.9773402622e-03, 1.2949444950e-01, 9.9999958682e-01)
_TANH_DENOMINATOR = (2.5595654035e-07, 2.4249292398e-04, 2.3921155533e-02, 4.6282621489e-01, 1.0)
_TANH_SATURATION = 7.6  # beyond this, tanh is within 5e-7 of 1
_POWER_OF_TWO = (1.3264664e-03, 9.6715124e-03, 5.5507339e-02, 2.4022242e-01, 6.9314698e-01, 1.0)
_LOG_1P = (-0.10106957, 0.16222693, -0.17250855, 0.19900154, -0.24969906, 0.33335059, -0.50000365)
_LN_2 = 0.6931471805599453
_ROUNDING_CONSTANT = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ROOT_HALF_BITS = 0x3F3504F3


def _evaluate_polynomial(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    total = x.coerce(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.fma(x, coefficient)
    return total


def tanh(z: Lanes) -> Lanes:
    z = z.clamp_min(-_TANH_SATURATION).clamp_max(_TANH_SATURATION)
    square = z * z
    return (
        z
        * _evaluate_polynomial(square, _TANH_NUMERATOR)
        / _evaluate_polynomial(square, _TANH_DENOMINATOR)
    )


def exp(z: Lanes) -> Lanes:
    """Return e ** `z` for `z` <= 88. Results are at least 1e-26, since subnormals are slow."""
    z = z.clamp_min(-60.0)
    shifted = z.fma(1 / _LN_2, _ROUNDING_CONSTANT)
    fraction = z.fma(1 / _LN_2, _ROUNDING_CONSTANT - shifted)
    exponent_bits = (shifted.cast("bitcast", I32) + 127) << 23
    return _evaluate_polynomial(fraction, _POWER_OF_TWO) * exponent_bits.cast("bitcast", F32)


def log(x: Lanes) -> Lanes:
    """Return the natural logarithm of `x`, for `x` >= 1."""
    bits = x.cast("bitcast", I32)
    exponent = (bits - _ROOT_HALF_BITS) >> 23
    reduced = (bits - (exponent << 23)).cast("bitcast", F32) - 1.0
    log_1p = reduced * _evaluate_polynomial(reduced, (*_LOG_1P, 1.0))
    return exponent.cast("sitofp", F32).fma(_LN_2, log_1p)


def softplus(z: Lanes) -> Lanes:
    return z.clamp_min(0.0) + log(exp(-abs(z)) + 1.0)
