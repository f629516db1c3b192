"""Measure a compressed text file before it is parsed, within the limits on its expansion."""

from contextlib import suppress

import pyarrow as pa

from tiledist.sources.limits import BYTE_LIMIT, LINE_LIMIT, ROW_LIMIT, SMALL_FILE_BYTES

_BLOCK_BYTES = 1 << 20
# The compression ratio of a large file is estimated from a prefix of this size.
_SAMPLE_BYTES = 1 << 18


def estimate_decompressed_size(source: pa.NativeFile, compression: str) -> float:
    """Return the size of the text in `source`, which is closed. A small file is scanned whole, and others in part."""
    file_size = source.size()
    byte_count = line_count = line_length = 0
    with source, pa.input_stream(source, compression=compression) as stream:
        with suppress(OSError):  # Corruption is reported when the rows are read.
            while block := stream.read(_BLOCK_BYTES):
                block_lines = block.count(b"\n") or block.count(b"\r")
                line_length = 0 if block_lines else line_length + len(block)
                byte_count, line_count = byte_count + len(block), line_count + block_lines
                BYTE_LIMIT.enforce(byte_count, file_size)
                ROW_LIMIT.enforce(line_count, file_size)
                LINE_LIMIT.enforce(line_length, file_size)
                if file_size > SMALL_FILE_BYTES and source.tell() >= _SAMPLE_BYTES:
                    break
        return byte_count * file_size / max(source.tell(), 1)
