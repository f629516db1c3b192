"""Sparse rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import distance
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import NearestNeighbors

import tiledist as td

from .harness import Measurement, measure_speedup

_VOCABULARY_SIZE = 50_000


def _make_documents(document_count: int, stop_word_count: int) -> Any:
    """Return TF-IDF rows of about 130 words each, sampled by Zipf's law without the `stop_word_count` most frequent."""
    rng = np.random.default_rng(0)
    frequencies = 1 / (np.arange(_VOCABULARY_SIZE) + 1 + stop_word_count)
    lengths = rng.lognormal(4.7, 0.6, document_count).astype(int) + 1
    words = rng.permutation(_VOCABULARY_SIZE)[
        rng.choice(_VOCABULARY_SIZE, lengths.sum(), p=frequencies / frequencies.sum())
    ]
    entries = np.ones(len(words)), (np.arange(document_count).repeat(lengths), words)
    return TfidfTransformer().fit_transform(sparse.csr_array(entries, shape=(document_count, _VOCABULARY_SIZE)))


def _search_with_scikit_learn(base: Any, queries: Any) -> Any:
    return NearestNeighbors(metric="cosine", n_jobs=-1).fit(base).kneighbors(queries, 10)


def time_documents() -> Iterator[Measurement]:
    """TF-IDF, cosine, k=10"""
    for stop_word_count in (0, 100):
        rows = _make_documents(20_000, stop_word_count)
        for label, base, queries in (
            ("2,000 in 20,000", rows, rows[:2000]),
            ("7,000 among themselves", rows[:7000], None),
        ):
            tiledist_call = partial(td.knn, base, queries, k=10, metric="cosine", device="cpu")
            peers = {"scikit-learn": partial(_search_with_scikit_learn, base, queries)}
            yield measure_speedup(f"{label}, {stop_word_count} stop words", tiledist_call, peers, 3, round_count=2)


def time_count_tables() -> Iterator[Measurement]:
    """Bray-Curtis of a table with 2% nonzero elements, against SciPy on the dense one"""
    rng = np.random.default_rng(0)
    for row_count, feature_count in (1500, 2000), (2500, 400):
        table = rng.geometric(0.1, (row_count, feature_count)) * (rng.random((row_count, feature_count)) < 0.02) * 1.0
        tiledist_call = partial(td.pdist, sparse.csr_array(table), "braycurtis", device="cpu")
        peers = {"SciPy": partial(distance.pdist, table, "braycurtis")}
        yield measure_speedup(f"pdist {row_count}x{feature_count}", tiledist_call, peers, 20, round_count=2)


BENCHMARKS = (time_documents, time_count_tables)
