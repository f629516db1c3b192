"""Parquet and Zarr at fsspec URLs, in the in-memory file system."""

from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import tiledist as td

ROWS = np.array([[0.0, 0], [3, 4], [3, 4], [9, 1]])


@pytest.fixture(autouse=True)
def filesystem():
    filesystem = fsspec.filesystem("memory")
    for index in range(2):
        table = pa.table({"id": list("abcd"), "v": ROWS.tolist()})[2 * index : 2 * index + 2]
        with filesystem.open(f"/bucket/docs/year={2023 + index}/000{index}", "wb") as stream:
            pq.write_table(table, stream)
    filesystem.pipe("/bucket/docs/_SUCCESS", b"")
    zarr.save_array("memory://bucket/rows.zarr", ROWS)
    yield filesystem
    filesystem.rm("/bucket", recursive=True)


@pytest.mark.parametrize("url", ["memory://bucket/docs", "memory:///bucket/docs/*/000?", "memory://bucket/rows.zarr"])
def test_url_is_read_by_the_command_and_the_function(tiledist, url):
    assert_allclose(tiledist("pairwise", url).matrix, cdist(ROWS, ROWS))
    assert_array_equal(np.asarray(td.read(url)), ROWS)


def test_single_file_and_partition_columns_are_read(tiledist):
    assert td.read("memory://bucket/docs/year=2024/0001", id="id").ids.tolist() == ["c", "d"]
    table = tiledist("knn", "memory://bucket/docs", "-k", 1, "--id", "id", "--block", "year").table
    assert [row[:2] for row in table[1:]] == [["a", "b"], ["b", "a"], ["c", "d"], ["d", "c"]]


def test_outputs_are_uploaded_and_leave_no_local_file(tiledist, filesystem):
    arguments = "dedupe", "memory://bucket/docs", "-r", 0, "--id", "id", "--memory", "1MB"
    result = tiledist(*arguments, "-o", "memory://bucket/out/groups.parquet", "--kept", "memory://bucket/kept.parquet")
    assert result.status == 0, result.err
    assert pq.read_table("/bucket/out/groups.parquet", filesystem=filesystem)["group"].to_pylist() == list("abbd")
    assert pq.read_table("/bucket/kept.parquet", filesystem=filesystem)["id"].to_pylist() == list("abd")
    assert tiledist("pairwise", "memory://bucket/rows.zarr", "-o", "memory://bucket/out.zarr").status == 0
    assert_allclose(zarr.open("memory://bucket/out.zarr", mode="r")[:], cdist(ROWS, ROWS))
    td.cdist(ROWS, ROWS[:1], out="memory://bucket/out.zarr")
    assert_allclose(zarr.open("memory://bucket/out.zarr", mode="r")[:], cdist(ROWS, ROWS[:1]))
    assert not list(Path().iterdir()) and not filesystem.glob("/bucket/*.part")


def test_failed_upload_keeps_the_earlier_array(filesystem, monkeypatch):
    def fail_upload(*_):
        raise OSError("quota exceeded")

    monkeypatch.setattr(type(filesystem), "put_file", fail_upload)
    with pytest.raises(ValueError, match="quota exceeded"):
        td.cdist(ROWS, ROWS, out="memory://bucket/rows.zarr")
    assert_array_equal(np.asarray(td.read("memory://bucket/rows.zarr")), ROWS)


def test_output_may_not_replace_an_input_or_other_files(tiledist, filesystem):
    assert "overlap" in tiledist("pairwise", "memory://bucket/rows.zarr", "-o", "memory:///bucket/rows.zarr").error
    assert "overlap" in tiledist("pairwise", "memory://bucket/docs", "-o", "memory://bucket/docs/out.parquet").error
    with pytest.raises(ValueError, match="overlap"):
        td.pdist(td.read("memory://bucket/rows.zarr"), out="memory://bucket/rows.zarr")
    filesystem.pipe("/bucket/notes.zarr/notes.txt", b"text")
    assert "not a Zarr array" in tiledist("pairwise", "memory://bucket/docs", "-o", "memory://bucket/notes.zarr").error


def test_invalid_url_inputs_raise(tiledist, filesystem):
    assert (
        "memory://bucket/a.parquet: cannot be read: No such" in tiledist("pairwise", "memory://bucket/a.parquet").error
    )
    filesystem.pipe("/bucket/a.csv", b"1,2\n")
    assert "only Parquet and Zarr" in tiledist("pairwise", "memory://bucket/a.csv").error
    assert "URLs" in tiledist("knn", "memory://bucket/docs", "-k", 1, "--shard", "1/2", "-o", "out.csv").error
    filesystem.pipe("/bucket/docs/_delta_log/0.json", b"{}")
    assert "Delta Lake" in tiledist("pairwise", "memory://bucket/docs").error
