"""One job for each of the other input types. No peer runs these on a GPU."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

import tiledist as td

from ..harness import Measurement
from .harness import BACKEND, make_rows, measure_rate, scale_count


def time_strings() -> Iterator[Measurement]:
    """Levenshtein kNN in an Index, for strings that fill one word and several."""
    generator = np.random.default_rng(0)
    for length, row_count, query_count in (32, 200_000, 8192), (256, 50_000, 2048):
        letters = generator.integers(ord("a"), ord("z") + 1, (scale_count(row_count, 3), length), np.uint32)
        strings = letters.view(f"U{length}")[:, 0]
        queries = strings[: scale_count(query_count, 1)]
        search = partial(td.Index(strings, "levenshtein", device="cuda").knn, queries, k=2)
        yield measure_rate(f"levenshtein, {length} characters", search, len(queries) * len(strings))


def time_sparse_rows() -> Iterator[Measurement]:
    """Cosine kNN in an Index of rows with 100 of 50,000 columns, drawn by Zipf's law."""
    generator, row_count = np.random.default_rng(0), scale_count(100_000)
    columns = (scale_count(50_000) ** generator.random((row_count, 100))).astype(np.int32) - 1
    matrix = sparse.csr_array((generator.random(columns.size), (np.arange(row_count).repeat(100), columns.ravel())))
    queries = matrix[: scale_count(2048, 3)]
    search = partial(td.Index(matrix, "cosine", device="cuda").knn, queries, k=10)
    yield measure_rate("sparse cosine", search, queries.shape[0] * row_count)


def time_other_measures() -> Iterator[Measurement]:
    """8,192 x 8,192 distances between coordinates, boxes, mixed rows, and rows under a user's formula."""
    coordinates = make_rows(8192, 2) * 180 - 90
    corners = BACKEND.xp.concatenate([make_rows(8192, 2), make_rows(8192, 2, seed=1) + 1], axis=1)
    codes = np.random.default_rng(0).integers(0, 9, (16, len(coordinates)))
    table = {f"column {index}": column.astype(str) if index % 2 else column for index, column in enumerate(codes)}
    formula = td.custom(lambda x, y: abs(x - y) / (1 + abs(x - y)))
    inputs = ("haversine", coordinates), ("vincenty", coordinates), ("iou", corners), (formula, make_rows(8192, 128))
    for metric, rows in inputs:
        name = metric if isinstance(metric, str) else "custom, 128 columns"
        yield measure_rate(f"cdist {name}", partial(td.cdist, rows, rows, metric, device="cuda"), len(rows) ** 2)
    search = partial(td.Index(table, "gower", device="cuda").knn, table, k=5)
    yield measure_rate("Index.knn gower, 16 columns", search, len(coordinates) ** 2)


BENCHMARKS = time_strings, time_sparse_rows, time_other_measures
