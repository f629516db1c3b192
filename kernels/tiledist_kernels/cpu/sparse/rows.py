"""Sparse blocks for traced code, and the row-by-row kernels. A `SparseArrays` follows the shared header fields."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...algorithms.evaluation import apply_step, finalize_distance
from ...algorithms.sparse_merge import (
    MergedPair,
    SparseArrays,
    SparseRow,
    add_overlap,
    compute_pair_distance,
    get_overlap,
    load_column_weight,
    load_constants,
    prepare_row,
)
from ...arithmetic import Traced, Value, if_else, loop, minimum, where, where_lazy
from ...contract import CONSTANT_COUNT, Variant
from ..blocks import ROW_COUNT, SHARED_WORDS
from ..dense.panels import get_cache_key
from ..jit.compiling import callback, traced
from ..jit.memory import Pointer, concatenate

KERNEL_FIELDS = SHARED_WORDS + len(SparseArrays._fields)
"""The index of the first header field that is specific to one kernel."""

_ARRAY_DTYPES = np.int64, np.int32, *[np.float64] * 5
_LANES = 8
"""The same on every processor, because it determines the order of a row's sums."""


def load_arrays(header: Pointer) -> SparseArrays:
    """Return the pointers to a block's arrays from its `header`."""
    *addresses, feature_count = (header[field] for field in range(SHARED_WORDS, KERNEL_FIELDS))
    return SparseArrays(*map(Pointer, addresses, _ARRAY_DTYPES), feature_count)  # type: ignore[call-arg]


def is_max_reduction(variant: Variant) -> bool:
    """Return whether the distance is a maximum, and so the larger of those over the columns of x and of y."""
    return variant.formula.run_length is None


def wrap_tile_kernel(name: str, variant: Variant, fill_tile: Callable[..., None]) -> Any:
    """Return the tile callback (see `blocks`) for `fill_tile(x, y, row_range, column_range, out, stride)`.

    Each range is a list `[start, stop]`, and `out` points to pair (0, 0).
    """

    @traced()
    def fill_from_addresses(
        x: Traced, y: Traced, row_start: Traced, row_stop: Traced, column_start: Traced, *arguments: Traced
    ) -> None:
        column_stop, address, stride = arguments
        out = Pointer(address, variant.stored) + -(row_start * stride + column_start)
        fill_tile(
            Pointer(x, np.int64), Pointer(y, np.int64), [row_start, row_stop], [column_start, column_stop], out, stride
        )

    @callback(name, *get_cache_key(variant))
    def compute_tile(
        x: int, y: int, row_start: int, row_stop: int, column_start: int, column_stop: int, out: int, stride: int
    ) -> int:
        fill_from_addresses(x, y, row_start, row_stop, column_start, column_stop, out, stride)
        return 0

    return compute_tile


def _build_row_kernel(name: str, variant: Variant, action: Callable[[Pointer, Traced, Traced, Traced], None]) -> Any:
    """Return a callback of three addresses that runs `action(header, i, second_address, third_address)` on each row."""

    @traced()
    def visit_rows(block_address: Traced, second_address: Traced, third_address: Traced) -> None:
        header = Pointer(block_address, np.int64)
        loop(0, header[ROW_COUNT], 1, lambda i, _: action(header, i, second_address, third_address))

    @callback(name, *get_cache_key(variant))
    def process_rows(block_address: int, second_address: int, third_address: int) -> int:
        visit_rows(block_address, second_address, third_address)
        return 0

    return process_rows


