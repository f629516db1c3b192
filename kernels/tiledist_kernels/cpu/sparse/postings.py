"""The inverted index of a block: for each panel of rows and each column, the posting list of its rows and values.

A panel's columns are in a hash table of (column, start) pairs, where a list ends at the next slot's start. A list that
covers at least a third of the panel is stored densely, zeros included, and is read in vectors.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...contract import CsrRows
from ..jit import types
from ..jit.compiling import kernel, make_array_type, register_jitable

PANEL_ROWS = 1024
"""This many float64 sums leave most of the L1 cache for the posting lists."""
LANES = 16
EMPTY_SLOT = -1


class Postings(NamedTuple):
    slots: np.ndarray
    """int32, (panels, capacity + 1, 2)."""
    row_indices: np.ndarray
    values: np.ndarray
    capacity: int
    multiplier: int


@register_jitable
def hash_column(column: Any, multiplier: Any, capacity: Any) -> Any:
    """Return the first slot to probe for `column`."""
    return ((column * multiplier & 0xFFFFFFFF) * capacity) >> 32


@register_jitable
def get_dense_length(row_count: Any) -> Any:
    """Return the length of a dense list in a panel of `row_count` rows. Every other list is shorter."""
    return (row_count + (LANES - 1)) & -LANES


@functools.cache
def _build_kernels() -> tuple[Callable[..., int], Callable[..., None]]:
    offsets_type, int32_array, slots_type = (
        make_array_type(np.int64),
        make_array_type(np.int32),
        make_array_type(np.int32, 3),
    )
    float64_array = make_array_type(np.float64)

    @kernel(types.int64(offsets_type, int32_array, types.int64, slots_type, int32_array))
    def size_lists(offsets: Any, columns: Any, multiplier: int, slots: Any, element_slots: Any) -> int:
        row_count, capacity, total = len(offsets) - 1, slots.shape[1] - 1, 0
        for row_start in range(0, row_count, PANEL_ROWS):
            table, row_stop = slots[row_start // PANEL_ROWS], min(row_start + PANEL_ROWS, row_count)
            for slot in range(capacity + 1):
                table[slot, 0], table[slot, 1] = EMPTY_SLOT, 0
            for offset in range(offsets[row_start], offsets[row_stop]):
                slot = hash_column(np.int64(columns[offset]), multiplier, capacity)
                while table[slot, 0] != columns[offset] and table[slot, 0] != EMPTY_SLOT:
                    slot = (slot + 1) & (capacity - 1)
                table[slot, 0], element_slots[offset] = columns[offset], slot
                table[slot, 1] += 1
            dense_length = get_dense_length(row_stop - row_start)
            for slot in range(capacity + 1):
                length, table[slot, 1] = table[slot, 1], total
                total += dense_length if 3 * length >= dense_length else length
        return total

    @kernel(
        types.void(
            offsets_type, float64_array, slots_type, int32_array, int32_array, make_array_type(np.uint16), float64_array
        )
    )
    def fill_lists(
        offsets: Any, values: Any, slots: Any, element_slots: Any, fill_counts: Any, row_indices: Any, list_values: Any
    ) -> None:
        row_count = len(offsets) - 1
        for row_start in range(0, row_count, PANEL_ROWS):
            table, row_stop = slots[row_start // PANEL_ROWS], min(row_start + PANEL_ROWS, row_count)
            for slot in range(len(fill_counts)):
                fill_counts[slot] = 0
            for row in range(row_stop - row_start):
                for offset in range(offsets[row_start + row], offsets[row_start + row + 1]):
                    slot = element_slots[offset]
                    is_dense = table[slot + 1, 1] - table[slot, 1] == get_dense_length(row_stop - row_start)
                    index = table[slot, 1] + (row if is_dense else fill_counts[slot])
                    row_indices[index], list_values[index] = row, values[offset]
                    fill_counts[slot] += 1

    return size_lists, fill_lists


def build_inverted_index(block: CsrRows) -> Postings:
    """Return the inverted index of the prepared rows of `block`."""
    offsets, row_count = block.offsets, len(block.offsets) - 1
    max_panel_nonzeros = int(np.diff(offsets[::PANEL_ROWS], append=offsets[-1]).max())
    capacity = 1 << (min(max_panel_nonzeros + max_panel_nonzeros // 2 + 1, block.feature_count) - 1).bit_length()
    # With a slot for every column, the hash is the identity. Otherwise it is Fibonacci hashing.
    multiplier = (1 << 32) // capacity if block.feature_count <= capacity else 0x9E3779B1
    slots = np.empty((-(-row_count // PANEL_ROWS), capacity + 1, 2), np.int32)
    element_slots = np.empty(offsets[-1], np.int32)
    size_lists, fill_lists = _build_kernels()
    total = size_lists(offsets, block.columns, multiplier, slots, element_slots)
    row_indices, values = np.empty(total, np.uint16), np.zeros(total)
    fill_lists(offsets, block.values, slots, element_slots, np.empty(capacity, np.int32), row_indices, values)
    return Postings(slots, row_indices, values, capacity, multiplier)
