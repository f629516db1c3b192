"""Conversion of pandas, Polars and Arrow tables to matrices. A library is imported only to convert its own objects."""

from typing import Any

import numpy as np

from ..sources.rounding import as_float64, can_exceed_float64, convert_decimals
from ..sources.stored import is_dataset, is_optional_instance

type Labels = list[Any] | None

_NUMBER_OBJECTS = ("boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float")


def _get_library_name(data: Any) -> str | None:
    modules = {cls.__module__.partition(".")[0] for cls in type(data).__mro__}
    return next((name for name in ("pandas", "polars", "pyarrow") if name in modules), None)


def is_frame(data: Any) -> bool:
    """Return whether `data` is a pandas, Polars or Arrow table or column."""
    return _get_library_name(data) is not None


def _is_loadable_dataset(data: Any) -> bool:
    """Return whether `data` is an Arrow data set that is not one of files, such as an `InMemoryDataset`."""
    return is_optional_instance(data, "pyarrow.dataset", "Dataset") and not is_dataset(data)


def collect_frame(data: Any) -> Any:
    """Return a Polars `LazyFrame` or an in-memory Arrow data set as a table, and anything else unchanged."""
    if is_optional_instance(data, "polars", "LazyFrame"):
        return data.collect()
    return data.to_table() if _is_loadable_dataset(data) else data


def get_row_labels(row: Any) -> Labels:
    """Return the fields of a named tuple, or the index of a pandas Series if that holds strings."""
    if isinstance(row, tuple):
        return list(getattr(row, "_fields", ())) or None
    return (
        list(row.index)
        if is_optional_instance(row, "pandas", "Series") and row.index.inferred_type == "string"
        else None
    )


def get_labels(data: Any) -> Labels:
    """Return a table's column names, or the labels of the first row of a list of rows."""
    if type(data) is np.ndarray:
        return None
    if isinstance(data, list | tuple):
        return get_row_labels(data[0]) if data else None
    if "column_labels" in getattr(data, "__dict__", ()):  # See `labeled_rows`.
        return data.column_labels
    if is_dataset(data):
        from ..tables.datasets import get_feature_fields

        return [field.name for field in get_feature_fields(data)]
    if is_optional_instance(data, "polars", "LazyFrame"):
        return data.collect_schema().names()
    if _is_loadable_dataset(data):
        return data.schema.names
    if not is_frame(data) and not is_optional_instance(data, "dask.dataframe", "DataFrame"):
        return None
    labels = (
        getattr(data, "column_names", None) if _get_library_name(data) == "pyarrow" else getattr(data, "columns", None)
    )
    return None if labels is None else list(labels)


def _build_non_numeric_error(name: str, label: Any, dtype: Any) -> TypeError:
    return TypeError(f"column {label!r} of {name} holds {dtype}, not numbers; leave it out")


