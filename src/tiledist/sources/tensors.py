"""Conversion of CuPy arrays and torch tensors, in both directions, through DLPack."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array

from ..runtime.extras import format_cuda_advice

_DLPACK_CUDA = (2, 13)
"""DLPack's codes for device and for managed memory."""


def _is_torch(data: Any) -> bool:
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].Tensor)


def _has_cuda_array_interface(data: Any) -> bool:
    return getattr(data, "__cuda_array_interface__", None) is not None


def is_dlpack_only(data: Any) -> bool:
    """Return whether `data` is an array that NumPy can read only through DLPack."""
    return hasattr(data, "__dlpack__") and not (hasattr(data, "__array__") or hasattr(data, "__array_interface__"))


def get_gpu_id(data: Any) -> int | None:
    """Return the ID of the GPU that holds `data`, or None."""
    if isinstance(data, np.ndarray):
        return None
    if not hasattr(data, "__dlpack_device__"):
        # The CUDA array interface names no device, so CuPy finds it from the pointer.
        return _import_cupy().asarray(data).device.id if _has_cuda_array_interface(data) else None
    if _is_torch(data):
        return data.device.index if data.is_cuda else None
    if type(data).__module__.startswith("pyarrow"):  # It raises for any column that DLPack cannot describe.
        return None
    device_type, device_id = data.__dlpack_device__()
    return device_id if device_type in _DLPACK_CUDA else None


def is_tensor(data: Any) -> bool:
    """Return whether `data` is a torch tensor, or any array on a GPU."""
    return _is_torch(data) or get_gpu_id(data) is not None


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(f"arrays on a GPU need CuPy: {format_cuda_advice()}") from error
    return cupy


@contextmanager
def use_array_device(array: Any) -> Iterator[None]:
    """Make the GPU of `array`, if any, current, and synchronize on exit, since other threads use other streams."""
    if (device_id := get_gpu_id(array)) is None:
        yield
        return
    with _import_cupy().cuda.Device(device_id):
        yield
        _import_cupy().cuda.get_current_stream().synchronize()


def as_array(tensor: Any) -> Array:
    """Return a NumPy or CuPy view of `tensor`, synchronized so that any thread may read it."""
    if _is_torch(tensor):
        tensor = tensor.detach()
        if tensor.dtype == sys.modules["torch"].bfloat16:
            tensor = tensor.float()
        if not tensor.is_cuda:
            return tensor.cpu().numpy()
    elif get_gpu_id(tensor) is None:
        return np.from_dlpack(tensor)
    with use_array_device(tensor):
        if not hasattr(tensor, "__dlpack__"):
            return _import_cupy().asarray(tensor)
        return tensor if isinstance(tensor, _import_cupy().ndarray) else _import_cupy().from_dlpack(tensor)


def to_host_array(data: Any) -> Any:
    """Return a tensor or a GPU array as a NumPy array, and anything else unchanged."""
    return HOST.convert_array(as_array(data)) if is_tensor(data) else data


def take_rows(rows: Any, indices: Any) -> Any:
    """Return `rows[indices]`. This launches a kernel, so it runs on the GPU of `rows`, which may not be current."""
    with use_array_device(rows):
        return rows[indices]


def _get_address_range(array: Array) -> tuple[int, int]:
    extents = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(min(extent, 0) for extent in extents)
    return start, start + sum(map(abs, extents)) + array.itemsize


def may_overlap(a: Array, b: Any) -> bool:
    """Return whether `b` is an array whose address range overlaps that of `a`."""
    if isinstance(a, np.ndarray):
        return isinstance(b, np.ndarray) and bool(np.may_share_memory(a, b))
    if get_gpu_id(b) != get_gpu_id(a) or not a.size or not b.size:
        return False
    # CuPy's own check treats two views of one tensor as separate allocations.
    starts, stops = zip(_get_address_range(a), _get_address_range(b), strict=True)
    return max(starts) < min(stops)


def widen_to_float64(values: Array, xp: Any) -> Array:
    """Return float32 `values` as C-contiguous float64. CuPy's own cast flushes subnormal numbers to zero."""
    bits = xp.ascontiguousarray(values).view(np.int32)
    subnormal = xp.where(bits < 0, -(bits & 0x7FFFFF), bits) * 2.0**-149
    return xp.where(bits & 0x7F800000 == 0, subnormal, bits.view(np.float32).astype(np.float64))


def narrow_to_float32(values: Array, xp: Any) -> Array:
    """Return float64 `values` as C-contiguous float32. CuPy's own cast flushes subnormal results to zero."""
    bits = xp.ascontiguousarray(values, np.float32).view(np.int32)
    bits |= xp.rint(xp.where(abs(values) < 2.0**-126, abs(values), 0) * 2.0**149).astype(np.int32)
    return bits.view(np.float32)


def preserve_subnormals(values: Array, xp: Any) -> Array:
    """Return `values` in a dtype whose subnormal numbers `xp` does not flush to zero in comparisons and casts."""
    return widen_to_float64(values, xp) if xp is not np and values.dtype == np.float32 else values


class Origin:
    """The array library and the device of a call's inputs, and therefore of its results."""

    def __init__(self, tensor: Any = None) -> None:
        self.gpu_id = None if tensor is None else get_gpu_id(tensor)
        self.torch_device = tensor.device if _is_torch(tensor) else None

    def export_state(self) -> dict[str, Any]:
        """Return the values to pickle."""
        return {"gpu_id": self.gpu_id, "torch_device": self.torch_device}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Origin":
        """Return the origin for which `export_state` returned `state`."""
        if state["gpu_id"] is None and state["torch_device"] is None:
            return HOST
        origin = Origin()
        origin.gpu_id, origin.torch_device = state["gpu_id"], state["torch_device"]
        return origin

    def convert_array(self, array: Array) -> Any:
        """Return a NumPy or CuPy `array` in this origin's array library, on its device."""
        if not isinstance(array, np.ndarray) and array.device.id != self.gpu_id:
            with array.device:  # Otherwise CuPy would copy on a stream of the current GPU.
                array = array.get()  # Also for another GPU, since peer access is not guaranteed.
        if self.gpu_id is not None:
            with _import_cupy().cuda.Device(self.gpu_id):
                array = _import_cupy().asarray(array, blocking=True)
        if self.torch_device is None:
            return array
        torch = sys.modules["torch"]
        return (torch.from_numpy if self.gpu_id is None else torch.from_dlpack)(array).to(self.torch_device)


HOST = Origin()


def get_origin(*inputs: Any) -> Origin:
    """Return the origin of the first of `inputs` that is a tensor, or else `HOST`."""
    for data in inputs:
        if type(data) is np.ndarray:
            continue
        if is_tensor(data):
            return Origin(data)
        if isinstance(origin := getattr(data, "origin", None), Origin) and origin is not HOST:  # Packed bits.
            return origin
    return HOST
