"""Searches that hashing shortens give the results of a scan, and measure few pairs."""

import itertools
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import tiledist as td
from tests.search.test_sections import SCAN, assert_results_equal
from tiledist.engine.tiling import sweep
from tiledist.search import base

RANDOM = np.random.default_rng(0)
ROW_COUNT = 600
SOURCES = RANDOM.integers(400, size=ROW_COUNT)
VECTORS = RANDOM.integers(0, 3, (400, 24)).astype(np.float32)[SOURCES]
WORDS = [None if index == 5 else f"{'Ww'[row % 2]}ord {index}" for row, index in enumerate(SOURCES)]
EXTREMES = np.where(np.arange(24) == 0, RANDOM.choice([0, -0.0, 1e-30, 1e-42, np.nan], (ROW_COUNT, 1)), VECTORS)
TABLE = pd.DataFrame({"size": SOURCES % 20 * 1.5, "city": [f"c{index // 20}" for index in SOURCES]})
CASES = {
    "euclidean": (VECTORS, {}),
    "underflow": (EXTREMES.astype(np.float32), {"metric": "sqeuclidean"}),
    "scaled copies": (VECTORS * RANDOM.choice([1, 2, 3], (ROW_COUNT, 1)), {"metric": "cosine"}),
    "zero weights": (VECTORS, {"metric": "cityblock", "w": np.arange(24) < 7}),
    "hamming": (VECTORS, {"metric": "hamming"}),
    "bits": (VECTORS > 1, {"metric": "tanimoto"}),
    "sparse": (sparse.csr_array(VECTORS * RANDOM.choice([1, 2], (ROW_COUNT, 1))), {"metric": "cosine"}),
    "sparse underflow": (sparse.csr_array(EXTREMES.astype(np.float32)), {"metric": "sqeuclidean"}),
    "strings": (WORDS, {"metric": "levenshtein"}),
    "processed strings": (WORDS, {"metric": "jaro_winkler", "process": "all"}),
    "incomplete table": (TABLE.assign(size=TABLE["size"].mask(np.arange(ROW_COUNT) % 9 == 0)), {"metric": "gower"}),
    "nan_euclidean": (EXTREMES, {"metric": "nan_euclidean"}),
    "table": (TABLE, {"metric": "gower"}),
}


@pytest.fixture(autouse=True)
def hash_small_inputs(monkeypatch):
    monkeypatch.setattr(base, "_MIN_HASHED_ROWS", 100)
    monkeypatch.setattr(base, "_MIN_HASHED_BLOCKS", 0)


def call_with_warnings(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*arguments, device="cpu", **options)
    return result if isinstance(result, tuple) else [result], [str(warning.message) for warning in caught]


def assert_matches_scan(function, *arguments, **options):
    actual, actual_warnings = call_with_warnings(function, *arguments, **options)
    expected, expected_warnings = call_with_warnings(function, *arguments, context=SCAN, **options)
    assert_results_equal(actual, expected)
    assert actual_warnings == expected_warnings


def count_visited_pairs(function, *arguments, **options):
    with mock.patch.object(sweep, "_visit_pair", wraps=sweep._visit_pair) as visit:
        call_with_warnings(function, *arguments, **options)
    sides = ([min(blocks.block_size, len(blocks.rows)) for blocks in call.args[:4:2]] for call in visit.call_args_list)
    return sum(height * width for height, width in sides)


@pytest.mark.parametrize(("rows", "params"), CASES.values(), ids=CASES)
def test_exact_copies_match_the_scan(rows, params):
    labels = np.where(np.arange(ROW_COUNT) % 50, np.arange(ROW_COUNT) % 2, np.nan)
    for arguments in [
        *({"method": method} for method in ("leader", "butina", "chain")),
        {"priority": np.arange(ROW_COUNT) % 7},
        {"same": labels},
        {"against": rows[:150]},
    ]:
        assert_matches_scan(td.duplicates, rows, r=0, **arguments, **params)
    for arguments in {}, {"queries": rows[:150], "k": 1}, {"include_self": True}, {"different": labels}:
        assert_matches_scan(td.radius, rows, r=0, **arguments, **params)


@pytest.mark.parametrize("name", ["euclidean", "bits", "strings", "table"])
def test_exact_duplicates_measure_no_pair(name):
    rows, params = CASES[name]
    assert count_visited_pairs(td.duplicates, rows, r=0, **params) == 0


def test_rows_that_differ_can_still_be_at_distance_zero():
    table = TABLE.mask(RANDOM.random(TABLE.shape) < 0.1)
    assert_matches_scan(td.duplicates, table, r=0, metric="gower")
    assert_matches_scan(td.duplicates, WORDS, r=0, metric="jaro_winkler", prefix_weight=0.25)


@pytest.mark.parametrize(("rows", "params"), CASES.values(), ids=CASES)
def test_nearest_rows_among_many_copies_match_the_scan(rows, params):
    indices = np.where(np.arange(ROW_COUNT) % 4, RANDOM.integers(3, size=ROW_COUNT), np.arange(ROW_COUNT))
    rows = [rows[index] for index in indices] if isinstance(rows, list) else getattr(rows, "iloc", rows)[indices]
    for function, arguments in [
        (td.knn, {"k": 3}),
        (td.knn, {"k": 3, "queries": rows[100:]}),
        (td.knn, {"k": 2, "include_self": True}),
        (td.radius, {"k": 4, "r": 1}),
    ]:
        assert_matches_scan(function, rows, **arguments, **params)


def test_identical_rows_are_searched_once():
    rows = np.ones((5000, 32))
    assert count_visited_pairs(td.knn, rows, k=3) == 16
    assert_array_equal(td.knn(rows, k=3).indices[[0, 2, 4999]], [[1, 2, 3], [0, 1, 3], [0, 1, 2]])


@pytest.mark.parametrize("position", [0, 2, 4])
def test_a_long_string_is_not_measured_against_itself(position):
    """Its own pair would take minutes. Each word is a subsequence of it, so their distance is that of the lengths."""
    words, length = ["ab", "ba", "abba", "b"], 4_000_000
    texts = [*words[:position], "ab" * (length // 2), *words[position:]]
    is_word = np.arange(5) != position
    expected = np.where(is_word, 0, length) - np.array([len(text) for text in texts]) * is_word
    expected = abs(expected[:, None] + expected) * 1.0
    expected[np.ix_(is_word, is_word)], expected[position, position] = td.cdist(words, words, metric="levenshtein"), 0
    condensed = [expected[pair] for pair in itertools.combinations(range(5), 2)]
    assert_array_equal(td.pdist(texts, "levenshtein", device="cpu"), condensed)
    assert_array_equal(td.knn(texts, k=4, metric="levenshtein", device="cpu").distances, np.sort(expected)[:, 1:])
    assert len(td.radius(texts, r=np.inf, metric="levenshtein", device="cpu").indices) == 20
    assert_array_equal(td.duplicates(texts, r=0.5, metric="levenshtein", device="cpu"), np.arange(5))
