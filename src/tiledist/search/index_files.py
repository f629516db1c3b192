"""The saved form of an `Index`. Its keys are a file format, which docs/stored-objects.md describes."""

from pathlib import Path
from typing import Any

import numpy as np

from tiledist_kernels.contract import InputType, Rows
from tiledist_kernels.measures.custom import CustomMeasure, build_custom_measure

from ..formats.state_directory import read_state, write_state
from ..inputs.concatenation import load_rows
from ..inputs.packed_bits import Bits
from ..inputs.registry import get_reader
from ..inputs.row_state import export_rows, import_untrusted_rows
from ..runtime.options import Options, validate_result_dtype
from ..sources.segments import SegmentedRows, get_segments
from ..sources.tensors import HOST, to_host_array
from .index_state import IndexState

_FORMAT_NAME, _FORMAT_VERSION = "tiledist.Index", 1


def _export_rows(input_type: InputType, rows: Rows) -> dict[str, Any]:
    if input_type.is_matrix:
        return {"type": "segments", "segments": list(map(to_host_array, get_segments(rows)))}
    if isinstance(rows := load_rows(input_type, rows), Bits):
        packed = rows.packed if rows.validates_padding else np.packbits(np.asarray(rows), 1, rows.bitorder)
        return {"type": "bits", "packed": packed, "n_bits": rows.n_bits, "bitorder": rows.bitorder}
    return export_rows(rows)


def _import_rows(input_type: InputType, state: dict[str, Any]) -> Rows:
    """Return the rows, after checking all that a kernel would use as an address."""
    if state["type"] == "bits":
        return Bits(state["packed"], state["n_bits"], state["bitorder"])
    if state["type"] == "segments":
        segments = [get_reader(input_type).read("the index", segment) for segment in state["segments"]]
        if len({segment.shape[1] for segment in segments}) != 1:
            raise ValueError("its segments differ in their columns")
        return segments[0] if len(segments) == 1 else SegmentedRows(segments)
    return get_reader(input_type).read("the index", import_untrusted_rows(state))


def _validate_file_columns(fields: dict[str, Any] | None) -> None:
    """Raise `ValueError` unless the column names that the command line stored are text."""
    if fields is None:
        return
    name_lists = [fields.get("columns") or (), fields.get("source_columns", ())]
    name_lists.append([fields[key] for key in ("id_column", "fingerprint_type") if fields.get(key) is not None])
    if not all(
        isinstance(names, list | tuple) and all(isinstance(name, str) for name in names) for names in name_lists
    ):
        raise ValueError("its column names are not text")


def write_index(directory: Path, state: IndexState) -> None:
    """Save an index in a locked `directory`, without what is specific to this process or device."""
    stored, metric = state.export_description(), state.fitted.measure.handle
    stored |= {
        "metric": metric.definition if isinstance(metric, CustomMeasure) else metric,
        "dtype": None if state.options.dtype is None else state.options.dtype.str,
        "row_count": len(state.rows),
        "rows": _export_rows(state.fitted.measure.input_type, state.rows),
        "ids": state.ids,
    }
    write_state(directory, _FORMAT_NAME, _FORMAT_VERSION, stored)


def read_index(directory: Path, options: Options) -> IndexState:
    """Return the state of a saved index. `options` get its `dtype`, unless they have one."""
    stored = read_state(directory, _FORMAT_NAME, _FORMAT_VERSION)
    try:
        if isinstance(stored["metric"], tuple):
            stored["metric"] = build_custom_measure(*stored["metric"])
        if options.dtype is None and stored["dtype"] is not None:
            options = options._replace(dtype=validate_result_dtype(stored["dtype"]))
        rows, ids = _import_rows(InputType(stored["input_type"]), stored["rows"]), stored["ids"]
        if rows.shape != (stored["row_count"], stored["feature_count"]) or (ids is not None and len(ids) != len(rows)):
            raise ValueError("its arrays do not have the shapes that the manifest states")
        _validate_file_columns(stored.get("file_columns"))
        return IndexState.from_description(stored, rows, HOST, options, ids)
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, ArithmeticError, StopIteration) as error:
        raise ValueError(f"{directory} is damaged or incomplete ({error})") from error
