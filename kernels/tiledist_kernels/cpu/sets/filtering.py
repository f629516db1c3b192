"""The candidate filter of the set measures (see `blocks`).

The rows of a block are sorted by set size, so that the sets of a panel have nearly the same size, and the size alone
can prune the panel. Tiles are ranges of sorted positions, and candidates are listed by their original row indices.
"""

import functools
from typing import Any

import numpy as np

from ...arithmetic import Traced, Value, if_then, loop, maximum, minimum, where
from ...contract import ContingencyCounts, SetFormula, Variant
from ..blocks import Workspace
from ..dense.panels import get_cache_key
from ..jit.compiling import callback, traced
from ..jit.memory import Pointer, for_each_bit
from .intersections import IS_DIAGONAL, IS_UPPER, ORDER, SlicedPanelIntersections
from .slices import PANEL_ROWS

_LANES = 32


def _may_be_within(intersections: SlicedPanelIntersections, counts: ContingencyCounts, limit: Traced) -> Traced:
    """Return False only where the distance exceeds `limit`, from `_widen_limit`. It uses float32, and no division."""
    formula = intersections.variant.formula
    assert isinstance(formula, SetFormula)
    numerator, denominator = formula.ratio(
        counts, [constant.astype(np.float32) for constant in intersections.x.constants]
    )
    return ~(numerator > limit * denominator)


def _widen_limit(variant: Variant, limit: Traced) -> Traced:
    """Return `limit` in float32, with a margin for the rounding of `_may_be_within` and of the result."""
    result_info = np.finfo(variant.result)
    relative_margin = max(float(result_info.eps), 2e-6)
    absolute_margin = max(float(result_info.smallest_subnormal), 1e-18)
    return limit.astype(np.float32) * (1 + relative_margin) + absolute_margin


def _filter_panel(
    intersections: SlicedPanelIntersections,
    row_start: Traced,
    row_stop: Traced,
    column_start: Traced,
    column_stop: Traced,
    workspace: Workspace,
) -> Traced:
    variant = intersections.variant
    x = intersections.x
    panel_start = intersections.panel_start
    candidate_count = workspace.filter_state
    x_order, y_order = x.get_array(ORDER, np.int32), intersections.y.get_array(ORDER, np.int32)
    limits, is_diagonal = (intersections.sums + PANEL_ROWS).view(np.float32), x[IS_DIAGONAL] != 0
    min_y_count, max_y_count = intersections.y_counts[column_start], intersections.y_counts[column_stop - 1]
    no_limit = panel_start.constant(-1, np.float32)

    def store_limit(j: Traced, state: list[Traced]) -> list[Traced]:
        limits[j - panel_start] = limit = _widen_limit(variant, workspace.y_limits[y_order[j].astype(np.int64)])
        return [maximum(limit, state[0])]

    loop(
        0,
        panel_start.constant(PANEL_ROWS, np.int64),
        _LANES,
        lambda j, _: (limits + j).store(no_limit.broadcast(_LANES)),
    )
    (max_limit,) = loop(column_start, where(x[IS_UPPER] != 0, column_stop, column_start), 1, store_limit, [no_limit])
    candidate_count.store(panel_start * 0)

    def filter_row(i: Traced, _: Any) -> None:
        x_count, x_index = intersections.x_counts[i], x_order[i]
        limit = _widen_limit(variant, workspace.x_limits[x_index.astype(np.int64)])
        start = where(is_diagonal, maximum(column_start, i + 1), column_start)

        def append_candidate(j: Traced) -> None:
            y_index, slot = y_order[j], candidate_count.load()
            is_swapped = is_diagonal & (y_index < x_index)
            workspace.rows[slot], workspace.columns[slot] = (
                where(is_swapped, y_index, x_index),
                where(is_swapped, x_index, y_index),
            )
            workspace.tile[slot] = intersections.compute_distances(j, None)
            candidate_count.store(slot + ((j >= start) & (j < column_stop)).astype(np.int64))

        def filter_vector(j: Traced, _: Any) -> None:
            pair_limits = maximum((limits + (j - panel_start)).load(_LANES), limit)
            is_candidate = _may_be_within(
                intersections, intersections.compute_contingency_counts(j, _LANES, np.float32), pair_limits
            )
            for_each_bit(is_candidate.to_bitmask(), lambda lane: append_candidate(j + lane))

        # No set of the panel is nearer than a subset or superset of this row with the closest size.
        closest_count = minimum(maximum(x_count, min_y_count), max_y_count)
        best_counts = ContingencyCounts.from_counts(
            minimum(x_count, closest_count), x_count, closest_count, x.bit_count, np.float32
        )
        with if_then(_may_be_within(intersections, best_counts, maximum(max_limit, limit))):
            intersections.select_row(i)
            loop(start & -_LANES, column_stop, _LANES, filter_vector)

    loop(row_start, row_stop, 1, filter_row)
    return candidate_count.load()


@functools.cache
def build_filter_kernel(variant: Variant, list_dtype: np.dtype[Any]) -> Any:
    """Return the candidate filter callback (see `blocks`), for rows sorted by set size."""

    @traced(np.int64)
    def filter_from_addresses(
        x: Traced,
        y: Traced,
        row_start: Traced,
        row_stop: Traced,
        column_start: Traced,
        column_stop: Traced,
        workspace_address: Traced,
    ) -> Value:
        intersections = SlicedPanelIntersections(variant, x, y, column_start & -PANEL_ROWS, list_dtype)
        workspace = Workspace(
            Pointer(workspace_address, np.int64), variant.stored, intersections.x.row_count, intersections.y.row_count
        )
        return _filter_panel(intersections, row_start, row_stop, column_start, column_stop, workspace)

    @callback(*get_cache_key(variant), list_dtype.name)
    def filter_candidates(
        x: int, y: int, row_start: int, row_stop: int, column_start: int, column_stop: int, workspace: int
    ) -> int:
        return filter_from_addresses(x, y, row_start, row_stop, column_start, column_stop, workspace)

    return filter_candidates
