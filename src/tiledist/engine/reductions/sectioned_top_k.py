"""Each query's k nearest rows, from one section of the base at a time."""

from collections.abc import Callable

import numpy as np

from tiledist_kernels.contract import INVALID_INDEX, Hits, NeighborLists

from ..planning.workloads import HIT_BYTES
from ..search import Search
from .filters import SearchFilter
from .tree_sections import RowBatch, Section, open_sections

type LimitedSelection = Callable[[Search, int, np.ndarray, SearchFilter | None], NeighborLists]
"""`select(search, k, limits, filter)` returns each query's k nearest rows within its own limit."""

_LIST_MEMORY_FRACTION = 0.4
_MIN_BATCH_ENTRIES = 1 << 14


def stream_candidates(
    search: Search,
    k: int,
    radius: float,
    search_filter: SearchFilter | None,
    select: LimitedSelection,
    consume: Callable[[Hits], object],
) -> None:
    """Pass distinct hits to `consume` that include each query's k nearest rows within a rounded radius."""
    is_self, dtype = search.workload.is_self, search.spec.variant.stored
    length = k + is_self  # A query finds itself too. A filter against that would disable the skipping of copies.

    def search_batch(section: Section, queries: RowBatch, limits: np.ndarray) -> np.ndarray:
        """Pass on the hits within `limits`, and return the limits that remain."""
        if not len(base_indices := section.base.indices):
            return limits
        batch_filter = search_filter and search_filter.select(queries.indices, base_indices)
        distances, positions = select(section.create_search(queries), length, limits, batch_filter)
        entries = np.flatnonzero(positions != INVALID_INDEX)
        hits = Hits(queries.indices[entries // length], base_indices[positions.take(entries)], distances.take(entries))
        if is_self:
            is_other = hits.queries != hits.indices
            hits = Hits(*(values[is_other] for values in hits))
        consume(hits)
        return distances[:, -1]

    with open_sections(search, None) as sections:
        max_entries = max(_LIST_MEMORY_FRACTION * (search.options.memory or np.inf) / HIT_BYTES, _MIN_BATCH_ENTRIES)
        batch_rows = max(int(min(sections.batch_rows, max_entries / length)), 1)
        for index, section in sections.iter_sections(0.7):
            for queries in sections.iter_queries(index, batch_rows, is_home=True):
                limits = search_batch(section, queries, np.full(len(queries.indices), radius, dtype))
                sections.add_foreign_queries(index, queries, limits)
        for index, section in sections.iter_sections(0.3):
            for queries in sections.iter_queries(index, batch_rows, is_home=False):
                assert queries.limits is not None
                search_batch(section, queries, queries.limits)
