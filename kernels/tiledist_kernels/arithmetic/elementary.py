"""Vectorizable logarithms and powers, built from arithmetic and bit operations only.

Each is accurate to a few ulps. `log2` keeps that relative accuracy near 1.
"""

import math
from decimal import Decimal
from typing import Any

import numpy as np

from .operations import fma, maximum, minimum, where
from .polynomials import evaluate_interpolant
from .traced import Value

_LN2 = Decimal(2).ln()


def _get_float_format(x: Value) -> tuple[np.dtype[Any], int, int]:
    """Return the unsigned dtype as wide as `x`, the number of mantissa bits, and the exponent bias."""
    info = np.finfo(x.dtype)
    return np.dtype(f"u{x.dtype.itemsize}"), info.nmant, info.maxexp - 1


def _split_log2(x: Value) -> tuple[Value, Value]:
    """Return log2(x) as an integer-valued exponent and a remainder in [-1/2, 1/2]."""
    uint_dtype, mantissa_bits, bias = _get_float_format(x)
    sqrt_half_bits = int(x.dtype.type(math.sqrt(0.5)).view(uint_dtype))
    shifted = x.view(uint_dtype) + ((bias << mantissa_bits) - sqrt_half_bits)
    mantissa = ((shifted & ((1 << mantissa_bits) - 1)) + sqrt_half_bits).view(x.dtype)
    # An integer in the mantissa of 2^mantissa_bits is converted by one subtraction; AVX2 cannot convert int64.
    exponent = ((shifted >> mantissa_bits) | ((bias + mantissa_bits) << mantissa_bits)).view(x.dtype) - (
        2.0**mantissa_bits + bias
    )
    z = mantissa - 1
    if x.dtype.itemsize == 4:
        return exponent, z * evaluate_interpolant(z, _log_over_offset, -0.293, 0.415, terms=8)
    # Float64 would need 20 such terms. With s = (m - 1) / (m + 1), it needs 7 in s^2 and one division.
    s = z / (mantissa + 1)
    return exponent, s * evaluate_interpolant(s * s, _log_over_ratio, 0, 0.0295, terms=7)


def _log_over_offset(z: Decimal) -> Decimal:
    return (1 + z).ln() / z / _LN2


def _log_over_ratio(square: Decimal) -> Decimal:
    s = square.sqrt()
    return ((1 + s) / (1 - s)).ln() / s / _LN2


def _exp2_slope(x: Decimal) -> Decimal:
    return ((x * _LN2).exp() - 1) / x


def log2_of_normal(x: Value) -> Value:
    """Return log2(x) for finite x >= 0. Zero and subnormals give a finite value near the minimum exponent."""
    exponent, remainder = _split_log2(x)
    return exponent + remainder


def log2(x: Value) -> Value:
    """Return log2(x) for any finite x >= 0."""
    is_subnormal = x < float(np.finfo(x.dtype).tiny)
    result = log2_of_normal(where(is_subnormal, x * 2.0**60, x))
    return where(x == 0, -np.inf, where(is_subnormal, result - 60, result))


def _get_rounding_bias(x: Value) -> float:
    """Return the addend that rounds `x` to an integer and leaves it, as a biased exponent, in the sum's low bits."""
    _, mantissa_bits, bias = _get_float_format(x)
    return 1.5 * 2.0**mantissa_bits + bias


def _scaled_exp2(rounded: Value, fraction: Value) -> Value:
    """Return 2^(n + fraction) for `rounded` = n + the rounding bias: 0 below the normal range, infinity above it."""
    uint_dtype, mantissa_bits, bias = _get_float_format(fraction)
    rounding_bias = _get_rounding_bias(fraction)
    clamped = minimum(maximum(rounded, rounding_bias - bias), rounding_bias + bias + 1)
    slope = evaluate_interpolant(fraction, _exp2_slope, -0.501, 0.502, terms=5 if fraction.dtype.itemsize == 4 else 11)
    series = fma(slope, fraction, 1)
    return series * (clamped.view(uint_dtype) << mantissa_bits).view(fraction.dtype)


def exp2(x: Value) -> Value:
    """Return 2^x. A subnormal result may be 0, and one near the maximum may be infinite."""
    x = minimum(maximum(x, -2000.0), 2000.0)
    rounded = x + _get_rounding_bias(x)
    return _scaled_exp2(rounded, x - (rounded - _get_rounding_bias(x)))


def exp2_full_range(x: Value) -> Value:
    """Return 2^x over the full range of the dtype, including subnormal results."""
    rescaled = exp2(where(x > 100, x - 60, where(x < -100, x + 60, x)))
    return where(x > 100, rescaled * 2.0**60, where(x < -100, rescaled * 2.0**-60, rescaled))


def power(x: Value, p: Value) -> Value:
    """Return x^p for x >= 0 and 0 < p < 1000. Zero and subnormals count as about the minimum normal number."""
    exponent, remainder = _split_log2(x)
    rounded = fma(p, exponent + remainder, _get_rounding_bias(x))
    # Subtract the integer part before adding the remainder, or a large exponent would absorb the fraction's digits.
    return _scaled_exp2(rounded, fma(p, remainder, fma(p, exponent, _get_rounding_bias(x) - rounded)))
