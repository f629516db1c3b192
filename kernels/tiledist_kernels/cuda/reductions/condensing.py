"""The reduction that keeps the pairs above the diagonal."""

import functools

from ...arithmetic import Value, maximum, minimum
from ...contract import Array, get_condensed_offset
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel
from ..jit.language import Memory, Thread, for_each_in_block
from ..tiles import Tile

_ELEMENTS_PER_THREAD = 8


@functools.cache
def _build_condense_kernel(sizing: Sizing) -> Kernel:
    segment_length = _ELEMENTS_PER_THREAD * sizing.thread_count

    def condense_rows(thread: Thread, tile: Tile, width: Value, row_count: Value, out: Memory) -> None:
        segment_count = (width + segment_length - 1) // segment_length
        row, column_start = thread.block_index // segment_count, thread.block_index % segment_count * segment_length
        i = tile.row_start + row
        start = maximum(column_start, i + 1 - tile.column_start)
        source = tile.distances + (row * width + start)
        target = out + get_condensed_offset(i, tile.column_start + start, row_count)
        for_each_in_block(
            thread, minimum(column_start + segment_length, width) - start, lambda j: target.__setitem__(j, source[j])
        )

    return Kernel(condense_rows, sizing.thread_count)


def condense_tile(device: Device, tile: Tile, row_count: int, out: Array) -> None:
    """Copy a tile's pairs with i < j into the condensed matrix of `row_count` rows."""
    height, width = tile.distances.shape
    block_count = height * ceil_div(width, _ELEMENTS_PER_THREAD * device.sizing.thread_count)
    device.launch(_build_condense_kernel(device.sizing), block_count, tile, width, row_count, out)
