"""Out-of-core jobs: their peak memory, their speed relative to in-memory jobs, and their recovery from SIGKILL."""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np

import tiledist as td

from .harness import Measurement, compute_speedup, format_duration, measure_best_times, measure_command, measure_speedup

_FEATURE_COUNT = 128
_LARGE_ROW_COUNT = 7_812_500
"""4 GB of float32."""


def _make_rows(row_count: int, feature_count: int = _FEATURE_COUNT, seed: int = 0) -> np.ndarray:
    """Return rows in four overlapping clusters."""
    generator = np.random.default_rng(seed)
    rows = generator.random((row_count, feature_count), np.float32)
    rows += generator.integers(4, size=(row_count, 1)).astype(np.float32) / 2
    return rows


@contextmanager
def _create_temporary_directory(byte_count: float) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tiledist-bench-") as name:
        if shutil.disk_usage(name).free < 1.5 * byte_count:
            raise SystemExit(
                f"this benchmark needs {1.5 * byte_count / 1e9:.0f} GB free in {name}; set TMPDIR to another directory"
            )
        yield Path(name)


def _write_npy(path: Path, row_count: int) -> Path:
    header = {"descr": "<f4", "fortran_order": False, "shape": (row_count, _FEATURE_COUNT)}
    block = _make_rows(1 << 16)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for row_start in range(0, row_count, len(block)):
            (np.roll(block[: row_count - row_start], row_start // len(block), axis=1)).tofile(file)
        os.fsync(file.fileno())
    return path


def measure_memory() -> Iterator[Measurement]:
    """Commands with --memory 500MB on files of 0.4 and 4 GB."""
    with _create_temporary_directory(4.5e9) as directory:
        files = [
            _write_npy(directory / f"{row_count}.npy", row_count)
            for row_count in (70_000, _LARGE_ROW_COUNT // 10, _LARGE_ROW_COUNT)
        ]
        np.save(directory / "q.npy", _make_rows(128, seed=1))
        commands = {
            "knn, 128 queries": ("knn", "-q", directory / "q.npy", "-k", 10),
            "cmeans, 4 clusters, 3 passes": ("cmeans", "-c", 4, "-m", 2, "--max-iter", 3, "--tol", 0),
        }
        for name, arguments in commands.items():
            run_command = partial(measure_command, *arguments, "--memory", "500MB", "-o", directory / "out.parquet")
            _, (small_megabytes, small_seconds), (large_megabytes, large_seconds) = map(run_command, files)
            yield Measurement(
                f"{name}: peak memory on 4 GB",
                large_megabytes,
                " MB",
                1000,
                True,
                f"{small_megabytes:.0f} MB on 0.4 GB",
            )
            detail = f"{format_duration(large_seconds)} against {format_duration(small_seconds)}"
            yield Measurement(
                f"{name}: CPU time per row, at 10x the rows", large_seconds / small_seconds / 10, "x", 1.1, True, detail
            )


def time_memory_maps() -> Iterator[Measurement]:
    """A 512 MB file in the page cache, with memory="250MB", against the same rows in memory."""
    with _create_temporary_directory(1e9) as directory:
        mapped = np.load(_write_npy(directory / "x.npy", 1_000_000), mmap_mode="r")
        loaded, queries = np.array(mapped), _make_rows(500, seed=1)
        calls = {
            "knn, 500 in 1,000,000 x 128": lambda x, **options: td.knn(x, queries, k=10, **options),
            "cdist, 1,000,000 x 128 against 64": lambda x, **options: td.cdist(x, queries[:64], **options),
        }
        for name, call in calls.items():
            yield measure_speedup(
                name, partial(call, mapped, memory="250MB"), {"in memory": partial(call, loaded)}, 0.8, 3
            )
        self_search_calls = {"tiledist": partial(td.knn, mapped[:40_000], k=10, memory="50MB")}
        self_search_calls["in memory"] = partial(td.knn, loaded[:40_000], k=10)
        yield compute_speedup(
            'knn of 40,000 x 128 in itself, memory="50MB"', measure_best_times(self_search_calls, 2), 0.8
        )


def time_dask_arrays() -> Iterator[Measurement]:
    """Lazy results."""
    from dask_ml.metrics import pairwise_distances

    x, y = da.from_array(_make_rows(16_000), chunks=(2000, -1)), _make_rows(2000, seed=1)
    peer = {"dask-ml": lambda: pairwise_distances(x, y, metric="cityblock").compute()}
    yield measure_speedup(
        "cdist cityblock, 16,000 x 2,000 x 128", lambda: td.cdist(x, y, "cityblock").compute(), peer, 5, 3
    )
    large_array = da.random.default_rng(0).random((100_000_000, _FEATURE_COUNT), np.float32, chunks=(100_000, -1))
    for name, build_graph in (
        ("cdist", partial(td.cdist, large_array, large_array)),
        ("self knn", partial(td.knn, large_array, k=10)),
    ):
        yield Measurement(
            f"planning {name} of 100,000,000 x 128", measure_best_times({name: build_graph}, 2)[name], " s", 5, True
        )


def check_resume_after_kill() -> Iterator[Measurement]:
    """Twenty kill -9s of one command at random moments."""
    with _create_temporary_directory(1e8) as directory:
        np.save(directory / "x.npy", _make_rows(18_000, 32))
        arguments = "knn", directory / "x.npy", "-k", 5, "--metric", "cityblock", "--memory", "700kB", "--quiet", "-o"
        command, generator = [sys.executable, "-m", "tiledist", *map(str, arguments)], random.Random(0)

        def get_partition_mtimes() -> dict[str, int]:
            return {path.name: path.stat().st_mtime_ns for path in directory.glob("*.parts/*/part*.npz")}

        subprocess.run([*command, directory / "expected.csv"], check=True)
        kill_count = recomputed_count = 0
        for attempt in range(20):
            previous_mtimes = get_partition_mtimes()
            with subprocess.Popen([*command, directory / "out.csv"]) as process:
                # Most kills wait for work to begin, or they would all occur during startup.
                while attempt % 4 and process.poll() is None and len(get_partition_mtimes()) == len(previous_mtimes):
                    time.sleep(0.01)
                time.sleep(generator.uniform(0, 0.05 if attempt % 4 else 1))
                process.kill()
            kill_count += process.returncode == -signal.SIGKILL and not (directory / "out.csv").exists()
            recomputed_count += len(previous_mtimes.items() - get_partition_mtimes().items())
        detail = f"{len(get_partition_mtimes())} partitions were complete at the last kill"
        subprocess.run([*command, directory / "out.csv"], check=True)
        is_identical = (directory / "out.csv").read_bytes() == (directory / "expected.csv").read_bytes()
        yield Measurement("kills, resumed with identical output", kill_count * is_identical, "", 20, detail=detail)
        yield Measurement("complete partitions that were recomputed", recomputed_count, "", 0, True)


def check_distributed_cluster() -> Iterator[Measurement]:
    """Two worker processes on loopback, one of which is killed."""
    from distributed import Client, LocalCluster

    loopback_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        _create_temporary_directory(1e8) as directory,
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **loopback_options) as local_cluster,
        Client(local_cluster) as client,
    ):
        mapped = np.load(_write_npy(directory / "x.npy", 40_000), mmap_mode="r")
        search = partial(td.knn, queries=_make_rows(2000, seed=1), k=10)
        pids_to_kill = list(client.run(os.getpid).values())[:1]
        calls = {"tiledist": partial(search, mapped), "threads": partial(search, np.array(mapped))}
        yield compute_speedup("knn, 2,000 in 40,000 x 128, on two workers", measure_best_times(calls, 2), None)

        def kill_worker(done: int, total: int) -> None:
            if pids_to_kill and done > total / 3:
                os.kill(pids_to_kill.pop(), signal.SIGKILL)

        is_identical = all(map(np.array_equal, search(mapped, memory="20MB", progress=kill_worker), calls["threads"]()))
        yield Measurement("workers killed, with the same result", is_identical * (1 - len(pids_to_kill)), "", 1)


BENCHMARKS = measure_memory, time_memory_maps, time_dask_arrays, check_resume_after_kill, check_distributed_cluster
