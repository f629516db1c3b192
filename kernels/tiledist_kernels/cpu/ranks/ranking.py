"""Ranking of the elements of each row.

NumPy's `sort` is several times faster than its `argsort`, so the low bits of each element are replaced by its column
index. A row whose order depends on those bits falls back to `argsort`.
"""

import functools
from typing import Any

import numpy as np

from ...algorithms.ranking import FIELD_COUNT, ORDER, POSITION, TIE_START, TIE_STOP
from ..jit import types
from ..jit.compiling import kernel, make_array_type, register_jitable

_CACHE_BLOCK_ELEMENTS = 1 << 14
_MAGNITUDE_MASK = (1 << 63) - 1


@register_jitable
def _make_sort_key(bits: int) -> int:
    """Return an integer that sorts like the float with these `bits`. Both zeros give 0."""
    return bits if bits >= 0 else -(bits & _MAGNITUDE_MASK)


@functools.cache
def _build_kernels() -> tuple[Any, Any]:
    argument_types = make_array_type(np.int64, 2, readonly=True), make_array_type(np.int64, 2), types.int64

    @kernel(types.void(*argument_types))
    def make_tagged_keys(rows: Any, keys: Any, mask: int) -> None:
        for i in range(len(rows)):
            for column in range(rows.shape[1]):
                keys[i, column] = _make_sort_key(rows[i, column]) & ~mask | column

    @kernel(types.void(*argument_types, make_array_type(np.int32, 3), make_array_type(bool)))
    def write_entries(rows: Any, keys: Any, mask: int, entries: Any, is_misordered: Any) -> None:
        """Write `entries` from the sorted `keys` of each row, whose low bits are column indices."""
        feature_count = rows.shape[1]
        for i in range(len(rows)):
            previous_key, low, descends = -_MAGNITUDE_MASK, 0, False
            for position in range(feature_count):
                column = np.uint64(keys[i, position] & mask)
                key = _make_sort_key(rows[i, column])
                descends |= key < previous_key
                low, previous_key = low if key == previous_key else position, key
                keys[i, position], entries[i, position, ORDER] = low, column
            is_misordered[i], high = descends, feature_count
            for position in range(feature_count - 1, -1, -1):
                low, feature = keys[i, np.uint64(position)], np.uint32(entries[i, np.uint64(position), ORDER])
                entries[i, feature, POSITION], entries[i, feature, TIE_START], entries[i, feature, TIE_STOP] = (
                    position,
                    low,
                    high,
                )
                high = position if low == position else high

    return make_tagged_keys, write_entries


def compute_rank_entries(rows: np.ndarray) -> np.ndarray:
    """See `contract.Backend.rank_rows`."""
    (make_tagged_keys, write_entries), (row_count, feature_count) = _build_kernels(), rows.shape
    mask, block_rows = (1 << (feature_count - 1).bit_length()) - 1, max(_CACHE_BLOCK_ELEMENTS // feature_count, 1)
    bits = rows.view(np.int64)
    entries = np.empty((row_count, feature_count, FIELD_COUNT), np.int32)
    is_misordered = np.empty(row_count, bool)
    for row_start in range(0, row_count, block_rows):
        row_range = slice(row_start, row_start + block_rows)
        make_tagged_keys(bits[row_range], keys := np.empty(bits[row_range].shape, np.int64), mask)
        keys.sort(axis=1)
        write_entries(bits[row_range], keys, mask, entries[row_range], is_misordered[row_range])
    if is_misordered.any():
        corrected = entries[is_misordered]
        write_entries(
            bits[is_misordered],
            rows[is_misordered].argsort(axis=1).astype(np.int64),
            mask,
            corrected,
            is_misordered[is_misordered],
        )
        entries[is_misordered] = corrected
    return entries
