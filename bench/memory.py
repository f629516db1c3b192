"""Commands under --memory: their peak memory and time at one and ten times the size, and the cost of a small budget."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from scipy import sparse

import tiledist as td
from tiledist.runtime.context import RunContext

from .harness import Measurement, format_duration, measure_best_times, measure_command, measure_peak_megabytes

_BUDGET = "50MB"
_SMALL_ROW_COUNT = 200_000
_ADDED_ROW_COUNT = 9 * _SMALL_ROW_COUNT
_MAX_GROWTH_MEGABYTES = 50
"""The budget, which the smaller job may not fill. The bytes that docs/scale.md lists for each row come on top."""

type InputWriter = Callable[[Path, np.random.Generator, int], object]


def _make_words(generator: np.random.Generator, row_count: int) -> list[str]:
    return generator.integers(97, 123, (row_count, 20), np.uint8).view("S20").astype(str).ravel().tolist()


def _make_table(generator: np.random.Generator, row_count: int) -> pa.Table:
    levels = pa.array(["red", "green", "blue", "black"])
    columns = {f"size{index}": generator.random(row_count).round(4) for index in range(4)}
    return pa.table(columns | {f"color{i}": levels.take(generator.integers(4, size=row_count)) for i in range(3)})


def _write_fingerprints(path: Path, generator: np.random.Generator, row_count: int) -> None:
    with path.open("w") as file:
        file.writelines(
            f"{row.tobytes().hex()}\tid\n" for row in generator.integers(256, size=(row_count, 64), dtype="u1")
        )


def _write_sparse(path: Path, generator: np.random.Generator, row_count: int) -> None:
    columns = (np.arange(16) * 600 + generator.integers(600, size=(row_count, 16))).ravel()
    matrix = sparse.csr_array(
        (generator.random(len(columns)), columns, np.arange(row_count + 1) * 16), (row_count, 9600)
    )
    sparse.save_npz(path, matrix, compressed=False)


def _write_dense(feature_count: int, path: Path, generator: np.random.Generator, row_count: int) -> None:
    np.save(path, generator.random((row_count, feature_count), np.float32))


_INPUTS: dict[str, tuple[str, InputWriter]] = {
    "dense.npy": ("euclidean", partial(_write_dense, 32)),
    "strings.txt": ("levenshtein", lambda path, *arguments: path.write_text("\n".join(_make_words(*arguments)))),
    "strings.csv": (
        "levenshtein",
        lambda path, *arguments: path.write_text("\n".join(["name", *_make_words(*arguments)])),
    ),
    "bits.fps": ("tanimoto", _write_fingerprints),
    "sparse.npz": ("cosine", _write_sparse),
    "table.csv": ("gower", lambda path, *arguments: pyarrow.csv.write_csv(_make_table(*arguments), path)),
    "table.parquet": ("gower", lambda path, *arguments: pyarrow.parquet.write_table(_make_table(*arguments), path)),
}


def _write_inputs(directory: Path, name: str, write: InputWriter, *row_counts: int) -> list[Path]:
    paths = [directory / f"{row_count}-{name}" for row_count in row_counts]
    for path, row_count in zip(paths, row_counts, strict=True):
        write(path, np.random.default_rng(row_count), row_count)
    return paths


def _measure_growth(label: str, paths: list[Path], growth_bytes: int, *arguments: Any) -> Iterator[Measurement]:
    """Run a command on a small file, to compile and then to measure, and on one of ten times its size."""
    command, *flags = arguments
    runs = [measure_command(command, path, *flags, "--memory", _BUDGET) for path in (paths[0], *paths)]
    _, (small_megabytes, small_seconds), (large_megabytes, large_seconds) = runs
    target = _MAX_GROWTH_MEGABYTES + round(growth_bytes / 1e6)
    detail = f"{small_megabytes:.0f} to {large_megabytes:.0f} MB"
    yield Measurement(f"{label}: peak growth", large_megabytes - small_megabytes, " MB", target, True, detail)
    detail = f"{format_duration(small_seconds)} to {format_duration(large_seconds)}"
    yield Measurement(f"{label}: CPU time", large_seconds / small_seconds, "x", 15, True, detail)


def measure_input_types() -> Iterator[Measurement]:
    """200,000 and 2,000,000 rows of each input type with --memory 50MB. The searches have 8 queries."""
    for name, (metric, write) in _INPUTS.items():
        with tempfile.TemporaryDirectory(prefix="tiledist-bench-") as directory:
            queries, *paths = _write_inputs(Path(directory), name, write, 8, _SMALL_ROW_COUNT, 10 * _SMALL_ROW_COUNT)
            flags = "--metric", metric, "-o", Path(directory, "out.npz")
            yield from _measure_growth(f"{name}, knn", paths, 0, "knn", "-q", queries, "-k", 10, *flags)
            yield from _measure_growth(f"{name}, dedupe -r 0", paths, 100 * _ADDED_ROW_COUNT, "dedupe", "-r", 0, *flags)
            if name in ("dense.npy", "strings.txt", "bits.fps", "sparse.npz", "table.parquet"):
                yield from _measure_growth(f"{name}, radius", paths, 0, "radius", "-q", queries, "-r", 0.1, *flags)


def measure_reductions() -> Iterator[Measurement]:
    """200,000 and 2,000,000 x 3 with --memory 50MB, each against itself."""
    commands = {
        "knn -k 5": (0, ".parquet"),
        "radius -r 0.002": (16, ".csv"),
        "radius -r inf -k 5": (16, ".npz"),
        **{f"dedupe -r 0.001 --method {method}": (100, ".npz") for method in ("leader", "butina", "chain")},
    }
    with tempfile.TemporaryDirectory(prefix="tiledist-bench-") as directory:
        row_counts = _SMALL_ROW_COUNT, 10 * _SMALL_ROW_COUNT
        paths = _write_inputs(Path(directory), "x.npy", partial(_write_dense, 3), *row_counts)
        for command, (row_bytes, suffix) in commands.items():
            yield from _measure_growth(
                command, paths, row_bytes * _ADDED_ROW_COUNT, *command.split(), "-o", Path(directory, f"o{suffix}")
            )


def measure_cmeans() -> Iterator[Measurement]:
    """2,000,000 and 20,000,000 x 4 with --memory 50MB. Both fill the budget, so only the labels may grow."""
    with tempfile.TemporaryDirectory(prefix="tiledist-bench-") as directory:
        paths = _write_inputs(Path(directory), "x.npy", partial(_write_dense, 4), 2_000_000, 20_000_000)
        for suffix in ".parquet", ".npz":
            arguments = "cmeans", "-c", 4, "-m", 2, "--max-iter", 3, "-o", Path(directory, f"out{suffix}")
            yield from _measure_growth(f"cmeans to {suffix}", paths, 8 * 18_000_000, *arguments)


def measure_outputs() -> Iterator[Measurement]:
    """Results of 2 and 20 million pairs with --memory 50MB."""
    with tempfile.TemporaryDirectory(prefix="tiledist-bench-") as directory:
        paths = _write_inputs(Path(directory), "x.npy", partial(_write_dense, 32), 1414, 4472)
        for command, suffix in [
            *(("radius -r inf", suffix) for suffix in (".npz", ".parquet", ".csv")),
            ("pairwise", ".npz"),
        ]:
            output = Path(directory, f"out{suffix}")
            yield from _measure_growth(f"{command} to {suffix}", paths, 0, *command.split(), "-o", output)


def _measure_slowdown(label: str, call: Callable[..., object], memory: str) -> Measurement:
    times = measure_best_times({"limited": partial(call, memory=memory), "default": call}, 2)
    detail = f"{format_duration(times['limited'])} against {format_duration(times['default'])}"
    return Measurement(f"{label}, memory={memory}", times["limited"] / times["default"], "x", 3, True, detail)


def time_small_budgets() -> Iterator[Measurement]:
    """The time with a small budget, over that with the default."""
    generator = np.random.default_rng(0)
    points = generator.random((1_000_000, 3))
    yield _measure_slowdown("knn, 1,000,000 x 3", partial(td.knn, points, k=10), "20MB")
    yield _measure_slowdown("radius, 1,000,000 x 3", partial(td.radius, points, r=0.01), "20MB")
    for method in "leader", "butina", "chain":
        call = partial(td.duplicates, points, r=0.001, method=method)
        yield _measure_slowdown(f"duplicates by {method}, 1,000,000 x 3", call, "20MB")
    vectors = (generator.normal(size=(60_000, 8)) @ generator.normal(size=(8, 128))).astype(np.float32)
    call = partial(td.radius, vectors, r=12, context=RunContext(strategy="prune"))
    yield _measure_slowdown("pruned radius, 60,000 x 128 of rank 8", call, "22MB")
    yield _measure_slowdown(
        "screened knn, 30,000 x 64", partial(td.knn, generator.random((30_000, 64), "f4"), k=10), "5MB"
    )


def _measure_scaling(label: str, create_call: Callable[[int], Callable[[], object]], size: int) -> Measurement:
    times = measure_best_times({"small": create_call(size), "large": create_call(10 * size)}, 3)
    detail = f"{format_duration(times['small'])} to {format_duration(times['large'])}"
    return Measurement(label, times["large"] / times["small"], "x", 15, True, detail)


def time_linear_jobs() -> Iterator[Measurement]:
    """The time at ten times the size, for jobs that a scan would make quadratic."""
    words = _make_words(np.random.default_rng(0), 1_000_000)
    yield _measure_scaling(
        "duplicates(r=0), 100,000 distinct strings",
        lambda size: partial(td.duplicates, words[:size], r=0, metric="levenshtein"),
        100_000,
    )
    yield _measure_scaling(
        "knn, 100,000 identical rows of 32 columns",
        lambda size: partial(td.knn, np.ones((size, 32), np.float32), k=10),
        100_000,
    )
    yield _measure_scaling(
        "knn, 100 words and a string of 100 kB",
        lambda size: partial(td.knn, [*words[:100], "".join(words[: size // 20])], k=1, metric="levenshtein"),
        100_000,
    )


def measure_capped_lists() -> Iterator[Measurement]:
    """The peak memory of radius with k on 100,000 x 3."""
    setup = "import numpy as np, tiledist as td\nX = np.random.default_rng(0).random((100_000, 3))\n"
    for arguments, target in ("r=np.inf, k=170", 700), ("r=0.01, k=10_000", 100):
        megabytes = measure_peak_megabytes(f"{setup}td.radius(X[:20_000], {arguments})", f"td.radius(X, {arguments})")
        yield Measurement(f"radius({arguments})", megabytes, " MB", target, True)


BENCHMARKS = (
    measure_input_types,
    measure_reductions,
    measure_cmeans,
    measure_outputs,
    time_small_budgets,
    time_linear_jobs,
    measure_capped_lists,
)
