"""A block of strings as patterns: sorted by length, one string per lane, in the narrowest lanes that fit.

Each group of `GROUP_ROWS` consecutive strings is sorted by descending length and split into panels. A panel's table has
`MASK_BYTES` for each mask of the alphabet and each word. Its longest string determines its `PanelConfig`.

Where enough strings have about the same length, a lane can be a single bit: see `bit_slices`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.edit_distance import make_low_mask
from ...algorithms.strings import FIRST_SYMBOL_MASK, LENGTH_MASK, Alphabet, Strings
from ...arithmetic import Traced, Value, loop, maximum, where
from ..jit import types
from ..jit.compiling import kernel, make_array_type, register_jitable, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer

GROUP_ROWS = 1024
CACHE_LINE = 64
MASK_BYTES = max(2 * SHAPE.register_bytes, CACHE_LINE)
"""Each step depends on the previous one, so a single register would leave most execution units idle."""
SLICE_BYTES, STRIP_POSITIONS = SHAPE.register_bytes, 4
"""In a bit-sliced panel, a mask has a register for each of `STRIP_POSITIONS` positions."""
SLOT_COUNT = GROUP_ROWS + 8 * SLICE_BYTES
"""The number of slots for a group's strings, in sorted order. Its last panel may have unused lanes."""
NULL_SLOT = SLOT_COUNT
"""The slot from which the distances of missing strings are read."""

KERNEL, TABLE, SLOT, MIN_LENGTH, MAX_LENGTH, CONFIG, PANEL_WORDS = range(7)
"""A panel's record: the addresses of its kernel and table, its first slot, its minimum and maximum length, and its
index in `PANEL_CONFIGS`.
"""


class PanelConfig(NamedTuple):
    """What a panel's kernel is compiled for."""

    word_bits: int
    lanes: int
    is_multiword: bool


