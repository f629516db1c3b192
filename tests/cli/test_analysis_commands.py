"""The commands ``similarity``, ``association`` and ``fuzzy`` against SciPy and the definitions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial import distance

import tiledist as td

IRIS_PATH = Path(__file__).parents[2] / "examples/iris.csv"
IRIS = pd.read_csv(IRIS_PATH).iloc[:, :4]


def test_similarity_writes_a_labeled_table(tiledist):
    matrix = tiledist("similarity", IRIS_PATH, "--metric", "cosine").matrix
    assert_allclose(matrix, 1 - distance.cdist(IRIS, IRIS, "cosine"), atol=1e-13)


@pytest.mark.parametrize(
    ("name", "load"),
    [("s.npy", np.load), ("s.zarr", zarr.load), ("s.npz", lambda path: np.load(path)["similarities"])],
)
def test_similarity_writes_arrays(tiledist, name, load):
    np.save("other.npy", other := IRIS.to_numpy()[:7] + 1)
    assert tiledist("similarity", IRIS_PATH, "other.npy", "--kind", "minmax", "-o", name).status == 0
    distances = distance.cdist(IRIS, other)
    assert_allclose(load(name), (distances.max() - distances) / np.ptp(distances), atol=1e-13)


def test_failed_conversion_leaves_the_earlier_output(tiledist):
    np.save("s.npy", [1])
    assert "signed" in tiledist("similarity", IRIS_PATH, "--kind", "signed", "-o", "s.npy").error
    assert np.load("s.npy").tolist() == [1]
    assert [path.name for path in Path().iterdir()] == ["s.npy"]


def test_similarity_converts_an_hdf5_output(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "s.h5", "w") as file:
        td.similarity([[0], [3]], out=file.create_dataset("s", (2, 2), "f8"))
        assert file["s"][:].tolist() == [[1, 0.25], [0.25, 1]]


@pytest.mark.parametrize(
    ("method", "oracle"), [("pearson", stats.pearsonr), ("spearman", stats.spearmanr), ("kendall", stats.kendalltau)]
)
def test_association_matches_scipy(tiledist, method, oracle):
    header, *lines = tiledist("association", IRIS_PATH, "--method", method).table
    assert header == ["column", "other", "coefficient", "statistic", "p_value"] and len(lines) == 6
    for column, other, coefficient, _, p_value in lines:
        assert_allclose([float(coefficient), float(p_value)], tuple(oracle(IRIS[column], IRIS[other])), 1e-8)


def test_association_has_multiple_correlation_and_concordance(tiledist):
    fields = dict(zip(*tiledist("association", IRIS_PATH, "--multiple", "Petal_Width").table, strict=True))
    assert fields["column"] == "petal_width"
    assert_allclose(float(fields["r_squared"]), 1 - 1 / np.linalg.inv(IRIS.corr())[3, 3])
    fields = dict(zip(*tiledist("association", IRIS_PATH, "--concordance").table, strict=True))
    assert_allclose(float(fields["statistic"]), stats.friedmanchisquare(*IRIS.to_numpy()).statistic)
    assert "'species'" in tiledist("association", IRIS_PATH, "--multiple", "species").error
    assert "only one" in tiledist("association", IRIS_PATH, "--concordance", "--method", "kendall").error


def test_fuzzy_describes_rows_or_columns(tiledist):
    Path("sets.csv").write_text("name,a,b\nx,1,0\ny,0.75,0.25\n")
    header, first, second = tiledist("fuzzy", "sets.csv", "--id", "name").table
    assert header == ["id", "cardinality", "entropy", "linear_fuzziness", "quadratic_fuzziness"]
    assert (first[0], second[0]) == ("x", "y")
    assert_allclose(
        np.array([first[1:], second[1:]], float), [[1, 0, 0, 0], [1, stats.entropy([3, 1], base=2), 0.5, 0.5]]
    )
    lines = tiledist("fuzzy", "sets.csv", "--id", "name", "--sets", "columns").table[1:]
    assert [line[:2] for line in lines] == [["a", "1.75"], ["b", "0.25"]]
    assert tiledist("fuzzy", "sets.csv", "--id", "name", "--crisp").out.split() == [",a,b", "x,1,0", "y,1,0"]
    assert "[0, 1]" in tiledist("fuzzy", IRIS_PATH).error
