"""The input data of a case."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import tiledist as td

from ..peers.task import PackedBits
from .cases import Case

_MAX_RADIUS_PAIRS = 4e6


def _make_numeric_rows(case: Case, random: np.random.Generator, row_count: int) -> np.ndarray:
    task, shape = case.task, (row_count, case.task.shape[2])
    values = (
        random.random(shape, np.float32)
        if case.distribution == "uniform"
        else random.standard_normal(shape, np.float32)
    )
    if case.distribution == "clusters":
        values += 3 * random.standard_normal((30, shape[1]), np.float32)[random.integers(30, size=row_count)]
    values = np.exp(values) if case.distribution == "skewed" else values
    if task.dtype[0] != "f" or task.metric == "hamming":
        values = np.clip(abs(values) * (3 if task.metric == "hamming" else 60), 1, 255).round()
    elif td.metrics()[task.metric].domain == "non-negative" or task.metric == "braycurtis":
        values = abs(values) + 0.01
    if task.metric == "nan_euclidean":
        values[:, 1:][random.random(shape, np.float32)[:, 1:] < 0.1] = np.nan
    return values.astype(task.dtype)


def _make_strings(case: Case, random: np.random.Generator, row_count: int) -> np.ndarray:
    max_length = case.task.shape[2]
    lengths = random.integers(
        max_length if case.task.metric == "hamming" else max_length // 3, max_length + 1, row_count
    )
    letters = list("etaoinshrdlucmfw ypvbgkéжø" if random.random() < 0.3 else "etaoinshrdlucmfwypvbgkqjxz")
    frequencies = 1 / np.arange(4, 4 + len(letters))
    codes = random.choice(np.array(letters).view(np.uint32), lengths.sum(), p=frequencies / frequencies.sum())
    text, ends = codes.tobytes().decode("utf-32"), np.cumsum(lengths).tolist()
    return np.array([text[start:end] for start, end in zip([0, *ends], ends, strict=False)], object)


def _make_rows(case: Case, random: np.random.Generator, row_count: int) -> Any:
    input_type, dtype, feature_count = case.task.input_type, case.task.dtype, case.task.shape[2]
    if input_type == "strings":
        return _make_strings(case, random, row_count)
    if input_type == "bits":
        rows = random.random((row_count, feature_count), np.float32) < max(
            random.choice([0.03, 0.2, 0.5]), 2 / feature_count
        )
        rows[:, 0] |= ~rows.any(axis=1) & (case.task.metric == "tversky")  # It is undefined on an empty row.
        return rows
    if input_type == "sparse":
        density = max(random.choice([0.002, 0.02, 0.1]), 8 / feature_count)
        return sparse.random_array((row_count, feature_count), density=density, format="csr", dtype=dtype, rng=random)
    if input_type == "places":
        return np.column_stack(
            [np.degrees(np.arcsin(random.uniform(-1, 1, row_count))), random.uniform(-180, 180, row_count)]
        )
    if input_type == "boxes":
        corners = random.random((row_count, 2))
        return np.hstack([corners, corners + random.uniform(0.01, 0.3, (row_count, 2))]).astype(dtype)
    if input_type == "table":
        levels = np.array(list("abcdefg"), object)
        columns = [
            random.choice(levels, row_count) if i % 3 == 1 else random.random(row_count) for i in range(feature_count)
        ]
        return pd.DataFrame({f"c{i}": pd.Series(values, dtype=values.dtype) for i, values in enumerate(columns)})
    return (
        random.random((row_count, feature_count)).astype(dtype)
        if input_type == "memberships"
        else _make_numeric_rows(case, random, row_count)
    )


def take_rows(rows: Any, indices: Any) -> Any:
    """Return the rows `indices` of an array, sparse matrix or data frame."""
    return rows.iloc[indices].reset_index(drop=True) if isinstance(rows, pd.DataFrame) else rows[indices]


def _apply_layout(case: Case, rows: Any) -> Any:
    if case.layout == "packed":
        return PackedBits(np.packbits(rows, axis=1), rows.shape[1])
    if case.layout == "strided":
        return rows.repeat(2, axis=1)[:, ::2]
    if case.task.input_type == "strings":
        return rows.tolist()
    return np.asfortranarray(rows) if case.layout == "Fortran" else rows


def _choose_radius(case: Case, x: Any, y: Any) -> float:
    """Return a radius with about k neighbors per query (1 for duplicates), between distances so that peers agree."""
    task, (n, m, _) = case.task, case.task.shape
    x_sample, y_sample = take_rows(x, slice(0, 100)), take_rows(y, slice(100 * case.is_self * (m > 200), 3000))
    distances = np.sort(td.cdist(x_sample, y_sample, task.metric, **task.params), axis=None)
    values, counts = np.unique(distances[np.isfinite(distances)].astype(np.float32), return_counts=True)
    target_count = min(1 if task.operation == "duplicates" else task.k, _MAX_RADIUS_PAIRS / n) / m * len(distances)
    index = min(max(np.cumsum(counts).searchsorted(target_count, "right"), 1), len(values) - 1)
    return float(values[max(index - 1, 0) : index + 1].mean(dtype=np.float64)) if len(values) else 0.0


def make_inputs(case: Case) -> tuple[Any, Any, float]:
    """Return X or the queries, Y or the rows to search (X itself in a self job), and a radius."""
    random, (n, m, _) = np.random.default_rng(case.seed), case.task.shape
    row_count = m if case.is_self else n + m
    rows = _make_rows(case, random, -(-row_count // 10) if case.has_duplicates else row_count)
    rows = take_rows(rows, random.integers(rows.shape[0], size=row_count)) if case.has_duplicates else rows
    x, y = take_rows(rows, slice(0, n)), take_rows(rows, slice(row_count - m, row_count))
    r = _choose_radius(case, x, y) if case.task.operation in ("radius", "duplicates") else 0.0
    x = _apply_layout(case, x)
    return x, x if case.is_self else _apply_layout(case, y), r
