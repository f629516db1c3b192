"""A measure with all of its parameters: validated, and fitted to the rows where they were omitted."""

import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Axioms, Backend, InputType, KernelSpec, Measure, Parameters, Rows
from tiledist_kernels.measures.dense.scaling import bind_scaled, fit_scale

from ..catalog import find_measure, find_measure_variants
from ..inputs.arrays import convert_rows
from ..inputs.registry import get_reader
from ..runtime.diagnostics import warn
from ..sources import tensors
from ..sources.temporary_files import iter_releasing_pages

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class FittedMeasure:
    """A measure and all of its parameters, for rows of one length."""

    def __init__(self, measure: Measure, parameters: Parameters, feature_count: int) -> None:
        self.measure, self.parameters, self.feature_count = measure, parameters, feature_count
        self.is_symmetric = Axioms.SYMMETRY in measure.axioms
        self.reader = get_reader(measure.input_type)
        bind = functools.partial(bind_scaled, measure) if "scale" in parameters else measure.bind
        self.binding = bind(feature_count, **parameters)
        self._specs: dict[tuple[Any, ...], tuple[KernelSpec, np.dtype[Any]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_fitted_measure, (
            self.measure.handle,
            self.measure.input_type,
            self.parameters,
            self.feature_count,
        )

    def get_kernel_spec(
        self, x: np.dtype[Any], y: np.dtype[Any], requested_dtype: np.dtype[Any] | None
    ) -> tuple[KernelSpec, np.dtype[Any]]:
        """Return the kernel spec for inputs of the types `x` and `y`, and the type of the result."""
        key = x, y, None if requested_dtype is None else requested_dtype.str  # NumPy takes None to equal float64.
        if key not in self._specs:
            if requested_dtype is None:
                is_float32 = all(item.kind == "f" and item.itemsize <= 4 for item in (x, y))
                requested_dtype = _FLOAT32 if is_float32 and not self.binding.returns_float64 else _FLOAT64
            result = requested_dtype.newbyteorder("=") if requested_dtype.kind == "f" else _FLOAT64
            # A narrow result never rounds the inputs: two close rows would lose their difference.
            is_narrow = all(np.can_cast(item, _FLOAT32) for item in (x, y, result))
            self._specs[key] = (
                KernelSpec.from_binding(self.binding, _FLOAT32 if is_narrow else _FLOAT64, result),
                requested_dtype,
            )
        return self._specs[key]


def _restore_fitted_measure(
    metric: str | Measure, input_type: InputType, parameters: Parameters, feature_count: int
) -> FittedMeasure:
    return FittedMeasure(
        next(item for item in find_measure_variants(metric) if item.input_type == input_type), parameters, feature_count
    )


@functools.lru_cache(maxsize=256)
def _get_parameterless_measure(measure: Measure, feature_count: int) -> FittedMeasure:
    return FittedMeasure(measure, {}, feature_count)


def _copy_parameter(value: Any) -> Any:
    return np.array(tensors.to_host_array(value)) if tensors.is_tensor(value) else copy.deepcopy(value)


def fitting_blocks(input_type: InputType, inputs: Mapping[str, Rows], backend: Backend) -> Iterator[Array]:
    """Yield the rows of all inputs, in blocks sized by the feature count alone, which fixes the fitted bits."""
    for name, rows in inputs.items():
        block_size = max(16, 2**19 // max(rows.shape[1], 1))
        for row_start in iter_releasing_pages(range(0, len(rows), block_size)):
            block = rows[row_start : row_start + block_size]
            if input_type is InputType.DENSE:
                is_narrow = backend.is_host and np.can_cast(block.dtype, _FLOAT32)
                block = convert_rows(
                    name, backend.to_device(block), row_start, _FLOAT32 if is_narrow else _FLOAT64, backend.xp
                )
            yield block


def fit_measure(
    metric: str | Measure | FittedMeasure, arguments: Parameters, inputs: Mapping[str, Rows], backend: Backend
) -> FittedMeasure:
    """Validate a metric's parameters, and fit the missing ones on all the inputs, stacked."""
    if isinstance(metric, FittedMeasure):
        return metric
    measure = metric if isinstance(metric, Measure) else find_measure(metric, arguments)
    feature_count = next(iter(inputs.values())).shape[1]
    if not arguments and measure.fit is None:
        return _get_parameterless_measure(measure, feature_count)

    blocks = functools.partial(fitting_blocks, measure.input_type, inputs, backend)
    parameters: Parameters = {name: _copy_parameter(value) for name, value in arguments.items() if value is not None}
    with np.errstate(under="ignore"):  # It is harmless here, whatever the caller has asked NumPy to raise.
        if "scale" in parameters:
            parameters = fit_scale(measure, parameters, blocks, backend)
        if measure.fit is not None:
            parameters = measure.fit(parameters, blocks, backend)
        fitted = FittedMeasure(measure, parameters, feature_count)
    if fitted.binding.warning:
        warn(fitted.binding.warning)
    return fitted
