"""Finding all pairs within a radius."""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tiledist_kernels.contract import Hits, PackedBlock, Pairs, TreeTraversal

from ...runtime.memory import require_memory
from ...runtime.threads import run_tasks
from ..search import Search
from .filters import SearchFilter
from .hit_sorting import concatenate_hits
from .sparse_lists import SparseLists
from .subsearches import Subsearch, is_division_profitable, run_subsearches

RADIUS_ADVICE = "lower r, or cap each row with k"
_HIT_BYTES = 40
"""A pair while it is collected, and again in the result."""
_CONSUMER_TASK_SCALE = 4
"""A tree's tasks are this many times longer for a consumer that holds the GIL."""


class _HitAccumulator(NamedTuple):
    search: Search
    radius: float
    consume: Callable[[Hits], object]

    def visit(self, worker: int, x: PackedBlock, y: PackedBlock) -> None:
        for hits in self.search.backend.find_within(x, y, self.search.pairs, self.radius):
            self.consume(hits)


def stream_hits(search: Search, radius: float, consume: Callable[[Hits], object]) -> None:
    """Pass the pairs within a rounded radius to `consume`, from any thread. A `Pairs.UPPER` pair is passed once."""

    def visit_tree(traversal: TreeTraversal) -> None:
        for hits in traversal.find_within(radius):
            if search.pairs is Pairs.UPPER:  # A tree finds each pair from both of its rows.
                upper = np.flatnonzero(hits.queries < hits.indices)
                hits = Hits(*(values[upper] for values in hits))
            consume(hits)

    if search.plan.section_rows is not None:
        _stream_section_hits(search, radius, consume)
    elif (tree := search.open_tree(None, radius)) is None:
        search.scan(_HitAccumulator(search, radius, consume))
    else:
        tree.traverse(visit_tree, _CONSUMER_TASK_SCALE)


def _stream_section_hits(search: Search, radius: float, consume: Callable[[Hits], object]) -> None:
    from .tree_sections import open_sections

    def consume_batch(query_indices: np.ndarray, base_indices: np.ndarray, hits: Hits) -> None:
        hits = Hits(query_indices[hits.queries], base_indices[hits.indices], hits.distances)
        if search.pairs is not Pairs.ALL:
            is_selected = hits.queries < hits.indices if search.pairs is Pairs.UPPER else hits.queries != hits.indices
            hits = Hits(*(values[is_selected] for values in hits))
        consume(hits)

    with open_sections(search, radius) as sections:
        for index, section in sections.iter_sections():
            for is_home in (True, False) if len(section.base.indices) else ():
                for queries in sections.iter_queries(index, sections.batch_rows, is_home=is_home):
                    consumer = partial(consume_batch, queries.indices, section.base.indices)
                    stream_hits(section.create_search(queries), radius, consumer)


def stream_admitted_hits(
    search: Search, radius: float, search_filter: SearchFilter, consume: Callable[[Hits], object]
) -> None:
    """Pass the admitted pairs within a rounded radius to `consume`, from any thread, once for each of their queries."""
    backend = search.backend

    def stream_batch(batch: Subsearch) -> None:
        queries, base = map(backend.to_device, (batch.query_indices, batch.base_indices))
        stream_admitted_hits(
            batch.search,
            radius,
            batch.filter,
            lambda hits: consume(Hits(queries[hits.queries], base[hits.indices], hits.distances)),
        )

    def filter_hits(hits: Hits) -> None:
        if not len(hits.indices):
            return
        mirrored = Hits(hits.indices, hits.queries, hits.distances)
        for directed in (hits, mirrored) if search.pairs is Pairs.UPPER else (hits,):
            if pair_filter is not None:
                admitted = backend.xp.flatnonzero(pair_filter.admits(*directed))
                directed = Hits(*(values[admitted] for values in directed))
            consume(directed)

    if is_division_profitable(search, search_filter):
        run_subsearches(search, search_filter, stream_batch)
    else:
        pair_filter = search_filter.upload(search)
        stream_hits(search, radius, filter_hits)


class HitBuffer:
    """The pairs found so far, from any thread. With `is_mirrored`, each stands for both of its directions.

    Before they outgrow the memory, it spills them if the search allows that, and otherwise raises MemoryError.
    """

    def __init__(self, search: Search, *, is_mirrored: bool = False) -> None:
        self._search, self._lock, self._count, self._checked_count = search, threading.Lock(), 0, 0
        dtypes = np.int64, np.int64, search.spec.variant.stored
        self._batches = [Hits(*(search.backend.xp.empty(0, dtype) for dtype in dtypes))]
        self._is_mirrored = is_mirrored

    def add_hits(self, hits: Hits) -> None:
        """Add a batch of hits."""
        if not len(hits.indices):
            return
        with self._lock:
            self._batches.append(hits)
            self._count += len(hits.indices)
            if self._count * (1 + self._is_mirrored) > (self._search.workload.max_hit_count or np.inf):
                self._spill_batches()
            elif self._count > 1.1 * self._checked_count:
                self._checked_count = self._count
                subject = f"a result of more than {self._count:,} neighbors"
                require_memory(self._search.backend, self._count * _HIT_BYTES, subject, RADIUS_ADVICE)

    def _spill_batches(self) -> None:
        assert self._search.spill_hits is not None
        batches = [Hits(*map(self._search.backend.to_host, hits)) for hits in self._batches[1:]]
        batches += [Hits(hits.indices, hits.queries, hits.distances) for hits in batches if self._is_mirrored]
        hits = concatenate_hits(batches)
        del self._batches[1:], batches
        self._count = 0
        self._search.spill_hits(hits)

    def build_lists(self) -> SparseLists:
        """Return the hits that have not been spilled, by query."""
        search = self._search

        def run_on_workers(run_task: Callable[[int], object], task_count: int) -> None:
            thread_count = min(search.backend.get_worker_count(search.options.threads), task_count)
            run_tasks(lambda _, index: run_task(index), range(task_count), thread_count)

        return SparseLists(
            *search.backend.group_hits(self._batches, search.list_count, self._is_mirrored, run_on_workers)
        )


def collect_hits(search: Search, radius: float, search_filter: SearchFilter | None = None) -> SparseLists:
    """Return each query's rows within a rounded radius."""
    tree = None if search_filter is not None else search.open_tree(None, radius)
    buffer = HitBuffer(search, is_mirrored=search.pairs is Pairs.UPPER and search_filter is None and tree is None)
    if search_filter is not None:
        stream_admitted_hits(search, radius, search_filter, buffer.add_hits)
    elif tree is not None:
        tree.traverse(lambda traversal: list(map(buffer.add_hits, traversal.find_within(radius))))
    elif search.plan.section_rows is not None:
        _stream_section_hits(search, radius, buffer.add_hits)
    else:
        search.scan(_HitAccumulator(search, radius, buffer.add_hits))
    return buffer.build_lists()
