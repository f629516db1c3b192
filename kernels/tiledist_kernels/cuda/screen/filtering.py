"""The part of the screen kernel that `wgmma` and `mma` share: from products in registers to candidate lists.

A block takes `Sizing.query_block_rows` queries against a range of groups. A *slab* is the 16 queries whose products
with one group a warp holds. Passing pairs first go to the warp's queue in shared memory, so that the latency of the
global atomics is paid once for 32 entries.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.screen_thresholds import GroupTerms, QueryTerms, compute_threshold
from ...arithmetic import Value, count_bits, loop, maximum, minimum, where
from ..device import Sizing
from ..jit.language import WARP_SIZE, Memory, Thread, run_if, run_while, store_if
from ..tensor_cores import CHUNK_WORDS
from .encoding import load_record

FAILED_COUNT = -(1 << 30)
"""The candidate count of a query whose block timed out. As an unsigned number it is an overflow."""
_MASK_BITS = 16
"""A queue entry holds a mask of this many accumulators of one row, and the row above it."""


class ScreenSide(NamedTuple):
    """The queries or the base of a launch, as a kernel argument."""

    codes: Any
    position_count: Any
    group_terms: Any
    first_position: Any
    query_terms: Any
    """Records from `first_position` on. The base has them only in a symmetric screen."""


class ScreenArguments(NamedTuple):
    """The argument of a screen kernel."""

    queries: ScreenSide
    base: ScreenSide
    chunk_count: Any
    query_block_count: Any
    end_group: Any
    groups_per_split: Any
    """The groups are split into ranges of this length. Each range has a block for each block of queries."""
    is_triangular: Any
    """Whether the sides are one block, and groups before a query's own may be skipped."""
    candidates: Any
    """int32 positions in the base, of shape (queries, `capacity`)."""
    capacity: Any
    counts: Any
    """int32: how many candidates each query has. Only the first `capacity` are stored."""


def is_overflow(count: Value, capacity: Value) -> Value:
    """Return whether a candidate list is incomplete, in a kernel or on the host."""
    return (count < 0) | (count > capacity)


def _compute_column(index: Value) -> Value:
    """Return the column of a row's accumulator `index`, less the lane's own `2 (lane % 4)`."""
    return (index >> 1) * 8 + (index & 1)


