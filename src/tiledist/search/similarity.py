"""Converting distances to similarities, and similarity thresholds to radii."""

import bisect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.contract import Array, Measure

from ..runtime.diagnostics import format_suggestion

KINDS = ("natural", "inverse", "exponential", "complement", "signed", "minmax")


def _round_to_decimal(values: Array) -> Array:
    """Return differences from 1, each restored to the short decimal from which only the distance's rounding parts it.

    In floats, 1 - 9/10 is less than 1/10. This keeps the values' order, and moves none by more than 2 ulps of 1.
    """
    limits = np.finfo(values.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        rounded = np.round(values, limits.precision - 2)
        return np.where(abs(rounded - values) <= 2 * limits.eps, rounded + 0.0, values)


class Conversion(NamedTuple):
    """One metric's conversion of distances to similarities."""

    kind: str
    top: float = 1.0
    """The natural similarity at distance 0."""

    @classmethod
    def of(cls, measure: Measure, params: Mapping[str, Any], kind: str) -> "Conversion":
        """Return the conversion named `kind`. A metric with no natural similarity gets the inverse one instead."""
        if kind not in KINDS:
            raise ValueError(
                f"kind must be one of {', '.join(KINDS)}, not {kind!r}{format_suggestion(str(kind), KINDS)}"
            )
        similarity = measure.similarity
        if kind != "natural":
            return cls(kind)
        return (
            cls(kind, similarity.offset)
            if similarity and (not similarity.required_parameter or params.get(similarity.required_parameter))
            else cls("inverse")
        )

    @property
    def domain(self) -> tuple[float, float]:
        """The distances that it takes."""
        return {"inverse": (0, np.inf), "signed": (0, 1)}.get(self.kind, (-np.inf, np.inf))

    def _convert(self, distances: Array) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            if self.kind == "inverse":
                return 1 / (1 + distances)
            if self.kind == "exponential":
                return np.exp(-distances)
            values = self.top - (2 * distances if self.kind == "signed" else distances)
        return _round_to_decimal(values) if self.top else values

    def __call__(self, distances: Array) -> Array:
        """Return the similarities, in the type of the distances."""
        low, high = self.domain
        if (is_outside := (distances < low) | (distances > high)).any():
            raise ValueError(
                f"the {self.kind} similarity needs distances from {low} to {high}, but one is "
                f"{float(distances[is_outside][0]):g}; the exponential one takes any"
            )
        return self._convert(distances)

    def radius(self, min_similarity: float, dtype: np.dtype[Any]) -> float:
        """Return the largest distance whose similarity is at least `min_similarity`, both rounded to `dtype`."""
        integer_dtype = np.dtype(f"i{dtype.itemsize}")

        def get_float(ordinal: int) -> np.ndarray:  # Floats of one sign are in the order of their bits.
            return np.copysign(
                np.array([abs(ordinal)], integer_dtype).view(dtype), dtype.type(-1 if ordinal < 0 else 1)
            )

        def is_below(ordinal: int) -> bool:
            with np.errstate(over="ignore"):
                return bool(self._convert(get_float(ordinal))[0] < dtype.type(min_similarity))

        sign = -1 if is_below(0) else 1
        if min_similarity != min_similarity or (sign < 0 and self.domain[0] == 0):
            raise ValueError(f"no {self.kind} similarity is {min_similarity} or more")
        magnitudes = range(int(np.array(np.inf, dtype).view(integer_dtype)) + 1)
        magnitude = bisect.bisect_left(magnitudes, True, key=lambda magnitude: is_below(sign * magnitude) == (sign > 0))
        return float(get_float(magnitude - 1 if sign > 0 else -magnitude)[0])
