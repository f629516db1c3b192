"""The values, memory and thread that a kernel is traced with. Their operations emit NVVM IR."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from ...arithmetic import Traced, Value
from ...arithmetic.traced import get_llvm_type
from ..tensor_cores.emitted import EmittedTensorCores, emit_ptx

DYNAMIC_SHARED_ALIGNMENT = 1024
"""The period of wgmma's 128-byte swizzle."""
_GLOBAL, _SHARED = 1, 3
"""NVVM's address spaces."""


def _is_one(value: Value) -> bool:
    return not isinstance(value, Traced) and value == 1


class Scalar(Traced):
    """One thread's value. Its floats round as they do on the CPU, whatever loop they are compiled into."""

    def _call_nvvm(self, name: str, *operands: Value) -> Self:
        return self.wrap(self.call(f"llvm.nvvm.{name}.{'f' if self.dtype.itemsize == 4 else 'd'}", *operands))

    def __mul__(self, other: Value) -> Self:
        if _is_one(other):
            return self
        # NVVM and ptxas may contract a plain multiplication and an addition into an FMA, but not a multiplication
        # with an explicit rounding mode.
        return self._call_nvvm("mul.rn", *self.align(self, other)) if self.dtype.kind == "f" else super().__mul__(other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Value) -> Self:
        """Return the quotient of two non-negative integers."""
        return self.wrap(self.builder.udiv(*(operand.ir for operand in self.align(self, other))))

    def __mod__(self, other: Value) -> Self:
        return self - self // other * other

    def __abs__(self) -> Self:
        return self._call_nvvm("fabs", self)

    def emit_sqrt(self, _: Value) -> Self:
        return self._call_nvvm("sqrt.rn", self)

    def emit_fma(self, a: Value, b: Value, c: Value) -> Self:
        return a + c if _is_one(b) else super().emit_fma(a, b, c)

    # Only float32 has these as one instruction; for float64, a compare and a select take fewer instructions.

    def emit_maximum(self, a: Value, b: Value) -> Self:
        return self._call_nvvm("fmax", *self.align(a, b)) if self.dtype == np.float32 else super().emit_maximum(a, b)

    def emit_minimum(self, a: Value, b: Value) -> Self:
        return self._call_nvvm("fmin", *self.align(a, b)) if self.dtype == np.float32 else super().emit_minimum(a, b)


class EmittedMemory:
    """`language.Memory` as an LLVM pointer."""

    def __init__(self, pointer: Scalar, dtype: np.dtype[Any]) -> None:
        self._pointer, self._builder, self.dtype = pointer, pointer.builder, dtype

    @classmethod
    def from_address(cls, address: Scalar, dtype: np.dtype[Any]) -> Self:
        """Return the global memory at an int64 address."""
        return cls(address.wrap(address.builder.inttoptr(address.ir, get_llvm_type(dtype).as_pointer(_GLOBAL))), dtype)

    def _to_ir_value(self, value: Value, dtype: DTypeLike) -> ir.Value:
        return (value if isinstance(value, Traced) else self._pointer.constant(value, dtype)).ir

    def _get_element_pointer(self, offset: Value, count: int | None = None) -> ir.Value:
        address = self._builder.gep(self._pointer.ir, [self._to_ir_value(offset, np.int64)], inbounds=True)
        return self._builder.bitcast(address, get_llvm_type(self.dtype, count).as_pointer(address.type.addrspace))

    def __add__(self, offset: Value) -> Self:
        return type(self)(self._pointer.wrap(self._get_element_pointer(offset)), self.dtype)

    def __getitem__(self, offset: Value) -> Value:
        return self._pointer.wrap(self._builder.load(self._get_element_pointer(offset)), self.dtype)

    def __setitem__(self, offset: Value, value: Value) -> None:
        self._builder.store(self._to_ir_value(value, self.dtype), self._get_element_pointer(offset))

    @property
    def address(self) -> Scalar:
        """The address of the first byte, within its address space."""
        return self._pointer.wrap(self._builder.ptrtoint(self._pointer.ir, ir.IntType(64)), np.int64)

    def is_aligned(self) -> Value:
        return self.address & 15 == 0

    def load_vector(self, offset: Value) -> list[Value]:
        count = 16 // self.dtype.itemsize
        vector = self._builder.load(self._get_element_pointer(offset, count), align=16)
        lanes = (self._builder.extract_element(vector, ir.IntType(32)(lane)) for lane in range(count))
        return [self._pointer.wrap(lane, self.dtype) for lane in lanes]

    def store_vector(self, offset: Value, values: Sequence[Value]) -> None:
        vector = get_llvm_type(self.dtype, len(values))(ir.Undefined)
        for lane, value in enumerate(values):
            vector = self._builder.insert_element(vector, value.ir, ir.IntType(32)(lane))
        self._builder.store(vector, self._get_element_pointer(offset, len(values)), align=16)

    def atomic_add(self, offset: Value, amount: Value = 1) -> Value:
        previous = self._builder.atomic_rmw(
            "add", self._get_element_pointer(offset), self._to_ir_value(amount, self.dtype), "monotonic"
        )
        return self._pointer.wrap(previous, self.dtype).astype(np.int64)

    def atomic_min(self, offset: Value, value: Value) -> Value:
        previous = self._builder.atomic_rmw("min", self._get_element_pointer(offset), value.ir, "monotonic")
        return self._pointer.wrap(previous, self.dtype)


