"""The bound by which a search discards pairs after a few principal axes. docs/screening.md derives it.

A row z, in the coordinates of its `Quantizer`, has a *head*: its coordinates on some orthonormal axes, and the norm of
what they leave out. The heads of two rows are no farther apart than the rows, and their dot product is no smaller.
Heads are quantized as rows are, so this module extends `screen_bound`.
"""

import math

import numpy as np

from ..arithmetic import Value, fma, maximum, sqrt, where
from ..contract import Projection
from .screen_bound import MARGIN, MIN_STEP, RowBounds

SUM_RUN_LENGTH = 64
"""A projection adds this many products before it carries them into a compensated total."""
_SUM_ERROR = 80 * 2.0**-24
"""The error of such a sum, relative to the sum of its terms' magnitudes, with the rounding of z itself."""


def make_projection(axes: np.ndarray, tail_offset: float = 0.0) -> Projection:
    """Return the projection onto the columns of `axes`. Its error allows for any departure from orthonormality."""
    rounded = axes.astype(np.float32)
    exact = rounded.astype(np.float64)
    defect = float(np.linalg.norm(exact.T @ exact - np.eye(axes.shape[1])))
    error = (defect + math.sqrt(axes.shape[1]) * _SUM_ERROR * (1 + defect)) * (1 + MARGIN) + _SUM_ERROR
    # The last column is where a kernel puts the norm of the tail.
    return Projection(np.ascontiguousarray(np.pad(rounded, [(0, 0), (0, 1)])), error, tail_offset)


def compute_tail(square: Value, axis_square: Value, relative_error: Value) -> tuple[Value, Value]:
    """Return the norm of a row's tail, and a bound on the distance from its computed head to the exact one.

    `square` and `axis_square` are the computed squared norms of z and of its coordinates on the axes, and
    `relative_error` is `Projection.error`. The bound is 0 for a row whose square overflows: it is never discarded.
    """
    tail = sqrt(maximum(square - axis_square, 0))
    square_error = fma(square, fma(relative_error, relative_error + 2, 4 * _SUM_ERROR), MIN_STEP**2)
    tail_error = square_error / maximum(tail, sqrt(square_error))
    error = fma(sqrt(square), relative_error + MARGIN, tail_error) * (1 + MARGIN)
    return tail, where(error < np.inf, error, 0)


def add_projection_error(bounds: RowBounds, error: Value) -> RowBounds:
    """Return the bounds of a quantized head, widened to hold for the exact head."""
    return bounds._replace(length=bounds.length + error, error=bounds.error + error)


def get_half_square(bounds: RowBounds, is_product: bool) -> Value:
    """Return a row's own term in `passes_head_test`."""
    return bounds.half_square if is_product else bounds.half_rounded_square


def compute_head_limit(limit: Value, own: RowBounds, max_error: Value, max_length: Value, is_product: bool) -> Value:
    """Return the largest score of quantized heads whose rows are within the score `limit` of each other.

    It holds for the row with the bounds `own`, and any other whose error and length are at most those given.
    """
    if is_product:
        return fma(own.error, max_length, fma(own.length, max_error, limit))
    distance = (sqrt(maximum(limit, 0) * 2) + own.error + max_error) * (1 + MARGIN)
    return distance * distance * 0.5


def passes_head_test(product: Value, x_step: Value, y_step: Value, y_half_square: Value, threshold: Value) -> Value:
    """Return False only if a pair is beyond its limit. `threshold` is x's half square minus the head limit."""
    return fma(product.astype(np.float32) * y_step, x_step, -y_half_square) >= threshold


def is_box_within(square_gap: Value, limit: Value) -> Value:
    """Return False only if no rows of two boxes, whose computed squared distance is `square_gap`, score `limit`."""
    return square_gap * (0.5 - MARGIN) <= maximum(limit, 0)
