"""The simulator, which runs kernels as Python on threads and NumPy arrays. It is for tests, and very slow."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
import psutil
from numpy.typing import DTypeLike

from ...arithmetic import Value
from ...contract import Array
from ..device import Sizing
from ..jit.kernel import Kernel, get_signature, is_array, map_arguments
from ..jit.language import WARP_SIZE
from .block import SimulatedBlock
from .tensor_cores import SimulatedTensorCores

TINY_SIZING = Sizing(
    block_side=2,
    tile_bytes=1 << 13,
    saturation_block_count=8,
    max_merge_k=24,
    block_terms=1 << 18,
    block_bytes=1 << 16,
    query_block_rows=64,
    group_rows=16,
    candidate_capacity=32,
    rerank_cost=2,
)
"""Small enough that a few dozen rows cross every block, tile and panel boundary."""


class SimulatedMemory:
    """`language.Memory` that raises on an out-of-bounds or misaligned access, and on a store of another dtype."""

    def __init__(self, array: np.ndarray, start: int = 0) -> None:
        self._array, self.start, self.dtype = array, start, array.dtype

    def _resolve_index(self, offset: Value, count: int = 1) -> int:
        index = self.start + int(offset)
        if not 0 <= index <= len(self._array) - count:
            raise IndexError(f"element {index} is outside an array of length {len(self._array)}")
        if count > 1 and not (self + offset).is_aligned():
            raise IndexError(f"the vector at element {index} is misaligned")
        return index

    def __add__(self, offset: Value) -> Self:
        return type(self)(self._array, self.start + int(offset))

    def __getitem__(self, offset: Value) -> Value:
        return self._array[self._resolve_index(offset)]

    def __setitem__(self, offset: Value, value: Value) -> None:
        if getattr(value, "dtype", self.dtype) != self.dtype:
            raise TypeError(f"a {value.dtype} is stored into an array of {self.dtype}")
        self._array[self._resolve_index(offset)] = value

    def get_elements(self, count: int) -> np.ndarray:
        """Return a view of the first `count` elements."""
        return self._array[self._resolve_index(0) : self._resolve_index(count - 1) + 1]

    def is_aligned(self) -> Value:
        return (self._array.__array_interface__["data"][0] + self.start * self.dtype.itemsize) % 16 == 0

    def load_vector(self, offset: Value) -> list[Value]:
        count = 16 // self.dtype.itemsize
        return list(self._array[self._resolve_index(offset, count) :][:count])

    def store_vector(self, offset: Value, values: Sequence[Value]) -> None:
        self._array[self._resolve_index(offset, len(values)) :][: len(values)] = values

    def atomic_add(self, offset: Value, amount: Value = 1) -> Value:
        previous = self[offset]
        self[offset] = previous + amount
        return np.int64(previous)

    def atomic_min(self, offset: Value, value: Value) -> Value:
        previous = self[offset]
        self[offset] = min(previous, value)
        return previous


class SimulatedThread:
    """`language.Thread`."""

    def __init__(self, kernel: Kernel, block: SimulatedBlock, block_index: int, index: int) -> None:
        self.block_index: Value = np.int64(block_index)
        self.index: Value = np.int64(index)
        self.thread_count, self.tensor_cores = kernel.thread_count, SimulatedTensorCores(block, index)
        self._kernel, self._block, self._index, self._shared_count = kernel, block, index, 0
        self._copies: list[tuple[SimulatedMemory, list[Value]]] = []

    def make_constant(self, value: float, dtype: DTypeLike = np.int64) -> Value:
        return np.array(value, dtype)[()]

    def _get_shared(self, key: object, byte_count: int, dtype: DTypeLike) -> SimulatedMemory:
        if key not in self._block.shared_arrays:
            self._block.shared_arrays[key] = np.full(byte_count, 0xFF, np.uint8).view(dtype)
        return SimulatedMemory(self._block.shared_arrays[key])

    def allocate_shared(self, count: int, dtype: DTypeLike) -> SimulatedMemory:
        self._shared_count += 1
        return self._get_shared(self._shared_count, count * np.dtype(dtype).itemsize, dtype)

    def get_dynamic_shared(self, dtype: DTypeLike) -> SimulatedMemory:
        return self._get_shared("dynamic", self._kernel.dynamic_shared_bytes, dtype)

    def sync_threads(self) -> None:
        self._block.exchange(self._index, self.thread_count, None)

    def sync_warp(self) -> None:
        self._block.exchange(self._index, WARP_SIZE, None)

    def vote_any(self, condition: Value) -> Value:
        return self._block.exchange(self._index, WARP_SIZE, condition, np.any)

    def shuffle(self, value: Value, lane: Value) -> Value:
        return self._block.exchange(self._index, WARP_SIZE, value)[int(lane)]

    def start_copy(self, target: SimulatedMemory, source: SimulatedMemory) -> None:
        values = source.load_vector(0)
        target.store_vector(0, list(np.full(16, 0xFF, np.uint8).view(target.dtype)))
        self._copies.append((target, values))

    def finish_copies(self) -> None:
        while self._copies:
            target, values = self._copies.pop()
            target.store_vector(0, values)
        self.sync_threads()


class Simulator:
    """`device.Device` for a process started with NUMBA_ENABLE_CUDASIM=1."""

    name = "cuda:0"
    xp: Any = np
    capability = (9, 0)
    multiprocessor_count = 2

    def __init__(self, sizing: Sizing = TINY_SIZING) -> None:
        self.sizing = sizing

    def launch(self, kernel: Kernel, block_count: int, *arguments: Any) -> None:
        def make_operand(argument: Any) -> Any:
            if is_array(argument):
                return SimulatedMemory(argument.reshape(-1))
            return np.int64(argument) if isinstance(argument, int) else argument

        def run_block(block_index: int) -> None:
            def run_thread(index: int) -> None:
                with np.errstate(all="ignore"):
                    kernel.body(SimulatedThread(kernel, block, block_index, index), *operands)

            block = SimulatedBlock(kernel.thread_count)
            block.run(run_thread)

        get_signature(arguments)  # It raises on the arguments that a GPU launch rejects.
        operands = map_arguments(make_operand, arguments)
        for block_index in range(block_count):
            run_block(block_index)

    def get_address(self, array: Array) -> int:
        return array.ctypes.data

    def synchronize(self) -> None:
        """Do nothing: simulated launches are synchronous."""

    def activate(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")  # As CuPy does.

    def get_free_memory(self) -> int:
        return psutil.virtual_memory().available

    def to_device(self, array: Array) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        return lambda: array
