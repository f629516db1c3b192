"""Rows that are read on demand from Zarr, HDF5 or Dask arrays, memory maps and Parquet data sets."""

import math
import os
import sys
import threading
import zlib
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Rows

from .file_versions import FileVersion, get_file_version, require_file_version
from .stores import (
    ValueEncoding,
    find_zarr_metadata,
    get_store_url,
    list_chunk_rows,
    make_store_path_absolute,
    require_zarr_array,
)
from .tensors import take_rows, to_host_array

SLAB_BYTES = 1 << 24
"""A slab is the unit of reading. Small chunks are grouped into slabs of at least this size."""
_MAX_SLAB_BYTES = 10 << 24
"""A larger row range of chunks is split into slabs, and decoded once for each. Dask's default chunk is just below it.

An input of up to this size stays cached in full, since fitting and c-means read it repeatedly.
"""


def normalize_indices(key: Any, row_count: int) -> np.ndarray:
    """Return a row mask, or indices that may be negative, as int64 indices from 0. Raise `IndexError` as NumPy does."""
    indices = np.asarray(key)
    if indices.dtype == bool and indices.shape == (row_count,):
        return np.flatnonzero(indices)
    if indices.size and (indices.dtype.kind not in "iu" or indices.min() < -row_count or indices.max() >= row_count):
        raise IndexError(f"expected row indices below {row_count:,}, or a boolean mask of that length")
    indices = indices.astype(np.int64)
    return np.where(indices < 0, indices + row_count, indices)


