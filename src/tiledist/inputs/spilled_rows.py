"""Strings, sparse rows and mixed tables whose arrays may be in temporary files. They are built a batch at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tiledist_kernels.algorithms.strings import Strings
from tiledist_kernels.contract import Rows
from tiledist_kernels.measures.tables import Column, Table

from ..sources.memory_maps import is_mapped
from ..sources.temporary_files import BATCH_ELEMENTS, ArrayBuilder, iter_releasing_pages
from .types.sparse import CsrArrays, SparseRows

type BuilderFactory = Callable[[], ArrayBuilder]

_WINDOW_BYTES = 1 << 22


def _create_memory_builder() -> ArrayBuilder:
    return ArrayBuilder(np.inf, None)


def _build_arrays(builders: Iterable[ArrayBuilder]) -> list[np.ndarray]:
    return [np.asarray(builder.build_array()) for builder in builders]


def iter_row_batches(rows: Rows, element_count: int) -> Iterator[Rows]:
    """Yield consecutive slices of `rows`, which have `element_count` values in all, and release their pages."""
    step = max(len(rows) * BATCH_ELEMENTS // max(element_count, 1), 1)
    return iter_releasing_pages(rows[start : start + step] for start in range(0, len(rows), step))


def build_strings(batches: Iterable[Strings], create_builder: BuilderFactory) -> Strings:
    """Return the concatenation of one or more `batches`."""
    points, offsets, missing = builders = [create_builder() for _ in range(3)]
    offsets.append_rows(np.zeros(1, np.int64))
    total_width = 0
    for batch in batches:
        offsets.append_rows(batch.starts[1:] + points.row_count)
        points.append_rows(batch.points)
        missing.append_rows(batch.missing)
        total_width += batch.width * len(batch)
    strings = Strings(*_build_arrays(builders))
    if is_mapped(strings.points) or is_mapped(strings.offsets):  # Computing it would read all offsets at once.
        strings.width = total_width // len(strings)
    return strings


def build_sparse_rows(batches: Iterable[SparseRows], create_builder: BuilderFactory) -> SparseRows:
    """Return the concatenation of one or more `batches`, which have the same columns."""
    values, columns, offsets = builders = [create_builder() for _ in range(3)]
    offsets.append_rows(np.zeros(1, np.int32))
    column_count = 0
    for batch in batches:
        data, indices, indptr, (_, column_count) = batch.arrays
        # SciPy copies the index arrays of a matrix unless they have the narrowest type that it allows.
        dtype = np.int32 if values.row_count + len(data) < 1 << 31 else np.int64
        offsets.append_rows(indptr[1:].astype(dtype) + values.row_count)
        values.append_rows(data)
        columns.append_rows(indices.astype(dtype, copy=False))
    data, indices, indptr = _build_arrays(builders)
    return SparseRows(CsrArrays(data, indices, indptr, (len(indptr) - 1, column_count)))


def build_column(batches: Iterable[Column], builder: ArrayBuilder) -> Column | None:
    """Return the concatenation of one or more `batches`, or None if they differ in type, kind or order of levels."""
    first, codes = None, dict[Any, int]()
    for batch in batches:
        first = first or batch
        traits = {(item.value_type, item.kind, item.values.dtype, item.levels is None) for item in (first, batch)}
        if len(traits) > 1 or (batch.kind == "ordinal" and batch.levels != first.levels):
            return None
        level_codes = [codes.setdefault(level, len(codes)) for level in batch.levels or ()]
        builder.append_rows(batch.values if batch.levels is None else np.array([*level_codes, -1])[batch.values])
    assert first is not None
    return first._replace(values=np.asarray(builder.build_array()), levels=None if first.levels is None else [*codes])


def _list_arrays(rows: Rows) -> list[np.ndarray]:
    if isinstance(rows, Strings):
        return [rows.points, rows.offsets]
    if isinstance(rows, SparseRows):
        return list(rows.arrays[:3])
    return [column.values for column in rows.columns] if isinstance(rows, Table) else []


def gather_spilled_rows(rows: Rows, indices: np.ndarray) -> Rows | None:
    """Return `rows[indices]` with few pages resident at a time, or None unless `rows` are large and in files."""
    byte_count = sum(array.nbytes for array in _list_arrays(rows) if is_mapped(array))
    if byte_count <= _WINDOW_BYTES or not len(indices):
        return None
    order = np.argsort(indices, kind="stable")
    window_starts = np.linspace(0, len(rows), byte_count // _WINDOW_BYTES + 2)
    bounds = np.unique(np.searchsorted(indices[order], window_starts))
    parts = list(iter_releasing_pages(rows[indices[order[start:stop]]] for start, stop in pairwise(bounds)))
    gathered: Any
    if isinstance(rows, Table):
        arrays = map(np.concatenate, zip(*map(_list_arrays, parts), strict=True))
        columns = (column._replace(values=values) for column, values in zip(rows.columns, arrays, strict=True))
        gathered = replace(rows, columns=tuple(columns))
    else:
        build: Any = build_strings if isinstance(rows, Strings) else build_sparse_rows
        gathered = build(parts, _create_memory_builder)
    return gathered if (np.diff(order) == 1).all() else gathered[np.argsort(order)]
