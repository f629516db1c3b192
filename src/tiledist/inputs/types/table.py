"""The `registry.Reader` of tables with columns of mixed types. Arrow gives every library's columns one set of types."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Backend, KernelSpec
from tiledist_kernels.measures.tables import Column, Table, as_table, to_python_values

from ...sources import tensors
from ...sources.rounding import RoundingError, convert_decimals, is_preserved
from ...sources.stored import StoredRows, is_dataset, is_optional_instance
from .. import frames
from ..arrays import has_masked_row
from ..labels import align_rows, find_column_order
from ..stored_inputs import open_stored_rows
from . import dense

_SAMPLE_SIZE = 256


def matches_inputs(inputs: Sequence[Any]) -> bool:
    return False  # Gower's distance has no other input type.


def _get_value_type(dtype: Any) -> str | None:
    from pyarrow import types

    predicates_by_type = {
        "numbers": (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal),
        "text": (types.is_string, types.is_large_string, types.is_string_view),
        "bytes": (types.is_binary, types.is_large_binary, types.is_fixed_size_binary),
        "dates with a time zone": (lambda dtype: types.is_timestamp(dtype) and dtype.tz,),
        "dates": (types.is_timestamp, types.is_date),
        "durations": (types.is_duration, types.is_time),
    }
    return next(
        (
            value_type
            for value_type, predicates in predicates_by_type.items()
            if any(predicate(dtype) for predicate in predicates)
        ),
        None,
    )


def _to_numpy(array: Any) -> np.ndarray:
    import pyarrow as pa

    if pa.types.is_time(array.type):
        array = array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.float64())
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _convert_level(value: Any) -> Any:
    """Return None for NaN, and a decimal as the float that it stands for, unless that would lose digits."""
    if isinstance(value, Decimal) and is_preserved(value, float(value)):
        value = float(value)
    return None if value != value else value


def _convert_arrow_column(name: str, label: Hashable, array: Any) -> Column:
    import pyarrow as pa

    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    dtype, is_dictionary = array.type, pa.types.is_dictionary(array.type)
    if array.null_count == len(array):
        return Column(label, "", "nominal", np.full(len(array), np.nan))
    if is_dictionary and isinstance(dtype.value_type, pa.ExtensionType):  # Intervals, as pandas.cut makes them.
        levels = pa.array(map(str, array.dictionary.storage.to_pylist()), pa.string())
        return _convert_arrow_column(
            name, label, pa.DictionaryArray.from_arrays(array.indices, levels, ordered=dtype.ordered)
        )
    if (value_type := _get_value_type(dtype.value_type if is_dictionary else dtype)) is None:
        raise TypeError(f"column {label!r} of {name} holds {dtype}, which cannot be compared; leave it out")
    if pa.types.is_decimal(dtype):
        with suppress(RoundingError):
            return Column(label, value_type, "numeric", convert_decimals(name, label, array))
    # Long decimals, and integers beside nulls, would be rounded as floats, so they become levels.
    can_be_rounded = pa.types.is_decimal(dtype) or (pa.types.is_integer(dtype) and array.null_count)
    if not is_dictionary and value_type not in ("text", "bytes") and not can_be_rounded:
        return Column(label, value_type, "asymmetric" if pa.types.is_boolean(dtype) else "numeric", _to_numpy(array))
    if not is_dictionary:
        array = (array.cast(pa.large_string()) if pa.types.is_string_view(dtype) else array).dictionary_encode()
    is_time = value_type.startswith(("dates", "durations"))
    values = to_python_values(_to_numpy(array.dictionary)) if is_time else array.dictionary.to_pylist()
    codes = (array.indices.cast(pa.int64()).fill_null(-1) if array.null_count else array.indices).to_numpy()
    levels = list(map(_convert_level, values))
    suggested_kind = (
        "ordinal"
        if is_dictionary and dtype.ordered
        else "nominal"
        if is_dictionary or value_type != "numbers"
        else "numeric"
    )
    return Column(label, value_type, suggested_kind, codes.astype(np.int64, copy=False), levels)  # type: ignore[arg-type]


def _to_arrow(name: str, label: Hashable, values: Any) -> Any:
    import pyarrow as pa

    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise TypeError(f"column {label!r} of {name} must hold values of one type: {error}") from None


def _factorize_by_identity(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the distinct objects of a column with few of them, and the index of each value among those; or None.

    Arrow would convert every value, and pandas would hash it. Comparing addresses is many times faster.
    """
    addresses, pandas = np.frombuffer(values.tobytes(), np.intp), sys.modules.get("pandas")
    if pandas is None or 2 * len(set(addresses[:_SAMPLE_SIZE].tolist())) > min(len(values), _SAMPLE_SIZE):
        return None
    codes, distinct = pandas.factorize(addresses, size_hint=_SAMPLE_SIZE)
    rows = np.empty(len(distinct), np.intp)
    rows[codes] = np.arange(len(values))
    return values[rows], codes


