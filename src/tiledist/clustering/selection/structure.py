"""A test of whether a partition separates a sample better than partitions of unimodal reference samples do."""

import math
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from .bic import MixtureScorer, compute_label_means

_BASE_POINT_COUNT = 1024
_MAX_ELEMENTS = 1 << 17
_MAX_COMPONENTS = 32
_MIN_POINT_COUNT = 20
_MIN_POINTS_PER_CLUSTER = 3
_REFERENCE_COUNT = 8
_MAX_REFINEMENTS = 20
_START_COUNT = 3
_MIN_GAIN_MARGIN = 0.25
_STANDARD_DEVIATIONS = 3
_QUANTILE_COUNT = 9


def _thin_sample(weights: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return about `count` indices, drawn systematically by weight and including every label, and their weights."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights
    order = np.argsort(labels, kind="stable")
    step = weights.sum() / count
    thinned = (
        np.bincount(
            order[np.searchsorted(np.cumsum(weights[order]), (np.arange(count) + 0.5) * step)], None, len(weights)
        )
        * step
    )
    is_omitted = np.bincount(labels, thinned)[labels] == 0
    thinned[is_omitted] = weights[is_omitted]
    return (indices := np.flatnonzero(thinned)), thinned[indices]


def _find_nearest(points: np.ndarray, means: np.ndarray) -> np.ndarray:
    return ((means**2).sum(axis=1) / 2 - points @ means.T).argmin(axis=1)


def _refine_labels(points: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """Run k-means from `labels`. Return the separation, and the new labels.

    The separation is the log ratio of the scatter between clusters to that within them. It does not depend on m.
    """
    points = points - np.average(points, 0, weights)
    total, between = float(weights @ (points**2).sum(axis=1)), 0.0
    for _ in range(_MAX_REFINEMENTS):
        means, masses = compute_label_means(points, weights, labels)
        previous, between = between, float(masses @ (means**2).sum(axis=1))
        if between - previous <= 1e-3 * min(between, total - between):
            break
        labels = _find_nearest(points, means)
    return math.log(max(between, 1e-12 * total) / max(total - between, 1e-12 * total)), labels


def _compute_mixture_gain(points: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> float:
    """Return the decrease of the BIC from one Gaussian to one for each label, for each point.

    It detects clusters that differ in shape, or are separated along a direction of little variance.
    """
    scorer = MixtureScorer(points, weights)
    return max(scorer.compute_bic(np.zeros_like(labels)) - scorer.compute_bic(labels), 0) / len(points)


def _are_columns_uncorrelated(scaled: np.ndarray) -> bool:
    """Return whether the correlations of `scaled`, which is centered, are within their sampling error."""
    norms = np.linalg.norm(scaled, axis=0)
    unit = scaled[:, norms > 0] / norms[norms > 0]
    point_count, feature_count = unit.shape
    pair_count = feature_count * (feature_count - 1) / 2
    chi_square = (((unit.T @ unit) ** 2).sum() - feature_count) / 2 * (point_count - 1)
    return bool(chi_square <= pair_count + 5 * math.sqrt(2 * pair_count) + 3)


def _close_gaps(points: np.ndarray) -> np.ndarray:
    """Return each column sorted and made unimodal: its density is raised to the lower of the peaks on either side."""
    ordered = np.sort(points, axis=0)
    knots = np.linspace(0, len(points) - 1, min(_QUANTILE_COUNT, len(points) // 8 + 1)).round().astype(int)
    slopes = np.diff(ordered[knots], axis=0) / np.diff(knots)[:, None]
    limits = np.maximum(np.minimum.accumulate(slopes), np.minimum.accumulate(slopes[::-1])[::-1])
    gaps, tail_count = np.repeat(limits, np.diff(knots), axis=0), knots[1]
    # The outermost intervals keep their shape, provided that the gaps widen toward the extremes.
    for tail in (slice(tail_count - 1, None, -1), slice(-tail_count, None)):
        gaps[tail] = np.sort(np.diff(ordered, axis=0)[tail], axis=0)
    return np.vstack([np.zeros(points.shape[1]), np.cumsum(gaps, axis=0)])


def _project_to_components(points: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return the scores of `points` on their first `count` principal components."""
    centered = points - np.average(points, 0, weights)
    scaled = centered * np.sqrt(weights)[:, None]
    if len(points) >= points.shape[1]:
        return centered @ np.linalg.eigh(scaled.T @ scaled)[1][:, -count:]
    return centered @ np.linalg.qr(scaled.T @ np.linalg.eigh(scaled @ scaled.T)[1][:, -count:])[0]


def _iter_references(
    points: np.ndarray, weights: np.ndarray, is_on_sphere: bool, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield centered unimodal samples with the shape and exactly the covariance of `points`.

    They are Gaussian, unless the columns are uncorrelated: each then keeps its distribution, which may be flat or
    skewed, without its valleys.
    """
    mean = np.average(points, 0, weights)
    scaled = (points - mean) * np.sqrt(weights / weights.mean())[:, None]
    _, singular_values, axes = np.linalg.svd(scaled, full_matrices=False)
    covariance_root, columns = axes.T * singular_values @ axes, None
    if not is_on_sphere and _are_columns_uncorrelated(scaled):
        columns = _close_gaps(points)
        is_continuous = columns.std(axis=0) > 0.1 * points.std(axis=0)
        columns = np.where(is_continuous, columns, random.standard_normal(points.shape))
    for _ in range(_REFERENCE_COUNT):
        rows = (
            random.standard_normal(points.shape)
            if columns is None
            else np.take_along_axis(columns, random.integers(len(columns), size=columns.shape), 0)
        )
        left, _, right = np.linalg.svd(
            (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), 1e-150), full_matrices=False
        )
        rows = left @ right @ covariance_root
        if is_on_sphere:
            rows = (rows + mean) / np.linalg.norm(rows + mean, axis=1, keepdims=True)
        yield rows - rows.mean(axis=0)


def _run_k_means(
    points: np.ndarray, weights: np.ndarray, cluster_count: int, random: np.random.Generator
) -> tuple[float, np.ndarray]:
    """Return the best `_refine_labels` of a few random starts."""
    starts = (points[random.choice(len(points), cluster_count, replace=False)] for _ in range(_START_COUNT))
    return max((_refine_labels(points, weights, _find_nearest(points, seeds)) for seeds in starts), key=itemgetter(0))


def _exceeds_references(points: np.ndarray, weights: np.ndarray, labels: np.ndarray, is_on_sphere: bool) -> bool:
    """Return whether the separation or the mixture gain of `labels` is significantly above the references'."""
    separation, random = _refine_labels(points, weights, labels)[0], np.random.default_rng(0)
    references: list[tuple[float, float]] = []
    for rows in _iter_references(points, weights, is_on_sphere, random):
        reference_separation, reference_labels = _run_k_means(rows, np.ones(len(rows)), labels.max() + 1, random)
        if not references and separation - reference_separation > 0.3 + 8 / math.sqrt(len(points)):
            return True  # Further references would not change the result.
        references.append((reference_separation, _compute_mixture_gain(rows, np.ones(len(rows)), reference_labels)))
    thresholds = np.mean(references, 0) + _STANDARD_DEVIATIONS * np.std(references, 0, ddof=1)
    thresholds += 0.03 + 1.5 / math.sqrt(len(points)), _MIN_GAIN_MARGIN  # The first covers poor local minima.
    return bool(separation > thresholds[0] or _compute_mixture_gain(points, weights, labels) > thresholds[1])


def detect_structure(
    points: np.ndarray, weights: np.ndarray, labels: np.ndarray, *, is_on_sphere: bool = False
) -> bool | None:
    """Return whether `labels` separate the distinct `points` significantly, or None if there are too few to tell.

    Points with the label -1 are ignored. With `is_on_sphere`, all points have the same length.
    """
    indices = np.flatnonzero(labels >= 0)
    labels = np.unique(labels[indices], return_inverse=True)[1]
    cluster_count = int(labels.max(initial=0)) + 1
    point_count = max(min(_BASE_POINT_COUNT, _MAX_ELEMENTS // max(points.shape[1], 1)), 256, 5 * cluster_count)
    kept, weights = _thin_sample(weights[indices], labels, point_count)
    points, labels = points[indices[kept]].astype(np.float64), labels[kept]
    if len(points) < max(_MIN_POINT_COUNT, _MIN_POINTS_PER_CLUSTER * cluster_count) or not np.ptp(points, axis=0).any():
        return None
    points /= abs(points).max()
    if points.shape[1] > (max_count := min(_MAX_COMPONENTS, len(points) // 3)):
        component_count = min(cluster_count + 2, max_count)  # In more dimensions, k-means stalls on the references.
        points, is_on_sphere = _project_to_components(points, weights, component_count), False
    if cluster_count > 1 and _exceeds_references(points, weights, labels, is_on_sphere):
        return True
    # Surplus clusters split noise, and too few merge real ones. Either dilutes the evidence.
    return cluster_count > 1 and any(
        _exceeds_references(
            points, weights, _run_k_means(points, weights, count, np.random.default_rng(0))[1], is_on_sphere
        )
        for count in (2, 3)
        if count != cluster_count
    )
