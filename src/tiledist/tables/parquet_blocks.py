"""Parquet files as rows that are decoded a batch at a time, however large their row groups are."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiledist.runtime.threads import run_tasks
from tiledist.sources.stored import SLAB_BYTES, ChunkedRows
from tiledist.tables.arrow_arrays import get_value_type, is_vector
from tiledist.tables.conversion import convert_feature
from tiledist.tables.gathering import gather_columns
from tiledist.tables.number_text import NumberFormat
from tiledist.tables.parquet_table import ParquetPart, ParquetTable, open_parquet_file, translate_read_errors

_NO_CURSOR: tuple[int, int, Iterator[pa.RecordBatch]] = -1, 0, iter(())


class ParquetRows(ChunkedRows):
    """The columns of `table` at `positions`, of which `vectors` hold vectors. `sample` sets the width and dtype."""

    def __init__(
        self, table: ParquetTable, positions: Sequence[int], vectors: Collection[int], sample: np.ndarray
    ) -> None:
        self.schema, self.filesystem, self.files = table.select_schema(positions), table.filesystem, list(table.parts)
        self._vector_names = {table.names.names[position] for position in vectors}
        self._number_format = table.number_format
        self._index_row_groups(sample.shape[1], sample.dtype)

    @classmethod
    def from_files(
        cls, files: list[ParquetPart], filesystem: Any, schema: pa.Schema, feature_count: int, dtype: np.dtype[Any]
    ) -> Self:
        """Return the columns of `schema`, which hold numbers or lists of numbers, without opening a file."""
        rows = cls.__new__(cls)
        rows.schema, rows.filesystem, rows.files = schema, filesystem, files
        rows._vector_names = {field.name for field in schema if is_vector(get_value_type(field.type))}
        rows._number_format = NumberFormat()
        rows._index_row_groups(feature_count, dtype)
        return rows

    def _index_row_groups(self, feature_count: int, dtype: np.dtype[Any]) -> None:
        self._column_names = self.schema.names
        self._groups: list[tuple[str, int]] = []
        """The path of each row group's file, and its index there."""
        self._files_by_path: dict[str, tuple[ParquetPart, int]] = {}
        """Each file, and the index of its first row."""
        group_sizes, row_start = [], 0
        for file in self.files:
            if absent := sorted(set(self._column_names) - file.stored_names - file.derived.keys()):
                raise ValueError(
                    f"only some of its files have the column {absent[0]!r}: {file.path} lacks it; "
                    "choose the features with --columns"
                )
            self._files_by_path[file.path] = file, row_start
            row_start += sum(file.row_group_sizes)
            self._groups += [(file.path, group) for group in range(len(file.row_group_sizes))]
            group_sizes += file.row_group_sizes
        self._group_starts = [0, *accumulate(group_sizes)]
        self._batch_rows = batch_rows = max(SLAB_BYTES // (feature_count * dtype.itemsize), 1)
        batch_sizes = [min(batch_rows, remaining) for size in group_sizes for remaining in range(size, 0, -batch_rows)]
        super().__init__((row_start, feature_count), dtype, batch_sizes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in ("_cursor", "_footer")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._cursor = _NO_CURSOR
        """The index of a row group, the next row to read in it, and the iterator of its remaining batches."""
        self._footer: tuple[str | None, Any] = None, None

    def decode(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, self.shape[1]), self.dtype)
        first_group, last_group = (
            bisect_right(self._group_starts, start) - 1,
            bisect_right(self._group_starts, stop - 1) - 1,
        )
        cursor, self._cursor = self._cursor, _NO_CURSOR
        worker_count = min(pa.cpu_count(), last_group + 1 - first_group)

        def decode_group(_: int, group: int) -> None:
            row_start, row_stop = max(start, self._group_starts[group]), min(stop, self._group_starts[group + 1])
            (path, index_in_file), (cursor_group, next_row, batches) = self._groups[group], cursor
            with translate_read_errors(f"{path} "):
                if cursor_group != group or next_row > row_start:
                    next_row, use_threads = (
                        self._group_starts[group],
                        worker_count < pa.cpu_count() or worker_count == 1,
                    )
                    file = self._open_file(path)
                    names = self._files_by_path[path][0].filter_stored(self._column_names)
                    batches = file.iter_batches(self._batch_rows, [index_in_file], names, use_threads)
                while next_row < row_stop:
                    batch_start, batch = next_row, next(batches)
                    next_row += len(batch)
                    if (copy_start := max(row_start, batch_start)) < next_row:
                        table = self._convert_batch(
                            pa.Table.from_batches([batch.slice(copy_start - batch_start, row_stop - copy_start)]),
                            path,
                            copy_start,
                        )
                        gather_columns(
                            table,
                            self._column_names,
                            row_start=copy_start,
                            out=rows[copy_start - start : copy_start - start + len(table)],
                        )
            if group == last_group:
                self._cursor = group, next_row, batches

        run_tasks(decode_group, range(first_group, last_group + 1), worker_count)
        return rows

    def _convert_batch(self, stored: pa.Table, path: str, first_row: int) -> pa.Table:
        """Return rows of `path` as numbers and vectors. `first_row` is their offset in the data set."""
        part, file_first_row = self._files_by_path[path]
        table = part.conform(stored, self.schema, first_row - file_first_row)
        if not self._number_format.markers and all(map(pa.types.is_floating, self.schema.types)):
            return table

        def convert_column(name: str) -> pa.ChunkedArray:
            def describe_row(row_index: int) -> str:
                return f"row {first_row + row_index - file_first_row} of {path}, column {name!r}"

            return convert_feature(table[name], name in self._vector_names, self._number_format, describe_row)

        return pa.Table.from_arrays(list(map(convert_column, self._column_names)), names=self._column_names)

    def _open_file(self, path: str) -> pq.ParquetFile:
        """Open a new reader of `path`, for one row group. The footer of the last file is cached."""
        self._files_by_path[path][0].require_unchanged()
        cached_path, footer = self._footer
        file = open_parquet_file(path, self.filesystem, footer if cached_path == path else None)
        self._footer = path, file.metadata
        return file

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        with self._lock:
            return np.asarray(self.decode(0, len(self)), dtype)
