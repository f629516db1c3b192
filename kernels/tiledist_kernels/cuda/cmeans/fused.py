"""The c-means pass for few clusters. For each panel, a block computes distances, the rule and the weighted sums."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.cmeans_rules import MASS, RUN_LENGTH, SUMS, WEIGHTING_RULES, add_squared_difference
from ...arithmetic import Value, fma, loop, maximum, minimum, where
from ...contract import Array, PassRequest, Rule, Variant
from ..dense.panels import PanelReader, Panels
from ..device import Device, Sizing, ceil_div, round_up
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import Memory, Thread, for_each_in_block, for_each_in_grid, run_if
from .partial_sums import sum_columns
from .rule import ColumnRow, PassArrays

_CENTERS_PER_THREAD = 8
"""A thread measures a vector of rows against this many centers."""
_THREAD_TILE = 4
"""A thread sums this many clusters by as many features."""
_UNROLL_COUNT = 4
"""The unroll factor of the inner loops, whose 64-bit index arithmetic would otherwise be a fifth of them."""
_SHARED_BYTES_PER_ROW = 352
"""The shared memory of a block, for each row of a panel."""
_MAX_PANELS_PER_BLOCK = 32
"""A block's totals are of the work type, so it accumulates at most this many panels."""


class _LaunchShape(NamedTuple):
    """The sizes of a launch."""

    cluster_count: Any
    padded_center_count: Any
    """The number of centers and a slot for the noise cluster, rounded up to `_CENTERS_PER_THREAD`."""
    rows_per_block: Any
    cluster_groups: Any
    feature_groups: Any
    slice_rows: Any
    """With fewer tiles of sums than threads, each tile is summed in slices of this many rows."""
    sum_items: Any