class EmittedThread:
    """`language.Thread` in the function that `builder` emits."""

    def __init__(self, builder: ir.IRBuilder, thread_count: int, capability: tuple[int, int]) -> None:
        self._context = context = Scalar(builder, ir.IntType(32)(0), np.uint32)
        index, block = (context.wrap(context.call(f"llvm.nvvm.read.ptx.sreg.{name}.x")) for name in ("tid", "ctaid"))
        self.index: Value = index.astype(np.int64)
        self.block_index: Value = block.astype(np.int64)
        self.thread_count, self._has_async_copy = thread_count, capability >= (8, 0)
        self.tensor_cores = EmittedTensorCores(context)

    def make_constant(self, value: float, dtype: DTypeLike = np.int64) -> Value:
        return self._context.constant(value, dtype)

    def allocate_shared(self, count: int, dtype: DTypeLike) -> EmittedMemory:
        builder, array_type = self._context.builder, ir.ArrayType(get_llvm_type(dtype), count)
        array = ir.GlobalVariable(builder.module, array_type, f"shared_{len(builder.module.globals)}", _SHARED)
        array.align, array.initializer = 16, array_type(ir.Undefined)
        pointer = builder.bitcast(array, get_llvm_type(dtype).as_pointer(_SHARED))
        return EmittedMemory(self._context.wrap(pointer), np.dtype(dtype))

    def get_dynamic_shared(self, dtype: DTypeLike) -> EmittedMemory:
        builder = self._context.builder
        array = ir.GlobalVariable(builder.module, ir.ArrayType(get_llvm_type(dtype), 0), "dynamic_shared", _SHARED)
        array.align, array.linkage = 16, "external"
        start = EmittedMemory(
            self._context.wrap(builder.bitcast(array, get_llvm_type(dtype).as_pointer(_SHARED))), np.dtype(dtype)
        )
        return start + (-start.address & (DYNAMIC_SHARED_ALIGNMENT - 1)) // start.dtype.itemsize

    def sync_threads(self) -> None:
        self._context.call("llvm.nvvm.barrier0", result=ir.VoidType())

    def sync_warp(self) -> None:
        emit_ptx(self._context, "bar.warp.sync -1;")

    def vote_any(self, condition: Value) -> Value:
        lane_mask = ir.IntType(32)(-1)
        return self._context.wrap(
            self._context.call("llvm.nvvm.vote.any.sync", lane_mask, condition, result=ir.IntType(1)), bool
        )

    def shuffle(self, value: Value, lane: Value) -> Value:
        def shuffle_word(word: Value) -> Value:
            operands = word.astype(np.int32), lane.astype(np.int32)
            return emit_ptx(self._context, "shfl.sync.idx.b32 $0, $1, $2, 31, -1;", operands, 1, touches_memory=False)[
                0
            ]

        bits = value.view(f"i{value.dtype.itemsize}")
        result = shuffle_word(bits)
        if value.dtype.itemsize == 8:
            result = shuffle_word(bits >> 32).astype(np.int64) << 32 | result.view(np.uint32).astype(np.int64)
        return result.view(value.dtype)

    def start_copy(self, target: EmittedMemory, source: EmittedMemory) -> None:
        # A copy through registers needs eight more of them, and ptxas moves its loads down to where they stall.
        if self._has_async_copy:
            addresses = target.address.astype(np.int32), source.address
            emit_ptx(self._context, "cp.async.cg.shared.global [$0], [$1], 16;", addresses)
        else:
            target.store_vector(0, source.load_vector(0))

    def finish_copies(self) -> None:
        if self._has_async_copy:
            emit_ptx(self._context, "cp.async.wait_all;")
        self.sync_threads()
