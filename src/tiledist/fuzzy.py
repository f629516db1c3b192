"""Properties of fuzzy sets.

A set is a vector of memberships in [0, 1]. In a matrix each row is a set, as for the fuzzy distances; `axis=0` takes
the columns instead, which are the clusters in `FuzzyPartition.memberships`. A set with a NaN gives NaN, and a warning.
"""

from typing import Any

import numpy as np

from .inputs.arrays import as_array, as_rows
from .runtime.diagnostics import warn
from .sources import tensors

__all__ = ["cardinality", "entropy", "fuzziness", "nearest_crisp"]


def _read_memberships(A: Any) -> np.ndarray:
    memberships = tensors.HOST.convert_array(as_array("A", A))
    if memberships.ndim not in (1, 2) or not memberships.size:
        raise ValueError(f"A must be a vector of memberships or a matrix of them, but has shape {memberships.shape}")
    as_rows("A", np.atleast_2d(memberships))
    if (is_out_of_range := (memberships < 0) | (memberships > 1)).any():
        index = [int(i) for i in np.unravel_index(is_out_of_range.argmax(), memberships.shape)]
        raise ValueError(f"A{index} is {memberships[tuple(index)]}, but a membership must be in [0, 1]")
    if (is_missing := np.isnan(memberships)).any():
        index = [int(i) for i in np.unravel_index(is_missing.argmax(), memberships.shape)]
        warn(f"NaN memberships make their results NaN: {is_missing.sum():,}, from A{index} on")
    return memberships if memberships.dtype.kind == "f" else memberships.astype(np.float64)


def _read_sets(A: Any, axis: int) -> np.ndarray:
    """Return `A` as float64 with each set along the last axis, where NumPy uses pairwise summation."""
    return np.ascontiguousarray(np.moveaxis(_read_memberships(A), axis, -1), np.float64)


def _convert_output(A: Any, values: np.ndarray) -> Any:
    return tensors.get_origin(A).convert_array(values) if np.ndim(values) else float(values)


def nearest_crisp(A: Any) -> Any:
    """Find the nearest ordinary set.

    Parameters
    ----------
    A : array-like of shape (n,) or (sets, n)

    Returns
    -------
    array of the same shape
        1 where the membership is above 0.5, and otherwise 0.

    Examples
    --------
    >>> nearest_crisp([0.3, 0.5, 0.7])
    array([0., 0., 1.])
    """
    memberships = _read_memberships(A)
    return _convert_output(A, np.where(memberships == memberships, memberships > 0.5, memberships))


def fuzziness(A: Any, kind: str = "linear", *, axis: int = -1) -> Any:
    """Measure twice the relative distance to the nearest crisp set: 0 for a crisp set, 1 if all memberships are 0.5.

    Parameters
    ----------
    A : array-like of shape (n,) or (sets, n)
    kind : {"linear", "quadratic"}
        By the Hamming distance, or the Euclidean one.
    axis : int
        The axis that a set lies along.

    Returns
    -------
    float, or one for each set

    Examples
    --------
    >>> fuzziness([0, 0.25, 1, 0.5])
    0.375
    """
    if kind not in ("linear", "quadratic"):
        raise ValueError(f"kind must be 'linear' or 'quadratic', not {kind!r}")
    sets = _read_sets(A, axis)
    differences = np.minimum(sets, 1 - sets)
    if kind == "linear":
        return _convert_output(A, 2 * differences.mean(axis=-1))
    # Without scaling, the squares of tiny differences would underflow.
    scale = np.maximum(differences.max(axis=-1, keepdims=True), np.finfo(np.float64).tiny)
    return _convert_output(A, 2 * scale[..., 0] * np.sqrt(((differences / scale) ** 2).mean(axis=-1)))


def cardinality(A: Any, *, axis: int = -1) -> Any:
    """Sum the memberships.

    Parameters
    ----------
    A, axis
        As for `fuzziness`.

    Returns
    -------
    float, or one for each set

    Examples
    --------
    >>> cardinality([[1, 0], [0.75, 0.25]], axis=0)
    array([1.75, 0.25])
    """
    return _convert_output(A, _read_sets(A, axis).sum(axis=-1))


def entropy(A: Any, *, axis: int = -1) -> Any:
    """Compute the Shannon entropy of the memberships normalized to sum to 1, divided by its maximum, ln n.

    Parameters
    ----------
    A, axis
        As for `fuzziness`.

    Returns
    -------
    float, or one for each set
        From 0, for a set of one member or none, to 1, for equal memberships.

    Examples
    --------
    >>> entropy([0.2, 0.2, 0, 0])
    0.5
    """
    sets = _read_sets(A, axis)
    cardinalities = sets.sum(axis=-1, keepdims=True)
    probabilities = sets / np.where(cardinalities > 0, cardinalities, 1)
    nats = 0.0 - (probabilities * np.log(np.where(probabilities > 0, probabilities, 1))).sum(axis=-1)
    return _convert_output(A, np.minimum(nats / np.log(max(sets.shape[-1], 2)), 1))
