"""Packing of a host matrix of bytes, with any strides, into the rows of words of `contract.PackedSets`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...arithmetic import Traced, if_then, loop, minimum, where
from ..jit import types
from ..jit.compiling import kernel, make_array_type, traced
from ..jit.memory import Pointer

_WORD_BITS = 64
_PACKBITS_ORDER = [element ^ 7 for element in range(_WORD_BITS)]
_MAX_STEP = 4
"""Vector loads are not profitable for elements that are more bytes apart than this."""
_PACKED, _BY_COLUMNS = 0, -1
"""The two special layouts. Any other layout is the step between elements, in bytes."""


def _pack_by_rows(
    step: int, source: Pointer, row_count: Traced, column_count: Traced, stride: Traced, *target: Any
) -> None:
    out, word_count, mask, scratch = target
    span, byte_step = (8, 1) if step == _PACKED else (_WORD_BITS * step, step)
    last_word = (column_count - 1) >> (3 if step == _PACKED else 6)
    tail_bytes = (column_count - 1) * byte_step + 1 - last_word * span

    def load_word(pointer: Pointer) -> Traced:
        if step == _PACKED:
            return pointer.view(np.int64).load()
        return (pointer.load(span).shuffle([element * step for element in _PACKBITS_ORDER]) != 0).to_bitmask()

    def pack_row(i: Traced, _: Any) -> None:
        start, words = source + i * stride, out.view(np.int64) + i * word_count
        loop(0, last_word, 1, lambda word_index, _: words.__setitem__(word_index, load_word(start + word_index * span)))
        # The last word is loaded in full, from a copy if the load would overrun the matrix.
        tail, overruns = start + last_word * span, (row_count - 1 - i) * stride + tail_bytes < span
        with if_then(overruns):
            loop(0, tail_bytes, 1, lambda byte, _: scratch.__setitem__(byte, tail[byte]))
        words[word_count - 1] = i * 0
        words[last_word] = (
            load_word(Pointer(where(overruns, scratch.get_address(), tail.get_address()), np.uint8)) & mask
        )

    loop(0, row_count, 1, pack_row)


def _pack_by_columns(source: Pointer, row_count: Traced, column_count: Traced, stride: Traced, *target: Any) -> None:
    """Pack a column-major matrix, one word of 64 rows at a time. `row_count` must be at least 64."""
    out, word_count, mask, scratch = target
    last_word, out, scratch = (column_count - 1) >> 6, out.view(np.int64), scratch.view(np.int64)

    def pack_square(word_index: Traced, row_start: Traced) -> None:
        def add_byte(byte: Traced, words: list[Traced]) -> list[Traced]:
            bits = row_start.constant(0, np.uint8, _WORD_BITS)
            for bit in range(8):
                column = source + (
                    minimum(word_index * _WORD_BITS + byte * 8 + bit, column_count - 1) * stride + row_start
                )
                (column + 2 * _WORD_BITS).prefetch()  # Too many streams for the hardware prefetcher.
                bits = where(column.load(_WORD_BITS) != 0, bits | 0x80 >> bit, bits)
            return [words[0] | bits.astype(np.int64) << byte * 8]

        byte_count = minimum((column_count + 7 >> 3) - 8 * word_index, 8)
        (words,) = loop(0, byte_count, 1, add_byte, [row_start.constant(0, np.int64, _WORD_BITS)])
        scratch.store(words & where(word_index == last_word, mask, -1))
        loop(
            0,
            row_start * 0 + _WORD_BITS,
            1,
            lambda row, _: out.__setitem__((row_start + row) * word_count + word_index, scratch[row]),
        )

    def pack_word_column(word_index: Traced, _: Any) -> None:
        loop(
            0,
            row_count,
            _WORD_BITS,
            lambda row_start, _: pack_square(word_index, minimum(row_start, row_count - _WORD_BITS)),
        )

    loop(0, word_count, 1, pack_word_column)


@functools.cache
def _build_pack_kernel(layout: int) -> Callable[..., None]:
    fill = traced()(
        lambda *arguments: _pack_by_columns(*arguments) if layout == _BY_COLUMNS else _pack_by_rows(layout, *arguments)
    )
    axis = int(layout == _BY_COLUMNS)
    any_layout = types.Array(types.uint8, 2, "A", readonly=True)

    @kernel(types.void(any_layout, types.int64, make_array_type(np.uint64, 2), make_array_type(np.uint8)), layout)
    def pack(source: Any, mask: int, out: Any, scratch: Any) -> None:
        fill(source, source.shape[0], source.shape[1], source.strides[axis], out, out.shape[1], mask, scratch)

    return pack


@functools.cache
def _get_last_word_mask(bit_count: int) -> int:
    return int(np.packbits(np.arange(_WORD_BITS) < bit_count).view(np.int64)[0])


def pack_words(source: np.ndarray, bit_count: int, out: np.ndarray, *, packed: bool = False) -> None:
    """Fill `out` from the rows of `source`, which have one byte for each bit or, if `packed`, for each eight bits."""
    row_stride, column_stride = source.strides
    if not packed and row_stride == 1 and column_stride != 1 and len(source) >= _WORD_BITS:
        layout = _BY_COLUMNS
    else:
        if row_stride < 0 or not 0 < column_stride <= (1 if packed else _MAX_STEP):
            source, column_stride = np.ascontiguousarray(source), 1
        layout = _PACKED if packed else column_stride
    _build_pack_kernel(layout)(
        source.view(np.uint8),
        _get_last_word_mask((bit_count - 1) % _WORD_BITS + 1),
        out,
        np.empty(8 * _WORD_BITS, np.uint8),
    )
