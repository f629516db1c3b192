"""Commands that are killed at random times and run again, compared with an undisturbed run. POSIX only."""

import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tiledist as td

from .harness import Measurement

_KILLS_PER_JOB = 25
_SIGNALS = signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP
_INDEX_NAME = "rows.index"
_JOBS = {
    "knn": "knn ../rows.npy -k 5 --memory 1MB -o near.parquet",
    "dedupe --kept": "dedupe ../shards --id id -r 0.2 --memory 1MB -o groups.csv --kept kept/",
    "index add": f"index add {_INDEX_NAME} ../added.npy",
    "cmeans": "cmeans ../rows.npy -c 6 -m 1.3 --max-iter 80 --tol 0 --no-accelerate --memory 500kB -o labels.csv",
}


def _write_inputs(directory: Path) -> None:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((12_000, 16), np.float32) + 4 * rng.integers(0, 2, (12_000, 1)).astype(np.float32)
    rows[rng.choice(len(rows), 2000)] = rows[:2000] + 0.01
    np.save(directory / "rows.npy", rows)
    np.save(directory / "added.npy", rng.standard_normal((1_000_000, 16), np.float32))
    td.Index(rows, device="cpu").save(directory / _INDEX_NAME)
    (directory / "shards").mkdir()
    for number, indices in enumerate(np.array_split(np.arange(len(rows)), 24)):
        table = pa.table({"id": indices, "vector": pa.FixedSizeListArray.from_arrays(rows[indices].ravel(), 16)})
        pq.write_table(table, directory / "shards" / f"{number:02}.parquet")


def _run_command(arguments: list[str], directory: Path, timeout: float | None = None, signal_number: int = 0) -> int:
    """Run a command, send it a signal after `timeout` seconds, and return its exit status."""
    command = [sys.executable, "-m", "tiledist", *arguments]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            process.send_signal(signal_number)
    return process.returncode


def _time_command(arguments: list[str], directory: Path) -> float:
    start_time = time.perf_counter()
    if status := _run_command(arguments, directory):
        raise RuntimeError(f"tiledist {' '.join(arguments)} exited with status {status}")
    return time.perf_counter() - start_time


def _reset_directory(directory: Path, job: str) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    if job == "index add":
        shutil.copytree(directory.parent / _INDEX_NAME, directory / _INDEX_NAME)


def _read_outputs(directory: Path) -> dict[str, object]:
    """Return the content of every file. An index has random file names, so its search results stand for it."""
    if (directory / _INDEX_NAME).exists():
        index = td.Index.load(directory / _INDEX_NAME, device="cpu")
        return {_INDEX_NAME: (len(index), *(array.tobytes() for array in index.knn(np.eye(16, dtype="f4"), k=50)))}
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def _measure_job(job: str, directory: Path, rng: random.Random) -> Measurement:
    arguments, durations = _JOBS[job].split(), []
    for _ in range(2):  # The first run may compile kernels.
        _reset_directory(directory, job)
        initial = _read_outputs(directory)
        durations.append(_time_command(arguments, directory))
    expected, startup_seconds = _read_outputs(directory), _time_command(["--version"], directory)
    kill_count = failure_count = unfinished_count = 0
    while kill_count < _KILLS_PER_JOB:
        _reset_directory(directory, job)
        timeout = rng.uniform(startup_seconds, min(durations))
        if _run_command(arguments, directory, timeout, rng.choice(_SIGNALS)) == 0:  # It ended before the signal.
            continue
        outputs = _read_outputs(directory)
        kill_count, unfinished_count = kill_count + 1, unfinished_count + bool(outputs.keys() - expected.keys())
        is_atomic = all(outputs.get(name) in (initial.get(name), content) for name, content in expected.items())
        # Unlike the other commands, an addition that was committed must not be repeated.
        status = 0 if job == "index add" and outputs == expected else _run_command(arguments, directory)
        failure_count += bool(status) or not is_atomic or _read_outputs(directory) != expected
    detail = f"{kill_count} kills" + f", {unfinished_count} of which left files to resume" * (job != "index add")
    return Measurement(f"{job}: kills that changed the outcome", failure_count, "", 0, True, detail)


def measure_random_kills(seed: int) -> Iterator[Measurement]:
    """100 kills by SIGKILL, SIGTERM or SIGHUP. An output must be absent or complete, and identical after a rerun."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as directory:
        _write_inputs(Path(directory))
        for job in _JOBS:
            yield _measure_job(job, Path(directory, "run"), rng)


BENCHMARKS = (measure_random_kills,)
