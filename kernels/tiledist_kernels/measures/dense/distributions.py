"""Divergences between rows as probability distributions: non-negative elements, divided by their sum."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Annotated, Any

import numpy as np

from ...arithmetic import (
    Value,
    evaluate_interpolant,
    exp2,
    fma,
    log2,
    log2_of_normal,
    maximum,
    minimum,
    sqrt,
    where,
    where_lazy,
)
from ...contract import Axioms, Binding, Domain, Elements, Formula, Geometry, Measure
from ..parameters import validate_real
from .differences import add_squared_difference
from .ranges import ElementFunction, scale_by_max


def _prepare_probabilities(row: Elements) -> tuple[ElementFunction, Value]:
    element = scale_by_max(row, lambda x, _: x)
    total = row.sum(element)
    scale = 1 / total
    return lambda x, w: element(x, w) * scale, total > 0


def _prepare_sqrt_probabilities(row: Elements) -> tuple[ElementFunction, Value]:
    to_probability, is_defined = _prepare_probabilities(row)

    def compute_root(x: Value, w: Value) -> Value:
        return sqrt(to_probability(x, w).astype(np.float32) if row.is_float32 else to_probability(x, w))

    return compute_root, is_defined


def _get_log_zero_sentinel(is_float32: bool) -> float:
    """Return the finite value that represents log2(0).

    Its product with a probability of 0 is 0, and any other probability gives a total that no finite divergence reaches.
    """
    return -(2.0**100 if is_float32 else 2.0**400)


def _prepare_log_probabilities(row: Elements) -> tuple[ElementFunction, Value]:
    """Map elements to log2 probabilities. None may underflow to 0, which would make a divergence infinite."""
    to_probability, is_defined = _prepare_probabilities(row)
    dtype = np.float32 if row.is_float32 else np.float64
    if not row.is_float32:
        max_element = row.max(lambda x, _: x)
        shift = log2(to_probability(max_element, 1.0)) - log2(max_element)

    def compute_logarithm(x: Value, w: Value) -> Value:
        probability = to_probability(x, w)
        fast_logarithm = where(
            x.astype(dtype) > 0, log2_of_normal(probability.astype(dtype)), _get_log_zero_sentinel(row.is_float32)
        )
        is_normal = (probability > 4 * float(np.finfo(dtype).tiny)) | (x == 0)
        return where_lazy(
            is_normal,
            fast_logarithm,
            lambda: (log2_of_normal(probability) if row.is_float32 else log2(x) + shift).astype(dtype),
        )

    return compute_logarithm, is_defined


def _recover_probability(logarithm: Value) -> Value:
    sentinel = _get_log_zero_sentinel(logarithm.dtype == np.float32)
    return where(logarithm > sentinel, maximum(exp2(logarithm), 2.0**40 / -sentinel), 0)


def _make_expectation_formula(name: str, log_term: Callable[[Value, Value], Value]) -> Formula:
    """Return the formula for the sum over p > 0 of p * log_term(log2 p, log2 q)."""
    return Formula(
        name,
        lambda total, x, y, w, _: fma(x[1], log_term(x[0], y), total),
        lambda total, c: where(total > 2.0**20, np.inf, maximum(total, 0) * c[0]),
        precompute=_recover_probability,
        run_length=64,
        prepare=_prepare_log_probabilities,
        domain=Domain.NON_NEGATIVE,
        cost=2,
    )


def _add_divergence(total: Value, x: Value, y: Value, w: Value, _: Sequence[Value]) -> Value:
    # With a = 1 - t and b = 1 + t adding up to exactly 2, the first orders of a log a and b log b cancel without
    # leaving a rounding error; p ln(p/m) + q ln(q/m) does not.
    mass = x + y
    a = 1 - abs(x - y) / maximum(mass, float(np.finfo(x.dtype).tiny))
    t = 1 - a
    remainder = evaluate_interpolant(t, _compute_entropy_remainder, 0, 1, terms=7 if x.dtype.itemsize == 4 else 17)
    return fma(mass, fma(a, log2_of_normal(a), t * fma(t, remainder, 1 / math.log(2))), total)


def _compute_entropy_remainder(t: Decimal) -> Decimal:
    """Return b log2 b minus its first-order term, divided by t^2, for b = 1 + t."""
    return ((1 + t) * (1 + t).ln() - t) / t / t / Decimal(2).ln()


_JENSEN_SHANNON = Formula(
    "jensenshannon",
    _add_divergence,
    lambda total, c: sqrt(minimum(maximum(total * 0.25, 0), 1) * c[0]),
    prepare=_prepare_probabilities,
    domain=Domain.NON_NEGATIVE,
    cost=30,
)
_HELLINGER = Formula(
    "hellinger",
    add_squared_difference,
    lambda total, _: sqrt(minimum(total * 0.5, 1)),
    prepare=_prepare_sqrt_probabilities,
    geometry=Geometry(2, power=2),
    domain=Domain.NON_NEGATIVE,
)


def _make_bind_with_base(formula: Formula) -> Callable[..., Binding]:
    def bind(
        feature_count: int, *, base: Annotated[float | None, "The base of a divergence's logarithm."] = None
    ) -> Binding:
        base = math.e if base is None else validate_real("base", base)
        if not 1 < base < math.inf:
            raise ValueError(f"base must be greater than 1, not {base}")
        # A base near 1 magnifies the result's error too.
        return Binding(formula, constants=(1 / math.log2(base),), needs_float64=base < 2)

    return bind


def _make_distribution_measure(
    name: str, description: str, bind: Callable[..., Binding], axioms: Axioms, *aliases: str, **measure_fields: Any
) -> Measure:
    reason = "a NaN or infinite value, or only zeros"
    return Measure(
        name, description, bind, axioms, aliases, Domain.NON_NEGATIVE, undefined_reason=reason, **measure_fields
    )


KL_DIVERGENCE = _make_distribution_measure(
    "kl_divergence",
    "Kullback-Leibler divergence of the second row from the first; infinite where only the second is 0.",
    _make_bind_with_base(_make_expectation_formula("kl_divergence", lambda x, y: x - y)),
    Axioms.IDENTITY,
    infinity="exact",
)
CROSS_ENTROPY = _make_distribution_measure(
    "cross_entropy",
    "Cross entropy of the second row under the first; infinite where only the second is 0.",
    _make_bind_with_base(_make_expectation_formula("cross_entropy", lambda _, y: -y)),
    Axioms.NONE,
    infinity="exact",
)
JENSENSHANNON = _make_distribution_measure(
    "jensenshannon",
    "Square root of the Jensen-Shannon divergence.",
    _make_bind_with_base(_JENSEN_SHANNON),
    Axioms.METRIC,
    "js",
)
HELLINGER = _make_distribution_measure(
    "hellinger",
    "Euclidean distance between the square roots of the probabilities, scaled to [0, 1].",
    lambda feature_count: Binding(_HELLINGER),
    Axioms.METRIC,
)
