"""Symbolic implementations of the built-in, `math` and NumPy functions."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .symbols import Symbol, record_operation, record_power

Function = Callable[..., Any]

_FLOAT64_MAX = float(np.finfo(float).max)


def _make_builtin_extremum(name: str) -> Function:
    """Return Python's max or min, which keep the earlier operand unless the later one is strictly more extreme."""

    def compute_extremum(*operands: Any, **options: Any) -> Any:
        values = list(operands[0]) if len(operands) == 1 else operands
        if options or not all(isinstance(value, Symbol | int | float) for value in values):
            return {"max": max, "min": min}[name](values, **options)
        return functools.reduce(lambda current, new: _select_extremum(name, new, current), values)

    return compute_extremum


def _select_extremum(name: str, new: Any, current: Any) -> Any:
    if isinstance(new, Symbol) or isinstance(current, Symbol):
        return record_operation(name, new, current)
    return {"max": max, "min": min}[name](current, new)


def _make_numpy_extremum(name: str) -> Function:
    """Return NumPy's maximum or minimum, which is NaN if either operand is."""

    def compute_extremum(a: Any, b: Any) -> Any:
        if not isinstance(b, Symbol) or b.is_finite:
            return b if b != b and not isinstance(b, Symbol) else _select_extremum(name, b, a)
        return record_operation("where", b != b, b, _select_extremum(name, b, a))

    return lambda a, b: compute_extremum(a, b) if isinstance(a, Symbol) else compute_extremum(b, a)


_maximum, _minimum = _make_numpy_extremum("max"), _make_numpy_extremum("min")


def _make_nan_skipping_extremum(name: str) -> Function:
    return lambda a, b: record_operation("where", a != a, b, record_operation(name, b, a))


def _clip(value: Any, a_min: Any = None, a_max: Any = None) -> Any:
    value = value if a_min is None else np.maximum(value, a_min)
    return value if a_max is None else np.minimum(value, a_max)


def _nan_to_num(value: Any, *, nan: Any = 0.0, posinf: Any = _FLOAT64_MAX, neginf: Any = -_FLOAT64_MAX) -> Any:
    bounded = record_operation(
        "where", value == math.inf, posinf, record_operation("where", value == -math.inf, neginf, value)
    )
    return record_operation("where", value != value, nan, bounded)


def _log(value: Any, base: Any = None) -> Any:
    return record_operation("log", value) if base is None else np.log2(value) / np.log2(base)


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    return (a == b) | ((abs(a - b) <= _maximum(rel_tol * _maximum(abs(a), abs(b)), abs_tol)) & np.isfinite(a - b))


def _log_add_exp(a: Any, b: Any) -> Any:
    return record_operation("where", a == b, a + math.log(2), _maximum(a, b) + np.log1p(np.exp(-abs(a - b))))


def _make_recorders(*names: str) -> dict[str, Function]:
    return {name: functools.partial(record_operation, name) for name in names}


_MATH_AND_NUMPY_FUNCTIONS: dict[str, Function] = {
    **_make_recorders(
        "sqrt", "cbrt", "exp", "exp2", "expm1", "log2", "log10", "log1p", "floor", "trunc", "fmod", "copysign"
    ),
    **_make_recorders(
        "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"
    ),
    "log": _log,
    "pow": record_power,
    "fabs": abs,
    "ceil": math.ceil,
    "hypot": lambda *coordinates: (
        functools.reduce(np.hypot, coordinates) if len(coordinates) != 2 else record_operation("hypot", *coordinates)
    ),
    "degrees": lambda value: value * (180 / math.pi),
    "radians": lambda value: value * (math.pi / 180),
    "isnan": lambda value: value != value,
    "isinf": lambda value: abs(value) == math.inf,
    "isfinite": lambda value: abs(value) < math.inf,
}
"""The functions that have the same name in `math` and in NumPy."""

FUNCTIONS: dict[Any, Function] = {
    **{
        getattr(module, name): function for name, function in _MATH_AND_NUMPY_FUNCTIONS.items() for module in (math, np)
    },
    math.erf: functools.partial(record_operation, "erf"),
    math.erfc: functools.partial(record_operation, "erfc"),
    math.isclose: _isclose,
    max: _make_builtin_extremum("max"),
    min: _make_builtin_extremum("min"),
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.mod: operator.mod,
    np.float_power: record_power,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.abs: abs,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.logical_and: functools.partial(record_operation, "and_"),
    np.logical_or: functools.partial(record_operation, "or_"),
    np.logical_xor: functools.partial(record_operation, "xor"),
    np.logical_not: functools.partial(record_operation, "invert"),
    np.where: functools.partial(record_operation, "where"),
    np.rint: round,
    np.round: lambda value, decimals=0: round(value * 10.0**decimals) / 10.0**decimals,
    np.square: lambda value: value * value,
    np.reciprocal: lambda value: 1 / value,
    np.sign: lambda value: record_operation(
        "where", value > 0, 1, record_operation("where", value < 0, -1, abs(value))
    ),
    np.deg2rad: _MATH_AND_NUMPY_FUNCTIONS["radians"],
    np.rad2deg: _MATH_AND_NUMPY_FUNCTIONS["degrees"],
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.fmax: _make_nan_skipping_extremum("max"),
    np.fmin: _make_nan_skipping_extremum("min"),
    np.clip: _clip,
    np.nan_to_num: _nan_to_num,
    np.logaddexp: _log_add_exp,
    np.isclose: lambda a, b, rtol=1e-5, atol=1e-8: (a == b) | ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)),
}
"""Each function's implementation for operands of which at least one is a `Symbol`."""

CONVERSIONS: dict[Any, Function] = {
    float: lambda value: +value,
    np.float64: lambda value: +value,
    int: lambda value: +value if value.is_condition else math.trunc(value),
    bool: lambda value: value.tape.to_condition(value),
}
"""Each numeric type's conversion of a `Symbol`."""
