"""`llvmlite.ir`, imported at first use: a process whose kernels are all cached emits no instructions."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module("llvmlite.ir"), name))
