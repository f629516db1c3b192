"""The calls for a case: through one of tiledist's interfaces, and the equivalent for a peer."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from scipy import sparse

import tiledist as td
from tiledist import sklearn as estimators

from ..harness import TimedCall
from ..peers import CMEANS_PASS_COUNT
from ..peers.task import CORE_COUNT, PackedBits, Task

PeerFunction = Callable[[Any, Any], Any]


class CallPair(NamedTuple):
    """tiledist's call, and a factory that makes a timed call from a peer's name and function."""

    tiledist_call: TimedCall
    make_peer_call: Callable[[str, PeerFunction], TimedCall]


def _get_fit_options(task: Task) -> dict[str, Any]:
    """Return the options of the peers' job: one start, and a fixed number of passes."""
    return {"metric": task.metric, "n_init": 1, "max_iter": CMEANS_PASS_COUNT, "tol": 0, "device": "cpu", **task.params}


def _run_task(task: Task, x: Any, y: Any) -> Any:
    options, queries = {"metric": task.metric, "device": "cpu", **task.params}, None if x is y else x
    match task.operation:
        case "matrix":
            return td.pdist(x, **options) if x is y else td.cdist(x, y, **options)
        case "paired":
            return td.paired(x, y, **options)
        case "knn":
            return td.knn(y, queries, k=task.k, **options)
        case "radius":
            return td.radius(y, queries, r=task.r, **options)
        case "duplicates":
            return td.duplicates(x, r=task.r, method="chain", **options)  # The peers find connected components.
    return td.cmeans(x, task.k, **_get_fit_options(task)).labels


def build_python_calls(task: Task, x: Any, y: Any, _: Path | None) -> CallPair:
    inputs = [td.Bits(*rows) if isinstance(rows, PackedBits) else rows for rows in (x, y)]
    return CallPair(partial(_run_task, task, inputs[0], inputs[x is not y]), lambda _, run: partial(run, x, y))


def build_dask_calls(task: Task, x: Any, y: Any, _: Path) -> CallPair:
    """Make the larger input a Dask array. A peer maps over its chunks if it is X, and otherwise computes it first."""

    def to_dask_array(rows: Any) -> Any:
        rows = np.array(rows, object) if isinstance(rows, list) else rows
        return da.from_array(rows, (-(-len(rows) // (2 * CORE_COUNT)), *rows.shape[1:]), name=False)

    lazy_x = to_dask_array(x) if len(x) >= len(y) else x
    lazy_y = lazy_x if x is y else to_dask_array(y) if len(y) >= len(x) else y

    def run_on_chunks(run: PeerFunction) -> Any:
        chunks = lazy_x.to_delayed().ravel()
        y_chunks = (
            lazy_y.to_delayed().ravel() if task.operation == "paired" else [dask.delayed(y, name="y")] * len(chunks)
        )
        results = dask.compute(*map(dask.delayed(run), chunks, y_chunks))
        return (
            tuple(map(np.concatenate, zip(*results, strict=True)))
            if task.operation == "knn"
            else np.concatenate(results)
        )

    def run_in_memory(run: PeerFunction) -> Any:
        rows = dask.compute(lazy_x) * 2 if x is y else dask.compute(lazy_x, lazy_y, traverse=False)
        return run(*rows)

    has_fitted_parameters = task.metric in ("seuclidean", "mahalanobis")
    can_map_chunks = (
        task.operation in ("matrix", "paired", "knn") and x is not y and lazy_x is not x and not has_fitted_parameters
    )
    return CallPair(
        lambda: dask.compute(_run_task(task, lazy_x, lazy_y))[0],
        lambda _, run: partial(run_on_chunks if can_map_chunks else run_in_memory, run),
    )


def build_scikit_learn_calls(task: Task, x: Any, y: Any, _: Path) -> CallPair:
    """Use the estimators. A peer's neighbors are also converted to a sparse graph."""
    if task.operation == "cmeans":
        model = estimators.FuzzyCMeans(task.k, random_state=0, **_get_fit_options(task))
        return CallPair(lambda: model.fit(x).labels_, lambda _, run: partial(run, x, y))
    options = {"metric": task.metric, "metric_params": task.params, "device": "cpu"}
    if task.metric == "haversine":
        options["metric_params"] = {"degrees": True, "unit": "m"}
    if task.operation == "knn":  # The transformer adds a neighbor, which in a self search is the row itself.
        k = task.k if x is y else max(task.k - 1, 1)
        mode = "connectivity" if task.k == 1 and x is not y else "distance"
        model = estimators.KNeighborsTransformer(n_neighbors=k, mode=mode, **options)
    else:
        model = estimators.RadiusNeighborsTransformer(radius=task.r, **options)

    def build_graph(run: PeerFunction) -> Any:
        result = run(x, y)
        if task.operation == "knn":
            distances, indices = (np.ravel(array) for array in result)
            result = np.arange(0, len(indices) + 1, len(indices) // task.shape[0]), indices, distances
        return sparse.csr_array(result[::-1], task.shape[:2])

    return CallPair(
        lambda: model.fit_transform(x) if x is y else model.fit(y).transform(x),
        lambda _, run: partial(build_graph, run),
    )


def _save_rows(rows: Any, stem: Path) -> Path:
    if isinstance(rows, list):
        (path := stem.with_suffix(".txt")).write_text("".join(f"{text}\n" for text in rows), "utf-8")
    elif sparse.issparse(rows):
        sparse.save_npz(path := stem.with_suffix(".npz"), rows, compressed=False)
    elif isinstance(rows, np.ndarray):
        np.save(path := stem.with_suffix(".npy"), rows)
    else:
        rows.to_parquet(path := stem.with_suffix(".parquet"))
    return path


def _run_module(*arguments: object) -> None:
    process = subprocess.run([sys.executable, "-m", *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)


def build_command_calls(task: Task, x: Any, y: Any, directory: Path) -> CallPair:
    """Use subprocesses that read and write files. The peer is a script that imports only its own library."""
    files = [_save_rows(x, directory / "x")] + ([] if x is y else [_save_rows(y, directory / "y")])
    (directory / "task").write_bytes(pickle.dumps(task))
    search_arguments = [files[-1], *(() if x is y else ("--queries", files[0])), "-o", directory / "ours.npz"]
    arguments = {
        "matrix": ["pairwise", *files, *["--condensed"] * (x is y), "-o", directory / "ours.npy"],
        "knn": ["knn", *search_arguments, "-k", task.k],
        "radius": ["radius", *search_arguments, f"--radius={task.r}"],
        "duplicates": ["dedupe", files[0], f"--radius={task.r}", "--method=chain", "-o", directory / "ours.csv"],
        "cmeans": [
            "cmeans",
            files[0],
            "-c",
            task.k,
            "--max-iter",
            CMEANS_PASS_COUNT,
            "--n-init",
            1,
            "--tol",
            0,
            "--top",
            0,
            "-o",
            directory / "ours.csv",
        ],
    }[task.operation]
    for name, value in task.params.items():
        arguments += ["--weights", _save_rows(value, directory / "w")] if name == "w" else [f"--{name}", value]
    arguments += ["--strings"] * (task.input_type == "strings" and task.metric == "hamming")
    return CallPair(
        partial(_run_module, "tiledist", *arguments, "--metric", task.metric, "--device", "cpu"),
        lambda name, _: partial(_run_module, "bench.peers", directory / "task", name, directory / "theirs", *files),
    )


INTERFACES = {
    "python": build_python_calls,
    "dask": build_dask_calls,
    "sklearn": build_scikit_learn_calls,
    "command": build_command_calls,
}
