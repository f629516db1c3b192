"""Arrow data sets of Parquet files as inputs of the Python API."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs

from tiledist.tables.arrow_arrays import get_value_type, is_number, is_vector
from tiledist.tables.conversion import convert_feature
from tiledist.tables.gathering import gather_columns
from tiledist.tables.options import TableOptions
from tiledist.tables.parquet_blocks import ParquetRows
from tiledist.tables.parquet_table import ParquetPart, ParquetTable, get_local_version, open_parquet_file
from tiledist.tables.transaction_logs import reject_table_formats

_SAMPLE_ROWS = 256


def _get_local_paths(name: str, dataset: Any) -> list[str] | None:
    """Return the absolute paths of a data set's files, or None if they are remote. Raise for a Delta-style table."""
    import pyarrow.dataset as ds

    if not isinstance(dataset.filesystem, pyarrow.fs.LocalFileSystem):
        return None
    paths = list(map(os.path.abspath, dataset.files))
    try:
        reject_table_formats(map(Path, paths))
    except ValueError as error:
        # A subset of a directory's files was chosen by the caller, presumably from the log.
        directory = os.path.commonpath(list(map(os.path.dirname, paths)))
        if len(ds.dataset(directory, pa.schema([]), "parquet").files) == len(paths):
            raise ValueError(f"{name} {error}") from None
    return paths


def get_feature_fields(dataset: Any) -> list[pa.Field]:
    """Return the features of an Arrow data set: the columns of its schema, except pandas' index.

    Partition columns are features if they hold numbers and no column holds vectors, as on the command line.
    """
    arrow_dataset = getattr(dataset, "_dataset", dataset)
    _get_local_paths("the data set", arrow_dataset)
    partitions = getattr(arrow_dataset.partitioning, "schema", None)
    is_parquet = arrow_dataset.files and arrow_dataset.format.default_extname == "parquet"
    stored = (
        open_parquet_file(arrow_dataset.files[0], arrow_dataset.filesystem).schema_arrow
        if is_parquet
        else pa.schema([])
    )
    skipped = [entry for entry in (stored.pandas_metadata or {}).get("index_columns", []) if isinstance(entry, str)]
    has_vectors = any(is_vector(get_value_type(dtype)) for dtype in arrow_dataset.schema.types)
    for field in partitions or ():
        if field.name not in stored.names and (has_vectors or not is_number(get_value_type(field.type))):
            skipped.append(field.name)
    return [field for field in arrow_dataset.schema if field.name not in skipped]


def _build_non_numeric_error(name: str, field: pa.Field) -> TypeError:
    return TypeError(f"column {field.name!r} of {name} holds {field.type}, not numbers; leave it out of the schema")


def open_dataset_rows(name: str, dataset: Any) -> ParquetRows:
    """Return the stored rows of an Arrow data set of Parquet files. The columns of its schema are the features."""
    import pyarrow.dataset as ds

    arrow_dataset = getattr(dataset, "_dataset", dataset)
    if not isinstance(arrow_dataset.format, ds.ParquetFileFormat):
        raise TypeError(
            f"{name} is a data set of {arrow_dataset.format.default_extname} files; only Parquet can be streamed"
        )
    is_filtered = getattr(dataset, "_filter_expression", None) is not None or getattr(
        arrow_dataset, "_scan_options", None
    )
    filter_error = ValueError(f"{name} is filtered, and only whole files can be streamed; pass its rows as a table")
    if is_filtered:
        raise filter_error
    # A worker may run in another directory.
    paths = _get_local_paths(name, arrow_dataset) or list(arrow_dataset.files)
    fields = get_feature_fields(dataset)
    for field in fields:
        dtype = get_value_type(field.type)
        # Arrow takes the schema from the first file, whose column may be all null.
        if not (is_number(dtype) or is_vector(dtype) or pa.types.is_null(dtype)):
            raise _build_non_numeric_error(name, field)
    names = [field.name for field in fields]
    keys = (ds.get_partition_keys(fragment.partition_expression) for fragment in arrow_dataset.get_fragments())
    partitions = dict(zip(paths, keys, strict=True))
    table = ParquetTable.open(name, paths, partitions, TableOptions(), arrow_dataset.filesystem) if paths else None
    if table is None or not table.row_count:
        raise ValueError(f"{name} has no rows")
    if arrow_dataset.count_rows() != table.row_count:
        raise filter_error
    if absent := [column_name for column_name in names if column_name not in table.names.names]:
        raise ValueError(f"the files of {name} have no column {absent[0]!r}; leave it out of the schema")
    positions = list(map(table.names.names.index, names))
    for field in table.select_schema(positions):
        if not (is_number(dtype := get_value_type(field.type)) or is_vector(dtype)):
            raise _build_non_numeric_error(name, field)
    vectors = {position for position in positions if is_vector(get_value_type(table.schema.field(position).type))}
    columns = [
        convert_feature(column, position in vectors, table.number_format, partial(table.describe_field, position))
        for position, column in zip(positions, table.read_head(positions, _SAMPLE_ROWS), strict=True)
    ]
    return ParquetRows(table, positions, vectors, gather_columns(pa.Table.from_arrays(columns, names=names), names)[0])


def export_dataset_rows(rows: Any) -> dict[str, Any]:
    """Return the pickled state of the `ParquetRows` of a data set."""
    if not isinstance(rows, ParquetRows):
        raise TypeError(f"rows of type {type(rows).__name__} cannot be pickled")
    return {
        "filesystem": rows.filesystem,
        "schema": rows.schema,
        "files": [
            {"path": path, "row_group_sizes": sizes, "stored_columns": sorted(stored), "derived_columns": dict(derived)}
            for path, sizes, stored, derived, _ in rows.files
        ],
        "feature_count": rows.shape[1],
        "dtype": rows.dtype,
    }


def import_dataset_rows(state: dict[str, Any]) -> ParquetRows:
    """Return the rows for which `export_dataset_rows` returned `state`."""
    files = [
        ParquetPart(file["path"], file["row_group_sizes"], frozenset(file["stored_columns"]), file["derived_columns"])
        for file in state["files"]
    ]
    files = [file._replace(version=get_local_version(file.path, state["filesystem"])) for file in files]
    return ParquetRows.from_files(files, state["filesystem"], state["schema"], state["feature_count"], state["dtype"])