PANEL_CONFIGS = (
    # At most 64 lanes, because a lane mask is an int64.
    *(PanelConfig(bits, min(8 * MASK_BYTES // bits, 64), False) for bits in (8, 16, 32, 64)),
    PanelConfig(32, MASK_BYTES // 4, True),  # For multiword patterns, 32-bit words need less padding than 64-bit.
    PanelConfig(64, 1, True),  # For a string that is much longer than most others.
    PanelConfig(STRIP_POSITIONS, 8 * SLICE_BYTES, True),
)
_MULTIWORD, _SINGLE_LANE, SLICED = range(4, 7)
_WORD_BITS, _LANES = (tuple(config[field] for config in PANEL_CONFIGS) for field in (0, 1))
_SINGLE_LANE_THRESHOLD, _MAX_SLICED_LENGTH = 256, (1 << 15) - 1
_RADIX = 256
_MIN_COMPARED_BITS = 32
"""A narrower word has fewer characters than an alphabet has symbols."""

LANE_LAYOUT, SLICED_LAYOUT = range(2)
"""The layouts of tables: for searches that prune, and for computing every pair."""


class Tables(NamedTuple):
    """The arrays of a block's patterns."""

    panels: np.ndarray
    groups: np.ndarray
    """Each group's first panel, and the end of the last group's."""
    lengths: np.ndarray
    rows: np.ndarray
    """For each slot of each group, as int32: its string's length, and its row or -1."""
    slots: np.ndarray
    """Each row's slot in its group, as uint16."""
    masks: np.ndarray


@register_jitable
def _choose_narrowest_config(length: int) -> int:
    return (length > 8) + (length > 16) + (length > 32) + (length > 64)


@register_jitable
def _choose_config(lengths: Any, string_count: int, layout: int) -> int:
    """Return the index in `PANEL_CONFIGS` for a panel that starts with the first of `string_count` strings."""
    max_length = lengths[0]
    if layout == SLICED_LAYOUT and 16 < max_length <= _MAX_SLICED_LENGTH:
        lane_cost = 0  # Instructions for each character of a text, times the bits of a register.
        for lane in range(min(string_count, _LANES[SLICED])):
            length = lengths[lane]
            lane_cost += (
                12 * _WORD_BITS[_choose_narrowest_config(length)] if length <= 64 else 19 * ((length + 31) & -32)
            )
        if 9 * (max_length + STRIP_POSITIONS) * _LANES[SLICED] < lane_cost:
            return SLICED
    # A panel costs as much as five single-lane panels of its maximum length.
    if max_length > _SINGLE_LANE_THRESHOLD and lengths[4] < max_length // 2:
        return _SINGLE_LANE
    return _choose_narrowest_config(max_length)


@register_jitable
def _sort_by_descending_length(row_lengths: Any, order: Any, scratch: Any) -> None:
    """Write the order of a group's rows to `order`, by a radix sort on one byte of the length at a time."""
    max_length, shift, bucket_offsets = 0, 0, scratch[GROUP_ROWS : GROUP_ROWS + _RADIX]
    for row in range(len(row_lengths)):
        max_length, order[row] = max(max_length, row_lengths[row]), row
    while (max_length + 1) >> shift:
        bucket_offsets[:] = 0
        for index in range(len(row_lengths)):
            scratch[index] = order[index]
            bucket_offsets[np.uint8((max_length - row_lengths[index]) >> shift)] += 1
        total = 0
        for digit in range(_RADIX):
            total, bucket_offsets[digit] = total + bucket_offsets[digit], total
        for row in scratch[: len(row_lengths)]:
            key = np.uint8((max_length - row_lengths[np.uint64(row)]) >> shift)
            order[np.uint64(bucket_offsets[key])] = row
            bucket_offsets[key] += 1
        shift += 8


_INT64 = types.int64
_INT64_ARRAY = make_array_type(np.int64)
_INT32_ARRAY = make_array_type(np.int32)
_RECORD_ARRAY = make_array_type(np.int64, 2)


@functools.cache
def _build_split_kernel() -> Any:
    @kernel(
        types.Tuple((_INT64, _INT64))(
            _INT64_ARRAY,
            _INT64,
            _INT64,
            _RECORD_ARRAY,
            _INT64_ARRAY,
            _INT32_ARRAY,
            _INT32_ARRAY,
            make_array_type(np.uint16),
        )
    )
    def split_into_panels(
        row_lengths: Any, mask_count: int, layout: int, panels: Any, groups: Any, lengths: Any, rows: Any, slots: Any
    ) -> tuple[int, int]:
        """Fill the records, with offsets as table addresses. Return the tables' bytes and a mask of the configs."""
        panel_count = table_bytes = config_mask = groups[0] = 0
        for group in range(len(groups) - 1):
            group_lengths = lengths[group * SLOT_COUNT :]
            group_rows = rows[group * SLOT_COUNT :]
            row_start = group * GROUP_ROWS
            string_count = 0
            slot = 0
            _sort_by_descending_length(row_lengths[row_start : row_start + GROUP_ROWS], group_rows, group_lengths)
            for index in range(min(len(row_lengths) - row_start, GROUP_ROWS)):
                row = np.uint64(group_rows[index] + row_start)
                group_lengths[index], group_rows[index], slots[row] = (
                    row_lengths[row],
                    row,
                    index if row_lengths[row] >= 0 else NULL_SLOT,
                )
                string_count += row_lengths[row] >= 0
            group_lengths[string_count:SLOT_COUNT], group_rows[string_count:SLOT_COUNT] = 0, -1
            while slot < string_count:
                config, panel = _choose_config(group_lengths[slot:], string_count - slot, layout), panels[panel_count]
                slot_stop, word_bits = min(slot + _LANES[config], string_count), _WORD_BITS[config]
                panel[TABLE], panel[SLOT], panel[CONFIG] = table_bytes, slot, config
                panel[MIN_LENGTH], panel[MAX_LENGTH] = group_lengths[slot_stop - 1], group_lengths[slot]
                table_bytes += (
                    max(-(-group_lengths[slot] // word_bits), 1) * mask_count * word_bits * _LANES[config] // 8
                )
                table_bytes += -table_bytes % CACHE_LINE
                slot, panel_count, config_mask = slot_stop, panel_count + 1, config_mask | 1 << config
            groups[group + 1] = panel_count
        return table_bytes, config_mask

    return split_into_panels


def _set_masks_by_comparison(
    config: PanelConfig,
    points: Pointer,
    length: Traced,
    symbols: Pointer,
    mask_count: Traced,
    table: Pointer,
    lane: Traced,
) -> None:
    """Write a string's lane of a table, by one vector comparison for each symbol and word."""
    zero, word_bits = length.constant(0, f"u{config.word_bits // 8}"), config.word_bits

    def set_word(start: Traced, _: Any) -> None:
        masks = table.view(zero.dtype) + ((start >> word_bits.bit_length() - 1) * mask_count * config.lanes + lane)
        characters, length_mask = (points + start).load(word_bits), make_low_mask(length - start, zero)

        def set_symbol_mask(mask_index: Value, _: Any) -> None:
            is_match = characters == symbols[mask_index - FIRST_SYMBOL_MASK]
            masks[mask_index * config.lanes] = is_match.to_bitmask().astype(zero.dtype) & length_mask

        masks[LENGTH_MASK * config.lanes] = length_mask
        loop(FIRST_SYMBOL_MASK, mask_count, 1, set_symbol_mask)

    loop(0, length, word_bits, set_word)


def _set_masks_by_bit(
    config: PanelConfig,
    points: Pointer,
    length: Traced,
    mask_indices: Pointer,
    digit_count: int,
    mask_count: Traced,
    table: Pointer,
    lane: Traced,
) -> None:
    """Write a string's lane of a table, by setting one bit for each character. Words are little-endian."""
    word_bits, mask_bytes = config.word_bits, config.word_bits * config.lanes // 8
    is_sliced, one = config is PANEL_CONFIGS[SLICED], length.constant(1, np.uint8)

    def set_character_bits(t: Traced, _: Any) -> None:
        word, position_in_word = t >> word_bits.bit_length() - 1, t & (word_bits - 1)
        bit_index = position_in_word * config.lanes + lane if is_sliced else lane * word_bits + position_in_word
        masks = table + (word * mask_count * mask_bytes + (bit_index >> 3))
        bit = one << (bit_index & 7).astype(np.uint8)
        entry = mask_indices + points[t].astype(np.int64) * digit_count
        for mask_index in (LENGTH_MASK, *(entry[digit].astype(np.int64) for digit in range(digit_count))):
            masks[mask_index * mask_bytes] = masks[mask_index * mask_bytes] | bit

    loop(0, length, 1, set_character_bits)


@functools.cache
def _build_mask_kernel(point_dtype: np.dtype[Any], digit_count: int) -> Any:
    @traced()
    def set_panel_masks(
        record: Pointer,
        rows: Pointer,
        lengths: Pointer,
        starts: Pointer,
        points: Pointer,
        point_count: Traced,
        symbols: Pointer,
        mask_indices: Pointer,
        mask_count: Traced,
    ) -> None:
        table, slot = Pointer(record[TABLE], np.uint8), record[SLOT]

        def set_string_masks(config: PanelConfig, lane: Traced, _: Any) -> None:
            start = starts[maximum(rows[slot + lane], 0).astype(np.int64)]
            length = lengths[slot + lane].astype(np.int64)
            if digit_count == 1 and config.word_bits >= _MIN_COMPARED_BITS:
                # Comparisons load full words, so the last strings of the block are written bit by bit.
                uses_comparison = start + length + config.word_bits <= point_count
                _set_masks_by_comparison(
                    config, points + start, where(uses_comparison, length, 0), symbols, mask_count, table, lane
                )
                length = where(uses_comparison, 0, length)
            _set_masks_by_bit(config, points + start, length, mask_indices, digit_count, mask_count, table, lane)

        for config_index, config in enumerate(PANEL_CONFIGS):
            loop(
                0,
                where(record[CONFIG] == config_index, slot * 0 + config.lanes, 0),
                1,
                functools.partial(set_string_masks, config),
            )

    point_array, mask_indices = make_array_type(point_dtype, readonly=True), make_array_type(np.uint16, 2)
    signature = types.void(
        _RECORD_ARRAY,
        _INT64_ARRAY,
        _INT32_ARRAY,
        _INT32_ARRAY,
        _INT64_ARRAY,
        point_array,
        point_array,
        mask_indices,
        _INT64,
        _INT64,
        _INT64_ARRAY,
    )

    @kernel(signature, point_dtype.name, digit_count)
    def set_masks(
        panels: Any,
        groups: Any,
        lengths: Any,
        rows: Any,
        starts: Any,
        points: Any,
        symbols: Any,
        mask_indices: Any,
        mask_count: int,
        masks_address: int,
        kernel_addresses: Any,
    ) -> None:
        for group in range(len(groups) - 1):
            group_rows, group_lengths = rows[group * SLOT_COUNT :], lengths[group * SLOT_COUNT :]
            for index in range(groups[group], groups[group + 1]):
                panel = panels[index]
                panel[TABLE], panel[KERNEL] = panel[TABLE] + masks_address, kernel_addresses[panel[CONFIG]]
                set_panel_masks(
                    panel, group_rows, group_lengths, starts, points, len(points), symbols, mask_indices, mask_count
                )

    return set_masks


def build_tables(
    strings: Strings, alphabet: Alphabet, layout: int, get_kernel_address: Callable[[PanelConfig], int]
) -> Tables | None:
    """Return the tables of `strings`, or None if `layout` is bit-sliced and that is profitable for no panel."""
    group_count, points = -(-len(strings) // GROUP_ROWS), strings.points
    max_panel_count = len(strings) // _LANES[_MULTIWORD - 1] + group_count + len(points) // _SINGLE_LANE_THRESHOLD
    panels, groups = np.empty((max_panel_count, PANEL_WORDS), np.int64), np.empty(group_count + 1, np.int64)
    lengths, rows = np.empty((2, group_count * SLOT_COUNT + _RADIX), np.int32)
    slots = np.empty(len(strings), np.uint16)
    table_bytes, config_mask = _build_split_kernel()(
        strings.signed_lengths, alphabet.mask_count, layout, panels, groups, lengths, rows, slots
    )
    if layout == SLICED_LAYOUT and not config_mask >> SLICED:
        return None
    kernel_addresses = np.array(
        [get_kernel_address(config) if config_mask >> index & 1 else 0 for index, config in enumerate(PANEL_CONFIGS)]
    )
    masks = np.zeros(table_bytes + CACHE_LINE, np.uint8)
    alphabet_arguments = alphabet.symbols.astype(points.dtype), alphabet.mask_indices, alphabet.mask_count
    start = (masks.ctypes.data + CACHE_LINE - 1) & -CACHE_LINE
    _build_mask_kernel(points.dtype, alphabet.digit_count)(
        panels, groups, lengths, rows, strings.starts, points, *alphabet_arguments, start, kernel_addresses
    )
    return Tables(panels, groups, lengths, rows, slots, masks)
