"""A real GPU, accessed through CuPy. Only a GPU can run this module."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..contract import Array
from . import downloads, uploads
from .device import Sizing
from .jit import toolkit
from .jit.kernel import Kernel, get_signature
from .jit.language import Memory, Thread


def _increment_counter(_: Thread, counter: Memory) -> None:
    counter[0] += 1


_INCREMENT_KERNEL = Kernel(_increment_counter, 1)


def _convert_to_gpu_dtype(array: np.ndarray) -> np.ndarray:
    """Return a C-contiguous array in native byte order, with long doubles converted to float64."""
    is_long_double = array.dtype.itemsize > 8
    with np.errstate(all="ignore"):
        converted = np.asarray(array, np.float64 if is_long_double else array.dtype.newbyteorder("="), order="C")
    if is_long_double and (is_rounded := (converted != array) & (array == array)).any():
        raise ValueError(f"{array[is_rounded][0]!s} has more digits than float64 holds; round it with astype(float)")
    return converted


def _lower_arguments(arguments: tuple[Any, ...], key: list[Any], scalars: list[Any]) -> None:
    """Append the driver's arguments to `scalars`, and what determines `get_signature(arguments)` to `key`.

    It runs for every launch, so it makes one pass and builds no tuples.
    """
    for argument in arguments:
        if isinstance(argument, int):
            key.append(int)
            scalars.append(int(argument))  # A `bool` would be passed in one byte, not in 8.
        elif isinstance(argument, tuple):
            key.append(type(argument))
            _lower_arguments(argument, key, scalars)
        elif isinstance(argument, np.generic):
            key.append(type(argument))
            scalars.append(argument)
        else:
            key += argument.dtype, argument.flags.c_contiguous
            # A raw pointer is safe: the pool reuses freed memory only for later work of the same stream.
            scalars.append(argument.data.ptr)


def _get_rmm_free_bytes(cupy: Any) -> int:
    """Return the free bytes of the current GPU's RMM pool if CuPy allocates from it, as under dask-cuda, or else 0.

    RMM reports the bytes in use only through a tracking adaptor. Without one the whole pool counts as free.
    """
    rmm_allocator = getattr(sys.modules.get("rmm.allocators.cupy"), "rmm_cupy_allocator", None)
    if rmm_allocator is None or cupy.cuda.get_allocator() is not rmm_allocator:
        return 0
    resource, used_bytes = sys.modules["rmm"].mr.get_current_device_resource(), 0
    while resource is not None and not hasattr(resource, "pool_size"):
        if hasattr(resource, "get_allocated_bytes"):
            used_bytes = resource.get_allocated_bytes()
        resource = getattr(resource, "upstream_mr", None)
    return 0 if resource is None else max(resource.pool_size() - used_bytes, 0)


class Gpu:
    """`device.Device` on CuPy's arrays, memory pool and current stream."""

    sizing = Sizing()

    def __init__(self, cupy: Any, device_id: int) -> None:
        self.name, self.xp, self._device_id = f"cuda:{device_id}", cupy, device_id
        properties = cupy.cuda.Device(device_id)
        self.capability = divmod(int(properties.compute_capability), 10)
        self.multiprocessor_count = int(properties.attributes["MultiProcessorCount"])
        self._launchers: dict[tuple[Any, ...], Any] = {}
        self._uploader = uploads.Uploader(cupy)

    def launch(self, kernel: Kernel, block_count: int, *arguments: Any) -> None:
        key: list[Any] = [kernel]
        scalars: list[Any] = []
        _lower_arguments(arguments, key, scalars)
        if (launch := self._launchers.get(launcher_key := tuple(key))) is None:
            compiled = kernel.compile(get_signature(arguments), self.capability)
            launch = toolkit.build_launcher(compiled, kernel.thread_count, kernel.launch_shared_bytes)
            self._launchers[launcher_key] = launch
        if block_count:
            launch(block_count, self.xp.cuda.get_current_stream().ptr, scalars)

    def get_address(self, array: Array) -> int:
        return array.data.ptr

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    @contextmanager
    def activate(self) -> Iterator[None]:
        with self.xp.cuda.Device(self._device_id) as device:
            device.use()  # Numba reads the driver's current context, which a new thread has only after this.
            try:
                yield
            finally:
                self.synchronize()  # The caller may read the result, or free an input, on any stream of any library.

    def get_free_memory(self) -> int:
        pool = self.xp.get_default_memory_pool()
        with self.xp.cuda.Device(self._device_id) as device:
            free_bytes = device.mem_info[0] + pool.free_bytes() + _get_rmm_free_bytes(self.xp)
            return min(free_bytes, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free_bytes

    def to_device(self, array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            if array.device.id == self._device_id:
                return array
            array = self.to_host(array)  # Not every pair of GPUs has peer access.
        array = _convert_to_gpu_dtype(array)
        with self.xp.cuda.Device(self._device_id):
            if array.nbytes >= uploads.MIN_STAGED_BYTES:
                return self._uploader.upload(array)
            return self.xp.asarray(array.copy())  # Asynchronous: the caller may modify its array immediately.

    def to_host(self, array: Array) -> np.ndarray:
        with array.device:  # The copy is queued on the current GPU's stream, whichever GPU the array is on.
            return array.get()

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        return downloads.Download(self.xp, array, self._download_stream).get_result

    @functools.cached_property
    def _download_stream(self) -> Any:
        return self.xp.cuda.Stream(non_blocking=True)

    def run_trial_kernel(self) -> None:
        """Run a CuPy kernel and a Numba kernel, because each library locates its compiler only on first use."""
        with self.activate():
            counter = self.xp.full(1, 41, np.int64)
            self.launch(_INCREMENT_KERNEL, 1, counter)
            if (result := self.to_host(counter)[0]) != 42:
                raise RuntimeError(f"a trial kernel computed 41 + 1 as {result}")
