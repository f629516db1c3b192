"""Exponential, logarithmic, hyperbolic and error functions in float64, with the special values of the C library."""

import math
from decimal import Decimal

import numpy as np

from .elementary import exp2_full_range, log2
from .operations import constant_like, fma, is_finite, maximum, minimum, sqrt, where
from .polynomials import evaluate_interpolant
from .rounding import copysign, rint
from .traced import Value

_LN2 = (0.6931471803691238, 1.9082149292705877e-10)
"""ln(2) as a sum of two terms. The first has so few bits that its multiples are exact."""
_ROUNDING_BIAS = 1.5 * 2.0**52
_SQRT_PI = Decimal("1.772453850905516027298167483341145")


def _exp_remainder(x: Decimal) -> Decimal:
    return (x.exp() - 1 - x) / x / x


def _small_expm1(x: Value) -> Value:
    return fma(x * x, evaluate_interpolant(x, _exp_remainder, -0.348, 0.349, terms=12), x)


def _exp2_of_integer(exponent: Value) -> Value:
    return ((exponent + (_ROUNDING_BIAS + 1023)).view(np.uint64) << 52).view(np.float64)


def exp(x: Value) -> Value:
    """Return e^x."""
    x = where(x > 710, 710, where(x < -750, -750, x))
    exponent = fma(x, 1 / math.log(2), _ROUNDING_BIAS) - _ROUNDING_BIAS
    half_exponent = fma(exponent, 0.5, _ROUNDING_BIAS) - _ROUNDING_BIAS  # Two factors cover the full range.
    remainder = fma(exponent, -_LN2[1], fma(exponent, -_LN2[0], x))
    return (_small_expm1(remainder) + 1) * _exp2_of_integer(half_exponent) * _exp2_of_integer(exponent - half_exponent)


def expm1(x: Value) -> Value:
    """Return e^x - 1."""
    return where(abs(x) < 0.348, _small_expm1(x), exp(x) - 1)


def ieee_exp2(x: Value) -> Value:
    """Return 2^x for any `x`, including NaN."""
    return where(x == x, exp2_full_range(x), x)


def ieee_log2(x: Value) -> Value:
    """Return log2(x) for any `x`; NaN if it is negative."""
    return where(x < 0, np.nan, where(x < np.inf, log2(abs(x)), x))


def log(x: Value) -> Value:
    """Return the natural logarithm of `x`."""
    return ieee_log2(x) * math.log(2)


def log10(x: Value) -> Value:
    """Return log10(x), which is an exact integer at powers of ten."""
    result = ieee_log2(x) * math.log10(2)
    nearest_integer = rint(result)
    return where(abs(result - nearest_integer) < abs(nearest_integer) * 4e-16, nearest_integer, result)


def log1p(x: Value) -> Value:
    """Return log(1 + x). The ratio compensates for the rounding of the sum."""
    total = x + 1
    return where((total == 1) | (x == np.inf), x, log(total) * (x / (total - 1)))


def ieee_pow(x: Value, p: Value) -> Value:
    """Return x^p; NaN for a negative `x` unless `p` is an integer."""
    magnitude = ieee_exp2(ieee_log2(abs(x)) * p)
    is_integer, is_even = rint(p) == p, rint(p * 0.5) * 2 == p
    signed = where(
        is_integer, where(is_even, magnitude, copysign(magnitude, x)), where((x < 0) & is_finite(x), np.nan, magnitude)
    )
    return where((p == 0) | (x == 1) | ((x == -1) & is_even), 1, signed)


def cbrt(x: Value) -> Value:
    """Return the cube root of `x`."""
    root = ieee_exp2(ieee_log2(abs(x)) / 3)
    return where(is_finite(x) & (x != 0), copysign(root + (abs(x) / root / root - root) / 3, x), x)


def hypot(x: Value, y: Value) -> Value:
    """Return sqrt(x^2 + y^2), without intermediate overflow or underflow."""
    max_magnitude = maximum(abs(x), abs(y))
    scale = where(max_magnitude > 1e150, 2.0**-600, where(max_magnitude < 1e-150, 2.0**600, constant_like(x, 1)))
    a, b = x * scale, y * scale
    return where((abs(x) == np.inf) | (abs(y) == np.inf), np.inf, sqrt(a * a + b * b) / scale)


def _half_exp(x: Value) -> Value:
    return exp(x - 1) * (math.e / 2)


def sinh(x: Value) -> Value:
    """Return the hyperbolic sine of `x`."""
    expm1_value = expm1(abs(x))
    return copysign(where(abs(x) > 700, _half_exp(abs(x)), (expm1_value + expm1_value / (expm1_value + 1)) * 0.5), x)


def cosh(x: Value) -> Value:
    """Return the hyperbolic cosine of `x`."""
    exp_value = exp(abs(x))
    return where(abs(x) > 700, _half_exp(abs(x)), (exp_value + 1 / exp_value) * 0.5)


def tanh(x: Value) -> Value:
    """Return the hyperbolic tangent of `x`."""
    expm1_value = expm1(abs(x) * -2)
    return copysign(expm1_value / (expm1_value + 2), x)


def asinh(x: Value) -> Value:
    """Return the inverse hyperbolic sine of `x`."""
    magnitude, is_huge = abs(x), abs(x) > 1e18
    result = log1p(
        where(is_huge, magnitude, magnitude + magnitude * magnitude / (sqrt(fma(magnitude, magnitude, 1)) + 1))
    )
    return copysign(where(is_huge, result + math.log(2), result), x)


def acosh(x: Value) -> Value:
    """Return the inverse hyperbolic cosine of `x`."""
    result = log1p(where(x > 1e18, x, (x - 1) + sqrt((x - 1) * (x + 1))))
    return where(x > 1e18, result + math.log(2), where(x < 1, np.nan, result))


def atanh(x: Value) -> Value:
    """Return the inverse hyperbolic tangent of `x`."""
    return copysign(log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x)


def _erf_over_x(square: Decimal) -> Decimal:
    return sum(((-square) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(40)), Decimal(0)) * 2 / _SQRT_PI


def _tail_factor(t: Decimal) -> Decimal:
    """Return x exp(x^2) erfc(x) at x = 3 (1 + t) / (1 - t), by Laplace's continued fraction."""
    x = fraction = 3 * (1 + t) / (1 - t)
    for n in range(600, 0, -1):
        fraction = x + n / (2 * fraction)
    return x / fraction / _SQRT_PI


def _compute_erf_branches(x: Value) -> tuple[Value, Value]:
    """Return erf(x), valid for |x| < 1, and erfc(|x|), valid elsewhere."""
    magnitude = minimum(abs(x), 28)
    tail = (
        evaluate_interpolant((magnitude - 3) / (magnitude + 3), _tail_factor, -0.5, 0.81, terms=22)
        / magnitude
        * exp(-(x * x))
    )
    return x * evaluate_interpolant(x * x, _erf_over_x, 0, 1, terms=13), tail


def erf(x: Value) -> Value:
    """Return the error function of `x`."""
    central_value, tail = _compute_erf_branches(x)
    return where(abs(x) < 1, central_value, copysign(1 - tail, x))


def erfc(x: Value) -> Value:
    """Return 1 - erf(x)."""
    central_value, tail = _compute_erf_branches(x)
    return where(abs(x) < 1, 1 - central_value, where(x < 0, 2 - tail, tail))
