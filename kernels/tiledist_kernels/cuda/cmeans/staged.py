"""The c-means pass for many clusters: one launch each for the distances, the rule and the weighted sums.

They share a workspace of shape (panels, centers + 1, 2, panel rows), with the distances before the cluster values.
"""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.cmeans_rules import MASS, RUN_LENGTH, SCATTER, SUMS, WEIGHTING_RULES, add_squared_difference
from ...arithmetic import Value, fma, loop, minimum
from ...contract import Array, Formula, PassRequest, Rule, Variant
from ..dense.panels import PanelReader, Panels
from ..dense.register_tiles import RegisterTile, TileShape, choose_tile_shape
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import WARP_SIZE, Memory, Thread, get_global_index, reduce_warp, run_if, store_if
from .partial_sums import sum_columns
from .rule import ColumnRow, PassArrays

_SQUARED_DISTANCE = Formula(
    "squared_distance", lambda total, x, y, w, c: add_squared_difference(total, x, y), run_length=RUN_LENGTH
)
_MAX_SUMMED_PANELS = 32
"""Partial sums are of the work type, so each covers only this many panels."""
_STAGE_VECTORS = 4
"""The sums kernel stages this many 16-byte vectors of each line. One more, as padding, avoids bank conflicts."""
_TOTAL_COUNT = 3
"""A rule's two totals, and the sum of its row values."""


class _Workspace(NamedTuple):
    values: Any
    line_count: Any

    def get_distances(self, row: Value, panel_rows: int) -> Memory:
        """In a kernel, return a row's distances, which are `2 * panel_rows` elements apart."""
        return self.values + ((row & -panel_rows) * 2 * self.line_count + (row & (panel_rows - 1)))


