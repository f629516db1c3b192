"""Depth-first traversal of a k-d tree, nearest child first, which passes the pairs of each visited leaf to a sink."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...arithmetic import Traced, count_bits, if_else, if_then, loop, loop_while, maximum, minimum, where
from ...contract import INVALID_INDEX, Hits, NeighborLists, PairFilter
from ..blocks import INT64_ARRAY, TILE_FUNCTION
from ..dense.panels import FEATURE_COUNT, PANELS
from ..jit import types
from ..jit.compiling import kernel, make_array_type, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, call_address, make_lane_indices
from ..reductions import candidate_buffers, sinks
from ..reductions.ordering import reduce_min, select_kth_smallest
from .building import BOUND_TERMS, FAN_OUT, LEAF_SIZE, LEVEL_OFFSETS, NODES, ROOT_LEVEL, ROW_INDICES, KdTree
from .norms import compute_lower_bound

_MAX_DUPLICATES, _EXCLUDE_SELF, _COMPUTES_DISTANCES, _LEAF_COUNT = range(PANELS + 1, PANELS + 5)
"""Offsets after the header of the query's block: how many duplicates of a row can affect the result, whether a query
excludes its own index, whether visited leaves are measured or only counted, and their count.
"""
_TILE = 16
_STACK, _FRAME_WORDS = _TILE + LEAF_SIZE, FAN_OUT + 2
"""A level's stack frame has the keys of the children, the node index, and the key of the last visited child."""
_PANEL = _STACK + 16 * _FRAME_WORDS
_PREFETCH_QUERIES = 4


class _Traversal:
    """Traced code for one query. A child's key is its lower bound, with its lane index in the low bits."""

    def __init__(self, sink: sinks.Sink, tree: Pointer, workspace: Pointer, row: Pointer, query: Traced) -> None:
        self.sink, self.tree, self.workspace, self.row, self.query = sink, tree, workspace, row, query
        self.feature_count = tree[FEATURE_COUNT]

    def _get_frame(self, level: Traced) -> Pointer:
        return self.workspace + (_STACK + level * _FRAME_WORDS)

    def _push_node(self, level: Traced, node: Traced) -> None:
        feature_count, frame = self.feature_count, self._get_frame(level)
        node_data = (
            Pointer(self.tree[NODES], np.float64)
            + (self.tree[LEVEL_OFFSETS + level] + node) * (2 * feature_count + 1) * FAN_OUT
        )

        def get_difference(feature: Traced) -> Traced:
            value = self.row[feature].astype(np.float64)
            low, high = ((node_data + vector * FAN_OUT).load(FAN_OUT) for vector in (feature, feature_count + feature))
            return maximum(low - value, value - high)

        bounds = compute_lower_bound(
            Pointer(self.tree[BOUND_TERMS], np.float64), feature_count, get_difference, FAN_OUT
        )
        keys = bounds.view(np.int64) & -FAN_OUT | make_lane_indices(node, FAN_OUT).astype(np.int64)
        duplicate_counts = (node_data + 2 * feature_count * FAN_OUT).load(FAN_OUT)
        is_needed = duplicate_counts < self.workspace[_MAX_DUPLICATES].astype(np.float64)
        frame[0], frame[FAN_OUT], frame[FAN_OUT + 1] = where(is_needed, keys, INVALID_INDEX), node, node * 0 - 1

    def _scan_leaf(self, leaf_start: Traced, limit: Traced) -> None:
        sink, tile = self.sink, (self.workspace + _TILE).view(limit.dtype)
        row_indices = Pointer(self.tree[ROW_INDICES], np.int64) + leaf_start
        row_indices.prefetch()
        call_address(
            self.tree[TILE_FUNCTION],
            self.workspace,
            self.tree,
            0,
            1,
            leaf_start,
            leaf_start + LEAF_SIZE,
            tile,
            LEAF_SIZE,
        )
        distances = tile.load(LEAF_SIZE)
        with if_then((distances <= limit).to_bitmask() != 0):
            is_candidate = (distances <= limit) & (
                row_indices.load(LEAF_SIZE) != where(self.workspace[_EXCLUDE_SELF] != 0, self.query, -1)
            )
            mask = is_candidate.to_bitmask()
            if sink.is_top_k and not sink.is_filtered:

                def preselect() -> Traced:
                    return (
                        distances <= select_kth_smallest(where(is_candidate, distances, np.inf), sink.size)
                    ).to_bitmask() & mask

                mask = if_else(count_bits(mask) > sink.size + sinks.PRESELECTION_MARGIN, preselect, lambda: mask)
            sink.add_pairs(self.query, mask, lambda lane: (tile[lane], row_indices[lane]))

    def run(self) -> None:
        sink, root_level, workspace = self.sink, self.tree[ROOT_LEVEL], self.workspace
        panel, width = (workspace + _PANEL).view(self.row.dtype), SHAPE.get_panel_width(self.row.dtype)
        loop(0, self.feature_count, 1, lambda feature, _: (panel + feature * width).store(self.row[feature]))
        panel[self.feature_count * width] = root_level.constant(0, panel.dtype)

        def step(state: list[Traced]) -> list[Traced]:
            (level,), limit = state, sink.get_limit(self.query, root_level * 0)
            frame = self._get_frame(level)
            keys = frame.load(FAN_OUT)
            key = reduce_min(where(keys > frame[FAN_OUT + 1], keys, INVALID_INDEX))
            child, frame[FAN_OUT + 1] = frame[FAN_OUT] * FAN_OUT + (key & (FAN_OUT - 1)), key
            descends = (key & -FAN_OUT).view(np.float64) <= limit.astype(np.float64)  # With no child left, it is NaN.
            with if_then(descends & (level > 0)):
                self._push_node(level - 1, child)
            with if_then(descends & (level == 0)):
                workspace[_LEAF_COUNT] += 1
                with if_then(workspace[_COMPUTES_DISTANCES] != 0):
                    self._scan_leaf(child * LEAF_SIZE, limit)
            return [where(descends, maximum(level - 1, 0), level + 1)]

        self._push_node(root_level, root_level * 0)
        loop_while(lambda state: (state[0] <= root_level) & sink.has_capacity(), step, [root_level])