class _VectorizedRow(SparseRow):
    def __init__(self, variant: Variant, rows: SparseArrays, i: Traced) -> None:
        super().__init__(variant, rows, i)
        self.count = self.count + (_LANES - 1) >> _LANES.bit_length() - 1
        self.zero = i.constant(0, np.float64, _LANES)

    def load_element(self, index: Traced) -> tuple[Traced, Value]:
        rows, offset = self.rows, self.start + index * _LANES
        values = (rows.values + offset).load_masked(_LANES, self.stop - offset)
        if not self.variant.weighted:
            return values, 1.0
        columns = (rows.columns[minimum(offset + lane, self.stop - 1)].astype(np.int64) for lane in range(_LANES))
        return values, concatenate([(rows.constants + (CONSTANT_COUNT + column)).load(1) for column in columns])

    def store_element(self, index: Traced, value: Traced) -> None:
        offset = self.start + index * _LANES
        (self.rows.values + offset).store(value, self.stop - offset)

    def reduce_lanes(self, lanes: Traced, combine: Callable[[Traced, Traced], Traced]) -> Traced:
        while half := (lanes.lanes or 1) // 2:
            lanes = combine(lanes.shuffle(list(range(half))), lanes.shuffle(list(range(half, 2 * half))))
        return lanes.wrap(lanes.builder.extract_element(lanes.ir, lanes.constant(0, np.int32).ir))


@functools.cache
def build_prepare_kernel(variant: Variant) -> Any:
    """Return the callback `(block_address, statuses_address, 0)` that prepares every row."""

    def prepare_and_store_status(header: Pointer, i: Traced, statuses: Traced, _: Traced) -> None:
        status = prepare_row(variant, load_arrays(header), i, _VectorizedRow)
        Pointer(statuses, np.uint8)[i] = status.astype(np.int32).astype(np.uint8)

    return _build_row_kernel("prepare", variant, prepare_and_store_status)


def _fold_over_columns(variant: Variant, header: Pointer, other: Pointer, i: Traced, total: Traced) -> Traced:
    """Fold over the columns of row `i` of `header`. Row `i` of `other` is looked up through `offset_by_column`."""
    x, y, offset_by_column = load_arrays(header), load_arrays(other), Pointer(other[KERNEL_FIELDS], np.int32)
    start = y.offsets[i]

    def record_offset(offset: Traced, _: Any) -> None:
        offset_by_column[y.columns[offset].astype(np.int64)] = (offset + 1).astype(np.int32)

    def add_column(offset: Traced, state: list[Traced]) -> list[Traced]:
        column = x.columns[offset].astype(np.int64)
        y_offset, w = offset_by_column[column].astype(np.int64), load_column_weight(variant, x, column)
        # Stale entries of `offset_by_column` are at most this row's start, so it needs no clearing.
        if is_max_reduction(variant):
            value = where(y_offset > start, y.values[where(y_offset > start, y_offset - 1, start)], 0)
            return apply_step(variant.formula, state, x.values[offset], value, w, load_constants(x))
        add_term = lambda: add_overlap(variant, x, state[0], x.values[offset], y.values[y_offset - 1], w)  # noqa: E731
        return [where_lazy(y_offset <= start, state[0], add_term)]

    loop(start, y.offsets[i + 1], 1, record_offset)
    return loop(x.offsets[i], x.offsets[i + 1], 1, add_column, [total])[0]


@functools.cache
def build_paired_kernel(variant: Variant) -> Any:
    """Return the callback for paired distances, which takes the addresses of x, y and the output.

    The field at `KERNEL_FIELDS` is the address of a zeroed int32 for each column, or 0 to merge the rows instead.
    """

    def compute_pair(x_header: Pointer, i: Traced, y_address: Traced, out: Traced) -> None:
        y_header = Pointer(y_address, np.int64)
        x, y, zero = load_arrays(x_header), load_arrays(y_header), i.constant(0, np.float64)
        pair = MergedPair(variant, x, i, y, i)

        def compute_by_column_map() -> Traced:
            total = _fold_over_columns(variant, x_header, y_header, i, zero)
            if not is_max_reduction(variant):
                return total
            total = _fold_over_columns(variant, y_header, x_header, i, total)
            return finalize_distance(variant, [total], load_constants(x), x.nan_addends[i] + y.nan_addends[i], None)[0]

        if is_max_reduction(variant):
            distance = if_else(x_header[KERNEL_FIELDS] == 0, pair.compute_distance, compute_by_column_map)
        else:
            overlap_sum = get_overlap(variant) and if_else(
                x_header[KERNEL_FIELDS] == 0, pair.compute_overlap, compute_by_column_map
            )
            distance = compute_pair_distance(variant, x, i, y, i, overlap_sum)
        Pointer(out, variant.stored)[i] = distance

    return _build_row_kernel("paired", variant, compute_pair)
