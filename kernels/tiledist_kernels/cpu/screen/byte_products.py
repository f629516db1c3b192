"""Exact dot products of bytes, with the fastest instructions that the processor supports.

A lane is a 32-bit word of four codes. A base row's codes are unsigned bytes with a bias of 128, and a query's are
signed. The query stores correction words that cancel the bias.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...arithmetic import Traced, ir
from ...arithmetic.traced import get_llvm_type
from ..jit.machine import FEATURES, IS_X86, SHAPE
from ..jit.memory import concatenate

_REGISTER_FEATURES = {16: "sse2", 32: "avx", 64: "avx512f"}
"""The x86 feature that has vector registers of each size in bytes."""
MAX_CODE = 127
MAX_HALF_NORM = 181
"""181^2 < 2^15: the dot product of two code vectors of at most this norm fits in an int16."""


@dataclass(frozen=True)
class ByteProduct:
    """An implementation of the dot product of code words."""

    name: str
    add: Callable[[Traced, Traced, Traced], Traced]
    """`add(totals, unsigned, signed)`, all as vectors of int32."""
    segment_words: int | None = None
    """If not None, a total is two int16s, one per half word, which must be widened after this many words.

    Partial sums may wrap. Rows are quantized so that the final sums fit, and so that no sum of two products saturates.
    """
    widen: Callable[[Traced], Traced] = lambda totals: totals
    """Returns the sum of each lane's two int16s."""


def _apply_per_register(name: str, result: str, *operands: Traced) -> Traced:
    """Apply an x86 instruction to each register of the operands."""
    results, register_count = [], operands[0].ir.type.count * operands[0].dtype.itemsize // SHAPE.register_bytes
    for register in range(register_count):
        registers = []
        for operand in operands:
            lanes = SHAPE.register_bytes // operand.dtype.itemsize
            registers.append(operand.shuffle(list(range(register * lanes, (register + 1) * lanes))))
        result_type = get_llvm_type(result, SHAPE.register_bytes // np.dtype(result).itemsize)
        results.append(registers[0].wrap(registers[0].call(name, *registers, result=result_type), result))
    return concatenate(results)


def keep_in_register(totals: Traced) -> Traced:
    """Return `totals` through an empty assembly statement, so that LLVM cannot reassociate their sum and spill it."""
    if not IS_X86 or _REGISTER_FEATURES[SHAPE.register_bytes] not in FEATURES:
        return totals
    lanes, registers = SHAPE.register_bytes // 4, []
    for start in range(0, totals.ir.type.count, lanes):
        register = totals.shuffle(list(range(start, start + lanes)))
        signature = ir.FunctionType(register.ir.type, [register.ir.type])
        constraint = "=v,0" if SHAPE.register_bytes == 64 else "=x,0"
        registers.append(
            register.wrap(register.builder.asm(signature, "", constraint, [register.ir], side_effect=False))
        )
    return concatenate(registers)


def _add_vnni(totals: Traced, unsigned: Traced, signed: Traced) -> Traced:
    return _apply_per_register(f"llvm.x86.avx512.vpdpbusd.{8 * SHAPE.register_bytes}", "i4", totals, unsigned, signed)


def _add_pmaddubsw(totals: Traced, unsigned: Traced, signed: Traced) -> Traced:
    name = "llvm.x86.avx512.pmaddubs.w.512" if SHAPE.register_bytes == 64 else "llvm.x86.avx2.pmadd.ub.sw"
    return (totals.view("i2") + _apply_per_register(name, "i2", unsigned.view("u1"), signed.view("i1"))).view("i4")


def _add_portably(totals: Traced, unsigned: Traced, signed: Traced) -> Traced:
    u, s = unsigned.view("u2"), signed.view("i2")
    return (totals.view("i2") + (u & 255).view("i2") * (s << 8 >> 8) + (u >> 8).view("i2") * (s >> 8)).view("i4")


def _widen_pmaddwd(totals: Traced) -> Traced:
    name = "llvm.x86.avx512.pmaddw.d.512" if SHAPE.register_bytes == 64 else "llvm.x86.avx2.pmadd.wd"
    halves = totals.view("i2")
    return _apply_per_register(name, "i4", halves, halves.constant(1, "i2", halves.lanes))


def _widen_portably(totals: Traced) -> Traced:
    return (totals << 16 >> 16) + (totals >> 16)


def compute_bias_correction(product: ByteProduct, half_sums: Sequence[Traced]) -> Traced:
    """Return the initial total, given the sums of a query's codes in the low and in the high halves of its words."""
    low, high = (total * -128 for total in half_sums)
    return low + high if product.segment_words is None else (low & 0xFFFF) | high << 16


PRODUCTS = {
    "vnni": ByteProduct("vnni", _add_vnni),
    "pairs": ByteProduct("pairs", _add_pmaddubsw, 16, _widen_pmaddwd),
    "portable": ByteProduct("portable", _add_portably, 16, _widen_portably),
}


def _choose_product() -> str:
    is_avx512 = SHAPE.register_bytes == 64
    if SHAPE.register_bytes >= 32:
        if ("avx512vnni" if is_avx512 else "avxvnni") in FEATURES:
            return "vnni"
        if ("avx512bw" if is_avx512 else "avx2") in FEATURES:
            return "pairs"
    return "portable"


PRODUCT = PRODUCTS[_choose_product()]
