"""Blocks, carried columns, unmatched rows, kept rows and heat maps."""

import io
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import distance

from tiledist.cli.plots import heat_map

SHOPS = "name,zip,x\na,01,0\nb,01,1.0\nc,02,1.5\nd,,1.5\ne,,1.5\n"


def test_filter_options_match_the_library(tiledist):
    Path("a.csv").write_text("team,ok,x,y\na,true,1,0\na,true,1,0.1\nb,false,1,0.2\nb,true,1,0.3\n,true,0,1\n")
    Path("q.csv").write_text("club,x,y\nA,1,0\n")

    def find_neighbors(*options):
        return [line[1] for line in tiledist("knn", "a.csv", "-k", 1, "--metric", "cosine", *options).table[1:]]

    assert find_neighbors("--different", "team", "--allow", "ok") == ["3", "3", "1", "1", "3"]
    assert find_neighbors("--exclude", "ok", "--include-self") == list("01234")
    assert find_neighbors("--exclude", "ok", "--max-similarity", 0.97) == ["3", "4", "4", "0", "3"]
    assert find_neighbors("-q", "q.csv", "--different", "team", "--query-different", "club", "--allow", "ok") == ["3"]
    assert "true or false" in tiledist("knn", "a.csv", "-k", 1, "--allow", "team", "--columns", "x,y").error


def test_blocked_search_runs_in_shards(tiledist):
    random = np.random.default_rng(0)
    columns = {"zip": random.integers(9, size=300), "x": random.random(300), "y": random.random(300)}
    pq.write_table(pa.table(columns), "a.parquet")
    command = "knn", "a.parquet", "-k", 2, "--block", "zip"
    for shard in "1/2", "2/2":
        assert tiledist(*command, "--shard", shard, "-o", "out.csv").status == 0
    assert tiledist("merge", "out.csv").status == 0
    assert Path("out.csv").read_text() == tiledist(*command).out


def test_blocks_share_one_fit_and_report_invalid_rows_by_file_index(tiledist):
    Path("a.csv").write_text("zip,year,x\n1,7,0\n2,7,50\n1,7,1\n2,7,\n1,8,3\n")
    result = tiledist("knn", "a.csv", "-k", 1, "--block", "zip,year", "--metric", "seuclidean")
    assert [row[:2] for row in result.table[1:]] == [["0", "2"], ["2", "0"]]
    assert float(result.table[1][3]) == pytest.approx(1 / np.std([0, 50, 1, 3], ddof=1))
    assert result.err.count("warning") == result.err.count("row 3 of a.csv") == 1


def test_keys_and_carried_columns_are_read_from_stdin(tiledist, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SHOPS.encode())))
    result = tiledist("radius", "-", "-r", 9, "--id", "name", "--block", "zip", "--carry", "x", "--keep-unmatched")
    assert result.out.split()[1:] == ["a,b,1,1,0,1.0", "b,a,1,1,1.0,0", "c,,,,1.5,", "d,,,,1.5,", "e,,,,1.5,"]


def test_parquet_keeps_types_and_nulls(tiledist):
    pq.write_table(pa.table({"zip": [10, 20], "x": [0.0, 5.0], "tags": [["p"], ["q"]]}), "a.parquet")
    Path("b.csv").write_text("plz,x\n30,5\n20,4\n")
    arguments = "--block", "zip", "--query-block", "plz", "--carry", "tags", "--keep-unmatched", "-o", "out.parquet"
    assert tiledist("knn", "a.parquet", "-q", "b.csv", "-k", 2, *arguments).status == 0
    columns = [[0, 1], [None, 1], [None, 1], [None, 1.0], [None, ["q"]]]
    assert list(pq.read_table("out.parquet").to_pydict().values()) == columns


def test_kept_rows_are_copied_verbatim(tiledist):
    Path("a.csv").write_text(SHOPS)
    assert tiledist("dedupe", "a.csv", "-r", 0, "--columns", "x", "--kept", "kept.csv").status == 0
    assert Path("kept.csv").read_text().split() == SHOPS.split()[:4]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("knn a.csv -k 1 --block zp", "a.csv: no column 'zp' for --block; did you mean 'zip'"),
        ("knn a.csv -k 1 --columns x --carry name,town", "no file has a column 'town'"),
        ("knn a.npy -k 1 --block 1", "a.npy: is not a table"),
        ("knn a.csv -k 1 --carry name -o out.npz", "cannot be written with that suffix"),
        ("knn a.csv -k 1 --query-id name", "need --queries"),
        ("knn a.csv -q a.csv -k 1 --columns x --query-id nam", "no id column 'nam'"),
        ("radius a.npy -r 1 -o out.ivecs", "cannot be written with that suffix"),
        ("dedupe a.csv -r 0 --kept a.csv", "also an input"),
        ("dedupe a.csv -r 0 --kept out.csv -o ./out.csv", "the same destination"),
        ("pairwise a.csv --plot a.bmp", "suffix must be"),
    ],
)
def test_invalid_options_are_errors(tiledist, command, message):
    Path("a.csv").write_text(SHOPS)
    np.save("a.npy", np.eye(3))
    result = tiledist(*command.split())
    assert result.status == 1 and message in result.err


def test_large_heat_map_is_downsampled_by_mean(monkeypatch):
    monkeypatch.setattr(heat_map, "_MAX_PIXELS_PER_AXIS", 3)
    condensed = np.random.default_rng(0).random(36)
    square = distance.squareform(condensed) + np.diag([np.nan] * 9)
    for distances in condensed, square:
        assert_allclose(
            heat_map._downsample_matrix(distances, 9, 9), np.nanmean(square.reshape(3, 3, 3, 3), axis=(1, 3))
        )


@pytest.mark.parametrize("output", ["out.npy", "out.zarr"])
def test_matrix_on_disk_is_plotted_with_labels(tiledist, output):
    Path("a.csv").write_text("name,x\n$a^$,0\nb,1234\n")
    assert tiledist("pairwise", "a.csv", "--id", "name", "-o", output, "--plot", "a.svg").status == 0
    assert Path("a.svg").read_text().count("$a^$") == Path("a.svg").read_text().count("1,234") == 2
