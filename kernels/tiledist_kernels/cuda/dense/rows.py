"""Operations on rows and columns before packing: `map_rows`, `rank_rows` and `sum_columns` of `contract.Backend`."""

import functools
from typing import Any

import numpy as np

from ...algorithms.ranking import FIELD_COUNT, ORDER, POSITION, TIE_START, TIE_STOP
from ...arithmetic import Value, loop
from ...contract import COLUMN_SUM_LANES, Array, RowMap
from ..device import Device, ceil_div
from ..jit.kernel import Kernel
from ..jit.language import Memory, Thread, for_each_in_grid


@functools.cache
def _build_map_kernel(mapping: RowMap, feature_count: int, thread_count: int) -> Kernel:
    def map_row(thread: Thread, rows: Memory, row_count: Value, out: Memory) -> None:
        def store_row(row: Value) -> None:
            for f, value in enumerate(mapping.function([rows[row * feature_count + f] for f in range(feature_count)])):
                out[row * mapping.length + f] = value

        for_each_in_grid(thread, row_count, store_row)

    return Kernel(map_row, thread_count, (mapping.name, feature_count))


def map_rows(device: Device, mapping: RowMap, rows: Array) -> Array:
    (row_count, feature_count), thread_count = rows.shape, device.sizing.thread_count
    out = device.xp.empty((row_count, mapping.length), np.float64)
    if row_count:
        device.launch(
            _build_map_kernel(mapping, feature_count, thread_count),
            ceil_div(row_count, thread_count),
            rows,
            row_count,
            out,
        )
    return out


def rank_row_values(xp: Any, rows: Array) -> Array:
    row_count, feature_count = rows.shape
    columns = xp.argsort(rows, axis=1)
    flat_indices = (columns + xp.arange(row_count)[:, None] * feature_count).ravel()
    sorted_values = rows.ravel()[flat_indices]
    is_tie_start = xp.ones(rows.size + 1, bool)
    is_tie_start[1:-1] = sorted_values[1:] != sorted_values[:-1]
    is_tie_start[::feature_count] = True
    tie_starts, tie_indices = xp.flatnonzero(is_tie_start), xp.cumsum(is_tie_start[:-1]) - 1
    low = tie_starts[:-1] % feature_count
    entries = xp.empty((rows.size, FIELD_COUNT), np.int32)
    entries[:, ORDER] = columns.ravel()
    entries[flat_indices, POSITION] = xp.arange(rows.size) % feature_count
    entries[flat_indices, TIE_START], entries[flat_indices, TIE_STOP] = (
        low[tie_indices],
        (low + tie_starts[1:] - tie_starts[:-1])[tie_indices],
    )
    return entries.reshape(row_count, feature_count, FIELD_COUNT)


@functools.cache
def _build_column_kernel(thread_count: int) -> Kernel:
    def sum_column_lanes(
        thread: Thread, values: Memory, value_count: Value, center: Memory, shape: tuple[Value, Value], out: Memory
    ) -> None:
        feature_count, lane_count = shape

        def sum_lane(lane: Value) -> None:
            def add(offset: Value, totals: list[Value]) -> list[Value]:
                difference = values[offset] - lane_center
                return [totals[0] + difference, totals[1] + abs(difference), totals[2] + difference * difference]

            lane_center, zeros = center[lane % feature_count], [thread.make_constant(0, np.float64)] * 3
            for statistic, total in enumerate(loop(lane, value_count, lane_count, add, zeros)):
                out[statistic * lane_count + lane] = total

        for_each_in_grid(thread, lane_count, sum_lane)

    return Kernel(sum_column_lanes, thread_count)


def sum_columns(device: Device, rows: Array, center: Array) -> Array:
    """Sum in the CPU's order, so that fitted parameters have the same bits on every device."""
    feature_count, kernel = len(center), _build_column_kernel(device.sizing.thread_count)
    lanes = device.xp.empty((3, ceil_div(COLUMN_SUM_LANES, feature_count), feature_count), np.float64)
    shape = feature_count, lanes.size // 3
    device.launch(kernel, ceil_div(shape[1], kernel.thread_count), rows, rows.size, center, shape, lanes)
    return device.to_device(device.to_host(lanes).sum(axis=1))
