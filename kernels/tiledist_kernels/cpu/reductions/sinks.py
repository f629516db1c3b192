"""Sinks, which accumulate the pairs that a search finds. Row indices are relative to the full input."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from ...arithmetic import Traced, Value, if_then, loop_while, maximum, minimum, where
from ...contract import Hits, NeighborLists, PairFilter
from ..blocks import INT64_ARRAY, TILE_COLUMNS, TILE_ROWS
from ..jit import types
from ..jit.compiling import make_array_type
from ..jit.memory import Pointer, for_each_bit
from .candidate_buffers import CAPACITY, CandidateBuffer, make_buffer_descriptor
from .ordering import Entries, PairLoader, precedes

SinkState = tuple[np.ndarray, np.ndarray, np.ndarray, int]
"""The constructor arguments of a `Sink`, as host values."""
PRESELECTION_MARGIN = 6
"""If more than k plus this many pairs of a batch are within the limit, selecting its k-th nearest first is faster."""
_MAX_BATCH_HITS = 1 << 16


def make_state_type(stored_dtype: np.dtype[Any]) -> Any:
    """Return the signature type of `SinkState`."""
    return types.Tuple((make_array_type(stored_dtype), INT64_ARRAY, INT64_ARRAY, types.int64))


class Sink:
    """Traced code over an array of distances, two int64 arrays and a size. Each subclass defines their meaning."""

    is_top_k: ClassVar[bool] = False
    """Whether a query keeps only its `size` nearest, so that a self search adds each pair to both of its rows."""
    has_groups: ClassVar[bool] = False
    skips_other_groups: ClassVar[bool] = False
    """Whether the pairs that may be skipped are those between two groups, instead of those within one."""
    is_filtered: ClassVar[bool] = False
    """Whether it rejects pairs within the limit, so that the k nearest of a tile do not bound a query's k nearest."""

    def __init__(self, distances: Pointer, indices: Pointer, extra: Pointer, size: Traced) -> None:
        self.distances, self.indices, self.extra, self.size = distances, indices, extra, size

    def get_limit(self, query: Traced, min_index: Traced) -> Traced:
        """Return the largest distance that `query` still accepts from rows with an index of `min_index` or more."""
        return self.distances.load()

    def find_group(self, row: Traced) -> Traced:
        """Return the group of `row`. Pairs within one group may be skipped."""
        return row

    def find_base_group(self, row: Traced) -> Traced:
        """Return the group of a row of y. A filtered sink needs it under `Pairs.ALL` too."""
        return self.find_group(row)

    def has_capacity(self) -> Value:
        """Return whether all pairs of another tile would fit."""
        return True

    def add_pair(self, query: Traced, distance: Traced, index: Traced) -> None:
        """Add a pair that was within the limit of `query`."""
        raise NotImplementedError

    def add_pairs(self, query: Traced, mask: Traced, load_pair: PairLoader) -> None:
        """Add `load_pair(bit)` to `query` for each set bit of `mask`."""
        for_each_bit(mask, lambda bit: self.add_pair(query, *load_pair(bit)))

    def prefetch(self, query: Traced) -> None:
        """Prefetch the memory that `query` will access."""

    @contextmanager
    def query_scope(self, query: Traced) -> Iterator[None]:
        """Enclose the code that adds all pairs of `query`. If the capacity runs out, they are all discarded."""
        yield


def _get_next_below(distance: Traced) -> Traced:
    bits = where(distance == 0, -0.0, distance).view(f"i{distance.dtype.itemsize}")
    return where(distance == -np.inf, distance, where(bits < 0, bits + 1, bits - 1).view(distance.dtype))


