"""Correlation, missing values, typicalities, several values of m, and initial memberships."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import zscore
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import nan_euclidean_distances

import tiledist as td
from tests.clustering import reference
from tests.clustering.reference import load_iris, make_blobs, make_time_courses, remove_values
from tiledist.sklearn import FuzzyCMeans


def test_correlation_equals_euclidean_fit_of_standardized_rows():
    profiles, true_labels = make_time_courses()
    rng = np.random.default_rng(1)
    rows = profiles * rng.lognormal(0, 2, (len(profiles), 1)) + rng.normal(0, 100, (len(profiles), 1))
    model, expected = td.cmeans(rows, 6, metric="correlation"), td.cmeans(zscore(rows, axis=1, ddof=1), 6)
    assert adjusted_rand_score(true_labels, model.labels) > 0.95
    assert_allclose(model.centers, expected.centers, atol=1e-5)
    assert_allclose(model.memberships(rows * 3 + 1), expected.memberships(zscore(rows, axis=1, ddof=1)), atol=1e-5)
    assert td.cmeans(rows, 6, metric="correlation", init=model.centers).n_iter == 1
    assert td.cmeans(rows, range(2, 9), metric="correlation").n_clusters == 6


def test_correlation_leaves_out_constant_rows_and_takes_noise_in_its_own_units():
    rows = np.vstack([make_time_courses()[0], np.full(12, 0.1), [1, -1] * 6])
    with pytest.warns(td.TiledistWarning, match="row 360 of X"):
        labels = td.cmeans(rows, 6, metric="correlation", noise=0.3).labels
    assert np.flatnonzero(labels < 0).tolist() == [360, 361]


@pytest.mark.parametrize("offset", [0, 1e6])
def test_partial_distance_fit_is_stationary(offset):
    rows = remove_values(load_iris(), 0.15)
    model = td.cmeans(rows + offset, 3, metric="nan_euclidean", tol=1e-9)
    squared_distances = nan_euclidean_distances(rows, model.centers - offset, squared=True)
    memberships, is_observed = reference.compute_memberships(squared_distances, 2), ~np.isnan(rows)
    assert_allclose(model.memberships(rows + offset), memberships, atol=1e-7)
    assert model.objective == pytest.approx(reference.compute_objective(squared_distances, 2))
    weights = memberships.T**2 / is_observed.sum(axis=1)
    assert_allclose(model.centers - offset, weights @ np.nan_to_num(rows) / (weights @ is_observed), atol=1e-6)
    assert model.labels.min() == 0


def test_missing_values_keep_cluster_count_and_structure():
    rows, true_labels = make_time_courses()
    model = td.cmeans(remove_values(rows, 0.1).astype("f4"), range(2, 9), metric="nan_euclidean")
    assert (model.n_clusters, model.centers.dtype) == (6, "f4")
    assert adjusted_rand_score(true_labels, model.labels) > 0.95
    noise = remove_values(np.random.default_rng(0).normal(size=(500, 6)), 0.2)
    with pytest.warns(td.TiledistWarning, match="no structure"):
        td.cmeans(noise, 3, metric="nan_euclidean")


def test_partial_distances_follow_scale():
    rows = remove_values(np.column_stack([load_iris(), np.full(150, 7.0)]), 0.1)
    model = td.cmeans(rows, 3, metric="nan_euclidean", scale="standard")
    parameters = td.Index(rows, "nan_euclidean", scale="standard").params
    assert_allclose(
        model.memberships(rows), reference.compute_memberships(td.cdist(rows, model.centers, **parameters) ** 2, 2)
    )


def test_empty_rows_are_undefined_and_empty_columns_raise():
    rows = np.vstack([load_iris(), [np.nan] * 4, [1, np.inf, np.nan, 0]])
    with pytest.warns(td.TiledistWarning, match="rows 150, 151 of X"):
        model = td.cmeans(rows, 3, metric="nan_euclidean")
    assert_allclose(model.centers, td.cmeans(load_iris(), 3).centers, atol=1e-5)
    assert model.labels[150:].tolist() == [-1, -1]
    with pytest.raises(ValueError, match="column 1 of X has only missing values"):
        td.cmeans(load_iris() * [1, np.nan, 1, 1], 3, metric="nan_euclidean")


def test_possibilistic_fit_matches_reference_iteration():
    rows = np.vstack([load_iris(), [[12, 9, 12, 9]]])
    weights, centers = (
        np.arange(151) % 3 + 1.0,
        td.cmeans(rows, 3, sample_weight=np.arange(151) % 3 + 1, tol=1e-10).centers,
    )
    scales = None
    for _ in range(300):
        squared_distances = reference.compute_squared_distances(rows, centers)
        powers = reference.compute_memberships(squared_distances, 2) ** 2 * weights[:, None]
        scales = (powers * squared_distances).sum(axis=0) / powers.sum(axis=0) if scales is None else scales
        typicalities = 1 / (1 + squared_distances / scales)
        powers += typicalities**2 * weights[:, None]
        centers = powers.T @ rows / powers.sum(axis=0)[:, None]
    model = td.cmeans(rows, 3, sample_weight=weights, possibilistic=True, tol=1e-10)
    assert_allclose(model.centers, centers, rtol=1e-7)
    assert_allclose(model.typicalities(rows), typicalities, rtol=1e-6)
    assert model.objective == pytest.approx(
        (powers * squared_distances).sum() + weights @ (1 - typicalities) ** 2 @ scales
    )
    assert model.objective_of(rows, weights) == pytest.approx(model.objective)
    assert model.typicalities(rows[150:]).max() < 0.02 < 0.2 < model.memberships(rows[150:]).min()
    with pytest.raises(ValueError, match="possibilistic=True"):
        td.cmeans(rows, 3).typicalities(rows)


@pytest.mark.parametrize("metric", ["euclidean", "correlation", "nan_euclidean", "cityblock"])
def test_variants_run_out_of_core_and_survive_storage(metric, tmp_path):
    rows = make_blobs(5000, 6, 3)[0].astype("f4")
    rows = remove_values(rows, 0.1) if metric == "nan_euclidean" else rows
    expected = FuzzyCMeans(3, metric=metric, possibilistic=True).fit(rows)
    model = td.cmeans(da.from_array(rows, (1700, 6)), 3, metric=metric, possibilistic=True, memory="2MB")
    assert_array_equal(model.labels, expected.labels_)
    model.save(tmp_path / "model.npz")
    for copy in (td.FuzzyPartition.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.typicalities(rows[:50]), expected.typicalities(rows[:50]), atol=1e-4)
        assert_array_equal(copy.centers, model.centers)


def test_several_fuzzifiers_report_crispness_and_select_largest_crisp_one(tmp_path):
    rows = make_blobs(200, 30, 4, spread=1)[0]
    model = td.cmeans(rows, 4, m=[3, 1.1, 1.2, 1.4])
    assert (model.m, [row["degenerate"] for row in model.m_selection.values()]) == (1.2, [False, False, False, True])
    for m in (1.1, 1.2):
        expected = td.cmeans(rows, 4, m=m)
        assert model.m_selection[m] == {"n_clusters": 4, **expected.selection[4]}
    assert_array_equal(model.labels, expected.labels)
    model.save(tmp_path / "model.npz")
    assert td.FuzzyPartition.load(tmp_path / "model.npz").m_selection[1.2] == model.m_selection[1.2]


def test_initial_memberships_give_their_weighted_means():
    memberships = np.random.default_rng(0).dirichlet(np.ones(3), 150)
    model = td.cmeans(load_iris(), 3, m=1.7, init=memberships, max_iter=0)
    assert_allclose(model.centers, reference.compute_centers(load_iris(), memberships, 1.7))
    species = np.eye(3)[[2, 0, 1]].repeat(50, axis=0)
    for metric in ("euclidean", "nan_euclidean", "cityblock"):
        assert td.cmeans(load_iris(), 3, metric=metric, init=species.tolist()).labels[[0, 60, 149]].tolist()[:2] == [
            2,
            0,
        ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"m": []}, "is empty"),
        ({"m": [2, 1]}, "m must be above 1"),
        ({"init": np.full((150, 3), 2)}, r"init\[0, 0\] is 2"),
        ({"init": np.eye(150, 3) * [1, 0, 1]}, "column 1 of init is zero"),
        ({"init": np.ones((3, 150)) / 3}, "transpose it"),
        ({"possibilistic": "yes"}, "True or False"),
        ({"possibilistic": True, "covariance": "cluster"}, "cannot be combined"),
        ({"metric": "correlation", "w": [1, 2, 3, 4]}, "takes no w under correlation"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        td.cmeans(load_iris(), 3, **arguments)
