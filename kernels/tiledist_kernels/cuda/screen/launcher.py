"""Choosing and launching a screen kernel. None is used on a GPU before it has passed a trial there."""

import functools
import threading
import warnings
from collections.abc import Callable

import numpy as np

from ...contract import Array
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel
from ..tensor_cores import CHUNK_BYTES, CHUNK_WORDS, swizzle_word
from .encoding import RECORD_LENGTH
from .filtering import ScreenArguments, ScreenSide
from .mma import build_mma_kernel
from .wgmma import build_wgmma_kernel

type KernelBuilder = Callable[[Sizing, bool, bool], Kernel]

BUILDERS: dict[str, KernelBuilder] = {"wgmma": build_wgmma_kernel, "mma.sync": build_mma_kernel}
_BLOCK_OVERHEAD_STEPS = 6
"""Starting a block and filling its pipeline takes about as long as this many chunks of a group."""
_MAX_WAVES = 16
_TRIAL_GROUP_COUNT = 6
_TRIAL_CHUNK_COUNTS = 1, 2, 5
"""wgmma has a loop for one chunk, and otherwise keeps the queries in shared memory or streams them."""


def list_instructions(capability: tuple[int, int], is_binary: bool) -> list[str]:
    """Return the keys of `BUILDERS` that suit a GPU, the fastest first."""
    if capability < (8, 0) or (is_binary and capability >= (10, 0)):  # Blackwell only emulates 1-bit products.
        return []
    return ["wgmma", "mma.sync"] if capability == (9, 0) else ["mma.sync"]


@functools.lru_cache(maxsize=1024)
def _choose_split_length(query_block_count: int, group_count: int, chunk_count: int, multiprocessor_count: int) -> int:
    """Return the number of groups for each block with which the last wave of blocks ends soonest."""
    counts = np.arange(1, min(group_count, ceil_div(_MAX_WAVES * multiprocessor_count, query_block_count)) + 1)
    wave_counts, lengths = -(-counts * query_block_count // multiprocessor_count), -(-group_count // counts)
    return int(lengths[np.argmin(wave_counts * (lengths * chunk_count + _BLOCK_OVERHEAD_STEPS))])


def launch_screen(
    device: Device,
    kernel: Kernel,
    queries: ScreenSide,
    base: ScreenSide,
    group_count: int,
    candidates: Array,
    counts: Array,
    *,
    is_triangular: bool = False,
) -> None:
    """Append to `candidates`, a row for each query, the passing pairs with `group_count` groups of the base."""
    (query_count, capacity), chunk_count = candidates.shape, len(base.codes)
    query_block_count = query_count // device.sizing.query_block_rows
    length = _choose_split_length(query_block_count, group_count, chunk_count, device.multiprocessor_count)
    end_group = base.first_position // device.sizing.group_rows + group_count
    sizes = chunk_count, query_block_count, end_group, length, is_triangular
    arguments = ScreenArguments(queries, base, *sizes, candidates, capacity, counts)
    device.launch(kernel, query_block_count * ceil_div(group_count, length), arguments)


def _upload_trial_side(device: Device, rows: np.ndarray, thresholds: np.ndarray) -> ScreenSide:
    """Return byte rows as a side whose terms give each row the threshold in `thresholds`."""
    words = rows.view(np.int32).reshape(len(rows), -1, CHUNK_WORDS).transpose(1, 0, 2)
    codes = np.take_along_axis(words, swizzle_word(np.arange(len(rows))[:, None], np.arange(CHUNK_WORDS))[None], 2)
    group_terms, query_terms = np.zeros((2, len(rows), RECORD_LENGTH), np.float32)
    group_terms[:, 0], query_terms[:, 0], query_terms[:, 1], query_terms[:, 4] = 1, 1, thresholds, -np.inf
    return ScreenSide(
        device.to_device(codes), len(rows), device.to_device(group_terms), 0, device.to_device(query_terms)
    )


def run_trial(device: Device, kernel: Kernel, is_binary: bool, is_symmetric: bool) -> bool:
    """Return whether a kernel lists exactly the pairs whose products, computed on the host, reach a threshold."""
    sizing, generator = device.sizing, np.random.default_rng(0)
    query_count, row_count = sizing.query_block_rows, _TRIAL_GROUP_COUNT * sizing.group_rows
    for chunk_count in _TRIAL_CHUNK_COUNTS:
        rows = generator.integers(-127, 128, (query_count + row_count, chunk_count * CHUNK_BYTES), np.int8)
        values = (np.unpackbits(rows.view(np.uint8), axis=1) if is_binary else rows).astype(np.float32)
        products = values[:query_count] @ values[query_count:].T  # Exact: every partial sum is below 2^24.
        # Each threshold is one of the products, or is 1 above it, so that an error of 1 shows in either direction.
        thresholds = np.sort(products, 1)[:, -9], np.sort(products, 0)[-3]
        thresholds = thresholds[0] + np.arange(query_count) // 16 % 2, thresholds[1] + np.arange(row_count) // 16 % 2
        expected = (products >= thresholds[0][:, None]) | ((products >= thresholds[1]) & is_symmetric)
        queries, base = map(functools.partial(_upload_trial_side, device), np.split(rows, [query_count]), thresholds)
        candidates, counts = device.xp.zeros((query_count, row_count), np.int32), device.xp.zeros(query_count, np.int32)
        # One block, so that its ring of stages wraps around.
        sizes = chunk_count, 1, _TRIAL_GROUP_COUNT, _TRIAL_GROUP_COUNT, False
        device.launch(kernel, 1, ScreenArguments(queries, base, *sizes, candidates, row_count, counts))
        is_stored = np.arange(row_count) < expected.sum(axis=1, keepdims=True)
        positions = np.sort(np.where(is_stored, device.to_host(candidates), row_count))[is_stored]
        if (device.to_host(counts) != expected.sum(axis=1)).any() or (positions != np.nonzero(expected)[1]).any():
            return False
    return True


class KernelSelector:
    """One device's screen kernels. One that fails its trial is replaced by the next simpler path, with a warning."""

    def __init__(self, device: Device) -> None:
        self._device, self._lock = device, threading.Lock()
        self._kernels: dict[tuple[bool, bool], Kernel | None] = {}
        self.rejected_instructions: set[str] = set()

    def select(self, is_binary: bool, is_symmetric: bool = False) -> Kernel | None:
        """Return the fastest kernel that works, or None if searches must use direct tiles."""
        with self._lock:
            if (key := (is_binary, is_symmetric)) not in self._kernels:
                self._kernels[key] = self._find_kernel(*key)
            return self._kernels[key]

    def _find_kernel(self, is_binary: bool, is_symmetric: bool) -> Kernel | None:
        device = self._device
        for instruction in list_instructions(device.capability, is_binary):
            if instruction in self.rejected_instructions:
                continue
            kernel = BUILDERS[instruction](device.sizing, is_binary, is_symmetric)
            try:
                if run_trial(device, kernel, is_binary, is_symmetric):
                    return kernel
                reason = "it listed the wrong pairs"
            except MemoryError:
                raise
            except Exception as error:  # The compiler, the linker or the driver does not support the instruction.
                reason = f"{type(error).__name__}: {' '.join(str(error).split())}"
            self.rejected_instructions.add(instruction)
            message = (
                f"the {instruction} search kernel failed its trial on {device.name} ({reason}); a slower kernel gives "
                "the same results. Update the driver and the CUDA packages, and run `tiledist doctor`"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None
