"""Fuzzy c-means."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import skfuzzy
from fcmeans import FCM
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine

import tiledist as td

from .harness import Measurement, compute_speedup, format_duration, measure_best_times, measure_peak_megabytes

SHAPES = ((2_000_000, 3, 8), (200_000, 32, 32), (50_000, 384, 100))


def _make_blobs(row_count: int, feature_count: int, cluster_count: int, spread: float = 3.0) -> np.ndarray:
    rng = np.random.default_rng(0)
    centers = spread * rng.standard_normal((cluster_count, feature_count), np.float32)
    return centers[rng.integers(cluster_count, size=row_count)] + rng.standard_normal(
        (row_count, feature_count), np.float32
    )


def _format_shape(shape: tuple[int, int, int]) -> str:
    return f"{shape[0]:,} x {shape[1]}, c={shape[2]}"


def _fit_tiledist(x: np.ndarray, cluster_count: int, **arguments: object) -> td.FuzzyPartition:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", td.TiledistWarning)
        return td.cmeans(x, cluster_count, device="cpu", **arguments)


def _fit_fuzzy_c_means(x: np.ndarray, cluster_count: int, **arguments: object) -> np.ndarray:
    model = FCM(n_clusters=cluster_count, random_state=0, **arguments)
    model.fit(x)
    return model.centers


def _measure_pass_time(fit: Callable[[int], object], extra_pass_count: int, round_count: int) -> float:
    """Return the time of one pass, as the difference between a long fit and a one-pass fit, which excludes setup."""
    times = measure_best_times({"short": partial(fit, 1), "long": partial(fit, 1 + extra_pass_count)}, round_count)
    return (times["long"] - times["short"]) / extra_pass_count


def _measure_k_means_pass(x: np.ndarray, initial_centers: np.ndarray) -> float:
    def fit_k_means(pass_count: int) -> KMeans:
        return KMeans(len(initial_centers), init=initial_centers, n_init=1, max_iter=pass_count, tol=0).fit(x)

    return _measure_pass_time(fit_k_means, fit_k_means(21).n_iter_ - 1, 3)  # It stops early if no label changes.


def _measure_fuzzy_passes(x: np.ndarray, initial_centers: np.ndarray, m: float) -> dict[str, float]:
    c = len(initial_centers)
    return {
        "tiledist": _measure_pass_time(
            lambda pass_count: _fit_tiledist(x, c, m=m, init=initial_centers, max_iter=pass_count, tol=0), 20, 3
        ),
        "fuzzy-c-means": _measure_pass_time(
            lambda pass_count: _fit_fuzzy_c_means(x, c, m=m, max_iter=pass_count, error=1e-9), 2, 2
        ),
        "scikit-fuzzy": _measure_pass_time(
            lambda pass_count: skfuzzy.cmeans(x.T, c, m, 0, pass_count + 1, seed=0), 1, 1
        ),
    }


def time_passes() -> Iterator[Measurement]:
    """One float32 pass, against the faster fuzzy library and against a k-means iteration."""
    for shape in SHAPES:
        x = _make_blobs(*shape, spread=0.3)  # Overlapping, so that no library converges early.
        initial_centers = x[: shape[2]].copy()
        k_means_seconds = _measure_k_means_pass(x, initial_centers)
        for m in (2.0, 1.3):
            times, is_main_case = _measure_fuzzy_passes(x, initial_centers, m), shape == SHAPES[1] and m == 2
            yield compute_speedup(f"pass {_format_shape(shape)}, m={m:g}", times, 20 if is_main_case else 5)
            detail = f"{format_duration(times['tiledist'])} against {format_duration(k_means_seconds)}"
            yield Measurement(
                "  in k-means iterations",
                times["tiledist"] / k_means_seconds,
                "x",
                1 if is_main_case else 2.5,
                True,
                detail,
            )


def _compute_objective(x: np.ndarray, centers: np.ndarray, m: float) -> float:
    model = _fit_tiledist(centers.astype(np.float64), len(centers), init=centers, m=m, max_iter=0)
    return model.objective_of(x, dtype="float64")


def time_fits() -> Iterator[Measurement]:
    """A complete default fit of blobs, against fuzzy-c-means, the faster peer. Objectives use tiledist's m."""
    ratios = []
    for shape in SHAPES:
        x = _make_blobs(*shape)
        model, start_time = _fit_tiledist(x, shape[2]), time.perf_counter()
        peer_centers = _fit_fuzzy_c_means(x, shape[2])
        times = {"fuzzy-c-means": time.perf_counter() - start_time} | measure_best_times(
            {"tiledist": partial(_fit_tiledist, x, shape[2])}
        )
        measurement = compute_speedup(
            f"fit {_format_shape(shape)}: {model.n_iter} passes at m={model.m:g}", times, None
        )
        ratios.append(measurement.value)
        yield measurement
        ratio = _compute_objective(x, model.centers, model.m) / _compute_objective(x, peer_centers, model.m)
        yield Measurement("  objective, relative to the peer's", round(ratio, 5), "x", 1, is_upper_bound=True)
    yield Measurement("geometric mean", statistics.geometric_mean(ratios), "x", 20)


