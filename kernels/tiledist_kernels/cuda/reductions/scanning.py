"""Scanning a tile or `PairLists` for the pairs within a radius, for the reductions that process each hit."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ...arithmetic import Value, maximum, minimum, where
from ...contract import Pairs
from ..device import Sizing, ceil_div
from ..jit.language import Thread, run_if
from ..tiles import Tile
from .pair_lists import PairLists

_ELEMENTS_PER_THREAD = 8


class Scan(NamedTuple):
    """A tile or a list, and the pairs to find in it, as a kernel argument."""

    tile: Tile | PairLists
    element_count: Any
    width: Any
    pairs: Any
    radius: Any


def plan_scan(sizing: Sizing, tile: Tile | PairLists, pairs: Pairs, radius: float) -> tuple[int, Scan]:
    """Return the grid size for `for_each_hit`, and its argument."""
    if isinstance(tile, PairLists):
        return tile.block_count, Scan(tile, tile.distances.size, 0, int(pairs), tile.distances.dtype.type(radius))
    element_count, width, dtype = tile.distances.size, tile.distances.shape[1], tile.distances.dtype
    block_count = ceil_div(element_count, _ELEMENTS_PER_THREAD * sizing.thread_count)
    return block_count, Scan(tile, element_count, width, int(pairs), dtype.type(radius))


def _is_included(pairs: Value, i: Value, j: Value) -> Value:
    """In a kernel, return whether `pairs` includes (i, j)."""
    return (pairs == int(Pairs.ALL)) | (i < j) | ((i > j) & (pairs == int(Pairs.DISTINCT)))


def for_each_hit(thread: Thread, scan: Scan, action: Callable[[Value, Value, Value], None]) -> None:
    """In a kernel, call `action(i, j, distance)` for each pair that `scan.pairs` includes and is within the radius."""
    tile, element_count, width, pairs, radius = scan
    if isinstance(tile, PairLists):  # All of its pairs are included, but an `UPPER` one may come in either order.

        def visit(i: Value, j: Value, distance: Value) -> None:
            is_upper = pairs == int(Pairs.UPPER)
            action(where(is_upper, minimum(i, j), i), where(is_upper, maximum(i, j), j), distance)

        tile.visit_pairs(thread, visit)
        return

    def visit_element(offset: Value, distance: Value) -> None:
        i, j = tile.row_start + offset // width, tile.column_start + offset % width
        run_if(_is_included(pairs, i, j), lambda: action(i, j, distance))

    first_offset = thread.block_index * (_ELEMENTS_PER_THREAD * thread.thread_count) + thread.index
    offsets = [first_offset + step * thread.thread_count for step in range(_ELEMENTS_PER_THREAD)]
    # All loads are issued before the first branch, so that their latencies overlap.
    for offset, distance in [(offset, tile.distances[minimum(offset, element_count - 1)]) for offset in offsets]:
        run_if((offset < element_count) & (distance <= radius), functools.partial(visit_element, offset, distance))