class _PanelStages:
    """The register-tiled stages of one panel."""

    def __init__(self, thread: Thread, x: PanelReader, shape: _LaunchShape, tiles: Memory, totals: Memory) -> None:
        self.thread, self.x, self.shape, self.tiles, self.totals = thread, x, shape, tiles, totals
        self.vector_length = 16 // x.variant.work.itemsize
        self.pitch = x.panel_rows + self.vector_length  # Vectors of adjacent lines then lie in different banks.
        self.cluster_values = tiles + shape.padded_center_count * self.pitch

    def compute_distances(self, panel: Memory, centers: PanelReader) -> None:
        """Compute the tile of distances."""
        x, vector_length, vectors_per_line = self.x, self.vector_length, self.x.panel_rows // self.vector_length
        zeros = [x.zero] * (_CENTERS_PER_THREAD * vector_length)

        def compute_tile(item: Value) -> None:
            row, first_center = item % vectors_per_line * vector_length, item // vectors_per_line * _CENTERS_PER_THREAD

            rows = panel + row
            center_memory = centers.get_row(first_center)
            out = self.tiles + (first_center * self.pitch + row)

            def accumulate_features(length: int, f: Value, totals: list[Value]) -> list[Value]:
                row_memory, lines = rows + f * x.panel_rows, center_memory + f * x.panel_rows
                for k in range(length):
                    row_values = row_memory.load_vector(k * x.panel_rows)
                    center_values = [
                        value
                        for i in range(0, _CENTERS_PER_THREAD, vector_length)
                        for value in lines.load_vector(k * x.panel_rows + i)
                    ]
                    totals = [
                        add_squared_difference(total, row_values[i % vector_length], center_values[i // vector_length])
                        for i, total in enumerate(totals)
                    ]
                return totals

            def accumulate_run(start: Value, _: Any) -> None:
                start, end = start.astype(np.int32), minimum(start + RUN_LENGTH, centers.feature_count).astype(np.int32)
                totals = loop(
                    start,
                    end & -_UNROLL_COUNT,
                    _UNROLL_COUNT,
                    functools.partial(accumulate_features, _UNROLL_COUNT),
                    zeros,
                )
                totals = loop(end & -_UNROLL_COUNT, end, 1, functools.partial(accumulate_features, 1), totals)
                for i in range(_CENTERS_PER_THREAD):
                    pairs = zip(totals[i * vector_length :], out.load_vector(i * self.pitch), strict=False)
                    out.store_vector(i * self.pitch, [where(start > 0, new + old, new) for new, old in pairs])

            loop(0, maximum(centers.feature_count, 1), RUN_LENGTH, accumulate_run)

        for_each_in_block(
            self.thread,
            (centers.row_count + (_CENTERS_PER_THREAD - 1)) // _CENTERS_PER_THREAD * vectors_per_line,
            compute_tile,
        )

    def add_sums(self, panel: Memory) -> None:
        """Add the weights times the rows, and then the lines of both tiles, to the block's totals."""
        x, shape, vector_length, pitch = self.x, self.shape, self.vector_length, self.pitch

        def sum_tile(item: Value) -> None:
            quotient, group = _divmod_uint32(self.thread.make_constant(0) + item, shape.cluster_groups)
            slice_index, feature_group = _divmod_uint32(quotient, shape.feature_groups)
            start = slice_index * shape.slice_rows
            # Adjacent threads take adjacent clusters, and so the same features.
            lines = [
                self.cluster_values + ((group + shape.cluster_groups * i) * pitch + start) for i in range(_THREAD_TILE)
            ]
            columns = panel + (
                feature_group * (_THREAD_TILE * x.panel_rows) + start
            )  # Those past the last are read, and dropped.

            def accumulate_rows(row: Value, totals: list[Value]) -> list[Value]:
                weight_lines, feature_lines = [line + row for line in lines], columns + row
                for offset in range(0, _UNROLL_COUNT * vector_length, vector_length):
                    weights = [line.load_vector(offset) for line in weight_lines]
                    values = [feature_lines.load_vector(f * x.panel_rows + offset) for f in range(_THREAD_TILE)]
                    for k in range(vector_length):
                        totals = [
                            fma(weights[i // _THREAD_TILE][k], values[i % _THREAD_TILE][k], partial)
                            for i, partial in enumerate(totals)
                        ]
                return totals

            for i, total in enumerate(
                loop(0, shape.slice_rows, _UNROLL_COUNT * vector_length, accumulate_rows, [x.zero] * _THREAD_TILE**2)
            ):
                _add_to(self.totals, shape.sum_items * i + item, total)

        def sum_line(item: Value) -> None:
            source = (
                self.tiles
                + where(item < shape.cluster_count, item + shape.padded_center_count, item - shape.cluster_count)
                * pitch
            )

            def add_vector(row: Value, totals: list[Value]) -> list[Value]:
                return [total + value for total, value in zip(totals, source.load_vector(row), strict=True)]

            first, *others = loop(
                0, self.thread.make_constant(x.panel_rows), vector_length, add_vector, [x.zero] * vector_length
            )
            _add_to(self.totals, shape.sum_items * _THREAD_TILE**2 + item, sum(others, first))

        for_each_in_block(self.thread, shape.sum_items, sum_tile)
        for_each_in_block(self.thread, shape.cluster_count * 2, sum_line)


def _divmod_uint32(dividend: Value, divisor: Value) -> tuple[Value, Value]:
    quotient = (dividend.astype(np.uint32) // divisor.astype(np.uint32)).astype(np.int64)  # 64 bits would be a call.
    return quotient, dividend - quotient * divisor


def _add_to(memory: Memory, offset: Value, value: Value) -> None:
    memory[offset] = memory[offset] + value


@functools.cache
def _build_kernel(variant: Variant, sizing: Sizing, rule: Rule) -> Kernel:
    panel_rows, work = sizing.panel_rows, variant.work

    def run_fused_pass(
        thread: Thread, panels: Panels, shape: _LaunchShape, arrays: PassArrays, partials: Memory, stride: Value
    ) -> None:
        x, centers = (PanelReader(thread, rows, variant, sizing) for rows in (panels, arrays.centers))
        tiles = thread.allocate_shared(
            _SHARED_BYTES_PER_ROW // work.itemsize * (panel_rows + 16 // work.itemsize), work
        )
        block_partials = partials + thread.block_index * stride
        block = _PanelStages(thread, x, shape, tiles, block_partials + 3 * panel_rows)

        def process_panel(row_start: Value, totals: list[Value]) -> list[Value]:
            panel, index = x.get_row(row_start), thread.index
            run_if(arrays.has_distances == 0, lambda: block.compute_distances(panel, centers))
            # The weight is loaded after the distances, whose loop needs every register in float64.
            row = ColumnRow(x, row_start + index, arrays, tiles + index, block.cluster_values + index, block.pitch)
            thread.sync_threads()
            outcome = row.apply(rule)
            thread.sync_threads()
            if rule in WEIGHTING_RULES:
                block.add_sums(panel)
                thread.sync_threads()
            return [totals[0] + outcome.first_term, totals[1] + outcome.second_term, totals[2] + outcome.row_value]

        start = thread.block_index * shape.rows_per_block
        for k, total in enumerate(
            loop(start, minimum(start + shape.rows_per_block, x.row_count), panel_rows, process_panel, [x.zero] * 3)
        ):
            block_partials[k * panel_rows + thread.index] = total

    return Kernel(
        run_fused_pass, panel_rows, (*describe_variant(variant), sizing.block_side, int(rule)), resident_blocks=3
    )


@functools.cache
def _build_statistics_kernel(sizing: Sizing) -> Kernel:
    panel_rows = sizing.panel_rows

    def gather_statistics(
        thread: Thread,
        totals: Memory,
        shape: _LaunchShape,
        has_weighted_sums: Value,
        statistics: Memory,
        row_length: Value,
    ) -> None:
        """Add the slices of each element, and convert from a block's layout to the contract's."""
        tile_count, sums_start = shape.cluster_groups * shape.feature_groups, 3 * panel_rows

        def gather_element(element: Value) -> None:
            line, column = element // row_length, element % row_length
            cluster, feature = maximum(line - 2, 0), maximum(column - SUMS, 0)
            register = cluster // shape.cluster_groups * _THREAD_TILE + feature % _THREAD_TILE
            tile = feature // _THREAD_TILE * shape.cluster_groups + cluster % shape.cluster_groups
            moment = shape.sum_items * _THREAD_TILE**2 + where(column == MASS, cluster, cluster + shape.cluster_count)
            start = sums_start + where(column < SUMS, moment, register * shape.sum_items + tile)
            count, step = where(column < SUMS, 1, shape.sum_items // tile_count) * has_weighted_sums, tile_count
            # The first two lines hold the rule's totals, of which each thread has a partial sum.
            is_total = (column < SUMS) & (line * SUMS + column < 3)
            start, step = where(line < 2, (line * SUMS + column) * panel_rows, start), where(line < 2, 1, step)
            count = where(line < 2, is_total.astype(np.int64) * panel_rows, count)

            def add(index: Value, state: list[Value]) -> list[Value]:
                return [state[0] + totals[start + index * step]]

            (statistics[element],) = loop(0, count, 1, add, [thread.make_constant(0, np.float64)])

        for_each_in_grid(thread, (shape.cluster_count + 2) * row_length, gather_element)

    return Kernel(gather_statistics, sizing.thread_count, (sizing.block_side,))


def _count_distance_lines(request: PassRequest) -> int:
    return round_up(max(len(request.centers), request.cluster_count + 1), _CENTERS_PER_THREAD)


def fits_shared_memory(request: PassRequest, work: np.dtype[Any]) -> bool:
    """Return whether a block can hold a panel's distances and cluster values."""
    line_count = _count_distance_lines(request) + max(
        round_up(request.cluster_count, _THREAD_TILE), request.cluster_count + 1
    )
    return line_count <= _SHARED_BYTES_PER_ROW // work.itemsize


def _choose_shape(sizing: Sizing, request: PassRequest, row_count: int, vector_length: int) -> _LaunchShape:
    cluster_count, panel_rows = request.cluster_count, sizing.panel_rows
    cluster_groups = ceil_div(cluster_count, _THREAD_TILE)
    feature_groups = ceil_div(request.feature_count, _THREAD_TILE)
    tile_count = cluster_groups * feature_groups
    slice_count = min(
        1 << (max(panel_rows // tile_count, 1).bit_length() - 1), panel_rows // (_UNROLL_COUNT * vector_length)
    )
    panel_count = min(ceil_div(row_count, panel_rows * 4 * sizing.saturation_block_count), _MAX_PANELS_PER_BLOCK)
    sizes = (
        panel_count * panel_rows,
        cluster_groups,
        feature_groups,
        panel_rows // slice_count,
        tile_count * slice_count,
    )
    return _LaunchShape(cluster_count, _count_distance_lines(request), *sizes)


def run_pass(device: Device, variant: Variant, x: Panels, request: PassRequest, arrays: PassArrays) -> Array:
    """Return the statistics of `contract.Backend.run_cmeans_pass`."""
    xp, sizing, has_weighted_sums = device.xp, device.sizing, request.rule in WEIGHTING_RULES
    shape = _choose_shape(sizing, request, x.row_count, 16 // variant.work.itemsize)
    stride = 3 * sizing.panel_rows + (shape.sum_items * _THREAD_TILE**2 + 2 * request.cluster_count) * has_weighted_sums
    partials = xp.zeros((ceil_div(x.row_count, shape.rows_per_block), stride), variant.work)
    device.launch(_build_kernel(variant, sizing, request.rule), len(partials), x, shape, arrays, partials, stride)
    totals = xp.empty(stride, np.float64)
    statistics = xp.empty((2 + request.cluster_count, SUMS + request.feature_count), np.float64)
    sum_columns(device, partials, totals)
    block_count = ceil_div(statistics.size, sizing.thread_count)
    device.launch(
        _build_statistics_kernel(sizing), block_count, totals, shape, has_weighted_sums, statistics, statistics.shape[1]
    )
    return statistics
