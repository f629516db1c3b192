"""Fitting principal axes to a sample, and finding how many of them to prune with."""

import os
import threading
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from tiledist_kernels.algorithms.projection_bound import make_projection
from tiledist_kernels.algorithms.screen_bound import compute_score_limit
from tiledist_kernels.contract import BOX_AXIS_COUNT, Pairs, Projection, Quantizer

from ...inputs.types.dense import convert_block
from ...runtime.threads import run_tasks
from ..planning.pruning_costs import (
    FIT_SAMPLE_ROWS,
    TRIAL_QUERY_COUNT,
    TRIAL_SAMPLE_ROWS,
    choose_head_length,
    list_head_lengths,
)
from ..planning.workloads import SearchGoal
from ..tiling.blocks import Blocks

_QUANTIZATION_ERROR = 0.012
"""A typical error of a head's codes, relative to its norm."""
_FIT_BATCH_COUNT = 8
"""The sample is read in batches, as its float64 temporaries would outgrow a small memory budget."""
_MAX_NORM_RATIO = 8
"""Rows this many times longer than the median are left out of the fit, which they would dominate."""

_blas_lock = threading.Lock()
"""The limit on BLAS threads is global, so two trials at once could restore each other's."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


class Projections(NamedTuple):
    """The heads that order and bound the rows, and those that are multiplied."""

    boxes: Projection
    heads: Projection


def _sample_indices(row_count: int, sample_size: int, seed: int) -> np.ndarray:
    """Return at most `sample_size` distinct, ascending row indices."""
    return np.sort(np.random.default_rng(seed).choice(row_count, min(row_count, sample_size), replace=False))


def _read_coordinates(blocks: Blocks, quantizer: Quantizer, indices: np.ndarray) -> np.ndarray:
    """Return some rows in the quantizer's coordinates, as float32. An undefined or invalid row is NaN."""
    backend, spec, (center, factor) = blocks.backend, blocks.spec, quantizer.center_and_factor
    block = backend.pack(spec, convert_block(backend, spec, blocks.name, blocks.rows[indices], 0), 0)
    rows = ((backend.unpack(block) - center) * factor).astype(np.float32, copy=False)
    if block.status is not None:
        rows[block.status != 0] = np.nan
    return rows


def _fit_axes(rows: np.ndarray) -> np.ndarray | None:
    """Return the principal axes as columns, the largest first, or None if too few rows are in range."""
    squares = np.einsum("ij,ij->i", rows, rows)
    if not (is_finite := np.isfinite(squares)).any():
        return None
    rows = rows[squares <= _MAX_NORM_RATIO**2 * np.median(squares[is_finite])]
    scatter = rows.T @ rows
    return np.linalg.eigh(scatter.astype(np.float64))[1][:, ::-1] if np.isfinite(scatter).all() else None


def _measure_pass_rates(
    axes: np.ndarray, queries: np.ndarray, rows: np.ndarray, limits: np.ndarray, is_product: bool
) -> tuple[dict[int, float], dict[int, float]]:
    """Return, for each head length, the fraction of the pairs within their score `limits`, and the median tail."""
    lengths = list_head_lengths(len(axes))
    x, y = (side.astype(np.float64) @ axes[:, : lengths[-1]] for side in (queries, rows))
    x_squares, y_squares = (np.einsum("ij,ij->i", side, side, dtype=np.float64) for side in (queries, rows))
    products, x_tails, y_tails = np.zeros((len(x), len(y))), x_squares.copy(), y_squares.copy()
    norm_sums = np.sqrt(x_squares)[:, None] + np.sqrt(y_squares)
    if is_product:
        thresholds = -limits - _QUANTIZATION_ERROR * np.sqrt(x_squares[:, None] * y_squares)
    else:
        distances = np.sqrt(2 * np.maximum(limits, 0)) + _QUANTIZATION_ERROR * norm_sums
        thresholds = (x_squares[:, None] + y_squares - distances**2) / 2
    pass_rates, median_tails = {}, {}
    for start, length in zip([1, *lengths], lengths, strict=False):
        columns = slice(start - 1, length - 1)
        products += x[:, columns] @ y[:, columns].T
        x_tails -= np.square(x[:, columns]).sum(axis=1)
        y_tails -= np.square(y[:, columns]).sum(axis=1)
        x_norms, y_norms = np.sqrt(np.maximum(x_tails, 0)), np.sqrt(np.maximum(y_tails, 0))
        pass_rates[length] = float(np.mean(products + x_norms[:, None] * y_norms >= thresholds))
        finite_norms = y_norms[y_norms < np.inf]
        median_tails[length] = float(np.median(finite_norms)) if len(finite_norms) and not is_product else 0
    return pass_rates, median_tails


