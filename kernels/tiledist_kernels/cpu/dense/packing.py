"""Packing of dense rows of any real type and any strides into panels."""

import ctypes
import functools
import struct
from typing import Any

import numpy as np

from ...algorithms.evaluation import get_nan_addend
from ...arithmetic import Traced, loop, minimum, where
from ...contract import KernelSpec, Variant
from ..blocks import ROW_COUNT
from ..jit.compiling import callback, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, call_address, convert_to_float, make_lane_indices
from .panels import FEATURE_COUNT, PANELS, PanelBlock, copy_rows, count_block_words, get_cache_key, prepare_panel

SOURCE, ROW_STRIDE, COLUMN_STRIDE, READ_FUNCTION, PACK_FUNCTION, ROW_STATUS, CAPACITY, _ROW_ADDRESSES = range(
    PANELS + 1, PANELS + 9
)
"""Further header offsets: the address and strides of the source rows, the read and pack functions, the address of the
row status, and the block's capacity in rows. Last come the addresses of the rows that are being read.
"""
_HEADER_WORDS = _ROW_ADDRESSES + 16

_HEADER_FORMAT = struct.Struct(f"{_ROW_ADDRESSES}q")
_READABLE_DTYPES = frozenset(map(np.dtype, ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1"]))
_WINDOW_BYTES = 1 << 13
"""Two windows, and the source rows that are being copied into them, fit in the L1 cache."""
_PREFETCH_BYTES = 1 << 14
"""The hardware prefetcher does not predict interleaved reads of many rows, so later rows are prefetched explicitly."""


def can_read(rows: np.ndarray) -> bool:
    """Return whether `rows` has a supported native dtype and aligned elements."""
    return rows.dtype in _READABLE_DTYPES and rows.flags.aligned


def _choose_copy_stages(rows: np.ndarray) -> tuple[int, ...]:
    """Return the fastest `stages` of `panels.copy_rows` for the layout of `rows`."""
    row_bytes = rows.shape[1] * rows.itemsize
    if rows.strides[1] != rows.itemsize or row_bytes < 16:
        return (0,)
    return (64, 16) if rows.itemsize >= 4 else (16,)


@functools.cache
def _build_read_kernel(source_dtype: np.dtype[Any], work_dtype: np.dtype[Any], stages: tuple[int, ...]) -> Any:
    """Build `read(block, row_start, row_count, panel)`, which copies rows into a panel. The last fills unused lanes."""
    width = SHAPE.get_panel_width(work_dtype)
    lanes = max(width // SHAPE.panel_registers, 4)

    @traced()
    def read_panel(block_address: Traced, row_start: Traced, row_count: Traced, panel_address: Traced) -> None:
        header, panel = Pointer(block_address, np.int64), Pointer(panel_address, work_dtype)
        feature_count = header[FEATURE_COUNT]
        row_stride = header[ROW_STRIDE]
        column_stride = 1 if stages[0] else header[COLUMN_STRIDE]
        rows, row_addresses = Pointer(header[SOURCE], source_dtype) + row_start * row_stride, header + _ROW_ADDRESSES

        def copy_column(feature: Traced, _: Any) -> None:
            values = rows + feature * column_stride
            for lane in range(0, width, 64 // source_dtype.itemsize):
                (values + (2 * width + lane)).prefetch()
            panel[feature * width] = convert_to_float(values.load(width), work_dtype)

        def copy_row_group(lane: Traced, _: Any) -> None:
            row_indices = minimum(make_lane_indices(lane, lanes).astype(np.int64) + lane, row_count - 1)
            row_addresses.store(row_indices * (row_stride * source_dtype.itemsize) + rows.get_address())
            prefetch_pointer = rows + ((lane + lanes) * row_stride + _PREFETCH_BYTES // source_dtype.itemsize)
            copy_rows(
                lambda i: Pointer(row_addresses[i], source_dtype),
                lanes,
                source_dtype,
                feature_count,
                panel + lane,
                stages,
                column_stride,
                prefetch_pointer,
            )

        is_column_major = (row_stride == 1) & (row_count == width) & (stages == (0,))
        loop(0, where(is_column_major, feature_count, 0), 1, copy_column)
        loop(0, where(is_column_major, row_count * 0, width), lanes, copy_row_group)

    @callback(source_dtype.name, work_dtype.name, stages)
    def read(block: int, row_start: int, row_count: int, panel: int) -> int:
        read_panel(block, row_start, row_count, panel)
        return 0

    return read


@functools.cache
def _build_pack_kernel(variant: Variant) -> Any:
    """Build `pack(block, row_start, row_count)`, which packs those source rows and returns 0 if all are valid."""

    @traced(np.int64)
    def pack_panels(block_address: Traced, row_start: Traced, row_count: Traced) -> Traced:
        header = Pointer(block_address, np.int64)
        header[ROW_COUNT] = row_count
        block, statuses = PanelBlock(variant, header), Pointer(header[ROW_STATUS], np.uint8) + row_start

        def pack_panel(panel_start: Traced, invalid_mask: list[Traced]) -> list[Traced]:
            panel, panel_rows = block.get_row_pointer(panel_start), minimum(row_count - panel_start, block.width)
            call_address(header[READ_FUNCTION], header, row_start + panel_start, panel_rows, panel)
            status = prepare_panel(block, panel)
            # Unused lanes get a NaN addend, so that they never trigger the scaled fallback.
            is_occupied = make_lane_indices(panel_start, block.width) < panel_rows.astype(np.int32)
            panel[block.feature_count * block.width] = where(is_occupied, get_nan_addend(status), np.nan)
            (statuses + panel_start).store(status.astype(np.int32).astype(np.uint8), panel_rows)
            return [invalid_mask[0] | (status != 0).to_bitmask()]

        return loop(0, row_count, block.width, pack_panel, [row_count * 0])[0]

    @callback(*get_cache_key(variant)[:3])
    def pack(block: int, row_start: int, row_count: int) -> int:
        return pack_panels(block, row_start, row_count)

    return pack


def _allocate_block(
    spec: KernelSpec, rows: np.ndarray, capacity: int, tile_address: int
) -> tuple[np.ndarray, int, Any]:
    """Return an empty block for `capacity` rows that ends with all rows' status, its address, and its pack function."""
    if (key := (rows.dtype, stages := _choose_copy_stages(rows))) not in spec.cache:
        pack, read = _build_pack_kernel(spec.variant), _build_read_kernel(rows.dtype, spec.variant.work, stages)
        spec.cache[key] = pack.ctypes, spec.constants.ctypes.data, read.address, pack.address
    pack, constants_address, *functions = spec.cache[key]
    (row_count, feature_count), element_bytes = rows.shape, rows.itemsize
    word_count = _HEADER_WORDS + count_block_words(capacity, feature_count, spec.variant)
    block = np.empty(word_count + -(-row_count // 8), np.int64)
    # In a call on a few rows, `block.ctypes.data` and a slice assignment would take a tenth of the time.
    address, (row_bytes, column_bytes) = ctypes.addressof(ctypes.c_char.from_buffer(block)), rows.strides
    panel_header = (
        tile_address,
        0,
        row_count,
        feature_count,
        constants_address,
        (address + 8 * _HEADER_WORDS + 63) & -64,
    )
    source_header = rows.ctypes.data, row_bytes // element_bytes, column_bytes // element_bytes
    _HEADER_FORMAT.pack_into(block, 0, *panel_header, *source_header, *functions, address + 8 * word_count, capacity)
    return block, address, pack


def _get_status_view(block: np.ndarray, row_count: int) -> np.ndarray:
    return block[-row_count // 8 :].view(np.uint8)[:row_count]


def pack_rows(spec: KernelSpec, rows: np.ndarray, tile_address: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a block of all `rows`, and their status, or None if all are valid."""
    block, address, pack = _allocate_block(spec, rows, len(rows), tile_address)
    return block, _get_status_view(block, len(rows)) if pack(address, 0, len(rows)) else None


def allocate_window(spec: KernelSpec, rows: np.ndarray, spare_features: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return a small block that its pack function slides over `rows`, and their status, valid once they were packed.

    After its first panel, the block has capacity for `spare_features` more features.
    """
    work_dtype = spec.variant.work
    panel_count = max(
        _WINDOW_BYTES // (SHAPE.get_panel_width(work_dtype) * work_dtype.itemsize * (rows.shape[1] + 1)),
        1 + -(-spare_features // (rows.shape[1] + 1)),
    )
    block, _, _ = _allocate_block(spec, rows, panel_count * SHAPE.get_panel_width(work_dtype), 0)
    (status := _get_status_view(block, len(rows)))[:] = 0
    return block, status
