"""The evaluation of a `Formula` on rows and pairs: the part of every kernel that both back ends share.

These functions are themselves written in `arithmetic`. A back end supplies the loads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..arithmetic import Value, constant_like, is_finite, loop, maximum, minimum, where, where_lazy
from ..contract import CONSTANT_COUNT, Domain, Elements, Formula, RowStatus, Variant


def to_float64(value: Value) -> Value:
    """Return `value` as float64, or a Python number unchanged."""
    return value.astype(np.float64) if hasattr(value, "astype") else value


def add_compensated(total: Value, partial: Value) -> tuple[Value, Value]:
    """Return `total + partial` and its rounding error, which is the initial value of the next run."""
    new_total = total + partial
    error = partial - (new_total - total)
    return new_total, where(is_finite(error), error, 0)  # An infinite total has no rounding error.


def fold_features(
    feature_count: Value, run_length: int | None, step: Callable[..., list[Value]], start: list[Value]
) -> list[Value]:
    """Apply `step(feature, totals)` to each feature in order; with `run_length`, as a compensated sum of runs."""
    return fold_runs(
        feature_count,
        run_length,
        lambda feature_start, feature_stop, totals: loop(feature_start, feature_stop, 1, step, totals),
        start,
    )


def fold_runs(
    feature_count: Value, run_length: int | None, fold_range: Callable[..., list[Value]], start: list[Value]
) -> list[Value]:
    """Fold as `fold_features` does, with the back end's own loop: `fold_range(feature_start, feature_stop, totals)`."""
    if run_length is None:
        return fold_range(0, feature_count, start)
    total_count = len(start)

    def add_run(feature_start: Value, state: list[Value]) -> list[Value]:
        partials = fold_range(feature_start, minimum(feature_start + run_length, feature_count), state[total_count:])

        def add_partials(_: Value, __: Value) -> list[Value]:
            totals, errors = zip(*map(add_compensated, state[:total_count], partials), strict=True)
            return [*totals, *errors]

        # This loop has one iteration, or none if there is only one run.
        return loop(run_length, minimum(feature_count, run_length + 1), 1, add_partials, [*partials, *start])

    return loop(0, feature_count, run_length, add_run, start * 2)[:total_count]


def make_initial_totals(formula: Formula, zero: Value) -> list[Value]:
    """Return a pair's totals before the first step."""
    return [constant_like(zero, formula.start)] * formula.total_count


def load_weight(variant: Variant, feature: Value, load_constant: Callable[[Value], Value]) -> Value:
    """Return the `w` of `feature`. `load_constant(index)` loads an element of `KernelSpec.constants`."""
    weight_count = variant.formula.weights_per_feature
    if not variant.weighted:
        return 1.0
    if weight_count == 1:
        return load_constant(CONSTANT_COUNT + feature)
    return tuple(load_constant(feature * weight_count + (CONSTANT_COUNT + i)) for i in range(weight_count))


def apply_step(
    formula: Formula, totals: Sequence[Value], x: Value, y: Value, w: Value, c: Sequence[Value]
) -> list[Value]:
    """Apply one step of `formula` to a list of totals. `x` may be a tuple that includes its precomputed value."""
    if formula.precompute is not None and not isinstance(x, tuple):
        x = x, formula.precompute(x)
    if formula.total_count == 1:
        return [formula.step(totals[0], x, y, w, c)]
    return list(formula.step(tuple(totals), x, y, w, c))


@dataclass(eq=False, repr=False)
class ElementReader:
    """An implementation of `Elements` on a back end's loads."""

    count: Value
    read: Callable[[Value], Sequence[Value]]
    """Loads a feature's `(x, w)` or `(x, y, w)`, in the work dtype."""
    zero: Value
    """0 in the work dtype, with the shape of an element."""

    @property
    def is_float32(self) -> bool:
        return bool(self.zero.dtype == np.float32)

    def apply(self, term: Callable[..., Value], feature: Value) -> Value:
        """Return `term` evaluated on `feature`, in float64."""
        return term(*map(to_float64, self.read(feature)))

    def sum(self, term: Callable[..., Value]) -> Value:
        return fold_features(
            self.count, 128, lambda f, total: [total[0] + self.apply(term, f)], [to_float64(self.zero)]
        )[0]

    def max(self, term: Callable[..., Value]) -> Value:
        start = [to_float64(self.zero) - np.inf]
        return fold_features(
            self.count, None, lambda f, max_value: [maximum(self.apply(term, f), max_value[0])], start
        )[0]


