"""The hot loop: a thread block accumulates a square tile of pairs, and each thread keeps its totals in registers."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.evaluation import apply_step, finalize_distance, fold_runs, make_initial_totals
from ...arithmetic import Value, loop, where
from ...contract import Variant
from ..device import Sizing
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import Memory, Thread, run_if, run_while, store_if
from ..tiles import StridedOutput, TileOutput, TileRegion
from .panels import PanelReader, Panels
from .single_pairs import measure_pair

Fragment = Sequence[Sequence[Value]]
"""A square of adjacent distances, of `vector_length` rows and columns."""


class TileShape(NamedTuple):
    """The tile sizes of one variant."""

    thread_tile: int
    """The number of rows, and of columns, of a thread's tile."""
    block_tile: int
    """The number of rows, and of columns, of a block's tile."""
    vector_length: int
    """The number of elements in a 16-byte load."""
    depth: int
    """The number of features in a stage."""
    run_length: int | None
    """`Formula.run_length`, or None if the rows end within the first run, so that one set of totals suffices."""
    resident_blocks: int


def choose_tile_shape(variant: Variant, sizing: Sizing, feature_count: int, *, is_small: bool = False) -> TileShape:
    """Return 8 x 8 thread tiles for the cheapest steps, which are otherwise load-bound, or 4 x 4 to save registers.

    `is_small` forces 4 x 4, for an operand with too few rows to fill the larger tile.
    """
    formula, vector_length = variant.formula, 16 // variant.work.itemsize
    thread_tile = 8 if formula.cost == formula.total_count == 1 and variant.work == np.float32 and not is_small else 4
    run_length = formula.run_length if formula.run_length is not None and feature_count > formula.run_length else None
    register_count = (
        thread_tile * thread_tile * formula.total_count * (1 if run_length is None else 2) * variant.work.itemsize // 4
    )
    depth = max(sizing.block_side * vector_length // thread_tile, 8)  # At least one load for each thread.
    if run_length is not None and run_length % depth:
        raise ValueError(f"the run_length of {formula.name} must be a multiple of {depth}, not {run_length}")
    # Two blocks at once leave a thread 128 registers. This many of them can hold totals without a spill.
    max_total_registers = 64 if thread_tile == 8 or (formula.total_count == 1 and not variant.weighted) else 32
    return TileShape(
        thread_tile,
        thread_tile * sizing.block_side,
        vector_length,
        depth,
        run_length,
        2 if register_count <= max_total_registers and formula.cost < 20 else 1,
    )


class RegisterTile:
    """One thread's pairs within a block's tile.

    Its rows, and its columns, come in groups of one vector, `block_side` vectors apart. A warp's loads from shared
    memory then have no bank conflicts, and its stores to a row of the result are coalesced.
    """

    def __init__(
        self,
        thread: Thread,
        shape: TileShape,
        shared: Memory,
        x: PanelReader,
        y: PanelReader,
        row_start: Value,
        column_start: Value,
    ) -> None:
        self.shared = shared
        """Two stages, each `[x or y][feature][row]`."""
        self.thread = thread
        self.shape = shape
        self.x = x
        self.y = y
        self.row_start = row_start
        self.column_start = column_start
        self.block_side = shape.block_tile // shape.thread_tile
        self.row = thread.index // self.block_side * shape.vector_length
        self.column = thread.index % self.block_side * shape.vector_length

    def get_offset(self, index: Value) -> Value:
        """Return the offset of this thread's row or column `index` from its first one."""
        return (
            index // self.shape.vector_length * (self.block_side * self.shape.vector_length)
            + index % self.shape.vector_length
        )

    def _get_stage(self, feature: Value) -> Memory:
        return self.shared + (feature & self.shape.depth) * (2 * self.shape.block_tile)

    def _load_pairs(self, start: Value, f: Value) -> Iterator[tuple[Value, ...]]:
        """Return the two elements of each pair, in row-major order, at feature `start + f` of the current stage."""
        shape, stage = self.shape, self._get_stage(start)

        def load_elements(memory: Memory) -> list[Value]:
            return [
                element
                for i in range(0, shape.thread_tile, shape.vector_length)
                for element in memory.load_vector(self.get_offset(i))
            ]

        rows, columns = stage + self.row, stage + self.column + shape.depth * shape.block_tile
        return itertools.product(
            load_elements(rows + f * shape.block_tile), load_elements(columns + f * shape.block_tile)
        )

    def accumulate(self) -> list[Value]:
        """Return the totals of this thread's pairs.

        The stages are double-buffered: the next is copied while one is accumulated, so each needs only one barrier.
        """
        thread, x, (_, block_tile, vector_length, depth, run_length, _) = self.thread, self.x, self.shape
        formula, constants, offset = x.variant.formula, x.load_constants(), thread.index * vector_length
        sources = [
            row + (offset // block_tile * x.panel_rows + offset % block_tile)
            for row in (x.get_row(self.row_start), self.y.get_row(self.column_start))
        ]
        loads = list(itertools.product(range(2), range(0, depth, thread.thread_count * vector_length // block_tile)))

        def prefetch_stage(start: Value) -> None:
            for operand, f in loads:
                target = self._get_stage(start) + offset + (operand * depth + f) * block_tile
                thread.start_copy(target, sources[operand] + (start + f) * x.panel_rows)

        def accumulate_feature(start: Value, f: Value, totals: list[Value]) -> list[Value]:
            w, total_count = x.load_weight(start + f), formula.total_count
            return [
                total
                for pair, (a, b) in enumerate(self._load_pairs(start, f))
                for total in apply_step(formula, totals[pair * total_count :][:total_count], a, b, w, constants)
            ]

        def accumulate_stage(start: Value, totals: list[Value]) -> list[Value]:
            prefetch_stage(start + depth)
            # A Python int as the bound unrolls the loop. Long steps would overflow the instruction cache.
            stop = depth if formula.cost <= 3 else thread.make_constant(depth)
            totals = loop(0, stop, 1, functools.partial(accumulate_feature, start), totals)
            thread.finish_copies()
            return totals

        def accumulate_range(start: Value, stop: Value, totals: list[Value]) -> list[Value]:
            aligned_stop = stop & -depth
            totals = loop(start, aligned_stop, depth, accumulate_stage, totals)
            return loop(0, stop & (depth - 1), 1, functools.partial(accumulate_feature, aligned_stop), totals)

        prefetch_stage(0)
        thread.finish_copies()
        return fold_runs(
            x.feature_count,
            run_length,
            accumulate_range,
            make_initial_totals(formula, x.zero) * self.shape.thread_tile**2,
        )

    def finalize(self, totals: list[Value], write: Callable[[Fragment, Value, Value], None]) -> Value:
        """Store the distances by `write(fragment, i, j)`, and return a bit mask of those that need the fallback.

        They are stored a fragment at a time, because all distances and all totals would not fit the registers together.
        """
        x, thread_tile, vector_length = self.x, self.shape.thread_tile, self.shape.vector_length
        total_count = x.variant.formula.total_count
        constants = x.load_constants()
        fallback_mask = self.thread.make_constant(0, np.uint64)
        # The NaN addends follow the last feature, so they have been staged like one.
        nan_addends = list(self._load_pairs(x.feature_count, x.feature_count & (self.shape.depth - 1)))
        for row_start, column_start in itertools.product(range(0, thread_tile, vector_length), repeat=2):
            fragment: list[list[Value]] = [[] for _ in range(vector_length)]
            for i, j in itertools.product(range(vector_length), repeat=2):
                pair = (row_start + i) * thread_tile + column_start + j
                nan_addend = nan_addends[pair][0] + nan_addends[pair][1]
                distance, is_in_range = finalize_distance(
                    x.variant, totals[pair * total_count :][:total_count], constants, nan_addend, None
                )
                fragment[i].append(distance)
                fallback_mask = where(is_in_range, fallback_mask, fallback_mask | (1 << pair))
            write(fragment, self.row + self.get_offset(row_start), self.column + self.get_offset(column_start))
        return fallback_mask


def _store_fragment(fragment: Fragment, out: StridedOutput, i: Value, j: Value, height: Value, width: Value) -> None:
    """Store a fragment at element (i, j), clipped to `height` x `width`."""
    origin, size = out.array + (out.start + i * out.stride + j), len(fragment)

    def store_vectors() -> None:
        for a, row in enumerate(fragment):
            origin.store_vector(a * out.stride, row)

    def store_elements() -> None:
        for a, b in itertools.product(range(size), repeat=2):
            store_if((height - i > a) & (width - j > b), origin + a * out.stride, b, fragment[a][b])

    if origin.dtype.itemsize * size != 16:
        store_elements()
        return
    can_vectorize = (i + size <= height) & (j + size <= width) & (out.stride % size == 0) & origin.is_aligned()
    run_if(can_vectorize, store_vectors)
    run_if(~can_vectorize, store_elements)


@functools.cache
def build_register_tile_kernel(variant: Variant, sizing: Sizing, shape: TileShape) -> Kernel:
    """Return the kernel that computes a region, a tile to a block. Tiles below the diagonal may be mirrored."""

    def compute_register_tiles(
        thread: Thread, x_panels: Panels, y_panels: Panels, region: TileRegion, output: TileOutput
    ) -> None:
        x, y = (PanelReader(thread, panels, variant, sizing) for panels in (x_panels, y_panels))
        shared = thread.allocate_shared(4 * shape.depth * shape.block_tile, variant.work)
        # These stay in registers throughout, so they are computed in 32 bits, which hold any block's row count.
        tile_columns = ((region.width + shape.block_tile - 1) // shape.block_tile).astype(np.uint32)
        block_index = thread.block_index.astype(np.uint32)
        row_start, column_start = (
            (tile_index * shape.block_tile).astype(np.int64)
            for tile_index in (block_index // tile_columns, block_index % tile_columns)
        )

        def compute_tile() -> None:
            tile = RegisterTile(
                thread, shape, shared, x, y, region.row_start + row_start, region.column_start + column_start
            )
            should_mirror = (output.is_mirrored != 0) & ((output.is_triangular == 0) | (row_start != column_start))

            def store_fragments(fragment: Fragment, row: Value, column: Value) -> None:
                i, j, transposed = row_start + row, column_start + column, list(zip(*fragment, strict=True))
                _store_fragment(fragment, output.out, i, j, region.height, region.width)
                run_if(
                    should_mirror, lambda: _store_fragment(transposed, output.mirror, j, i, region.width, region.height)
                )

            fallback_mask = tile.finalize(tile.accumulate(), store_fragments)
            i, j = row_start + tile.row, column_start + tile.column

            def recompute_pair(row: Value, column: Value) -> None:
                distance = measure_pair(x, y, region.row_start + row, region.column_start + column)
                output._replace(is_mirrored=should_mirror).store(row, column, distance)

            def recompute_next_pair(mask: Value, pair: Value) -> tuple[Any, Any]:
                mask, pair = run_while(
                    lambda mask, _: mask & 1 == 0, lambda mask, pair: (mask >> 1, pair + 1), mask, pair
                )
                row = i + tile.get_offset(pair // shape.thread_tile)
                column = j + tile.get_offset(pair % shape.thread_tile)
                run_if((row < region.height) & (column < region.width), lambda: recompute_pair(row, column))
                return mask >> 1, pair + 1

            if variant.formula.scaled_fallback is not None:  # Only now, when the totals' registers are free again.
                run_while(lambda mask, _: mask != 0, recompute_next_pair, fallback_mask, thread.make_constant(0))

        run_if(output.should_compute(row_start, column_start), compute_tile)

    return Kernel(
        compute_register_tiles, sizing.thread_count, (*describe_variant(variant), shape), shape.resident_blocks
    )
