import csv
import os
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from tests.allocations import measure_peak_bytes
from tiledist.formats import (
    Destination,
    FileRows,
    Result,
    build_matrix_result,
    build_neighbor_result,
    build_table_result,
)

SMALL_RESULT = build_table_result({"a": np.arange(3)})


def make_rows(ids):
    if isinstance(ids, int):
        return FileRows("rows", np.zeros((ids, 1)))
    return FileRows("rows", np.zeros((len(ids), 1)), ids=pa.array(ids))


def read_csv_records(path):
    with path.open(newline="", encoding="utf-8") as text:
        return list(csv.reader(text))


def collect_table(result, batch_elements):
    return pa.Table.from_batches(result.iter_batches(batch_elements))


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.csv.gz", "a.parquet"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_matrix_round_trips_exactly(tmp_path, name, dtype):
    distances = np.random.default_rng(0).lognormal(sigma=9, size=(3, 2)).astype(dtype)
    distances[1] = np.nan, np.inf
    left, right = ["001", 'say "é",\ttwice', "two\nlines"], ["NA", "a,b"]
    Destination(tmp_path / name).write(build_matrix_result(distances, make_rows(left), make_rows(right)))
    if name.endswith("parquet"):
        frame = pd.read_parquet(tmp_path / name)
        assert (frame.dtypes.iloc[1:] == dtype).all()
    else:
        frame = pd.read_csv(tmp_path / name, sep="\t" if "TSV" in name else ",", dtype=str, na_filter=False)
    assert (list(frame.iloc[:, 0]), list(frame.columns[1:])) == (left, right)
    assert_array_equal(frame.iloc[:, 1:].to_numpy().astype(dtype), distances)


def test_ordinary_ids_are_not_quoted(tmp_path):
    labeled_rows = make_rows(["a", "b"])
    Destination(tmp_path / "a.tsv").write(
        build_matrix_result(np.array([[0, 0.5], [0.5, 0]]), labeled_rows, labeled_rows)
    )
    assert (tmp_path / "a.tsv").read_bytes() == b"\ta\tb\na\t0\t0.5\nb\t0.5\t0\n"


def test_formulas_are_escaped_in_csv_only(tmp_path):
    ids = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "-5", "+4.5", "a=b", "-"]
    expected = ["'" + text for text in ids[:4]] + ids[4:]
    result = build_matrix_result(np.zeros((8, 8)), make_rows(ids), make_rows(ids))
    assert "apostrophe" in Destination(tmp_path / "a.csv").write(result)[0]
    header, *body = read_csv_records(tmp_path / "a.csv")
    assert header[1:] == [line[0] for line in body] == expected
    assert Destination(tmp_path / "a.parquet").write(result) == []
    assert pq.read_table(tmp_path / "a.parquet")["query"].to_pylist() == ids


def test_numpy_outputs_load_without_pickles(tmp_path):
    distances = np.arange(4, dtype=np.float32).reshape(2, 2)
    result = build_matrix_result(distances, make_rows(["001", None]), make_rows([70, 5]))
    for name in "a.npy", "a.npz":
        Destination(tmp_path / name, result_kinds=("array", "arrays")).write(result)
    assert_array_equal(np.load(tmp_path / "a.npy"), distances, strict=True)
    with np.load(tmp_path / "a.npz") as saved:
        assert_array_equal(saved["distances"], distances, strict=True)
        assert (list(saved["query_ids"]), list(saved["neighbor_ids"])) == (["001", ""], [70, 5])


@pytest.mark.parametrize("batch_elements", [1, 13, 1000])
def test_tables_do_not_depend_on_the_batch_size(batch_elements):
    labeled_rows = make_rows(list("abcde"))
    condensed = collect_table(
        build_matrix_result(np.arange(10.0), labeled_rows, labeled_rows), batch_elements
    ).to_pylist()
    assert [tuple(line.values()) for line in condensed] == [
        (*pair, index) for index, pair in enumerate(combinations("abcde", 2))
    ]
    matrix = np.arange(25.0).reshape(5, 5)
    assert_array_equal(
        np.column_stack(
            collect_table(build_matrix_result(matrix, labeled_rows, labeled_rows), batch_elements).columns[1:]
        ),
        matrix,
    )

    expected = {"query": [0, 0, 2], "neighbor": ["e", "b", "a"], "rank": [1, 2, 1], "distance": [0.5, 1.5, 2.5]}
    padded = np.array([[0.5, 1.5], [np.nan, np.nan], [2.5, np.nan]]), np.array([[4, 1], [-1, -1], [0, -1]])
    assert (
        collect_table(build_neighbor_result(*padded, make_rows(3), labeled_rows), batch_elements).to_pydict()
        == expected
    )
    flat = np.array([0.5, 1.5, 2.5]), np.array([4, 1, 0])
    assert (
        collect_table(
            build_neighbor_result(*flat, make_rows(4), labeled_rows, np.array([0, 2, 2, 3, 3])), batch_elements
        ).to_pydict()
        == expected
    )


def test_an_empty_table_keeps_its_header(tmp_path):
    result = build_neighbor_result(np.zeros(0), np.zeros(0, int), make_rows(["a"]), make_rows(["a"]), np.array([0, 0]))
    Destination(tmp_path / "a.csv").write(result)
    Destination(tmp_path / "a.parquet").write(result)
    header = ["query", "neighbor", "rank", "distance"]
    assert read_csv_records(tmp_path / "a.csv") == [header]
    assert pq.read_table(tmp_path / "a.parquet").to_pydict() == {name: [] for name in header}


def test_batches_do_not_copy_the_whole_matrix():
    distances, unlabeled_rows = np.zeros((2000, 500)), make_rows(500)

    def count_rows():
        result = build_matrix_result(distances, make_rows(2000), unlabeled_rows)
        return sum(batch.num_rows for batch in result.iter_batches(50_000))

    row_count, peak = measure_peak_bytes(count_rows)
    assert row_count == 2000
    assert peak < distances.nbytes / 3


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError(28, "No space left on device")])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_failed_write_preserves_the_existing_output(tmp_path, name, failure):
    path = tmp_path / name
    path.write_text("earlier")

    def iter_batches(batch_elements):
        yield from SMALL_RESULT.iter_batches(batch_elements)
        assert path.read_text() == "earlier"
        raise failure

    with pytest.raises((KeyboardInterrupt, ValueError)):
        Destination(path).write(Result(iter_batches, {}))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


def test_replacing_keeps_permissions_and_links(tmp_path):
    target, link = tmp_path / "private.csv", tmp_path / "link.csv"
    target.touch(mode=0o600)
    link.symlink_to(target)
    Destination(link).write(SMALL_RESULT)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert target.read_text() == "a\n0\n1\n2\n"


def test_output_that_aliases_an_input_raises(tmp_path):
    source = tmp_path / "in.csv"
    source.touch()
    (tmp_path / "soft.csv").symlink_to(source)
    os.link(source, tmp_path / "hard.csv")
    for name in "in.csv", "soft.csv", "hard.csv", f"../{tmp_path.name}/in.csv":
        with pytest.raises(ValueError, match="also an input"):
            Destination(tmp_path / name, [tmp_path / "missing.csv", source])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.xlsx", r"use one of \.csv"),
        ("a", "suffix"),
        ("a.npy", r"\.npz"),
        ("a.parquet.gz", "suffix"),
        ("none/a.csv", "directory does not exist"),
        (".", "is a directory"),
    ],
)
def test_invalid_output_path_raises_before_writing(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        Destination(tmp_path / name)
    assert not list(tmp_path.iterdir())
