"""Applying a `PairFilter` to measured pairs: a rejected pair gets the distance NaN, which no reduction accepts."""

import functools
from typing import Any

import numpy as np

from ...arithmetic import Value, loop, where
from ...contract import PairFilter
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel
from ..jit.language import Memory, Thread, for_each_in_grid
from ..tiles import Tile
from .pair_lists import PairLists


@functools.cache
def _build_tile_kernel(sizing: Sizing) -> Kernel:
    def mask_tile(thread: Thread, tile: Tile, element_count: Value, width: Value, pair_filter: PairFilter) -> None:
        def mask_element(offset: Value) -> None:
            query, index = tile.row_start + offset // width, tile.column_start + offset % width
            distance = tile.distances[offset]
            tile.distances[offset] = where(pair_filter.admits(query, index, distance), distance, np.nan)

        for_each_in_grid(thread, element_count, mask_element)

    return Kernel(mask_tile, sizing.thread_count)


@functools.cache
def _build_list_kernel(sizing: Sizing) -> Kernel:
    def mask_lists(thread: Thread, lists: PairLists, pair_filter: PairFilter, masked: Memory) -> None:
        index, first_slot, slot_stride = lists.locate(thread)

        def mask_entry(slot: Value, _: Any) -> None:
            entry = lists.starts[index] + slot
            distance = lists.distances[entry]
            is_admitted = pair_filter.admits(lists.get_query(index), lists.indices[entry], distance)
            masked[entry] = where(is_admitted, distance, np.nan)

        loop(first_slot, lists.lengths[index].astype(np.int64), slot_stride, mask_entry)

    return Kernel(mask_lists, sizing.thread_count)


def mask_pairs(device: Device, tile: Tile | PairLists, pair_filter: PairFilter) -> Tile | PairLists:
    """Return the masked pairs. A tile is changed in place; lists are not, as a screen may transpose them next."""
    if isinstance(tile, PairLists):
        masked = device.xp.empty_like(tile.distances)
        device.launch(_build_list_kernel(device.sizing), tile.block_count, tile, pair_filter, masked)
        return tile._replace(distances=masked)
    element_count, width = tile.distances.size, tile.distances.shape[1]
    block_count = ceil_div(element_count, device.sizing.thread_count)
    device.launch(_build_tile_kernel(device.sizing), block_count, tile, element_count, width, pair_filter)
    return tile
