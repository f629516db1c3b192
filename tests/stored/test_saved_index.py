"""`Index.add`, `remove`, `save` and `load`."""

import datetime
import json
import os
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import tiledist as td
from tests.search.filter_oracle import assert_lists_match
from tiledist.runtime.context import RunContext

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.integers(0, 5, (300, 8)).astype(np.float32) + np.eye(8, dtype="f4")[0]
WORDS = np.array(["".join("abcdeé"[int(value)] for value in row) for row in ROWS])
DATES = pd.to_datetime(ROWS[:, 1], unit="D")
CASES = {
    "vectors": (ROWS, "cosine", {}),
    "fitted": (ROWS, "mahalanobis", {}),
    "weighted": (pd.DataFrame(ROWS, columns=list("abcdefgh")), "minkowski", {"p": np.inf, "w": np.arange(8)}),
    "places": (ROWS[:, :2], "haversine", {"unit": "km"}),
    "sets": (ROWS > 1, "jaccard", {}),
    "bits": (td.Bits(np.packbits(ROWS > 1, axis=1, bitorder="little"), 8, "little"), "hamming", {}),
    "integers": (ROWS.astype(np.int64) + 2**60, "hamming", {}),
    "sparse": (sparse.csr_array(ROWS), "cosine", {}),
    "strings": (WORDS, "levenshtein", {}),
    "table": (pd.DataFrame({"word": WORDS, "x": ROWS[:, 0], "time": DATES, "day": DATES.date}), "gower", {}),
    "custom": (ROWS, td.custom(lambda x, y: abs(x - y) * 0.5), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_an_updated_and_reloaded_index_ranks_the_remaining_rows(tmp_path, case):
    rows, metric, params = CASES[case]
    index = td.Index(rows[:200], metric, ids=np.arange(200) * 2, device="cpu", **params)
    fitted_params, is_present = index.params, np.arange(300) % 7 > 0
    for start, stop in (200, 201), (201, 230), (230, 230), (230, 300):
        index.add(rows[start:stop], ids=list(range(2 * start, 2 * stop, 2)))
        index.remove(np.flatnonzero(~is_present[:stop]))
        index.save(tmp_path / "index")
        index = td.Index.load(tmp_path / "index", device="cpu")
    assert_array_equal(index.ids, np.arange(300) * 2)
    assert_array_equal(index.removed, np.flatnonzero(~is_present))
    matrix = td.cdist(rows, rows, device="cpu", **fitted_params)
    r, is_pair = float(np.quantile(matrix, 0.1, method="lower")), np.tile(is_present, (300, 1))
    for copy in index, pickle.loads(pickle.dumps(index)):
        assert_lists_match(copy.knn(rows[:9], k=4), copy.radius(rows[:9], r=r), matrix[:9], is_pair[:9], r)
    is_pair &= is_present[:, None] & ~np.eye(300, dtype=bool)
    assert_lists_match(index.knn(k=4), index.radius(r=r), matrix, is_pair, r)


@pytest.mark.parametrize("strategy", ["scan", "screen", "tree"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_add_keeps_the_prepared_blocks_and_finds_the_new_rows(strategy, metric, wrap):
    rows = np.random.default_rng(1).standard_normal((9000, 8), np.float32)
    rows[8000:] = 50 * rows[8000:] + 9  # Far outside the range that the screen was fitted to.
    index = td.Index(wrap(rows[:8000]), metric, device="cpu", context=RunContext(strategy=strategy))
    for start in range(8000, 9000, 100):
        index.add(new_rows := rows[start : start + 100].copy())
        new_rows[:] = 0
        assert index._cache is not None
        queries = rows[start - 5 : start + 5] + 0.5
        assert_array_equal(index.knn(queries, k=3), td.knn(rows[: start + 100], queries, k=3, metric=metric))
    assert_array_equal(index.knn(k=2), td.knn(rows, k=2, metric=metric))


def test_added_values_are_never_rounded():
    index = td.Index(np.float32([[1], [2], [3]]))
    index.add([[4]])
    assert index.knn(k=1).distances.dtype == np.float32
    index.add([[4 + 1e-12]])
    assert index.knn(k=1).distances[-1] == (4 + 1e-12) - 4


def test_columns_of_missing_values_join_any_type():
    index = td.Index(pd.DataFrame({"x": [0, 1], "color": ["red", "blue"], "day": [datetime.date.min] * 2}), "gower")
    index.add(pd.DataFrame({"color": [None], "day": [None], "x": [0.5]}))
    assert index.knn(k=1).distances[2] == 0.5


@pytest.mark.parametrize(
    ("rows", "ids", "message"),
    [
        ([[1, 1], [1, -1]], ["c", "d"], "row 1, column 1 of X"),
        ([[1, 1, 1]], ["c"], "X has 3 columns, but the index has 2"),
        ([[1, 1]], None, "need ids too"),
        ([[1, 1]], [7], "ids of type"),
        ([[1, 1]], ["c", "d"], "ids must have 1 elements"),
    ],
)
def test_a_failed_add_changes_nothing(rows, ids, message):
    index = td.Index([[1, 2], [2, 1]], "jensenshannon", ids=["a", "b"])
    with pytest.raises((TypeError, ValueError), match=message):
        index.add(rows, ids=ids)
    assert len(index) == 2 and index.ids.tolist() == ["a", "b"]


@pytest.mark.parametrize("rows", [[-1], [2], [0.5], [True], ["a"]])
def test_remove_takes_only_row_numbers_or_a_mask(rows):
    with pytest.raises(IndexError):
        td.Index([[0], [1]]).remove(rows)


def test_a_removed_row_absorbs_no_duplicate():
    index = td.Index([[0], [0], [5]])
    index.remove([True, False, True])
    assert td.duplicates([[0], [5]], against=index, r=0).tolist() == [3, 1]


def test_searches_see_whole_updates():
    index = td.Index(np.zeros((1, 1)))
    index.add([[0]])
    index.remove([1])
    with ThreadPoolExecutor(3) as pool:
        adds = [pool.submit(index.add, np.zeros((5, 1))) for _ in range(20)]
        counts = [len(index.radius([[0]], r=0).indices) for _ in range(40)]
    assert all(count % 5 == 1 for count in counts) and len(index) == 102 and not any(add.result() for add in adds)


def test_save_after_add_writes_only_the_new_rows(tmp_path):
    td.Index(da.from_array(ROWS)).save(tmp_path)
    [original] = tmp_path.glob("*.npy")
    index = td.Index.load(tmp_path)
    index.add(ROWS[:3])
    index.save(tmp_path)
    assert original.exists() and sorted(len(np.load(path)) for path in tmp_path.glob("*.npy")) == [3, 300]


@pytest.mark.parametrize("sync_count", range(6))
def test_a_killed_save_leaves_the_earlier_index_or_the_new_one(tmp_path, run_python, sync_count):
    td.Index(ROWS[:100], ids=range(100)).save(tmp_path)
    run_python(f"""
        import itertools, os, numpy as np, tiledist as td
        index, counter = td.Index.load({str(tmp_path)!r}), itertools.count()
        index._set_state(index._get_state()._replace(rows=np.ones((100, 8), "f4")))
        os.fsync = lambda _: next(counter) == {sync_count} and os._exit(0)
        index.save({str(tmp_path)!r})
    """)
    index = td.Index.load(tmp_path)
    assert_array_equal(index._rows, ROWS[:100] if sync_count < 4 else 1)
    index.save(tmp_path)
    assert len(os.listdir(tmp_path)) == 4


def test_save_replaces_nothing_but_an_index(tmp_path):
    (tmp_path / "notes.txt").write_text("text")
    for path in tmp_path, tmp_path / "notes.txt":
        with pytest.raises(ValueError, match="is not a saved index"):
            td.Index(ROWS).save(path)
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_damaged_and_newer_files_are_errors(tmp_path):
    td.Index(ROWS).save(tmp_path)
    manifest_path, [rows_path] = tmp_path / "tiledist.json", tmp_path.glob("*.npy")
    manifest = json.loads(manifest_path.read_text())
    for change, message in (
        ({"version": 2}, "upgrade"),
        ({"row_count": 5}, "damaged.*shapes"),
        ({"ids": {"array": "../a.npy"}}, "damaged.*not the name of a data file"),
    ):
        changed = {key: value for key, value in (manifest | change).items() if key != "checksum"}
        manifest_path.write_text(json.dumps(changed | {"checksum": zlib.crc32(json.dumps(changed).encode())}))
        with pytest.raises(ValueError, match=message):
            td.Index.load(tmp_path)
    manifest_path.write_text(json.dumps(manifest))
    os.truncate(rows_path, 1000)
    with pytest.raises(ValueError, match="damaged"):
        td.Index.load(tmp_path)


@pytest.mark.parametrize("pattern", ["*.npy", "*.arrow", "tiledist.json"])
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.99])
def test_flipped_bit_is_detected(tmp_path, pattern, fraction):
    td.Index(np.random.default_rng(0).random((900, 7)), ids=np.arange(900), device="cpu").save(tmp_path)
    [path] = tmp_path.glob(pattern)
    content = bytearray(path.read_bytes())
    content[int(fraction * len(content))] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        td.Index.load(tmp_path)
