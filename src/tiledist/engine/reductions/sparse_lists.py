"""Neighbor lists of varying length."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tiledist_kernels.contract import INVALID_INDEX, Array, Hits, NeighborLists

from ...runtime.devices import choose_backend


class SparseLists(NamedTuple):
    """Each query's neighbors in CSR form, ordered by (distance, index). `xp` is the module of its arrays."""

    offsets: Array
    indices: Array
    distances: Array

    @classmethod
    def from_counts(cls, xp: Any, counts: Array, indices: Array, distances: Array) -> Self:
        """Return the lists with these lengths."""
        return cls(xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(counts, dtype=np.int64)]), indices, distances)

    @classmethod
    def from_dense(cls, xp: Any, lists: NeighborLists) -> Self:
        """Return the filled entries of sorted lists."""
        is_filled = lists.indices != INVALID_INDEX
        return cls.from_counts(xp, is_filled.sum(axis=1), lists.indices[is_filled], lists.distances[is_filled])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the lists that `to_arrays` stored."""
        return cls.from_counts(np, arrays["counts"], arrays["indices"], arrays["distances"])

    @classmethod
    def merge(cls, sources: Sequence[Self]) -> Self:
        """Merge host lists of the same queries, which have no neighbor in common."""
        sources = [lists for lists in sources if len(lists.indices)] or sources[:1]
        if len(sources) == 1:
            return sources[0]
        queries = np.arange(len(sources[0].offsets) - 1)
        hits = [Hits(queries.repeat(np.diff(lists.offsets)), lists.indices, lists.distances) for lists in sources]
        return cls(*choose_backend("cpu").group_hits(hits, len(queries), False))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return host lists in the format of a checkpoint."""
        counts = np.diff(self.offsets)
        counts = counts.astype(np.min_scalar_type(counts.max(initial=0)))
        return {"counts": counts, "indices": self.indices, "distances": self.distances}

    def to_dense(self, k: int, distance: float = np.nan, index: int = -1) -> NeighborLists:
        """Return host lists of at most k entries as two matrices, padded with `distance` and `index`."""
        query_count = len(self.offsets) - 1
        if len(self.indices) == query_count * k:
            return NeighborLists(self.distances.reshape(query_count, k), self.indices.reshape(query_count, k))
        is_filled = np.arange(k) < np.diff(self.offsets)[:, None]
        lists = NeighborLists(np.full(is_filled.shape, distance, self.distances.dtype), np.full(is_filled.shape, index))
        lists.distances[is_filled], lists.indices[is_filled] = self.distances, self.indices
        return lists

    def select_queries(self, queries: slice) -> Self:
        """Return a view of the host lists of consecutive queries."""
        offsets = self.offsets[queries.start : queries.stop + 1]
        entries = slice(offsets[0], offsets[-1])
        return type(self)(offsets - offsets[0], self.indices[entries], self.distances[entries])

    def take_queries(self, queries: np.ndarray) -> Self:
        """Return a copy of the host lists of `queries`, which may repeat."""
        starts = self.offsets[queries]
        counts = self.offsets[queries + 1] - starts
        entries = (starts + counts - counts.cumsum()).repeat(counts) + np.arange(counts.sum())
        return self.from_counts(np, counts, self.indices[entries], self.distances[entries])

    def replace_queries(self, queries: np.ndarray, replacements: Self) -> Self:
        """Return the host lists, with `replacements` for those of the ascending `queries`."""
        old_counts, is_replaced = np.diff(self.offsets), np.zeros(len(self.offsets) - 1, bool)
        counts = old_counts.copy()
        counts[queries], is_replaced[queries] = np.diff(replacements.offsets), True
        is_new, is_retained = is_replaced.repeat(counts), ~is_replaced.repeat(old_counts)
        lists = self.from_counts(np, counts, *(np.empty(len(is_new), values.dtype) for values in self[1:]))
        for values, old_values, new_values in zip(lists[1:], self[1:], replacements[1:], strict=True):
            values[is_new], values[~is_new] = new_values, old_values[is_retained]
        return lists

    def truncate(self, xp: Any, k: int | None) -> Self:
        """Return the first k entries of each list, or all of them if k is None."""
        if k is None or k >= len(self.indices):
            return self
        counts = self.offsets[1:] - self.offsets[:-1]
        if xp is np and counts.max() <= k:
            return self
        positions = xp.arange(len(self.indices))
        if xp is np:
            list_starts = self.offsets[:-1].repeat(counts)
        else:  # CuPy's `repeat` takes no array of counts.
            list_starts = self.offsets[xp.searchsorted(self.offsets, positions, side="right") - 1]
        is_kept = positions - list_starts < k
        return self.from_counts(xp, xp.minimum(counts, k), self.indices[is_kept], self.distances[is_kept])
