"""Read Parquet files, with a column for each feature or a list column of vectors."""

from pathlib import Path

import numpy as np

from tiledist.formats.roles.columns import ColumnRoles
from tiledist.formats.roles.files import find_files
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.formats.table.features import read_features
from tiledist.sources.urls import get_location, get_url, open_filesystem
from tiledist.tables.number_text import NumberFormat
from tiledist.tables.parquet_blocks import ParquetRows
from tiledist.tables.parquet_table import ParquetTable, open_parquet_file, translate_read_errors
from tiledist.tables.source_table import ArrowTable
from tiledist.tables.spill import Spill


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read a Parquet file, or a directory or a pattern of them. Large or several files are streamed."""
    files = find_files(path, options)
    paths, filesystem = list(map(get_location, files.paths)), None
    if get_url(path):
        from pyarrow.fs import FSSpecHandler, PyFileSystem

        filesystem = PyFileSystem(FSSpecHandler(open_filesystem(path)[0]))
    table = ParquetTable.open(str(path), paths, files.partitions, options, filesystem)
    if len(set(table.names.names)) < len(table.schema) and len(paths) == 1:  # Arrow selects columns only by name.
        with translate_read_errors():
            content = open_parquet_file(paths[0], filesystem).read()
        number_format = NumberFormat(markers=options.missing)
        return read_features(
            ArrowTable.wrap(content, source=str(path), spill=Spill(options), number_format=number_format), options
        )

    def stream_rows(roles: ColumnRoles, sample: np.ndarray) -> ParquetRows:
        return ParquetRows(table, roles.features, roles.vectors, sample)

    is_large = max(table.byte_count, 8 * table.row_count * len(table.schema)) > options.max_loaded_bytes
    rows = read_features(table, options, stream=stream_rows if len(paths) > 1 or is_large else None)
    return files.label_rows(rows, [sum(part.row_group_sizes) for part in table.parts])
