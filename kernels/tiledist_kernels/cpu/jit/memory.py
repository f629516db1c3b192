"""Loads and stores for traced CPU code."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ...arithmetic import Traced, Value, ir, loop_while, where
from ...arithmetic.traced import get_llvm_type
from .machine import FEATURES, IS_X86


class Register(Traced):
    """A traced value on the CPU."""

    def emit_fma(self, a: Value, b: Value, c: Value) -> Self:
        if IS_X86 and "fma" not in FEATURES:  # It would become a library call for each lane.
            return a * b + c
        return super().emit_fma(a, b, c)


def make_lane_indices(like: Traced, lanes: int) -> Traced:
    """Return the int32 vector 0, 1, 2, ..."""
    return like.wrap(get_llvm_type(np.int32, lanes)(list(range(lanes))), np.int32)


def reduce_lanes(operation: str, vector: Traced) -> Traced:
    """Reduce the integer lanes of `vector` with an LLVM `operation`, such as "add" or "smax"."""
    return vector.wrap(vector.call(f"llvm.vector.reduce.{operation}.{{}}", vector, result=vector.ir.type.element))


def for_each_bit(mask: Traced, action: Callable[[Traced], object]) -> None:
    """Trace `action(bit_index)` for each set bit of the int64 `mask`, lowest first."""

    def visit_lowest_bit(state: list[Traced]) -> list[Traced]:
        remaining = state[0]
        action(remaining.wrap(remaining.call("llvm.cttz.{}", remaining, remaining.constant(True, bool))))
        return [remaining & (remaining - 1)]

    loop_while(lambda state: state[0] != 0, visit_lowest_bit, [mask])


def call_address(address: Traced, *arguments: "Value | Pointer") -> Traced:
    """Call a compiled function that takes and returns int64s, by its address."""
    words = [
        argument.get_address() if isinstance(argument, Pointer) else address.align(argument)[0]
        for argument in arguments
    ]
    word = ir.IntType(64)
    function = address.builder.inttoptr(address.ir, ir.FunctionType(word, [word] * len(words)).as_pointer())
    return address.wrap(address.builder.call(function, [argument.ir for argument in words]))


def concatenate(parts: Sequence[Traced]) -> Traced:
    """Concatenate vectors of equal length. Their count must be a power of two."""
    if len(parts) == 1:
        return parts[0]
    low, high = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    return low.shuffle(list(range(2 * low.ir.type.count)), high)


def convert_to_float(values: Traced, dtype: DTypeLike) -> Traced:
    """Convert `values` of any real type to the floating-point type `dtype`."""
    if values.dtype != np.float16 or not IS_X86 or "f16c" in FEATURES:
        return values.astype(dtype)
    # Without F16C, LLVM calls a library function that Numba does not link.
    bits = values.view(np.uint16).astype(np.uint32)
    float_bits = (bits & 0x7FFF) << 13 | (bits & 0x8000) << 16
    float_bits = where((bits & 0x7C00) == 0x7C00, float_bits | 0x7F800000, float_bits)
    return (float_bits.view(np.float32) * 2.0**112).astype(dtype)


def allocate_variable(value: Traced) -> "Pointer":
    """Return a pointer to a stack variable initialized to `value`. LLVM promotes it to a register."""
    from numba.core import cgutils

    variable = Pointer(value.wrap(cgutils.alloca_once(value.builder, value.ir.type)), value.dtype)
    variable.store(value)
    return variable


class Pointer:
    """A typed address. Offsets count elements, and no alignment is required."""

    def __init__(self, address: Traced, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.like = address
        is_integer = isinstance(address.ir.type, ir.IntType)
        convert = address.builder.inttoptr if is_integer else address.builder.bitcast
        self.ir = convert(address.ir, get_llvm_type(dtype).as_pointer())

    def __add__(self, offset: Value) -> "Pointer":
        index = self.like.align(offset)[0].ir
        return Pointer(self.like.wrap(self.like.builder.gep(self.ir, [index])), self.dtype)

    def __getitem__(self, offset: Value) -> Traced:
        return (self + offset).load()

    def __setitem__(self, offset: Value, value: Traced) -> None:
        (self + offset).store(value)

    def prefetch(self) -> None:
        """Prefetch this address into the cache, for reading."""
        read, locality, data_cache = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        self.like.call("llvm.prefetch.p0", self.view(np.uint8).ir, read, locality, data_cache, result=ir.VoidType())

    def view(self, dtype: DTypeLike) -> "Pointer":
        """Return the same address with the element type `dtype`."""
        return Pointer(self.like.wrap(self.ir), dtype)

    def _cast_to_vector(self, lanes: int | None) -> Any:
        return self.like.builder.bitcast(self.ir, get_llvm_type(self.dtype, lanes).as_pointer())

    def load(self, lanes: int | None = None) -> Traced:
        """Load one element, or a vector of `lanes` consecutive elements."""
        return self.like.wrap(self.like.builder.load(self._cast_to_vector(lanes), align=1), self.dtype)

    def load_masked(self, lanes: int, count: Traced) -> Traced:
        """Load a vector whose first `count` lanes come from memory. The other lanes are 0."""
        zeros, mask = count.constant(0, self.dtype, lanes), make_lane_indices(count, lanes) < count.astype(np.int32)
        return zeros.wrap(
            zeros.call("llvm.masked.load.{}.p0", self._cast_to_vector(lanes), ir.IntType(32)(1), mask, zeros)
        )

    def get_address(self) -> Traced:
        """Return the address as an int64."""
        return self.like.wrap(self.like.builder.ptrtoint(self.ir, ir.IntType(64)), np.int64)

    def store(self, value: Traced, count: Value = None) -> None:
        """Store `value`, or at most its first `count` lanes."""
        builder = value.builder
        if count is None or value.lanes is None:
            builder.store(value.ir, self._cast_to_vector(value.lanes), align=1)
            return
        with builder.if_else((count >= value.lanes).ir, likely=True) as (full, partial_store):
            with full:
                self.store(value)
            with partial_store:
                mask = make_lane_indices(value, value.lanes) < count.astype(np.int32)
                arguments = value, self._cast_to_vector(value.lanes), ir.IntType(32)(1), mask
                value.call("llvm.masked.store.{}.p0", *arguments, result=ir.VoidType())
