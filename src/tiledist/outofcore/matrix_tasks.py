"""The tasks of a partitioned matrix."""

from typing import Any

import numpy as np

from tiledist_kernels.contract import Rows, get_condensed_offset

from ..engine.matrices import compute_matrix, compute_small_matrix
from ..engine.planning.layouts import Layout, Partition
from ..engine.planning.workloads import MatrixForm, MatrixWorkload
from ..runtime.checkpoints import Arrays
from ..runtime.devices import choose_backend
from .row_reports import LazyWarning, export_undefined_rows, merge_undefined_rows, relocate_errors
from .tasks import TaskInputs


def get_output_slices(form: MatrixForm, layout: Layout, partition: Partition) -> tuple[slice, ...]:
    """Return the index of a partition in the result."""
    rows, columns = layout.get_slices(partition)
    if form == "condensed":
        return (slice(*(get_condensed_offset(i, i + 1, columns.stop) for i in (rows.start, rows.stop))),)
    return (rows, columns) if form == "full" else (rows,)


def compute_partition(
    inputs: TaskInputs, form: MatrixForm, partition: Partition, chunks: tuple[Any, Any], out: np.ndarray | None
) -> Arrays:
    """Return a partition's "distances", written into `out` if that is given, and its undefined rows."""
    (rows, columns), backend = inputs.layout.get_slices(partition), choose_backend(inputs.options.device)
    undefined: list[Arrays] = []

    def measure(form: MatrixForm, x: Rows, y: Rows | None, column_start: int, out: np.ndarray | None) -> np.ndarray:
        origins = {"X": ("X", rows.start), "Y": (inputs.names[1], column_start)}
        workload = MatrixWorkload(form, inputs.fitted, x, y, None, out)
        with relocate_errors(origins):
            if (matrix := compute_small_matrix(workload, backend, options)) is not None:
                return matrix
            matrix, undefined_rows = compute_matrix(workload, options)
        undefined.append(export_undefined_rows(undefined_rows, origins))
        return matrix

    with inputs.acquire_options(partition) as options, backend.activate():
        x, is_diagonal = inputs.read_rows(0, rows, chunks[0]), inputs.names[1] == "X" and rows == columns
        if form != "condensed":
            columns = rows if form == "paired" else columns
            y = None if is_diagonal else inputs.read_rows(1, columns, chunks[1])
            distances = measure(form, x, y, columns.start, out)
        elif rows.stop == columns.stop:
            distances = measure(form, x, None, 0, out)
        else:
            if chunks[1] is None:
                later_rows = inputs.read_rows(1, slice(rows.stop, columns.stop))
            else:
                later_rows = inputs.read_rows(1, columns, chunks[1])[rows.stop :]
            triangle, rectangle = measure(form, x, None, 0, None), measure("full", x, later_rows, rows.stop, None)
            triangle_rows = np.split(triangle, np.cumsum(np.arange(len(x) - 1, 0, -1)))
            segments = [segment for pair in zip(triangle_rows, rectangle, strict=True) for segment in pair]
            distances = np.concatenate(segments, out=out)
    return {"distances": distances} | merge_undefined_rows(undefined)


def run_eager_task(
    inputs: TaskInputs, i: int, j: int, x_chunk: Any, y_chunk: Any, form: MatrixForm, returns_result: bool
) -> Arrays:
    """Load or compute a partition, and return it if `returns_result`."""
    partition = Partition(i, j)
    arrays = inputs.load_or_compute(
        partition, lambda: compute_partition(inputs, form, partition, (x_chunk, y_chunk), None)
    )
    return arrays if returns_result else {}


def run_lazy_task(
    inputs: TaskInputs, i: int, j: int, x_chunk: Any, y_chunk: Any, form: MatrixForm, warning: LazyWarning
) -> np.ndarray:
    """Return one chunk of a lazy matrix."""
    arrays = compute_partition(inputs, form, Partition(i, j), (x_chunk, y_chunk), None)
    warning.add_chunk(arrays)
    return arrays["distances"]


def run_blockwise_task(
    inputs: TaskInputs, form: MatrixForm, i: np.ndarray, j: np.ndarray, x: Any, y: Any, warning: LazyWarning
) -> np.ndarray:
    """Return one chunk of a lazy matrix, given its indices as `dask.array.blockwise` passes them."""
    return run_lazy_task(inputs, int(i[0]), int(j[0]), x, y, form, warning)
