"""The `registry.Reader` of strings: lists, NumPy arrays, and columns of pandas, Polars and Arrow."""

import sys
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any

import numpy as np

from tiledist_kernels.algorithms.strings import MAX_STRING_LENGTH, Strings
from tiledist_kernels.contract import Backend, KernelSpec, RowLocation, make_row_error

from ...sources.stored import StoredRows, is_optional_instance, is_store
from ..dask_arrays import DaskStrings, convert_to_graph_array
from ..frames import Labels, collect_frame, get_labels, is_frame

_BATCH_ROWS = 1 << 16
"""Rows are converted to Python strings in batches of this size, since those take several times the memory."""


def _is_null(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or value is np.ma.masked or (pandas is not None and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, float | np.floating) and value != value


def _is_dask_collection(data: Any) -> bool:
    return is_optional_instance(data, "dask.array", "Array") or is_optional_instance(
        data, "dask.dataframe", "DataFrame", "Series"
    )


def _require_one_column(name: str, shape: tuple[int, ...]) -> None:
    if not shape or shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be one column of strings, but has shape {shape}")


def _get_column(name: str, data: Any) -> Any:
    """Return `data` as a one-dimensional object that supports positional slicing."""
    data = collect_frame(data)
    if isinstance(data, str | bytes):
        raise TypeError(f"{name} is one string, but a list of strings is needed; use [{name}]")
    if isinstance(data, Mapping | AbstractSet) or not hasattr(data, "__len__"):
        raise TypeError(f"{name} must be a list, an array or a column of strings, not {type(data).__name__}")
    if not isinstance(data, list | tuple) and (labels := get_labels(data)) is not None:
        if len(labels) != 1:
            raise ValueError(f"{name} has {len(labels)} columns, but strings come in one; choose it: {name}[column]")
        data = data.iloc[:, 0] if hasattr(data, "iloc") else data[labels[0]]
    if is_frame(data):
        return getattr(data, "iloc", data)
    if not hasattr(data, "shape"):
        return data if isinstance(data, list) else list(data)
    _require_one_column(name, data.shape)
    return data[:, 0] if data.shape[1:] else data


def _get_values(column: Any, row_start: int, row_count: int) -> list[Any]:
    batch = column[row_start : row_start + row_count]
    for method in "to_pylist", "to_list", "tolist":
        if hasattr(batch, method):
            return getattr(batch, method)()
    return batch if isinstance(batch, list) else np.asarray(batch).tolist()


def _encode_batch(name: str, values: list[Any], row_start: int) -> Strings:
    try:
        return Strings.from_texts(values)
    except TypeError:
        missing = np.array([not isinstance(value, str) for value in values])
    for row in np.flatnonzero(missing).tolist():
        if not _is_null(value := values[row]):
            advice = "decode it" if isinstance(value, bytes) else "convert it with str(), or use None for a missing one"
            template = "row {0.row} of {0.name} is {1:.40}, not a string; {2}"
            raise make_row_error(template, RowLocation(name, row_start + row), repr(value), advice, kind=TypeError)
    return Strings.from_texts([value if isinstance(value, str) else "" for value in values], missing)


def _holds_strings(data: Any) -> bool:
    dtype_kind = getattr(getattr(data, "dtype", None), "kind", "O")
    if isinstance(data, Strings | str) or dtype_kind in "UTS":
        return True
    if dtype_kind == "O" and (isinstance(data, StoredRows) or _is_dask_collection(data)):
        return hasattr(data, "dtype")
    if dtype_kind != "O" or not (isinstance(data, Sequence | np.ndarray) or is_frame(data)):
        return False
    try:
        column = _get_column("X", data := collect_frame(data))
    except (TypeError, ValueError):
        return False
    for row_start in range(0, len(data), 256):
        for value in _get_values(column, row_start, 256):
            if not _is_null(value):
                return isinstance(value, str | bytes)
    return False


def matches_inputs(inputs: Sequence[Any]) -> bool:
    return any(map(_holds_strings, inputs))


def _encode_strings(name: str, data: Any, row_start: int = 0) -> Strings:
    if isinstance(data, Strings):
        return data
    column, starts = _get_column(name, data), range(0, len(data) or 1, _BATCH_ROWS)
    rows = Strings.concatenate(
        [_encode_batch(name, _get_values(column, start, _BATCH_ROWS), row_start + start) for start in starts]
    )
    if len(rows.points) > MAX_STRING_LENGTH and (lengths := rows.lengths).max() > MAX_STRING_LENGTH:
        template = "row {0.row} of {0.name} has {1} characters; the maximum is {2}"
        raise make_row_error(
            template,
            RowLocation(name, row_start + int(lengths.argmax())),
            f"{lengths.max():,}",
            f"{MAX_STRING_LENGTH:,}",
        )
    return rows


def _open_dask_column(name: str, data: Any) -> StoredRows:
    """Return a Dask column as stored rows, whose values are validated when they are read."""
    array = convert_to_graph_array(data)
    _require_one_column(name, array.shape)
    return DaskStrings(name, array)


def read(name: str, data: Any) -> Strings | StoredRows:
    if isinstance(data, StoredRows):
        return data
    return (
        _open_dask_column(name, data)
        if _is_dask_collection(data)
        else _encode_strings(name, data[...] if is_store(data) else collect_frame(data))
    )


def read_like(name: str, data: Any, other_name: str, other: Strings, labels: Labels) -> Strings | StoredRows:
    return read(name, data)


def estimate_row_width(rows: Any) -> int:
    if isinstance(rows, Strings):
        return rows.width
    # Stored strings are assumed to be short until a task reads them.
    return (
        Strings.from_texts(["?" * 32]).width
        if isinstance(rows, StoredRows)
        else _encode_strings("X", rows[:: len(rows) // 256 + 1]).width
    )


def convert_block(backend: Backend, spec: KernelSpec, name: str, rows: Any, row_start: int) -> Strings:
    rows = _encode_strings(name, rows, row_start)
    return rows if spec.transform is None else spec.transform(rows, backend)
