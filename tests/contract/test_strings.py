"""Strings on each back end, against the CPU. tests/measures compares that with RapidFuzz, which a GPU node may lack."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiledist as td
from tests.strings import HAN, make_similar_strings, select_nearest_indices


@pytest.mark.parametrize("metric", ["levenshtein", "osa", "indel", "jaro_winkler"])
@pytest.mark.parametrize("max_length", [32, 64, 130])
def test_single_word_and_multiword_patterns_agree_across_devices(device, simulated, metric, max_length):
    Y = make_similar_strings([0, 5, max_length, max_length - 1, 7, max_length // 2] * (1 if simulated else 60), "abc")
    X = Y[2:5] if simulated else Y[2:50]
    actual = td.cdist(X, Y, metric, device=device)
    # The simulator's fused multiply-add rounds twice.
    assert_allclose(actual, td.cdist(Y, X, metric, device="cpu").T, rtol=1e-15 * simulated)
    assert_array_equal(td.paired(X, Y[: len(X)], metric, device=device), actual.diagonal())


def test_hamming_counts_mismatches(device):
    X = ["ab" * 35, "ab" * 34 + "cc", "b" * 70]
    assert_array_equal(td.pdist(X, "hamming", device=device), [2, 35, 36])


def test_large_alphabet_with_few_strings_agrees_across_devices(device):
    X = [HAN[start : start + 20] for start in range(0, 110, 17)]
    Y = [X[1][:-1] + "\U0001d11e", "?" + X[5]]
    assert_array_equal(td.cdist(Y, X, "levenshtein", device=device)[[0, 1], [1, 5]], [1, 1])
    assert_array_equal(td.cdist(X, Y, "levenshtein", device=device), td.cdist(Y, X, "levenshtein", device="cpu").T)


def test_every_reduction_matches_the_matrix(device, simulated):
    X = make_similar_strings([2, 3, 4] * (12 if simulated else 400), "abc")
    X[3], options = None, {"metric": "levenshtein", "device": device}
    with pytest.warns(td.TiledistWarning, match="row 3 of"):
        matrix = td.cdist(X, X, "levenshtein", device="cpu")
        assert_array_equal(td.pdist(X, square=True, **options), matrix)
        assert_array_equal(td.pdist(X, **options), matrix[np.triu_indices(len(X), 1)])
        expected_indices = select_nearest_indices(np.where(np.eye(len(X), dtype=bool), np.nan, matrix), 3)
        expected_indices[3] = -1
        assert_array_equal(td.knn(X, k=3, **options).indices, expected_indices)
        assert_array_equal(np.diff(td.radius(X, X[:5], r=1, **options).offsets), (matrix[:5] <= 1).sum(axis=1))
        assert_array_equal(td.duplicates(X, r=0, **options), [X.index(text) for text in X])


def test_a_jaro_distance_of_exactly_three_tenths_gets_no_prefix_bonus(device):
    assert td.cdist(["waller"], ["wilde"], "jaro_winkler", device=device) == 0.3
    assert td.radius(["wilde"], ["waller"], r=0.29, metric="jaro_winkler", device=device).indices.size == 0


@pytest.mark.parametrize("is_lazy", [False, True])
def test_strings_emptied_by_process_are_undefined(device, is_lazy):
    X = np.array(["-", "???", "a.", " ", "A", "", ""], object)
    X = pytest.importorskip("dask.array").from_array(X, chunks=3) if is_lazy else X
    with pytest.warns(td.TiledistWarning, match=r"process empties \(rows 0, 1, 3 of X"):
        groups = td.duplicates(X, r=0, metric="levenshtein", process="all", device=device)
    assert groups.tolist() == [0, 1, 2, 3, 2, 5, 5]
