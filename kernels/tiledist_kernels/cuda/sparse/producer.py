"""The producer for sparse rows: a thread block sums one row's overlaps with a panel of other rows in shared memory.

The inverted index is the nonzeros sorted by (panel, column). A row's columns are processed sequentially, which fixes
the order of each sum. The threads divide each column's posting list, in which no row occurs twice.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ...algorithms.sparse_merge import (
    SparseArrays,
    add_overlap,
    compute_pair_distance,
    get_overlap,
    load_column_weight,
    prepare_row,
)
from ...arithmetic import Value, loop, minimum
from ...contract import Array, CsrRows, KernelSpec, PackedBlock, Variant
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import Memory, Thread, find_partition_point, for_each_in_block, for_each_in_grid, run_if
from ..tiles import TileOutput, TileRegion, download_status


class Postings(NamedTuple):
    """The inverted index, as a kernel argument."""

    keys: Any
    """`panel * feature_count + column` of each nonzero, in ascending order."""
    rows: Any
    """Row indices within the panel."""
    values: Any
    count: Any


def _get_panel_rows(sizing: Sizing) -> int:
    return 8 * sizing.thread_count


def _sum_overlaps(
    thread: Thread,
    variant: Variant,
    x: SparseArrays,
    i: Value,
    postings: Postings,
    panel: Value,
    overlaps: Memory,
    list_bounds: Memory,
) -> None:
    def add_batch(batch_start: Value, _: Any) -> None:
        count = minimum(x.offsets[i + 1] - batch_start, thread.thread_count // 2)

        def find_list_bound(item: Value) -> None:
            column = x.columns[batch_start + (item >> 1)].astype(np.int64)
            key = panel * x.feature_count + column + (item & 1)
            list_bounds[item] = find_partition_point(postings.count, lambda offset: postings.keys[offset] < key)

        def add_posting_list(list_index: Value, _: Any) -> None:
            start, end = list_bounds[2 * list_index], list_bounds[2 * list_index + 1]
            value = x.values[batch_start + list_index]
            w = load_column_weight(variant, x, x.columns[batch_start + list_index].astype(np.int64))

            def add_posting(item: Value) -> None:
                row = postings.rows[start + item].astype(np.int64)
                overlaps[row] = add_overlap(variant, x, overlaps[row], value, postings.values[start + item], w)

            for_each_in_block(thread, end - start, add_posting)
            thread.sync_threads()

        for_each_in_block(thread, 2 * count, find_list_bound)
        thread.sync_threads()
        loop(0, count, 1, add_posting_list)

    loop(x.offsets[i], x.offsets[i + 1], thread.thread_count // 2, add_batch)


@functools.cache
def _build_tile_kernel(variant: Variant, sizing: Sizing) -> Kernel:
    panel_rows = _get_panel_rows(sizing)

    def compute_sparse_tile(
        thread: Thread, x: SparseArrays, y: SparseArrays, postings: Postings, region: TileRegion, output: TileOutput
    ) -> None:
        overlaps = thread.allocate_shared(panel_rows, np.float64)
        list_bounds = thread.allocate_shared(thread.thread_count, np.int64)
        row = thread.block_index % region.height
        panel = region.column_start // panel_rows + thread.block_index // region.height
        for_each_in_block(thread, panel_rows, lambda offset: overlaps.__setitem__(offset, 0.0))
        if get_overlap(variant) is not None:
            _sum_overlaps(thread, variant, x, region.row_start + row, postings, panel, overlaps, list_bounds)

        def finalize_pair(offset: Value) -> None:
            column = panel * panel_rows + offset - region.column_start

            def store_distance() -> None:
                distance = compute_pair_distance(
                    variant, x, region.row_start + row, y, region.column_start + column, overlaps[offset]
                )
                output.store(row, column, distance)

            run_if((column >= 0) & (column < region.width), store_distance)

        for_each_in_block(thread, panel_rows, finalize_pair)

    return Kernel(compute_sparse_tile, sizing.thread_count, (*describe_variant(variant), sizing.block_side))


@functools.cache
def _build_prepare_kernel(variant: Variant, sizing: Sizing) -> Kernel:
    def prepare_sparse_rows(thread: Thread, x: SparseArrays, row_count: Value, statuses: Memory) -> None:
        def prepare(i: Value) -> None:
            statuses[i] = prepare_row(variant, x, i).astype(np.int32).astype(np.uint8)

        for_each_in_grid(thread, row_count, prepare)

    return Kernel(prepare_sparse_rows, sizing.thread_count, describe_variant(variant))


@functools.cache
def _build_paired_kernel(variant: Variant, sizing: Sizing) -> Kernel:
    def compute_paired_sparse(thread: Thread, x: SparseArrays, y: SparseArrays, row_count: Value, out: Memory) -> None:
        for_each_in_grid(thread, row_count, lambda i: out.__setitem__(i, compute_pair_distance(variant, x, i, y, i)))

    return Kernel(compute_paired_sparse, sizing.thread_count, describe_variant(variant))


@dataclass
class SparseRows:
    """`tiles.Producer` on `SparseArrays` rows."""

    device: Device
    variant: Variant
    stored: SparseArrays

    @functools.cached_property
    def postings(self) -> Postings:
        xp, rows, panel_rows = self.device.xp, self.stored, _get_panel_rows(self.device.sizing)
        count = 0 if get_overlap(self.variant) is None else len(rows.values) - 1
        # The padding element is included, so that no array is empty. It belongs to no row, and sorts last.
        row_indices = xp.searchsorted(rows.offsets, xp.arange(count + 1), side="right") - 1
        keys = row_indices // panel_rows * rows.feature_count + rows.columns[: count + 1]
        keys[count] = np.iinfo(np.int64).max
        order = xp.argsort(keys)
        return Postings(keys[order], (row_indices[order] % panel_rows).astype(np.uint16), rows.values[order], count)

    def compute_tile(self, other: Self, region: TileRegion, output: TileOutput) -> None:
        panel_rows = _get_panel_rows(self.device.sizing)
        panel_count = ceil_div(region.column_start + region.width, panel_rows) - region.column_start // panel_rows
        operands = self.stored, other.stored, other.postings, region, output.without_triangle()
        self.device.launch(_build_tile_kernel(self.variant, self.device.sizing), region.height * panel_count, *operands)

    def compute_paired(self, other: Self, out: Array) -> None:
        sizing, row_count = self.device.sizing, len(self.stored.self_overlaps)
        block_count = ceil_div(row_count, sizing.thread_count)
        self.device.launch(
            _build_paired_kernel(self.variant, sizing), block_count, self.stored, other.stored, row_count, out
        )


def pack(device: Device, spec: KernelSpec, rows: CsrRows, row_start: int) -> PackedBlock:
    """Pack `rows` as a block whose `data` is a `tiles.Producer`."""
    xp, row_count = device.xp, len(rows.offsets) - 1
    sums, counts, nan_addends = xp.empty((3, row_count))
    stored = SparseArrays(*rows[:3], sums, counts, nan_addends, device.to_device(spec.constants), rows.feature_count)
    statuses, sizing = xp.empty(row_count, np.uint8), device.sizing
    device.launch(
        _build_prepare_kernel(spec.variant, sizing),
        ceil_div(row_count, sizing.thread_count),
        stored,
        row_count,
        statuses,
    )
    return PackedBlock(
        spec, row_start, row_count, SparseRows(device, spec.variant, stored), download_status(device, statuses)
    )
