"""Shards with differing schemas, Arrow's newer types, rectilinear Zarr chunks and empty files of queries."""

import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import tiledist as td

ROWS = np.array([[0.0, 1], [3, 5], [2, 2]])
NAN_ROW = [np.nan, np.nan]
REVERSED_VIEW = pa.ListViewArray.from_arrays([2, 0], [2, 2], pa.array([3, 5, 0, 1], pa.float32()))


def write_arrow(path, table):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize(
    ("first_shard", "expected"),
    [
        (pa.array([[0.0, 1], None]), [ROWS[0], NAN_ROW]),
        (pa.array(ROWS[:2].tolist(), pa.list_(pa.float32(), 2)), ROWS[:2]),
        (pa.nulls(2), [NAN_ROW, NAN_ROW]),
        (REVERSED_VIEW, ROWS[:2]),
    ],
)
def test_shards_get_one_schema(tiledist, first_shard, expected):
    Path("shards").mkdir()
    for index, column in enumerate([first_shard, [[2.1, 2], [7, 7]]]):
        pq.write_table(pa.table({"v": column}), f"shards/{index}.parquet")
    expected = np.vstack([expected, [[2.1, 2], [7, 7]]])
    assert_allclose(tiledist("pairwise", "shards").matrix, cdist(expected, expected))
    assert_allclose(td.cdist(ds.dataset("shards"), expected), cdist(expected, expected))


@pytest.mark.parametrize(
    ("name", "write_table"), [("a.arrow", write_arrow), ("a.parquet", lambda path, table: pq.write_table(table, path))]
)
def test_list_views_and_uuid_ids_are_read_and_copied(tiledist, name, write_table):
    ids = [uuid.UUID(int=number << 100 | 255) for number in (1, 2)]
    write_table(name, pa.table({"key": pa.array([item.bytes for item in ids], pa.uuid()), "v": REVERSED_VIEW}))
    table = tiledist("knn", name, "-k", 1, "--id", "key", "--carry", "key", "--different", "key").table
    assert table[1] == [str(ids[0]), str(ids[1]), "1", "5", str(ids[0]), str(ids[1])]
    assert tiledist("dedupe", name, "-r", 9, "--kept", f"kept-{name}").status == 0
    assert td.read(f"kept-{name}").tolist() == [[0, 1]]


@pytest.mark.skipif("rectilinear_chunks" not in zarr.config.get("array"), reason="this Zarr has only regular grids")
def test_rectilinear_zarr_chunks_are_read(tiledist):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        array = zarr.create_array("a.zarr", shape=(3, 2), chunks=[[1, 2], [2]], dtype="f8")
        array[:] = ROWS
        assert_allclose(td.cdist(array, ROWS), cdist(ROWS, ROWS))
    assert_allclose(tiledist("pairwise", "a.zarr").matrix, cdist(ROWS, ROWS))


EMPTY_WRITERS = {
    "header.csv": lambda path: path.write_text("id,city,x,y\n"),
    "nothing.csv": Path.touch,
    "a.jsonl": Path.touch,
    "a.fvecs": Path.touch,
    "a.npy": lambda path: np.save(path, np.empty((0, 2))),
    "a.parquet": lambda path: pq.write_table(pa.table(dict.fromkeys(("id", "city", "x", "y"), pa.nulls(0))), path),
}


@pytest.mark.parametrize("name", EMPTY_WRITERS)
def test_empty_file_of_queries_gives_an_empty_result(tiledist, name):
    Path("base.csv").write_text("id,city,x,y\na,Oslo,0,1\nb,Rome,3,5\n")
    EMPTY_WRITERS[name](Path(name))
    header, files = ["query", "neighbor", "rank", "distance"], ("base.csv", "-q", name, "--id", "id")
    assert tiledist("knn", *files, "-k", 1).table == [header]
    assert tiledist("knn", *files, "-k", 1, "--metric", "gower").table == [header]
    assert tiledist("knn", *files, "-k", 1, "--metric", "osa", "--columns", "city").status == (
        name in ("a.fvecs", "a.npy")
    )
    assert tiledist("radius", *files, "-r", 1, "--block", "city", "--carry", "x").table == [
        [*header, "query_x", "neighbor_x"]
    ]
    assert [tiledist("knn", *files, "-k", 2, "-o", path).status for path in ("out.npz", "out.ivecs")] == [0, 0]
    with np.load("out.npz") as arrays:
        assert_array_equal(arrays["indices"], np.empty((0, 2), np.int64), strict=True)
    assert tiledist("pairwise", "base.csv", name, "--id", "id").table == [[""], ["a"], ["b"]]
    assert name in tiledist("knn", name, "-k", 1).error
