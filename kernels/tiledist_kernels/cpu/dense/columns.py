"""Column sums of a matrix, for fitting variances."""

import functools
from typing import Any

import numpy as np

from ...contract import COLUMN_SUM_LANES
from ..jit import types
from ..jit.compiling import kernel, make_array_type


@functools.cache
def _build_sum_kernel(source_dtype: np.dtype[Any]) -> Any:
    vector_type = make_array_type(np.float64)

    @kernel(
        types.void(make_array_type(source_dtype, readonly=True), vector_type, vector_type, vector_type, vector_type),
        source_dtype.name,
    )
    def accumulate(values: Any, center: Any, sums: Any, absolute_sums: Any, square_sums: Any) -> None:
        for offset in range(0, len(values), len(center)):
            row = values[offset : offset + len(center)]
            for j in range(len(row)):
                centered = row[j] - center[j]
                sums[j] += centered
                absolute_sums[j] += abs(centered)
                square_sums[j] += centered * centered

    return accumulate


def sum_columns(rows: np.ndarray, center: np.ndarray) -> np.ndarray:
    """See `contract.Backend.sum_columns`."""
    rows_per_step = -(-COLUMN_SUM_LANES // len(center))
    accumulators = np.zeros((4, rows_per_step, len(center)))
    accumulators[0] = center
    _build_sum_kernel(rows.dtype)(rows.ravel(), *accumulators.reshape(4, -1))
    return accumulators[1:].sum(axis=1)
