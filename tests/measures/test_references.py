"""Published values, other libraries, and inputs on which other libraries are inaccurate."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial import distance
from sklearn.metrics.pairwise import nan_euclidean_distances

import tiledist as td
from tests.oracles import METRICS, sample_parameters, sample_rows

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
requires_reference_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="the published matrices are not in ../shared/data"
)

SCIPY_METRICS = [name for name in METRICS if hasattr(distance, name)]


@pytest.mark.parametrize(
    ("metric", "x", "y", "params", "expected"),
    [
        ("euclidean", [1.7e9, 0], [1.7e9 + 3, 4], {}, 5),
        ("euclidean", np.uint8([10, 200]), np.uint8([250, 100]), {}, 260),
        ("cityblock", np.uint8([10, 200]), np.uint8([250, 100]), {}, 340),
        ("chebyshev", np.uint8([10, 200]), np.uint8([250, 100]), {}, 240),
        ("minkowski", [0, 0], [3000, 4000], {"p": 100}, 4000.0000000000127),
        ("minkowski", [0, 0], [3e-5, 4e-5], {"p": 100}, 4.000000000000013e-5),
        ("euclidean", [0, 0], [3e200, 4e200], {}, 5e200),
        ("euclidean", np.float32([0, 0]), np.float32([3e19, 4e19]), {}, np.float32(5e19)),
        ("cosine", np.float32([3e-8, 4e-8]), np.float32([6e-8, 8e-8]), {}, 0),
        ("jensenshannon", [1, 4, 1], [0.1, 0.4, 0.1], {}, 0),
        ("kl_divergence", [0.5, 0.5, 0], [1, 0, 0], {}, np.inf),
        ("kl_divergence", [1, 0, 0], [0.5, 0.5, 0], {}, np.log(2)),
        ("cross_entropy", [0.5, 0.5, 0], [1, 0, 0], {}, np.inf),
        ("braycurtis", [0, 0], [0, 0], {}, 0),
        ("canberra", [0, 0], [0, 0], {}, 0),
        ("weighted_jaccard", [0, 0], [0, 0], {}, 0),
        ("braycurtis", [1, -2], [-1, 2], {}, np.inf),
        ("hamming", [0.0, 1], [-0.0, 2], {}, 0.5),
        ("mahalanobis", [0.5, 0.5], [0, 1], {"cov": [[0.3, 0.2], [0.2, 0.3]]}, 5**0.5),
        ("mahalanobis", [0.5, 0.5], [1.5, 1.5], {"cov": [[0.3, 0.2], [0.2, 0.3]]}, 2),
        ("spearman", [0.5, 0.6, 1, 0.8, 0.4], [0.3, 0.35, 0.6, 0.8, 0.5], {}, 0.4),
    ],
)
def test_cdist_and_searches_give_known_distances(metric, x, y, params, expected):
    result = td.cdist([x], [y], metric, **params)
    assert_allclose(result, [[expected]], rtol=8 * np.finfo(result.dtype).eps)
    assert td.knn([y], [x], k=1, metric=metric, **params).distances == result
    assert td.radius([y], [x], r=result[0, 0], metric=metric, **params).indices.tolist() == [0]


@pytest.mark.parametrize(
    ("metric", "params", "expected"),
    [
        ("euclidean", {}, [0.0127279, 0.0120416, 0.0142127]),
        ("cityblock", {}, [0.018, 0.017, 0.020]),
        ("chebyshev", {}, [0.009, 0.009, 0.011]),
        ("minkowski", {"p": 3}, [0.0113393, 0.0107463, 0.0127240]),
        ("canberra", {}, [1.6363636, 1.4848485, 1.8181818]),
        ("braycurtis", {}, [0.8181818, 0.7391304, 1]),
    ],
)
def test_points_near_zero_give_known_distances(metric, params, expected):
    result = td.cdist([[0.01, 0.01]], [[0.001, 0.001], [0.002, 0.001], [-0.001, 0.001]], metric, **params)
    assert_allclose(result, [expected], atol=5e-8)


def test_correlation_matches_the_reference_value():
    result = td.pdist([[0.5, 0.6, 1, 0.8, 0.4], [0.3, 0.35, 0.6, 0.8, 0.5]], "correlation")
    assert_allclose(1 - result, 0.6035098, atol=5e-8)


@requires_reference_data
@pytest.mark.parametrize(
    "name",
    [
        "chebyshev",
        "cityblock",
        "correlation",
        "cosine",
        "euclidean",
        "hamming",
        "jensenshannon",
        "minkowski-3.2",
        "seuclidean",
    ],
)
def test_pdist_matches_scipy_reference_matrices(name):
    rows = np.loadtxt(DATA_DIRECTORY / "scipy" / f"pdist-{'boolean' if name == 'hamming' else 'double'}-inp.txt")
    metric, _, p = name.partition("-")
    result = td.pdist(rows, metric, **({"p": float(p)} if p else {}))
    assert_allclose(result, np.loadtxt(DATA_DIRECTORY / "scipy" / f"pdist-{name}-ml.txt"), rtol=2e-7, atol=1e-12)


@requires_reference_data
@pytest.mark.parametrize(
    ("table", "matrix", "metric"), [("varespec", "veg", "braycurtis"), ("varechem", "env", "seuclidean")]
)
def test_pdist_matches_vegan_reference_matrices(table, matrix, metric):
    import pandas as pd

    rows = pd.read_csv(DATA_DIRECTORY / "skbio" / f"{table}.csv", index_col=0)
    expected = np.loadtxt(DATA_DIRECTORY / "skbio" / f"mantel_{matrix}_dm_vegan.txt")
    assert_allclose(td.pdist(rows, metric, square=True), expected, rtol=1e-12)


@pytest.mark.parametrize("metric", SCIPY_METRICS)
def test_pdist_matches_scipy(metric):
    rows = sample_rows(metric, 30, 12)
    rows = rows != 0 if METRICS[metric].kinds[0] == "bits" else rows
    for params in sample_parameters(metric, 12):
        if not params.keys() & {"cov", "normalize", "base"}:
            assert_allclose(td.pdist(rows, metric, **params), distance.pdist(rows, metric, **params), rtol=1e-11)


@pytest.mark.parametrize("metric", SCIPY_METRICS)
def test_scipy_aliases_name_the_same_measure(metric):
    assert set(distance._METRICS[metric].aka) <= {metric, *METRICS[metric].aliases}


@pytest.mark.parametrize("metric", METRICS)
def test_aliases_are_case_insensitive(metric):
    rows = sample_rows(metric, 8, 3)
    for alias in (metric, *METRICS[metric].aliases):
        assert np.array_equal(td.pdist(rows, alias.upper()), td.pdist(rows, metric))


def test_nan_euclidean_matches_scikit_learn():
    rows = sample_rows("nan_euclidean", 20, 8)
    rows[0, :4] = rows[1, 4:] = np.nan
    result = td.pdist(rows, "nan_euclidean", square=True)
    assert np.isnan(result[0, 1])
    assert_allclose(result, nan_euclidean_distances(rows), atol=1e-12)


def test_spearman_and_kl_divergence_match_scipy_stats():
    rows = np.random.default_rng(0).integers(1, 6, (6, 20))
    assert_allclose(td.pdist(rows, "spearman", square=True), 1 - stats.spearmanr(rows, axis=1).statistic, atol=1e-14)
    expected = stats.entropy(*np.broadcast_arrays(rows[:, None], rows), base=2, axis=2)
    assert_allclose(td.cdist(rows, rows, "kl_divergence", base=2), expected, atol=1e-14)
