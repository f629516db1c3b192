"""Gather a table's columns of numbers and vectors into one row-major array."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from tiledist.runtime.threads import run_tasks
from tiledist.sources.limits import VALUE_LIMIT
from tiledist.tables.arrow_arrays import arrow_to_numpy, is_vector
from tiledist.tables.rounding import build_rounding_error
from tiledist.tables.spill import Spill

_BATCH_ELEMENTS = 1 << 19


def gather_columns(
    table: pa.Table,
    labels: Sequence[str],
    *,
    row_start: int = 0,
    out: np.ndarray | None = None,
    spill: Spill | None = None,
    dtype: np.dtype | None = None,
    inspect: Callable[[np.ndarray], None] | None = None,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Copy all the columns into one array, and name its columns. Null values and null vectors become NaN.

    `labels` name the table's columns, and `row_start` is the index of its first row. `out` is filled serially.
    The `dtype` is by default float32 or float64, as the columns need. `inspect` is called with each block of rows
    while that is in the cache.
    """
    column_types = table.schema.types
    is_vector_column = [is_vector(column_type) for column_type in column_types]
    element_type_ids = {
        (column_type.value_type if is_list else column_type).id
        for column_type, is_list in zip(column_types, is_vector_column, strict=True)
    }
    if dtype is None:
        is_single_precision = element_type_ids <= {pa.float32().id, pa.float16().id}
        dtype = np.dtype(np.float32 if is_single_precision else np.float64) if out is None else out.dtype
    target = pa.from_numpy_dtype(dtype)

    lengths = [
        _get_vector_length(table.column(index), name, row_start) if is_vector_column[index] else 1
        for index, name in enumerate(labels)
    ]
    if 0 in lengths:  # A column of only null vectors takes the columns of `out` that the others leave.
        if out is None:
            raise ValueError(f"column {labels[lengths.index(0)]!r} has no vector in its first {len(table):,} rows")
        lengths[lengths.index(0)] = out.shape[1] - sum(lengths)
    columns: list[str] = []
    for name, length, is_list in zip(labels, lengths, is_vector_column, strict=True):
        columns += [f"{name}[{index}]" for index in range(length)] if is_list else [name]
    shape = table.num_rows, len(columns)
    if out is not None and out.shape != shape:
        raise ValueError(f"row {row_start} has {len(columns)} values and row 0 has {out.shape[1]}")
    if out is None and any(is_vector_column):  # A null vector takes no space until it is padded.
        VALUE_LIMIT.enforce(shape[0] * shape[1], table.get_total_buffer_size())
    values = out if out is not None else spill.allocate_matrix(shape, dtype) if spill else np.empty(shape, dtype)

    def copy_batch(_: int, task: tuple[int, pa.RecordBatch]) -> None:
        start, batch = task
        rows = values[start : start + batch.num_rows]
        if any(is_vector_column) or dtype.kind != "f":
            blocks = [
                _convert_to_block(*arguments, target) for arguments in zip(batch.columns, labels, lengths, strict=True)
            ]
            np.concatenate(blocks, axis=1, out=rows)
        else:
            if element_type_ids != {target.id}:
                arrays = [_cast_exactly(array, target, name) for array, name in zip(batch.columns, labels, strict=True)]
                batch = pa.RecordBatch.from_arrays(arrays, names=list(labels))
            rows[:] = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        if inspect is not None:
            inspect(rows)

    # A batch is transposed in the cache. With a power-of-two row count, its columns would map to the same cache sets.
    batches = list(filter(len, table.to_batches(max(64, _BATCH_ELEMENTS // len(columns)) // 32 * 32 + 16)))
    tasks = zip(accumulate(map(len, batches), initial=0), batches, strict=False)
    if spill and spill.is_on_disk:
        run_tasks(copy_batch, spill.iter_releasing_pages(tasks), 1)
    else:
        run_tasks(copy_batch, tasks, 1 if out is not None else max(min(pa.cpu_count(), len(batches)), 1))
    return values, tuple(columns)


def _convert_to_block(array: pa.Array, name: str, length: int, target: pa.DataType) -> np.ndarray:
    """Return a column of numbers or of vectors as an array of shape (len(array), `length`)."""
    elements = array.flatten() if is_vector(array.type) else array
    if pa.types.is_integer(target) and (array.null_count or elements.null_count):
        raise ValueError(f"column {name!r} has missing values, so its table cannot be compared as 64-bit integers")
    block = arrow_to_numpy(_cast_exactly(elements, target, name)).reshape(-1, length) if len(elements) else np.nan
    if len(elements) == len(array) * length:
        return np.asarray(block)
    padded = np.full((len(array), length), np.nan, np.dtype(f"f{target.bit_width // 8}"))
    padded[arrow_to_numpy(array.is_valid())] = block
    return padded


def _cast_exactly(array: pa.Array, target: pa.DataType, name: str) -> pa.Array:
    if array.type == pa.uint64() and target == pa.int64():
        return array.view(target)  # Only equality is tested on integer rows, and this preserves it.
    try:
        is_checked = pa.types.is_integer(array.type) or pa.types.is_integer(target)
        return array if array.type == target else array.cast(target, safe=is_checked)
    except pa.ArrowInvalid as error:
        if pa.types.is_integer(target):
            raise ValueError(f"column {name!r} has fractions, so its table cannot be compared as integers") from error
        raise build_rounding_error(f"an integer in column {name!r}") from error


def _get_vector_length(column: pa.ChunkedArray, name: str, row_start: int) -> int:
    """Return the length that all vectors of a column have, or 0 if all are null."""
    import pyarrow.compute as pc

    row_indices = np.flatnonzero(arrow_to_numpy(column.is_valid())) + row_start
    if not len(row_indices):
        return 0
    lengths = arrow_to_numpy(pc.list_value_length(column).drop_null())
    if index := int(np.argmax(lengths != lengths[0])):
        raise ValueError(
            f"row {row_indices[index]} has {lengths[index]} values in column {name!r} and row {row_indices[0]} has "
            f"{lengths[0]}; all vectors must have one length"
        )
    if lengths[0] == 0:
        raise ValueError(f"the vectors in column {name!r} are empty")
    return int(lengths[0])
