"""Bit-sliced intersection counts for 256 pairs at once.

A panel of 256 rows is stored as slices: slice f is a vector with bit f of every row. Adding the slices of a query's set
bits in carry-save adders gives each row's intersection size, with one binary digit in each of a few vectors. That takes
under five logical instructions for each *set* bit of the query and 256 pairs, which is faster than a population count
for each word of each pair, even where the processor has a vector population count.

A slice is 16 lanes of 16 bits, and row 16 b + l is bit b of lane l.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...arithmetic import Traced, count_bits, if_then, loop, minimum
from ..dense.panels import load_transposed
from ..jit import types
from ..jit.compiling import kernel, make_array_type, traced
from ..jit.machine import FEATURES
from ..jit.memory import Pointer

PANEL_ROWS = 256
ADDER_INPUTS = 16
"""The number of slices that are added at a time. A query's list is padded to a multiple of it with a slice of zeros."""
SLICE_WORDS = PANEL_ROWS // 64
CARRY_WORDS = (PANEL_ROWS + ADDER_INPUTS) * SLICE_WORDS
"""The size of the scratch memory of `sum_slices`, in words."""

_MAX_TERMS = ADDER_INPUTS * 255
"""A sum of this many terms fits the 12 binary digits that are kept."""
_HAS_TERNARY_LOGIC = "avx512vl" in FEATURES
_PARITY, _MAJORITY = 0b10010110, 0b11101000


def _apply_truth_table(table: int, a: Traced, b: Traced, c: Traced) -> Traced:
    """Return bit 4 a + 2 b + c of the truth `table`, in one instruction. LLVM does not select it for an adder."""
    return a.wrap(a.call("llvm.x86.avx512.pternlog.q.256", a, b, c, a.constant(table, np.int32)))


def _transpose_bits(vectors: Sequence[Traced]) -> list[Traced]:
    """Transpose 16 x 16 bits in each lane: bit b of vector f becomes bit f of vector b."""
    vectors = [vector.view(np.uint16) for vector in vectors]
    for shift, mask in (8, 0x00FF), (4, 0x0F0F), (2, 0x3333), (1, 0x5555):
        for low in (i for i in range(16) if not i & shift):
            swapped = (vectors[low] >> shift ^ vectors[low + shift]) & mask
            vectors[low], vectors[low + shift] = vectors[low] ^ swapped << shift, vectors[low + shift] ^ swapped
    return vectors


class _Adder:
    """Four binary digits of 256 sums."""

    def __init__(self, digits: Sequence[Traced]) -> None:
        self.digits = list(digits)

    def add(self, load_term: Callable[[int], Traced]) -> Traced:
        """Add `ADDER_INPUTS` terms, and return the carry out of the last digit."""
        if _HAS_TERNARY_LOGIC:
            return self._compute_carry(4, load_term, 0)
        (x, parity), digit = self._compute_carry_pair(3, load_term, 0), self.digits[3]
        self.digits[3] = digit ^ parity
        return (parity & digit) | (~parity & x)

    def _compute_carry(self, digit_index: int, load_term: Callable[[int], Traced], term_start: int) -> Traced:
        """Return the carry into digit `digit_index` from the `2 ** digit_index` terms that start at `term_start`."""
        if digit_index == 0:
            return load_term(term_start)
        x, y = (
            self._compute_carry(digit_index - 1, load_term, start)
            for start in (term_start, term_start + (1 << digit_index - 1))
        )
        digit = self.digits[digit_index - 1]
        self.digits[digit_index - 1] = _apply_truth_table(_PARITY, x, y, digit)
        return _apply_truth_table(_MAJORITY, x, y, digit)

    def _compute_carry_pair(
        self, digit_index: int, load_term: Callable[[int], Traced], term_start: int
    ) -> tuple[Traced, Traced]:
        """Return two consecutive carries x and y into a digit, encoded as (x, x ^ y), which saves gates."""
        if digit_index == 0:
            x = load_term(term_start)
            return x, x ^ load_term(term_start + 1)
        starts = term_start, term_start + (1 << digit_index)
        # Two full adders in eight gates, not ten (Demenkov, Kojevnikov, Kulikov and Yaroslavtsev, 2010).
        x, parity = self._compute_carry_pair(digit_index - 1, load_term, starts[0])
        partial_sum = self.digits[digit_index - 1] ^ parity
        propagated = parity | (x ^ self.digits[digit_index - 1])
        x, parity = self._compute_carry_pair(digit_index - 1, load_term, starts[1])
        self.digits[digit_index - 1] = partial_sum ^ parity
        return partial_sum ^ propagated, propagated ^ (~parity & (x ^ partial_sum))


