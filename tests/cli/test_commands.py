import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance
from sklearn.datasets import load_iris

import tiledist as td
from tiledist.cli.options import get_parameter_flag

ROOT = Path(__file__).parents[2]
IRIS = ROOT / "examples" / "iris.csv"
POINTS = np.array([[1.0, 1], [4, 5], [7, 9], [1, 2]])


@pytest.fixture(autouse=True)
def write_input_files(tmp_path):
    (tmp_path / "points.csv").write_text("name,x,y\n001,1,1\nNA,4,5\nc,7,9\nd,1,2\n")
    (tmp_path / "queries.csv").write_text("Y;name;X\n5,5;q;4\n")


def test_knn_on_iris(tiledist):
    result = tiledist("knn", IRIS, "-k", 3)
    header, *lines = result.table
    assert header == ["query", "neighbor", "rank", "distance"]
    query, neighbor, rank, distances = np.array(lines, dtype=float).T
    expected = distance.squareform(distance.pdist(load_iris().data))
    np.fill_diagonal(expected, np.inf)
    assert_array_equal(query, np.repeat(np.arange(150), 3))
    assert_array_equal(rank, np.tile([1, 2, 3], 150))
    assert_allclose(distances, np.sort(expected)[:, :3].ravel(), rtol=1e-12)
    assert_allclose(distances, expected[query.astype(int), neighbor.astype(int)], rtol=1e-12)
    assert "left out as text: species" in result.err


def test_searches_with_ids_and_queries(tiledist):
    assert tiledist("knn", "points.csv", "-q", "queries.csv", "--id", "name", "-k", 1).table[1:] == [
        ["q", "NA", "1", "0.5"]
    ]
    neighbors = tiledist("radius", "points.csv", "--id", "name", "-r", 5).table[1:]
    assert [line[:3] for line in neighbors if line[0] == "NA"] == [
        ["NA", "d", "1"],
        ["NA", "001", "2"],
        ["NA", "c", "3"],
    ]
    assert len(tiledist("radius", "points.csv", "--id", "name", "-r", 5, "-k", 1).table) == 5
    empty_result = tiledist("radius", "points.csv", "-r", 0.5)
    assert len(empty_result.table) == 1
    assert "no row lies within 0.5" in empty_result.err


def test_pairwise_tables(tiledist):
    square = tiledist("pairwise", "points.csv", "--id", "name")
    assert square.table[0] == ["", "001", "NA", "c", "d"]
    assert_allclose(square.matrix, distance.cdist(POINTS, POINTS))
    rectangular = tiledist("pairwise", "queries.csv", "points.csv", "--id", "name")
    assert rectangular.table[1][0] == "q"
    assert_allclose(rectangular.matrix, distance.cdist([[4, 5.5]], POINTS))
    pairs = tiledist("pairwise", "points.csv", "--id", "name", "--condensed").table
    assert pairs[:4] == [["query", "neighbor", "distance"], ["001", "NA", "5"], ["001", "c", "10"], ["001", "d", "1"]]


def test_binary_files_keep_float32(tiledist):
    np.save("points.npy", POINTS.astype(np.float32))
    assert tiledist("pairwise", "points.npy", "--condensed", "-o", "out.npy")[:2] == (0, "")
    assert np.load("out.npy").dtype == np.float32
    assert_allclose(np.load("out.npy"), distance.pdist(POINTS), rtol=1e-6)
    tiledist("knn", "points.npy", "-k", 1, "-o", "out.parquet")
    frame = pd.read_parquet("out.parquet")
    assert (list(frame.neighbor), frame.distance.dtype) == ([3, 3, 1, 0], np.float32)
    tiledist("radius", "points.npy", "-r", 1, "--dtype", "float64", "--threads", 1, "--memory", "1GB", "-o", "out.npz")
    with np.load("out.npz") as saved:
        assert (list(saved["offsets"]), list(saved["indices"])) == ([0, 1, 1, 1, 2], [3, 0])
        assert_array_equal(saved["distances"], np.ones(2), strict=True)


@pytest.mark.parametrize(
    ("options", "content", "expected"),
    [
        ("--metric minkowski --p 3", "", {"metric": "minkowski", "p": 3}),
        ("--weights 2,0.5", "", {"w": [2, 0.5]}),
        ("--weights parameter.csv", "2\n0.5\n", {"w": [2, 0.5]}),
        ("--weights parameter.csv", "Y,x\n0.5,2\n", {"w": [2, 0.5]}),
        ("--weights parameter.csv", "feature,weight\ny,0.5\nx,2\n", {"w": [2, 0.5]}),
        ("--weights parameter.csv", ",0\ny,0.5\nx,2.0\n", {"w": [2, 0.5]}),
        ("--metric seuclidean --V 4,9", "", {"metric": "seuclidean", "V": [4, 9]}),
        ("--metric mahalanobis --VI 2,1,1,3", "", {"metric": "mahalanobis", "VI": [[2, 1], [1, 3]]}),
        (
            "--metric mahalanobis --VI parameter.csv",
            ",y,x\ny,3,1\nx,1,2\n",
            {"metric": "mahal", "VI": [[2, 1], [1, 3]]},
        ),
        (
            "--metric mahalanobis --cov parameter.csv",
            "y,x\n2,0\n0,4\n",
            {"metric": "mahal", "VI": [[0.25, 0], [0, 0.5]]},
        ),
    ],
)
def test_measure_parameters_from_lists_and_files(tiledist, options, content, expected):
    Path("parameter.csv").write_text(content)
    distances = tiledist("pairwise", "points.csv", *options.split()).matrix
    assert_allclose(distances, distance.cdist(POINTS, POINTS, **expected), atol=1e-12)