class NearestSink(Sink):
    """A list of `size` neighbors per query, with the farthest last. It is sorted, unless `extra` describes buffers."""

    is_top_k = True

    def __init__(self, distances: Pointer, indices: Pointer, extra: Pointer, size: Traced) -> None:
        super().__init__(distances, indices, extra, size)
        self.lists, self.is_sorted = Entries(distances, indices), extra[CAPACITY] == 0

    def get_limit(self, query: Traced, min_index: Traced) -> Traced:
        distance, index = self.lists.load(query * self.size + (self.size - 1))
        return where(index < min_index, _get_next_below(distance), distance)  # A later row would lose the tie.

    def _insert(self, query: Traced, *entry: Traced) -> None:
        neighbors, last = self.lists.advance(query * self.size), self.size - 1

        def should_shift(state: list[Traced]) -> Traced:
            return (state[0] > 0) & precedes(entry, neighbors.load(maximum(state[0] - 1, 0)))

        def shift(state: list[Traced]) -> list[Traced]:
            neighbors.store(state[0], *neighbors.load(state[0] - 1))
            return [state[0] - 1]

        with if_then(precedes(entry, neighbors.load(last))):
            neighbors.store(loop_while(should_shift, shift, [last])[0], *entry)

    def add_pair(self, query: Traced, distance: Traced, index: Traced) -> None:
        self.add_pairs(query, query * 0 + 1, lambda _: (distance, index))

    def add_pairs(self, query: Traced, mask: Traced, load_pair: PairLoader) -> None:
        with if_then(self.is_sorted):
            for_each_bit(mask, lambda bit: self._insert(query, *load_pair(bit)))
        with if_then(~self.is_sorted):
            buffer = CandidateBuffer(self.extra, self.lists, self.size, query)
            for_each_bit(mask, lambda bit: buffer.add(*load_pair(bit)))

    def prefetch(self, query: Traced) -> None:
        for position in (query * self.size, query * self.size + (self.size - 1)):
            for array in self.lists.advance(position):
                array.prefetch()

    @contextmanager
    def query_scope(self, query: Traced) -> Iterator[None]:
        yield
        with if_then(~self.is_sorted):
            CandidateBuffer(self.extra, self.lists, self.size, query).finalize()


_FILTER_WORDS = len(PairFilter._fields)


class FilteredSink(NearestSink):
    """A `NearestSink` whose `extra` starts with the words of a `PairFilter`. Its labels are the groups."""

    has_groups = is_filtered = True

    def __init__(self, distances: Pointer, indices: Pointer, extra: Pointer, size: Traced) -> None:
        super().__init__(distances, indices, extra + _FILTER_WORDS, size)
        dtypes = *[np.int64] * 4, np.uint8, distances.dtype
        fields: list[Any] = [Pointer(extra[word], dtype) for word, dtype in enumerate(dtypes)]
        self.filter = PairFilter._make(fields + [extra[word] for word in range(len(dtypes), _FILTER_WORDS)])

    def find_group(self, row: Traced) -> Traced:
        return self.filter.query_labels[row * self.filter.label_stride]

    def find_base_group(self, row: Traced) -> Traced:
        return self.filter.base_labels[row * self.filter.label_stride]

    def add_pairs(self, query: Traced, mask: Traced, load_pair: PairLoader) -> None:
        def add_if_admitted(bit: Traced) -> None:
            distance, index = pair = load_pair(bit)
            with if_then(self.filter.admits(query, index, distance)):
                NearestSink.add_pairs(self, query, query * 0 + 1, lambda _: pair)

        for_each_bit(mask, add_if_admitted)


class KeyedSink(FilteredSink):
    """A `FilteredSink` whose keys are the groups."""

    skips_other_groups = True

    def find_group(self, row: Traced) -> Traced:
        return self.filter.query_keys[row]

    def find_base_group(self, row: Traced) -> Traced:
        return self.filter.base_keys[row]


def make_nearest_sink(
    lists: NeighborLists, buffers: np.ndarray | None, pair_filter: PairFilter | None
) -> tuple[type[NearestSink], SinkState]:
    """Return the class and the state of the sink that fills `lists`. The caller keeps `pair_filter` alive."""
    sink_class, extra = NearestSink, make_buffer_descriptor(lists, buffers)
    if pair_filter is not None:
        words = [field.ctypes.data if isinstance(field, np.ndarray) else field for field in pair_filter]
        sink_class, extra = KeyedSink if pair_filter.key_stride else FilteredSink, np.concatenate([words, extra])
    return sink_class, (lists.distances.ravel(), lists.indices.ravel(), extra, lists.indices.shape[1])