def update_domain_check(domain: Domain, x: Value, state: Sequence[Value]) -> list[Value]:
    """Return the state of a row's domain check after its element `x`. The initial state is two zeros."""
    nan_total, domain_check = state
    if domain is Domain.REAL_OR_MISSING:
        return [where(x == x, x, 0) * 0 + nan_total, where(x == x, constant_like(x, 1), domain_check)]
    if domain in (Domain.NON_NEGATIVE, Domain.UNIT):
        domain_check = minimum(x if domain is Domain.NON_NEGATIVE else x * (1 - x), domain_check)
    if domain is Domain.BINARY:
        domain_check = where((x == 0) | (x == 1), domain_check, -1)
    return [x * 0 + nan_total, domain_check]  # 0 times a NaN or an infinity is NaN, which propagates.


def get_row_status(domain: Domain, state: Sequence[Value], is_usable: Value = True) -> Value:
    """Return the `RowStatus` of a row from the final `state` of its domain check."""
    nan_total, domain_check = state
    is_finite_row = nan_total == 0
    is_defined = is_finite_row & (domain_check > 0) if domain is Domain.REAL_OR_MISSING else is_finite_row
    status = where(is_defined & is_usable, constant_like(nan_total, 0), float(RowStatus.UNDEFINED))
    return where(is_finite_row & (domain_check < 0), float(RowStatus.OUTSIDE_DOMAIN), status)


def inspect_row(formula: Formula, row: ElementReader) -> tuple[Callable[[Value], Value] | None, Value]:
    """Return a function from a feature to its prepared element (None without `prepare`), and the `RowStatus`."""
    state = fold_features(
        row.count,
        None,
        lambda f, state: update_domain_check(formula.domain, row.read(f)[0], state),
        [row.zero, row.zero],
    )
    if formula.domain is Domain.CORNERS:
        left, top, right, bottom = (row.read(f)[0] for f in range(4))
        state[1] = minimum(right - left, bottom - top)
    if formula.prepare is None:
        return None, get_row_status(formula.domain, state)
    prepare_element, is_usable = formula.prepare(row)
    return lambda f: row.apply(prepare_element, f).astype(row.zero.dtype), get_row_status(
        formula.domain, state, is_usable
    )


def get_nan_addend(status: Value) -> Value:
    """Return what a row adds to each of its distances: 0, or NaN if `status` is not `VALID`."""
    return where(status == 0, status, np.nan)


def _round_to_float16(value: Value) -> Value:
    """Return `value` rounded to the nearest float16, in the dtype of `value`."""
    magnitude = abs(value)
    uint_dtype, mantissa_bits = f"u{value.dtype.itemsize}", np.finfo(value.dtype).nmant
    binade = ((minimum(maximum(magnitude, 2.0**-14), 2.0**16).view(uint_dtype) >> mantissa_bits) << mantissa_bits).view(
        value.dtype
    )
    rounding_bias = binade * (1.5 * 2.0 ** (mantissa_bits - 10))
    rounded = (value + rounding_bias) - rounding_bias
    return where(is_finite(value) & (abs(rounded) > 65504), value * np.inf, rounded)


def finalize_distance(
    variant: Variant,
    totals: Sequence[Value],
    c: Sequence[Value],
    nan_addend: Value,
    pair: Elements | None,
    are_identical: Callable[[], Value] | None = None,
) -> tuple[Value, Value]:
    """Return a pair's distance in the stored dtype, and whether its totals are in range (True if they always are).

    `nan_addend` is the sum of both rows' NaN addends. With `pair`, an out-of-range distance is recomputed by the scaled
    fallback; without it, the caller must call again with `pair`. `are_identical()` tells whether the rows are equal, in
    which case a total of 0 needs no fallback.
    """
    formula = variant.formula
    total = totals[0] if formula.total_count == 1 else tuple(totals)
    distance = formula.finish(total, c)
    is_in_range: Value = True
    if formula.is_in_range is not None and (scaled_fallback := formula.scaled_fallback) is not None:
        is_in_range = formula.is_in_range(total) | (nan_addend != nan_addend)
        if are_identical is not None:
            is_in_range = where_lazy(is_in_range, is_in_range, lambda: (totals[0] == 0) & are_identical())
        if pair is not None:
            distance = where_lazy(
                is_in_range, distance, lambda: scaled_fallback(pair, [*map(to_float64, c)]).astype(variant.work)
            )
    distance = distance + nan_addend
    if variant.result != variant.stored:
        distance = _round_to_float16(distance)
    return distance.astype(variant.stored), is_in_range
