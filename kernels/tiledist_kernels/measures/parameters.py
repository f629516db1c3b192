"""Validation of the parameters that several measure families share."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from ..contract import Binding, Formula


def validate_real(name: str, value: Any) -> float:
    """Return the scalar parameter `name` as a float, or raise `TypeError`."""
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def validate_bool(name: str, value: Any) -> bool:
    """Return the Boolean parameter `name` as a bool, or raise `TypeError`."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def validate_finite_array(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return the array parameter `name` as float64 (or its wider dtype). It must be finite and have `shape`."""
    is_masked = hasattr(value, "mask") and np.ma.is_masked(value)  # Only a masked array imports numpy.ma.
    array = np.where(value.mask, np.nan, value.data) if is_masked else np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but rows with {shape[0]} columns need {shape}")
    if not np.isfinite(array).all():
        index = ", ".join(map(str, np.argwhere(~np.isfinite(array))[0]))
        raise ValueError(f"{name}[{index}] is not a finite number")
    return array.astype(np.promote_types(array.dtype, np.float64))


def validate_non_negative_vector(name: str, value: Any, feature_count: int) -> np.ndarray:
    """Return the parameter `name` as an array of one non-negative value for each column."""
    array = validate_finite_array(name, value, (feature_count,))
    if (array < 0).any():
        column = int(np.argmax(array < 0))
        raise ValueError(f"{name}[{column}] is {array[column]}, but it must not be negative")
    return array


def validate_weights(w: Any, feature_count: int) -> np.ndarray | None:
    """Return the parameter `w` as a float64 array, or None if `w` is None."""
    if w is None:
        return None
    weights = validate_non_negative_vector("w", w, feature_count).astype(np.float64)
    if not weights.any():
        raise ValueError("every weight in w is 0; at least one column must count")
    return weights


def rescale_weights(weights: np.ndarray) -> np.ndarray:
    """Return `weights` scaled to below 1 by a power of two, which keeps sums of integers exact."""
    return np.ldexp(weights, -np.frexp(weights.max())[1])


def make_weighted_bind(
    formula: Formula, convert: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Callable[..., Binding]:
    """Return the `bind` of a measure whose only parameter is `w`. `convert` maps `w` to the formula's weights."""

    def bind(feature_count: int, *, w: Any = None) -> Binding:
        weights = validate_weights(w, feature_count)
        return Binding(formula, None if weights is None else convert(weights))

    return bind
