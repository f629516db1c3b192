"""Rows as sets of their non-zero columns. Every distance is a ratio of the counts in a two-by-two table."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from ..arithmetic import Value, maximum, minimum, where
from ..contract import (
    Axioms,
    Binding,
    ContingencyCounts,
    Domain,
    Elements,
    InputType,
    Measure,
    Parameters,
    RowError,
    Scaling,
    SetFormula,
    Similarity,
)
from .dense.ratios import HAMMING
from .parameters import rescale_weights, validate_bool, validate_real, validate_weights

Ratio = Callable[[ContingencyCounts, Sequence[Value]], tuple[Value, Value]]

_MAX_PENALTY = 1e12
_EMPTY_OR_NOT_FINITE = "no set bit, or a NaN or infinite value"


def _update_contingency_counts(
    totals: Sequence[Value], x: Value, y: Value, w: Value, _: Sequence[Value]
) -> list[Value]:
    cases = (x != 0) & (y != 0), (x != 0) & (y == 0), (x == 0) & (y != 0), (x == 0) & (y == 0)
    return [where(case, total + w, total) for total, case in zip(totals, cases, strict=True)]


def _require_member(row: Elements) -> tuple[Callable[[Value, Value], Value], Value]:
    """The `Formula.prepare` of a measure that is undefined on the empty set. It leaves the values unchanged."""
    return lambda x, _: x, row.sum(lambda x, w: (x != 0).astype(np.float64) * w) > 0


def _describe_non_binary_row(advice: str, row: np.ndarray) -> RowError:
    return RowError(f"the value {row[(row != 0) & (row != 1)][0]}", 0, f"is neither 0 nor 1, {advice}")


def _make_set_formula(name: str, ratio: Ratio, **fields: Any) -> SetFormula:
    def finish(totals: Sequence[Value], c: Sequence[Value]) -> Value:
        # A single division of integers is correctly rounded: 3 / 10 equals the float 0.3.
        numerator, denominator = ratio(ContingencyCounts(*totals), c)
        return where(numerator == 0, numerator, numerator / denominator)

    return SetFormula(
        f"{name}_of_bits", _update_contingency_counts, finish, total_count=4, producer="sets", ratio=ratio, **fields
    )


def _make_set_measures(
    name: str,
    description: str,
    axioms: Axioms,
    ratio: Ratio,
    aliases: tuple[str, ...] = (),
    *,
    prepare: Any = None,
    weighted_finish: Any = None,
    **measure_fields: Any,
) -> tuple[Measure, Measure]:
    """Return a measure on packed bits and its weighted variant, which is a fold over dense rows."""
    formula = _make_set_formula(name, ratio, prepare=prepare, domain=measure_fields.get("domain", Domain.REAL))
    bits_binding = Binding(formula, needs_float64=True)
    finish = weighted_finish or formula.finish
    weighted_formula = replace(
        formula, name=f"{name}_of_weights", finish=finish, producer="dense", run_length=64, cost=6
    )

    def bind_weights(feature_count: int, *, w: Any = None) -> Binding:
        weights = validate_weights(w, feature_count)
        return Binding(
            weighted_formula,
            np.ones(feature_count) if weights is None else rescale_weights(weights),
            needs_float64=True,
        )

    bits_measure = Measure(
        name,
        description,
        lambda feature_count: bits_binding,
        axioms,
        aliases,
        input_type=InputType.BITS,
        **measure_fields,
    )
    return bits_measure, replace(bits_measure, bind=bind_weights, input_type=InputType.DENSE, scaling=Scaling.REFUSED)


def _make_mismatch_ratio(mismatches: Value, matches: Value) -> tuple[Value, Value]:
    return mismatches, mismatches + matches


def _compute_jaccard_ratio(counts: ContingencyCounts, _: Sequence[Value]) -> tuple[Value, Value]:
    return _make_mismatch_ratio(counts.mismatches, counts.both)


def _compute_dice_ratio(counts: ContingencyCounts, _: Sequence[Value]) -> tuple[Value, Value]:
    return _make_mismatch_ratio(counts.mismatches, 2 * counts.both)


JACCARD = _make_set_measures(
    "jaccard",
    "One minus the size of the intersection over that of the union.",
    Axioms.METRIC,
    _compute_jaccard_ratio,
    ("jacc", "ja", "j"),
    similarity=Similarity(),
)
TANIMOTO = _make_set_measures(
    "tanimoto",
    "Jaccard's distance between binary fingerprints; undefined on an empty one.",
    Axioms.METRIC,
    _compute_jaccard_ratio,
    prepare=_require_member,
    similarity=Similarity(),
    domain=Domain.BINARY,
    undefined_reason=_EMPTY_OR_NOT_FINITE,
    describe_domain_error=functools.partial(
        _describe_non_binary_row,
        "but tanimoto compares bits; use Bits for packed bytes, weighted_jaccard for counts, "
        "or jaccard to count every non-zero value as 1",
    ),
)
DICE = _make_set_measures(
    "dice",
    "One minus the size of the intersection over the mean size of the two sets.",
    Axioms.SEMIMETRIC,
    _compute_dice_ratio,
    similarity=Similarity(),
)
SORENSEN = _make_set_measures(
    "sorensen",
    "Dice's distance on rows of 0s and 1s, where it equals Bray-Curtis.",
    Axioms.SEMIMETRIC,
    _compute_dice_ratio,
    similarity=Similarity(),
    domain=Domain.BINARY,
    describe_domain_error=functools.partial(
        _describe_non_binary_row,
        "so sorensen is ambiguous; use dice for presence and absence, or braycurtis for amounts",
    ),
)
ROGERSTANIMOTO = _make_set_measures(
    "rogerstanimoto",
    "Fraction of the columns on which two sets disagree, with those counted twice.",
    Axioms.METRIC,
    lambda counts, _: _make_mismatch_ratio(2 * counts.mismatches, counts.both + counts.neither),
)
RUSSELLRAO = _make_set_measures(
    "russellrao",
    "Fraction of the columns that are not in both sets.",
    Axioms.SYMMETRY | Axioms.TRIANGLE,
    lambda counts, _: _make_mismatch_ratio(counts.mismatches + counts.neither, counts.both),
)
SOKALSNEATH = _make_set_measures(
    "sokalsneath",
    "Jaccard's distance, with disagreements counted twice.",
    Axioms.METRIC,
    lambda counts, _: _make_mismatch_ratio(2 * counts.mismatches, counts.both),
)


def _compute_yule_ratio(counts: ContingencyCounts, _: Sequence[Value]) -> tuple[Value, Value]:
    discordant = counts.only_x * counts.only_y
    return 2 * discordant, discordant + counts.both * counts.neither


def _finish_weighted_yule(totals: Sequence[Value], _: Sequence[Value]) -> Value:
    """Return Yule's distance from quotients, because the product of two small weights could underflow."""
    both, only_x, only_y, neither = totals
    min_discordant, min_concordant = minimum(only_x, only_y), minimum(both, neither)
    odds = where(
        min_concordant == 0,
        min_concordant,
        maximum(both, neither) / maximum(only_x, only_y) * (min_concordant / min_discordant),
    )
    return where(min_discordant == 0, min_discordant, 2 / (1 + odds))


