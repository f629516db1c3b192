"""Dask arrays as rows."""

import math
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array

from ..runtime.scheduling import get_active_client
from ..sources.stored import ChunkedRows, StackedRows, is_optional_instance
from ..sources.stores import make_store_path_absolute, require_zarr_array
from .arrays import as_rows
from .frames import guard_mixed_partitions

_MIN_STACKED_BYTES = 1 << 20
"""Below this size, concatenating chunks is faster than reading them through a lazy concatenation."""


def find_chunk_slices(offsets: Sequence[int], row_range: slice) -> list[tuple[int, slice]]:
    """Return the index and the local slice of each chunk that overlaps `row_range`, given the chunks' row `offsets`.

    >>> find_chunk_slices([0, 4, 4, 8, 12], slice(2, 8))
    [(0, slice(2, 4, None)), (2, slice(0, 4, None))]
    """
    chunk_indices = range(bisect_right(offsets, row_range.start) - 1, bisect_left(offsets, row_range.stop))
    slices = [
        (
            index,
            slice(max(row_range.start - offsets[index], 0), min(row_range.stop, offsets[index + 1]) - offsets[index]),
        )
        for index in chunk_indices
    ]
    return [(index, chunk_slice) for index, chunk_slice in slices if chunk_slice.stop] or [(0, slice(0, 0))]


def concatenate_chunks(slices: Sequence[slice], copy: bool, *chunks: Any) -> Any:
    """Concatenate a slice of each chunk along axis 0. Unless `copy`, large NumPy arrays are concatenated lazily."""
    from dask.array.dispatch import concatenate_lookup

    pieces = [chunk[chunk_slice] for chunk, chunk_slice in zip(chunks, slices, strict=True)]
    if len(pieces) == 1:
        return pieces[0]
    are_plain_arrays = all(type(piece) is np.ndarray and piece.dtype == pieces[0].dtype != object for piece in pieces)
    if are_plain_arrays and not copy and sum(piece.nbytes for piece in pieces) >= _MIN_STACKED_BYTES:
        return StackedRows(pieces)
    dominant = max(pieces, key=lambda piece: getattr(piece, "__array_priority__", 0))
    return concatenate_lookup.dispatch(type(dominant))(pieces, axis=0)


def _validate_zarr_sources(array: Any) -> None:
    """Raise unless every worker can open the local Zarr arrays in the graph. A worker would otherwise read zeros."""
    if "zarr" not in sys.modules:
        return
    # `from_zarr` puts the array in a layer of its own.
    layers = [layer for layer in array.dask.layers.values() if layer.is_materialized()]
    if len(array.dask.layers) > 1:  # A lowered expression has one layer for its whole graph.
        layers = [layer for layer in layers if len(layer) == 1]
    values = (getattr(value, "value", value) for layer in layers for value in layer.values())
    for source in values:
        if (
            is_optional_instance(source, "zarr", "Array")
            and (directory := make_store_path_absolute(source)) is not None
        ):
            require_zarr_array(directory)
            if (client := get_active_client()) is not None:
                client.run(require_zarr_array, directory)


def convert_to_graph_array(data: Any) -> Any:
    """Return a Dask array or frame as an array with a fixed graph, not an expression of `array.query-planning`."""
    import dask.array as da
    from dask.array.core import Array as GraphArray
    from dask.core import flatten
    from dask.task_spec import Task, TaskRef

    is_frame = hasattr(data, "to_dask_array")
    if da.Array is GraphArray or isinstance(data, GraphArray):
        return data.to_dask_array() if is_frame else data
    data = data.optimize()
    graph, keys = dict(data.__dask_graph__()), list(flatten(data.__dask_keys__()))
    if not is_frame:
        return GraphArray(graph, keys[0][0], data.chunks, meta=data._meta)
    # `to_dask_array` does not support query planning.
    name, meta = f"values-{keys[0][0]}", np.asarray(data._meta)
    for index, key in enumerate(keys):
        chunk_key = name, index, *[0] * (meta.ndim - 1)
        graph[chunk_key] = Task(chunk_key, np.asarray, TaskRef(key))
    return GraphArray(graph, name, ((math.nan,) * len(keys), *((size,) for size in meta.shape[1:])), meta=meta)


