"""Symbolic values that record the operations applied to them."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from tiledist_kernels.measures.programs import CONDITIONS, OPERATIONS, Program, Step

MAX_PROGRAM_COST = 2000
MAX_PATHS = 256
_MAX_UNROLLED_EXPONENT = 64
"""An integer power up to this exponent is expanded into products."""

_SCALAR_OPERANDS_HINT = (
    "x and y are single elements, not rows; `reduce` combines the terms, and `finish` takes their total"
)


class FormulaError(TypeError, ValueError):
    """A function that cannot be compiled."""


class Tape:
    """The recorded steps of one function. Common subexpressions are recorded once."""

    def __init__(self, functions: Mapping[Any, Callable[..., Any]]) -> None:
        self.functions = functions
        """The implementation on symbols of each NumPy function."""
        self.step_indices: dict[Step, int] = {}
        self.steps: list[Step] = []
        self.cost = 0.0
        self.decisions: dict[int, bool] = {}
        """The branch taken at each condition of the current path, by step index and in order of evaluation."""

    def record_step(self, *step: Any) -> "Symbol":
        if step not in self.step_indices:
            self.cost += max(OPERATIONS[step[0]][1], 1) if step[0] in OPERATIONS else 0
            if self.cost > MAX_PROGRAM_COST:
                raise FormulaError(f"it has more than {MAX_PROGRAM_COST} operations, counting some tens for a function")
            self.step_indices[step] = len(self.steps)
            self.steps.append(step)
        return Symbol(self, self.step_indices[step])

    def to_number(self, value: Any) -> "Symbol":
        """Return `value` as a numeric symbol."""
        if isinstance(value, Symbol):
            if value.tape is not self:
                raise FormulaError("it keeps a value from an earlier call")
            return record_operation("where", value, 1, 0) if value.is_condition else value
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value.item()
        if not isinstance(value, Real | np.bool_):
            hint = f": {_SCALAR_OPERANDS_HINT}" if isinstance(value, np.ndarray | list | tuple) else ""
            raise FormulaError(f"it gives {'None' if value is None else type(value).__name__}, not a number{hint}")
        return self.record_step("constant", float(value).hex())

    def to_condition(self, value: Any) -> "Symbol":
        """Return the truth value of `value` as a Boolean symbol."""
        return (
            value
            if isinstance(value, Symbol) and value.is_condition
            else record_operation("ne", self.to_number(value), 0)
        )

    def decide_branch(self, condition: "Symbol") -> bool:
        """Return the branch that the current path takes at `condition`. It is True for a new condition."""
        if len(self.decisions) >= MAX_PATHS:
            raise FormulaError("a loop in it has a data-dependent iteration count; give it a fixed count")
        return self.decisions.setdefault(condition.step_index, True)

    def extract_program(self, result: "Symbol") -> Program:
        """Return the steps that `result` depends on, renumbered."""
        live_steps = {result.step_index}
        for step_index in range(result.step_index, -1, -1):
            if step_index in live_steps and self.steps[step_index][0] in OPERATIONS:
                live_steps.update(self.steps[step_index][1:])
        new_indices = {step_index: new_index for new_index, step_index in enumerate(sorted(live_steps))}
        steps = (self.steps[step_index] for step_index in new_indices)
        return tuple((step[0], *map(new_indices.get, step[1:])) if step[0] in OPERATIONS else step for step in steps)


def record_operation(name: str, *operands: Any) -> "Symbol":
    """Record an operation. At least one operand is a symbol."""
    tape = next(operand.tape for operand in operands if isinstance(operand, Symbol))
    condition_count = len(operands) if name in ("and_", "or_", "xor", "invert") else name == "where"
    symbols = [*map(tape.to_condition, operands[:condition_count]), *map(tape.to_number, operands[condition_count:])]
    if name in ("max", "min") and all(symbol.is_finite for symbol in symbols):
        name += "_of_finite"
    return tape.record_step(name, *(symbol.step_index for symbol in symbols))


def record_power(base: Any, exponent: Any) -> "Symbol":
    """Record `base ** exponent`, as products and a square root if `exponent` is a small multiple of 1/2."""
    if (
        isinstance(exponent, Symbol)
        or np.ndim(exponent)
        or not 0 < abs(exponent) <= _MAX_UNROLLED_EXPONENT
        or 2 * exponent % 1
    ):
        return record_operation("pow", base, exponent)
    factors, square, remaining_exponent = (
        [record_operation("sqrt", base)] if exponent % 1 else [],
        +base,
        int(abs(exponent)),
    )
    while remaining_exponent:
        factors += [square] * (remaining_exponent & 1)
        square, remaining_exponent = square * square, remaining_exponent >> 1
    product = functools.reduce(operator.mul, factors)
    return product if exponent > 0 else 1 / product


def _make_operator(name: str, *, swap: bool = False) -> Callable[..., Any]:
    return lambda *operands: record_operation(name, *(operands[::-1] if swap else operands))


def _make_operator_and_reflection(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _make_operator(name), _make_operator(name, swap=True)


def _make_logical_operator(name: str) -> Callable[..., Any]:
    def record_logical_operation(*operands: Any) -> "Symbol":
        if not all(
            isinstance(operand, bool | np.bool_) or getattr(operand, "is_condition", False) for operand in operands
        ):
            raise FormulaError("&, |, ^ and ~ take conditions, not numbers; write ** for a power")
        return record_operation(name, *operands)

    return record_logical_operation


def _make_unsupported_method(reason: str) -> Callable[..., Any]:
    def raise_formula_error(*_: Any, **__: Any) -> NoReturn:
        raise FormulaError(reason)

    return raise_formula_error


class Symbol:
    """A symbolic number or condition: the result of one step of a `Tape`."""

    def __init__(self, tape: Tape, step_index: int) -> None:
        self.tape, self.step_index = tape, step_index

    @property
    def is_condition(self) -> bool:
        return self.tape.steps[self.step_index][0] in CONDITIONS

    @property
    def is_finite(self) -> bool:
        """Whether the value is an input element or a finite constant, up to its sign."""
        name, first, *_ = self.tape.steps[self.step_index]
        if name == "constant":
            return math.isfinite(float.fromhex(first))
        is_element = name == "input" and ("input", 1) in self.tape.step_indices
        return is_element or (name in ("abs", "neg") and Symbol(self.tape, first).is_finite)

    __add__, __radd__ = _make_operator_and_reflection("add")
    __sub__, __rsub__ = _make_operator_and_reflection("sub")
    __mul__, __rmul__ = _make_operator_and_reflection("mul")
    __truediv__, __rtruediv__ = _make_operator_and_reflection("truediv")
    __floordiv__, __rfloordiv__ = _make_operator_and_reflection("floor_divide")
    __mod__, __rmod__ = _make_operator_and_reflection("modulo")
    __lt__, __gt__ = _make_operator_and_reflection("lt")
    __le__, __ge__ = _make_operator_and_reflection("le")
    __eq__, __ne__ = _make_operator("eq"), _make_operator("ne")
    __neg__, __abs__, __floor__, __trunc__ = map(_make_operator, ("neg", "abs", "floor", "trunc"))
    __and__ = __rand__ = _make_logical_operator("and_")
    __or__ = __ror__ = _make_logical_operator("or_")
    __xor__ = __rxor__ = _make_logical_operator("xor")
    __invert__ = _make_logical_operator("invert")
    __pow__, __rpow__ = record_power, _make_operator("pow", swap=True)
    __len__ = __iter__ = __getitem__ = __matmul__ = sum = mean = dot = max = min = _make_unsupported_method(
        _SCALAR_OPERANDS_HINT
    )
    __float__ = __int__ = __index__ = __complex__ = __array__ = __hash__ = _make_unsupported_method(
        "it passes a value to code that needs the actual number, such as an index or a compiled function"
    )

    def __pos__(self) -> "Symbol":
        return self.tape.to_number(self)

    def __ceil__(self) -> "Symbol":
        return -record_operation("floor", -self)

    def __round__(self, digits: int | None = None) -> "Symbol":
        if digits:
            raise FormulaError("round() with digits has no exact form; write round(value * 100) / 100")
        return record_operation("rint", self)

    def __divmod__(self, other: Any) -> tuple["Symbol", "Symbol"]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return self.tape.decide_branch(self.tape.to_condition(self))

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__":
            raise FormulaError(_SCALAR_OPERANDS_HINT)
        return self.__array_function__(function, (), operands, options)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        if function not in self.tape.functions:
            hint = "" if isinstance(function, np.ufunc) else f"; {_SCALAR_OPERANDS_HINT}"
            raise FormulaError(f"{function.__name__}() is not available in formulas{hint}")
        # NumPy scalars would dispatch every operator back to this method.
        python_operands = (operand.item() if isinstance(operand, np.generic) else operand for operand in operands)
        for operand in operands:
            self.tape.to_number(0 if operand is None else operand)
        return self.tape.functions[function](*python_operands, **options)
