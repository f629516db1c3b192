"""`TensorCores` as inline PTX."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ...arithmetic import Traced, Value
from . import CHUNK_BYTES

_INT32 = ir.IntType(32)
_CONSTRAINTS = {4: "r", 8: "l"}
_STEP_BYTES = 32
"""The depth of one tensor-core instruction."""
_DESCRIPTOR_HIGH_WORD = (8 * CHUNK_BYTES >> 4) << 32 | 1 << 62
"""Of a wgmma matrix descriptor: the stride between groups of 8 rows, and the 128-byte swizzle."""
_DESCRIPTOR_LEADING_OFFSET = 1 << 16
"""Unused under a swizzle, and 1 by convention."""


def emit_ptx(
    context: Traced,
    template: str,
    inputs: Sequence[Value] = (),
    output_count: int = 0,
    *,
    tied: Sequence[Value] = (),
    touches_memory: bool = True,
) -> list[Value]:
    """Emit inline PTX into the function of `context`, and return its int32 outputs.

    In `template`, the outputs are numbered before `inputs`. `tied` gives the outputs' initial values.
    """
    constraints = ["=r"] * output_count + [_CONSTRAINTS[value.dtype.itemsize] for value in inputs]
    constraints += [str(index) for index in range(len(tied))] + ["~{memory}"] * touches_memory
    operands = [value.ir for value in (*inputs, *tied)]
    result_type = {0: ir.VoidType(), 1: _INT32}.get(output_count, ir.LiteralStructType([_INT32] * output_count))
    signature = ir.FunctionType(result_type, [operand.type for operand in operands])
    result = context.builder.asm(signature, template, ",".join(constraints), operands, side_effect=True)
    if output_count == 1:
        return [context.wrap(result, np.int32)]
    return [context.wrap(context.builder.extract_value(result, index), np.int32) for index in range(output_count)]


def _get_shared_address(memory: Any) -> Value:
    return memory.address.astype(np.int32)


class EmittedTensorCores:
    """`TensorCores` in the function that `context` belongs to."""

    def __init__(self, context: Traced) -> None:
        self._context = context

    def multiply_warp(
        self, a: Sequence[Value], b: Sequence[Value], accumulators: Sequence[Value], is_binary: bool
    ) -> list[Value]:
        shape = "m16n8k256.row.col.s32.b1.b1.s32.and.popc" if is_binary else "m16n8k32.row.col.s32.s8.s8.s32"
        template = f"mma.sync.aligned.{shape} {{$0,$1,$2,$3}}, {{$4,$5,$6,$7}}, {{$8,$9}}, {{$10,$11,$12,$13}};"
        return emit_ptx(self._context, template, [*a, *b, *accumulators], 4, touches_memory=False)

    def make_matrix_descriptor(self, memory: Any) -> Value:
        return (_get_shared_address(memory) >> 4 & 0x3FFF) | _DESCRIPTOR_LEADING_OFFSET

    def multiply_warpgroup(
        self, a: Value, b: Value, accumulators: Sequence[Value], accumulate: Value, is_binary: bool
    ) -> list[Value]:
        count, steps = len(accumulators), range(CHUNK_BYTES // _STEP_BYTES)
        shape = f"m64n{2 * count}{'k256.s32.b1.b1.and.popc' if is_binary else 'k32.s32.s8.s8'}"
        registers = ",".join(f"${index}" for index in range(count))
        descriptors = [
            (start + (step * _STEP_BYTES >> 4)).astype(np.uint32).astype(np.int64) | _DESCRIPTOR_HIGH_WORD
            for step in steps
            for start in (a, b)
        ]
        # One statement, so that no compiler can move an accumulator while the instructions are in flight.
        lines = [
            f"{{ .reg .pred accumulate; setp.ne.s32 accumulate, ${count + len(descriptors)}, 0;",
            "wgmma.fence.sync.aligned;",
            *(
                f"wgmma.mma_async.sync.aligned.{shape} {{{registers}}}, ${count + 2 * step}, ${count + 2 * step + 1}, "
                f"{'1' if step else 'accumulate'};"
                for step in steps
            ),
            "wgmma.commit_group.sync.aligned;",
            "wgmma.wait_group.sync.aligned 0; }",
        ]
        inputs = [*descriptors, accumulate.astype(np.int32)]
        return emit_ptx(self._context, "\n".join(lines), inputs, count, tied=accumulators)

    def make_undefined(self) -> Value:
        return self._context.wrap(_INT32(ir.Undefined), np.int32)

    def init_barrier(self, barrier: Any, arrival_count: int) -> None:
        template = f"mbarrier.init.shared.b64 [$0], {arrival_count}; fence.proxy.async.shared::cta;"
        emit_ptx(self._context, template, [_get_shared_address(barrier)])

    def arrive(self, barrier: Any, expected_bytes: Value = None) -> None:
        address = _get_shared_address(barrier)
        if expected_bytes is None:
            emit_ptx(self._context, "mbarrier.arrive.shared.b64 _, [$0];", [address])
        else:
            emit_ptx(self._context, "mbarrier.arrive.expect_tx.shared.b64 _, [$0], $1;", [address, expected_bytes])

    def test_barrier(self, barrier: Any, parity: Value) -> Value:
        template = "{ .reg .pred done; mbarrier.try_wait.parity.shared.b64 done, [$1], $2; selp.s32 $0, 1, 0, done; }"
        return emit_ptx(self._context, template, [_get_shared_address(barrier), parity], 1)[0] != 0

    def copy_bulk(self, target: Any, source: Any, byte_count: int, barrier: Any) -> None:
        template = f"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1], {byte_count}, [$2];"
        emit_ptx(self._context, template, [_get_shared_address(target), source.address, _get_shared_address(barrier)])

    def read_clock(self) -> Value:
        signature = ir.FunctionType(ir.IntType(64), [])
        clock = self._context.builder.asm(signature, "mov.u64 $0, %clock64;", "=l", [], side_effect=True)
        return self._context.wrap(clock, np.int64)
