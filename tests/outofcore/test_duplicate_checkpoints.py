"""Checkpoints and shards of `duplicates`, and those that version 0.1.0 wrote."""

import hashlib
import json
import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tests.cli.conftest import tiledist  # noqa: F401
from tests.oracles import compute_butina_clusters, compute_leader_clusters
from tiledist.outofcore import search_tasks
from tiledist.runtime.checkpoints import Checkpoint
from tiledist.runtime.context import RunContext

# ruff: noqa: F811
PRIORITY = np.arange(330) % 7


def run_batch_job(directory, rows, shard_index=1, shard_count=None, is_merge=False, **arguments):
    """Call `duplicates` as a command does. The identity omits the arguments, so only the library distinguishes jobs."""
    device_type = "cpu" if is_merge else None
    with closing(Checkpoint(directory / "out.csv", {"shards": shard_count}, {}, print, device_type)) as checkpoint:
        context = RunContext(checkpoint, shard_index, shard_count, is_merge)
        return td.duplicates(rows, device="cpu", memory=25_000, context=context, **arguments)


@pytest.mark.parametrize("r", [2.5, 5], ids=["sparse", "dense"])
@pytest.mark.parametrize("variant", ["leader", "priority", "butina"])
def test_shards_merge_to_the_oracle_result(variant, r, rows, tmp_path, monkeypatch):
    matrix = td.cdist(rows, rows, device="cpu")
    arguments, expected = {
        "leader": ({}, compute_leader_clusters(matrix, r)),
        "priority": ({"priority": PRIORITY}, compute_leader_clusters(matrix, r, np.argsort(-PRIORITY, kind="stable"))),
        "butina": ({"method": "butina"}, compute_butina_clusters(matrix, r)),
    }[variant]
    for shard in (3, 1, 2):
        assert run_batch_job(tmp_path, rows, shard, 3, r=r, **arguments) is None
    monkeypatch.delattr(search_tasks, "_reduce_partition")  # A merge that searched a partition would now fail.
    assert_array_equal(run_batch_job(tmp_path, rows, 1, 3, is_merge=True, r=r, **arguments), expected)


def test_resumed_job_searches_only_the_missing_partitions(rows, tmp_path):
    expected = run_batch_job(tmp_path, rows, r=4)
    paths = sorted(tmp_path.glob("*.parts/*/part-*.npz"))
    for path in paths[::2]:
        path.unlink()
    inodes = [path.stat().st_ino for path in paths[1::2]]
    assert_array_equal(run_batch_job(tmp_path, rows, r=4), expected)
    assert len(paths) > 5 and all(map(Path.exists, paths)) and [path.stat().st_ino for path in paths[1::2]] == inodes


def test_methods_never_share_partitions(rows, tmp_path):
    for method in ("chain", "leader", "butina"):
        expected = td.duplicates(rows, r=3, method=method, device="cpu")
        assert_array_equal(run_batch_job(tmp_path, rows, r=3, method=method), expected)
    assert len(list(tmp_path.glob("*.parts/job-*"))) == 3


def write_released_shards():
    """Write version 0.1.0's checkpoint of `dedupe x.npy -r 1 -o out.csv` in two shards, in the current directory."""
    np.save("x.npy", np.arange(12.0)[:, None] * [1, 0] + 5 * (np.arange(12)[:, None] >= 8))
    manifest = json.loads(Path(__file__).with_name("chain-manifest-v1.json").read_text())
    path, status = os.path.realpath("x.npy"), os.stat("x.npy")
    manifest["options"]["file"] = path
    manifest |= {"folder": os.getcwd(), "inputs": {path: [status.st_size, status.st_mtime_ns, status.st_ctime_ns]}}
    identity = json.dumps(dict(list(manifest.items())[:7]), sort_keys=True)
    directory = Path("out.csv.parts", f"job-{hashlib.sha256(identity.encode()).hexdigest()[:24]}")
    directory.mkdir(parents=True)
    (directory / "manifest.json").write_text(json.dumps(manifest))
    links = {"0-0": [(1, 0), (2, 0)], "0-1": [(3, 2)], "1-1": [(4, 3), (5, 3)], "1-2": [(6, 5)], "2-2": [(7, 6)]}
    links |= {"2-3": [(9, 8)], "3-3": [(10, 9), (11, 9)], "0-2": [], "0-3": [], "1-3": []}
    for name, pairs in links.items():
        linked_rows, others = np.array(pairs, np.int64).reshape(-1, 2).T
        np.savez(directory / f"part-{name}.npz", rows=linked_rows, others=others)
    for shard in (1, 2):
        np.savez(directory / f"shard-{shard}.npz")


def test_released_shards_merge_to_connected_components(tiledist):
    write_released_shards()
    outcome = tiledist("merge", "out.csv")
    assert outcome.status == 0, outcome.err
    assert np.loadtxt("out.csv", int, delimiter=",", skiprows=1, usecols=1).tolist() == [0] * 8 + [8] * 4
