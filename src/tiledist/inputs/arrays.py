"""Conversion of array-like inputs to matrices of real numbers, without a copy where possible."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array

from ..sources import tensors
from ..sources.rounding import as_float64, can_exceed_float64, validate_object_rounding
from ..sources.stored import is_optional_instance, is_store
from ..sources.stores import read_decoded_array
from . import frames
from .labels import align_rows, find_column_order


def has_masked_row(rows: Any) -> bool:
    """Return whether `rows` is a sequence with a masked array in it. `np.asarray` would drop that mask."""
    return isinstance(rows, Sequence) and any(issubclass(cls, np.ma.MaskedArray) for cls in set(map(type, rows)))


def _convert_objects(name: str, rows: Any) -> np.ndarray:
    try:
        array = np.asarray(rows)
    except ValueError as error:
        if not isinstance(rows, Sequence):  # The error comes from the object's own __array__.
            raise
        lengths = [np.size(row) for row in rows]
        if (row_index := next((i for i, length in enumerate(lengths) if length != lengths[0]), None)) is None:
            raise ValueError(f"{name} is not a table of numbers: {error}") from None
        raise ValueError(
            f"row {row_index} of {name} has {lengths[row_index]} values, but row 0 has {lengths[0]}"
        ) from None
    if array.ndim == 2 and has_masked_row(rows):
        # Masked elements may hide any value, so they are replaced before the values are checked.
        filled = _convert_objects(name, [np.ma.filled(row, 0) if np.ma.isMaskedArray(row) else row for row in rows])
        return as_array(name, np.ma.array(filled, mask=[np.ma.getmaskarray(row) for row in rows]))
    if array.dtype != object:
        if array.dtype == np.float64 and isinstance(rows, Sequence):
            validate_object_rounding(name, rows, array)
        return array
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array, a table or a list of rows, not {type(rows).__name__}")
    if array.ndim == 1 and len(array) and np.ndim(array[0]) == 1:  # A column of vectors.
        return _convert_objects(name, list(array))
    for index, value in np.ndenumerate(array):
        if value is not None and not isinstance(value, Real | Decimal | np.bool_):
            raise TypeError(f"{name}{list(index)} is {value!r}, not a number")
    floats = array.astype(np.float64)
    validate_object_rounding(name, array, floats)
    return floats


def _fill_masked_values(name: str, data: "np.ma.MaskedArray") -> np.ndarray:
    values = as_array(name, data.filled(0))
    if values.dtype.kind not in "fiub":
        return values
    return np.where(data.mask, np.nan, values if values.dtype.kind == "f" else as_float64(name, values))


def is_sparse(data: Any) -> bool:
    """Return whether `data` is a SciPy sparse matrix, a Dask array of them, or rows that were read from either."""
    return hasattr(type(getattr(data, "_meta", data)), "tocsr")


def as_array(name: str, data: Any) -> Array:
    """Return `data` as a NumPy array, or as a CuPy array if it is on a GPU."""
    if is_optional_instance(data, "numpy.ma", "MaskedArray"):  # Importing numpy.ma would slow every command.
        return _fill_masked_values(name, data) if np.ma.is_masked(data) else as_array(name, data.data)
    if isinstance(data, np.ndarray) and data.dtype != object:
        return np.asarray(data)
    if is_sparse(data):
        raise TypeError(
            f"{name} is sparse, but dense rows are needed here; pass {name}.toarray() "
            "(a Dask array's sparse chunks must show in its meta)"
        )
    if is_store(data):
        return read_decoded_array(data)
    if tensors.is_tensor(data) or tensors.is_dlpack_only(data):
        return tensors.as_array(data)
    return _convert_objects(name, frames.as_matrix(name, data) if frames.is_frame(data) else align_rows(name, data))


def as_rows(name: str, data: Any) -> Array:
    """Return `data` as an in-memory matrix of real numbers with at least one column."""
    is_numeric_array = type(data) is np.ndarray and data.dtype.kind != "O"
    return validate_matrix(name, data if is_numeric_array else as_array(name, data))


def validate_matrix(name: str, rows: Array) -> Array:
    """Return `rows`, or raise an error unless their dtype is real and they have two dimensions and a column."""
    if rows.dtype.kind not in "fiub":
        description = (
            "text; for strings, choose a metric such as levenshtein" if rows.dtype.kind in "UST" else rows.dtype
        )
        raise TypeError(f"{name} must hold real numbers, not {description}")
    if rows.ndim != 2:
        hint = f"; use [{name}] for one row, or reshape(-1, 1) for one column" if rows.ndim == 1 else ""
        raise ValueError(f"{name} must have two dimensions, rows and columns, but has shape {rows.shape}{hint}")
    if not rows.shape[1]:
        raise ValueError(f"{name} has shape {rows.shape}: its rows have no columns to compare")
    return rows


def read_matching_rows(
    name: str,
    data: Any,
    other_name: str,
    other: Array,
    labels: frames.Labels,
    read: Callable[[str, Any], Array] = as_rows,
) -> Array:
    """Read `data` as rows with the columns of `other`, in the order of the `labels` of `other`."""
    rows = read(name, data)
    if rows.shape[1] != other.shape[1]:
        raise ValueError(f"{name} has {rows.shape[1]} columns, but {other_name} has {other.shape[1]}")
    if labels is None or (data_labels := frames.get_labels(data)) is None:
        return rows
    if not len(data_labels) == len(labels) == rows.shape[1]:  # A column of vectors has one label.
        return rows
    order = find_column_order(name, data_labels, other_name, labels)
    return rows if order is None or order == sorted(order) else rows[:, order]


def convert_rows(name: str, rows: Array, row_start: int, dtype: np.dtype[Any], xp: Any) -> Array:
    """Return a block at `row_start` as a C-contiguous array of the float `dtype`. Raise if float64 would round it."""
    if rows.dtype == dtype and rows.flags.c_contiguous and getattr(rows.flags, "aligned", True):
        return rows
    if can_exceed_float64(rows.dtype):
        return as_float64(name, rows, row_start, xp=xp)
    if xp is not np and rows.dtype == np.float32 and dtype == np.float64:
        return tensors.widen_to_float64(rows, xp)
    if xp is not np and rows.dtype == np.float64 and dtype == np.float32:
        return tensors.narrow_to_float32(rows, xp)
    return xp.array(rows, dtype=dtype, order="C")