def sum_slices(panel: Pointer, slice_offsets: Pointer, slice_count: Traced, carries: Pointer, counts: Pointer) -> None:
    """Add the `slice_count` slices at `slice_offsets` (in words) of `panel`, and store each row's sum as an int32."""
    zero = slice_count.constant(0, np.int64, SLICE_WORDS)

    def sum_chunk(chunk_start: Traced, _: Any) -> None:
        group_count, chunk_offsets = minimum(slice_count - chunk_start, _MAX_TERMS) >> 4, slice_offsets + chunk_start

        def add_slices(group: Traced, digits: list[Traced]) -> list[Traced]:
            adder, group_offsets = _Adder(digits), chunk_offsets + group * ADDER_INPUTS
            carry = adder.add(lambda i: (panel + (group_offsets + i).load().astype(np.int64)).load(SLICE_WORDS))
            (carries + group * SLICE_WORDS).store(carry)
            return adder.digits

        def add_ripple_carry(carry: Traced, digits: list[Traced]) -> list[Traced]:
            sums = []
            for digit in digits:
                sums.append(digit ^ carry)
                carry = digit & carry
            return sums

        def add_carries(group: Traced, digits: list[Traced]) -> list[Traced]:
            adder = _Adder(digits[:4])
            carry = adder.add(lambda i: (carries + (group + i) * SLICE_WORDS).load(SLICE_WORDS))
            return adder.digits + add_ripple_carry(carry, digits[4:])

        def add_carry(group: Traced, digits: list[Traced]) -> list[Traced]:
            return add_ripple_carry((carries + group * SLICE_WORDS).load(SLICE_WORDS), digits)

        low = loop(0, group_count, 1, add_slices, [zero] * 4)
        high = loop(0, group_count & -ADDER_INPUTS, ADDER_INPUTS, add_carries, [zero] * 8)
        high = loop(group_count & -ADDER_INPUTS, group_count, 1, add_carry, high)
        sums = [vector.astype(np.int32) for vector in _transpose_bits(low + high + [zero] * 4)]
        with if_then(chunk_start == 0):
            for i, vector in enumerate(sums):
                (counts + 16 * i).store(vector)
        with if_then(chunk_start != 0):
            for i, vector in enumerate(sums):
                (counts + 16 * i).store((counts + 16 * i).load(16) + vector)

    loop(0, slice_count, _MAX_TERMS, sum_chunk)


@traced()
def _slice_panel(
    rows: Pointer, word_count: Traced, order: Pointer, row_start: Traced, row_count: Traced, out: Pointer
) -> None:
    uint16_count, out = word_count * 4, out.view(np.uint16) + row_start * (word_count * 4 + 1)

    def gather(b: Traced, _: Any) -> None:
        row_indices = [(order + minimum(row_start + 16 * b + lane, row_count - 1)).load() for lane in range(16)]
        starts = [rows.view(np.uint16) + row_index.astype(np.int64) * uint16_count for row_index in row_indices]

        def copy_transposed(uint16_index: Traced, _: Any) -> None:
            for i, vector in enumerate(load_transposed(starts, uint16_index, np.dtype(np.uint16))):
                (out + ((uint16_index + i) * PANEL_ROWS + 16 * b)).store(vector)

        loop(0, uint16_count, 8, copy_transposed)

    def transpose_in_place(uint16_index: Traced, _: Any) -> None:
        pointers = [out + (uint16_index * PANEL_ROWS + 16 * i) for i in range(16)]
        for pointer, vector in zip(pointers, _transpose_bits([pointer.load(16) for pointer in pointers]), strict=True):
            pointer.store(vector)

    loop(0, row_start.constant(16, np.int64), 1, gather)
    loop(0, uint16_count, 1, transpose_in_place)
    (out + uint16_count * PANEL_ROWS).store(row_start.constant(0, np.uint16, 16))


