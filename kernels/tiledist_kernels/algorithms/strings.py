"""Strings as rows of code points, and the alphabets that index their tables of match masks."""

import functools
import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from ..contract import RowStatus

MAX_STRING_LENGTH = 1 << 24
"""The maximum number of characters in a string. One pair of such strings takes hours."""

EMPTY_MASK, LENGTH_MASK = 0, 1
"""The indices of two masks in every table: one with no bit set, and one with a bit for each character of the string."""
FIRST_SYMBOL_MASK = 2
_MAX_ONE_DIGIT_SYMBOLS = 96

_UTF32_CODEC = "utf-32-le", "surrogatepass"  # A Python string may hold half of a surrogate pair.


def _encode_code_points(text: str) -> np.ndarray:
    """Return the code points of `text`, in the narrowest dtype that holds them."""
    with suppress(UnicodeEncodeError):
        return np.frombuffer(text.encode("latin-1"), "u1")
    code_units = np.frombuffer(text.encode("utf-16-le", _UTF32_CODEC[1]), "<u2")
    return code_units if len(code_units) == len(text) else np.frombuffer(text.encode(*_UTF32_CODEC), "<u4")


def _compute_offsets(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths + 1, out=offsets[1:])
    return offsets


class Strings:
    """`contract.Rows` of text, on the host. They are immutable, so slices and copies share their memory.

    Row i is `points[offsets[i] - offsets[0] : offsets[i + 1] - offsets[0]]`, without its terminating 0. A missing row
    is empty.
    """

    dtype = np.dtype(object)

    def __init__(self, points: np.ndarray, offsets: np.ndarray, missing: np.ndarray) -> None:
        self.points, self.offsets, self.missing = points, offsets, missing
        self.shape = len(missing), 1

    @classmethod
    def from_texts(cls, texts: Sequence[str], missing: np.ndarray | None = None) -> Self:
        """Return the rows for `texts`. Raise `TypeError` if an element is not a `str`."""
        points = _encode_code_points("\0".join(["", *texts, ""]))
        # Finding the zeros is several times faster than calling `len` on each string.
        if len(offsets := np.flatnonzero(points == 0)) != len(texts) + 1:
            offsets = _compute_offsets(np.fromiter(map(len, texts), np.int64, len(texts)))
        return cls(points[1:], offsets, np.zeros(len(texts), bool) if missing is None else missing)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the concatenation of one or more `parts`."""
        if len(parts) == 1:
            return parts[0]
        part_starts = itertools.accumulate((len(part.points) for part in parts), initial=0)
        ends = [
            part.offsets[1:] + (part_start - part.offsets[0])
            for part, part_start in zip(parts, part_starts, strict=False)
        ]
        points, missing = np.concatenate([p.points for p in parts]), np.concatenate([p.missing for p in parts])
        return cls(points, np.concatenate([[0], *ends]), missing)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self))
            if step == 1:
                offsets = self.offsets[start : max(start, stop) + 1]
                point_start, point_stop = offsets[0] - self.offsets[0], offsets[-1] - self.offsets[0]
                return type(self)(self.points[point_start:point_stop], offsets, self.missing[rows])
            rows = np.arange(start, stop, step)
        spans = self.offsets[rows + 1] - self.offsets[rows]
        offsets = _compute_offsets(spans - 1)
        point_indices = (self.offsets[rows] - self.offsets[0] - offsets[:-1]).repeat(spans) + np.arange(offsets[-1])
        return type(self)(self.points[point_indices], offsets, self.missing[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.where(self.missing, None, np.array(self.to_list(), object))[:, None]  # type: ignore[call-overload]

    def copy(self) -> Self:
        return self

    @property
    def starts(self) -> np.ndarray:
        """The offset of each row in `points`, followed by the end of the last row."""
        return self.offsets - self.offsets[0]

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1] - 1

    @property
    def signed_lengths(self) -> np.ndarray:
        """The lengths, with -1 for a missing row."""
        return self.lengths - self.missing

    @property
    def status(self) -> np.ndarray | None:
        """As in `contract.PackedBlock`."""
        return self.missing * np.uint8(RowStatus.UNDEFINED) if self.missing.any() else None

    @functools.cached_property
    def width(self) -> int:
        """The equivalent dense feature count of a row: by its table's memory if short, by its pairs' time if long."""
        spans = np.subtract(self.offsets[1:], self.offsets[:-1], dtype=np.float64)
        square_sum = float(np.einsum("i,i", spans, spans))
        if len(spans) > 1 and (longest := spans.max()) ** 2 > square_sum / 2:
            # A search or a condensed matrix never pairs the longest string with itself.
            square_sum -= longest * (longest - np.partition(spans, -2)[-2])
        return 23 + int((len(self.points) + square_sum / 256) / max(len(self), 1))

    def to_list(self) -> list[str]:
        """Return the rows as Python strings. A missing row gives an empty string."""
        joined = self.points.astype("<u4").tobytes().decode(*_UTF32_CODEC)
        return [joined[start : end - 1] for start, end in itertools.pairwise(self.starts.tolist())]


class Alphabet:
    """The characters that occur in some strings, and the indices of their match masks in those strings' tables.

    Each mask has a bit for each position of a string. In a small alphabet a symbol has one mask. In a large one it has
    two, one for each digit of its index, and it occurs where both have a bit set: 10,000 symbols take 200 masks, and
    no hashing.
    """

    def __init__(self, symbols: np.ndarray) -> None:
        self.symbols, symbol_count = symbols, len(symbols)
        self.digit_count = 1 if symbol_count <= _MAX_ONE_DIGIT_SYMBOLS else 2
        base = symbol_count if self.digit_count == 1 else math.isqrt(symbol_count - 1) + 1
        self.mask_count = FIRST_SYMBOL_MASK + self.digit_count * base
        symbol_indices = np.arange(symbol_count)
        digits = (
            symbol_indices[:, None]
            if self.digit_count == 1
            else np.stack([symbol_indices % base, base + symbol_indices // base], 1)
        )
        self.mask_indices = np.zeros((symbols.max(initial=0) + 2, self.digit_count), np.uint16)
        """The mask indices of each code point. The last entry applies to all greater code points."""
        self.mask_indices[symbols] = FIRST_SYMBOL_MASK + digits
