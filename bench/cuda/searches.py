"""Screened searches, against FlashLib and torch. The peers are inexact, so their recall is reported too."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import tiledist as td
from tiledist.runtime.context import RunContext

from ..harness import Measurement, TimedCall, compute_speedup
from .harness import BACKEND, import_peer, make_rows, measure_rate, measure_times, report_rate, scale_count

_ROW_COUNT, _QUERY_COUNT, _K = 1_000_000, 16_384, 10
_TORCH_QUERY_COUNT = 1024
"""A chunk of this many queries against a million rows is 4 GB of products."""
_CHECKED_QUERY_COUNT = 1024
_SCAN = RunContext(strategy="scan")


def _search_with_torch(base: Any, queries: Any) -> Any:
    norms = base.square().sum(1)
    chunks = [
        norms.addmm(chunk, base.T, alpha=-2).topk(_K, largest=False).indices
        for chunk in queries.split(_TORCH_QUERY_COUNT)
    ]
    return import_peer("torch").cat(chunks)


def _build_search_peers(base: Any, queries: Any) -> dict[str, TimedCall]:
    """Return calls that return the neighbors' indices. FlashLib's conversion to bfloat16 is not timed."""
    if (torch := import_peer("torch")) is None:
        return {}
    base, queries = torch.from_dlpack(base), torch.from_dlpack(queries)
    peers: dict[str, TimedCall] = {"torch": partial(_search_with_torch, base, queries)}
    if (flashlib := import_peer("flashlib")) is not None:
        search = partial(flashlib.flash_knn, queries.bfloat16(), base.bfloat16(), _K)
        peers["FlashLib"] = lambda: search()[1]
    return peers


def _assert_matches_scan(result: td.Neighbors, base: Any, queries: Any, metric: str = "euclidean") -> None:
    """Raise AssertionError unless the first queries' neighbors are bitwise equal to those of the direct scan."""
    expected = td.knn(base, queries[:_CHECKED_QUERY_COUNT], k=_K, metric=metric, device="cuda", context=_SCAN)
    for actual_array, expected_array in zip(result, expected, strict=True):
        np.testing.assert_array_equal(*map(BACKEND.to_host, (actual_array[:_CHECKED_QUERY_COUNT], expected_array)))


def time_knn() -> Iterator[Measurement]:
    """Euclidean kNN, k=10, of 16,384 queries in 1,000,000 uniform rows, with preparation."""
    for feature_count, target, flashlib_target in (128, 1.5e12, 2), (768, 4e11, 1.5):
        base, queries = make_rows(_ROW_COUNT, feature_count), make_rows(_QUERY_COUNT, feature_count, seed=1)
        search, peers = partial(td.knn, base, queries, k=_K, device="cuda"), _build_search_peers(base, queries)
        _assert_matches_scan(result := search(), base, queries)
        times, name = measure_times({"tiledist": search, **peers}), f"knn, {feature_count} columns"
        yield report_rate(name, times["tiledist"], len(base) * len(queries), target)
        for peer, call in peers.items():
            recall = float((BACKEND.xp.from_dlpack(call())[:, None] == result.indices[:, :, None]).any(axis=2).mean())
            measurement = compute_speedup(name, times, flashlib_target if peer == "FlashLib" else None, peer)
            yield replace(measurement, detail=f"{measurement.detail}, whose recall is {recall:.4f}")


def time_fingerprints() -> Iterator[Measurement]:
    """kNN of the same size among 2048-bit rows, with one bit in eight set."""
    generator, byte_count = BACKEND.xp.random.default_rng(0), scale_count(256, 2)

    def make_bits(row_count: int) -> td.Bits:
        a, b, c = generator.integers(256, size=(3, scale_count(row_count), byte_count), dtype=np.uint8)
        return td.Bits(a & b & c, 8 * byte_count)

    base, queries = make_bits(_ROW_COUNT), make_bits(_QUERY_COUNT)
    for metric, target in ("tanimoto", 5e11), ("hamming", None):
        search = partial(td.knn, base, queries, k=_K, metric=metric, device="cuda")
        _assert_matches_scan(search(), base, queries, metric)
        yield measure_rate(f"knn, {metric}", search, len(base) * len(queries), target)


def time_other_searches() -> Iterator[Measurement]:
    """Other searches of 1,000,000 x 128. A self search counts all n x n pairs."""
    base, queries = make_rows(_ROW_COUNT, 128), make_rows(_QUERY_COUNT, 128, seed=1)
    pair_count, knn = len(base) * len(queries), partial(td.knn, device="cuda")
    for k in 100, 1000:
        yield measure_rate(f"knn, k={k}", partial(knn, base, queries, k=min(k, len(base))), pair_count)
    yield measure_rate("knn, cosine", partial(knn, base, queries, k=_K, metric="cosine"), pair_count)
    r = float(knn(base, queries, k=_K).distances[:, -1].mean())
    yield measure_rate(
        "radius, at the mean 10th distance", partial(td.radius, base, queries, r=r, device="cuda"), pair_count
    )
    yield measure_rate("self knn", partial(knn, base, k=_K), len(base) ** 2)
    yield measure_rate("duplicates", partial(td.duplicates, base, r=0.85 * r, device="cuda"), len(base) ** 2)
    yield measure_rate("Index.knn, one query", partial(td.Index(base, device="cuda").knn, queries[:1], k=_K), len(base))
    yield measure_rate("knn by direct tiles", partial(knn, base, queries, k=_K, context=_SCAN), pair_count)


BENCHMARKS = time_knn, time_fingerprints, time_other_searches