class StoredRows:
    """A matrix whose slices are NumPy arrays. It pickles as a reference, so each worker reads the source itself."""

    is_lazy = False
    """Whether the input is a Dask array, in which case the result is one too."""
    memory_chunks: list[np.ndarray] | None = None
    """The arrays that hold consecutive row ranges, if all are in memory."""

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        self.shape, self.dtype, self.ndim = tuple(map(int, shape)), np.dtype(dtype), len(shape)
        self.size = math.prod(self.shape)
        self.row_bytes = max(math.prod(self.shape[1:]) * self.dtype.itemsize, 1)

    def read(self, start: int, stop: int) -> Array:
        """Return the rows from `start` to `stop`, exclusive. The range is not empty."""
        raise NotImplementedError

    def get_slab_offsets(self) -> np.ndarray:
        """Return the row offsets, from 0 to the row count, that delimit ranges which are efficient to read."""
        return np.append(np.arange(0, len(self), max(SLAB_BYTES // self.row_bytes, 1)), len(self))

    def gather(self, indices: np.ndarray) -> Array:
        """Return the rows at `indices`."""
        rows, order, bounds = (
            np.empty((len(indices), *self.shape[1:]), self.dtype),
            np.argsort(indices),
            self.get_slab_offsets(),
        )
        for position_start, position_stop in pairwise(np.unique(np.searchsorted(indices[order], bounds))):
            slab_indices = indices[order[position_start:position_stop]]
            rows[order[position_start:position_stop]] = to_host_array(
                take_rows(self.read(slab_indices[0], slab_indices[-1] + 1), slab_indices - slab_indices[0])
            )
        return rows

    def compute_checksum(self) -> int:
        """Read all rows, and return a CRC-32 of their shape, dtype and values."""
        checksum = zlib.crc32(repr((self.shape, self.dtype.str)).encode())
        for start, stop in pairwise(self.get_slab_offsets().tolist()):
            checksum = zlib.crc32(
                np.ascontiguousarray(to_host_array(self.read(start, stop))).view(np.uint8).data, checksum
            )
        return checksum

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self.take(key[1], 1) if key[0] == slice(None) else self[key[0]][..., key[1]]
        if not isinstance(key, slice):
            indices = normalize_indices(key, len(self))
            return self.gather(indices) if indices.ndim else self.read(int(indices), int(indices) + 1)[0]
        start, stop, step = key.indices(len(self))
        return self.read(start, stop) if step == 1 and start < stop else self.gather(np.arange(start, stop, step))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(to_host_array(self[:]), dtype, copy=copy)

    def take(self, columns: Sequence[int] | int, axis: int) -> Any:
        """Return a lazy selection of `columns`, or the values of the column if `columns` is an integer."""
        assert axis == 1
        if isinstance(columns, int):
            return np.concatenate(
                [self.read(*row_range)[:, columns].copy() for row_range in pairwise(self.get_slab_offsets())]
            )
        return RowRange(self, 0, len(self), list(columns))


class RowRange(StoredRows):
    """A row range of other stored rows, optionally restricted to `columns`."""

    def __init__(self, rows: StoredRows, start: int, stop: int, columns: list[int] | None = None) -> None:
        super().__init__((stop - start, rows.shape[1] if columns is None else len(columns)), rows.dtype)
        self.source, self._start, self.columns = rows, start, columns

    def read(self, start: int, stop: int) -> Array:
        rows = self.source.read(self._start + start, self._start + stop)
        return rows if self.columns is None else rows.take(self.columns, axis=1)

    def get_slab_offsets(self) -> np.ndarray:
        return np.unique(np.clip(self.source.get_slab_offsets() - self._start, 0, len(self)))


def slice_rows(rows: Rows, row_range: slice, max_rows: float) -> Rows:
    """Return `rows[row_range]`: in memory if it has at most `max_rows` rows, and otherwise as a lazy view."""
    if isinstance(rows, StoredRows) and row_range.stop - row_range.start > max_rows:
        return RowRange(rows, row_range.start, row_range.stop)
    return rows[row_range]


class _SlabRows(StoredRows):
    """Rows that are divided into slabs. A slice within one slab is a view."""

    _bounds: np.ndarray

    def _get_slab(self, slab_index: int) -> Array:
        raise NotImplementedError

    def get_slab_offsets(self) -> np.ndarray:
        return self._bounds

    def read(self, start: int, stop: int) -> Array:
        first_slab, last_slab = self._bounds.searchsorted([start, stop - 1], side="right") - 1
        if first_slab == last_slab:
            return self._get_slab(first_slab)[start - self._bounds[first_slab] : stop - self._bounds[first_slab]]
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for row_start, row_stop in pairwise([start, *self._bounds[first_slab + 1 : last_slab + 1], stop]):
            rows[row_start - start : row_stop - start] = to_host_array(self.read(row_start, row_stop))
        return rows


class StackedRows(_SlabRows):
    """A lazy vertical concatenation of non-empty in-memory arrays."""

    memory_chunks: list[np.ndarray]

    def __init__(self, pieces: list[np.ndarray]) -> None:
        self.memory_chunks, self._bounds = pieces, np.cumsum([0, *map(len, pieces)])
        super().__init__((self._bounds[-1], *pieces[0].shape[1:]), pieces[0].dtype)

    def _get_slab(self, slab_index: int) -> Array:
        return self.memory_chunks[slab_index]

    def __sizeof__(self) -> int:
        return len(self) * self.row_bytes


class ChunkedRows(_SlabRows):
    """Rows that are decoded a slab of complete chunks at a time. The most recent slabs are cached."""

    _cached_slabs: dict[int, Array]

    def __init__(self, shape: Sequence[int], dtype: Any, chunk_sizes: Sequence[int]) -> None:
        """`chunk_sizes` has the row count of each chunk along axis 0."""
        super().__init__(shape, dtype)
        bounds, min_rows, max_rows = (
            [0],
            max(SLAB_BYTES // self.row_bytes, 1),
            max(_MAX_SLAB_BYTES // self.row_bytes, 1),
        )
        for chunk_stop in np.minimum(np.cumsum(chunk_sizes, dtype=np.int64), shape[:1]).tolist():
            if chunk_stop - bounds[-1] >= min_rows or bounds[-1] < chunk_stop == len(self):
                slab_count = -(-(chunk_stop - bounds[-1]) // max_rows)
                bounds += np.linspace(bounds[-1], chunk_stop, slab_count + 1).round().astype(int)[1:].tolist()
        self._bounds = np.array(bounds)
        self.__setstate__({})

    def decode(self, start: int, stop: int) -> Array:
        """Read and decode the slab from row `start` to row `stop`."""
        raise NotImplementedError

    def _get_slab(self, slab_index: int) -> Array:
        with self._lock:
            if slab_index not in self._cached_slabs:
                if len(self) * self.row_bytes > _MAX_SLAB_BYTES:
                    # Threads read adjacent blocks, so one may still need the previous slab.
                    self._cached_slabs = dict(list(self._cached_slabs.items())[-1:])
                self._cached_slabs[slab_index] = self.decode(*self._bounds[slab_index : slab_index + 2].tolist())
            return self._cached_slabs[slab_index]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_cached_slabs")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock = threading.Lock()
        self._cached_slabs = {}


class ArrayRows(ChunkedRows):
    """A Zarr array or an HDF5 dataset. With `decode`, its CF encoding attributes are applied."""

    _pickled_file: tuple[str | Path, FileVersion] | None = None
    """In an unpickled copy: the path of the HDF5 file or of the Zarr metadata, and the version that it must have."""

    def __init__(self, array: Any, *, decode: bool = True) -> None:
        self._array, self._encoding = array, ValueEncoding.from_array(array) if decode else None
        dtype = array.dtype if self._encoding is None else self._encoding.decoded_dtype
        super().__init__(array.shape, dtype, list_chunk_rows(array, SLAB_BYTES))
        make_store_path_absolute(array)

    def decode(self, start: int, stop: int) -> Array:
        if (directory := self.directory) is not None:
            require_zarr_array(directory)
        # An open HDF5 file stays the same file, but each chunk of a Zarr array is opened by its path.
        if self._pickled_file is not None and not is_optional_instance(self._array, "h5py", "Dataset"):
            require_file_version(*self._pickled_file)
        if isinstance(self._array, tuple):
            self._array = open_hdf5_dataset(*self._array)
        try:
            stored = np.asarray(self._array[start:stop])
        except (OSError, RuntimeError, ValueError) as error:
            location = self.directory or self._array.name
            raise ValueError(f"{location}: rows {start} to {stop - 1} are damaged or unreadable ({error})") from error
        return stored if self._encoding is None else self._encoding.decode(self._array.name, stored, start)

    @property
    def directory(self) -> Path | None:
        """The directory of a local Zarr array, or None."""
        return make_store_path_absolute(self._array)

    @property
    def url(self) -> Path | None:
        """The URL of a Zarr array in an fsspec file system, or None."""
        return get_store_url(self._array)

    def is_same_array(self, other: Any) -> bool:
        """Return whether the Zarr array or HDF5 dataset `other` has the same storage as these rows."""
        if type(other) is not type(self._array):
            return False
        return (
            other.store_path == self._array.store_path
            if is_optional_instance(other, "zarr", "Array")
            else other == self._array
        )

    @property
    def is_encoded(self) -> bool:
        """Whether reading applies a scale, an offset or fill values."""
        return self._encoding is not None

    def get_reference(self) -> Any:
        """Return the Zarr array, or the file path and the name of the HDF5 dataset, which cannot be pickled."""
        if is_optional_instance(self._array, "h5py", "Dataset"):
            return os.path.abspath(self._array.file.filename), self._array.name
        return self._array

    def _describe_file(self) -> tuple[str | Path, FileVersion] | None:
        if is_optional_instance(self._array, "h5py", "Dataset"):
            file, (path, _) = self._array.file, self.get_reference()
            return path, get_file_version(file.id.get_vfd_handle() if file.driver == "sec2" else path)
        metadata_path = self.directory and find_zarr_metadata(self.directory)
        return (metadata_path, get_file_version(metadata_path)) if metadata_path else None

    def __getstate__(self) -> dict[str, Any]:
        reference = {"_array": self.get_reference(), "_pickled_file": self._pickled_file or self._describe_file()}
        return super().__getstate__() | reference


def open_hdf5_dataset(path: str, name: str) -> Any:
    """Open the dataset `name` of the HDF5 file at `path` for reading."""
    import h5py

    return h5py.File(path, "r")[name]


def is_optional_instance(data: Any, module: str, *class_names: str) -> bool:
    """Return whether `data` is an instance of one of the classes `class_names` of `module`, without importing it."""
    loaded_module = sys.modules.get(module)
    return loaded_module is not None and isinstance(
        data, tuple(getattr(loaded_module, class_name, ()) for class_name in class_names)
    )


def is_dataset(data: Any) -> bool:
    """Return whether `data` is an Arrow data set of files."""
    return is_optional_instance(data, "pyarrow.dataset", "FileSystemDataset") or is_optional_instance(
        data, "pyarrow.parquet", "ParquetDataset"
    )


def is_store(data: Any) -> bool:
    """Return whether `data` is a Zarr array or an HDF5 dataset."""
    return is_optional_instance(data, "zarr", "Array") or is_optional_instance(data, "h5py", "Dataset")
