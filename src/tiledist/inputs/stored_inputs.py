"""Selection of the `StoredRows` subclass that reads an input."""

from typing import Any

import numpy as np

from ..sources import stored
from ..sources.memory_maps import MappedRows, is_mapped
from ..sources.stored import ArrayRows, StoredRows, is_dataset, is_optional_instance, is_store
from .dask_arrays import DaskRows


def open_stored_rows(name: str, data: Any) -> StoredRows | None:
    """Return `data` as rows that are read on demand, or None if it is in memory. Only its metadata is read."""
    if isinstance(data, StoredRows):
        return data
    if isinstance(data, np.memmap):
        return MappedRows(data) if data.nbytes > stored.SLAB_BYTES and data.ndim == 2 and is_mapped(data) else None
    if is_store(data):
        return ArrayRows(data) if data.ndim == 2 else StoredRows(data.shape, data.dtype)
    if is_optional_instance(data, "dask.array", "Array") or is_optional_instance(data, "dask.dataframe", "DataFrame"):
        return DaskRows(name, data)
    if is_dataset(data):
        from ..tables.datasets import open_dataset_rows

        return open_dataset_rows(name, data)
    return None
