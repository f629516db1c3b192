"""Finding the rows that are copies of earlier ones."""

import numpy as np

from tiledist_kernels.contract import Array, Backend

from ...runtime.memory import UNCHECKED_BYTES
from ...sources.tensors import preserve_subnormals, take_rows

_PASS_BYTES_PER_VALUE = 256
_TEMPORARY_BYTES = 48
"""The most that hashing or comparing allocates for each value."""


def _split_rows(backend: Backend, rows: Array, row_count: int) -> list[slice]:
    """Return slices whose temporaries fit a CPU's cache, or take few launches on a GPU."""
    value_count = backend.pass_bytes // _PASS_BYTES_PER_VALUE
    if min(value_count, row_count * rows.shape[1]) * _TEMPORARY_BYTES > UNCHECKED_BYTES:
        value_count = min(value_count, backend.get_free_memory() // (2 * _TEMPORARY_BYTES))
    size = max(value_count // rows.shape[1], 1)
    return [slice(start, start + size) for start in range(0, row_count, size)]


def _hash_rows(backend: Backend, rows: Array) -> np.ndarray:
    factors = backend.to_device(np.random.default_rng(0).integers(1 << 64, size=rows.shape[1], dtype=np.uint64) | 1)
    hashes = np.empty(len(rows), np.uint64)
    for batch in _split_rows(backend, rows, len(rows)):
        # Adding 0 turns -0 into 0. Where a GPU flushes subnormal numbers, their rows merely collide.
        bits = backend.xp.add(backend.to_device(rows[batch]), 0.0, dtype=np.float64).view(np.uint64)
        # Products carry bits upwards only, and a round number has none but at the top.
        bits ^= bits >> 32
        bits *= factors
        bits ^= bits >> 29
        hashes[batch] = backend.to_host(bits.sum(axis=1))
    return hashes


def _find_first_strings(rows: Array) -> np.ndarray:
    seen: dict[str | None, int] = {}
    return np.fromiter(map(seen.setdefault, np.asarray(rows)[:, 0], range(len(rows))), np.int64, len(rows))


def find_first_copies(backend: Backend, rows: Array) -> np.ndarray:
    """Return, for each row, itself or an earlier row with the same values: the first, unless two hashes collide.

    >>> from tiledist.runtime.devices import choose_backend
    >>> find_first_copies(choose_backend("cpu"), np.array([[1, 2], [2, 1], [1, 2], [1, 2]]))
    array([0, 1, 0, 0])
    """
    if rows.dtype == object:
        return _find_first_strings(rows)
    with np.errstate(invalid="ignore"):
        hashes = _hash_rows(backend, rows)
    ordered = np.sort(hashes)
    run_starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    originals = np.arange(len(rows))
    if len(run_starts) + 1 >= len(rows):
        return originals
    order, starts = np.argsort(hashes), np.concatenate([[0], run_starts])
    originals[order] = np.minimum.reduceat(order, starts).repeat(np.diff(starts, append=len(rows)))
    copies = np.flatnonzero(originals != np.arange(len(rows)))
    for batch in _split_rows(backend, rows, len(copies)):
        indices = copies[batch]
        x, y = (
            preserve_subnormals(backend.to_device(take_rows(rows, side)), backend.xp)
            for side in (indices, originals[indices])
        )
        collisions = indices[backend.to_host(((x != y) & ((x == x) | (y == y))).any(axis=1))]
        originals[collisions] = collisions
    return originals
