"""Choosing the back end for a call."""

import functools
import importlib.util
import os
import re
import sys
import threading

from tiledist_kernels.contract import Backend

from .diagnostics import format_suggestion, warn
from .extras import format_cuda_advice

_FORK_MESSAGE = (
    "CUDA cannot be used in a process that was forked from one that had used it; "
    "start processes with the 'spawn' method, as in multiprocessing.get_context('spawn')"
)


class _NoGpuError(RuntimeError):
    """The message states what is missing."""


@functools.cache
def _get_cpu_backend() -> Backend:
    # Listing the measures needs none of the back end's modules.
    from tiledist_kernels.cpu.backend import CPU

    return CPU


@functools.cache
def _has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def is_simulated() -> bool:
    """Return whether Numba's CUDA simulator replaces the GPUs, as it does under NUMBA_ENABLE_CUDASIM=1."""
    if "numba" not in sys.modules and "NUMBA_ENABLE_CUDASIM" not in os.environ:
        return False
    from numba import config

    return bool(config.ENABLE_CUDASIM)


def _wrap_error(step: str, error: Exception) -> _NoGpuError:
    if "cudaErrorInitializationError" in str(error):  # As when another library started CUDA before a fork.
        return _NoGpuError(f"{error}. {_FORK_MESSAGE}")
    return _NoGpuError(f"{step} ({type(error).__name__}: {' '.join(str(error).split())})")


class _GpuRegistry:
    """The GPUs of this process. Each query is made once, so that "auto" stays cheap and gives one answer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count: int | str | None = None
        self._opened: dict[int, Backend | str] = {}

    def reset_after_fork(self) -> None:
        # The parent's back ends are kept: freeing their memory would call into CUDA.
        if isinstance(self._count, int) or self._lock.locked():
            self._count = _FORK_MESSAGE
        self._lock = threading.Lock()

    def is_open(self) -> bool:
        return bool(self._opened) or isinstance(self._count, str)

    def get_count(self) -> int:
        if self._count is None:
            with self._lock:
                try:
                    self._count = _query_gpu_count()
                except _NoGpuError as error:
                    self._count = str(error)
        if isinstance(self._count, str):
            raise _NoGpuError(self._count)
        return self._count

    def get_backend(self, gpu_id: int | None) -> Backend:
        """Return the back end of a GPU; by default, of CuPy's current one."""
        count = self.get_count()
        if gpu_id is None:
            gpu_id = 0 if is_simulated() else importlib.import_module("cupy").cuda.runtime.getDevice()
        if gpu_id >= count:
            raise _NoGpuError(f"there is no GPU {gpu_id}: {count} can be seen, numbered from 0")
        if gpu_id not in self._opened:
            with self._lock:
                try:
                    self._opened[gpu_id] = self._opened.get(gpu_id) or _open_gpu(gpu_id)
                except _NoGpuError as error:
                    self._opened[gpu_id] = str(error)
        if isinstance(backend := self._opened[gpu_id], str):
            raise _NoGpuError(backend)
        return backend


def _query_gpu_count() -> int:
    if is_simulated():
        return 1
    if not _has_cupy():
        raise _NoGpuError(f"CuPy is not installed; {format_cuda_advice()}")
    try:
        count: int = importlib.import_module("cupy").cuda.runtime.getDeviceCount()
    except Exception as error:
        raise _wrap_error("CuPy finds no GPU with a driver that it can use", error) from error
    return count


def _open_gpu(gpu_id: int) -> Backend:
    if importlib.util.find_spec("numba_cuda") is None:
        raise _NoGpuError(f"numba-cuda is not installed; {format_cuda_advice()}")
    try:
        from tiledist_kernels.cuda.backend import CudaBackend
        from tiledist_kernels.cuda.gpu import Gpu
        from tiledist_kernels.cuda.simulator.device import Simulator

        if is_simulated():
            return CudaBackend(Simulator())
        gpu = Gpu(importlib.import_module("cupy"), gpu_id)
        gpu.run_trial_kernel()
    except Exception as error:
        step = (
            f"GPU {gpu_id} cannot run a kernel; if NVVM or NVRTC is not found, set CUDA_HOME or {format_cuda_advice()}"
        )
        raise _wrap_error(step, error) from error
    return CudaBackend(gpu)


_gpus = _GpuRegistry()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _gpus.reset_after_fork())


def count_gpus() -> int:
    """Return the number of visible GPUs. Raise RuntimeError, with the reason, if CUDA is unavailable."""
    return _gpus.get_count()


def may_have_gpu() -> bool:
    """Return whether "auto" would try a GPU. It imports neither CuPy nor the CUDA back end."""
    return _has_cupy() and not is_simulated()


def is_gpu_open() -> bool:
    """Return whether this process has paid for starting a GPU, or has found that it cannot."""
    return _gpus.is_open()


def _choose_any_backend(gpu_id: int | None) -> Backend:
    if not may_have_gpu():
        return _get_cpu_backend()
    try:
        return _gpus.get_backend(gpu_id)
    except _NoGpuError as error:
        if gpu_id is not None or _FORK_MESSAGE in str(error):
            warn(f"the CPU is used: {error}")
        return _get_cpu_backend()


def choose_backend(device: str, gpu_id: int | None = None) -> Backend:
    """Return the back end that `device` names. "auto" and "cuda" prefer `gpu_id`, the GPU that holds the inputs.

    Here "auto" is any GPU that works. A call's plan first replaces it by the cost model's choice.
    """
    if device == "auto":
        return _choose_any_backend(gpu_id)
    if device == "cpu":
        return _get_cpu_backend()
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", str(device))):
        hint = format_suggestion(str(device).replace("gpu", "cuda"), ("auto", "cpu", "cuda"))
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}{hint}")
    try:
        return _gpus.get_backend(gpu_id if match[1] is None else int(match[1]))
    except _NoGpuError as error:
        raise RuntimeError(f"device {device!r} cannot be used: {error}") from None
