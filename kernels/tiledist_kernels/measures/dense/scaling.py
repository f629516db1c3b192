"""The parameter `scale`, which puts each column of a vector in units of its own spread."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...contract import Array, Backend, Binding, Domain, Measure, Parameters, RowError, Scaling
from ..parameters import validate_finite_array, validate_non_negative_vector
from . import moments

_METHODS = {"standard": moments.compute_means_and_stds, "range": moments.compute_minima_and_ranges}
_MAX_EXPONENT = 100
"""A column whose spread has a binary exponent of greater magnitude is first rescaled by a power of two, exactly."""


def fit_scale(measure: Measure, parameters: Parameters, blocks: moments.BlockSource, backend: Backend) -> Parameters:
    """Return `parameters`, with a method name in `scale` replaced by each column's offset and spread."""
    scale, other_parameters = (
        parameters["scale"],
        {name: value for name, value in parameters.items() if name != "scale"},
    )
    if isinstance(scale, str) and scale not in _METHODS:
        raise ValueError(f"scale must be 'standard', 'range', or a row of offsets and one of spreads, not {scale!r}")
    if measure.scaling is Scaling.UNAFFECTED:
        if measure.fit is not None and other_parameters:
            raise ValueError(
                f"{' and '.join(other_parameters)} already sets the scale of {measure.name}; leave one of them out"
            )
        return other_parameters
    if isinstance(scale, str):
        scale = _METHODS[scale](blocks, backend, measure.domain is Domain.REAL_OR_MISSING)
    return {**other_parameters, "scale": scale}


def bind_scaled(measure: Measure, feature_count: int, *, scale: Any, **parameters: Any) -> Binding:
    """Bind `measure` for the rows `(x - offsets) / spreads`. A column with spread 0 maps to 0."""
    if np.shape(scale) != (2, feature_count):
        raise ValueError(f"scale must be 'standard', 'range', or {feature_count} offsets and {feature_count} spreads")
    offsets = validate_finite_array("scale[0]", scale[0], (feature_count,))
    spreads = validate_non_negative_vector("scale[1]", scale[1], feature_count).astype(np.longdouble)
    exponents = np.frexp(spreads)[1]
    shifts = np.clip(np.clip(exponents, -_MAX_EXPONENT, _MAX_EXPONENT) - exponents, -1000, 1000)
    prescale, spreads = np.ldexp(1.0, shifts), np.where(spreads > 0, np.ldexp(spreads, shifts), np.inf)
    binding = measure.bind(feature_count, **parameters)

    def prescale_rows(rows: Array, backend: Backend) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            return rows * backend.to_device(prescale)

    if (difference_power := binding.formula.difference_power) is not None:
        # The scale is folded into the weights, which multiply each difference: scaled elements would cancel.
        with np.errstate(over="ignore"):
            factors = spreads ** -difference_power(binding.constants)
            weights = (factors if binding.weights is None else factors * binding.weights).astype(np.float64)
        if not np.isfinite(weights).all():
            raise ValueError("a weight in w, divided by its column's scale, is too large for float64")
        needs_float64 = binding.needs_float64 or bool(shifts.any())
        return replace(
            binding, weights=weights, transform=prescale_rows if shifts.any() else None, needs_float64=needs_float64
        )

    origin, units = (offsets * prescale).astype(np.float64), spreads.astype(np.float64)

    def transform(rows: Array, backend: Backend) -> Array:
        with np.errstate(all="ignore"):
            rows = (prescale_rows(rows, backend) - backend.to_device(origin)) / backend.to_device(units)
        if measure.domain is Domain.NON_NEGATIVE and (is_negative := (rows < 0) & (rows > -np.inf)).any():
            row, column = divmod(int(is_negative.argmax()), feature_count)
            reason = f"is negative once scaled, which {measure.name} cannot take; use a range that covers every row"
            raise RowError(f"column {column}", row, reason)
        return rows if binding.transform is None else binding.transform(rows, backend)

    return replace(binding, transform=transform, needs_float64=True)
