"""Norms of the difference between two rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from ...arithmetic import Value, exp2, exp2_full_range, fma, is_finite, log2, maximum, power, sqrt, where
from ...contract import Axioms, Binding, Domain, Elements, Formula, Geometry, Measure
from ..parameters import make_weighted_bind, validate_real, validate_weights
from .ranges import compute_weighted_difference, is_in_safe_range

Constants = Sequence[Value]


def _compute_scaled_norm(
    pair: Elements, difference: Callable[..., Value], term: Callable[[Value], Value], root: Callable[[Value], Value]
) -> Value:
    """Return root(sum of term(difference)). Dividing by the largest difference keeps every term in range."""
    max_difference = pair.max(difference)
    total = pair.sum(lambda x, y, w: term(difference(x, y, w) / max_difference))
    return where((max_difference > 0) & is_finite(max_difference), max_difference * root(total), max_difference)


def _compute_scaled_euclidean(pair: Elements, _: Constants) -> Value:
    def compute_difference(x: Value, y: Value, w: Value) -> Value:
        return maximum(compute_weighted_difference(x, y, sqrt(w)), 0)  # A missing value adds 0.

    if pair.is_float32:  # Every pair of identical rows takes this fallback, so the cheaper form is profitable.
        return sqrt(pair.sum(lambda x, y, w: maximum((x - y) * w * (x - y), 0)))
    return _compute_scaled_norm(pair, compute_difference, lambda ratio: ratio * ratio, sqrt)


def add_squared_difference(total: Value, x: Value, y: Value, w: Value, _: Constants) -> Value:
    """Add `w * (x - y)^2` to `total`. The weight multiplies the difference, because scaled elements would cancel."""
    difference = x - y
    return fma(difference * w, difference, total)


def _make_squared_formula(name: str, factor: float) -> Formula:
    def scaled_fallback(pair: Elements, c: Constants) -> Value:
        distance = _compute_scaled_euclidean(pair, c)
        return distance * factor * distance

    return Formula(
        name,
        add_squared_difference,
        lambda total, _: total * factor,
        is_in_range=is_in_safe_range,
        scaled_fallback=scaled_fallback,
        geometry=Geometry(1 / factor),
        difference_power=lambda _: 2,
    )


EUCLIDEAN_FORMULA = Formula(
    "euclidean",
    add_squared_difference,
    lambda total, _: sqrt(total),
    is_in_range=is_in_safe_range,
    scaled_fallback=_compute_scaled_euclidean,
    geometry=Geometry(power=2),
    difference_power=lambda _: 2,
)
_SQEUCLIDEAN_FORMULA = _make_squared_formula("sqeuclidean", 1.0)

CITYBLOCK_FORMULA = Formula(
    "cityblock",
    lambda total, x, y, w, _: fma(abs(x - y), w, total),
    is_in_range=is_finite,
    scaled_fallback=lambda pair, _: pair.sum(compute_weighted_difference),
    difference_power=lambda _: 1,
    norm=lambda _: 1,
)
_CHEBYSHEV_FORMULA = Formula(
    "chebyshev",
    lambda total, x, y, w, _: maximum(abs(x - y) * w, total),
    run_length=None,
    difference_power=lambda _: 1,
    norm=lambda _: np.inf,
)

EUCLIDEAN = Measure(
    "euclidean",
    "Straight-line distance.",
    make_weighted_bind(EUCLIDEAN_FORMULA),
    Axioms.METRIC,
    aliases=("l2", "euclid", "eu", "e"),
)
SQEUCLIDEAN = Measure(
    "sqeuclidean",
    "Sum of squared differences.",
    make_weighted_bind(_SQEUCLIDEAN_FORMULA),
    Axioms.SEMIMETRIC,
    aliases=("sqeuclid", "sqe"),
)
HALF_SQEUCLIDEAN = Measure(
    "half_sqeuclidean",
    "Half the sum of squared differences.",
    make_weighted_bind(_make_squared_formula("half_sqeuclidean", 0.5)),
    Axioms.SEMIMETRIC,
)
CITYBLOCK = Measure(
    "cityblock",
    "Sum of absolute differences.",
    make_weighted_bind(CITYBLOCK_FORMULA),
    Axioms.METRIC,
    aliases=("manhattan", "taxicab", "l1", "cblock", "cb", "c"),
)
CHEBYSHEV = Measure(
    "chebyshev",
    "Largest absolute difference.",
    make_weighted_bind(_CHEBYSHEV_FORMULA, np.sign),
    Axioms.METRIC,
    aliases=("linf", "chessboard", "supremum", "chebychev", "cheby", "cheb", "ch"),
)


def _pth_root(total: Value, p: Value) -> Value:
    # In float64: a float32 logarithm of a large total has too few digits left for its fraction.
    return exp2_full_range(log2(total.astype(np.float64)) / p.astype(np.float64)).astype(total.dtype)


def _full_range_power(difference: Value, p: Value) -> Value:
    """Return `difference ** p` for any `p`, also for a zero or subnormal `difference`."""
    return exp2(log2(difference) * p)


def _make_minkowski_formula(name: str, term: Callable[[Value, Value], Value], cost: int) -> Formula:
    """Return a formula for p > 1. Its weights are the p-th roots of `w`, and multiply the differences."""

    def scaled_fallback(pair: Elements, c: Constants) -> Value:
        return _compute_scaled_norm(
            pair,
            compute_weighted_difference,
            lambda difference: _full_range_power(difference, c[0]),
            lambda total: _pth_root(total, c[0]),
        )

    return Formula(
        name,
        lambda total, x, y, w, c: total + term(abs(x - y) * w, c[0]),
        lambda total, c: _pth_root(total, c[0]),
        is_in_range=is_in_safe_range,
        scaled_fallback=scaled_fallback,
        difference_power=lambda _: 1,
        norm=lambda c: c[0],
        cost=cost,
    )


@functools.cache
def _make_half_integer_formula(p: float) -> Formula:
    """Return the formula for a small multiple of 1/2, where products and one root are cheaper than a logarithm."""

    def compute_power(difference: Value, _: Value) -> Value:
        result, square, exponent = sqrt(difference) if p % 1 else 1.0, difference, int(p)
        while exponent:
            result = result * square if exponent & 1 else result
            square, exponent = square * square, exponent >> 1
        return result

    return _make_minkowski_formula(f"minkowski_{p}", compute_power, cost=6)


def _power_or_nan(difference: Value, p: Value) -> Value:
    return fma(difference, 0, power(difference, p))  # An infinite difference must not give a finite power.


_GENERAL_P_FORMULA = _make_minkowski_formula("minkowski", _power_or_nan, cost=25)
_HUGE_P_FORMULA = _make_minkowski_formula(
    "minkowski_huge", lambda difference, p: fma(difference, 0, _full_range_power(difference, p)), cost=40
)


def _compute_norm_in_log_space(pair: Elements, c: Constants) -> Value:
    def compute_log_difference(x: Value, y: Value, w: Value) -> Value:
        log_difference = where(is_finite(x - y), log2(abs(x - y)), log2(abs(x * 0.5 - y * 0.5)) + 1)
        return log_difference + log2(x * 0 + w) / c[0]

    max_log = pair.max(compute_log_difference)
    total = pair.sum(lambda x, y, w: exp2((compute_log_difference(x, y, w) - max_log) * c[0]))
    return exp2_full_range(where(is_finite(max_log), max_log + log2(total) / c[0], max_log))


def _make_fractional_formula(name: str, term: Callable[[Value, Value], Value], cost: int) -> Formula:
    """Return a formula for p < 1. A weight's p-th root could be out of range, so the weight multiplies the term."""
    return Formula(
        name,
        lambda total, x, y, w, c: fma(term(abs(x - y), c[0]), w, total),
        lambda total, c: _pth_root(total, c[0]),
        run_length=16,  # The root multiplies the total's relative error by 1 / p.
        is_in_range=is_in_safe_range,
        scaled_fallback=_compute_norm_in_log_space,
        difference_power=lambda c: c[0],
        cost=cost,
    )


