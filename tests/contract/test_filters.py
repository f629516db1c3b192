"""Filtered searches on every back end, against ranking the admitted elements of `cdist`."""

import numpy as np
import pytest

import tiledist as td
from tests.search.filter_oracle import FILTER_NAMES, assert_filtered_searches_match
from tiledist.runtime.context import RunContext


@pytest.mark.parametrize("strategy", ["scan", "screen"])
@pytest.mark.parametrize("is_self", [True, False])
@pytest.mark.parametrize("names", [("different", "allow", "max_similarity"), FILTER_NAMES], ids=["masked", "keyed"])
def test_filtered_searches_rank_the_admitted_pairs(device, simulated, strategy, is_self, names):
    random = np.random.default_rng(0)
    rows = random.integers(-2, 3, (60 if simulated else 700, 8)).astype(np.float32)
    queries = None if is_self else rows[:5] + 1
    options = {"device": device, "context": RunContext(strategy=strategy)}
    assert_filtered_searches_match(rows, queries, names, "cosine", k=2, **options)


def test_a_row_that_is_not_allowed_still_has_neighbors(device):
    neighbors = td.knn([[0], [1], [3]], k=2, allow=[True, False, True], device=device)
    assert neighbors.indices.tolist() == [[2, -1], [0, 2], [0, -1]]


@pytest.mark.parametrize("method", ["leader", "chain"])
def test_duplicates_within_keys_and_against_kept_rows(device, method):
    arguments = {"against": [[9], [-1]], "r": 1, "method": method, "device": device}
    rows, keys = [[0], [4], [4], [5], [5]], ([0, 0, 1, 0, 1], [0, 0])
    assert td.duplicates(rows, **arguments).tolist() == [6, 1, 1, 1, 1]
    assert td.duplicates(rows, same=keys, **arguments).tolist() == [6, 1, 2, 1, 2]


def test_a_saved_index_is_updated_on_any_device(device, tmp_path):
    td.Index([[0], [9], [8], [7]], device="cpu").save(tmp_path)
    index = td.Index.load(tmp_path, device=device)
    index.remove([0])
    for row in 4, 5, 6:
        index.add([[6 - row]])
        assert [index.knn([[0]], k=1).indices.item() for _ in range(2)] == [row, row]
