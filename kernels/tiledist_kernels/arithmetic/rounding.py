"""Signs, rounding and remainders in float64, with the special values of the C library."""

import numpy as np

from .operations import constant_like, fma, is_finite, where
from .traced import Value

_INTEGER_THRESHOLD = 2.0**52
"""Every float64 of at least this magnitude is an integer."""


def copysign(magnitude: Value, sign: Value) -> Value:
    """Return `magnitude` with the sign of `sign`."""
    return (abs(magnitude).view(np.uint64) | (sign.view(np.uint64) >> 63 << 63)).view(np.float64)


def rint(x: Value) -> Value:
    """Return `x` rounded to the nearest integer, with ties to even."""
    return where(abs(x) < _INTEGER_THRESHOLD, copysign((abs(x) + _INTEGER_THRESHOLD) - _INTEGER_THRESHOLD, x), x)


def floor(x: Value) -> Value:
    """Return the largest integer that is at most `x`."""
    nearest = rint(x)
    return where(nearest > x, nearest - 1, nearest)


def trunc(x: Value) -> Value:
    """Return `x` rounded toward zero."""
    return copysign(floor(abs(x)), x)


def fmod(x: Value, y: Value) -> Value:
    """Return the exact remainder of x / y with the sign of `x`; NaN where the quotient is 2^53 or more."""
    magnitude, divisor = abs(x), abs(y)
    quotient = floor(magnitude / divisor)
    remainder = fma(-quotient, divisor, magnitude)
    remainder = where(remainder < 0, remainder + divisor, remainder)  # The quotient may have been rounded up.
    return where(
        is_finite(x) & (magnitude < divisor),
        x,
        where(quotient < 2 * _INTEGER_THRESHOLD, copysign(remainder, x), np.nan),
    )


def modulo(x: Value, y: Value) -> Value:
    """Return Python's `x % y`, which has the sign of `y`."""
    remainder = fmod(x, y)
    return where(
        remainder == 0, copysign(constant_like(x, 0), y), where((remainder < 0) ^ (y < 0), remainder + y, remainder)
    )


def floor_divide(x: Value, y: Value) -> Value:
    """Return Python's `x // y`, which is the floor of the exact quotient."""
    quotient = floor(x / y)
    remainder = fma(-quotient, y, x)
    return where((remainder != 0) & (remainder == remainder) & ((remainder < 0) ^ (y < 0)), quotient - 1, quotient)
