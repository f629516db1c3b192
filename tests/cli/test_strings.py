"""Lines and text columns at the command line."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tiledist as td
from tests.strings import make_similar_strings

LINES = 'Null\n"Nüll, A\n007\n7\n'
TABLE = 'id,name,age\n01,Null,1\n02,"Nüll, A",2\n03,NA,3\n'
KNN = "knn", "-k", 1, "--metric", "levenshtein"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", LINES.encode()),
        ("a.txt", (LINES + "\n").replace("\n", " \r\n").encode("utf-8-sig")),
        ("a.txt", LINES.strip().encode("utf-16")),
        ("a.txt", LINES.replace("ü", "u\u0308").replace(" ", "\xa0").encode()),
        ("a.TXT.gz", gzip.compress(LINES.encode(), mtime=0)),
    ],
)
def test_text_file_has_one_string_per_line(tiledist, name, content):
    Path(name).write_bytes(content)
    assert [",".join(row) for row in tiledist(*KNN, name).table[1:]] == ["0,2,1,4", "1,0,1,5", "2,3,1,2", "3,2,1,2"]
    assert tiledist(*KNN, name, "--id", 1).table[3] == ["007", "7", "1", "2"]


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.parquet"])
def test_the_text_column_of_a_table(tiledist, name):
    Path(name).write_text(TABLE, "utf-8")
    if name == "a.parquet":
        names = pa.array(["Null", "Nüll, A", "NA"]).dictionary_encode()
        pq.write_table(pa.table({"id": ["01", "02", "03"], "name": names, "age": [1, 2, 3]}), name)
    assert tiledist(*KNN, name, "--id", "id").table[1] == ["01", "03", "1", "3"]
    assert tiledist(*KNN, name, "--id", "name", "--process", "all").table[1] == ["Null", "Nüll, A", "1", "2"]
    assert tiledist(*KNN, name, "--columns", "name,age").table[1] == ["0", "2", "1", "4"]


def test_queries_in_lines_or_an_array_against_a_table(tiledist):
    Path("a.csv").write_text(TABLE, "utf-8")
    Path("q.txt").write_text("Nul\n")
    np.save("q.npy", ["Nul"])
    for queries in "q.txt", "q.npy":
        assert tiledist(*KNN, "a.csv", "-q", queries, "--columns", "name", "--id", "id").table[1] == [
            "0",
            "01",
            "1",
            "1",
        ]


def test_blank_line_keeps_its_index_and_matches_nothing(tiledist):
    Path("a.txt").write_text("ab\n\nAb\n\nxyz\n")
    result = tiledist(
        "dedupe", "a.txt", "-r", 0, "--metric", "jaro_winkler", "--prefix-weight", 0.2, "--process", "case"
    )
    assert [row[1] for row in result.table[1:]] == ["0", "1", "0", "3", "4"]
    assert "rows 1, 3 of a.txt" in result.err


def test_strings_flag_makes_hamming_read_digits_as_text(tiledist):
    Path("a.txt").write_text("0110\n0101\n")
    assert tiledist("pairwise", "a.txt", "--metric", "hamming", "--strings").table[1] == ["0", "0", "2"]


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("first,last\nA,B\nC,D\n", (), "choose the column of strings with --columns (first, last)"),
        ("id,age\n1,20\n2,30\n", (), "choose the column of strings with --columns (id, age)"),
        ("name\nA\nB\n", ("--columns", "nme"), "did you mean 'name'"),
        ("name\nA\nB\n", ("--process", "cases"), "did you mean 'case'"),
        ("name\nA\nB\n", ("--prefix-weight", 1), "--prefix-weight does not apply to levenshtein"),
        ("name\nA\nB\n", ("--metric", "cosine", "--strings"), "--strings is for --metric hamming, levenshtein"),
        ("name\nA\nB\n", ("--metric", "hamming"), "hamming with --strings"),
    ],
)
def test_invalid_string_options_are_errors(tiledist, content, arguments, message):
    Path("a.csv").write_text(content)
    result = tiledist(*KNN, "a.csv", *arguments)
    assert result.status and message in result.err


def test_partitioned_search_of_a_parquet_directory(tiledist):
    words = make_similar_strings([*range(3, 9)] * 60, "abcd")
    Path("dataset").mkdir()
    for part in range(3):
        pq.write_table(pa.table({"word": words[120 * part : 120 * part + 120]}), f"dataset/part.{part}.parquet")
    assert tiledist(*KNN, "dataset", "--memory", "200kB", "-o", "out.npz").status == 0
    with np.load("out.npz") as arrays:
        np.testing.assert_array_equal(arrays["indices"], td.knn(words, k=1, metric="levenshtein").indices)


def test_integer_ids_keep_their_type(tiledist):
    pq.write_table(pa.table({"id": [70, 80], "word": ["ab", "ac"]}), "a.parquet")
    assert tiledist(*KNN, "a.parquet", "--id", "id", "-o", "out.parquet").status == 0
    assert pq.read_table("out.parquet")["neighbor"].to_pylist() == [80, 70]
