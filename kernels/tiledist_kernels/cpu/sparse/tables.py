"""Tiles of sparse rows without an inverted index, for few or relatively dense rows.

Sixteen rows of one side are scattered into a table, with a vector for each column that any of them has. Each value of
the other side is then combined with its column's vector. A zero adds exactly 0, so the sums equal those of `lists`.

From `KERNEL_FIELDS` on, the header of x holds each column's vector index (uint16, all 0), the table's memory, and the
side to scatter. A maximum reduction scatters each side in turn.
"""

import functools
from typing import Any

import numpy as np

from ...algorithms.evaluation import apply_step, finalize_distance
from ...algorithms.sparse_merge import (
    MergedPair,
    RowStatistics,
    add_overlap,
    compute_distance_from_overlap,
    get_overlap,
    load_column_weight,
    load_constants,
)
from ...arithmetic import Traced, if_then, loop, maximum, minimum, where, where_lazy
from ...contract import Variant
from ..jit.memory import Pointer, for_each_bit
from .rows import KERNEL_FIELDS, is_max_reduction, load_arrays, wrap_tile_kernel

LANES = 16
MAX_VECTOR_COUNT = (1 << 16) - 2


def allocate_table(vector_count: int) -> np.ndarray:
    """Return memory for a scratch vector, a zero vector and `vector_count` more, plus cache-line alignment."""
    return np.empty((vector_count + 4) * LANES)


class _Table:
    """Computes up to `LANES` rows of one block, from `row_start` on, against rows of the other block."""

    def __init__(
        self, variant: Variant, kernel_fields: Pointer, sides: list[Pointer], row_start: Traced, row_stop: Traced
    ) -> None:
        self.variant, self.row_start, self.row_count = variant, row_start, minimum(row_stop - row_start, LANES)
        self.rows, self.other_rows = map(load_arrays, sides)
        self.vector_indices = Pointer(kernel_fields[0], np.uint16)
        self.scratch = Pointer(kernel_fields[1] + 63 & -64, np.float64)
        self.vectors, self.zero = self.scratch + LANES, row_start.constant(0, np.float64, LANES)
        self.statistics = RowStatistics.load(self.rows, lambda array: (array + row_start).load(LANES))

    def scatter_rows(self) -> None:
        rows, vectors = self.rows, self.vectors

        def scatter_row(lane: Traced, state: list[Traced]) -> list[Traced]:
            def scatter_value(offset: Traced, state: list[Traced]) -> list[Traced]:
                column, (free_index,) = rows.columns[offset].astype(np.int64), state
                existing_index = self.vector_indices[column].astype(np.int64)
                vector_index = where(existing_index == 0, free_index, existing_index)  # Unpredictable, so no branch.
                (vectors + free_index * LANES).store(self.zero)
                self.vector_indices[column], vectors[vector_index * LANES + lane] = (
                    vector_index.astype(np.uint16),
                    rows.values[offset],
                )
                return [free_index + (existing_index == 0).astype(np.int64)]

            return loop(
                rows.offsets[self.row_start + lane], rows.offsets[self.row_start + lane + 1], 1, scatter_value, state
            )

        vectors.store(self.zero)
        loop(0, self.row_count, 1, scatter_row, [self.row_start.constant(1, np.int64)])

    def clear_indices(self) -> None:
        rows, zero_index = self.rows, self.row_start.constant(0, np.uint16)
        start, stop = rows.offsets[self.row_start], rows.offsets[self.row_start + self.row_count]
        loop(
            start,
            stop,
            1,
            lambda offset, _: self.vector_indices.__setitem__(rows.columns[offset].astype(np.int64), zero_index),
        )

    def _compute_totals(self, j: Traced) -> Traced:
        variant, other_rows, overlap = self.variant, self.other_rows, get_overlap(self.variant)

        def add_column(offset: Traced, totals: list[Traced]) -> list[Traced]:
            column = other_rows.columns[offset].astype(np.int64)
            vector_index, w = (
                self.vector_indices[column].astype(np.int64),
                load_column_weight(variant, other_rows, column),
            )
            operands = (self.vectors + vector_index * LANES).load(LANES), other_rows.values[offset]
            if overlap is None:
                return apply_step(variant.formula, totals, *operands, w, load_constants(other_rows))
            add_term = functools.partial(add_overlap, variant, other_rows, totals[0], *operands, w)
            return [where_lazy(vector_index == 0, totals[0], add_term) if overlap.cost > 10 else add_term()]

        return loop(other_rows.offsets[j], other_rows.offsets[j + 1], 1, add_column, [self.zero])[0]

    def store_distances(self, j: Traced, is_x: Traced, out: Pointer, stride: Traced) -> None:
        """Store the distances to row `j` of the other block in `out`, `stride` elements apart."""
        variant = self.variant
        totals = self._compute_totals(j)
        other_statistics = RowStatistics.load(self.other_rows, lambda array: array[j])
        if is_max_reduction(variant):
            partial_distances = finalize_distance(
                variant,
                [totals],
                load_constants(self.rows),
                self.statistics.nan_addend + other_statistics.nan_addend,
                None,
            )[0]
            distances = where_lazy(
                is_x, partial_distances, lambda: maximum(out.load_masked(LANES, self.row_count), partial_distances)
            )
        else:
            x_sum, y_sum = (
                where(condition, self.statistics.self_overlap, other_statistics.self_overlap)
                for condition in (is_x, ~is_x)
            )
            statistics = self.statistics._replace(self_overlap=x_sum), other_statistics._replace(self_overlap=y_sum)
            distances, is_accurate = compute_distance_from_overlap(variant, self.rows, totals, *statistics)
        with if_then(stride == 1):
            out.store(distances, self.row_count)
        with if_then(stride != 1):
            (scratch := self.scratch.view(variant.stored)).store(distances)
            loop(0, self.row_count, 1, lambda lane, _: out.__setitem__(lane * stride, scratch[lane]))

        def recompute_by_merging(lane: Traced) -> None:
            out[lane * stride] = MergedPair(
                variant, self.rows, self.row_start + lane, self.other_rows, j
            ).compute_distance()

        if not is_max_reduction(variant):
            for_each_bit(
                (~is_accurate).to_bitmask() & (j.constant(1, np.int64) << self.row_count) - 1, recompute_by_merging
            )


