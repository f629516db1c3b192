"""The only module that imports numba-cuda and cuda.core: compiling, loading and launching a kernel."""

import functools
import pickle
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.np.numpy_support import from_dtype

from ...cache import read_entry, write_entry
from ...fingerprint import compute_fingerprint
from ...signals import defer_signals

with warnings.catch_warnings():
    # numba-cuda 0.30 uses what NumPy 2.5 deprecates. Where warnings are errors, the import would fail.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"numba\.cuda")
    from numba import cuda

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 looks it up at its first compilation; NumPy 2.5 has dropped it.
    vars(np)["row_stack"] = np.vstack


def make_entry_point(name: str, emit: Callable[[Any, Sequence[Any]], None]) -> Callable[..., None]:
    """Return a function for Numba to compile. It takes a tuple of scalars, and `emit(builder, scalars)` is its body.

    `name` identifies the kernel in the disk cache.
    """
    from numba.cuda.extending import intrinsic

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit(builder, cgutils.unpack_tuple(builder, arguments[0]))
        return context.get_dummy_value()

    body = intrinsic(lambda _, scalars: (cuda.types.void(scalars), generate))

    def entry(scalars: Any) -> None:
        body(scalars)

    entry.__qualname__ = name
    return entry


class _ChecksummedCache:
    """A dispatcher's cache of one kernel. Numba's own has no checksum, and would load corrupted machine code."""

    cache_path = None

    def __init__(self, kernel_name: str, target_context: Any) -> None:
        import numba_cuda

        versions = sys.implementation.cache_tag, numba.__version__, numba_cuda.__version__
        digest = compute_fingerprint("cuda", versions, target_context.codegen().magic_tuple())
        self._entry_name = f"{kernel_name}_{digest}"

    def load_overload(self, _: Any, target_context: Any) -> Any:
        from numba.cuda.dispatcher import _Kernel

        target_context.refresh()
        content = read_entry(self._entry_name)
        return None if content is None else _Kernel._rebuild(**pickle.loads(content))

    def save_overload(self, _: Any, kernel: Any) -> None:
        from numba.cuda.serialize import dumps

        write_entry(self._entry_name, dumps(kernel._reduce_states()))


def compile_entry_point(
    entry: Callable[..., None], dtypes: Sequence[np.dtype[Any]], launch_bounds: tuple[int, int], *, lto: bool
) -> Any:
    """Compile for the current GPU, or load from the disk cache. `launch_bounds` is as in CUDA's `__launch_bounds__`."""
    signature = (cuda.types.Tuple([from_dtype(dtype) for dtype in dtypes]),)
    with defer_signals():  # The compiler imports modules and runs finalizers, which an exception would corrupt.
        dispatcher = cuda.jit(entry, launch_bounds=launch_bounds, lto=lto)  # As a decorator, it would drop `lto`.
        dispatcher._cache = _ChecksummedCache(entry.__qualname__, dispatcher.targetctx)
        dispatcher.compile(signature)
    return dispatcher


@functools.lru_cache(maxsize=64)
def _get_stream(address: int) -> Any:
    from cuda import core

    return core.Stream.from_handle(address)


def set_max_dynamic_shared_bytes(function: Any, shared_bytes: int) -> None:
    """Raise a loaded kernel's limit of dynamic shared memory on the current GPU."""
    from cuda.bindings import driver

    attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    (status,) = driver.cuKernelSetAttribute(attribute, shared_bytes, function.handle, driver.cuCtxGetDevice()[1])
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"cannot reserve {shared_bytes:,} bytes of shared memory: {status.name}")


def build_launcher(compiled: Any, thread_count: int, shared_bytes: int) -> Callable[[int, int, Sequence[Any]], None]:
    """Load a compiled kernel on the current GPU, and return `launch(block_count, stream_address, scalars)`.

    It bypasses Numba's dispatcher, whose argument checks take longer than many kernels do.
    """
    from cuda import core

    (kernel,) = compiled.overloads.values()
    function = kernel.library.get_cufunc()
    if shared_bytes:
        set_max_dynamic_shared_bytes(function, shared_bytes)

    def launch(block_count: int, stream_address: int, scalars: Sequence[Any]) -> None:
        configuration = core.LaunchConfig(grid=int(block_count), block=thread_count, shmem_size=shared_bytes)
        core.launch(_get_stream(stream_address), configuration, function.kernel, *scalars)

    return launch
