"""`TensorCores` on NumPy arrays, as the PTX manual defines the instructions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...arithmetic import Value
from ..jit.language import WARP_SIZE
from ..tensor_cores import CHUNK_BYTES, CHUNK_WORDS, WARP_ROWS, WARPGROUP_ROWS, WARPGROUP_SIZE, swizzle_word
from .block import SimulatedBlock


def _multiply_rows(a: np.ndarray, b: np.ndarray, is_binary: bool) -> np.ndarray:
    """Return the product of each row of `a` with each row of `b`. Both hold int32 words."""
    if is_binary:
        return np.bitwise_count((a[:, None] & b).view(np.uint32)).sum(axis=2, dtype=np.int32)
    return np.matmul(a.copy().view(np.int8), b.copy().view(np.int8).T, dtype=np.int32)


def _get_fragment(products: np.ndarray, lane: int) -> np.ndarray:
    """Return a lane's accumulators from the products of its warp's 16 rows."""
    return products.reshape(2, 8, -1, 4, 2)[:, lane // 4, :, lane % 4].transpose(1, 0, 2).ravel()


def _load_swizzled(shared: np.ndarray, descriptor: Value, row_count: int) -> np.ndarray:
    if descriptor * 16 % (8 * CHUNK_BYTES):
        raise IndexError(f"the wgmma operand at byte {descriptor * 16} is misaligned")
    words = shared[descriptor * 4 :][: row_count * CHUNK_WORDS].reshape(row_count, CHUNK_WORDS)
    return np.take_along_axis(words, swizzle_word(np.arange(row_count)[:, None], np.arange(CHUNK_WORDS)), 1)


@dataclass
class _Barrier:
    arrival_count: int
    pending_arrivals: int
    pending_bytes: int = 0
    parity: int = 0
    copies: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """Targets and sources. They are copied as late as possible, when a thread tests the barrier."""

    def advance(self) -> None:
        if self.pending_arrivals == self.pending_bytes == 0:
            self.pending_arrivals, self.parity = self.arrival_count, self.parity ^ 1

    def has_completed(self, parity: Value) -> bool:
        while self.copies:
            target, source = self.copies.pop()
            target[...] = source
            self.pending_bytes -= source.nbytes
            self.advance()
        return bool(self.parity != parity)


class SimulatedTensorCores:
    """`TensorCores` for thread `index` of a simulated block."""

    def __init__(self, block: SimulatedBlock, index: int) -> None:
        self._block, self._index = block, index

    def multiply_warp(
        self, a: Sequence[Value], b: Sequence[Value], accumulators: Sequence[Value], is_binary: bool
    ) -> list[Value]:
        def multiply(fragments: list[Any]) -> np.ndarray:
            # The axes are the row modulo 8, the lane modulo 4, the half of the depth, and the half of the rows.
            operands = (np.array(words, np.int32).reshape(8, 4, 2, -1) for words in zip(*fragments, strict=True))
            rows, columns = (words.transpose(3, 0, 2, 1).reshape(-1, 8) for words in operands)
            return _multiply_rows(rows, columns, is_binary)

        products = self._block.exchange(self._index, WARP_SIZE, (a, b), multiply)
        return list(_get_fragment(products, self._index % WARP_SIZE) + np.array(accumulators, np.int32))

    def make_matrix_descriptor(self, memory: Any) -> Value:
        return np.int32(memory.start * memory.dtype.itemsize // 16)

    def multiply_warpgroup(
        self, a: Value, b: Value, accumulators: Sequence[Value], accumulate: Value, is_binary: bool
    ) -> list[Value]:
        def multiply(_: list[Any]) -> np.ndarray:
            shared = self._block.shared_arrays["dynamic"].view(np.int32)
            operands = _load_swizzled(shared, a, WARPGROUP_ROWS), _load_swizzled(shared, b, 2 * len(accumulators))
            return _multiply_rows(*operands, is_binary)

        warp, lane = divmod(self._index % WARPGROUP_SIZE, WARP_SIZE)
        products = self._block.exchange(self._index, WARPGROUP_SIZE, None, multiply)[warp * WARP_ROWS :][:WARP_ROWS]
        return list(_get_fragment(products, lane) + np.array(accumulators, np.int32) * np.int32(accumulate))

    def make_undefined(self) -> Value:
        return np.int32(-0x5555555)

    def _get_barrier(self, barrier: Any) -> _Barrier:
        return self._block.mbarriers[barrier.get_elements(1).ctypes.data]

    def init_barrier(self, barrier: Any, arrival_count: int) -> None:
        self._block.mbarriers[barrier.get_elements(1).ctypes.data] = _Barrier(arrival_count, arrival_count)

    def arrive(self, barrier: Any, expected_bytes: Value = None) -> None:
        state = self._get_barrier(barrier)
        state.pending_arrivals -= 1
        state.pending_bytes += int(expected_bytes or 0)
        state.advance()

    def test_barrier(self, barrier: Any, parity: Value) -> Value:
        state = self._get_barrier(barrier)
        return np.bool_(self._block.wait_until(self._index, lambda: state.has_completed(parity), can_time_out=True))

    def copy_bulk(self, target: Any, source: Any, byte_count: int, barrier: Any) -> None:
        if not (target.is_aligned() and source.is_aligned()):
            raise IndexError("a bulk copy is misaligned")
        elements = [memory.get_elements(byte_count // memory.dtype.itemsize) for memory in (target, source)]
        elements[0][...] = -1
        self._get_barrier(barrier).copies.append((elements[0], elements[1]))

    def read_clock(self) -> Value:
        return np.int64(self._block.clock)
