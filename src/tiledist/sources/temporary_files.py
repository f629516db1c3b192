"""Arrays in unnamed temporary files, which are freed with their last reference, even if the process is killed."""

import errno
import math
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from .memory_maps import is_mapped, preallocate_file

BATCH_ELEMENTS = 1 << 18
"""A mapped array is processed in batches of this many elements, between which its pages are released."""
_DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

_maps: list[weakref.ref[mmap.mmap]] = []


def release_mapped_pages() -> None:
    """Remove the pages of this module's arrays from the resident set. They are read again on the next access."""
    for reference in _maps.copy():
        with suppress(AttributeError, OSError, ValueError):  # Windows has no madvise; the map may be closed.
            reference().madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]


def iter_releasing_pages[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield `items`, and call `release_mapped_pages` after each."""
    for item in items:
        yield item
        release_mapped_pages()


def iter_row_slices(shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield slices of about `BATCH_ELEMENTS` that cover the rows of `shape`, and release mapped pages after each."""
    step = max(BATCH_ELEMENTS // max(math.prod(shape[1:]), 1), 1)
    return iter_releasing_pages(slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


class DiskFullError(ValueError):
    """A temporary file does not fit its disk."""


@contextmanager
def translate_disk_errors(directory: Path | None) -> Iterator[None]:
    """Replace the error of a full disk with one that names `directory`, by default the system's temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        import tempfile

        raise DiskFullError(
            f"the data does not fit in memory, and {directory or tempfile.gettempdir()} has no space for a temporary "
            f"copy ({os.strerror(error.errno)}); free disk space, put -o on another disk, or raise --memory"
        ) from error


def _close_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # Flushing fails again on a full disk.
        file.close()


class _TemporaryFile:
    """An unnamed file that is closed with this object. Any thread may append and read."""

    def __init__(self, directory: Path | None) -> None:
        import tempfile

        self._directory, self._lock, self._size = directory, threading.Lock(), 0
        with translate_disk_errors(directory):
            self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        weakref.finalize(self, _close_file, self._file)

    def append_array(self, values: np.ndarray) -> int:
        """Write `values`, and return their byte offset."""
        with self._lock, translate_disk_errors(self._directory):
            offset = self._file.seek(self._size)
            self._size += self._file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            self._file.flush()
        return offset

    def read_into(self, offset: int, out: np.ndarray) -> None:
        """Fill the contiguous array `out` from the byte `offset`."""
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(out.reshape(-1).view(np.uint8).data)

    def map_array(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Return the file as a writable array, extended to that size if nothing was written."""
        if not self._size:
            with translate_disk_errors(self._directory):
                preallocate_file(self._file, math.prod(shape) * np.dtype(dtype).itemsize)
        values: Any = np.memmap(self._file, dtype, "r+", shape=shape)
        _maps.append(weakref.ref(values.base, _maps.remove))
        return values


def allocate_mapped_array(shape: tuple[int, ...], dtype: Any, directory: Path | None) -> np.ndarray:
    """Return an uninitialized array in a temporary file in `directory`."""
    return _TemporaryFile(directory).map_array(shape, dtype) if math.prod(shape) else np.empty(shape, dtype)


def map_batches(function: Callable[..., np.ndarray], *arrays: np.ndarray, directory: Path | None) -> np.ndarray:
    """Return `function(*arrays)`, which must act on each row alone. For mapped arrays, it is a mapped array too."""
    if not any(map(is_mapped, arrays)):
        return function(*arrays)
    builder = ArrayBuilder(0, directory)
    for rows in iter_row_slices(arrays[0].shape):
        builder.append_rows(function(*(np.asarray(array[rows]) for array in arrays)))
    return builder.build_array()


class ArrayBuilder:
    """Concatenates arrays along their first axis: in memory up to `max_bytes`, and beyond that in a temporary file.

    >>> builder = ArrayBuilder(4, None)
    >>> builder.append_rows(np.arange(5, dtype="u1")), builder.append_rows(np.array([300], "u2"))
    (None, None)
    >>> builder.build_array().tolist()
    [0, 1, 2, 3, 4, 300]
    """

    def __init__(self, max_bytes: float, directory: Path | None) -> None:
        self._max_bytes, self._directory = max_bytes, directory
        self._batches: list[np.ndarray] = []
        self._file: _TemporaryFile | None = None
        self._template = np.empty(0)
        self.row_count = 0

    def append_rows(self, values: np.ndarray) -> None:
        """Append `values`, which must not change afterwards. A wider dtype applies to the earlier rows too."""
        dtype = np.promote_types(self._template.dtype, values.dtype) if self.row_count else values.dtype
        if self._file is not None and dtype != self._template.dtype:
            earlier, self._file = self.build_array(), _TemporaryFile(self._directory)
            for rows in iter_row_slices(earlier.shape):
                self._file.append_array(earlier[rows].astype(dtype))
        self._template = np.empty((0, *values.shape[1:]), dtype)
        self._batches.append(values)
        self.row_count += len(values)
        if self.row_count * math.prod(values.shape[1:]) * dtype.itemsize > self._max_bytes:
            self._file = self._file or _TemporaryFile(self._directory)
            for batch in self._batches:
                self._file.append_array(batch.astype(dtype, copy=False))
            self._batches.clear()

    def build_array(self) -> np.ndarray:
        """Return all rows, after at least one call of `append_rows`."""
        if self._file is not None:
            return self._file.map_array((self.row_count, *self._template.shape[1:]), self._template.dtype)
        self._batches = self._batches if len(self._batches) == 1 else [np.concatenate(self._batches)]
        return self._batches[0]


class BucketFile:
    """Records of several arrays, distributed to numbered buckets on disk. A bucket keeps the order of its records."""

    def __init__(self, bucket_count: int, directory: Path | None) -> None:
        self._file = _TemporaryFile(directory)
        self._batches: list[tuple[np.ndarray, list[int]]] = []
        """For each call of `add_records`: the bounds of the buckets among its records, and each array's offset."""
        self._templates: list[np.ndarray] = []
        self.sizes = np.zeros(bucket_count, np.int64)

    def add_records(self, buckets: np.ndarray, *arrays: np.ndarray) -> None:
        """Add row i of all `arrays` to the bucket `buckets[i]`. Every call must pass the same dtypes."""
        order = buckets.astype(np.min_scalar_type(len(self.sizes) - 1)).argsort(kind="stable")
        counts = np.bincount(buckets, minlength=len(self.sizes))
        offsets = [self._file.append_array(values.take(order, axis=0)) for values in arrays]
        self._templates = [np.empty((0, *values.shape[1:]), values.dtype) for values in arrays]
        self._batches.append((np.append(0, counts.cumsum()), offsets))
        self.sizes += counts

    def iter_records(self, bucket: int, max_count: int) -> Iterator[list[np.ndarray]]:
        """Yield the arrays of a bucket's records, in batches of at most `max_count`."""
        remaining_count, filled_count = int(self.sizes[bucket]), 0
        outputs: list[np.ndarray] = []
        for bounds, offsets in self._batches:
            start, stop = bounds[bucket : bucket + 2].tolist()
            while start < stop:
                size = min(remaining_count, max_count)
                outputs = outputs or [np.empty((size, *item.shape[1:]), item.dtype) for item in self._templates]
                count = min(stop - start, size - filled_count)
                for output, offset in zip(outputs, offsets, strict=True):
                    self._file.read_into(offset + start * output[:1].nbytes, output[filled_count:][:count])
                start, filled_count = start + count, filled_count + count
                if filled_count == size:
                    yield outputs
                    outputs, remaining_count, filled_count = [], remaining_count - size, 0
