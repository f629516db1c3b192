"""Quantization of rows to one byte per element. Codes use the panel layout of floats, with four features per word."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...algorithms import projection_bound, screen_bound
from ...algorithms.evaluation import fold_features
from ...algorithms.screen_bound import RowBounds
from ...arithmetic import Traced, Value, constant_like, fma, if_else, if_then, loop, maximum, minimum, sqrt, where
from ...contract import Variant
from ..blocks import ROW_COUNT
from ..dense.packing import PACK_FUNCTION
from ..dense.panels import FEATURE_COUNT, PANELS, PanelBlock, transpose_matrix
from ..jit.compiling import callback, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, call_address
from .byte_products import MAX_CODE, MAX_HALF_NORM, PRODUCT, compute_bias_correction
from .projection import project_panel, transform_panel

BASE_CODES, QUERY_CODES, ROW_BOUNDS, ROWS, ROW_BYTES, ELEMENT_BYTES = range(PANELS + 1, PANELS + 7)
"""Further header offsets of an encoded block: the addresses of its sections (0 for absent codes), and the address and
strides of the rows that candidates are reranked from.
"""
GATHER_FUNCTION, RERANK_FUNCTION, PAIRED_FUNCTION, SCALE = range(ELEMENT_BYTES + 1, ELEMENT_BYTES + 5)
"""Then come the functions that read those rows (see `rerank`), and `Quantizer.scale`. Rows that still need preparation
have a paired function, and prepared rows have a rerank function.
"""
HEADS, BOXES, SOURCE_INDICES, HEADER_WORDS = range(SCALE + 1, SCALE + 5)
"""A pruned block has the addresses of the encoded block of its heads, of its boxes and, if it reranks from the whole
input, of its rows' indices there. They are 0 in other blocks.
"""

PANEL_WIDTH = SHAPE.get_panel_width(np.dtype(np.float32))
SEGMENT_WORDS = PRODUCT.segment_words or screen_bound.MAX_FEATURE_COUNT // 4
"""Each segment of this many words of a query is preceded by the word that initializes its totals."""


def count_words_per_row(feature_count: Value) -> tuple[Value, Value]:
    """Return the number of 32-bit words in the codes of a base row, and in those of a query."""
    word_count = (feature_count + 3) >> 2
    return word_count, word_count + ((word_count + SEGMENT_WORDS - 1) >> (SEGMENT_WORDS.bit_length() - 1))


class EncodedBlock:
    """Traced view of an encoded block."""

    def __init__(self, header: Pointer, feature_count: int | None = None) -> None:
        """`feature_count` may be given if it is known when the kernel is compiled."""
        self.header, self.size = header, header[ROW_COUNT]
        self.feature_count: Value = feature_count or header[FEATURE_COUNT]
        self.word_count, self.query_word_count = count_words_per_row(self.feature_count)
        self._sections = {section: (header + section).load() for section in (BASE_CODES, QUERY_CODES, ROW_BOUNDS)}

    def _get_section_pointer(self, section: int, words_per_row: Value, row_index: Traced, dtype: str) -> Pointer:
        return Pointer(self._sections[section], dtype) + (
            (row_index & -PANEL_WIDTH) * words_per_row + (row_index & (PANEL_WIDTH - 1))
        )

    def get_base_codes(self, row_index: Traced) -> Pointer:
        """Return the address of a base row's first code word. Its other words are `PANEL_WIDTH` apart."""
        return self._get_section_pointer(BASE_CODES, self.word_count, row_index, "i4")

    def get_query_codes(self, row_index: Traced) -> Pointer:
        """Like `get_base_codes`, for the row as a query."""
        return self._get_section_pointer(QUERY_CODES, self.query_word_count, row_index, "i4")

    def get_row_pointer(self, row_index: Traced) -> Pointer:
        """Return the address of the first byte of the unquantized row."""
        indices = self.header[SOURCE_INDICES]
        row_index = if_else(indices != 0, lambda: Pointer(indices, np.int64)[row_index], lambda: row_index)
        return Pointer(self.header[ROWS], np.uint8) + row_index * self.header[ROW_BYTES]

    def get_bound_pointer(self, row_index: Traced, field: int) -> Pointer:
        """Return the address of one `field` of a row's bounds."""
        return self._get_section_pointer(ROW_BOUNDS, len(RowBounds._fields), row_index, "f4") + field * PANEL_WIDTH

    def load_bounds(self, row_index: Traced, lanes: int | None = None, lane_offset: Value = 0) -> RowBounds:
        """Load the bounds of one row or of `lanes` rows, from `row_index + lane_offset` within one panel."""
        return RowBounds(
            *(
                (self.get_bound_pointer(row_index, field) + lane_offset).load(lanes)
                for field in range(len(RowBounds._fields))
            )
        )


