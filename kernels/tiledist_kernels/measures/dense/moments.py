"""Variances and covariances of columns, summed in an order that depends only on the row indices."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...contract import Array, Backend
from .products import compute_dot_products
from .whitening import is_ill_conditioned

BlockSource = Callable[[], Iterator[Array]]
"""Each call yields the rows in blocks, in the layout that `Backend.sum_columns` takes."""

_PILOT_ROWS = 64
_MAX_EXACT_ROWS, _CACHE_ELEMENTS = 4096, 1 << 16
_MIN_PRODUCT_WIDTH = 16
"""A product of fewer columns would leave SIMD lanes unused, so several row segments are processed side by side."""


def _select_valid_rows(block: Array, backend: Backend, allow_missing: bool) -> Array:
    """Return the finite rows of `block` or, with `allow_missing`, the rows without an infinite value."""
    is_valid = ~backend.xp.isinf(block) if allow_missing else backend.xp.isfinite(block)
    return block if is_valid.all() else block[is_valid.all(axis=1)]


def _require_rows(row_count: int) -> None:
    if row_count < 2:
        raise ValueError(
            f"fitting needs at least 2 rows of finite numbers, not {row_count}; pass the parameter instead"
        )


def _compute_extremes(blocks: BlockSource, backend: Backend, allow_missing: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's minimum and maximum. Both are 0 for a column with only missing values."""
    xp, row_count, low, high = backend.xp, 0, np.inf, -np.inf
    for raw_block in blocks():
        if len(block := _select_valid_rows(raw_block, backend, allow_missing)):
            row_count += len(block)
            low = xp.fmin(low, (xp.where(block == block, block, np.inf) if allow_missing else block).min(axis=0))
            high = xp.fmax(high, (xp.where(block == block, block, -np.inf) if allow_missing else block).max(axis=0))
    _require_rows(row_count)
    minima, maxima = (backend.to_host(xp.where(low <= high, extreme, 0)).astype(np.float64) for extreme in (low, high))
    return minima, maxima


def _sum_in_long_double(parts: Iterable[Array], backend: Backend) -> np.ndarray:
    """Return the sum of float64 arrays as a long double. Long double is slow, so groups of 32 are added in float64."""
    total, remainder = np.longdouble(0), iter(parts)
    for first in remainder:
        total = total + _to_long_double(backend, sum(islice(remainder, 31), first))
    return np.asarray(total)


ScatterFunction = Callable[[Array, Array, Backend], np.ndarray]
"""`(rows, center, backend)` -> `centered.T @ centered` as a long double, where `centered = rows - center`."""


class _Sums(NamedTuple):
    """Sums over the valid rows of `element * scale - center`, as long doubles."""

    row_count: int
    counts: np.ndarray
    """The number of non-missing values in each column, but at least 1."""
    linear: np.ndarray
    magnitudes: np.ndarray
    squares: np.ndarray
    scatter_matrix: np.ndarray


class _Normalization(NamedTuple):
    """The map `element * scale - center`. The scale is a power of two, so scaling is exact."""

    center: np.ndarray
    scale: np.ndarray | None = None

    def compute_sums(
        self,
        blocks: Iterable[Array],
        backend: Backend,
        allow_missing: bool,
        compute_scatter: ScatterFunction | None = None,
    ) -> _Sums:
        """Return the sums of the normalized elements, in one pass over `blocks`."""
        xp, center = backend.xp, backend.to_device(self.center)
        row_count, missing_counts, scatter = 0, np.zeros(len(center), np.int64), np.zeros((), np.longdouble)

        def sum_block(block: Array) -> Array:
            nonlocal row_count, missing_counts, scatter
            if self.scale is not None:
                block = _select_valid_rows(block, backend, allow_missing) * backend.to_device(self.scale)
            if allow_missing:
                block = _select_valid_rows(block, backend, allow_missing)
                missing_counts = missing_counts + backend.to_host((block != block).sum(axis=0))
                block = xp.ascontiguousarray(xp.where(block == block, block, center))
            if not xp.isfinite((sums := backend.sum_columns(block, center))[1]).all():
                sums = backend.sum_columns(block := _select_valid_rows(block, backend, allow_missing), center)
            row_count += len(block)
            if compute_scatter is not None and len(block):
                scatter = scatter + compute_scatter(block, center, backend)
            return sums

        with np.errstate(over="ignore", invalid="ignore"):  # The caller detects overflow and rescales.
            linear, magnitudes, squares = _sum_in_long_double(map(sum_block, blocks), backend)
        return _Sums(row_count, np.maximum(row_count - missing_counts, 1), linear, magnitudes, squares, scatter)

    def recenter(self, sums: _Sums) -> "_Normalization":
        return self._replace(center=(self.center + sums.linear / sums.counts).astype(np.float64))

    @property
    def inverse_scale(self) -> np.ndarray:
        return np.ones(len(self.center)) if self.scale is None else 1 / self.scale.astype(np.longdouble)


