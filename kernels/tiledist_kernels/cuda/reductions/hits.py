"""The reduction that keeps the pairs within a radius."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...arithmetic import Value
from ...contract import Array, Hits, Pairs
from ..device import Device, Sizing
from ..jit.kernel import Kernel
from ..jit.language import Memory, Thread, append_record
from ..tiles import Tile
from .pair_lists import PairLists
from .scanning import Scan, for_each_hit, plan_scan
from .sorting import argsort_by_keys

_PAIRS_PER_EXPECTED_HIT = 256
"""The initial capacity is one hit for this many pairs."""


def allocate_hits(xp: Any, capacity: int, distance_dtype: np.dtype[Any]) -> Hits:
    """Return uninitialized arrays for a kernel to append to."""
    return Hits(*(xp.empty(capacity, dtype) for dtype in (np.int64, np.int64, distance_dtype)))


@functools.cache
def _build_collect_kernel(sizing: Sizing) -> Kernel:
    def collect_hits(thread: Thread, scan: Scan, hits: Hits, capacity: Value, count: Memory) -> None:
        for_each_hit(thread, scan, lambda *hit: append_record(count, capacity, hits, hit))

    return Kernel(collect_hits, sizing.thread_count)


def find_hits(device: Device, tile: Tile | PairLists, pairs: Pairs, radius: float) -> Hits:
    """Return a tile's pairs at `radius` or less. Hits beyond the capacity are counted, to size a second pass."""
    xp, sizing = device.xp, device.sizing
    block_count, scan = plan_scan(sizing, tile, pairs, radius)
    capacity = scan.element_count // _PAIRS_PER_EXPECTED_HIT + sizing.thread_count
    while True:
        hits, count = allocate_hits(xp, capacity, scan.radius.dtype), xp.zeros(1, np.int64)
        device.launch(_build_collect_kernel(sizing), block_count, scan, hits, capacity, count)
        hit_count = int(device.to_host(count)[0])
        if hit_count <= capacity:
            return hits if hit_count == capacity else Hits(*(array[:hit_count].copy() for array in hits))
        capacity = hit_count


def concatenate_hits(xp: Any, hits: Sequence[Hits]) -> Hits:
    """Return the concatenation of several `Hits`."""
    return hits[0] if len(hits) == 1 else Hits(*(xp.concatenate(arrays) for arrays in zip(*hits, strict=True)))


def group_hits(xp: Any, hits: Sequence[Hits], query_count: int, mirror: bool) -> tuple[Array, Array, Array]:
    """See `contract.Backend.group_hits`."""
    if mirror:
        hits = [*hits, *(Hits(batch.indices, batch.queries, batch.distances) for batch in hits)]
    all_hits = concatenate_hits(xp, hits)
    if not len(all_hits.queries):
        return xp.zeros(query_count + 1, np.int64), all_hits.indices, all_hits.distances
    order = argsort_by_keys(xp, all_hits.queries, all_hits.distances, all_hits.indices)
    offsets = xp.searchsorted(all_hits.queries[order], xp.arange(query_count + 1, dtype=np.int64))
    return offsets, all_hits.indices[order], all_hits.distances[order]
