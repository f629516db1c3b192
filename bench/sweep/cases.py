"""Random benchmark cases: every measure, through every interface, in random shapes."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import tiledist as td

from ..peers import CMEANS_PASS_COUNT
from ..peers.task import Task

OPERATIONS = ("matrix", "paired", "knn", "radius", "duplicates")
_OPERATIONS_BY_INTERFACE = {
    "dask": OPERATIONS,
    "sklearn": ("knn", "radius"),
    "command": ("matrix", "knn", "radius", "duplicates"),
}
_CMEANS_METRICS = ("euclidean", "seuclidean", "mahalanobis", "cosine")
_CMEANS_VARIANT_METRICS = ("correlation", "nan_euclidean", "cityblock", "chebyshev")
_CURATION_OPERATIONS = {"allow": "knn", "same": "knn", "different": "knn", "against": "radius", "saved index": "knn"}
_FITTED_METRICS = ("seuclidean", "mahalanobis", "gower")
"""A peer would fit their parameters again on each subset of the rows."""
_MIN_CURATED_ROWS = 40

MAX_ROWS, _MAX_FEATURES, _MAX_K, MAX_ELEMENTS = 1_000_000, 20_000, 5_000, 20_000_000
_MIN_TERMS, _MAX_TERMS = 2e6, 1.5e9
_PEER_COST = {"minkowski": 25, "jensenshannon": 20, "gower": 30, "vincenty": 20, "haversine": 3, "kendall": 300}
_PEER_COST |= dict.fromkeys(("canberra", "nan_euclidean", "yule", "dice", "jaro", "jaro_winkler"), 2)
"""The divisor of a measure's term count, which limits its slowest peer to about a second."""
_FEATURE_COUNT_RANGES = {
    "places": (2, 2),
    "boxes": (4, 4),
    "table": (2, 60),
    "strings": (4, 300),
    "sparse": (100, _MAX_FEATURES),
}
_FEATURE_COUNT_RANGES |= dict.fromkeys(
    ("correlation", "spearman", "kendall", "nan_euclidean", "bits"), (4, _MAX_FEATURES)
)
_FEATURE_COUNT_RANGES |= {"mahalanobis": (1, 200)}


@dataclass(frozen=True)
class Case:
    """A task, its interface, and the parameters of its input data."""

    task: Task
    interface: str
    is_self: bool
    layout: str
    """"C", "Fortran" or "strided"; for sets also "packed"."""
    distribution: str
    has_duplicates: bool
    """Whether most rows are repeated many times."""
    seed: tuple[int, ...]

    def __str__(self) -> str:
        task, (n, m, feature_count) = self.task, self.task.shape
        shape = (
            f"{n}x{feature_count}"
            if task.operation in ("paired", "cmeans")
            else f"{'self' if self.is_self else n}x{m}x{feature_count}"
        )
        words = [
            self.interface,
            task.operation,
            task.metric,
            task.input_type,
            shape,
            task.dtype,
            self.layout,
            self.distribution,
        ]
        words += [name if name == "w" else f"{name}={value}" for name, value in task.params.items()]
        words += [f"k={task.k}"] * (task.operation in ("knn", "radius", "cmeans")) + ["copies"] * self.has_duplicates
        return " ".join(word for word in words if word not in ("dense", "C", "", "python"))


def _sample_size(random: np.random.Generator, min_size: float, max_size: float) -> int:
    """Return a log-uniform size, which is rounded down to a prime with probability 1/2."""
    size = round(math.exp(random.uniform(math.log(min_size), math.log(max(max_size, min_size)))))
    if random.random() < 0.5:
        while size > max(min_size, 2) and any(size % factor == 0 for factor in range(2, math.isqrt(size) + 1)):
            size -= 1
    return max(size, 1)


