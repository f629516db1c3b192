"""The search loop: compute each tile of two blocks, and pass the pairs that are within their limit to a sink."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...arithmetic import Traced, count_bits, if_else, if_then, loop, loop_while, maximum, minimum, where
from ...arithmetic.traced import get_llvm_type
from ...contract import PackedBlock, Pairs
from ..blocks import (
    FILTER_FUNCTION,
    INT64_ARRAY,
    ROW_COUNT,
    ROW_INDICES,
    TILE_COLUMNS,
    TILE_FUNCTION,
    TILE_ROWS,
    Workspace,
    allocate_workspace,
    arrange_blocks,
    get_block_array,
)
from ..jit import types
from ..jit.compiling import kernel, traced
from ..jit.memory import Pointer, call_address, for_each_bit
from .ordering import select_kth_smallest
from .sinks import PRESELECTION_MARGIN, Sink, SinkState, make_state_type

_SCAN_LANES = 32
"""The number of distances that are compared at once."""


def _make_prefix_mask(count: Traced) -> Traced:
    return (count.constant(1, np.int64) << minimum(maximum(count, 0), _SCAN_LANES)) - 1


def _expand_mask(mask: Traced) -> Traced:
    """Return the low bits of the int64 `mask` as a vector of booleans."""
    return mask.wrap(mask.builder.bitcast(mask.astype(np.int32).ir, get_llvm_type(bool, _SCAN_LANES)), bool)


class _Search:
    """Traced code for one search. The indices i and j are relative to the blocks x and y."""

    def __init__(
        self, sink: Sink, x: Pointer, x_offset: Traced, y: Pointer, y_offset: Traced, pairs: Traced, workspace: Pointer
    ) -> None:
        self.sink, self.x, self.y, self.x_offset, self.y_offset = sink, x, y, x_offset, y_offset
        self.x_size, self.y_size = (x + ROW_COUNT).load(), (y + ROW_COUNT).load()
        self.is_upper, self.is_all_pairs = pairs == int(Pairs.UPPER), pairs == int(Pairs.ALL)
        self.workspace = Workspace(workspace, sink.distances.dtype, self.x_size, self.y_size)

    def _get_index(self, side: int, position: Traced) -> Traced:
        """Return the index in the input of a row of x (side 0) or y (side 1)."""
        return (self.x_offset, self.y_offset)[side] + position

    def _get_min_index(self, position: Traced) -> Traced:
        """Return a lower bound on the indices of the rows from `position` on in the visit order."""
        return position

    def _get_column_bound(self) -> Traced:
        """Return the end of the range that the loop over columns of tiles covers."""
        return self.y_size

    def _map_columns(self, row_start: Traced, column_start: Traced) -> Traced:
        """Return the first column of the tile that is visited for these loop counters."""
        return column_start

    def run(self, start_tile: Traced) -> Traced:
        """Search from `start_tile` until the sink is full. Return the tile to resume from, or -1 if finished."""
        sink, workspace = self.sink, self.workspace
        workspace.has_groups.store(start_tile.constant(sink.has_groups and not sink.skips_other_groups, np.int64))
        self._initialize_rows(0, self.x_size, self.y_offset, workspace.x_limits, workspace.x_groups)
        self._initialize_rows(
            1,
            where(self.is_all_pairs, 0, self.y_size),
            self.x_offset,
            workspace.y_limits,
            workspace.y_groups,
        )
        if sink.is_filtered:
            loop(
                0,
                self.y_size,
                1,
                lambda j, _: (workspace.y_groups + j).store(sink.find_base_group(self._get_index(1, j))),
            )

        width, column_bound = workspace.tile_columns.load(), self._get_column_bound()
        height = width.wrap(width.builder.udiv(width.constant(TILE_ROWS * TILE_COLUMNS, np.int64).ir, width.ir))

        # Tiles are visited in column-major order, so that a range of y stays in the cache for all of x.
        def visit_tile(state: list[Traced]) -> list[Traced]:
            row_start, column_start = state[0] & 0xFFFFFFFF, state[0] >> 32
            next_column, column_start = column_start + width, self._map_columns(row_start, column_start)
            row_stop, column_stop = minimum(row_start + height, self.x_size), minimum(column_start + width, self.y_size)
            first_column = where(
                self.is_upper & (self.x_offset == self.y_offset), maximum(column_start, row_start), column_start
            )
            with if_then(first_column < column_stop):
                self._search_tile(row_start, row_stop, first_column, column_stop)
            return [where(row_stop < self.x_size, state[0] + height, next_column << 32)]

        (next_tile,) = loop_while(
            lambda state: (state[0] >> 32 < column_bound) & sink.has_capacity(), visit_tile, [start_tile]
        )
        return where(next_tile >> 32 < column_bound, next_tile, -1)

    def _initialize_rows(
        self, side: int, row_count: Traced, other_offset: Traced, limits: Pointer, groups: Pointer
    ) -> None:
        def initialize_row(row: Traced, _: Any) -> None:
            limits[row] = self.sink.get_limit(self._get_index(side, row), self._get_min_index(other_offset))
            if self.sink.has_groups:
                groups[row] = self.sink.find_group(self._get_index(side, row))

        loop(0, row_count, 1, initialize_row)

    def _tighten_limit(self, limit: Pointer, query: Traced, min_index: Traced) -> None:
        """Update the `limit` of `query`, whose remaining candidates have an index of `min_index` or more."""
        if self.sink.is_top_k:
            limit.store(minimum(self.sink.get_limit(query, self._get_min_index(min_index)), limit.load()))

    def _search_tile(self, row_start: Traced, row_stop: Traced, column_start: Traced, column_stop: Traced) -> None:
        workspace = self.workspace
        filter_address = (self.x + FILTER_FUNCTION).load()
        arguments = self.x, self.y, row_start, row_stop, column_start, column_stop
        width = workspace.tile_columns.load()
        with if_then(self.is_upper & (self.x_offset == self.y_offset)):  # These rows also got pairs as columns.
            loop(
                row_start,
                row_stop,
                1,
                lambda i, _: self._tighten_limit(workspace.x_limits + i, self._get_index(0, i), self.y_offset),
            )

        def compute_full_tile() -> Traced:
            return call_address((self.x + TILE_FUNCTION).load(), *arguments, workspace.tile, width) * 0 - 1

        candidate_count = if_else(
            filter_address == 0, compute_full_tile, lambda: call_address(filter_address, *arguments, workspace.base)
        )
        loop(0, candidate_count, 1, lambda candidate, _: self._add_candidate(candidate))
        with if_then(candidate_count < 0):
            loop(
                row_start,
                row_stop,
                1,
                lambda i, _: self._scan_row(
                    i, workspace.tile + ((i - row_start) * width - column_start), column_start, column_stop
                ),
            )

    def _add_candidate(self, candidate: Traced) -> None:
        workspace = self.workspace
        i = workspace.rows[candidate].astype(np.int64)
        j = workspace.columns[candidate].astype(np.int64)
        distance = workspace.tile[candidate]
        row, column = self.x_offset + i, self.y_offset + j

        def add_to_query(is_mirrored: Traced, _: Any) -> None:
            x_index, y_index = self._get_index(0, i), self._get_index(1, j)
            query, index = where(is_mirrored != 0, y_index, x_index), where(is_mirrored != 0, x_index, y_index)
            limit = where(
                is_mirrored != 0, (workspace.y_limits + j).get_address(), (workspace.x_limits + i).get_address()
            )
            with if_then(distance <= Pointer(limit, distance.dtype).load()):
                self.sink.add_pair(query, distance, index)
                self._tighten_limit(
                    Pointer(limit, distance.dtype), query, where(is_mirrored != 0, self.x_offset, self.y_offset)
                )

        is_eligible = self.is_all_pairs | (column > row) | (~self.is_upper & (column != row))
        loop(0, where(is_eligible, (self.is_upper & self.sink.is_top_k).astype(np.int64) + 1, 0), 1, add_to_query)

    def _get_eligible_mask(self, i: Traced, j: Traced, column_stop: Traced) -> Traced:
        """Return a bit mask of the columns from `j` on whose pairs with row `i` are selected by `Pairs`."""
        diagonal_lane = self.x_offset + i - (self.y_offset + j)
        skipped = _make_prefix_mask(diagonal_lane + 1) ^ where(self.is_upper, 0, _make_prefix_mask(diagonal_lane))
        return _make_prefix_mask(column_stop - j) & ~where(self.is_all_pairs, 0, skipped)

    def _bound_kth_distance(self, i: Traced, row: Pointer, column_start: Traced, column_stop: Traced) -> Traced:
        """Return an upper bound on the k-th smallest distance in `row`: the k-th smallest of the per-lane minima."""

        def scan_lanes(j: Traced, minima: list[Traced]) -> list[Traced]:
            eligible = _expand_mask(self._get_eligible_mask(i, j, column_stop))
            return [where(eligible, minimum((row + j).load(_SCAN_LANES), minima[0]), minima[0])]

        (minima,) = loop(
            column_start, column_stop, _SCAN_LANES, scan_lanes, [i.constant(np.inf, row.dtype, _SCAN_LANES)]
        )
        return select_kth_smallest(minima, self.sink.size)

    def _scan_row(self, i: Traced, row: Pointer, column_start: Traced, column_stop: Traced) -> None:
        workspace, sink, query, limit = self.workspace, self.sink, self._get_index(0, i), self.workspace.x_limits + i

        def add_mirrored(j: Traced) -> None:
            sink.add_pair(self._get_index(1, j), row[j], query)
            self._tighten_limit(workspace.y_limits + j, self._get_index(1, j), query)

        def scan_lanes(j: Traced, _: Any) -> None:
            distances = (row + j).load(_SCAN_LANES)
            row_mask = column_mask = (distances <= limit.load()).to_bitmask()
            if sink.is_top_k:
                column_mask = if_else(
                    self.is_upper,
                    lambda: (distances <= (workspace.y_limits + j).load(_SCAN_LANES)).to_bitmask(),
                    lambda: j * 0,
                )
            with if_then(row_mask | column_mask != 0):
                eligible = self._get_eligible_mask(i, j, column_stop)
                if sink.has_groups:
                    other_groups = ((workspace.y_groups + j).load(_SCAN_LANES) != workspace.x_groups[i]).to_bitmask()
                    eligible = eligible & (~other_groups if sink.skips_other_groups else other_groups)
                if sink.is_top_k:
                    for_each_bit(column_mask & eligible, lambda bit: add_mirrored(j + bit))
                    if not sink.is_filtered:
                        with if_then(count_bits(row_mask & eligible) > sink.size + PRESELECTION_MARGIN):
                            limit.store(minimum(self._bound_kth_distance(i, row, j, column_stop), limit.load()))
                    row_mask = (distances <= limit.load()).to_bitmask()
                with if_then(row_mask & eligible != 0):
                    sink.add_pairs(query, row_mask & eligible, lambda bit: (row[j + bit], self._get_index(1, j + bit)))
                    self._tighten_limit(limit, query, self.y_offset + minimum(j + _SCAN_LANES, column_stop))

        loop(column_start, column_stop, _SCAN_LANES, scan_lanes)


class _PermutedSearch(_Search):
    """The search of pruned blocks, whose rows are ordered so that near ones are close together."""

    def _get_index(self, side: int, position: Traced) -> Traced:
        return Pointer(self.workspace.row_indices[side], np.int64)[position]

    def _get_min_index(self, position: Traced) -> Traced:
        return position * 0

    @property
    def _is_diagonal(self) -> Traced:
        return self.is_upper & (self.x_offset == self.y_offset)

    def _get_column_bound(self) -> Traced:
        size = self.y_size
        (power_of_two,) = loop_while(lambda bound: bound[0] < size, lambda bound: [bound[0] * 2], [size * 0 + 1])
        return where(self._is_diagonal, power_of_two, size)

    def _map_columns(self, row_start: Traced, column_start: Traced) -> Traced:
        # The tiles on the diagonal come first, and then their siblings in the order, so that limits are tight early.
        return where(self._is_diagonal, column_start ^ (row_start & -TILE_COLUMNS), column_start)


@functools.cache
def _build_search_kernel(
    sink_class: Callable[..., Sink], stored_dtype: np.dtype[Any], is_permuted: bool
) -> Callable[..., int]:
    @traced(np.int64)
    def emit_body(
        distances: Pointer, indices: Pointer, extra: Pointer, size: Traced, start_tile: Traced, *blocks: Any
    ) -> Traced:
        search_class = _PermutedSearch if is_permuted else _Search
        return search_class(sink_class(distances, indices, extra, size), *blocks).run(start_tile)

    int64 = types.int64

    @kernel(
        int64(make_state_type(stored_dtype), int64, INT64_ARRAY, int64, INT64_ARRAY, int64, int64, INT64_ARRAY),
        sink_class.__name__,
        stored_dtype.name,
        is_permuted,
    )
    def search_tiles(
        sink: SinkState, start_tile: int, x: Any, x_offset: int, y: Any, y_offset: int, pairs: int, workspace: Any
    ) -> int:
        return emit_body(sink[0], sink[1], sink[2], sink[3], start_tile, x, x_offset, y, y_offset, pairs, workspace)

    return search_tiles


def search_blocks(
    sink_class: Callable[..., Sink],
    x: PackedBlock,
    y: PackedBlock,
    pairs: Pairs,
    sink_state: SinkState,
    start_tile: int = 0,
) -> int:
    """Search two blocks into `sink_state`. Return -1, or the `start_tile` to resume from if the sink is full."""
    x, y = arrange_blocks(x, y, pairs)
    workspace = allocate_workspace(
        x.size, y.size, getattr(x.data, "scratch_words", 0), getattr(x.data, "tile_columns", TILE_COLUMNS)
    )
    if x.row_indices is not None and y.row_indices is not None:
        workspace[ROW_INDICES : ROW_INDICES + 2] = x.row_indices.ctypes.data, y.row_indices.ctypes.data
    return _build_search_kernel(sink_class, sink_state[0].dtype, x.row_indices is not None)(
        sink_state, start_tile, get_block_array(x), x.row_start, get_block_array(y), y.row_start, int(pairs), workspace
    )
