"""Memory map access that releases pages after use, so that the resident set stays bounded."""

import mmap
import os
import zlib
from contextlib import suppress
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .file_versions import FileVersion, build_replacement_error, get_file_version, require_file_version
from .stored import ArrayRows, StoredRows, is_store

_FAULT_AROUND_BYTES = 1 << 21
"""Linux may map up to this many bytes around each page fault."""
_SAMPLE_SIZE = 32


def _get_base_array(array: Any) -> Any:
    """Return the array at the end of the chain of views."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_mapped(array: Any) -> bool:
    """Return whether `array` views a shared file mapping. Releasing a private mapping's pages would discard changes."""
    if not isinstance(array, np.ndarray):
        return False
    base = _get_base_array(array)
    return isinstance(base, np.memmap) and isinstance(base.base, mmap.mmap) and base.mode != "c"


def get_mapped_file(rows: Any) -> Path | None:
    """Return the path of the file that `rows` map, or None."""
    array = rows.array if isinstance(rows, MappedRows) else rows
    return Path(_get_base_array(array).filename) if is_mapped(array) and _get_base_array(array).filename else None


def would_overwrite(out: Any, rows: Any) -> bool:
    """Return whether writing to `out` would modify `rows`, because they overlap in one file or store."""
    if isinstance(rows, ArrayRows):
        return is_store(out) and rows.is_same_array(out)
    files = get_mapped_file(out), get_mapped_file(rows)
    if not (files[0] and files[1] and all(map(os.path.exists, files)) and files[0].samefile(files[1])):  # type: ignore[arg-type]
        return False
    out_range, rows_range = (_get_file_byte_range(array) for array in (out, getattr(rows, "array", rows)))
    return out_range[0] < rows_range[1] and rows_range[0] < out_range[1]


def _get_file_byte_range(array: np.ndarray) -> list[int]:
    return [_get_base_array(array).offset + bound - _get_base_array(array).ctypes.data for bound in byte_bounds(array)]


def preallocate_file(file: IO[bytes], size: int) -> None:
    """Allocate `size` bytes for `file`, so that a full disk raises here instead of causing SIGBUS in a memory map."""
    file.truncate(size)
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)


class _PageLease:
    """The base object of a view. When the last array that shares it is freed, its pages leave the resident set."""

    # This finalizer runs no bytecode. A signal handler that ran in it would have its exception discarded.
    __del__ = property(attrgetter("_release_pages"))
    _release_pages: Any = bool

    def __init__(self, view: np.ndarray) -> None:
        self._view, self.__array_interface__, memory_map = view, view.__array_interface__, _get_base_array(view).base
        map_address = np.frombuffer(memory_map, np.uint8).ctypes.data
        low, high = byte_bounds(view)
        start = max(low - low % _FAULT_AROUND_BYTES - map_address, 0)
        length = high + -high % _FAULT_AROUND_BYTES - map_address - start
        with suppress(AttributeError, OSError):  # Windows has no madvise, and locked pages cannot be released.
            memory_map.madvise(mmap.MADV_DONTNEED, start, 1)
            self._release_pages = partial(memory_map.madvise, mmap.MADV_DONTNEED, start, length)


def lease_pages(view: np.ndarray) -> np.ndarray:
    """Return a view of a memory map whose pages are resident only while it exists, and any other array unchanged."""
    return np.asarray(_PageLease(view)) if view.size and is_mapped(view) else view


class MappedRows(StoredRows):
    """A matrix in a memory map. Reading it copies nothing."""

    def __init__(self, array: np.ndarray) -> None:
        super().__init__(array.shape, array.dtype)
        self.array = array

    def read(self, start: int, stop: int) -> np.ndarray:
        return lease_pages(np.asarray(self.array[start:stop]))

    def get_file_location(self) -> tuple[Any, ...] | None:
        """Return the arguments of `open_mapped_rows` for these rows, or None if their file has no path."""
        array, base = self.array, _get_base_array(self.array)
        if not (base.filename and os.path.isfile(base.filename)):
            return None
        offset = base.offset + array.ctypes.data - base.ctypes.data
        return os.fspath(base.filename), array.shape, array.dtype, offset, array.strides

    def __reduce__(self) -> tuple[Any, ...]:
        if (location := self.get_file_location()) is None:
            return np.asarray, (np.array(self.array),)
        version = get_file_version(location[0]) if _maps_current_file(self.array, location[0]) else None
        return _ReopenedRows, (location, version, _compute_sample_checksum(self.array))


def _maps_current_file(array: np.ndarray, path: str) -> bool:
    """Return False if Linux shows that `array` maps another file than the one that is now at `path`."""
    with suppress(OSError), open("/proc/self/maps", "rb") as lines:
        for address_range, _, _, _, inode, *name in (line.rstrip(b"\n").split(maxsplit=5) for line in lines):
            start, stop = (int(address, 16) for address in address_range.split(b"-"))
            if start <= array.ctypes.data < stop:
                # On an overlay file system, either of the two may differ for the same file.
                return int(inode) == os.stat(path).st_ino or name == [os.fsencode(os.path.realpath(path))]
    return True


def _compute_sample_checksum(array: np.ndarray) -> int:
    """Return the checksum of a grid of elements, which detects most replacements that keep the modification time."""
    grid = tuple(slice(None, None, length // _SAMPLE_SIZE + 1) for length in array.shape)
    return zlib.crc32(lease_pages(np.asarray(array[grid])).tobytes())


class _ReopenedRows(MappedRows):
    """Unpickled `MappedRows`. The file is checked and mapped on first use, so in a task and not in Dask's scheduler."""

    def __init__(self, location: tuple[Any, ...], version: FileVersion, sample_checksum: int) -> None:
        StoredRows.__init__(self, *location[1:3])
        self._reference = location, version, sample_checksum

    @cached_property
    def array(self) -> np.ndarray:  # type: ignore[override]
        location, version, sample_checksum = self._reference
        require_file_version(location[0], version)
        array = open_mapped_rows(*location).array
        require_file_version(location[0], version)  # It may have been replaced just before it was mapped.
        if _compute_sample_checksum(array) != sample_checksum:
            raise build_replacement_error(location[0])
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReopenedRows, self._reference


def wrap_large_memory_map(rows: Any, max_bytes: int) -> Any:
    """Wrap a memory map of more than `max_bytes` in `MappedRows`, whose columns can be selected without a copy."""
    return MappedRows(rows) if is_mapped(rows) and rows.nbytes > max_bytes else rows


def open_mapped_rows(
    path: str, shape: tuple[int, ...], dtype: Any, offset: int, strides: tuple[int, ...]
) -> MappedRows:
    """Map the matrix at the byte `offset` of the file at `path`, read-only."""
    return MappedRows(np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides))
