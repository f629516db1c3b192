"""Limits on what a file may expand to, relative to its size. docs/command-line.md lists them."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

SMALL_FILE_BYTES = 1 << 22
"""Up to this size, a file is scanned for expansion that its metadata does not state."""
_FACTOR_VARIABLE = "TILEDIST_LIMIT_FACTOR"


class LimitError(ValueError):
    """A file claims more than a `Limit` allows."""


def _get_limit_factor() -> int:
    text = os.environ.get(_FACTOR_VARIABLE) or "1"
    if not text.isdecimal() or not int(text):
        raise LimitError(f"{_FACTOR_VARIABLE} must be a positive integer, not {text!r}")
    return int(text)


class Limit(NamedTuple):
    """Any file may hold `base_count` of `unit`, and a larger one `count_per_byte` for each of its bytes."""

    unit: str
    base_count: int
    count_per_byte: int

    def get_max_count(self, file_size: int) -> int:
        """Return the limit for a file of `file_size` bytes."""
        return max(self.base_count, self.count_per_byte * file_size) * _get_limit_factor()

    def enforce(self, count: int, file_size: int) -> None:
        """Raise `LimitError` if a file of `file_size` bytes may not hold `count` of `unit`."""
        if count > self.base_count and count > (max_count := self.get_max_count(file_size)):
            raise LimitError(
                f"claims at least {count:,} {self.unit}, above the limit of {max_count:,} for a file of "
                f"{file_size:,} bytes; if it is intact, multiply the limits by setting {_FACTOR_VARIABLE}"
            )


ROW_LIMIT = Limit("rows", 1 << 22, 10)
VALUE_LIMIT = Limit("values", 1 << 27, 1000)
# Deflate reaches 1,032:1 only on constant data.
BYTE_LIMIT = Limit("decompressed bytes", 1 << 29, 1000)
# A workbook is converted to text in memory, so its base count is lower.
WORKBOOK_LIMIT = Limit("bytes of cells", 1 << 26, 1000)
LINE_LIMIT = Limit("characters in one line", 1 << 26, 10)
COLUMN_LIMIT = Limit("columns", 1 << 17, 1)
CHUNK_LIMIT = Limit("chunks", 1 << 17, 1)


def enforce_shape_limits(shape: Sequence[int], file_size: int) -> None:
    """Raise `LimitError` if a file of `file_size` bytes may not hold a dense array of `shape`."""
    ROW_LIMIT.enforce(max(shape, default=0), file_size)  # Either axis may become the rows.
    VALUE_LIMIT.enforce(math.prod(shape), file_size)
