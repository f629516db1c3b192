"""Candidate buffers, through which long neighbor lists are updated in batches.

A pair within a query's limit is only appended to the query's buffer. A full buffer is flushed into the list by a
selection that puts just the last entry in its sorted position: that is the new limit. The list is sorted once, at the
end.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...arithmetic import Traced, if_then, minimum
from ...contract import NeighborLists
from ..jit import types
from ..jit.compiling import callback, kernel, make_array_type, traced
from ..jit.memory import Pointer, call_address
from . import ordering
from .ordering import Entries

MIN_BUFFERED_K = 17
"""For shorter lists, sorted insertion is faster."""

_BUFFERED_COUNT, _LIST_COUNT, _HEADER_WORDS = range(3)
"""Buffer header offsets: the entry counts of the buffer and of its list. The indices follow, then the distances."""
CAPACITY, _STRIDE, _ADDRESS, _FLUSH_FUNCTION, _SORT_FUNCTION, _SCRATCH = range(6)
"""Descriptor offsets: a buffer's capacity in entries, the stride in words, the first buffer, and two functions."""

_NO_BUFFERS = np.zeros(_SCRATCH, np.int64)


def allocate_buffers(neighbor_lists: NeighborLists, row_count: int, memory_budget: int) -> np.ndarray | None:
    """Return a matrix with one buffer per query, or None if the lists are short. See `contract.Backend`."""
    (query_count, k), entry_bytes = neighbor_lists.indices.shape, neighbor_lists.distances.itemsize + 8
    if k < MIN_BUFFERED_K:
        return None
    capacity = min(max(memory_budget // (max(query_count, 1) * entry_bytes), k // 8, 8), 2 * k, row_count)
    buffers = np.empty((query_count, _HEADER_WORDS + -(-capacity // 2) * entry_bytes // 4), np.int64)
    buffers[:, :_HEADER_WORDS] = 0
    return buffers


def make_buffer_descriptor(neighbor_lists: NeighborLists, buffers: np.ndarray | None) -> np.ndarray:
    """Return the descriptor from which traced code makes a `CandidateBuffer`. It is valid for one call on one thread.

    If `buffers` has a single row, all queries use it, one after the other.
    """
    if buffers is None:
        return _NO_BUFFERS
    stored_dtype, buffer_words = neighbor_lists.distances.dtype, buffers.shape[1]
    capacity = (buffer_words - _HEADER_WORDS) * 8 // (stored_dtype.itemsize + 8)
    max_entries = neighbor_lists.indices.shape[1] + capacity
    descriptor = np.empty(_SCRATCH + 2 * max_entries + ordering.count_scratch_words(max_entries), np.int64)
    descriptor[:_SCRATCH] = (
        capacity,
        buffer_words * (len(buffers) > 1),
        buffers.ctypes.data,
        _build_flush_kernel(stored_dtype).address,
        ordering.build_partial_sort_kernel(stored_dtype).address,
    )
    return descriptor


class CandidateBuffer:
    """Traced view of the buffer and the neighbor list of one query."""

    def __init__(self, descriptor: Pointer, lists: Entries, k: Traced, query: Traced) -> None:
        self.descriptor = descriptor
        self.lists = lists
        self.k = k
        self.query = query
        self.capacity = descriptor[CAPACITY]
        self.header = Pointer(descriptor[_ADDRESS], np.int64) + query * descriptor[_STRIDE]
        indices = self.header + _HEADER_WORDS
        self.entries = Entries((indices + self.capacity).view(lists.distances.dtype), indices)

    def add(self, distance: Traced, index: Traced) -> None:
        """Append a candidate, and flush the buffer if it is then full."""
        count = self.header[_BUFFERED_COUNT]
        self.entries.store(count, distance, index)
        self.header[_BUFFERED_COUNT] = count + 1
        with if_then(count + 1 == self.capacity):
            self.flush(self.k - 1)

    def finalize(self) -> None:
        """Flush the buffer, sort the list, and reset the buffer for another query."""
        self.flush(self.k * 0)
        self.header[_LIST_COUNT] = self.k * 0

    def flush(self, sorted_start: Traced) -> None:
        """Keep the k nearest entries in the list, with those from position `sorted_start` on in sorted order."""
        call_address(self.descriptor[_FLUSH_FUNCTION], self.descriptor, *self.lists, self.k, self.query, sorted_start)


@functools.cache
def _build_flush_kernel(stored_dtype: np.dtype[Any]) -> Any:
    @traced()
    def emit_body(
        descriptor_address: Traced, distances: Traced, indices: Traced, k: Traced, query: Traced, sorted_start: Traced
    ) -> None:
        descriptor = Pointer(descriptor_address, np.int64)
        lists = Entries(Pointer(distances, stored_dtype), Pointer(indices, np.int64))
        buffer, neighbors = CandidateBuffer(descriptor, lists, k, query), lists.advance(query * k)
        buffered_count = buffer.header[_BUFFERED_COUNT]
        list_count = buffer.header[_LIST_COUNT]
        max_entries = k + buffer.capacity
        total, scratch = list_count + buffered_count, descriptor + _SCRATCH
        kept_count = minimum(total, k)
        with if_then(kept_count <= sorted_start):
            buffer.entries.copy(neighbors.advance(list_count), buffered_count)
        with if_then(kept_count > sorted_start):
            merged = Entries(scratch.view(stored_dtype), scratch + max_entries)
            neighbors.copy(merged, list_count)
            buffer.entries.copy(merged.advance(list_count), buffered_count)
            call_address(
                descriptor[_SORT_FUNCTION], *merged, total, sorted_start, kept_count, scratch + 2 * max_entries
            )
            merged.copy(neighbors, kept_count)
        buffer.header[_BUFFERED_COUNT], buffer.header[_LIST_COUNT] = k * 0, kept_count

    @callback(stored_dtype.name)
    def flush(descriptor: int, distances: int, indices: int, k: int, query: int, sorted_start: int) -> int:
        emit_body(descriptor, distances, indices, k, query, sorted_start)
        return 0

    return flush


@functools.cache
def build_finalize_kernel(stored_dtype: np.dtype[Any]) -> Callable[..., None]:
    """Build `finalize(descriptor, distances, indices)`, which flushes every buffer and sorts its list."""

    @traced()
    def emit_body(descriptor: Pointer, distances: Pointer, indices: Pointer, k: Traced, query: Traced) -> None:
        CandidateBuffer(descriptor, Entries(distances, indices), k, query).finalize()

    @kernel(
        types.void(make_array_type(np.int64), make_array_type(stored_dtype, 2), make_array_type(np.int64, 2)),
        stored_dtype.name,
    )
    def finalize(descriptor: Any, distances: Any, indices: Any) -> None:
        for query in range(indices.shape[0]):
            emit_body(descriptor, distances, indices, indices.shape[1], query)

    return finalize
