"""The interface between the back end and the device that runs its kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..contract import Array
from .jit.kernel import Kernel


class Sizing(NamedTuple):
    """Block, tile and buffer sizes. None changes a result. The defaults are for a GPU."""

    block_side: int = 16
    """A thread block has `block_side` squared threads. A power of two."""
    tile_bytes: int = 1 << 28
    """The maximum size of the distances that a reduction holds at once."""
    saturation_block_count: int = 1024
    """The number of thread blocks that saturates a large GPU."""
    max_merge_k: int = 4096
    """The largest k for which merging candidates into a neighbor list is faster than sorting them with it."""
    block_terms: int = 1 << 36
    """About 5 ms at an H100's peak instruction rate, and about a second of float64 at a small GPU's."""
    block_bytes: int = 1 << 28
    query_block_rows: int = 256
    """The queries of one thread block of the screen: a multiple of 64."""
    group_rows: int = 128
    """The base rows of one tile of the screen, which share a step and a threshold: a power of two from 16 to 128."""
    candidate_capacity: int = 1024
    """The minimum length of a query's candidate list."""
    round_growth: int = 4
    """The factor by which each round of a screened kNN search multiplies the number of rows scanned."""
    rerank_cost: int = 32
    """Measuring one candidate costs about as much as this many pairs of a direct tile."""

    @property
    def thread_count(self) -> int:
        """The number of threads in a block."""
        return self.block_side**2

    @property
    def panel_rows(self) -> int:
        """The number of rows that are interleaved in a packed panel."""
        return 8 * self.block_side


class Device(Protocol):
    """A GPU, or the simulator. Methods that `contract.Backend` also has follow its specification."""

    name: str
    xp: Any
    sizing: Sizing
    capability: tuple[int, int]
    multiprocessor_count: int

    def launch(self, kernel: Kernel, block_count: int, *arguments: Any) -> None:
        """Enqueue a kernel after all earlier work of the calling thread."""

    def get_address(self, array: Array) -> int:
        """Return the address of an array's first byte."""

    def synchronize(self) -> None:
        """Block until all enqueued work has completed."""

    def activate(self) -> AbstractContextManager[Any]: ...

    def get_free_memory(self) -> int: ...

    def to_device(self, array: Array) -> Array: ...

    def to_host(self, array: Array) -> np.ndarray: ...

    def start_download(self, array: Array) -> Callable[[], np.ndarray]: ...


def ceil_div(count: int, divisor: int) -> int:
    """Return `count / divisor`, rounded up."""
    return -(-count // divisor)


def round_up(count: int, alignment: int) -> int:
    """Return the smallest multiple of `alignment` that is at least `count`."""
    return ceil_div(count, alignment) * alignment
