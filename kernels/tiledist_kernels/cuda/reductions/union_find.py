"""The reduction that unites pairs within a radius: a lock-free union-find in which a parent has a lower index."""

import functools

from ...arithmetic import Value, maximum, minimum, where
from ...contract import Array, Pairs
from ..device import Device, Sizing
from ..jit.kernel import Kernel
from ..jit.language import Memory, Thread, run_if, run_while
from ..tiles import Tile
from .pair_lists import PairLists
from .scanning import Scan, for_each_hit, plan_scan


def _find_root(parents: Memory, row: Value) -> Value:
    """Return the root of `row`, which a concurrent union may have made stale, and compress the path to it."""

    def step_to_parent(row: Value, parent: Value) -> tuple[Value, Value]:
        grandparent = parents[parent]
        run_if(grandparent != parent, lambda: parents.atomic_min(row, grandparent))
        return parent, grandparent

    return run_while(lambda row, parent: row != parent, step_to_parent, row, parents[row])[0]


@functools.cache
def _build_union_kernel(sizing: Sizing) -> Kernel:
    def unite_pairs(thread: Thread, scan: Scan, parents: Memory) -> None:
        def link_roots(a: Value, b: Value) -> tuple[Value, Value]:
            high, low = maximum(a, b), minimum(a, b)
            # If another thread linked `high` first, one of the two links is now lost: unite their targets instead.
            previous_parent = parents.atomic_min(high, low)
            return where(previous_parent == high, low, previous_parent), low

        def unite_pair(i: Value, j: Value, _: Value) -> None:
            run_while(lambda a, b: a != b, link_roots, _find_root(parents, i), _find_root(parents, j))

        for_each_hit(thread, scan, unite_pair)

    return Kernel(unite_pairs, sizing.thread_count)


def link_tile(device: Device, tile: Tile | PairLists, pairs: Pairs, radius: float, parents: Array) -> None:
    """Unite the components of a tile's pairs at `radius` or less."""
    device.launch(_build_union_kernel(device.sizing), *plan_scan(device.sizing, tile, pairs, radius), parents)
