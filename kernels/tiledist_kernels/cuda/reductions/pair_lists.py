"""The input that a screen gives the reductions instead of tiles: a list of measured pairs for each query."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ...arithmetic import Value, loop
from ...contract import Array, PackedBlock
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel
from ..jit.language import Memory, Thread, run_if


class Limits(NamedTuple):
    """The maximum distance for the row with global index i is `distances[i * stride]`."""

    distances: Any
    stride: Any
    """The length of the neighbor lists, or 0 for a radius."""

    def get_limit(self, row: Value) -> Value:
        """In a kernel, return a row's limit."""
        return self.distances[row * self.stride]


class PairLists(NamedTuple):
    """List i has the `lengths[i]` entries from `starts[i]` on, in any order, and belongs to `first_query + rows[i]`."""

    distances: Any
    indices: Any
    """The global indices of the neighbors."""
    starts: Any
    lengths: Any
    rows: Any
    """int32. An empty list may have -1."""
    first_query: Any
    capacity: Any
    """The maximum length of a list."""
    blocks_per_list: Any

    @classmethod
    def allocate(cls, device: Device, dtype: np.dtype[Any], rows: Array, first_query: int, capacity: int) -> Self:
        """Return empty lists of equal capacity."""
        xp, sizing, size = device.xp, device.sizing, len(rows) * capacity
        starts, lengths = xp.arange(0, size, capacity, dtype=np.int64), xp.zeros(len(rows), np.int32)
        blocks_per_list = min(
            ceil_div(sizing.saturation_block_count, len(rows)), ceil_div(capacity, sizing.thread_count)
        )
        entries = xp.empty(size, dtype), xp.empty(size, np.int64)
        return cls(*entries, starts, lengths, rows, first_query, capacity, blocks_per_list)

    @property
    def block_count(self) -> int:
        """The grid size of a kernel that calls `locate` or `visit_pairs`."""
        return len(self.rows) * self.blocks_per_list

    def locate(self, thread: Thread) -> tuple[Value, Value, Value]:
        """In a kernel, return the thread's list, its first slot there, and the stride to its next."""
        first_slot = thread.block_index % self.blocks_per_list * thread.thread_count + thread.index
        return thread.block_index // self.blocks_per_list, first_slot, self.blocks_per_list * thread.thread_count

    def get_query(self, index: Value) -> Value:
        """In a kernel, return the global index of a list's query."""
        return self.first_query + self.rows[index].astype(np.int64)

    def append(self, index: Value, neighbor: Value, distance: Value) -> None:
        """In a kernel, append a pair to a list that is not full."""
        entry = self.starts[index] + self.lengths.atomic_add(index)
        self.distances[entry], self.indices[entry] = distance, neighbor

    def visit_pairs(self, thread: Thread, action: Callable[[Value, Value, Value], object]) -> None:
        """In a kernel, run `action(query, neighbor, distance)` for all pairs, distributed over the threads."""
        index, first_slot, slot_stride = self.locate(thread)

        def visit(slot: Value, _: Any) -> None:
            entry = self.starts[index] + slot
            action(self.get_query(index), self.indices[entry], self.distances[entry])

        loop(first_slot, self.lengths[index].astype(np.int64), slot_stride, visit)


@functools.cache
def _build_transpose_kernel(sizing: Sizing) -> Kernel:
    """Return the kernel for both passes of a counting sort by neighbor: the first counts, and the second scatters."""

    def transpose_lists(
        thread: Thread, lists: PairLists, limits: Limits, transposed: PairLists, counts: Memory, is_scatter: Value
    ) -> None:
        def visit(query: Value, neighbor: Value, distance: Value) -> None:
            index, is_admitted = neighbor - transposed.first_query, distance <= limits.get_limit(neighbor)
            run_if(is_admitted & (is_scatter == 0), lambda: counts.atomic_add(index))
            run_if(is_admitted & (is_scatter != 0), lambda: transposed.append(index, query, distance))

        lists.visit_pairs(thread, visit)

    return Kernel(transpose_lists, min(sizing.thread_count, 64))


def transpose_lists(device: Device, lists: PairLists, base: PackedBlock, limits: Limits) -> PairLists:
    """Return a list for each row of `base`, of the pairs in which it is the neighbor and that its limit admits."""
    xp, kernel = device.xp, _build_transpose_kernel(device.sizing)
    counts, rows = xp.zeros(base.size + 1, np.int64), xp.arange(base.size, dtype=np.int32)
    entries = xp.empty_like(lists.distances), xp.empty_like(lists.indices)
    transposed = PairLists(*entries, counts, xp.zeros(base.size, np.int32), rows, base.row_start, len(lists.rows), 1)
    device.launch(kernel, lists.block_count, lists, limits, transposed, counts[1:], False)
    transposed = transposed._replace(starts=xp.cumsum(counts))
    device.launch(kernel, lists.block_count, lists, limits, transposed, counts[1:], True)
    return transposed
