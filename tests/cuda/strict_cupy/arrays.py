"""An array that wraps a NumPy array, and allows only the operations that behave the same in CuPy."""

from importlib import import_module
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from . import cuda
from .signatures import METHODS, UFUNCS, check_call

_DLPACK_CUDA = 2
_ARITHMETIC = frozenset(("all", "any", "argmax", "argmin", "cumsum", "max", "min", "nonzero", "round", "sum", "clip"))


def _get_base_array(host_array):
    return _get_base_array(host_array.base) if isinstance(host_array.base, np.ndarray) else host_array


def flush_subnormals(host_array):
    """Flush subnormal float32 numbers to 0, as CuPy's kernels do for their inputs and outputs."""
    if getattr(host_array, "dtype", None) != np.float32:
        return host_array
    return np.where(abs(host_array) < np.finfo(np.float32).tiny, host_array * np.float32(0), host_array)


def _cast_array(host_array, dtype, **options):
    return (
        host_array.astype(dtype, **options)
        if host_array.dtype == dtype
        else flush_subnormals(flush_subnormals(host_array).astype(dtype, **options))
    )


def unwrap_operand(value):
    """Convert an argument for NumPy. Raise TypeError for a host array."""
    if isinstance(value, ndarray):
        value.memory.check_access()
        return value.host_array
    if hasattr(value, "__len__") and not isinstance(value, tuple | str | np.dtype | type):
        raise TypeError(f"CuPy takes no {type(value).__name__} of the host here")
    return tuple(map(unwrap_operand, value)) if isinstance(value, tuple) else value


def call_as_kernel(function, args, kwargs, flushes):
    """Call a NumPy function as a CuPy kernel: without floating-point warnings, and with arrays for scalar results."""
    out = kwargs.pop("out", None)
    (out,) = out if isinstance(out, tuple) else (out,)
    flush = flush_subnormals if flushes else lambda host_array: host_array
    with np.errstate(all="ignore"):
        keywords = {name: unwrap_operand(value) for name, value in kwargs.items()} | (
            {} if out is None else {"out": unwrap_operand(out)}
        )
        result = function(*(flush(unwrap_operand(value)) for value in args), **keywords)
        if out is not None:
            out[...] = ndarray(flush(result), out.memory)
            return out
        return tuple(map(ndarray, result)) if isinstance(result, tuple) else ndarray(flush(result))


class ndarray(NDArrayOperatorsMixin):
    """A fake device array. All attributes but `host_array` and `memory` are CuPy's."""

    __array_priority__ = 100

    def __init__(self, host_array, memory=None):
        self.host_array = np.asarray(host_array)
        if (
            self.host_array.dtype.kind not in "fiub"
            or self.host_array.itemsize > 8
            or not self.host_array.dtype.isnative
        ):
            raise ValueError(f"a GPU does not compute in {self.host_array.dtype}")
        self.memory = memory or cuda.Allocation(self.host_array.nbytes)
        self.device, self.base = self.memory.device, None
        self.shape, self.dtype, self.strides = self.host_array.shape, self.host_array.dtype, self.host_array.strides
        self.ndim, self.size = self.host_array.ndim, self.host_array.size
        self.itemsize, self.nbytes = self.host_array.itemsize, self.host_array.nbytes

    @property
    def flags(self):
        return SimpleNamespace(
            c_contiguous=self.host_array.flags.c_contiguous, f_contiguous=self.host_array.flags.f_contiguous
        )

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host_array.ctypes.data)

    def _wrap_result(self, host_array):
        """Wrap a view, which any device and stream may take, or else a copy, which needs access to the memory."""
        if _get_base_array(host_array) is _get_base_array(self.host_array):
            return ndarray(host_array, self.memory)
        self.memory.check_access()
        return ndarray(host_array)

    @property
    def T(self):
        return self._wrap_result(self.host_array.T)

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(f"{name!r} is not among the checked methods of CuPy's arrays")

        def method(*args, **kwargs):
            check_call(name, METHODS[name], args, kwargs)
            if name in ("ravel", "reshape", "swapaxes", "transpose", "view"):
                return self._wrap_result(getattr(self.host_array, name)(*args, **kwargs))
            return call_as_kernel(getattr(np.ndarray, name), (self, *args), kwargs, name in _ARITHMETIC)

        return method

    def astype(self, dtype, order="K", *, copy=True):
        with np.errstate(all="ignore"):
            host_array = _cast_array(self.host_array, dtype, order=order, copy=copy)
        return self._wrap_result(host_array)

    def _convert_key(self, key):
        """Convert an index. CuPy uploads host arrays in it, and wraps an out-of-range index where NumPy raises."""
        parts = [
            unwrap_operand(part) if isinstance(part, ndarray) else part
            for part in (key if type(key) is tuple else [key])
        ]
        return (*parts,) if any(part is ... for part in parts) else (*parts, ...)

    def __getitem__(self, key):
        return self._wrap_result(self.host_array[self._convert_key(key)])

    def __setitem__(self, key, value):
        key, host_array = self._convert_key(key), unwrap_operand(self)
        with np.errstate(all="ignore"):
            value = (
                _cast_array(unwrap_operand(value), self.dtype) if isinstance(value, ndarray) else unwrap_operand(value)
            )
            host_array[key] = value
        if any(np.ndim(part) for part in key) and np.ndim(value):
            stored = host_array[key]
            if not np.array_equal(stored, np.broadcast_to(value, stored.shape), equal_nan=True):
                raise ValueError("an element is assigned two values at once; on a GPU the result is undefined")
        self.memory.record_write()

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if method != "__call__" or ufunc.__name__ not in UFUNCS or len(args) != ufunc.nin:
            return NotImplemented
        check_call(ufunc.__name__, "* out dtype", (), kwargs)
        return call_as_kernel(ufunc, args, kwargs, True)

    def __array_function__(self, function, types, args, kwargs):
        implementation = getattr(import_module(__package__), function.__name__, None)
        return NotImplemented if implementation is None else implementation(*args, **kwargs)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("CuPy allows no implicit conversion to a NumPy array")

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self.device.id

    def get(self):
        """CuPy copies on the stream of the current GPU, even if the array is another's."""
        host_array = np.array(unwrap_operand(self), order="C")
        cuda.get_current_stream().synchronize()
        return host_array

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __reduce__(self):
        with self.device:
            return ndarray, (self.get(),)  # It comes back on whichever GPU is then the current one.

    def __len__(self):
        return len(self.host_array)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return repr(self.host_array)

    def __str__(self):
        return str(self.host_array)

    def __format__(self, specification):
        return format(self.host_array, specification)
