"""The measures that also take sparse rows: those to which a column adds nothing where both rows are 0."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..arithmetic import Value, is_finite, maximum, minimum, where
from ..contract import (
    Axioms,
    Binding,
    ContingencyCounts,
    Formula,
    InputType,
    Measure,
    Overlap,
    SetFormula,
    SparseFormula,
)
from . import sets
from .dense import angles, differences, products, ratios

_MIN_DIFFERENCE = 1e-250
"""Terms that underflowed are negligible in a sum above this value."""


def _subtract_overlap(cross_overlap: Value, self_overlap: Value, cancellation_bound: Value) -> tuple[Value, Value]:
    """Return `self_overlap - 2 * cross_overlap`, and whether it is still accurate after the cancellation."""
    difference = self_overlap - 2 * cross_overlap
    min_difference = maximum(cancellation_bound * self_overlap, _MIN_DIFFERENCE)
    return difference, (difference >= min_difference) & (self_overlap < np.inf)


def _compute_difference_totals(
    cross_overlap: Value, self_overlap: Value, cancellation_bound: Value, *_: Value
) -> tuple[list[Value], Value]:
    difference, is_accurate = _subtract_overlap(cross_overlap, self_overlap, cancellation_bound)
    return [difference], is_accurate


def _compute_unit_row_totals(
    cross_overlap: Value, self_overlap: Value, cancellation_bound: Value, *_: Value
) -> tuple[list[Value], Value]:
    # Use 2, not the rounded squared norms, so that rows with no common column tie at a distance of exactly 1.
    return _compute_difference_totals(cross_overlap, self_overlap * 0 + 2, cancellation_bound)


def _compute_braycurtis_totals(
    cross_overlap: Value, self_overlap: Value, cancellation_bound: Value, *_: Value
) -> tuple[list[Value], Value]:
    difference, is_accurate = _subtract_overlap(cross_overlap, self_overlap, cancellation_bound)
    return [difference, self_overlap], is_accurate


def _compute_weighted_jaccard_totals(
    cross_overlap: Value, self_overlap: Value, cancellation_bound: Value, *_: Value
) -> tuple[list[Value], Value]:
    difference, is_accurate = _subtract_overlap(cross_overlap, self_overlap, cancellation_bound)
    return [difference, self_overlap - cross_overlap], is_accurate


def _compute_dot_totals(
    cross_overlap: Value, self_overlap: Value, cancellation_bound: Value, *_: Value
) -> tuple[list[Value], Value]:
    return [cross_overlap], (cancellation_bound <= 1) & is_finite(self_overlap)


def _compute_contingency_totals(
    cross_overlap: Value, self_overlap: Value, cancellation_bound: Value, x_sum: Value, feature_count: Value
) -> tuple[list[Value], Value]:
    counts = ContingencyCounts.from_counts(cross_overlap, x_sum, self_overlap - x_sum, feature_count, np.float64)
    return list(counts), True


def _make_weighted_term(term: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda x, y, w, _: term(x, y) * w


def _compute_common_magnitude(x: Value, y: Value) -> Value:
    """Return the smaller magnitude of `x` and `y` if they have the same sign, and otherwise 0."""
    return maximum(maximum(minimum(x, y), -maximum(x, y)), 0)


def _indicate_both_nonzero(x: Value, y: Value) -> Value:
    return ((x != 0) & (y != 0)).astype(np.float64)


def _compute_canberra_overlap(x: Value, y: Value) -> Value:
    return _indicate_both_nonzero(x, y) * (1 - 0.5 * ratios.compute_relative_difference(x, y))


def _compute_hamming_overlap(x: Value, y: Value) -> Value:
    return where(x == y, _indicate_both_nonzero(x, y), _indicate_both_nonzero(x, y) * 0.5)


def _make_minkowski_overlap(formula: Formula) -> Overlap:
    """Return the `Overlap` whose term is (|x|^p + |y|^p - |x - y|^p) / 2."""

    def compute_term(x: Value, y: Value, w: Value, c: Sequence[Value]) -> Value:
        x_power, y_power, difference = (formula.step(0, *operands, w, c) for operands in ((x, 0), (y, 0), (x, y)))
        return where((x != 0) & (y != 0), 0.5 * (x_power + y_power - difference), 0)

    def compute_totals(
        cross_overlap: Value, self_overlap: Value, cancellation_bound: Value, *_: Value
    ) -> tuple[list[Value], Value]:
        # For elements of opposite sign the terms, and so their rounding errors, can exceed the rows' sums.
        difference, is_accurate = _subtract_overlap(cross_overlap, self_overlap, 2 * cancellation_bound)
        return [difference], is_accurate & (cancellation_bound <= 0.5)

    return Overlap(compute_term, compute_totals, cost=formula.cost)


_PRODUCT_OVERLAP = Overlap(_make_weighted_term(lambda x, y: x * y), _compute_difference_totals)
_OVERLAPS = {
    "euclidean": _PRODUCT_OVERLAP,
    "sqeuclidean": _PRODUCT_OVERLAP,
    "half_sqeuclidean": _PRODUCT_OVERLAP,
    "cosine": Overlap(lambda x, y, *_: x * y, _compute_unit_row_totals),  # `prepare` applies the weights.
    "negative_dot": _PRODUCT_OVERLAP._replace(totals=_compute_dot_totals),
    "cityblock": Overlap(_make_weighted_term(_compute_common_magnitude), _compute_difference_totals),
    "braycurtis": Overlap(_make_weighted_term(minimum), _compute_braycurtis_totals, takes_negatives=False),
    "weighted_jaccard": Overlap(_make_weighted_term(minimum), _compute_weighted_jaccard_totals, takes_negatives=False),
    "canberra": Overlap(_make_weighted_term(_compute_canberra_overlap), _compute_difference_totals, cost=5),
    "hamming": Overlap(_make_weighted_term(_compute_hamming_overlap), _compute_difference_totals, cost=2),
}


def _find_overlap(formula: Formula) -> Overlap | None:
    if isinstance(formula, SetFormula):
        return Overlap(_make_weighted_term(_indicate_both_nonzero), _compute_contingency_totals)
    # Below p = 1 the root would magnify the rounding of the subtraction.
    return (
        _make_minkowski_overlap(formula)
        if re.fullmatch(r"minkowski(_[\d.]+)?", formula.name)
        else _OVERLAPS.get(formula.name)
    )


@functools.cache
def _make_sparse_formula(formula: Formula, has_identity: bool) -> SparseFormula:
    overlap = _find_overlap(formula)
    fields = {name: getattr(formula, name) for name in Formula.__dataclass_fields__}
    cost = 10 + 5 * formula.cost if overlap is None else 2 + overlap.cost // 4
    overrides: dict[str, Any] = {"name": f"sparse_{formula.name}", "producer": "sparse", "geometry": None, "cost": cost}
    return SparseFormula(**fields | overrides, overlap=overlap, has_identity=has_identity)


def _make_sparse_measure(measure: Measure) -> Measure:
    @functools.wraps(measure.bind)
    def bind(feature_count: int, **parameters: Any) -> Binding:
        binding = measure.bind(feature_count, **parameters)
        formula = _make_sparse_formula(binding.formula, Axioms.IDENTITY in measure.axioms)
        return replace(binding, formula=formula, needs_float64=True)

    return replace(measure, bind=bind, input_type=InputType.SPARSE)


SPARSE = tuple(
    _make_sparse_measure(measure)
    for measure in (
        *(differences.EUCLIDEAN, differences.SQEUCLIDEAN, differences.HALF_SQEUCLIDEAN),
        *(differences.CITYBLOCK, differences.CHEBYSHEV, differences.MINKOWSKI),
        *(ratios.CANBERRA, ratios.BRAYCURTIS, ratios.WEIGHTED_JACCARD, ratios.HAMMING),
        *(angles.COSINE, products.NEGATIVE_DOT),
        *(measure for measure in sets.SETS if measure.name != "hamming" and measure.input_type is InputType.BITS),
    )
)
