"""Measures defined by a user's programs: `term` for each feature, a reduction, and `finish` for the total."""

import functools
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arithmetic import Value, constant_like, fma, maximum, minimum, where
from ..contract import Axioms, Binding, Elements, Formula, Measure
from ..pickling import STATE_VERSION, reject_legacy_names, use_public_path, validate_state_version
from .programs import Program, estimate_program_cost, evaluate_program, is_float32_safe, is_never_nan, is_symmetric

REDUCTIONS = ("sum", "mean", "max", "min")

reject_legacy_names(__name__, "custom_measure")


@use_public_path
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CustomMeasure(Measure):
    """A measure that `custom` returns. Pass it as `metric=`."""

    definition: tuple[Program, str, Program]

    @property
    def handle(self) -> Any:
        return self

    def __getstate__(self) -> dict[str, Any]:
        term, reduce, finish = self.definition
        return {"version": STATE_VERSION, "term": term, "reduce": reduce, "finish": finish}

    def __setstate__(self, state: dict[str, Any]) -> None:
        validate_state_version("tiledist.CustomMeasure", state)
        # The copy shares the cached measure's formula, and therefore its compiled kernels.
        vars(self).update(vars(build_custom_measure(state["term"], state["reduce"], state["finish"])))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomMeasure) and self.definition == other.definition

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<measure {self.name}>"


def _build_formula(name: str, term: Program, reduce: str, finish: Program) -> Formula:
    is_additive, sign = reduce in ("sum", "mean"), -1 if reduce == "min" else 1
    is_nan_free = is_never_nan(term)

    def accumulate(total: Value, x: Value, y: Value, w: Value, _: Sequence[Value]) -> Value:
        *values, value = evaluate_program(term, x, y)
        if is_additive:
            return fma(*(values[i] for i in term[-1][1:]), total) if term[-1][0] == "mul" else total + value
        if is_nan_free:
            return (maximum if reduce == "max" else minimum)(value, total)
        keeps_total = value <= total if reduce == "max" else value >= total
        return where(keeps_total | (total != total), total, value)  # NaN propagates.

    def finalize_distance(total: Value, constants: Sequence[Value]) -> Value:
        return evaluate_program(finish, total / constants[0] if reduce == "mean" else total)[-1]

    def is_in_range(total: Value) -> Value:
        # There is no wider fallback for float64. The margins allow for higher-degree `term` and `finish` programs.
        return total.dtype == np.float64 or (abs(total) > 2.0**-40) & (abs(total) < 2.0**60)

    def recompute_in_float64(pair: Elements, constants: Sequence[Value]) -> Value:
        def compute_term(x: Value, y: Value, _: Value) -> Value:
            return evaluate_program(term, x, y)[-1]

        if is_additive:
            return finalize_distance(pair.sum(compute_term), constants)
        has_nan = (
            pair.max(lambda x, y, w: where(compute_term(x, y, w) == compute_term(x, y, w), 0, constant_like(x, 1))) > 0
        )
        return finalize_distance(
            where(has_nan, np.nan, pair.max(lambda x, y, w: compute_term(x, y, w) * sign) * sign), constants
        )

    allows_float32 = _allows_float32(term, finish)
    return Formula(
        name,
        accumulate,
        finalize_distance,
        start=0.0 if is_additive else -sign * np.inf,
        run_length=128 if is_additive else None,
        is_in_range=is_in_range if allows_float32 else None,
        scaled_fallback=recompute_in_float64 if allows_float32 else None,
        cost=max(
            math.floor(
                estimate_program_cost(term)
                + (0.5 if is_additive or is_nan_free else 1.5)
                + estimate_program_cost(finish) / 16
            ),
            1,
        ),
    )


def _allows_float32(term: Program, finish: Program) -> bool:
    return is_float32_safe(term, exact_inputs=True) and is_float32_safe(finish, exact_inputs=False)


@functools.cache
def build_custom_measure(term: Program, reduce: str, finish: Program) -> CustomMeasure:
    """Return the measure of these programs. Its name is their digest, so only equal formulas share kernels."""
    name = f"custom_{hashlib.sha256(repr((term, reduce, finish)).encode()).hexdigest()[:20]}"
    formula, needs_float64 = _build_formula(name, term, reduce, finish), not _allows_float32(term, finish)
    return CustomMeasure(
        name,
        "A user's formula.",
        lambda feature_count: Binding(formula, constants=(feature_count,), needs_float64=needs_float64),
        Axioms.SYMMETRY if is_symmetric(term) else Axioms.NONE,
        infinity="either",
        definition=(term, reduce, finish),
    )
