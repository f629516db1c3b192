"""The producer for strings. The rows of x are the texts, and those of y the patterns (see `edit_distance`)."""

import functools
from typing import Any, Self

import numpy as np

from ...algorithms.edit_distance import StringFormula, count_edits
from ...algorithms.strings import Alphabet, Strings
from ...contract import KernelSpec, PackedBlock, Pairs
from ..blocks import BlockHandle, make_header_block
from ..dense.streamed_packing import swap_operands
from .alphabets import encode_mask_indices, find_alphabet
from .lanes import build_panel_kernel, get_flag_word_count
from .pairs import compute_paired_distances
from .tables import GROUP_ROWS, LANE_LAYOUT, NULL_SLOT, SLICED_LAYOUT, SLOT_COUNT, PanelConfig, build_tables
from .tiles import build_filter_kernel, build_tile_kernel

_MAX_TRANSPOSED_PATTERNS, _MIN_TRANSPOSED_RATIO = 48, 16
"""This few patterns leave lanes idle. If there are this many times more texts, the two swap roles."""
_MIN_SLICED_TEXTS = 16
"""A bit-sliced table is built bit by bit, which is not profitable for fewer texts."""


@functools.cache
def _get_initial_scratch(stored_dtype: np.dtype[Any]) -> np.ndarray:
    """Return the initial slot limits, panel limits, candidate slots and distances (NaN, for missing strings)."""
    return np.concatenate(
        [np.full(3 * SLOT_COUNT, -np.inf, stored_dtype), np.full(NULL_SLOT + 1, np.nan, stored_dtype)]
    )


class StringBlock:
    """`PackedBlock.data`. Its tables are built on first use as y. Addresses are cached: `ndarray.ctypes` is slow."""

    def __init__(self, spec: KernelSpec, strings: Strings) -> None:
        assert isinstance(spec.variant.formula, StringFormula)
        self.variant, self.formula, self.strings = spec.variant, spec.variant.formula, strings
        self.lengths = strings.signed_lengths
        self.max_length = int(self.lengths.max(initial=0))
        self._base_header = make_header_block(
            0, 0, len(strings), strings.starts, self.lengths, spec.constants, self.formula.is_normalized
        )
        self._tables: dict[int, BlockHandle] = {}
        self._alphabet: Alphabet | None = None
        self._cached_encoding: tuple[Alphabet | None, BlockHandle] = None, self._base_header

    @property
    def alphabet(self) -> Alphabet:
        self._alphabet = self._alphabet or find_alphabet(self.strings.points)
        return self._alphabet

    def _get_kernel_address(self, config: PanelConfig) -> int:
        return build_panel_kernel(self.variant, config, self.alphabet.digit_count).address

    def get_tables(self, layout: int) -> BlockHandle:
        """Return the addresses of the `Tables` for `layout`. Several threads may build them; one set is cached."""
        if layout not in self._tables:
            tables = build_tables(self.strings, self.alphabet, layout, self._get_kernel_address)
            self._tables.setdefault(
                layout, self.get_tables(LANE_LAYOUT) if tables is None else make_header_block(*tables)
            )
        return self._tables[layout]

    def _get_encoding(self, alphabet: Alphabet) -> BlockHandle:
        """Return the texts as mask indices of `alphabet`. Most blocks of an input share one, so the last is cached."""
        cached_alphabet, encoded = self._cached_encoding
        if alphabet is not cached_alphabet:
            encoded = make_header_block(encode_mask_indices(alphabet, self.strings.points), alphabet.mask_count)
            self._cached_encoding = alphabet, encoded
        return encoded

    def make_header(
        self,
        other: Self,
        pruned_layout: int,
        unpruned_layout: int,
        tile_address: int = 0,
        filter_address: int = 0,
        uses_y_limits: bool = False,
    ) -> BlockHandle:
        """Return the header for one call on one thread, with the tables of both layouts. `lanes` lists its fields."""
        encoded, scratch = self._get_encoding(other.alphabet), _get_initial_scratch(self.variant.stored).copy()
        flags = np.empty(get_flag_word_count(self.max_length, other.max_length), np.int64)
        start, step = scratch.ctypes.data, SLOT_COUNT * scratch.itemsize
        call_fields = uses_y_limits, *range(start, start + 4 * step, step), flags.ctypes.data, 0, -1, start
        parts = (
            encoded.block,
            other.get_tables(pruned_layout).block[:5],
            other.get_tables(unpruned_layout).block[:2],
            call_fields,
        )
        header = np.concatenate([(tile_address, filter_address), self._base_header.block[2:], *parts])
        return BlockHandle(header, (self, other, encoded, scratch, flags), tile_columns=GROUP_ROWS)

    def arrange(self, other: Self, pairs: Pairs | None, same_rows: bool) -> tuple[BlockHandle, BlockHandle]:
        """Return the headers of this block and of `other` for one call (see `blocks`)."""
        stored_dtype, pattern_count = self.variant.stored, len(other.lengths)
        if (
            pattern_count <= _MAX_TRANSPOSED_PATTERNS
            and len(self.lengths) >= _MIN_TRANSPOSED_RATIO * pattern_count
            and pairs is not Pairs.UPPER
        ):
            return swap_operands(*other.arrange(self, None, same_rows)[::-1], GROUP_ROWS, stored_dtype)
        uses_slices = (
            self.formula.compute_counts is count_edits
            and other.max_length > 16
            and len(self.lengths) >= _MIN_SLICED_TEXTS
        )
        unpruned_layout = SLICED_LAYOUT if uses_slices else LANE_LAYOUT
        tile_address = build_tile_kernel(stored_dtype).address
        if pairs is None:
            return self.make_header(other, unpruned_layout, unpruned_layout, tile_address), other._base_header
        filter_address = build_filter_kernel(stored_dtype).address
        x = self.make_header(other, LANE_LAYOUT, unpruned_layout, tile_address, filter_address, pairs is Pairs.UPPER)
        return x, other._base_header


def pack(spec: KernelSpec, rows: Strings, row_start: int) -> PackedBlock:
    """See `blocks.Producer`."""
    return PackedBlock(spec, row_start, len(rows), StringBlock(spec, rows), rows.status)


def compute_paired(x: PackedBlock, y: PackedBlock, out: np.ndarray) -> None:
    """See `blocks.Producer`."""
    compute_paired_distances(x.spec, x.data.strings, y.data.strings, out)
