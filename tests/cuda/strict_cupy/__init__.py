"""A fake CuPy on NumPy, which raises on operations that would fail or differ on a GPU.

Its arrays do not convert to or mix with NumPy's, belong to one GPU and one stream, flush subnormal float32 numbers in
arithmetic, and are filled with garbage by `empty`. Only the functions in `signatures` exist.
"""

import functools

import numpy as np

from . import cuda
from .arrays import call_as_kernel, ndarray
from .signatures import CREATORS, FUNCTIONS, UFUNCS, check_call

__all__ = [
    "array",
    "asarray",
    "ascontiguousarray",
    "copyto",
    "cuda",
    "from_dlpack",
    "get_default_memory_pool",
    "ndarray",
]


def get_default_memory_pool():
    return cuda.pools[cuda.Device().id]


def array(obj, dtype=None, *, order="K"):
    return (
        obj.astype(dtype or obj.dtype, order)
        if isinstance(obj, ndarray)
        else ndarray(np.array(obj, dtype, order=order))
    )


def asarray(a, *, blocking=False):
    if isinstance(a, ndarray):
        a.memory.check_access()
        return a
    uploaded = array(a)
    if blocking:
        cuda.get_current_stream().synchronize()
    return uploaded


def ascontiguousarray(a, dtype=None):
    if not isinstance(a, ndarray):
        raise TypeError(f"CuPy's ascontiguousarray takes no {type(a).__name__}")
    return a.astype(dtype or a.dtype, "C", copy=False)


def copyto(dst, src, *, where):
    dst[where] = src


def from_dlpack(tensor):
    return tensor.__dlpack__(stream=cuda.get_current_stream())


def _call_function(name, *args, **kwargs):
    check_call(name, CREATORS.get(name) or FUNCTIONS[name], args, kwargs)
    if name in ("concatenate", "stack"):
        args = tuple(args[0]), *args[1:]
    result = call_as_kernel(
        getattr(np, name), args, kwargs, name in ("clip", "cumsum", "flatnonzero", "round", "searchsorted")
    )
    if name.startswith("empty"):
        result.host_array[...] = np.nan if result.dtype.kind == "f" else np.array(-0x55555555).astype(result.dtype)
    return result


def _call_ufunc(name, *args, **kwargs):
    check_call(name, "* out dtype", (), kwargs)
    return call_as_kernel(getattr(np, name), args, kwargs, True)


def __getattr__(name):
    if name in UFUNCS or name in CREATORS or name in FUNCTIONS:
        return functools.partial(_call_ufunc if name in UFUNCS else _call_function, name)
    raise AttributeError(f"{name!r} is not among the checked functions of CuPy; see {__name__}.signatures")
