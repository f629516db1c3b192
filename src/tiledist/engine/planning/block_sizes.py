"""The size of blocks, and the number of threads."""

import math
from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.contract import Backend, KernelSpec

from ...runtime.memory import UNCHECKED_BYTES
from ...runtime.options import Options

_MIN_BLOCK_ROWS = 16
_ROW_ALIGNMENT = 64
_HUGE_ROW_FEATURES = 1 << 19
"""With more features, as long strings count, even the smallest block would delay Ctrl-C."""
_PACK_STEPS, _PREPARE_STEPS, _LIST_ENTRY_STEPS = 20, 50, 2000
"""In `Formula.estimate_steps`: packing an element, preparing it as well, and an entry of a neighbor list."""
MIN_TASK_FRACTION = 1 / 16
"""Of `Backend.block_terms`: about half a millisecond."""
_MAX_TASKS_PER_WORKER = 8
_ROW_BOUND_BYTES = 24
_SCREEN_BLOCK_FACTOR = 4
"""A screened block may be this many times larger, as only its codes are read for every pair."""
_STREAMED_BLOCK_FACTOR = 16
_STRING_RADIUS_TASK_FACTOR = 8
"""A small radius rules out most pairs of strings by their lengths, so usual tasks would wait for the GIL."""
_TRANSFORM_COPIES = 12
"""The float64 temporaries of a transform, in copies of its block."""
_PASS_ROW_ALIGNMENT = 512
"""A c-means block is a multiple of this, so that float32 partial sums cover the same rows under every `memory`."""
_PASS_OVERHEAD_STEPS = 16
_PASS_COPIES = 8
"""The temporaries of a transform, or of Gustafson-Kessel (which is always float64), in copies of a block."""


class BlockSizes(NamedTuple):
    """The tiling of a job."""

    x_rows: int
    y_rows: int
    cached_rows: int
    """How many rows of each side may stay packed at once."""
    thread_count: int


