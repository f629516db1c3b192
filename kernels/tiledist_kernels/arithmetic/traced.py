"""A value with a NumPy-like interface, whose operators emit LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from . import ir

type Value = Any
"""A `Traced`, a NumPy scalar or array, or a Python number."""


def get_llvm_type(dtype: DTypeLike, lanes: int | None = None) -> ir.Type:
    """Return the LLVM type of a scalar of `dtype`, or of a vector of `lanes` such scalars."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        element = {2: ir.HalfType, 4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if lanes is None else ir.VectorType(element, lanes)


def _make_operator(
    float_opcode: str, signed_opcode: str, unsigned_opcode: str = "", *, is_reflected: bool = False
) -> Callable[..., Any]:
    def emit(self: Traced, other: Value) -> Traced:
        a, b = self.align(other, self) if is_reflected else self.align(self, other)
        name = {"f": float_opcode, "u": unsigned_opcode or signed_opcode}.get(a.dtype.kind, signed_opcode)
        if not name:
            raise TypeError(f"this operator is not defined on {a.dtype}")
        return a.wrap(getattr(a.builder, name)(a.ir, b.ir))

    return emit


def _make_comparison(symbol: str) -> Callable[..., Any]:
    def emit(self: Traced, other: Value) -> Traced:
        a, b = self.align(self, other)
        float_opcode = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": float_opcode, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return a.wrap(getattr(a.builder, name)(symbol, a.ir, b.ir), bool)

    return emit


