"""Damaged checkpoints are recomputed or refused, and jobs leave each other's files alone."""

import json
import os
import random
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from tests.cli.conftest import tiledist  # noqa: F401
from tests.outofcore.test_batch import (  # noqa: F401
    COMMANDS,
    SMALL_MEMORY,
    inputs,
    run_and_read_output,
    saved_partitions,
)
from tiledist.runtime.checkpoints import PartitionStore
from tiledist.runtime.locks import try_lock

# ruff: noqa: F811
KNN = COMMANDS["knn"]


def find_part(pattern):
    return min(Path().glob(f"*.parts/*/{pattern}"))


def overwrite_bytes(path, offset, content):
    with path.open("rb+") as file:
        file.seek(offset)
        file.write(content)


def interrupt_job(tiledist, saved_partitions, *command):
    saved_partitions.capacity = 6
    assert tiledist(*command, *SMALL_MEMORY).status == 1
    saved_partitions.capacity = np.inf
    saved_partitions.clear()


def run_shards(tiledist, *command):
    for shard in ("1/2", "2/2"):
        outcome = tiledist(*command, "--shard", shard)
        assert outcome.status == 0, outcome.err


def shift_layout():
    manifest = json.loads((path := find_part("manifest.json")).read_text())
    manifest["layout"][0][1] -= 1
    path.write_text(json.dumps(manifest))


def swap_partitions():
    first, second = sorted(Path().glob("*.parts/*/part-*.npz"))[:2]
    first_content = first.read_bytes()
    shutil.copy(second, first)
    second.write_bytes(first_content)


DAMAGES = {
    "empty manifest": lambda: find_part("manifest.json").write_text(""),
    "null manifest": lambda: find_part("manifest.json").write_text("null"),
    "deleted manifest": lambda: find_part("manifest.json").unlink(),
    "shifted layout": shift_layout,
    "swapped partitions": swap_partitions,
    "partition without arrays": lambda: np.savez(find_part("part-*.npz")),
}


