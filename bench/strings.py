"""String distances against RapidFuzz on as many threads, from lists of Python strings."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import JaroWinkler, Levenshtein

import tiledist as td
from tiledist_kernels.cpu.resources import get_usable_core_count

from .harness import Measurement, measure_speedup

SCORERS = {"levenshtein": Levenshtein.distance, "jaro_winkler": JaroWinkler.distance}
SIZES = {(5, 15): 4096, (15, 40): 2560, (80, 160): 768}
"""For each range of lengths, the row count of a square matrix that takes RapidFuzz a few tenths of a second."""
WORKER_COUNT = get_usable_core_count()


def _make_strings(count: int, lengths: tuple[int, int], seed: int) -> list[str]:
    random = np.random.default_rng(seed)
    ends = np.cumsum(random.integers(*lengths, count, endpoint=True)).tolist()
    text = random.integers(ord("a"), ord("z"), ends[-1], np.uint8, endpoint=True).tobytes().decode()
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _make_misspellings(strings: list[str], count: int) -> list[str]:
    """Return `count` of `strings` with one substitution and one deletion, so that each query has a near match."""
    return [f"{text[:2]}x{text[3:-2]}{text[-1]}" for text in strings[:: len(strings) // count][:count]]


def time_matrices() -> Iterator[Measurement]:
    """cdist, each library in its default type: float64 here, and 32 bits in RapidFuzz."""
    for metric, target in ("levenshtein", 2.5), ("jaro_winkler", 1.5):
        for lengths, row_count in SIZES.items():
            X, Y = (_make_strings(row_count, lengths, seed) for seed in (0, 1))
            peer = partial(process.cdist, X, Y, scorer=SCORERS[metric], workers=WORKER_COUNT)
            label = f"{metric} {row_count} x {row_count}, {lengths[0]}-{lengths[1]} characters"
            yield measure_speedup(label, partial(td.cdist, X, Y, metric, device="cpu"), {"RapidFuzz": peer}, target, 3)


def time_searches() -> Iterator[Measurement]:
    """An Index against a Matcher, both built in advance."""
    for metric, r in ("levenshtein", 2), ("jaro_winkler", 0.1):
        for lengths, row_count in SIZES.items():
            base = _make_strings(16 * row_count, lengths, 0)
            queries = _make_misspellings(base, row_count // (8 if metric == "levenshtein" else 24))
            index, matcher = td.Index(base, metric, device="cpu"), process.Matcher(base, scorer=SCORERS[metric])
            label = f"{metric} {len(queries)} in {len(base):,}, {lengths[0]}-{lengths[1]} characters"
            peer = partial(matcher.topk, queries, k=10, workers=WORKER_COUNT)
            yield measure_speedup(f"{label}, k=10", partial(index.knn, queries, k=10), {"Matcher": peer}, 2, 3)
            if metric == "levenshtein":  # Both libraries prune most pairs, so it takes more queries to time them.
                queries = _make_misspellings(base, row_count)
                label = f"{metric} {row_count} in {len(base):,}, {lengths[0]}-{lengths[1]} characters"
            peer = partial(matcher.within, queries, score_cutoff=r, workers=WORKER_COUNT)
            yield measure_speedup(f"{label}, r={r}", partial(index.radius, queries, r=r), {"Matcher": peer}, 2, 3)


def time_small_jobs() -> Iterator[Measurement]:
    """Where preparing the strings, or the call itself, is most of the work."""
    X, Y = (_make_strings(200_000, (5, 15), seed) for seed in (0, 1))
    index, matcher = td.Index(X, "levenshtein", device="cpu"), process.Matcher(X, scorer=Levenshtein.distance)
    peer = partial(matcher.topk, Y[:1], k=10, workers=WORKER_COUNT)
    yield measure_speedup("levenshtein 1 in 200,000, k=10", partial(index.knn, Y[:1], k=10), {"Matcher": peer}, None, 3)
    peer = partial(process.cpdist, X, Y, scorer=Levenshtein.distance, workers=WORKER_COUNT)
    tiledist_call = partial(td.paired, X, Y, "levenshtein", device="cpu")
    yield measure_speedup("levenshtein, 200,000 pairs", tiledist_call, {"RapidFuzz": peer}, None, 3)
    base = _make_strings(12_288, (80, 160), 0)
    index, matcher = td.Index(base, "levenshtein", device="cpu"), process.Matcher(base, scorer=Levenshtein.distance)
    queries = _make_misspellings(base, 96)
    peer = partial(matcher.within, queries, score_cutoff=2, workers=WORKER_COUNT)
    label = "levenshtein 96 in 12,288, 80-160 characters, r=2"
    yield measure_speedup(label, partial(index.radius, queries, r=2), {"Matcher": peer}, None, 3)


BENCHMARKS = (time_matrices, time_searches, time_small_jobs)
