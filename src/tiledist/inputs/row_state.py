"""The pickled state of validated rows: a dict of plain values whose "type" selects the other keys.

Stored rows are described by a reference to their source. The keys are a file format; see `tiledist_kernels.pickling`.
"""

import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from tiledist_kernels.algorithms.strings import Strings
from tiledist_kernels.contract import Rows
from tiledist_kernels.measures.tables import Column, Table

from ..sources.memory_maps import MappedRows, open_mapped_rows
from ..sources.segments import SegmentedRows
from ..sources.stored import ArrayRows, RowRange, StoredRows, open_hdf5_dataset
from .dask_arrays import DaskRows, DaskStrings
from .types.sets import StoredBits, wrap_packed_bytes
from .types.sparse import CsrArrays, SparseChunks, SparseRows, validate_csr

type RowState = dict[str, Any]

_DASK_CLASSES = {"dask": DaskRows, "dask_sparse": SparseChunks, "dask_strings": DaskStrings}
_MEMORY_MAP_KEYS = "path", "shape", "dtype", "offset", "strides"
_REFERENCE_TYPES = "memory_map", "hdf5", "zarr", "parquet"


def export_rows(rows: Rows) -> RowState:
    """Return the state of rows that a reader returned."""
    if isinstance(rows, StoredRows):
        state = _export_stored_rows(rows)
        return state | {"checksum": rows.compute_checksum()} if state["type"] in _REFERENCE_TYPES else state
    if isinstance(rows, SegmentedRows):
        return export_rows(np.asarray(rows))
    if isinstance(rows, SparseRows):
        values, indices, offsets, shape = rows.arrays
        return {"type": "csr", "values": values, "indices": indices, "offsets": offsets, "shape": shape}
    if isinstance(rows, Strings):
        return {"type": "strings", "code_points": rows.points, "offsets": rows.offsets, "is_missing": rows.missing}
    if isinstance(rows, Table):
        columns = [
            {"label": label, "value_type": value_type, "kind": kind, "values": values, "levels": levels}
            for label, value_type, kind, values, levels in rows.columns
        ]
        return {"type": "table", "columns": columns, "has_names": rows.has_names}
    return {"type": "array", "array": rows}  # A NumPy or CuPy array, or Bits.


def _select_columns(state: RowState, columns: list[int] | None) -> RowState:
    return state if columns is None else {"type": "columns", "rows": state, "columns": columns}


def _export_stored_rows(rows: StoredRows) -> RowState:
    if isinstance(rows, RowRange) and len(rows) == len(rows.source):
        return _select_columns(export_rows(rows.source), rows.columns)
    if isinstance(rows, StoredBits):
        return {
            "type": "stored_bits",
            "packed": export_rows(rows.packed_rows),
            "n_bits": rows.shape[1],
            "bitorder": rows.bitorder,
            "validates_padding": rows.validates_padding,
        }
    if isinstance(rows, MappedRows):
        if (location := rows.get_file_location()) is None:
            return export_rows(np.array(rows.array))
        return {"type": "memory_map", **dict(zip(_MEMORY_MAP_KEYS, location, strict=True))}
    if isinstance(rows, ArrayRows):
        if isinstance(reference := rows.get_reference(), tuple):
            return {"type": "hdf5", "path": reference[0], "dataset": reference[1], "decode": rows.is_encoded}
        return {"type": "zarr", "array": reference, "decode": rows.is_encoded}
    if isinstance(rows, DaskRows):
        # The graph of `rows.array` can hold this package's private functions; that of the caller's collection cannot.
        state_type = next(name for name, cls in _DASK_CLASSES.items() if type(rows) is cls)
        return _select_columns({"type": state_type, "collection": rows.collection}, rows.columns)
    from ..tables.datasets import export_dataset_rows

    return {"type": "parquet", **export_dataset_rows(rows)}


