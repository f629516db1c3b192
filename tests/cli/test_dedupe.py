from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

PEOPLE = "name,x,y\n007,0,0\nbob,9,9\nNA,0,1\ndee,0,2\neve,,1\n"


def test_chain_group_id_is_the_id_of_its_first_row(tiledist):
    Path("people.csv").write_text(PEOPLE)
    result = tiledist("dedupe", "people.csv", "--id", "name", "-r", 1, "--method", "chain")
    assert result.table[:5] == [
        ["id", "group", "size", "keep", "distance"],
        ["007", "007", "3", "true", "0"],
        ["bob", "bob", "1", "true", "0"],
        ["NA", "007", "3", "false", "1"],
        ["dee", "007", "3", "false", "2"],
    ]
    assert result.table[5][:4] == ["eve", "eve", "1", "true"]
    assert "row 4 of people.csv): each is a group of its own" in result.err
    assert result.err.splitlines()[-1].startswith("note: 2 of 5 rows are duplicates, in 1 group")


def test_binary_outputs_use_row_indices_as_ids(tiledist):
    np.save("rows.npy", [[1.0], [2], [1]])
    expected = {"id": [0, 1, 2], "group": [0, 1, 0], "size": [2, 1, 2], "keep": [True, True, False]}
    expected["distance"] = [0, 0, 0]
    for name in ("out.parquet", "out.npz"):
        assert tiledist("dedupe", "rows.npy", "-r", 0, "-o", name, "--quiet") == (0, "", "")
    assert pq.read_table("out.parquet").to_pydict() == expected
    with np.load("out.npz") as arrays:
        assert {name: array.tolist() for name, array in arrays.items()} == expected


def test_no_duplicates_note_and_negative_radius_error(tiledist):
    np.save("rows.npy", [[1.0], [2]])
    assert "no two of the 2 rows are within 0.5" in tiledist("dedupe", "rows.npy", "-r", 0.5).err
    result = tiledist("dedupe", "rows.npy", "-r", -1)
    assert result.status == 1 and "r is -1.0" in result.err and not result.out


def get_kept_rows(result):
    return [int(line[1]) for line in result.table[1:]]


def test_default_method_keeps_a_row_within_the_radius_of_each_dropped_row(tiledist):
    Path("a.csv").write_text("x\n0\n1\n2\n3\n")
    result = tiledist("dedupe", "a.csv", "-r", 1, "--kept", "kept.csv")
    assert get_kept_rows(result) == [0, 0, 2, 2]
    assert [line[4] for line in result.table[1:]] == ["0", "1", "0", "1"]
    assert Path("kept.csv").read_text() == "x\n0\n2\n"
    assert get_kept_rows(tiledist("dedupe", "a.csv", "-r", 1, "--method", "butina")) == [0, 2, 2, 2]


@pytest.mark.parametrize(
    "priorities",
    [
        ["1", "9.5", "2", "2"],
        ["2020-01-01", "2024-05-01", "2021-01-01", "2021-01-01"],
        [2**60, 2**60 + 2, 2**60 + 1, 2**60 + 1],
    ],
)
def test_priority_orders_the_rows_and_is_not_a_feature(tiledist, priorities):
    Path("a.csv").write_text("x,rank\n" + "".join(f"{x},{priority}\n" for x, priority in enumerate(priorities)))
    assert get_kept_rows(tiledist("dedupe", "a.csv", "-r", 1, "--priority", "rank")) == [1, 1, 1, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--priority", "rank"], "line 3, column 'rank': the value is missing"),
        (["--priority", "rnk"], "no column 'rnk' for --priority"),
        (["--priority", "rank", "--method", "chain"], "for --method leader"),
    ],
)
def test_invalid_priority_is_an_error(tiledist, options, message):
    Path("a.csv").write_text("x,rank\n1,5\n2,\n")
    assert message in tiledist("dedupe", "a.csv", "-r", 1, *options).error


@pytest.mark.parametrize(
    ("content", "options", "column"),
    [
        ("name,month,y\na,01,1\nb,02,1\n", ["--id", "name"], "month"),
        ("name,city,y\na,Oslo,1\nb,Rome,1\nc,Rome,2\n", ["--id", "name"], "city"),
        ("store_id,y\n4,1\n9,1\n", [], "store_id"),
        ("word,n\napple,1\napple,2\n", ["--metric", "levenshtein"], "n"),
        ("lat,lon,floor\n1,2,3\n1,2,4\n", ["--metric", "haversine"], "floor"),
    ],
)
def test_no_row_is_dropped_for_a_difference_in_a_column_that_was_not_compared(tiledist, content, options, column):
    Path("a.csv").write_text(content)
    command = "dedupe", "a.csv", "-r", 0, *options
    assert f"column {column!r}" in tiledist(*command, "--kept", "kept.csv").error
    assert not Path("kept.csv").exists()
    assert get_keep_flags(tiledist(*command, "--exclude", column))[:2] == ["true", "false"]
    carried = tiledist(*command, "--carry", column)
    assert carried.table[0][-1] == column and get_keep_flags(carried)[:2] == ["true", "false"]


def get_keep_flags(result):
    return [line[3] for line in result.table[1:]]


def test_a_text_column_that_agrees_within_each_group_needs_no_option(tiledist):
    result = tiledist("dedupe", Path(__file__).parents[2] / "examples" / "iris.csv", "-r", 0)
    assert [line[:2] for line in result.table[1:] if line[3] == "false"] == [["142", "101"]]


def test_one_column_of_vectors_needs_no_option(tiledist):
    Path("a.csv").write_text('doc,n,v\na,1,"[0,1]"\nb,2,"[0,1]"\n')
    assert get_kept_rows(tiledist("dedupe", "a.csv", "-r", 0)) == [0, 0]


def test_large_table_with_a_skipped_id_column_fails_before_the_search(tiledist):
    pq.write_table(pa.table({"id": np.arange(100_000), "x": np.zeros(100_000)}), "a.parquet")
    assert "differs in every row" in tiledist("dedupe", "a.parquet", "-r", 0, "--dry-run").error
