"""The kernel language: the constructs that CUDA kernels use in addition to `arithmetic`.

A kernel is a plain function `body(thread, *arguments)`. It is traced for a GPU and executed directly by the simulator,
so it branches and loops on values only through `run_if`, `run_while`, `for_each_in_block` and `arithmetic.loop`. An
index is an int64 or an int32. Arrays are passed as flat `Memory`, Python integers as int64 and NumPy scalars in their
dtype. Tuples of these keep their structure.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from ...arithmetic import Traced, Value, if_then, loop, loop_while, where

WARP_SIZE = 32


class Memory(Protocol):
    """A typed pointer to global or shared memory. Adding an offset advances it by that many elements."""

    dtype: np.dtype[Any]

    def __add__(self, offset: Value) -> Self: ...

    def __getitem__(self, offset: Value) -> Value: ...

    def __setitem__(self, offset: Value, value: Value) -> None: ...

    def is_aligned(self) -> Value:
        """Return whether the address is a multiple of 16 bytes."""

    def load_vector(self, offset: Value) -> list[Value]:
        """Load the elements of 16 aligned bytes with one instruction."""

    def store_vector(self, offset: Value, values: Sequence[Value]) -> None:
        """Store the elements of 16 aligned bytes with one instruction."""

    def atomic_add(self, offset: Value, amount: Value = 1) -> Value:
        """Atomically add `amount` to an integer, and return its previous value as an int64."""

    def atomic_min(self, offset: Value, value: Value) -> Value:
        """Atomically replace an integer by its minimum with `value`, and return its previous value."""


class Thread(Protocol):
    """One thread of a one-dimensional grid."""

    index: Value
    """`threadIdx.x`."""
    block_index: Value
    """`blockIdx.x`."""
    thread_count: int
    """`blockDim.x`."""
    tensor_cores: Any
    """Its `tensor_cores.TensorCores`."""

    def make_constant(self, value: float, dtype: DTypeLike = np.int64) -> Value:
        """Return `value` as a typed constant, as a loop needs for its initial state and its bound."""

    def allocate_shared(self, count: int, dtype: DTypeLike) -> Memory:
        """Allocate aligned, uninitialized shared memory. Call it outside of loops and branches."""

    def get_dynamic_shared(self, dtype: DTypeLike) -> Memory:
        """Return the block's `Kernel.dynamic_shared_bytes`, aligned to 1,024 bytes."""

    def sync_threads(self) -> None:
        """Wait for all threads of the block and make their writes visible, as `__syncthreads` does."""

    def sync_warp(self) -> None:
        """Wait for all threads of the warp, as `__syncwarp` does."""

    def vote_any(self, condition: Value) -> Value:
        """Return whether a condition holds in any lane of the warp. All lanes must call it."""

    def shuffle(self, value: Value, lane: Value) -> Value:
        """Return the `value` of another lane of the warp. All lanes must call it."""

    def start_copy(self, target: Any, source: Any) -> None:
        """Start to copy 16 aligned bytes from global to shared `Memory`. `target` is undefined until completion."""

    def finish_copies(self) -> None:
        """Wait for the block's asynchronous copies, and synchronize its threads."""


def run_if(condition: Value, action: Callable[[], object]) -> None:
    """Run `action` if the condition holds."""
    if isinstance(condition, Traced):
        with if_then(condition):
            action()
    elif condition:
        action()


def store_if(condition: Value, memory: Memory, offset: Value, value: Value) -> None:
    """Store a value if the condition holds."""
    run_if(condition, lambda: memory.__setitem__(offset, value))


def run_while(condition: Callable[..., Value], body: Callable[..., Sequence[Value]], *state: Value) -> list[Value]:
    """Run `while condition(*state): state = body(*state)`, and return the final state."""
    if isinstance(state[0], Traced):
        return loop_while(lambda current: condition(*current), lambda current: body(*current), state)
    while condition(*state):
        state = tuple(body(*state))
    return list(state)


def for_each_in_block(thread: Thread, count: Value, action: Callable[[Value], object]) -> None:
    """Run `action(i)` for i in range(count), as a block-stride loop."""

    def step(i: Value, _: Any) -> None:
        action(i)

    loop(thread.index, thread.make_constant(0) + count, thread.thread_count, step)


def reduce_warp(thread: Thread, combine: Callable[[Value, Value], Value], value: Value) -> Value:
    """Combine the values of all lanes of a warp by a commutative function. Every lane gets the result."""
    lane_count = min(thread.thread_count, WARP_SIZE)
    for bit in range(lane_count.bit_length() - 1):
        value = combine(value, thread.shuffle(value, (thread.index & (lane_count - 1)) ^ (1 << bit)))
    return value


def get_global_index(thread: Thread) -> Value:
    """Return a thread's index in the grid."""
    return thread.block_index * thread.thread_count + thread.index


def for_each_in_grid(thread: Thread, count: Value, action: Callable[[Value], object]) -> None:
    """Run `action(i)` for i in range(count), each on the thread with global index i."""
    i = get_global_index(thread)
    run_if(i < count, lambda: action(i))


def find_partition_point(count: Value, predicate: Callable[[Value], Value]) -> Value:
    """Return the first i in range(count) for which `predicate(i)` is false, or `count`, by binary search.

    `predicate` must be true for a prefix of the range only.
    """

    def halve_range(low: Value, high: Value) -> tuple[Value, Value]:
        middle = (low + high) >> 1
        is_true = predicate(middle)
        return where(is_true, middle + 1, low), where(is_true, high, middle)

    return run_while(lambda low, high: low < high, halve_range, count * 0, count)[0]


def append_record(count: Memory, capacity: Value, columns: Sequence[Memory], values: Sequence[Value]) -> None:
    """Atomically append `values` to arrays that the grid shares. Beyond `capacity`, a record is only counted."""

    def store_record() -> None:
        for column, value in zip(columns, values, strict=True):
            column[index] = value

    index = count.atomic_add(0)
    run_if(index < capacity, store_record)
