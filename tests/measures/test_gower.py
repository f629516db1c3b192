"""Gower's distance on mixed tables."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tiledist as td
from tests.oracles import compute_expected_neighbors, compute_gower_matrix, get_reference_file

LEVELS = ["small", "medium", "large", "huge"]
KINDS = ["numeric", "numeric", "nominal", "ordinal", "asymmetric", "numeric", "numeric"]


def make_mixed_table(count=40, seed=0):
    """Return a frame with every column kind and missing values, and its columns as lists for the oracle."""
    rng = np.random.default_rng(seed)
    columns = [
        rng.normal(size=count) + 1e9,
        rng.integers(-5, 5, count),
        rng.choice(["a", "b", "é", ""], count),
        rng.integers(0, 4, count),
        rng.random(count) < 0.4,
        1_700_000_000 * 10**9 + rng.integers(0, 10**6, count),
        np.full(count, 3.5),
    ]
    values = [[None if rng.random() < 0.15 else value for value in column.tolist()] for column in columns]
    frame = {
        "weight": np.array(values[0], float),
        "count": pd.array(values[1], "Int8"),
        "color": values[2],
        "size": pd.Categorical.from_codes(
            [-1 if value is None else value for value in values[3]], LEVELS, ordered=True
        ),
        "rare": pd.array(values[4], "boolean"),
        "when": np.array(["NaT" if value is None else value for value in values[5]], "M8[ns]"),
        "constant": np.array(values[6], float),
    }
    return pd.DataFrame(frame), values


def compute_square_matrix(table, **params):
    return td.pdist(table, "gower", square=True, **params)


@pytest.mark.parametrize("w", [None, [1, 2, 0.5, 3, 1e-3, 7, 0]])
def test_mixed_table_matches_the_oracle(w):
    frame, values = make_mixed_table()
    result = compute_square_matrix(frame, w=w)
    np.testing.assert_allclose(result, compute_gower_matrix(values, KINDS, w), rtol=1e-12)
    np.testing.assert_array_equal(result, result.T)
    np.testing.assert_array_equal(compute_square_matrix(frame, w=w, out=np.empty_like(result)), result)
    np.testing.assert_array_equal(compute_square_matrix(pa.Table.from_pandas(frame), w=w, memory=30_000), result)
    np.testing.assert_array_equal(td.paired(frame[:-1], frame[1:], "gower", w=w), result.diagonal(1))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[-4.0], [-2.0], [0.0]], [0, 0.5, 1]),
        (np.array([[0], [1], [4]]), [0, 0.25, 1]),
        (np.uint8([[255], [204], [0]]), [0, 0.2, 1]),
        ([[0, 1], [1, np.nan], [4, 3]], [0, 0.25, 1]),
        ([[-1.5e308], [0], [1.5e308]], [0, 0.5, 1]),
        ([[0], [5e-324], [2e-323]], [0, 0.25, 1]),
        ([["a", 0], ["a", 1], [None, 4]], [0, 0.125, 1]),
        ([[0, None], [None, 1], [4, 3]], [0, np.nan, 1]),
        ({"day": [datetime.date(1, 1, 1), datetime.date(1, 1, 2), datetime.date(1, 1, 5)]}, [0, 0.25, 1]),
        ({"at": [datetime.time(1), datetime.time(2), datetime.time(5)], "none": [None] * 3}, [0, 0.25, 1]),
        (pd.DataFrame({"bin": pd.cut([1, 2, 9], [0, 1, 2, 3, 4, 9])}), [0, 0.25, 1]),
    ],
)
def test_small_tables_give_known_distances(rows, expected):
    np.testing.assert_allclose(compute_square_matrix(rows)[0], expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("suffix", "asymmetric"), [("", []), ("-asymm-V3", ["V3"]), ("-asymm-V1V2V3", ["V1", "V2", "V3"])]
)
def test_flowers_match_daisy(suffix, asymmetric):
    kinds = dict.fromkeys(["V1", "V2", "V3", "V4"], "nominal") | {"V5": "ordinal", "V6": "ordinal"}
    result = compute_square_matrix(
        pd.read_csv(get_reference_file("cluster/flower.csv")), kinds=kinds | dict.fromkeys(asymmetric, "asymmetric")
    )
    expected = np.loadtxt(get_reference_file(f"cluster/flower-daisy{suffix}.csv"), delimiter=",")
    np.testing.assert_allclose(result, expected, atol=6e-8)


def test_animals_with_missing_values_match_daisy():
    animals = pd.read_csv(get_reference_file("cluster/animals.tab"), sep=r"\s+") - 1
    expected = np.loadtxt(get_reference_file("cluster/animals-daisy.csv"), delimiter=",")
    np.testing.assert_allclose(
        compute_square_matrix(animals.astype({"fly": "boolean", "end": "boolean"})), expected, atol=6e-8
    )


def test_an_index_is_fitted_once_and_its_params_reproduce_its_distances():
    base, queries = make_mixed_table(90)[0], make_mixed_table(12, seed=1)[0].iloc[:, ::-1].copy()
    queries["color"], queries["count"] = ["new", "b"] * 6, np.arange(12.0) * 3
    index = pickle.loads(pickle.dumps(td.Index(base, "gower", w={"size": 2})))
    assert index.params["ranges"]["count"] == (-5, 4)
    assert index.params["categories"]["size"] == LEVELS
    matrix = td.cdist(queries, base, **index.params)
    result = index.knn(queries, k=5)
    np.testing.assert_array_equal(result.indices, compute_expected_neighbors(matrix, k=5))
    np.testing.assert_array_equal(result.distances, np.sort(matrix)[:, :5])
    np.testing.assert_array_equal(index.knn(queries[3:4], k=5).distances, result.distances[3:4])
    np.testing.assert_array_equal(
        index.radius(queries, r=0.4).indices, np.concatenate(compute_expected_neighbors(matrix, r=0.4))
    )
    assert td.duplicates(pd.concat([base[:3], base[:3]]), r=0, metric="gower").tolist() == [0, 1, 2] * 2


def test_categories_match_by_value_across_container_types():
    x = pd.DataFrame({"code": pd.Categorical([30, 10]), "name": pd.Categorical(["b", "a"], ["b", "a"])})
    y = {"name": ["a", "b", "c"], "code": [10.0, 20.0, 30.0]}
    assert td.cdist(x, y, "gower").tolist() == [[1, 0.5, 0.5], [0, 1, 1]]
    assert compute_square_matrix({"id": [2**60, 2**60 + 1, None], "x": [0] * 3}, kinds={"id": "nominal"})[
        0
    ].tolist() == [0, 0.5, 0]


def test_explicit_categories_and_ranges_are_used():
    table = {"size": ["large", "small"], "age": [20, 30]}
    assert compute_square_matrix(table, categories={"size": LEVELS[:3]}, ranges={"age": (0, 40)})[0, 1] == 0.625


def test_rows_without_a_value_are_undefined():
    with pytest.warns(RuntimeWarning, match="rows 1, 2 of X"):
        result = compute_square_matrix({"x": [0, np.inf, None, 2], "y": ["a", "a", None, "a"]})
    np.testing.assert_array_equal(result[0], [0, np.nan, np.nan, 0.5])


@pytest.mark.parametrize(
    ("other", "params", "message"),
    [
        ({}, {"kinds": {"sise": "nominal"}}, "did you mean 'size'"),
        ({}, {"kinds": {"size": "ordinal"}}, "text has no order"),
        ({}, {"kinds": {"size": "numeric"}}, "holds text"),
        ({}, {"kinds": {"age": "binary"}}, "nominal, ordinal or asymmetric"),
        ({}, {"kinds": {"age": "asymmetric"}}, "2 in column 'age' in row 1 of X is not true"),
        ({}, {"categories": {"size": ["s"]}}, "'m' in column 'size' in row 1 of X is not one of"),
        ({}, {"ranges": {"age": 5}}, r"\(low, high\)"),
        ({}, {"ranges": {"size": (0, 1)}}, "takes no range"),
        ({}, {"w": [1, -1]}, "negative"),
        ({"size": [1, 2]}, {}, "column 'size' of Y holds numbers, but that of X text"),
        ({"size": ["s", 2]}, {}, "one type"),
        ({"size": [[1], [2]]}, {}, "cannot be compared"),
        ({"more": [1, 2]}, {}, "Y has the column 'more', but X does not"),
        ({"age": [None, 2**60 + 1]}, {}, "row 1 of Y has more digits"),
        ({"age": [1, 2**60 + 1]}, {}, "row 1 of Y has more digits"),
    ],
)
def test_errors_name_the_column(other, params, message):
    table = {"size": ["s", "m"], "age": [1, 2]}
    with pytest.raises((ValueError, TypeError), match=message):
        td.cdist(table, table | other, "gower", **params)


@pytest.mark.parametrize("w", [None, [1e-40, 3, 1], [0, 1, 1]])
def test_rows_that_share_only_false_values_are_at_distance_zero(w):
    columns = [[False, False, True, None, False], [False, False, False, None, None], [None, None, 1.0, 3.0, None]]
    expected = compute_gower_matrix(columns, ["asymmetric", "asymmetric", "numeric"], w)
    assert expected[0, 1] == 0 and np.isnan(expected[0, 3])
    np.testing.assert_allclose(compute_square_matrix(dict(zip("abc", columns, strict=True)), w=w), expected, rtol=1e-15)


@pytest.mark.parametrize("dtype", [str, bytes, np.dtypes.StringDType()])
def test_numbers_that_numpy_converted_to_text_raise(dtype):
    rows = [[20, "x"], [21, "x"], [60, "x"]]
    converted = np.array(rows).astype(dtype)
    with pytest.raises(ValueError, match=r"column 0 of a NumPy string array .* dtype=object"):
        td.pdist(converted, "gower")
    with pytest.raises(ValueError, match="column 0 of a NumPy string array"):
        td.pdist(np.array([*rows, ["?", "x"]]).astype(dtype), "gower")
    np.testing.assert_allclose(td.pdist(np.array(rows, object), "gower"), [0.0125, 0.5, 0.4875])
    assert td.pdist(converted, "gower", kinds={0: "nominal"}).tolist() == [0.5] * 3
    assert td.pdist(np.array([["a", "x"], ["1", "x"]]).astype(dtype), "gower").tolist() == [0.5]


def test_nominal_text_is_compared_as_text():
    for table in ({"version": ["1.1", "1.10", "1.1"]}, np.array([["1.1"], ["1.10"], ["1.1"]])):
        assert td.pdist(table, "gower").tolist() == [1, 0, 1]


@pytest.mark.parametrize("texts", [("4000123412341234112", "4000123412341234113"), ("0.1", "0.1000000000000000001")])
def test_long_decimals_are_distinct_as_nominal_values_and_raise_as_numbers(texts):
    table = {"id": [*map(Decimal, texts), None, Decimal(texts[0])], "constant": [0] * 4}
    assert compute_square_matrix(table, kinds={"id": "nominal"})[0].tolist() == [0, 0.5, 0, 0]
    with pytest.raises(ValueError, match="more digits than float64"):
        compute_square_matrix(table)


def test_short_decimals_equal_their_floats():
    decimals, floats = {"price": [Decimal("0.10"), Decimal("1.15")]}, {"price": [0.1, 1.15]}
    for kind in ("numeric", "nominal"):
        assert td.cdist(decimals, floats, "gower", kinds={"price": kind}).tolist() == [[0, 1], [1, 0]]


def test_masked_rows_in_a_list_keep_their_masks():
    rows = list(np.ma.masked_equal([[0, 0], [1, -99], [4, 2]], -99))
    assert compute_square_matrix(rows)[0].tolist() == [0, 0.25, 1]


@pytest.mark.parametrize(("dtype", "offset"), [("M8[ns]", 2**60), ("m8[ns]", 2**60), ("M8[us]", 2**55)])
def test_times_that_float64_would_merge_are_an_error(dtype, offset):
    def build_table(*ticks):
        return {"time": np.array(ticks).astype(dtype)}

    with pytest.raises(ValueError, match="column 'time' differ by less than float64 holds"):
        td.duplicates(build_table(0, offset, offset + 1), r=0, metric="gower")
    for table, parameters in (
        (build_table(0, offset, offset + 1), {"kinds": {"time": "nominal"}}),
        (build_table(0, offset + 1, offset + 5001), {}),
        (build_table(offset, offset + 1, offset + 2), {}),
    ):
        assert td.duplicates(table, r=0, metric="gower", **parameters).tolist() == [0, 1, 2]
