"""Construction of a k-d tree: ordering the rows, and laying them out as leaves under nodes with a high fan-out.

A range of `LEAF_SIZE << n` rows, aligned to its size, is split in the middle, so the tree needs no pointers. A node
covers four levels of splits. For each feature it has a vector of minima and one of maxima, with one lane per child. A
last vector counts the duplicates that precede a child, if all of the child's rows are duplicates.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...arithmetic import Traced
from ...contract import KernelSpec
from ..blocks import ROW_COUNT, TILE_FUNCTION
from ..dense import producer as dense_producer
from ..dense.panels import CONSTANTS, FEATURE_COUNT, PANELS
from ..jit import types
from ..jit.compiling import kernel, make_array_type, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, call_address
from ..reductions import ordering
from .norms import WEIGHTS, compute_bound_terms

LEAF_SIZE, FAN_OUT = 32, 16
"""The number of rows in a leaf, which fill complete panels, and the number of children of a node."""
ROW_INDICES, NODES, BOUND_TERMS, ROOT_LEVEL, LEVEL_OFFSETS = range(PANELS + 1, PANELS + 6)
"""Offsets after the header of a packed block: the addresses of the row indices, the nodes and the bound's terms; the
root's level; and the index of the first node of each level, from the lowest.
"""

_SAMPLE_ROWS = 16
_INDICES_TYPE, _WEIGHTS_TYPE = make_array_type(np.int64), make_array_type(np.float64)


@traced()
def _select_nth(
    sort_address: Traced, keys: Pointer, order: Pointer, count: Traced, position: Traced, scratch: Pointer
) -> None:
    call_address(sort_address, keys, order, count, position, position + 1, scratch)


@functools.cache
def _build_split_kernel(work_dtype: np.dtype[Any]) -> Callable[..., None]:
    rows_type, values_type, int64 = (
        make_array_type(work_dtype, 2, readonly=True),
        make_array_type(work_dtype),
        types.int64,
    )

    @kernel(
        types.void(
            rows_type,
            _WEIGHTS_TYPE,
            _INDICES_TYPE,
            _INDICES_TYPE,
            values_type,
            int64,
            int64,
            int64,
            values_type,
            _INDICES_TYPE,
        ),
        work_dtype.name,
    )
    def split_ranges(
        rows: Any,
        weights: Any,
        order: Any,
        split_axes: Any,
        split_values: Any,
        size: int,
        final_size: int,
        sort_address: int,
        keys: Any,
        scratch: Any,
    ) -> None:
        while size > final_size:
            for start in range(0, len(order) - size // 2, size):
                count, axis, max_spread = min(size, len(order) - start), 0, 0.0
                for feature in range(rows.shape[1]):
                    low = high = rows[order[start], feature]
                    for position in range(start + count - 1, start, -(count // _SAMPLE_ROWS)):
                        low, high = min(low, rows[order[position], feature]), max(high, rows[order[position], feature])
                    if (high - low) * weights[feature] > max_spread:
                        axis, max_spread = feature, (high - low) * weights[feature]
                for position in range(count):
                    keys[position] = rows[order[start + position], axis]
                _select_nth(sort_address, keys, order[start:], count, size // 2, scratch)
                split_axes[(start + size // 2) // LEAF_SIZE] = axis
                split_values[(start + size // 2) // LEAF_SIZE] = keys[size // 2]
            size //= 2

    return split_ranges


@functools.cache
def _build_layout_kernel(work_dtype: np.dtype[Any]) -> Callable[..., None]:
    width = SHAPE.get_panel_width(work_dtype)
    array_types = (
        make_array_type(work_dtype, 2, readonly=True),
        _INDICES_TYPE,
        make_array_type(work_dtype, 3),
        make_array_type(np.float64, 3),
        _INDICES_TYPE,
    )

    @kernel(types.void(*array_types), work_dtype.name)
    def write_layout(rows: Any, order: Any, panels: Any, nodes: Any, level_offsets: Any) -> None:
        feature_count, duplicate_count = rows.shape[1], 0
        for leaf_start in range(0, len(panels) * width, LEAF_SIZE):
            for position in range(leaf_start, leaf_start + LEAF_SIZE):
                row = order[min(position, len(order) - 1)]
                for feature in range(feature_count):
                    panels[position // width, feature, position % width] = rows[row, feature]
                panels[position // width, feature_count, position % width] = 0 if position < len(order) else np.nan
            min_index, previous_max_index = len(order), 0
            for position in range(LEAF_SIZE):
                min_index = min(min_index, order[min(leaf_start + position, len(order) - 1)])
                previous_max_index = max(
                    previous_max_index, order[max(leaf_start - LEAF_SIZE, 0) + position] if leaf_start else len(order)
                )
            are_duplicates = min_index > previous_max_index
            for feature in range(feature_count):
                low = high = panels[leaf_start // width, feature, 0]
                for position in range(leaf_start, leaf_start + LEAF_SIZE):
                    value = panels[position // width, feature, position % width]
                    low, high = min(low, value), max(high, value)
                child = leaf_start // LEAF_SIZE
                previous_leaf = max(child - 1, 0)
                are_duplicates &= low == high == nodes[previous_leaf // FAN_OUT, feature, previous_leaf % FAN_OUT]
                are_duplicates &= (
                    high == nodes[previous_leaf // FAN_OUT, feature_count + feature, previous_leaf % FAN_OUT]
                )
                for level in range(len(level_offsets)):
                    node, lane, child = level_offsets[level] + child // FAN_OUT, child % FAN_OUT, child // FAN_OUT
                    nodes[node, feature, lane] = min(nodes[node, feature, lane], low)
                    nodes[node, feature_count + feature, lane] = max(nodes[node, feature_count + feature, lane], high)
            child, duplicate_count = leaf_start // LEAF_SIZE, duplicate_count + LEAF_SIZE if are_duplicates else 0
            for level in range(len(level_offsets)):
                node, lane, child = level_offsets[level] + child // FAN_OUT, child % FAN_OUT, child // FAN_OUT
                nodes[node, 2 * feature_count, lane] = min(nodes[node, 2 * feature_count, lane], duplicate_count)

    return write_layout


@functools.cache
def _build_locate_kernel(work_dtype: np.dtype[Any]) -> Callable[..., None]:
    array_types = (
        make_array_type(work_dtype, 2, readonly=True),
        _INDICES_TYPE,
        make_array_type(work_dtype),
        make_array_type(np.uint16),
    )

    @kernel(types.void(*array_types, types.int64), work_dtype.name)
    def locate_leaves(rows: Any, split_axes: Any, split_values: Any, leaf_keys: Any, depth: int) -> None:
        for row in range(len(rows)):
            leaf = np.int64(0)
            for bit in range(depth - 1, max(depth - 16, 0) - 1, -1):
                middle = min(leaf + (1 << bit), len(split_axes) - 1)
                leaf += np.int64(rows[row, split_axes[middle]] >= split_values[middle]) << bit
            leaf_keys[row] = leaf >> max(depth - 16, 0)

    return locate_leaves


class KdTree(NamedTuple):
    """A packed block of rows in tree order, and the arrays that its header points to."""

    spec: KernelSpec
    block: np.ndarray
    split_axes: np.ndarray
    split_values: np.ndarray
    """For the split before each leaf: its feature, and the minimum of its upper half. A NaN sentinel follows."""
    arrays: Any

    def get_query_order(self, rows: np.ndarray) -> np.ndarray:
        """Return a permutation that sorts prepared query `rows` by leaf, so that consecutive ones hit the cache."""
        leaf_keys = np.empty(len(rows), np.uint16)
        _build_locate_kernel(rows.dtype)(
            rows, self.split_axes, self.split_values, leaf_keys, (len(self.split_axes) - 2).bit_length()
        )
        return leaf_keys.argsort(kind="stable")


def _allocate_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:byte_count].view(dtype).reshape(shape)


class KdTreeBuilder:
    """Builds a `KdTree` of at least one prepared, defined row. Disjoint ranges may be split concurrently."""

    def __init__(self, spec: KernelSpec, rows: np.ndarray) -> None:
        self.spec, self.rows, self.order = spec, rows, np.arange(len(rows))
        self._terms, self._leaf_count = compute_bound_terms(spec, rows.shape[1]), -(-len(rows) // LEAF_SIZE)
        self._split_axes = np.zeros(self._leaf_count + 1, np.int64)
        self._split_values = np.full(self._leaf_count + 1, np.nan, rows.dtype)
        self.root_size = LEAF_SIZE << (self._leaf_count - 1).bit_length()
        """The size of the root's range."""

    def split(self, start: int, size: int, final_size: int = LEAF_SIZE) -> None:
        """Split the range of `size` rows from `start` recursively, into ranges of `final_size` rows."""
        work_dtype, order, leaf = self.rows.dtype, self.order[start : start + size], start // LEAF_SIZE
        scratch = np.empty(len(order), work_dtype), np.empty(ordering.count_scratch_words(len(order)), np.int64)
        arrays = self.rows, self._terms[WEIGHTS:], order, self._split_axes[leaf:], self._split_values[leaf:]
        _build_split_kernel(work_dtype)(
            *arrays, size, final_size, ordering.build_partial_sort_kernel(work_dtype).address, *scratch
        )

    def build(self, row_indices: np.ndarray) -> KdTree:
        """Return the tree, after all ranges are split. `row_indices` are the rows' indices in the input, ascending."""
        work_dtype, feature_count, node_counts = self.rows.dtype, self.rows.shape[1], [-(-self._leaf_count // FAN_OUT)]
        while node_counts[-1] > 1:
            node_counts.append(-(-node_counts[-1] // FAN_OUT))
        level_offsets, width = [0, *itertools.accumulate(node_counts)], SHAPE.get_panel_width(work_dtype)
        panels = _allocate_aligned((self._leaf_count * LEAF_SIZE // width, feature_count + 1, width), work_dtype)
        nodes = _allocate_aligned((level_offsets.pop(), 2 * feature_count + 1, FAN_OUT), np.float64)
        ordered_indices = np.empty(self._leaf_count * LEAF_SIZE, np.int64)
        nodes[...], nodes[:, feature_count:-1] = np.inf, -np.inf
        row_indices.take(self.order, out=ordered_indices[: len(row_indices)], mode="clip")
        block = np.zeros(LEVEL_OFFSETS + len(level_offsets), np.int64)
        block[LEVEL_OFFSETS:] = level_offsets
        _build_layout_kernel(work_dtype)(self.rows, self.order, panels, nodes, block[LEVEL_OFFSETS:])
        referenced = {
            CONSTANTS: self.spec.constants,
            PANELS: panels,
            ROW_INDICES: ordered_indices,
            NODES: nodes,
            BOUND_TERMS: self._terms,
        }
        for offset, array in referenced.items():
            block[offset] = array.ctypes.data
        block[TILE_FUNCTION] = dense_producer.build_tile_kernel(self.spec.variant, False).address
        block[ROW_COUNT] = len(ordered_indices)
        block[FEATURE_COUNT], block[ROOT_LEVEL] = feature_count, len(level_offsets) - 1
        return KdTree(self.spec, block, self._split_axes, self._split_values, referenced)
