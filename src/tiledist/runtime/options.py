"""The options that every computing call takes."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .context import DEFAULT_CONTEXT, RunContext

OPTION_NAMES = ("device", "dtype", "threads", "memory", "progress")

MAX_THREADS = 4096

type Memory = int | float | str | None
type ProgressOption = bool | Callable[[int, int], Any] | None

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


class Options(NamedTuple):
    """The validated options."""

    device: str
    dtype: np.dtype[Any] | None
    threads: int | None
    memory: int | None
    progress: ProgressOption
    context: RunContext = DEFAULT_CONTEXT

    def for_worker(self, device: str) -> "Options":
        """Return the options of a partition's task, which has half the memory: its rows and result take the rest."""
        memory = self.memory and max(self.memory // 2, 1)
        return Options(device, self.dtype, self.threads, memory, None, self.context.for_worker())


_DEFAULTS = Options("auto", None, None, None, None)


def validate_integer(name: str, value: Any, minimum: int = 1) -> int:
    """Return an integer argument that is at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return operator.index(value)


def parse_memory(memory: int | float | str) -> int:
    """Return the bytes in a number, or in a size with a unit.

    >>> parse_memory("2GB"), parse_memory("1.5 MiB")
    (2000000000, 1572864)
    """
    match = _SIZE.fullmatch(str(memory).replace("e+", "e"))
    if match is not None:
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
        if 1 <= size < np.inf:
            return int(size)
    raise ValueError(f"memory must be a positive number of bytes or a size such as '2GB', not {memory!r}")


def validate_result_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return `dtype` if distances can be returned in it."""
    with suppress(TypeError):
        if (dtype := np.dtype(dtype)).kind in "fiu" and dtype.itemsize <= 8:
            return dtype
    raise TypeError(f"distances cannot be {dtype}; use float16, float32, float64 or an integer type")


def validate_options(
    device: str,
    dtype: DTypeLike | None,
    threads: int | None,
    memory: Memory,
    progress: ProgressOption,
    context: RunContext | None = None,
) -> Options:
    """Validate all options but `device`, which `choose_backend` does."""
    if dtype is threads is memory is progress is context is None and device == "auto":
        return _DEFAULTS
    if threads is not None and (threads := validate_integer("threads", threads)) > MAX_THREADS:
        raise ValueError(f"threads must be at most {MAX_THREADS}, not {threads}")
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise TypeError(f"progress must be True, False or a function of (done, total), not {progress!r}")
    if not (context is None or isinstance(context, RunContext)):
        raise TypeError(f"context must be a RunContext, not {context!r}")
    return Options(
        device,
        None if dtype is None else validate_result_dtype(dtype),
        threads,
        None if memory is None else parse_memory(memory),
        progress,
        context or DEFAULT_CONTEXT,
    )
