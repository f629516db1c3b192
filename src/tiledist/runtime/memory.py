"""Checking that an allocation fits the free memory."""

from tiledist_kernels.contract import Backend

from .diagnostics import format_size

UNCHECKED_BYTES = 1 << 26
"""Smaller allocations are not checked, as querying the system takes longer than they do."""


def require_memory(backend: Backend, byte_count: int, subject: str, advice: str) -> None:
    """Raise MemoryError if `byte_count` exceeds the free memory of `backend`."""
    if byte_count > UNCHECKED_BYTES and byte_count > (free_bytes := backend.get_free_memory()):
        raise MemoryError(
            f"{subject} needs {format_size(byte_count)}, but {format_size(free_bytes)} is free on {backend.name}; "
            + advice
        )
