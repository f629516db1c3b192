"""The pairs that a search visits, and the results that a back end keeps of them."""

import enum
from typing import Any, NamedTuple, Self

import numpy as np

from .rows import Array

INVALID_INDEX = np.iinfo(np.int64).max
"""The index in an empty entry of a neighbor list. It loses every tie."""


class Pairs(enum.IntEnum):
    """Which pairs (i, j) of two blocks count, by their indices in the whole input."""

    ALL = 0
    DISTINCT = 1
    """i != j: a self search under a metric that is not symmetric."""
    UPPER = 2
    """i < j (and i = j in a matrix), each standing for (j, i) too. The blocks are the same, or x comes wholly first."""


def get_condensed_offset(i: int, j: int, row_count: int) -> int:
    """Return the offset of the pair i < j in the condensed matrix of `row_count` rows."""
    return i * (2 * row_count - i - 3) // 2 + j - 1


class NeighborLists(NamedTuple):
    """The k nearest so far of every query, by (distance, index). Both arrays are C-contiguous, (queries, k)."""

    distances: Array
    indices: Array

    @classmethod
    def create_empty(cls, xp: Any, shape: tuple[int, int], dtype: np.dtype[Any], limit: float | Array) -> Self:
        """Return lists that no row beyond `limit` will enter."""
        lists = cls(xp.empty(shape, dtype), xp.empty(shape, np.int64))
        lists.distances[...], lists.indices[...] = limit, INVALID_INDEX
        return lists


class Hits(NamedTuple):
    """Pairs in any order: int64 row indices, and distances."""

    queries: Array
    indices: Array
    distances: Array


class PairFilter(NamedTuple):
    """The pairs that a search admits. Its arrays are a back end's, and are addressed by row index times their stride.

    A stride is 1, or 0 for a test that every pair passes. In a self search, keys and labels are symmetric.
    """

    query_keys: Array
    base_keys: Array
    """int64, as the labels are. A pair needs equal keys."""
    query_labels: Array
    base_labels: Array
    """A pair needs different labels."""
    is_allowed: Array
    """uint8: whether a row may be a neighbor."""
    min_distance: Array
    """One inclusive bound, of the distances' stored type."""
    key_stride: Any
    label_stride: Any
    allowed_stride: Any

    def admits(self, query: Any, index: Any, distance: Any) -> Any:
        """Return whether row `index` may be a neighbor of `query`. It takes arrays, or a kernel's traced values."""
        return (
            (self.query_keys[query * self.key_stride] == self.base_keys[index * self.key_stride])
            & (self.query_labels[query * self.label_stride] != self.base_labels[index * self.label_stride])
            & (self.is_allowed[index * self.allowed_stride] != 0)
            & (distance >= self.min_distance[0])
        )
