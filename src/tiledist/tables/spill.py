"""Spill tables that are too large to load to memory-mapped temporary files.

A mapped table is still one Arrow table, so it passes through the same validation as a loaded one.
"""

import mmap
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, groupby
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tiledist.sources.temporary_files import (
    allocate_mapped_array,
    translate_disk_errors,
)
from tiledist.tables.options import TableOptions

CHUNK_BYTES = 1 << 23
_MAX_NARROW_COLUMNS = 32
"""Each chunk has an array for every column, so only a table with more columns needs chunks of the full size."""


class Spill:
    """The storage of one file's table and matrix: memory, unless `spill_if_large` switches to disk.

    The temporary files are unlinked, so the system frees them with their last mapping, even if the process is killed.
    """

    def __init__(self, options: TableOptions) -> None:
        self.is_on_disk = False
        self.options = options
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

    def spill_if_large(self, byte_count: float) -> bool:
        """Switch to disk if `byte_count` exceeds a quarter of the memory budget. Return `is_on_disk`."""
        self.is_on_disk = self.is_on_disk or byte_count > self.options.get_max_held_bytes(byte_count)
        return self.is_on_disk

    @contextmanager
    def _open_temporary_file(self) -> Iterator[IO[bytes]]:
        import tempfile

        directory = self.options.spill_directory
        with translate_disk_errors(directory), tempfile.TemporaryFile(dir=directory) as file:
            yield file

    def map_file(self, file: IO[bytes]) -> pa.Buffer:
        """Memory-map a non-empty file, read-only."""
        file.flush()
        self._maps.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return pa.py_buffer(mapping)

    def release_pages(self) -> None:
        """Release the resident pages of this file's mappings to the page cache."""
        for mapping in self._maps:
            with suppress(AttributeError, OSError):  # Windows has no madvise.
                mapping.madvise(mmap.MADV_DONTNEED)

    def iter_releasing_pages[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, and call `release_pages` after each."""
        for item in items:
            yield item
            self.release_pages()

    def store_bytes(self, blocks: Iterable[bytes]) -> pa.Buffer:
        """Write `blocks` to a temporary file, and return it as a mapped buffer."""
        with self._open_temporary_file() as file:
            file.writelines(blocks)
            return self.map_file(file) if file.tell() else pa.py_buffer(b"")

    def store_tables(self, chunks: Iterable[pa.Table]) -> list[pa.Table]:
        """Return the rows of `chunks`, in order. On disk, consecutive chunks with equal schemas become one table."""
        chunks, buffered = iter(chunks), deque[pa.Table]()
        for chunk in chunks:
            buffered.append(chunk)
            if self.is_on_disk:
                break
        else:
            return list(buffered)
        buffered_chunks = (buffered.popleft() for _ in range(len(buffered)))
        offsets = []
        with self._open_temporary_file() as file:
            for schema, run in groupby(chain(buffered_chunks, chunks), lambda chunk: chunk.schema):
                offsets.append(file.tell())
                with pa.ipc.new_stream(file, schema) as writer:
                    for chunk in run:
                        batch_rows = max(chunk.num_rows * 2 * CHUNK_BYTES // max(chunk.get_total_buffer_size(), 1), 1)
                        for batch in self.iter_releasing_pages(chunk.to_batches(batch_rows)):
                            writer.write_batch(batch)
                        pa.default_memory_pool().release_unused()  # Or it keeps several chunks resident.
            content = self.map_file(file)
        readers = (pa.ipc.open_stream(content.slice(offset)) for offset in offsets)
        return [pa.Table.from_batches(list(self.iter_releasing_pages(reader)), reader.schema) for reader in readers]

    def allocate_matrix(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Return an uninitialized matrix, which is memory-mapped if `is_on_disk`."""
        if not self.is_on_disk:
            return np.empty(shape, dtype)
        values: Any = allocate_mapped_array(shape, dtype, self.options.spill_directory)
        if values.size:
            self._maps.add(values.base)
        return values


def group_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Group `batches` into tables of up to about `CHUNK_BYTES`. The last table may be empty."""
    group, byte_count = [], 0
    for batch in batches:
        group.append(batch)
        byte_count += batch.get_total_buffer_size()
        if byte_count >= CHUNK_BYTES // (4 if len(schema) <= _MAX_NARROW_COLUMNS else 1):
            yield pa.Table.from_batches(group, schema)
            group, byte_count = [], 0
    yield pa.Table.from_batches(group, schema)
