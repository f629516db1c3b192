"""Bit-sliced Levenshtein distances: a register holds one position of hundreds of patterns.

It needs no padding of patterns to words, and no shifts or additions: a matrix entry costs 8 logical operations,
against 12 for one-word lanes and 19 for multiword lanes. But every pattern costs as much as the longest.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ...algorithms.edit_distance import advance_edit_state
from ...algorithms.strings import LENGTH_MASK
from ...arithmetic import Traced, Value, loop, loop_while
from ...arithmetic.traced import get_llvm_type
from ..jit.memory import Pointer
from .tables import SLICE_BYTES, STRIP_POSITIONS

MAX_PLANE_COUNT = 16
_SLICE_WORDS = SLICE_BYTES // 8
_OUTPUT_LANES = 32


class Panel(Protocol):
    """The members of `lanes._Panel` that the bit-sliced kernel uses."""

    text_length: Traced
    mask_count: Traced
    max_length: Traced
    table: Traced
    flags: Traced

    def load_match_mask(self, t: Value, load: Callable[[Traced], Traced]) -> Traced: ...


def _add_to_counters(planes: Pointer, plane_count: Traced, addends: list[Traced]) -> None:
    """Add `addends`, a power-of-two number of bit vectors, to each lane's counter of `plane_count` bit planes."""

    def get_plane(index: Value) -> Pointer:
        return planes + index * _SLICE_WORDS

    digit = 0
    while len(addends) > 1:
        total, carries = get_plane(digit).load(_SLICE_WORDS), []
        for a, b in zip(addends[::2], addends[1::2], strict=True):
            carries.append(a & b | (a ^ b) & total)
            total = total ^ (a ^ b)
        get_plane(digit).store(total)
        addends, digit = carries, digit + 1

    def add_ripple_carry(index: Traced, carry: list[Traced]) -> list[Traced]:
        old = get_plane(index).load(_SLICE_WORDS)
        get_plane(index).store(old ^ carry[0])
        return [old & carry[0]]

    loop(digit, plane_count, 1, add_ripple_carry, addends)


def count_edits_bit_sliced(panel: Panel, store_deltas: Callable[[Traced, Traced], None]) -> None:
    """Trace `store_deltas(lane, deltas)` for each vector of lanes; distance = deltas - pattern length + text length."""
    zero, planes = panel.text_length.constant(0, np.uint64, _SLICE_WORDS), Pointer(panel.flags, np.uint64)
    carry_buffer = planes + MAX_PLANE_COUNT * _SLICE_WORDS
    plane_count = loop_while(
        lambda current: panel.max_length * 2 >> current[0] != 0,
        lambda current: [current[0] + 1],
        [panel.text_length * 0],
    )[0]
    loop(0, MAX_PLANE_COUNT + 2 * panel.text_length, 1, lambda index, _: (planes + index * _SLICE_WORDS).store(zero))

    def process_strip(strip_start: Traced, _: Any) -> None:
        table = Pointer(panel.table, np.uint64) + strip_start * panel.mask_count * _SLICE_WORDS

        def make_loader(position: int) -> Callable[[Value], Traced]:
            return lambda mask_index: (
                table + mask_index * (STRIP_POSITIONS * _SLICE_WORDS) + position * _SLICE_WORDS
            ).load(_SLICE_WORDS)

        def step(t: Traced, state: list[Traced]) -> list[Traced]:
            pointers, next_state = [carry_buffer + (2 * t + index) * _SLICE_WORDS for index in range(2)], []
            carries = [pointer.load(_SLICE_WORDS) for pointer in pointers]
            for position in range(STRIP_POSITIONS):
                match_mask = panel.load_match_mask(t, make_loader(position))
                position_state, carries = advance_edit_state(
                    state[2 * position : 2 * position + 2], match_mask, carries, is_bit_sliced=True
                )
                next_state += position_state
            for pointer, carry in zip(pointers, carries, strict=True):
                pointer.store(carry)
            return next_state

        state = loop(0, panel.text_length, 1, step, [~zero, zero] * STRIP_POSITIONS)
        _add_to_counters(
            planes,
            plane_count,
            [
                (~bits if state_index % 2 else bits) & make_loader(state_index // 2)(LENGTH_MASK)
                for state_index, bits in enumerate(state)
            ],
        )

    def extract_counters(lane: Traced, _: Any) -> None:
        def shift_in(index: Traced, total: list[Traced]) -> list[Traced]:
            word = ((planes + (plane_count - 1 - index) * _SLICE_WORDS).view(np.uint32) + (lane >> 5)).load()
            bits = word.wrap(word.builder.bitcast(word.ir, get_llvm_type(bool, _OUTPUT_LANES)), bool)
            return [total[0] + total[0] + bits.astype(np.uint16)]

        store_deltas(
            lane, loop(0, plane_count, 1, shift_in, [lane.constant(0, np.uint16, _OUTPUT_LANES)])[0].astype(np.int32)
        )

    loop(0, panel.max_length, STRIP_POSITIONS, process_strip)
    loop(0, panel.text_length * 0 + 8 * SLICE_BYTES, _OUTPUT_LANES, extract_counters)
