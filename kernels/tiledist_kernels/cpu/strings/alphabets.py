"""Finding the alphabet of some strings, and encoding other strings as its mask indices."""

import functools
from typing import Any

import numpy as np

from ...algorithms.strings import Alphabet
from ..jit import types
from ..jit.compiling import kernel, make_array_type


@functools.cache
def _build_mark_kernel(point_dtype: np.dtype[Any]) -> Any:
    @kernel(types.void(make_array_type(point_dtype, readonly=True), make_array_type(bool)), point_dtype.name)
    def mark_seen(points: Any, seen: Any) -> None:
        for index in range(len(points)):
            seen[points[index]] = True

    return mark_seen


@functools.cache
def _build_encode_kernel(point_dtype: np.dtype[Any]) -> Any:
    index_array = make_array_type(np.uint16, 2)

    @kernel(types.void(make_array_type(point_dtype, readonly=True), index_array, index_array), point_dtype.name)
    def encode_points(points: Any, mask_indices: Any, encoded: Any) -> None:
        for digit in range(encoded.shape[1]):
            for index in range(len(points)):
                encoded[index, digit] = mask_indices[np.uint64(min(points[index], len(mask_indices) - 1)), digit]

    return encode_points


@functools.lru_cache(maxsize=16)
def _make_alphabet(symbols: bytes) -> Alphabet:
    return Alphabet(np.frombuffer(symbols, np.intp))


def find_alphabet(points: np.ndarray) -> Alphabet:
    """Return the alphabet of the code points `points`. Equal alphabets are usually the same cached object."""
    seen = np.zeros(256 if points.itemsize == 1 else int(points.max()) + 1, bool)
    _build_mark_kernel(points.dtype)(points, seen)
    return _make_alphabet(seen.nonzero()[0].tobytes())


def encode_mask_indices(alphabet: Alphabet, points: np.ndarray) -> np.ndarray:
    """Return the mask indices of each code point in `points`: uint16, of shape (points, digits)."""
    encoded = np.empty((len(points), alphabet.digit_count), np.uint16)
    _build_encode_kernel(points.dtype)(points, alphabet.mask_indices, encoded)
    return encoded
