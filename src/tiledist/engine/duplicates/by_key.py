"""The reduction of `duplicates(same=)`: each group of rows with one key is deduplicated on its own."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Rows

from ...runtime.devices import choose_backend
from ...runtime.progress import ProgressCounter, count_progress
from ..planning.workloads import get_row_width
from ..reductions.filters import RowAttributes, SearchFilter
from ..reductions.hits import collect_hits
from ..reductions.protocol import Arrays, Assembly, Reduction, Stripe
from ..reductions.subsearches import sort_by_key
from ..row_selection import select_rows
from ..search import Search
from .pairs import find_defined_rows
from .reductions import DuplicateReduction

_MAX_LISTED_GROUP_ROWS = 256
"""Smaller groups are resolved together, from a list of all their pairs within the radius."""
_MAX_LISTED_PAIRS = 1 << 20


def _split_groups(weights: np.ndarray, max_weight: float) -> Iterator[slice]:
    """Yield ranges of consecutive groups, each of one group or with a total weight of at most twice `max_weight`."""
    bins = np.cumsum(weights) // max_weight
    starts = np.flatnonzero((np.diff(bins, prepend=-1) > 0) | np.roll(weights > max_weight, 1))
    return (slice(start, stop) for start, stop in pairwise([*starts, len(weights)]))


class ByKey(Reduction[np.ndarray]):
    """`reduction` within each group of equal `keys`. A row with the key -1 is kept."""

    is_per_query = supports_partitions = False
    undefined_consequence = DuplicateReduction.undefined_consequence

    def __init__(self, reduction: DuplicateReduction[Any], keys: np.ndarray) -> None:
        self.reduction, self.keys, self.radius = reduction, keys, reduction.radius

    def describe_output(self, query_count: int, dtype: np.dtype[Any]) -> str:
        return self.reduction.describe_output(query_count, dtype)

    def reduce(self, search: Search, known: Sequence[tuple[Stripe, Arrays]] = ()) -> np.ndarray:
        keys = np.where(find_defined_rows(search.base_blocks, search.plan.blocks.thread_count), self.keys, -1)
        sizes, kept_rows = np.bincount(keys + 1)[1:], np.arange(len(keys))
        order, sizes = sort_by_key(keys, sizes > 1), sizes[sizes > 1]
        offsets, row_bytes = np.append(0, sizes.cumsum()), 8 * get_row_width(search.workload)
        max_bytes = (search.options.memory or choose_backend("cpu").get_free_memory()) / 4
        with count_progress(search.options.progress, int(sizes @ sizes)) as counter:
            # Stored rows are read once for each of these sections, not for each group.
            for groups in _split_groups(sizes * row_bytes, max_bytes / 2):
                indices = np.sort(order[offsets[groups.start] : offsets[groups.stop]])
                rows = select_rows(search.fitted, search.base_blocks.rows, indices, max_bytes)
                reduction = self.reduction.select_rows(indices)
                kept_rows[indices] = indices[self._resolve_section(search, reduction, rows, keys[indices], counter)]
        return kept_rows

    def _resolve_section(
        self, search: Search, reduction: DuplicateReduction[Any], rows: Rows, keys: np.ndarray, counter: ProgressCounter
    ) -> np.ndarray:
        order, kept_rows = np.argsort(keys, kind="stable"), np.arange(len(keys))
        offsets = np.append(np.flatnonzero(np.diff(keys[order], prepend=-1)), len(keys))
        sizes = np.diff(offsets)
        weights = np.where(sizes > _MAX_LISTED_GROUP_ROWS, _MAX_LISTED_PAIRS + 1, sizes**2)
        for groups in _split_groups(weights, _MAX_LISTED_PAIRS):
            indices, pair_count = order[offsets[groups.start] : offsets[groups.stop]], sizes[groups] @ sizes[groups]
            batch, batch_rows = reduction.select_rows(indices), select_rows(search.fitted, rows, indices)
            subsearch = search.create_subsearch(batch, batch_rows, None, counter.create_stage(int(pair_count)))
            if len(sizes[groups]) == 1:
                [result] = map(search.backend.to_host, batch.finish(subsearch, batch.reduce(subsearch)))
            else:
                attributes = RowAttributes(np.arange(len(sizes[groups])).repeat(sizes[groups]))
                lists = collect_hits(subsearch, search.round_radius(self.radius), SearchFilter(attributes, attributes))
                list_offsets, neighbors = map(search.backend.to_host, lists[:2])
                result = batch.resolve_pairs(
                    subsearch, np.arange(len(indices)).repeat(np.diff(list_offsets)), neighbors
                )
            kept_rows[indices] = indices[result]
        return kept_rows

    def finish(self, search: Search, partial: np.ndarray) -> tuple[Array, ...]:
        return (partial,)

    def export(self, search: Search, partial: np.ndarray, queries: Stripe, base: Stripe) -> Arrays:
        raise NotImplementedError("a search by key has no partitions")

    def assemble(self, assembly: Assembly) -> tuple[Array, ...]:
        raise NotImplementedError("a search by key has no partitions")
