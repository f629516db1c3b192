"""Appending validated rows to others of the same input type, on the host. No value is rounded."""

from dataclasses import replace
from typing import Any

import numpy as np

from tiledist_kernels.algorithms.strings import Strings
from tiledist_kernels.contract import InputType, Rows
from tiledist_kernels.measures.tables import Column, Table, as_table

from ..sources.segments import append_segment
from ..sources.stored import StoredRows
from ..sources.tensors import to_host_array
from .packed_bits import Bits
from .registry import get_reader
from .types.sparse import SparseRows


def load_rows(input_type: InputType, rows: Rows) -> Rows:
    """Return rows of any input type in the host's memory."""
    rows = get_reader(input_type).read("X", rows[:]) if isinstance(rows, StoredRows) else rows
    return rows._replace_packed(to_host_array(rows.packed)) if isinstance(rows, Bits) else to_host_array(rows)


def _cast_exactly(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray | None:
    """Return `values` in `dtype`, or None if that would change one."""
    if values.dtype == dtype:
        return values
    if values.dtype.names or dtype.names:
        return None
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        # A comparison may round both sides, and a round trip may wrap twice.
        is_exact = all(np.array_equal(other, values, equal_nan=True) for other in (cast, cast.astype(values.dtype)))
    return cast if is_exact else None


def _concatenate_arrays(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Concatenate two arrays in the type of the first, or in a wider one if the second needs it."""
    for dtype in first.dtype, second.dtype, np.dtype(np.float64):
        if (tail := _cast_exactly(second, dtype)) is not None and (head := _cast_exactly(first, dtype)) is not None:
            return np.concatenate([head, tail])
    raise TypeError(f"the index holds {first.dtype} and X holds {second.dtype}, and no type has the values of both")


def _concatenate_columns(first: Column, second: Column) -> Column:
    if not first.value_type or not second.value_type:  # All values of one are missing.
        typed = first if first.value_type else second
        missing: Any = -1 if typed.levels is not None else "NaT" if typed.values.dtype.kind in "mM" else np.nan
        dtype = np.float32 if missing is np.nan else typed.values.dtype
        first, second = (
            typed if column is typed else typed._replace(values=np.full(len(column.values), missing, dtype))
            for column in (first, second)
        )
    if first.levels is None and second.levels is None:
        if first.values.dtype.kind in "mM":
            return first._replace(values=np.concatenate([first.values, second.values]))
        return first._replace(values=_concatenate_arrays(first.values, second.values))
    codes: dict[Any, int] = {level: code for code, level in enumerate(first.levels or ())}
    values = []
    for levels, indices in first.factorize(), second.factorize():
        mapping = [-1 if level is None else codes.setdefault(level, len(codes)) for level in levels]
        values.append(np.array(mapping, np.int64)[indices])
    return first._replace(values=np.concatenate(values), levels=list(codes))


def _concatenate_bits(first: Bits, second: Any) -> Bits:
    values = np.asarray(second)
    if not np.isfinite(values).all():
        raise ValueError("X has a NaN or infinite value, which an index of Bits cannot hold")
    tail = np.zeros((len(values), first.packed.shape[1]), np.uint8)
    tail[:, : -(-first.n_bits // 8)] = np.packbits(values != 0, axis=1, bitorder=first.bitorder)
    return first._replace_packed(np.concatenate([first.packed, tail]))


def append_rows(input_type: InputType, rows: Rows, new_rows: Rows) -> tuple[Rows, int]:
    """Return `rows` followed by a copy of `new_rows`, and the number of leading rows that were not copied."""
    new_rows = load_rows(input_type, new_rows)
    if input_type.is_matrix and (cast := _cast_exactly(new_rows, rows.dtype.newbyteorder("="))) is not None:
        return append_segment(to_host_array(rows), cast)
    rows = load_rows(input_type, rows)
    if input_type is InputType.STRINGS:
        return Strings.concatenate([rows, new_rows]), 0
    if input_type is InputType.SPARSE:
        from scipy import sparse

        first, second = rows.arrays, new_rows.arrays
        values = _concatenate_arrays(first.data[: first.indptr[-1]], second.data[: second.indptr[-1]])
        indices = np.concatenate([first.indices[: first.indptr[-1]], second.indices[: second.indptr[-1]]])
        offsets = np.concatenate([first.indptr, second.indptr[1:].astype(np.int64) + first.indptr[-1]])
        return SparseRows(sparse.csr_array((values, indices, offsets), (len(offsets) - 1, rows.shape[1]))), 0
    if input_type is InputType.TABLE:
        table: Table = as_table(rows)
        columns = as_table(new_rows).map_by_label(table.labels)
        merged = (_concatenate_columns(column, columns[column.label]) for column in table.columns)
        return replace(
            table,
            columns=tuple(column._replace(label=label) for column, label in zip(merged, table.labels, strict=True)),
        ), 0
    if isinstance(rows, Bits):
        return _concatenate_bits(rows, new_rows), 0
    return _concatenate_arrays(np.asarray(rows), np.asarray(new_rows)), 0
