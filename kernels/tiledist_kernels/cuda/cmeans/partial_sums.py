"""Adding the partial sums of thread blocks, in float64 and in an order that the shapes fix."""

import functools
from typing import Any

import numpy as np

from ...arithmetic import Value, loop, minimum
from ...contract import Array
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel
from ..jit.language import Memory, Thread, run_if

_UNROLL_COUNT = 4


def _count_block_columns(sizing: Sizing) -> int:
    """Return how many adjacent columns a block sums: on a GPU, one 32-byte sector of float32."""
    return max(sizing.block_side // 2, 2)


@functools.cache
def _build_kernel(sizing: Sizing) -> Kernel:
    width = _count_block_columns(sizing)
    height = 2 * sizing.thread_count // width

    def sum_columns(
        thread: Thread, partials: Memory, shape: tuple[Value, Value], out: Memory, run_length: Value, pitch: Value
    ) -> None:
        (row_count, column_count), totals = shape, thread.allocate_shared(thread.thread_count, np.float64)
        column = thread.block_index * width + thread.index % width
        values = partials + minimum(column, column_count - 1)

        def add_rows(count: int, first: Value, state: list[Value]) -> list[Value]:
            rows = [values[(first + offset * height) * column_count].astype(np.float64) for offset in range(count)]
            return [sum(rows, state[0])]

        def store() -> None:
            total = sum((totals[thread.index + row * width] for row in range(1, height)), totals[thread.index])
            out[column // run_length * pitch + column % run_length] = total

        first, unrolled_end = thread.index // width, row_count & -(_UNROLL_COUNT * height)
        state = [thread.make_constant(0, np.float64)]
        state = loop(first, unrolled_end, _UNROLL_COUNT * height, functools.partial(add_rows, _UNROLL_COUNT), state)
        (totals[thread.index],) = loop(unrolled_end + first, row_count, height, functools.partial(add_rows, 1), state)
        thread.sync_threads()
        run_if((thread.index < width) & (column < column_count), store)

    return Kernel(sum_columns, width * height, (sizing.block_side,))


def sum_columns(device: Device, partials: Array, out: Any, run_length: int = 1, pitch: int = 1) -> None:
    """Write the column sums of `partials` to the flat array `out`, in runs of `run_length` that start `pitch` apart."""
    block_count = ceil_div(partials.shape[1], _count_block_columns(device.sizing))
    device.launch(_build_kernel(device.sizing), block_count, partials, partials.shape, out, run_length, pitch)
