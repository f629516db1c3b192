"""Fake GPUs on `strict_cupy`. The host code is real; kernels run in the simulator or on the CPU back end."""

import functools
import sys
from types import SimpleNamespace

from tests.cuda import strict_cupy
from tests.cuda.strict_cupy.arrays import ndarray, unwrap_operand
from tiledist.runtime import devices
from tiledist_kernels.algorithms.strings import Strings
from tiledist_kernels.contract import KernelSpec, PackedBlock, PackedSets, Quantizer, RowMap, Side
from tiledist_kernels.cuda.backend import CudaBackend
from tiledist_kernels.cuda.gpu import Gpu
from tiledist_kernels.cuda.jit.kernel import map_arguments
from tiledist_kernels.cuda.simulator.device import TINY_SIZING, Simulator


class StrictGpu(Gpu):
    def __init__(self, gpu_id):
        super().__init__(strict_cupy, gpu_id)
        self.sizing, self._uploader = TINY_SIZING, SimpleNamespace(upload=strict_cupy.asarray)

    def start_download(self, array):
        """Defer the copy until the result is awaited, the latest that a real download may run."""
        return array.get

    def launch(self, kernel, blocks, *arguments):
        Simulator().launch(kernel, blocks, *map_arguments(unwrap_operand, arguments))


def _convert_to_host(value):
    if isinstance(value, PackedSets):
        return value._replace(words=unwrap_operand(value.words))
    if isinstance(value, PackedBlock | Quantizer | KernelSpec | RowMap | Side | Strings | dict):
        return value  # These hold host arrays, or are opaque outside the back end.
    if isinstance(value, tuple | list):
        return getattr(value, "_make", tuple)(map(_convert_to_host, value))
    return unwrap_operand(value)


def _make_cpu_method(name):
    def method(self, *arguments):
        result = getattr(devices.choose_backend("cpu"), name)(*_convert_to_host(arguments))
        if isinstance(result, PackedBlock | bool):
            return result
        convert = functools.partial(map_arguments, lambda array: None if array is None else ndarray(array))
        return map(convert, result) if name == "find_within" else convert(result)

    return method


class CpuDelegatingBackend(CudaBackend):
    """A back end that accepts and returns only device arrays, but computes on the CPU, for thousands of rows."""

    def __init__(self, gpu_id):
        super().__init__(StrictGpu(gpu_id))
        self.block_terms, self.block_bytes = 1 << 22, 1 << 17
        self.pass_terms, self.pass_bytes = 1 << 18, 1 << 20

    def create_selector(self, lists, *arguments):
        return devices.choose_backend("cpu").create_selector(*_convert_to_host((lists, *arguments)))


for _name in (
    *("map_rows", "sum_columns", "pack", "unpack", "can_screen", "encode", "compute_matrix"),
    *("compute_condensed", "compute_paired", "is_screen_profitable", "find_within", "link_components"),
    *("group_hits", "run_cmeans_pass"),
):
    setattr(CpuDelegatingBackend, _name, _make_cpu_method(_name))


def make_simulator_strict():
    """Make the simulator use `strict_cupy` for the rest of a process that has NUMBA_ENABLE_CUDASIM=1."""
    sys.modules["cupy"] = strict_cupy
    devices._open_gpu = lambda gpu_id: CudaBackend(StrictGpu(gpu_id))


def install_fake_gpus(monkeypatch):
    """Install two fake GPUs for one test, and return their CuPy module. device="auto" selects them too."""
    monkeypatch.setitem(sys.modules, "cupy", strict_cupy)
    monkeypatch.setattr(devices, "_has_cupy", lambda: True)
    monkeypatch.setattr(devices, "_open_gpu", CpuDelegatingBackend)
    monkeypatch.setattr(devices, "_gpus", devices._GpuRegistry())
    return strict_cupy


class FakeTensor:
    """A fake torch tensor on a GPU, which wraps a `strict_cupy` array."""

    is_cuda = True

    def __init__(self, array):
        self.array, self.device, self.dtype = array, SimpleNamespace(index=array.device.id), f"torch.{array.dtype}"

    def detach(self):
        return self

    def to(self, device):
        assert device == self.device
        return self

    def data_ptr(self):
        return self.array.data.ptr

    def __len__(self):
        return len(self.array)

    def __getitem__(self, key):
        return FakeTensor(self.array[key])

    @property
    def T(self):
        return FakeTensor(self.array.T)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream):
        """Export the array. CuPy sees each export as a new allocation, and torch exports only on the current GPU."""
        self.array.memory.check_access()
        return ndarray(self.array.host_array)


def install_fake_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=FakeTensor, bfloat16=None, from_dlpack=FakeTensor))
