"""The screen kernel for sm_80 and later: a warp multiplies two slabs by `mma.sync`, while `cp.async` prefetches.

No product depends on the order of a row's bytes. So a lane's fragments are simply two 16-byte vectors of each row,
chosen so that a warp's loads from the swizzled stage have no bank conflict.
"""

import functools
import itertools

import numpy as np

from ...arithmetic import Value, loop, where
from ..device import Sizing
from ..jit.kernel import Kernel
from ..jit.language import WARP_SIZE, Memory, Thread, run_if
from ..tensor_cores import CHUNK_WORDS, WARP_ROWS, swizzle_word
from .filtering import ScreenArguments, TileFilter

_SLAB_COUNT = 2


@functools.cache
def build_mma_kernel(sizing: Sizing, is_binary: bool, is_symmetric: bool) -> Kernel:
    """Return the kernel, which takes `ScreenArguments`."""
    warp_count, stage_words = sizing.query_block_rows // (_SLAB_COUNT * WARP_ROWS), sizing.group_rows * CHUNK_WORDS
    slab_length = sizing.group_rows // 2

    def screen_mma(thread: Thread, arguments: ScreenArguments) -> None:
        tile = TileFilter(thread, arguments, sizing, warp_count, is_symmetric)
        stages, chunk_count = thread.allocate_shared(2 * stage_words, np.int32), tile.chunk_count
        first_rows = [(tile.warp * _SLAB_COUNT + slab) * WARP_ROWS for slab in range(_SLAB_COUNT)]

        zero, opaque_zero = thread.make_constant(0, np.int32), chunk_count >> 30

        def get_stage(group: Value, chunk: Value) -> Memory:
            return stages + ((group * chunk_count + chunk) & 1) * stage_words

        def prefetch_stage(group: Value, chunk: Value) -> None:
            target = get_stage(group, chunk) + tile.index * 4
            source = tile.get_group_codes(chunk, group) + tile.index * 4

            def copy() -> None:
                for offset in range(0, stage_words, thread.thread_count * 4):
                    thread.start_copy(target + offset, source + offset)

            run_if(group < tile.end_group, copy)

        def locate_fragment(rows: Memory, vector: Value) -> Memory:
            """Return this lane's vector of the first 8 rows."""
            row = tile.lane >> 2
            return rows + (row * CHUNK_WORDS + swizzle_word(row, (tile.lane & 3) * 8 + vector * 4))

        def load_queries(chunk: Value, vector: Value, slab: int) -> list[list[Value]]:
            """Return the operands of two instructions. No other warp needs them, so they bypass shared memory."""
            rows = locate_fragment(tile.get_query_codes(chunk) + first_rows[0] * CHUNK_WORDS, vector)
            upper, lower = (rows.load_vector((slab * WARP_ROWS + 8 * half) * CHUNK_WORDS) for half in range(2))
            # An operand needs adjacent registers. Unless the words pass through an operation, ptxas copies them there
            # before every instruction.
            words = [word ^ opaque_zero for pair in zip(upper, lower, strict=True) for word in pair]
            return [words[:4], words[4:]]

        def multiply(group: Value, chunk: Value, products: list[Value]) -> list[Value]:
            def multiply_vector(vector: Value, products: list[Value]) -> list[Value]:
                products, queries = list(products), [load_queries(chunk, vector, slab) for slab in range(_SLAB_COUNT)]
                for column in range(0, sizing.group_rows, 8):
                    rows = locate_fragment(get_stage(group, chunk), vector).load_vector(column * CHUNK_WORDS)
                    for step, slab in itertools.product(range(2), range(_SLAB_COUNT)):
                        start = slab * slab_length + column // 2
                        operands = queries[slab][step], rows[2 * step : 2 * step + 2], products[start : start + 4]
                        products[start : start + 4] = thread.tensor_cores.multiply_warp(*operands, is_binary)
                return products

            thread.finish_copies()
            is_last = chunk + 1 == chunk_count
            prefetch_stage(where(is_last, group + 1, group), where(is_last, 0, chunk + 1))
            return loop(0, opaque_zero ^ 2, 1, multiply_vector, products)  # Unrolled, it would spill.

        def screen_group(group: Value, thresholds: list[list[Value]]) -> None:
            products = loop(0, chunk_count, 1, functools.partial(multiply, group), [zero] * (_SLAB_COUNT * slab_length))
            for slab, first_row in enumerate(first_rows):
                if slab * WARP_ROWS % sizing.group_rows == 0:
                    tile.prepare_columns(group, first_row)
                slab_products = products[slab * slab_length :][:slab_length]
                tile.filter_slab(slab_products, first_row, group, thresholds[slab])

        prefetch_stage(tile.first_group, zero)
        tile.visit_groups(first_rows, screen_group)

    cache_key = sizing.query_block_rows, sizing.group_rows, is_binary, is_symmetric
    return Kernel(screen_mma, warp_count * WARP_SIZE, cache_key, is_whole_program=True)
