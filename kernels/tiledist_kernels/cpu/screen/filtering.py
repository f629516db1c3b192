"""The screen's candidate filter (see `blocks`): multiply codes, list the pairs that pass the bound, and rerank them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...algorithms import screen_bound
from ...arithmetic import Traced, Value, if_else, if_then, loop, loop_while, maximum, minimum, where
from ...contract import Variant
from ..blocks import TILE_COLUMNS, TILE_FUNCTION, TILE_ROWS, Workspace
from ..dense.panels import count_block_words, get_cache_key
from ..jit.compiling import callback, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, call_address, for_each_bit
from .byte_products import PRODUCT, keep_in_register
from .quantization import (
    ELEMENT_BYTES,
    GATHER_FUNCTION,
    PAIRED_FUNCTION,
    PANEL_WIDTH,
    RERANK_FUNCTION,
    SCALE,
    SEGMENT_WORDS,
    EncodedBlock,
)

_CANDIDATE_COUNT, _TILES_TO_SKIP, _BACKOFF, _GATHERED_STOP = range(4)
"""Offsets in `Workspace.filter_state`: the candidate count; the remaining tiles to compute unscreened; twice the number
to skip after the next failure; and the stop of the column range that is already gathered into panels.
"""

_MAX_UNROLLED_WORDS = 16
_MAX_SKIPPED_TILES = 15
_LIMIT_WORDS = (TILE_ROWS + TILE_COLUMNS) // 2
_RERANK_COST, _RERANK_OVERHEAD_BYTES = 8, 2048
"""Reranking a candidate costs `_RERANK_COST` pairs of a full tile, plus one pair of rows of this many bytes."""


def count_scratch_words(feature_count: int, variant: Variant) -> int:
    """Return the workspace words for a tile's limits as scores, and for its rows and columns gathered into panels."""
    return (
        _LIMIT_WORDS
        + count_block_words(TILE_ROWS, feature_count, variant)
        + 2 * count_block_words(TILE_COLUMNS, feature_count, variant)
    )


def multiply_codes(
    queries: Sequence[Pointer], base: Pointer, word_count: Traced | int, on_word: Callable[[Value], None] | None = None
) -> list[Value]:
    """Return the products of each query's codes with those of a panel. `on_word` adds work to every fourth step.

    Segments whose length is known are unrolled: setting up a loop would cost a third of a segment's products.
    """

    def multiply_segment(start: Value, length: Value) -> list[Value]:
        segment_offset = (start + (start >> (SEGMENT_WORDS.bit_length() - 1))) * PANEL_WIDTH
        segments, base_segment = [query + segment_offset for query in queries], base + start * PANEL_WIDTH

        def broadcast_queries(offset: Value) -> list[Traced]:
            return [segment[offset * PANEL_WIDTH].broadcast(PANEL_WIDTH) for segment in segments]

        def step(word: Value, totals: list[Value]) -> list[Value]:
            if on_word is not None and (not isinstance(word, int) or word % 4 == 0):
                on_word(start + word)
            codes, words = (base_segment + word * PANEL_WIDTH).load(PANEL_WIDTH), broadcast_queries(word + 1)
            return [PRODUCT.add(total, codes, query_codes) for total, query_codes in zip(totals, words, strict=True)]

        if not isinstance(length, int) or length > _MAX_UNROLLED_WORDS:
            return loop(zero, zero + length, 1, step, broadcast_queries(0))
        totals: list[Value] = broadcast_queries(0)
        for word in range(length):
            totals = [keep_in_register(total) for total in step(word, totals)]
        return totals

    def add_segment(start: Value, totals: list[Value], length: Value = SEGMENT_WORDS) -> list[Value]:
        return [
            total + PRODUCT.widen(part) for total, part in zip(totals, multiply_segment(start, length), strict=True)
        ]

    zero = base.like.constant(0, np.int64)
    if PRODUCT.segment_words is None:
        return multiply_segment(0, word_count)
    full_stop, remainder = word_count & -SEGMENT_WORDS, word_count & (SEGMENT_WORDS - 1)
    totals = loop(
        zero, zero + full_stop, SEGMENT_WORDS, add_segment, [zero.constant(0, "i4", PANEL_WIDTH)] * len(queries)
    )
    if isinstance(remainder, int):
        return add_segment(full_stop, totals, remainder) if remainder else totals
    return loop(full_stop, word_count, SEGMENT_WORDS, functools.partial(add_segment, length=remainder), totals)


