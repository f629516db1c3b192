"""Inputs on the host: the choice that `device="auto"` makes, and transfers."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tiledist as td
from tiledist.runtime.devices import is_simulated

from ..harness import Measurement, format_duration
from .harness import BACKEND, measure_times, scale_count

_POOL_LIMIT = 1 << 29


def _generate_calls() -> Iterator[tuple[str, Callable[..., Any]]]:
    generator = np.random.default_rng(0)

    def make_rows(row_count: int, feature_count: int, dtype: type = np.float32) -> np.ndarray:
        return generator.random((scale_count(row_count), scale_count(feature_count, 3)), dtype)

    for row_count, feature_count in (10, 10), (1000, 128), (8000, 16), (8000, 768):
        x, y = make_rows(row_count, feature_count), make_rows(row_count, feature_count)
        yield f"cdist {row_count:,} x {row_count:,} x {feature_count}", partial(td.cdist, x, y)
    yield (
        "cdist jensenshannon 3,000 x 3,000 x 128",
        partial(td.cdist, make_rows(3000, 128), make_rows(3000, 128), "jensenshannon"),
    )
    yield "pdist 5,000 x 200, float64", partial(td.pdist, make_rows(5000, 200, np.float64))
    yield "paired 1,000,000 x 32", partial(td.paired, make_rows(10**6, 32), make_rows(10**6, 32))
    for query_count, row_count, feature_count in (
        (1, 500_000, 128),
        (100, 5000, 64),
        (1000, 100_000, 128),
        (8192, 500_000, 128),
    ):
        base, queries = make_rows(row_count, feature_count), make_rows(query_count, feature_count)
        yield f"knn {query_count:,} in {row_count:,} x {feature_count}", partial(td.knn, base, queries, k=10)
    for row_count, feature_count in (20_000, 3), (10**6, 3), (200_000, 8):
        yield f"self knn {row_count:,} x {feature_count}", partial(td.knn, make_rows(row_count, feature_count), k=10)
    yield "self knn cityblock 20,000 x 64", partial(td.knn, make_rows(20_000, 64), k=10, metric="cityblock")
    bits = td.Bits(generator.integers(256, size=(scale_count(50_000), 128), dtype=np.uint8), 1024)
    yield "self knn tanimoto 50,000 x 1024 bits", partial(td.knn, bits, k=10, metric="tanimoto")
    strings = generator.integers(ord("a"), ord("z") + 1, (scale_count(20_000), 12), np.uint32).view("U12")[:, 0]
    yield "self knn levenshtein 20,000 x 12", partial(td.knn, strings, k=10, metric="levenshtein")
    for row_count, feature_count, cluster_count in (2000, 4, 3), (100_000, 16, 8), (10**6, 32, 32):
        rows = make_rows(row_count, feature_count)
        initial_centers = rows[: scale_count(cluster_count, 2)]
        fit = partial(
            td.cmeans, rows, len(initial_centers), m=1.3, init=initial_centers, tol=0, max_iter=scale_count(20, 1)
        )
        yield f"cmeans {row_count:,} x {feature_count}, c={cluster_count}", fit


def time_device_choice() -> Iterator[Measurement]:
    """The speed of "auto" over that of the faster device, once the GPU is open."""
    warnings.simplefilter("ignore", td.TiledistWarning)  # Uniform rows have no clusters.
    for name, call in _generate_calls():
        times = measure_times({device: partial(call, device=device) for device in ("cpu", "cuda", "auto")})
        detail = ", ".join(f"{device} {format_duration(seconds)}" for device, seconds in times.items())
        yield Measurement(name, min(times["cpu"], times["cuda"]) / times["auto"], "x", 0.8, detail=detail)


def time_transfers() -> Iterator[Measurement]:
    """A search of host rows twice the size of the memory pool, over the sum of its upload and on-device search."""
    base = np.random.default_rng(0).random((scale_count(2 * _POOL_LIMIT // 512), scale_count(128, 2)), np.float32)
    search = partial(td.knn, queries=base[: scale_count(4096, 2)] / 2, k=3, metric="cityblock", device="cuda")
    device_base = BACKEND.to_device(base)
    expected = [BACKEND.to_host(array) for array in search(device_base)]
    times = measure_times({"on device": partial(search, device_base), "upload": partial(BACKEND.to_device, base)})
    yield Measurement("upload", base.nbytes / times["upload"] / 1e9, " GB/s")
    del device_base
    if is_simulated():
        return
    pool = BACKEND.xp.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=_POOL_LIMIT + pool.total_bytes())
    try:
        # The second budget exceeds the pool's limit, so that search must run out of memory and retry.
        for memory in None, 64 * _POOL_LIMIT:
            np.testing.assert_equal(list(search(base, memory=memory)), expected)
        seconds = measure_times({"streamed": partial(search, base)})["streamed"]
    finally:
        pool.set_limit(size=0)
    yield Measurement(
        "streamed time", seconds / sum(times.values()), "x", 1, is_upper_bound=True, detail=format_duration(seconds)
    )


BENCHMARKS = time_device_choice, time_transfers
