"""The reductions of `knn` and `radius`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiledist_kernels.contract import INVALID_INDEX, Array, NeighborLists

from ...sources.stored import RowRange
from ...sources.temporary_files import iter_releasing_pages
from ..fitting import FittedMeasure
from ..outputs import cast_neighbor_distances
from ..search import Search
from .capped_lists import get_list_budget, select_capped
from .hits import RADIUS_ADVICE, HitBuffer, collect_hits
from .protocol import Arrays, Assembly, FixedSizeReduction, Reduction, Stripe
from .sparse_lists import SparseLists
from .subsearches import is_division_profitable
from .top_k import scan_top_k, select_top_k, stream_section_candidates


def _is_later(distances: Array, indices: Array, own_distances: Array, own_indices: Array) -> Array:
    """Return which entries sort after their query's pair with itself."""
    return (distances > own_distances) | ((distances == own_distances) & (indices > own_indices))


def _insert_own_pairs(lists: NeighborLists, own_distances: np.ndarray) -> None:
    own = own_distances[:, None], np.arange(len(own_distances))[:, None]
    is_later = _is_later(*lists, *own)
    for entries, own_entry in zip(lists, own, strict=True):
        shifted = np.where(is_later[:, :-1], entries[:, :-1], own_entry)
        np.copyto(entries, np.hstack([own_entry, shifted]), where=is_later)


def _add_own_pairs(lists: SparseLists, own_distances: np.ndarray, radius: float) -> SparseLists:
    offsets, indices, distances = lists
    queries, near = np.arange(len(own_distances)).repeat(np.diff(offsets)), np.flatnonzero(own_distances <= radius)
    later_counts = np.append(0, _is_later(distances, indices, own_distances[queries], queries).cumsum())
    positions = (offsets[1:] - np.diff(later_counts[offsets]))[near]
    offsets = offsets + np.append(0, np.cumsum(own_distances <= radius))
    return SparseLists(
        offsets, np.insert(indices, positions, near), np.insert(distances, positions, own_distances[near])
    )


def _export_lists(lists: SparseLists, base: Stripe) -> Arrays:
    shift = base.rows.start - base.list_start
    return lists._replace(indices=lists.indices + shift if shift else lists.indices).to_arrays()


class _ListReduction[Partial](Reduction[Partial]):
    """Up to `k` rows within `radius` of each query."""

    supports_tree = supports_self_insertion = supports_spilling = True

    def __init__(self, k: int | None, radius: float = math.inf) -> None:
        self.k, self.radius = k, radius

    def _select(self, search: Search, k: int, known: Sequence[tuple[Stripe, Arrays]]) -> NeighborLists:
        radius = search.round_radius(self.radius)
        is_streamed = any(isinstance(blocks.rows, RowRange) for blocks in (search.query_blocks, search.base_blocks))
        # A sample of streamed rows would read them all.
        if (not known and (not is_streamed or search.plan.strategy == "tree")) or is_division_profitable(
            search, self.filter
        ):
            lists = select_top_k(search, k, radius, self.filter)
            if search.omits_own_pairs:
                _insert_own_pairs(lists, search.measure_own_distances())
            return lists
        limits = np.full((search.list_count, 1), radius, search.spec.variant.stored)
        for stripe, arrays in known:
            is_full = arrays["counts"] == k
            last_entries = np.cumsum(arrays["counts"], dtype=np.int64)[is_full] - 1
            limits[stripe.lists][is_full, 0] = arrays["distances"][last_entries]
        return scan_top_k(search, k, search.backend.to_device(limits), self.filter)

    def _spill_candidates(self, search: Search) -> SparseLists | None:
        """Return what remains after spilling the candidates of all sections, or None if the search keeps its lists."""
        if self.k is None or search.spill_hits is None or search.plan.section_rows is None:
            return None
        if self.measured_fraction < 1 and is_division_profitable(search, self.filter):
            return None  # A tree of all keys would prune little. The planner has sized these lists.
        buffer = HitBuffer(search)
        stream_section_candidates(search, self.k, search.round_radius(self.radius), self.filter, buffer.add_hits)
        return buffer.build_lists().truncate(np, self.k)

    def merge(self, partials: Sequence[Arrays]) -> Arrays:
        return SparseLists.merge(list(map(SparseLists.from_arrays, partials))).truncate(np, self.k).to_arrays()


