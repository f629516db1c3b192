"""The Bayesian information criterion of the Gaussian mixture that a partition's labels define."""

import math
from collections.abc import Iterator

import numpy as np

_MAX_COVARIANCE_FEATURES = 64
_MIN_ROWS_PER_FEATURE = 3
_VARIANCE_FLOOR = 1e-12
"""A fraction of the total variance."""
_PRIOR_ROWS = 2
"""A cluster's own variance is shrunk toward the pooled one as by this many rows, so that it cannot vanish."""


def compute_label_means(points: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and the total weight of each label up to the largest. An unused label has zeros."""
    indicators = (labels == np.arange(labels.max() + 1)[:, None]) * weights
    masses = indicators.sum(axis=1)
    return indicators @ points / np.where(masses > 0, masses, 1)[:, None], masses


def _compute_squares(points: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return squared distances of shape (means, points)."""
    return np.maximum((means**2).sum(axis=1)[:, None] + (points**2).sum(axis=1) - 2 * means @ points.T, 0)


def _compute_gaussian_terms(points: np.ndarray, means: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return -2 times the log densities, up to a constant, of shape (means, points)."""
    variances, axes = np.linalg.eigh(covariance)
    variances = np.maximum(variances, _VARIANCE_FLOOR)
    whitening = axes / np.sqrt(variances)
    return _compute_squares(points @ whitening, means @ whitening) + np.log(variances).sum()


def _iter_models(
    points: np.ndarray, weights: np.ndarray, labels: np.ndarray, means: np.ndarray, masses: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield `_compute_gaussian_terms` and the parameter count of each covariance model that the rows can support."""
    (point_count, feature_count), cluster_count = points.shape, len(means)
    residuals = (points - means[labels]) * np.sqrt(weights)[:, None]
    scatters = np.bincount(labels, (residuals**2).sum(axis=1)) / feature_count
    pooled_variance, squares = max(scatters.sum() / point_count, _VARIANCE_FLOOR), _compute_squares(points, means)
    yield squares / pooled_variance + feature_count * math.log(pooled_variance), 1
    variances = ((scatters + _PRIOR_ROWS * pooled_variance) / (masses + _PRIOR_ROWS))[:, None]
    yield squares / variances + feature_count * np.log(variances), cluster_count
    if feature_count > _MAX_COVARIANCE_FEATURES or point_count < _MIN_ROWS_PER_FEATURE * feature_count:
        return
    pooled, element_count = residuals.T @ residuals / point_count, feature_count * (feature_count + 1) / 2
    yield _compute_gaussian_terms(points, means, pooled), element_count
    terms = np.empty_like(squares)
    for i, mass in enumerate(masses):
        members = residuals[labels == i]
        covariance = (members.T @ members + _PRIOR_ROWS * pooled) / (mass + _PRIOR_ROWS)
        terms[i] = _compute_gaussian_terms(points, means[[i]], covariance)[0]
    yield terms, cluster_count * element_count


class MixtureScorer:
    """Scores partitions of one sample. Its weights are scaled so that each distinct point counts once on average."""

    def __init__(self, points: np.ndarray, weights: np.ndarray) -> None:
        self._weights = weights / weights.mean()
        points = points - np.average(points, 0, self._weights)
        points /= abs(points).max(initial=0) or 1
        points /= math.sqrt(np.average((points**2).sum(axis=1), 0, self._weights)) or 1
        if 0 < points.shape[1] <= _MAX_COVARIANCE_FEATURES:  # A constant direction would have an infinite density.
            variances, axes = np.linalg.eigh((points.T * self._weights) @ points / len(points))
            points = points @ axes[:, variances > 100 * _VARIANCE_FLOOR]
        self._points = points

    def compute_bic(self, labels: np.ndarray) -> float:
        """Return the lowest BIC of four models: spherical or full covariances, shared or one for each cluster.

        It is defined up to a constant of the sample. The label -1 is a component like the others.
        """
        points, weights, labels = self._points, self._weights, np.unique(labels, return_inverse=True)[1]
        if not points.size:
            return math.nan
        means, masses = compute_label_means(points, weights, labels)
        log_priors, scores = np.log(masses / len(points))[:, None], []
        for terms, parameter_count in _iter_models(points, weights, labels, means, masses):
            log_densities = log_priors - terms / 2
            max_densities = log_densities.max(axis=0)
            log_likelihoods = max_densities + np.log(np.exp(log_densities - max_densities).sum(axis=0))
            parameter_count += means.size + len(means) - 1
            scores.append(-2 * float(weights @ log_likelihoods) + math.log(len(points)) * parameter_count)
        return min(scores)
