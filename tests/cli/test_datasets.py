"""Directories and globs: which are read, their partition columns, and the order of their rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tiledist.formats import read_rows


def write_parquet(name, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), name)


def test_directory_discovery_matches_pyarrow(tiledist):
    names = "000000_0", "1.parquet", "2.parq", "p3.parquet.gzip", "../elsewhere/4.parquet", "_tmp/5.parquet", ".6.parq"
    for index, name in enumerate(names):
        write_parquet(f"data/{name}", x=[index + 0.5])
    Path("data/linked").symlink_to("../elsewhere")
    Path("data/_SUCCESS").touch()
    expected = ds.dataset("data").to_table()["x"].to_pylist()
    assert len(expected) == 5
    assert np.asarray(read_rows("data").values)[:, 0].tolist() == expected
    assert len(read_rows("data/*").values) == 4
    assert len(read_rows("data/000000_0").values) == len(read_rows("data/p3.parquet.gzip").values) == 1

    Path("data/README.md").write_text("About the data")
    assert "skipped as metadata: README.md" in tiledist("knn", "data", "-k", 1).err
    Path("data/000001_0").write_bytes(Path("data/000000_0").read_bytes()[:-9])
    assert "000001_0" in tiledist("knn", "data", "-k", 1).error


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Apache Hudi"),
        ("metadata/v1.metadata.json", "Apache Iceberg"),
    ],
)
def test_a_table_with_a_transaction_log_is_an_error(tiledist, log, name):
    for part in "old", "new":
        write_parquet(f"table/data/{part}.parquet", x=[1.0, 2.0])
    Path("table", log).parent.mkdir()
    Path("table", log).write_text("{}")
    for path in "table", "table/data", "table/**/*.parquet":
        assert name in tiledist("knn", path, "-k", 1).error
    with pytest.raises(ValueError, match=name):
        td.pdist(ds.dataset("table/data"))
    assert td.pdist(ds.dataset(["table/data/new.parquet"])).tolist() == [1]


@pytest.mark.parametrize("path", ["data", "data/**/*.parquet"])
def test_partition_keys_are_columns(tiledist, path):
    write_parquet("data/year=2023/city=S%C3%A3o/0.parquet", v=[[0.0], [0.0], [5.0]])
    write_parquet("data/year=2024/city=__HIVE_DEFAULT_PARTITION__/0.parquet", v=[[1.0], [9.0]])
    assert tiledist("dedupe", path, "-r", 0, "--kept", "kept.parquet").status == 0
    expected = {"v": [[0], [5], [1], [9]], "year": [2023, 2023, 2024, 2024], "city": ["São", "São", None, None]}
    assert pq.read_table("kept.parquet").to_pydict() == expected
    neighbors = tiledist("knn", path, "-k", 1, "--block", "year", "--carry", "city").table[1:]
    assert [(line[1], line[4]) for line in neighbors] == [
        ("1", "São"),
        ("0", "São"),
        ("0", "São"),
        ("4", ""),
        ("3", ""),
    ]


def test_a_numeric_partition_is_a_feature_like_any_column(tiledist):
    write_parquet("data/year=2020/0.parquet", x=[0.0])
    write_parquet("data/year=2024/0.parquet", x=[3.0])
    assert tiledist("pairwise", "data").matrix[0, 1] == td.pdist(ds.dataset("data", partitioning="hive"))[0] == 5
    assert tiledist("pairwise", "data", "--exclude", "year").matrix[0, 1] == td.pdist(ds.dataset("data"))[0] == 3
    assert tiledist("pairwise", "data", "--columns", "year").matrix[0, 1] == 4


def test_kept_rows_have_the_columns_of_every_file(tiledist):
    write_parquet("data/0.parquet", v=pa.array([[0.5], [0.5]], pa.list_(pa.float32(), 1)), note=[None, None])
    write_parquet("data/1.parquet", note=pa.array(["b"], pa.string_view()), v=[[0.1]], extra=[7])
    assert tiledist("dedupe", "data", "-r", 0, "--kept", "kept.parquet").status == 0
    assert pq.read_table("kept.parquet").to_pydict() == {"v": [[0.5], [0.1]], "note": [None, "b"], "extra": [None, 7]}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_row_ids_include_the_file_name_if_file_order_is_ambiguous(tiledist, suffix):
    Path("data").mkdir()
    for part in 2, 10:
        frame = pd.DataFrame({"name": [f"a{part}", f"b{part}"], "x": [part, 3.0 * part]})
        getattr(frame, f"to_{suffix}")(f"data/part-{part}.{suffix}", index=False)
    path = f"data/*.{suffix}"
    assert tiledist("pairwise", path).table[0][1:] == [f"part-{p}.{suffix}:{row}" for p in (2, 10) for row in (0, 1)]
    for command in ("pairwise", "-o", "d.npy", "--id", "name"), ("knn", "-k", 1, "-o", "d.npz"):
        assert "--file-order" in tiledist(*command, path).error
    assert tiledist("knn", path, "-k", 1, "--id", "name", "-o", "d.npz").status == 0
    for order, values in ("natural", [2, 6, 10, 30]), ("lexical", [10, 30, 2, 6]):
        assert tiledist("pairwise", path, "--file-order", order, "-o", "d.npy").status == 0
        assert_array_equal(np.load("d.npy"), abs(np.subtract.outer(values, values)))
    if suffix == "parquet":
        assert_array_equal(np.load("d.npy"), td.pdist(pd.read_parquet("data")[["x"]], square=True))


def test_glob_of_text_files_is_read_as_one_table(tiledist):
    Path("_a.csv").write_text("x,city\n1,Oslo\n2,Rome\n")
    Path("b.csv").write_text("city,x\nOslo,1\nOslo,3\n")
    assert tiledist("dedupe", "?*.csv", "-r", 0, "--kept", "kept.tsv").status == 0
    assert Path("kept.tsv").read_text() == "x\tcity\n1\tOslo\n2\tRome\n3\tOslo\n"
    assert "column 'city'" in tiledist("dedupe", "?*.csv", "-r", 1).error