@pytest.mark.parametrize("name", ["knn", "matrix"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_job_resumes_with_another_memory_budget(name, damage, tiledist, saved_partitions):
    interrupt_job(tiledist, saved_partitions, *COMMANDS[name])
    DAMAGES[damage]()
    resumed = run_and_read_output(tiledist, *COMMANDS[name], "--memory", 120_000)
    assert not list(Path().glob("*.parts")) and resumed == run_and_read_output(tiledist, *COMMANDS[name])


@pytest.mark.parametrize("damage", DAMAGES)
def test_merge_refuses_damaged_shards_until_they_run_again(damage, tiledist):
    expected = run_and_read_output(tiledist, *KNN)
    run_shards(tiledist, *KNN)
    DAMAGES[damage]()
    assert "damaged; run the shards again" in tiledist("merge", "out.csv").error
    run_shards(tiledist, *KNN)
    Path("out.csv").unlink()
    assert tiledist("merge", "out.csv").status == 0 and Path("out.csv").read_bytes() == expected


@pytest.mark.parametrize("damage", ["truncated", "empty", "header", "element", "mirror"])
def test_only_damaged_blocks_of_a_matrix_are_recomputed(damage, tiledist, saved_partitions):
    np.save("x.npy", np.random.default_rng(0).random((200, 130), np.float32))  # Long rows have a mirrored matrix.
    command = "pairwise", "x.npy", "-o", "out.npy"
    interrupt_job(tiledist, saved_partitions, *command)
    done_names, path = {path.stem for path in Path().glob("*.parts/*/part-*.npz")}, find_part("matrix.npy")
    row, column = map(int, max(name for name in done_names if name[-1] != name[-3]).split("-")[1:])
    bounds = json.loads(find_part("manifest.json").read_text())["layout"][0]
    if damage in ("truncated", "empty"):
        os.truncate(path, 1000 if damage == "truncated" else 0)
    elif damage == "header":
        overwrite_bytes(path, 0, bytes(64))
    else:
        np.load(path, "r+")[(bounds[row], bounds[column])[:: 1 if damage == "element" else -1]] += 1
    resumed = run_and_read_output(tiledist, *command, *SMALL_MEMORY)
    redone_names = {"truncated": done_names, "empty": done_names, "header": set()}.get(damage, {f"part-{row}-{column}"})
    assert done_names & set(saved_partitions) == redone_names
    assert resumed == run_and_read_output(tiledist, *command)


@pytest.mark.parametrize("file", ["zarr.json", "c/0/0"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 20)], ids=["deleted", "truncated"])
def test_damaged_zarr_matrix_is_recomputed(file, damage, tiledist, saved_partitions):
    command = "pairwise", "q.npy", "-o"
    interrupt_job(tiledist, saved_partitions, *command, "out.zarr")
    damage(find_part("matrix.zarr") / file)
    (find_part("matrix.zarr") / "c/0/0.partial").touch()
    assert tiledist(*command, "out.zarr", *SMALL_MEMORY).status == tiledist(*command, "out.npy").status == 0
    assert_array_equal(zarr.open_array("out.zarr")[...], np.load("out.npy"))
    assert os.listdir("out.zarr/c/0") == ["0"]


@pytest.mark.parametrize("is_released", [False, True])
def test_no_bit_flip_or_truncation_changes_a_loaded_partition(is_released, tmp_path):
    arrays, path = {"indices": np.arange(700), "distances": np.ones(3)}, tmp_path / "part.npz"
    store, rng = PartitionStore(tmp_path, {"layout": {}} if is_released else None), random.Random(0)
    np.savez(path, **arrays) if is_released else store.save("part", arrays)
    content = path.read_bytes()
    assert store.load("part").keys() == arrays.keys()
    for offset in [*range(200), *range(5750, len(content))]:
        flipped = content[:offset] + bytes([content[offset] ^ 1 << rng.randrange(8)]) + content[offset + 1 :]
        for damaged in (flipped, content[:offset]):
            path.write_bytes(damaged)
            if (loaded := store.load("part")) is not None:
                np.testing.assert_equal(loaded, arrays)


def test_finished_job_keeps_other_jobs_and_merge_asks_which(tiledist, saved_partitions):
    commands = {metric: (*KNN, "--metric", metric) for metric in ("cityblock", "chebyshev")}
    expected = {metric: run_and_read_output(tiledist, *command) for metric, command in commands.items()}
    saved_partitions.clear()
    interrupt_job(tiledist, saved_partitions, *KNN, "--metric", "sqeuclidean")
    for command in commands.values():
        run_shards(tiledist, *command)
    assert "they are not used" in tiledist(*KNN, *SMALL_MEMORY).err
    job = re.search(r"(\w+) \(2 of 2 shards done, metric=cityblock\)", tiledist("merge", "out.csv").error)[1]
    assert "has no job 'x'" in tiledist("merge", "out.csv", "--job", "x").error
    for metric, options in (("cityblock", ["--job", job]), ("chebyshev", [])):
        assert tiledist("merge", "out.csv", *options).status == 0 and Path("out.csv").read_bytes() == expected[metric]
    assert "resuming: 6 " in tiledist(*KNN, "--metric", "sqeuclidean", *SMALL_MEMORY).err
    assert not list(Path().glob("*.parts"))


@pytest.mark.skipif(sys.platform == "win32", reason="it needs file locks")
@pytest.mark.parametrize("is_running", [False, True])
def test_job_on_an_earlier_input_is_removed_unless_it_is_running(is_running, tiledist, saved_partitions, rows):
    interrupt_job(tiledist, saved_partitions, *KNN)
    np.save("x.npy", rows + 1)
    with ExitStack() as locks:
        assert not is_running or try_lock(find_part("job.lock"), locks)
        assert tiledist(*KNN, *SMALL_MEMORY).status == 0
    assert len(list(Path().glob("*.parts/*/part-*.npz"))) == 6 * is_running


@pytest.mark.parametrize("source", ["formula.py", "merge_test_formula"])
def test_merge_runs_only_the_formula_that_its_command_line_names(source, tiledist, tmp_path, monkeypatch):
    code = "import tiledist\nprint('ran {}')\nmeasure = tiledist.custom(lambda x, y: {} * abs(x - y))"
    file_name, metric = source.removesuffix(".py") + ".py", f"{source}:measure"
    Path(file_name).write_text(code.format("theirs", 2))
    expected = run_and_read_output(tiledist, *KNN, "--metric", metric)
    Path("out.csv").unlink()
    run_shards(tiledist, *KNN, "--metric", metric)
    (tmp_path / "home").mkdir()
    monkeypatch.chdir("home")

    def run_merge(factor, *options):
        sys.modules.pop(source, None)
        Path(file_name).write_text(code.format("mine", factor))
        outcome = tiledist("merge", "../out.csv", *options)
        assert "theirs" not in outcome.err
        return outcome

    assert "pass it as --metric" in run_merge(2).error
    assert "another formula" in run_merge("3.0", "--metric", metric).error
    assert run_merge(2, "--metric", metric).status == 0 and (tmp_path / "out.csv").read_bytes() == expected
    sys.modules.pop(source, None)
