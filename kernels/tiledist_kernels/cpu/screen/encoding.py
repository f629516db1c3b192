"""Construction of the encoded blocks of a screened search."""

from typing import Any

import numpy as np

from ...algorithms.screen_bound import RowBounds
from ...contract import KernelSpec, PackedBlock, Quantizer, Side
from ..blocks import FILTER_FUNCTION, ROW_COUNT, TILE_FUNCTION, BlockHandle
from ..dense import producer as dense_producer
from ..dense.packing import allocate_window
from ..dense.panels import CONSTANTS, FEATURE_COUNT
from . import filtering, quantization, rerank

_CACHE_LINE_BYTES = 64


def is_screen_profitable(query_count: int | None, row_count: int, feature_count: int) -> bool:
    """Return whether the screen is likely faster than direct tiles: encoding a row costs as much as 30 distances."""
    return feature_count >= 8 and row_count >= 4096 and (query_count is None or query_count >= 64)


def _align_to_cache_line(size: int) -> int:
    return -(-size // _CACHE_LINE_BYTES) * _CACHE_LINE_BYTES


def _get_header_template(spec: KernelSpec, side: Side, source_dtype: np.dtype[Any], is_prepared: bool) -> np.ndarray:
    """Return a cached header with the fields that all blocks of one input share."""
    if (key := (__name__, side, source_dtype, is_prepared)) not in spec.cache:
        variant, header = spec.variant, np.zeros(quantization.HEADER_WORDS, np.int64)
        header[CONSTANTS], header[quantization.ELEMENT_BYTES] = spec.constants.ctypes.data, source_dtype.itemsize
        header[quantization.GATHER_FUNCTION] = rerank.build_gather_kernel(variant, source_dtype, is_prepared).address
        if Side.QUERIES in side:
            header[TILE_FUNCTION] = dense_producer.build_tile_kernel(variant, False).address
            header[FILTER_FUNCTION] = filtering.build_filter_kernel(variant, side is Side.BOTH).address
        if Side.BASE in side and is_prepared:
            header[quantization.RERANK_FUNCTION] = rerank.build_rerank_kernel(variant, source_dtype).address
        elif Side.BASE in side:
            header[quantization.PAIRED_FUNCTION] = dense_producer.build_paired_kernel(variant).address
        spec.cache[key] = header
    return spec.cache[key]


def allocate_codes(row_count: int, feature_count: int, side: Side, copied_row_bytes: int = 0) -> np.ndarray:
    """Return an encoded block whose header has only its shape and the addresses of its sections."""
    base_words, query_words = quantization.count_words_per_row(feature_count)
    row_bytes = {quantization.BASE_CODES: 4 * base_words, quantization.ROW_BOUNDS: 4 * len(RowBounds._fields)}
    if Side.QUERIES in side:
        row_bytes[quantization.QUERY_CODES] = 4 * query_words
    if copied_row_bytes:
        row_bytes[quantization.ROWS] = copied_row_bytes
    padded_row_count = -(-row_count // quantization.PANEL_WIDTH) * quantization.PANEL_WIDTH
    block = np.empty(
        quantization.HEADER_WORDS + (_CACHE_LINE_BYTES + sum(row_bytes.values()) * padded_row_count) // 8, np.int64
    )
    block[: quantization.HEADER_WORDS] = 0
    block[ROW_COUNT], block[FEATURE_COUNT], block[quantization.ROW_BYTES] = row_count, feature_count, copied_row_bytes
    address = _align_to_cache_line(block.ctypes.data + 8 * quantization.HEADER_WORDS)
    for section, section_row_bytes in row_bytes.items():
        block[section], address = address, address + section_row_bytes * padded_row_count
    return block


def can_rerank_from(spec: KernelSpec, side: Side, rows: np.ndarray) -> bool:
    """Return whether candidates can be measured from `rows` themselves, without a prepared copy."""
    is_readable = rows.strides[1] == rows.itemsize and (side is Side.BASE or rows.dtype == spec.variant.work)
    return is_readable and spec.variant.formula.prepare is None


def allocate_block(
    spec: KernelSpec, quantizer: Quantizer, side: Side, rows: np.ndarray, source: np.ndarray | None
) -> BlockHandle:
    """Return a block with a complete header. Without `source`, it has room for a prepared copy of `rows`."""
    work_dtype, (row_count, feature_count) = spec.variant.work, rows.shape
    copied_row_bytes = _align_to_cache_line(feature_count * work_dtype.itemsize) if source is None else 0
    block = allocate_codes(row_count, feature_count, side, copied_row_bytes)
    is_prepared = spec.variant.formula.prepare is None or source is None
    block[: quantization.HEADER_WORDS] |= _get_header_template(
        spec, side, work_dtype if source is None else source.dtype, is_prepared
    )
    block.view(np.float64)[quantization.SCALE] = quantizer.scale
    if source is not None:
        block[quantization.ROWS], block[quantization.ROW_BYTES] = source.ctypes.data, source.strides[0]
    return BlockHandle(block, source, filtering.count_scratch_words(feature_count, spec.variant))


def fill_block(
    spec: KernelSpec, quantizer: Quantizer, rows: np.ndarray, handle: BlockHandle, projection: np.ndarray | None = None
) -> np.ndarray | None:
    """Encode `rows` into a block from `allocate_block`, and return its `PackedBlock.status`."""
    window, status = allocate_window(spec, rows, _CACHE_LINE_BYTES // spec.variant.work.itemsize)
    has_invalid_rows = quantization.build_encode_kernel(spec.variant, projection is not None).ctypes(
        window.ctypes.data,
        quantizer.center_and_factor.ctypes.data,
        handle.block.ctypes.data,
        handle.arrays is None,
        0 if projection is None else projection.ctypes.data,
    )
    return status.copy() if has_invalid_rows else None


def encode(
    spec: KernelSpec, quantizer: Quantizer, side: Side, rows: np.ndarray, row_start: int, source: np.ndarray | None
) -> PackedBlock:
    """See `contract.Backend.encode`."""
    if source is None and can_rerank_from(spec, side, rows):
        source = rows
    handle = allocate_block(spec, quantizer, side, rows, source)
    return PackedBlock(spec, row_start, len(rows), handle, fill_block(spec, quantizer, rows, handle))
