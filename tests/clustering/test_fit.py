"""Complete fits: published values, the automatic fuzzifier, acceleration and the options."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import adjusted_rand_score

import tiledist as td
from tests.clustering import reference
from tests.clustering.reference import load_iris, make_blobs

# From the vignette of the R package ppclust.
IRIS_CENTERS = [
    [5.003966, 3.414089, 1.482816, 0.253546],
    [5.888932, 2.761069, 4.363952, 1.397315],
    [6.775011, 3.052382, 5.646782, 2.053547],
]
IRIS_VALIDITY_INDICES = [0.7833975, 0.6750962, 0.3954916, 0.1369082, -450.50348, 0.8091446]


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 2e-6), ("f4", 3e-5)])
def test_iris_matches_published_values(dtype, tolerance, accelerate):
    model = td.cmeans(load_iris().astype(dtype), 3, accelerate=accelerate)
    assert_allclose(model.centers, IRIS_CENTERS, rtol=0, atol=tolerance)
    assert_allclose(list(model.validity.values()), IRIS_VALIDITY_INDICES, rtol=3 * tolerance)
    assert model.objective == pytest.approx(60.50571, abs=2e-5) == model.history[-1]
    assert (model.m, model.converged, np.bincount(model.labels).tolist()) == (2, True, [50, 60, 40])


@pytest.mark.parametrize(
    "load_dataset", [lambda: make_blobs(200, 100, 10, spread=1), lambda: load_digits(return_X_y=True)]
)
def test_auto_m_avoids_collapse_and_explicit_m_warns(load_dataset):
    rows, true_labels = load_dataset()
    with pytest.warns(td.TiledistWarning, match=r"m was lowered to 1\.\d+, because at m=2") as caught:
        model = td.cmeans(rows, 10)
    assert len(caught) == 1
    assert pdist(model.centers).min() > 0.3 * np.sqrt(rows.var(axis=0).sum())
    assert adjusted_rand_score(true_labels, model.labels) > 0.6
    with pytest.warns(td.TiledistWarning, match=rf"m=2 is degenerate: .*; try m={model.m:g}"):
        assert td.cmeans(rows, 10, m=2).m == 2


def test_lowered_m_is_halfway_to_collapse_limit():
    rows = load_digits().data
    unit_rows = (rows - rows.mean(axis=0)) / np.linalg.norm(rows - rows.mean(axis=0), axis=1, keepdims=True)
    limit = 1 / (1 - 2 * np.linalg.eigvalsh(unit_rows.T @ unit_rows / len(rows))[-1])
    with pytest.warns(td.TiledistWarning, match="lowered"):
        assert td.cmeans(rows, 10).m == pytest.approx(1 + (limit - 1) / 2, abs=1e-3)


def test_degeneracy_of_large_input_is_detected_on_sample():
    rows, true_labels = make_blobs(20_000, 60, 8, spread=0.8)
    with pytest.warns(td.TiledistWarning, match="lowered"):
        model = td.cmeans(rows.astype("f4"), 8)
    assert adjusted_rand_score(true_labels, model.labels) > 0.99


def test_centers_dominated_by_single_rows_are_degenerate():
    with pytest.warns(td.TiledistWarning, match="dominated by single rows"):
        td.cmeans(np.random.default_rng(0).normal(size=(40, 200)), 20, m=2)


def test_warns_if_degenerate_at_lowest_m():
    with pytest.warns(td.TiledistWarning, match="degenerate even at m=1.0625: 2 of the 3 centers coincide"):
        td.cmeans(load_iris(), 3, init=load_iris()[[0, 0, 100]])


@pytest.mark.parametrize(
    ("rows", "cluster_count"), [(load_iris(), 3), (load_wine().data, 5), (make_blobs(900, 3, 7, 2)[0], 7)]
)
def test_acceleration_converges_monotonically_in_fewer_passes(rows, cluster_count):
    pass_counts = np.zeros(2)
    for seed in range(5):
        accelerated, unaccelerated = (
            td.cmeans(rows, cluster_count, m=2, seed=seed, accelerate=accelerate, max_iter=3000)
            for accelerate in (True, False)
        )
        assert accelerated.objective == pytest.approx(unaccelerated.objective, rel=1e-8)
        assert (np.diff(accelerated.history) <= 1e-14 * accelerated.objective).all()
        pass_counts += accelerated.n_iter, unaccelerated.n_iter
    assert pass_counts[1] > 1.6 * pass_counts[0]


def test_unaccelerated_fit_matches_reference_iteration():
    centers = initial_centers = load_iris()[[0, 1, 2]] + 0.01
    for _ in range(7):
        centers = reference.compute_centers(
            load_iris(),
            reference.compute_memberships(reference.compute_squared_distances(load_iris(), centers), 1.7),
            1.7,
        )
    model = td.cmeans(load_iris(), 3, m=1.7, init=initial_centers, accelerate=False, tol=0, max_iter=7)
    assert_allclose(model.centers, centers, rtol=1e-12)
    assert model.n_iter == len(model.history) == 7
    assert td.cmeans(load_iris(), 3, tol=0, max_iter=150).n_iter == 150


def test_warns_if_not_converged():
    with pytest.warns(td.TiledistWarning, match="did not converge in 2 passes"):
        assert not td.cmeans(load_iris(), 3, max_iter=2).converged


def test_larger_n_init_never_increases_objective():
    single_init_objectives, multi_init_objectives = (
        [td.cmeans(load_iris(), 9, m=1.2, seed=seed, n_init=n).objective for seed in range(4)] for n in (1, 6)
    )
    assert all(np.less_equal(multi_init_objectives, single_init_objectives))
    assert sum(multi_init_objectives) < 0.999 * sum(single_init_objectives)


def test_integer_weights_equal_repeated_rows():
    weights = np.random.default_rng(0).integers(0, 4, 150)
    weighted, repeated = (
        td.cmeans(load_iris(), 5, sample_weight=weights),
        td.cmeans(np.repeat(load_iris(), weights, 0)[::-1], 5),
    )
    assert_allclose(weighted.centers, repeated.centers, rtol=1e-9)
    assert weighted.objective == pytest.approx(repeated.objective)
    assert weighted.validity == pytest.approx(repeated.validity)
    assert_allclose(td.cmeans(load_iris(), 5, sample_weight=weights * 1e-200).centers, weighted.centers, rtol=1e-9)


@pytest.mark.parametrize("select_by", ["fuzzy_silhouette", "xie_beni"])
def test_range_selects_true_cluster_count(select_by):
    rows, true_labels = make_blobs(300, 20, 4)
    model = td.cmeans(rows, range(2, 8), select_by=select_by)
    assert (model.m, model.selection[7]["degenerate"]) == (2, True)
    assert adjusted_rand_score(true_labels, model.labels) == 1
    assert list(model.selection) == [2, 3, 4, 5, 6, 7]
    assert model.selection[3]["objective"] == pytest.approx(td.cmeans(rows, 3, m=model.m).objective)


def test_range_lowers_m_if_true_cluster_count_is_degenerate():
    rows, true_labels = make_blobs(200, 100, 6, spread=1)
    with pytest.warns(td.TiledistWarning, match="lowered"):
        model = td.cmeans(rows, range(2, 9))
    assert adjusted_rand_score(true_labels, model.labels) == 1


SKEWED_ROWS = make_blobs(200, 4, 3)[0] @ np.triu(np.ones((4, 4))) * [1e-3, 1, 10, 1e4] + [0, 5e3, 0, 0]


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("euclidean", {"w": [1e6, 2, 0, 1e-8]}),
        ("seuclidean", {}),
        ("mahalanobis", {}),
        ("mahalanobis", {"VI": np.diag([1e6, 1, 0, 1e-8])}),
        ("cosine", {}),
        ("cosine", {"w": [1e6, 1e-7, 1e-2, 1e-8]}),
    ],
)
def test_centers_minimize_objective_of_each_metric(metric, params):
    model = td.cmeans(SKEWED_ROWS, 3, m=1.5, metric=metric, tol=1e-10, **params)
    fitted_params = {
        "seuclidean": {"V": SKEWED_ROWS.var(0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(SKEWED_ROWS.T))},
    }

    def compute_squared_distances(centers):
        return cdist(SKEWED_ROWS, centers, metric, **params or fitted_params.get(metric, {})) ** (
            1 if metric == "cosine" else 2
        )

    memberships = reference.compute_memberships(compute_squared_distances(model.centers), 1.5)
    assert_allclose(model.memberships(SKEWED_ROWS), memberships, atol=1e-8)
    assert model.objective == pytest.approx(
        reference.compute_objective(compute_squared_distances(model.centers), 1.5), rel=1e-8
    )
    for perturbation in np.random.default_rng(0).normal(size=(20, 3, 4)):
        assert (
            reference.compute_objective(compute_squared_distances(model.centers * (1 + 1e-4 * perturbation)), 1.5)
            > model.objective
        )
    if metric != "cosine":  # Centers are also the weighted means in columns of weight 0.
        assert_allclose(model.centers, reference.compute_centers(SKEWED_ROWS, memberships, 1.5), rtol=1e-7)


def test_constant_and_dependent_columns_keep_their_values():
    rows = np.column_stack([load_iris(), np.full(150, 7.0), load_iris()[:, :2].sum(axis=1)])
    with pytest.warns(td.TiledistWarning, match="singular"):
        centers = td.cmeans(rows, 3, m=1.3, metric="mahalanobis").centers
    assert_allclose(centers[:, 4:], np.column_stack([np.full(3, 7), centers[:, :2].sum(axis=1)]))
    assert_array_equal(td.cmeans(rows, 3, metric="seuclidean").centers[:, 4], 7)


@pytest.mark.parametrize("seed", range(3))
def test_outliers_are_assigned_to_noise_cluster(seed):
    rows, true_labels = make_blobs(300, 2, 3, spread=15)
    outliers = np.random.default_rng(0).normal(size=(6, 2)) * 3000
    model = td.cmeans(np.vstack([rows, outliers]), 3, noise=6, seed=seed)
    assert adjusted_rand_score(true_labels, model.labels[:300]) == 1
    assert_array_equal(model.labels[300:], -1)
    assert model.memberships(outliers).sum(axis=1).max() < 0.01


def test_cluster_covariances_separate_concentric_ellipses():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(200, 2)) * [10, 0.2], rng.normal(size=(200, 2)) * [0.2, 10]])
    model = td.cmeans(rows, 2, covariance="cluster")
    assert adjusted_rand_score(np.arange(400) // 200, model.labels) > 0.85
    for weights, covariance in zip(model.memberships(rows).T ** 2, model.covariances, strict=True):
        assert_allclose(covariance, np.cov(rows.T, aweights=weights, ddof=0), rtol=2e-3, atol=1e-4)


def test_singular_covariances_are_regularized():
    line = np.linspace(0, 1, 30)
    rows = np.column_stack([np.tile(line, 2), np.repeat([0.0, 5.0], 30), np.ones(60)])
    assert_allclose(np.sort(td.cmeans(rows, 2, covariance="cluster").centers[:, 1]), [0, 5], atol=1e-6)


def test_seeding_finds_small_distant_cluster_outside_sample():
    rows = make_blobs(200_000, 2, 3, spread=20)[0]
    rows[[11, 77_777, 150_001]] += 1e4
    assert sorted(np.bincount(td.cmeans(rows, 4).labels))[0] == 3


def test_seeding_covers_each_of_many_clusters():
    rows, true_labels = make_blobs(1200, 30, 60)
    assert all(adjusted_rand_score(true_labels, td.cmeans(rows, 60, m=1.5, seed=seed).labels) == 1 for seed in range(5))


def test_center_without_weight_is_relocated():
    model = td.cmeans(load_iris().astype("f4"), 3, m=1.05, init=[load_iris()[0], load_iris()[70], [1e3] * 4])
    assert np.bincount(model.labels, minlength=3).min() > 30


def test_more_clusters_than_distinct_rows_raises():
    rows = np.zeros((100_000, 2))
    rows[[5, 99_000]] = [[1, 0], [0, 1]]
    assert_array_equal(td.cmeans(rows, 3).centers, [[0, 0], [0, 1], [1, 0]])
    for arguments in ({}, {"init": np.eye(4, 2)}):
        with pytest.raises(ValueError, match="n_clusters=4, but X has only 3 distinct rows"):
            td.cmeans(rows, 4, **arguments)
    with pytest.raises(ValueError, match="only 2 distinct directions"):
        td.cmeans([[1, 2], [3, 6], [1, 0]], 3, metric="cosine")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"m": 1}, "m must be above 1"),
        ({"m": np.nan}, "m must be above 1"),
        ({"m": "automatic"}, "'auto' or a number"),
        ({"n_clusters": 0}, "at least 1"),
        ({"n_clusters": 2.5}, "whole number"),
        ({"n_clusters": 151}, "only 150 rows"),
        ({"n_clusters": range(3, 3)}, "empty"),
        ({"max_itr": 3}, "did you mean 'max_iter'"),
        ({"init": np.ones((2, 4))}, "init has 2 centers"),
        ({"init": np.ones((3, 2))}, "init has 2 columns"),
        ({"init": np.full((3, 4), np.nan)}, "center 0 of init"),
        ({"init": np.eye(3, 4, -1), "metric": "cosine"}, "center 0 of init has no direction"),
        ({"sample_weight": np.arange(-1, 149)}, r"sample_weight\[0\] is -1"),
        ({"sample_weight": np.zeros(150)}, "is zero"),
        ({"sample_weight": [1, 2]}, "150 rows"),
        ({"noise": 0}, "positive distance"),
        ({"n_init": "many"}, "'auto' or a whole number"),
        ({"tol": -1}, "tol must be"),
        ({"covariance": "full"}, "None or 'cluster'"),
        ({"covariance": "cluster", "metric": "cosine"}, "omit metric"),
        ({"select_by": "silhouette"}, "did you mean 'fuzzy_silhouette'"),
        ({"dtype": "int8"}, "cannot be int8"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        td.cmeans(load_iris(), **{"n_clusters": 3} | arguments)