def _estimate_normalization(blocks: BlockSource, backend: Backend, allow_missing: bool) -> _Normalization:
    """Return a normalization centered on the first rows. Subtracting one of them first removes an offset exactly."""
    pilots: list[Array] = []
    for block in blocks():
        pilots.append(_select_valid_rows(block[:_PILOT_ROWS], backend, allow_missing))
        if sum(map(len, pilots)) >= _PILOT_ROWS:
            break
    if not pilots:
        _require_rows(0)
    pivot = next((backend.to_host(pilot[0]) for pilot in pilots if len(pilot)), np.zeros(pilots[0].shape[1]))
    normalization = _Normalization(np.where(pivot == pivot, pivot, 0).astype(np.float64))
    sums = normalization.compute_sums(pilots, backend, allow_missing)
    return normalization.recenter(sums) if np.isfinite(sums.magnitudes).all() else normalization


def _compute_centered_sums(
    blocks: BlockSource, backend: Backend, allow_missing: bool = False, compute_scatter: ScatterFunction | None = None
) -> tuple[_Normalization, _Sums]:
    """Return sums that are in range, about a center so close to the mean that correcting it loses at most two bits.

    One pass is enough unless the values are extreme, or the first rows are not representative.
    """
    normalization = _estimate_normalization(blocks, backend, allow_missing)
    sums = normalization.compute_sums(blocks(), backend, allow_missing, compute_scatter)
    _require_rows(sums.row_count)
    if not np.all((sums.magnitudes == 0) | (sums.magnitudes > 1e-100) & (sums.magnitudes < 1e100)):
        low, high = _compute_extremes(blocks, backend, allow_missing)
        scale = np.ldexp(1.0, -np.clip(np.frexp(np.maximum(-low, high))[1], -1000, 1000))
        normalization = _Normalization(low * scale, scale)
        sums = normalization.compute_sums(blocks(), backend, allow_missing, compute_scatter)
    if np.any(sums.linear * sums.linear > 0.75 * sums.squares * sums.counts):
        normalization = normalization.recenter(sums)
        sums = normalization.compute_sums(blocks(), backend, allow_missing, compute_scatter)
    return normalization, sums


def _to_long_double(backend: Backend, array: Array) -> np.ndarray:
    return backend.to_host(array).astype(np.longdouble)


def _narrow_if_possible(moments: np.ndarray) -> np.ndarray:
    """Return `moments` as float64, or as long double if they are out of its range, as squares of float64 can be."""
    with np.errstate(over="ignore"):
        magnitudes = abs(narrowed := moments.astype(np.float64))
    return narrowed if np.all(((magnitudes > 1e-300) & (magnitudes < 1e300)) | (moments == 0)) else moments


def _compute_means_and_variances(
    blocks: BlockSource, backend: Backend, allow_missing: bool
) -> tuple[np.ndarray, np.ndarray]:
    normalization, sums = _compute_centered_sums(blocks, backend, allow_missing)
    mean_offset, inverse_scale = sums.linear / sums.counts, normalization.inverse_scale
    squares = np.maximum(sums.squares - sums.linear * mean_offset, 0)
    means = (normalization.center + mean_offset) * inverse_scale
    return means, squares / np.maximum(sums.counts - 1, 1) * inverse_scale * inverse_scale


def compute_variances(blocks: BlockSource, backend: Backend) -> np.ndarray:
    """Return the sample variance (ddof=1) of each column, over the finite rows."""
    return _narrow_if_possible(_compute_means_and_variances(blocks, backend, False)[1])


