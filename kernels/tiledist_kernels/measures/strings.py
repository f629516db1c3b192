"""Distances between strings of Unicode code points. The inner loops are in `algorithms.edit_distance`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from ..algorithms import edit_distance
from ..algorithms.edit_distance import MAX_PREFIX_LENGTH, StringFormula, StringPair
from ..algorithms.evaluation import to_float64
from ..algorithms.strings import Strings
from ..arithmetic import Value, fma, maximum, minimum, where, where_lazy
from ..contract import Axioms, Binding, InputType, Measure, RowLocation, Similarity, make_row_error
from .parameters import validate_bool, validate_real
from .processing import make_process_transform

_make_string_measure = functools.partial(
    Measure, undefined_reason="a null in place of a string, or one that process empties", input_type=InputType.STRINGS
)

_WHEN_NORMALIZED = Similarity(required_parameter="normalize")

_BOOST_THRESHOLD = 0.3
"""The Jaro distance below which Winkler rewards a common prefix."""


def _make_edit_distance_bind(
    name: str, counts: Callable[[StringPair], list[Value]], *, sums_lengths: bool = False
) -> Callable[..., Binding]:
    """Return the `bind` of an edit count. Its maximum is the longer length, or with `sums_lengths` the sum of both."""

    def compute_max_edits(m: Value, n: Value) -> Value:
        return m + n if sums_lengths else maximum(m, n)

    make_formula = functools.partial(StringFormula, compute_counts=counts, sums_deficits=sums_lengths, cost=2)
    count_formula = make_formula(
        name,
        is_normalized=False,
        finish=lambda totals, _: to_float64(totals[2]),
        max_deficit=lambda distance, *_: distance,
    )
    normalized_formula = make_formula(
        f"normalized_{name}",
        finish=lambda totals, _: to_float64(totals[2]) / to_float64(maximum(compute_max_edits(*totals[:2]), 1)),
        max_deficit=lambda distance, m, n, _: distance * maximum(compute_max_edits(m, n), 1),
    )

    def bind(feature_count: int, *, normalize: bool = False, process: Any = None) -> Binding:
        return Binding(
            normalized_formula if validate_bool("normalize", normalize) else count_formula,
            transform=make_process_transform(process),
        )

    return bind


def _require_equal_lengths(inputs: Mapping[str, Strings], paired: bool) -> None:
    operands = [(name, np.flatnonzero(~rows.missing), rows.lengths) for name, rows in inputs.items()]
    first_name, first_rows, first_lengths = operands[0]
    if not all(len(rows) for _, rows, _ in operands):
        return
    for name, rows, lengths in operands:
        rows = np.intersect1d(rows, first_rows, assume_unique=True) if paired else rows
        other_rows = rows if paired else np.full_like(rows, first_rows[0])
        if len(mismatched := np.flatnonzero(lengths[rows] != first_lengths[other_rows])):
            row, other_row = rows[mismatched[0]], other_rows[mismatched[0]]
            raise make_row_error(
                "row {0.row} of {0.name} has length {1} and row {2.row} of {2.name} has length {3}, "
                "but hamming compares equally long strings; levenshtein takes any",
                *(RowLocation(name, row), lengths[row], RowLocation(first_name, other_row), first_lengths[other_row]),
            )


def _compute_jaro_fraction(m: Value, n: Value, match_count: Value, transposition_count: Value) -> tuple[Value, Value]:
    """Return the numerator and the denominator of the Jaro distance. No term is negative, so nothing cancels."""
    length_product = m * n
    unmatched = (m - match_count) * n + (n - match_count) * m
    return unmatched * match_count + transposition_count * length_product, length_product * match_count * 3


def _finish_jaro(totals: Sequence[Value], _: Sequence[Value]) -> Value:
    m, n, match_count, transposition_count = map(to_float64, totals[:4])
    numerator, denominator = _compute_jaro_fraction(m, n, match_count, transposition_count)
    # A single division makes mathematically equal distances bitwise equal.
    return where(match_count > 0, numerator / denominator, minimum(m + n, 1))


def _finish_jaro_winkler(totals: Sequence[Value], c: Sequence[Value]) -> Value:
    distance, prefix = _finish_jaro(totals, c), to_float64(totals[4])

    def is_below_threshold() -> Value:
        # The products can wrap for very long strings, but this near the threshold their difference fits int64.
        numerator, denominator = _compute_jaro_fraction(*(count.astype(np.int64) for count in totals[:4]))
        return numerator * 10 - denominator * 3 < 0

    is_decided = (abs(distance - _BOOST_THRESHOLD) > 1e-12) | (prefix == 0)
    is_boosted = where_lazy(is_decided, distance < _BOOST_THRESHOLD, is_below_threshold)
    return where(is_boosted, distance * maximum(fma(prefix, -c[0], 1), 0), distance)


def _compute_jaro_max_edits(distance: Value, m: Value, n: Value, _: Sequence[Value]) -> Value:
    return 3 * distance * maximum(maximum(m, n), 1)


def _compute_winkler_max_edits(distance: Value, m: Value, n: Value, c: Sequence[Value]) -> Value:
    unboosted = minimum(distance / maximum(fma(c[0], -MAX_PREFIX_LENGTH, 1), 0), _BOOST_THRESHOLD + 1e-12)
    return _compute_jaro_max_edits(maximum(distance, unboosted), m, n, c)


_make_jaro_formula = functools.partial(StringFormula, sums_deficits=True, has_banded_matches=False, cost=6)
_JARO = _make_jaro_formula(
    "jaro",
    finish=_finish_jaro,
    total_count=4,
    compute_counts=edit_distance.count_jaro_matches,
    max_deficit=_compute_jaro_max_edits,
)
_JARO_WINKLER = _make_jaro_formula(
    "jaro_winkler",
    finish=_finish_jaro_winkler,
    total_count=5,
    compute_counts=functools.partial(edit_distance.count_jaro_matches, prefix=True),
    max_deficit=_compute_winkler_max_edits,
)


def _bind_jaro(feature_count: int, *, process: Any = None) -> Binding:
    return Binding(_JARO, transform=make_process_transform(process))


def _bind_jaro_winkler(
    feature_count: int,
    *,
    prefix_weight: Annotated[float, "What jaro_winkler gives a common prefix. [default: 0.1]"] = 0.1,
    process: Any = None,
) -> Binding:
    if not 0 <= (weight := validate_real("prefix_weight", prefix_weight)) <= 1:
        raise ValueError(f"prefix_weight is {weight}, but it must be from 0 to 1; 0.1 is usual")
    return Binding(_JARO_WINKLER, constants=(weight,), transform=make_process_transform(process))


# The normalized edit distances break the triangle inequality, and axioms must hold for every parameter.
LEVENSHTEIN = _make_string_measure(
    "levenshtein",
    "Fewest insertions, deletions and substitutions that turn one string into the other.",
    _make_edit_distance_bind("levenshtein", edit_distance.count_edits),
    Axioms.SEMIMETRIC,
    similarity=_WHEN_NORMALIZED,
)
OSA = _make_string_measure(
    "osa",
    "Optimal string alignment: as levenshtein, with a swap of two adjacent characters as one edit.",
    _make_edit_distance_bind("osa", functools.partial(edit_distance.count_edits, swaps=True)),
    Axioms.SEMIMETRIC,
    similarity=_WHEN_NORMALIZED,
)
INDEL = _make_string_measure(
    "indel",
    "Fewest insertions and deletions that turn one string into the other.",
    _make_edit_distance_bind("indel", edit_distance.count_indels, sums_lengths=True),
    Axioms.SEMIMETRIC,
    similarity=_WHEN_NORMALIZED,
)
HAMMING = _make_string_measure(
    "hamming",
    "Number of positions at which two equally long strings differ.",
    _make_edit_distance_bind("string_hamming", edit_distance.count_mismatches),
    Axioms.METRIC,
    validate_pairs=_require_equal_lengths,
)
JARO = _make_string_measure(
    "jaro", "1 minus the Jaro similarity of two strings.", _bind_jaro, Axioms.SEMIMETRIC, similarity=Similarity()
)
JARO_WINKLER = _make_string_measure(
    "jaro_winkler",
    "1 minus the Jaro-Winkler similarity, which favors strings that start alike.",
    _bind_jaro_winkler,
    Axioms.SEMIMETRIC,
    similarity=Similarity(),
)
