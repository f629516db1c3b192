"""Sets as packed bits."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module

import faiss
import numpy as np
from scipy.spatial import distance

import tiledist as td
from tiledist_kernels.cpu.backend import CPU

from .harness import Measurement, compute_speedup, format_duration, measure_best_times
from .peers.libraries import HAS_NUMKONG

DENSITIES = (0.5, 0.03)
"""Hashes have half of their bits set, tiledist's worst case; circular fingerprints of molecules have a few percent."""


def _make_packed_bits(row_count: int, bit_count: int, density: float, spread: float = 0, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    probability_blocks = np.array_split(density * rng.lognormal(0, spread, (row_count, 1)), row_count // 4096 + 1)
    return np.vstack(
        [
            np.packbits(rng.random((len(probabilities), bit_count), np.float32) < probabilities, axis=1)
            for probabilities in probability_blocks
        ]
    )


def time_knn() -> Iterator[Measurement]:
    """k=10, 1,000 queries in 100,000 rows, from packed bytes to neighbors"""
    for bit_count, density in (*((2048, density) for density in DENSITIES), (256, 0.5)):
        base = _make_packed_bits(100_000, bit_count, density)
        queries = _make_packed_bits(1000, bit_count, density, seed=1)
        index = faiss.IndexBinaryFlat(bit_count)
        index.add(base)
        tiledist_call = partial(td.knn, td.Bits(base, bit_count), td.Bits(queries, bit_count), k=10, device="cpu")
        calls = {
            "tiledist": partial(tiledist_call, metric="hamming"),
            "Tanimoto": partial(tiledist_call, metric="tanimoto"),
        }
        times = measure_best_times({**calls, "FAISS": partial(index.search, queries, 10)}, round_count=3)
        label, has_target = f"{bit_count} bits, {density:.0%} set", bit_count == 2048
        yield compute_speedup(f"hamming, {label}", times, 3 if has_target else None, "FAISS")
        ratio, detail = times["Tanimoto"] / times["tiledist"], format_duration(times["Tanimoto"])
        yield Measurement(f"tanimoto over hamming, {label}", ratio, "x", 1.3 if has_target else None, True, detail)


def time_matrices() -> Iterator[Measurement]:
    """Jaccard, 3000 x 3000 x 2048 bits, in float64; SciPy's time is 30 times that of 100 of the rows"""
    for density in DENSITIES:
        x, y = _make_packed_bits(3000, 2048, density), _make_packed_bits(3000, 2048, density, seed=1)
        calls = {
            "tiledist": partial(td.cdist, td.Bits(x, 2048), td.Bits(y, 2048), "jaccard", device="cpu"),
            "SciPy": partial(
                distance.cdist, *(np.asarray(td.Bits(packed, 2048)) for packed in (x[:100], y)), "jaccard"
            ),
        }
        if HAS_NUMKONG:
            options = {"metric": "jaccard", "dtype": "uint1", "threads": CPU.get_worker_count(None)}
            calls["NumKong"] = partial(import_module("numkong").cdist, x, y, **options)
        times = measure_best_times(calls)
        times["SciPy"] *= 30
        if HAS_NUMKONG:
            yield compute_speedup(f"jaccard, {density:.0%} set", times, 10, "NumKong")
        yield compute_speedup(f"jaccard, {density:.0%} set", times, 50, "SciPy")


def time_radius() -> Iterator[Measurement]:
    """Tanimoto radius on rows of varied popcounts: the speedup from pruning by popcount, against r=0.7"""
    rows = td.Bits(_make_packed_bits(100_000, 2048, 0.08, spread=0.4), 2048)
    search = partial(td.Index(rows, "tanimoto", device="cpu").radius, rows[:1000])
    for r in (0.3, 0.1):
        times = measure_best_times({"tiledist": partial(search, r=r), "r=0.7": partial(search, r=0.7)}, round_count=3)
        yield compute_speedup(f"Index.radius r={r}, 1,000 in 100,000", times, None)


BENCHMARKS = (time_knn, time_matrices, time_radius)
