"""The panel layout of dense rows: a few rows interleaved by feature, their NaN addends, and any precomputed values."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...algorithms.evaluation import ElementReader, inspect_row, load_weight
from ...arithmetic import Traced, Value, loop, minimum, where
from ...contract import CONSTANT_COUNT, Variant
from ..blocks import ROW_COUNT, SHARED_WORDS
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, concatenate, convert_to_float

FEATURE_COUNT, CONSTANTS, PANELS = range(SHARED_WORDS, SHARED_WORDS + 3)
"""Further header offsets: the feature count, and the addresses of `KernelSpec.constants` and of the first panel."""

_HEADER_WORDS = PANELS + 1
_CACHE_LINE_BYTES = 64
_OVERHEAD_WORDS = _HEADER_WORDS + _CACHE_LINE_BYTES // 8


def get_cache_key(variant: Variant) -> tuple[object, ...]:
    """Return the cache key of a kernel that is compiled for `variant`."""
    return variant.formula.name, variant.weighted, variant.work.name, variant.result.name


def count_values_per_row(variant: Variant, feature_count: Value) -> Value:
    """Return the number of values that a panel stores for each row."""
    return feature_count * (1 if variant.formula.precompute is None else 2) + 1


def count_block_words(row_count: int, feature_count: Value, variant: Variant) -> Value:
    """Return the length of the int64 array that holds `row_count` packed rows, with panels aligned to cache lines."""
    width = SHAPE.get_panel_width(variant.work)
    return (
        count_values_per_row(variant, feature_count) * (-(-row_count // width) * width * variant.work.itemsize // 8)
        + _OVERHEAD_WORDS
    )


class PanelBlock:
    """Traced view of a packed block."""

    def __init__(self, variant: Variant, header: Pointer, width: int = 0) -> None:
        self.variant = variant
        self.width = width or SHAPE.get_panel_width(variant.work)
        self.size, self.feature_count = (header + ROW_COUNT).load(), (header + FEATURE_COUNT).load()
        self.constants = Pointer((header + CONSTANTS).load(), variant.work)
        self.values = Pointer((header + PANELS).load(), variant.work)
        self.zero = self.feature_count.constant(0, variant.work, self.width)

    def get_row_pointer(self, row_index: Traced) -> Pointer:
        """Return the address of a row's first element. Its other features, then its NaN addend, are `width` apart."""
        values_per_row = count_values_per_row(self.variant, self.feature_count)
        return self.values + ((row_index & -self.width) * values_per_row + (row_index & (self.width - 1)))

    def load_feature(self, panel: Pointer, feature: Value) -> Traced:
        """Load one feature of every row of `panel`. The feature at index `feature_count` is the NaN addend."""
        return (panel + feature * self.width).load(self.width)

    def broadcast_feature(self, row: Pointer, feature: Value) -> Traced:
        """Load one feature of one row into every lane."""
        return (row + feature * self.width).load().broadcast(self.width)

    def load_weight(self, feature: Value) -> Value:
        """Load the weight of `feature` into every lane."""
        return load_weight(self.variant, feature, lambda i: (self.constants + i).load().broadcast(self.width))

    def load_constants(self) -> list[Traced]:
        """Load each constant of the formula into every lane."""
        return [(self.constants + i).load().broadcast(self.width) for i in range(CONSTANT_COUNT)]


def load_transposed(rows: Sequence[Pointer], feature: Value, dtype: np.dtype[Any]) -> list[Traced]:
    """Load `16 // dtype.itemsize` features of every row, and return one vector of `dtype` per feature."""
    group = 16 // dtype.itemsize
    parts = [concatenate([(row + feature).load(group) for row in rows[i::group]]) for i in range(group)]
    return transpose_in_registers([convert_to_float(part, dtype) for part in parts])