class Traced:
    """A scalar or a vector in the function being compiled.

    No instruction carries a fast-math flag, and only `fma` fuses, so a formula gives the same bits in every loop that
    it is compiled into. Scalars broadcast against vectors; types never promote. A back end subclasses this to choose
    other instructions.
    """

    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators.

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, dtype: DTypeLike) -> None:
        self.builder = builder
        self.ir = value
        self.dtype = np.dtype(dtype)
        self.lanes: int | None = value.type.count if isinstance(value.type, ir.VectorType) else None

    def wrap(self, value: ir.Value, dtype: DTypeLike | None = None) -> Self:
        """Wrap another LLVM value of the same function. `dtype` defaults to this value's."""
        return type(self)(self.builder, value, self.dtype if dtype is None else dtype)

    def constant(self, number: Any, dtype: DTypeLike, lanes: int | None = None) -> Self:
        """Return the Python number `number` as a constant in the same function."""
        number = np.dtype(dtype).type(number).item()
        return self.wrap(get_llvm_type(dtype, lanes)(number if lanes is None else [number] * lanes), dtype)

    def shuffle(self, order: list[int], other: Traced | None = None) -> Self:
        """Return the lanes at the indices `order` of this vector concatenated with `other`."""
        mask = ir.VectorType(ir.IntType(32), len(order))(order)
        return self.wrap(self.builder.shuffle_vector(self.ir, (self if other is None else other).ir, mask))

    def broadcast(self, lanes: int | None) -> Self:
        """Return a scalar repeated in `lanes` lanes, or a vector unchanged."""
        if lanes is None or self.lanes is not None:
            return self
        undefined = get_llvm_type(self.dtype, lanes)(ir.Undefined)
        return self.wrap(self.builder.insert_element(undefined, self.ir, ir.IntType(32)(0))).shuffle([0] * lanes)

    def align(self, *operands: Value) -> list[Self]:
        """Return `operands` with one dtype and lane count; this value's, if all of them are Python numbers."""
        traced = [operand for operand in operands if isinstance(operand, Traced)] or [self]
        dtype = traced[0].dtype
        if any(operand.dtype != dtype for operand in traced):
            raise TypeError(f"a formula mixes the types {', '.join(str(operand.dtype) for operand in traced)}")
        lanes = max(self.lanes or 0, *(operand.lanes or 0 for operand in traced)) or None
        return [
            self.wrap(operand.broadcast(lanes).ir, dtype)
            if isinstance(operand, Traced)
            else self.constant(operand, dtype, lanes)
            for operand in operands
        ]

    def call(self, name: str, *operands: Value, result: ir.Type | None = None) -> ir.Value:
        """Call an LLVM intrinsic. `{}` in `name` is replaced with the suffix for this value's type."""
        suffix = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        name = name.format(suffix if self.lanes is None else f"v{self.lanes}{suffix}")
        arguments = [operand.ir if isinstance(operand, Traced) else operand for operand in operands]
        module = self.builder.module
        signature = ir.FunctionType(
            self.ir.type if result is None else result, [argument.type for argument in arguments]
        )
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)

    __add__ = __radd__ = _make_operator("fadd", "add")
    __mul__ = __rmul__ = _make_operator("fmul", "mul")
    __sub__, __rsub__ = _make_operator("fsub", "sub"), _make_operator("fsub", "sub", is_reflected=True)
    __truediv__, __rtruediv__ = _make_operator("fdiv", ""), _make_operator("fdiv", "", is_reflected=True)
    __and__ = __rand__ = _make_operator("", "and_")
    __or__ = __ror__ = _make_operator("", "or_")
    __xor__ = __rxor__ = _make_operator("", "xor")
    __lshift__, __rshift__ = _make_operator("", "shl"), _make_operator("", "ashr", "lshr")
    __lt__ = _make_comparison("<")
    __le__ = _make_comparison("<=")
    __gt__ = _make_comparison(">")
    __ge__ = _make_comparison(">=")
    __eq__, __ne__ = _make_comparison("=="), _make_comparison("!=")

    def __neg__(self) -> Self:
        return (-0.0 if self.dtype.kind == "f" else 0) - self

    def __invert__(self) -> Self:
        return self.wrap(self.builder.not_(self.ir))

    def __abs__(self) -> Self:
        return self.wrap(self.call("llvm.fabs.{}", self))

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use where(condition, a, b)")

    def view(self, dtype: DTypeLike) -> Self:
        """Return the same bits as `dtype`. The lane count of a vector changes with the element size."""
        lanes = self.lanes and self.lanes * self.dtype.itemsize // np.dtype(dtype).itemsize
        return self.wrap(self.builder.bitcast(self.ir, get_llvm_type(dtype, lanes)), dtype)

    def astype(self, dtype: DTypeLike) -> Self:
        """Return the value converted to `dtype`. A conversion from float to integer truncates."""
        source, target = self.dtype, np.dtype(dtype)
        if source.kind == "b" and target.kind == "f":  # Select: only AVX-512 can convert 64-bit integer lanes.
            return self.emit_where(self, self.constant(1, target, self.lanes), 0)
        if source.kind == "f" and target.kind == "f":
            name = "fpext" if target.itemsize > source.itemsize else "fptrunc"
        elif source.kind == "f":
            name = "fptosi" if target.kind == "i" else "fptoui"
        elif target.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        elif target.itemsize < source.itemsize:
            name = "trunc"
        else:
            name = "sext" if source.kind == "i" else "zext"
        target_type = get_llvm_type(target, self.lanes)
        return self.wrap(
            self.ir if target_type == self.ir.type else getattr(self.builder, name)(self.ir, target_type), target
        )

    def to_bitmask(self) -> Self:
        """Return the lanes of a boolean vector as the low bits of an int64."""
        packed = self.builder.bitcast(self.ir, ir.IntType(self.lanes or 1))
        return self.wrap(self.builder.zext(packed, ir.IntType(64)), np.int64)

    def all(self) -> Self:
        """Return whether every lane of a boolean vector is true."""
        return self if self.lanes is None else (~self).to_bitmask() == 0

    # `operations` dispatches to these methods by name. Each takes all of its operands, including this value.

    def emit_where(self, condition: Value, a: Value, b: Value) -> Self:
        a, b = self.align(a, b)
        return a.wrap(self.builder.select(condition.broadcast(a.lanes).ir, a.ir, b.ir))

    def emit_maximum(self, a: Value, b: Value) -> Self:
        return self.emit_where(a > b, a, b)

    def emit_minimum(self, a: Value, b: Value) -> Self:
        return self.emit_where(a < b, a, b)

    def emit_sqrt(self, _: Value) -> Self:
        return self.wrap(self.call("llvm.sqrt.{}", self))

    def emit_count_bits(self, _: Value) -> Self:
        return self.wrap(self.call("llvm.ctpop.{}", self))

    def emit_fma(self, a: Value, b: Value, c: Value) -> Self:
        a, b, c = self.align(a, b, c)
        return a.wrap(a.call("llvm.fma.{}", a, b, c))
