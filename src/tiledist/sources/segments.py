"""A matrix that grows without copying its earlier rows."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .stored import StoredRows, normalize_indices
from .tensors import to_host_array

_MAX_MERGED_BYTES = 1 << 28


class SegmentedRows:
    """`contract.Rows` over consecutive host matrices or `StoredRows`. A slice within one segment is a view."""

    ndim = 2

    def __init__(self, segments: Sequence[Any]) -> None:
        self.segments, self._bounds = tuple(segments), np.cumsum([0, *map(len, segments)])
        self.shape, self.dtype = (int(self._bounds[-1]), segments[0].shape[1]), segments[-1].dtype
        # A screened block may borrow a slice, unless that would keep decoded rows in memory.
        self.flags = SimpleNamespace(c_contiguous=not any(isinstance(rows, StoredRows) for rows in segments))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, slice):
            start, stop, step = key.indices(len(self))
            index = min(int(self._bounds.searchsorted(start, "right")), len(self.segments)) - 1
            offset = self._bounds[index]
            if step == 1 and start <= stop <= self._bounds[index + 1]:
                return np.ascontiguousarray(
                    to_host_array(self.segments[index][start - offset : stop - offset]), self.dtype
                )
            key = np.arange(start, stop, step)
        indices = normalize_indices(key, len(self))
        rows, segment_indices = (
            np.empty((len(indices), self.shape[1]), self.dtype),
            self._bounds.searchsorted(indices, "right") - 1,
        )
        for index in np.flatnonzero(np.bincount(segment_indices)).tolist():
            is_inside = segment_indices == index
            rows[is_inside] = self.segments[index][indices[is_inside] - self._bounds[index]]
        return rows

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.concatenate(self.segments, dtype=dtype or self.dtype)


def get_segments(rows: Any) -> tuple[Any, ...]:
    """Return the segments of any matrix."""
    return rows.segments if isinstance(rows, SegmentedRows) else (rows,)


def append_segment(rows: Any, new_rows: np.ndarray) -> tuple[Any, int]:
    """Return `rows` followed by a copy of `new_rows`, and the number of leading rows that were not copied.

    Small segments of similar lengths are merged, so their number is logarithmic, as are the copies of each row.
    """
    segments, tail = list(get_segments(rows)), [new_rows]
    while segments and not isinstance(segments[-1], StoredRows):
        tail_bytes, byte_count = sum(segment.nbytes for segment in tail), segments[-1].nbytes
        if byte_count > 2 * tail_bytes or (byte_count and byte_count + tail_bytes > _MAX_MERGED_BYTES):
            break
        tail.insert(0, segments.pop())
    merged = np.empty((sum(map(len, tail)), new_rows.shape[1]), new_rows.dtype)
    np.concatenate(tail, out=merged)
    return SegmentedRows([*segments, merged]) if segments else merged, sum(map(len, segments))
