"""The producer for sets. Rows are stored as `[word][row]`, and a thread computes a small tile of intersections.

A population count is several times slower than a load from the cache, so nothing is staged in shared memory.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ...algorithms.empty_sets import mark_empty_sets
from ...algorithms.evaluation import finalize_distance
from ...arithmetic import Value, count_bits, loop, minimum
from ...contract import CONSTANT_COUNT, Array, ContingencyCounts, KernelSpec, PackedBlock, PackedSets, Variant
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import Memory, Thread, for_each_in_grid, run_if
from ..tiles import TileOutput, TileRegion

_THREAD_TILE = 4
"""The number of rows, and of columns, of a thread's tile."""


class Sets(NamedTuple):
    """A packed block, as a kernel argument."""

    words: Any
    counts: Any
    nan_addends: Any
    constants: Any
    row_count: Any
    word_count: Any
    """The number of words in a row."""
    bit_count: Any


def _count_intersections(thread: Thread, x: Sets, rows: list[Value], y: Sets, columns: list[Value]) -> list[Value]:
    """Return the size of the intersection of each of `rows` with each of `columns`, in row-major order."""

    def add_word(word: Value, totals: list[Value]) -> list[Value]:
        xs, ys = x.words + word * x.row_count, y.words + word * y.row_count
        word_pairs = itertools.product([xs[i] for i in rows], [ys[j] for j in columns])
        return [total + count_bits(a & b).astype(np.int32) for total, (a, b) in zip(totals, word_pairs, strict=True)]

    return loop(0, x.word_count, 1, add_word, [thread.make_constant(0, np.int32)] * (len(rows) * len(columns)))


def compute_distance(variant: Variant, intersection: Value, x: Sets, i: Value, y: Sets, j: Value) -> Value:
    """In a kernel, return the distance between two rows whose intersection has `intersection` members."""
    counts = ContingencyCounts.from_counts(
        intersection, x.counts[i], y.counts[j], x.bit_count.astype(np.int32), np.float64
    )
    return finalize_distance(
        variant, counts, [x.constants[n] for n in range(CONSTANT_COUNT)], x.nan_addends[i] + y.nan_addends[j], None
    )[0]


@functools.cache
def _build_count_kernel(sizing: Sizing) -> Kernel:
    def count_members(thread: Thread, x: Sets) -> None:
        for_each_in_grid(
            thread, x.row_count, lambda i: x.counts.__setitem__(i, _count_intersections(thread, x, [i], x, [i])[0])
        )

    return Kernel(count_members, sizing.thread_count)


@functools.cache
def _build_paired_kernel(variant: Variant, sizing: Sizing) -> Kernel:
    def compute_paired_sets(thread: Thread, x: Sets, y: Sets, out: Memory) -> None:
        def compute_pair(i: Value) -> None:
            out[i] = compute_distance(variant, _count_intersections(thread, x, [i], y, [i])[0], x, i, y, i)

        for_each_in_grid(thread, x.row_count, compute_pair)

    return Kernel(compute_paired_sets, sizing.thread_count, describe_variant(variant))


class _TileShape(NamedTuple):
    """A block has `thread_rows` x `thread_columns` threads, and each has `rows` x `columns` pairs."""

    thread_rows: int
    thread_columns: int
    rows: int
    columns: int


