"""Kernels for strings, with one pair to a thread. A warp reads one text against the match tables of 32 patterns."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.edit_distance import StringPair, compute_string_distance
from ...algorithms.strings import LENGTH_MASK
from ...arithmetic import Value, loop, maximum, minimum, where
from ...contract import CONSTANT_COUNT, Variant
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import Memory, Thread, get_global_index, run_if
from ..tiles import TileOutput, TileRegion

PATTERNS_PER_WARP = 32


class Texts(NamedTuple):
    """Strings whose characters are encoded as line indices of an alphabet's match table."""

    starts: Any
    sizes: Any
    """-1 for a missing string."""
    codes: Any


class Patterns(NamedTuple):
    """Match tables, laid out as [warp of strings][word][line][string], so that a warp's loads coalesce."""

    sizes: Any
    starts: Any
    """Where each warp's tables start."""
    tables: Any
    lines: Any


class Scratch(NamedTuple):
    """The workspace of the bit-parallel algorithms, laid out as [text position or pattern word][thread]."""

    flags: Any
    words: Any
    thread_count: Any


class KernelParameters(NamedTuple):
    """The compile-time parameters of a kernel, other than its variant and the word dtype."""

    thread_count: int
    digits: int
    is_multiword: bool


def _get_match_table(patterns: Patterns, j: Value) -> Memory:
    return patterns.tables + (patterns.starts[j // PATTERNS_PER_WARP] + (j & (PATTERNS_PER_WARP - 1)))


class _Pair(StringPair):
    """Text i and pattern j."""

    def __init__(
        self,
        thread: Thread,
        parameters: KernelParameters,
        texts: Texts,
        patterns: Patterns,
        scratch: Scratch,
        i: Value,
        j: Value,
    ) -> None:
        length, thread_index = maximum(patterns.sizes[j], 0), get_global_index(thread)
        self.zero, self.max_text_length = thread.make_constant(0, patterns.tables.dtype), maximum(texts.sizes[i], 0)
        self.pattern_lengths = length.astype(np.int32)
        self.word_count = (length + 63) >> 6 if parameters.is_multiword else None
        self.missing = minimum(texts.sizes[i], patterns.sizes[j]) < 0
        self._text, self._digit_count = texts.codes + texts.starts[i] * parameters.digits, parameters.digits
        self._table, self._line_count = _get_match_table(patterns, j), patterns.lines
        self._flags = scratch.flags + thread_index
        self._saved_words = scratch.words + thread_index
        self._scratch_stride = scratch.thread_count

    def _load_line(self, word: Value, line: Value) -> Value:
        return (self._table + word * self._line_count * PATTERNS_PER_WARP)[line * PATTERNS_PER_WARP]

    def load_match_mask(self, word: Value, t: Value) -> Value:
        lines = (self._text[t * self._digit_count + digit].astype(np.int64) for digit in range(self._digit_count))
        return functools.reduce(lambda a, b: a & b, (self._load_line(word, line) for line in lines))

    def load_length_mask(self, word: Value) -> Value:
        return self._load_line(word, LENGTH_MASK)

    def store_flags(self, t: Value, flags: Sequence[Value]) -> None:
        self._flags[t * self._scratch_stride] = sum(flag.astype(np.uint8) << bit for bit, flag in enumerate(flags))

    def load_flags(self, t: Value, count: int) -> list[Value]:
        byte = self._flags[t * self._scratch_stride]
        return [(byte >> bit & 1).astype(self.zero.dtype) for bit in range(count)]

    def store_word(self, word: Value, bits: Value) -> None:
        self._saved_words[word * self._scratch_stride] = bits

    def load_word(self, word: Value) -> Value:
        return self._saved_words[word * self._scratch_stride]


def _compute_pair_distance(variant: Variant, pair: _Pair, constants: Memory) -> Value:
    return where(
        pair.missing,
        np.nan,
        compute_string_distance(variant, pair, [constants[index] for index in range(CONSTANT_COUNT)]),
    )


@functools.cache
def build_table_kernel(thread_count: int, digits: int) -> Kernel:
    """Return the kernel that sets the bits of zero-initialized match tables, a string to a thread."""

    def fill_match_tables(thread: Thread, texts: Texts, patterns: Patterns, count: Value) -> None:
        j, one = get_global_index(thread), thread.make_constant(1, patterns.tables.dtype)
        word_bits = 8 * one.dtype.itemsize

        def set_match_bits(t: Value, _: Any) -> None:
            word = _get_match_table(patterns, j) + t // word_bits * patterns.lines * PATTERNS_PER_WARP
            codes = texts.codes + (texts.starts[j] + t) * digits
            for line in (LENGTH_MASK, *(codes[digit].astype(np.int64) for digit in range(digits))):
                word[line * PATTERNS_PER_WARP] = word[line * PATTERNS_PER_WARP] | one << (
                    thread.make_constant(word_bits - 1) & t
                ).astype(one.dtype)

        run_if(j < count, lambda: loop(0, texts.sizes[j], 1, set_match_bits))

    return Kernel(fill_match_tables, thread_count, (digits,))


@functools.cache
def build_tile_kernel(variant: Variant, parameters: KernelParameters) -> Kernel:
    """Return the kernel that computes a region by a two-dimensional grid-stride loop.

    If `is_transposed`, the region is the transpose of the output's.
    """

    def compute_string_tile(
        thread: Thread,
        operands: tuple[Texts, Patterns, Scratch],
        constants: Memory,
        region: TileRegion,
        grid: tuple[Value, Value],
        output: TileOutput,
        is_transposed: Value,
    ) -> None:
        grid_rows, grid_columns = grid

        def compute_column(j: Value, _: Any) -> None:
            def compute_element(i: Value, _: Any) -> None:
                distance = _compute_pair_distance(
                    variant,
                    _Pair(thread, parameters, *operands, region.row_start + i, region.column_start + j),
                    constants,
                )
                output.store(where(is_transposed != 0, j, i), where(is_transposed != 0, i, j), distance)

            loop(
                thread.block_index % grid_rows,
                where(output.is_triangular != 0, j + 1, region.height),
                grid_rows,
                compute_element,
            )

        # Blocks that read the same tables run together, and share them in cache.
        loop(
            thread.block_index // grid_rows * thread.thread_count + thread.index,
            region.width,
            grid_columns * thread.thread_count,
            compute_column,
        )

    return Kernel(compute_string_tile, parameters.thread_count, (*describe_variant(variant), *parameters))


@functools.cache
def build_paired_kernel(variant: Variant, parameters: KernelParameters) -> Kernel:
    """Return the kernel for the distance between text i and pattern i."""

    def compute_paired_strings(
        thread: Thread, operands: tuple[Texts, Patterns, Scratch], constants: Memory, count: Value, out: Memory
    ) -> None:
        def compute_pair(i: Value, _: Any) -> None:
            out[i] = _compute_pair_distance(variant, _Pair(thread, parameters, *operands, i, i), constants)

        loop(get_global_index(thread), count, operands[2].thread_count, compute_pair)

    return Kernel(compute_paired_strings, parameters.thread_count, (*describe_variant(variant), *parameters))
