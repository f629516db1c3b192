"""The evaluation of a `SparseFormula` on rows and pairs: the part of the sparse kernels that both back ends share.

A back end sums each pair's overlap from an inverted index, column by column, and derives the distance from that sum and
the rows' self-overlaps. Where this subtraction cancels, as it does for nearly equal rows, the distance is recomputed by
merging the two rows into the dense formula. The choice between the two depends on the pair alone.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Value, loop, maximum, minimum, where, where_lazy
from ..contract import CONSTANT_COUNT, Overlap, RowStatus, SparseFormula, Variant
from .evaluation import (
    ElementReader,
    add_compensated,
    apply_step,
    finalize_distance,
    fold_features,
    get_nan_addend,
    inspect_row,
)

_MAX_WEIGHT = 1e18
"""A greater weight could make a product significant after it has underflowed."""


class SparseArrays(NamedTuple):
    """A packed block, as arrays or as pointers in a kernel. The first three fields are those of `contract.CsrRows`."""

    offsets: Any
    columns: Any
    values: Any
    self_overlaps: Any
    """Each row's overlap with itself, or NaN if its pairs must be merged."""
    nonzero_counts: Any
    """Each row's number of stored values, as float64."""
    nan_addends: Any
    constants: Any
    """`KernelSpec.constants`."""
    feature_count: Any


def get_overlap(variant: Variant) -> Overlap | None:
    """Return the `Overlap` of a sparse variant, or None if every pair is merged."""
    assert isinstance(variant.formula, SparseFormula)
    return variant.formula.overlap


def load_column_weight(variant: Variant, rows: SparseArrays, column: Value) -> Value:
    """Return the weight of `column`."""
    return rows.constants[CONSTANT_COUNT + column] if variant.weighted else 1.0


def load_constants(rows: SparseArrays) -> list[Value]:
    """Return the formula's constants."""
    return [rows.constants[i] for i in range(CONSTANT_COUNT)]


def add_overlap(variant: Variant, rows: SparseArrays, total: Value, x: Value, y: Value, w: Value) -> Value:
    """Return `total` plus one column's overlap term, which is exactly 0 if `x` or `y` is 0."""
    overlap = get_overlap(variant)
    assert overlap is not None
    return total + overlap.term(x, y, w, load_constants(rows))


