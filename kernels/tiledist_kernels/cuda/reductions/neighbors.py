"""The reduction that keeps each query's k nearest. Its lists are sorted at all times."""

import math

import numpy as np

from ...contract import INVALID_INDEX, Array, NeighborLists
from ..device import Device, ceil_div
from ..tiles import Tile
from .pair_lists import PairLists
from .selection import Candidates, build_list_top_k_kernel, build_top_k_kernel, get_batch_size
from .sorting import argsort_by_keys

_NO_SELF_INDEX = -(1 << 62)
_MAX_SINGLE_WARP_K = 64
"""Up to this k, a round's new entries fit one batch of a single warp."""
_SORTING_COPIES = 16
"""Sorting takes about this many times the memory of the distances that it sorts."""


def merge_candidate_rows(device: Device, distances: Array, indices: Array, best: NeighborLists) -> None:
    """Merge a row of unordered candidates into each neighbor list. NaN or `INVALID_INDEX` marks an empty slot.

    No candidate may already be in its list.
    """
    xp, (query_count, k) = device.xp, best.distances.shape
    if k <= device.sizing.max_merge_k:
        candidates = Candidates(distances, indices, distances.shape[1], _NO_SELF_INDEX)
        device.launch(build_top_k_kernel(device.sizing, True), query_count, candidates, 1, candidates.width, best, k)
        return
    is_empty = xp.isnan(distances) | (indices == INVALID_INDEX)
    distances = xp.concatenate([best.distances, xp.where(is_empty, distances.dtype.type(np.inf), distances)], axis=1)
    indices = xp.concatenate([best.indices, xp.where(is_empty, np.int64(INVALID_INDEX), indices)], axis=1)
    order = argsort_by_keys(xp, distances, indices)[:, :k]
    best.distances[...], best.indices[...] = (xp.take_along_axis(array, order, 1) for array in (distances, indices))


def merge_tile(device: Device, tile: Tile, exclude_self: bool, best: NeighborLists) -> None:
    """Merge each row of a tile into its query's neighbor list. `exclude_self` skips the query's own index."""
    xp, sizing, (height, width), k = device.xp, device.sizing, tile.distances.shape, best.distances.shape[1]
    lists = NeighborLists(*(array[tile.row_start : tile.row_start + height] for array in best))
    if k > sizing.max_merge_k:
        _merge_by_sorting(device, tile, exclude_self, lists)
        return
    candidates = Candidates(
        tile.distances, tile.column_start, width, tile.row_start if exclude_self else _NO_SELF_INDEX
    )
    # Few queries would leave the GPU idle, so each one's candidates are split into ranges with partial lists. One block
    # then merges those, and the square root balances the two passes.
    split_count = min(sizing.saturation_block_count // height, math.isqrt(width // k), width // get_batch_size(sizing))
    if split_count < 2:
        device.launch(build_top_k_kernel(sizing, False), height, candidates, 1, width, lists, k)
        return
    partial_lists = NeighborLists(
        xp.empty((height, split_count * k), tile.distances.dtype),
        xp.full((height, split_count * k), INVALID_INDEX, np.int64),
    )
    partial_lists.distances[...] = lists.distances[:, k - 1 :]
    device.launch(
        build_top_k_kernel(sizing, False),
        height * split_count,
        candidates,
        split_count,
        ceil_div(width, split_count),
        partial_lists,
        k,
    )
    merge_candidate_rows(device, *partial_lists, lists)


def merge_pair_lists(device: Device, lists: PairLists, best: NeighborLists) -> None:
    """Merge each pair into its query's neighbor list."""
    k, list_count = best.distances.shape[1], len(lists.rows)
    is_single_warp = k <= _MAX_SINGLE_WARP_K and list_count >= device.sizing.saturation_block_count
    device.launch(build_list_top_k_kernel(device.sizing, is_single_warp), list_count, lists, best, k)


def _merge_by_sorting(device: Device, tile: Tile, exclude_self: bool, lists: NeighborLists) -> None:
    xp, (height, width), k = device.xp, tile.distances.shape, lists.distances.shape[1]
    capacity = device.sizing.tile_bytes // (_SORTING_COPIES * tile.distances.dtype.itemsize)
    batch_width = min(width, max(capacity, k))
    batch_height, self_index = max(capacity // (batch_width + k), 1), tile.row_start if exclude_self else _NO_SELF_INDEX
    for row_start in range(0, height, batch_height):
        for column_start in range(0, width, batch_width):
            distances = tile.distances[row_start : row_start + batch_height, column_start : column_start + batch_width]
            queries = xp.arange(len(distances), dtype=np.int64)[:, None] + (self_index + row_start)
            columns = xp.arange(distances.shape[1], dtype=np.int64) + (tile.column_start + column_start)
            indices = xp.where(columns == queries, np.int64(INVALID_INDEX), columns)
            merge_candidate_rows(
                device,
                distances,
                indices,
                NeighborLists(*(array[row_start : row_start + batch_height] for array in lists)),
            )
