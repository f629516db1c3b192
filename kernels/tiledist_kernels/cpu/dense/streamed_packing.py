"""Tiles of dense rows that are packed one window at a time, and tiles that are computed with x and y swapped.

A row that is measured against few others is read once, so its panel never needs to leave the L1 cache. And many rows of
x against a few rows of y would leave most lanes idle, so then the rows of x fill the lanes, and the tile is transposed.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...arithmetic import Traced, if_else, if_then, loop, minimum
from ...contract import PackedBlock, Pairs, Variant
from ..blocks import (
    ROW_COUNT,
    SHARED_WORDS,
    TILE_COLUMNS,
    TILE_FUNCTION,
    TILE_ROWS,
    BlockHandle,
    get_block_array,
    make_header_block,
)
from ..jit.compiling import callback, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, call_address
from . import unpacked
from .packing import CAPACITY, PACK_FUNCTION
from .panels import FEATURE_COUNT, transpose_matrix

_BLOCK, _IS_WINDOW, _RANGE_ROWS, _PACKED_KERNEL, _UNPACKED_KERNEL, _TRANSPOSE_BUFFER = range(
    SHARED_WORDS, SHARED_WORDS + 6
)
"""Header offsets of a streamed operand: the address of its packed block, whether that is a window, and the rows per
range. The header of x adds the tile function, an unpacked kernel to try first (see `unpacked`) or 0, and the address of
a buffer for their results if those are transposed, or 0.
"""
_MAX_UNPACKED_ROWS = 2
"""Against more rows than this, packing a streamed row once is faster than the unpacked kernel."""
_FINALIZE_CYCLES = 8
"""The cycles that a panel of pairs takes in addition to its steps."""


class _StreamedOperand:
    """Traced view of the x or y operand of a streamed tile."""

    def __init__(self, address: Traced) -> None:
        self.header = Pointer(address, np.int64)
        self.block, self.range_rows = Pointer(self.header[_BLOCK], np.int64), self.header[_RANGE_ROWS]

    def for_each_range(self, row_start: Traced, row_stop: Traced, body: Callable[[Traced, Traced], object]) -> None:
        """Trace `body(row, row_count)` for consecutive ranges of at most `range_rows` rows."""

        def visit_range(row: Traced, _: Any) -> None:
            body(row, minimum(row_stop - row, self.range_rows))

        loop(row_start, row_stop, self.range_rows, visit_range)

    def pack_range(self, row: Traced, row_count: Traced) -> tuple[Traced, Traced]:
        """Return the start and stop of a row range within the packed block. A window first packs that range."""
        slide_window = lambda: call_address(self.block[PACK_FUNCTION], self.block, row, row_count) * 0  # noqa: E731
        start = if_else(self.header[_IS_WINDOW] != 0, slide_window, lambda: row)
        return start, start + row_count


@functools.cache
def _build_tile_driver(stored_dtype: np.dtype[Any]) -> Any:
    @traced()
    def compute_ranges(x_address: Traced, y_address: Traced, *arguments: Traced) -> None:
        row_start, row_stop, column_start, column_stop, out, stride = arguments
        x = _StreamedOperand(x_address)
        y = _StreamedOperand(y_address)
        packed_kernel = x.header[_PACKED_KERNEL]
        unpacked_kernel = x.header[_UNPACKED_KERNEL]
        buffer = Pointer(x.header[_TRANSPOSE_BUFFER], stored_dtype)

        def run_kernel(
            a: _StreamedOperand,
            i: Traced,
            row_count: Traced,
            b: _StreamedOperand,
            j: Traced,
            column_count: Traced,
            *target: Any,
        ) -> None:
            run_unpacked = functools.partial(
                call_address, unpacked_kernel, a.block, b.block, i, i + row_count, j, j + column_count, *target
            )
            with if_then(if_else(unpacked_kernel != 0, run_unpacked, lambda: row_count) != 0):
                call_address(
                    packed_kernel,
                    a.block,
                    b.block,
                    *a.pack_range(i, row_count),
                    *b.pack_range(j, column_count),
                    *target,
                )

        def compute_subtile(i: Traced, row_count: Traced, j: Traced, column_count: Traced) -> None:
            target = Pointer(out, stored_dtype) + ((i - row_start) * stride + (j - column_start))
            with if_then(buffer.get_address() == 0):
                run_kernel(x, i, row_count, y, j, column_count, target, stride)
            with if_then(buffer.get_address() != 0):
                run_kernel(y, j, column_count, x, i, row_count, buffer, x.range_rows)
                transpose_matrix(buffer, x.range_rows, column_count, row_count, target, stride)

        x.for_each_range(
            row_start,
            row_stop,
            lambda *x_range: y.for_each_range(column_start, column_stop, functools.partial(compute_subtile, *x_range)),
        )

    @callback(stored_dtype.name)
    def drive_tile(
        x: int, y: int, row_start: int, row_stop: int, column_start: int, column_stop: int, out: int, stride: int
    ) -> int:
        compute_ranges(x, y, row_start, row_stop, column_start, column_stop, out, stride)
        return 0

    return drive_tile


def swap_operands(
    x: BlockHandle, y: BlockHandle, height: int, stored_dtype: np.dtype[Any]
) -> tuple[BlockHandle, BlockHandle]:
    """Wrap blocks of any producer that are arranged to measure from `y` to `x`, so that they measure from `x` to `y`.

    The formula must be symmetric. Each tile has `height` rows of `x`, a power of two, and a few rows of `y`.
    """
    width = TILE_ROWS * TILE_COLUMNS // height
    header = (
        0,
        x.block[ROW_COUNT],
        x.block,
        False,
        height,
        y.block[TILE_FUNCTION],
        0,
        np.empty(height * width, stored_dtype),
    )
    handle = make_header_block(_build_tile_driver(stored_dtype).address, *header, tile_columns=width)
    return handle._replace(arrays=(handle.arrays, x, y)), make_header_block(
        0, 0, y.block[ROW_COUNT], y.block, False, width
    )


class StreamedBlock(NamedTuple):
    """A packed block, or a window over `rows`. `build_kernel(variant, is_transposed)` returns its tile function."""

    variant: Variant
    block: np.ndarray
    build_kernel: Callable[..., Any]
    rows: np.ndarray | None = None

    def arrange(self, other: Any, pairs: Pairs | None, same_rows: bool) -> tuple[BlockHandle, BlockHandle]:
        """See `blocks.arrange_blocks`."""
        other = other if isinstance(other, StreamedBlock) else self._replace(block=other, rows=None)
        x, y = self._make_header(TILE_ROWS), other._make_header(TILE_COLUMNS)
        is_transposed = other.rows is None and self._is_transposing_profitable(y[1])
        tile = self.build_kernel(self.variant, is_transposed)
        buffer = np.empty(x[-1] * y[-1], self.variant.stored) if is_transposed else 0
        streamed_rows, packed_row_count = (self.rows, y[1]) if is_transposed else (other.rows, x[1])
        unpacked_kernel = (
            0
            if streamed_rows is None or packed_row_count > _MAX_UNPACKED_ROWS
            else unpacked.get_tile_kernel_address(self.variant, streamed_rows, is_transposed)
        )
        driver = _build_tile_driver(self.variant.stored)
        return make_header_block(driver.address, *x, tile.address, unpacked_kernel, buffer), make_header_block(0, *y)

    def arrange_as_y(self, other: np.ndarray) -> tuple[BlockHandle, BlockHandle]:
        """See `blocks.arrange_blocks`."""
        return self._replace(block=other, rows=None).arrange(self, None, False)

    def _make_header(self, range_rows: int) -> tuple[Any, ...]:
        if self.rows is None:
            return 0, int(self.block[ROW_COUNT]), self.block, False, range_rows
        return 0, len(self.rows), self.block, True, int(self.block[CAPACITY])

    def _is_transposing_profitable(self, other_row_count: int) -> bool:
        """Return whether avoiding idle lanes saves more than transposing costs, which is one cycle per distance."""
        formula, width = self.variant.formula, SHAPE.get_panel_width(self.variant.work)
        cycles = int(self.block[FEATURE_COUNT]) * formula.cost + _FINALIZE_CYCLES
        return cycles * (-other_row_count % width) > other_row_count * width


@functools.cache
def _build_paired_driver() -> Any:
    @traced()
    def compute_windows(x_address: Traced, y_address: Traced, *arguments: Traced) -> None:
        x = Pointer(x_address, np.int64)
        y = Pointer(y_address, np.int64)
        row_count, paired_kernel, unpacked_kernel, out, out_itemsize = arguments

        def compute_window(row_start: Traced, _: Any) -> None:
            window_rows, target = minimum(row_count - row_start, x[CAPACITY]), out + row_start * out_itemsize
            with if_then(
                if_else(
                    unpacked_kernel != 0,
                    lambda: call_address(unpacked_kernel, x, y, row_start, row_start + window_rows, target),
                    lambda: window_rows,
                )
                != 0
            ):
                for operand in x, y:
                    call_address(operand[PACK_FUNCTION], operand, row_start, window_rows)
                call_address(paired_kernel, x, y, target)

        loop(0, row_count, x[CAPACITY], compute_window)

    @callback()
    def drive_paired(
        x: int, y: int, row_count: int, paired_kernel: int, unpacked_kernel: int, out: int, out_itemsize: int
    ) -> int:
        compute_windows(x, y, row_count, paired_kernel, unpacked_kernel, out, out_itemsize)
        return 0

    return drive_paired


def stream_paired(x: PackedBlock, y: PackedBlock, paired_kernel: Any, out: np.ndarray) -> None:
    """Apply `paired_kernel(x, y, out)` to two blocks, or to two windows wherever no unpacked kernel succeeds."""
    blocks = [get_block_array(operand).ctypes.data for operand in (x, y)]
    if getattr(x.data, "rows", None) is None:
        paired_kernel.ctypes(*blocks, out.ctypes.data)
    else:
        unpacked_kernel = unpacked.get_paired_kernel_address(x.spec.variant, x.data.rows, y.data.rows)
        _build_paired_driver().ctypes(
            *blocks, x.size, paired_kernel.address, unpacked_kernel, out.ctypes.data, out.itemsize
        )