def convert_to_public_array(array: Any) -> Any:
    """Return an array with a fixed graph as a `dask.array.Array`, which differs under `array.query-planning`."""
    if is_optional_instance(array, "dask.array", "Array"):
        return array
    from dask.array._array_expr._collection import from_graph
    from dask.core import flatten

    return from_graph(dict(array.dask), array._meta, array.chunks, list(flatten(array.__dask_keys__())), "tiledist")


def _compute_chunk_sizes(data: Any) -> Any:
    """Return a Dask array or frame as an array with known chunk sizes."""
    array = convert_to_graph_array(data)
    _validate_zarr_sources(array)
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def _get_materialized_chunks(array: Any) -> list[np.ndarray] | None:
    """Return the chunks if they span all columns and are data in the graph, as after `from_array` or `persist`."""
    from dask.task_spec import DataNode

    layer = array.dask.layers.get(array.name)
    if layer is None or not layer.is_materialized() or not array.size or array.npartitions != array.numblocks[0]:
        return None
    chunks = []
    for index, row_count in enumerate(array.chunks[0]):
        chunk = layer.get((array.name, index, *[0] * (array.ndim - 1)))
        chunk = chunk.value if isinstance(chunk, DataNode) else chunk
        if type(chunk) is not np.ndarray or (chunk.dtype, chunk.shape) != (array.dtype, (row_count, *array.shape[1:])):
            return None
        chunks += [chunk] * bool(row_count)
    return chunks


class DaskRows(ChunkedRows):
    """A Dask array with any chunking. Reading a slice computes its chunks on the calling thread."""

    is_lazy = True

    def __init__(self, name: str, data: Any) -> None:
        array = _compute_chunk_sizes(guard_mixed_partitions(name, data))
        super().__init__(array.shape if array.ndim else (), array.dtype, array.chunks[0] if array.ndim else [])
        self.name, self.array, self.is_persisted = name, array, False
        """Whether the chunks are persisted on a cluster, so that only its scheduler can access them."""
        self.collection = data
        """The caller's Dask array or frame."""
        self.columns: list[int] | None = None
        """The columns of `collection` that `array` has, or None for all."""
        self.memory_chunks = _get_materialized_chunks(array) if array.ndim else None
        if self.memory_chunks is not None:
            self._bounds = np.cumsum([0, *map(len, self.memory_chunks)])
        elif get_active_client() is not None:
            from distributed import futures_of

            self.is_persisted = bool(futures_of(array))

    def _get_slab(self, index: int) -> Array:
        return super()._get_slab(index) if self.memory_chunks is None else self.memory_chunks[index]

    def take(self, columns: Sequence[int] | int, axis: int) -> Any:
        if isinstance(columns, int):
            return super().take(columns, axis)
        rows = DaskRows(self.name, self.array[:, list(columns)])
        rows.collection = self.collection
        rows.columns = [index if self.columns is None else self.columns[index] for index in columns]
        return rows

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"collection": None}  # Tasks need only `array`.

    def decode(self, start: int, stop: int) -> Array:
        return self.validate_chunk(
            self.array[start:stop].compute(scheduler=None if self.is_persisted else "synchronous")
        )

    def gather(self, indices: np.ndarray) -> Array:
        if self.memory_chunks is not None or get_active_client() is None or not len(indices):
            return super().gather(indices)
        return self.validate_chunk(self.array[indices].compute())

    def validate_chunk(self, chunk: Any) -> Array:
        """Return a computed slice of the array as rows of the array's declared dtype."""
        rows = as_rows(self.name, chunk)
        if rows.dtype != self.dtype and not np.can_cast(rows.dtype, self.dtype):
            raise TypeError(f"{self.name} declares dtype {self.dtype}, but computes {rows.dtype}; cast it with astype")
        return rows.astype(self.dtype, copy=False)


class DaskStrings(DaskRows):
    """A Dask column of strings, as a matrix of one column. Its values are validated by the reader of a slice."""

    def __init__(self, name: str, data: Any) -> None:
        array = _compute_chunk_sizes(data)
        super().__init__(name, array.astype(object) if array.dtype != object else array)
        if self.ndim == 1:
            self.shape, self.ndim = (len(self), 1), 2
            self.array = self.array[:, None]
            self.memory_chunks = self.memory_chunks and [piece[:, None] for piece in self.memory_chunks]
        self.row_bytes = 128  # Includes an estimate for the string object.

    def validate_chunk(self, chunk: Any) -> Array:
        return chunk
