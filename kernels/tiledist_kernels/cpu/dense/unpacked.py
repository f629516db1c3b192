"""Kernels that read unpacked rows directly, with one pair per lane. Each sum has the same order as in a packed tile."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from ...algorithms.evaluation import (
    apply_step,
    finalize_distance,
    fold_runs,
    get_row_status,
    make_initial_totals,
    update_domain_check,
)
from ...arithmetic import Traced, Value, is_finite, loop, minimum
from ...contract import Domain, Variant
from ..jit.compiling import callback, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, allocate_variable, concatenate, convert_to_float
from .packing import COLUMN_STRIDE, ROW_STRIDE, SOURCE
from .panels import PanelBlock, get_cache_key, load_transposed

_MIN_ELEMENT_COUNT = 1 << 16
"""For fewer elements, compiling another kernel is not profitable."""


def get_lane_count(variant: Variant, is_column_major: bool = False) -> int:
    """Return the number of rows that are read at once: few enough for their addresses to stay in registers."""
    return (
        SHAPE.get_panel_width(variant.work)
        if is_column_major
        else max(SHAPE.register_bytes // variant.work.itemsize, 4)
    )


class _Operand(Protocol):
    """The x or y operand of a kernel, with one row per lane."""

    needs_validation: bool
    """Whether the elements have not yet been checked against the formula's domain."""

    def load_one(self, feature: Traced, work_dtype: np.dtype[Any]) -> Traced: ...

    def load_group(self, feature: Traced, work_dtype: np.dtype[Any]) -> list[Traced]:
        """Load `16 // work_dtype.itemsize` consecutive features."""
        return [self.load_one(feature + i, work_dtype) for i in range(16 // work_dtype.itemsize)]


class GatheredOperand(_Operand):
    """Contiguous rows at arbitrary addresses. Rows that need validation come with an address to prefetch."""

    def __init__(self, rows: Sequence[Pointer], prefetch_pointer: Pointer | None = None) -> None:
        self.rows, self.prefetch_pointer, self.needs_validation = rows, prefetch_pointer, prefetch_pointer is not None

    def load_one(self, feature: Traced, work_dtype: np.dtype[Any]) -> Traced:
        return convert_to_float(concatenate([(row + feature).load(1) for row in self.rows]), work_dtype)

    def load_group(self, feature: Traced, work_dtype: np.dtype[Any]) -> list[Traced]:
        if self.prefetch_pointer is not None:
            byte_count = len(self.rows) * 16 // work_dtype.itemsize * self.prefetch_pointer.dtype.itemsize
            for line in range(0, byte_count, 64):
                ((self.prefetch_pointer + feature * len(self.rows)).view(np.uint8) + line).prefetch()
        return load_transposed(self.rows, feature, work_dtype)


class _ColumnMajorOperand(_Operand):
    """Consecutive rows of a column-major matrix. They need validation."""

    def __init__(self, first_row: Pointer, column_stride: Traced, lanes: int) -> None:
        self.first_row, self.column_stride, self.lanes, self.needs_validation = first_row, column_stride, lanes, True

    def load_one(self, feature: Traced, work_dtype: np.dtype[Any]) -> Traced:
        (self.first_row + (feature * self.column_stride + 2 * self.lanes)).prefetch()
        return convert_to_float((self.first_row + feature * self.column_stride).load(self.lanes), work_dtype)


class _BroadcastOperand(_Operand):
    """One packed row, broadcast to every lane."""

    def __init__(self, block: PanelBlock, row_index: Traced, lanes: int) -> None:
        self.block, self.row, self.lanes, self.needs_validation = block, block.get_row_pointer(row_index), lanes, False

    def load_one(self, feature: Traced, work_dtype: np.dtype[Any]) -> Traced:
        return self.row[feature * self.block.width].broadcast(self.lanes)


def compute_distances(block: PanelBlock, operands: Sequence[_Operand]) -> tuple[Traced, Value]:
    """Return the distances between the prepared rows of two `operands`, and a mask of those that are final.

    The others need the scaled fallback, or have a row that failed validation.
    """
    variant, c, lanes, zero = block.variant, block.load_constants(), block.width, block.zero
    formula, work_dtype, word_dtype = variant.formula, variant.work, f"u{variant.work.itemsize}"
    group = 16 // work_dtype.itemsize
    # In an unweighted sum of squared differences or of products, a NaN or an infinity makes the total non-finite.
    is_checked_by_total = formula.geometry is not None and formula.domain is Domain.REAL and not variant.weighted
    unvalidated = [i for i, operand in enumerate(operands) if operand.needs_validation and not is_checked_by_total]
    differing_bits = allocate_variable(zero.view(word_dtype))
    scan_states = {index: (allocate_variable(zero), allocate_variable(zero)) for index in unvalidated}

    def step(f: Traced, values: Sequence[Traced], totals: list[Value]) -> list[Value]:
        x, y = values
        differing_bits.store(differing_bits.load(lanes) | x.view(word_dtype) ^ y.view(word_dtype))
        for index, state in scan_states.items():
            next_state = update_domain_check(
                formula.domain, values[index], [variable.load(lanes) for variable in state]
            )
            for slot, value in zip(state, next_state, strict=True):
                slot.store(value)
        return apply_step(formula, totals, x, y, block.load_weight(f), c)

    def step_group(f: Traced, totals: list[Value]) -> list[Value]:
        for i, values in enumerate(zip(*(operand.load_group(f, work_dtype) for operand in operands), strict=True)):
            totals = step(f + i, values, totals)
        return totals

    def fold_range(start: Value, stop: Traced, totals: list[Value]) -> list[Value]:
        totals = loop(start, stop & -group, group, step_group, totals)
        return loop(
            stop & -group,
            stop,
            1,
            lambda f, current: step(f, [operand.load_one(f, work_dtype) for operand in operands], current),
            totals,
        )

    totals = fold_runs(block.feature_count, formula.run_length, fold_range, make_initial_totals(formula, zero))
    # Few rows equal one query, so retrying those is cheaper than comparing the bits of all.
    is_one_query = any(isinstance(operand, _BroadcastOperand) for operand in operands)
    are_identical = None if is_one_query else lambda: differing_bits.load(lanes) == 0
    distances, is_final = finalize_distance(variant, totals, c, zero, None, are_identical)
    if is_checked_by_total and any(operand.needs_validation for operand in operands):
        is_final = is_finite(totals[0]) & is_final
    for state in scan_states.values():
        is_final = (get_row_status(formula.domain, [variable.load(lanes) for variable in state]) == 0) & is_final
    return distances, is_final


class _Window:
    """Traced view of the source rows of a window from `packing.allocate_window`."""

    def __init__(self, variant: Variant, source_dtype: np.dtype[Any], is_column_major: bool, address: Traced) -> None:
        self.header, self.is_column_major = Pointer(address, np.int64), is_column_major
        self.block = PanelBlock(variant, self.header, get_lane_count(variant, is_column_major))
        self.rows, self.row_stride = Pointer(self.header[SOURCE], source_dtype), self.header[ROW_STRIDE]

    def make_operand(self, row_start: Traced, row_stop: Traced) -> _Operand:
        """Return the operand of the rows from `row_start`. The last row before `row_stop` fills unused lanes."""
        lanes = self.block.width
        if self.is_column_major:
            return _ColumnMajorOperand(self.rows + row_start, self.header[COLUMN_STRIDE], lanes)
        rows = [self.rows + minimum(row_start + lane, row_stop - 1) * self.row_stride for lane in range(lanes)]
        return GatheredOperand(rows, self.rows + (row_start + lanes) * self.row_stride)

    def write_distances(
        self, row_start: Traced, row_stop: Traced, make_operands: Callable[[Traced], list[_Operand]], out: Pointer
    ) -> Traced:
        """Write the distances of `make_operands(row)` for a row range. Return 0 if all of them are final."""

        def compute_batch(row: Traced, retry_mask: list[Traced]) -> list[Traced]:
            distances, is_final = compute_distances(self.block, make_operands(row))
            (out + (row - row_start)).store(distances, row_stop - row)
            return [retry_mask[0] | (~is_final).to_bitmask()]

        # A vector load of the remainder would read past the end of a column.
        remainder = (row_stop - row_start) & (self.block.width - 1 if self.is_column_major else 0)
        return loop(row_start, row_stop - remainder, self.block.width, compute_batch, [remainder])[0]


@functools.cache
def _build_paired_kernel(variant: Variant, source_dtype: np.dtype[Any], is_column_major: bool) -> Any:
    @traced(np.int64)
    def emit_body(x_address: Traced, y_address: Traced, row_start: Traced, row_stop: Traced, out: Traced) -> Traced:
        x, y = (_Window(variant, source_dtype, is_column_major, address) for address in (x_address, y_address))
        return x.write_distances(
            row_start,
            row_stop,
            lambda row: [x.make_operand(row, row_stop), y.make_operand(row, row_stop)],
            Pointer(out, variant.stored),
        )

    @callback(*get_cache_key(variant), source_dtype.name, is_column_major)
    def compute_pairs(x: int, y: int, row_start: int, row_stop: int, out: int) -> int:
        return emit_body(x, y, row_start, row_stop, out)

    return compute_pairs


@functools.cache
def _build_tile_kernel(
    variant: Variant, source_dtype: np.dtype[Any], is_column_major: bool, is_transposed: bool
) -> Any:
    @traced(np.int64)
    def emit_body(packed_address: Traced, window_address: Traced, *arguments: Traced) -> Traced:
        row_start, row_stop, column_start, column_stop, out, stride = arguments
        packed = PanelBlock(variant, Pointer(packed_address, np.int64))
        window = _Window(variant, source_dtype, is_column_major, window_address)

        def compute_row(i: Traced, retry_mask: list[Traced]) -> list[Traced]:
            operand = _BroadcastOperand(packed, i, window.block.width)
            target = Pointer(out, variant.stored) + (i - row_start) * stride
            row_retry_mask = window.write_distances(
                column_start,
                column_stop,
                lambda j: [operand, window.make_operand(j, column_stop)][:: -1 if is_transposed else 1],
                target,
            )
            return [
                retry_mask[0]
                | row_retry_mask
                | (operand.row[packed.feature_count * packed.width] != 0).astype(np.int64)
            ]

        return loop(row_start, row_stop, 1, compute_row, [row_start * 0])[0]

    @callback(*get_cache_key(variant), source_dtype.name, is_column_major, is_transposed)
    def compute_tile(
        packed: int,
        window: int,
        row_start: int,
        row_stop: int,
        column_start: int,
        column_stop: int,
        out: int,
        stride: int,
    ) -> int:
        return emit_body(packed, window, row_start, row_stop, column_start, column_stop, out, stride)

    return compute_tile


def _detect_layout(variant: Variant, *inputs: np.ndarray) -> tuple[np.dtype[Any], bool] | None:
    """Return the dtype of `inputs` and whether they are column-major, or None if they should be packed."""
    formula, rows = variant.formula, inputs[0]
    if formula.prepare or formula.row_distance or rows.size < _MIN_ELEMENT_COUNT or rows.dtype != inputs[-1].dtype:
        return None
    contiguous_axes = [axis for axis in (0, 1) if all(array.strides[axis] == rows.itemsize for array in inputs)]
    return (rows.dtype, contiguous_axes[0] == 0) if contiguous_axes else None


def get_paired_kernel_address(variant: Variant, x: np.ndarray, y: np.ndarray) -> int:
    """Return the address of `compute_pairs(x, y, row_start, row_stop, out)` for two windows, or 0 if there is none.

    The kernel returns 0 if all of its distances are final.
    """
    return _build_paired_kernel(variant, *layout).address if (layout := _detect_layout(variant, x, y)) else 0


def get_tile_kernel_address(variant: Variant, rows: np.ndarray, is_transposed: bool) -> int:
    """Like `get_paired_kernel_address`, for a tile function from a packed block to a window over `rows`."""
    return (
        _build_tile_kernel(variant, *layout, is_transposed).address if (layout := _detect_layout(variant, rows)) else 0
    )
