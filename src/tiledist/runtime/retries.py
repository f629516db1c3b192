"""Retrying with smaller blocks when a device runs out of memory, as it may when it is shared."""

from collections.abc import Callable

from tiledist_kernels.contract import Backend

from .diagnostics import format_size
from .options import Options

_MAX_RETRIES = 5
_RMM_MESSAGE_PARTS = "std::bad_alloc", "out_of_memory", "RMM failure"


def _is_device_allocation_error(error: MemoryError) -> bool:
    """Return whether CuPy's allocator or RMM's raised `error`. RMM's is a plain `MemoryError` with a C++ message."""
    return type(error).__name__ == "OutOfMemoryError" or any(text in str(error) for text in _RMM_MESSAGE_PARTS)


def run_with_retries[Result](backend: Backend, options: Options, run: Callable[[Options], Result]) -> Result:
    """Call `run(options)`, with a quarter of the working memory after each time that the device has too little."""
    retries_left = _MAX_RETRIES
    while True:
        try:
            return run(options)
        except MemoryError as error:
            if not _is_device_allocation_error(error):
                raise
            if not retries_left:
                raise MemoryError(
                    f"{backend.name} ran out of memory even with {format_size(options.memory or 0)} for blocks; "
                    "free some, or use device='cpu'"
                ) from error
        # Only here has the traceback released the failed attempt's arrays.
        free_bytes, retries_left = backend.get_free_memory(), retries_left - 1
        options = options._replace(memory=max(min(options.memory or free_bytes, free_bytes) // 4, 1))
