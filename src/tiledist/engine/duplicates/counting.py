"""Counting each row's neighbors, which is its priority under method="butina"."""

import threading

import numpy as np

from tiledist_kernels.contract import Array, PackedBlock, Pairs

from ...runtime.options import ProgressOption
from ...runtime.progress import ProgressCounter
from ..planning.block_sizes import choose_block_sizes
from ..tiling.blocks import Blocks
from ..tiling.sweep import sweep_blocks
from .graph import NeighborGraph
from .pairs import PairSearch, count_candidate_pairs
from .subsets import RowSubset
from .triangle import find_clique_radius

_CLIQUE_SAMPLE_ROWS, _MIN_CLIQUE_HITS = 256, 8
"""A row is the pivot of a clique if this many rows of a sample of this size are near it."""
_TILE_DENSITY = 0.05
"""If more than this fraction of the pairs is near, summing tiles of distances is faster than listing the pairs."""
_TILE_PAIR_BYTES = 24
"""A distance, its comparison with the radius, and a weight."""


class NeighborCounter:
    """Accumulates `graph.neighbor_counts`: for each row x, the number of other rows y with d(x, y) within the radius.

    Exact copies must be recorded in `graph` first. They are not searched, so each original counts once for each.
    """

    def __init__(self, search: PairSearch, graph: NeighborGraph) -> None:
        self._search, self._originals, self._counts = search, graph.originals, graph.neighbor_counts
        self._weights = np.bincount(graph.originals, minlength=len(graph.originals))

    def count_edges(self, rows: np.ndarray, neighbors: np.ndarray) -> None:
        """Count pairs as `PairSearch.visit_pairs` reports them."""
        np.add.at(self._counts, rows, self._weights[neighbors])
        if self._search.fitted.is_symmetric:
            np.add.at(self._counts, neighbors, self._weights[rows])

    def count_dense_pairs(self, first: RowSubset, second: RowSubset | None, counter: ProgressCounter) -> None:
        """Count the pairs between two subsets, or within `first`, without storing them."""
        while (is_member := self._find_clique(first, second)) is not None:
            members, others = first[is_member[first.ids]], first[~is_member[first.ids]]
            if second is None:
                self._counts[members.ids] += self._weights[members.ids].sum() - self._weights[members.ids]
                counter.add(count_candidate_pairs(members, None))
                self._count_measured_pairs(members, others, counter)
            else:
                partners = second[is_member[second.ids]]
                self._counts[members.ids] += self._weights[partners.ids].sum()
                self._counts[partners.ids] += self._weights[members.ids].sum()
                counter.add(count_candidate_pairs(members, partners))
                self._count_measured_pairs(members, second[~is_member[second.ids]], counter)
            first = others
        self._count_measured_pairs(first, second, counter)

    def _find_clique(self, first: RowSubset, second: RowSubset | None) -> np.ndarray | None:
        """Return the mask, by id, of many rows that are all within the radius of each other, if a sample shows any."""
        search = self._search
        step = find_clique_radius(search.fitted.measure, search.spec.variant, search.radius)
        if step is None or count_candidate_pairs(first, second) <= search.min_batch_pairs:
            return None
        search, hit_counts = search.with_radius(step), np.zeros(len(self._counts), np.int64)

        def count_hits(ids: np.ndarray, other_ids: np.ndarray) -> None:
            np.add.at(hit_counts, np.concatenate([ids, other_ids]), 1)

        sample = search.sample_rows(first, _CLIQUE_SAMPLE_ROWS)
        other_sample = None if second is None else search.sample_rows(second, _CLIQUE_SAMPLE_ROWS)
        search.visit_pairs(sample, other_sample, count_hits, count_candidate_pairs(sample, other_sample))
        if hit_counts[sample.ids].max() < _MIN_CLIQUE_HITS:
            return None
        pivot = sample[hit_counts[sample.ids].argmax(keepdims=True)]
        hit_counts[:] = 0
        for subset in filter(None, (first, second)):
            search.visit_pairs(pivot, subset, count_hits, len(subset))
        return hit_counts > 0

    def _count_measured_pairs(self, first: RowSubset, second: RowSubset | None, counter: ProgressCounter) -> None:
        search, total = self._search, count_candidate_pairs(first, second)
        estimate, progress = search.estimate_pair_count(first, second), counter.create_stage(total)
        if estimate <= max(_TILE_DENSITY * total, search.min_batch_pairs):
            search.visit_pairs(first, second, self.count_edges, estimate, progress)
            return
        self._count_tiles(first, second, progress)
        if second is not None and not search.fitted.is_symmetric:
            self._count_tiles(second, first, None)

    def finalize_counts(self, *, includes_copies: bool) -> None:
        """Give each copy its original's count. With `includes_copies`, copies also count as each other's neighbors."""
        self._counts[:] = (self._counts + (self._weights - 1) * includes_copies)[self._originals]

    def _sum_weights(self, is_near: Array, column_ids: np.ndarray) -> np.ndarray:
        """Return the total weight of the marked columns, for each row of a boolean tile."""
        backend, copy_counts = self._search.backend, self._weights[column_ids] - 1
        sums = is_near.view(np.uint8).sum(axis=1, dtype=np.uint32)
        if len(columns := np.flatnonzero(copy_counts)):
            weighted = is_near[:, backend.to_device(columns)] * backend.to_device(copy_counts[columns])
            sums = sums + weighted.sum(axis=1)
        return backend.to_host(sums)

    def _count_tiles(self, first: RowSubset, second: RowSubset | None, progress: ProgressOption) -> None:
        search, is_self, columns = self._search, second is None, first if second is None else second
        backend, fitted, options, lock = search.backend, search.fitted, search.options, threading.Lock()
        x_rows = first.get_rows(fitted)
        y_rows = x_rows if is_self else columns.get_rows(fitted)
        spec = search.spec
        shape = len(x_rows), len(y_rows), max(map(fitted.reader.estimate_row_width, (x_rows, y_rows)))
        limits = options.threads, options.memory
        sizes = choose_block_sizes(backend, spec, shape, *limits, is_square=is_self, pair_bytes=_TILE_PAIR_BYTES)
        x_blocks = Blocks(backend, fitted.measure, spec, "X", x_rows, sizes.x_rows)
        y_blocks = x_blocks if is_self else Blocks(backend, fitted.measure, spec, "X", y_rows, sizes.y_rows)

        def count_tile(_: int, x: PackedBlock, y: PackedBlock) -> None:
            tile = backend.xp.empty((x.size, y.size), spec.variant.stored)
            backend.compute_matrix(x._replace(row_start=0), y._replace(row_start=0), Pairs.ALL, tile)
            is_near, is_diagonal = tile <= search.radius, is_self and x.row_start == y.row_start
            if is_diagonal:
                is_near.reshape(-1)[:: y.size + 1] = False
            x_ids, y_ids = (
                first.ids[x.row_start : x.row_start + x.size],
                columns.ids[y.row_start : y.row_start + y.size],
            )
            sums = [(x_ids, self._sum_weights(is_near, y_ids))]
            if fitted.is_symmetric and not is_diagonal:
                sums.append((y_ids, self._sum_weights(is_near.T, x_ids)))
            with lock:
                for ids, counts in sums:
                    self._counts[ids] += counts

        sweep_blocks(x_blocks, y_blocks, sizes, count_tile, progress, is_upper=is_self and fitted.is_symmetric)
