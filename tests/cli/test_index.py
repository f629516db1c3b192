"""The `index` commands, saved indexes as inputs, and `dedupe --against`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tiledist as td

TABLE = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (60, 2)) * 1.0, columns=["lon", "lat"])
TABLE["word"] = [f"w{int(lon)}{int(lat)}x" for lon, lat in TABLE.values]
TABLE["id"] = [f"r{row}" for row in range(60)]
MEASURES = {
    "cosine": (["--metric", "cosine", "--columns", "lon,lat"], ["--min-similarity", 0.999]),
    "minkowski": (["--metric", "minkowski", "--p", 3, "--columns", "lat,lon"], ["-r", 1]),
    "haversine": (["--metric", "haversine", "--unit", "km", "--columns", "lat,lon"], ["-r", 120]),
    "levenshtein": (["--metric", "levenshtein", "--columns", "word"], ["--min-similarity", 0.75]),
    "gower": (["--metric", "gower", "--ranges", "lon=0..9,lat=0..9"], ["-r", 0]),
}


@pytest.fixture(autouse=True)
def write_tables(tiledist):
    for name, rows in ("a", TABLE[:10]), ("ab", TABLE[:30]):
        rows.to_csv(f"{name}.csv", index=False)
    for name, rows in ("b", TABLE[10:30]), ("c", TABLE[30:]):
        rows.iloc[:, ::-1].to_csv(f"{name}.csv", index=False)


@pytest.mark.parametrize("case", MEASURES)
def test_an_extended_index_gives_the_results_of_its_files(tiledist, case):
    measure, threshold = MEASURES[case]
    assert tiledist("index", "build", "a.csv", "--id", "id", *measure, "-o", "ab.index").status == 0
    assert "30 rows, of which 20 are new" in tiledist("index", "add", "ab.index", "b.csv").err
    assert {"rows: 30", f"metric: {case}", "ids: id"} <= set(tiledist("index", "info", "ab.index").out.splitlines())
    for before, after in (
        (["knn"], ["-k", 3]),
        (["knn"], ["-k", 3, "-q", "c.csv"]),
        (["radius"], ["-q", "c.csv", *threshold]),
        (["dedupe", "c.csv", "--against"], threshold),
    ):
        expected = tiledist(*before, "ab.csv", *after, "--id", "id", *measure).table
        assert len(expected) > 9 and tiledist(*before, "ab.index", *after, "--id", "id").table == expected


def test_an_index_from_python_matches_columns_by_name(tiledist):
    index = td.Index(TABLE[["lon", "lat"]][:30], td.custom(lambda x, y: abs(x - y)), ids=TABLE["id"][:30])
    index.remove(range(5))
    index.save("python.index")
    expected = index.knn(TABLE[["lon", "lat"]][30:], k=1).to_pandas(ids=index.ids)["neighbor"].tolist()
    assert [line[1] for line in tiledist("knn", "python.index", "-q", "c.csv", "-k", 1).table[1:]] == expected


def test_concurrent_adds_lose_no_rows(tiledist):
    tiledist("index", "build", "a.csv", "--columns", "lon,lat", "-o", "a.index")
    processes = [subprocess.Popen([sys.executable, "-m", "tiledist", "index", "add", "a.index", "b.csv"]) for _ in "12"]
    assert [process.wait(200) for process in processes] == [0, 0] and len(td.Index.load("a.index")) == 50


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("knn a.index -k 1 --metric cosine", "is an index for euclidean; remove --metric cosine"),
        ("knn a.index -k 1 --scale range", "remove --scale"),
        ("knn a.index -k 1 --block word", "no columns for --block"),
        ("knn a.index -k 1 -o a.index/out.csv", "one within the other"),
        ("pairwise a.index", "is a saved index"),
        ("index add a.index other.csv", "no column 'lat'"),
        ("index add . a.csv", "is not a saved index"),
        ("index build a.csv -o b.csv", "is not a saved index"),
        ("dedupe c.csv --against a.csv -r 0 --id id", "column 'word' is not compared"),
    ],
)
def test_invalid_commands_change_nothing(tiledist, command, message):
    tiledist("index", "build", "a.csv", "--id", "id", "--columns", "lon,lat", "-o", "a.index")
    Path("other.csv").write_text("id,lon,height\nz,1,2\n")
    files = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    assert message in tiledist(*command.split()).error
    assert files == {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}


def test_groups_name_the_rows_of_against(tiledist):
    Path("old.csv").write_text("id,zip,x\n7,1,0\n8,2,5\n")
    Path("new.csv").write_text("id,zip,x\na,1,0.5\nb,1,5\nc,1,5\nd,2,5\n")
    result = tiledist("dedupe", "new.csv", "--against", "old.csv", "--id", "id", "--block", "zip", "-r", 1)
    assert result.out.split() == [
        "id,group,size,keep,distance,against",
        *("a,7,2,false,0.5,true", "b,b,2,true,0,false", "c,b,2,false,0,false", "d,8,2,false,0,true"),
    ]


@pytest.mark.parametrize(("new", "old"), [("c.csv", "ab.csv"), ("c.csv", "a.csv")])
def test_dedupe_against_runs_in_shards(tiledist, new, old):
    command = "dedupe", new, "--against", old, "--columns", "lon,lat", "-r", 0
    for shard in "1/2", "2/2":
        assert tiledist(*command, "--shard", shard, "-o", "out.csv").status == 0
    assert tiledist("merge", "out.csv").status == 0
    assert Path("out.csv").read_text() == tiledist(*command).out
    assert "partitions" not in tiledist(*command, "--dry-run").out


def test_an_empty_column_needs_no_option_with_against(tiledist):
    Path("new.csv").write_text("x,y,\n1,2,\n3,4,\n")
    assert [line[5] for line in tiledist("dedupe", "new.csv", "--against", "new.csv", "-r", 0).table[1:]] == [
        "true"
    ] * 2
