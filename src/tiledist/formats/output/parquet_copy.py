"""Copy some rows of a Parquet file, with its schema, its metadata and its compression."""

from collections.abc import Collection
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiledist.formats.output.copying import describe_stored_index
from tiledist.tables.arrow_arrays import numpy_to_arrow, replace_view_types
from tiledist.tables.parquet_table import get_range_indexes, open_parquet_file, translate_read_errors

_BATCH_ROWS = 1 << 12
_MAX_ROW_GROUP_BYTES = 1 << 26
_CODEC_NAMES = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4", "LZ4_HADOOP": "lz4", "UNKNOWN": "lz4"}


def _get_writer_options(footer: pq.FileMetaData, schema: pa.Schema) -> dict[str, Any]:
    """Return the options under which each leaf column is encoded as in the first row group of `footer`."""
    chunks = list(map(footer.row_group(0).column, range(footer.num_columns))) if footer.num_row_groups else []
    options: dict[str, Any] = {"use_deprecated_int96_timestamps": any(leaf.physical_type == "INT96" for leaf in chunks)}
    # Writers name the elements of a list differently, so the leaves are matched by position.
    pq.write_table(schema.empty_table(), buffer := pa.BufferOutputStream(), **options)
    leaves = pq.read_metadata(pa.BufferReader(buffer.getvalue())).schema
    chunk_by_path = {leaves.column(index).path: chunk for index, chunk in enumerate(chunks)}
    return options | {
        "compression": {
            path: _CODEC_NAMES.get(chunk.compression, chunk.compression) for path, chunk in chunk_by_path.items()
        },
        "use_dictionary": [path for path, chunk in chunk_by_path.items() if chunk.has_dictionary_page],
    }


def require_readable(path: str, skipped_names: Collection[str]) -> None:
    """Decode all columns but `skipped_names`, so that a damaged page raises before the search and not after it."""
    with translate_read_errors(f"{path} "):
        file = open_parquet_file(path)
        if names := [name for name in file.schema_arrow.names if name not in skipped_names]:
            for _ in file.iter_batches(_BATCH_ROWS, columns=names):
                pass


def copy_rows(path: str, mask: np.ndarray, stream: BinaryIO) -> None:
    """Write the rows that `mask` selects. A pandas index that is stored as a named range becomes a column."""
    file, row_start = open_parquet_file(path), 0
    if file.metadata.num_rows != len(mask):
        raise ValueError(f"{path} changed while the job ran, so nothing is written; run it again")
    schema = stored_schema = file.schema_arrow
    ranges = {name: values for name, values in get_range_indexes(schema).items() if name not in schema.names}
    if ranges:
        fields = [*schema, *(pa.field(name, pa.int64()) for name in ranges)]
        schema = pa.schema(fields, describe_stored_index(schema, [field.name for field in fields]))
    # Arrow cannot filter view types.
    filter_schema = pa.schema([field.with_type(replace_view_types(field.type)) for field in stored_schema])
    with pq.ParquetWriter(stream, schema, **_get_writer_options(file.metadata, schema)) as writer:
        for row_group in range(file.num_row_groups):
            batches, byte_count = [], 0
            for batch in file.iter_batches(_BATCH_ROWS, [row_group]):
                indices = np.flatnonzero(mask[row_start : row_start + len(batch)])
                kept = batch.cast(filter_schema).take(numpy_to_arrow(indices)).cast(stored_schema)
                derived = (numpy_to_arrow(item.start + item.step * (row_start + indices)) for item in ranges.values())
                batches.append(pa.RecordBatch.from_arrays([*kept.columns, *derived], schema=schema))
                row_start, byte_count = row_start + len(batch), byte_count + kept.nbytes
                if byte_count > _MAX_ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(batches))
                    batches, byte_count = [], 0
            if any(map(len, batches)):
                writer.write_table(pa.Table.from_batches(batches))
