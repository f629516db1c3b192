"""The tile producer for every measure that is a fold over dense features, or a formula of two short rows."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...algorithms.evaluation import ElementReader, apply_step, finalize_distance, fold_features, make_initial_totals
from ...arithmetic import Traced, Value, if_then, loop
from ...contract import MAX_TILED_COST, KernelSpec, PackedBlock, Variant
from ..jit.compiling import callback, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer
from .packing import allocate_window, pack_rows
from .panels import FEATURE_COUNT, PanelBlock, get_cache_key
from .streamed_packing import StreamedBlock, stream_paired

FeatureLoader = Callable[[Value], Traced]
"""Loads one feature of the x or y operand of several pairs, with one pair per lane."""

_CACHE_BLOCK_BYTES = 1 << 17
"""The bytes of y that all strips of x are measured against before the next: a fraction of a small L2 cache."""


def compute_distances(
    block: PanelBlock, pairs: list[tuple[FeatureLoader, FeatureLoader]], *, use_fallback: bool
) -> list[tuple[Traced, Value]]:
    """Return, for each (x, y) in `pairs`, the distances and a mask of those whose totals are in range.

    All totals stay in registers during the loop over features, so an operand that several pairs share is loaded once.
    """
    variant, c = block.variant, block.load_constants()
    formula = variant.formula

    def split_totals(totals: list[Traced]) -> list[list[Traced]]:
        return [totals[i : i + formula.total_count] for i in range(0, len(totals), formula.total_count)]

    def load_with_precomputed(x: FeatureLoader, f: Traced) -> Value:
        return x(f) if formula.precompute is None else (x(f), x(f + (block.feature_count + 1)))

    def step(f: Traced, totals: list[Traced]) -> list[Traced]:
        w, pairs_with_totals = block.load_weight(f), zip(pairs, split_totals(totals), strict=True)
        return [
            updated
            for (x, y), pair_totals in pairs_with_totals
            for updated in apply_step(formula, pair_totals, load_with_precomputed(x, f), y(f), w, c)
        ]

    def are_identical(x: FeatureLoader, y: FeatureLoader) -> Traced:
        word_dtype = f"u{variant.work.itemsize}"

        def add_differing_bits(f: Traced, bits: list[Traced]) -> list[Traced]:
            return [bits[0] | x(f).view(word_dtype) ^ y(f).view(word_dtype)]

        return loop(0, block.feature_count, 1, add_differing_bits, [block.zero.view(word_dtype)])[0] == 0

    def finalize_pair(x: FeatureLoader, y: FeatureLoader, pair_totals: list[Traced]) -> tuple[Traced, Value]:
        elements = (
            ElementReader(block.feature_count, lambda f: (x(f), y(f), block.load_weight(f)), block.zero)
            if use_fallback
            else None
        )
        return finalize_distance(
            variant,
            pair_totals,
            c,
            x(block.feature_count) + y(block.feature_count),
            elements,
            lambda: are_identical(x, y),
        )

    if formula.row_distance is None:
        totals = fold_features(
            block.feature_count, formula.run_length, step, make_initial_totals(formula, block.zero) * len(pairs)
        )
    else:
        features = range(formula.row_length)
        totals = [formula.row_distance([*map(x, features)], [*map(y, features)], c) for x, y in pairs]
    return [finalize_pair(*pair, pair_totals) for pair, pair_totals in zip(pairs, split_totals(totals), strict=True)]


def _build_micro_kernel(variant: Variant, height: int, *, use_fallback: bool, is_transposed: bool) -> Any:
    """Build the micro-kernel for up to `height` rows and one panel. It returns nonzero if a total is out of range."""

    @traced(np.int64)
    def compute_strip(
        x_address: Traced,
        y_address: Traced,
        i: Traced,
        row_stop: Traced,
        j: Traced,
        column_stop: Traced,
        out_address: Traced,
        stride: Traced,
    ) -> Traced:
        x, y = (PanelBlock(variant, Pointer(address, np.int64)) for address in (x_address, y_address))
        first_row = x.get_row_pointer(i)
        out = Pointer(out_address, variant.stored)
        panel = functools.partial(y.load_feature, y.get_row_pointer(j))
        rows = [functools.partial(x.broadcast_feature, first_row + row) for row in range(height)]
        pairs: list[tuple[FeatureLoader, FeatureLoader]] = [
            (panel, row) if is_transposed else (row, panel) for row in rows
        ]
        all_in_range: Value = True
        for row, (distances, in_range) in enumerate(compute_distances(x, pairs, use_fallback=use_fallback)):
            with if_then(i + row < row_stop):
                (out + stride * row).store(distances, column_stop - j)
            all_in_range = all_in_range & in_range
        return i * 0 if all_in_range is True else (~all_in_range).to_bitmask()

    return compute_strip


@traced(np.int64)
def _get_feature_count(address: Traced) -> Traced:
    return (Pointer(address, np.int64) + FEATURE_COUNT).load()


@functools.cache
def build_tile_kernel(variant: Variant, is_transposed: bool) -> Any:
    """Build the tile function (see `blocks`). If `is_transposed`, it measures from its second block to its first."""
    formula = variant.formula
    # An expensive step has enough instruction-level parallelism within one row, and needs all the registers.
    height = max(SHAPE.accumulator_count // formula.total_count // (2 if formula.cost > 10 else 1), 1)
    height = 1 if formula.cost > MAX_TILED_COST else height
    width = SHAPE.get_panel_width(variant.work)
    element_bytes = variant.work.itemsize
    out_bytes = variant.stored.itemsize
    compute_rows = _build_micro_kernel(variant, height, use_fallback=False, is_transposed=is_transposed)
    compute_row = _build_micro_kernel(variant, 1, use_fallback=True, is_transposed=is_transposed)
    # A single row has a latency of about four cycles per step. From this row count on, a full strip is faster.
    min_strip_rows = height * formula.cost // max(formula.cost, 4)

    @callback(*get_cache_key(variant), is_transposed)
    def compute_tile(
        x: int, y: int, row_start: int, row_stop: int, column_start: int, column_stop: int, out: int, stride: int
    ) -> int:
        cache_block_rows = (_CACHE_BLOCK_BYTES // (_get_feature_count(x) * element_bytes * width) + 1) * width
        for start in range(column_start, column_stop, cache_block_rows):
            for i in range(row_start, row_stop, height):
                for j in range(start, min(start + cache_block_rows, column_stop), width):
                    target = out + ((i - row_start) * stride + j - column_start) * out_bytes
                    if (
                        height == 1
                        or row_stop - i < min_strip_rows
                        or compute_rows(x, y, i, row_stop, j, column_stop, target, stride)
                    ):
                        for row in range(min(height, row_stop - i)):
                            compute_row(
                                x, y, i + row, row_stop, j, column_stop, target + row * stride * out_bytes, stride
                            )
        return 0

    return compute_tile


@functools.cache
def build_paired_kernel(variant: Variant) -> Any:
    """Build `compute_pairs(x, y, out)`, which takes addresses and measures row i of x against row i of y."""

    @traced()
    def compute_panels(x_address: Traced, y_address: Traced, out: Traced) -> None:
        x, y = (PanelBlock(variant, Pointer(address, np.int64)) for address in (x_address, y_address))

        def compute_panel(row_start: Traced, _: Any) -> None:
            load_x = functools.partial(x.load_feature, x.get_row_pointer(row_start))
            load_y = functools.partial(y.load_feature, y.get_row_pointer(row_start))
            (Pointer(out, variant.stored) + row_start).store(
                compute_distances(x, [(load_x, load_y)], use_fallback=True)[0][0], x.size - row_start
            )

        loop(0, x.size, x.width, compute_panel)

    @callback(*get_cache_key(variant))
    def compute_pairs(x: int, y: int, out: int) -> int:
        compute_panels(x, y, out)
        return 0

    return compute_pairs


def pack(spec: KernelSpec, rows: np.ndarray, row_start: int) -> PackedBlock:
    """See `blocks.Producer`."""
    if __name__ not in spec.cache:
        spec.cache[__name__] = build_tile_kernel(spec.variant, False).address
    block, status = pack_rows(spec, rows, spec.cache[__name__])
    return PackedBlock(spec, row_start, len(rows), block, status)


def stream(spec: KernelSpec, rows: np.ndarray, row_start: int) -> PackedBlock:
    """See `contract.Backend.stream`."""
    block, status = allocate_window(spec, rows)
    return PackedBlock(spec, row_start, len(rows), StreamedBlock(spec.variant, block, build_tile_kernel, rows), status)


def compute_paired(x: PackedBlock, y: PackedBlock, out: np.ndarray) -> None:
    """See `blocks.Producer`."""
    stream_paired(x, y, build_paired_kernel(x.spec.variant), out)
