"""Selecting each query's k nearest rows."""

import math
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np

from tiledist_kernels.contract import INVALID_INDEX, Array, Hits, NeighborLists, PackedBlock, Pairs, Rows

from ...runtime.memory import require_memory
from ...runtime.threads import run_tasks
from ...sources.tensors import take_rows, to_host_array
from ..search import Search
from ..tree_search import TreeSearch
from .filters import SearchFilter
from .sparse_lists import SparseLists
from .subsearches import Subsearch, is_division_profitable, run_subsearches

_SAMPLE_STRIDE = 16
_MIN_SAMPLED_K, _MIN_SAMPLED_QUERIES, _MIN_ROWS_PER_NEIGHBOR = 48, 64, 24


class _TopKAccumulator:
    """Lists of k entries, which no row beyond `limit` enters. A column of limits gives each query its own."""

    def __init__(self, search: Search, k: int, limit: float | Array, search_filter: SearchFilter | None) -> None:
        backend, queries, base = search.backend, search.query_blocks, search.base_blocks
        self._search, thread_count, row_count = search, search.plan.blocks.thread_count, len(base.rows)
        # With few blocks of queries, threads would wait for each other's lists. Each then has its own, to be merged.
        is_private = search.pairs is Pairs.ALL and queries.block_count < min(2 * thread_count - 1, base.block_count)
        copy_count = min(thread_count, queries.block_count * base.block_count) if is_private else 1
        copy_count = max(min(copy_count, row_count // (4 * k)), 1)
        shape, dtype, memory = (search.list_count, k), search.spec.variant.stored, search.options.memory
        self._copies = [NeighborLists.create_empty(backend.xp, shape, dtype, limit) for _ in range(copy_count)]
        pair_filter = None if search_filter is None else search_filter.upload(search)
        self._selectors = [
            backend.create_selector(lists, row_count, memory, copy_count, pair_filter) for lists in self._copies
        ]
        block_count = -(-search.list_count // queries.block_size)
        self._locks = [[threading.Lock() for _ in range(block_count)] for _ in self._copies]

    def visit(self, worker: int, x: PackedBlock, y: PackedBlock) -> None:
        pairs, block_size, copy = self._search.pairs, self._search.query_blocks.block_size, worker % len(self._copies)
        x_block, y_block = x.row_start // block_size, y.row_start // block_size
        locks, changes_both = self._locks[copy], pairs is Pairs.UPPER and x_block != y_block
        # The later block is locked second, so no two tasks deadlock.
        with locks[x_block], locks[y_block] if changes_both else nullcontext():
            self._selectors[copy].offer_pairs(x, y, pairs)

    def finish_lists(self) -> NeighborLists:
        """Return the sorted lists."""
        if tasks := [task for selector in self._selectors for task in selector.list_final_tasks()]:
            run_tasks(lambda _, task: task(), tasks, min(self._search.plan.blocks.thread_count, len(tasks)))
        lists, k = self._copies[0], self._copies[0].indices.shape[1]
        if len(self._copies) == 1:
            return lists
        merged = SparseLists.merge([SparseLists.from_dense(np, copy) for copy in self._copies]).truncate(np, k)
        is_filled = np.arange(k) < np.diff(merged.offsets)[:, None]
        lists.distances[is_filled], lists.indices[is_filled] = merged.distances, merged.indices
        return lists


def scan_top_k(
    search: Search, k: int, limit: float | Array, search_filter: SearchFilter | None = None
) -> NeighborLists:
    """Return each query's k nearest rows within `limit`, from one scan. An empty entry still holds its limit."""
    return search.scan(_TopKAccumulator(search, k, limit, search_filter)).finish_lists()


def select_top_k(search: Search, k: int, radius: float, search_filter: SearchFilter | None = None) -> NeighborLists:
    """Return each query's k nearest rows within a rounded radius, by the plan's strategy."""
    shape, dtype = (search.list_count, k), search.spec.variant.stored
    advice = "search fewer queries at a time, or lower k"
    require_memory(search.backend, shape[0] * k * (dtype.itemsize + 9), f"a result of shape {shape}", advice)
    if search_filter is not None and is_division_profitable(search, search_filter):
        return _select_in_subsearches(search, k, radius, search_filter)
    if search.plan.section_rows is not None:
        lists = NeighborLists.create_empty(np, shape, dtype, radius)
        stream_section_candidates(search, k, radius, search_filter, partial(_merge_hits, lists, radius))
        return lists
    if (tree := search.open_tree(k, radius)) is not None:
        return _traverse_top_k(search, tree, k, radius, search_filter)
    if search.is_mutual or (limits := _estimate_limits(search, k, radius, search_filter)) is None:
        return scan_top_k(search, k, radius, search_filter)
    lists = scan_top_k(search, k, limits, search_filter)
    _complete_short_lists(search, lists, radius, search_filter)
    return lists


def _traverse_top_k(
    search: Search, tree: TreeSearch, k: int, limit: float | Array, search_filter: SearchFilter | None
) -> NeighborLists:
    lists = NeighborLists.create_empty(np, (search.list_count, k), search.spec.variant.stored, limit)
    pair_filter = None if search_filter is None else search_filter.upload(search)
    tree.traverse(lambda traversal: traversal.select_nearest(lists, pair_filter))
    return lists


def _select_within_limits(
    search: Search, k: int, limits: np.ndarray, search_filter: SearchFilter | None
) -> NeighborLists:
    """Return each query's k nearest rows within its own limit."""
    if (tree := search.open_tree(k, float(limits.max()))) is None:
        return scan_top_k(search, k, limits[:, None], search_filter)
    return _traverse_top_k(search, tree, k, limits[:, None], search_filter)


def stream_section_candidates(
    search: Search, k: int, radius: float, search_filter: SearchFilter | None, consume: Callable[[Hits], object]
) -> None:
    """Run `sectioned_top_k.stream_candidates` for a search whose plan has `section_rows`."""
    from .sectioned_top_k import stream_candidates

    stream_candidates(search, k, radius, search_filter, _select_within_limits, consume)


def _merge_hits(lists: NeighborLists, radius: float, hits: Hits) -> None:
    """Insert hits into host lists. Those of each query must be consecutive and sorted."""
    starts, k = np.flatnonzero(np.diff(hits.queries, prepend=-1)), lists.indices.shape[1]
    queries, merged = hits.queries[starts], SparseLists(np.append(starts, len(hits.queries)), *hits[1:])
    if (lists.indices[queries, 0] != INVALID_INDEX).any():
        earlier = SparseLists.from_dense(np, NeighborLists(*(entries.take(queries, axis=0) for entries in lists)))
        merged = SparseLists.merge([earlier, merged])
    lists.distances[queries], lists.indices[queries] = merged.truncate(np, k).to_dense(k, radius, INVALID_INDEX)


def _select_in_subsearches(search: Search, k: int, radius: float, search_filter: SearchFilter) -> NeighborLists:
    lists = NeighborLists.create_empty(np, (search.list_count, k), search.spec.variant.stored, radius)

    def select_in_batch(batch: Subsearch) -> None:
        distances, indices = map(search.backend.to_host, select_top_k(batch.search, k, radius, batch.filter))
        lists.distances[batch.query_indices] = distances
        lists.indices[batch.query_indices] = np.append(batch.base_indices, INVALID_INDEX).take(indices, mode="clip")

    run_subsearches(search, search_filter, select_in_batch)
    return NeighborLists(*map(search.backend.to_device, lists))


def _scan_other_rows(
    search: Search, base: Rows, queries: Rows, k: int, radius: float, search_filter: SearchFilter | None
) -> NeighborLists:
    subsearch = search.create_subsearch(search.workload.goal, base, queries, allows_tree=False)
    return scan_top_k(subsearch, k, radius, search_filter)


def _estimate_limits(search: Search, k: int, radius: float, search_filter: SearchFilter | None) -> Array | None:
    """Return a column of limits that nearly every query has k rows within, or None if sampling is not profitable.

    From an empty list, k ln(n / k) rows enter only to be replaced, and the screen passes as many. A sample gives each
    query a limit that about 1.5 k rows meet.
    """
    base, queries = search.base_blocks.rows, search.query_blocks.rows
    if k < _MIN_SAMPLED_K or len(queries) < _MIN_SAMPLED_QUERIES or len(base) < _MIN_ROWS_PER_NEIGHBOR * k:
        return None
    expected_count = k / _SAMPLE_STRIDE
    rank = math.ceil(expected_count + 3.5 * math.sqrt(expected_count)) + 1
    search_filter = search_filter and search_filter.select(slice(None), slice(None, None, _SAMPLE_STRIDE))
    try:
        lists = _scan_other_rows(search, base[::_SAMPLE_STRIDE], queries, rank, radius, search_filter)
    except ValueError:  # The whole search meets the same invalid row, and reports its true index.
        return None
    return search.backend.xp.ascontiguousarray(lists.distances[:, -1:])


def _complete_short_lists(
    search: Search, lists: NeighborLists, radius: float, search_filter: SearchFilter | None
) -> None:
    """Search again, without a sampled limit, for the queries that found fewer than k rows within theirs."""
    base, k = search.base_blocks.rows, lists.indices.shape[1]
    is_short = (lists.indices[:, -1] == INVALID_INDEX) & (lists.distances[:, -1] < np.float64(radius))
    if not len(short := search.backend.xp.flatnonzero(is_short)):
        return
    queries = take_rows(search.query_blocks.rows, to_host_array(short))
    search_filter = search_filter and search_filter.select(to_host_array(short), slice(None))
    if search.pairs is Pairs.ALL:
        lists.distances[short], lists.indices[short] = _scan_other_rows(search, base, queries, k, radius, search_filter)
        return
    distances, indices = _scan_other_rows(search, base, queries, k + 1, radius, search_filter)
    is_dropped = indices == short[:, None]
    is_dropped[:, -1] |= ~is_dropped.any(axis=1)
    lists.distances[short] = distances[~is_dropped].reshape(-1, k)
    lists.indices[short] = indices[~is_dropped].reshape(-1, k)
