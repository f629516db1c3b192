"""The `registry.Reader` of rows with integers that float64 would round, for measures that only test equality.

The rows are a matrix of 64-bit integers, or of `_SPLIT_DTYPE` if no single integer type holds all their values.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Backend, KernelSpec

from ...sources import tensors
from ...sources.rounding import RoundingError, is_exact_in_float64, validate_object_rounding
from ...sources.stored import StoredRows, is_dataset, is_optional_instance, is_store
from .. import frames
from ..arrays import as_rows, convert_rows, read_matching_rows
from ..frames import Labels
from ..labels import align_rows
from ..stored_inputs import open_stored_rows
from . import dense

_SPLIT_DTYPE = np.dtype([("rounded", np.float64), ("error", np.float64)])


def _is_split(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype == _SPLIT_DTYPE


def _is_wide_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def _needs_splitting(data: Any) -> bool:
    if _is_split(data):
        return True
    # Stored rows are classified by dtype, since scanning their values would take an extra pass.
    if is_optional_instance(data, "dask.dataframe", "DataFrame"):
        return all(isinstance(dtype, np.dtype) for dtype in data.dtypes) and _is_wide_integer(data._meta.values.dtype)
    if isinstance(data, StoredRows) or is_store(data) or is_optional_instance(data, "dask.array", "Array"):
        return _is_wide_integer(data.dtype)
    try:
        rows = open_stored_rows("X", data) if is_dataset(data) else as_rows("X", data)
    except RoundingError:
        return True
    except (TypeError, ValueError):  # The reader that gets the input reports this, under the input's name.
        return False
    assert rows is not None
    with tensors.use_array_device(rows):
        return _is_wide_integer(rows.dtype) and (
            isinstance(rows, StoredRows) or not (is_exact_in_float64(rows[:1]) and is_exact_in_float64(rows))
        )


def matches_inputs(inputs: Sequence[Any]) -> bool:
    return any(map(_needs_splitting, inputs))


def _split_objects(name: str, data: Any) -> np.ndarray:
    """Return rows that mix large integers with floats, nulls or integers of another type as `_SPLIT_DTYPE`."""
    rows = frames.get_python_values(data) if frames.is_frame(data) else align_rows(name, data)
    values = np.array([row.tolist() if isinstance(row, np.ndarray) else row for row in rows], object)
    split = np.zeros(values.shape, _SPLIT_DTYPE)
    split["rounded"] = values.astype(np.float64)
    for index in map(tuple, np.argwhere(abs(split["rounded"]) >= 2.0**53)):
        value, rounded = values[index], float(split["rounded"][index])
        if math.isfinite(rounded) and value == int(value) and abs(error := int(value) - int(rounded)) <= 2**53:
            values[index], split["error"][index] = rounded, error
    validate_object_rounding(name, values, split["rounded"])
    return split


def read(name: str, data: Any) -> Array:
    if _is_split(data):
        return data
    try:
        return dense.read(name, data)
    except RoundingError:
        if is_dataset(data):
            raise
        return _split_objects(name, data)


def read_like(name: str, data: Any, other_name: str, other: Array, labels: Labels) -> Array:
    return read_matching_rows(name, data, other_name, other, labels, read)


def estimate_row_width(rows: Array) -> int:
    return 2 * rows.shape[1]


def convert_block(backend: Backend, spec: KernelSpec, name: str, rows: Array, row_start: int) -> Array:
    """Return the rows as float64, with each value's rounding error in the column after it."""
    if _is_split(rows):
        return backend.to_device(np.ascontiguousarray(rows).view(np.float64))
    xp, rows = backend.xp, backend.to_device(rows)
    split = xp.zeros((len(rows), 2 * rows.shape[1]))
    if _is_wide_integer(rows.dtype):
        # Both halves are exact in float64, so Dekker's two-sum gives the rounded value and its exact error.
        high, low = (rows >> 32).astype(np.float64) * 2.0**32, (rows & 0xFFFFFFFF).astype(np.float64)
        split[:, ::2] = high + low
        split[:, 1::2] = low - (split[:, ::2] - high)
    else:
        split[:, ::2] = convert_rows(name, rows, row_start, np.dtype(np.float64), xp)
    return split
