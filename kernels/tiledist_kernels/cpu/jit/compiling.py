"""The decorators that define kernels. A kernel is loaded from the disk cache, and only a miss imports Numba."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...cache import read_entry, write_entry
from ...fingerprint import compute_fingerprint
from ...signals import defer_signals
from . import types
from .loading import load_object, make_builtin_function
from .machine import COMPILER_VERSIONS, FEATURES, SHAPE, TARGET

_CODE_GENERATION_VARIABLES = "NUMBA_BOUNDSCHECK", "NUMBA_OPT", "NUMBA_LOOP_VECTORIZE", "NUMBA_SLP_VECTORIZE"

_lock = threading.RLock()
_fork_locks: list[Any] = []
_addresses: dict[str, int] = {}
_jitable_functions: list[Callable[..., Any]] = []


def _acquire_locks() -> None:
    """Wait for other threads' compilations. A child forked during one would inherit these locks held, and deadlock."""
    _lock.acquire()
    if numba_lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        numba_lock.acquire()
        _fork_locks.append(numba_lock)


def _release_locks() -> None:
    while _fork_locks:
        _fork_locks.pop().release()
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks)


@functools.cache
def _import_compiler() -> Any:
    # A KeyboardInterrupt would leave Numba half imported, and every later compilation in the process would fail.
    with defer_signals():
        from . import lowering

        lowering.load_registries()
    return lowering


def make_array_type(dtype: DTypeLike, dimensions: int = 1, *, readonly: bool = False) -> types.Array:
    """Return the signature type of a C-contiguous array."""
    return types.Array(types.Scalar(np.dtype(dtype).name), dimensions, "C", readonly)


def register_jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call the plain Python `function`, which Numba then compiles with them."""
    _jitable_functions.append(function)
    return function


class _TracedFunction:
    """A function of traced values. Numba takes it for an intrinsic."""

    def __init__(self, function: Callable[..., Any], returns: DTypeLike | None) -> None:
        self._function, self._returns, self.__name__ = function, returns, function.__name__

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return _import_compiler().make_intrinsic_type(self._function, self._returns)


def traced(returns: DTypeLike | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Make a function of traced values callable from a kernel, into which its instructions are inlined.

    Scalars arrive as `Register`s, and arrays as `Pointer`s to their first element.
    """
    return lambda function: _TracedFunction(function, returns)


def _describe_constant(value: object) -> object:
    """Return a description, equal in all processes, of a value that a kernel's closure holds."""
    if isinstance(value, tuple):
        return tuple(map(_describe_constant, value))
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, int | float | str | np.generic | np.dtype):
        return value
    return getattr(value, "__name__", type(value).__name__)


@functools.cache
def _compute_platform_fingerprint() -> str:
    """Return a hash of all that determines the machine code of a kernel, apart from its definition."""
    abi = sys.implementation.cache_tag, object.__basicsize__, np.__version__.partition(".")[0]
    settings = [os.environ.get(variable) for variable in _CODE_GENERATION_VARIABLES]
    return compute_fingerprint("cpu", abi, COMPILER_VERSIONS, settings, TARGET, SHAPE, sorted(FEATURES))


class _Specialization:
    """One compiled form of `function`."""

    def __init__(self, function: Any, signature: types.Signature, cache_key: object, is_callback: bool) -> None:
        self._function, self._signature, self._is_callback = function, signature, is_callback
        closure = _describe_constant(tuple(cell.cell_contents for cell in function.__closure__ or ()))
        definition = function.__module__, function.__qualname__, function.__code__.co_firstlineno, closure
        digest = compute_fingerprint(
            "cpu", _compute_platform_fingerprint(), definition, signature, cache_key, is_callback
        )
        self._name = f"{function.__name__.strip('_<>')}_{digest}"

    def compile_module(self) -> Any:
        with _lock:
            return _import_compiler().compile_module(
                self._function, self._signature, self._name, self._is_callback, _jitable_functions
            )

    def load(self) -> int:
        """Return the address of the entry point. Compile it first, unless the cache has an intact copy."""
        with _lock:
            if self._name not in _addresses:
                if (object_code := read_entry(self._name)) is None:
                    # An exception from a signal handler is lost in llvmlite's finalizers and callbacks, and between
                    # a call that passes ownership to LLVM and its bookkeeping it causes a double free.
                    with defer_signals():
                        object_code = _import_compiler().emit_object(self.compile_module())
                        write_entry(self._name, object_code)
                _addresses[self._name] = load_object(object_code, self._name)
            return _addresses[self._name]


def kernel(signature: types.Signature, *cache_key: object) -> Callable[[Callable[..., Any]], Any]:
    """Compile eagerly, or load from disk, a kernel that releases the GIL. `cache_key` identifies its specialization.

    The kernel cannot allocate arrays. It takes positional arguments, and raises TypeError for one of another type.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        return make_builtin_function(function.__name__, _Specialization(function, signature, cache_key, False).load())

    return decorate


class Callback:
    """A compiled C function of int64 arguments. Kernels call its `address`, and Python calls `ctypes`."""

    def __init__(self, function: Callable[..., int], cache_key: object) -> None:
        argument_count = function.__code__.co_argcount
        self._specialization = _Specialization(function, types.int64(*[types.int64] * argument_count), cache_key, True)
        self.address = self._specialization.load()
        self.ctypes = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * argument_count)(self.address)

    def inspect_llvm(self) -> str:
        """Compile the function again, and return its optimized LLVM IR."""
        return str(self._specialization.compile_module())


def callback(*cache_key: object) -> Callable[[Callable[..., int]], Any]:
    """Like `kernel`, for a `Callback`."""
    return lambda function: Callback(function, cache_key)
