"""Lists of at most k rows within a radius, in memory that follows their lengths instead of k."""

from collections.abc import Callable

import numpy as np

from tiledist_kernels.contract import INVALID_INDEX, NeighborLists

from ..planning.workloads import LIST_ENTRY_BYTES
from ..row_selection import select_rows
from ..search import Search
from .filters import SearchFilter
from .sparse_lists import SparseLists
from .subsearches import report_true_row_indices
from .top_k import select_top_k

_MAX_LIST_BYTES, _MIN_LIST_BYTES = 1 << 28, 1 << 20
_SAMPLE_QUERIES = 64
_MIN_LENGTH, _GROWTH_FACTOR = 8, 4


def get_list_budget(search: Search) -> float:
    """Return the number of list entries that a search may allocate, however few of them it fills."""
    max_bytes = min(_MAX_LIST_BYTES, max((search.options.memory or np.inf) / 4, _MIN_LIST_BYTES))
    return max_bytes / LIST_ENTRY_BYTES


def select_capped(
    search: Search,
    k: int,
    radius: float,
    search_filter: SearchFilter | None,
    select_all: Callable[[int], NeighborLists],
) -> SparseLists:
    """Return each query's k nearest rows within a rounded radius. `select_all(length)` runs the whole search.

    It starts with lists a few times as long as a sample's. The queries that fill theirs are searched with longer ones.
    """
    backend, workload = search.backend, search.workload

    def select_some(queries: np.ndarray, length: int) -> SparseLists:
        rows = select_rows(search.fitted, search.query_blocks.rows, queries)
        subsearch = search.create_subsearch(workload.goal, workload.base, rows)
        batch_filter = search_filter and search_filter.select(queries, slice(None))
        with report_true_row_indices(search):
            found = select_top_k(subsearch, length + workload.is_self, radius, batch_filter)
        lists = NeighborLists(*map(backend.to_host, found))
        if workload.is_self:
            lists.indices[lists.indices == queries[:, None]] = INVALID_INDEX
        return SparseLists.from_dense(np, lists).truncate(np, length)

    def choose_length(queries: np.ndarray, min_length: int) -> int:
        if len(queries) * k <= get_list_budget(search) or min_length >= k:
            return k
        size = max(int(min(_SAMPLE_QUERIES, len(queries), get_list_budget(search) / k)), 1)
        sample = np.sort(np.random.default_rng(0).choice(queries, size, replace=False))
        return min(max(_GROWTH_FACTOR * len(select_some(sample, k).indices) // size, min_length), k)

    queries = np.arange(search.list_count)
    if (length := choose_length(queries, _MIN_LENGTH)) == k:
        return SparseLists.from_dense(backend.xp, select_all(k))
    lists = SparseLists.from_dense(np, NeighborLists(*map(backend.to_host, select_all(length))))
    while length < k and len(queries := np.flatnonzero(np.diff(lists.offsets) == length)):
        length = choose_length(queries, _GROWTH_FACTOR * length)
        lists = lists.replace_queries(queries, select_some(queries, length))
    return SparseLists(*map(backend.to_device, lists))
