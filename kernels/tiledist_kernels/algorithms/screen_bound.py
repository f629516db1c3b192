"""The bound by which a search discards pairs without computing their distance. docs/screening.md derives it.

A row z, in the coordinates of its `Quantizer`, is rounded to integer codes times a step. The integer product of two
rows' codes and their `RowBounds` give a lower bound on their score: half their squared distance, or minus their dot
product. Both back ends run this code.
"""

from typing import NamedTuple

import numpy as np

from ..arithmetic import Value, fma, maximum, sqrt, where
from ..contract import Geometry, KernelSpec, Quantizer, Variant

MARGIN = 2.0**-15
"""A relative margin for all float32 rounding in the bound, and for the documented error of the direct path."""

MAX_FEATURE_COUNT = 1 << 16
"""Longer rows could overflow the int32 product of their codes."""

MIN_STEP = 2.0**-40
"""With this and `_MAX_NORM`, no product of `RowBounds` fields overflows float32, and no significant one underflows."""
_MAX_NORM = 2.0**50
_MAX_SPREADS = {4: 1e15, 8: 1e100}
"""By itemsize. Beyond these or their inverses, the direct path's totals leave the range in which the bound holds."""


class RowBounds(NamedTuple):
    """The per-row inputs of the bound, in float32."""

    step: Value
    length: Value
    """An upper bound on the norm of the row, both before and after quantization."""
    error: Value
    """An upper bound on the norm of the quantization error."""
    half_square: Value
    """A lower bound on half the squared norm; 0 for products. NaN for an undefined row, -inf for one out of range."""
    half_rounded_square: Value
    """The same bound for the quantized row; -inf for products."""