def _for_each_segment(
    word_count: Traced, body: Callable[[Traced, Traced, list[Value]], list[Value]], state: list[Value]
) -> list[Value]:
    return loop(
        0,
        word_count,
        SEGMENT_WORDS,
        lambda start, current: body(start, minimum(start + SEGMENT_WORDS, word_count), current),
        state,
    )


def _compute_min_step(word_count: Traced, load_word: Callable[[Traced], list[Traced]], zero: Traced) -> Traced:
    """Return the smallest quantization step whose codes cannot overflow `PRODUCT`. Rounding adds up to 1/2 to each."""

    def scan_word(word: Traced, state: list[Value]) -> list[Value]:
        max_magnitude, low, high = state
        a, b, c, d = map(abs, load_word(word))
        if PRODUCT.segment_words is None:
            return [maximum(maximum(maximum(a, b), maximum(c, d)), max_magnitude), low, high]
        return [maximum(maximum(a + b, c + d), max_magnitude), fma(a, a, b * b) + low, fma(c, c, d * d) + high]

    def scan_segment(start: Traced, stop: Traced, state: list[Value]) -> list[Value]:
        max_magnitude, low, high = loop(start, stop, 1, scan_word, [state[0], zero, zero])
        return [max_magnitude, maximum(maximum(low, high), state[1])]

    max_magnitude, square = _for_each_segment(word_count, scan_segment, [zero, zero])
    max_norm = MAX_HALF_NORM - 0.5 * (2 * (PRODUCT.segment_words or 0)) ** 0.5
    return maximum(
        maximum(max_magnitude / MAX_CODE, sqrt(square) / max_norm) * (1 + screen_bound.MARGIN), screen_bound.MIN_STEP
    )


def _encode_panel(
    variant: Variant,
    encoded: EncodedBlock,
    row_start: Traced,
    z: Pointer,
    nan_addends: Traced,
    projection_errors: Traced | None = None,
) -> None:
    """Write the codes and bounds of the rows from `row_start`, whose transformed coordinates are in the panel `z`."""
    width = SHAPE.get_panel_width(variant.work)
    zero, integer_zero = row_start.constant(0, "f4", width), row_start.constant(0, "i4", width)

    def load_word(word: Traced) -> list[Traced]:
        return [(z + (4 * word + i) * width).load(width) for i in range(4)]

    def add_squares(total: Traced, values: list[Traced]) -> Traced:
        a, b, c, d = values
        return total + (fma(a, a, b * b) + fma(c, c, d * d))

    (square,) = fold_features(
        encoded.word_count, 64, lambda word, total: [add_squares(total[0], load_word(word))], [zero]
    )
    step = _compute_min_step(encoded.word_count, load_word, zero)
    inverse, is_quantizable = 1 / step, screen_bound.is_quantizable(square)
    base, query = encoded.get_base_codes(row_start), encoded.get_query_codes(row_start)

    def quantize_word(word: Traced, totals: list[Value]) -> list[Value]:
        codes, errors = zip(
            *(screen_bound.quantize_coordinate(value, step, inverse) for value in load_word(word)), strict=True
        )
        packed = sum((code.astype("i4") & 255) << 8 * i for i, code in enumerate(codes))
        (base + word * PANEL_WIDTH).store(where(is_quantizable, packed, 0) ^ -0x7F7F7F80)
        return [add_squares(totals[0], list(codes)), add_squares(totals[1], list(errors))]

    code_square, error_square = fold_features(encoded.word_count, 64, quantize_word, [zero, zero])
    bounds = screen_bound.compute_row_bounds(variant, step, square, code_square, error_square, nan_addends)
    if projection_errors is not None:
        bounds = projection_bound.add_projection_error(bounds, projection_errors)
    for field, bound in enumerate(bounds):
        encoded.get_bound_pointer(row_start, field).store(bound)

    def write_query_segment(start: Traced, stop: Traced, _: Any) -> list[Value]:
        segment_pointer = query + (start + (start >> (SEGMENT_WORDS.bit_length() - 1))) * PANEL_WIDTH

        def copy_word(word: Traced, sums: list[Value]) -> list[Value]:
            signed = (base + word * PANEL_WIDTH).load(width) ^ -0x7F7F7F80
            (segment_pointer + (word - start + 1) * PANEL_WIDTH).store(signed)
            a, b, c, d = (signed << 24 - 8 * i >> 24 for i in range(4))
            return [sums[0] + a + b, sums[1] + c + d]

        segment_pointer.store(
            compute_bias_correction(PRODUCT, loop(start, stop, 1, copy_word, [integer_zero, integer_zero]))
        )
        return []

    with if_then((encoded.header + QUERY_CODES).load() != 0):
        _for_each_segment(encoded.word_count, write_query_segment, [])