class TileFilter:
    """One thread's filtering state. Indices are int32, which saves registers."""

    def __init__(
        self, thread: Thread, arguments: ScreenArguments, sizing: Sizing, warp_count: int, is_symmetric: bool
    ) -> None:
        self.thread, self.arguments, self.sizing, self._is_symmetric = thread, arguments, sizing, is_symmetric
        self.index = thread.index.astype(np.int32)
        # The shuffle tells ptxas that the value is uniform in the warp.
        self.lane, self.warp = self.index & (WARP_SIZE - 1), thread.shuffle(self.index >> 5, thread.make_constant(0))
        # Blocks that run together read the same groups, and so share them in L2.
        block, query_block_count = thread.block_index.astype(np.int32), arguments.query_block_count.astype(np.int32)
        split, self.first_query = block // query_block_count, block % query_block_count * sizing.query_block_rows
        self.first_position = arguments.queries.first_position.astype(np.int32) + self.first_query
        groups_per_split = arguments.groups_per_split.astype(np.int32)
        start = (arguments.base.first_position // sizing.group_rows).astype(np.int32) + split * groups_per_split
        self.end_group = minimum(start + groups_per_split, arguments.end_group.astype(np.int32))
        own_group = self.first_position // sizing.group_rows
        # The lower bound lets the compiler omit a path that skips the loop over chunks.
        self.chunk_count = maximum(arguments.chunk_count.astype(np.int32), 1)
        self.first_group = where(arguments.is_triangular != 0, maximum(start, own_group), start)

        self._segment_length = min(_MASK_BITS, sizing.group_rows // 4)
        # The queue is flushed from `WARP_SIZE` entries on, and a slab adds at most one for each lane and segment.
        queue_length = WARP_SIZE * (1 + sizing.group_rows // 2 // self._segment_length)
        self._masks, self._origins = (
            thread.allocate_shared(warp_count * queue_length, np.int32) + self.warp * queue_length for _ in range(2)
        )
        self._queue_count = thread.allocate_shared(warp_count, np.int32) + self.warp
        store_if((self.lane == 0) & (self.warp < warp_count), self._queue_count, 0, thread.make_constant(0, np.int32))
        if is_symmetric:
            thresholds = thread.allocate_shared(warp_count * sizing.group_rows, np.int32)
            self._column_thresholds = thresholds + self.warp * sizing.group_rows

    def get_query_codes(self, chunk: Value) -> Memory:
        """Return one chunk of the block's queries."""
        return self._get_codes(self.arguments.queries, chunk, self.first_position)

    def get_group_codes(self, chunk: Value, group: Value) -> Memory:
        """Return one chunk of a group."""
        return self._get_codes(self.arguments.base, chunk, group * self.sizing.group_rows)

    def _get_codes(self, side: ScreenSide, chunk: Value, position: Value) -> Memory:
        return side.codes + (chunk.astype(np.int64) * side.position_count + position.astype(np.int64)) * CHUNK_WORDS

    def visit_groups(
        self, first_rows: Sequence[Value], screen_group: Callable[[Value, list[list[Value]]], None]
    ) -> None:
        """Call `screen_group(group, thresholds)` for each of the block's groups, and then empty the queue.

        `thresholds` are those of this lane's two rows in each slab, which start at `first_rows` of the block.
        """
        thread, arguments, row_lane = self.thread, self.arguments, self.lane >> 2

        def visit_run(first_group: Value, _: Any) -> None:
            # The four lanes that share their rows each compute the thresholds for one of four groups.
            end_group = minimum(first_group + 4, self.end_group)
            terms = load_record(
                arguments.base.group_terms, minimum(first_group + (self.lane & 3), end_group - 1), GroupTerms
            )

            def compute(row: Value) -> Value:
                # The shift gives 0. It keeps the address from being hoisted out of the loop, where it would spill.
                index = self.first_query + row + row_lane + (first_group >> 30)
                query = load_record(arguments.queries.query_terms, index, QueryTerms)
                return compute_threshold(query, terms)

            def visit(group: Value, _: Any) -> None:
                lane = row_lane * 4 + (group - first_group)
                screen_group(group, [[thread.shuffle(threshold, lane) for threshold in slab] for slab in thresholds])

            thresholds = [[compute(first_row), compute(first_row + 8)] for first_row in first_rows]
            loop(first_group, end_group, 1, visit)

        loop(self.first_group, self.end_group, 4, visit_run)
        self._flush_queue(1)

    def prepare_columns(self, group: Value, first_row: Value) -> None:
        """In a symmetric screen, compute the thresholds of a group's rows for the slab at `first_row`."""
        if not self._is_symmetric:
            return
        queries, base, group_rows = self.arguments.queries, self.arguments.base, self.sizing.group_rows
        query_group = load_record(queries.group_terms, (self.first_position + first_row) // group_rows, GroupTerms)
        first_record = group * group_rows - base.first_position.astype(np.int32)

        def compute(column: Value, _: Any) -> None:
            # Each lane's columns among 16 become one vector.
            slot = (column & -15) | (column & 6) << 1 | (column & 8) >> 2
            terms = load_record(base.query_terms, first_record + column, QueryTerms)
            self._column_thresholds[slot] = compute_threshold(terms, query_group)

        self.thread.sync_warp()
        loop(self.lane, self.thread.make_constant(group_rows, np.int32), WARP_SIZE, compute)
        self.thread.sync_warp()

    def filter_slab(
        self, products: Sequence[Value], first_row: Value, group: Value, thresholds: Sequence[Value]
    ) -> None:
        """Queue the pairs of a slab that reach their row's threshold, or in a symmetric screen their column's."""
        segments: list[tuple[Any, ...]] = []
        for first in range(0, len(products) // 2, self._segment_length):
            indices = range(first, first + self._segment_length)
            rows = [[products[index // 2 * 4 + 2 * half + index % 2] for index in indices] for half in range(2)]
            column_passes = self._is_symmetric and self._test_columns(rows, first)
            for half, (values, threshold) in enumerate(zip(rows, thresholds, strict=True)):
                passes = (functools.reduce(maximum, values) >= threshold) | column_passes
                segments.append((passes, values, threshold, first, half))

        def enqueue(values: list[Value], threshold: Value, first: int, half: int) -> None:
            limits = [threshold] * len(values)
            if self._is_symmetric:
                limits = [minimum(column, threshold) for column in self._load_column_thresholds(first)]
            mask = (first_row + (self.lane >> 2) + 8 * half) << _MASK_BITS
            for bit, (value, limit) in enumerate(zip(values, limits, strict=True)):
                mask = where(value >= limit, mask | 1 << bit, mask)
            origin = group * self.sizing.group_rows + (self.lane & 3) * 2 + _compute_column(first)
            slot = self._queue_count.atomic_add(0).astype(np.int32)
            self._masks[slot], self._origins[slot] = mask, origin

        def enqueue_all() -> None:
            self.thread.sync_warp()
            for passes, *segment in segments:
                run_if(passes, functools.partial(enqueue, *segment))
            self._flush_queue(WARP_SIZE)

        run_if(self.thread.vote_any(functools.reduce(operator.or_, [segment[0] for segment in segments])), enqueue_all)

    def _load_column_thresholds(self, first: int) -> list[Value]:
        starts = range(first * 4, (first + self._segment_length) * 4, 16)
        lane_vectors = self._column_thresholds + (self.lane & 3) * 4
        return [threshold for start in starts for threshold in lane_vectors.load_vector(start)]

    def _test_columns(self, rows: list[list[Value]], first: int) -> Value:
        """Return whether a product of either row reaches its column's threshold. One row's mask may then be empty."""
        columns = zip(*rows, self._load_column_thresholds(first), strict=True)
        return (
            functools.reduce(maximum, [maximum(upper, lower) - threshold for upper, lower, threshold in columns]) >= 0
        )

    def _flush_queue(self, min_entry_count: int) -> None:
        """Move the warp's queue to the candidate lists, if it has at least `min_entry_count` entries."""
        thread, arguments = self.thread, self.arguments

        def flush_entry(entry: Value, _: Any) -> None:
            query = (self.first_query + (self._masks[entry] >> _MASK_BITS)).astype(np.int64)
            mask, origin = self._masks[entry] & ((1 << _MASK_BITS) - 1), self._origins[entry]

            def can_store(mask: Value, slot: Value) -> Value:
                return (mask != 0) & ~is_overflow(slot, arguments.capacity - 1)

            def store_lowest(mask: Value, slot: Value) -> tuple[Value, Value]:
                position = origin + _compute_column(count_bits((mask & -mask) - 1))
                arguments.candidates[query * arguments.capacity + slot] = position
                return mask & (mask - 1), slot + 1

            run_while(can_store, store_lowest, mask, arguments.counts.atomic_add(query, count_bits(mask)))

        def flush() -> None:
            loop(self.lane, entry_count, WARP_SIZE, flush_entry)
            thread.sync_warp()
            store_if(self.lane == 0, self._queue_count, 0, thread.make_constant(0, np.int32))

        thread.sync_warp()
        entry_count = self._queue_count[0]
        run_if(entry_count >= min_entry_count, flush)
