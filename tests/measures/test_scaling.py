"""`scale=` is the measure between scaled rows, fitted once."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import tiledist as td
from tests.oracles import assert_knn_matches, get_reference_file

X = np.random.default_rng(0).normal(size=(12, 4)) * [1, 100, 0.01, 5] + [0, 50, -3, 7]
SCALED = {"standard": (X - X.mean(0)) / X.std(0, ddof=1), "range": (X - X.min(0)) / np.ptp(X, axis=0)}


@pytest.mark.parametrize("scale", SCALED)
@pytest.mark.parametrize(
    ("metric", "params"),
    [
        *((name, {}) for name in ("sqeuclidean", "cityblock", "chebyshev", "canberra", "cosine", "mahalanobis")),
        ("euclidean", {"w": [1, 2, 0, 3]}),
        ("minkowski", {"p": 3, "w": [1, 2, 0, 3]}),
        ("minkowski", {"p": 0.7}),
    ],
)
def test_scale_equals_the_measure_on_scaled_rows(metric, params, scale):
    assert_allclose(td.pdist(X, metric, scale=scale, **params), pdist(SCALED[scale], metric, **params), rtol=1e-11)


def test_ranks_are_computed_after_scaling():
    assert_array_equal(td.pdist(X, "spearman", scale="standard"), td.pdist(SCALED["standard"], "spearman"))


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
def test_scaling_preserves_the_difference_of_close_rows(metric):
    assert td.pdist([[0.7], [0.7 + 2.0**-52], [-2.3]], metric, scale="range")[0] == pytest.approx(
        2.0**-52 / 3, 1e-14, 0
    )


@pytest.mark.parametrize("size", [5e-324, 1e-200, 1e200, 1.7e308])
@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "canberra"])
def test_scaling_is_invariant_to_units_and_constant_columns(metric, size):
    rows = np.array([[-1, 3], [0, 3], [1, 3]])
    for scale, column in (("range", [[0], [0.5], [1]]), ("standard", [[-1], [0], [1]])):
        assert_allclose(td.pdist(rows * [size, 1], metric, scale=scale), pdist(column, metric), rtol=1e-14)


def test_scale_is_fitted_on_the_non_missing_values():
    rows = np.where(np.arange(12)[:, None] % 4 == np.arange(4), np.nan, X)
    scaled = (rows - np.nanmean(rows, 0)) / np.nanstd(rows, 0, ddof=1)
    assert_allclose(td.pdist(rows, "nan_euclidean", scale="standard"), td.pdist(scaled, "nan_euclidean"), rtol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_an_index_returns_its_scale_and_knn_is_bitwise_invariant_to_block_size(metric):
    base = np.random.default_rng(1).normal(size=(5000, 4)) * [1, 100, 0.01, 5]
    index = pickle.loads(pickle.dumps(td.Index(base, metric, scale="standard")))
    assert_allclose(index.params["scale"], [base.mean(0), base.std(0, ddof=1)], rtol=1e-12)
    matrix = td.cdist(X, base, **index.params)
    assert_knn_matches(index.knn(X, k=3), matrix, 3)
    assert_knn_matches(
        td.knn(base, X[:2], k=3, metric=metric, scale="standard", memory="200kB", threads=1), matrix[:2], 3
    )


@pytest.mark.parametrize("metric", ["euclidean", "kendall"])
def test_scaling_is_bitwise_invariant_to_dask_chunks(metric):
    import dask.array

    lazy = td.pdist(dask.array.from_array(X, chunks=(5, 4)), metric, scale="standard")
    assert_array_equal(lazy.compute(), td.pdist(X, metric, scale="standard"))


def test_cmeans_accepts_scale():
    scaled, standardized = td.cmeans(X, 2, scale="standard"), td.cmeans(X, 2, metric="seuclidean")
    assert_allclose(scaled.centers, standardized.centers, rtol=1e-6)


def test_standard_scale_matches_the_vegan_reference_matrix():
    soil = np.genfromtxt(get_reference_file("skbio/varechem.csv"), delimiter=",", skip_header=1)[:, 1:]
    expected = np.loadtxt(get_reference_file("skbio/mantel_env_dm_vegan.txt"))
    assert_allclose(squareform(td.pdist(soil, scale="standard")), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: td.pdist(X, scale="zscore"), "'standard', 'range'"),
        (lambda: td.pdist(X, scale=True), "4 offsets and 4 spreads"),
        (lambda: td.pdist(X, "jaccard", scale="range"), "does not apply to jaccard"),
        (lambda: td.pdist(X, "seuclidean", V=[1, 1, 1, 1], scale="range"), "V already sets the scale"),
        (lambda: td.pdist(abs(X), "hellinger", scale="standard"), "row 0 of X is negative once scaled"),
        (lambda: td.pdist(sparse.csr_array(X), scale="range"), "with scale takes no sparse rows"),
        (lambda: td.cmeans(X, 2, metric="cosine", scale="range"), "no scale under cosine"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
