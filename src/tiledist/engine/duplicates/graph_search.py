"""Filling a `NeighborGraph` with the pairs within one set of rows, or between two."""

from collections.abc import Sequence

import numpy as np

from tiledist_kernels.contract import InputType, Rows

from ...runtime.progress import ProgressCounter
from ...sources.stored import StoredRows
from ..invalid_rows import sort_unique
from .counting import NeighborCounter
from .exact_duplicates import find_first_copies
from .graph import MAX_DEGREE, NeighborGraph
from .pairs import PairSearch, count_candidate_pairs, measure_paired
from .subsets import RowSubset

_MIN_HASHED_ROWS = 2048
_FIRST_SAMPLE_ROWS, _SAMPLE_GROWTH = 16, 4
_DENSE_SAMPLE_HITS = 2
"""A row with this many neighbors in a sample has a high degree."""


def remove_copies(search: PairSearch, graph: NeighborGraph, subset: RowSubset) -> RowSubset:
    """Record the exact copies among `subset` in `graph`, and return the other rows. Its ids must be consecutive."""
    fitted, source = search.fitted, subset.source
    is_hashable = fitted.measure.input_type.is_matrix or fitted.measure.input_type is InputType.STRINGS
    if len(subset) < _MIN_HASHED_ROWS or isinstance(source, StoredRows) or not is_hashable:
        return subset
    originals = find_first_copies(search.backend, source)
    is_copy = originals != subset.indices
    if not is_copy.any():
        return subset
    # An undefined row is not within the radius of its copies. Under negative_dot, a defined one may not be either.
    repeated = subset[sort_unique(originals[is_copy])]
    rows, is_near_itself = repeated.get_rows(fitted), np.zeros(len(subset), bool)
    is_near_itself[repeated.indices] = (
        measure_paired(search.backend, fitted, search.options, rows, rows) <= search.radius
    )
    is_copy &= is_near_itself[originals]
    graph.originals[subset.ids[is_copy]] = subset.ids[originals[is_copy]]
    return subset[~is_copy]


class GraphSearch:
    """Adds pairs to `graph`, and skips those between rows of high degree. With `counter`, every pair is counted."""

    def __init__(
        self,
        search: PairSearch,
        graph: NeighborGraph,
        counter: NeighborCounter | None,
        progress_counter: ProgressCounter,
    ) -> None:
        self._search, self._graph, self._counter, self._progress = search, graph, counter, progress_counter

    def add_pairs(self, first: RowSubset, second: RowSubset | None) -> None:
        """Add the pairs with one row in each subset or, without `second`, with both rows in `first`."""
        search, is_deferred = self._search, self._graph.is_deferred
        sides = [first] if second is None else [first, second]
        budget = max(search.min_batch_pairs, self._graph.max_degree * sum(map(len, sides)) // 2)
        is_dense, sample_rows = np.zeros(len(is_deferred), bool), _FIRST_SAMPLE_ROWS
        searches = [(first, second)]
        while sum(estimates := [search.estimate_pair_count(*subsets) for subsets in searches]) > budget:
            if sample_rows > _SAMPLE_GROWTH * max(map(len, sides)):
                break
            for rows, others in zip(sides, reversed(sides), strict=True):
                self._mark_dense_rows(rows[~is_dense[rows.ids]], search.sample_rows(others, sample_rows), is_dense)
            sample_rows *= _SAMPLE_GROWTH
            sparse = [rows[~is_dense[rows.ids]] for rows in sides]
            searches = [(sparse[0], second), (first[is_dense[first.ids]], sparse[-1])]
        for (rows, other_rows), estimate in zip(searches, estimates, strict=True):
            progress = self._progress.create_stage(count_candidate_pairs(rows, other_rows))
            search.visit_pairs(rows, other_rows, self._add_edges, estimate, progress)
        dense = [rows[is_dense[rows.ids]] for rows in sides]
        if all(map(len, dense)):
            is_deferred |= is_dense
            if self._counter is not None:
                self._counter.count_dense_pairs(dense[0], None if second is None else dense[1], self._progress)

    def _add_edges(self, rows: np.ndarray, neighbors: np.ndarray) -> None:
        self._graph.add_edges(rows, neighbors)
        if self._counter is not None:
            self._counter.count_edges(rows, neighbors)

    def _mark_dense_rows(self, rows: RowSubset, sample: RowSubset, is_dense: np.ndarray) -> None:
        hit_counts = np.zeros(len(is_dense), np.int64)
        # A sampled row can be among `rows` too. Negative ids tell its two roles apart.
        sample = RowSubset(sample.source, sample.indices, ~sample.ids)

        def count_hits(ids: np.ndarray, other_ids: np.ndarray) -> None:
            np.add.at(hit_counts, np.maximum(ids, other_ids)[ids != ~other_ids], 1)

        self._search.visit_pairs(rows, sample, count_hits, len(rows) * min(len(sample), _FIRST_SAMPLE_ROWS))
        is_dense |= hit_counts >= _DENSE_SAMPLE_HITS


def build_graph(
    search: PairSearch,
    sides: Sequence[Rows],
    progress_counter: ProgressCounter,
    max_degree: int = MAX_DEGREE,
    *,
    counts_neighbors: bool,
) -> NeighborGraph:
    """Return the graph of the pairs within one set of rows, or between two. The second's ids follow the first's."""
    graph = NeighborGraph(sum(map(len, sides)), max_degree)
    subsets = [
        remove_copies(search, graph, RowSubset.from_rows(rows, side * len(sides[0]))) for side, rows in enumerate(sides)
    ]
    counter = NeighborCounter(search, graph) if counts_neighbors else None
    GraphSearch(search, graph, counter, progress_counter).add_pairs(subsets[0], subsets[1] if len(sides) > 1 else None)
    if counter is not None:
        counter.finalize_counts(includes_copies=len(sides) == 1)
    return graph
