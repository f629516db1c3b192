"""The kernels for all distances of a tile of sets (see `blocks`), and for paired distances."""

import functools
from typing import Any

import numpy as np

from ...arithmetic import Traced, loop, maximum, minimum
from ...contract import ContingencyCounts, Variant
from ..dense.panels import get_cache_key
from ..jit.compiling import callback, traced
from ..jit.memory import Pointer
from .intersections import PanelIntersections, SetBlockView, SlicedPanelIntersections
from .slices import PANEL_ROWS
from .words import LANES, count_intersections


@functools.cache
def build_tile_kernel(variant: Variant, list_dtype: np.dtype[Any] | None) -> Any:
    """Return the tile callback, for rows in their original order. It uses bit slices unless `list_dtype` is None."""

    @traced()
    def fill_tile(
        x: Traced,
        y: Traced,
        row_start: Traced,
        row_stop: Traced,
        column_start: Traced,
        column_stop: Traced,
        *target: Traced,
    ) -> None:
        out, stride = Pointer(target[0], variant.stored), target[1]

        def fill_panel(panel_start: Traced, _: Any) -> None:
            intersections = (
                PanelIntersections(variant, x, y, panel_start)
                if list_dtype is None
                else SlicedPanelIntersections(variant, x, y, panel_start, list_dtype)
            )
            start, stop = maximum(panel_start, column_start), minimum(panel_start + PANEL_ROWS, column_stop)

            def fill_row(i: Traced, _: Any) -> None:
                out_row = out + ((i - row_start) * stride - column_start)
                intersections.select_row(i)
                loop(
                    start,
                    stop,
                    LANES,
                    lambda j, _: (out_row + j).store(intersections.compute_distances(j, LANES), stop - j),
                )

            loop(row_start, row_stop, 1, fill_row)

        loop(column_start & -PANEL_ROWS, column_stop, PANEL_ROWS, fill_panel)

    @callback(*get_cache_key(variant), str(list_dtype))
    def compute_tile(
        x: int, y: int, row_start: int, row_stop: int, column_start: int, column_stop: int, out: int, stride: int
    ) -> int:
        fill_tile(x, y, row_start, row_stop, column_start, column_stop, out, stride)
        return 0

    return compute_tile


@functools.cache
def build_paired_kernel(variant: Variant) -> Any:
    """Return the callback for paired distances, on the addresses `(x, y, out)`. The headers need no `COUNTS`."""

    @traced()
    def compute_from_addresses(x_address: Traced, y_address: Traced, out: Traced) -> None:
        x, y = SetBlockView(x_address), SetBlockView(y_address)

        def compute_vector(i: Traced, _: Any) -> None:
            x_rows, y_rows = x.get_row_group(i), y.get_row_group(i)
            both, x_count, y_count = (
                count_intersections(a, b, x.word_count)
                for a, b in ((x_rows, y_rows), (x_rows, x_rows), (y_rows, y_rows))
            )
            status = (x.status + i).load(LANES) | (y.status + i).load(LANES)
            distances = x.compute_distances(
                variant, ContingencyCounts.from_counts(both, x_count, y_count, x.bit_count, np.float64), status
            )
            (Pointer(out, variant.stored) + i).store(distances, x.row_count - i)

        loop(0, x.row_count, LANES, compute_vector)

    @callback(*get_cache_key(variant))
    def compute_paired(x: int, y: int, out: int) -> int:
        compute_from_addresses(x, y, out)
        return 0

    return compute_paired
