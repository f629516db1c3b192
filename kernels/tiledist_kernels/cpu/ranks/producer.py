"""The producer for Kendall's tau (see `blocks.Producer`). Its header adds `RankArrays`, then scratch memory for x."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.ranking import (
    FIELD_COUNT,
    ORDER,
    TIE_START,
    RankArrays,
    compute_kendall_distance,
    count_net_concordance,
    get_scratch_word_count,
    make_ranked_rows,
)
from ...arithmetic import Traced, if_else, loop, minimum, where
from ...contract import KernelSpec, PackedBlock, Pairs, Variant
from ..blocks import ROW_COUNT, SHARED_WORDS, BlockHandle, make_header_block
from ..dense.panels import get_cache_key
from ..jit.compiling import callback, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, reduce_lanes
from .ranking import compute_rank_entries

_SCRATCH = SHARED_WORDS + len(RankArrays._fields)
_LANES = SHAPE.register_bytes // 2
_MAX_QUADRATIC_FEATURES = 48 * _LANES
"""Up to this feature count, comparing all column pairs in registers is faster than counting them in a tree."""


def _count_by_comparison(x: RankArrays, i: Traced, y: RankArrays, j: Traced, scratch: Pointer) -> Traced:
    """Count concordant minus discordant pairs, comparing each column in y with those that are strictly lower in x."""
    x_entries = x.entries + i * x.feature_count * FIELD_COUNT
    y_entries = y.entries + j * x.feature_count * FIELD_COUNT
    feature_count = x.feature_count
    ranks, lower_counts, zero = scratch, scratch + (feature_count + _LANES), feature_count.constant(0, np.int16, _LANES)

    def gather_rank(position: Traced, _: Any) -> None:
        column = x_entries[position * FIELD_COUNT + ORDER].astype(np.int64) * FIELD_COUNT + TIE_START
        ranks[position], lower_counts[position] = y_entries[column].astype(np.int16), x_entries[column].astype(np.int16)

    def compare_columns(start: Traced, total: list[Traced]) -> list[Traced]:
        lane_ranks, lane_lower_counts = (ranks + start).load(_LANES), (lower_counts + start).load(_LANES)

        def compare(position: Traced, sums: list[Traced]) -> list[Traced]:
            is_lower = position.astype(np.int16) < lane_lower_counts
            comparisons = ranks[position] < lane_ranks, ranks[position] > lane_ranks
            return [
                where(is_lower & comparison, counter + 1, counter)
                for comparison, counter in zip(comparisons, sums, strict=True)
            ]

        concordant, discordant = loop(0, minimum(start + _LANES, feature_count), 1, compare, [zero, zero])
        return [total[0] + (concordant - discordant).astype(np.int32)]

    loop(0, feature_count, 1, gather_rank)
    (lower_counts + feature_count).store(zero)
    (lane_totals,) = loop(0, feature_count, _LANES, compare_columns, [zero.astype(np.int32)])
    return reduce_lanes("add", lane_totals).astype(np.int64)


def _compute_distance(variant: Variant, x: Pointer, i: Traced, y: Pointer, j: Traced) -> Traced:
    def load_ranked(header: Pointer) -> RankArrays:
        entries, untied, *sizes = (header[word] for word in range(SHARED_WORDS, _SCRATCH))
        return RankArrays(Pointer(entries, np.int32), Pointer(untied, np.float64), *sizes)

    pair, scratch = (load_ranked(x), i, load_ranked(y), j), Pointer(x[_SCRATCH], np.int64)
    net_concordance = if_else(
        pair[0].feature_count <= _MAX_QUADRATIC_FEATURES,
        lambda: _count_by_comparison(*pair, scratch.view(np.int16)),
        lambda: count_net_concordance(*pair, scratch, lambda word: word),
    )
    return compute_kendall_distance(variant, *pair, net_concordance)


@functools.cache
def _build_tile_kernel(variant: Variant) -> Any:
    @traced()
    def compute_row(
        x: Traced, y: Traced, i: Traced, column_start: Traced, column_stop: Traced, out: Traced, out_offset: Traced
    ) -> None:
        out_pointer = Pointer(out, variant.stored) + out_offset
        x_header = Pointer(x, np.int64)
        y_header = Pointer(y, np.int64)
        loop(
            column_start,
            column_stop,
            1,
            lambda j, _: out_pointer.__setitem__(j, _compute_distance(variant, x_header, i, y_header, j)),
        )

    @callback(*get_cache_key(variant))
    def compute_tile(
        x: int, y: int, row_start: int, row_stop: int, column_start: int, column_stop: int, out: int, stride: int
    ) -> int:
        for i in range(row_start, row_stop):
            compute_row(x, y, i, column_start, column_stop, out, (i - row_start) * stride - column_start)
        return 0

    return compute_tile


@functools.cache
def _build_paired_kernel(variant: Variant) -> Any:
    @traced()
    def compute_rows(x: Traced, y: Traced, out: Traced) -> None:
        out_pointer, x_header, y_header = Pointer(out, variant.stored), Pointer(x, np.int64), Pointer(y, np.int64)
        loop(
            0,
            x_header[ROW_COUNT],
            1,
            lambda i, _: out_pointer.__setitem__(i, _compute_distance(variant, x_header, i, y_header, i)),
        )

    @callback(*get_cache_key(variant))
    def compute_pairs(x: int, y: int, out: int) -> int:
        compute_rows(x, y, out)
        return 0

    return compute_pairs


class _RankedBlock(NamedTuple):
    variant: Variant
    rows: RankArrays

    def make_handle(self, *extra_words: np.ndarray, tile_address: int = 0) -> BlockHandle:
        return make_header_block(tile_address, 0, len(self.rows.untied_pair_counts), *self.rows, *extra_words)

    def allocate_scratch(self) -> np.ndarray:
        return np.empty(max(get_scratch_word_count(self.rows), (_MAX_QUADRATIC_FEATURES + _LANES) // 2), np.int64)

    def arrange(self, other: "_RankedBlock", pairs: Pairs | None, same_rows: bool) -> tuple[BlockHandle, BlockHandle]:
        """See `blocks.arrange_blocks`."""
        tile_address = _build_tile_kernel(self.variant).address
        return self.make_handle(self.allocate_scratch(), tile_address=tile_address), other.make_handle()


def pack(spec: KernelSpec, rows: np.ndarray, row_start: int) -> PackedBlock:
    ranked, status = make_ranked_rows(rows, compute_rank_entries(rows), np)
    return PackedBlock(spec, row_start, len(rows), _RankedBlock(spec.variant, ranked), status if status.any() else None)


def compute_paired(x: PackedBlock, y: PackedBlock, out: np.ndarray) -> None:
    x_handle, y_handle = x.data.make_handle(x.data.allocate_scratch()), y.data.make_handle()
    _build_paired_kernel(x.spec.variant).ctypes(x_handle.block.ctypes.data, y_handle.block.ctypes.data, out.ctypes.data)
