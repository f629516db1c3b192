"""Parquet files as one table, with a unified schema and with the columns that only their paths or footers hold."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiledist.sources.file_versions import FileVersion, get_file_version, require_file_version
from tiledist.sources.limits import BYTE_LIMIT, ROW_LIMIT, SMALL_FILE_BYTES, VALUE_LIMIT
from tiledist.tables.arrow_arrays import cast_column, is_text, numpy_to_arrow, replace_view_types, unify_types
from tiledist.tables.names import ColumnNames
from tiledist.tables.number_text import NumberFormat
from tiledist.tables.options import TableOptions
from tiledist.tables.parquet_limits import enforce_column_limits
from tiledist.tables.source_table import SourceTable
from tiledist.tables.spill import Spill

_BATCH_ROWS = 1 << 14


@contextmanager
def translate_read_errors(prefix: str = "") -> Iterator[None]:
    """Raise Arrow's read errors as a `ValueError` whose message starts with `prefix`."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise ValueError(f"{prefix}is truncated, corrupt, or not a Parquet file ({error})") from error


def _open_source(path: str, filesystem: Any) -> pa.NativeFile:
    return pa.OSFile(os.fsencode(path)) if filesystem is None else filesystem.open_input_file(path)


def open_parquet_file(path: str, filesystem: Any = None, footer: Any = None) -> pq.ParquetFile:
    """Open a file so that its pages are read as they are decoded, not a whole column at a time."""
    return _wrap_source(_open_source(path, filesystem), footer)


def _wrap_source(source: pa.NativeFile, footer: Any = None) -> pq.ParquetFile:
    return pq.ParquetFile(source, metadata=footer, pre_buffer=False, buffer_size=1 << 16)


def get_local_version(path: str, filesystem: Any) -> FileVersion:
    """Return the version of a file, or None if it is remote."""
    return get_file_version(path) if filesystem is None or filesystem.type_name == "local" else None


