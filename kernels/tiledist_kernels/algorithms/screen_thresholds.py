"""The screen's bounds, solved for the integer product, with one threshold for a query and a whole group of rows.

docs/screening.md derives them. All functions are written in `arithmetic`, and compute in float32.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arithmetic import Value, constant_like, fma, maximum, minimum, sqrt, where
from ..contract import ContingencyCounts, SetFormula, Variant
from .screen_bound import MARGIN, RowBounds, widen_limit

MAX_PRODUCT = 1 << 30
"""Above the magnitude of any product of two rows' codes."""
_MIN_OFFSET = -(2.0**126)
"""A group's offsets are clamped to this, so that adding the infinite offset of an undefined query gives no NaN."""
_SET_MARGIN = 2.0**-20


class QueryTerms(NamedTuple):
    """A query's coefficients in the Cauchy-Schwarz test, and in the triangle test."""

    scale: Value
    offset: Value
    error_weight: Value
    length_weight: Value
    triangle_offset: Value
    triangle_error_weight: Value


class GroupTerms(NamedTuple):
    """The group's operands for those coefficients: each is the most conservative value among the group's rows."""

    scale: Value
    offset: Value
    error: Value
    length: Value
    triangle_offset: Value


def compute_threshold(query: QueryTerms, group: GroupTerms) -> Value:
    """Return an int32 that the product reaches for every row of the group that is within the query's limit."""
    bound = fma(query.error_weight, group.error, fma(query.length_weight, group.length, query.offset + group.offset))
    triangle_bound = fma(query.triangle_error_weight, group.error, query.triangle_offset + group.triangle_offset)
    # A NaN becomes the lowest threshold. Truncation never exceeds the ceiling, which is what an integer must reach.
    threshold = maximum(maximum(bound, triangle_bound) * (query.scale * group.scale), -float(MAX_PRODUCT))
    return minimum(threshold, float(MAX_PRODUCT)).astype(np.int32)


def reject_undefined_query(is_defined: Value, terms: QueryTerms) -> QueryTerms:
    """Return `terms`, or for an undefined query terms whose threshold no product reaches."""
    rejecting_terms = 1, np.inf, 0, 0, np.inf, 0
    return QueryTerms(*(where(is_defined, term, other) for term, other in zip(terms, rejecting_terms, strict=True)))


def compute_vector_query_terms(row: RowBounds, score_limit: Value) -> QueryTerms:
    """Return the terms of a quantized vector whose pairs may have a score of up to `score_limit`."""
    max_distance = (sqrt(maximum(score_limit, 0) * 2) + row.error) * (1 + MARGIN)
    triangle_offset = fma(max_distance * -0.5, max_distance, row.half_rounded_square)
    return QueryTerms(
        1 / row.step, row.half_square - score_limit, -row.length, -row.error, triangle_offset, -max_distance
    )


def compute_vector_group_terms(extremes: RowBounds) -> GroupTerms:
    """Return a group's terms from its shared step, its maximum norm and error, and its minimum half squares."""
    error = extremes.error * (1 + MARGIN)
    triangle_offset = fma(error * -0.5, error, extremes.half_rounded_square)
    offsets = [maximum(offset, _MIN_OFFSET) for offset in (extremes.half_square, triangle_offset)]
    return GroupTerms(1 / extremes.step, offsets[0], error, extremes.length, offsets[1])


def has_linear_ratio(formula: SetFormula) -> bool:
    """Return whether the numerator and the denominator are affine in the four counts, as the sets' bound requires."""
    first, second = np.array([[2.0, 3, 5, 7], [19, 11, 17, 13]])
    ratios = [
        np.array(formula.ratio(ContingencyCounts(*counts), (3.0, 5.0)))
        for counts in (first, second, (first + second) / 2)
    ]
    return bool(np.array_equal(ratios[0] + ratios[1], 2 * ratios[2]))


def compute_set_query_terms(
    variant: Variant, constants: Sequence[Value], member_count: Value, bit_count: Value, limit: Value
) -> QueryTerms:
    """Return the terms of a set whose pairs may be up to `limit` apart. The counts are float64.

    A pair is within the limit only if `numerator - limit * denominator <= 0`, which is affine in the size of the
    intersection and in that of the other set.
    """
    assert isinstance(variant.formula, SetFormula)
    formula, limit = variant.formula, widen_limit(variant, limit) * (1 + 2.0**-40)

    def compute_excess(unit: int | None) -> Value:
        counts = ContingencyCounts(*(constant_like(limit, float(index == unit)) for index in range(4)))
        numerator, denominator = formula.ratio(counts, constants)
        return numerator - limit * denominator

    constant = compute_excess(None)
    both, only_x, only_y, neither = (compute_excess(unit) - constant for unit in range(4))
    gain = only_x + only_y - both - neither
    is_bounded = gain > (abs(both) + abs(only_x) + abs(only_y) + abs(neither)) * _SET_MARGIN
    intercept = (constant + only_x * member_count + neither * (bit_count - member_count)) / gain
    slope = (only_y - neither) / gain
    magnitude = (abs(constant) + (abs(only_x) + abs(only_y) + abs(neither)) * bit_count) / gain
    # Adding just under 1 turns the truncation of the threshold into its ceiling.
    offset = where(is_bounded, intercept - magnitude * _SET_MARGIN + 0.9, -np.inf)
    slope, one = where(is_bounded, slope, 0), constant_like(limit, 1)
    terms = one, offset, maximum(slope, 0), minimum(slope, 0), one * -np.inf, one * 0
    return QueryTerms(*(term.astype(np.float32) for term in terms))


def compute_set_group_terms(min_member_count: Value, max_member_count: Value) -> GroupTerms:
    """Return a group's terms: a positive slope multiplies its minimum set size, a negative one its maximum."""
    zero = constant_like(min_member_count, 0)
    return GroupTerms(zero + 1, zero, min_member_count, max_member_count, zero)
