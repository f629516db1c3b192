"""Sorting and selection of neighbors by (distance, index), with almost no data-dependent branches.

This is an MSD radix sort. Entries are scattered into about as many buckets as there are entries, by the leading bits of
their distance, or of their index if all distances are equal. An oversized bucket is scattered again. In the others, an
entry's rank is found by counting the entries that precede it, one register at a time.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...arithmetic import Traced, Value, count_bits, if_else, if_then, ir, loop, loop_while, maximum, minimum, where
from ...contract import INVALID_INDEX
from ..jit.compiling import callback, traced
from ..jit.memory import Pointer

_LANES, _MAX_BUCKET_SIZE = 8, 48
"""The number of entries that are compared at once, and the largest bucket that is not scattered again."""
_MAX_RADIX_BITS = 13
"""The counters of more buckets would not stay in the cache."""

PairLoader = Callable[[Traced], tuple[Traced, Traced]]
"""Maps the index of a bit in a mask to the distance and the index of its pair."""


class Entries(NamedTuple):
    """Traced view of neighbors that are stored as two parallel arrays."""

    distances: Pointer
    indices: Pointer

    def advance(self, count: Value) -> "Entries":
        """Return the view that starts `count` entries later."""
        return Entries(self.distances + count, self.indices + count)

    def load(self, position: Value, lanes: int | None = None) -> tuple[Traced, Traced]:
        """Load the distance and the index at `position`, or vectors of `lanes` of them."""
        return (self.distances + position).load(lanes), (self.indices + position).load(lanes)

    def store(self, position: Value, distance: Traced, index: Traced) -> None:
        """Store one entry."""
        self.distances[position], self.indices[position] = distance, index

    def copy(self, target: "Entries", count: Traced) -> None:
        """Copy the first `count` entries to `target`, which must not overlap them."""
        for source, destination in zip(self, target, strict=True):
            pointers = (pointer.view(np.uint8).ir for pointer in (destination, source))
            byte_count, volatile = count * source.dtype.itemsize, count.constant(False, bool)
            count.call("llvm.memcpy.p0.p0.i64", *pointers, byte_count, volatile, result=ir.VoidType())


def precedes(entry: Sequence[Traced], other: Sequence[Traced]) -> Traced:
    """Return whether the (distance, index) `entry` sorts before `other`."""
    lanes = entry[0].lanes
    distance, index = (value.broadcast(lanes) for value in other)
    return (entry[0] < distance) | ((entry[0] == distance) & (entry[1] < index))


def reduce_min(values: Traced) -> Traced:
    """Return the smallest lane of a vector that holds no NaN."""
    while half := (values.lanes or 0) // 2:
        values = minimum(values.shuffle([*range(half)]), values.shuffle([*range(half, 2 * half)]))
    return values.wrap(values.builder.extract_element(values.ir, values.constant(0, np.int32).ir))


def select_kth_smallest(values: Traced, k: Traced) -> Traced:
    """Return the `k`-th smallest lane of a vector that holds no NaN."""
    lanes = values.lanes or 1
    counts = k.constant(0, f"i{values.dtype.itemsize}", lanes)
    for lane in range(lanes):
        counts = where(values.shuffle([lane] * lanes) <= values, counts + 1, counts)
    return reduce_min(where(counts >= k.astype(counts.dtype), values, np.inf))


def _make_sort_key(distance: Traced) -> Traced:
    """Return an int64 that sorts like `distance`. Both zeros give 0."""
    width = 8 * distance.dtype.itemsize
    bits = (distance + 0.0).view(f"i{width // 8}")
    return (bits ^ (bits >> (width - 1) & (1 << (width - 1)) - 1)).astype(np.int64)


def _get_bit_length(value: Traced) -> Traced:
    return 64 - value.wrap(value.call("llvm.ctlz.{}", value, value.constant(False, bool)))


def count_scratch_words(count: int) -> int:
    """Return the number of int64 words of scratch memory that the partial sort of `count` entries needs."""
    return 3 * (count + _LANES) + min(2 * count, 1 << _MAX_RADIX_BITS) + 1


class _PartialSort:
    """Traced code that fills the positions from `start` to `stop` of `entries` as a full sort would."""

    def __init__(self, entries: Entries, count: Traced, start: Traced, stop: Traced, scratch: Pointer) -> None:
        self.entries, self.count, self.start, self.stop = entries, count, start, stop
        capacity = count + _LANES
        self.scattered = Entries(scratch.view(entries.distances.dtype), scratch + capacity)
        self.buckets = (scratch + 2 * capacity).view(np.uint16)
        self.scattered_buckets = self.buckets + capacity
        self.stack = scratch + (2 * capacity + (capacity >> 1) + 1)
        self.bucket_offsets = scratch + (3 * capacity)

    def run(self) -> None:
        def sort_next_range(state: list[Traced]) -> list[Traced]:
            stack_size = state[0] - 2
            return [self._sort_range(self.stack[stack_size], self.stack[stack_size + 1], stack_size)]

        zero = self.count * 0
        with if_then(self.count <= _MAX_BUCKET_SIZE):
            self.entries.copy(self.scattered, self.count)
            self._pad_with_nan(self.count)
            loop(0, self.count, 1, lambda position, _: self._store_at_rank(self.entries, position, zero, self.count))
        self.stack[0], self.stack[1] = zero, self.count
        loop_while(lambda state: state[0] > 0, sort_next_range, [where(self.count > _MAX_BUCKET_SIZE, zero + 2, 0)])

    def _pad_with_nan(self, count: Traced) -> None:
        (self.scattered.distances + count).store(count.constant(np.nan, self.scattered.distances.dtype, _LANES))

    def _store_at_rank(self, entries: Entries, position: Traced, start: Traced, stop: Traced) -> None:
        """Store a scattered entry at its rank. Loads may extend into later buckets, where no entry precedes it."""
        entry = self.scattered.load(position)

        def count_preceding(offset: Traced) -> Traced:
            return count_bits(precedes(self.scattered.load(offset, _LANES), entry).to_bitmask())

        (rank,) = loop(
            start + _LANES,
            stop,
            _LANES,
            lambda offset, rank: [rank[0] + count_preceding(offset)],
            [start + count_preceding(start)],
        )
        entries.store(rank, *entry)

    def _assign_buckets(self, entries: Entries, count: Traced) -> Traced:
        """Assign each entry a bucket, the nearest and the farthest different ones. Return the bucket count."""

        def find_key_range(load_key: Callable[[Traced], Traced]) -> list[Traced]:
            def step(position: Traced, state: list[Traced]) -> list[Traced]:
                value, (low, high, min_nonzero) = load_key(position), state
                return [
                    minimum(value, low),
                    maximum(value, high),
                    minimum(where(value == 0, INVALID_INDEX, value), min_nonzero),
                ]

            return loop(
                0,
                count,
                1,
                step,
                [count.constant(initial, np.int64) for initial in (INVALID_INDEX, -INVALID_INDEX, INVALID_INDEX)],
            )

        def assign_by_key(
            load_key: Callable[[Traced], Traced], low: Traced, high: Traced, min_nonzero: Traced
        ) -> Traced:
            # The key of a distance of 0 is far below all others, which would then share a few buckets.
            low = where(low == 0, min_nonzero - 1, low)
            bits = minimum(_get_bit_length(count), _MAX_RADIX_BITS)
            shift = maximum(_get_bit_length(high - low) - bits, 0).view(np.uint64)

            def get_bucket(value: Traced) -> Traced:
                return (maximum(value, low) - low).view(np.uint64) >> shift

            loop(
                0,
                count,
                1,
                lambda position, _: (self.buckets + position).store(get_bucket(load_key(position)).astype(np.uint16)),
            )
            return get_bucket(high).view(np.int64) + 1

        def load_distance_key(position: Traced) -> Traced:
            return _make_sort_key(entries.distances[position])

        def load_index_key(position: Traced) -> Traced:
            return entries.indices[position]

        key_range = find_key_range(load_distance_key)
        return if_else(
            key_range[0] < key_range[1],
            lambda: assign_by_key(load_distance_key, *key_range),
            lambda: assign_by_key(load_index_key, *find_key_range(load_index_key)),
        )

    def _scatter(self, entries: Entries, count: Traced) -> None:
        """Scatter `entries`, so that bucket b is `scattered` from `bucket_offsets[b]` to `bucket_offsets[b + 1]`."""
        bucket_count, cursors = self._assign_buckets(entries, count), self.bucket_offsets + 1
        loop(0, bucket_count + 1, 1, lambda bucket, _: (self.bucket_offsets + bucket).store(count * 0))

        def count_entry(position: Traced, _: Any) -> None:
            counter = cursors + self.buckets[position].astype(np.int64)
            counter.store(counter.load() + 1)

        def scan_bucket(bucket: Traced, total: list[Traced]) -> list[Traced]:
            size, cursors[bucket] = cursors[bucket], total[0]
            return [total[0] + size]

        def scatter_entry(position: Traced, _: Any) -> None:
            bucket = self.buckets[position]
            counter = cursors + bucket.astype(np.int64)
            target = counter.load()
            counter.store(target + 1)
            self.scattered.store(target, *entries.load(position))
            self.scattered_buckets[target] = bucket

        loop(0, count, 1, count_entry)
        loop(0, bucket_count, 1, scan_bucket, [count * 0])
        loop(0, count, 1, scatter_entry)
        self._pad_with_nan(count)

    def _sort_range(self, offset: Traced, count: Traced, stack_size: Traced) -> Traced:
        """Sort a range, except for its oversized buckets. Push those on the stack, and return the new stack size."""
        entries = self.entries.advance(offset)
        self._scatter(entries, count)

        def get_bucket_range(position: Traced) -> tuple[Traced, Traced]:
            bucket = self.scattered_buckets[position].astype(np.int64)
            return self.bucket_offsets[bucket], self.bucket_offsets[bucket + 1]

        def step(state: list[Traced]) -> list[Traced]:
            position, stack_size = state
            bucket_start, bucket_stop = get_bucket_range(position)
            is_oversized = bucket_stop - bucket_start > _MAX_BUCKET_SIZE
            with if_then(is_oversized):
                self.scattered.advance(bucket_start).copy(entries.advance(bucket_start), bucket_stop - bucket_start)
                self.stack[stack_size], self.stack[stack_size + 1] = offset + bucket_start, bucket_stop - bucket_start
            with if_then(~is_oversized):
                self._store_at_rank(entries, position, bucket_start, bucket_stop)
            return [
                if_else(is_oversized, lambda: bucket_stop, lambda: position + 1),
                where(is_oversized, stack_size + 2, stack_size),
            ]

        first_position = get_bucket_range(maximum(self.start - offset, 0))[0]
        stop_position = get_bucket_range(minimum(self.stop - offset, count) - 1)[1]
        self.scattered.copy(entries, first_position)
        self.scattered.advance(stop_position).copy(entries.advance(stop_position), count - stop_position)
        return loop_while(lambda state: state[0] < stop_position, step, [first_position, stack_size])[1]


@functools.cache
def build_partial_sort_kernel(stored_dtype: np.dtype[Any]) -> Any:
    """Build `sort_partially(distances, indices, count, start, stop, scratch)`, for addresses of distinct entries.

    The positions from `start` to `stop`, which must not be an empty range, get the entries that a full sort would put
    there. Nearer entries come before them, and farther ones after them, in any order.
    """

    @traced()
    def emit_body(
        distances: Traced, indices: Traced, count: Traced, start: Traced, stop: Traced, scratch: Traced
    ) -> None:
        entries = Entries(Pointer(distances, stored_dtype), Pointer(indices, np.int64))
        _PartialSort(entries, count, start, stop, Pointer(scratch, np.int64)).run()

    @callback(stored_dtype.name)
    def sort_partially(distances: int, indices: int, count: int, start: int, stop: int, scratch: int) -> int:
        emit_body(distances, indices, count, start, stop, scratch)
        return 0

    return sort_partially
