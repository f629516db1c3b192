"""The reductions of `duplicates`. Each gives the index of every row's kept row."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array

from ...runtime.diagnostics import format_size
from ...runtime.options import Options
from ...runtime.progress import ProgressCounter, count_progress
from ...runtime.retries import run_with_retries
from ..reductions.protocol import Arrays, Assembly, Reduction, Stripe
from ..reductions.subsearches import report_true_row_indices
from ..search import Search
from ..union_find import flatten_parents, merge_components
from .connected_components import find_components
from .graph import MAX_DEGREE, NeighborGraph
from .graph_search import build_graph, remove_copies
from .leaders import find_kept_rows
from .pairs import PairSearch, count_pairs, find_defined_rows
from .subsets import RowSubset

_MIN_PARTITION_DEGREE = 4


class DuplicateReduction[Partial](Reduction[Partial]):
    """Each row's kept row, among duplicates within `radius`."""

    is_per_query, supports_tree = False, True
    undefined_consequence = "each is a group of its own"

    def __init__(self, radius: float) -> None:
        self.radius = radius

    def describe_output(self, query_count: int, dtype: np.dtype[Any]) -> str:
        return f"a group for each of {query_count:,} rows, {format_size(8 * query_count)}"

    def select_rows(self, indices: np.ndarray) -> "DuplicateReduction[Partial]":
        """Return the reduction for the rows at `indices`, which keep their priorities."""
        return self

    @abstractmethod
    def resolve_pairs(self, search: Search, queries: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        """Return the kept rows of a self search, given all pairs that `radius` would list for it."""

    def resolve_copies(self, order: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Return the kept rows if only copies are duplicates. `order` has each one's, ascending, from its `starts`."""
        kept_rows = np.empty_like(order)
        kept_rows[order] = self._choose_copies(order, starts).repeat(np.diff(starts, append=len(order)))
        return kept_rows

    def _choose_copies(self, order: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return order[starts]


class Chain(DuplicateReduction[Array]):
    """method="chain": the lowest row of each connected component."""

    def reduce(self, search: Search, known: Sequence[tuple[Stripe, Arrays]] = ()) -> Array:
        return find_components(search, search.round_radius(self.radius))

    def resolve_pairs(self, search: Search, queries: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        parents = np.arange(search.list_count)
        merge_components(parents, queries, neighbors)
        return flatten_parents(parents)

    def finish(self, search: Search, partial: Array) -> tuple[Array, ...]:
        return (partial,)

    def export(self, search: Search, partial: Array, queries: Stripe, base: Stripe) -> Arrays:
        roots = search.backend.to_host(partial)
        row_indices = np.r_[queries.rows.start : queries.rows.start + base.list_start, base.rows]
        linked = np.flatnonzero(roots != np.arange(len(roots)))
        return {"rows": row_indices[linked], "others": row_indices[roots[linked]]}

    def assemble(self, assembly: Assembly) -> tuple[Array, ...]:
        parents = np.arange(len(assembly.workload.base))
        assembly.run(lambda _, links: merge_components(parents, links["rows"], links["others"]))
        return (flatten_parents(parents),)


class Leader(DuplicateReduction[np.ndarray | NeighborGraph]):
    """method="leader" or, if it `counts_neighbors`, "butina". `visit_order` is the row order by default.

    The whole input gives the kept rows. A partition of it gives a `NeighborGraph`, which does not depend on the order.
    """

    covers_both_directions = True

    def __init__(self, radius: float, visit_order: np.ndarray | None, *, counts_neighbors: bool) -> None:
        super().__init__(radius)
        self._visit_order, self._counts_neighbors = visit_order, counts_neighbors

    def for_partitions(self) -> "Leader":
        return Leader(self.radius, None, counts_neighbors=self._counts_neighbors)

    @cached_property
    def _ranks(self) -> np.ndarray | None:
        return None if self._visit_order is None else np.argsort(self._visit_order)

    def select_rows(self, indices: np.ndarray) -> "Leader":
        order = None if self._ranks is None else np.argsort(self._ranks[indices])
        return Leader(self.radius, order, counts_neighbors=self._counts_neighbors)

    def resolve_pairs(self, search: Search, queries: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        rows, graph = search.base_blocks.rows, NeighborGraph(search.list_count, 2 * search.list_count)
        graph.add_edges(queries, neighbors)
        graph.neighbor_counts = np.bincount(queries, minlength=len(rows))
        pairs = PairSearch(search.backend, search.fitted, search.options, self.radius, rows.dtype)
        return find_kept_rows(pairs, rows, graph, self._get_visit_order(graph), ProgressCounter(None, 0))

    def _choose_copies(self, order: np.ndarray, starts: np.ndarray) -> np.ndarray:
        if self._counts_neighbors:
            return np.maximum.reduceat(order, starts)
        if self._visit_order is None or self._ranks is None:
            return order[starts]
        return self._visit_order[np.minimum.reduceat(self._ranks[order], starts)]

    def _get_visit_order(self, graph: NeighborGraph) -> np.ndarray | None:
        """Return the order in which rows are visited. Butina's ties go to the later row, as in RDKit."""
        return np.argsort(graph.neighbor_counts, kind="stable")[::-1] if self._counts_neighbors else self._visit_order

    def reduce(self, search: Search, known: Sequence[tuple[Stripe, Arrays]] = ()) -> np.ndarray | NeighborGraph:
        rows, thread_count = search.base_blocks.rows, search.plan.blocks.thread_count
        pairs = PairSearch(search.backend, search.fitted, search.options, self.radius, rows.dtype)
        if search.is_mutual:
            return self._build_mutual_graph(search, pairs)
        is_defined = find_defined_rows(search.base_blocks, thread_count)
        with count_progress(search.options.progress, count_pairs(len(rows))) as counter:
            if self._counts_neighbors or search.stripe_count > 1:
                graph = build_graph(pairs, [rows], counter, counts_neighbors=self._counts_neighbors)
                if search.stripe_count > 1:
                    return graph
            else:
                # The visit order is known, so no pair has to be found in advance.
                graph = NeighborGraph(len(rows))
                graph.is_deferred[remove_copies(pairs, graph, RowSubset.from_rows(rows)).ids] = True
                graph.is_deferred &= is_defined
            return find_kept_rows(pairs, rows, graph, self._get_visit_order(graph), counter)

    def _build_mutual_graph(self, search: Search, pairs: PairSearch) -> NeighborGraph:
        x, y = sides = search.query_blocks.rows, search.base_blocks.rows
        # A row meets every other stripe, so these partitions share its edges between them.
        max_degree = max(MAX_DEGREE // search.stripe_count, _MIN_PARTITION_DEGREE)
        with report_true_row_indices(search), count_progress(search.options.progress, len(x) * len(y)) as counter:
            return build_graph(pairs, sides, counter, max_degree, counts_neighbors=self._counts_neighbors)

    def finish(self, search: Search, partial: np.ndarray | NeighborGraph) -> tuple[Array, ...]:
        return (search.backend.to_device(partial),)

    def export(self, search: Search, partial: np.ndarray | NeighborGraph, queries: Stripe, base: Stripe) -> Arrays:
        if isinstance(partial, np.ndarray):
            return {"kept_rows": partial}
        return partial.export_arrays(np.r_[queries.rows, base.rows] if search.is_mutual else np.r_[base.rows])

    def assemble(self, assembly: Assembly) -> tuple[Array, ...]:
        backend, fitted, rows = assembly.backend, assembly.workload.fitted, assembly.workload.base
        graph, results = NeighborGraph(len(rows)), []

        def merge_partition(_: slice, arrays: Arrays) -> None:
            if "kept_rows" in arrays:
                results.append(arrays["kept_rows"])
            else:
                graph.merge_arrays(arrays)

        def resolve_graph(options: Options) -> np.ndarray:
            """Visit the rows in order, in this process. Only the pairs of deferred rows are still to be measured."""
            pairs, order = PairSearch(backend, fitted, options, self.radius, rows.dtype), self._get_visit_order(graph)
            return find_kept_rows(pairs, rows, graph, order, ProgressCounter(None, 0), assembly.memory / 3)

        assembly.run(merge_partition)
        if results:
            return (results[0],)
        with backend.activate():
            return (run_with_retries(backend, assembly.options, resolve_graph),)
