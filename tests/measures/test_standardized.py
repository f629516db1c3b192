"""Measures that are fitted to the data."""

import numpy as np
import pytest
from scipy.spatial import distance
from scipy.stats import random_correlation

import tiledist as td
from tests.oracles import assert_accurate, sample_parameters, sample_rows

requires_long_double = pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is float64 here")
FITTED_METRICS = ["seuclidean", "mahalanobis"]


def assert_matches_oracle(rows, metric="mahalanobis", **params):
    X, Y = rows[:3], rows[3:]
    assert_accurate(td.cdist(X, Y, metric, **params), metric, X, Y, **params)


@requires_long_double
@pytest.mark.parametrize("metric", FITTED_METRICS)
@pytest.mark.parametrize("scale", [1e-318, 1e-300, 1e-160, 1e160, 1e307, [1e-200, 1, 1e200]])
def test_fitting_is_invariant_to_scale(metric, scale):
    rows = np.round(sample_rows(metric, 12, 3) * 64) / 64
    exact_scale = 2.0 ** np.round(np.log2(scale))
    np.testing.assert_allclose(td.pdist(rows * exact_scale, metric), td.pdist(rows, metric), rtol=1e-12)


@pytest.mark.parametrize("metric", FITTED_METRICS)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e4), (np.float64, 1e12)])
def test_fitting_is_accurate_with_a_large_offset(metric, dtype, offset):
    assert_matches_oracle((sample_rows(metric, 12, 3) + offset).astype(dtype), metric)


@requires_long_double
@pytest.mark.parametrize("metric", FITTED_METRICS)
def test_fitting_is_accurate_if_the_first_rows_are_outliers(metric):
    rows = np.random.default_rng(0).normal(size=(300_000, 2))
    rows[:70] += [1e3, -5]
    rows[200_000] = np.nan
    with pytest.warns(td.TiledistWarning):
        params = td.Index(rows, metric).params
    centered = np.delete(rows, 200_000, axis=0).astype(np.longdouble)
    centered -= centered.mean(axis=0)
    exact = np.array([[np.sum(a * b) for b in centered.T] for a in centered.T]) / (len(centered) - 1)
    np.testing.assert_allclose(*((params["V"], exact.diagonal()) if "V" in params else (params["cov"], exact)), 1e-13)


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e-37), ("f4", 1e38), ("f8", 1e-305), ("f8", 1e305)])
def test_explicit_matrices_are_accurate_at_any_scale(dtype, scale):
    for params in sample_parameters("mahalanobis", 4)[1:]:
        assert_matches_oracle((sample_rows("mahalanobis", 6, 4) * scale).astype(dtype), **params)


@requires_long_double
@pytest.mark.parametrize("condition", [1e3, 1e6, 1e8])
def test_accuracy_with_nearly_dependent_columns(condition):
    rng = np.random.default_rng(0)
    eigenvalues = np.geomspace(1, 1 / condition, 6)
    correlation = random_correlation.rvs(eigenvalues / eigenvalues.mean(), random_state=rng)
    # Centered orthonormal columns make the sample's correlation matrix equal to the drawn one.
    noise = rng.normal(size=(30, 6))
    rows = np.linalg.qr(noise - noise.mean(axis=0))[0] @ np.linalg.cholesky(correlation).T * rng.uniform(1, 9, 6)
    assert np.linalg.cond(np.corrcoef(rows.T)) == pytest.approx(condition, rel=1e-3)
    for params in ({}, {"cov": np.cov(rows.T)}, {"VI": np.linalg.inv(np.cov(rows.T))}):
        assert_matches_oracle(rows, **params)
    index = td.Index(rows, "mahalanobis")
    np.testing.assert_array_equal(td.pdist(rows, **index.params), td.pdist(rows, "mahalanobis"))


@requires_long_double
def test_accuracy_with_both_nearly_and_exactly_dependent_columns():
    rng = np.random.default_rng(0)
    rows = rng.integers(-999, 999, (20, 1)) + rng.integers(-1, 2, (20, 3))
    with pytest.warns(td.TiledistWarning, match="rank 3 of 4"):
        assert_matches_oracle(np.column_stack([rows, rows[:, 0] - 2 * rows[:, 1]]))


def test_a_singular_covariance_uses_the_pseudo_inverse():
    rows = np.array([[0.1, 0.7], [0.2, 0.3], [0.5, 0.4], [0.9, 0.6], [0.3, 0.1]])
    rows = np.column_stack([rows, rows.sum(axis=1)])
    with pytest.warns(td.TiledistWarning, match=r"singular \(rank 2 of 3\)"):
        result = td.pdist(rows, "mahalanobis")[:4]
    np.testing.assert_allclose(result, [1.80157, 1.99176, 2.69889, 2.76574], atol=5e-6)


@pytest.mark.parametrize("cov", [[[4, 2, 6], [2, 10, 12], [6, 12, 18]], [[4, 0, 1], [0, 0, 0], [1, 0, 2]]])
def test_accuracy_for_rows_outside_the_span_of_a_singular_covariance(cov):
    rows = sample_rows("mahalanobis", 6, 3)
    with pytest.warns(td.TiledistWarning, match="singular"):
        assert_matches_oracle(rows, cov=cov)
    assert_matches_oracle(rows, VI=cov)


def test_fewer_rows_than_columns_give_a_singular_covariance():
    with pytest.warns(td.TiledistWarning, match="rank 5 of 9"):
        assert_matches_oracle(sample_rows("mahalanobis", 6, 9))


def test_a_constant_column_adds_nothing():
    rows = sample_rows("seuclidean", 7, 3)
    padded = np.column_stack([rows, np.full(7, 0.1)])
    np.testing.assert_allclose(td.pdist(padded, "seuclidean"), td.pdist(rows, "seuclidean"), rtol=1e-14)


@pytest.mark.parametrize("metric", FITTED_METRICS)
def test_calls_fit_on_all_inputs_and_an_index_on_its_own_rows(metric):
    X, Y = sample_rows(metric, 9, 3), 5 * sample_rows(metric, 9, 3, seed=1)
    np.testing.assert_allclose(td.pdist(X, metric), distance.pdist(X, metric), rtol=1e-12)
    np.testing.assert_allclose(td.cdist(X, Y, metric), distance.cdist(X, Y, metric), rtol=1e-12)
    np.testing.assert_allclose(td.paired(X, Y, metric), distance.cdist(X, Y, metric).diagonal(), rtol=1e-12)
    assert_accurate(td.cdist(Y, X, **td.Index(X, metric).params), metric, Y, X, fitted_on=X)


@pytest.mark.parametrize("metric", FITTED_METRICS)
def test_undefined_rows_are_excluded_from_the_fit(metric):
    rows = sample_rows(metric, 9, 3)
    with pytest.warns(td.TiledistWarning):
        result = td.pdist(np.vstack([[np.inf, 1e9, 0], rows]), metric, square=True)
    np.testing.assert_array_equal(result[1:, 1:], td.pdist(rows, metric, square=True))
