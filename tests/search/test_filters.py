import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import tiledist as td
from tests.search.filter_oracle import FILTER_NAMES, assert_filtered_searches_match
from tiledist.runtime.context import RunContext

ROWS = np.random.default_rng(0).integers(0, 4, (600, 9)).astype(np.float32)
WORDS = np.array(["".join("abcd"[int(value)] for value in row) for row in ROWS[:200]])
COMBINATIONS = [*((name,) for name in FILTER_NAMES), FILTER_NAMES, ("same", "allow"), ("same", "include_self")]


@pytest.mark.parametrize("names", COMBINATIONS, ids="+".join)
@pytest.mark.parametrize("queries", [None, ROWS[:70] + 1], ids=["self", "queries"])
@pytest.mark.parametrize("sampling", [{}, {"key_count": 90, "allowed_fraction": 0.2}], ids=["wide", "narrow"])
@pytest.mark.parametrize("is_partitioned", [False, True])
def test_filters_match_the_oracle(names, queries, sampling, is_partitioned):
    options = {"wrap": da.from_array, "memory": 60_000} if is_partitioned else {"threads": 3}
    assert_filtered_searches_match(ROWS, queries, names, "cosine", k=5, sampling=sampling, device="cpu", **options)


@pytest.mark.parametrize("strategy", ["scan", "screen", "tree"])
@pytest.mark.parametrize("names", [("different", "allow"), ("same",)], ids="+".join)
@pytest.mark.parametrize("k", [3, 48])
def test_filters_hold_under_every_strategy_among_many_copies(strategy, names, k):
    rows, context = np.tile(ROWS[:, :2], (2, 1)), RunContext(strategy=strategy)
    assert_filtered_searches_match(rows, None, names, "euclidean", k=k, device="cpu", context=context)


@pytest.mark.parametrize("names", [("different", "allow"), ("same",), ("max_similarity",)], ids="+".join)
@pytest.mark.parametrize("query_count", [0, 70])
def test_filters_hold_under_pruning(names, query_count):
    rows, context = np.tile(ROWS, (2, 5)), RunContext(strategy="prune")
    queries = rows[:query_count] + 1 if query_count else None
    assert_filtered_searches_match(rows, queries, names, "cosine", k=5, device="cpu", context=context)


@pytest.mark.parametrize(
    ("rows", "metric", "params"),
    [
        (ROWS[:200] > 1, "jaccard", {}),
        (sparse.csr_array(ROWS[:200]), "cosine", {}),
        (WORDS, "levenshtein", {"normalize": True}),
        (pd.DataFrame({"word": WORDS, "size": ROWS[:200, 0]}), "gower", {}),
        (ROWS[:200] + 1, "kl_divergence", {}),
    ],
    ids=["sets", "sparse", "strings", "table", "asymmetric"],
)
@pytest.mark.parametrize("names", [("different", "allow"), ("same", "allow")], ids="+".join)
def test_filters_apply_to_every_input_type(rows, metric, params, names):
    assert_filtered_searches_match(rows, None, names, metric, k=4, params=params, device="cpu")


def test_similarity_bounds_are_inclusive_for_short_decimals():
    words, bounds = ["aaaaaaaaaa", "aaaaaaaaab", "aaaaaaaabb", "aaaaaaabbb", "aaaaaabbbb"], {"max_similarity": 0.8}
    bounds["min_similarity"] = 0.7
    assert td.knn(words, words[:1], k=3, metric="levenshtein", **bounds).indices.tolist() == [[2, 3, -1]]
    assert td.Index(words, "levenshtein").radius(words[:1], **bounds).indices.tolist() == [2, 3]


@pytest.mark.parametrize(
    "labels",
    [
        [1, "1", None, 1.0, None],
        pd.Series([2**60, 2**60 + 1, None, 2**60, None], dtype="Int64"),
        pd.Series(["a", "b", None, "a", None], dtype="category"),
        pl.Series([2**60, 2**60 + 1, None, 2**60, None]),
        pa.array(["a", "b", None, "a", None]),
        np.ma.array([1, 2, 1, 1, 1], mask=[0, 0, 1, 0, 1]),
        np.array(["2020", "2021", "NaT", "2020", "NaT"], "M8[Y]"),
    ],
)
def test_labels_are_compared_exactly_and_a_missing_one_equals_none(labels):
    rows = np.zeros((5, 1))
    assert td.knn(rows, k=1, same=labels).indices.ravel().tolist() == [3, -1, -1, 0, -1]
    assert np.diff(td.radius(rows, r=0, different=labels).offsets).tolist() == [3, 4, 4, 3, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"same": [1, 2]}, r"same must have shape \(3,\)"),
        ({"queries": [[0]], "different": [1, 2, 3]}, "different must be a pair"),
        ({"queries": [[0]], "same": ([1, 2, 3], ["1"])}, "text for one input and numbers"),
        ({"allow": [0, 1, 2]}, "boolean mask"),
        ({"max_similarity": 0.5}, "max_similarity needs a metric with a natural similarity"),
        ({"metric": "cosine", "min_similarity": 0.9, "max_similarity": 0.5}, "above max_similarity"),
    ],
)
def test_invalid_filters_are_errors(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        td.knn([[1], [2], [3]], k=1, **arguments)


def test_gathered_rows_are_reported_by_their_index_in_the_input():
    rows, keys = ROWS[:50] + 1, np.arange(50) % 5
    rows[31, 0] = np.nan
    with pytest.warns(td.TiledistWarning, match=r"\(row 31 of X\)"):
        td.knn(rows, k=1, same=keys)
    rows[31, 0] = -1
    with pytest.raises(ValueError, match="row 31, column 0 of X"):
        td.knn(rows, k=1, same=keys, metric="jensenshannon")


def test_a_filter_that_admits_nothing_gives_empty_lists():
    assert td.knn(ROWS[:3], k=1, allow=[False] * 3, dtype=int).indices.tolist() == [[-1]] * 3
    assert td.radius(ROWS[:3], r=99, same=[None] * 3).offsets.tolist() == [0] * 4
