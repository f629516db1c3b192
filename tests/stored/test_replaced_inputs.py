"""Rows that are opened again by their path, in a pickled index or on a worker, must be the same rows."""

import os
import pickle
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_array_equal

import tiledist as td
from tiledist.sources.memory_maps import MappedRows
from tiledist.sources.stored import ArrayRows
from tiledist.tables.datasets import open_dataset_rows

ROWS = np.random.default_rng(0).random((300, 8))
EDITED_ROWS = ROWS + (np.arange(300) == 155)[:, None]
REPLACED = "was replaced or changed"


def write_rows(path, rows):
    """Write a new file, with a later modification time, and rename it to `path`."""
    new_path = path.with_stem("new")
    if path.suffix == ".npy":
        np.save(new_path, rows)
    elif path.suffix == ".h5":
        with pytest.importorskip("h5py").File(new_path, "w") as file:
            file["rows"] = rows
    elif path.suffix == ".zarr":
        zarr.create_array(new_path, data=rows)
    else:
        pq.write_table(pa.table({str(index): column for index, column in enumerate(rows.T)}), new_path)
    if path.exists():
        metadata_path = new_path / "zarr.json" if path.is_dir() else new_path
        os.utime(metadata_path, (0, path.stat().st_mtime + 1))
        shutil.rmtree(path, ignore_errors=True)
    new_path.replace(path)


def open_rows(path):
    return {
        ".npy": lambda: MappedRows(np.load(path, "r")),
        ".h5": lambda: ArrayRows(pytest.importorskip("h5py").File(path)["rows"]),
        ".zarr": lambda: ArrayRows(zarr.open_array(path)),
        ".parquet": lambda: open_dataset_rows("X", ds.dataset(path)),
    }[path.suffix]()


@pytest.fixture(params=[".npy", ".h5", ".zarr", ".parquet"])
def path(request, tmp_path):
    write_rows(path := tmp_path / f"rows{request.param}", ROWS)
    return path


def test_pickled_index_accepts_only_the_same_rows(path):
    content = pickle.dumps(td.Index(open_rows(path), device="cpu", memory=10_000))
    assert len(content) < ROWS.nbytes
    for rows in (EDITED_ROWS, ROWS[:200], ROWS[:, :4]):
        write_rows(path, rows)
        with pytest.raises(ValueError, match=REPLACED):
            pickle.loads(content)
    write_rows(path, ROWS)
    assert_array_equal(pickle.loads(content).knn(ROWS[:5], k=2), td.knn(ROWS, ROWS[:5], k=2, device="cpu"))


def test_rows_on_a_worker_raise_on_first_read_if_their_file_was_replaced(path):
    content = pickle.dumps(open_rows(path))
    assert_array_equal(pickle.loads(content)[:], ROWS)
    write_rows(path, EDITED_ROWS)
    forwarded_rows = pickle.loads(pickle.dumps(pickle.loads(content)))  # Dask's scheduler unpickles them too.
    with pytest.raises(ValueError, match=REPLACED):
        forwarded_rows[:]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which file a memory map has")
@pytest.mark.parametrize("path", [".npy", ".h5", ".parquet"], indirect=True)
def test_file_that_was_replaced_before_pickling_is_detected(path):
    rows = open_rows(path)
    write_rows(path, EDITED_ROWS)
    with pytest.raises(ValueError, match=REPLACED):
        pickle.loads(pickle.dumps(rows))[:]


@pytest.mark.parametrize("path", [".npy"], indirect=True)
def test_replaced_memory_map_with_the_same_modification_time_is_detected(path):
    content, status = pickle.dumps(open_rows(path)), path.stat()
    write_rows(path, ROWS[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ValueError, match=REPLACED):
        pickle.loads(content)[:]
