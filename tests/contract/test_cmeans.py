"""Each rule of the c-means pass, against the textbook formulas."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiledist as td
from tests.clustering import reference
from tiledist.runtime.devices import is_simulated


def run_one_update(rows, initial_centers, device, **arguments):
    """Run one update. The warning about a degenerate fit is ignored, as the fit has not converged."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the fit at m=.* is degenerate")
        return td.cmeans(
            rows, len(initial_centers), init=initial_centers, max_iter=1, tol=0, device=device, **arguments
        )


# Partial panels and register tiles, more features than one summation run, and more clusters than shared memory holds.
SHAPES = [(37, 3, 5, 2.0, "f4"), (18, 6, 2, 1.3, "f8"), (17, 131, 2, 3.0, "f4"), (26, 1, 21, 2.0, "f8")]
if not is_simulated():
    SHAPES += [
        (1301, 33, 50, 1.3, "f4"),
        (600, 131, 25, 2.0, "f8"),
        (1100, 257, 7, 1.1, "f8"),
        (1500, 2, 301, 2.0, "f4"),
        (513, 4, 3, 10.0, "f4"),
    ]


@pytest.mark.parametrize(("row_count", "feature_count", "cluster_count", "m", "dtype"), SHAPES)
def test_pass_matches_the_textbook_update(device, row_count, feature_count, cluster_count, m, dtype):
    rows = reference.make_blobs(row_count, feature_count, cluster_count)[0].astype(dtype)
    initial_centers = rows[:cluster_count] + np.float32(0.25)
    tolerance = 1e-5 if dtype == "f4" else 1e-11
    fit = run_one_update(rows, initial_centers, device, m=m)
    expected = reference.compute_centers(
        rows, reference.compute_memberships(reference.compute_squared_distances(rows, initial_centers), m), m
    )
    assert_allclose(fit.centers, expected, rtol=0, atol=tolerance * abs(rows).max())
    squared_distances, memberships = reference.compute_squared_distances(rows, fit.centers), fit.memberships(rows)
    assert fit.centers.dtype == memberships.dtype == dtype
    assert_allclose(memberships, reference.compute_memberships(squared_distances, m), rtol=0, atol=tolerance)
    assert_array_equal(fit.labels, squared_distances.argmin(axis=1))
    assert fit.objective == pytest.approx(reference.compute_objective(squared_distances, m), rel=tolerance)
    assert fit.validity == pytest.approx(
        reference.compute_validity_indices(rows, fit.centers.astype(float), m), rel=20 * tolerance
    )


def test_update_handles_weights_noise_and_undefined_rows(device):
    defined_rows = reference.make_blobs(21, 2, 3)[0]
    defined_rows[7] += 50
    rows, weights, initial_centers = (
        np.insert(defined_rows, 4, [np.nan, np.inf], axis=0),
        np.arange(22.0) % 4,
        defined_rows[:3] + 0.1,
    )
    with pytest.warns(td.TiledistWarning, match=r"undefined on 1 row .*\(row 4 of X\)") as caught:
        fit = run_one_update(rows, initial_centers, device, m=1.5, noise=6, sample_weight=weights)
    assert len(caught) == 1
    weights = np.delete(weights, 4)
    initial_memberships = reference.compute_memberships(
        reference.compute_squared_distances(defined_rows, initial_centers), 1.5, noise=36
    )[:, :3]
    assert_allclose(fit.centers, reference.compute_centers(defined_rows, initial_memberships, 1.5, weights), rtol=1e-12)
    squared_distances = np.column_stack(
        [reference.compute_squared_distances(defined_rows, fit.centers), np.full(21, 36.0)]
    )
    assert fit.objective == pytest.approx(
        weights @ (reference.compute_memberships(squared_distances, 1.5) ** 1.5 * squared_distances).sum(axis=1)
    )
    assert np.flatnonzero(fit.labels == -1).tolist() == [4, 8]


def test_cluster_covariances_match_gustafson_kessel(device):
    rows = reference.make_blobs(20, 2, 2)[0] * [1, 5]
    fit = run_one_update(rows, rows[:2] + 0.1, device, m=2, covariance="cluster")
    weights = reference.compute_memberships(reference.compute_squared_distances(rows, rows[:2] + 0.1), 2).T ** 2
    squared_distances = []
    for cluster_weights in weights:
        differences, covariance = rows - np.average(rows, 0, cluster_weights), np.cov(rows.T, aweights=cluster_weights)
        squared_distances.append(
            np.einsum("ki,ij,kj->k", differences, np.linalg.inv(covariance), differences)
            * np.linalg.det(covariance) ** 0.5
        )
    assert_allclose(fit.memberships(rows), reference.compute_memberships(np.transpose(squared_distances), 2), atol=1e-4)


def test_converged_fit_agrees_across_devices(device):
    rows, true_labels = reference.make_blobs(24, 2, 3, spread=9)
    fit = td.cmeans(rows, 3, device=device)
    assert len(set(zip(true_labels, fit.labels, strict=True))) == len(set(fit.labels)) == 3
    assert_allclose(fit.centers, td.cmeans(rows, 3, device="cpu").centers, atol=1e-6)


@pytest.mark.parametrize(
    ("centers", "x", "m", "expected"),
    [
        ([0, 3], 1.499, 1.001, [0.93503085487062, 0.06496914512938]),
        ([0, 3], 0, 10, [1, 0]),
        ([0, 0, 3], 0, 2, [0.5, 0.5, 0]),
        ([0, 3], 1, 1 + 1e-15, [1, 0]),
    ],
)
def test_memberships_are_accurate_at_extreme_m_and_zero_distance(device, centers, x, m, expected):
    model = td.cmeans([[1.0]], len(centers), init=np.c_[centers], m=m, max_iter=0, device=device)
    assert_allclose(model.memberships([[x]]), [expected], rtol=1e-11, atol=0)


@pytest.mark.parametrize("metric", ["euclidean", "correlation", "nan_euclidean", "cityblock"])
def test_possibilistic_variants_match_the_cpu(device, metric):
    rows = reference.make_blobs(14, 3, 2)[0]
    rows[3, 1 if metric == "nan_euclidean" else slice(None)] = np.nan
    arguments = {"m": 1.5, "max_iter": 1, "tol": 0, "possibilistic": True, "sample_weight": np.arange(14) % 3 + 1}
    init = [0, 1] if metric == "cityblock" else rows[:2] + 0.1
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is undefined on 1 row")
        fit, expected = (
            td.cmeans(rows, 2, metric=metric, init=init, device=name, **arguments) for name in (device, "cpu")
        )
        assert_allclose(fit.typicalities(rows), expected.typicalities(rows), rtol=1e-9)
    assert_allclose(fit.centers, expected.centers, rtol=1e-9)
    assert_array_equal(fit.labels, expected.labels)
    assert fit.validity == pytest.approx(expected.validity, nan_ok=True)
