"""Differences relative to the magnitude of the elements, and the fraction of elements that differ."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...arithmetic import Value, exp2, fma, is_finite, maximum, where
from ...contract import Axioms, Binding, Domain, Elements, Formula, Measure, Scaling, Similarity
from ..parameters import make_weighted_bind, rescale_weights, validate_bool, validate_weights
from .ranges import is_in_safe_range


def compute_relative_difference(x: Value, y: Value) -> Value:
    """Return |x - y| / (|x| + |y|), with 0/0 = 0. A denominator that overflows gives NaN instead of a wrong 0."""
    denominator = abs(x) + abs(y)
    return fma(denominator, 0, abs(x - y)) / maximum(denominator, float(np.finfo(x.dtype).smallest_subnormal))


def _compute_scaled_canberra(pair: Elements, _: Sequence[Value]) -> Value:
    return pair.sum(
        lambda x, y, w: (
            w
            * where(
                is_finite(abs(x) + abs(y)),
                compute_relative_difference(x, y),
                compute_relative_difference(x * 0.5, y * 0.5),
            )
        )
    )


_CANBERRA_FORMULA = Formula(
    "canberra",
    lambda total, x, y, w, _: fma(compute_relative_difference(x, y), w, total),
    is_in_range=is_finite,
    scaled_fallback=_compute_scaled_canberra,
    cost=6,
)

CANBERRA = Measure(
    "canberra",
    "Sum of absolute differences, each relative to its two elements; sensitive near zero.",
    make_weighted_bind(_CANBERRA_FORMULA),
    Axioms.METRIC,
)


def _make_ratio_formula(name: str, denominator_term: Callable[[Value, Value], Value], domain: Domain) -> Formula:
    """Return the formula for sum |x - y| / sum denominator_term(x, y), with 0/0 = 0."""

    def step(totals: tuple[Value, Value], x: Value, y: Value, w: Value, _: Sequence[Value]) -> tuple[Value, Value]:
        return fma(abs(x - y), w, totals[0]), fma(denominator_term(x, y), w, totals[1])

    def finish(totals: tuple[Value, Value], _: Sequence[Value]) -> Value:
        return where(totals[0] == 0, 0, totals[0] / totals[1])

    def scaled_fallback(pair: Elements, c: Sequence[Value]) -> Value:
        # A power of two scales exactly, so close elements keep their difference.
        max_magnitude = pair.max(lambda x, y, w: maximum(abs(x), abs(y)) * w)
        scale = exp2(where(max_magnitude > 1, -64, max_magnitude * 0 + 600))

        def sum_scaled_terms(term: Callable[[Value, Value], Value]) -> Value:
            return pair.sum(lambda x, y, w: where(w > 0, term(x * scale, y * scale) * w, 0))

        return finish((sum_scaled_terms(lambda x, y: abs(x - y)), sum_scaled_terms(denominator_term)), c)

    def is_in_range(totals: tuple[Value, Value]) -> Value:
        return is_finite(totals[0]) & is_in_safe_range(totals[1])

    # The errors of two sums add up in their ratio, so the runs are half as long.
    return Formula(
        name,
        step,
        finish,
        total_count=2,
        run_length=64,
        is_in_range=is_in_range,
        scaled_fallback=scaled_fallback,
        domain=domain,
        cost=3,
    )


BRAYCURTIS = Measure(
    "braycurtis",
    "Sum of absolute differences over the sum of absolute sums; the ecologist's dissimilarity.",
    make_weighted_bind(_make_ratio_formula("braycurtis", lambda x, y: abs(x + y), Domain.REAL), rescale_weights),
    Axioms.SEMIMETRIC,
    aliases=("czekanowski",),
    infinity="either",  # The denominator is 0 for opposite rows, and tiny for nearly opposite ones.
)
WEIGHTED_JACCARD = Measure(
    "weighted_jaccard",
    "One minus the sum of minima over the sum of maxima.",
    make_weighted_bind(_make_ratio_formula("weighted_jaccard", maximum, Domain.NON_NEGATIVE), rescale_weights),
    Axioms.METRIC,
    aliases=("ruzicka",),
    domain=Domain.NON_NEGATIVE,
    similarity=Similarity(),
)

_HAMMING_FORMULA = Formula(
    "hamming",
    lambda total, x, y, w, _: fma((x != y).astype(x.dtype), w, total),
    lambda total, c: total / c[0],
    cost=2,
)


def _bind_hamming(feature_count: int, *, w: Any = None, normalize: bool = True) -> Binding:
    weights = validate_weights(w, feature_count)
    if not validate_bool("normalize", normalize):
        return Binding(_HAMMING_FORMULA, weights, (1.0,))
    if weights is None:
        return Binding(_HAMMING_FORMULA, None, (feature_count,))
    return Binding(_HAMMING_FORMULA, rescale_weights(weights), (rescale_weights(weights).sum(),))


HAMMING = Measure(
    "hamming",
    "Fraction of the elements that differ; their number with normalize=False.",
    _bind_hamming,
    Axioms.METRIC,
    aliases=("matching", "hamm", "ha", "h"),
    scaling=Scaling.UNAFFECTED,
)
