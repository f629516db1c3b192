"""The per-row rules of fuzzy c-means, written in `arithmetic` for both back ends.

A back end computes a row's squared distances to the centers, applies a rule, and accumulates the resulting weights.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ..arithmetic import Value, exp2, fma, is_finite, log2_of_normal, loop, maximum, minimum, where
from ..contract import Elements, Formula, Rule

EXPONENT, FUZZIFIER, NOISE_DISTANCE, UNIT_WEIGHT, CRISP_STATISTICS = range(5)
"""Indices into `PassRequest.constants`: 1 / (m - 1), m, the noise cluster's squared distance (or infinity), the
weight of a single row, and from `CRISP_STATISTICS` on the variance and the weight of each crisp cluster.
"""

MASS, SCATTER, SUMS = range(3)
"""The columns of a pass's totals: the sums of weights, of weights times squared distances, and of weighted rows."""

WEIGHTING_RULES = frozenset({Rule.UPDATE, Rule.UPDATE_SQUARES, Rule.ASSIGN})
"""The rules that call `RowState.set_weight`."""

RUN_LENGTH = 128
"""Squared differences are summed in runs of this length, which bounds both the rounding error and the cache use."""


def add_squared_difference(total: Value, x: Value, y: Value) -> Value:
    """Return `total + (x - y)^2`. Subtracting first makes the distance of a row equal to a center exactly 0."""
    difference = x - y
    return fma(difference, difference, total)


def _prepare_shifted_row(_: Elements) -> tuple[Callable[[Value, Value], Value], Value]:
    # An undefined row has weight 0, but 0 times its NaN would still make the sums NaN.
    return lambda x, origin: where(is_finite(x), x - origin, 0), True


SHIFTED_ROWS = Formula(
    "shifted_rows",
    lambda total, x, y, w, c: add_squared_difference(total, x, y),
    run_length=None,
    prepare=_prepare_shifted_row,
)
"""The formula that packs rows for c-means. The weights of its `KernelSpec` hold the origin."""


class RowState(Protocol):
    """One row, or a SIMD vector of rows, with a distance and a value for each center and for the noise cluster."""

    cluster_count: Value
    choice_count: Value
    """The number of clusters, the noise cluster included."""
    weight: Value
    """The row's weight in the work dtype; 0 if the row is undefined."""

    def get_constant(self, index: Value) -> Value:
        """Return `PassRequest.constants[index]`."""

    def get_distance(self, i: Value) -> Value:
        """Return the squared distance to center `i`."""

    def set_distance(self, i: Value, value: Value) -> None: ...

    def get_value(self, i: Value) -> Value: ...

    def set_value(self, i: Value, value: Value) -> None: ...

    def set_weight(self, i: Value, weight: Value) -> None:
        """Set value `i` to the row's weight in the sums of cluster `i`. Distance `i` must not be read afterward."""


class RuleResult(NamedTuple):
    """The result of a rule for one row: the row's output value, and its terms of the two totals."""

    row_value: Value
    first_term: Value
    second_term: Value


def _find_min_distance(row: RowState) -> Value:
    """Store the noise cluster's distance after those of the centers, and return the minimum squared distance."""
    row.set_distance(row.cluster_count, noise := row.get_constant(NOISE_DISTANCE))
    return loop(
        0, row.cluster_count, 1, lambda i, min_distance: [minimum(row.get_distance(i), min_distance[0])], [noise]
    )[0]


def _compute_distance_ratio(row: RowState, min_distance: Value, i: Value) -> Value:
    # Ratios to the minimum distance cannot overflow under any exponent. 0 / 0, a row equal to the center, gives 1.
    return minimum(min_distance / row.get_distance(i), 1)


def _compute_raw_membership(row: RowState, ratio: Value) -> tuple[Value, Value]:
    """Return an unnormalized membership and its base-2 logarithm."""
    logarithm = log2_of_normal(ratio) * row.get_constant(EXPONENT)
    return where(ratio > 0, exp2(logarithm), 0), logarithm


def _apply_update_rule(row: RowState, *, uses_squares: bool) -> RuleResult:
    min_distance, zero = _find_min_distance(row), row.weight * 0

    def add_membership(i: Value, totals: list[Value]) -> list[Value]:
        ratio = _compute_distance_ratio(row, min_distance, i)
        membership = ratio if uses_squares else _compute_raw_membership(row, ratio)[0]
        row.set_value(i, membership * ratio)  # membership^m, without a second power.
        return [totals[0] + membership, fma(membership, membership, totals[1])]

    total, square_sum = loop(0, row.choice_count, 1, add_membership, [zero, zero])
    inverse_square = 1 / (total * total)
    factor = row.weight * (
        inverse_square if uses_squares else exp2(-log2_of_normal(total) * row.get_constant(FUZZIFIER))
    )
    # Subnormal products are a hundred times slower on some processors, and such weights change no center.
    min_weight = float(np.finfo(zero.dtype).tiny) * 2.0**30

    def store_weight(i: Value, _: list[Value]) -> None:
        weight = row.get_value(i) * factor
        row.set_weight(i, where(weight > min_weight, weight, 0))

    loop(0, row.cluster_count, 1, store_weight)
    return RuleResult(zero, min_distance * (total * factor), square_sum * inverse_square * row.weight)


