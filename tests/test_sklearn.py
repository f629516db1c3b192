from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import tiledist as td
import tiledist.sklearn
from tests.clustering.reference import load_iris
from tiledist.sklearn import FuzzyCMeans, KNeighborsTransformer, RadiusNeighborsTransformer


# The checks fit on a few rows of noise, which correctly triggers warnings.
@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize("estimator", [FuzzyCMeans, KNeighborsTransformer, RadiusNeighborsTransformer])
def test_check_estimator(estimator):
    outcomes = check_estimator(estimator(), on_skip=None, on_fail=None)
    assert [
        (outcome["check_name"], outcome["exception"]) for outcome in outcomes if outcome["status"] == "failed"
    ] == []
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40


def test_fuzzy_cmeans_matches_cmeans():
    arguments = {"m": 1.5, "metric": "seuclidean", "noise": 3.0}
    estimator = FuzzyCMeans(4, random_state=5, metric_params={"V": [1, 2, 3, 4]}, **arguments).fit(load_iris())
    partition = td.cmeans(load_iris(), 4, seed=5, V=[1, 2, 3, 4], **arguments)
    assert_array_equal(estimator.cluster_centers_, partition.centers)
    assert_array_equal(estimator.predict_proba(load_iris()), partition.memberships(load_iris()))
    assert estimator.score(load_iris()) == pytest.approx(-partition.objective)
    assert estimator.score(load_iris(), sample_weight=np.full(150, 3)) == pytest.approx(-3 * partition.objective)


@pytest.mark.filterwarnings("ignore:the fit has no structure")  # Half of the rows are too few to show it.
def test_fuzzy_cmeans_works_in_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), FuzzyCMeans()).set_output(transform="pandas")
    assert list(pipeline.fit_transform(load_iris())) == ["fuzzycmeans0", "fuzzycmeans1", "fuzzycmeans2"]
    assert GridSearchCV(FuzzyCMeans(), {"n_clusters": [1, 3]}, cv=2).fit(load_iris()).best_params_ == {"n_clusters": 3}


POINTS = np.random.default_rng(0).normal(size=(90, 4)) + 6 * np.eye(3, 4).repeat(30, axis=0)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize(
    "estimator", [KNeighborsTransformer(n_neighbors=4), RadiusNeighborsTransformer(radius=2)], ids=str
)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_graphs_match_scikit_learn(estimator, mode, convert):
    arguments = {name: value for name, value in estimator.get_params().items() if name in ("n_neighbors", "radius")}
    reference = getattr(neighbors, type(estimator).__name__)(mode=mode, **arguments).fit(POINTS[::2])
    graph, expected = (
        estimator.set_params(mode=mode).fit(convert(POINTS[::2])).transform(convert(POINTS)),
        reference.transform(POINTS),
    )
    assert (type(graph), graph.nnz) == (type(expected), expected.nnz)
    np.testing.assert_allclose(graph.toarray(), expected.toarray(), atol=1e-12)


def test_dbscan_accepts_radius_graph():
    pipeline = make_pipeline(RadiusNeighborsTransformer(radius=1.6), DBSCAN(1.6, metric="precomputed"))
    labels = pipeline.fit_predict(POINTS)
    assert_array_equal(labels, DBSCAN(1.6).fit_predict(POINTS))
    assert labels.max() >= 2


def test_tsne_accepts_neighbor_graph():
    tsne = TSNE(perplexity=8, metric="precomputed", init="random", max_iter=300, random_state=0, n_jobs=1)
    embedding = make_pipeline(KNeighborsTransformer(n_neighbors=26), tsne).fit_transform(POINTS)
    assert np.mean(td.knn(embedding.astype(float), k=1).indices[:, 0] // 30 == np.arange(90) // 30) > 0.95


def test_an_undefined_row_has_no_edges():
    with pytest.warns(td.TiledistWarning):
        graph = KNeighborsTransformer(n_neighbors=1, metric="cosine").fit_transform([[1, 0], [0, 0], [1, 1]])
    assert (graph.indptr.tolist(), graph.indices.tolist()) == ([0, 2, 2, 4], [0, 2, 2, 0])


@pytest.mark.parametrize("dtype", ["f2", "u1", "f8"])
def test_fit_transform_equals_fit_then_transform(dtype):
    X = np.random.default_rng(0).integers(0, 2, (400, 100)).astype(dtype)
    X[:9] = X[9]
    for model in KNeighborsTransformer(n_neighbors=3), RadiusNeighborsTransformer(radius=6):
        combined, separate = model.fit_transform(X), model.transform(X)
        for attribute in ("indptr", "indices", "data"):
            assert_array_equal(getattr(combined, attribute), getattr(separate, attribute))


COORDINATES_IN_RADIANS = np.random.default_rng(0).uniform(-1.5, 1.5, (30, 2))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("KNeighborsTransformer", {"n_neighbors": 3}), ("RadiusNeighborsTransformer", {"radius": 0.7})],
)
def test_haversine_takes_and_returns_radians(name, arguments):
    graph, expected = (
        getattr(module, name)(metric="haversine", **arguments).fit_transform(COORDINATES_IN_RADIANS).toarray()
        for module in (tiledist.sklearn, neighbors)
    )
    np.testing.assert_allclose(graph, expected, atol=1e-12)


def test_haversine_takes_other_units_and_named_columns():
    frame = pd.DataFrame({"lon": [2.3522, -0.1276], "lat": [48.8566, 51.5072]})
    model = KNeighborsTransformer(n_neighbors=1, metric="haversine", metric_params={"degrees": True, "unit": "km"})
    for graph in (model.fit_transform(frame), model.transform(frame)):
        assert graph[0, 1] == pytest.approx(343.5, abs=0.05)


@pytest.mark.parametrize("estimator", [KNeighborsTransformer(n_neighbors=1), FuzzyCMeans(2)], ids=str)
@pytest.mark.parametrize(
    "X", [[[Decimal(2**60)], [Decimal(2**60 + 1)]], pd.DataFrame({"id": [2**60, 2**60 + 1], "x": 0.5})]
)
def test_distinct_values_are_not_rounded_together(estimator, X):
    with pytest.raises(ValueError, match="more digits than float64"):
        estimator.fit(X)


@pytest.mark.parametrize("convert", [list, np.ma.asarray])
def test_masked_values_are_missing(convert):
    X = convert(np.ma.masked_equal([[0, 1], [3, 9]], 9))
    assert KNeighborsTransformer(n_neighbors=1, metric="nan_euclidean").fit_transform(X)[0, 1] == pytest.approx(18**0.5)
    with pytest.raises(ValueError, match="contains NaN"):
        FuzzyCMeans(2).fit(X)
