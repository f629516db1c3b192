"""Vectorizable trigonometric functions in float64, accurate to a few ulps."""

import math
from decimal import Decimal

import numpy as np

from .operations import constant_like, fma, maximum, minimum, sqrt, where
from .polynomials import evaluate_interpolant
from .rounding import copysign
from .traced import Value

_HALF_PI_TERMS = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
"""pi / 2 as a sum of terms with so few bits that their small multiples are exact (Cody-Waite reduction)."""
_ROUNDING_BIAS = 1.5 * 2.0**52
MAX_ANGLE = 2.0**45


def _sine_remainder(square: Decimal) -> Decimal:
    return sum((-((-square) ** n) / math.factorial(2 * n + 3) for n in range(20)), Decimal(0))


def _cosine_remainder(square: Decimal) -> Decimal:
    return sum((-((-square) ** n) / math.factorial(2 * n + 2) for n in range(20)), Decimal(0))


def _arctangent_remainder(square: Decimal) -> Decimal:
    return sum((-((-square) ** n) / (2 * n + 3) for n in range(60)), Decimal(0))


def _arcsine_remainder(square: Decimal) -> Decimal:
    return sum((math.comb(2 * n, n) * square ** (n - 1) / (4**n * (2 * n + 1)) for n in range(1, 120)), Decimal(0))


def sin_cos(x: Value) -> tuple[Value, Value]:
    """Return sin(x) and cos(x); NaN for |x| > 2^45, where the argument reduction is unreliable."""
    rounded = fma(x, 2 / math.pi, _ROUNDING_BIAS)
    quadrant_count, r = rounded - _ROUNDING_BIAS, where(abs(x) <= MAX_ANGLE, x, np.nan)
    for term in _HALF_PI_TERMS:
        r = fma(quadrant_count, -term, r)
    return _sin_cos_reduced(rounded, r)


def sin_cos_of_degrees(x: Value) -> tuple[Value, Value]:
    """Return the sine and cosine of `x` degrees. The reduction is exact, so equivalent angles give equal results."""
    rounded = fma(x, 1 / 90, _ROUNDING_BIAS)
    r = fma(rounded - _ROUNDING_BIAS, -90, where(abs(x) <= MAX_ANGLE, x, np.nan))
    correction = where(r > 45, 1, where(r <= -45, -1, constant_like(r, 0)))
    return _sin_cos_reduced(rounded + correction, fma(correction, -90, r) * (math.pi / 180))


def _sin_cos_reduced(rounded: Value, r: Value) -> tuple[Value, Value]:
    """Return the sine and cosine of `r + (rounded - _ROUNDING_BIAS) * pi / 2`, for |r| up to about pi / 4."""
    square = r * r
    sine = fma(r * square, evaluate_interpolant(square, _sine_remainder, 0, 0.64, terms=7), r)
    cosine = fma(square, evaluate_interpolant(square, _cosine_remainder, 0, 0.64, terms=7), 1)
    quadrant = rounded.view(np.uint64)
    is_odd, is_negated = quadrant & 1 != 0, quadrant & 2 != 0
    sine, cosine = where(is_odd, cosine, sine), where(is_odd, -sine, cosine)
    return where(is_negated, -sine, sine), where(is_negated, -cosine, cosine)


def atan2_nonnegative(y: Value, x: Value) -> Value:
    """Return atan2(y, x), in [0, pi], for y >= 0 and magnitudes below half the maximum float64."""
    smaller, larger = minimum(y, abs(x)), maximum(y, abs(x))
    is_above_pi_8 = smaller > larger * (math.sqrt(2) - 1)
    t = where(is_above_pi_8, smaller - larger, smaller) / where(
        is_above_pi_8, smaller + larger, maximum(larger, 5e-324)
    )
    square = t * t
    result = fma(t * square, evaluate_interpolant(square, _arctangent_remainder, 0, 0.1716, terms=11), t)
    result = where(is_above_pi_8, result + math.pi / 4, result)
    result = where(y > abs(x), math.pi / 2 - result, result)
    return where(x < 0, math.pi - result, result)


def asin_of_sqrt(square: Value) -> Value:
    """Return asin(sqrt(square)) for `square` in [0, 1/2], without a division."""
    root = sqrt(square)
    return fma(root * square, evaluate_interpolant(square, _arcsine_remainder, 0, 0.5, terms=17), root)


def atan2(y: Value, x: Value) -> Value:
    """Return atan2(y, x) for any arguments, with the special values of the C library."""
    max_magnitude = maximum(abs(x), abs(y))

    def rescale(value: Value) -> Value:
        direction = where(abs(value) == np.inf, copysign(constant_like(x, 1), value), 0)
        return where(max_magnitude == np.inf, direction, where(max_magnitude > 1e300, value * 0.25, value))

    result = atan2_nonnegative(abs(rescale(y)), rescale(where(max_magnitude == 0, copysign(constant_like(x, 1), x), x)))
    return where((x == x) & (y == y), copysign(result, y), np.nan)
