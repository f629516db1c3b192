"""The producer for sets (see `blocks.Producer`). It uses `words` for few rows, and `slices` for many."""

from typing import Any, NamedTuple

import numpy as np

from ...algorithms.empty_sets import mark_empty_sets
from ...contract import KernelSpec, PackedBlock, PackedSets, Pairs
from ..blocks import BlockHandle, make_header_block
from ..jit.machine import FEATURES
from . import filtering, intersections, slices, tiles, words

_WORD_CYCLES = 0.13 if "avx512vpopcntdq" in FEATURES else 0.7


class _Ordering(NamedTuple):
    """A permutation of a block's rows, with their statuses and set sizes in that order, padded to full panels."""

    status: np.ndarray
    counts: np.ndarray
    order: np.ndarray


class _SetBlock:
    """A block of sets. Its panels are built once the missed savings exceed their cost, and then cached."""

    def __init__(self, spec: KernelSpec, rows: PackedSets) -> None:
        self.spec, self.rows, self.row_count = spec, rows, len(rows.words)
        self.status = np.zeros(self.row_count + words.LANES, np.uint8)
        self._counts: np.ndarray | None = None
        if spec.variant.formula.prepare is not None:
            self.rows = mark_empty_sets(rows, self.get_counts()[: self.row_count])
        if self.rows.status is not None:
            self.status[: self.row_count] = self.rows.status
        self._orderings: dict[bool, _Ordering] = {}
        self._panels: dict[bool, np.ndarray] = {}
        self._missed_savings = 0.0
        """The cycles that panels would have saved so far."""

    def get_counts(self) -> np.ndarray:
        if self._counts is None:
            self._counts = words.count_set_bits(self.rows.words)
        return self._counts

    def get_ordering(self, by_count: bool) -> _Ordering:
        if by_count not in self._orderings:
            order = np.arange(-(-self.row_count // slices.PANEL_ROWS) * slices.PANEL_ROWS, dtype=np.int32)
            if by_count:  # NumPy sorts narrow keys by radix.
                keys = self.get_counts()[: self.row_count].astype(np.min_scalar_type(self.rows.bit_count))
                order[: self.row_count] = keys.argsort(kind="stable")
            order[self.row_count :] = 0
            self._orderings[by_count] = _Ordering(self.status.take(order), self.get_counts().take(order), order)
        return self._orderings[by_count]

    def make_header(self, *fields: Any, tile_address: int = 0, filter_address: int = 0, **options: int) -> BlockHandle:
        """Return the header that `intersections` describes. `fields` are its fields from `STATUS` on."""
        return make_header_block(
            tile_address,
            filter_address,
            self.row_count,
            self.rows.bit_count,
            self.rows.words.shape[1],
            self.spec.constants,
            *fields,
            **options,
        )

    def _are_slices_profitable(self, query_count: int, is_search: bool) -> bool:
        """Return whether bit slices are profitable, by cycle estimates for rows with a quarter of their bits set."""
        word_count, panel_count = self.rows.words.shape[1], -(-self.row_count // slices.PANEL_ROWS)
        word_cycles = self.row_count * (word_count * _WORD_CYCLES + 1.5 + is_search)
        slice_cycles = 60 + 16 * word_count + panel_count * slices.PANEL_ROWS * (0.04 * word_count + 0.7)
        if (savings := query_count * (word_cycles - slice_cycles) - 100_000) > 0:
            self._missed_savings += savings
        return savings > 0 and self._missed_savings > self.row_count * (5 * word_count + 30)

    def arrange(self, other: "_SetBlock", pairs: Pairs | None, same_rows: bool) -> tuple[BlockHandle, BlockHandle]:
        """Return the headers of this block and of `other` for one call (see `blocks`)."""
        variant, is_search, is_upper = self.spec.variant, pairs is not None, pairs is Pairs.UPPER
        if not other._are_slices_profitable(self.row_count, is_search):
            x = self.make_header(
                self.status,
                self.rows.words,
                self.get_counts(),
                tile_address=tiles.build_tile_kernel(variant, None).address,
            )
            return x, other.make_header(other.status, other.rows.words, other.get_counts())
        (status, counts, order), y_ordering = self.get_ordering(is_search), other.get_ordering(is_search)
        if is_search not in other._panels:
            other._panels[is_search] = slices.build_panels(other.rows.words, y_ordering.order[: other.row_count])
        starts, lists = slices.build_slice_lists(self.rows.words, order[: self.row_count], counts[: self.row_count])
        scratch = np.empty(intersections.SCRATCH_WORDS, np.int64)
        fields = status, lists, counts, order, starts, scratch, is_upper, is_upper and same_rows
        if is_search:
            x = self.make_header(
                *fields,
                filter_address=filtering.build_filter_kernel(variant, lists.dtype).address,
                tile_columns=slices.PANEL_ROWS,
            )
        else:
            x = self.make_header(*fields, tile_address=tiles.build_tile_kernel(variant, lists.dtype).address)
        return x, other.make_header(y_ordering.status, other._panels[is_search], y_ordering.counts, y_ordering.order)


def pack(spec: KernelSpec, rows: PackedSets, row_start: int) -> PackedBlock:
    sets = _SetBlock(spec, rows)
    return PackedBlock(spec, row_start, sets.row_count, sets, sets.rows.status)


def compute_paired(x: PackedBlock, y: PackedBlock, out: np.ndarray) -> None:
    x_header, y_header = (side.data.make_header(side.data.status, side.data.rows.words) for side in (x, y))
    tiles.build_paired_kernel(x.spec.variant).ctypes(
        *(array.ctypes.data for array in (x_header.block, y_header.block, out))
    )
