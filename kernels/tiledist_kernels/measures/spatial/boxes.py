"""Intersection over union of axis-aligned boxes, (x1, y1, x2, y2)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arithmetic import Value, constant_like, fma, maximum, minimum, where, where_lazy
from ...contract import Axioms, Binding, Domain, Formula, InputType, Measure, RowError, Similarity


class _AxisLengths(NamedTuple):
    """Lengths along one axis. Each is one difference or a sum of two, so none cancels."""

    intersection: Value
    x_length: Value
    y_length: Value
    only_x: Value
    """This and the next two are overestimates for disjoint boxes, where they do not affect the result."""
    only_y: Value
    only_one: Value


def _compute_axis_lengths(x_low: Value, x_high: Value, y_low: Value, y_high: Value) -> _AxisLengths:
    low, high = maximum(x_low, y_low), minimum(x_high, y_high)
    return _AxisLengths(
        maximum(high - low, 0),
        x_high - x_low,
        y_high - y_low,
        (low - x_low) + (x_high - high),
        (low - y_low) + (y_high - high),
        abs(x_low - y_low) + abs(x_high - y_high),
    )


def _compute_areas(horizontal: _AxisLengths, vertical: _AxisLengths) -> tuple[Value, Value]:
    """Return the areas of the symmetric difference and the union. 1 - I / U would cancel for nearly equal boxes."""
    exclusive = fma(
        horizontal.intersection,
        vertical.only_one,
        horizontal.only_x * vertical.x_length + horizontal.only_y * vertical.y_length,
    )
    return exclusive, fma(horizontal.intersection, vertical.intersection, exclusive)


def _compute_scaled_lengths(*endpoints: Value) -> _AxisLengths:
    """Return the lengths divided by the longer side, so that no product overflows or underflows."""
    hull = maximum(endpoints[1], endpoints[3]) - minimum(endpoints[0], endpoints[2])
    lengths = _compute_axis_lengths(
        *(endpoint * where(hull < np.inf, 1, constant_like(endpoint, 0.25)) for endpoint in endpoints)
    )
    longest = maximum(lengths.x_length, lengths.y_length)
    return _AxisLengths(*(length / longest for length in lengths))


def _compute_iou_distance(x: Sequence[Value], y: Sequence[Value], _: Sequence[Value]) -> Value:
    endpoints = [(x[i], x[i + 2], y[i], y[i + 2]) for i in (0, 1)]

    def compute_scaled_distance() -> Value:
        """Return the distance for boxes that are identical, have no area, or whose areas overflow or underflow."""
        horizontal, vertical = (_compute_scaled_lengths(*axis) for axis in endpoints)
        exclusive, union = _compute_areas(horizontal, vertical)
        is_identical = (x[0] == y[0]) & (x[1] == y[1]) & (x[2] == y[2]) & (x[3] == y[3])
        return where(is_identical, 0, where(horizontal.intersection * vertical.intersection > 0, exclusive / union, 1))

    exclusive, union = _compute_areas(*(_compute_axis_lengths(*axis) for axis in endpoints))
    # One comparison detects both underflow and overflow: an infinite union makes the product NaN.
    return where_lazy(
        fma(union, 0, exclusive) >= float(np.finfo(exclusive.dtype).tiny) * 2.0**40,
        exclusive / union,
        compute_scaled_distance,
    )


def _describe_invalid_box(box: np.ndarray) -> RowError:
    name = "x" if box[2] < box[0] else "y"
    reason = f"has {name}2 < {name}1; a box is (x1, y1, x2, y2), so add the corner to a width and height"
    return RowError(f"the box {tuple(map(float, box))}", 0, reason)


_IOU_BINDING = Binding(Formula("iou", row_distance=_compute_iou_distance, row_length=4, domain=Domain.CORNERS, cost=3))

IOU = Measure(
    "iou",
    "One minus the intersection over the union of boxes (x1, y1, x2, y2).",
    lambda feature_count: _IOU_BINDING,
    Axioms.METRIC,
    describe_domain_error=_describe_invalid_box,
    input_type=InputType.BOXES,
    similarity=Similarity(),
)
