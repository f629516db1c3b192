"""Leader clustering: each row joins the first visited kept row within the radius, or is kept.

A row's *rank* is its position in the visit order. All ids in this module are ranks.
"""

from collections.abc import Callable

import numpy as np

from tiledist_kernels.contract import Rows

from ...runtime.progress import ProgressCounter
from ...sources.stored import StoredRows
from ..invalid_rows import sort_unique
from ..row_selection import select_rows
from ..union_find import flatten_parents
from .graph import NeighborGraph
from .missing_values import can_replace, find_missing_values
from .pairs import PairSearch, count_pairs
from .subsets import RowSubset

_PAIRS_PER_ROW = 8
"""A search that is expected to find more pairs per row is split, so that only kept rows search the later half."""
_OVERFLOW_FACTOR = 4
"""A search that finds this many times its budget is abandoned and split."""
_SHORT_HEAD_DENSITY, _SHORT_HEAD_ROWS = 0.1, 64
"""If more than this fraction of the pairs is near, this many rows are likely to absorb much of the rest."""
_MAX_TREE_DENSITY = 0.01
"""Above this fraction of near pairs, so few rows are kept that scanning for them is faster than building a tree."""


class _EdgeOverflowError(Exception):
    """The sample underestimated the number of pairs."""


class _LeaderSearch:
    """Resolves the ranks in ascending order, from the stored `edges` and from searches among the `deferred` rows."""

    def __init__(
        self,
        search: PairSearch,
        rank_count: int,
        edges: np.ndarray,
        deferred: RowSubset,
        missing_masks: np.ndarray | None,
        counter: ProgressCounter,
    ) -> None:
        self._search, self._deferred, self._missing_masks, self._progress = search, deferred, missing_masks, counter
        self._leaders = np.arange(rank_count)
        """The lowest kept rank so far that is known to absorb each rank, or that rank itself."""
        self._resolved_count = 0
        self._tries_tree = search.may_use_tree and missing_masks is None
        self._worker_count = search.backend.get_worker_count(search.options.threads)
        self._positions = np.empty(rank_count, np.int64)
        self._positions[deferred.ids] = np.arange(len(deferred))
        edges = self._orient_edges(*edges)
        self._edges = edges[:, np.argsort(edges[0])] if len(deferred) else edges

    def find_leaders(self) -> np.ndarray:
        """Return the rank of the kept row of each rank."""
        self._resolve(np.sort(self._deferred.ids))
        self._assign_until(len(self._leaders), [])
        return self._leaders

    def _select(self, ranks: np.ndarray) -> RowSubset:
        return self._deferred if len(ranks) == len(self._deferred) else self._deferred[np.sort(self._positions[ranks])]

    def _orient_edges(self, ranks: np.ndarray, other_ranks: np.ndarray) -> np.ndarray:
        """Return the (earlier, later) pairs in which the earlier row may absorb the later one."""
        edges = np.array([np.minimum(ranks, other_ranks), np.maximum(ranks, other_ranks)], np.int64)
        return edges if self._missing_masks is None else edges[:, can_replace(self._missing_masks, *edges)]

    def _assign_until(self, stop: int, found_edges: list[np.ndarray]) -> None:
        """Decide all ranks below `stop`. `found_edges` are the pairs of the undecided deferred rows among them."""
        from tiledist_kernels.cpu.reductions.leaders import assign_leaders

        edge_count = self._edges.shape[1] if stop == len(self._leaders) else self._edges[0].searchsorted(stop)
        stored_edges, self._edges = np.split(self._edges, [edge_count], axis=1)
        edges = np.concatenate([stored_edges, *found_edges], axis=1)
        assign_leaders(edges[0], edges[1], self._resolved_count, stop, self._leaders)
        self._resolved_count = stop

    def _estimate_edge_count(self, first: RowSubset, second: RowSubset | None = None) -> float:
        """Estimate the number of pairs in which the earlier row may absorb the later one."""
        return self._search.estimate_pair_count(first, second, lambda *ids: self._orient_edges(*ids).shape[1])

    def _visit_edges(
        self,
        first: RowSubset,
        second: RowSubset | None,
        consume: Callable[[np.ndarray], object],
        estimate: float,
        progress_pairs: float,
    ) -> None:
        """Pass those pairs to `consume`, as `_orient_edges` returns them. `estimate` is their expected number."""
        if self._missing_masks is not None:  # The blocks must also hold the pairs that are then filtered out.
            estimate = self._search.estimate_pair_count(first, second)
        progress = self._progress.create_stage(progress_pairs)
        self._search.visit_pairs(first, second, lambda *ids: consume(self._orient_edges(*ids)), estimate, progress)

    def _compute_budget(self, row_count: int) -> int:
        return max(self._search.min_batch_pairs, _PAIRS_PER_ROW * row_count)

    def _resolve(self, ranks: np.ndarray) -> None:
        """Decide some ascending deferred ranks, none of which an earlier kept row absorbs."""
        prefers_short_head = True
        while len(ranks) > 1:
            subset = self._select(ranks)
            estimate = self._estimate_edge_count(subset)
            density = estimate / count_pairs(len(ranks))
            # The pass through a tree is serial, so it must skip enough rows to beat all workers listing every pair.
            is_dense = estimate > min(self._worker_count, _PAIRS_PER_ROW) * len(ranks)
            if is_dense and density < _MAX_TREE_DENSITY and self._resolve_by_tree(subset):
                return
            if estimate <= self._compute_budget(len(ranks)) and self._resolve_by_edges(subset, estimate):
                return
            is_short = prefers_short_head and density > _SHORT_HEAD_DENSITY
            head, tail = np.split(ranks, [min(len(ranks) // 2, _SHORT_HEAD_ROWS if is_short else len(ranks))])
            self._resolve(head)
            self._absorb(head[self._leaders[head] == head], tail, len(head) * len(tail))
            ranks = tail[self._leaders[tail] == tail]
            self._progress.add(count_pairs(len(tail)) - count_pairs(len(ranks)))
            # A short head that absorbed little is followed by a half, so the number of passes stays logarithmic.
            prefers_short_head = not is_short or len(ranks) < len(tail) * (1 - _SHORT_HEAD_DENSITY / 2)
        if len(ranks):
            self._assign_until(int(ranks[0]) + 1, [])

    def _resolve_by_tree(self, subset: RowSubset) -> bool:
        """Decide the subset's ranks in one pass through a k-d tree. Return False, with none decided, without one."""
        search, stop = self._search, int(subset.ids.max()) + 1
        if not self._tries_tree or self._edges[0].searchsorted(stop):  # That pass cannot apply stored edges.
            return False
        progress = self._progress.create_stage(count_pairs(len(subset)))
        self_search = search.create_search(subset.get_rows(search.fitted), None, progress)
        if self_search.plan.section_rows is not None:  # The tree of a half may fit.
            return False
        tree = self_search.open_tree(None, search.radius)
        self._tries_tree = tree is not None
        # Only kept rows are searched for, so no pair is stored.
        for traversal in tree.iterate_in_order(subset.ids) if tree else ():
            traversal.assign_leaders(search.radius, subset.ids, self._leaders)
        return self._tries_tree

    def _resolve_by_edges(self, subset: RowSubset, estimate: float) -> bool:
        """Decide the subset's ranks from one self search. Return False, with none decided, if its pairs overflow."""
        capacity = _OVERFLOW_FACTOR * self._compute_budget(len(subset))
        found_edges = []

        def store_edges(edges: np.ndarray) -> None:
            nonlocal capacity
            if (capacity := capacity - edges.shape[1]) < 0:
                raise _EdgeOverflowError
            found_edges.append(edges)

        try:
            self._visit_edges(subset, None, store_edges, estimate, count_pairs(len(subset)))
        except _EdgeOverflowError:
            return False
        self._assign_until(int(subset.ids.max()) + 1, found_edges)
        return True

    def _absorb(self, kept: np.ndarray, ranks: np.ndarray, progress_pairs: float) -> None:
        """Assign each of the later `ranks` to the first of the `kept` ranks that absorbs it, if there is one."""
        ranks = ranks[self._leaders[ranks] > kept[0]] if len(kept) else ranks[:0]
        if not len(ranks):
            self._progress.add(progress_pairs)
            return
        subsets = self._select(kept), self._select(ranks)
        estimate: float = len(kept) * len(ranks)
        if estimate > (budget := self._compute_budget(len(ranks))):
            estimate = self._estimate_edge_count(*subsets)
        if estimate > budget:
            for half in np.array_split(kept, 2):
                self._absorb(half, ranks, progress_pairs / 2)
            return

        def lower_leaders(edges: np.ndarray) -> None:
            earlier, later = edges
            np.minimum.at(self._leaders, later, earlier)

        self._visit_edges(*subsets, lower_leaders, estimate, progress_pairs)


def find_kept_rows(
    search: PairSearch,
    rows: Rows,
    graph: NeighborGraph,
    order: np.ndarray | None,
    counter: ProgressCounter,
    max_bytes: float = 0,
) -> np.ndarray:
    """Return the index of each row's kept row, when `rows` are visited in `order` (by default, in row order).

    If the rows are stored, the deferred ones are loaded once, provided that they fit `max_bytes`.
    """
    ranks = flatten_parents(graph.originals)
    if order is not None:
        originals, ranks = ranks, np.empty_like(ranks)
        ranks[order] = np.arange(len(rows))
        # Exact copies share the rank of the first visited one.
        np.minimum.at(ranks, originals, ranks.copy())
        ranks = ranks[originals]
    missing_masks = find_missing_values(search, rows)
    deferred_rows = ranks[graph.is_deferred]
    if order is not None:
        deferred_rows = order[deferred_rows]
        missing_masks = None if missing_masks is None else missing_masks[order]
    deferred_rows = sort_unique(deferred_rows)
    deferred = RowSubset(rows, deferred_rows, ranks[deferred_rows])
    if isinstance(rows, StoredRows) and len(deferred):
        source = select_rows(search.fitted, rows, deferred_rows, max_bytes)
        deferred = RowSubset(source, np.arange(len(deferred)), deferred.ids)
    leaders = _LeaderSearch(
        search, len(rows), ranks[graph.get_edges()], deferred, missing_masks, counter
    ).find_leaders()
    return leaders[ranks] if order is None else order[leaders[ranks]]
