"""Gower's distance: the weighted mean difference over the columns that two rows of a mixed table both have."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Value, fma, minimum, where
from ..contract import Array, Axioms, Backend, Binding, Domain, Formula, InputType, Measure, RowError, Similarity
from .gower_fitting import convert_to_microseconds, fit_columns, get_numeric_values
from .parameters import rescale_weights
from .tables import Column, as_table

_SKIPPED_WEIGHT_FACTOR = 2.0**-100


def _add_column(totals: Sequence[Value], x: Value, y: Value, w: Sequence[Value], _: Any) -> tuple[Value, Value]:
    weight, weight_per_unit, max_difference, min_sum = w
    is_included = x + y >= min_sum  # False for a missing value, which is NaN.
    difference = where(is_included, minimum(abs(x - y), max_difference), 0)
    return fma(difference, weight_per_unit, totals[0]), totals[1] + where(is_included, weight, 0)


def _add_column_with_skipped_weight(
    totals: Sequence[Value], x: Value, y: Value, w: Sequence[Value], c: Sequence[Value]
) -> tuple[Value, Value]:
    # Two false values add c[0] times their weight, which any counted column's weight absorbs without changing a bit.
    # Rows that share only false values are then at distance 0, and rows that share no column are still at 0 / 0.
    weight, _, _, min_sum = w
    total, total_weight = _add_column(totals, x, y, w, c)
    return total, total_weight + where(x + y < min_sum, weight * c[0], 0)


_GOWER_FORMULA = Formula(
    "gower",
    _add_column,
    lambda totals, _: totals[0] / totals[1],
    total_count=2,
    weights_per_feature=4,
    domain=Domain.REAL_OR_MISSING,
    cost=5,
)
_ASYMMETRIC_GOWER_FORMULA = replace(_GOWER_FORMULA, name="asymmetric_gower", step=_add_column_with_skipped_weight)


class _ColumnRule(NamedTuple):
    """How one column is encoded and compared."""

    encode: Callable[[Column], np.ndarray]
    """Returns the column's values as float64."""
    span: float
    """The difference between encoded values that contributes 1, or 0 if the column always contributes 0."""
    max_difference: float = np.inf
    """Differences are clamped to this value."""
    min_sum: float = -np.inf
    """The column is skipped for a pair of values with a smaller sum."""


def _make_category_encoder(codes: Mapping[Any, int], reason: str | None) -> Callable[[Column], np.ndarray]:
    """Return a function that maps values to `codes`. An unknown value raises with `reason`, or is -1 without one."""

    def encode_column(column: Column) -> np.ndarray:
        values, value_indices = column.factorize()
        encoded = np.array([np.nan if value is None else codes.get(value, -1) for value in values], np.float64)[
            value_indices
        ]
        if reason and (encoded < 0).any():
            row = int(np.argmax(encoded < 0))
            raise RowError(f"{values[value_indices[row]]!r} in column {column.label!r}", row, reason)
        return encoded

    return encode_column


def _reject_rounded_values(column: Column, rounded: np.ndarray) -> None:
    may_be_rounded = abs(rounded) >= 2**53
    if column.levels is not None:  # The reader leaves a level a Decimal only if float64 would round it.
        may_be_rounded |= np.isin(
            column.values, [i for i, level in enumerate(column.levels) if isinstance(level, Decimal)]
        )
    for row in np.flatnonzero(may_be_rounded).tolist():
        exact = int(column.values[row]) if column.levels is None else column.levels[column.values[row]]
        if exact != float(rounded[row]):
            reason = "has more digits than float64 holds; make the column nominal, or subtract a common offset"
            raise RowError(f"{exact} in column {column.label!r}", row, reason)


def _make_numeric_rule(value_range: tuple[Any, Any] | None) -> _ColumnRule:
    def to_float64(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind in "mM":
            return convert_to_microseconds(
                values, np.zeros((), values.dtype) if value_range is None else np.asarray(value_range[0])
            )
        return values.astype(np.float64, copy=False)

    low, high = to_float64(np.array(value_range or (0, 0))).tolist()
    # A power of two scales exactly, and brings any range near 1.
    exponent = math.frexp(high - low)[1] if high - low < np.inf else 1025
    span = math.ldexp(high, -exponent) - math.ldexp(low, -exponent)

    def encode_column(column: Column) -> np.ndarray:
        encoded = to_float64(get_numeric_values(column))
        if column.value_type == "numbers" and column.values.dtype.kind in "iu":
            _reject_rounded_values(column, encoded)
        if not span:
            return np.where(np.isfinite(encoded), 0, encoded)
        with np.errstate(over="ignore", under="ignore"):
            return encoded * 2.0**-exponent if exponent > -1000 else np.ldexp(encoded, -exponent)

    return _ColumnRule(encode_column, span)


def _make_rule(kind: str, value_range: tuple[Any, Any] | None, categories: Sequence[Any]) -> _ColumnRule:
    codes = {value: code for code, value in enumerate(categories)}
    if kind == "nominal":
        return _ColumnRule(_make_category_encoder(codes, None), 1, max_difference=1)
    if kind == "ordinal":
        reason = "is not one of the column's levels; list them all in categories"
        return _ColumnRule(_make_category_encoder(codes, reason), max(len(codes) - 1, 0))
    if kind == "asymmetric":
        return _ColumnRule(
            _make_category_encoder({0: 0, 1: 1}, "is not true, false, 1 or 0, as an asymmetric column's values are"),
            1,
            min_sum=1,
        )
    return _make_numeric_rule(value_range)


def _encode_table(
    table: Any, backend: Backend, *, labels: list[Hashable], rules: Mapping[Hashable, _ColumnRule]
) -> Array:
    columns, encoded = as_table(table).map_by_label(labels), np.empty((len(rules), len(table)))
    for encoded_column, (label, rule) in zip(encoded, rules.items(), strict=True):
        encoded_column[:] = rule.encode(columns[label]) if columns[label].value_type else np.nan
    return backend.to_device(encoded).T


def _bind(
    feature_count: int, *, w: Any = None, kinds: Any = None, ranges: Any = None, categories: Any = None
) -> Binding:
    labels = list(kinds or range(feature_count))
    # Summing in sorted label order makes the result bitwise invariant to the column order of the first input.
    sorted_labels = sorted(labels, key=str)
    rules = {
        label: _make_rule(kinds[label], ranges.get(label), categories.get(label, ()))
        if kinds
        else _make_rule("nominal", None, ())
        for label in sorted_labels
    }
    weights = rescale_weights(np.array([w[label] if w else 1.0 for label in sorted_labels]))
    feature_weights = [
        (weight, weight / rule.span if rule.span else 0, rule.max_difference, rule.min_sum)
        for weight, rule in zip(weights, rules.values(), strict=True)
    ]
    transform = functools.partial(_encode_table, labels=labels, rules=rules)
    constants = (weights[weights > 0].min() * _SKIPPED_WEIGHT_FACTOR,)
    formula = _ASYMMETRIC_GOWER_FORMULA if "asymmetric" in (kinds or {}).values() else _GOWER_FORMULA
    return Binding(formula, np.array(feature_weights), constants, transform, needs_float64=True)


GOWER = Measure(
    "gower",
    "Mean difference over a table's numeric, date, nominal, ordinal and binary columns, skipping missing values.",
    _bind,
    Axioms.SEMIMETRIC,
    domain=Domain.REAL_OR_MISSING,
    fit=fit_columns,
    undefined_reason="an infinite value, or only missing values",
    input_type=InputType.TABLE,
    similarity=Similarity(),
)
