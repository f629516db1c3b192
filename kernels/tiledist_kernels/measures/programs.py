"""A custom formula as a list of operations, with its interpreter and its static analyses."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Value, constant_like, exponential, maximum, minimum, rounding, sqrt, trigonometry, where

type Step = tuple[Any, ...]
"""("input", its index), ("constant", the float in hexadecimal), or an operation and its operands' step indices."""

type Program = tuple[Step, ...]
"""The last step is the result. A program is plain data, so it can be pickled, and its `repr` identifies its kernels."""


def _tan(x: Value) -> Value:
    return operator.truediv(*trigonometry.sin_cos(x))


def _sqrt_one_minus_square(x: Value) -> Value:
    return sqrt((1 - x) * (1 + x))


def _attach_cost(cost: float, **functions: Callable[..., Value]) -> dict[str, tuple[Callable[..., Value], float]]:
    return {name: (function, cost) for name, function in functions.items()}


def _get_functions(source: object, names: str) -> dict[str, Callable[..., Value]]:
    return {name: getattr(source, name) for name in names.split()}


COMPARISONS = ("lt", "le", "eq", "ne")
CONDITIONS = (*COMPARISONS, "and_", "or_", "xor", "invert")
"""The operations with a Boolean result. Only `where` and the last four take a Boolean operand."""

OPERATIONS = {
    **_attach_cost(0, **_get_functions(operator, "abs neg")),
    **_attach_cost(0.5, **_get_functions(operator, f"add sub mul {' '.join(CONDITIONS)}"), where=where),
    # These return the second operand if either is NaN, as Python's max and min return the first.
    **_attach_cost(0.5, max=lambda a, b: where(a > b, a, b), min=lambda a, b: where(a < b, a, b)),
    **_attach_cost(0.5, max_of_finite=maximum, min_of_finite=minimum),
    **_attach_cost(4, truediv=operator.truediv, sqrt=sqrt, **_get_functions(rounding, "copysign rint floor trunc")),
    **_attach_cost(12, **_get_functions(rounding, "fmod modulo floor_divide"), hypot=exponential.hypot),
    **_attach_cost(
        20, exp2=exponential.ieee_exp2, log2=exponential.ieee_log2, **_get_functions(exponential, "exp log log10")
    ),
    **_attach_cost(20, sin=lambda x: trigonometry.sin_cos(x)[0], cos=lambda x: trigonometry.sin_cos(x)[1], tan=_tan),
    **_attach_cost(30, atan2=trigonometry.atan2, atan=lambda x: trigonometry.atan2(x, constant_like(x, 1))),
    **_attach_cost(
        35,
        asin=lambda x: trigonometry.atan2(x, _sqrt_one_minus_square(x)),
        acos=lambda x: trigonometry.atan2(_sqrt_one_minus_square(x), x),
    ),
    **_attach_cost(40, **_get_functions(exponential, "expm1 log1p cbrt sinh cosh tanh asinh acosh atanh erf erfc")),
    **_attach_cost(50, pow=exponential.ieee_pow),
}
"""Each operation's function, and its `Formula.cost`."""


def evaluate_program(program: Program, *inputs: Value) -> list[Value]:
    """Return the value of every step of `program` for `inputs`."""
    values: list[Value] = []
    for name, *operands in program:
        if name == "input":
            values.append(inputs[operands[0]])
        elif name == "constant":
            values.append(constant_like(inputs[0], float.fromhex(operands[0])))
        else:
            values.append(OPERATIONS[name][0](*(values[i] for i in operands)))
    return values


def estimate_program_cost(program: Program) -> float:
    """Return the approximate cost of `program`, in units of one squared difference."""
    return sum(OPERATIONS[name][1] for name, *_ in program if name in OPERATIONS)


class _ExpressionProperties(NamedTuple):
    is_exact: bool = False
    """Whether float32 represents the value without rounding."""
    is_non_negative: bool = False
    degree: int = 0
    """The number of input factors in the value, which determines how early it underflows."""


