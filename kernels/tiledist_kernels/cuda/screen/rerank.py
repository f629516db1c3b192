"""The kernels around the screen: the queries' terms before it, and the exact distances of its candidates after it."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.screen_thresholds import reject_undefined_query
from ...arithmetic import Value, loop, maximum, where
from ...contract import Array, PackedBlock, Pairs
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel
from ..jit.language import Memory, Thread, for_each_in_grid, run_if
from ..reductions.pair_lists import Limits, PairLists
from ..tiles import Tile
from .encoding import RECORD_LENGTH, RowOperations, store_record
from .filtering import is_overflow

_RERANK_THREADS = 64
"""A query has tens of candidates in a round."""


class Selection(NamedTuple):
    """Which measured pairs of two screened blocks are kept, as a kernel argument."""

    query_order: Any
    first_query: Any
    """The global index of the block's first row."""
    base_order: Any
    first_base_row: Any
    limits: Limits
    pairs: Any
    """`Pairs`, where `UPPER` compares positions within one block."""
    is_symmetric: Any
    """Whether the base row's limit admits a pair too."""

    def keep_pair(self, lists: PairLists, index: Value, position: Value, base_position: Value, measure: Any) -> None:
        """In a kernel, append a pair to list `index` if `pairs` includes it and its distance is within its limit."""
        row, base_row = self.query_order[position].astype(np.int64), self.base_order[base_position].astype(np.int64)
        query, neighbor = self.first_query + row, self.first_base_row + base_row
        is_distinct = where(self.pairs == int(Pairs.UPPER), position < base_position, query != neighbor)

        def measure_and_append() -> None:
            limits = [self.limits.get_limit(other) for other in (query, where(self.is_symmetric != 0, neighbor, query))]
            distance = measure(row, base_row)
            run_if(distance <= maximum(*limits), lambda: lists.append(index, neighbor, distance))

        run_if((row >= 0) & (base_row >= 0) & (is_distinct | (self.pairs == int(Pairs.ALL))), measure_and_append)


@functools.cache
def _build_terms_kernel(operations: RowOperations, sizing: Sizing) -> Kernel:
    def compute_query_terms(
        thread: Thread,
        rows: Any,
        order: Memory,
        row_start: Value,
        limits: Limits,
        start: Value,
        count: Value,
        terms: Memory,
    ) -> None:
        def compute(index: Value) -> None:
            row = order[start + index].astype(np.int64)
            limit = limits.get_limit(row_start + maximum(row, 0))
            row_terms = operations.compute_query_terms(rows, start + index, maximum(row, 0), limit)
            store_record(terms, index, reject_undefined_query(row >= 0, row_terms))

        for_each_in_grid(thread, count, compute)

    return Kernel(compute_query_terms, sizing.thread_count, operations.get_cache_key())


def compute_terms(device: Device, block: PackedBlock, positions: range, limits: Limits) -> Array:
    """Return the `QueryTerms` records of a range of positions, under the current limits."""
    encoded, count = block.data, len(positions)
    terms = device.xp.empty((count, RECORD_LENGTH), np.float32)
    kernel = _build_terms_kernel(encoded.operations, device.sizing)
    arguments = encoded.rows, encoded.order, block.row_start, limits, positions.start, count, terms
    device.launch(kernel, ceil_div(count, kernel.thread_count), *arguments)
    return terms


@functools.cache
def _build_rerank_kernel(query_operations: RowOperations, base_operations: RowOperations, sizing: Sizing) -> Kernel:
    def rerank(
        thread: Thread,
        rows: Any,
        selection: Selection,
        start: Value,
        candidates: Memory,
        capacity: Value,
        counts: Memory,
        lists: PairLists,
    ) -> None:
        readers = query_operations.open_reader(thread, rows[0]), base_operations.open_reader(thread, rows[1])
        measure = functools.partial(query_operations.measure_pair, *readers)
        index, first_slot, slot_stride = lists.locate(thread)

        def visit(slot: Value, _: Any) -> None:
            base_position = candidates[index * capacity + slot].astype(np.int64)
            selection.keep_pair(lists, index, start + index, base_position, measure)

        count = counts[index].astype(np.int64)
        loop(first_slot, where(is_overflow(count, capacity), 0, count), slot_stride, visit)

    cache_key = query_operations.get_cache_key(), base_operations.get_cache_key()
    return Kernel(rerank, min(sizing.thread_count, _RERANK_THREADS), cache_key)


def measure_candidates(
    device: Device,
    x: PackedBlock,
    y: PackedBlock,
    selection: Selection,
    start: int,
    candidates: Array,
    counts: Array,
    lists: PairLists,
) -> None:
    """Append to `lists` the selected candidates of the queries from position `start` on, except for overflows."""
    kernel = _build_rerank_kernel(x.data.operations, y.data.operations, device.sizing)
    arguments = (x.data.rows, y.data.rows), selection, start, candidates, candidates.shape[1], counts, lists
    device.launch(kernel, lists.block_count, *arguments)


@functools.cache
def _build_select_kernel(sizing: Sizing) -> Kernel:
    def select_from_tile(
        thread: Thread, tile: Tile, positions: Memory, selection: Selection, start: Value, lists: PairLists
    ) -> None:
        index, first_column, column_stride = lists.locate(thread)
        position, distances = positions[tile.row_start + index], tile.distances + index * lists.capacity

        def visit(column: Value, _: Any) -> None:
            selection.keep_pair(
                lists, index, position, start + tile.column_start + column, lambda *_: distances[column]
            )

        loop(first_column, lists.capacity, column_stride, visit)

    return Kernel(select_from_tile, sizing.thread_count)


def select_from_tile(
    device: Device, tile: Tile, positions: Array, selection: Selection, start: int, lists: PairLists
) -> None:
    """Append to `lists` the selected pairs of a tile: the queries at `positions`, the base from `start` on."""
    device.launch(_build_select_kernel(device.sizing), lists.block_count, tile, positions, selection, start, lists)