def _measure_limits(queries: Blocks, indices: np.ndarray, base: Blocks, k: int, thread_count: int) -> np.ndarray:
    """Return the distance from each of some queries to its k-th nearest row."""
    backend, spec, row_count = base.backend, base.spec, len(base.rows)
    x = backend.pack(spec, convert_block(backend, spec, queries.name, queries.rows[indices], 0), 0)
    unscreened = Blocks(backend, base.measure, spec, base.name, base.rows, base.block_size)
    nearest: list[np.ndarray] = []

    def measure_block(_: int, index: int) -> None:
        y = unscreened.pack_block(index, len(indices))
        backend.compute_matrix(
            x, y._replace(row_start=0), Pairs.ALL, tile := np.empty((x.size, y.size), spec.variant.stored)
        )
        nearest.append(np.partition(tile, k - 1, axis=1)[:, :k].copy() if k < y.size else tile)

    run_tasks(measure_block, range(unscreened.block_count), thread_count)
    return np.partition(np.hstack(nearest), (rank := min(k, row_count) - 1), axis=1)[:, rank]


def run_trial(
    queries: Blocks,
    base: Blocks,
    quantizer: Quantizer,
    goal: SearchGoal,
    pairs: Pairs,
    thread_count: int,
    *,
    is_forced: bool,
) -> Projections | None:
    """Return the projections for a search, or None if a sample shows that pruning is not profitable."""
    try:
        # On a busy machine, LAPACK's spinning threads make a small decomposition fifty times slower.
        with _blas_lock, threadpool_limits(1, "blas"), np.errstate(all="ignore"):
            return _run_trial(queries, base, quantizer, goal, pairs, thread_count, is_forced)
    except ValueError:  # The search itself meets the same invalid row, and reports its true index.
        return None


def _run_trial(
    queries: Blocks,
    base: Blocks,
    quantizer: Quantizer,
    goal: SearchGoal,
    pairs: Pairs,
    thread_count: int,
    is_forced: bool,
) -> Projections | None:
    variant, (row_count, feature_count), query_count = base.spec.variant, base.rows.shape, len(queries.rows)
    assert variant.formula.geometry is not None
    batches = np.array_split(_sample_indices(row_count, FIT_SAMPLE_ROWS, 0), min(_FIT_BATCH_COUNT, row_count))
    if (axes := _fit_axes(np.concatenate([_read_coordinates(base, quantizer, batch) for batch in batches]))) is None:
        return None
    query_indices = _sample_indices(query_count, TRIAL_QUERY_COUNT, 2)
    limits = np.full(len(query_indices), goal.radius)
    if goal.k is not None:
        limits = np.fmin(
            _measure_limits(queries, query_indices, base, goal.k + (queries is base), thread_count), limits
        )
    rows = _read_coordinates(base, quantizer, _sample_indices(row_count, TRIAL_SAMPLE_ROWS, 1))
    scores = compute_score_limit(variant, limits, quantizer.scale).astype(np.float64)
    # In a self search, a pair also passes within the limit of its other row.
    scores = np.fmax(scores[:, None], np.resize(scores, len(rows)) if pairs is Pairs.UPPER else -np.inf)
    query_rows = _read_coordinates(queries, quantizer, query_indices)
    pass_rates, median_tails = _measure_pass_rates(axes, query_rows, rows, scores, variant.formula.geometry.is_product)
    pairs_per_row = row_count / 2 if queries is base else query_count * row_count / (query_count + row_count)
    if (length := choose_head_length(pass_rates, feature_count, pairs_per_row, is_forced=is_forced)) is None:
        return None
    # A random rotation spreads the variance evenly over the coordinates, so that all their codes are significant.
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((length - 1, length - 1)))[0]
    heads = make_projection(axes[:, : length - 1] @ rotation, median_tails[length])
    return Projections(make_projection(axes[:, : BOX_AXIS_COUNT - 1]), heads)