def is_float32_safe(program: Program, *, exact_inputs: bool) -> bool:
    """Return whether no step amplifies float32 rounding: no rounded value cancels, is compared or enters a function."""
    properties: list[_ExpressionProperties] = []
    for name, *operands in program:
        if name == "input":
            properties.append(_ExpressionProperties(exact_inputs, degree=1))
            continue
        if name == "constant":
            constant = float.fromhex(operands[0])
            if math.isfinite(constant) and constant != 0 and not 1e-9 < abs(constant) < 1e9:
                return False
            properties.append(_ExpressionProperties(float(np.float32(constant)) == constant, constant >= 0))
            continue
        sources = [properties[i] for i in operands[name == "where" :]]
        is_exact = all(source.is_exact for source in sources)
        all_non_negative = all(source.is_non_negative for source in sources)
        degree = max(source.degree for source in sources)
        if name in ("abs", "neg", "where") or name.startswith(("max", "min")):
            is_clamped = name.startswith("max") and any(source.is_non_negative for source in sources)
            is_non_negative = name == "abs" or is_clamped or (all_non_negative and name != "neg")
            properties.append(_ExpressionProperties(is_exact, is_non_negative, degree))
        elif name in CONDITIONS and (is_exact or any(program[i] == ("constant", (0.0).hex()) for i in operands)):
            if degree > 1:
                return False
            properties.append(_ExpressionProperties(True))
        elif (name == "add" and (is_exact or all_non_negative)) or (name == "sub" and is_exact):
            properties.append(_ExpressionProperties(False, all_non_negative and name == "add", degree))
        elif name == "mul":
            is_non_negative = all_non_negative or operands[0] == operands[1]
            properties.append(_ExpressionProperties(False, is_non_negative, sources[0].degree + sources[1].degree))
        elif (name == "truediv" and sources[1].degree <= 1) or name == "sqrt":
            properties.append(_ExpressionProperties(False, all_non_negative or name == "sqrt", degree))
        else:
            return False
    return len(program) <= 48


def is_never_nan(program: Program) -> bool:
    """Return whether the result is provably not NaN for finite inputs."""
    finite_steps: set[int] = set()
    non_nan_steps: set[int] = set()
    for step_index, (name, *operands) in enumerate(program):
        is_selection = name in ("abs", "neg", "where") or name.startswith(("max", "min"))
        is_finite = name == "constant" and math.isfinite(float.fromhex(operands[0]))
        if is_finite or name in ("input", *CONDITIONS) or (is_selection and finite_steps.issuperset(operands)):
            finite_steps.add(step_index)
        preserves_non_nan = is_selection or (name == "mul" and operands[0] == operands[1])
        can_only_overflow = name in ("add", "sub", "mul") and finite_steps.issuperset(operands)
        if (
            step_index in finite_steps
            or can_only_overflow
            or (preserves_non_nan and non_nan_steps.issuperset(operands))
        ):
            non_nan_steps.add(step_index)
    return len(program) - 1 in non_nan_steps


def is_symmetric(program: Program) -> bool:
    """Return whether the result is provably bitwise invariant to swapping the two inputs."""
    form_ids: dict[Any, int] = {}

    def compute_normal_form(swap: bool) -> tuple[int, int]:
        """Return a sign and a form id. Expressions that round identically have the same id."""
        signed_forms: list[tuple[int, int]] = []
        form: tuple[Any, ...]
        for name, *operands in program:
            sign, form = 1, (name, operands[0] ^ swap if name == "input" else operands[0])
            if name in OPERATIONS:
                operand_forms = [signed_forms[i] for i in operands]
                sign_product = math.prod(operand_sign for operand_sign, _ in operand_forms)
                operand_ids = [form_id for _, form_id in operand_forms]
                if name == "neg":
                    signed_forms.append((-sign_product, operand_ids[0]))
                    continue
                if name in ("abs", "cos", "cosh", "hypot"):
                    form = (name, *sorted(operand_ids))
                elif name in ("mul", "truediv", "sin", "tan", "sinh", "tanh"):
                    sign, form = sign_product, (name, *(sorted(operand_ids) if name == "mul" else operand_ids))
                elif name == "sub" and operand_forms[0] != operand_forms[1]:
                    sign, form = (1 if operand_forms[0] < operand_forms[1] else -1), (name, *sorted(operand_forms))
                else:
                    commutes = name in ("add", "eq", "ne", "and_", "or_", "xor", "max_of_finite", "min_of_finite")
                    form = (name, *(sorted(operand_forms) if commutes else operand_forms))
            signed_forms.append((sign, form_ids.setdefault(form, len(form_ids))))
        return signed_forms[-1]

    return compute_normal_form(False) == compute_normal_form(True)
