"""The top-k kernel, which merges candidates into neighbor lists that are sorted by (distance, index)."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...arithmetic import Value, loop, maximum, minimum, where
from ...contract import INVALID_INDEX, NeighborLists
from ..device import Sizing
from ..jit.kernel import Kernel
from ..jit.language import WARP_SIZE, Memory, Thread, find_partition_point, for_each_in_block, run_if, run_while
from .pair_lists import PairLists

_ELEMENTS_PER_THREAD = 4

Entry = tuple[Value, Value]
"""A distance and an index."""


class Candidates(NamedTuple):
    """A C-contiguous matrix of distances with a row for each query, as a kernel argument."""

    distances: Any
    indices: Any
    """A matrix of the same shape, or else the index of the first column if the indices are consecutive."""
    width: Any
    self_index: Any
    """The index that the first query excludes; query i excludes `self_index + i`. Very negative to exclude none."""


def _precedes(a: Entry, b: Entry) -> Value:
    """Return whether entry `a` sorts before `b`. It is false if a distance is NaN."""
    return (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


class _Entries(NamedTuple):
    distances: Memory
    indices: Memory

    def load(self, index: Value) -> Entry:
        return self.distances[index], self.indices[index]

    def store(self, index: Value, entry: Entry) -> None:
        self.distances[index], self.indices[index] = entry

    def count_preceding(self, count: Value, entry: Entry) -> Value:
        """Return how many of the first `count` entries, which are sorted, precede `entry`."""
        return find_partition_point(count, lambda index: _precedes(self.load(index), entry))


def _sort_entries(thread: Thread, entries: _Entries, count: Value) -> None:
    """Sort by a bitonic network whose comparators all have one direction, so `count` need not be a power of two."""

    def run_stage(stride: Value, partner_mask: Value) -> None:
        def compare_exchange(low: Value, high: Value) -> None:
            a, b = entries.load(low), entries.load(high)

            def swap() -> None:
                entries.store(low, b)
                entries.store(high, a)

            run_if(_precedes(b, a), swap)

        def visit(pair: Value) -> None:
            low = pair + (pair & -stride)
            run_if(low ^ partner_mask < count, lambda: compare_exchange(low, low ^ partner_mask))

        for_each_in_block(thread, (count + minimum(stride, count)) >> 1, visit)
        thread.sync_threads()

    def merge_runs(length: Value) -> tuple[Value]:
        def merge_step(stride: Value) -> tuple[Value]:
            run_stage(stride, where(stride == length, 2 * stride - 1, stride))
            return (stride >> 1,)

        run_while(lambda stride: stride > 0, merge_step, length)
        return (2 * length,)

    run_while(lambda length: length < count, merge_runs, thread.make_constant(1))


def _merge_entries(
    thread: Thread, new_entries: _Entries, count: Value, target_indices: Memory, neighbors: _Entries, k: Value
) -> None:
    """Merge `count` sorted entries into a sorted list of length k, in place. Entries beyond k are dropped."""
    for_each_in_block(
        thread,
        count,
        lambda i: target_indices.__setitem__(
            i, (i + neighbors.count_preceding(k, new_entries.load(i))).astype(np.int32)
        ),
    )
    thread.sync_threads()
    unmoved_count = target_indices[0].astype(np.int64)

    def shift_entries(end: Value) -> tuple[Value]:
        # Entries only move toward the end, so the last go first, and each batch is read before any of it is written.
        source_index = end - 1 - thread.index
        entry = neighbors.load(maximum(source_index, unmoved_count))
        target_index = source_index + new_entries.count_preceding(count, entry)
        thread.sync_threads()
        run_if((source_index >= unmoved_count) & (target_index < k), lambda: neighbors.store(target_index, entry))
        return (end - thread.thread_count,)

    def insert_entry(i: Value) -> None:
        target_index = target_indices[i].astype(np.int64)
        run_if(target_index < k, lambda: neighbors.store(target_index, new_entries.load(i)))

    run_while(lambda end: end > unmoved_count, shift_entries, k)
    for_each_in_block(thread, count, insert_entry)


def get_batch_size(sizing: Sizing) -> int:
    """Return the number of candidates that a block scans between two barriers."""
    return _ELEMENTS_PER_THREAD * _get_thread_count(sizing)


def _get_thread_count(sizing: Sizing) -> int:
    return min(sizing.thread_count, 128)


def _merge_candidates(
    thread: Thread, neighbors: _Entries, k: Value, start: Value, end: Value, get_candidate: Callable[[Value], Entry]
) -> None:
    """Merge `get_candidate(column)` for the columns from `start` to `end` into the block's neighbor list.

    `INVALID_INDEX` is skipped. Candidates that precede the list's last entry are buffered in shared memory, and are
    sorted and merged a batch at a time.
    """
    batch_size = _ELEMENTS_PER_THREAD * thread.thread_count
    buffer = _Entries(
        thread.allocate_shared(2 * batch_size, neighbors.distances.dtype),
        thread.allocate_shared(2 * batch_size, np.int64),
    )
    target_indices, counter = thread.allocate_shared(2 * batch_size, np.int32), thread.allocate_shared(1, np.int32)
    # A small batch tightens the limit sooner; a large one is cheaper.
    flush_threshold = minimum(maximum(k, batch_size // 8), batch_size)

    def clear_buffer() -> None:
        run_if(thread.index == 0, lambda: counter.__setitem__(0, 0))
        thread.sync_threads()

    def flush_buffer(count: Value) -> None:
        _sort_entries(thread, buffer, count)
        _merge_entries(thread, buffer, minimum(count, k), target_indices, neighbors, k)
        clear_buffer()

    def make_append(entry: Entry) -> Callable[[], None]:
        return lambda: buffer.store(counter.atomic_add(0), entry)

    def scan_batch(batch_start: Value, _: Any) -> None:
        columns = [batch_start + thread.index + step * thread.thread_count for step in range(_ELEMENTS_PER_THREAD)]
        # All loads are issued before the first branch, so that their latencies overlap.
        last, entries = neighbors.load(k - 1), [get_candidate(minimum(column, end - 1)) for column in columns]
        for column, entry in zip(columns, entries, strict=True):
            run_if((column < end) & (entry[1] != INVALID_INDEX) & _precedes(entry, last), make_append(entry))
        thread.sync_threads()
        count = counter[0].astype(np.int64)
        thread.sync_threads()  # Every thread must read the same count before the next round adds to it.
        run_if(
            (count >= flush_threshold) | ((count > 0) & (batch_start + batch_size >= end)), lambda: flush_buffer(count)
        )

    clear_buffer()
    loop(start, end, batch_size, scan_batch)


@functools.cache
def build_top_k_kernel(sizing: Sizing, has_indices: bool) -> Kernel:
    """Return the kernel with a block for each list. A query has `split_count` lists of `split_length` candidates."""

    def select_top_k(
        thread: Thread, candidates: Candidates, split_count: Value, split_length: Value, best: NeighborLists, k: Value
    ) -> None:
        query, start = thread.block_index // split_count, thread.block_index % split_count * split_length
        row_offset = query * candidates.width

        def get_candidate(column: Value) -> Entry:
            index = candidates.indices[row_offset + column] if has_indices else candidates.indices + column
            return candidates.distances[row_offset + column], where(
                index == candidates.self_index + query, INVALID_INDEX, index
            )

        neighbors = _Entries(best.distances + thread.block_index * k, best.indices + thread.block_index * k)
        _merge_candidates(thread, neighbors, k, start, minimum(start + split_length, candidates.width), get_candidate)

    return Kernel(select_top_k, _get_thread_count(sizing), (has_indices,), resident_blocks=8)


@functools.cache
def build_list_top_k_kernel(sizing: Sizing, is_single_warp: bool) -> Kernel:
    """Return the kernel that merges each of some `PairLists` into its query's neighbor list, a block to each."""

    def select_from_lists(thread: Thread, lists: PairLists, best: NeighborLists, k: Value) -> None:
        entries = _Entries(lists.distances, lists.indices)
        list_offset, start = lists.get_query(thread.block_index) * k, lists.starts[thread.block_index]
        end = start + lists.lengths[thread.block_index].astype(np.int64)
        _merge_candidates(
            thread, _Entries(best.distances + list_offset, best.indices + list_offset), k, start, end, entries.load
        )

    thread_count = min(_get_thread_count(sizing), WARP_SIZE) if is_single_warp else _get_thread_count(sizing)
    return Kernel(select_from_lists, thread_count, resident_blocks=8)