class KNearest(_ListReduction[Any], FixedSizeReduction[NeighborLists | SparseLists]):
    """Each query's k nearest rows: distances and indices."""

    k: int
    memory_advice = "search fewer queries at a time, lower k, or pass Dask arrays"

    def _get_padding(self, dtype: np.dtype[Any]) -> float:
        """Return the distance of an empty entry. An integer type has no NaN, and a filter makes short lists routine."""
        return 0 if dtype.kind != "f" and (self.filter is not None or self.radius < math.inf) else np.nan

    def reduce(self, search: Search, known: Sequence[tuple[Stripe, Arrays]] = ()) -> NeighborLists | SparseLists:
        return self._spill_candidates(search) or self._select(search, self.k, known)

    def finish(self, search: Search, partial: NeighborLists | SparseLists) -> tuple[Array, ...]:
        assert isinstance(partial, NeighborLists)  # Only partitions spill.
        is_empty = partial.indices == INVALID_INDEX
        for entries, padding in zip(partial, (self._get_padding(search.dtype), -1), strict=True):
            search.backend.xp.copyto(entries, padding, where=is_empty)  # CuPy's masked assignment would synchronize.
        return cast_neighbor_distances(search.fitted.measure, partial.distances, search.dtype), partial.indices

    def export(self, search: Search, partial: NeighborLists | SparseLists, queries: Stripe, base: Stripe) -> Arrays:
        if isinstance(partial, SparseLists):
            return _export_lists(partial, base)
        lists = NeighborLists(*(search.backend.to_host(entries[queries.lists]) for entries in partial))
        return _export_lists(SparseLists.from_dense(np, lists), base)

    def list_outputs(self, dtype: np.dtype[Any]) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        return [((self.k,), dtype), ((self.k,), np.dtype(np.int64))]

    def finish_stripe(self, fitted: FittedMeasure, dtype: np.dtype[Any], partial: Arrays) -> tuple[np.ndarray, ...]:
        distances, indices = SparseLists.from_arrays(partial).to_dense(self.k, self._get_padding(dtype))
        return cast_neighbor_distances(fitted.measure, distances, dtype), indices


class WithinRadius(_ListReduction[SparseLists]):
    """Each query's rows within a radius, at most k if that is set: offsets, indices and distances."""

    memory_advice = RADIUS_ADVICE

    def describe_output(self, query_count: int, dtype: np.dtype[Any]) -> str:
        return f"{dtype.itemsize + 8} bytes for each pair that is found"

    def reduce(self, search: Search, known: Sequence[tuple[Stripe, Arrays]] = ()) -> SparseLists:
        k, radius = self.k, search.round_radius(self.radius)
        if k is None:
            lists = collect_hits(search, radius, self.filter)
            return _add_own_pairs(lists, search.measure_own_distances(), radius) if search.omits_own_pairs else lists
        if remainder := self._spill_candidates(search):
            return remainder
        if search.stripe_count > 1 or search.is_mutual or search.list_count * k <= get_list_budget(search):
            return SparseLists.from_dense(search.backend.xp, self._select(search, k, known))  # A partition's lists fit.
        return select_capped(search, k, radius, self.filter, lambda length: self._select(search, length, ()))

    def finish(self, search: Search, partial: SparseLists) -> tuple[Array, ...]:
        return *partial[:2], cast_neighbor_distances(search.fitted.measure, partial.distances, search.dtype)

    def export(self, search: Search, partial: SparseLists, queries: Stripe, base: Stripe) -> Arrays:
        return _export_lists(SparseLists(*map(search.backend.to_host, partial)).select_queries(queries.lists), base)

    def assemble(self, assembly: Assembly) -> tuple[Array, ...]:
        measure, offsets = assembly.workload.fitted.measure, np.zeros(len(assembly.workload.inputs[0]) + 1, np.int64)
        storage = assembly.storage
        builders, spans = (storage.create_builder(), storage.create_builder()), {}

        def store_stripe(rows: slice, partial: Arrays) -> None:
            offsets[1:][rows], start = partial["counts"], builders[0].row_count
            spans[rows.start] = slice(start, start + len(partial["indices"]))
            builders[0].append_rows(partial["indices"])
            builders[1].append_rows(cast_neighbor_distances(measure, partial["distances"], assembly.dtype))
            storage.require_capacity(builders[0].row_count * (8 + assembly.dtype.itemsize))

        assembly.run(store_stripe)
        np.cumsum(offsets, out=offsets)
        arrays = [builder.build_array() for builder in builders]
        if list(spans) == sorted(spans):
            return offsets, *arrays
        outputs = [storage.allocate_array(values.shape, values.dtype) for values in arrays]
        for row_start, span in iter_releasing_pages(spans.items()):
            for output, values in zip(outputs, arrays, strict=True):
                output[offsets[row_start] :][: span.stop - span.start] = values[span]
        return offsets, *outputs
