"""Gustafson-Kessel clustering: each cluster's distance uses its covariance matrix, scaled to determinant 1.

The work is matrix products, d times that of a Euclidean pass, so the array library does it.
"""

from typing import Any

import numpy as np

from tiledist_kernels.contract import Array

from ..clusters import PassSums

_PRIOR_FRACTION = 1e-6
"""The fraction of the data's variance that is added to each cluster's, so that no covariance becomes singular."""


def compute_squared_distances(rows: Array, centers: Array, shape_matrices: Array, xp: Any) -> Array:
    """Return squared distances of shape (centers, rows). They are Euclidean for centers that have no matrix."""
    out = xp.empty((len(centers), len(rows)))
    for i, center in enumerate(centers):
        differences = (rows - center) @ shape_matrices[i].T if i < len(shape_matrices) else rows - center
        out[i] = xp.einsum("kj,kj->k", differences, differences)
    return out


def compute_moments(rows: Array, centers: Array, weights: Array, xp: Any) -> Array:
    """Return each cluster's weighted sum of (x - center)(x - center)'."""
    weighted_differences = (
        (rows - center) * xp.sqrt(weight)[:, None] for center, weight in zip(centers, weights, strict=True)
    )
    return xp.stack([differences.T @ differences for differences in weighted_differences])


def normalize_determinants(shape_matrices: np.ndarray) -> np.ndarray:
    """Return the triangular matrices `shape_matrices`, each scaled to a determinant of 1 or -1."""
    diagonals = abs(shape_matrices.diagonal(axis1=1, axis2=2))
    return shape_matrices / np.exp(np.log(diagonals).mean(axis=1))[:, None, None]


def compute_prior_variances(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the variances that regularize every cluster. They scale with each column's unit, so the fit does too."""
    variances = np.average((points - np.average(points, 0, weights)) ** 2, 0, weights)
    return _PRIOR_FRACTION * np.where(variances > 0, variances, variances.max() or 1)


def fit_shape_matrices(sums: PassSums, centers: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the shape matrices that minimize the objective at the updated centers, given the prior `variances`."""
    assert sums.moments is not None
    covariances = sums.moments / np.where(sums.masses > 0, sums.masses, 1)[:, None, None]
    # The floor on the diagonal exceeds the subtraction's rounding error, which keeps the matrix positive definite.
    floor = variances + 1e-12 * covariances.diagonal(axis1=1, axis2=2) + (1e-9 * len(variances) * centers) ** 2
    shifts = sums.compute_means(centers) - centers
    covariances = covariances - shifts[:, :, None] * shifts[:, None, :] + floor[:, None] * np.eye(len(variances))
    return normalize_determinants(np.tril(np.linalg.inv(np.linalg.cholesky(covariances))))


def compute_covariances(shape_matrices: np.ndarray, mean_squares: np.ndarray) -> np.ndarray:
    """Return the fuzzy covariance matrices that correspond to `shape_matrices` and `mean_squares`."""
    roots = np.linalg.inv(shape_matrices)
    return roots @ roots.transpose(0, 2, 1) * (mean_squares / shape_matrices.shape[1])[:, None, None]
