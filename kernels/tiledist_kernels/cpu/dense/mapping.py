"""Application of a `RowMap` to short rows, with one row per SIMD lane."""

import functools
from typing import Any

import numpy as np

from ...arithmetic import Traced
from ...contract import RowMap
from ..jit import types
from ..jit.compiling import kernel, make_array_type, traced
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, concatenate

_LANES = SHAPE.get_panel_width(np.dtype(np.float64))


@functools.cache
def _build_map_kernel(mapping: RowMap, feature_count: int) -> Any:
    @traced()
    def map_panel(rows: Pointer, out: Pointer, row_start: Traced) -> None:
        values = (rows + row_start * feature_count).load(_LANES * feature_count)
        outputs = mapping.function(
            [values.shuffle(list(range(f, _LANES * feature_count, feature_count))) for f in range(feature_count)]
        )
        joined = concatenate([outputs[f % mapping.length] for f in range(1 << (mapping.length - 1).bit_length())])
        order = [f * _LANES + lane for lane in range(_LANES) for f in range(mapping.length)]
        (out + row_start * mapping.length).store(joined.shuffle(order))

    matrix_types = make_array_type(np.float64, 2, readonly=True), make_array_type(np.float64, 2)

    @kernel(types.void(*matrix_types), mapping.name, feature_count)
    def map_all(rows: Any, out: Any) -> None:
        for row_start in range(0, len(rows), _LANES):
            map_panel(rows, out, min(row_start, len(rows) - _LANES))

    return map_all


def map_rows(mapping: RowMap, rows: np.ndarray) -> np.ndarray:
    """See `contract.Backend.map_rows`."""
    row_count, feature_count = rows.shape
    if row_count < _LANES:
        rows = np.concatenate([rows, np.zeros((_LANES, feature_count))])
    out = np.empty((len(rows), mapping.length))
    _build_map_kernel(mapping, feature_count)(rows, out)
    return out[:row_count]
