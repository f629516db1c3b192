"""The pairs that a filtered search admits, described by host arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tiledist_kernels.contract import PairFilter

from ..search import Search

type RowSelector = slice | np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class RowAttributes:
    """What a filter knows of the rows of one side. Each array has an element for every row."""

    keys: np.ndarray | None = None
    """int64 codes that the rows of a pair must share. -1 matches nothing."""
    labels: np.ndarray | None = None
    """int64 codes in which the rows of a pair must differ."""
    is_allowed: np.ndarray | None = None
    """The rows that may be neighbors. It does not restrict a row as a query."""

    def __getitem__(self, rows: RowSelector) -> Self:
        return type(self)(*(None if values is None else values[rows] for values in vars(self).values()))


@dataclass(frozen=True, eq=False, repr=False)
class SearchFilter:
    """The attributes of both sides, which are the same in a self search, and the smallest admitted distance."""

    queries: RowAttributes
    base: RowAttributes
    min_distance: float = -np.inf
    """The distances' type holds it exactly."""
    is_batch: bool = False
    """Whether it is the filter of a subsearch, which is not divided further."""

    def select(self, queries: RowSelector, base: RowSelector) -> Self:
        """Return the filter for some rows of each side."""
        return replace(self, queries=self.queries[queries], base=self.base[base])

    def swap_sides(self) -> Self:
        """Return the filter with the queries as the base."""
        return replace(self, queries=self.base, base=self.queries)

    def estimate_keyed_fraction(self) -> float:
        """Return the fraction of all pairs that have equal keys."""
        if self.queries.keys is None or self.base.keys is None:
            return 1.0
        query_counts, base_counts = (np.bincount(keys + 1)[1:] * 1.0 for keys in (self.queries.keys, self.base.keys))
        pair_count = (query_counts[: len(base_counts)] * base_counts[: len(query_counts)]).sum()
        return (pair_count + 1) / (len(self.queries.keys) * len(self.base.keys) + 1)

    def _merge_sides(self, search: Search) -> RowAttributes:
        """Return the attributes by list index for a mutual search, in which every row has both roles."""

        def merge_arrays(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.concatenate([first, np.zeros(search.base_list_start - len(first), first.dtype), second])

        pairs = zip(vars(self.queries).values(), vars(self.base).values(), strict=True)
        return RowAttributes(*(None if first is None else merge_arrays(first, second) for first, second in pairs))

    def upload(self, search: Search) -> PairFilter | None:
        """Return the filter for the kernels of `search`, or None if it admits every pair."""
        queries, base = (self._merge_sides(search),) * 2 if search.is_mutual else (self.queries, self.base)
        strides = [int(values is not None) for values in (base.keys, base.labels, base.is_allowed)]
        if not any(strides) and self.min_distance == -np.inf:
            return None
        zero = np.zeros(1, np.int64)
        arrays = (
            zero if queries.keys is None else np.where(queries.keys < 0, -2, queries.keys),
            zero if base.keys is None else base.keys,
            zero if queries.labels is None else queries.labels,
            zero + 1 if base.labels is None else base.labels,
            np.ones(1, np.uint8) if base.is_allowed is None else base.is_allowed.view(np.uint8),
            np.full(1, self.min_distance, search.spec.variant.stored),
        )
        return PairFilter._make([*(search.backend.to_device(np.ascontiguousarray(item)) for item in arrays), *strides])
