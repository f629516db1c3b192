"""Converting a similarity threshold to the radius that admits exactly the same pairs."""

import math
from numbers import Real
from typing import Any

import numpy as np

from tiledist_kernels.contract import Axioms, Measure, Parameters

from .similarity import Conversion


def validate_real(name: str, value: Any) -> float:
    """Return a scalar argument as a float."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def require_one_threshold(r: Any, min_similarity: Any) -> None:
    """Raise TypeError unless exactly one of the two arguments is set."""
    if (r is None) == (min_similarity is None):
        raise TypeError("r or min_similarity is required, and only one of them may be given")


def enable_natural_similarity(measure: Measure, params: Parameters, argument: str = "min_similarity") -> dict[str, Any]:
    """Return `params` with the option on that the metric's similarity needs, such as `normalize` for levenshtein."""
    if measure.similarity is None:
        raise ValueError(f"{argument} needs a metric with a natural similarity, but {measure.name} has none; use r")
    if (name := measure.similarity.required_parameter) is None:
        return dict(params)
    if params.get(name) is not None and not params[name]:
        raise ValueError(f"{argument} needs {name}=True with {measure.name}; remove {name}=False, or use r")
    return {**params, name: True}


def convert_to_radius(
    measure: Measure, params: Parameters, min_similarity: Any, dtype: np.dtype[Any], kind: str = "natural"
) -> float:
    """Return the largest distance of the float type `dtype` whose similarity is at least `min_similarity`."""
    if math.isnan(min_similarity := validate_real("min_similarity", min_similarity)):
        raise ValueError("min_similarity must be a number, not nan")
    radius = Conversion.of(measure, params, kind).radius(min_similarity, dtype)
    if radius < 0 and Axioms.IDENTITY in measure.axioms:
        raise ValueError(f"min_similarity is {min_similarity:g}, but identical rows have only 1")
    return radius


def convert_to_min_distance(measure: Measure, params: Parameters, max_similarity: Any, dtype: np.dtype[Any]) -> float:
    """Return the smallest distance of the float type `dtype` whose natural similarity is at most `max_similarity`."""
    if math.isnan(max_similarity := validate_real("max_similarity", max_similarity)):
        raise ValueError("max_similarity must be a number, not nan")
    if max_similarity >= float(np.finfo(dtype).max):
        return -math.inf
    with np.errstate(over="ignore", under="ignore"):
        next_similarity = float(np.nextafter(dtype.type(max_similarity), dtype.type(np.inf)))
        max_excluded = Conversion.of(measure, params, "natural").radius(next_similarity, dtype)
        return float(np.nextafter(dtype.type(max_excluded), dtype.type(np.inf)))
