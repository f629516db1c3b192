"""One pair to a thread: for paired rows, very thin regions, long formulas, and the scaled fallback."""

import functools

from ...algorithms.evaluation import ElementReader, apply_step, finalize_distance, fold_runs, make_initial_totals
from ...arithmetic import Value, loop, where
from ...contract import Variant
from ..device import Sizing
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import Memory, Thread, for_each_in_grid, run_if
from ..tiles import TileOutput, TileRegion
from .panels import PanelReader, Panels


def measure_pair(x: PanelReader, y: PanelReader, i: Value, j: Value) -> Value:
    """Return the distance from row i of x to row j of y, bitwise as in a tile, including the scaled fallback."""
    formula, constants, x_row, y_row = x.variant.formula, x.load_constants(), x.get_row(i), y.get_row(j)

    def load_feature(f: Value) -> tuple[Value, Value, Value]:
        return x.load_element(x_row, f), y.load_element(y_row, f), x.load_weight(f)

    def are_rows_identical() -> Value:
        def compare_feature(f: Value, state: list[Value]) -> list[Value]:
            return [state[0] & (x.load_element(x_row, f) == y.load_element(y_row, f))]

        return loop(0, x.feature_count, 1, compare_feature, [x.zero == 0])[0]

    def accumulate_batch(start: Value, totals: list[Value]) -> list[Value]:
        for f, (a, b) in enumerate(zip(x.load_batch(x_row, start), y.load_batch(y_row, start), strict=True)):
            totals = apply_step(formula, totals, a, b, x.load_weight(start + f), constants)
        return totals

    def accumulate_range(start: Value, stop: Value, totals: list[Value]) -> list[Value]:
        if x.batch_size > 1:
            start, totals = (
                stop & -x.batch_size,
                loop(start, stop & -x.batch_size, x.batch_size, accumulate_batch, totals),
            )
        return loop(
            start, stop, 1, lambda f, current: apply_step(formula, current, *load_feature(f), constants), totals
        )

    if formula.row_distance is None:
        totals = fold_runs(x.feature_count, formula.run_length, accumulate_range, make_initial_totals(formula, x.zero))
    else:
        features = range(formula.row_length)
        totals = [
            formula.row_distance(
                [x.load_element(x_row, f) for f in features], [y.load_element(y_row, f) for f in features], constants
            )
        ]
    pair = ElementReader(x.feature_count, load_feature, x.zero)
    return finalize_distance(
        x.variant, totals, constants, x.load_nan_addend(x_row) + y.load_nan_addend(y_row), pair, are_rows_identical
    )[0]


@functools.cache
def build_paired_kernel(variant: Variant, sizing: Sizing) -> Kernel:
    """Return the kernel for the distance between row i of x and row i of y."""

    def compute_paired_rows(thread: Thread, x_panels: Panels, y_panels: Panels, out: Memory) -> None:
        x, y = (PanelReader(thread, panels, variant, sizing) for panels in (x_panels, y_panels))
        for_each_in_grid(thread, x.row_count, lambda i: out.__setitem__(i, measure_pair(x, y, i, i)))

    return Kernel(compute_paired_rows, sizing.thread_count, (*describe_variant(variant), sizing.block_side))


def are_threads_along_columns(region: TileRegion, sizing: Sizing) -> Value:
    """Return whether a block's threads take adjacent columns, which coalesces their stores, or else adjacent rows."""
    return (region.height <= region.width) | (region.width >= sizing.thread_count)


@functools.cache
def build_thin_tile_kernel(variant: Variant, sizing: Sizing) -> Kernel:
    """Return the kernel for a region with so few rows or columns that a register tile would be mostly padding.

    It also serves the formulas that have no register-tiled kernel.
    """

    def compute_thin_tile(
        thread: Thread, x_panels: Panels, y_panels: Panels, region: TileRegion, output: TileOutput
    ) -> None:
        x, y = (PanelReader(thread, panels, variant, sizing) for panels in (x_panels, y_panels))
        # Blocks that read the same range of rows run together, and share it in cache.
        is_wide = are_threads_along_columns(region, sizing)
        short_side = where(is_wide, region.height, region.width)
        short_index = thread.block_index % short_side
        long_index = thread.block_index // short_side * thread.thread_count + thread.index
        i, j = where(is_wide, short_index, long_index), where(is_wide, long_index, short_index)
        is_inside = (i < region.height) & (j < region.width)
        run_if(is_inside, lambda: output.store(i, j, measure_pair(x, y, region.row_start + i, region.column_start + j)))

    return Kernel(compute_thin_tile, sizing.thread_count, (*describe_variant(variant), sizing.block_side))
