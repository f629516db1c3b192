"""The fake GPUs' streams and memory. Work runs synchronously, and an access that would race on a GPU raises."""

import threading
from collections import defaultdict
from types import MappingProxyType, SimpleNamespace

import psutil


class OutOfMemoryError(MemoryError):
    """The counterpart of CuPy's exception of the same name."""


class Pool:
    """One GPU's memory, with a limit in bytes if that is not 0."""

    def __init__(self, limit=0):
        self.limit, self.used, self.peak = limit, 0, 0

    def get_limit(self):
        return self.limit

    def used_bytes(self):
        return self.used

    def free_bytes(self):
        return 0


class Stream:
    """A non-blocking stream of the current GPU."""

    ptr = 0

    def __init__(self, non_blocking=True):
        self.sync_count = 0

    def __enter__(self):
        _thread.streams[_thread.devices[-1]].append(self)
        return self

    def __exit__(self, *_):
        _thread.streams[_thread.devices[-1]].pop()

    def synchronize(self):
        self.sync_count += 1


class _Thread(threading.local):
    """As in CUDA, a new thread starts on GPU 0 and on the default streams, whatever its parent was using."""

    def __init__(self):
        self.devices = [0]
        self.streams = defaultdict(list)


_thread = _Thread()
_default_streams = defaultdict(Stream)
pools = defaultdict(Pool)


class Device:
    """A GPU; by default, the current one."""

    compute_capability = "90"
    attributes = MappingProxyType({"MultiProcessorCount": 2})

    def __init__(self, device=None):
        self.id = _thread.devices[-1] if device is None else device

    def __enter__(self):
        _thread.devices.append(self.id)
        return self

    def __exit__(self, *_):
        _thread.devices.pop()

    def use(self):
        _thread.devices[-1] = self.id

    @property
    def mem_info(self):
        return (memory := psutil.virtual_memory()).available, memory.total


runtime = SimpleNamespace(getDeviceCount=lambda: 2, getDevice=lambda: Device().id)


def get_current_stream():
    """Return this thread's stream for the current GPU."""
    device_id = Device().id
    return (_thread.streams[device_id] or [_default_streams[device_id]])[-1]


class Allocation:
    """The memory of an array and its views, and the stream that last wrote to it."""

    size = 0

    def __init__(self, size):
        self.device, self._pool = Device(), pools[Device().id]
        if 0 < self._pool.limit < self._pool.used + size:
            raise OutOfMemoryError(f"out of memory allocating {size:,} bytes ({self._pool.used:,} are in use)")
        self.size = size
        self._pool.used += size
        self._pool.peak = max(self._pool.peak, self._pool.used)
        self.record_write()

    def __del__(self):
        self._pool.used -= self.size

    def record_write(self):
        """Record that the current stream has enqueued a write."""
        self._writer = (stream := get_current_stream()), stream.sync_count

    def check_access(self):
        """Raise if the current GPU and stream cannot safely access the memory."""
        if self.device.id != Device().id:
            raise ValueError(f"an array of GPU {self.device.id} is used while GPU {Device().id} is the current one")
        stream, sync_count = self._writer
        if stream is not get_current_stream() and stream.sync_count == sync_count:
            raise RuntimeError("an array is used while another stream may still be writing to it")
