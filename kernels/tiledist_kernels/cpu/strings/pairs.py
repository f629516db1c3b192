"""Paired string distances, with one pair in each lane.

A table of masks would serve only one text, so none is built: each character of a text is compared with 64 characters
of its pattern at a time.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.edit_distance import MAX_FLAG_COUNT, compute_string_distance, make_low_mask
from ...algorithms.strings import Strings
from ...arithmetic import Traced, Value, if_then, loop, maximum, minimum, where
from ...contract import CONSTANT_COUNT, KernelSpec, Variant
from ..blocks import make_header_block
from ..dense.panels import get_cache_key
from ..jit.compiling import callback, traced
from ..jit.memory import Pointer, reduce_lanes
from .lanes import FlagStorage
from .tables import CACHE_LINE, MASK_BYTES

_WORD_BITS, _TEXT_STEP = 64, 8
"""The number of characters of a pattern, and of a text, that are loaded at a time."""
_MAX_VECTORIZED_LENGTH = 4096
"""The scratch memory for a full vector of longer strings would not fit the cache."""


class _StringArrays(NamedTuple):
    points: Pointer
    starts: Pointer
    lengths: Pointer

    def skip_rows(self, row: Traced) -> "_StringArrays":
        return _StringArrays(self.points, self.starts + row, self.lengths + row)


class _Pairs(FlagStorage):
    """One pair of strings in each lane."""

    def __init__(self, texts: _StringArrays, patterns: _StringArrays, lanes: int, scratch: Pointer) -> None:
        self._texts, self._patterns, self._lanes = texts, patterns, lanes
        self.is_missing = minimum(texts.lengths.load(lanes), patterns.lengths.load(lanes)) < 0
        self.text_lengths, self.pattern_lengths = (maximum(side.lengths.load(lanes), 0) for side in (texts, patterns))
        self.max_text_length, max_pattern_length = (
            reduce_lanes("smax", lengths).astype(np.int64) for lengths in (self.text_lengths, self.pattern_lengths)
        )
        self.zero, self.word_count = (
            self.max_text_length.constant(0, np.uint64, lanes),
            (max_pattern_length + (_WORD_BITS - 1)) >> 6,
        )
        self._cached_word, self._match_masks = scratch.view(np.int64), scratch + MASK_BYTES // 8
        self.flags = self._match_masks + (self.max_text_length + _TEXT_STEP) * lanes
        self._cached_word.store(self.max_text_length * 0 - 1)

    def prepare_masks(self, word: Value, start: Value, stop: Value) -> None:
        def compare_lane(lane: Traced, _: Any) -> None:
            pattern_length, text_length = (
                side.lengths[lane].astype(np.int64) for side in (self._patterns, self._texts)
            )
            text = self._texts.points + self._texts.starts[lane]

            def compare_characters(text_start: Traced, _: Any) -> None:
                for t in (text_start + step for step in range(_TEXT_STEP)):
                    self._match_masks[t * self._lanes + lane] = (characters == text[t]).to_bitmask().view(np.uint64)

            with if_then(word * _WORD_BITS < pattern_length):
                characters = (self._patterns.points + (self._patterns.starts[lane] + word * _WORD_BITS)).load(
                    _WORD_BITS
                )
                loop(start, minimum(stop, text_length), _TEXT_STEP, compare_characters)

        with if_then(self._cached_word.load() != word):
            loop(0, word * 0 + self._lanes, 1, compare_lane)
            self._cached_word.store(where(stop - start == self.max_text_length, word, -1))

    def load_match_mask(self, word: Value, t: Value) -> Traced:
        match_mask = (self._match_masks + t * self._lanes).load(self._lanes) & self.load_length_mask(word)
        return where(t < self.text_lengths.astype(np.int64), match_mask, 0)

    def load_length_mask(self, word: Value) -> Traced:
        return make_low_mask(self.pattern_lengths.astype(np.int64) - word * _WORD_BITS, self.zero)


@functools.cache
def _build_paired_kernel(variant: Variant, point_dtype: np.dtype[Any], lanes: int) -> Any:
    @traced()
    def compute_from_addresses(header_address: Traced, row_count: Traced) -> None:
        header = Pointer(header_address, np.int64)
        dtypes: tuple[Any, ...] = *(point_dtype, np.int64, np.int32) * 2, np.float64, variant.stored
        *sides, constants, out = (Pointer(header[field], dtype) for field, dtype in enumerate(dtypes))
        scratch = Pointer((header[len(dtypes)] + (CACHE_LINE - 1)) & -CACHE_LINE, np.uint64)
        c = [constants[index] for index in range(CONSTANT_COUNT)]

        def compute_vector(row_start: Traced, _: Any) -> None:
            pairs = _Pairs(
                _StringArrays(*sides[:3]).skip_rows(row_start),
                _StringArrays(*sides[3:]).skip_rows(row_start),
                lanes,
                scratch,
            )
            (out + row_start).store(
                where(pairs.is_missing, np.nan, compute_string_distance(variant, pairs, c)), row_count - row_start
            )

        loop(0, row_count, lanes, compute_vector)

    @callback(*get_cache_key(variant), point_dtype.name, lanes)
    def compute_paired(header: int, row_count: int) -> int:
        compute_from_addresses(header, row_count)
        return 0

    return compute_paired


def _pad_for_vector_loads(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Return `values` as `dtype`, zero-padded so that a full vector can be loaded from any element."""
    padded = np.empty(len(values) + _WORD_BITS, dtype)
    padded[: len(values)], padded[len(values) :] = values, 0
    return padded


def compute_paired_distances(spec: KernelSpec, x: Strings, y: Strings, out: np.ndarray) -> None:
    """Write the distance between row i of `x` and row i of `y` to `out[i]`."""
    point_dtype = np.result_type(*(np.min_scalar_type(strings.points.max()) for strings in (x, y)))
    sides = [
        (
            _pad_for_vector_loads(strings.points, point_dtype),
            _pad_for_vector_loads(strings.starts, np.int64),
            _pad_for_vector_loads(strings.signed_lengths, np.int32),
        )
        for strings in (x, y)
    ]
    max_text_length, max_pattern_length = (int(lengths.max()) for _, _, lengths in sides)
    lanes = MASK_BYTES // 8 if max(max_text_length, max_pattern_length) <= _MAX_VECTORIZED_LENGTH else 1
    scratch = np.empty(
        (max_text_length * (MAX_FLAG_COUNT + 1) + max_pattern_length // _WORD_BITS + _TEXT_STEP + 1) * lanes
        + MASK_BYTES,
        np.uint64,
    )
    header = make_header_block(*sides[0], *sides[1], spec.constants, out, scratch)
    _build_paired_kernel(spec.variant, point_dtype, lanes).ctypes(header.block.ctypes.data, len(x))