@functools.cache
def _build_distance_kernel(variant: Variant, sizing: Sizing, shape: TileShape) -> Kernel:
    def measure_centers(thread: Thread, centers: Panels, rows: Panels, workspace: _Workspace) -> None:
        center_reader, row_reader = (PanelReader(thread, panels, variant, sizing) for panels in (centers, rows))
        shared = thread.allocate_shared(4 * shape.depth * shape.block_tile, variant.work)
        # Blocks that read the same rows run together, and share them in L2.
        block = thread.block_index.astype(np.uint32)
        tile_count = ((centers.row_count + shape.block_tile - 1) // shape.block_tile).astype(np.uint32)
        first_center, first_row = (
            (tile * shape.block_tile).astype(np.int64) for tile in (block % tile_count, block // tile_count)
        )
        register_tile = RegisterTile(thread, shape, shared, center_reader, row_reader, first_center, first_row)
        totals = register_tile.accumulate()
        out = workspace.get_distances(first_row + register_tile.column, sizing.panel_rows)

        def store_line(index: int, center: Value) -> None:
            for column in range(0, shape.thread_tile, shape.vector_length):
                vector = totals[index * shape.thread_tile + column :][: shape.vector_length]
                out.store_vector(center * (2 * sizing.panel_rows) + register_tile.get_offset(column), vector)

        for index in range(shape.thread_tile):
            center = first_center + register_tile.row + register_tile.get_offset(index)
            run_if(center < centers.row_count, functools.partial(store_line, index, center))

    return Kernel(
        measure_centers,
        sizing.thread_count,
        (*describe_variant(variant), sizing.block_side, shape),
        shape.resident_blocks,
    )


@functools.cache
def _build_rule_kernel(variant: Variant, sizing: Sizing, rule: Rule) -> Kernel:
    lane_count = min(sizing.panel_rows, WARP_SIZE)

    def apply_cmeans_rule(
        thread: Thread, rows: Panels, arrays: PassArrays, workspace: _Workspace, totals: Memory, moments: Memory
    ) -> None:
        index = get_global_index(thread)
        warp, is_first_lane = index // lane_count, index % lane_count == 0

        def store_warp_sum(partials: Memory, offset: Value, value: Value) -> None:
            store_if(is_first_lane, partials, offset, reduce_warp(thread, operator.add, value))

        class SummingRow(ColumnRow):
            def set_weight(self, i: Value, weight: Value) -> None:
                warp_moments = moments + (warp * self.cluster_count + i) * SUMS
                store_warp_sum(warp_moments, SCATTER, weight * self.get_distance(i))
                store_warp_sum(warp_moments, MASS, weight)
                self.set_value(i, weight)

        distances = workspace.get_distances(index, sizing.panel_rows)
        reader = PanelReader(thread, rows, variant, sizing)
        outcome = SummingRow(
            reader, index, arrays, distances, distances + sizing.panel_rows, 2 * sizing.panel_rows
        ).apply(rule)
        for offset, total in enumerate((outcome.first_term, outcome.second_term, outcome.row_value)):
            store_warp_sum(totals, warp * _TOTAL_COUNT + offset, total)

    return Kernel(
        apply_cmeans_rule,
        sizing.panel_rows,
        (*describe_variant(variant), sizing.block_side, int(rule)),
        8 if variant.work.itemsize == 4 else 5,
    )


@functools.cache
def _build_sums_kernel(variant: Variant, sizing: Sizing, thread_tile: int) -> Kernel:
    """Return the kernel in which a block sums a tile of clusters by features over a range of rows."""
    block_side = sizing.block_side
    block_tile = thread_tile * sizing.block_side
    vector_length = 16 // variant.work.itemsize
    depth, pitch = _STAGE_VECTORS * vector_length, (_STAGE_VECTORS + 1) * vector_length
    copied_lines = sizing.thread_count // _STAGE_VECTORS

    def sum_weighted_rows(
        thread: Thread, rows: Panels, workspace: _Workspace, cluster_count: Value, row_count: Value, partials: Memory
    ) -> None:
        reader = PanelReader(thread, rows, variant, sizing)
        shared = thread.allocate_shared(4 * block_tile * pitch, variant.work)
        index, block = thread.index.astype(np.int32), thread.block_index.astype(np.int32)
        counts = cluster_count.astype(np.int32), rows.feature_count.astype(np.int32)
        tile_counts = [(count + (block_tile - 1)) // block_tile for count in counts]
        tile_starts = block % tile_counts[0] * block_tile, block // tile_counts[0] % tile_counts[1] * block_tile
        split = (block // (tile_counts[0] * tile_counts[1])).astype(np.int64)
        start = split * row_count
        stage_count = ((minimum(row_count, rows.row_count - start) + (depth - 1)) // depth).astype(np.int32)
        line, column = index // _STAGE_VECTORS, index % _STAGE_VECTORS * vector_length

        first_weights = workspace.get_distances(start, sizing.panel_rows) + sizing.panel_rows
        panel_lengths = [
            (lines * sizing.panel_rows).astype(np.int32) for lines in (2 * workspace.line_count, rows.feature_count + 1)
        ]

        def prefetch_stage(stage: Value) -> None:
            panel, row = stage * depth // sizing.panel_rows, (stage * depth & (sizing.panel_rows - 1)) + column
            target = shared + ((stage & 1) * (2 * block_tile * pitch) + line * pitch + column)
            for operand, first in enumerate((first_weights, reader.get_row(start))):
                source = first + panel.astype(np.int64) * panel_lengths[operand].astype(np.int64)
                for offset in range(0, block_tile, copied_lines):
                    # Lines past the last repeat it, and their sums are dropped.
                    source_line = minimum(tile_starts[operand] + line + offset, counts[operand] - 1)
                    source_offset = source_line * ((2 - operand) * sizing.panel_rows) + row
                    thread.start_copy(target + (operand * block_tile + offset) * pitch, source + source_offset)

        def add_stage(stage: Value, totals: list[Value]) -> list[Value]:
            thread.finish_copies()
            run_if(stage + 1 < stage_count, lambda: prefetch_stage(stage + 1))
            staged = shared + (stage & 1) * (2 * block_tile * pitch)
            weights, features = staged + index // block_side * pitch, staged + (block_tile + index % block_side) * pitch

            def add_vector(offset: Value, totals: list[Value]) -> list[Value]:
                totals = list(totals)
                weight_vectors = [(weights + offset).load_vector(i * block_side * pitch) for i in range(thread_tile)]
                for j in range(thread_tile):
                    values = (features + offset).load_vector(j * block_side * pitch)
                    for element, i in itertools.product(range(vector_length), range(thread_tile)):
                        totals[i * thread_tile + j] = fma(
                            weight_vectors[i][element], values[element], totals[i * thread_tile + j]
                        )
                return totals

            return loop(
                0, minimum(stage_count * depth, depth), vector_length, add_vector, totals
            )  # Unrolled, it would spill.

        prefetch_stage(thread.make_constant(0, np.int32))
        totals = loop(0, stage_count, 1, add_stage, [reader.zero] * thread_tile**2)
        out = partials + split * cluster_count * rows.feature_count
        for (i, j), total in zip(itertools.product(range(thread_tile), repeat=2), totals, strict=True):
            cluster = tile_starts[0] + index // block_side + i * block_side
            feature = tile_starts[1] + index % block_side + j * block_side
            offset = cluster.astype(np.int64) * rows.feature_count + feature.astype(np.int64)
            store_if((cluster < counts[0]) & (feature < counts[1]), out, offset, total)

    return Kernel(sum_weighted_rows, sizing.thread_count, (variant.work.name, sizing.block_side, thread_tile), 2)


def _sum_weighted_rows(
    device: Device, variant: Variant, x: Panels, workspace: _Workspace, statistics: Array, thread_tile: int
) -> None:
    sizing, cluster_count = device.sizing, len(statistics) - 2
    tile_count = ceil_div(cluster_count, thread_tile * sizing.block_side) * ceil_div(
        x.feature_count, thread_tile * sizing.block_side
    )
    panel_count = min(
        ceil_div(x.row_count * tile_count, 2 * sizing.saturation_block_count * sizing.panel_rows), _MAX_SUMMED_PANELS
    )
    # A range has at least as many rows as there are clusters, so that its sums are no larger than its rows.
    row_count = max(panel_count, ceil_div(cluster_count, sizing.panel_rows)) * sizing.panel_rows
    partials = device.xp.empty((ceil_div(x.row_count, row_count), cluster_count * x.feature_count), variant.work)
    kernel = _build_sums_kernel(variant, sizing, thread_tile)
    device.launch(kernel, len(partials) * tile_count, x, workspace, cluster_count, row_count, partials)
    sum_columns(device, partials, statistics[2:].reshape(-1)[SUMS:], x.feature_count, SUMS + x.feature_count)


def run_pass(device: Device, variant: Variant, x: Panels, request: PassRequest, arrays: PassArrays) -> Array:
    """Return the statistics of `contract.Backend.run_cmeans_pass`."""
    xp, sizing, work, centers = device.xp, device.sizing, variant.work, arrays.centers
    panel_count = ceil_div(x.row_count, sizing.panel_rows)
    line_count = max(centers.row_count, request.cluster_count + 1)
    workspace = _Workspace(xp.empty(panel_count * line_count * 2 * sizing.panel_rows, work), line_count)
    distance_variant = Variant(_SQUARED_DISTANCE, False, work, work)
    shape = choose_tile_shape(
        distance_variant, sizing, centers.feature_count, is_small=centers.row_count <= sizing.panel_rows // 2
    )
    if not arrays.has_distances:
        block_count = (
            ceil_div(centers.row_count, shape.block_tile) * panel_count * (sizing.panel_rows // shape.block_tile)
        )
        device.launch(_build_distance_kernel(distance_variant, sizing, shape), block_count, centers, x, workspace)

    warp_count, has_weighted_sums = (
        panel_count * ceil_div(sizing.panel_rows, WARP_SIZE),
        request.rule in WEIGHTING_RULES,
    )
    totals = xp.empty((warp_count, _TOTAL_COUNT), work)
    moments = xp.empty((warp_count, request.cluster_count * SUMS if has_weighted_sums else 1), work)
    device.launch(_build_rule_kernel(variant, sizing, request.rule), panel_count, x, arrays, workspace, totals, moments)
    statistics = xp.zeros((2 + request.cluster_count, SUMS + request.feature_count))
    sum_columns(device, totals, statistics, 2, statistics.shape[1])
    if has_weighted_sums:
        sum_columns(device, moments, statistics[2:], SUMS, statistics.shape[1])
        _sum_weighted_rows(device, variant, x, workspace, statistics, shape.thread_tile)
    return statistics
