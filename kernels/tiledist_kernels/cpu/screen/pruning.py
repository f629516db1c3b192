"""The filter of pruned blocks: boxes, then the products of heads, and only then the screen of whole rows."""

import functools
import operator
from typing import Any

import numpy as np

from ...algorithms import projection_bound, screen_bound
from ...arithmetic import Traced, Value, if_else, loop, maximum, minimum, where
from ...contract import BOX_AXIS_COUNT, BOX_ROW_COUNT, Variant
from ..blocks import TILE_COLUMNS, TILE_ROWS
from ..dense.panels import get_cache_key
from ..jit.compiling import callback, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, make_lane_indices
from .byte_products import PRODUCT
from .filtering import TileFilter, multiply_codes
from .quantization import BOXES, HEADS, PANEL_WIDTH, SCALE, EncodedBlock

SCRATCH_WORDS = (3 * TILE_ROWS + TILE_COLUMNS + 2 * SHAPE.accumulator_count) // 2
"""What a pruned block adds to the start of `Workspace.scratch`."""


def _reduce_vector(operation: Any, vector: Traced) -> Traced:
    while (half := vector.ir.type.count // 2) > 1:
        vector = operation(vector.shuffle(list(range(half))), vector.shuffle(list(range(half, 2 * half))))
    pair = operation(vector, vector.shuffle([1, 0]))
    return pair.wrap(pair.builder.extract_element(pair.ir, pair.constant(0, np.int32).ir))


def _find_maximum(load: Any, start: Traced, stop: Traced, dtype: Any) -> Traced:
    """Return the maximum of the vectors `load(row)` over a range of rows, ignoring NaN."""

    def add_panel(row: Traced, state: list[Value]) -> list[Value]:
        is_row = make_lane_indices(row, PANEL_WIDTH) < (stop - row).astype(np.int32)
        return [maximum(where(is_row, load(row), -np.inf), state[0])]

    (maxima,) = loop(start, stop, PANEL_WIDTH, add_panel, [start.constant(-np.inf, dtype, PANEL_WIDTH)])
    return _reduce_vector(maximum, maxima)


class _PrunedTileFilter(TileFilter):
    """Traced code that filters one tile. Its rows are one box of x."""

    scratch_offset = SCRATCH_WORDS

    def __init__(
        self, variant: Variant, is_mutual: bool, head_length: int, x: Traced, y: Traced, *bounds: Traced
    ) -> None:
        super().__init__(variant, is_mutual, x, y, *bounds)
        assert variant.formula.geometry is not None and TILE_ROWS == BOX_ROW_COUNT
        self.head_length = head_length
        self.is_product = variant.formula.geometry.is_product
        self.x_heads, self.y_heads = (
            EncodedBlock(Pointer(block.header[HEADS], np.int64), head_length) for block in (self.x, self.y)
        )
        self.x_head_limits = self.workspace.scratch.view(np.float32)
        self.x_thresholds = self.x_head_limits + TILE_ROWS
        self.y_head_limits = self.x_thresholds + TILE_ROWS
        self.passing_rows = (self.y_head_limits + TILE_COLUMNS).view(np.int32)
        self.near_boxes = self._find_near_boxes()

    def _find_near_boxes(self) -> Traced:
        """Return a bit mask of the tile's boxes of y that may have a row within the limit of a row of x."""
        workspace, scale = self.workspace, self.x.header.view(np.float64)[SCALE]
        if self.is_product:
            return self.row_start * 0 - 1

        def find_max_limit(limits: Pointer, start: Traced, stop: Traced) -> Traced:
            return _find_maximum(lambda row: (limits + row).load(PANEL_WIDTH), start, stop, limits.dtype)

        def load_box(block: EncodedBlock, row: Traced) -> list[Traced]:
            box = (
                Pointer(block.header[BOXES], np.float32) + (row >> BOX_ROW_COUNT.bit_length() - 1) * 2 * BOX_AXIS_COUNT
            )
            return [box.load(BOX_AXIS_COUNT), (box + BOX_AXIS_COUNT).load(BOX_AXIS_COUNT)]

        x_limit, (x_low, x_high) = (
            find_max_limit(workspace.x_limits, self.row_start, self.row_stop),
            load_box(self.x, self.row_start),
        )

        def test_box(j: Traced, mask: list[Value]) -> list[Value]:
            limit, (y_low, y_high) = x_limit, load_box(self.y, j)
            if self.is_mutual:
                limit = maximum(
                    find_max_limit(workspace.y_limits, j, minimum(j + BOX_ROW_COUNT, self.column_stop)), limit
                )
            gaps = maximum(maximum(x_low - y_high, y_low - x_high), 0)
            score_limit = screen_bound.compute_score_limit(self.variant, limit, scale)
            is_near = projection_bound.is_box_within(_reduce_vector(operator.add, gaps * gaps), score_limit)
            return [mask[0] | is_near.astype(np.int64) << self._get_box_index(j)]

        return loop(self.column_start, self.column_stop, BOX_ROW_COUNT, test_box, [self.row_start * 0])[0]

    def _get_box_index(self, j: Traced) -> Traced:
        return (j - self.column_start) >> BOX_ROW_COUNT.bit_length() - 1

    def filter_candidates(self) -> Traced:
        return if_else(self.near_boxes != 0, super().filter_candidates, lambda: self.row_start * 0)

    def convert_limits(self) -> None:
        super().convert_limits()
        x_side, y_side = (
            (self.x_heads, self.row_start, self.row_stop),
            (self.y_heads, self.column_start, self.column_stop),
        )
        self._compute_head_limits(x_side, y_side, self.x_scores, self.x_head_limits)
        if self.is_mutual:
            self._compute_head_limits(y_side, x_side, self.y_scores, self.y_head_limits)

    def _compute_head_limits(
        self, side: tuple[Any, ...], other_side: tuple[Any, ...], scores: Pointer, out: Pointer
    ) -> None:
        (heads, start, stop), (others, *other_range) = side, other_side

        def find_max_bound(field: str) -> Traced:
            maximum_bound = _find_maximum(
                lambda row: getattr(others.load_bounds(row, PANEL_WIDTH), field), other_range[0], other_range[1], "f4"
            )
            return maximum(maximum_bound, 0)

        max_error, max_length = find_max_bound("error"), find_max_bound("length") if self.is_product else 0

        def convert_panel(row: Traced, _: Any) -> None:
            bounds, limits = heads.load_bounds(row, PANEL_WIDTH), (scores + (row - start)).load(PANEL_WIDTH)
            out[row - start] = projection_bound.compute_head_limit(
                limits, bounds, max_error, max_length, self.is_product
            )

        loop(start, stop, PANEL_WIDTH, convert_panel)

    def _test_head_strip(self, j: Traced, i: Traced, passing_count: list[Traced]) -> list[Traced]:
        """Test the heads of a strip of queries against a panel, and append the queries that pass with some row."""
        heads, height, first_row = self.x_heads, SHAPE.accumulator_count, i - self.row_start
        query, y = heads.get_query_codes(i), self.y_heads.load_bounds(j, PANEL_WIDTH)
        products = multiply_codes(
            [query + row for row in range(height)], self.y_heads.get_base_codes(j), self.head_length // 4
        )
        y_half_square, passes = projection_bound.get_half_square(y, self.is_product), []
        for row, product in enumerate(products):
            x, limit = heads.load_bounds(i, lane_offset=row), (self.x_head_limits + first_row)[row]
            if self.is_mutual:
                limit = maximum((self.y_head_limits + (j - self.column_start)).load(PANEL_WIDTH), limit)
            threshold = projection_bound.get_half_square(x, self.is_product) - limit
            passes.append(projection_bound.passes_head_test(product, x.step, y.step, y_half_square, threshold))

        def append_passing() -> Traced:
            (position,) = passing_count
            for row, is_passing in enumerate(passes):
                self.passing_rows[position] = (i + row).astype(np.int32)
                position = position + (is_passing.to_bitmask() != 0).astype(np.int64)
            return position

        return [
            if_else(functools.reduce(operator.or_, passes).to_bitmask() != 0, append_passing, lambda: passing_count[0])
        ]

    def screen_panel(self, j: Traced) -> Traced:
        height = SHAPE.accumulator_count

        def screen_passing_rows(start: Traced, pending_count: list[Traced]) -> list[Traced]:
            # A short last strip repeats its last row, whose extra masks are cleared.
            rows = [
                self.passing_rows[minimum(start + row, passing_count - 1)].astype(np.int64) for row in range(height)
            ]
            return self.screen_rows(rows, j, pending_count, passing_count - start)

        # The rows that pad a block's last panel are undefined, so a strip may run past `row_stop`.
        row_stop = where((self.near_boxes >> self._get_box_index(j)) & 1 != 0, self.row_stop, self.row_start)
        (passing_count,) = loop(self.row_start, row_stop, height, functools.partial(self._test_head_strip, j), [j * 0])
        return loop(0, passing_count, height, screen_passing_rows, [j * 0])[0]


@functools.cache
def build_pruned_filter_kernel(variant: Variant, is_mutual: bool, head_length: int) -> Any:
    """Build `filter_candidates` for pruned blocks. `is_mutual` is as for `filtering.build_filter_kernel`."""

    @traced(np.int64)
    def emit_body(*arguments: Traced) -> Traced:
        return _PrunedTileFilter(variant, is_mutual, head_length, *arguments).filter_candidates()

    @callback(variant.formula.geometry, *get_cache_key(variant)[2:], is_mutual, head_length, PRODUCT.name)
    def filter_pruned_candidates(
        x: int, y: int, row_start: int, row_stop: int, column_start: int, column_stop: int, workspace: int
    ) -> int:
        return emit_body(x, y, row_start, row_stop, column_start, column_stop, workspace)

    return filter_pruned_candidates