class ParquetPart(NamedTuple):
    """One file. `derived` has the columns that it does not store: a partition value, or a pandas range index."""

    path: str
    row_group_sizes: list[int]
    stored_names: frozenset[str]
    derived: Mapping[str, Any]
    version: FileVersion = None
    """That of a local file, when its footer was read."""

    def require_unchanged(self) -> None:
        """Raise an error if the file is no longer the one whose footer was read."""
        if self.version is not None:
            require_file_version(self.path, self.version)

    def filter_stored(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that the file stores."""
        return [name for name in names if name in self.stored_names]

    def conform[Tabular: (pa.Table, pa.RecordBatch)](
        self, stored: Tabular, schema: pa.Schema, first_row: int
    ) -> Tabular:
        """Return rows that were read from row `first_row` on, with the columns and types of `schema`."""
        if stored.schema == schema:
            return stored
        columns = []
        for field in schema:
            value = self.derived.get(field.name)
            if field.name in self.stored_names:
                column = stored.column(field.name)
            elif isinstance(value, range):
                column = numpy_to_arrow(value.start + value.step * np.arange(first_row, first_row + len(stored)))
            else:
                column = pa.nulls(len(stored), field.type) if value is None else pa.repeat(value, len(stored))
            try:
                columns.append(column if column.type == field.type else cast_column(column, field.type))
            except pa.ArrowException as error:
                raise ValueError(
                    f"column {field.name!r} holds {column.type} in {self.path}, and cannot be converted to the "
                    f"{field.type} of the other files ({error})"
                ) from error
        return type(stored).from_arrays(columns, schema=schema)


@dataclass(kw_only=True)
class ParquetTable(SourceTable):
    """Concatenated Parquet files. A column that a file lacks is null for its rows."""

    parts: Sequence[ParquetPart]
    byte_count: int
    filesystem: Any
    first_footer: Any

    @classmethod
    def open(
        cls,
        source: str,
        paths: Sequence[str],
        partitions: Mapping[str, Mapping[str, Any]],
        options: TableOptions,
        filesystem: Any = None,
    ) -> "ParquetTable":
        """Read the footers of `paths`. `partitions` has the partition values of each, by its path."""
        parts, byte_count, first_file = [], 0, None
        dtypes: dict[str, dict[pa.DataType, str]] = {}
        previous_schema, file_size, footers = None, 0, []
        for path in paths:
            version = get_local_version(path, filesystem)
            with translate_read_errors(f"{path} " * (len(paths) > 1)):
                file = _wrap_source(source_file := _open_source(path, filesystem))
                schema = file.schema_arrow
            if (file_size := file_size + source_file.size()) <= SMALL_FILE_BYTES:
                footers.append(file.metadata)
            first_file = first_file or file
            if schema != previous_schema:
                previous_schema, stored_names = schema, frozenset(schema.names)
                if len(stored_names) < len(schema) and len(paths) > 1:
                    raise ValueError(f"{path} has two columns of one name; rename one")
                for field in schema:
                    dtypes.setdefault(field.name, {}).setdefault(replace_view_types(field.type), path)
            derived = {**get_range_indexes(schema), **partitions.get(path, {})}
            for name, value in derived.items():
                if name not in stored_names:
                    dtype = pa.int64() if isinstance(value, range | int) else pa.string()
                    dtypes.setdefault(name, {}).setdefault(pa.null() if value is None else dtype, path)
            row_groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            byte_count += sum(group.total_byte_size for group in row_groups)
            parts.append(ParquetPart(path, [group.num_rows for group in row_groups], stored_names, derived, version))

        row_count = sum(sum(part.row_group_sizes) for part in parts)
        ROW_LIMIT.enforce(row_count, file_size)
        VALUE_LIMIT.enforce(row_count * len(dtypes), file_size)
        BYTE_LIMIT.enforce(byte_count, file_size)
        if file_size <= SMALL_FILE_BYTES:
            enforce_column_limits(
                dict(zip(paths, footers, strict=True)), partial(_open_source, filesystem=filesystem), file_size
            )

        assert first_file is not None
        first_schema = first_file.schema_arrow
        is_ambiguous = len(set(first_schema.names)) < len(first_schema)
        fields, column_errors = [], {}
        for position, (name, paths_by_type) in enumerate(dtypes.items()):
            if (dtype := unify_types(paths_by_type)) is None:
                description = " and ".join(f"{file_type} in {path}" for file_type, path in paths_by_type.items())
                column_errors[position] = f"holds {description}; give it one type, or pass it to --exclude"
            fields.append(pa.field(name, dtype or pa.null()))
        schema = first_schema if is_ambiguous else pa.schema(fields, first_schema.metadata)
        return cls(
            source=source,
            names=ColumnNames(schema.names),
            schema=schema,
            row_count=row_count,
            spill=Spill(options),
            number_format=NumberFormat(markers=options.missing),
            column_errors=column_errors,
            parts=parts,
            byte_count=byte_count,
            filesystem=filesystem,
            first_footer=first_file.metadata,
        )

    def _open_part(self, part: ParquetPart) -> pq.ParquetFile:
        part.require_unchanged()
        return open_parquet_file(part.path, self.filesystem, self.first_footer if part is self.parts[0] else None)

    def _get_error_prefix(self, part: ParquetPart) -> str:
        return f"{part.path} " * (len(self.parts) > 1)

    def iter_batches(self, positions: Sequence[int], batch_rows: int = _BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        schema = self.select_schema(positions)
        for part in self.parts:
            first_row = 0
            with translate_read_errors(self._get_error_prefix(part)):
                for batch in self._open_part(part).iter_batches(batch_rows, columns=part.filter_stored(schema.names)):
                    yield part.conform(batch, schema, first_row)
                    first_row += len(batch)

    def read_columns(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        schema, tables = self.select_schema(positions), []
        for part in self.parts:
            with translate_read_errors(self._get_error_prefix(part)):
                file = self._open_part(part)
                if self.filesystem is None:  # Whole column chunks are read faster without a buffer.
                    file = pq.ParquetFile(pa.OSFile(os.fsencode(part.path)), metadata=file.metadata, pre_buffer=False)
                tables.append(part.conform(file.read(part.filter_stored(schema.names)), schema, 0))
        return pa.concat_tables(tables).columns

    def read_head(self, positions: Sequence[int], row_count: int) -> list[pa.ChunkedArray]:
        batches = self.iter_batches(positions, row_count)
        head = [next(batches)]
        for index, dtype in enumerate(head[0].schema.types):
            # The length of a column's vectors shows only in one that is not null.
            if (dtype.num_fields or is_text(dtype)) and head[0][index].null_count == len(head[0]):
                head += islice((batch for batch in batches if batch[index].null_count < len(batch)), 1)
        return pa.Table.from_batches(head).columns

    def is_null_column(self, position: int) -> bool:
        footer, name = self.first_footer, self.names.names[position]
        if footer.num_row_groups and footer.num_columns > position:
            chunk = footer.row_group(0).column(position)
            statistics = chunk.statistics if chunk.path_in_schema == name else None
            if statistics is not None and statistics.has_null_count and statistics.num_values:
                return False
        return all(batch[0].null_count == len(batch) for batch in self.iter_batches([position], 256))


def get_range_indexes(schema: pa.Schema) -> dict[str, range]:
    """Return the named indexes that pandas stored as their bounds, in place of a column."""
    entries = (schema.pandas_metadata or {}).get("index_columns", [])
    return {
        str(entry["name"]): range(entry["start"], entry["stop"], entry["step"])
        for entry in entries
        if isinstance(entry, dict) and entry.get("name")
    }
