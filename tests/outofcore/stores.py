"""Each storage format that is read in blocks, and the calls to run on it."""

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import zarr

import tiledist as td
from tiledist.sources.memory_maps import MappedRows

SMALL_MEMORY = 25_000
"""A memory budget that splits the `rows` fixture into four stripes."""

CALLS = {
    "cdist": lambda x, q, **options: td.cdist(q, x, **options),
    "square": lambda x, _, **options: td.pdist(x, square=True, **options),
    "condensed": lambda x, _, **options: td.pdist(x, **options),
    "paired": lambda x, _, **options: td.paired(x, np.arange(330 * 12, dtype="f4").reshape(-1, 12) % 5, **options),
    "knn": lambda x, q, **options: td.knn(x, q, k=7, **options),
    "self knn": lambda x, _, **options: td.knn(x, k=7, **options),
    "large k": lambda x, _, **options: td.knn(x, k=329, **options),
    "radius": lambda x, q, **options: td.radius(x, q, r=3.5, **options),
    "self radius": lambda x, _, **options: td.radius(x, r=3.5, **options),
    "capped radius": lambda x, _, **options: td.radius(x, r=3.5, k=3, **options),
    "duplicates": lambda x, _, **options: td.duplicates(x, r=2.5, **options),
    "butina": lambda x, _, **options: td.duplicates(x, r=3.5, method="butina", **options),
    "chain": lambda x, _, **options: td.duplicates(x, r=2.5, method="chain", **options),
    "index": lambda x, q, **options: td.Index(x, **options).knn(q, k=3),
}


def _write_memory_map(rows, path):
    np.save(path.with_suffix(".npy"), rows)
    return MappedRows(np.load(path.with_suffix(".npy"), mmap_mode="r"))


def _make_unknown_chunks(rows, _):
    doubled = da.from_array(np.repeat(rows, 2, axis=0), chunks=(97, -1))
    return doubled[da.arange(len(doubled), chunks=97) % 2 == 0]


def _write_hdf5(rows, path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file.create_dataset("rows", data=rows, chunks=(50, 5))
    return h5py.File(path.with_suffix(".h5"))["rows"]


def _write_parquet(rows, path):
    path.mkdir()
    for file_index, file_rows in enumerate(np.array_split(rows, 3)):
        vectors = pa.FixedSizeListArray.from_arrays(file_rows.ravel(), rows.shape[1])
        pq.write_table(pa.table({"v": vectors}), path / f"part.{file_index}.parquet", row_group_size=41)
    return ds.dataset(path)


FORMS = {
    "dask rows": lambda rows, _: da.from_array(rows, chunks=(37, -1)),
    "dask columns": lambda rows, _: da.from_array(rows, chunks=(-1, 5)),
    "dask unknown sizes": _make_unknown_chunks,
    "memory map": _write_memory_map,
    "fortran map": lambda rows, path: _write_memory_map(np.asfortranarray(rows), path),
    "zarr": lambda rows, path: zarr.create_array(path.with_suffix(".zarr"), data=rows, chunks=(64, 7)),
    "hdf5": _write_hdf5,
    "parquet": _write_parquet,
}


def assert_bitwise_equal(actual, expected):
    """Assert that two arrays, or tuples of arrays, are bitwise equal. `actual` may be lazy."""
    if not isinstance(expected, tuple):
        actual, expected = (actual,), (expected,)
    for actual_array, expected_array in zip(da.compute(*actual), expected, strict=True):
        np.testing.assert_array_equal(np.asarray(actual_array), expected_array, strict=True)
