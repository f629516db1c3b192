"""The distance from each row to its kept row."""

import numpy as np

from tiledist_kernels.contract import Backend, InputType, Rows

from ...runtime.options import Options
from ...sources.temporary_files import iter_releasing_pages
from ..fitting import FittedMeasure
from ..row_selection import select_rows
from .pairs import measure_paired

_BATCH_BYTES = 1 << 27


def measure_kept_distances(
    backend: Backend, fitted: FittedMeasure, options: Options, rows: Rows, source: Rows, kept_rows: np.ndarray
) -> np.ndarray:
    """Return the distance between `rows[i]` and `source[kept_rows[i]]`, in the type that the radius is compared in.

    Under an asymmetric metric it is the smaller of the two directions. It is NaN for an undefined row.
    """
    options = options._replace(dtype=fitted.get_kernel_spec(rows.dtype, rows.dtype, options.dtype)[0].variant.result)
    distances = np.empty(len(rows), options.dtype)
    batch_bytes = min(_BATCH_BYTES, (options.memory or np.inf) / 8)
    batch_rows = max(int(batch_bytes / (8 * fitted.reader.estimate_row_width(rows))), 256)
    for start in iter_releasing_pages(range(0, len(rows), batch_rows)):
        batch: slice | np.ndarray = slice(start, start + batch_rows)
        x = fitted.reader.read("X", rows[batch])
        if source is rows and fitted.measure.input_type is InputType.STRINGS:
            distances[batch] = measure_paired(backend, fitted, options, x, x)
            dropped = np.flatnonzero(kept_rows[batch] != np.arange(start, start + len(x)))
            x, batch = x[dropped], start + dropped
        y = select_rows(fitted, source, kept_rows[batch], np.inf)
        distances[batch] = measure_paired(backend, fitted, options, x, y)
        if not fitted.is_symmetric:
            np.fmin(distances[batch], measure_paired(backend, fitted, options, y, x), out=distances[batch])
    return distances
