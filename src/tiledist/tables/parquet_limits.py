"""Apply the limits on expansion to Parquet files, whose run-length and dictionary encodings have none."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiledist.sources.limits import BYTE_LIMIT, VALUE_LIMIT
from tiledist.tables.arrow_arrays import arrow_to_numpy

_BATCH_ROWS = 1 << 16


def _count_dictionary_bytes(source: pa.NativeFile, names: list[str]) -> int:
    """Return the decoded size of the text or binary columns `names`, without repeating their dictionary entries."""
    byte_count = 0
    with suppress(pa.ArrowException, OSError):  # Corruption is reported when the column is used.
        for batch in pq.ParquetFile(source, read_dictionary=names).iter_batches(_BATCH_ROWS, columns=names):
            for column in batch.columns:
                if pa.types.is_dictionary(column.type) and len(entries := column.dictionary):
                    is_large = pa.types.is_large_string(entries.type) or pa.types.is_large_binary(entries.type)
                    offsets = np.frombuffer(entries.buffers()[1], np.int64 if is_large else np.int32, len(entries) + 1)
                    indices = column.indices.drop_null() if column.null_count else column.indices
                    byte_count += int(np.diff(offsets).take(arrow_to_numpy(indices), mode="clip").sum(dtype=np.int64))
    return byte_count


def enforce_column_limits(
    footers: Mapping[str, pq.FileMetaData], open_source: Callable[[str], pa.NativeFile], file_size: int
) -> None:
    """Raise `LimitError` if the lists or the repeated strings of small files, of `file_size` in all, exceed a limit."""
    value_count = byte_count = 0
    for path, footer in footers.items():
        groups = map(footer.row_group, range(footer.num_row_groups))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        value_count += sum(chunk.num_values for chunk in chunks)
        VALUE_LIMIT.enforce(value_count, file_size)
        texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
        # At worst, every value is as long as its whole column chunk.
        max_bytes = sum(chunk.num_values * chunk.total_uncompressed_size for chunk in texts)
        if max_bytes * len(footers) > BYTE_LIMIT.base_count:
            byte_count += _count_dictionary_bytes(open_source(path), sorted({chunk.path_in_schema for chunk in texts}))
            BYTE_LIMIT.enforce(byte_count, file_size)
