"""Asynchronous device-to-host copies into pinned memory, which overlap with the computation of the next block."""

from typing import Any

import numpy as np

from ..contract import Array


class Download:
    """One copy on `stream`, ordered after the work that is enqueued on the current stream."""

    def __init__(self, cupy: Any, array: Array, stream: Any) -> None:
        # CuPy pools pinned memory, so only the first blocks incur the cost of pinning.
        pinned = cupy.cuda.alloc_pinned_memory(max(array.nbytes, 1))
        self._result = np.frombuffer(pinned, array.dtype, array.size).reshape(array.shape)
        self._source = array
        stream.wait_event(cupy.cuda.get_current_stream().record())
        array.get(stream=stream, out=self._result, blocking=False)
        self._completion = stream.record()

    def get_result(self) -> np.ndarray:
        """Wait for the copy to complete, and return the host array."""
        self._completion.synchronize()
        return self._result

    def __del__(self) -> None:
        # After an error, neither pool may reuse the two buffers while the copy is still running.
        if completion := getattr(self, "_completion", None):
            completion.synchronize()
