"""The reduction of `duplicates(against=)`: the first of the rows that are kept already that each new row joins."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiledist_kernels.contract import INVALID_INDEX, Array, Hits

from ..fitting import FittedMeasure
from ..planning.workloads import HIT_BYTES
from ..reductions.filters import RowAttributes, SearchFilter
from ..reductions.hits import stream_admitted_hits
from ..reductions.protocol import Arrays, FixedSizeReduction, Stripe
from ..reductions.subsearches import report_true_row_indices
from ..search import Search
from .missing_values import can_replace, find_missing_values
from .pairs import PairSearch
from .subsets import RowSubset

_MIN_SAMPLED_PAIRS = 1 << 24
"""The hits of fewer pairs fit the memory, however many they are."""
_MIN_REPLANNED_DENSITY = 1e-3


def _estimate_pair_bytes(search: Search, radius: float) -> float:
    """Return the mean memory that hits take for each pair, from a sample, or 0 if it is negligible."""
    sides = [blocks.rows for blocks in (search.query_blocks, search.base_blocks)]
    if (pair_count := len(sides[0]) * len(sides[1])) < _MIN_SAMPLED_PAIRS:
        return 0
    pairs = PairSearch(search.backend, search.fitted, search.options, radius, sides[0].dtype)
    with report_true_row_indices(search):
        density = pairs.estimate_pair_count(RowSubset.from_rows(sides[0]), RowSubset.from_rows(sides[1])) / pair_count
    return HIT_BYTES * density if density >= _MIN_REPLANNED_DENSITY else 0


def _stack_missing_masks(search: Search) -> np.ndarray | None:
    """Return `find_missing_values` of the queries followed by the base."""
    sides = [blocks.rows for blocks in (search.query_blocks, search.base_blocks)]
    with report_true_row_indices(search):
        masks = [find_missing_values(search, rows) for rows in sides]
    if not (widths := [side.shape[1] for side in masks if side is not None]):
        return None
    pairs = zip(sides, masks, strict=True)
    return np.concatenate(
        [np.zeros((len(rows), widths[0]), np.uint8) if side is None else side for rows, side in pairs]
    )


class FirstMatch(FixedSizeReduction[np.ndarray]):
    """Each query's lowest row within `radius`, in either direction, or `INVALID_INDEX`.

    If it `requires_complete_rows`, that row must have a value wherever the query has one.
    """

    supports_tree, supports_lazy_result = True, False
    input_names = "X", "against"
    undefined_consequence = "they are duplicates of no row"

    def __init__(self, radius: float, *, requires_complete_rows: bool) -> None:
        self.radius, self._requires_complete_rows = radius, requires_complete_rows

    def reduce(self, search: Search, known: Sequence[tuple[Stripe, Arrays]] = ()) -> np.ndarray:
        radius, workload, lock = search.round_radius(self.radius), search.workload, threading.Lock()
        search_filter = self.filter or SearchFilter(RowAttributes(), RowAttributes())
        matches, is_allowed = np.full(search.list_count, INVALID_INDEX), search_filter.base.is_allowed
        missing_masks = _stack_missing_masks(search) if self._requires_complete_rows else None

        def lower_matches(hits: Hits) -> None:
            queries, rows = map(search.backend.to_host, hits[:2])
            is_match = np.ones(len(rows), bool) if is_allowed is None else is_allowed[rows]
            if missing_masks is not None:
                is_match &= can_replace(missing_masks, rows + len(matches), queries)
            with lock:
                np.minimum.at(matches, queries[is_match], rows[is_match])

        options, forward = search.options._replace(device=search.backend.name), search
        workload = workload._replace(pair_bytes=_estimate_pair_bytes(search, radius), is_top_level=False, prepared=None)
        if workload.pair_bytes:
            forward = Search(workload, options)
        stream_admitted_hits(forward, radius, search_filter, lower_matches)
        search.query_blocks.undefined_rows.update(forward.query_blocks.undefined_rows)
        search.base_blocks.undefined_rows.update(forward.base_blocks.undefined_rows)
        if not search.fitted.is_symmetric:
            reverse = Search(workload._replace(base=workload.queries, queries=workload.base), options)
            stream_admitted_hits(
                reverse,
                radius,
                search_filter.swap_sides(),
                lambda hits: lower_matches(Hits(hits.indices, hits.queries, hits.distances)),
            )
        return matches

    def finish(self, search: Search, partial: np.ndarray) -> tuple[Array, ...]:
        return (partial,)

    def export(self, search: Search, partial: np.ndarray, queries: Stripe, base: Stripe) -> Arrays:
        return {"matches": partial + (partial != INVALID_INDEX) * base.rows.start}

    def merge(self, partials: Sequence[Arrays]) -> Arrays:
        return {"matches": np.minimum.reduce([arrays["matches"] for arrays in partials])}

    def list_outputs(self, dtype: np.dtype[Any]) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        return [((), np.dtype(np.int64))]

    def finish_stripe(self, fitted: FittedMeasure, dtype: np.dtype[Any], partial: Arrays) -> tuple[np.ndarray, ...]:
        return (partial["matches"],)
