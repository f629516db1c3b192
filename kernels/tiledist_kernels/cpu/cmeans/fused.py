"""The fused c-means pass: distances and a rule per panel of rows, then weighted sums per batch of a few hundred."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...algorithms.cmeans_rules import RULES, SUMS, WEIGHTING_RULES
from ...arithmetic import Traced, Value, fma, if_then, loop, maximum, minimum, where
from ...contract import Array, PackedBlock, PassRequest, Rule, Variant
from ..blocks import INT64_ARRAY
from ..dense.panels import PanelBlock, get_cache_key
from ..jit import types
from ..jit.compiling import kernel, make_array_type, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, concatenate
from .distances import PanelDistances, build_expansion_table

_BLOCK_FEATURES = 4
_BLOCK_CLUSTERS = SHAPE.accumulator_count * SHAPE.panel_registers * 3 // 8
"""The weighted sums of this many features and clusters fill three quarters of the registers."""
_BATCH_WEIGHT_BYTES = 1 << 17
"""The part of the L2 cache that the weights of a batch may occupy."""
_MAX_BATCH_ROWS = 512
_MIN_SCATTER_CLUSTERS = 24
"""From this cluster count on, adding a row to its one crisp cluster is faster than multiplying it by all zeros."""


def _sum_lanes(vectors: Sequence[Traced]) -> Traced:
    """Return the sum of each vector's lanes, as one float64 vector."""

    def add_halves(vector: Traced, count: int = 1) -> Traced:
        lanes = vector.ir.type.count // count
        low = [start + lane for start in range(0, count * lanes, lanes) for lane in range(lanes // 2)]
        return vector.shuffle(low) + vector.shuffle([lane + lanes // 2 for lane in low])

    # Reduce each vector to 16 bytes before combining any two: shuffles across 128-bit lanes are slow on x86.
    while vectors[0].ir.type.count * vectors[0].dtype.itemsize > 16:
        vectors = [add_halves(vector) for vector in vectors]
    count = 1
    while vectors[0].ir.type.count > count:
        count *= min(len(vectors), 2)
        vectors = [add_halves(concatenate(vectors[i : i + 2]), count) for i in range(0, len(vectors), 2)]
    return concatenate(vectors).astype(np.float64)


def _add_to(target: Pointer, value: Traced) -> None:
    target.store(target.load(value.lanes) + value)


class _PanelRows:
    """The row interface of `cmeans_rules` for a panel, with one row per lane."""

    weight: Traced
    cluster_values: Pointer

    def __init__(
        self, width: int, cluster_count: Traced, choice_count: Traced, stride: Traced, *arrays: Pointer
    ) -> None:
        self.width, self.cluster_count, self.choice_count, self.stride = width, cluster_count, choice_count, stride
        self.constants, self.distances, self.totals = arrays

    def get_constant(self, index: Value) -> Traced:
        return (self.constants + index).load().broadcast(self.width)

    def get_distance(self, i: Value) -> Traced:
        return (self.distances + i * self.width).load(self.width)

    def set_distance(self, i: Value, value: Traced) -> None:
        (self.distances + i * self.width).store(value)

    def get_value(self, i: Value) -> Traced:
        return (self.cluster_values + i * self.stride).load(self.width)

    def set_value(self, i: Value, value: Traced) -> None:
        (self.cluster_values + i * self.stride).store(value)

    def set_weight(self, i: Value, weight: Traced) -> None:
        self.accumulate(i + 2, weight, weight * self.get_distance(i))
        self.set_value(i, weight)

    def accumulate(self, accumulator_row: Value, *values: Traced) -> None:
        """Add `values` to the per-lane totals of the first two columns of `accumulator_row`."""
        for column, value in enumerate(values):
            _add_to(self.totals + (accumulator_row * 2 + column) * self.width, value)


def _add_sums(
    x: PanelBlock,
    row_start: Traced,
    row_count: Traced,
    row: _PanelRows,
    cluster_values: Pointer,
    sums: Pointer,
    sums_stride: Traced,
) -> None:
    """Add a batch's weights times its rows to `sums`. A few features stay in the L1 cache for all the weights."""
    lanes = x.width // SHAPE.panel_registers
    zero = row_start.constant(0, x.variant.work, lanes)

    def add_block(feature: Traced, cluster: Traced) -> None:
        columns = [
            x.get_row_pointer(row_start) + minimum(feature + f, x.feature_count - 1) * x.width
            for f in range(_BLOCK_FEATURES)
        ]
        weights = [cluster_values + (cluster + i) * row.stride for i in range(_BLOCK_CLUSTERS)]

        # Prefetch the next batch: the sums read only cached data, and would leave the memory bus idle.
        prefetch_pointer = (
            x.get_row_pointer(row_start + row_count) + (feature + (cluster & (_BLOCK_FEATURES - 1))) * x.width
        )

        def add_panel(panel_start: Traced, totals: list[Traced]) -> list[Traced]:
            offset = panel_start * (x.feature_count + 1)
            (prefetch_pointer + offset).prefetch()
            for lane in range(0, x.width, lanes):
                weight_vectors = [(weight_pointer + panel_start + lane).load(lanes) for weight_pointer in weights]
                values = ((column + offset + lane).load(lanes) for column in columns)
                pairs = ((weight, value) for value in values for weight in weight_vectors)
                totals = [fma(weight, value, total) for (weight, value), total in zip(pairs, totals, strict=True)]
            return totals

        totals = loop(0, row_count, x.width, add_panel, [zero] * (_BLOCK_FEATURES * _BLOCK_CLUSTERS))
        for i in range(_BLOCK_CLUSTERS):
            _add_to(sums + ((cluster + i) * sums_stride + feature), _sum_lanes(totals[i::_BLOCK_CLUSTERS]))

    loop(
        0,
        x.feature_count,
        _BLOCK_FEATURES,
        lambda f, _: loop(0, row.cluster_count, _BLOCK_CLUSTERS, lambda i, _: add_block(f, i)),
    )


def _add_crisp_sums(
    x: PanelBlock, panel: Pointer, labels: Pointer, row: _PanelRows, sums: Pointer, sums_stride: Traced
) -> None:
    """Add each row of `panel` to the sums of its assigned cluster only. A noise row has weight 0 in cluster 0."""

    def add_row(lane: Traced, _: Any) -> None:
        label = maximum((labels + lane).load().astype(np.int64), 0)
        weight, cluster_sums = (row.cluster_values + (label * row.stride + lane)).load(), sums + label * sums_stride

        def add_feature(f: Traced, _: Any) -> None:
            _add_to(cluster_sums + f, (weight * (panel + (f * x.width + lane)).load()).astype(np.float64))

        loop(0, x.feature_count, 1, add_feature)

    loop(0, sums_stride.constant(x.width, np.int64), 1, add_row)


@functools.cache
def _build_pass_kernel(variant: Variant) -> Callable[..., None]:
    """Build one kernel for all rules, so that a first fit waits for a single compilation."""
    width = SHAPE.get_panel_width(variant.work)

    @traced()
    def process_batch(header: Pointer, row_start: Traced, parameters: Pointer, *arrays: Pointer) -> None:
        centers, table, constants, weights, outputs, row_values, scratch, accumulator = arrays
        (
            rule,
            cluster_count,
            choice_count,
            center_count,
            feature_count,
            batch_rows,
            accumulator_stride,
            is_weighted,
            has_distances,
            returns_cluster_values,
            returns_row_values,
            has_expansion,
        ) = ((parameters + i).load() for i in range(12))
        x = PanelBlock(variant, header)
        row_stop = minimum(row_start + batch_rows, x.size)
        shifted = scratch + (center_count + SHAPE.accumulator_count) * width
        totals = shifted + feature_count * has_expansion * width
        recomputed_count = parameters + 12
        needs_differences = parameters + 13
        recomputed_count.store(row_start * 0)
        cluster_values = totals + (cluster_count + 2) * (2 * width)
        # The extra panel in the stride keeps the values of different clusters from sharing cache sets.
        row = _PanelRows(width, cluster_count, choice_count, batch_rows + width, constants, scratch, totals)
        sums = accumulator + (accumulator_stride * 2 + SUMS)
        scatters_rows = (rule == int(Rule.ASSIGN)) & (cluster_count >= _MIN_SCATTER_CLUSTERS)
        padded_rows = (x.size + (width - 1)) & -width

        def process_panel(panel_start: Traced, _: Any) -> None:
            panel, row.cluster_values = x.get_row_pointer(panel_start), cluster_values + (panel_start - row_start)
            is_defined = x.load_feature(panel, x.feature_count) == 0
            row.weight = where(is_defined, (weights + panel_start * is_weighted).load(width), 0)
            distances = PanelDistances(x, panel, centers, center_count, feature_count, scratch)
            # The expansion is disabled for the rest of a batch once half of the centers have been recomputed.
            uses_expansion = (has_expansion != 0) & (
                recomputed_count.load() * (2 * width) <= (panel_start - row_start) * center_count
            )
            needs_differences.store((~uses_expansion & (has_distances == 0)).astype(np.int64))
            with if_then(uses_expansion):
                squared_norm = distances.compute_by_products(table, shifted, recomputed_count)
                with if_then(rule == int(Rule.ASSIGN)), if_then(distances.has_near_tie(squared_norm)):
                    needs_differences.store(center_count)
                    recomputed_count.store(recomputed_count.load() + center_count)
            with if_then(needs_differences.load() != 0):
                distances.compute_by_differences()
            loop(
                0,
                center_count * has_distances,
                1,
                lambda i, _: row.set_distance(i, (outputs + (i * padded_rows + panel_start)).load(width)),
            )
            for code, apply in RULES.items():
                with if_then(rule == int(code)):
                    outcome = apply(row)
                    row.accumulate(0, outcome.first_term, outcome.second_term)
                    row.accumulate(1, outcome.row_value)
                    (row_values + panel_start * returns_row_values).store(outcome.row_value)
            with if_then(scatters_rows):
                _add_crisp_sums(x, panel, row_values + panel_start * returns_row_values, row, sums, accumulator_stride)
            loop(
                0,
                cluster_count * returns_cluster_values,
                1,
                lambda i, _: (outputs + (i * padded_rows + panel_start)).store(row.get_value(i)),
            )

        def flush_totals(accumulator_row: Traced, _: Any) -> None:
            pointers = [totals + (accumulator_row * 2 + column) * width for column in range(2)]
            _add_to(
                accumulator + accumulator_row * accumulator_stride,
                _sum_lanes([pointer.load(width) for pointer in pointers]),
            )
            for pointer in pointers:
                pointer.store(x.zero)

        loop(row_start, row_stop, width, process_panel)
        loop(0, cluster_count + 2, 1, flush_totals)
        with if_then(
            functools.reduce(operator.or_, [rule == int(code) for code in sorted(WEIGHTING_RULES)]) & ~scatters_rows
        ):
            _add_sums(x, row_start, row_stop - row_start, row, cluster_values, sums, accumulator_stride)

    input_type, output_type = make_array_type(variant.work, readonly=True), make_array_type(variant.work)
    signature = types.void(
        INT64_ARRAY,
        types.int64,
        INT64_ARRAY,
        *[input_type] * 4,
        output_type,
        output_type,
        output_type,
        make_array_type(np.float64, 2),
    )

    @kernel(signature, *get_cache_key(variant))
    def run_pass(
        x: Any,
        row_count: int,
        parameters: Any,
        centers: Any,
        table: Any,
        constants: Any,
        weights: Any,
        cluster_values: Any,
        row_values: Any,
        scratch: Any,
        accumulator: Any,
    ) -> None:
        for row_start in range(0, row_count, parameters[5]):
            process_batch(
                x,
                row_start,
                parameters,
                centers,
                table,
                constants,
                weights,
                cluster_values,
                row_values,
                scratch,
                accumulator,
            )

    return run_pass


def _pad_with_zeros(array: np.ndarray, length: int) -> np.ndarray:
    """Return `array` with its last axis padded with zeros to `length`."""
    if array.shape[-1] == length:
        return array
    padded = np.zeros((*array.shape[:-1], length), array.dtype)
    padded[..., : array.shape[-1]] = array
    return padded


def apply_rule(x: PackedBlock, request: PassRequest, weights: Array, distances: Array) -> tuple[Array, Array, Array]:
    """See `contract.Backend.run_cmeans_pass`."""
    work_dtype = x.spec.variant.work
    cluster_count = request.cluster_count
    center_count, measured_features = request.centers.shape
    width, feature_count = SHAPE.get_panel_width(work_dtype), request.feature_count
    padded_rows = -(-x.size // width) * width
    batch_rows = min(
        max(1 << (_BATCH_WEIGHT_BYTES // (cluster_count * work_dtype.itemsize)).bit_length(), 128), _MAX_BATCH_ROWS
    )
    accumulator = np.zeros((2 + cluster_count + _BLOCK_CLUSTERS, SUMS + feature_count + _BLOCK_FEATURES))
    if "table" not in request.cache:
        # Per-cluster values that are returned must be exact, and independent of the other rows in the panel.
        allows_expansion = distances is None and not request.returns_cluster_values
        request.cache["table"] = build_expansion_table(request.centers if allows_expansion else request.centers[:0])
    table = request.cache["table"]
    scratch_length = (
        center_count + SHAPE.accumulator_count + measured_features * bool(len(table)) + 2 * (cluster_count + 2)
    ) * width + (cluster_count + _BLOCK_CLUSTERS) * (batch_rows + width)
    scratch = np.zeros(scratch_length + 64 // work_dtype.itemsize, work_dtype)
    scratch = scratch[-scratch.ctypes.data % 64 // work_dtype.itemsize :]
    row_values = np.empty(padded_rows if request.returns_row_values else width, work_dtype)
    cluster_values = (
        np.empty((cluster_count, padded_rows * request.returns_cluster_values), work_dtype)
        if distances is None
        else _pad_with_zeros(distances, padded_rows)
    )
    flags = (
        weights is not None,
        distances is not None,
        request.returns_cluster_values,
        request.returns_row_values,
        len(table) > 0,
        0,
        0,
    )
    parameters = np.array(
        [
            request.rule,
            cluster_count,
            request.choice_count,
            center_count,
            measured_features,
            batch_rows,
            accumulator.shape[1],
            *flags,
        ],
        np.int64,
    )
    weights = np.ones(width, work_dtype) if weights is None else _pad_with_zeros(weights, padded_rows)
    _build_pass_kernel(x.spec.variant)(
        x.data,
        x.size,
        parameters,
        request.centers.ravel(),
        table,
        request.constants,
        weights,
        cluster_values.ravel(),
        row_values,
        scratch,
        accumulator,
    )
    return (
        accumulator[: 2 + cluster_count, : SUMS + feature_count],
        row_values[: x.size],
        cluster_values[:cluster_count, : x.size],
    )
