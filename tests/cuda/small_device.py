"""Calls that exceed the memory of a fake GPU. test_simulator.py runs this file in the simulator."""

import re

import numpy as np
import pytest

import tiledist as td
from tests.cuda.strict_cupy import cuda
from tiledist.cli.app import run_cli

X = np.random.default_rng(0).integers(0, 9, (96, 2)).astype(np.float32)


def limit_device_memory(monkeypatch, capacity):
    monkeypatch.setitem(cuda.pools, 0, pool := cuda.Pool(capacity))
    return pool


def test_matrix_larger_than_device_memory_is_retried_with_smaller_blocks(monkeypatch):
    expected = td.cdist(X, X[:48], "cityblock", device="cpu")
    large_pool = limit_device_memory(monkeypatch, 1 << 30)
    td.cdist(X, X[:48], "cityblock", device="cuda")
    pool = limit_device_memory(monkeypatch, 6000)
    np.testing.assert_array_equal(td.cdist(X, X[:48], "cityblock", device="cuda"), expected)
    assert 0 < pool.peak <= 6000 < min(large_pool.peak, expected.nbytes)


def test_neighbor_lists_larger_than_device_memory_are_partitioned(monkeypatch):
    queries = np.tile(X, (2, 1))
    expected, pool = (
        td.knn(X[:8], queries, k=8, metric="cityblock", device="cpu"),
        limit_device_memory(monkeypatch, 17_000),
    )
    np.testing.assert_array_equal(td.knn(X[:8], queries, k=8, metric="cityblock", device="cuda"), expected)
    assert 0 < pool.peak < expected.distances.nbytes + expected.indices.nbytes


def test_memory_error_is_raised_if_no_block_fits(monkeypatch):
    limit_device_memory(monkeypatch, 50)
    with pytest.raises(MemoryError, match=r"cuda:0 ran out of memory even with .* use device='cpu'"):
        td.cdist(X, X, device="cuda")


def test_shards_merge_only_with_those_of_the_same_device_type(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X[:20])
    command = ["knn", "x.npy", "-k", "2", "--metric", "cityblock", "-o", "out.npz", "--shard"]
    assert run_cli([*command, "1/2", "--device", "cpu"]) == 0
    assert run_cli([*command, "2/2", "--gpus", "all"]) == 0
    assert run_cli(["merge", "out.npz"]) == 1
    merge = [
        "merge",
        "out.npz",
        "--job",
        re.search(r"(\w+) \(1 of 2 shards done, backend=cuda", capsys.readouterr().err)[1],
    ]
    assert run_cli(merge) == 1 and "missing or unfinished: 1/2" in capsys.readouterr().err
    assert run_cli([*command, "1/2", "--device", "cuda"]) == run_cli(merge) == 0
    with np.load("out.npz") as result:
        np.testing.assert_array_equal(result["indices"], td.knn(X[:20], k=2, metric="cityblock", device="cpu").indices)
