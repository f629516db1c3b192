"""The kernel that computes one text against panels of patterns (see `tables`), and prunes the panels in a search."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...algorithms.edit_distance import (
    MAX_FLAG_COUNT,
    StringFormula,
    StringPair,
    compute_string_distance,
    finalize_counts,
    make_low_mask,
    popcount_int32,
)
from ...algorithms.strings import LENGTH_MASK, MAX_STRING_LENGTH
from ...arithmetic import Traced, Value, if_else, if_then, loop, loop_while, maximum, minimum, where
from ...contract import CONSTANT_COUNT, Variant
from ..blocks import SHARED_WORDS
from ..dense.panels import get_cache_key
from ..jit.compiling import callback, traced
from ..jit.memory import Pointer, for_each_bit
from .bit_slices import MAX_PLANE_COUNT, count_edits_bit_sliced
from .tables import (
    CACHE_LINE,
    KERNEL,
    MASK_BYTES,
    MAX_LENGTH,
    MIN_LENGTH,
    PANEL_CONFIGS,
    PANEL_WORDS,
    SLICED,
    SLOT,
    TABLE,
    PanelConfig,
)

# The header of x, for one call.
TEXT_STARTS, TEXT_LENGTHS, CONSTANTS, IS_NORMALIZED, TEXTS, MASK_COUNT = range(SHARED_WORDS, SHARED_WORDS + 6)
"""The texts' starts and lengths (-1 if missing), the constants, `StringFormula.is_normalized`, the texts as mask
indices of y's alphabet, and its mask count.
"""
PANELS, GROUPS, PATTERN_LENGTHS, ROWS, ROW_SLOTS, UNPRUNED_PANELS, UNPRUNED_GROUPS = range(
    MASK_COUNT + 1, MASK_COUNT + 8
)
"""The `Tables` of y, and the panels and groups to use where a limit is too large for pruning."""
USES_Y_LIMITS, SLOT_LIMITS, PANEL_LIMITS, CANDIDATE_SLOTS, DISTANCES, FLAGS = range(
    UNPRUNED_GROUPS + 1, UNPRUNED_GROUPS + 7
)
"""Whether the limits of y apply. Then scratch arrays, indexed by slot: those limits, each panel's maximum limit (at
its first slot), the candidate slots, and the distances. Then the memory of `FlagStorage`.
"""
GROUP_START, CANDIDATE_COUNT, PREFETCH_ADDRESS = range(FLAGS + 1, FLAGS + 4)
"""The current group's first slot, the number of candidates (-1 outside a search), and the output row to prefetch."""


