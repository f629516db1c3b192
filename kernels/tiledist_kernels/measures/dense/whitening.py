"""Matrices W for which |W (x - y)| is a Mahalanobis distance.

The sums go through `einsum`, not LAPACK, whose last bits change with its number of threads.
"""

import numpy as np

_DEPENDENCE_THRESHOLD = 4e-13
"""A column is linearly dependent if the other columns explain all but this fraction of its variance."""
_ILL_CONDITIONED_THRESHOLD = 1e-3
"""Below this unexplained fraction, rounding the matrix or its factor to float64 would affect the distances."""


def _compute_pivoted_cholesky(matrix: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return R with R.T @ R = `matrix` and as many rows as its rank, and the pivots that make R triangular."""
    diagonal = matrix.diagonal()
    rows, residuals = np.zeros_like(matrix), diagonal.copy()
    pivots: list[int] = []
    min_pivots, unused = np.where(diagonal > 0, _DEPENDENCE_THRESHOLD * diagonal, np.inf), np.ones_like(diagonal)
    for rank, row in enumerate(rows):
        eligible = residuals * (residuals > min_pivots)
        if not (pivot_value := eligible[pivot := int(eligible.argmax())]) > 0:
            break
        np.subtract(matrix[pivot], np.einsum("k,kj->j", rows[:rank, pivot], rows[:rank]), out=row)
        row[pivot] = pivot_value
        row /= np.sqrt(pivot_value)
        row *= unused
        residuals -= row * row
        residuals[pivot] = unused[pivot] = 0
        pivots.append(pivot)
    return rows[: len(pivots)], pivots


def _has_small_pivot(matrix: np.ndarray, rows: np.ndarray, pivots: list[int]) -> bool:
    return bool((rows[:, pivots].diagonal() ** 2 < _ILL_CONDITIONED_THRESHOLD * matrix.diagonal()[pivots]).any())


def _factorize_matrix(name: str, matrix: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return the pivoted Cholesky factor of a long double matrix, in the much faster float64 if that is accurate."""
    rounded = matrix.astype(np.float64)
    rows, pivots = _compute_pivoted_cholesky(rounded)
    if len(rows) < len(matrix) and abs(rounded - rows.T @ rows).max() > 1e-6 * abs(rounded).max():
        raise ValueError(f"{name} is not positive semi-definite, so some squared distances would be negative")
    return _compute_pivoted_cholesky(matrix) if _has_small_pivot(rounded, rows, pivots) else (rows, pivots)


def _compute_correlation(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spread = np.sqrt(abs(covariance.diagonal().astype(np.longdouble)))
    spread[spread == 0] = 1
    return covariance / spread / spread[:, None], spread


def is_ill_conditioned(covariance: np.ndarray) -> bool:
    """Return whether columns are so nearly dependent that `covariance` needs more precision than float64 has."""
    correlation = _compute_correlation(covariance)[0].astype(np.float64)
    try:
        # No pivot is below the smallest eigenvalue. With this margin, LAPACK's last bits cannot change the result.
        np.linalg.cholesky(correlation - 2 * _ILL_CONDITIONED_THRESHOLD * np.eye(len(correlation)))
    except np.linalg.LinAlgError:
        return _has_small_pivot(correlation, *_compute_pivoted_cholesky(correlation))
    return False


def _orthonormalize_rows(rows: np.ndarray) -> np.ndarray:
    basis = (rows / abs(rows).max(axis=1, keepdims=True)).astype(np.float64)
    for i, row in enumerate(basis):
        for _ in range(2):  # The second pass removes the rounding error of the first.
            row -= np.einsum("k,kj->j", np.einsum("kj,j->k", basis[:i], row), basis[:i])
            row /= np.sqrt(np.einsum("j,j", row, row))
    return basis


def compute_whitening_from_inverse(inverse: np.ndarray) -> np.ndarray:
    """Return W for the symmetric part of the inverse covariance `inverse`."""
    return _factorize_matrix("VI", (inverse.astype(np.longdouble) + inverse.T) / 2)[0]


def compute_whitening_from_covariance(covariance: np.ndarray) -> np.ndarray:
    """Return W for the pseudo-inverse of `covariance`. Its number of rows is the rank of `covariance`."""
    # The rank is determined from correlations, so that columns in very different units do not look dependent.
    correlation, spread = _compute_correlation(covariance)
    if abs(correlation - correlation.T).max() > 1e-6:
        raise ValueError("cov is not symmetric")
    factor, pivots = _factorize_matrix("cov", correlation / 2 + correlation.T / 2)
    selection = np.eye(len(covariance))[pivots]
    if 0 < len(pivots) < np.count_nonzero(covariance.diagonal()):
        # The pseudo-inverse ignores the part of a row that is orthogonal to the covariance's range.
        basis = _orthonormalize_rows(factor * spread)
        selection = np.einsum("ki,kj->ij", basis[:, pivots], basis)
    # Factoring out each column's scale keeps the intermediate values in range.
    whitening = (selection * spread / spread[pivots, None]).astype(factor.dtype)
    for i, pivot in enumerate(pivots):
        whitening[i] = (whitening[i] - np.einsum("k,kj->j", factor[:i, pivot], whitening[:i])) / factor[i, pivot]
    return whitening / spread