def _sample_shape(random: np.random.Generator, task: Task, is_self: bool, scale: float) -> tuple[int, int, int]:
    feature_count = _sample_size(
        random, *_FEATURE_COUNT_RANGES.get(task.metric, _FEATURE_COUNT_RANGES.get(task.input_type, (1, _MAX_FEATURES)))
    )
    feature_count = (
        max(feature_count, 3) if (task.operation, task.metric) == ("cmeans", "cosine") else feature_count
    )  # Fewer features give too few distinct directions.
    cost = _PEER_COST.get(task.metric, 1) * (3 if "w" in task.params else 1)
    terms_per_pair = (feature_count + (1000 if task.metric == "kendall" else 16)) * (
        feature_count // 64 + 1 if task.input_type == "strings" else 1
    )
    pair_count = _sample_size(random, _MIN_TERMS * scale / cost**0.5, _MAX_TERMS / cost) / terms_per_pair
    min_rows = 3 * feature_count if task.metric == "mahalanobis" else 8 if task.metric in ("seuclidean", "gower") else 1
    max_rows = min(MAX_ROWS, MAX_ELEMENTS // feature_count // (20 if task.input_type == "table" else 1))
    if task.operation in ("paired", "cmeans"):
        n = m = (
            pair_count / 8
            if task.operation == "paired"
            else max(pair_count / (4 * CMEANS_PASS_COUNT * task.k), 4 * task.k)
        )
    elif is_self:
        n = m = max(math.sqrt(pair_count), 3)
    else:
        smaller_count = _sample_size(random, 1, math.sqrt(pair_count))
        n, m = (
            (smaller_count, pair_count / smaller_count)
            if random.random() < (0.5 if task.operation == "matrix" else 0.75)
            else (pair_count / smaller_count, smaller_count)
        )
    m = int(min(max(m, min_rows), max_rows))
    return m if is_self or task.operation == "paired" else int(min(max(n, 1), max_rows)), m, feature_count


def _sample_case(seed: int, interface: str, operation: str, metric: str) -> Case:
    key = seed, zlib.crc32(f"{interface} {operation} {metric}".encode())
    random, metric_info = np.random.default_rng(key), td.metrics()[metric]

    def sample_choice(*choices: object, p: tuple[float, ...] | None = None) -> str:
        return choices[random.choice(len(choices), p=p)]

    input_types = [input_type for input_type in metric_info.kinds if input_type != "integers"]
    input_type = metric_info.kinds[0] if random.random() < 0.7 or operation == "cmeans" else sample_choice(*input_types)
    input_type = "bits" if metric_info.kinds[0] == "bits" and input_type == "dense" else input_type
    input_type = metric_info.kinds[0] if input_type == "sparse" and interface == "dask" else input_type
    dtype = sample_choice("float32", "float64", "float16", "uint8", "int64", p=(0.4, 0.3, 0.1, 0.1, 0.1))
    if input_type != "dense" or metric == "nan_euclidean":
        dtype = {"bits": "bool", "strings": "", "table": "", "places": "float64"}.get(
            input_type, sample_choice("float32", "float64")
        )
    layout = sample_choice("C", "Fortran", "strided", p=(0.6, 0.2, 0.2)) if dtype and input_type != "sparse" else "C"
    layout = "packed" if input_type == "bits" and interface == "python" and random.random() < 0.6 else layout
    params = {"minkowski": {"p": sample_choice(1.5, 2.7, 3, 4)}, "tversky": {"alpha": 0.7, "beta": 0.3}}.get(metric, {})
    if (
        "w" in metric_info.parameters
        and input_type in ("dense", "bits")
        and operation != "cmeans"
        and random.random() < 0.15
    ):
        params["w"] = None
    if operation == "cmeans":
        params = {"m": sample_choice(1.3, 2.0)}
    is_self = operation in ("duplicates", "cmeans") or (operation != "paired" and random.random() < 0.3)
    is_self = is_self and interface not in _CURATION_OPERATIONS
    task = Task(operation, metric, input_type, dtype, (0, 0, 0), _sample_size(random, 2, 100), params=params)
    n, m, feature_count = shape = _sample_shape(random, task, is_self, 1 if interface == "python" else 10)
    if interface in _CURATION_OPERATIONS:  # The base is the larger side, and a tenth of it fills a list.
        n, m, _ = shape = min(n, m), max(n, m, _MIN_CURATED_ROWS), feature_count
    if "w" in params:
        params["w"] = random.uniform(0.5, 2, feature_count)
    k = (
        task.k
        if operation == "cmeans"
        else _sample_size(random, 1, min(_MAX_K if operation == "knn" else 300, m - 1, 4e6 / n))
    )
    k = min(k, m // 20) if interface in _CURATION_OPERATIONS else k
    distribution = sample_choice("uniform", "normal", "clusters", "skewed") if input_type == "dense" else ""
    # A tenth of such rows are distinct, and a covariance or a set of centers needs enough of them.
    min_row_count = 40 * max(feature_count if metric == "mahalanobis" else 1, k if operation == "cmeans" else 1)
    has_duplicates = random.random() < (0.5 if operation == "duplicates" else 0.15) and m > min_row_count
    return Case(replace(task, shape=shape, k=k), interface, is_self, layout, distribution, has_duplicates, key)


def generate_cases(seed: int) -> Iterator[Case]:
    """Yield every operation from Python for each measure, and one through each other interface that accepts it."""
    random = np.random.default_rng(seed)
    for metric, metric_info in td.metrics().items():
        if metric_info.domain == "0 or 1":  # They have the formulas of jaccard and dice.
            continue
        yield from (_sample_case(seed, "python", operation, metric) for operation in OPERATIONS)
        for interface, operations in _OPERATIONS_BY_INTERFACE.items():
            operation = operations[random.integers(len(operations))]
            if interface == "command" or metric_info.kinds[0] not in ("table", "strings" * (interface == "sklearn")):
                yield _sample_case(seed, interface, operation, metric)
    for metric in _CMEANS_METRICS:
        yield from (
            _sample_case(seed, interface, "cmeans", metric) for interface in ("python", *_OPERATIONS_BY_INTERFACE)
        )
    for metric in _CMEANS_VARIANT_METRICS:
        yield _sample_case(seed, "python", "cmeans", metric)
    case = _sample_case(seed + 1, "python", "cmeans", "euclidean")
    yield replace(case, task=replace(case.task, params=case.task.params | {"possibilistic": True}))
    for metric, metric_info in td.metrics().items():
        if metric_info.domain != "0 or 1" and metric not in _FITTED_METRICS:
            interface = [*_CURATION_OPERATIONS][random.integers(len(_CURATION_OPERATIONS))]
            yield _sample_case(seed, interface, _CURATION_OPERATIONS[interface], metric)
