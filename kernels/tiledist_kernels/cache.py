"""The kernel cache: a directory of checksummed files, which any number of processes may read and write at once.

An entry is the SHA-256 of its name and content, followed by the content. So a file that is truncated, corrupted, or
renamed from another entry reads as missing, and is replaced.
"""

import contextlib
import functools
import hashlib
import os

_CHECKSUM_BYTES = 32
_MAX_ENTRY_BYTES = 1 << 26


@functools.cache
def _find_directories() -> list[str]:
    """Return the directories to read, in order. Only the last one may be writable."""
    package_directory = os.path.dirname(__file__)
    user_directory = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    candidates = [
        os.path.join(package_directory, "__pycache__", "kernels"),
        os.path.join(user_directory or os.path.expanduser("~/.cache"), "tiledist"),
    ]
    # A relative path, which includes an unexpanded "~", would load code from wherever the process was started.
    candidates = list(filter(os.path.isabs, candidates))
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        candidates.insert(0, os.path.abspath(os.path.join(configured_directory, "tiledist")))
    for count, directory in enumerate(candidates, 1):
        with contextlib.suppress(OSError):
            os.makedirs(directory, exist_ok=True)
            if os.access(directory, os.W_OK):
                return candidates[:count]
    return candidates


def _compute_checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\0" + content).digest()


def read_entry(name: str) -> bytes | None:
    """Return the content that was written under `name`, or None if there is no intact copy of it."""
    for directory in _find_directories():
        path = os.path.join(directory, name)
        with contextlib.suppress(OSError):
            if _CHECKSUM_BYTES < os.path.getsize(path) <= _MAX_ENTRY_BYTES:  # A FIFO or a device has size 0.
                with open(path, "rb") as file:
                    checksum, content = file.read(_CHECKSUM_BYTES), file.read()
                if checksum == _compute_checksum(name, content):
                    return content
    return None


def write_entry(name: str, content: bytes) -> None:
    """Store `content` under `name` atomically. Do nothing if the directory is read-only or the disk is full."""
    for directory in _find_directories()[-1:]:
        path = os.path.join(directory, name)
        temporary_path = f"{path}.{os.urandom(8).hex()}.tmp"
        try:
            with contextlib.suppress(OSError):
                os.makedirs(directory, exist_ok=True)  # The cache may have been deleted meanwhile.
                with open(temporary_path, "xb") as file:
                    file.write(_compute_checksum(name, content) + content)
                os.replace(temporary_path, path)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary_path)
