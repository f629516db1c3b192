"""The producer for sparse rows (see `blocks.Producer`). `tables` and `lists` compute bitwise equal tiles."""

from typing import Any

import numpy as np

from ...algorithms.sparse_merge import SparseArrays, get_overlap
from ...contract import CsrRows, KernelSpec, PackedBlock, Pairs
from ..blocks import TILE_COLUMNS, BlockHandle, make_header_block
from . import lists, postings, tables
from .rows import build_paired_kernel, build_prepare_kernel, is_max_reduction

_MAX_MAPPED_FEATURES = 1 << 21
"""Above this feature count, no array with an entry for each column is allocated."""


class _SparseBlock:
    """A block of sparse rows. Its inverted index is built once the missed savings exceed its cost, and then cached."""

    def __init__(self, spec: KernelSpec, rows: CsrRows) -> None:
        self.variant, self.rows, self.row_count = spec.variant, rows, len(rows.offsets) - 1
        self.nonzero_count = len(rows.values) - 1
        statistics = np.zeros((3, self.row_count + tables.LANES))  # Vector loads run past the last row.
        self.arrays = make_header_block(*SparseArrays(*rows[:3], *statistics, spec.constants, rows.feature_count))  # type: ignore[call-arg]
        self._postings: tuple[Any, ...] | None = None if get_overlap(self.variant) else (0,) * 5
        self._missed_savings = 0.0
        """The cycles that the index would have saved so far."""

    def make_header(self, *kernel_fields: Any, tile_address: int = 0, **options: int) -> BlockHandle:
        return make_header_block(
            tile_address, 0, self.row_count, *self.arrays.block.tolist(), *kernel_fields, **options
        )

    def _get_max_vector_count(self) -> int:
        """Return the maximum number of vectors in a table of these rows."""
        offsets, max_count = self.rows.offsets, min(self.nonzero_count, self.rows.feature_count)
        if max_count <= 4096 or self.row_count <= tables.LANES:
            return max_count
        return min(max_count, int((offsets[tables.LANES :] - offsets[: -tables.LANES]).max()))

    def _is_index_profitable(self, x: "_SparseBlock") -> bool:
        """Return whether the inverted index is profitable, by cycle estimates for uniformly distributed nonzeros."""
        overlap, feature_count = get_overlap(self.variant), self.rows.feature_count
        if overlap is None:  # Its lists are empty, and every pair is merged.
            return not is_max_reduction(self.variant) or feature_count > 16 * (
                x.row_count * self.nonzero_count + self.row_count * x.nonzero_count
            )
        smaller, larger = (x, self) if x.row_count <= self.row_count else (self, x)
        table_cycles = -(-smaller.row_count // tables.LANES) * (
            larger.nonzero_count * (2 + overlap.cost) + 30 * larger.row_count
        )
        lookup_count = x.nonzero_count * -(-self.row_count // postings.PANEL_ROWS)
        index_cycles = (
            25 * lookup_count
            + x.nonzero_count * self.nonzero_count / feature_count * (2 + overlap.cost)
            + x.row_count * self.row_count
        )
        if (savings := feature_count + 10 * smaller.nonzero_count + table_cycles - index_cycles) > 0:
            self._missed_savings += savings
        return savings > 0 and self._missed_savings > 25 * self.nonzero_count + 100_000

    def arrange(self, other: "_SparseBlock", pairs: Pairs | None, same_rows: bool) -> tuple[BlockHandle, BlockHandle]:
        """Return the headers of this block and of `other` for one call (see `blocks`)."""
        variant = self.variant
        feature_count = self.rows.feature_count
        table_side = int(other.row_count < self.row_count)
        if feature_count <= _MAX_MAPPED_FEATURES and not other._is_index_profitable(self):
            uses_both_sides = is_max_reduction(variant)
            vector_count = max(
                block._get_max_vector_count()
                for block in ((self, other) if uses_both_sides else [(self, other)[table_side]])
            )
            if vector_count <= tables.MAX_VECTOR_COUNT:
                kernel_fields = np.zeros(feature_count, np.uint16), tables.allocate_table(vector_count), table_side
                tile_columns = TILE_COLUMNS if uses_both_sides or table_side else postings.PANEL_ROWS
                tile_address = tables.build_tile_kernel(variant).address
                x = self.make_header(*kernel_fields, tile_address=tile_address, tile_columns=tile_columns)
                return x, other.make_header()
        if other._postings is None:
            other._postings = postings.build_inverted_index(other.rows)
        x = self.make_header(
            np.zeros(lists.SCRATCH_WORDS),
            tile_address=lists.build_tile_kernel(variant).address,
            tile_columns=postings.PANEL_ROWS,
        )
        return x, other.make_header(*other._postings)


def pack(spec: KernelSpec, rows: CsrRows, row_start: int) -> PackedBlock:
    data = _SparseBlock(spec, rows)
    header, status = data.make_header(), np.empty(data.row_count, np.uint8)
    build_prepare_kernel(spec.variant).ctypes(header.block.ctypes.data, status.ctypes.data, 0)
    return PackedBlock(spec, row_start, data.row_count, data, status if np.count_nonzero(status) else None)


def compute_paired(x: PackedBlock, y: PackedBlock, out: np.ndarray) -> None:
    feature_count = x.data.rows.feature_count
    uses_column_map = feature_count <= min(8 * (x.data.nonzero_count + y.data.nonzero_count), _MAX_MAPPED_FEATURES)
    x_header, y_header = (
        side.data.make_header(np.zeros(feature_count, np.int32) if uses_column_map else 0) for side in (x, y)
    )
    build_paired_kernel(x.spec.variant).ctypes(*(array.ctypes.data for array in (x_header.block, y_header.block, out)))
