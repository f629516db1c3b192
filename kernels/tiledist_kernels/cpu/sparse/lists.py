"""Tiles of sparse rows from the inverted index of y, where a pair costs only the columns that both rows have.

From `KERNEL_FIELDS` on, the header of x holds its scratch memory, and that of y its `Postings`.
"""

import functools
from typing import Any

import numpy as np

from ...algorithms.sparse_merge import (
    MergedPair,
    RowStatistics,
    add_overlap,
    compute_distance_from_overlap,
    get_overlap,
    load_column_weight,
)
from ...arithmetic import Traced, if_then, loop, loop_while, maximum, minimum
from ...contract import Variant
from ..blocks import ROW_COUNT
from ..jit.memory import Pointer, for_each_bit
from .postings import EMPTY_SLOT, LANES, PANEL_ROWS, get_dense_length, hash_column
from .rows import KERNEL_FIELDS, load_arrays, wrap_tile_kernel

_FINALIZE_LANES = 8
_LOOKUP_BATCH_SIZE = 64
SCRATCH_WORDS = PANEL_ROWS + LANES + 2 * _LOOKUP_BATCH_SIZE


class _Panel:
    """Computes rows of x against the panel of y that starts at row `panel_start`."""

    def __init__(self, variant: Variant, x: Pointer, y: Pointer, panel_start: Traced) -> None:
        self.variant, self.x, self.y, self.panel_start = variant, load_arrays(x), load_arrays(y), panel_start
        self.overlaps = Pointer(x[KERNEL_FIELDS], np.float64)
        self.list_bounds = (self.overlaps + (PANEL_ROWS + LANES)).view(np.int64)
        self.row_indices = Pointer(y[KERNEL_FIELDS + 1], np.uint16)
        self.values = Pointer(y[KERNEL_FIELDS + 2], np.float64)
        self.capacity, self.multiplier = y[KERNEL_FIELDS + 3], y[KERNEL_FIELDS + 4]
        self.slots = Pointer(y[KERNEL_FIELDS], np.int32) + (panel_start >> PANEL_ROWS.bit_length() - 1) * (
            2 * self.capacity + 2
        )
        self.dense_length = get_dense_length(minimum(y[ROW_COUNT] - panel_start, PANEL_ROWS))

    def _find_list(self, column: Traced) -> list[Traced]:
        """Return the start and stop offsets of the posting list of `column`."""

        def is_collision(state: list[Traced]) -> Traced:
            key = self.slots[2 * state[0]].astype(np.int64)
            return (key != column) & (key != EMPTY_SLOT)

        start = [hash_column(column, self.multiplier, self.capacity)]
        (slot,) = loop_while(is_collision, lambda state: [(state[0] + 1) & (self.capacity - 1)], start)
        return [self.slots[2 * slot + field].astype(np.int64) for field in (1, 3)]

    def _add_list(self, offset: Traced, start: Traced, stop: Traced) -> None:
        variant, overlaps, x = self.variant, self.overlaps, self.x.values[offset]
        w = load_column_weight(variant, self.x, self.x.columns[offset].astype(np.int64))

        def add_vector(row: Traced, _: Any) -> None:
            values = (self.values + (start + row)).load(LANES)
            (overlaps + row).store(
                add_overlap(variant, self.x, (overlaps + row).load(LANES), x.broadcast(LANES), values, w)
            )

        def add_posting(index: Traced, _: Any) -> None:
            row = self.row_indices[index].astype(np.int64)
            overlaps[row] = add_overlap(variant, self.x, overlaps[row], x, self.values[index], w)

        with if_then(stop - start == self.dense_length):
            loop(0, self.dense_length, LANES, add_vector)
        with if_then(stop - start != self.dense_length):
            loop(start, stop, 1, add_posting)

    def sum_overlaps(self, i: Traced) -> None:
        """Store the overlap of row `i` with each row of the panel in `overlaps`."""
        loop(0, self.dense_length, LANES, lambda j, _: (self.overlaps + j).store(i.constant(0, np.float64, LANES)))

        def process_batch(batch_start: Traced, _: Any) -> None:
            # Do the lookups first, so that their cache misses overlap: each list ends with a mispredicted branch.
            def look_up_column(index: Traced, _: Any) -> None:
                start, stop = self._find_list(self.x.columns[batch_start + index].astype(np.int64))
                self.list_bounds[2 * index], self.list_bounds[2 * index + 1] = start, stop
                (self.row_indices + start).prefetch()
                (self.values + start).prefetch()

            lookup_count = minimum(self.x.offsets[i + 1] - batch_start, _LOOKUP_BATCH_SIZE)
            loop(0, lookup_count, 1, look_up_column)
            loop(
                0,
                lookup_count,
                1,
                lambda n, _: self._add_list(batch_start + n, self.list_bounds[2 * n], self.list_bounds[2 * n + 1]),
            )

        loop(self.x.offsets[i], self.x.offsets[i + 1], _LOOKUP_BATCH_SIZE, process_batch)

    def store_distances(self, i: Traced, column_start: Traced, column_stop: Traced, out: Pointer) -> None:
        """Store the distance of row `i` to row j of y in `out[j]`, for j from `column_start` to `column_stop`."""
        x_statistics = RowStatistics.load(self.x, lambda array: array[i].broadcast(_FINALIZE_LANES))

        def finalize_vector(j: Traced, _: Any) -> None:
            y_statistics = RowStatistics.load(self.y, lambda array: (array + j).load(_FINALIZE_LANES))
            overlap_sum = (self.overlaps + (j - self.panel_start)).load(_FINALIZE_LANES)
            distances, is_accurate = compute_distance_from_overlap(
                self.variant, self.x, overlap_sum, x_statistics, y_statistics
            )
            (out + j).store(distances, column_stop - j)

            def recompute_by_merging(lane: Traced) -> None:
                with if_then(j + lane < column_stop):
                    out[j + lane] = MergedPair(self.variant, self.x, i, self.y, j + lane).compute_distance()

            for_each_bit((~is_accurate).to_bitmask(), recompute_by_merging)

        if get_overlap(self.variant) is not None:
            self.sum_overlaps(i)
        loop(column_start, column_stop, _FINALIZE_LANES, finalize_vector)


@functools.cache
def build_tile_kernel(variant: Variant) -> Any:
    """Return the tile callback (see `blocks`)."""

    def fill_tile(
        x: Pointer, y: Pointer, row_range: list[Traced], column_range: list[Traced], out: Pointer, stride: Traced
    ) -> None:
        def fill_panel(panel_start: Traced, _: Any) -> None:
            panel = _Panel(variant, x, y, panel_start)
            start = maximum(panel_start, column_start)
            stop = minimum(panel_start + PANEL_ROWS, column_stop)
            loop(row_range[0], row_range[1], 1, lambda i, _: panel.store_distances(i, start, stop, out + i * stride))

        column_start, column_stop = column_range
        loop(column_start & -PANEL_ROWS, column_stop, PANEL_ROWS, fill_panel)

    return wrap_tile_kernel("lists", variant, fill_tile)