def import_rows(state: RowState, name: str = "X") -> Rows:
    """Return the rows whose state `export_rows` returned. Error messages refer to them as `name`."""
    if "checksum" not in state:
        return _import_unverified_rows(state, name)
    location = state.get("path") or getattr(state.get("array"), "store_path", "the Parquet data set")
    message = f"{location} was replaced or changed after these rows were pickled; restore it, or build the index again"
    try:
        rows = _import_unverified_rows(state, name)
        is_unchanged = rows.compute_checksum() == state["checksum"]
    except (ValueError, TypeError, LookupError, StopIteration) as error:
        raise ValueError(f"{message} ({error})") from error
    if not is_unchanged:
        raise ValueError(message)
    return rows


def _import_unverified_rows(state: RowState, name: str) -> Rows:
    match state["type"]:
        case "array":
            return state["array"]
        case "csr":
            return SparseRows(CsrArrays(state["values"], state["indices"], state["offsets"], state["shape"]))
        case "strings":
            return Strings(state["code_points"], state["offsets"], state["is_missing"])
        case "table":
            columns = (
                Column(column["label"], column["value_type"], column["kind"], column["values"], column["levels"])
                for column in state["columns"]
            )
            return Table(tuple(columns), state["has_names"])
        case "columns":
            return import_rows(state["rows"], name)[:, state["columns"]]
        case "stored_bits":
            packed = import_rows(state["packed"], name)
            wrap = StoredBits if isinstance(packed, StoredRows) else wrap_packed_bytes
            return wrap(packed, state["n_bits"], state["bitorder"], state["validates_padding"])
        case "memory_map":
            return open_mapped_rows(*(state[key] for key in _MEMORY_MAP_KEYS))
        case "hdf5":
            return ArrayRows(open_hdf5_dataset(state["path"], state["dataset"]), decode=state["decode"])
        case "zarr":
            return ArrayRows(state["array"], decode=state["decode"])
        case "parquet":
            from ..tables.datasets import import_dataset_rows

            return import_dataset_rows(state)
        case state_type:
            return _DASK_CLASSES[state_type](name, state["collection"])


def _are_valid_strings(rows: Strings) -> bool:
    points, offsets, missing = rows.points, rows.offsets, rows.missing
    return bool(
        points.dtype in (np.uint8, np.uint16, np.uint32)
        and (offsets.dtype, missing.dtype) == (np.int64, bool)
        and (points.ndim, missing.ndim, offsets.shape) == (1, 1, (len(missing) + 1,))
        and offsets[0] >= 0
        and (offsets[1:] > offsets[:-1]).all()
        and offsets[-1] - offsets[0] == len(points)
        and not points[offsets[1:] - offsets[0] - 1].any()
        and points.max(initial=0) <= sys.maxunicode
    )


def _is_valid_column(column: Column, row_count: int) -> bool:
    values, levels = column.values, column.levels
    if values.shape != (row_count,) or not isinstance(column.label, Hashable):
        return False
    if levels is None:
        return values.dtype.kind in "fiumM"
    return (
        isinstance(levels, list)
        and all(isinstance(level, Hashable) for level in levels)
        and values.dtype.kind == "i"
        and -1 <= values.min(initial=-1) <= values.max(initial=-1) < len(levels)
    )


def import_untrusted_rows(state: RowState) -> Rows:
    """Return in-memory rows from a file's `state`, or raise `ValueError`. Kernels check neither types nor offsets."""
    if state["type"] not in ("array", "csr", "strings", "table"):  # The others refer to files elsewhere.
        raise ValueError(f"it has rows of type {state['type']!r}")
    rows = import_rows(state)
    if isinstance(rows, SparseRows):
        return SparseRows(validate_csr("its matrix", rows.matrix))
    if isinstance(rows, Strings) and not _are_valid_strings(rows):
        raise ValueError("the code points or the offsets of its strings are invalid")
    if isinstance(rows, Table) and not all(_is_valid_column(column, len(rows)) for column in rows.columns):
        raise ValueError("the values or the levels of its columns are invalid")
    return rows
