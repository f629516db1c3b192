"""The `registry.Reader` of vectors. Their rows are a plain NumPy or CuPy matrix, or `StoredRows`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Backend, KernelSpec, RowError

from ...sources.rounding import is_exact_in_float64
from ..arrays import as_rows, convert_rows, read_matching_rows, validate_matrix
from ..frames import Labels
from ..stored_inputs import open_stored_rows


def read(name: str, data: Any) -> Array:
    if type(data) is np.ndarray and data.ndim == 2 and data.size and data.dtype.kind == "f":
        return data  # Fast path: further checks would add measurable latency to a small call.
    stored = None if type(data) is np.ndarray else open_stored_rows(name, data)
    return as_rows(name, data) if stored is None else validate_matrix(name, stored)


def read_like(name: str, data: Any, other_name: str, other: Array, labels: Labels) -> Array:
    if labels is None and type(data) is np.ndarray and data.shape[1:] == other.shape[1:]:
        return read(name, data)
    return read_matching_rows(name, data, other_name, other, labels, read)


def matches_inputs(inputs: Sequence[Any]) -> bool:
    return False  # Other readers accept arrays too, so this one is chosen only as a measure's first variant.


def estimate_row_width(rows: Array) -> int:
    return rows.shape[1]


def apply_transform(backend: Backend, spec: KernelSpec, name: str, rows: Any, row_start: int) -> Array:
    """Return a block of rows at `row_start` after `spec.transform`."""
    assert spec.transform is not None
    try:
        return spec.transform(rows, backend)
    except RowError as error:
        raise error.locate(name, row_start) from None


def convert_block(backend: Backend, spec: KernelSpec, name: str, rows: Array, row_start: int) -> Array:
    """Return the rows on `backend`, transformed, and in a dtype and a layout that it can pack."""
    rows = backend.to_device(rows)
    if spec.transform is not None:
        rows = apply_transform(
            backend, spec, name, convert_rows(name, rows, row_start, np.dtype(np.float64), backend.xp), row_start
        )
    if backend.can_pack(spec, rows) and is_exact_in_float64(rows):
        return rows
    return convert_rows(name, rows, row_start, spec.variant.work, backend.xp)


def convert_contiguous_block(backend: Backend, spec: KernelSpec, name: str, rows: Array, row_start: int) -> Array:
    """Return the rows on `backend`, transformed, C-contiguous and in the work dtype of `spec`."""
    return convert_rows(
        name, convert_block(backend, spec, name, rows, row_start), row_start, spec.variant.work, backend.xp
    )