class RadiusSink(Sink):
    """Arrays of `size` distances, queries and indices. Position 0 holds the radius and the next free position."""

    def has_capacity(self) -> Value:
        return self.indices.load() + TILE_ROWS * TILE_COLUMNS <= self.size

    def add_pair(self, query: Traced, distance: Traced, index: Traced) -> None:
        position = self.indices.load()
        self.distances[position], self.indices[position], self.extra[position] = distance, query, index
        self.indices.store(position + 1)

    @contextmanager
    def query_scope(self, query: Traced) -> Iterator[None]:
        initial_count = self.indices.load()
        yield
        self.indices.store(where(self.has_capacity(), self.indices.load(), initial_count))


def iterate_hits(search: Callable[[SinkState, int], int], stored_dtype: np.dtype[Any], radius: float) -> Iterator[Hits]:
    """Yield the hits of `search(state, start)` into a `RadiusSink`, in one or more batches.

    `search` returns -1, or the `start` to resume from.
    """
    start, capacity = 0, 2 * TILE_ROWS * TILE_COLUMNS
    while start >= 0:
        distances, (query_indices, indices) = np.empty(capacity, stored_dtype), np.empty((2, capacity), np.int64)
        distances[0], query_indices[0] = radius, 1
        previous_start, start = start, search((distances, query_indices, indices, capacity), start)
        yield Hits(*(values[1 : query_indices[0]].copy() for values in (query_indices, indices, distances)))
        if capacity < _MAX_BATCH_HITS or start == previous_start:  # A tree needs all hits of one query to fit.
            capacity *= 2


class UnionFindSink(Sink):
    """The radius, and a lock-free union-find that threads share: a parent only ever changes to a lower ancestor."""

    has_groups = True

    def _load_parent(self, row: Traced) -> Traced:
        return row.wrap(row.builder.load_atomic((self.indices + row).ir, "monotonic", 8))

    def _compare_and_swap(self, row: Traced, old: Traced, new: Traced) -> None:
        row.builder.cmpxchg((self.indices + row).ir, old.ir, new.ir, "monotonic")

    def find_group(self, row: Traced) -> Traced:
        def halve_path(state: list[Traced]) -> list[Traced]:
            child, parent = state
            grandparent = self._load_parent(parent)
            with if_then(grandparent != parent):  # Path halving keeps the trees shallow.
                self._compare_and_swap(child, parent, grandparent)
            return [grandparent, self._load_parent(grandparent)]

        return loop_while(lambda state: state[0] != state[1], halve_path, [row, self._load_parent(row)])[0]

    def add_pair(self, query: Traced, distance: Traced, index: Traced) -> None:
        def unite_roots(roots: list[Traced]) -> list[Traced]:
            higher = maximum(*roots)
            self._compare_and_swap(higher, higher, minimum(*roots))
            return [self.find_group(root) for root in roots]

        loop_while(lambda roots: roots[0] != roots[1], unite_roots, [self.find_group(query), self.find_group(index)])


def make_union_find_state(stored_dtype: np.dtype[Any], radius: float, parents: np.ndarray) -> SinkState:
    """Return the state of a `UnionFindSink`."""
    return np.array([radius], stored_dtype), parents, parents, 0


class LeaderSink(Sink):
    """Leader clustering, for queries that come in visit order on one thread.

    It holds the radius, each rank's current leader, and each row's rank. A query that is not a leader accepts no pair.
    """

    def get_limit(self, query: Traced, min_index: Traced) -> Traced:
        rank = self.extra[query]
        return where(self.indices[rank] == rank, self.distances.load(), -np.inf)

    def add_pair(self, query: Traced, distance: Traced, index: Traced) -> None:
        leader = self.indices + self.extra[index]
        leader.store(minimum(leader.load(), self.extra[query]))
