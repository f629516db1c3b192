"""Reductions that keep every distance: rectangular, mirrored and condensed matrices."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...arithmetic import Traced
from ...contract import get_condensed_offset
from ..blocks import INT64_ARRAY, ROW_COUNT, TILE_COLUMNS, TILE_ROWS, compute_tile
from ..dense.panels import transpose_matrix
from ..jit import types
from ..jit.compiling import kernel, make_array_type, register_jitable, traced
from ..jit.memory import Pointer

register_jitable(get_condensed_offset)


@traced()
def _copy_elements(
    source: Pointer, source_offset: Traced, target: Pointer, target_offset: Traced, count: Traced
) -> None:
    byte_count = count * source.dtype.itemsize
    is_volatile = count.constant(False, bool)
    memcpy = count.builder.module.declare_intrinsic("llvm.memcpy", [target.ir.type, source.ir.type, byte_count.ir.type])
    count.builder.call(
        memcpy, [(target + target_offset).ir, (source + source_offset).ir, byte_count.ir, is_volatile.ir]
    )


@traced()
def _mirror_tile(out: Pointer, i: Traced, j: Traced, row_count: Traced, column_count: Traced, stride: Traced) -> None:
    transpose_matrix(out + (i * stride + j), stride, row_count, column_count, out + (j * stride + i), stride)


@functools.cache
def build_rectangular_kernel(stored_dtype: np.dtype[Any]) -> Callable[..., None]:
    """Build the kernel that writes the distance of every pair of two blocks."""

    @kernel(
        types.void(INT64_ARRAY, types.int64, INT64_ARRAY, types.int64, make_array_type(stored_dtype, 2)),
        stored_dtype.name,
    )
    def write_matrix(x: Any, x_offset: int, y: Any, y_offset: int, out: Any) -> None:
        stride = out.shape[1]
        compute_tile(x, y, 0, x[ROW_COUNT], 0, y[ROW_COUNT], out, x_offset * stride + y_offset, stride)

    return write_matrix


@functools.cache
def build_mirrored_kernel(stored_dtype: np.dtype[Any]) -> Callable[..., None]:
    """Build the kernel that computes the pairs on and above the diagonal, and mirrors them below it."""

    @kernel(
        types.void(INT64_ARRAY, types.int64, INT64_ARRAY, types.int64, make_array_type(stored_dtype, 2)),
        stored_dtype.name,
    )
    def write_matrix(x: Any, x_offset: int, y: Any, y_offset: int, out: Any) -> None:
        stride = out.shape[1]
        for row_start in range(0, x[ROW_COUNT], TILE_ROWS):
            row_stop, start = min(row_start + TILE_ROWS, x[ROW_COUNT]), row_start if x_offset == y_offset else 0
            i = x_offset + row_start
            compute_tile(x, y, row_start, row_stop, start, y[ROW_COUNT], out, i * stride + y_offset + start, stride)
            for column_start in range(start, y[ROW_COUNT], TILE_ROWS):
                if i != y_offset + column_start:
                    _mirror_tile(
                        out,
                        i,
                        y_offset + column_start,
                        row_stop - row_start,
                        min(TILE_ROWS, y[ROW_COUNT] - column_start),
                        stride,
                    )

    return write_matrix


@functools.cache
def build_condensed_kernel(stored_dtype: np.dtype[Any]) -> Callable[..., None]:
    """Build the kernel that writes the pairs above the diagonal into a condensed matrix."""
    tile_columns = 4 * TILE_COLUMNS

    @kernel(
        types.void(
            INT64_ARRAY, types.int64, INT64_ARRAY, types.int64, types.int64, *[make_array_type(stored_dtype)] * 2
        ),
        stored_dtype.name,
    )
    def write_matrix(x: Any, x_offset: int, y: Any, y_offset: int, row_count: int, out: Any, tile: Any) -> None:
        for row_start in range(0, x[ROW_COUNT], TILE_ROWS):
            row_stop = min(row_start + TILE_ROWS, x[ROW_COUNT])
            for column_start in range(row_start if x_offset == y_offset else 0, y[ROW_COUNT], tile_columns):
                column_stop = min(column_start + tile_columns, y[ROW_COUNT])
                compute_tile(x, y, row_start, row_stop, column_start, column_stop, tile, 0, tile_columns)
                for row in range(row_start, row_stop):
                    i = x_offset + row
                    start = max(column_start, i + 1 - y_offset)
                    if start < column_stop:
                        out_offset = get_condensed_offset(i, y_offset + start, row_count)
                        _copy_elements(
                            tile,
                            (row - row_start) * tile_columns + start - column_start,
                            out,
                            out_offset,
                            column_stop - start,
                        )

    return lambda *arguments: write_matrix(*arguments, np.empty(TILE_ROWS * tile_columns, stored_dtype))
