"""The description of a task, the interface of a peer, and input conversions."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Task:
    """The parameters of a benchmark job, without its input data."""

    operation: str
    """"matrix", "paired", "knn", "radius", "duplicates" or "cmeans"."""
    metric: str
    input_type: str
    dtype: str
    shape: tuple[int, int, int]
    """The counts of queries (or rows of X), of rows to search (or of Y), and of columns."""
    k: int = 0
    """The number of neighbors or clusters."""
    r: float = 0.0
    params: dict[str, Any] = field(default_factory=dict)


RadiusResult = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Offsets, indices and distances. Peers need not sort them."""


class Peer(NamedTuple):
    """One library's functions for one measure. A missing search function is emulated with `matrix`."""

    name: str
    matrix: Callable[[Any, Any], np.ndarray] | None = None
    condensed: Callable[[Any], np.ndarray] | None = None
    paired: Callable[[Any, Any], np.ndarray] | None = None
    knn: Callable[[Any, Any, int], tuple[np.ndarray, np.ndarray]] | None = None
    radius: Callable[[Any, Any, float], RadiusResult] | None = None
    uses_gemm: bool = False
    """Whether `matrix` uses an inexact matrix product."""


class PackedBits(NamedTuple):
    """Sets as bits, in the bit order of `numpy.packbits`."""

    bytes: np.ndarray
    bit_count: int


def to_dense(rows: Any, dtype: Any = None) -> np.ndarray:
    """Return numeric `rows` as an array, which is C-contiguous if `dtype` is given."""
    if isinstance(rows, PackedBits):
        rows = np.unpackbits(rows.bytes, axis=1, count=rows.bit_count).view(bool)
    rows = rows.toarray() if hasattr(rows, "toarray") else rows
    return rows if dtype is None else np.ascontiguousarray(rows, dtype)


def to_packed_bytes(rows: Any) -> np.ndarray:
    """Return the sets `rows` as C-contiguous packed bytes."""
    return np.ascontiguousarray(
        rows.bytes if isinstance(rows, PackedBits) else np.packbits(to_dense(rows) != 0, axis=1)
    )


def to_float(rows: Any) -> Any:
    """Return `rows` in the narrowest float dtype, of at least 32 bits, that holds their values."""
    return rows.astype(np.result_type(rows.dtype, np.float32), copy=False)


def prepare_both(prepare: Callable[[Any], Any], x: Any, y: Any) -> tuple[Any, Any]:
    """Return `prepare(x), prepare(y)`, with only one call if `y is x`."""
    prepared_x = prepare(x)
    return prepared_x, prepared_x if y is x else prepare(y)


def concatenate_radius_lists(indices: Any, distances: Any) -> RadiusResult:
    """Return the result of a radius search, given an array of indices and of distances for each query."""
    offsets = np.concatenate([[0], np.cumsum(np.fromiter(map(len, indices), np.int64, len(indices)))])
    return offsets, np.concatenate(indices), np.concatenate(distances)