_HALF_P_FORMULA = _make_fractional_formula("minkowski_half", lambda difference, _: sqrt(difference), cost=6)
_SMALL_P_FORMULA = _make_fractional_formula(
    "minkowski_small", lambda difference, p: fma(difference, 0, exp2_full_range(log2(difference) * p)), cost=40
)
# Every term is so close to 1 that the total loses the differences' digits, so every pair takes the fallback.
_TINY_P_FORMULA = replace(_SMALL_P_FORMULA, name="minkowski_tiny", is_in_range=lambda total: total < 0, cost=150)


def _bind_minkowski(
    feature_count: int, *, p: Annotated[float, "The power of minkowski."] = 2, w: Any = None
) -> Binding:
    p = validate_real("p", p)
    if not p > 0:
        raise ValueError(f"p must be greater than 0, not {p}")
    if special_case := {1: CITYBLOCK, 2: EUCLIDEAN, np.inf: CHEBYSHEV}.get(p):
        return special_case.bind(feature_count, w=w)
    weights = validate_weights(w, feature_count)
    if p < 1:
        formula = _HALF_P_FORMULA if p == 0.5 else _SMALL_P_FORMULA if p > 0.005 else _TINY_P_FORMULA
        return Binding(formula, weights, (p,), needs_float64=True)
    if (2 * p).is_integer() and p <= 16:
        formula = _make_half_integer_formula(p)
    else:
        formula = _GENERAL_P_FORMULA if p < 1000 else _HUGE_P_FORMULA
    return Binding(formula, None if weights is None else weights ** (1 / p), (p,), needs_float64=p >= 1000)


MINKOWSKI = Measure(
    "minkowski",
    "The p-norm of the difference, for any p > 0; a metric from p = 1 up.",
    _bind_minkowski,
    Axioms.SEMIMETRIC,
    aliases=("pnorm", "mi", "m"),
)


def _add_unless_missing(totals: tuple[Value, Value], x: Value, y: Value, w: Value, c: Constants) -> tuple[Value, Value]:
    is_present = x - y == x - y
    total = where(is_present, add_squared_difference(totals[0], x, y, w, c), totals[0])
    return total, where(is_present, totals[1] + 1, totals[1])


def _compute_scaled_nan_euclidean(pair: Elements, c: Constants) -> Value:
    present_count = pair.sum(lambda x, y, _: (x - y == x - y).astype(np.float64))
    return _compute_scaled_euclidean(pair, c) * sqrt(c[0] / present_count)


_NAN_EUCLIDEAN_FORMULA = replace(
    EUCLIDEAN_FORMULA,
    name="nan_euclidean",
    step=_add_unless_missing,
    total_count=2,
    finish=lambda totals, c: sqrt(totals[0]) * sqrt(c[0] / totals[1]),
    is_in_range=lambda totals: is_in_safe_range(totals[0]),
    scaled_fallback=_compute_scaled_nan_euclidean,
    domain=Domain.REAL_OR_MISSING,
    geometry=None,
    cost=3,
)

NAN_EUCLIDEAN = Measure(
    "nan_euclidean",
    "Euclidean over the values present in both rows, scaled up to the full length.",
    lambda feature_count: Binding(_NAN_EUCLIDEAN_FORMULA, constants=(feature_count,)),
    Axioms.SEMIMETRIC,
    domain=Domain.REAL_OR_MISSING,
    undefined_reason="an infinite value, or only missing values",
)
