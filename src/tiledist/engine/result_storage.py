"""The host arrays of a result that is assembled from parts."""

import math
from typing import Any

import numpy as np

from ..runtime.context import RunContext
from ..runtime.devices import choose_backend
from ..runtime.memory import require_memory
from ..sources.temporary_files import ArrayBuilder, allocate_mapped_array

_MIN_SPILLED_BYTES = 1 << 20


class ResultStorage:
    """Allocates in memory or, for a command whose result outgrows a quarter of `memory`, in temporary files."""

    def __init__(self, context: RunContext, memory: int, advice: str) -> None:
        self._max_bytes = max(memory / 4, _MIN_SPILLED_BYTES) if context.is_command else math.inf
        self._directory, self._advice = context.spill_directory, advice
        self._allocated_bytes = 0

    def require_capacity(self, byte_count: int) -> None:
        """Raise MemoryError if a result of `byte_count` must stay in memory, and does not fit."""
        if self._max_bytes == math.inf:
            require_memory(choose_backend("cpu"), byte_count, "the result", self._advice)

    def allocate_array(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Return an uninitialized array."""
        self._allocated_bytes += math.prod(shape) * np.dtype(dtype).itemsize
        if self._allocated_bytes > self._max_bytes:
            return allocate_mapped_array(shape, dtype, self._directory)
        self.require_capacity(self._allocated_bytes)
        return np.empty(shape, dtype)

    def create_builder(self) -> ArrayBuilder:
        """Return a builder for one of two arrays whose length is not known in advance."""
        return ArrayBuilder(self._max_bytes / 4, self._directory)