def transpose_in_registers(vectors: list[Traced]) -> list[Traced]:
    """Transpose the square that `vectors` form in each 128-bit lane. Crossing lanes is several times slower on x86."""
    group, lanes = len(vectors), vectors[0].ir.type.count

    def interleave(a: Traced, b: Traced, half: int) -> Traced:
        lane_indices = [start + half * group // 2 + i for start in range(0, lanes, group) for i in range(group // 2)]
        return a.shuffle([lane_index for lane in lane_indices for lane_index in (lane, lane + lanes)], b)

    for _ in range(group.bit_length() - 1):
        vectors = [interleave(vectors[i], vectors[i + group // 2], half) for i in range(group // 2) for half in (0, 1)]
    return vectors


def transpose_matrix(
    source: Pointer, stride: Traced, row_count: Traced, column_count: Traced, target: Pointer, target_stride: Traced
) -> None:
    """Write the columns of `source` as rows of `target`, in full cache lines except at the edges."""
    lanes, group = 64 // source.dtype.itemsize, 16 // source.dtype.itemsize
    aligned_rows, aligned_columns = row_count & -lanes, column_count & -group

    def copy_cache_lines(i: Traced, j: Traced) -> None:
        for k, line in enumerate(
            load_transposed([source + (i + lane) * stride for lane in range(lanes)], j, source.dtype)
        ):
            (target + ((j + k) * target_stride + i)).store(line)

    def copy_remainder(i: Traced, _: Any) -> None:
        column_start = where(i < aligned_rows, aligned_columns, 0)
        loop(
            column_start, column_count, 1, lambda j, _: (target + (j * target_stride + i)).store(source[i * stride + j])
        )

    loop(0, aligned_columns, group, lambda j, _: loop(0, aligned_rows, lanes, lambda i, _: copy_cache_lines(i, j)))
    loop(0, row_count, 1, copy_remainder)


def copy_rows(
    get_row: Callable[[int], Pointer],
    lanes: int,
    source_dtype: np.dtype[Any],
    feature_count: Traced,
    panel: Pointer,
    stages: Sequence[int],
    column_stride: Value = 1,
    prefetch_pointer: Pointer | None = None,
) -> None:
    """Copy `lanes` rows into lanes of `panel`, and prefetch as many bytes from `prefetch_pointer`.

    Each of `stages` is the number of bytes copied from every row per iteration. A stage of 0 copies one element, and
    supports any `column_stride`.
    """
    width = SHAPE.get_panel_width(panel.dtype)
    word_dtype = source_dtype if source_dtype.itemsize >= 4 else np.dtype(np.uint32)
    group = 16 // word_dtype.itemsize

    def split_words(vector: Traced) -> list[Traced]:  # Narrow elements were transposed as 32-bit words.
        shifts = range(0, 32, 8 * source_dtype.itemsize)
        return (
            [vector]
            if word_dtype == source_dtype
            else [(vector >> i).astype(f"u{source_dtype.itemsize}").view(source_dtype) for i in shifts]
        )

    def load_columns(feature: Traced, stage_bytes: int) -> list[Traced]:
        if not stage_bytes:
            return [concatenate([(get_row(lane) + feature * column_stride).load(1) for lane in range(lanes)])]
        parts = []
        for i in range(group):  # A few rows at a time: there are too few registers for all of their addresses.
            row_pointers = [(get_row(lane) + feature).view(word_dtype) for lane in range(i, lanes, group)]
            parts.append(
                [
                    concatenate([(pointer + j * group).load(group) for pointer in row_pointers])
                    for j in range(stage_bytes // 16)
                ]
            )
        return [
            column_vector
            for part in zip(*parts, strict=True)
            for vector in transpose_in_registers([*part])
            for column_vector in split_words(vector)
        ]

    def copy_columns(stage_bytes: int, feature: Traced, _: Any) -> None:
        if stage_bytes == 16:  # The last group overlaps the one before it.
            feature = minimum(feature, feature_count - 16 // source_dtype.itemsize)
        for line in (
            range(0, lanes * (stage_bytes or 2 * source_dtype.itemsize), 64) if prefetch_pointer is not None else ()
        ):
            (prefetch_pointer + (feature * column_stride * lanes + line // source_dtype.itemsize)).prefetch()
        for i, column in enumerate(load_columns(feature, stage_bytes)):
            panel[(feature + i) * width] = convert_to_float(column, panel.dtype)

    start = feature_count * 0
    for stage_bytes in stages:
        count = stage_bytes // source_dtype.itemsize or 1
        stop = where(feature_count < count, 0, feature_count) if stage_bytes == 16 else feature_count & -count
        loop(start, stop, count, functools.partial(copy_columns, stage_bytes))
        start = stop


def prepare_panel(block: PanelBlock, panel: Pointer) -> Traced:
    """Apply `Formula.prepare` and `Formula.precompute` to `panel` in place, and return the status of its rows."""
    row = ElementReader(block.feature_count, lambda f: (block.load_feature(panel, f), block.load_weight(f)), block.zero)
    prepared, status = inspect_row(block.variant.formula, row)
    if prepared is not None:
        loop(0, block.feature_count, 1, lambda f, _: (panel + f * block.width).store(prepared(f)))
    if (precompute := block.variant.formula.precompute) is not None:
        precomputed = panel + (block.feature_count + 1) * block.width
        loop(
            0,
            block.feature_count,
            1,
            lambda f, _: (precomputed + f * block.width).store(precompute(block.load_feature(panel, f))),
        )
    return status


def unpack_rows(block: np.ndarray, variant: Variant) -> np.ndarray:
    """Return the prepared rows of a packed block as a matrix."""
    row_count, feature_count, width = (
        int(block[ROW_COUNT]),
        int(block[FEATURE_COUNT]),
        SHAPE.get_panel_width(variant.work),
    )
    values_per_row = count_values_per_row(variant, feature_count)
    values = block[(block[PANELS] - block.ctypes.data) // 8 :].view(variant.work)[
        : -(-row_count // width) * width * values_per_row
    ]
    return (
        values.reshape(-1, values_per_row, width)[:, :feature_count]
        .transpose(0, 2, 1)
        .reshape(-1, feature_count)[:row_count]
    )