def _find_label(row: RowState) -> Value:
    """Return the index of the nearest center (the lowest on ties), or -1 if the noise cluster is nearer."""

    def visit_cluster(i: Value, state: list[Value]) -> list[Value]:
        min_distance, label, cluster_index = state
        distance = row.get_distance(i)
        return [
            minimum(distance, min_distance),
            where(distance < min_distance, cluster_index, label),
            cluster_index + 1,
        ]

    zero = row.weight * 0
    min_distance, label, _ = loop(0, row.cluster_count, 1, visit_cluster, [zero + np.inf, zero, zero])
    return where(row.get_constant(NOISE_DISTANCE) < min_distance, -1, label)


def _apply_assign_rule(row: RowState) -> RuleResult:
    label, zero = _find_label(row), row.weight * 0

    def store_weight(i: Value, cluster_index: list[Value]) -> list[Value]:
        row.set_weight(i, where(cluster_index[0] == label, row.weight, 0))
        return [cluster_index[0] + 1]

    loop(0, row.cluster_count, 1, store_weight, [zero])
    return RuleResult(label, zero, zero)


def _compute_silhouette(row: RowState, label: Value) -> Value:
    """Return the silhouette on squared distances. The means of the crisp clusters follow the centers."""

    def visit_cluster(i: Value, state: list[Value]) -> list[Value]:
        within_distance, mass, min_other_distance, cluster_index = state
        mean_square = row.get_distance(row.cluster_count + i) + row.get_constant(i + i + CRISP_STATISTICS)
        is_assigned = cluster_index == label
        return [
            where(is_assigned, mean_square, within_distance),
            where(is_assigned, row.get_constant(i + i + (CRISP_STATISTICS + 1)), mass),
            where(is_assigned, min_other_distance, minimum(mean_square, min_other_distance)),
            cluster_index + 1,
        ]

    zero = row.weight * 0
    within_distance, mass, min_other_distance, _ = loop(
        0, row.cluster_count, 1, visit_cluster, [zero, zero, zero + np.inf, zero]
    )
    other_mass = mass - minimum(row.weight, row.get_constant(UNIT_WEIGHT))
    within_distance = within_distance * (mass / other_mass)
    silhouette = (min_other_distance - within_distance) / maximum(within_distance, min_other_distance)
    return where((other_mass > mass * 1e-6) & is_finite(silhouette), silhouette, 0)


def _apply_validity_rule(row: RowState) -> RuleResult:
    label = _find_label(row)
    silhouette, min_distance, zero = _compute_silhouette(row, label), _find_min_distance(row), row.weight * 0

    def add_membership(i: Value, state: list[Value]) -> list[Value]:
        total, entropy_sum, max_membership, second_membership = state
        membership, logarithm = _compute_raw_membership(row, _compute_distance_ratio(row, min_distance, i))
        return [
            total + membership,
            fma(membership, logarithm, entropy_sum),
            maximum(membership, max_membership),
            maximum(minimum(membership, max_membership), second_membership),
        ]

    total, entropy_sum, max_membership, second_membership = loop(0, row.choice_count, 1, add_membership, [zero] * 4)
    margin = where(label < 0, 0, (max_membership - second_membership) / total * row.weight)
    return RuleResult((log2_of_normal(total) - entropy_sum / total) * row.weight, margin * silhouette, margin)


def _apply_memberships_rule(row: RowState) -> RuleResult:
    min_distance, zero = _find_min_distance(row), row.weight * 0

    def add_membership(i: Value, total: list[Value]) -> list[Value]:
        row.set_value(i, membership := _compute_raw_membership(row, _compute_distance_ratio(row, min_distance, i))[0])
        return [total[0] + membership]

    (total,) = loop(0, row.choice_count, 1, add_membership, [zero])
    loop(0, row.cluster_count, 1, lambda i, _: row.set_value(i, row.get_value(i) / total))
    return RuleResult(zero, zero, zero)


def _apply_distances_rule(row: RowState) -> RuleResult:
    loop(0, row.cluster_count, 1, lambda i, _: row.set_value(i, row.get_distance(i)))
    return RuleResult(_find_min_distance(row) * row.weight, row.weight * 0, row.weight * 0)


RULES: dict[Rule, Callable[[RowState], RuleResult]] = {
    Rule.UPDATE: lambda row: _apply_update_rule(row, uses_squares=False),
    Rule.UPDATE_SQUARES: lambda row: _apply_update_rule(row, uses_squares=True),
    Rule.ASSIGN: _apply_assign_rule,
    Rule.VALIDITY: _apply_validity_rule,
    Rule.MEMBERSHIPS: _apply_memberships_rule,
    Rule.DISTANCES: _apply_distances_rule,
}