def _convert_column(name: str, label: Hashable, source: Any) -> Column:
    dtype = getattr(source, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.isnative and len(source) and not np.ma.isMaskedArray(source):
        values = np.asarray(getattr(source, "values", source))
        if values.ndim == 1 and dtype.kind in "fiu" and dtype.itemsize <= 8 and np.isfinite(values[0]):
            return Column(label, "numbers", "numeric", values)
        if values.ndim == 1 and dtype.kind == "O" and (shared := _factorize_by_identity(values)):
            column = _convert_arrow_column(name, label, _to_arrow(name, label, shared[0]))
            return column._replace(values=column.values[shared[1]])
    return _convert_arrow_column(name, label, _to_arrow(name, label, source))


def _split_columns(name: str, data: Any) -> tuple[list[Hashable] | None, list[Any]]:
    """Return the column names, or None if there are none, and the values of each column."""
    if isinstance(data, Mapping):
        return list(data), list(data.values())
    if (labels := frames.get_labels(data)) is not None:
        if isinstance(data, list | tuple):
            return labels, _split_columns(name, [list(row) for row in align_rows(name, data)])[1]
        if hasattr(data, "iloc"):
            return labels, [column for _, column in data.items()]
        return labels, (data if hasattr(data, "column_names") else data.to_arrow()).columns
    if has_masked_row(data):
        data = [row.tolist() if np.ma.isMaskedArray(row) else row for row in data]
    if not isinstance(data, np.ndarray):
        data = (
            tensors.HOST.convert_array(tensors.as_array(data))
            if tensors.is_tensor(data) or tensors.is_dlpack_only(data)
            else np.array(data, object)
        )
    if data.dtype.names and data.ndim == 1:
        return list(data.dtype.names), [data[label] for label in data.dtype.names]
    if data.ndim != 2:
        raise ValueError(f"{name} must be a table, or equally long rows, but has shape {data.shape}")
    return None, list(data.T if np.ma.isMaskedArray(data) else np.asarray(data).T)


def _is_number_text(text: str | bytes) -> bool:
    with suppress(ValueError):
        float(text)
        return True
    return text in ("True", "False", b"True", b"False")


def _mark_converted_numbers(column: Column) -> Column:
    """Mark a column of a NumPy string array as ambiguous if most of its distinct values are numbers or booleans."""
    texts = [text for text in column.levels or () if text]
    return column._replace(kind="ambiguous") if 2 * sum(map(_is_number_text, texts)) > len(texts) else column


def restore_categoricals(table: Table, field_names: Sequence[Hashable], schema: Any) -> Table:
    """Mark the columns that pandas saved as categoricals, by the Arrow `schema`: Parquet returns numbers as plain."""
    kinds: dict[Hashable, Any] = {
        entry.get("field_name"): "ambiguous" if (entry.get("metadata") or {}).get("ordered") else "nominal"
        for entry in (schema.pandas_metadata or {}).get("columns", [])
        if entry.get("pandas_type") == "categorical"
    }
    columns = (
        column._replace(kind=kinds[name]) if column.kind == "numeric" and name in kinds else column
        for name, column in zip(field_names, table.columns, strict=True)
    )
    return replace(table, columns=tuple(columns))


def read(name: str, data: Any) -> Table | StoredRows:
    """Return a `Table`, or for a stored numeric matrix, `StoredRows` whose blocks are converted to tables later."""
    if isinstance(data, Table):
        return data
    data = frames.collect_frame(data)
    if is_optional_instance(data, "dask.dataframe", "DataFrame"):
        data = data.compute()
    elif is_dataset(data):
        data = (data.to_table if hasattr(data, "to_table") else data.read)(columns=frames.get_labels(data))
    elif open_stored_rows(name, data) is not None:
        return dense.read(name, data)
    labels, column_values = _split_columns(name, data)
    if labels is not None and len(set(labels)) < len(labels):
        duplicate = next(label for label in labels if labels.count(label) > 1)
        raise ValueError(f"{name} has two columns named {duplicate!r}; rename one")
    labeled_columns = zip(labels or range(len(column_values)), column_values, strict=True)
    columns = tuple(_convert_column(name, label, column) for label, column in labeled_columns)
    if len({len(column.values) for column in columns}) != 1:
        raise ValueError(f"{name} must have at least one column, and as many rows in each")
    if isinstance(data, np.ndarray) and data.dtype.kind in "UST" and len(columns) > 1:
        columns = tuple(map(_mark_converted_numbers, columns))  # np.array([[20, "x"]]) holds "20".
    table = Table(columns, has_names=labels is not None and labels != list(range(len(labels))))
    return (
        restore_categoricals(table, table.labels, data.schema)
        if is_optional_instance(data, "pyarrow", "Table", "RecordBatch")
        else table
    )


def _get_schema_table(rows: Table | StoredRows) -> Table:
    """Return a table with the columns of `rows`. For stored rows it is empty."""
    return rows if isinstance(rows, Table) else as_table(np.empty((0, rows.shape[1]), rows.dtype))


def read_like(
    name: str, data: Any, other_name: str, base: Table | StoredRows, labels: frames.Labels
) -> Table | StoredRows:
    rows = read(name, data)
    table, other = _get_schema_table(rows), _get_schema_table(base)
    if table.has_names and other.has_names:
        order = find_column_order(name, table.labels, other_name, other.labels, required=True) or []
        renamed = (table.columns[index]._replace(label=label) for index, label in zip(order, other.labels, strict=True))
        rows = table = replace(table, columns=tuple(renamed))
    elif table.shape[1] != other.shape[1]:
        raise ValueError(f"{name} has {table.shape[1]} columns, but {other_name} has {other.shape[1]}")
    columns = table.map_by_label(other.labels)
    for column in other.columns:
        if (value_type := columns[column.label].value_type) and column.value_type and value_type != column.value_type:
            raise ValueError(
                f"column {column.label!r} of {name} holds {value_type}, but that of {other_name} {column.value_type}"
            )
    if not other.has_names or rows is not table:
        return rows
    return replace(other, columns=tuple(columns[label]._replace(label=label) for label in other.labels))


def estimate_row_width(rows: Table | StoredRows) -> int:
    return rows.shape[1]


def convert_block(backend: Backend, spec: KernelSpec, name: str, rows: Table | Array, row_start: int) -> Array:
    return backend.xp.ascontiguousarray(dense.apply_transform(backend, spec, name, rows, row_start))
