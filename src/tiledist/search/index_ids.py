"""The ids of an index's rows, held as an Arrow array so that text is compact and can be memory-mapped."""

from typing import Any

import numpy as np
import pyarrow as pa

from ..sources.tensors import to_host_array


def read_ids(ids: Any, row_count: int) -> pa.ChunkedArray:
    """Return a validated copy of the argument `ids`."""
    ids = ids.to_arrow() if hasattr(ids, "to_arrow") else to_host_array(ids)
    if isinstance(ids, str | bytes) or not hasattr(ids, "__len__") or getattr(ids, "ndim", 1) != 1:
        raise TypeError("ids must be a list, an array or a column, with one id for each row of X")
    if len(ids) != row_count:
        raise ValueError(f"ids must have {row_count} elements, one for each row of X, not {len(ids)}")
    try:
        if not isinstance(ids, pa.Array | pa.ChunkedArray):
            ids = pa.array(ids.tolist() if isinstance(ids, np.ndarray) and ids.dtype.kind == "T" else ids)
        column = pa.chunked_array([ids]) if isinstance(ids, pa.Array) else ids
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type in (pa.string(), pa.string_view()):
            column = column.cast(pa.large_string())
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"ids must all be numbers or all be text ({error})") from None
    # Arrow shares the memory of a NumPy array.
    return pa.chunked_array([pa.concat_arrays(column.chunks)] if column.num_chunks else [], column.type)


def append_ids(ids: pa.ChunkedArray, new_ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the concatenation of two columns of ids, which must be of one type or both of integers."""
    if not len(ids):
        return new_ids
    if ids.type != new_ids.type:
        if not (pa.types.is_integer(ids.type) and pa.types.is_integer(new_ids.type)):
            raise TypeError(f"the index has ids of type {ids.type}, but the new ones are {new_ids.type}")
        dtype = pa.uint64() if ids.type == pa.uint64() else pa.int64()
        ids, new_ids = ids.cast(dtype), new_ids.cast(dtype)
    chunks = [*ids.chunks, *new_ids.chunks]
    while len(chunks) > 1 and len(chunks[-2]) <= 2 * len(chunks[-1]):
        chunks[-2:] = [pa.concat_arrays(chunks[-2:])]
    return pa.chunked_array(chunks, ids.type)
