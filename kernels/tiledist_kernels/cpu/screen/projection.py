"""Traced code that computes the heads of a panel of rows. See `algorithms.projection_bound`."""

import functools
from typing import Any

import numpy as np

from ...algorithms import projection_bound, screen_bound
from ...algorithms.evaluation import fold_features
from ...arithmetic import Traced, Value, fma, loop, minimum
from ...contract import Variant
from ..dense.packing import PACK_FUNCTION
from ..dense.panels import PanelBlock
from ..jit.compiling import callback, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, call_address

AXES, HEAD_LENGTH, PARAMETERS, OUTPUT, PROJECTION_WORDS = range(5)
"""The words that describe a projection to a kernel: the address of its axes, their number, its error and tail offset as
two float32s, and the address of a float32 panel for the heads.
"""


def transform_panel(block: PanelBlock, center_and_factor: Pointer) -> Pointer:
    """Replace the first panel of `block` by its coordinates z, in float32, and return their address."""
    z = block.values.view(np.float32)  # In place: a coordinate is no wider than its element.

    def transform_feature(f: Traced, _: Any) -> None:
        z[f * block.width] = screen_bound.transform_coordinate(
            block.load_feature(block.values, f), center_and_factor[f], center_and_factor[block.feature_count + f]
        )

    loop(0, block.feature_count, 1, transform_feature)
    return z


def _sum_squares(values: Pointer, count: Traced, width: int) -> Traced:
    def add_square(index: Traced, totals: list[Value]) -> list[Value]:
        value = (values + index * width).load(width)
        return [fma(value, value, totals[0])]

    return fold_features(count, projection_bound.SUM_RUN_LENGTH, add_square, [count.constant(0, "f4", width)])[0]


def project_panel(projection: Pointer, z: Pointer, feature_count: Traced, width: int) -> tuple[Pointer, Traced]:
    """Write the heads of the panel `z`. Return their address, and a bound on each one's error."""
    axes, heads = Pointer(projection[AXES], np.float32), Pointer(projection[OUTPUT], np.float32)
    head_length, parameters = projection[HEAD_LENGTH], (projection + PARAMETERS).view(np.float32)
    group_size = SHAPE.accumulator_count

    def project_group(axis: Traced, _: Any) -> None:
        def add_feature(f: Traced, totals: list[Value]) -> list[Value]:
            coordinates, factors = (z + f * width).load(width), axes + (f * head_length + axis)
            return [fma(coordinates, factors[i].broadcast(width), total) for i, total in enumerate(totals)]

        zeros = [axis.constant(0, "f4", width)] * group_size
        for i, total in enumerate(fold_features(feature_count, projection_bound.SUM_RUN_LENGTH, add_feature, zeros)):
            heads[(axis + i) * width] = total

    loop(0, head_length, group_size, project_group)
    squares = _sum_squares(z, feature_count, width), _sum_squares(heads, head_length - 1, width)
    tail, error = projection_bound.compute_tail(*squares, parameters[0].broadcast(width))
    heads[(head_length - 1) * width] = tail - parameters[1]
    return heads, error


@functools.cache
def build_project_kernel(variant: Variant) -> Any:
    """Build `project(window, center_and_factor, projection, row_count, out)`, which returns 0 if all rows are valid.

    `out` gets a panel for each group of rows: their heads, then their errors. An undefined row's error is NaN.
    """
    width = SHAPE.get_panel_width(variant.work)

    @traced(np.int64)
    def emit_body(window_address: Traced, quantizer: Traced, description: Traced, size: Traced, out: Traced) -> Traced:
        window, projection = Pointer(window_address, np.int64), Pointer(description, np.int64)
        block, head_length = PanelBlock(variant, window), projection[HEAD_LENGTH]

        def project_window(row_start: Traced, invalid_mask: list[Traced]) -> list[Traced]:
            panel_mask = call_address(window[PACK_FUNCTION], window, row_start, minimum(size - row_start, width))
            nan_addends = block.load_feature(block.values, block.feature_count).astype(np.float32)
            projection[OUTPUT] = (Pointer(out, np.float32) + row_start * (head_length + 1)).get_address()
            z = transform_panel(block, Pointer(quantizer, variant.work))
            heads, errors = project_panel(projection, z, block.feature_count, width)
            heads[head_length * width] = errors + nan_addends
            return [invalid_mask[0] | panel_mask]

        return loop(0, size, width, project_window, [size * 0])[0]

    @callback(variant.work.name)
    def project(window: int, center_and_factor: int, projection: int, row_count: int, out: int) -> int:
        return emit_body(window, center_and_factor, projection, row_count, out)

    return project
