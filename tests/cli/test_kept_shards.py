"""`dedupe --kept DIRECTORY/`."""

import gzip
import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiledist.formats.output import parquet_copy

COMMAND = "dedupe", "data", "--columns", "vector", "-r", 0, "-o", "groups.csv", "--kept", "clean/"
SHARDS = {
    "year=2024/part-0.parquet": ([1, 2, 1, 3], "zstd"),
    "year=2024/part-1.parquet": ([3, 2], "none"),
    "year=2025/part-0.parquet": ([4, 1, 5], {"vector.list.element": "gzip", "text": "lz4"}),
}


@pytest.fixture(autouse=True)
def write_shards(tiledist):
    for name, (values, compression) in SHARDS.items():
        fields = [pa.field("vector", pa.list_(pa.float32(), 2), False, {"unit": "m"}), ("text", pa.string_view())]
        columns = [[[value, 0] for value in values], list(map(str, values))]
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        table = pa.table(columns, pa.schema(fields, {"source": name}))
        pq.write_table(table, Path("data", name), compression=compression, row_group_size=2)


def read_kept_texts():
    return [pq.ParquetFile(Path("clean", name)).read()["text"].to_pylist() for name in SHARDS]


def list_codecs(file):
    return [file.metadata.row_group(0).column(index).compression for index in range(2)]


def test_shards_keep_their_names_schemas_and_compression(tiledist):
    for _ in range(2):
        assert tiledist(*COMMAND).status == 0
        assert read_kept_texts() == [["1", "2", "3"], [], ["4", "5"]]
    for name in SHARDS:
        source, copy = (pq.ParquetFile(Path(directory, name)) for directory in ("data", "clean"))
        assert copy.schema_arrow.equals(source.schema_arrow, check_metadata=True)
        assert not copy.num_row_groups or list_codecs(copy) == list_codecs(source)
    assert sorted(os.listdir()) == ["clean", "data", "groups.csv"]
    assert len(tiledist("dedupe", "clean", "--columns", "vector", "-r", 0).table) == 6


def test_a_failed_run_replaces_nothing_and_is_resumed(tiledist, monkeypatch):
    assert tiledist(*COMMAND, "-r", 9).status == 0
    written_paths = []

    def copy_rows(path, *arguments, copy_rows=parquet_copy.copy_rows):
        written_paths.append(path)
        if len(written_paths) == 3:
            raise OSError("no space left")
        copy_rows(path, *arguments)

    monkeypatch.setattr(parquet_copy, "copy_rows", copy_rows)
    assert "no space left" in tiledist(*COMMAND).error and read_kept_texts() == [["1"], [], []]
    os.truncate(min(Path().glob(".*.parts/*/files/**/*.parquet")), 30)
    assert "resuming: 1 of the files" in tiledist(*COMMAND).err and len(written_paths) == 5
    assert read_kept_texts() == [["1", "2", "3"], [], ["4", "5"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--kept", "other/"], "holds notes.txt"),
        (["--kept", "data/"], "one within the other"),
        (["--kept", "data/clean/"], "one within the other"),
        (["--kept", "other/notes.txt/"], "is not a directory"),
        (["--kept", "other/", "-o", "other/groups.csv"], "-o lies within"),
    ],
)
def test_no_other_file_is_lost(tiledist, options, message):
    Path("other").mkdir()
    Path("other/notes.txt").write_text("text")
    assert message in tiledist(*COMMAND, *options).error
    assert sorted(os.listdir()) == ["data", "other"] and os.listdir("other") == ["notes.txt"]


def test_a_named_pandas_range_keeps_its_values(tiledist):
    pd.DataFrame({"x": [1, 1, 2]}, pd.RangeIndex(10, 13, name="row")).to_parquet("a.parquet")
    assert tiledist("dedupe", "a.parquet", "--id", "row", "-r", 0, "--kept", "clean/").status == 0
    assert pd.read_parquet("clean/a.parquet")["x"].to_dict() == {10: 1, 12: 2}


def test_text_shards_keep_their_dialect(tiledist):
    Path("a.csv.gz").write_bytes(gzip.compress(b"x;y\n1,5;2\n1,5;2\n"))
    Path("b.csv.gz").write_bytes(gzip.compress(b"y,x\n2,1.5\n3,1.50\n"))
    assert tiledist("dedupe", "*.csv.gz", "-r", 0, "--kept", "clean/").status == 0
    contents = [gzip.decompress(Path("clean", name).read_bytes()) for name in ("a.csv.gz", "b.csv.gz")]
    assert contents == [b"x;y\n1,5;2\n", b"y,x\n3,1.50\n"]
