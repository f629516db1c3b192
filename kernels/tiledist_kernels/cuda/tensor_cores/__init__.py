"""The tensor-core instructions that kernels may use, and the asynchronous copies that feed them.

Operands are rows of `CHUNK_BYTES` bytes, held as int32 words: signed bytes, or bits if `is_binary`. A product of bits
is the population count of their AND.

A warp holds the products of 16 rows. Accumulator `4 j + 2 h + c` of a lane belongs to row `lane // 4 + 8 h` and column
`8 j + 2 (lane % 4) + c`.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from ...arithmetic import Value

CHUNK_BYTES = 128
CHUNK_WORDS = CHUNK_BYTES // 4
WARP_ROWS = 16
WARPGROUP_SIZE = 128
WARPGROUP_ROWS = 64


def swizzle_word(row: Value, word: Value) -> Value:
    """Return the offset of a word within its row, under wgmma's 128-byte swizzle."""
    return word ^ ((row & 7) << 2)


class TensorCores(Protocol):
    """One thread's access to the instructions. A `barrier` is an mbarrier: 8 aligned bytes of shared `Memory`."""

    def multiply_warp(
        self, a: Sequence[Value], b: Sequence[Value], accumulators: Sequence[Value], is_binary: bool
    ) -> list[Value]:
        """Run `mma.sync` on 16 x 8 pairs of 32 bytes: 4 words of `a`, 2 of `b` and 4 accumulators a lane (sm_80)."""

    def make_matrix_descriptor(self, memory: Any) -> Value:
        """Return the int32 descriptor of swizzled rows in dynamic shared `Memory`. It grows by 1 for 16 bytes."""

    def multiply_warpgroup(
        self, a: Value, b: Value, accumulators: Sequence[Value], accumulate: Value, is_binary: bool
    ) -> list[Value]:
        """Run `wgmma` on one chunk of 64 rows at `a` and `2 * len(accumulators)` rows at `b`, and wait (sm_90a).

        Both are descriptors. Unless `accumulate` holds, the accumulators' values are ignored.
        """

    def make_undefined(self) -> Value:
        """Return an int32 of any value, at no cost."""

    def init_barrier(self, barrier: Any, arrival_count: int) -> None:
        """Initialize a barrier. A block barrier must follow before its first use."""

    def arrive(self, barrier: Any, expected_bytes: Value = None) -> None:
        """Count one arrival. With `expected_bytes`, the phase also waits for bulk copies of that size."""

    def test_barrier(self, barrier: Any, parity: Value) -> Value:
        """Return whether the phase of this parity has completed, after waiting for a limited time."""

    def copy_bulk(self, target: Any, source: Any, byte_count: int, barrier: Any) -> None:
        """Start a copy from global to shared `Memory`, which reports its bytes to `barrier`."""

    def read_clock(self) -> Value:
        """Return the multiprocessor's cycle count, as an int64."""