def test_base_and_normalize(tiledist):
    distances_in_bits = tiledist("pairwise", "points.csv", "--metric", "jensenshannon", "--base", 2).matrix
    assert_allclose(distances_in_bits[0, 3], distance.jensenshannon(POINTS[0], POINTS[3], base=2))
    assert list(tiledist("pairwise", "points.csv", "--metric", "hamming", "--no-normalize").matrix[0]) == [0, 2, 2, 1]


def test_undefined_row_warns_once_and_has_no_neighbors(tiledist):
    Path("missing.csv").write_text("x,y\n0,0\n1,\n3,4\n")
    result = tiledist("knn", "missing.csv", "-k", 2, "--quiet")
    assert result.table[1:] == [["0", "2", "1", "5"], ["2", "0", "1", "5"]]
    [line] = result.err.splitlines()
    assert line.startswith("warning: ")
    assert "row 1 of missing.csv" in line


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("knn points.csv", "-k"),
        ("knn points.csv -k 0", "-k"),
        ("knn points.csv -k 4", "rows of points.csv"),
        ("knn points.csv -k 1 --colums x", "--columns"),
        ("nearest points.csv", "nearest"),
        ("knn absent.csv -k 1", "absent.csv"),
        ("knn absent.csv -k 1 --metric cosin", "did you mean 'cosine'"),
        ("knn absent.csv -k 1 --p 3", "--p does not apply to euclidean; it is for --metric minkowski"),
        ("knn absent.csv -k 1 -o out.npy", ".npz"),
        ("knn points.csv -k 1 -q queries.csv -o queries.csv", "also an input"),
        ("knn points.csv -k 1 --weights queries.csv -o queries.csv", "also an input"),
        ("knn points.csv -k 1 --weights 1,2,3", "need 2"),
        ("knn points.csv -k 1 --weights heavy", "neither"),
        ("knn points.csv -k 1 --delimiter ::", "--delimiter"),
        ("knn points.csv -k 1 --encoding klingon", "--encoding"),
        ("knn points.csv -k 1 --device tpu", "device"),
        ("knn points.csv -k 1 --dtype real", "real"),
        ("knn points.csv -k 1 --memory lots", "2GB"),
        ("knn - -k 1 -q -", "standard input"),
        ("radius points.csv -r -1", "-1"),
        ("pairwise points.csv queries.csv --condensed", "--condensed"),
    ],
)
def test_an_error_is_one_line(tiledist, command, message):
    result = tiledist(*command.split(), "--quiet")
    [line] = result.err.splitlines()
    assert result.status != 0
    assert result.out == ""
    assert line.startswith("error: ")
    assert message in line
    assert "unexpected" not in line


def test_failed_command_preserves_existing_output(tiledist):
    Path("out.csv").write_text("previous")
    assert tiledist("knn", "points.csv", "-k", 9, "-o", "out.csv").status == 1
    assert Path("out.csv").read_text() == "previous"
    assert sorted(path.name for path in Path().iterdir()) == ["out.csv", "points.csv", "queries.csv"]


def test_matrix_larger_than_memory_is_written_to_disk(tiledist, monkeypatch):
    pdist = td.pdist

    def pdist_requiring_out(*rows, out, **options):
        if out is None:
            raise MemoryError("a result takes 1 TB; pass out=")
        return pdist(*rows, out=out, **options)

    monkeypatch.setattr(td, "pdist", pdist_requiring_out)
    assert "1 TB; write a .npy file" in tiledist("pairwise", "points.csv").err
    for options, expected in ([], distance.cdist(POINTS, POINTS)), (["--condensed"], distance.pdist(POINTS)):
        assert tiledist("pairwise", "points.csv", "-o", "out.npy", *options).status == 0
        assert_allclose(np.load("out.npy"), expected, strict=True)


def test_matrix_larger_than_free_disk_space_is_an_error(tiledist):
    np.save("long.npy", np.zeros((10**7, 1), np.uint8))
    result = tiledist("pairwise", "long.npy", "-o", "out.npy")
    assert result.status == 1
    assert "800.0 TB" in result.err
    assert not Path("out.npy").exists()


def test_every_metric_is_listed_and_its_parameters_have_flags(tiledist):
    assert [line.split()[0] for line in tiledist("metrics").out.splitlines()] == list(td.metrics())
    words = tiledist("knn", "--help").out.replace(",", " ").replace(".", " ").split()
    for metric in td.metrics().values():
        assert set(map(get_parameter_flag, metric.parameters)) <= set(words)


@pytest.mark.parametrize("command", ["pairwise", "knn", "radius", "metrics"])
def test_the_first_example_in_the_help_runs(tiledist, command):
    example = tiledist(command, "--help").out.partition("Examples:\n")[2].splitlines()[0]
    _, *arguments = [ROOT / word if word.startswith("examples/") else word for word in shlex.split(example)]
    assert arguments[0] == command
    assert tiledist(*arguments).status == 0
