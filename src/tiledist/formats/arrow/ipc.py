"""Load and write Arrow IPC files and streams."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tiledist.formats.output.results import Result
from tiledist.sources.limits import BYTE_LIMIT, ROW_LIMIT, SMALL_FILE_BYTES, VALUE_LIMIT
from tiledist.tables.arrow_arrays import replace_view_types
from tiledist.tables.spill import Spill, group_batches

_BATCH_ELEMENTS = 1 << 23
_FRAME_MAGIC_NUMBERS = 0xFD2FB528, 0x184D2204  # Zstandard and LZ4.
_MAX_BUFFER_BYTES = 1 << 40


def _sum_decompressed_sizes(content: bytes) -> int:
    """Return the declared size of a file's compressed buffers, which Arrow exposes only by decompressing them.

    Such a buffer is aligned to 8 bytes, and starts with that size as an int64, followed by its codec's magic number.
    """
    words = np.frombuffer(content, "<u8", len(content) // 8)
    sizes = words[:-1][np.isin(words[1:].astype(np.uint32), _FRAME_MAGIC_NUMBERS)]
    return int(sizes[sizes < _MAX_BUFFER_BYTES].sum())


def load_ipc(path: Path, spill: Spill) -> pa.Table:
    """Read all the columns."""
    source = pa.memory_map(os.fsencode(path))
    if (file_size := source.size()) <= SMALL_FILE_BYTES:
        BYTE_LIMIT.enforce(_sum_decompressed_sizes(source.read_at(file_size, 0)), file_size)
    if spill.spill_if_large(file_size):
        with path.open("rb") as file:
            source = pa.BufferReader(spill.map_file(file))

    def iter_chunks() -> Iterator[pa.Table]:
        if source.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(source)
        fields = [field.with_type(replace_view_types(field.type)) for field in reader.schema]
        byte_count = row_count = 0
        for chunk in group_batches(batches, reader.schema):
            byte_count, row_count = byte_count + chunk.get_total_buffer_size(), row_count + len(chunk)
            ROW_LIMIT.enforce(row_count, file_size)
            VALUE_LIMIT.enforce(row_count * len(fields), file_size)
            BYTE_LIMIT.enforce(byte_count, file_size)
            chunk.validate(full=True)  # Offsets are otherwise trusted.
            spill.spill_if_large(byte_count)  # A compressed file does not record its decompressed size.
            yield chunk.cast(pa.schema(fields, reader.schema.metadata))

    try:
        return pa.concat_tables(spill.store_tables(iter_chunks()))
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"is truncated, corrupt, or not an Arrow file ({error})") from error


def write(stream: BinaryIO, result: Result, suffix: str) -> list[str]:
    """Write a result's table as an Arrow file or, for .arrows, as a stream."""
    batches = result.iter_batches(_BATCH_ELEMENTS)
    first = next(batches)
    with (pa.ipc.new_stream if suffix == ".arrows" else pa.ipc.new_file)(stream, first.schema) as writer:
        if suffix != ".arrows" and any(map(pa.types.is_dictionary, first.schema.types)):
            # A file has one dictionary for each column.
            writer.write_table(pa.Table.from_batches([first, *batches]).unify_dictionaries())
        else:
            for batch in chain([first], batches):
                writer.write_batch(batch)
    return []
