"""The callbacks of a block of strings (see `blocks`): each text against the panels of y, one group at a time."""

import functools
from typing import Any

import numpy as np

from ...arithmetic import Traced, if_else, if_then, loop, loop_while, maximum, minimum, where
from ..blocks import ROW_COUNT, TILE_FUNCTION, Workspace
from ..jit.compiling import callback, traced
from ..jit.memory import Pointer, call_address, concatenate
from . import lanes as fields
from .tables import GROUP_ROWS, KERNEL, PANEL_WORDS, SLOT, SLOT_COUNT

_PANEL_BYTES = 8 * PANEL_WORDS
_GROUP_SHIFT = GROUP_ROWS.bit_length() - 1
_CANDIDATE_SHIFT, _MAX_FULL_TILES = 9, 12
"""Listing 2^9 candidates costs as much as writing a full tile. For each 2^9, one following tile is written in full."""


class _TileKernel:
    """Traced code over the header that `StringBlock.arrange` makes."""

    def __init__(self, stored_dtype: np.dtype[Any], header: Traced) -> None:
        self.stored_dtype, self.header = stored_dtype, Pointer(header, np.int64)
        self.distances = self.get_array(fields.DISTANCES, stored_dtype)
        self.text_lengths = self.get_array(fields.TEXT_LENGTHS, np.int64)
        self.slots = self.get_array(fields.ROW_SLOTS, np.uint16)

    def get_array(self, field: int, dtype: Any) -> Pointer:
        return Pointer((self.header + field).load(), dtype)

    def select_group(self, column: Traced, *, is_unpruned: bool = False) -> tuple[Traced, Traced]:
        """Make the group of `column` current, and return the start and stop addresses of its panel records."""
        group = column >> _GROUP_SHIFT
        (self.header + fields.GROUP_START).store(group * SLOT_COUNT)
        bounds = self.get_array(fields.UNPRUNED_GROUPS if is_unpruned else fields.GROUPS, np.int64) + group
        panels = (self.header + (fields.UNPRUNED_PANELS if is_unpruned else fields.PANELS)).load()
        return panels + bounds.load() * _PANEL_BYTES, panels + (bounds + 1).load() * _PANEL_BYTES

    def compute_row(self, row: Traced, panels_start: Traced, panels_stop: Traced, limit: Traced) -> None:
        """Compute `row` against a range of the current group's panels, unless the row is missing."""

        def call_panel_kernel(state: list[Traced]) -> list[Traced]:
            kernel_address = (Pointer(state[0], np.int64) + KERNEL).load()
            return [
                call_address(
                    kernel_address, self.header, state[0], panels_stop, row, limit.astype(np.float64).view(np.int64)
                )
            ]

        loop_while(
            lambda state: state[0] < panels_stop,
            call_panel_kernel,
            [where((self.text_lengths + row).load() < 0, panels_stop, panels_start)],
        )

    def load_distance(self, column: Traced) -> Traced:
        return (self.distances + (self.slots + column).load().astype(np.int64)).load()

    def _copy_in_row_order(self, out_row: Pointer, column_start: Traced, column_stop: Traced) -> None:
        """Copy a range of columns' distances from their slots. It is load-bound, so four slots are read as one word."""

        def copy_eight(j: Traced, _: Any) -> None:
            for start in (j, j + 4):
                packed_slots = (self.slots + start).view(np.int64).load()
                values = [(self.distances + (packed_slots >> shift & 0xFFFF)).load(1) for shift in (0, 16, 32, 48)]
                (out_row + start).store(concatenate(values[:2]))
                (out_row + (start + 2)).store(concatenate(values[2:]))

        unrolled_stop = column_stop - ((column_stop - column_start) & 7)
        loop(column_start, unrolled_stop, 8, copy_eight)
        loop(unrolled_stop, column_stop, 1, lambda j, _: (out_row + j).store(self.load_distance(j)))

    def compute_tile(
        self,
        row_start: Traced,
        row_stop: Traced,
        column_start: Traced,
        column_stop: Traced,
        out: Traced,
        stride: Traced,
    ) -> None:
        nan = row_start.constant(np.nan, self.stored_dtype)
        self.header[fields.CANDIDATE_COUNT] = row_start * 0 - 1

        def fill_group(group_start: Traced, _: Any) -> None:
            panels = self.select_group(group_start, is_unpruned=True)
            start_column = maximum(group_start, column_start)
            stop_column = minimum(group_start + GROUP_ROWS, column_stop)

            def fill_row(i: Traced, _: Any) -> None:
                out_row = Pointer(out, self.stored_dtype) + ((i - row_start) * stride - column_start)
                (self.header + fields.PREFETCH_ADDRESS).store((out_row + start_column).get_address())
                self.compute_row(i, *panels, nan)
                is_missing = (self.text_lengths + i).load() < 0
                self._copy_in_row_order(out_row, start_column, where(is_missing, start_column, stop_column))
                loop(
                    start_column, where(is_missing, stop_column, start_column), 1, lambda j, _: (out_row + j).store(nan)
                )

            loop(row_start, row_stop, 1, fill_row)

        loop(column_start & -GROUP_ROWS, column_stop, GROUP_ROWS, fill_group)

    def _gather_limits(self, workspace: Workspace, rows: Pointer, panels_start: Traced, panels_stop: Traced) -> None:
        """Store the limits of the group's strings by slot, and each panel's maximum."""
        no_limit = panels_start.constant(-np.inf, self.stored_dtype)
        slot_limits, panel_limits = (
            self.get_array(field, self.stored_dtype) for field in (fields.SLOT_LIMITS, fields.PANEL_LIMITS)
        )

        def gather_slot(slot: Traced, max_limit: list[Traced]) -> list[Traced]:
            row = (rows + slot).load().astype(np.int64)
            limit = if_else(row < 0, lambda: no_limit, lambda: (workspace.y_limits + row).load())
            (slot_limits + slot).store(limit)
            return [maximum(limit, max_limit[0])]

        def gather_panel(record_address: Traced, _: Any) -> None:
            slot, next_record = Pointer(record_address, np.int64) + SLOT, record_address + _PANEL_BYTES
            stop = if_else(
                next_record < panels_stop, (slot + PANEL_WORDS).load, lambda: record_address * 0 + SLOT_COUNT
            )
            # A panel of the other layout may start at the same slot. The greater limit is valid for both.
            panel_limit = panel_limits + slot.load()
            panel_limit.store(loop(slot.load(), stop, 1, gather_slot, [panel_limit.load()])[0])

        loop(panels_start, panels_stop, _PANEL_BYTES, gather_panel)

    def filter_candidates(
        self,
        y: Traced,
        row_start: Traced,
        row_stop: Traced,
        column_start: Traced,
        column_stop: Traced,
        workspace_address: Traced,
    ) -> Traced:
        y_row_count = (Pointer(y, np.int64) + ROW_COUNT).load()
        workspace = Workspace(
            Pointer(workspace_address, np.int64), self.stored_dtype, (self.header + ROW_COUNT).load(), y_row_count
        )
        full_tiles_left = workspace.filter_state.load()
        (has_infinite_limit,) = loop(
            row_start,
            row_stop,
            1,
            lambda i, state: [state[0] | (workspace.x_limits[i] == np.inf)],
            [full_tiles_left < 0],
        )

        def write_full_tile() -> Traced:
            workspace.filter_state.store(maximum(full_tiles_left - 1, 0))
            bounds = row_start, row_stop, column_start, column_stop
            return call_address(self.header[TILE_FUNCTION], self.header, y, *bounds, workspace.tile, GROUP_ROWS) * 0 - 1

        return if_else(
            has_infinite_limit | (full_tiles_left > 0),
            write_full_tile,
            lambda: self._list_candidates(workspace, row_start, row_stop, column_start),
        )

    def _list_candidates(
        self, workspace: Workspace, row_start: Traced, row_stop: Traced, column_start: Traced
    ) -> Traced:
        pruned_panels = self.select_group(column_start)
        unpruned_panels = self.select_group(column_start, is_unpruned=True)
        candidate_count = self.header + fields.CANDIDATE_COUNT
        is_normalized = (self.header + fields.IS_NORMALIZED).load() != 0
        rows = self.get_array(fields.ROWS, np.int32) + (self.header + fields.GROUP_START).load()
        with if_then((self.header + fields.USES_Y_LIMITS).load() != 0):
            panel_limits = self.get_array(fields.PANEL_LIMITS, self.stored_dtype)
            loop(
                0,
                row_start * 0 + SLOT_COUNT,
                1,
                lambda slot, _: (panel_limits + slot).store(row_start.constant(-np.inf, self.stored_dtype)),
            )
            self._gather_limits(workspace, rows, *pruned_panels)
            with if_then(unpruned_panels[0] != pruned_panels[0]):
                self._gather_limits(workspace, rows, *unpruned_panels)

        def filter_row(i: Traced, state: list[Traced]) -> list[Traced]:
            def append_candidate(index: Traced, state: list[Traced]) -> list[Traced]:
                slot = (self.get_array(fields.CANDIDATE_SLOTS, np.int32) + index).load().astype(np.int64)
                column = (rows + slot).load()
                # This excludes padding lanes, and the columns before a tile on the diagonal.
                is_in_tile = column.astype(np.int64) >= column_start
                with if_then(is_in_tile):
                    (workspace.rows + state[0]).store(i.astype(np.int32))
                    (workspace.columns + state[0]).store(column)
                    (workspace.tile + state[0]).store((self.distances + slot).load())
                return [state[0] + is_in_tile.astype(np.int64)]

            candidate_count.store(i * 0)
            limit = (workspace.x_limits + i).load()
            text_length = (self.text_lengths + i).load().astype(self.stored_dtype)
            uses_pruning = 2 * where(is_normalized, limit * text_length, limit) < minimum(text_length, 32)
            self.compute_row(
                i,
                where(uses_pruning, pruned_panels[0], unpruned_panels[0]),
                where(uses_pruning, pruned_panels[1], unpruned_panels[1]),
                limit,
            )
            return loop(0, candidate_count.load(), 1, append_candidate, state)

        (total,) = loop(row_start, row_stop, 1, filter_row, [row_start * 0])
        workspace.filter_state.store(minimum(total >> _CANDIDATE_SHIFT, _MAX_FULL_TILES))
        return total


# These two are independent of the measure: each panel's record has the address of its kernel.


@functools.cache
def build_tile_kernel(stored_dtype: np.dtype[Any]) -> Any:
    run_traced = traced()(lambda x, *arguments: _TileKernel(stored_dtype, x).compute_tile(*arguments))

    @callback(stored_dtype.name)
    def compute_tile(
        x: int, y: int, row_start: int, row_stop: int, column_start: int, column_stop: int, out: int, stride: int
    ) -> int:
        run_traced(x, row_start, row_stop, column_start, column_stop, out, stride)
        return 0

    return compute_tile


@functools.cache
def build_filter_kernel(stored_dtype: np.dtype[Any]) -> Any:
    run_traced = traced(np.int64)(lambda x, *arguments: _TileKernel(stored_dtype, x).filter_candidates(*arguments))

    @callback(stored_dtype.name)
    def filter_candidates(
        x: int, y: int, row_start: int, row_stop: int, column_start: int, column_stop: int, workspace: int
    ) -> int:
        return run_traced(x, y, row_start, row_stop, column_start, column_stop, workspace)

    return filter_candidates
