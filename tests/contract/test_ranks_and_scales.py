"""Rank correlations and scaled columns, on every back end."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kendalltau, rankdata

import tiledist as td
from tests.oracles import assert_knn_matches, assert_radius_matches


@pytest.mark.parametrize("feature_count", [2, 63, 64, 200, 1536, 20_000])
def test_kendall_matches_scipy_with_and_without_ties(device, simulated, feature_count):
    feature_count = min(feature_count, 300) if simulated else feature_count  # The simulator is slow.
    rng = np.random.default_rng(feature_count)
    X = rng.normal(size=feature_count) + rng.normal(size=(3, feature_count))
    X[1:] = np.round(X[1:] * 2)
    X[:, :2] = [-9, 9]
    expected = [[1 - kendalltau(x, y).statistic for y in X] for x in X]
    actual = td.pdist(X, "kendall", square=True, device=device)
    assert_allclose(actual, expected, rtol=0, atol=1e-14)
    assert not actual.diagonal().any()
    assert_array_equal(td.paired(X, X[::-1], "kendall", device=device), actual[:, ::-1].diagonal())


def test_kendall_reductions_match_the_matrix(device, simulated):
    X = np.random.default_rng(0).integers(0, 4, (19 if simulated else 300, 5)).astype(float)
    X[3], X[7, 1] = 2, np.nan
    with pytest.warns(td.TiledistWarning, match="rows 3, 7"):
        matrix = td.cdist(X, X, "kendall", device=device)
        assert_knn_matches(td.knn(X, k=3, metric="kendall", device=device), matrix, 3, exclude_self=True)
        assert_radius_matches(td.radius(X, X[:5], r=0.5, metric="kendall", device=device), matrix[:5], 0.5)
        assert_array_equal(td.pdist(X, "kendall", device=device), matrix[np.triu_indices(len(X), 1)])
    assert np.isnan(matrix[[3, 7]]).all()


def test_ranks_distinguish_values_one_ulp_apart(device):
    ulp_offsets = np.random.default_rng(0).integers(-9, 9, (5, 40))
    X = np.vstack([1 + ulp_offsets * 2.0**-52, ulp_offsets * 5e-324 * np.resize([1, -1], 40)])
    assert_allclose(td.pdist(X, "spearman", device=device), td.pdist(rankdata(X, axis=1), "correlation"), atol=1e-14)


def test_scale_is_fitted_on_the_device(device):
    X = [[1, 100], [2, 500], [3, 300]]
    assert_allclose(td.pdist(X, scale="standard", device=device), np.sqrt([5, 5, 2]))
    assert_allclose(td.pdist(X[::-1], "negative_dot", scale="range", device=device), [-1, 0, 0])
