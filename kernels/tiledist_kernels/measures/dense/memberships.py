"""Distances between fuzzy sets, whose elements are memberships."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...contract import Axioms, Binding, Domain, InputType, Measure, RowError
from .differences import CITYBLOCK_FORMULA, EUCLIDEAN_FORMULA

_HAMMING_FORMULA = replace(
    CITYBLOCK_FORMULA, name="fuzzy_gaps", domain=Domain.UNIT, is_in_range=None, scaled_fallback=None
)
# One division of the sum: crisp sets that differ in 3 of 10 members are then exactly 0.3 apart.
_RELATIVE_HAMMING_FORMULA = replace(_HAMMING_FORMULA, name="mean_gap", finish=lambda total, c: total / c[0], norm=None)
_FUZZY_EUCLIDEAN_FORMULA = replace(EUCLIDEAN_FORMULA, name="fuzzy_length", domain=Domain.UNIT)


def _describe_invalid_membership(row: np.ndarray) -> RowError:
    column = int(((row < 0) | (row > 1)).argmax())
    return RowError(f"the membership {float(row[column])}", 0, f"(column {column}) is outside [0, 1]")


def _make_fuzzy_measure(name: str, description: str, bind: Callable[[int], Binding]) -> Measure:
    return Measure(
        name,
        description,
        bind,
        Axioms.METRIC,
        domain=Domain.UNIT,
        describe_domain_error=_describe_invalid_membership,
        input_type=InputType.MEMBERSHIPS,
    )


FUZZY_SETS = (
    _make_fuzzy_measure(
        "fuzzy_hamming",
        "Sum of the absolute differences of memberships.",
        lambda feature_count: Binding(_HAMMING_FORMULA),
    ),
    _make_fuzzy_measure(
        "fuzzy_euclidean",
        "Euclidean distance between memberships.",
        lambda feature_count: Binding(_FUZZY_EUCLIDEAN_FORMULA),
    ),
    _make_fuzzy_measure(
        "fuzzy_relative_hamming",
        "Mean absolute difference of memberships.",
        lambda feature_count: Binding(_RELATIVE_HAMMING_FORMULA, None, (feature_count,)),
    ),
    _make_fuzzy_measure(
        "fuzzy_relative_euclidean",
        "Root of the mean squared difference of memberships.",
        lambda feature_count: Binding(_FUZZY_EUCLIDEAN_FORMULA, np.full(feature_count, 1 / feature_count)),
    ),
)
