"""Commands as batch jobs: resumed, sharded, dry-run and killed."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from tests.cli.conftest import tiledist  # noqa: F401
from tests.outofcore.stores import FORMS
from tiledist.runtime.checkpoints import PartitionStore

# ruff: noqa: F811
COMMANDS = {
    "knn": ("knn", "x.npy", "-k", 4, "-o", "out.csv"),
    "queries": ("knn", "x.npy", "-q", "q.npy", "-k", 4, "--metric", "seuclidean", "-o", "out.csv"),
    "radius": ("radius", "x.npy", "-r", 3.5, "-o", "out.csv"),
    "dedupe": ("dedupe", "x.npy", "-r", 2.5, "-o", "out.csv"),
    "sets": ("knn", "x.npy", "-k", 4, "--metric", "dice", "-o", "out.csv"),
    "matrix": ("pairwise", "x.npy", "q.npy", "-o", "out.npy"),
    "condensed": ("pairwise", "x.npy", "--condensed", "-o", "out.npy"),
    "table": ("pairwise", "q.npy", "-o", "out.csv"),
    "cmeans": ("cmeans", "x.npy", "-c", 3, "-m", 1.2, "--max-iter", 12, "--tol", 0, "--no-accelerate", "-o", "out.csv"),
}
SMALL_MEMORY = "--memory", 15_000


@pytest.fixture(autouse=True)
def inputs(tmp_path, rows, queries):
    np.save(tmp_path / "x.npy", rows)
    np.save(tmp_path / "q.npy", queries)


def run_and_read_output(run, *command):
    """Run a command, which must succeed, and return the bytes of its output file."""
    outcome = run(*command)
    assert outcome.status == 0, outcome.err
    return Path(command[command.index("-o") + 1]).read_bytes()


@pytest.fixture
def saved_partitions(monkeypatch):
    """Return the list of saved partitions. Saving raises ENOSPC once it has `capacity` entries."""
    save = PartitionStore.save

    class SavedPartitions(list):
        capacity = np.inf

    def save_or_raise(store, name, arrays):
        if len(saved) >= saved.capacity:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(store, name, arrays)
        saved.append(name)

    saved = SavedPartitions()
    monkeypatch.setattr(PartitionStore, "save", save_or_raise)
    return saved


@pytest.mark.parametrize("name", COMMANDS)
def test_failed_job_preserves_the_previous_output_and_resumes(name, tiledist, saved_partitions):
    command, output = (*COMMANDS[name], *SMALL_MEMORY), Path(COMMANDS[name][-1])
    expected, partition_names = run_and_read_output(tiledist, *command), sorted(saved_partitions)
    assert name == "cmeans" or expected == run_and_read_output(tiledist, *COMMANDS[name])
    output.write_text("earlier")
    saved_partitions.clear()
    saved_partitions.capacity = len(partition_names) // 2
    failed = tiledist(*command)
    assert failed.status == 1 and "No space left" in failed.err and output.read_text() == "earlier"
    saved_partitions.capacity = np.inf
    resumed = tiledist(*command, "--threads", 1)
    assert f"resuming: {len(partition_names) // 2} " in resumed.err
    assert output.read_bytes() == expected and sorted(saved_partitions) == partition_names
    assert sorted(os.listdir()) == sorted(["x.npy", "q.npy", output.name])


@pytest.mark.parametrize("change", ["input", "option", "version", "corruption", "missing matrix"])
def test_stale_or_corrupt_partitions_are_recomputed(change, tiledist, saved_partitions, rows, monkeypatch):
    command = COMMANDS["matrix" if change == "missing matrix" else "knn"]
    saved_partitions.capacity = 6
    assert tiledist(*command, *SMALL_MEMORY).status == 1
    saved_partitions.capacity = np.inf
    if change == "input":
        before = os.stat("x.npy")
        np.save("x.npy", rows[::-1])
        os.utime("x.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "option":
        command = *command, "--metric", "cityblock"
    elif change == "version":
        monkeypatch.setattr("tiledist.cli.batch.__version__", "9")
    elif change == "corruption":
        for path in Path().glob("*.parts/*/part*.npz"):
            path.write_bytes(path.read_bytes()[:400] + b"\x07" * 8 + path.read_bytes()[408:])
    else:
        next(Path().glob("*.parts/*/matrix.npy")).unlink()
    assert run_and_read_output(tiledist, *command, *SMALL_MEMORY) == run_and_read_output(tiledist, *command)
    assert len(saved_partitions) == len(set(saved_partitions)) + 6


def test_changed_formula_invalidates_the_checkpoint(tiledist, saved_partitions):
    command = *COMMANDS["knn"], "--metric", "formula.py:measure"
    source = "import tiledist\nmeasure = tiledist.custom(lambda x, y: {} * abs(x - y))"
    Path("formula.py").write_text(source.format(2))
    saved_partitions.capacity = 3
    assert tiledist(*command, *SMALL_MEMORY).status == 1
    saved_partitions.capacity = np.inf
    Path("formula.py").write_text(source.format(3))
    assert run_and_read_output(tiledist, *command, *SMALL_MEMORY) == run_and_read_output(tiledist, *command)


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "cmeans"])
def test_merged_shards_equal_the_unsharded_result(name, tiledist, saved_partitions, tmp_path, monkeypatch):
    command, output = COMMANDS[name], tmp_path / COMMANDS[name][-1]
    expected = run_and_read_output(tiledist, *command)
    output.unlink()
    for shard in (3, 1):
        assert tiledist(*command, "--shard", f"{shard}/3").status == 0
    premature_merge = tiledist("merge", output)
    assert premature_merge.status == 1 and "missing or unfinished: 2/3;" in premature_merge.err and not output.exists()
    assert tiledist(*command, "--shard", "2/3", *SMALL_MEMORY).status == 0
    monkeypatch.chdir(tmp_path.parent)
    assert tiledist("merge", output).status == 0
    assert output.read_bytes() == expected and len(set(saved_partitions)) == len(saved_partitions) > 9
    assert not list(tmp_path.glob("*.parts"))


def test_mismatched_shards_are_not_merged(tiledist, rows):
    command = COMMANDS["knn"]
    assert "no shards to merge" in tiledist("merge", "out.csv").err
    assert "I from 1 to N" in tiledist(*command, "--shard", "0/2").err
    assert "--shard needs -o" in tiledist(*command[:-2], "--shard", "1/2").err
    tiledist(*command, "--shard", "1/2")
    tiledist(*command, "--shard", "2/2", "--metric", "cityblock")
    assert "choose one with --job" in tiledist("merge", "out.csv").err
    tiledist(*command, "--shard", "1/2", "--metric", "cityblock")
    np.save("x.npy", rows + 1)
    assert "x.npy has changed" in tiledist("merge", "out.csv").err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_dry_run_prints_the_plan_and_writes_nothing(name, tiledist):
    plan = tiledist(*COMMANDS[name], *SMALL_MEMORY, "--dry-run")
    assert plan.status == 0 and {"blocks", "memory", "output"} < {line.split(":")[0] for line in plan.out.splitlines()}
    assert name != "matrix" or "330 x 150 float32, 198.0 kB" in plan.out
    assert sorted(os.listdir()) == ["q.npy", "x.npy"]


def test_commands_read_hdf5(tiledist, rows, tmp_path):
    FORMS["hdf5"](rows, tmp_path / "x").file.close()
    assert tiledist("knn", "x.h5", "-k", 2, *SMALL_MEMORY).table == tiledist("knn", "x.npy", "-k", 2).table


def test_commands_read_and_write_stores(tiledist, rows, tmp_path):
    expected = tiledist("knn", "x.npy", "-k", 2).table
    FORMS["zarr"](rows, tmp_path / "x")
    FORMS["parquet"](rows, tmp_path / "dataset")
    for name in ("x.zarr", "dataset", "dataset/part.0.parquet"):
        actual = tiledist("knn", name, "-k", 2, *SMALL_MEMORY).table
        assert actual == (expected if "part" not in name else tiledist("knn", name, "-k", 2).table)
    group = zarr.open_group("two.zarr", mode="w")
    group.create_array("a", data=rows[:5]), group.create_array("b/c", data=rows)
    assert "choose one of a, b/c with --array" in tiledist("knn", "two.zarr", "-k", 2).err
    assert tiledist("knn", "two.zarr", "-k", 2, "--array", "b/c").table == expected
    assert tiledist("pairwise", "x.zarr", "-o", "out.zarr", "--memory", "1MB").status == 0
    assert tiledist("pairwise", "x.npy", "-o", "out.npy").status == 0
    np.testing.assert_array_equal(zarr.open_array("out.zarr")[...], np.load("out.npy"))


def test_streamed_table_equals_the_loaded_table(tiledist, rows):
    late_values = pa.array([None] * 300 + [1.5] * 30, pa.float32())
    names = [f"n{i}" for i in range(len(rows))]
    pq.write_table(pa.table({"name": names, "a": rows[:, 0], "late": late_values, "b": rows[:, 1]}), "t.parquet", 100)
    for command in (("knn", "-k", 1), ("cmeans", "-c", 2, "-m", 2, "--sample-weight", "b", "--top", 0)):
        loaded, streamed = (
            tiledist(*command, "t.parquet", "--id", "name", *extra_options) for extra_options in ((), SMALL_MEMORY)
        )
        assert streamed.table == loaded.table and streamed.err.splitlines()[:2] == loaded.err.splitlines()[:2]


def test_corrupt_store_and_mismatched_schemas_are_reported(tiledist, rows, tmp_path):
    FORMS["zarr"](rows, tmp_path / "x")
    Path("x.zarr/c/1/0").write_bytes(b"junk")
    assert "x.zarr: rows 0 to 329 are damaged" in tiledist("knn", "x.zarr", "-k", 1).err
    Path("dataset").mkdir()
    pq.write_table(pa.table({"a": [1.0, 5.0]}), "dataset/1.parquet")
    pq.write_table(pa.table({"a": [2.0], "b": [3.0]}), "dataset/2.parquet")
    assert "only some of its files have the column 'b'" in tiledist("knn", "dataset", "-k", 1).err
    assert tiledist("knn", "dataset", "-k", 1, "--columns", "a").table[1] == ["0", "2", "1", "1"]


def test_missing_extra_is_reported(tiledist, monkeypatch):
    Path("x.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "needs h5py, of the extra hdf5" in tiledist("knn", "x.h5", "-k", 1).error


def test_commands_run_on_a_scheduler(tiledist, cluster):
    for name in ("queries", "matrix", "cmeans"):
        Path("expected").write_bytes(run_and_read_output(tiledist, *COMMANDS[name]))
        task_count = cluster.scheduler.n_tasks
        actual = run_and_read_output(
            tiledist, *COMMANDS[name], "--memory", 60_000, "--scheduler", cluster.scheduler_address
        )
        assert cluster.scheduler.n_tasks > task_count
        if name == "cmeans":
            np.testing.assert_allclose(
                *(np.loadtxt(path, delimiter=",", skiprows=1) for path in ("out.csv", "expected")), atol=1e-4
            )
        else:
            assert actual == Path("expected").read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
def test_killed_processes_resume_to_the_same_result(tiledist):
    np.save("x.npy", np.random.default_rng(0).random((1300, 12), np.float32))
    expected, rng = run_and_read_output(tiledist, *COMMANDS["knn"]), random.Random(0)
    Path("out.csv").write_text("earlier")
    command = [*map(str, COMMANDS["knn"] + SMALL_MEMORY)]

    def get_partition_mtimes():
        return {path.name: path.stat().st_mtime_ns for path in Path().glob("*.parts/*/part*.npz")}

    for signal_number in (signal.SIGKILL, signal.SIGTERM):
        before, deadline = get_partition_mtimes(), time.monotonic() + 120
        with subprocess.Popen([sys.executable, "-m", "tiledist", *command], stderr=subprocess.PIPE) as process:
            target_count = len(before) + rng.randrange(1, 30)
            while len(get_partition_mtimes()) < target_count and process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.002)
            process.send_signal(signal_number)
            assert b"Traceback" not in process.communicate(timeout=30)[1]
        assert process.returncode == (143 if signal_number == signal.SIGTERM else -signal_number)
        assert Path("out.csv").read_text() == "earlier" and before.items() < get_partition_mtimes().items()
    assert json.loads(next(Path().glob("*.parts/*/manifest.json")).read_text())["format"] == 1
    assert run_and_read_output(tiledist, *command) == expected
