"""Test strings, and reference distances from RapidFuzz."""

import numpy as np
import pytest

HAN = "".join(map(chr, range(0x4E00, 0x4F80))) + "\U0001d11e"
MEASURES = [
    ("levenshtein", {}),
    ("levenshtein", {"normalize": True}),
    ("osa", {}),
    ("indel", {}),
    ("indel", {"normalize": True}),
    ("jaro", {}),
    ("jaro_winkler", {"prefix_weight": 0.2}),
]


def make_similar_strings(lengths, letters, seed=0):
    """Return strings of `lengths`. Every second one is an earlier string with a few random edits."""
    rng, strings = np.random.default_rng(seed), []

    def draw_letters(count):
        return [letters[index] for index in rng.integers(len(letters), size=count)]

    for length in lengths:
        similar_strings = [text for text in strings[-200:] if abs(len(text) - length) <= 2]
        text = list(similar_strings[rng.integers(len(similar_strings))]) if similar_strings and len(strings) % 2 else []
        for position in rng.integers(len(text) + 1, size=rng.integers(3)):
            pair = text[position : position + 2]
            text[position : position + 2] = (pair[::-1], pair[1:], draw_letters(1) + pair, draw_letters(1) + pair[1:])[
                rng.integers(4)
            ]
        strings.append("".join((text + draw_letters(length))[:length]))
    return strings


def compute_rapidfuzz_matrix(X, Y, metric, normalize=False, **params):
    """Return the distance matrix that RapidFuzz computes."""
    distances = pytest.importorskip("rapidfuzz.distance")
    scorer = getattr(distances, "OSA" if metric == "osa" else metric.title().replace("_", ""))
    measure = scorer.normalized_distance if normalize else scorer.distance
    return pytest.importorskip("rapidfuzz.process").cdist(X, Y, scorer=measure, scorer_kwargs=params, dtype=np.float64)


def select_nearest_indices(distances, k):
    """Return the indices of each row's `k` nearest neighbors, ordered by (distance, index)."""
    return np.argsort(distances, axis=1, kind="stable")[:, :k]