def _make_strings(string_count: int, cluster_count: int) -> list[str]:
    """Return random prototypes of 8 to 24 letters, each with three letters replaced."""
    rng = np.random.default_rng(0)
    labels, lengths = rng.integers(cluster_count, size=string_count), rng.integers(8, 25, cluster_count)
    letters = (rng.integers(97, 123, (cluster_count, 24)) * (np.arange(24) < lengths[:, None]))[labels]
    for _ in range(3):
        letters[np.arange(string_count), rng.integers(lengths[labels])] = rng.integers(97, 123, string_count)
    return letters.astype(np.uint32).view("U24")[:, 0].tolist()


def time_medoids() -> Iterator[Measurement]:
    """A default fit of 100,000 strings, against the time of their condensed matrix, scaled up from a stripe."""
    strings = _make_strings(100_000, 20)
    stripe = np.zeros((1000, len(strings)), np.float32)  # It is reused, so no page faults are timed.
    times = measure_best_times(
        {
            "fit": partial(_fit_tiledist, strings, 20, metric="levenshtein"),
            "stripe": partial(td.cdist, strings[: len(stripe)], strings, "levenshtein", out=stripe, device="cpu"),
        }
    )
    matrix_seconds = times["stripe"] * len(strings) / len(stripe) / 2
    detail = f"{format_duration(times['fit'])} against {format_duration(matrix_seconds)}"
    yield Measurement("levenshtein, c=20", 100 * times["fit"] / matrix_seconds, "%", 5, True, detail)


def measure_acceleration() -> Iterator[Measurement]:
    """The ratio of unaccelerated to accelerated pass counts, from the same 14 initializations."""
    for load_dataset, cluster_count, m in (
        (load_iris, 3, 2),
        (load_wine, 5, 2),
        (load_breast_cancer, 6, 2),
        (load_digits, 10, 1.2),
    ):
        x = load_dataset().data
        pairs = [
            [
                _fit_tiledist(x, cluster_count, m=m, seed=seed, n_init=1, accelerate=accelerated, max_iter=5000)
                for accelerated in (False, True)
            ]
            for seed in range(14)
        ]
        ratio = sum(unaccelerated.n_iter for unaccelerated, _ in pairs) / sum(
            accelerated.n_iter for _, accelerated in pairs
        )
        match_count = sum(
            abs(accelerated.objective / unaccelerated.objective - 1) < 1e-8 for unaccelerated, accelerated in pairs
        )
        yield Measurement(
            f"{load_dataset.__name__[5:]}, c={cluster_count}, m={m}",
            ratio,
            "x",
            1.6,
            detail=f"{match_count} reach the same objective",
        )


def measure_memory() -> Iterator[Measurement]:
    """Resident memory beyond 1,000,000 x 16 float32 rows (64 MB). The labels take 8 MB."""
    setup = """
        import warnings, numpy as np, tiledist as td
        warnings.simplefilter("ignore")
        x = np.random.default_rng(0).random((1_000_000, 16), np.float32)
        td.cmeans(x[:9999], 4, m=1.5, device="cpu")
    """
    for cluster_count, limit, target in ((8, None, 100), (256, None, 100), (256, "20MB", 28)):
        statement = f"td.cmeans(x, {cluster_count}, m=1.5, max_iter=3, memory={limit!r}, device='cpu')"
        yield Measurement(
            f"c={cluster_count}, memory={limit}",
            measure_peak_megabytes(setup, statement),
            " MB",
            target,
            is_upper_bound=True,
        )


BENCHMARKS = (time_passes, time_fits, time_medoids, measure_acceleration, measure_memory)