@functools.cache
def build_encode_kernel(variant: Variant, is_pruned: bool) -> Any:
    """Build `encode(window, center_and_factor, block, copies_rows, projection)`, which fills a block with a header.

    `window` comes from `packing.allocate_window`. With `copies_rows`, the prepared rows are stored in the block too, in
    full cache lines, so the window needs a cache line of spare features. The kernel returns 0 if all rows are valid.
    If it `is_pruned`, it also fills the block of heads, by the words at `projection`.
    """
    work_dtype, width = variant.work, SHAPE.get_panel_width(variant.work)

    @traced(np.int64)
    def emit_body(
        window_address: Traced,
        quantizer_address: Traced,
        block_address: Traced,
        copies_rows: Traced,
        projection: Traced,
    ) -> Traced:
        window, center_and_factor = Pointer(window_address, np.int64), Pointer(quantizer_address, work_dtype)
        block, encoded = PanelBlock(variant, window), EncodedBlock(Pointer(block_address, np.int64))
        feature_count, values = block.feature_count, block.values

        def encode_window(row_start: Traced, invalid_mask: list[Traced]) -> list[Traced]:
            row_count = minimum(encoded.size - row_start, width)
            panel_invalid_mask = call_address(window[PACK_FUNCTION], window, row_start, row_count)
            # Where floats have narrower panels than codes, the last one may have no rows.
            nan_addends = where(row_count > 0, block.load_feature(values, feature_count), np.nan).astype(np.float32)
            with if_then(copies_rows != 0):
                stride = encoded.header[ROW_BYTES] >> work_dtype.itemsize.bit_length() - 1
                transpose_matrix(
                    values,
                    constant_like(row_start, width),
                    stride,
                    constant_like(row_start, width),
                    encoded.get_row_pointer(row_start).view(work_dtype),
                    stride,
                )
            z = transform_panel(block, center_and_factor)
            loop(
                feature_count,
                4 * encoded.word_count,
                1,
                lambda f, _: (z + f * width).store(constant_like(nan_addends, 0)),
            )
            _encode_panel(variant, encoded, row_start, z, nan_addends)
            if is_pruned:
                heads, errors = project_panel(Pointer(projection, np.int64), z, feature_count, width)
                encoded_heads = EncodedBlock(Pointer(encoded.header[HEADS], np.int64))
                _encode_panel(variant, encoded_heads, row_start, heads, nan_addends, errors)
            return [invalid_mask[0] | panel_invalid_mask]

        return loop(0, (encoded.size + PANEL_WIDTH - 1) & -PANEL_WIDTH, width, encode_window, [copies_rows * 0])[0]

    @callback(variant.formula.geometry, work_dtype.name, PRODUCT.name, is_pruned)
    def encode(window: int, center_and_factor: int, block: int, copies_rows: int, projection: int) -> int:
        return emit_body(window, center_and_factor, block, copies_rows, projection)

    return encode