@functools.cache
def _build_tile_kernel(variant: Variant, shape: _TileShape) -> Kernel:
    height, width = shape.thread_rows * shape.rows, shape.thread_columns * shape.columns

    def compute_set_tile(thread: Thread, x: Sets, y: Sets, region: TileRegion, output: TileOutput) -> None:
        # Blocks that read the same rows of y run together, and share them in cache.
        tile_rows = (region.height + (height - 1)) // height
        row_start, column_start = thread.block_index % tile_rows * height, thread.block_index // tile_rows * width
        rows = [row_start + thread.index // shape.thread_columns + a * shape.thread_rows for a in range(shape.rows)]
        columns = [
            column_start + thread.index % shape.thread_columns + b * shape.thread_columns for b in range(shape.columns)
        ]

        def compute_tile() -> None:
            xs = [region.row_start + minimum(i, region.height - 1) for i in rows]
            ys = [region.column_start + minimum(j, region.width - 1) for j in columns]
            pairs = itertools.product(zip(rows, xs, strict=True), zip(columns, ys, strict=True))
            for intersection, ((i, row), (j, column)) in zip(
                _count_intersections(thread, x, xs, y, ys), pairs, strict=True
            ):
                distance = compute_distance(variant, intersection, x, row, y, column)
                is_inside = (i < region.height) & (j < region.width)
                run_if(is_inside & output.should_compute(i, j), functools.partial(output.store, i, j, distance))

        run_if(output.should_compute(row_start, column_start + (width - 1)), compute_tile)

    return Kernel(
        compute_set_tile,
        shape.thread_rows * shape.thread_columns,
        (*describe_variant(variant), shape),
        resident_blocks=2,
    )


@dataclass(frozen=True)
class SetRows:
    """`tiles.Producer` on `Sets`."""

    device: Device
    variant: Variant
    sets: Sets

    def compute_tile(self, other: Self, region: TileRegion, output: TileOutput) -> None:
        block_side, thread_count = self.device.sizing.block_side, self.device.sizing.thread_count
        shape = _TileShape(block_side, block_side, _THREAD_TILE, _THREAD_TILE)
        if min(region.height, region.width) <= block_side:  # A square tile would be mostly padding.
            shape = (
                _TileShape(1, thread_count, 1, 2)
                if region.height <= region.width
                else _TileShape(thread_count, 1, 2, 1)
            )
        tile_rows = ceil_div(region.height, shape.thread_rows * shape.rows)
        tile_columns = ceil_div(region.width, shape.thread_columns * shape.columns)
        self.device.launch(
            _build_tile_kernel(self.variant, shape), tile_rows * tile_columns, self.sets, other.sets, region, output
        )

    def compute_paired(self, other: Self, out: Array) -> None:
        sizing = self.device.sizing
        block_count = ceil_div(self.sets.row_count, sizing.thread_count)
        self.device.launch(_build_paired_kernel(self.variant, sizing), block_count, self.sets, other.sets, out)


def pack_words(device: Device, constants: Array, words: Array, bit_count: int, nan_addends: Array) -> Sets:
    """Pack row-major uint64 words. `constants` must be on the device."""
    xp, (row_count, word_count) = device.xp, words.shape
    sets = Sets(
        xp.ascontiguousarray(words.T),
        xp.empty(row_count, np.int32),
        nan_addends,
        constants,
        row_count,
        word_count,
        bit_count,
    )
    device.launch(_build_count_kernel(device.sizing), ceil_div(row_count, device.sizing.thread_count), sets)
    return sets


def mark_undefined_sets(device: Device, spec: KernelSpec, rows: PackedSets, sets: Sets) -> np.ndarray | None:
    """Set the NaN addend of each undefined row in `sets`, whose counts are known, and return `PackedBlock.status`."""
    if spec.variant.formula.prepare is not None:
        rows = mark_empty_sets(rows, device.to_host(sets.counts[: sets.row_count]))
    if rows.status is not None:
        sets.nan_addends[device.to_device(np.flatnonzero(rows.status))] = np.nan
    return rows.status


def pack(device: Device, spec: KernelSpec, rows: PackedSets, row_start: int) -> PackedBlock:
    """Pack `rows` as a block whose `data` is a `tiles.Producer`."""
    sets = pack_words(
        device, device.to_device(spec.constants), rows.words, rows.bit_count, device.xp.zeros(len(rows.words))
    )
    status = mark_undefined_sets(device, spec, rows, sets)
    return PackedBlock(spec, row_start, sets.row_count, SetRows(device, spec.variant, sets), status)
