"""Working coordinates, in which the measure is Euclidean distance and sums do not lose precision."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiledist_kernels.algorithms.cmeans_rules import SHIFTED_ROWS
from tiledist_kernels.contract import CONSTANT_COUNT, Array, Backend, KernelSpec, Variant
from tiledist_kernels.measures.dense.products import compute_dot_products

from ..engine.fitting import FittedMeasure

METRICS = ("euclidean", "seuclidean", "mahalanobis", "cosine", "correlation", "nan_euclidean")
"""The measures whose centers are means. All others get medoids."""

_ORIGIN_SAMPLE_ROWS = 512


@dataclass(frozen=True)
class Space:
    """A map from rows to working coordinates: subtract `origin`, apply `matrix`, multiply by `scale`.

    Distances use only the first `measured_count` coordinates. The others make a singular map invertible, so that a
    center has a mean in every column. Under cosine, rows are then normalized to unit length, and under correlation
    to a mean of 0 and a sample standard deviation of 1.
    """

    metric: str
    origin: np.ndarray
    measured_count: int
    matrix: np.ndarray | None = None
    """A square matrix, or a factor for each column after the permutation `column_order`."""
    column_order: np.ndarray | None = None
    scale: float = 1.0
    allows_float32: bool = False
    """Whether the squared distances are within the range of float32."""
    max_distance: float = 0.0
    """With medoids, the distance of a pair of rows on which the measure is undefined: the largest in the sample."""

    @property
    def allows_missing(self) -> bool:
        return self.metric == "nan_euclidean"

    @property
    def is_standardized(self) -> bool:
        return self.metric == "correlation"

    @property
    def normalizes_rows(self) -> bool:
        """Whether all rows have one length in working coordinates. Only if `is_spherical` do the centers too."""
        return self.is_spherical or self.is_standardized

    @property
    def is_spherical(self) -> bool:
        return self.metric == "cosine"

    def transform_rows(self, rows: Array, backend: Backend) -> Array:
        """Return `rows`, a float64 array of `backend`, in working coordinates."""
        xp = backend.xp
        with np.errstate(all="ignore"):  # Undefined rows become NaN, which packing detects.
            rows = rows - backend.to_device(self.origin)
            if self.column_order is not None:
                rows = rows[:, backend.to_device(self.column_order)] * backend.to_device(self.matrix)
            elif self.matrix is not None:
                rows = compute_dot_products(rows, backend.to_device(self.matrix), backend)
            if self.is_standardized:  # Subtracting an element first is exact for a row with a large offset.
                rows = rows - rows[:, :1]
                rows /= abs(rows).max(axis=1, keepdims=True)
                rows -= rows.sum(axis=1, keepdims=True) / rows.shape[1]
                rows /= xp.sqrt((rows * rows).sum(axis=1, keepdims=True) / (rows.shape[1] - 1))
            elif self.is_spherical:
                rows /= abs(rows).max(axis=1, keepdims=True)
                rows /= xp.sqrt((rows * rows).sum(axis=1, keepdims=True))
            elif self.scale != 1:
                rows *= self.scale
        return rows

    def _transform_for_packing(self, rows: Array, backend: Backend) -> Array:
        """Return `transform_rows`, with 0 for missing values so that packing does not mark their rows as undefined."""
        rows, xp = self.transform_rows(rows, backend), backend.xp
        if not self.allows_missing:
            return rows
        is_missing = xp.isnan(rows)
        return xp.where(is_missing & ~is_missing.all(axis=1, keepdims=True), 0, rows)

    def transform_centers(self, centers: np.ndarray, backend: Backend) -> np.ndarray:
        """Return given `centers` in working coordinates. Means of standardized rows keep their smaller spread."""
        transformed = self.transform_host_rows(centers, backend)
        if not self.is_standardized:
            return transformed
        with np.errstate(over="ignore"):
            return transformed * np.minimum(centers.std(axis=1, ddof=1, keepdims=True), 1)

    def transform_host_rows(self, rows: np.ndarray, backend: Backend) -> np.ndarray:
        """Return `transform_rows` of a small host array, on the host."""
        return backend.to_host(self.transform_rows(backend.to_device(np.asarray(rows, np.float64)), backend))

    def inverse_transform(self, centers: np.ndarray) -> np.ndarray:
        """Return `centers` in the coordinates of the input."""
        centers = centers / self.scale
        if self.column_order is not None:
            assert self.matrix is not None
            centers = (centers / np.where(self.matrix == 0, 1, self.matrix))[:, np.argsort(self.column_order)]
        elif self.matrix is not None:
            centers = np.linalg.solve(self.matrix, centers.T).T
        return self.project_centers(centers) + self.origin

    def project_centers(self, centers: np.ndarray) -> np.ndarray:
        """Return the nearest valid centers: under cosine, `centers` normalized to unit length."""
        if not self.is_spherical:
            return centers
        norms = np.linalg.norm(centers, axis=1, keepdims=True)
        return centers / np.where(norms > 0, norms, 1)

    def to_squared_distance(self, distance: float) -> float:
        """Convert `distance` under the measure to a squared working distance, which is twice a cosine distance."""
        if self.is_standardized:
            return 2 * (self.measured_count - 1) * distance
        return 2 * distance if self.is_spherical else (distance * self.scale) * (distance * self.scale)

    def to_objective_units(self, squares: Any) -> Any:
        """Convert squared working distances to the units of the objective."""
        with np.errstate(over="ignore"):
            return squares / 2 if self.is_spherical else squares / self.scale / self.scale

    def estimate_max_exponent(self, max_magnitude: float) -> int:
        """Estimate the binary exponent of the largest working coordinate, before `scale` is applied."""
        max_factor = 1.0 if self.matrix is None else float(abs(self.matrix).max())
        return 0 if self.normalizes_rows else math.frexp(max_magnitude)[1] + math.frexp(max_factor)[1]

    def is_in_float32_range(self, max_magnitude: float) -> bool:
        """Return whether sums of squared distances fit in float32, for input values up to `max_magnitude`."""
        return self.estimate_max_exponent(max_magnitude) < 45

    def make_kernel_spec(self, work_dtype: np.dtype[Any]) -> KernelSpec:
        """Return the spec that packs rows. A pure shift is done by the packing kernel, without temporary copies."""
        is_shift_only = self.matrix is None and self.scale == 1 and not (self.normalizes_rows or self.allows_missing)
        constants = np.concatenate([np.zeros(CONSTANT_COUNT), self.origin * is_shift_only]).astype(work_dtype)
        return KernelSpec(
            Variant(SHIFTED_ROWS, True, work_dtype, work_dtype),
            constants,
            None if is_shift_only else self._transform_for_packing,
        )


def _require_finite(matrix: np.ndarray) -> np.ndarray:
    if not np.isfinite(matrix).all():
        raise ValueError("a column of X has a spread under 1e-308, whose inverse float64 cannot hold; rescale it")
    return matrix


def _extend_to_invertible(whitening: np.ndarray) -> np.ndarray:
    """Return `whitening` with rows appended that make it square and invertible."""
    rank, feature_count = whitening.shape
    if rank == feature_count:
        return whitening
    column_scales = abs(whitening).max(axis=0)
    column_scales[column_scales == 0] = 1  # Columns in very different units must not appear linearly dependent.
    return np.vstack([whitening, np.linalg.svd(whitening / column_scales)[2][rank:] * column_scales])


def _build_linear_map(fitted: FittedMeasure, backend: Backend) -> Space:
    binding, feature_count = fitted.binding, fitted.feature_count
    space = Space(fitted.measure.name, np.zeros(feature_count), feature_count)
    if space.is_spherical and "scale" in fitted.parameters:
        raise ValueError("c-means takes no scale under cosine, whose centers are directions; scale the rows first")
    if space.is_standardized and (name := next(iter(fitted.parameters), None)):
        raise ValueError(f"c-means takes no {name} under correlation, whose centers are mean profiles")
    if space.metric == "mahalanobis":
        assert binding.transform is not None
        whitening = backend.to_host(binding.transform(backend.xp.eye(feature_count), backend)).T
        if whitening.any():
            return replace(
                space,
                matrix=np.ascontiguousarray(_extend_to_invertible(_require_finite(whitening))),
                measured_count=len(whitening),
            )
        return replace(space, measured_count=0)
    if binding.weights is None:
        return space
    if space.is_spherical:
        return replace(space, matrix=binding.weights, column_order=np.arange(feature_count))
    factors = np.sqrt(binding.weights)
    if binding.transform is not None:
        factors = _require_finite(backend.to_host(binding.transform(backend.to_device(factors[None]), backend))[0])
    order = np.argsort(factors == 0, kind="stable")
    matrix = np.where(factors == 0, 1, factors)[order]
    return replace(space, matrix=matrix, column_order=order, measured_count=int(np.count_nonzero(factors)))


def fit_space(
    fitted: FittedMeasure, sample: np.ndarray, max_magnitude: float, allows_float32: bool, backend: Backend
) -> Space:
    """Choose working coordinates from `sample`, which has only defined rows, and the input's `max_magnitude`."""
    space = _build_linear_map(fitted, backend)
    if space.normalizes_rows:
        return replace(space, allows_float32=allows_float32)
    sample = np.sort(sample[:: -(-len(sample) // _ORIGIN_SAMPLE_ROWS)].astype(np.float64), axis=0)
    if space.allows_missing:  # NaN sorts last. It is replaced by its column's median.
        medians = sample[(~np.isnan(sample)).sum(axis=0) // 2, np.arange(sample.shape[1])]
        sample, allows_float32 = np.sort(np.where(np.isnan(sample), np.nan_to_num(medians), sample), axis=0), False
    low, median, high = sample[[len(sample) // 50, len(sample) // 2, -1 - len(sample) // 50]]
    # Within a factor of two a subtraction is exact. Otherwise it would round values near 0, for no benefit.
    is_exact = (np.sign(low) == np.sign(high)) & (
        np.maximum(abs(low), abs(high)) / 2 <= np.minimum(abs(low), abs(high))
    )
    space = replace(space, origin=np.where(is_exact | (space.matrix is not None), median, 0))
    spread = float(abs(space.transform_host_rows(np.array([low, high]), backend)).max())
    max_exponent = space.estimate_max_exponent(max_magnitude)
    spread_exponent = math.frexp(spread)[1] if spread else max_exponent
    # Powers of two scale exactly. The margins keep sums of squares from overflow, and small ones from underflow.
    exponent = 0 if max_exponent < 450 and spread_exponent > -300 else min(-spread_exponent, 450 - max_exponent, 1000)
    return replace(
        space,
        scale=2.0**exponent,
        allows_float32=allows_float32 and space.is_in_float32_range(max_magnitude) and spread_exponent > -25,
    )