def _round_down(row_count: float) -> int:
    aligned = int(row_count) // _ROW_ALIGNMENT * _ROW_ALIGNMENT
    return aligned or max(int(row_count) // _MIN_BLOCK_ROWS, 1) * _MIN_BLOCK_ROWS


def _balance_blocks(row_count: int, target_size: float, max_size: float) -> int:
    """Return a block size near `target_size`, and at most `max_size`, that leaves no short last block."""
    size = row_count / max(round(row_count / target_size), math.ceil(row_count / _round_down(max_size)), 1)
    unit = _ROW_ALIGNMENT if size > 3 * _ROW_ALIGNMENT else _MIN_BLOCK_ROWS
    return max(min(math.ceil(size / unit) * unit, _round_down(max_size), row_count), 1)


def compute_packed_row_bytes(spec: KernelSpec, feature_count: int) -> int:
    """Return the size of a packed row."""
    return (feature_count * (2 if spec.variant.formula.precompute else 1) + 1) * spec.variant.work.itemsize


def estimate_screened_row_bytes(
    backend: Backend, spec: KernelSpec, feature_count: int, *, borrows_rows: bool = False
) -> int:
    """Estimate the size of a screened row. Unless the block `borrows_rows`, that includes a prepared copy."""
    code_bytes = -(-feature_count // backend.code_alignment) * backend.code_alignment
    copy_bytes = 0 if borrows_rows else compute_packed_row_bytes(spec, feature_count) + feature_count
    return code_bytes + _ROW_BOUND_BYTES + copy_bytes


def _estimate_task_count(
    backend: Backend, spec: KernelSpec, shape: tuple[int, int, int], list_entry_count: int = 0
) -> float:
    """Return the most tasks that a job should have. Each must outlast its Python code, which holds the GIL."""
    (n, m, feature_count), formula = shape, spec.variant.formula
    is_prepared = formula.prepare is not None or spec.transform is not None
    row_steps = (feature_count + 4) * (_PREPARE_STEPS if is_prepared else _PACK_STEPS)
    steps = n * m * formula.estimate_steps(feature_count) + (n + m) * row_steps
    # Other producers spend twice as long in Python, and their costs already allow for float64.
    steps *= spec.variant.work.itemsize / 4 if formula.producer == "dense" else 0.5
    return (steps + list_entry_count * _LIST_ENTRY_STEPS) / (backend.block_terms * MIN_TASK_FRACTION)


def is_single_block(backend: Backend, spec: KernelSpec, shape: tuple[int, int, int], list_entry_count: int = 0) -> bool:
    """Return whether a job is so small that splitting it, or waking a thread, would cost more than it saves."""
    return _estimate_task_count(backend, spec, shape, list_entry_count) < 2


def choose_block_sizes(
    backend: Backend,
    spec: KernelSpec,
    shape: tuple[int, int, int],
    threads: int | None,
    memory: int | None,
    *,
    is_square: bool = False,
    pair_bytes: float = 0,
    max_pairs: float = math.inf,
    y_rows: int | None = None,
    is_screened: bool = False,
    k: int = 0,
    has_radius: bool = False,
) -> BlockSizes:
    """Return the tiling of a job of shape (rows of x, rows of y, features).

    `is_square` requests the same blocks on both sides. `pair_bytes` is the working memory for each pair of a task, and
    `max_pairs` bounds their number. `y_rows` is given if y is in blocks already, and `k` if each row of x has a list.
    """
    (n, m, feature_count), is_y_fixed = (max(side, 1) for side in shape), y_rows is not None and not is_square
    task_count = _estimate_task_count(backend, spec, (n // 2 if is_square else n, m, feature_count), n * k)
    if is_screened:
        row_bytes = estimate_screened_row_bytes(backend, spec, feature_count)
    else:
        row_bytes = compute_packed_row_bytes(spec, feature_count)
    total_bytes = (n + m) * row_bytes + n * m * pair_bytes
    if memory is None and task_count < 2 and total_bytes < UNCHECKED_BYTES:
        return BlockSizes(n, y_rows or m, n + m, 1)
    thread_count = backend.get_worker_count(threads)
    # Rows that are measured against few others are streamed, so the cache does not bound their blocks.
    is_streamed = spec.variant.formula.producer == "dense" and spec.transform is None and min(n, m) <= _ROW_ALIGNMENT
    # Streamed rows are read in place, unless their dtype needs a conversion. Only a stated budget allows for that.
    copy_count = 0.5 if is_streamed and memory is None and backend.is_host and not (is_screened or is_square) else 3
    if memory is None:
        memory = backend.block_bytes * max(64, 8 * thread_count)
        if min(memory, total_bytes) > 4 * UNCHECKED_BYTES:
            memory = min(memory, backend.get_free_memory() // 2)
    elif memory / 3 / thread_count < 2 * backend.max_workspace_bytes:
        pair_bytes += backend.pair_bytes
    # A third of the budget holds each side's packed rows, and a third is for the running tasks.
    task_bytes = memory / 3 / thread_count
    temporary_row_bytes = copy_count * row_bytes if spec.transform is None else _TRANSFORM_COPIES * 8 * feature_count
    pair_steps = spec.variant.formula.estimate_steps(feature_count) / (backend.screen_speedup if is_screened else 1)
    skips_pairs = has_radius and backend.is_host and spec.variant.formula.producer == "strings"
    task_steps = backend.block_terms * (_STRING_RADIUS_TASK_FACTOR if skips_pairs else 1)
    max_pairs = min(task_steps / pair_steps, task_bytes / pair_bytes if pair_bytes else math.inf, max_pairs)
    if is_screened:
        block_bytes = backend.block_bytes * _SCREEN_BLOCK_FACTOR
    else:
        block_bytes = backend.block_bytes * (_STREAMED_BLOCK_FACTOR if is_streamed and not is_square else 1)
    max_rows = min(
        max(block_bytes / row_bytes, _ROW_ALIGNMENT), task_bytes / temporary_row_bytes, max_pairs / _MIN_BLOCK_ROWS
    )
    thread_count = max(min(thread_count, int(task_count)), 1)
    # The square root balances the tasks' fixed costs against the wait for the last one.
    tasks_per_worker = min(max(math.ceil(math.sqrt(task_count // thread_count)), 1), _MAX_TASKS_PER_WORKER)
    task_count = tasks_per_worker * thread_count if thread_count > 1 else 1
    if is_square:
        # An even number of blocks pair off without waiting for each other's lists.
        block_count = math.ceil(math.sqrt(task_count / 2) - 0.4) * 2 if thread_count > 1 else 1
        x_rows = y_rows = _balance_blocks(n, n / block_count, min(math.sqrt(max_pairs), max_rows))
    else:
        # With wide blocks, threads write to different pages of a matrix, and to different queries' lists.
        task_pairs = min(max_pairs, n * m / task_count)
        height = max(min(n, max(math.sqrt(task_pairs) / 4, _ROW_ALIGNMENT)), 1)
        max_width = min(max_pairs / max(height, _MIN_BLOCK_ROWS), max_rows)
        y_rows = y_rows or _balance_blocks(m, task_pairs / height, max_width)
        max_height = min(max_pairs / max(y_rows, _MIN_BLOCK_ROWS), max_rows)
        x_rows = _balance_blocks(n, n / math.ceil(task_count / math.ceil(m / y_rows)), max_height)
    if feature_count > _HUGE_ROW_FEATURES:
        limit = max(math.isqrt(int(backend.block_terms / pair_steps)) // 2, 1)
        x_rows, y_rows = min(x_rows, limit), y_rows if is_y_fixed else min(y_rows, limit)
    return BlockSizes(x_rows, y_rows, int(memory / 3 / row_bytes), thread_count)


def choose_pass_sizes(
    backend: Backend,
    shape: tuple[int, ...],
    work: np.dtype[Any],
    cluster_count: int,
    options: Options,
    *,
    has_transform: bool,
) -> BlockSizes:
    """Return the tiling of a c-means pass. The blocks do not depend on `threads`, so no bit of a fit does."""
    row_count, feature_count = shape
    row_bytes = (feature_count + 2) * work.itemsize
    copy_count = _PASS_COPIES if has_transform or work != np.float32 else 1
    temporary_row_bytes = row_bytes + (copy_count * feature_count + 3 * cluster_count) * work.itemsize + 32
    row_steps = cluster_count * (feature_count + _PASS_OVERHEAD_STEPS)
    size = min(max(backend.pass_terms // row_steps, 2 * _PASS_ROW_ALIGNMENT), 32 * backend.pass_terms // row_steps)
    max_bytes = backend.pass_bytes
    if min(min(size, row_count) * temporary_row_bytes, max_bytes) > UNCHECKED_BYTES:
        # Halving keeps the blocks, and so the rounding, the same unless memory is short.
        free_bytes = backend.get_free_memory()
        while max_bytes > max(free_bytes // 3, UNCHECKED_BYTES):
            max_bytes //= 2
    # A block of fewer rows than clusters would spend its time on its sums.
    size = min(size, max(max_bytes // temporary_row_bytes, 2 * cluster_count))
    size = min(size, (options.memory or 1 << 62) // (8 * temporary_row_bytes))
    size = size // _PASS_ROW_ALIGNMENT * _PASS_ROW_ALIGNMENT or max(size, _MIN_BLOCK_ROWS)
    memory = options.memory
    if memory is None:
        memory = UNCHECKED_BYTES * 4 if row_count * row_bytes < UNCHECKED_BYTES else backend.get_free_memory() // 2
    block_rows = max(min(size, row_count), 1)
    task_bytes = block_rows * temporary_row_bytes + 32 * cluster_count * feature_count
    thread_count = min(backend.get_worker_count(options.threads), -(-row_count // size), memory // 2 // task_bytes)
    return BlockSizes(size, cluster_count, memory // 2 // (block_rows * row_bytes) * size, max(thread_count, 1))
