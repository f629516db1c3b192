"""Proxies through which `math` and the built-in functions accept symbols.

Compiled functions such as `math.exp` convert their argument to a float, which a symbol does not support. A copy of the
traced function resolves the same names to proxies instead. The user's function and modules are not modified.
"""

import builtins
import dis
import functools
import itertools
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .functions import CONVERSIONS, FUNCTIONS
from .symbols import FormulaError, Symbol


def _has_symbol(value: Any) -> bool:
    return isinstance(value, Symbol) or (isinstance(value, list | tuple) and any(map(_has_symbol, value)))


class _BuiltinProxy:
    """A proxy for a compiled function or a numeric type."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getattr__(self, name: str) -> Any:
        # With a `dtype`, NumPy accepts the proxy as a type, as in `np.finfo(float).eps`.
        return np.dtype(self.original) if name == "dtype" else getattr(self.original, name)

    def __call__(self, *operands: Any, **options: Any) -> Any:
        original = self.original
        if original in (min, max) and len(operands) == 1:
            operands = (list(operands[0]),)
        if not _has_symbol(operands):
            return original(*operands, **options)
        if replacement := FUNCTIONS.get(original) or CONVERSIONS.get(original):
            return replacement(*operands, **options)
        raise FormulaError(f"math.{original.__name__}() is not available in formulas")


def _isinstance(value: Any, classes: Any) -> bool:
    classes = tuple(getattr(cls, "original", cls) for cls in (classes if isinstance(classes, tuple) else (classes,)))
    return isinstance((False if value.is_condition else 0.0) if isinstance(value, Symbol) else value, classes)


class _ModuleProxy:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return make_proxy(getattr(self._module, name))


def _import_as_proxy(*arguments: Any) -> Any:
    return make_proxy(builtins.__import__(*arguments))


class _GlobalsProxy(dict[str, Any]):
    """A function's global and built-in names, each replaced by its proxy on lookup."""

    def __init__(self, original: dict[str, Any]) -> None:
        super().__init__({name: value for name, value in original.items() if name.startswith("__")})
        self["__builtins__"], self._original = vars(builtins) | {"__import__": _import_as_proxy}, original

    def __missing__(self, name: str) -> Any:
        return make_proxy(self._original[name] if name in self._original else vars(builtins)[name])


@functools.lru_cache(maxsize=64)
def _has_exception_handler(code: CodeType) -> bool:
    """Return whether `code`, or a function nested in it, has a `try` statement."""
    opnames = (instruction.opname for instruction in dis.get_instructions(code))
    if any(a == "PUSH_EXC_INFO" and b != "WITH_EXCEPT_START" for a, b in itertools.pairwise(opnames)):
        return True
    return any(_has_exception_handler(inner) for inner in code.co_consts if isinstance(inner, CodeType))


def _make_function_proxy(function: FunctionType) -> Callable[..., Any]:
    def call_with_proxies(*operands: Any, **options: Any) -> Any:
        if _has_exception_handler(function.__code__) and _has_symbol((operands, list(options.values()))):
            raise FormulaError("a compiled formula raises nothing, so `try` cannot work; test the values with `if`")
        closure = function.__closure__ and tuple(CellType(make_proxy(c.cell_contents)) for c in function.__closure__)
        defaults = function.__defaults__ and tuple(map(make_proxy, function.__defaults__))
        copy = FunctionType(
            function.__code__, _GlobalsProxy(function.__globals__), function.__name__, defaults, closure
        )
        copy.__kwdefaults__ = {name: make_proxy(value) for name, value in (function.__kwdefaults__ or {}).items()}
        return copy(*operands, **options)

    return call_with_proxies


def _is_library_function(function: FunctionType) -> bool:
    return (function.__module__ or "").partition(".")[0] in (*sys.stdlib_module_names, "numpy", "tiledist")


def make_proxy(value: Any) -> Any:
    """Return the proxy that replaces a global, closure or default `value` in a traced function, or `value` itself."""
    if isinstance(value, ModuleType):
        return _ModuleProxy(value)
    if value is isinstance:
        return _isinstance
    if isinstance(value, BuiltinFunctionType | type):
        needs_floats = value in FUNCTIONS or value in CONVERSIONS or value.__module__ == "math"
        return _BuiltinProxy(value) if needs_floats and value.__name__ != "prod" else value
    if isinstance(value, FunctionType):
        return value if _is_library_function(value) else _make_function_proxy(value)
    if isinstance(value, MethodType):
        return MethodType(make_proxy(value.__func__), value.__self__)
    if isinstance(value, functools.partial):
        keywords = {name: make_proxy(argument) for name, argument in value.keywords.items()}
        return functools.partial(make_proxy(value.func), *map(make_proxy, value.args), **keywords)
    if callable(value) and isinstance(getattr(value, "py_func", None), FunctionType):  # Compiled by Numba.
        return make_proxy(value.py_func)
    return value