def _convert_pandas(name: str, frame: Any) -> np.ndarray:
    from pandas.api.types import infer_dtype

    if frame.ndim == 1:
        return frame.to_numpy()
    numpy_dtypes = []
    for i, (label, dtype) in enumerate(frame.dtypes.items()):
        numpy_dtypes.append(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
        if dtype.kind not in "fiub" and infer_dtype(frame.iloc[:, i]) not in _NUMBER_OBJECTS:
            if frame.shape[1] == 1 and len(frame) and np.ndim(frame.iat[0, 0]) == 1:
                return frame.iloc[:, 0].to_numpy()
            raise _build_non_numeric_error(name, label, dtype)
    if any(numpy_dtype.kind not in "fiub" for numpy_dtype in numpy_dtypes):
        return frame.astype(object).to_numpy(na_value=np.nan)
    common_dtype = np.result_type(*set(numpy_dtypes) or [np.float64])
    has_nulls = not all(isinstance(dtype, np.dtype) for dtype in frame.dtypes) and frame.isna().any(axis=None)
    common_dtype = np.result_type(common_dtype, 0.0) if has_nulls else common_dtype
    for i, numpy_dtype in enumerate(numpy_dtypes):
        if numpy_dtype != common_dtype and can_exceed_float64(numpy_dtype):
            as_float64(name, frame.iloc[:, i].fillna(0).to_numpy(numpy_dtype), label=frame.columns[i])
    return frame.to_numpy(common_dtype, na_value=np.nan) if has_nulls else frame.to_numpy(common_dtype)


def _convert_arrow_column(name: str, label: Any, column: Any, row_length: int = 1) -> np.ndarray:
    """Return a column of numbers, or of equally long lists of numbers, with NaN for nulls."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from ..tables.arrow_arrays import is_list

    dtype = column.type
    if hasattr(dtype, "storage_type"):
        return _convert_arrow_column(name, label, column.cast(dtype.storage_type))
    if is_list(dtype):
        lengths = np.asarray(pc.list_value_length(column).fill_null(-1))
        rows = np.flatnonzero(lengths >= 0)
        width = lengths[rows[0]] if len(rows) else getattr(dtype, "list_size", 0)
        if len(invalid_rows := rows[lengths[rows] != width]):
            row = invalid_rows[0]
            raise ValueError(f"row {row} of {name} has {lengths[row]} values, but row {rows[0]} has {width}")
        if (elements := _convert_arrow_column(name, label, pc.list_flatten(column), width)).ndim > 1:
            raise _build_non_numeric_error(name, label, dtype)
        vectors = elements.reshape(len(rows), width)
        if len(rows) == len(lengths):
            return vectors
        vectors = vectors if vectors.dtype.kind == "f" else as_float64(name, vectors)
        padded = np.full((len(lengths), width), np.nan, vectors.dtype)
        padded[rows] = vectors
        return padded
    if pa.types.is_decimal(dtype):
        return convert_decimals(name, label, column, row_length=row_length)
    if pa.types.is_null(dtype) or (pa.types.is_boolean(dtype) and column.null_count):
        column = column.cast(pa.float64())
    elif not (pa.types.is_floating(dtype) or pa.types.is_integer(dtype) or pa.types.is_boolean(dtype)):
        raise _build_non_numeric_error(name, label, dtype)
    if pa.types.is_integer(dtype) and column.null_count:  # NumPy will get floats.
        as_float64(name, np.asarray(column.fill_null(0)), label=label)
    return np.asarray(column)


def as_matrix(name: str, data: Any) -> np.ndarray:
    """Return the values of a table or a column, with NaN for missing values."""
    if _get_library_name(data) == "pandas":
        return _convert_pandas(name, data)
    data = collect_frame(data)
    table = data.to_arrow() if _get_library_name(data) == "polars" else data
    if not hasattr(table, "column_names"):
        return _convert_arrow_column(name, 0, table)
    columns = [
        _convert_arrow_column(name, *labeled_column)
        for labeled_column in zip(table.column_names, table.columns, strict=True)
    ]
    if len(columns) == 1 and columns[0].ndim == 2:
        return columns[0]
    if len({column.dtype for column in columns}) > 1:
        columns = [
            as_float64(name, column, label=label) if can_exceed_float64(column.dtype) else column
            for label, column in zip(table.column_names, columns, strict=True)
        ]
    return np.column_stack(columns) if columns else np.empty((table.num_rows, 0))


def get_python_values(data: Any) -> np.ndarray:
    """Return a table's values, or a column's vectors, as an object matrix of unrounded numbers, with None for nulls."""
    if _get_library_name(data) == "pandas":
        columns = [data] if data.ndim == 1 else [column for _, column in data.items()]
        columns = [column.astype(object).to_numpy(na_value=None).tolist() for column in columns]
    else:
        data = collect_frame(data)
        table = data.to_arrow() if _get_library_name(data) == "polars" else data
        columns = [column.to_pylist() for column in getattr(table, "columns", [table])]
    values = np.array(columns, object)
    return values[0] if values.ndim == 3 else values.T


def _validate_partition(partition: Any, name: str) -> Any:
    _convert_pandas(f"a partition of {name}", partition)
    return partition


def guard_mixed_partitions(name: str, data: Any) -> Any:
    """Return a Dask data frame that raises `RoundingError` where converting it to one type would round an integer."""
    if not is_optional_instance(data, "dask.dataframe", "DataFrame") or len(dtypes := set(data.dtypes)) == 1:
        return data
    if not all(isinstance(dtype, np.dtype) for dtype in dtypes) or not any(map(can_exceed_float64, dtypes)):
        return data
    return data.map_partitions(_validate_partition, name, meta=data._meta)