def _compute_upper_median(values: np.ndarray) -> np.ndarray:
    """Return the upper median along the first axis, in a fraction of the time of `np.median`."""
    return np.sort(values, axis=0)[len(values) // 2]


def choose_quantizer(spec: KernelSpec, sample: np.ndarray) -> Quantizer | None:
    """Return a quantizer fitted to `sample` (prepared, defined rows), or None if its scale is out of range."""
    variant = spec.variant
    rows = sample.astype(np.float64)
    weights = spec.get_step_weights(rows.shape[1])
    center = np.zeros(rows.shape[1])
    if not len(rows):
        return None

    def compute_max_deviations(point: np.ndarray) -> np.ndarray:
        differences = rows - point
        return np.abs(np.multiply(differences, weights, out=differences), out=differences).max(axis=1)

    with np.errstate(all="ignore"):
        if not _get_geometry(variant).is_product:
            # The mean minimizes the norms. Outliers, which are far from the median of a subsample, are excluded.
            deviations = compute_max_deviations(_compute_upper_median(rows[:: len(rows) // 8 + 1]))
            center = rows[~(deviations > 4 * _compute_upper_median(deviations))].mean(axis=0)
        spread = _compute_upper_median(compute_max_deviations(center))
        if not 1 / _MAX_SPREADS[variant.work.itemsize] < spread < _MAX_SPREADS[variant.work.itemsize]:
            return None
        scale = 2.0 ** -int(np.frexp(spread)[1])
        center_and_factor = np.array([center, weights * scale], variant.work)
    is_exact = (weights == 0) | (center_and_factor[1] >= np.finfo(variant.work).tiny)
    return Quantizer(center_and_factor, scale) if np.isfinite(center_and_factor).all() and is_exact.all() else None


def _get_geometry(variant: Variant) -> Geometry:
    assert variant.formula.geometry is not None
    return variant.formula.geometry


def transform_coordinate(element: Value, center: Value, factor: Value) -> Value:
    """Return a prepared `element` as a coordinate of z."""
    return ((element - center) * factor).astype(np.float32)


def is_quantizable(square: Value) -> Value:
    """Return whether a row of squared norm `square` can be quantized. Others get codes of 0 and are never discarded."""
    return square < _MAX_NORM**2


def quantize_coordinate(z: Value, step: Value, inverse_step: Value) -> tuple[Value, Value]:
    """Return the code of the coordinate `z`, as a float, and its quantization error."""
    code = fma(z, inverse_step, 1.5 * 2.0**23) - 1.5 * 2.0**23
    return code, fma(code, step, -z)


def compute_row_bounds(
    variant: Variant, step: Value, square: Value, code_square: Value, error_square: Value, nan_addend: Value
) -> RowBounds:
    """Return a row's bounds from the sums of squares of its coordinates, of its codes and of their errors."""
    length, is_in_range = sqrt(square), is_quantizable(square)
    error = fma(length, MARGIN, fma(sqrt(error_square), 1 + MARGIN, MIN_STEP))
    half_squares = [square * (0.5 - MARGIN), code_square * step * step * (0.5 - MARGIN)]
    if _get_geometry(variant).is_product:
        half_squares = [step * 0, step * 0 - np.inf]
    magnitudes = [where(is_in_range, magnitude, 0) for magnitude in (step, fma(length, 1 + MARGIN, error), error)]
    return RowBounds(*magnitudes, *(where(is_in_range, half, -np.inf) + nan_addend for half in half_squares))


def _get_underflow_error(variant: Variant) -> float:
    """Return an upper bound on the absolute error of rounding a value near 0 to the result dtype."""
    result_info = np.finfo(variant.result)
    # A processor may be set to flush subnormal numbers, but float16 is rounded in a wider type.
    return float(result_info.smallest_subnormal if result_info.bits == 16 else result_info.tiny)


def widen_limit(variant: Variant, distance: Value) -> Value:
    """Return a float64 above every distance that is `distance` or less once it is rounded to the result type."""
    result_info = np.finfo(variant.result)
    # Every product beyond the result's range is returned as minus infinity, and they all tie.
    limit = maximum(distance.astype(np.float64), -float(result_info.max))
    return fma(abs(limit), float(result_info.eps), limit) + _get_underflow_error(variant)


def compute_score_limit(variant: Variant, distance: Value, scale: Value) -> Value:
    """Return the maximum score of a pair whose returned distance is at most `distance`."""
    geometry, limit = _get_geometry(variant), widen_limit(variant, distance)
    if not geometry.is_product:
        limit = limit * (limit if geometry.power == 2 else 1.0) * (geometry.factor / 2)
    limit = fma(abs(limit), 2 * MARGIN, limit) + float(np.finfo(variant.work).tiny)
    return maximum(limit * scale * scale, -(_MAX_NORM**2) * 4).astype(np.float32)


def compute_max_euclidean_distances(variant: Variant, distances: np.ndarray) -> np.ndarray:
    """Return the maximum weighted Euclidean distance of prepared rows within `distances`, over float64's full range."""
    geometry, result_info = _get_geometry(variant), np.finfo(variant.result)
    limits = distances.astype(np.float64) * (1 + float(result_info.eps)) + _get_underflow_error(variant)
    lengths = (limits if geometry.power == 2 else np.sqrt(limits)) * (geometry.factor**0.5 * (1 + MARGIN))
    return lengths if variant.formula.scaled_fallback else lengths + float(np.finfo(variant.work).tiny) ** 0.5


def passes_cauchy_schwarz(product: Value, x: RowBounds, y: RowBounds, limit: Value) -> Value:
    """Return False only if the pair's score exceeds `limit` or a row is undefined. `product` is that of the codes."""
    upper_bound = fma(product.astype(np.float32) * y.step, x.step, -y.half_square)
    return fma(y.error, x.length, fma(y.length, x.error, upper_bound)) >= x.half_square - limit


def passes_triangle(product: Value, x: RowBounds, y: RowBounds, limit: Value) -> Value:
    """Return the same test by the triangle inequality, which is tighter for rows nearer each other than the center."""
    max_distance = (sqrt(maximum(limit, 0) * 2) + x.error + y.error) * (1 + MARGIN)
    half_square = fma(product.astype(np.float32) * y.step, -x.step, y.half_rounded_square) + x.half_rounded_square
    return half_square * 2 <= max_distance * max_distance
