"""Dense rows in the screen: quantizing them to int8, and measuring candidates from the row-major matrix."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...algorithms import screen_bound
from ...algorithms.evaluation import ElementReader, fold_features, inspect_row
from ...algorithms.screen_bound import RowBounds
from ...algorithms.screen_thresholds import (
    GroupTerms,
    QueryTerms,
    compute_vector_group_terms,
    compute_vector_query_terms,
)
from ...arithmetic import Value, fma, loop, maximum, minimum, where
from ...contract import Array, Domain, Formula, KernelSpec, PackedBlock, Quantizer, RowStatus, Side, Variant
from ..dense import panels
from ..dense.panels import PanelReader, Panels, to_work_dtype
from ..dense.producer import DenseRows
from ..dense.single_pairs import measure_pair
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import Memory, Thread, reduce_warp, run_if
from ..tensor_cores import CHUNK_BYTES, CHUNK_WORDS
from ..tiles import Producer, download_status
from .encoding import INVALID_KEY, Placement, WarpLayout, assemble_rows, assign_positions, count_positions, encode_group

_MAX_CODE = 127
_WORDS_PER_RUN = 16
"""The bound allows for 64 additions before a sum of squares is carried into a compensated total."""
_INFINITY_BITS = 0x7F800000
_IDENTITY_FORMULA = Formula("prepared")


class _Input(NamedTuple):
    """Prepared rows of the work type and their statistics, as a kernel argument."""

    values: Any
    row_count: Any
    feature_count: Any
    center_and_factor: Any
    word_count: Any
    """The code words of a row that hold a feature."""
    squares: Any
    """float32: each row's squared norm after the quantizer's affine map. It is NaN if the row is undefined."""
    steps: Any

    def fold_words(
        self, layout: WarpLayout, row: Value, step: Callable[..., list[Value]], start: list[Value]
    ) -> list[Value]:
        """In a kernel, sum `totals = step(word, values, coordinates, totals)` over this lane's code words of a row.

        A word holds four features that are `CHUNK_WORDS` apart, so that a warp's loads are contiguous. No product
        depends on the order of the features.
        """

        def visit(index: Value, totals: list[Value]) -> list[Value]:
            word = layout.lane + index * layout.lane_count
            first_feature = word // CHUNK_WORDS * CHUNK_BYTES + (word & (CHUNK_WORDS - 1))
            values, coordinates = [], []
            for offset in range(0, CHUNK_BYTES, CHUNK_WORDS):
                feature = minimum(first_feature + offset, self.feature_count - 1)
                values.append(self.values[row * self.feature_count + feature])
                center, factor = self.center_and_factor[feature], self.center_and_factor[self.feature_count + feature]
                coordinate = screen_bound.transform_coordinate(values[-1], center, factor)
                coordinates.append(where(first_feature + offset < self.feature_count, coordinate, 0))
            return step(word, values, coordinates, totals)

        return fold_features(
            (self.word_count + (layout.lane_count - 1)) // layout.lane_count, _WORDS_PER_RUN, visit, start
        )


@functools.cache
def _build_statistics_kernel(sizing: Sizing, is_product: bool) -> Kernel:
    def compute_row_statistics(thread: Thread, rows: _Input, keys: Memory, statuses: Memory) -> None:
        layout, zero = WarpLayout.locate(thread, sizing), thread.make_constant(0, np.float32)
        magnitudes = thread.allocate_shared(thread.thread_count, np.float32) + thread.index

        def add_word(_: Value, values: list[Value], coordinates: list[Value], totals: list[Value]) -> list[Value]:
            square, nan_if_undefined = totals
            for value, coordinate in zip(values, coordinates, strict=True):
                square = fma(coordinate, coordinate, square)
                nan_if_undefined = nan_if_undefined + (value * 0).astype(np.float32)
            # `fold_features` carries its totals as sums, so the maximum is kept beside them.
            magnitudes[0] = functools.reduce(maximum, [*map(abs, coordinates), magnitudes[0]])
            return [square, nan_if_undefined]

        def measure_row(row: Value) -> list[Value]:
            magnitudes[0] = zero
            square, nan_if_undefined = rows.fold_words(layout, row, add_word, [zero, zero])
            square = reduce_warp(thread, operator.add, minimum(square, np.inf) + nan_if_undefined)
            return [square, reduce_warp(thread, maximum, magnitudes[0])]

        def visit(row: Value, _: Any) -> None:
            is_in_bounds = (row < rows.row_count).astype(np.int64)
            square, magnitude = loop(0, is_in_bounds, 1, lambda *_: measure_row(row), [zero + np.nan, zero])

            def store() -> None:
                step = maximum(magnitude * ((1 + screen_bound.MARGIN) / _MAX_CODE), screen_bound.MIN_STEP)
                rows.squares[row], rows.steps[row] = (
                    square,
                    where(screen_bound.is_quantizable(square), step, screen_bound.MIN_STEP),
                )
                # The first group has the rows that are most likely to be near a query.
                key = _INFINITY_BITS - square.view(np.int32) if is_product else square.view(np.int32)
                keys[row] = where(square == square, key, INVALID_KEY)
                statuses[row] = ((square != square).astype(np.int32) * int(RowStatus.UNDEFINED)).astype(np.uint8)

            run_if(layout.lane == 0, store)

        layout.visit_rows(visit)

    return Kernel(compute_row_statistics, sizing.thread_count, (sizing.group_rows, is_product), 4)


@functools.cache
def _build_encoder(variant: Variant, sizing: Sizing) -> Kernel:
    def encode_vectors(thread: Thread, rows: _Input, placement: Placement, shares_step: Value, bounds: Memory) -> None:
        layout, zero = WarpLayout.locate(thread, sizing), thread.make_constant(0, np.float32)

        def widen_step(position: Value, state: list[Value]) -> list[Value]:
            row = placement.get_row(position, sizing)
            return [maximum(where(row >= 0, rows.steps[maximum(row, 0)], 0), state[0])]

        steps = loop(layout.first + layout.lane, layout.end, layout.lane_count, widen_step, [zero])
        group_step = maximum(reduce_warp(thread, maximum, steps[0]), screen_bound.MIN_STEP)

        def encode_row(position: Value, row: Value) -> list[Value]:
            square, step = rows.squares[row], where(shares_step != 0, group_step, rows.steps[row])
            inverse_step = 1 / step

            def encode_word(word: Value, _: Any, coordinates: list[Value], totals: list[Value]) -> list[Value]:
                packed = thread.make_constant(0, np.int32)
                for byte, coordinate in enumerate(coordinates):
                    coordinate = where(screen_bound.is_quantizable(square), coordinate, 0)
                    code, error = screen_bound.quantize_coordinate(coordinate, step, inverse_step)
                    totals = [fma(code, code, totals[0]), fma(error, error, totals[1])]
                    packed |= (code.astype(np.int32) & 255) << 8 * byte
                placement.store_word(position, word, packed)
                return totals

            totals = rows.fold_words(layout, row, encode_word, [zero, zero])
            code_square, error_square = (reduce_warp(thread, operator.add, total) for total in totals)
            row_bounds = screen_bound.compute_row_bounds(variant, step, square, code_square, error_square, zero)

            def store_bounds() -> None:
                for index, bound in enumerate(row_bounds):
                    bounds[position * len(row_bounds) + index] = bound

            run_if(layout.lane == 0, store_bounds)
            return list(row_bounds[1:])

        def compute_terms(*extremes: Value) -> GroupTerms:
            return compute_vector_group_terms(RowBounds(group_step, *extremes))

        reductions = (maximum, 0), (maximum, 0), (minimum, np.inf), (minimum, np.inf)
        encode_group(thread, sizing, placement, encode_row, reductions, compute_terms)

    return Kernel(encode_vectors, sizing.thread_count, (variant.formula.geometry, sizing.group_rows), 4)


class VectorRows(NamedTuple):
    """`EncodedRows.rows` of dense rows."""

    matrix: Panels
    """Its values are row-major, in a dtype that `panels.to_work_dtype` reads."""
    bounds: Any
    """float32: the `RowBounds` of each position."""
    scale: Any


class _Row(NamedTuple):
    stored: Memory
    read: Callable[[Value], Value]


class _RowMajorReader(PanelReader):
    """`VectorRows.matrix` inside a kernel. A thread reads whole 32-byte sectors of its scattered rows."""

    batch_size = 16

    def __init__(self, thread: Thread, matrix: Panels, operations: "VectorOperations") -> None:
        super().__init__(thread, matrix, operations.variant, operations.sizing)
        self._operations = operations

    def get_row(self, index: Value) -> Any:
        stored = self.panels.values + index * self.feature_count

        def read(feature: Value) -> Value:
            return to_work_dtype(stored[feature], self.variant.work)

        if self._operations.is_prepared:
            return _Row(stored, read)
        features = ElementReader(
            self.feature_count, lambda feature: (read(feature), self.load_weight(feature)), self.zero
        )
        return _Row(stored, inspect_row(self.variant.formula, features)[0] or read)

    def load_element(self, row: Any, feature: Value) -> Value:
        return row.read(feature)

    def load_batch(self, row: Any, feature_start: Value) -> list[Value]:
        if not (self._operations.is_prepared and self._operations.is_aligned):
            return super().load_batch(row, feature_start)
        starts = range(0, self.batch_size, 16 // row.stored.dtype.itemsize)
        vectors = [row.stored.load_vector(feature_start + start) for start in starts]
        return [to_work_dtype(value, self.variant.work) for vector in vectors for value in vector]

    def load_nan_addend(self, row: Any) -> Value:
        return self.zero  # An undefined row has no position.


@dataclass(frozen=True)
class VectorOperations:
    """`RowOperations` on `VectorRows`."""

    variant: Variant
    sizing: Sizing
    is_prepared: bool
    """Whether the stored rows need no `Formula.prepare`."""
    is_aligned: bool
    """Whether every row starts at a multiple of 16 bytes."""

    def get_cache_key(self) -> tuple[object, ...]:
        return *describe_variant(self.variant), self.is_prepared, self.is_aligned

    def compute_query_terms(self, rows: VectorRows, position: Value, row: Value, limit: Value) -> QueryTerms:
        field_count = len(RowBounds._fields)
        bounds = RowBounds(*(rows.bounds[position * field_count + index] for index in range(field_count)))
        return compute_vector_query_terms(bounds, screen_bound.compute_score_limit(self.variant, limit, rows.scale))

    def open_reader(self, thread: Thread, rows: VectorRows) -> PanelReader:
        return _RowMajorReader(thread, rows.matrix, self)

    def measure_pair(self, x: PanelReader, y: PanelReader, i: Value, j: Value) -> Value:
        return measure_pair(x, y, i, j)

    def pack(self, device: Device, spec: KernelSpec, rows: VectorRows, selection: Any) -> Producer:
        variant = spec.variant
        preparation = variant._replace(formula=_IDENTITY_FORMULA, weighted=False) if self.is_prepared else variant
        packed, _ = panels.pack_async(device, preparation, rows.matrix.constants, rows.matrix.values[selection])
        return DenseRows(device, variant, packed)


def encode_vectors(
    device: Device, spec: KernelSpec, quantizer: Quantizer, side: Side, rows: Array, row_start: int, source: Array
) -> PackedBlock:
    """See `contract.Backend.encode`."""
    xp, sizing, variant, (row_count, feature_count) = device.xp, device.sizing, spec.variant, rows.shape
    formula, status = variant.formula, None
    assert formula.geometry is not None
    constants, center_and_factor = device.to_device(spec.constants), device.to_device(quantizer.center_and_factor)
    needs_preparation = formula.prepare is not None or formula.domain is not Domain.REAL
    if needs_preparation:
        packed, statuses = panels.pack_async(device, variant, constants, rows)
        rows, status = panels.unpack(device, packed), download_status(device, statuses)
        del packed
        if status is not None:
            rows[device.to_device(np.flatnonzero(status))] = np.nan

    position_count, chunk_count = count_positions(sizing, row_count), ceil_div(feature_count, CHUNK_BYTES)
    word_count = min(chunk_count * CHUNK_WORDS, feature_count - (chunk_count - 1) * (CHUNK_BYTES - CHUNK_WORDS))
    statistics = xp.empty((2, position_count), np.float32)
    keys, statuses = xp.empty(position_count, np.int32), xp.empty(position_count, np.uint8)
    prepared = _Input(rows, row_count, feature_count, center_and_factor, word_count, statistics[0], statistics[1])
    group_count = position_count // sizing.group_rows
    device.launch(_build_statistics_kernel(sizing, formula.geometry.is_product), group_count, prepared, keys, statuses)
    placement = assign_positions(device, keys, chunk_count, side)
    get_pending_status = None if needs_preparation else device.start_download(statuses[:row_count])
    bounds = xp.empty((position_count, len(RowBounds._fields)), np.float32)
    device.launch(_build_encoder(variant, sizing), group_count, prepared, placement, Side.BASE in side, bounds)

    # CuPy's rounding to float32 flushes subnormal numbers, and a kernel's would not: only widening is done again.
    uses_source = source is not None and source.dtype.itemsize <= variant.work.itemsize
    values = panels.to_kernel_argument(source) if uses_source else rows
    is_aligned = (device.get_address(values) | feature_count * values.dtype.itemsize) % 16 == 0
    operations = VectorOperations(variant, sizing, not (uses_source and formula.prepare is not None), is_aligned)
    stored = VectorRows(Panels(values, constants, row_count, feature_count), bounds, np.float64(quantizer.scale))
    encoded = assemble_rows(placement, side, row_count, stored, operations, is_binary=False)
    return PackedBlock(spec, row_start, row_count, encoded, status, get_pending_status)
