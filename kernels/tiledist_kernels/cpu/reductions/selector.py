"""`contract.Selector` for the CPU."""

from collections.abc import Callable
from functools import partial

from ...contract import NeighborLists, PackedBlock, PairFilter, Pairs
from . import searches, sinks
from .candidate_buffers import allocate_buffers, build_finalize_kernel, make_buffer_descriptor

_MAX_BUFFER_BYTES = 1 << 25
_TASK_ENTRIES = 1 << 16
"""This many list entries are sorted in one task."""


class CpuSelector:
    """Short lists are kept sorted. Long ones take their candidates in batches, from a buffer for each list."""

    def __init__(
        self, lists: NeighborLists, row_count: int, memory: int | None, copy_count: int, pair_filter: PairFilter | None
    ) -> None:
        self._filter = pair_filter
        buffer_bytes = _MAX_BUFFER_BYTES if memory is None else min(_MAX_BUFFER_BYTES, memory // 6)
        self._lists, self._buffers = lists, allocate_buffers(lists, row_count, buffer_bytes // copy_count)

    def offer_pairs(self, x: PackedBlock, y: PackedBlock, pairs: Pairs) -> None:
        sink_class, sink_state = sinks.make_nearest_sink(self._lists, self._buffers, self._filter)
        searches.search_blocks(sink_class, x, y, pairs, sink_state)

    def list_final_tasks(self) -> list[Callable[[], None]]:
        if (buffers := self._buffers) is None:
            return []
        query_count, k = self._lists.indices.shape
        step = max(_TASK_ENTRIES // k, 1)

        def flush_buffers(queries: slice) -> None:
            lists = NeighborLists(*(entries[queries] for entries in self._lists))
            build_finalize_kernel(lists.distances.dtype)(make_buffer_descriptor(lists, buffers[queries]), *lists)

        return [partial(flush_buffers, slice(start, start + step)) for start in range(0, query_count, step)]
