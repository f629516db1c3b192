"""Distances and thresholds beyond the range of the result type. Overflowed distances tie, so they cannot be ranked."""

import math
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, KernelSpec, Measure


def _is_infinity_exact(measure: Measure, dtype: np.dtype[Any]) -> bool:
    """Return whether an infinite distance of the float type `dtype` is the metric's true value."""
    # If it may be either, no type wider than float64 could tell which.
    return measure.infinity == "exact" or (measure.infinity == "either" and dtype.itemsize == 8)


def round_radius(measure: Measure, radius: float, dtype: np.dtype[Any]) -> float:
    """Return `radius` rounded to the float type `dtype`.

    A finite radius beyond the type's range becomes infinite, so that `reject_overflow` sees every pair that it might
    admit. If the metric's infinities are exact, it stays finite and excludes them.
    """
    if not math.isfinite(radius):
        return radius
    if _is_infinity_exact(measure, dtype):
        radius = min(radius, float(np.finfo(dtype).max))
    with np.errstate(over="ignore"):
        return float(dtype.type(radius))


def widen_to_hold(threshold: float, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return `dtype`, or the next float type in whose range a finite `threshold` is.

    >>> widen_to_hold(66000, np.dtype("float16"))
    dtype('float32')
    """
    while math.isfinite(threshold) and abs(threshold) > float(np.finfo(dtype).max):
        dtype = np.dtype(f"f{2 * dtype.itemsize}")
    return dtype


def widen_to_resolve(threshold: float, spec: KernelSpec) -> np.dtype[Any]:
    """Return the plan's result type, or a wider one if distances above `threshold` could underflow to it."""
    dtype, formula = spec.variant.result, spec.variant.formula
    if abs(threshold) >= float(np.finfo(dtype).tiny) or dtype.itemsize == 8:
        return dtype
    # A difference of two values is in the range of their type, but its square need not be.
    is_squared = formula.geometry is not None and formula.geometry.power == 1 and formula.prepare is None
    return np.dtype(np.float64) if is_squared else spec.variant.work


def reject_overflow(measure: Measure, distances: Array, dtype: np.dtype[Any]) -> None:
    """Raise ValueError if one of the `distances` of neighbors has overflowed the result type `dtype`."""
    if dtype.kind != "f" or _is_infinity_exact(measure, dtype):
        return
    if not ((distances == np.inf) | (distances == -np.inf)).any():
        return
    remedy = "scale the rows down" if dtype.itemsize == 8 else f"use dtype float{16 * dtype.itemsize}"
    raise ValueError(
        f"a neighbor's {measure.name} distance overflows {dtype.name}, so the neighbors cannot be ranked; {remedy}"
    )
