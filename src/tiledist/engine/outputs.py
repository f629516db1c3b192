"""Where distances are written: a new array or the caller's, with the requested type and device."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.contract import Array, Backend, KernelSpec, Measure

from ..runtime.devices import choose_backend
from ..runtime.memory import UNCHECKED_BYTES, require_memory
from ..runtime.options import validate_result_dtype
from ..sources import tensors
from .overflow import reject_overflow


def cast_distances(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return distances in the requested `dtype`. Raise ValueError unless an integer type holds each exactly."""
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        # From 2^53 on, float64 may have rounded a whole number to another.
        low, high = max(limits.min, 1 - 2**53), min(limits.max, 2**53 - 1)
        fits = (values >= float(low)) & (values <= float(high)) & (values == values.round())
        if not fits.all():
            raise ValueError(
                f"the distance {values[~fits][0]} does not fit {dtype} exactly; ask for a wider or a float dtype"
            )
    return values.astype(dtype, copy=False)


def cast_neighbor_distances(measure: Measure, values: Array, dtype: np.dtype[Any]) -> Array:
    """As `cast_distances`, for distances that a search has ranked. None may have overflowed."""
    reject_overflow(measure, values, dtype)
    return cast_distances(values, dtype)


def validate_output(out: Any, dtype: np.dtype[Any] | None, *inputs: Array) -> Array:
    """Return the argument `out` as a NumPy or CuPy array, validated in all but its shape."""
    array = tensors.as_array(out) if tensors.is_tensor(out) else out
    if not (isinstance(array, np.ndarray) or tensors.is_tensor(array)):
        raise TypeError(
            f"out must be a NumPy or CuPy array, a tensor, a Zarr or HDF5 array or a path, not {type(out).__name__}"
        )
    if array is not out and not _is_view(array, out):
        raise TypeError(f"out cannot be a {out.dtype} tensor on {out.device}")
    if not getattr(array.flags, "writeable", True):
        raise ValueError("out is read-only")
    if dtype is not None and array.dtype != dtype:
        raise ValueError(f"out holds {array.dtype}, but dtype={dtype} was requested")
    validate_result_dtype(array.dtype)
    if any(tensors.may_overlap(array, rows) for rows in inputs):
        raise ValueError("out shares memory with an input, which would be overwritten")
    return np.asarray(array) if isinstance(array, np.ndarray) else array


def _is_view(array: Array, tensor: Any) -> bool:
    address = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
    return not hasattr(tensor, "data_ptr") or not array.size or address == tensor.data_ptr()


def require_matrix_memory(backend: Backend, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Raise MemoryError if a matrix would not fit the memory of `backend`."""
    if (size := math.prod(shape) * dtype.itemsize) > UNCHECKED_BYTES:
        advice = "pass out= a .npy path or a memory map, or use knn or radius, which keep only the near pairs"
        require_memory(backend, size, f"a result of shape {shape}", advice)


class OutputLocation(NamedTuple):
    """Where a matrix is stored, relative to the back end that computes it."""

    backend: Backend
    """The back end whose memory holds it."""
    is_direct: bool
    """Whether kernels write into it. Otherwise blocks are staged and copied in."""
    is_downloaded: bool
    """Whether blocks go from a GPU to the host."""


def locate_output(
    backend: Backend, spec: KernelSpec, gpu_id: int | None, dtype: np.dtype[Any], out: Array
) -> OutputLocation:
    """Return the location of `out` or, without it, of a new matrix for inputs on the GPU `gpu_id`."""
    if out is None:
        output_backend, is_plain = backend if backend.is_host or gpu_id is not None else choose_backend("cpu"), True
    else:
        output_gpu_id = tensors.get_gpu_id(out)
        output_backend = choose_backend("cpu" if output_gpu_id is None else f"cuda:{output_gpu_id}")
        is_plain = out.flags.c_contiguous and getattr(out.flags, "aligned", True)
    is_direct = output_backend is backend and dtype == spec.variant.stored and is_plain
    return OutputLocation(output_backend, is_direct, output_backend.is_host and not backend.is_host)


class Output:
    """The array for a matrix, and the copying of staged blocks into it."""

    def __init__(self, backend: Backend, location: OutputLocation, array: Array) -> None:
        self._backend, self.location, self.array = backend, location, array
        self._pending: tuple[Callable[[], np.ndarray], Callable[[Array], object]] | None = None

    def store_block(self, block: Array, assign: Callable[[Array], object]) -> None:
        """Have `assign` copy a staged block into the array. A download waits for the next call or `flush`."""
        block = cast_distances(block, self.array.dtype.newbyteorder("="))
        if self.location.is_downloaded:
            wait = self._backend.start_download(self._backend.xp.ascontiguousarray(block))
            self.flush()
            self._pending = wait, assign
            return
        block = self.location.backend.to_device(block)
        with self.location.backend.activate():
            assign(block)

    def flush(self) -> None:
        """Assign the last download."""
        if self._pending is not None:
            (wait, assign), self._pending = self._pending, None
            assign(wait())
