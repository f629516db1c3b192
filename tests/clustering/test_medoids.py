"""Fuzzy c-medoids, on every input type."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist as compare_strings
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import tiledist as td
from tests.allocations import measure_peak_bytes
from tests.clustering import reference
from tests.clustering.reference import load_iris, make_blobs, make_strings
from tiledist.sklearn import FuzzyCMeans

TRUE_LABELS = np.arange(120) % 3
_random = np.random.default_rng(0)
SETS = (_random.random((3, 90)) < 0.3)[TRUE_LABELS] ^ (_random.random((120, 90)) < 0.05)
VECTORS = make_blobs(120, 4, 3, spread=8)[0]
TABLE = pd.DataFrame(
    {
        "size": np.where(np.arange(120) == 5, np.nan, VECTORS[:, 0]),
        "color": np.array(["red", "green", "blue"])[TRUE_LABELS],
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(TRUE_LABELS * 100 + _random.integers(9, size=120), "D"),
    }
)
INPUTS = {
    "vectors": (VECTORS, "minkowski", {"p": 1.5, "w": [1, 2, 1, 3]}),
    "asymmetric": (np.exp(VECTORS / 4), "kl_divergence", {}),
    "strings": (make_strings(120, 3)[0], "levenshtein", {}),
    "sets": (SETS, "jaccard", {}),
    "bits": (td.Bits(np.packbits(SETS, axis=1), 90), "hamming", {}),
    "sparse": (sparse.csr_array(SETS * 1.0), "cosine", {}),
    "table": (TABLE, "gower", {}),
    "places": (pd.DataFrame({"lon": VECTORS[:, 0], "lat": VECTORS[:, 1]}), "haversine", {}),
    "wide integers": (SETS + 2**60, "hamming", {}),
}


@pytest.mark.parametrize("name", INPUTS)
def test_medoids_minimize_their_clusters_costs(name, tmp_path):
    rows, metric, parameters = INPUTS[name]
    model, matrix = td.cmeans(rows, 3, metric=metric, **parameters), td.pdist(rows, metric, square=True, **parameters)
    memberships = reference.compute_memberships(matrix[:, model.medoids], 1.5)
    assert (model.m, model.converged, model.has_structure) == (1.5, True, True)
    assert adjusted_rand_score(TRUE_LABELS, model.labels) > 0.9
    assert model.objective == pytest.approx(reference.compute_objective(matrix[:, model.medoids], 1.5))
    costs = memberships.T**1.5 @ matrix
    assert_allclose(costs[range(3), model.medoids], costs.min(axis=1))
    model.save(tmp_path / "model.npz")
    for copy in (model, td.FuzzyPartition.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.memberships(rows), memberships, atol=1e-12)
        assert_array_equal(copy.medoids, model.medoids)
        assert copy.centers.shape[0] == 3


def test_iris_medoids_are_near_exhaustive_optimum():
    rows = load_iris()[::3]
    matrix, model = cdist(rows, rows, "cityblock"), td.cmeans(rows, 3, metric="cityblock", m=2)
    with np.errstate(divide="ignore"):
        inverses = 1 / matrix
    objectives = (1 / (inverses[:, None, None] + inverses[:, None] + inverses)).sum(axis=-1)
    assert model.objective < 1.01 * objectives.min()
    assert_array_equal(model.centers, rows[model.medoids])


def test_large_input_finds_prototypes_without_full_matrix():
    strings, true_labels = make_strings(20_000, 8, edit_count=3)
    strings[7] = None
    with pytest.warns(td.TiledistWarning, match="row 7 of X"):
        model, peak_bytes = measure_peak_bytes(lambda: td.cmeans(strings, 8, metric="levenshtein"))
    assert peak_bytes < 60e6  # The matrix has 400 million elements.
    assert model.labels[7] == -1
    assert adjusted_rand_score(true_labels[8:], model.labels[8:]) == 1
    assert model.centers.tolist() == [strings[index] for index in model.medoids]
    distances = compare_strings(strings[:7] + strings[8:], model.centers.tolist(), scorer=Levenshtein.distance)
    assert model.objective == pytest.approx(reference.compute_objective(distances.astype(float), 1.5))
    assert distances.min(axis=1).mean() < 3.3  # From the prototypes it is 2.65, and from a typical member over 4.


def test_result_does_not_depend_on_threads_or_memory():
    rows = make_blobs(6000, 3, 4, spread=8)[0]
    expected = td.cmeans(rows, 4, metric="cityblock", threads=1)
    assert_array_equal(td.cmeans(rows, 4, metric="cityblock", threads=3, memory="1MB").medoids, expected.medoids)


def test_range_selects_planted_count_and_noise_has_no_structure():
    assert td.cmeans(make_strings(300, 5)[0], range(2, 9), metric="levenshtein").n_clusters == 5
    assert td.cmeans(reference.make_time_courses()[0], range(2, 9), metric="cityblock").n_clusters == 6
    with pytest.warns(td.TiledistWarning, match="no structure"):
        td.cmeans(np.random.default_rng(0).normal(size=(400, 5)), 3, metric="cityblock")


def test_small_distant_cluster_outside_sample_is_found():
    rows = make_blobs(30_000, 2, 3, spread=20)[0]
    rows[[11, 7777, 15_001]] += 1e5
    assert sorted(np.bincount(td.cmeans(rows, 4, metric="cityblock").labels))[0] == 3
    assert sorted(td.cmeans(["a"] * 30_000 + ["b", "ccc"], 3, metric="levenshtein").centers) == ["a", "b", "ccc"]


def test_weights_noise_and_initial_rows():
    weights = np.arange(120) % 4
    weighted = td.cmeans(VECTORS, 3, metric="cityblock", sample_weight=weights)
    assert weighted.objective == pytest.approx(td.cmeans(VECTORS.repeat(weights, 0), 3, metric="cityblock").objective)
    with_outlier = np.vstack([VECTORS, np.full(4, 900)])
    assert np.flatnonzero(td.cmeans(with_outlier, 3, metric="cityblock", noise=12).labels < 0).tolist() == [120]
    assert td.cmeans(VECTORS, 3, metric="cityblock", init=[5, 3, 4], max_iter=0).medoids.tolist() == [5, 3, 4]
    assert_array_equal(td.cmeans(VECTORS, 3, metric="cityblock", init=[0, 1, 2]).labels, TRUE_LABELS)


def test_estimator_takes_strings():
    strings = make_strings(120, 3)[0]
    estimator = FuzzyCMeans(3, metric="levenshtein").fit(strings)
    assert_array_equal(estimator.predict(strings), estimator.labels_)
    assert estimator.cluster_centers_.tolist() == [strings[index] for index in estimator.medoid_indices_]


def test_own_measure_is_fitted_but_not_saved(tmp_path):
    measure = td.custom(lambda x, y: abs(x - y))
    model = td.cmeans(VECTORS, 3, metric=measure)
    assert_array_equal(model.medoids, td.cmeans(VECTORS, 3, metric="cityblock").medoids)
    with pytest.raises(TypeError, match="pickle the model"):
        model.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (["a", "a", "b", "b"], {"metric": "levenshtein"}, "only 2 distinct rows"),
        (["a", "b"], {"metric": "levenshtein"}, "only 2 rows"),
        (VECTORS, {"metric": "negative_dot"}, "not negative"),
        (VECTORS, {"metric": "cityblock", "init": VECTORS[:3]}, "index of a row"),
        (VECTORS, {"metric": "cityblock", "init": [0, 1, 120]}, "init names row 120"),
        (VECTORS, {"metric": "cityblock", "init": [0, 1, 1]}, "only 2 distinct medoids"),
        (VECTORS, {"metric": "cityblock", "covariance": "cluster"}, "omit metric"),
        (np.vstack([np.ones((9000, 2)), [-1, 1]]), {"metric": "hellinger", "memory": "1MB"}, "row 9000"),
    ],
)
def test_invalid_input_raises(rows, arguments, message):
    with pytest.raises(ValueError, match=message):
        td.cmeans(rows, 3, **arguments)
