"""Columns, and the parameters that have a value for each, are matched by name."""

import copy
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

import tiledist as td
from tiledist.sklearn import FuzzyCMeans, KNeighborsTransformer

ROWS = np.random.default_rng(0).normal(size=(12, 3)) * [1, 5, 20]
FRAME = pd.DataFrame(ROWS, columns=["blue", "green", "red"])
SHUFFLED = FRAME[["red", "blue", "green"]]
WEIGHTS = [1.0, 0.25, 3.0]
LABELED_WEIGHTS = pd.Series(WEIGHTS, FRAME.columns)[SHUFFLED.columns]

parametrize_table_type = pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pa.Table.from_pandas, pl.from_pandas, lambda frame: dd.from_pandas(frame, npartitions=2)],
    ids=["pandas", "arrow", "polars", "dask"],
)


@parametrize_table_type
@pytest.mark.parametrize("metric", ["euclidean", "jaccard", "gower"])
def test_partly_matching_names_raise(convert, metric):
    x, y = convert(FRAME), convert(FRAME.set_axis(["green", "red", "yellow"], axis=1))
    with pytest.raises(ValueError, match="X has the column 'blue', but Y does not"):
        td.cdist(x, y, metric)
    with pytest.raises(ValueError, match="X has the column 'blue', but queries does not"):
        td.Index(x, metric).knn(y, k=1)


@parametrize_table_type
@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_names_match_case_insensitively(convert, metric):
    other = convert(SHUFFLED.rename(columns=str.upper))
    assert_array_equal(td.cdist(convert(FRAME), other, metric), td.cdist(FRAME, FRAME, metric))


def test_case_distinguishes_otherwise_equal_names():
    frame = FRAME.set_axis(["a", "A", "b"], axis=1)
    assert not td.paired(frame, frame[["A", "b", "a"]]).any()
    with pytest.raises(ValueError, match="repeat a column name"):
        td.paired(frame, frame.set_axis(["a", "b", "a"], axis=1))


def test_tables_without_a_common_name_are_matched_by_position():
    assert not td.paired(FRAME, pd.DataFrame(ROWS)).any()


def test_cmeans_model_raises_for_partly_matching_names():
    with pytest.raises(ValueError, match="has the column 'blue'"):
        td.cmeans(FRAME, 2).predict(FRAME.rename(columns={"blue": "yellow"}))


@parametrize_table_type
@pytest.mark.parametrize("w", [pd.Series({"b": 0, "a": 1}), {"B": 0, "A": 1}, pd.Series([1, 0])])
def test_labeled_weights_follow_their_columns(convert, w):
    assert np.asarray(td.pdist(convert(pd.DataFrame({"a": [0, 1], "b": [0, 10]})), "cityblock", w=w)).tolist() == [1]


@pytest.mark.parametrize(
    ("metric", "labeled", "expected"),
    [
        ("seuclidean", {"V": SHUFFLED.var()}, {"metric": "seuclidean"}),
        ("mahalanobis", {"cov": SHUFFLED.cov()}, {"metric": "mahalanobis"}),
        ("mahalanobis", {"cov": SHUFFLED.cov().iloc[::-1]}, {"metric": "mahalanobis"}),
        ("mahalanobis", {"cov": pl.from_pandas(SHUFFLED.cov())}, {"metric": "mahalanobis"}),
        (
            "mahalanobis",
            {"VI": pd.DataFrame(np.linalg.inv(SHUFFLED.cov()), columns=SHUFFLED.columns)},
            {"metric": "mahalanobis"},
        ),
        ("euclidean", {"scale": SHUFFLED.agg(["mean", "std"])}, {"metric": "seuclidean"}),
        ("euclidean", {"scale": (SHUFFLED.mean(), SHUFFLED.std())}, {"metric": "seuclidean"}),
    ],
)
def test_labeled_variances_and_scales_follow_their_columns(metric, labeled, expected):
    assert_allclose(td.pdist(FRAME, metric, **labeled), distance.pdist(ROWS, **expected), rtol=1e-11)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, w: td.cdist(ROWS, X, w=w),
        lambda X, w: td.paired(X, ROWS[::-1], w=w),
        lambda X, w: td.knn(X, k=2, w=w).distances,
        lambda X, w: td.radius(ROWS, X, r=20, w=w).distances,
        lambda X, w: td.Index(X, w=w).params["w"],
        lambda X, w: td.similarity(X, w=w),
        lambda X, w: td.cmeans(X, 2, w=w).objective,
        lambda X, w: td.check_axioms(X, "sqeuclidean", w=w).triangle_inequality.detail,
        lambda X, w: td.compare(X, [("euclidean", {"w": w})]).contrast,
        lambda X, w: FuzzyCMeans(2, metric_params={"w": w}).fit(X).objective_,
        lambda X, w: KNeighborsTransformer(metric_params={"w": w}).fit_transform(X).data,
    ],
)
def test_every_call_aligns_labeled_weights(call):
    assert_array_equal(call(FRAME, LABELED_WEIGHTS), call(ROWS, WEIGHTS))