def get_flag_word_count(max_text_length: int, max_pattern_length: int) -> int:
    """Return the size of the memory at `FLAGS`, in int64 words."""
    return (max_text_length * MAX_FLAG_COUNT + max_pattern_length // 32 + MAX_PLANE_COUNT + 2) * MASK_BYTES // 8


class _Panel:
    """A text and a panel's record."""

    def __init__(self, digit_count: int, header: Pointer, record: Pointer, row: Traced) -> None:
        def get_array(field_index: int, dtype: Any) -> Pointer:
            return Pointer((header + field_index).load(), dtype)

        self.text_length = (get_array(TEXT_LENGTHS, np.int64) + row).load()
        self.mask_count = (header + MASK_COUNT).load()
        self.slot, self.min_length, self.max_length = (
            (record + field).load() for field in (SLOT, MIN_LENGTH, MAX_LENGTH)
        )
        self.pattern_lengths = get_array(PATTERN_LENGTHS, np.int32) + ((header + GROUP_START).load() + self.slot)
        self.table, self.flags = (record + TABLE).load(), ((header + FLAGS).load() + (CACHE_LINE - 1)) & -CACHE_LINE
        self._text = get_array(TEXTS, np.uint16) + (get_array(TEXT_STARTS, np.int64) + row).load() * digit_count
        self._digit_count = digit_count

    def load_match_mask(self, t: Value, load: Callable[[Traced], Traced]) -> Traced:
        """Return the AND of all masks of character `t` of the text. `load(mask_index)` loads one mask."""
        mask_indices = (
            (self._text + (t * self._digit_count + digit)).load().astype(np.int64) for digit in range(self._digit_count)
        )
        return functools.reduce(lambda a, b: a & b, map(load, mask_indices))


class FlagStorage(StringPair):
    """The scratch memory of a `StringPair` in SIMD lanes."""

    flags: Pointer

    def _get_flag_pointer(self, t: Value, flag_index: int, flag_count: int) -> Pointer:
        return self.flags + (t * flag_count + flag_index) * self.zero.lanes

    def store_flags(self, t: Value, flags: Sequence[Value]) -> None:
        for flag_index, flag in enumerate(flags):
            self._get_flag_pointer(t, flag_index, len(flags)).store(flag)

    def load_flags(self, t: Value, flag_count: int) -> list[Value]:
        return [
            self._get_flag_pointer(t, flag_index, flag_count).load(self.zero.lanes) for flag_index in range(flag_count)
        ]

    def store_word(self, word: Value, bits: Value) -> None:
        self._get_flag_pointer(self.max_text_length * MAX_FLAG_COUNT + word, 0, 1).store(bits)

    def load_word(self, word: Value) -> Traced:
        return self._get_flag_pointer(self.max_text_length * MAX_FLAG_COUNT + word, 0, 1).load(self.zero.lanes)


class _Lanes(FlagStorage):
    """A text and a panel, with one pattern in each lane."""

    def __init__(self, config: PanelConfig, panel: _Panel) -> None:
        self._panel, self._lanes, bits = panel, config.lanes, config.word_bits
        self.zero, self.max_text_length = (
            panel.text_length.constant(0, f"u{bits // 8}", config.lanes),
            panel.text_length,
        )
        self.pattern_lengths = panel.pattern_lengths.load(config.lanes)
        self.word_count = (panel.max_length + (bits - 1)) >> (bits.bit_length() - 1) if config.is_multiword else None
        self._table, self.flags = Pointer(panel.table, self.zero.dtype), Pointer(panel.flags, self.zero.dtype)

    def _load_mask(self, word: Value, mask_index: Value) -> Traced:
        return (self._table + word * self._panel.mask_count * self._lanes + mask_index * self._lanes).load(self._lanes)

    def load_match_mask(self, word: Value, t: Value) -> Traced:
        return self._panel.load_match_mask(t, functools.partial(self._load_mask, word))

    def load_length_mask(self, word: Value) -> Traced:
        return self._load_mask(word, LENGTH_MASK)


def _may_be_within(variant: Variant, config: PanelConfig, panel: _Panel, limit: Traced, c: Sequence[Value]) -> Traced:
    """Return False only if every pattern exceeds `limit`, by its length or by its characters that the text lacks."""
    formula, text_length, word_bits = variant.formula, panel.text_length, config.word_bits
    assert isinstance(formula, StringFormula)
    result_info = np.finfo(variant.result)  # A distance slightly above the limit may be rounded to it.
    limit = (limit + float(result_info.smallest_subnormal)) * (1 + max(2 * float(result_info.eps), 1e-9))
    float_max_deficit = formula.max_deficit(
        limit, panel.max_length.astype(np.float64), text_length.astype(np.float64), c
    )
    max_deficit = minimum(float_max_deficit, 2.0 * MAX_STRING_LENGTH).astype(np.int64)
    passes_length_filter = (panel.min_length - text_length <= max_deficit) & (
        text_length - panel.max_length <= max_deficit
    )
    max_unmatched = max_deficit >> int(formula.sums_deficits)

    if config is PANEL_CONFIGS[SLICED]:
        return passes_length_filter

    def apply_character_filter() -> Traced:
        # One AND and one OR per step, over the patterns' prefixes only, find characters with no match within `radius`.
        radius = max_deficit if formula.has_banded_matches else maximum(panel.max_length, text_length) >> 1
        span = minimum(3 * max_unmatched + 5, word_bits) if formula.has_banded_matches else text_length * 0 + word_bits
        pair, wide_zero = _Lanes(config, panel), text_length.constant(0, np.uint64)

        def step(t: Traced, state: list[Traced]) -> list[Traced]:
            window = state[0] + state[0] + (t <= radius).astype(np.uint64)
            return [window, state[1] | pair.load_match_mask(text_length * 0, t) & window.astype(pair.zero.dtype)]

        stop = minimum(span + radius, text_length)
        _, matched = loop(0, stop, 1, step, [make_low_mask(radius, wide_zero), pair.zero])
        unmatched_count = popcount_int32(
            pair.load_length_mask(text_length * 0) & ~matched & make_low_mask(span, wide_zero).astype(pair.zero.dtype)
        )
        length_difference = text_length.astype(np.int32) - pair.pattern_lengths
        deficit = (
            length_difference + unmatched_count + unmatched_count
            if formula.sums_deficits
            else maximum(length_difference, 0) + unmatched_count
        )
        return (deficit <= max_deficit.astype(np.int32)).to_bitmask() != 0

    return if_else(
        passes_length_filter & (2 * max_unmatched < minimum(panel.min_length, word_bits)),
        apply_character_filter,
        lambda: passes_length_filter,
    )


@functools.cache
def build_panel_kernel(variant: Variant, config: PanelConfig, digit_count: int) -> Any:
    """Return a callback that computes a row against the consecutive panels of `config` from `panels_start` on.

    It stores the distances by slot, lists the candidate slots in a search, and returns the address of the next panel.
    """

    @traced(np.int64)
    def compute_from_addresses(
        header_address: Traced, panels_start: Traced, panels_stop: Traced, row: Traced, limit_bits: Traced
    ) -> Traced:
        header, row_limit = Pointer(header_address, np.int64), limit_bits.view(np.float64)

        def get_array(index: int, dtype: Any = variant.stored) -> Pointer:
            return Pointer((header + index).load(), dtype)

        c = [(get_array(CONSTANTS, np.float64) + index).load() for index in range(CONSTANT_COUNT)]
        is_search = (header + CANDIDATE_COUNT).load() >= 0
        kernel_address = (Pointer(panels_start, np.int64) + KERNEL).load()

        def append_candidate(slot: Traced) -> None:
            candidate_count = (header + CANDIDATE_COUNT).load()
            (get_array(CANDIDATE_SLOTS, np.int32) + candidate_count).store(slot.astype(np.int32))
            (header + CANDIDATE_COUNT).store(candidate_count + 1)

        def process_panel(state: list[Traced]) -> list[Traced]:
            panel = _Panel(digit_count, header, Pointer(state[0], np.int64), row)
            limit = maximum((get_array(PANEL_LIMITS) + panel.slot).load().astype(np.float64), row_limit)

            def store_distances(slot: Traced, distances: Traced) -> None:
                (get_array(DISTANCES) + slot).store(distances)
                # The cache misses of a matrix's output then overlap the arithmetic, instead of following it.
                for lane in range(0, distances.lanes or 1, CACHE_LINE // variant.stored.itemsize):
                    (get_array(PREFETCH_ADDRESS) + (slot + lane)).prefetch()
                with if_then(is_search), if_then((distances <= limit.astype(variant.stored)).to_bitmask() != 0):
                    slot_limits = (get_array(SLOT_LIMITS) + slot).load(distances.lanes)
                    candidate_mask = (distances <= maximum(slot_limits, row_limit.astype(variant.stored))).to_bitmask()
                    for_each_bit(candidate_mask, lambda lane: append_candidate(slot + lane))

            def store_deltas(lane: Traced, deltas: Traced) -> None:
                lengths = (panel.pattern_lengths + lane).load(deltas.lanes)
                edit_count = deltas - lengths + panel.text_length.astype(np.int32)
                store_distances(
                    panel.slot + lane, finalize_counts(variant, lengths, panel.text_length, [edit_count], c)
                )

            with if_then(
                if_else(is_search, lambda: _may_be_within(variant, config, panel, limit, c), lambda: ~is_search)
            ):
                if config is PANEL_CONFIGS[SLICED]:
                    count_edits_bit_sliced(panel, store_deltas)
                else:
                    store_distances(panel.slot, compute_string_distance(variant, _Lanes(config, panel), c))
            return [state[0] + 8 * PANEL_WORDS]

        def has_next_panel(state: list[Traced]) -> Traced:
            is_in_range = state[0] < panels_stop
            return is_in_range & (
                (Pointer(where(is_in_range, state[0], panels_start), np.int64) + KERNEL).load() == kernel_address
            )

        return loop_while(has_next_panel, process_panel, [panels_start])[0]

    @callback(*get_cache_key(variant), *config, digit_count)
    def compute_panels(header: int, panels_start: int, panels_stop: int, row: int, limit_bits: int) -> int:
        return compute_from_addresses(header, panels_start, panels_stop, row, limit_bits)

    return compute_panels
