"""Euclidean distance in units of the data's own spread."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from ...contract import Array, Axioms, Backend, Binding, Measure, Parameters, Scaling
from ..parameters import validate_finite_array, validate_non_negative_vector
from . import moments, whitening
from .differences import EUCLIDEAN_FORMULA
from .products import compute_negated_dot_products

_MAX_COVARIANCE_FEATURES = 8192
"""A covariance's memory grows with the square of the columns, and the time to factor it with their cube."""


def _fit_variances(parameters: Parameters, blocks: moments.BlockSource, backend: Backend) -> Parameters:
    return parameters or {"V": moments.compute_variances(blocks, backend)}


def _rescale_factors(factors: np.ndarray, power: int) -> tuple[np.ndarray, Callable[[Array, Backend], Array] | None]:
    """Return `factors` rescaled to fit float64, and the row transform that compensates, or None if none is needed.

    The factors multiply each column's elements raised to `power`. Only columns with a spread near the limits of float64
    are rescaled, and by a power of two, which is exact.
    """
    exponents = np.frexp(abs(np.atleast_2d(factors)).max(axis=0))[1]
    shifts = (exponents - np.clip(exponents, -980, 980)) // power
    prescale = np.ldexp(1.0, shifts)

    def rescale_rows(rows: Array, backend: Backend) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            return rows * backend.to_device(prescale)

    if not shifts.any():
        return factors.astype(np.float64), None
    return np.ldexp(factors, -power * shifts).astype(np.float64), rescale_rows


def _bind_seuclidean(feature_count: int, *, V: Any = None) -> Binding:
    variances = validate_non_negative_vector("V", V, feature_count).astype(np.longdouble)
    weights, rescale_rows = _rescale_factors(1 / np.where(variances > 0, variances, np.inf), 2)
    return Binding(EUCLIDEAN_FORMULA, weights, transform=rescale_rows)


SEUCLIDEAN = Measure(
    "seuclidean",
    "Euclidean distance with each column divided by its standard deviation.",
    _bind_seuclidean,
    Axioms.METRIC,
    aliases=("se", "s"),
    fit=_fit_variances,
    scaling=Scaling.UNAFFECTED,
)


def _fit_covariance(parameters: Parameters, blocks: moments.BlockSource, backend: Backend) -> Parameters:
    if not parameters and any(block.shape[1] > _MAX_COVARIANCE_FEATURES for block in islice(blocks(), 1)):
        raise ValueError(
            f"mahalanobis fits a covariance to at most {_MAX_COVARIANCE_FEATURES:,} columns; reduce the rows first, "
            "or use seuclidean"
        )
    return parameters or {"cov": moments.compute_covariance(blocks, backend)}


def _bind_mahalanobis(feature_count: int, *, VI: Any = None, cov: Any = None) -> Binding:
    if VI is not None and cov is not None:
        raise ValueError("give either VI or cov, not both")
    warning = None
    if VI is not None:
        matrix = whitening.compute_whitening_from_inverse(
            validate_finite_array("VI", np.atleast_2d(VI), (feature_count, feature_count))
        )
    else:
        matrix = whitening.compute_whitening_from_covariance(
            validate_finite_array("cov", np.atleast_2d(cov), (feature_count, feature_count))
        )
        if len(matrix) < feature_count:
            warning = (
                f"the covariance is singular (rank {len(matrix)} of {feature_count}), so its pseudo-inverse is used"
            )
    matrix, rescale_rows = _rescale_factors(matrix if len(matrix) else np.zeros((1, feature_count)), 1)
    negated = -matrix

    def whiten_rows(rows: Array, backend: Backend) -> Array:
        rows = rows if rescale_rows is None else rescale_rows(rows, backend)
        return compute_negated_dot_products(rows, backend.to_device(negated), backend)

    # Rounded to float32, whitened rows would lose the differences between close rows, and could leave its range.
    return Binding(EUCLIDEAN_FORMULA, transform=whiten_rows, needs_float64=True, warning=warning)


MAHALANOBIS = Measure(
    "mahalanobis",
    "Euclidean distance after removing the columns' scales and correlations.",
    _bind_mahalanobis,
    Axioms.METRIC,
    aliases=("mahal", "mah"),
    fit=_fit_covariance,
    scaling=Scaling.UNAFFECTED,
)