class TileFilter:
    """Traced code that filters one tile."""

    scratch_offset = 0
    """The words at the start of `Workspace.scratch` that a subclass uses."""

    def __init__(self, variant: Variant, is_mutual: bool, x: Traced, y: Traced, *bounds: Traced) -> None:
        self.variant, self.is_mutual = variant, is_mutual
        self.x, self.y = EncodedBlock(Pointer(x, np.int64)), EncodedBlock(Pointer(y, np.int64))
        self.row_start, self.row_stop, self.column_start, self.column_stop, workspace = bounds
        self.workspace = Workspace(Pointer(workspace, np.int64), variant.stored, self.x.size, self.y.size)
        self.x_scores = (self.workspace.scratch + self.scratch_offset).view(np.float32)
        self.y_scores = self.x_scores + TILE_ROWS
        self.x_rows = self.workspace.scratch + (self.scratch_offset + _LIMIT_WORDS)
        self.y_rows = self.x_rows + count_block_words(TILE_ROWS, self.x.feature_count, variant)
        self.y_tile = self.y_rows + count_block_words(TILE_COLUMNS, self.x.feature_count, variant)
        # Until the rerank, the workspace's tile holds the pending queries, which pass the first test with some row of
        # a panel: for each, its index in the 32 bits above the mask of those rows, and its products.
        self.pending_masks = self.workspace.tile.view(np.int64)
        self.pending_products = (self.pending_masks + TILE_ROWS).view(np.int32)

    def filter_candidates(self) -> Traced:
        filter_state = self.workspace.filter_state
        tiles_to_skip, backoff = filter_state[_TILES_TO_SKIP], filter_state[_BACKOFF]
        should_screen = (tiles_to_skip == 0) & (
            (self.column_start > 0) | (self.workspace.x_limits[self.row_start] < np.inf)
        )
        is_reranked = if_else(
            should_screen,
            lambda: if_else(self._list_candidates(), self._rerank_candidates, lambda: ~should_screen),
            lambda: should_screen,
        )
        # Exponential backoff makes the cost of a screen that discards too few pairs negligible.
        filter_state[_TILES_TO_SKIP] = where(should_screen & ~is_reranked, backoff >> 1, maximum(tiles_to_skip - 1, 0))
        filter_state[_BACKOFF] = where(
            should_screen, where(is_reranked, 0, minimum(2 * backoff + 1, 2 * _MAX_SKIPPED_TILES)), backoff
        )
        with if_then(~is_reranked):
            self._compute_full_tile()
        return where(is_reranked, filter_state[_CANDIDATE_COUNT], -1)

    def _convert_limits(self, limits: Pointer, start: Traced, stop: Traced, scores: Pointer) -> None:
        scale = self.x.header.view(np.float64)[SCALE]

        def convert_group(row: Traced, _: Any) -> None:
            scores[row - start] = screen_bound.compute_score_limit(self.variant, (limits + row).load(8), scale)

        loop(start, stop, 8, convert_group)

    def convert_limits(self) -> None:
        """Convert the limits of the tile's rows, and in a mutual search those of its columns, to scores."""
        self._convert_limits(self.workspace.x_limits, self.row_start, self.row_stop, self.x_scores)
        if self.is_mutual:
            self._convert_limits(self.workspace.y_limits, self.column_start, self.column_stop, self.y_scores)

    def _list_candidates(self) -> Traced:
        """List the pairs that pass the bound, and return whether reranking them is faster than a full tile."""
        workspace, row_count = self.workspace, self.row_stop - self.row_start
        self.convert_limits()
        workspace.filter_state[_CANDIDATE_COUNT] = row_count * 0
        # `_make_prefetcher` reads candidate 0 even if there is none.
        workspace.rows[0], workspace.columns[0] = self.row_start.astype(np.int32), self.column_start.astype(np.int32)
        # For a full tile, gathering the columns costs as much as a few more rows.
        pair_count = (row_count + 4) * (self.column_stop - self.column_start)
        row_bytes = self.x.feature_count * self.variant.work.itemsize
        max_candidates = (
            pair_count.astype(np.float32) / (_RERANK_OVERHEAD_BYTES / row_bytes.astype(np.float32) + _RERANK_COST)
        ).astype("i8")

        def is_rerank_profitable() -> Traced:
            return workspace.filter_state[_CANDIDATE_COUNT] <= max_candidates + 16

        def visit_panel(state: list[Traced]) -> list[Traced]:
            (j,) = state
            loop(0, self.screen_panel(j), 1, lambda position, _: self._apply_second_test(position, j))
            return [j + PANEL_WIDTH]

        loop_while(
            lambda state: (state[0] < self.column_stop) & is_rerank_profitable(), visit_panel, [self.column_start]
        )
        return is_rerank_profitable()

    def _make_prefetcher(self, i: Traced) -> Callable[[Value], None]:
        """Return a function that prefetches a code word's elements in a recent candidate, a different one per strip."""
        workspace = self.workspace
        candidate = maximum(
            workspace.filter_state[_CANDIDATE_COUNT]
            - 1
            - ((i - self.row_start) >> (SHAPE.accumulator_count.bit_length() - 1)),
            0,
        )
        x = self.x.get_row_pointer(workspace.rows[candidate].astype(np.int64))
        y = self.y.get_row_pointer(workspace.columns[candidate].astype(np.int64))
        word_bytes = 4 * self.y.header[ELEMENT_BYTES]

        def prefetch_word(word: Value) -> None:
            (x + word * (4 * self.variant.work.itemsize)).prefetch()
            (y + word * word_bytes).prefetch()

        return prefetch_word

    def _apply_test(self, test: Callable[..., Traced], i: Traced, row: int, j: Traced, product: Traced) -> Traced:
        """Return a bit mask of the rows of a panel that pass `test` with query `i + row`."""
        limit = (self.x_scores + (i - self.row_start))[row]
        if self.is_mutual:
            limit = maximum((self.y_scores + (j - self.column_start)).load(PANEL_WIDTH), limit)
        return test(
            product, self.x.load_bounds(i, lane_offset=row), self.y.load_bounds(j, PANEL_WIDTH), limit
        ).to_bitmask()

    def screen_panel(self, j: Traced) -> Traced:
        """Apply the first test to the tile's queries and the panel at `j`, and return the count of pending queries."""
        height = SHAPE.accumulator_count

        def screen_strip(height: int, i: Traced, pending_count: list[Traced]) -> list[Traced]:
            return self._screen_queries([(i, row) for row in range(height)], j, pending_count)

        full_strip_stop = self.row_start + ((self.row_stop - self.row_start) & -height)
        pending_count = loop(self.row_start, full_strip_stop, height, functools.partial(screen_strip, height), [j * 0])
        return loop(full_strip_stop, self.row_stop, 1, functools.partial(screen_strip, 1), pending_count)[0]

    def screen_rows(
        self, rows: Sequence[Traced], j: Traced, pending_count: list[Traced], count: Traced
    ) -> list[Traced]:
        """Apply the first test to the first `count` of any queries, and return the updated count of pending ones."""
        return self._screen_queries([(row, 0) for row in rows], j, pending_count, count)

    def _screen_queries(
        self, queries: list[tuple[Traced, int]], j: Traced, pending_count: list[Traced], count: Traced | None = None
    ) -> list[Traced]:
        """Each query is an index, and a constant offset from it within one panel."""
        codes = [self.x.get_query_codes(i) + offset for i, offset in queries]
        prefetch_word = self._make_prefetcher(queries[0][0]) if len(queries) > 1 else None
        products = multiply_codes(codes, self.y.get_base_codes(j), self.x.word_count, prefetch_word)
        masks = [
            self._apply_test(screen_bound.passes_cauchy_schwarz, i, offset, j, product)
            for (i, offset), product in zip(queries, products, strict=True)
        ]
        if count is not None:
            masks = [where(count > position, mask, 0) for position, mask in enumerate(masks)]

        def append_pending() -> Traced:
            (position,) = pending_count
            for (i, offset), product, mask in zip(queries, products, masks, strict=True):
                self.pending_products[position * PANEL_WIDTH] = product
                self.pending_masks[position] = (i + offset) << 32 | mask
                position = position + (mask != 0).astype(np.int64)  # A branch would be unpredictable.
            return position

        return [if_else(functools.reduce(operator.or_, masks) != 0, append_pending, lambda: pending_count[0])]

    def _apply_second_test(self, position: Traced, j: Traced) -> None:
        """List those pairs of a pending query that also pass the triangle test, and are not within one group."""
        workspace, entry = self.workspace, self.pending_masks[position]
        i = entry >> 32
        mask = entry & self._apply_test(
            screen_bound.passes_triangle, i, 0, j, (self.pending_products + position * PANEL_WIDTH).load(PANEL_WIDTH)
        )

        def mask_other_groups() -> Traced:
            return mask & ((workspace.y_groups + j).load(PANEL_WIDTH) != workspace.x_groups[i]).to_bitmask()

        def append_candidate(lane: Traced) -> None:
            count = workspace.filter_state[_CANDIDATE_COUNT]
            workspace.rows[count], workspace.columns[count] = i.astype(np.int32), (j + lane).astype(np.int32)
            workspace.filter_state[_CANDIDATE_COUNT] = count + 1

        for_each_bit(if_else(workspace.has_groups.load() != 0, mask_other_groups, lambda: mask), append_candidate)

    def _gather_rows(self, block: EncodedBlock, row_indices: Pointer, count: Traced, target: Pointer) -> None:
        call_address(block.header[GATHER_FUNCTION], block.header, row_indices, count, target)

    def _rerank_candidates(self) -> Traced:
        """Compute the candidates' distances. Return false if one needs the scaled fallback, and so a full tile."""
        workspace, x, y, width = self.workspace, self.x.header, self.y.header, SHAPE.get_panel_width(self.variant.work)
        count = workspace.filter_state[_CANDIDATE_COUNT]

        def rerank_unpacked() -> Traced:
            return call_address(y[RERANK_FUNCTION], x, y, workspace.rows, workspace.columns, count, workspace.tile)

        def rerank_batch(start: Traced, _: Any) -> None:
            self._gather_rows(self.x, workspace.rows + start, minimum(count - start, width), self.x_rows)
            self._gather_rows(self.y, workspace.columns + start, minimum(count - start, width), self.y_rows)
            call_address(y[PAIRED_FUNCTION], self.x_rows, self.y_rows, workspace.tile + start)

        def rerank_packed() -> Traced:
            loop(0, count, width, rerank_batch)
            return count * 0

        return if_else(y[RERANK_FUNCTION] != 0, rerank_unpacked, rerank_packed) == 0

    def _compute_full_tile(self) -> None:
        workspace, tile_start = self.workspace, self.column_start & -TILE_COLUMNS

        def gather_range(block: EncodedBlock, start: Traced, stop: Traced, target: Pointer) -> None:
            loop(start, stop, 1, lambda row, _: (workspace.rows + (row - start)).store(row.astype(np.int32)))
            self._gather_rows(block, workspace.rows, stop - start, target)

        with if_then(workspace.filter_state[_GATHERED_STOP] != self.column_stop):
            gather_range(self.y, tile_start, self.column_stop, self.y_tile)
            workspace.filter_state[_GATHERED_STOP] = self.column_stop
        gather_range(self.x, self.row_start, self.row_stop, self.x_rows)
        bounds = 0, self.row_stop - self.row_start, self.column_start - tile_start, self.column_stop - tile_start
        call_address(self.x.header[TILE_FUNCTION], self.x_rows, self.y_tile, *bounds, workspace.tile, TILE_COLUMNS)


@functools.cache
def build_filter_kernel(variant: Variant, is_mutual: bool) -> Any:
    """Build `filter_candidates`. If `is_mutual`, it also keeps the pairs that are within the limits of y."""

    @traced(np.int64)
    def emit_body(*arguments: Traced) -> Traced:
        return TileFilter(variant, is_mutual, *arguments).filter_candidates()

    @callback(variant.formula.geometry, *get_cache_key(variant)[2:], is_mutual, PRODUCT.name)
    def filter_candidates(
        x: int, y: int, row_start: int, row_stop: int, column_start: int, column_stop: int, workspace: int
    ) -> int:
        return emit_body(x, y, row_start, row_stop, column_start, column_stop, workspace)

    return filter_candidates