@functools.cache
def build_tile_kernel(variant: Variant) -> Any:
    """Return the tile callback (see `blocks`)."""

    def fill_tile(
        x: Pointer, y: Pointer, row_range: list[Traced], column_range: list[Traced], out: Pointer, stride: Traced
    ) -> None:
        def fill_from_side(side: Traced, _: Any) -> None:
            def order_by_side(x_value: Any, y_value: Any) -> list[Traced]:
                return [where(side == 0, x_value, y_value), where(side == 0, y_value, x_value)]

            sides = [Pointer(address, np.int64) for address in order_by_side(x.get_address(), y.get_address())]
            starts = order_by_side(row_range[0], column_range[0])
            stops = order_by_side(row_range[1], column_range[1])
            strides = order_by_side(stride, 1)

            def fill_from_table(row_start: Traced, _: Any) -> None:
                table = _Table(variant, x + KERNEL_FIELDS, sides, row_start, stops[0])
                table_out = out + row_start * strides[0]
                table.scatter_rows()
                loop(
                    starts[1],
                    stops[1],
                    1,
                    lambda j, _: table.store_distances(j, side == 0, table_out + j * strides[1], strides[0]),
                )
                table.clear_indices()

            loop(starts[0], stops[0], LANES, fill_from_table)

        if is_max_reduction(variant):
            loop(0, stride.constant(2, np.int64), 1, fill_from_side)
        else:
            fill_from_side(x[KERNEL_FIELDS + 2], None)

    return wrap_tile_kernel("tables", variant, fill_tile)
