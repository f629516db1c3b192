"""The producer for strings. One block has the texts and the other the patterns (see `algorithms.edit_distance`)."""

import functools
from typing import Self

import numpy as np

from ...algorithms.strings import Alphabet, Strings
from ...contract import Array, KernelSpec, PackedBlock
from ..device import Device, ceil_div
from ..tiles import TileOutput, TileRegion
from .pairs import (
    PATTERNS_PER_WARP,
    KernelParameters,
    Patterns,
    Scratch,
    Texts,
    build_paired_kernel,
    build_table_kernel,
    build_tile_kernel,
)


def pack(device: Device, spec: KernelSpec, rows: Strings, row_start: int) -> PackedBlock:
    """Pack `rows` as a block whose `data` is a `tiles.Producer`."""
    return PackedBlock(spec, row_start, len(rows), StringRows(device, spec, rows), rows.status)


class StringRows:
    """`tiles.Producer` on strings. Each call encodes them in the other block's alphabet; match tables are cached."""

    def __init__(self, device: Device, spec: KernelSpec, strings: Strings) -> None:
        is_present = np.bincount(strings.points) > 0
        self.device, self.variant, self.alphabet = device, spec.variant, Alphabet(np.flatnonzero(is_present))
        codes = (is_present.cumsum() - 1).astype(np.min_scalar_type(len(self.alphabet.symbols)))
        self.lengths = strings.lengths
        self.max_length = int(self.lengths.max())
        arrays = strings.starts, strings.signed_lengths, codes.take(strings.points), spec.constants
        self.starts, self.sizes, self.codes, self.constants = map(device.to_device, arrays)

    def encode_texts(self, alphabet: Alphabet) -> Texts:
        lines = self.device.to_device(
            alphabet.mask_indices.take(self.alphabet.symbols, axis=0, mode="clip").astype(np.int32)
        )
        return Texts(self.starts, self.sizes, lines.take(self.codes, axis=0))

    @functools.cached_property
    def patterns(self) -> Patterns:
        device, alphabet, count = self.device, self.alphabet, len(self.lengths)
        word_counts = np.maximum(
            (np.maximum.reduceat(self.lengths, np.arange(0, count, PATTERNS_PER_WARP)) + 63) // 64, 1
        )
        starts = np.concatenate([[0], np.cumsum(word_counts)]) * alphabet.mask_count * PATTERNS_PER_WARP
        tables = device.xp.zeros(int(starts[-1]), np.uint32 if self.max_length <= 32 else np.uint64)
        patterns = Patterns(self.sizes, device.to_device(starts), tables, alphabet.mask_count)
        thread_count = device.sizing.thread_count
        device.launch(
            build_table_kernel(thread_count, alphabet.digit_count),
            ceil_div(count, thread_count),
            self.encode_texts(alphabet),
            patterns,
            count,
        )
        return patterns

    def _prepare_launch(
        self, other: Self, block_count: int
    ) -> tuple[int, KernelParameters, tuple[Texts, Patterns, Scratch]]:
        """Limit `block_count` to the workspace budget, and return it with the kernel's parameters and operands."""
        sizing, xp, word_count = self.device.sizing, self.device.xp, ceil_div(other.max_length, 64)
        max_block_count = sizing.tile_bytes // 4 // (sizing.thread_count * (self.max_length + 8 * word_count + 1))
        block_count = max(min(block_count, sizing.saturation_block_count, max_block_count), 1)
        thread_count = block_count * sizing.thread_count
        scratch = Scratch(
            xp.empty(self.max_length * thread_count, np.uint8),
            xp.empty(word_count * thread_count, np.uint64),
            thread_count,
        )
        parameters = KernelParameters(sizing.thread_count, other.alphabet.digit_count, word_count > 1)
        return block_count, parameters, (self.encode_texts(other.alphabet), other.patterns, scratch)

    def compute_tile(self, other: Self, region: TileRegion, output: TileOutput) -> None:
        x, y = self, other
        if is_transposed := region.width < min(region.height, self.device.sizing.thread_count):
            # Threads run along the patterns, and every measure of strings is symmetric.
            x, y, region = y, x, TileRegion(region.column_start, region.row_start, region.width, region.height)
        grid_columns = ceil_div(region.width, self.device.sizing.thread_count)
        block_count, parameters, operands = x._prepare_launch(y, grid_columns * region.height)
        grid_columns = min(grid_columns, block_count)
        grid = block_count // grid_columns, grid_columns
        arguments = operands, self.constants, region, grid, output, is_transposed
        self.device.launch(build_tile_kernel(self.variant, parameters), grid[0] * grid_columns, *arguments)

    def compute_paired(self, other: Self, out: Array) -> None:
        count = len(self.lengths)
        block_count, parameters, operands = self._prepare_launch(
            other, ceil_div(count, self.device.sizing.thread_count)
        )
        self.device.launch(
            build_paired_kernel(self.variant, parameters), block_count, operands, self.constants, count, out
        )
