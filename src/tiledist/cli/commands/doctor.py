"""The ``doctor`` command."""

import platform
from typing import TYPE_CHECKING, cast

import numpy as np
from click.exceptions import Exit

import tiledist as td
from tiledist.runtime.devices import choose_backend, count_gpus, is_simulated
from tiledist.runtime.diagnostics import format_size

if TYPE_CHECKING:
    from tiledist_kernels.cuda.backend import CudaBackend

_PACKAGES = "tiledist", "numpy", "numba", "llvmlite", "scipy", "pyarrow", "numba-cuda"
_TOLERANCE = 2e-5
"""The relative tolerance between two devices, each of which may be off by the documented error bound."""


def _get_version(package: str) -> str:
    from importlib import metadata  # Imported here because it is slow to import.

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _print_line(subject: str, text: str) -> None:
    print(f"{subject:<12} {text}", flush=True)


def _describe_gpu(gpu_id: int) -> str:
    backend = choose_backend(f"cuda:{gpu_id}")
    if is_simulated():
        return "Numba's simulator, because NUMBA_ENABLE_CUDASIM is set"
    runtime = backend.xp.cuda.runtime
    properties = runtime.getDeviceProperties(gpu_id)
    driver, toolkit = (
        f"{version // 1000}.{version % 1000 // 10}"
        for version in (runtime.driverGetVersion(), runtime.runtimeGetVersion())
    )
    return (
        f"{properties['name'].decode()}, sm_{properties['major']}{properties['minor']}, "
        f"{format_size(backend.get_free_memory())} free; "
        f"CuPy {backend.xp.__version__}, CUDA {toolkit}, driver for CUDA {driver}"
    )


def _compare_with_cpu(device: str) -> None:
    rows = np.random.default_rng(0).random((20 if is_simulated() else 300, 11), np.float32)
    expected, actual = (td.pdist(rows, square=True, device=name) for name in ("cpu", device))
    if not np.allclose(actual, expected, rtol=_TOLERANCE, atol=0):
        raise RuntimeError(f"its distances differ from the CPU's, by up to {abs(actual - expected).max():.3g}")
    if not np.array_equal(td.knn(rows, k=3, device=device).distances, np.sort(actual)[:, 1:4]):
        raise RuntimeError("its nearest neighbors disagree with its distance matrix")


def _describe_screen(device: str) -> str:
    """Run the self-tests of the tensor-core kernels, which warn on failure, and name the kernels that searches use."""
    selector = cast("CudaBackend", choose_backend(device)).screen_kernels
    kernels = {input_type: selector.select(is_binary) for input_type, is_binary in (("vectors", False), ("sets", True))}
    paths = (
        f"{input_type} by {kernel.body.__name__ if kernel else 'direct tiles'}"
        for input_type, kernel in kernels.items()
    )
    return f"large searches take {', and '.join(paths)}"


def _check_gpu(gpu_id: int) -> bool:
    device = f"cuda:{gpu_id}"
    try:
        _print_line(device, _describe_gpu(gpu_id))
        _compare_with_cpu(device)
    except Exception as error:
        _print_line(device, f"FAILED: {error}")
        return False
    _print_line(device, "a small matrix and search agree with the CPU")
    _print_line(device, _describe_screen(device))
    return True


def run_doctor() -> None:
    """Show the devices and versions, and check each GPU against the CPU.

    The exit status is 1 if a GPU is present but fails. The absence of a GPU is not a failure.

    \b
    Example:
      tiledist doctor
    """
    _print_line("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in _PACKAGES:
        _print_line(package, _get_version(package))
    cpu = choose_backend("cpu")
    _print_line("cpu", f"{cpu.get_worker_count(None)} usable cores, {format_size(cpu.get_free_memory())} free")
    try:
        gpu_count = count_gpus()
    except RuntimeError as error:
        gpu_count = 0
        _print_line("cuda", f"not available: {error}")
    check_results = [_check_gpu(gpu_id) for gpu_id in range(gpu_count)]
    _print_line(
        "auto",
        f"uses {choose_backend('auto').name}"
        + " for jobs that it is faster at" * (any(check_results) and not is_simulated()),
    )
    if not all(check_results):
        raise Exit(1)
