"""A checksum of large files that runs at the speed of memory. It detects damage, and is no signature."""

import hashlib
import mmap
import os
from pathlib import Path

import numpy as np

from tiledist.runtime.devices import choose_backend
from tiledist.runtime.threads import run_tasks

_PAGE_BYTES, _WINDOW_BYTES = 1 << 12, 1 << 24


def compute_file_checksum(path: Path) -> str:
    """Return 16 hex digits: a BLAKE2b hash of the sum of each page's 64-bit words, and of the bytes after the last."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        paged_size = size - size % _PAGE_BYTES
        sums = np.empty(paged_size // _PAGE_BYTES, "<u8")

        def sum_window(_: int, start: int) -> None:
            length = min(_WINDOW_BYTES, paged_size - start)
            window = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=start)
            pages = np.frombuffer(window, "<u8").reshape(-1, _PAGE_BYTES // 8)
            pages.sum(axis=1, out=sums[start // _PAGE_BYTES :][: len(pages)])

        starts = range(0, paged_size, _WINDOW_BYTES)
        run_tasks(sum_window, starts, max(min(choose_backend("cpu").get_worker_count(None), len(starts)), 1))
        file.seek(paged_size)
        digest = hashlib.blake2b(sums.data, digest_size=8)
        digest.update(file.read())
    return digest.hexdigest()
