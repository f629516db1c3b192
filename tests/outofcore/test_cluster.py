"""Calls on a cluster of worker processes, and c-means on stored rows."""

import os
import signal

import dask.array as da
import numpy as np
import pytest

import tiledist as td
from tests.outofcore.stores import CALLS, FORMS, SMALL_MEMORY, assert_bitwise_equal
from tiledist.clustering import passes
from tiledist.sources import stored


@pytest.fixture(scope="module")
def blobs():
    random = np.random.default_rng(0)
    values = 6 * random.normal(size=(4, 5))[random.integers(4, size=6000)] + random.normal(size=(6000, 5))
    values[[11, 5000]] = np.nan
    return values, random.integers(0, 3, len(values))


def assert_fit_matches_in_memory(x, values, **options):
    with pytest.warns(td.TiledistWarning, match="rows 11, 5000 of X") as caught:
        model = td.cmeans(x, 4, memory="200kB", **options)
        memberships = model.memberships(x)
    with pytest.warns(td.TiledistWarning):
        expected = td.cmeans(values, 4, **options)
        np.testing.assert_allclose(memberships, expected.memberships(values), atol=1e-9)
    assert len(caught) == 2
    np.testing.assert_allclose(model.centers, expected.centers, atol=1e-9)
    np.testing.assert_array_equal(model.labels, expected.labels)
    assert model.validity == pytest.approx(expected.validity)


@pytest.mark.parametrize("form", ["dask columns", "memory map", "hdf5", "parquet"])
def test_cmeans_on_stored_rows_matches_in_memory(form, blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "SLAB_BYTES", 60_000)
    assert_fit_matches_in_memory(FORMS[form](blobs[0], tmp_path / "x"), blobs[0])


@pytest.mark.parametrize("form", ["persisted", "memory map"])
def test_every_call_on_a_cluster_matches_in_memory(form, client, rows, queries, blobs, tmp_path):
    def make_input(values, name):
        return (
            da.from_array(values, (len(values) // 3, 4)).persist()
            if form == "persisted"
            else FORMS[form](values, tmp_path / name)
        )

    x, before = make_input(rows, "x"), client.run(lambda dask_worker: dask_worker.state.executed_count)
    for call in CALLS.values():
        assert_bitwise_equal(call(x, queries, memory=4 * SMALL_MEMORY), call(rows, queries))
    assert_fit_matches_in_memory(
        make_input(blobs[0], "blobs"), blobs[0], sample_weight=blobs[1], metric="seuclidean", max_iter=3, tol=0
    )
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > count + 20 for worker, count in before.items())


def test_worker_warnings_and_errors_reach_the_client(client, rows):
    values = rows + 1
    values[301] = np.nan
    with pytest.warns(td.TiledistWarning, match="row 301 of X"):
        td.knn(da.from_array(values), rows[:3], k=1, memory=SMALL_MEMORY).indices.compute()
    values[301] = -1
    with pytest.raises(ValueError, match="in row 301, column 0 of X is negative"):
        td.radius(da.from_array(values), r=1, metric="hellinger", memory=4 * SMALL_MEMORY)


def _pop_packed_block_count():
    """Return and reset a worker's count of packed c-means blocks. The first call installs the counter."""

    def count_and_pack(self, block_index, block=passes.PassRunner._load_packed_block):
        os.environ["PACKED"] = str(int(os.environ["PACKED"]) + (block_index not in self._block_cache))
        return block(self, block_index)

    if "PACKED" not in os.environ:
        passes.PassRunner._load_packed_block = count_and_pack
    count, os.environ["PACKED"] = int(os.environ.get("PACKED", 0)), "0"
    return count


def test_workers_cache_packed_blocks_between_passes(client, blobs):
    x = da.from_array(np.nan_to_num(blobs[0]), chunks=(700, -1))
    client.run(_pop_packed_block_count)
    td.cmeans(x, 4, m=2, max_iter=10, tol=0)
    assert sorted(client.run(_pop_packed_block_count).values()) == [2, 2]


@pytest.mark.parametrize("call", ["knn", "cmeans"])
def test_result_is_invariant_to_a_killed_worker(call, client, rows, blobs, tmp_path):
    client.wait_for_workers(2)
    pids_to_kill = list(client.run(os.getpid).values())[:1]

    def kill_worker(done, total):
        if pids_to_kill and done > (total / 3 if call == "knn" else 2):
            os.kill(pids_to_kill.pop(), signal.SIGKILL)

    if call == "knn":
        x = FORMS["memory map"](rows, tmp_path / "x")
        assert_bitwise_equal(td.knn(x, k=5, memory=SMALL_MEMORY, progress=kill_worker), td.knn(rows, k=5))
    else:
        x, options = da.from_array(np.nan_to_num(blobs[0])), {"m": 2, "max_iter": 8, "tol": 0}
        expected = td.cmeans(x, 4, **options)
        assert_bitwise_equal(td.cmeans(x, 4, progress=kill_worker, **options).centers, expected.centers)
    assert not pids_to_kill
