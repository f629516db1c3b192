"""The screen kernel for Hopper: one thread feeds a ring of stages by bulk copies, and warpgroups multiply them.

A warpgroup waits for each of its own products. The others keep the tensor cores busy while it filters.
"""

import functools
from typing import Any

import numpy as np

from ...arithmetic import Value, loop, where
from ..device import Sizing
from ..jit.kernel import Kernel
from ..jit.language import WARP_SIZE, Memory, Thread, for_each_in_block, run_if, run_while
from ..tensor_cores import CHUNK_WORDS, WARP_ROWS, WARPGROUP_ROWS
from .filtering import FAILED_COUNT, ScreenArguments, TileFilter

_STAGE_COUNT = 4
"""A power of two. Queries of up to this many chunks stay in shared memory; longer ones are streamed too."""
_FULL, _EMPTY = range(2)
_BARRIER_WORDS = 2
_TIMEOUT_CYCLES = 1 << 32
"""About two seconds. After a timeout the block waits no more, and its queries fall back to direct tiles."""


def _count_stage_words(sizing: Sizing) -> int:
    return _STAGE_COUNT * (sizing.query_block_rows + sizing.group_rows) * CHUNK_WORDS


class _Pipeline:
    """The ring of stages. A *step* is one chunk of one group, counted from the block's first.

    Dynamic shared memory holds the groups' stages, the queries' stages, and each stage's two barriers.
    """

    def __init__(self, thread: Thread, tile: TileFilter, warp_count: int) -> None:
        self.thread, self.tile, self.cores, self._warp_count = thread, tile, thread.tensor_cores, warp_count
        self._group_words = tile.sizing.group_rows * CHUNK_WORDS
        self._query_words = tile.sizing.query_block_rows * CHUNK_WORDS
        self._groups = thread.get_dynamic_shared(np.int32)
        self._queries = self._groups + _STAGE_COUNT * self._group_words
        self._barriers = self._groups + _count_stage_words(tile.sizing)
        warpgroup_queries = self._queries + (tile.warp >> 2) * (WARPGROUP_ROWS * CHUNK_WORDS)
        self._query_descriptor, self._group_descriptor = map(
            self.cores.make_matrix_descriptor, (warpgroup_queries, self._groups)
        )
        self.failure_count = thread.allocate_shared(1, np.int32)

    def _get_barrier(self, step: Value, state: int) -> Memory:
        return self._barriers + (step & (_STAGE_COUNT - 1)) * _BARRIER_WORDS * 2 + state * _BARRIER_WORDS

    def _get_query_stage(self, step: Value, chunk: Value, chunk_count: Value) -> Value:
        return where(chunk_count <= _STAGE_COUNT, chunk, step & (_STAGE_COUNT - 1))

    def initialize(self) -> None:
        for stage in range(_STAGE_COUNT):
            self.cores.init_barrier(self._get_barrier(stage, _FULL), 1)
            self.cores.init_barrier(self._get_barrier(stage, _EMPTY), self._warp_count)
        self.failure_count[0] = self.thread.make_constant(0, np.int32)

    def _wait(self, step: Value, state: int) -> None:
        """Wait until a step's stage is `_FULL` or `_EMPTY`, or until the timeout."""
        # Every stage starts empty, which a barrier reports as a completed phase of parity 1.
        barrier, parity = self._get_barrier(step, state), (step // _STAGE_COUNT & 1) ^ int(state == _EMPTY)

        def retry() -> None:
            timeout = where(self.failure_count[0] == 0, self.thread.make_constant(_TIMEOUT_CYCLES), 0)
            deadline = self.cores.read_clock() + timeout

            def should_retry(is_complete: Value) -> Value:
                return ~is_complete & (self.cores.read_clock() < deadline)

            def test(_: Value) -> list[Value]:
                return [self.cores.test_barrier(barrier, parity)]

            (is_complete,) = run_while(should_retry, test, self.thread.make_constant(0, np.bool_))
            run_if(~is_complete, lambda: self.failure_count.atomic_add(0))

        run_if(~self.cores.test_barrier(barrier, parity), retry)

    def load(self, step: Value, chunk: Value, group: Value) -> None:
        """Start to fill a step's stage, once the warps have released it."""
        tile, barrier = self.tile, self._get_barrier(step, _FULL)
        needs_queries = (tile.chunk_count > _STAGE_COUNT) | (step < tile.chunk_count)

        def copy_queries() -> None:
            target = self._queries + self._get_query_stage(step, chunk, tile.chunk_count) * self._query_words
            self.cores.copy_bulk(target, tile.get_query_codes(chunk), 4 * self._query_words, barrier)

        def copy() -> None:
            self.cores.arrive(barrier, 4 * (self._group_words + needs_queries.astype(np.int32) * self._query_words))
            target = self._groups + (step & (_STAGE_COUNT - 1)) * self._group_words
            self.cores.copy_bulk(target, tile.get_group_codes(chunk, group), 4 * self._group_words, barrier)
            run_if(needs_queries, copy_queries)

        self._wait(step, _EMPTY)
        run_if(self.failure_count[0] == 0, copy)

    def multiply(
        self, step: Value, chunk: Value, chunk_count: Value, products: list[Value], is_binary: bool
    ) -> list[Value]:
        """Add a step's products to this warpgroup's, and release the stage."""
        queries = self._query_descriptor + self._get_query_stage(step, chunk, chunk_count) * (self._query_words // 4)
        rows = self._group_descriptor + (step & (_STAGE_COUNT - 1)) * (self._group_words // 4)
        self._wait(step, _FULL)
        self.thread.sync_warp()
        products = self.cores.multiply_warpgroup(queries, rows, products, chunk > 0, is_binary)
        run_if(self.tile.lane == 0, lambda: self.cores.arrive(self._get_barrier(step, _EMPTY)))
        return products


@functools.cache
def build_wgmma_kernel(sizing: Sizing, is_binary: bool, is_symmetric: bool) -> Kernel:
    """Return the kernel, which takes `ScreenArguments`."""
    warp_count = sizing.query_block_rows // WARP_ROWS

    def screen_wgmma(thread: Thread, arguments: ScreenArguments) -> None:
        tile = TileFilter(thread, arguments, sizing, warp_count, is_symmetric)
        pipeline, first_row = _Pipeline(thread, tile, warp_count), tile.warp * WARP_ROWS

        def load_group(group: Value, _: Any) -> None:
            first_step = (group - tile.first_group) * tile.chunk_count
            loop(0, tile.chunk_count, 1, lambda chunk, _: pipeline.load(first_step + chunk, chunk, group))

        def consume(chunk_count: Value) -> None:
            def screen_group(group: Value, thresholds: list[list[Value]]) -> None:
                def multiply(chunk: Value, products: list[Value]) -> list[Value]:
                    step = (group - tile.first_group) * chunk_count + chunk
                    return pipeline.multiply(step, chunk, chunk_count, products, is_binary)

                tile.prepare_columns(group, first_row)
                undefined = [thread.tensor_cores.make_undefined()] * (sizing.group_rows // 2)
                tile.filter_slab(loop(0, chunk_count, 1, multiply, undefined), first_row, group, thresholds[0])

            tile.visit_groups([first_row], screen_group)

        def mark_failed(row: Value) -> None:
            arguments.counts.atomic_min(
                tile.first_query.astype(np.int64) + row, thread.make_constant(FAILED_COUNT, np.int32)
            )

        run_if(tile.index == 0, pipeline.initialize)
        thread.sync_threads()
        # With one chunk the loop overhead matters most, so that case is compiled separately.
        run_if((tile.warp < warp_count) & (tile.chunk_count == 1), lambda: consume(thread.make_constant(1, np.int32)))
        run_if((tile.warp < warp_count) & (tile.chunk_count > 1), lambda: consume(tile.chunk_count))
        run_if(tile.index == warp_count * WARP_SIZE, lambda: loop(tile.first_group, tile.end_group, 1, load_group))
        thread.sync_warp()
        thread.sync_threads()
        run_if(pipeline.failure_count[0] != 0, lambda: for_each_in_block(thread, sizing.query_block_rows, mark_failed))

    return Kernel(
        screen_wgmma,
        (warp_count + 1) * WARP_SIZE,
        (sizing.query_block_rows, sizing.group_rows, is_binary, is_symmetric),
        dynamic_shared_bytes=4 * (_count_stage_words(sizing) + _STAGE_COUNT * 2 * _BARRIER_WORDS),
    )