def compute_means_and_stds(blocks: BlockSource, backend: Backend, allow_missing: bool = False) -> np.ndarray:
    """Return two rows: each column's mean and standard deviation (ddof=1).

    With `allow_missing`, a NaN excludes only itself, not its row.
    """
    means, variances = _compute_means_and_variances(blocks, backend, allow_missing)
    return _narrow_if_possible(np.array([means, np.sqrt(variances)]))


def compute_minima_and_ranges(blocks: BlockSource, backend: Backend, allow_missing: bool = False) -> np.ndarray:
    """Return two rows: each column's minimum, and its maximum minus its minimum."""
    low, high = _compute_extremes(blocks, backend, allow_missing)
    # Rounded like the difference of the elements themselves, so that the maximum scales to exactly 1.
    with np.errstate(over="ignore"):
        ranges = high - low
    return _narrow_if_possible(np.array([low, np.where(np.isfinite(ranges), ranges, high - low.astype(np.longdouble))]))


def _compute_scatter(rows: Array, center: Array, backend: Backend) -> np.ndarray:
    """Return the scatter matrix about `center` to float64 precision. It is a `ScatterFunction`."""
    xp, (row_count, feature_count) = backend.xp, rows.shape
    segment_count = max(_MIN_PRODUCT_WIDTH // feature_count, 1)
    max_block_rows = max(_CACHE_ELEMENTS // feature_count, 256)

    def compute_block_scatter(block: Array) -> Array:
        segment_length = -(-len(block) // segment_count)
        centered = xp.empty((feature_count, segment_count * segment_length))
        centered[:, len(block) :] = 0
        xp.subtract(block.T, center[:, None], out=centered[:, : len(block)])
        segments = centered.reshape(-1, segment_length)
        return compute_dot_products(segments, segments, backend)

    blocks = (rows[row_start : row_start + max_block_rows] for row_start in range(0, row_count, max_block_rows))
    total = _sum_in_long_double(map(compute_block_scatter, blocks), backend)
    return total.reshape(feature_count, segment_count, feature_count, segment_count).trace(axis1=1, axis2=3)


def _compute_extended_scatter(rows: Array, center: Array, backend: Backend) -> np.ndarray:
    """Return the scatter matrix about `center` to long double precision. It is a `ScatterFunction`."""

    def compute_block_scatter(columns: Array) -> np.ndarray:
        centered = columns - center[:, None]
        rounded_shift = centered - columns
        rounding_error = (columns - (centered - rounded_shift)) - (center[:, None] + rounded_shift)
        # Products of the elements' leading 20 bits sum exactly, and the rounding of the remainder is negligible.
        exponents = np.frexp(backend.to_host(abs(centered).max(axis=1, keepdims=True)))[1]
        rounding_constant = backend.to_device(np.ldexp(1.5, exponents + 32))
        high = (centered + rounding_constant) - rounding_constant
        low = (centered - high) + rounding_error
        remainder = _to_long_double(backend, compute_dot_products(high + low / 2, low, backend))
        return _to_long_double(backend, compute_dot_products(high, high, backend)) + (remainder + remainder.T)

    blocks = (rows[row_start : row_start + _MAX_EXACT_ROWS].T for row_start in range(0, len(rows), _MAX_EXACT_ROWS))
    return np.asarray(sum(map(compute_block_scatter, blocks)))


def compute_covariance(blocks: BlockSource, backend: Backend) -> np.ndarray:
    """Return the sample covariance (ddof=1) of the finite rows, as a long double if it is ill-conditioned."""

    def finish_covariance(normalization: _Normalization, sums: _Sums) -> np.ndarray:
        row_count, inverse_scale = sums.row_count, normalization.inverse_scale
        scaled = (sums.scatter_matrix - np.outer(sums.linear, sums.linear) / row_count) / (row_count - 1)
        return scaled if normalization.scale is None else scaled * np.outer(inverse_scale, inverse_scale)

    normalization, sums = _compute_centered_sums(blocks, backend, compute_scatter=_compute_scatter)
    if not is_ill_conditioned(covariance := finish_covariance(normalization, sums)):
        return _narrow_if_possible(covariance)
    normalization = normalization.recenter(sums)
    sums = normalization.compute_sums(blocks(), backend, False, _compute_extended_scatter)
    return finish_covariance(normalization, sums)