def get_panel_word_count(row_word_count: Any) -> Any:
    """Return the size of a panel in words: the slices of its rows, the slice of zeros, and padding to a cache line."""
    return (64 * row_word_count + ADDER_INPUTS) * SLICE_WORDS


@functools.cache
def _build_slice_kernel() -> Callable[..., None]:
    @kernel(
        types.void(make_array_type(np.uint64, 2, readonly=True), make_array_type(np.int32), make_array_type(np.int64))
    )
    def slice_rows(rows: Any, order: Any, out: Any) -> None:
        for row_start in range(0, len(order), PANEL_ROWS):
            _slice_panel(rows, rows.shape[1], order, row_start, len(order), out)

    return slice_rows


def build_panels(rows: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the bit-sliced panels of `rows`, permuted by `order`. The last row is repeated to fill the last panel."""
    length = -(-len(rows) // PANEL_ROWS) * get_panel_word_count(rows.shape[1])
    buffer = np.empty(length + 8, np.int64)
    panels = buffer[-buffer.ctypes.data // 8 % 8 :][:length]
    _build_slice_kernel()(rows, order, panels)
    return panels


_BITS_OF_BYTE = np.argsort(
    -np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little").astype(int), kind="stable"
)
_SLICE_OFFSETS_BY_BYTE = _BITS_OF_BYTE * SLICE_WORDS


@functools.cache
def _build_list_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    @traced()
    def list_row(
        rows: Pointer, word_count: Traced, row: Traced, complement_mask: Traced, table: Pointer, *target: Any
    ) -> None:
        out, start = target
        row_bytes = (rows + row.astype(np.int64) * word_count).view(np.uint8)

        def list_byte(byte: Traced, state: list[Traced]) -> list[Traced]:
            # Branchless: all eight offsets are written, and the next byte's offsets overwrite the unused ones.
            bits = ((row_bytes + byte).load().astype(np.int64) ^ complement_mask) & 255
            (out + state[0]).store((table + bits * 8).load(8) + state[1])
            return [state[0] + count_bits(bits), state[1] + 8 * SLICE_WORDS]

        offset, zeros = loop(0, word_count * 8, 1, list_byte, [start, start.constant(0, dtype, 8)])
        for i in 0, 8:
            (out + (offset + i)).store(zeros)

    row_array = make_array_type(np.uint64, 2, readonly=True)
    int32_array = make_array_type(np.int32)
    list_array = make_array_type(dtype)

    @kernel(
        types.void(row_array, int32_array, int32_array, make_array_type(np.int64), list_array, list_array), dtype.name
    )
    def list_rows(rows: Any, order: Any, counts: Any, starts: Any, table: Any, out: Any) -> None:
        for i in range(len(order)):
            complement_mask = -1 if counts[i] > 32 * rows.shape[1] else 0
            list_row(rows, rows.shape[1], order[i], complement_mask, table, out, starts[i])

    return list_rows


def build_slice_lists(rows: np.ndarray, order: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start of each row's list, and the lists of slice offsets for `sum_slices`.

    The rows are permuted by `order`, and `counts` are their set sizes in that order. A row with more than half of its
    bits set lists its complement.
    """
    bit_count = 64 * rows.shape[1]
    dtype = np.dtype(np.uint16 if bit_count * SLICE_WORDS < 1 << 16 else np.uint32)
    starts = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(
        np.maximum(np.minimum(counts, bit_count - counts) + ADDER_INPUTS - 1 & -ADDER_INPUTS, ADDER_INPUTS),
        out=starts[1:],
    )
    slice_offsets = np.empty(starts[-1] + ADDER_INPUTS, dtype)
    _build_list_kernel(dtype)(rows, order, counts, starts, _SLICE_OFFSETS_BY_BYTE.astype(dtype).ravel(), slice_offsets)
    return starts, slice_offsets
