"""Scaling that prevents overflow and underflow in totals."""

from collections.abc import Callable

import numpy as np

from ...arithmetic import Value, constant_like, fma, is_finite, where
from ...contract import Elements

ElementFunction = Callable[[Value, Value], Value]
"""A function of one feature of a row, `(x, w)`."""


def is_in_safe_range(total: Value) -> Value:
    """Return whether a sum of non-negative terms is finite, and so large that underflowed terms are negligible."""
    return (total >= float(np.finfo(total.dtype).tiny) * 2.0**40) & (total < np.inf)


def compute_weighted_difference(x: Value, y: Value, w: Value) -> Value:
    """Return `|x - y| * w`, which can be finite even if `x - y` overflows."""
    return where(is_finite(x - y), abs(x - y) * w, abs(x * 0.5 - y * 0.5) * w * 2)


def scale_by_max(row: Elements, element: ElementFunction) -> ElementFunction:
    """Return `element` divided by its largest magnitude in `row`, so that its sums and squares stay in range.

    Proportional rows give identical values. Float32 rows need no scaling.
    """
    if row.is_float32:
        return element
    max_magnitude = row.max(lambda x, w: abs(element(x, w)))
    prescale = where(
        max_magnitude < 2.0**-500, 2.0**600, where(max_magnitude > 2.0**500, 2.0**-600, constant_like(max_magnitude, 1))
    )
    divisor = max_magnitude * prescale
    inverse = 1 / divisor

    def divide_element(x: Value, w: Value) -> Value:
        # Correcting the product with its residual gives the correctly rounded quotient.
        estimate = (prescaled := element(x, w) * prescale) * inverse
        return fma(fma(-estimate, divisor, prescaled), inverse, estimate)

    return divide_element