@functools.cache
def _build_traversal_kernel(
    sink_class: Callable[..., sinks.Sink], work_dtype: np.dtype[Any], stored_dtype: np.dtype[Any]
) -> Callable[..., int]:
    @traced(np.int64)
    def emit_body(*arguments: Any) -> Traced:
        sink = sink_class(*arguments[:4])
        start, tree, workspace, rows, row_indices, order, query_count = arguments[4:]
        loop(0, start.constant(PANELS, np.int64), 1, lambda word, _: (workspace + word).store(tree[word]))
        workspace[PANELS] = (workspace + _PANEL).get_address()

        def search_query(state: list[Traced]) -> list[Traced]:
            row, prefetched_row = order[state[0]], order[minimum(state[0] + _PREFETCH_QUERIES, query_count - 1)]
            (rows + prefetched_row * tree[FEATURE_COUNT]).prefetch()
            sink.prefetch(row_indices[prefetched_row])
            with sink.query_scope(row_indices[row]):
                _Traversal(sink, tree, workspace, rows + row * tree[FEATURE_COUNT], row_indices[row]).run()
                is_done = start.constant(True, bool) & sink.has_capacity()
            return [where(is_done, state[0] + 1, ~state[0])]

        (next_query,) = loop_while(lambda state: (state[0] >= 0) & (state[0] < query_count), search_query, [start])
        return where(next_query < 0, ~next_query, -1)

    array_types = INT64_ARRAY, INT64_ARRAY, make_array_type(work_dtype, 2, readonly=True), INT64_ARRAY, INT64_ARRAY

    @kernel(
        types.int64(sinks.make_state_type(stored_dtype), types.int64, *array_types),
        sink_class.__name__,
        work_dtype.name,
        stored_dtype.name,
    )
    def traverse(
        sink: sinks.SinkState, start: int, tree: Any, workspace: Any, rows: Any, row_indices: Any, order: Any
    ) -> int:
        return emit_body(
            sink[0], sink[1], sink[2], sink[3], start, tree, workspace, rows, row_indices, order, len(order)
        )

    return traverse


class KdTreeSearcher:
    """Searches `tree` for the prepared query `rows` that `order` selects. An instance is for one thread.

    `row_indices` are the queries' indices in the input. With `exclude_self`, each skips the tree row of the same index.
    """

    def __init__(
        self, tree: KdTree, rows: np.ndarray, row_indices: np.ndarray, order: np.ndarray, exclude_self: bool
    ) -> None:
        self._stored_dtype = tree.spec.variant.stored
        self._workspace = np.empty(_PANEL + (rows.shape[1] + 1) * LEAF_SIZE, np.int64)
        self._workspace[_MAX_DUPLICATES : _LEAF_COUNT + 1] = INVALID_INDEX, exclude_self, True, 0
        self._arrays = tree.block, self._workspace, rows, row_indices, order

    @property
    def visited_leaf_count(self) -> int:
        """The number of leaves that the queries have visited."""
        return int(self._workspace[_LEAF_COUNT])

    def _traverse(self, sink_class: Callable[..., sinks.Sink], sink_state: sinks.SinkState, start: int = 0) -> int:
        return _build_traversal_kernel(sink_class, self._arrays[2].dtype, self._stored_dtype)(
            sink_state, start, *self._arrays
        )

    def select_nearest(self, neighbor_lists: NeighborLists, pair_filter: PairFilter | None = None) -> None:
        """Fill the queries' empty `neighbor_lists`, and sort them."""
        k = neighbor_lists.indices.shape[1]
        self._workspace[_MAX_DUPLICATES] = k + 1 if pair_filter is None else INVALID_INDEX
        # The buffer is small, because the limit that prunes the traversal decreases only when it is flushed.
        buffer = candidate_buffers.allocate_buffers(
            NeighborLists(*(array[:1] for array in neighbor_lists)), k // 2 + 1, INVALID_INDEX
        )
        self._traverse(*sinks.make_nearest_sink(neighbor_lists, buffer, pair_filter))

    def find_within(self, radius: float) -> Iterator[Hits]:
        """Yield the pairs at a distance of `radius` or less, in batches."""
        return sinks.iterate_hits(functools.partial(self._traverse, sinks.RadiusSink), self._stored_dtype, radius)

    def count_leaves(self, radius: float) -> None:
        """Count the leaves that a search within `radius` would visit, without computing distances."""
        self._workspace[_COMPUTES_DISTANCES] = False
        list(self.find_within(radius))

    def link_components(self, radius: float, parents: np.ndarray) -> None:
        """Unite, in the union-find `parents`, the rows of each pair at a distance of `radius` or less."""
        self._workspace[_MAX_DUPLICATES] = 1
        self._traverse(sinks.UnionFindSink, sinks.make_union_find_state(self._stored_dtype, radius, parents))

    def assign_leaders(self, radius: float, ranks: np.ndarray, leaders: np.ndarray) -> None:
        """Make each query that is still its own leader the leader of the later rows within `radius`."""
        self._traverse(sinks.LeaderSink, (np.array([radius], self._stored_dtype), leaders, ranks, 0))