def test_sensitivity_aligns_its_rows_and_weights():
    result = td.sensitivity(FRAME.iloc[0], SHUFFLED.iloc[1], SHUFFLED[2:], [("euclidean", {"w": LABELED_WEIGHTS})])
    expected = distance.cdist(ROWS, ROWS[1:2], w=WEIGHTS)[:, 0]
    assert_allclose([*result.distance, *result.variant_distance[0]], np.delete(expected, 1))


@pytest.mark.parametrize("labels", [["blue", "green", "yellow"], ["x", "y", "z"], ["blue", "green"]])
def test_weights_with_other_labels_raise(labels):
    with pytest.raises(ValueError, match=r"the input has the column '(red|blue)', but w does not"):
        td.pdist(FRAME, w=pd.Series(1.0, labels))


@pytest.mark.parametrize(
    ("metric", "parameters"),
    [
        ("cityblock", {"w": [1, 2, 3]}),
        ("seuclidean", {}),
        ("mahalanobis", {}),
        ("mahalanobis", {"VI": np.diag([1.0, 2, 3]) + 0.1}),
        ("euclidean", {"scale": "range"}),
    ],
)
def test_index_params_follow_reordered_query_columns(metric, parameters):
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c"])
    expected = td.cdist(ROWS, ROWS, **td.Index(ROWS, metric, **parameters).params)
    params = td.Index(frame, metric, **parameters).params
    for restored in params, copy.deepcopy(params), pickle.loads(pickle.dumps(params)):
        for queries in frame[["c", "a", "b"]], ROWS, frame.set_axis(["p", "q", "r"], axis=1):
            assert_allclose(td.cdist(queries, frame, **restored), expected, rtol=1e-12)


def test_index_params_are_arrays_in_column_order():
    weights = td.Index(pd.DataFrame(ROWS, columns=["a", "b", "c"]), w={"c": 3, "a": 1, "b": 2}).params["w"]
    assert isinstance(weights, np.ndarray) and weights.tolist() == [1, 2, 3]
    assert weights.copy().labels == ["a", "b", "c"] and weights[::-1].labels is None
    assert type(weights * 2) is np.ndarray and np.isscalar(weights.sum())


@pytest.mark.parametrize("metric", ["euclidean", "hamming", "gower"])
def test_lists_of_labeled_rows_are_matched_by_name(metric):
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c"])
    reordered = frame[["c", "a", "b"]]
    mixed_orders = [row[::-1] if row_index % 2 else row for row_index, row in reordered.iterrows()]
    for rows in mixed_orders, list(reordered.itertuples(index=False)):
        assert_array_equal(td.cdist(frame, rows, metric), td.cdist(frame, frame, metric))


def test_series_indexed_by_time_are_matched_by_position():
    first, second = (pd.Series([0.0, 3.0], pd.date_range(start, periods=2)) for start in ("2024-01-01", "2024-01-02"))
    assert td.cdist([first], [second + 1], "cityblock").tolist() == [[2]]


def test_labeled_rows_and_vector_columns_name_their_coordinates():
    frame = pd.DataFrame({"lon": [2.3522, -0.1276], "lat": [48.8566, 51.5072]})
    vectors = list(frame.to_numpy())
    for places in (
        [row for _, row in frame.iterrows()],
        list(frame.itertuples(index=False)),
        pd.DataFrame({"lonlat": vectors}),
        pd.DataFrame({"LatLng": [vector[::-1] for vector in vectors]}),
    ):
        assert_allclose(td.pdist(places, "haversine", unit="km"), [343.53], atol=0.01)
    with pytest.raises(ValueError, match="do not name the coordinates"):
        td.pdist(pd.DataFrame({"coordinates": vectors}), "haversine")


def test_a_matrix_parameter_may_be_a_list_of_series():
    frame, inverse = pd.DataFrame(ROWS, columns=["a", "b", "c"]), np.diag([1.0, 2, 3])
    rows = [pd.Series(row, frame.columns)[::-1] for row in inverse]
    assert_array_equal(td.pdist(frame, "mahalanobis", VI=rows), td.pdist(ROWS, "mahalanobis", VI=inverse))
