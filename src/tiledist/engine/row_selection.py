"""Some of an input's rows, selected without copying the input."""

from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Rows

from ..sources.stored import SLAB_BYTES, StoredRows
from ..sources.tensors import take_rows
from .fitting import FittedMeasure


class RowSelection:
    """The rows of an input at `indices`, a host array. Each slice is gathered when it is read."""

    def __init__(self, rows: Array, indices: np.ndarray) -> None:
        self._rows, self._indices = rows, indices
        self.dtype, self.shape = rows.dtype, (len(indices), *rows.shape[1:])

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self._rows, np.ndarray)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, key: Any) -> Array:
        if type(self._rows) is np.ndarray and self._rows.flags.c_contiguous:
            return self._rows.take(self._indices[key], axis=0)  # It copies whole rows, and indexing single elements.
        return take_rows(self._rows, self._indices[key])


class _StoredSelection(StoredRows):
    """The rows of a stored input at `indices`. Each slice is gathered when it is read."""

    def __init__(self, source: StoredRows, indices: np.ndarray) -> None:
        super().__init__((len(indices), *source.shape[1:]), source.dtype)
        self.source, self._indices = source, indices

    def read(self, start: int, stop: int) -> Array:
        return self.source.gather(self._indices[start:stop])

    def gather(self, indices: np.ndarray) -> Array:
        return self.source.gather(self._indices[indices])


def select_rows(fitted: FittedMeasure, source: Rows, indices: np.ndarray, max_bytes: float = SLAB_BYTES) -> Rows:
    """Return the rows of `source` at `indices`. Stored rows are loaded only if they fit `max_bytes`."""
    if not isinstance(source, StoredRows):
        if fitted.measure.input_type.is_matrix:
            return RowSelection(source, indices)
        from ..inputs.spilled_rows import gather_spilled_rows

        gathered = gather_spilled_rows(source, indices)
        return take_rows(source, indices) if gathered is None else gathered
    if len(indices) * source.dtype.itemsize * fitted.reader.estimate_row_width(source) > max_bytes:
        return _StoredSelection(source, indices)
    return fitted.reader.read("X", source.gather(indices))
