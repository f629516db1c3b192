from pathlib import Path

import numpy as np
import pytest

IRIS = Path(__file__).parents[2] / "examples" / "iris.csv"


def test_compare_prints_report_and_writes_table_and_plot(tiledist):
    result = tiledist("compare", IRIS, "--labels", "species", "-o", "table.csv", "--plot", "figure.svg")
    assert result.status == 0 and "Recommended: euclidean\n" in result.out and "ids" not in result.err
    lines = Path("table.csv").read_text().splitlines()
    assert lines[0] == "measure,movement,survival,agreement,contrast,accuracy"
    assert float(lines[1].split(",")[-1]) == 145 / 150
    assert "Recommended: euclidean" in Path("figure.svg").read_text()


def test_numeric_labels_and_ids_are_not_features(tiledist):
    Path("a.csv").write_text("n,x,cost,class\n" + "".join(f"{i},{i % 2},{i * i * 90},{i % 2}\n" for i in range(12)))
    result = tiledist("compare", "a.csv", "--id", "n", "--labels", "class", "--metrics", "l2,l2 scale=range", "-k", 1)
    assert "2 features (x, cost)" in result.err
    assert "Recommended: euclidean scale=range\n- Column cost has" in result.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--labels", "kind"], "for --labels"),
        (["--metrics", "cosin"], "did you mean 'cosine'"),
        (["--plot", "a.gif"], "suffix"),
        (["-o", IRIS], "also an input"),
    ],
)
def test_compare_rejects_invalid_options(tiledist, options, message):
    result = tiledist("compare", IRIS, *options)
    assert result.status == 1 and message in result.err


@pytest.mark.parametrize("tenths", range(1, 11))
def test_min_similarity_is_inclusive(tiledist, tenths):
    np.save("sets.npy", np.tri(10, dtype=bool))
    np.save("all.npy", np.ones((1, 10), bool))
    np.save("two.npy", np.tri(10, dtype=bool)[[tenths - 1, 9]])
    threshold = "--metric", "jaccard", "--min-similarity", tenths / 10
    for command in (["radius"], ["knn", "-k", 10]):
        header, *lines = tiledist(*command, "sets.npy", "-q", "all.npy", *threshold).table
        assert header[3:] == ["distance", "similarity"]
        assert [float(line[4]) for line in lines] == [i / 10 for i in range(10, tenths - 1, -1)]
    assert tiledist("dedupe", "two.npy", *threshold).table[2][1] == "0"


def test_similarity_conversions_and_scale(tiledist):
    Path("a.csv").write_text("x,y\n0,0\n2,0\n8,500\n")
    threshold = "--min-similarity", 0.8, "--similarity", "inverse"
    assert tiledist("radius", "a.csv", "--scale", "range", *threshold).table[1][3:] == ["0.25", "0.8"]
    assert float(tiledist("knn", "a.csv", "-k", 1, "--similarity", "exponential").table[1][4]) == np.exp(-2)
    assert "only 1" in tiledist("radius", "a.csv", "--metric", "cosine", "--min-similarity", 80).err
    assert tiledist("radius", "a.csv").status == tiledist("radius", "a.csv", "-r", 1, "--min-similarity", 1).status == 2
