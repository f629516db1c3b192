"""`duplicates` with `against` and `same`, against a loop over the distance matrix."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import tiledist as td
from tiledist.engine.duplicates import first_match
from tiledist.search.duplicates import DuplicateSearch

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.integers(1, 9, (900, 3)).astype(np.float32)
GAPPED_ROWS = np.where(RANDOM.random(ROWS.shape) < [0, 0.2, 0.2], np.nan, ROWS)
WORDS = np.array(["".join("abcdefghi"[int(value)] for value in row) * 2 for row in ROWS])
CASES = {
    "vectors": (ROWS, "euclidean", 1),
    "asymmetric": (ROWS, "kl_divergence", 0.004),
    "missing": (GAPPED_ROWS, "nan_euclidean", 1),
    "strings": (WORDS, "levenshtein", 2),
    "sparse": (sparse.csr_array(ROWS), "cityblock", 1),
    "sets": (np.unpackbits(ROWS.astype(np.uint8), axis=1) > 0, "jaccard", 0.2),
}


def find_expected(rows, old_count, metric, r, method, keys=None, priority=None):
    """Return the result for `rows[old_count:]` against the rows before them."""
    row_count, is_listed = rows.shape[0], td.cdist(rows, rows, metric) <= r
    is_listed &= ~np.eye(row_count, dtype=bool) & (True if keys is None else keys[:, None] == keys)
    is_near, new_rows, result = is_listed | is_listed.T, np.arange(old_count, row_count), np.arange(row_count)
    if method == "chain":
        components = connected_components(is_near[old_count:, old_count:])[1]
        for component in np.unique(components):
            members = new_rows[components == component]
            result[members] = np.r_[np.flatnonzero(is_near[members, :old_count].any(axis=0)), members][0]
    else:
        if metric == "nan_euclidean":
            is_near &= ~(np.isnan(rows)[None] & ~np.isnan(rows)[:, None]).any(axis=2)
        order = new_rows if priority is None else new_rows[np.argsort(-priority, kind="stable")]
        if method == "butina":
            is_unmatched = (result >= old_count) & ~is_near[:, :old_count].any(axis=1)
            order = new_rows[np.argsort(is_listed[old_count:, is_unmatched].sum(axis=1), kind="stable")[::-1]]
        kept = list(range(old_count))
        for row in order:
            if is_near[row, kept].any():
                result[row] = kept[is_near[row, kept].argmax()]
            else:
                kept.append(row)
    return (result[old_count:] - old_count) % row_count


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("method", ["leader", "butina", "chain"])
@pytest.mark.parametrize("has_keys", [False, True])
def test_new_rows_join_the_first_kept_row(case, method, has_keys):
    rows, metric, r = CASES[case]
    keys = np.where(np.arange(900) % 29, np.random.default_rng(1).geometric(0.45, 900), np.nan) if has_keys else None
    priority = np.arange(860) % 7 if method == "leader" else None
    same = (keys[40:], keys[:40]) if has_keys else None
    arguments = {"r": r, "method": method, "priority": priority, "same": same, "device": "cpu"}
    expected = find_expected(rows, 40, metric, r, method, keys, priority)
    assert (expected >= 860).any()
    assert_array_equal(td.duplicates(rows[40:], against=rows[:40], metric=metric, **arguments), expected)
    assert_array_equal(td.duplicates(rows[40:], against=td.Index(rows[:40], metric), **arguments), expected)


@pytest.mark.parametrize("case", ["vectors", "asymmetric", "missing"])
@pytest.mark.parametrize("old_count", [0, 40, 500])
@pytest.mark.parametrize("has_keys", [False, True])
def test_partitions_and_sampled_block_sizes_change_nothing(monkeypatch, case, old_count, has_keys):
    monkeypatch.setattr(first_match, "_MIN_SAMPLED_PAIRS", 1)
    rows, metric, r = CASES[case]
    keys = np.arange(900) % 11 if has_keys else None
    same = (keys[old_count:], keys[:old_count]) if has_keys else None
    old, new = (da.from_array(part) for part in np.split(rows, [old_count]))
    actual = td.duplicates(new, against=old, same=same, r=r, metric=metric, memory=20_000, device="cpu")
    assert_array_equal(actual, find_expected(rows, old_count, metric, r, "leader", keys))


@pytest.mark.parametrize("case", CASES)
def test_shard_after_shard_gives_the_result_of_one_run(case):
    rows, metric, r = CASES[case]
    kept, result = np.empty(0, int), []
    for shard in np.array_split(np.arange(900), 6):
        joined = np.r_[shard, kept][td.duplicates(rows[shard], against=rows[kept], r=r, metric=metric)]
        kept, result = np.r_[kept, shard[joined == shard]], [*result, *joined]
    assert_array_equal(result, td.duplicates(rows, r=r, metric=metric))


def test_distances_reach_the_rows_of_against():
    search = DuplicateSearch([[0], [5], [5.5]], against=[[9], [-0.25]], r=1)
    assert search.measure_distances(search.find_kept_rows()).tolist() == [0.25, 0, 0.5]
    assert td.duplicates([[0], [0]], against=[[0]], r=0).tolist() == [2, 2]


def test_columns_are_matched_by_name():
    new, old = pd.DataFrame({"a": [1, 2], "b": [2, 1]}), pd.DataFrame({"b": [1], "a": [2]})
    for against in old, td.Index(old):
        assert td.duplicates(new, against=against, r=0).tolist() == [0, 2]


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize("method", ["leader", "chain"])
def test_invalid_rows_are_reported_once_under_their_argument(wrap, method):
    new, old = np.array([[1, 1], [1, 1], [np.nan, 1]]), np.array([[1, 1], [2, np.nan]])
    with pytest.warns(td.TiledistWarning) as record:
        assert td.duplicates(wrap(new), against=wrap(old), r=0, method=method).tolist() == [3, 3, 2]
    messages = " ".join(str(warning.message) for warning in record)
    assert messages.count("row 2 of X") == messages.count("row 1 of against") == 1
    with pytest.raises(ValueError, match="row 1, column 0 of against"):
        td.duplicates(wrap(new[:2]), against=wrap(np.array([[1, 1], [-1, 1]])), r=0, metric="jensenshannon")


def test_an_index_supplies_the_metric():
    index = td.Index(["apple"], "levenshtein")
    assert td.duplicates(["apply", "pear"], against=index, min_similarity=0.8).tolist() == [2, 1]
    with pytest.raises(TypeError, match="remove metric='jaro'"):
        td.duplicates(["apply"], against=index, r=1, metric="jaro")


def test_categories_that_an_index_lacks_still_differ_from_each_other():
    index, new = td.Index(pd.DataFrame({"color": ["red"]}), "gower"), pd.DataFrame({"color": ["a", "b", "a", "red"]})
    assert td.duplicates(new, against=index, r=0).tolist() == [0, 1, 0, 4]
