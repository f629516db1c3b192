"""A file that is spilled to disk gives the same rows as one that is loaded into memory."""

import errno
import gzip
import io
import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tests.cli.conftest import tiledist  # noqa: F401
from tests.outofcore.test_batch import saved_partitions  # noqa: F401
from tiledist.formats import ReadOptions, read_rows
from tiledist.formats.text import delimited, json_lines
from tiledist.tables import spill

# ruff: noqa: F811
ROW_COUNT = 300
VALUES = np.random.default_rng(0).normal(size=(ROW_COUNT, 3)).round(4)
LINES = ["name,x,y,z", *(f"{row:03},{x},{y},{z}" for row, (x, y, z) in enumerate(VALUES))]
RECORDS = [{"name": f"{row:03}", "x": row % 7, "y": y} for row, y in enumerate(VALUES[:, 1])]


@pytest.fixture(autouse=True)
def use_small_chunks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in spill, delimited, json_lines:
        monkeypatch.setattr(module, "CHUNK_BYTES", 1000)


def assert_spilled_matches_loaded(name, message=None, **options):
    """Check that spilling gives the same rows as loading, or the same error matching `message`. Return the rows."""
    loaded_options = ReadOptions(id="name", **options)
    spilled_options = replace(loaded_options, memory_budget=1000)
    if message:
        with pytest.raises(ValueError, match=message) as expected:
            read_rows(name, loaded_options)
        with pytest.raises(ValueError, match=message) as actual:
            read_rows(name, spilled_options)
        assert str(actual.value) == str(expected.value)
        return None
    expected, actual = read_rows(name, loaded_options), read_rows(name, spilled_options)
    assert isinstance(actual.values, np.memmap) and not isinstance(expected.values, np.memmap)
    assert_array_equal(np.asarray(actual.values), expected.values, strict=True)
    assert replace(actual, values=None) == replace(expected, values=None)
    assert os.listdir() == [name]
    return actual


def build_csv(*extra_lines):
    return "\n".join([*LINES, *extra_lines]) + "\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", build_csv().encode()),
        ("a.csv.gz", gzip.compress(build_csv().encode())),
        ("a.tsv", build_csv().replace(",", "\t").encode("utf-16")),
        ("a.txt", build_csv().replace(",", "  ").encode()),
        ("a.csv", build_csv().replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", ("A title\n\n" + build_csv(",,,", "", ",,,")).encode()),
        ("a.csv", build_csv("Total," + ",".join(map(str, VALUES.sum(0)))).encode()),
    ],
    ids=["plain", "compressed", "UTF-16", "spaces", "decimal commas", "blank rows", "totals"],
)
def test_spilled_text_matches_loaded(name, content):
    Path(name).write_bytes(content)
    assert_array_equal(assert_spilled_matches_loaded(name).values, VALUES)


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("end,1,2.x,3", "line 302, column 'y': '2.x' is not a number"),
        (",,,\nend,1,2,high", "line 303, column 'z': 'high' is not a number"),
        ("end,1,2", "line 302 has 3 fields"),
        ('"end,1,2,3\nmore,1,2,3', "line 302 has a quote"),
        ('"two\nlines",1,NA,', None),
        ("007,1,2,3", None),
    ],
)
def test_irregular_last_line_matches_loaded(last_line, message):
    Path("a.csv").write_text(build_csv(last_line))
    assert_spilled_matches_loaded("a.csv", message)


@pytest.mark.parametrize(("last_line", "message"), [("", None), ("end,1,x,3", "line 48002, column 'y'")])
def test_multi_block_text_matches_loaded(last_line, message):
    Path("a.csv").write_text(build_csv(*LINES[1:] * 159, last_line))
    assert Path("a.csv").stat().st_size > 1 << 20
    assert_spilled_matches_loaded("a.csv", message)


@pytest.mark.parametrize(
    ("first_fields", "last_fields", "message"),
    [
        ({}, {}, None),
        ({}, {"x": 1.5, "y": None, "late": 4}, None),
        ({"name": "2024-01-31"}, {"name": "word"}, None),
        ({"tags": [], "about": {"a": "2024-01-31"}}, {"tags": ["a"], "about": {"b": "c", "a": "word"}}, None),
        ({"v": [1, 2]}, {"v": [0.5, 1]}, None),
        ({"v": [1, 2]}, {"v": [1]}, "row 300 has 1 values"),
        ({"v": [1, 2]}, {}, None),
        ({}, {"x": "high"}, "line 301, column 'x'"),
        ({}, {"x": True}, "line 301, column 'x'"),
    ],
)
def test_json_type_change_in_last_chunk_matches_loaded(first_fields, last_fields, message):
    lines = [*(record | first_fields for record in RECORDS), RECORDS[0] | last_fields]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert_spilled_matches_loaded("a.jsonl", message)


@pytest.mark.parametrize("open_writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize(("compression", "batch_rows"), [(None, ROW_COUNT), ("zstd", 7)])
def test_spilled_arrow_matches_loaded(open_writer, compression, batch_rows):
    vectors = pa.array(list(VALUES.astype(np.float32)))
    table = pa.table({"name": pa.array([record["name"] for record in RECORDS]).dictionary_encode(), "v": vectors})
    with open_writer("a.arrow", table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, batch_rows)
    assert_array_equal(assert_spilled_matches_loaded("a.arrow").values, VALUES.astype(np.float32))
    os.truncate("a.arrow", os.path.getsize("a.arrow") - 30)
    assert_spilled_matches_loaded("a.arrow", "is truncated")


def test_default_spill_threshold_depends_on_free_memory(monkeypatch):
    monkeypatch.setattr("tiledist_kernels.cpu.resources.get_free_memory", lambda: 1 << 30)
    assert [spill.Spill(ReadOptions()).spill_if_large(size) for size in (1 << 26, 1 << 28)] == [False, True]


def test_disk_full_error_names_the_output_directory(tiledist, tmp_path, monkeypatch):
    class FullDiskFile(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    Path("a.csv").write_text(build_csv())
    Path("results").mkdir()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: FullDiskFile())
    outcome = tiledist("knn", "a.csv", "-k", 2, "--memory", 15_000, "-o", "results/out.csv")
    assert outcome.status == 1 and f"{tmp_path / 'results'} has no space" in outcome.err
    assert os.strerror(errno.ENOSPC) in outcome.err and not os.listdir("results")


def test_spilled_job_resumes_with_or_without_spilling(tiledist, saved_partitions):
    Path("a.csv").write_text(build_csv())
    command = "knn", "a.csv", "--id", "name", "-k", 4, "--metric", "cityblock"
    expected = tiledist(*command).out
    for memory in 15_000, "1GB":
        saved_partitions.capacity = len(saved_partitions) + 1
        assert "No space left" in tiledist(*command, "--memory", 15_000, "-o", "out.csv").err
        saved_partitions.capacity = np.inf
        assert "resuming: 1 " in tiledist(*command, "--memory", memory, "-o", "out.csv").err
        assert Path("out.csv").read_text() == expected and sorted(os.listdir()) == ["a.csv", "out.csv"]