YULE = _make_set_measures(
    "yule",
    "One minus Yule's Q, from 0 to 2.",
    Axioms.SEMIMETRIC,
    _compute_yule_ratio,
    weighted_finish=_finish_weighted_yule,
)

_TVERSKY_FORMULA = _make_set_formula(
    "tversky",
    lambda counts, c: _make_mismatch_ratio(c[0] * counts.only_x + c[1] * counts.only_y, counts.both),
    prepare=_require_member,
)


def _validate_penalty(name: str, value: Any) -> float:
    penalty = validate_real(name, value)
    if not (penalty == 0 or 1 / _MAX_PENALTY <= penalty <= _MAX_PENALTY):
        raise ValueError(f"{name} must be 0, or from {1 / _MAX_PENALTY:g} to {_MAX_PENALTY:g}, not {value}")
    return penalty


def _bind_tversky(
    feature_count: int,
    *,
    alpha: Annotated[float, "Tversky's weight of the query's own bits."] = 1,
    beta: Annotated[float, "Tversky's weight of the other row's own bits."] = 1,
) -> Binding:
    return Binding(
        _TVERSKY_FORMULA,
        constants=(_validate_penalty("alpha", alpha), _validate_penalty("beta", beta)),
        needs_float64=True,
    )


def _reject_zero_penalties(parameters: Parameters, *_: Any) -> Parameters:
    """The `Measure.fit` of tversky. Unlike `bind`, it does not run on unpickling, so every stored Index opens."""
    if not any(_validate_penalty(name, parameters.get(name, 1)) for name in ("alpha", "beta")):
        raise ValueError("alpha and beta are both 0, which puts even disjoint sets at distance 0; make one positive")
    return parameters


TVERSKY = Measure(
    "tversky",
    "Jaccard's distance, with the first set's own members weighted by alpha and the second's by beta.",
    _bind_tversky,
    Axioms.IDENTITY,
    fit=_reject_zero_penalties,
    undefined_reason=_EMPTY_OR_NOT_FINITE,
    input_type=InputType.BITS,
    similarity=Similarity(),
)

_HAMMING_FORMULA = _make_set_formula("hamming", lambda counts, c: (counts.mismatches, c[0]))


def _bind_hamming(feature_count: int, *, normalize: bool = True) -> Binding:
    return Binding(
        _HAMMING_FORMULA, constants=(feature_count if validate_bool("normalize", normalize) else 1,), needs_float64=True
    )


_HAMMING = replace(HAMMING, bind=_bind_hamming, input_type=InputType.BITS)

SETS = (*JACCARD, *TANIMOTO, *DICE, *SORENSEN, *ROGERSTANIMOTO, *RUSSELLRAO, *SOKALSNEATH, *YULE, TVERSKY, _HAMMING)