class SparseRow(ElementReader):
    """The stored values of row `i`, one at a time. A subclass may load them in zero-padded vectors."""

    def __init__(self, variant: Variant, rows: SparseArrays, i: Value) -> None:
        self.variant, self.rows, self.start, self.stop = variant, rows, rows.offsets[i], rows.offsets[i + 1]
        super().__init__(self.stop - self.start, self.load_element, i.astype(np.float64) * 0)

    def load_element(self, index: Value) -> tuple[Value, Value]:
        rows, offset = self.rows, self.start + index
        return rows.values[offset], load_column_weight(self.variant, rows, rows.columns[offset].astype(np.int64))

    def store_element(self, index: Value, value: Value) -> None:
        self.rows.values[self.start + index] = value

    def reduce_lanes(self, lanes: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Return `lanes` reduced to a scalar by `combine`."""
        return lanes

    def sum(self, term: Callable[..., Value]) -> Value:
        return self.reduce_lanes(super().sum(term), operator.add)

    def max(self, term: Callable[..., Value]) -> Value:
        return self.reduce_lanes(super().max(term), maximum)


def prepare_row(variant: Variant, rows: SparseArrays, i: Value, row_class: type[SparseRow] = SparseRow) -> Value:
    """Prepare the values of row `i` in place, store its `RowStatistics`, and return its `RowStatus`."""
    row, overlap = row_class(variant, rows, i), get_overlap(variant)

    def add_element(index: Value, total: list[Value]) -> list[Value]:
        x, w = row.read(index)
        is_usable = (row.zero + w <= _MAX_WEIGHT) & ((x >= 0) | bool(overlap and overlap.takes_negatives))
        return [where(is_usable, add_overlap(variant, rows, total[0], x, x, w), np.nan)]

    prepare_element, status = inspect_row(variant.formula, row)
    status = row.reduce_lanes(status, lambda a, b: where((a == 0) | (b == int(RowStatus.UNDEFINED)), b, a))
    if prepare_element is not None:
        loop(0, row.count, 1, lambda index, _: row.store_element(index, prepare_element(index)))
    total = row.zero if overlap is None else fold_features(row.count, 4, add_element, [row.zero])[0]
    rows.self_overlaps[i], rows.nan_addends[i] = row.reduce_lanes(total, operator.add), get_nan_addend(status)
    rows.nonzero_counts[i] = (row.stop - row.start).astype(np.float64)
    return status


class RowStatistics(NamedTuple):
    """The statistics of one row, or of one row in each lane of a vector."""

    self_overlap: Value
    nonzero_count: Value
    nan_addend: Value

    @classmethod
    def load(cls, rows: SparseArrays, load_array: Callable[[Any], Value]) -> "RowStatistics":
        return cls(load_array(rows.self_overlaps), load_array(rows.nonzero_counts), load_array(rows.nan_addends))


def compute_distance_from_overlap(
    variant: Variant, rows: SparseArrays, overlap_sum: Value, x: RowStatistics, y: RowStatistics
) -> tuple[Value, Value]:
    """Return a distance from `overlap_sum`, and whether it is accurate. If not, use `MergedPair.compute_distance`."""
    overlap, nan_addend = get_overlap(variant), x.nan_addend + y.nan_addend
    if overlap is None:
        return nan_addend.astype(variant.stored), nan_addend != nan_addend
    # The overlap has at most one rounding for each value of the shorter row, and the compensated sums a few more.
    tolerance = (minimum(x.nonzero_count, y.nonzero_count) + 16) * (
        2.0**-53 / (8e-13 if variant.result == np.float64 else 1e-7)
    )
    totals, is_accurate = overlap.totals(
        overlap_sum, x.self_overlap + y.self_overlap, tolerance, x.self_overlap, rows.feature_count.astype(np.float64)
    )
    distance, is_in_range = finalize_distance(variant, totals, load_constants(rows), nan_addend, None)
    return distance, (nan_addend != nan_addend) | (is_accurate & is_in_range)


class MergedPair:
    """`contract.Elements` of a pair: the union of both rows' columns in order, followed by some columns of zeros."""

    is_float32 = False

    def __init__(self, variant: Variant, x: SparseArrays, i: Value, y: SparseArrays, j: Value) -> None:
        self.variant, self.x, self.y, self.i, self.j = variant, x, y, i, j
        self.zero = i.astype(np.float64) * 0

    def fold(self, step: Callable[..., Sequence[Value]], start: Sequence[Value]) -> list[Value]:
        """Apply `step(state, x, y, w)` to each column."""
        sides, sentinel = (self.x, self.y), self.x.feature_count
        starts, stops = ([self.x.offsets[self.i + shift], self.y.offsets[self.j + shift]] for shift in (0, 1))

        def merge_next_column(_: Value, state: list[Value]) -> list[Value]:
            # Branchless, because which row comes next is unpredictable. A block ends with one padding element.
            offsets = state[:2]
            next_columns = [
                where(offset < stop, rows.columns[offset].astype(np.int64), sentinel)
                for rows, offset, stop in zip(sides, offsets, stops, strict=True)
            ]
            column = minimum(minimum(*next_columns), sentinel - 1)
            values = [
                where(next_column == column, rows.values[offset], 0)
                for rows, offset, next_column in zip(sides, offsets, next_columns, strict=True)
            ]
            next_offsets = [
                offset + (next_column == column).astype(np.int64)
                for offset, next_column in zip(offsets, next_columns, strict=True)
            ]
            return [*next_offsets, *step(state[2:], *values, load_column_weight(self.variant, self.x, column))]

        return loop(0, stops[0] - starts[0] + stops[1] - starts[1] + 1, 1, merge_next_column, [*starts, *start])[2:]

    def _sum_compensated(self, step: Callable[..., Sequence[Value]], total_count: int) -> list[Value]:
        def add_compensated_terms(state: list[Value], *values: Value) -> list[Value]:
            totals, errors = zip(
                *map(add_compensated, state[:total_count], step(state[total_count:], *values)), strict=True
            )
            return [*totals, *errors]

        return self.fold(add_compensated_terms, [self.zero] * (2 * total_count))[:total_count]

    def sum(self, term: Callable[..., Value]) -> Value:
        return self._sum_compensated(lambda total, *values: [total[0] + term(*values)], 1)[0]

    def max(self, term: Callable[..., Value]) -> Value:
        return self.fold(lambda max_value, *values: [maximum(term(*values), max_value[0])], [self.zero - np.inf])[0]

    def compute_overlap(self) -> Value:
        """Return the pair's overlap, bitwise equal to the sum from an inverted index."""
        return self.fold(lambda total, *values: [add_overlap(self.variant, self.x, total[0], *values)], [self.zero])[0]

    def _are_rows_equal(self) -> Value:
        x, y, x_start, y_start = self.x, self.y, self.x.offsets[self.i], self.y.offsets[self.j]
        may_be_equal = (x.nonzero_counts[self.i] == y.nonzero_counts[self.j]) & (
            x.self_overlaps[self.i] == y.self_overlaps[self.j]
        )

        def compare_element(offset: Value, is_equal: list[Value]) -> list[Value]:
            y_offset = offset - x_start + y_start
            return [is_equal[0] & (x.columns[offset] == y.columns[y_offset]) & (x.values[offset] == y.values[y_offset])]

        return loop(x_start, where(may_be_equal, x.offsets[self.i + 1], x_start), 1, compare_element, [may_be_equal])[0]

    def compute_distance(self) -> Value:
        """Return the pair's distance by the dense formula."""
        assert isinstance(self.variant.formula, SparseFormula)
        nan_addend = self.x.nan_addends[self.i] + self.y.nan_addends[self.j]
        if not self.variant.formula.has_identity:
            return self._compute_merged_distance(nan_addend)
        return where_lazy(
            self._are_rows_equal(),
            nan_addend.astype(self.variant.stored),
            lambda: self._compute_merged_distance(nan_addend),
        )

    def _compute_merged_distance(self, nan_addend: Value) -> Value:
        formula, c = self.variant.formula, load_constants(self.x)

        def step(totals: list[Value], x: Value, y: Value, w: Value) -> list[Value]:
            return apply_step(formula, totals, x, y, w, c)

        start = [self.zero] * formula.total_count
        totals = (
            self.fold(step, start) if formula.run_length is None else self._sum_compensated(step, formula.total_count)
        )
        return finalize_distance(self.variant, totals, c, nan_addend, self)[0]


def compute_pair_distance(
    variant: Variant, x: SparseArrays, i: Value, y: SparseArrays, j: Value, overlap_sum: Value = None
) -> Value:
    """Return the distance between row `i` of `x` and row `j` of `y`. `overlap_sum` is computed if it is None."""
    pair = MergedPair(variant, x, i, y, j)
    overlap_sum = pair.compute_overlap() if overlap_sum is None and get_overlap(variant) is not None else overlap_sum
    statistics = RowStatistics.load(x, lambda array: array[i]), RowStatistics.load(y, lambda array: array[j])
    distance, is_accurate = compute_distance_from_overlap(variant, x, overlap_sum, *statistics)
    return where_lazy(is_accurate, distance, pair.compute_distance)
