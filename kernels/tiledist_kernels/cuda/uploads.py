"""Asynchronous host-to-device copies, which overlap with computation.

A block is copied to pinned memory, then on a copy stream to a staging buffer on the device, and then on the compute
stream to its array. CuPy's pool reuses freed memory for later work of the same stream, so a copy on another stream
must not write pool memory that enqueued kernels may still use. The staging buffers are therefore never freed.
"""

import threading
from typing import Any

import numpy as np

from ..contract import Array

MIN_STAGED_BYTES = 1 << 22
"""A smaller array is copied without staging."""
SLOT_BYTES, _MAX_SLOT_COUNT = 1 << 25, 8
"""The slots together hold a full block, so its entire upload can overlap with one kernel."""


class _Slot:
    def __init__(self, cupy: Any) -> None:
        self.pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(SLOT_BYTES), np.uint8, SLOT_BYTES)
        self.staging = cupy.empty(SLOT_BYTES, np.uint8)
        self.release_event = cupy.cuda.get_current_stream().record()
        """The event after which no enqueued work uses the slot."""


class Uploader:
    """The staging slots of one GPU, which must be the current device in every call."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._lock = cupy, threading.Lock()
        self._slots: list[_Slot] = []
        self._stream: Any = None

    def _acquire_slot(self) -> _Slot:
        """Wait for the oldest slot and return it, or return a new slot if waiting would stall the copies."""
        oldest = self._slots[0] if self._slots else None
        if oldest is None or (not oldest.release_event.done and len(self._slots) < _MAX_SLOT_COUNT):
            slot = _Slot(self._cupy)
        else:
            slot = self._slots.pop(0)
        self._slots.append(slot)
        slot.release_event.synchronize()
        return slot

    def upload(self, array: np.ndarray) -> Array:
        """Copy a C-contiguous array to the device for later work of the current stream. `array` may be reused."""
        cupy, source = self._cupy, array.reshape(-1).view(np.uint8)
        compute_stream, result = cupy.cuda.get_current_stream(), cupy.empty(array.shape, array.dtype)
        target = result.reshape(-1).view(np.uint8)
        with self._lock:
            self._stream = self._stream or cupy.cuda.Stream(non_blocking=True)
            for start in range(0, len(source), SLOT_BYTES):
                chunk, slot = source[start : start + SLOT_BYTES], self._acquire_slot()
                pinned, staging = slot.pinned[: len(chunk)], slot.staging[: len(chunk)]
                pinned[...] = chunk
                staging.set(pinned, stream=self._stream)
                compute_stream.wait_event(self._stream.record())
                target[start : start + len(chunk)] = staging
                slot.release_event = compute_stream.record()
        return result
