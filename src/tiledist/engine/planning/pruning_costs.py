"""The cost model of pruning by principal axes, against the screen alone.

Costs count the columns of a pair of codes, which take about `_COLUMN_SECONDS` each on one core.
"""

import math

import numpy as np

from tiledist_kernels.contract import BOX_AXIS_COUNT, HEAD_ALIGNMENT, Backend, KernelSpec, Rows

from ...runtime.memory import UNCHECKED_BYTES
from ...sources.memory_maps import MappedRows
from ...sources.stored import StoredRows
from .block_sizes import BlockSizes, compute_packed_row_bytes
from .workloads import HIT_BYTES

MIN_PRUNED_FEATURES, MAX_PRUNED_FEATURES = 2 * HEAD_ALIGNMENT, 2048
FIT_SAMPLE_ROWS, TRIAL_SAMPLE_ROWS, TRIAL_QUERY_COUNT = 4096, 512, 48
_COLUMN_SECONDS = 5e-12
_TEST_COLUMNS = 20
"""Testing a pair's product against its limit takes as long as this many columns."""
_FLOAT_COLUMN_COST = 4
_ROW_PREPARATION_COST = 200
"""Reading, ordering and encoding an element, beside its projection."""
_GATHERED_STRIP_COST = 1.3
_MAX_TRIAL_FRACTION = 0.06
"""The trial may find that nothing can be pruned, so it must be this small a fraction of the screened search."""
_MAX_COST_RATIO = 0.85
_MIN_ROW_COUNT = 2048
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS, _MAX_BLOCK_ELEMENTS = 512, 4096, 1 << 22
_BLOCKS_PER_THREAD = 4
_ORDERING_ROW_BYTES, _ORDERED_ROW_BYTES = 256, 80
"""The memory of a row's short head and position: while the rows are ordered, and afterwards."""
_MIN_SECTION_ROWS = 2048
"""A shorter section would spend more time on being encoded again than pruning saves."""


def supports_pruning(backend: Backend, spec: KernelSpec, feature_count: int) -> bool:
    """Return whether `backend` can prune searches under `spec`."""
    is_wide = MIN_PRUNED_FEATURES <= feature_count <= MAX_PRUNED_FEATURES
    return is_wide and spec.variant.formula.geometry is not None and backend.projector is not None


def has_random_access(*inputs: Rows) -> bool:
    """Return whether all inputs have rows, in memory or in a memory map. A pruned search reads them in any order."""
    return all(_is_addressable(rows) and len(rows) for rows in inputs)


def _is_addressable(rows: Rows) -> bool:
    if isinstance(rows, StoredRows) and hasattr(rows, "source"):  # A range or a selection of other stored rows.
        return _is_addressable(rows.source)
    return getattr(rows, "is_in_memory", isinstance(rows, np.ndarray | MappedRows))


def find_affordable_stripe_rows(shape: tuple[int, int, int], is_symmetric: bool) -> int:
    """Return a stripe length at which even half-length partitions try pruning, or 0 if the whole search would not."""
    if not is_trial_affordable(shape, is_symmetric):
        return 0
    length = _MIN_ROW_COUNT
    while not is_trial_affordable((min(shape[0], length), min(shape[1], length), shape[2]), is_symmetric):
        length += length // 4
    return min(2 * length, max(shape[:2]))


def is_trial_affordable(shape: tuple[int, int, int], is_symmetric: bool) -> bool:
    """Return whether a search of (queries, rows, features) is long enough to try pruning."""
    query_count, row_count, feature_count = shape
    screen_seconds = query_count * row_count / (1 + is_symmetric) * (feature_count + _TEST_COLUMNS) * _COLUMN_SECONDS
    float_columns = feature_count * (feature_count * FIT_SAMPLE_ROWS + (TRIAL_QUERY_COUNT + 16) * row_count)
    trial_seconds = 5e-3 + 2.5e-10 * feature_count**3 + float_columns * _FLOAT_COLUMN_COST * _COLUMN_SECONDS
    return min(query_count, row_count) >= _MIN_ROW_COUNT and trial_seconds < _MAX_TRIAL_FRACTION * screen_seconds


def count_cached_rows(backend: Backend, spec: KernelSpec, row_count: int, rows: Rows, memory: int | None) -> int:
    """Return how many of `row_count` rows like `rows` can stay packed on each side: all, a section, or 0.

    It is 0 if the trial, the order of all rows, or the smallest profitable section does not fit.
    """
    feature_count = rows.shape[1]
    row_bytes = 4 * feature_count + 16 * (BOX_AXIS_COUNT + 8)  # Rows and heads have codes as queries and as a base.
    if not can_measure_in_place(spec, rows):
        row_bytes += compute_packed_row_bytes(spec, feature_count)
    trial_bytes = 8 * feature_count * (FIT_SAMPLE_ROWS + 4 * feature_count)
    if memory is None and row_count * row_bytes + trial_bytes < UNCHECKED_BYTES:
        return row_count
    budget = backend.get_free_memory() // 3 if memory is None else memory * 3 // 4
    if max(trial_bytes * 3 // 4, row_count * _ORDERING_ROW_BYTES) > budget:
        return 0
    if row_count * row_bytes <= budget:
        return row_count
    section_rows = (budget - row_count * _ORDERED_ROW_BYTES) // (2 * row_bytes)
    return section_rows if section_rows >= _MIN_SECTION_ROWS else 0


def can_measure_in_place(spec: KernelSpec, rows: Rows) -> bool:
    """Return whether pruned blocks can measure their candidates from the input, and so need no copy of it."""
    is_plain = spec.transform is None and spec.variant.formula.prepare is None and isinstance(rows, np.ndarray)
    return is_plain and rows.dtype == spec.variant.work and rows.flags.aligned and rows.strides[1] == rows.itemsize


def choose_pruned_block_sizes(
    shape: tuple[int, int, int], thread_count: int, memory: int | None, pair_bytes: float, cached_rows: int
) -> BlockSizes:
    """Return square blocks of a power of two rows, which are subtrees of the row order."""
    limit = min(
        min(*shape[:2], cached_rows) // (_BLOCKS_PER_THREAD * thread_count),
        _MAX_BLOCK_ELEMENTS // shape[2],
        _MAX_BLOCK_ROWS,
    )
    task_bytes = memory / 4 / thread_count if memory else UNCHECKED_BYTES
    if pair_bytes * shape[0] * shape[1] > task_bytes:  # The order may put all hits of a block's rows in one visit.
        limit = min(limit, math.isqrt(int(task_bytes / HIT_BYTES)))
    size = 1 << max(limit, _MIN_BLOCK_ROWS).bit_length() - 1
    return BlockSizes(size, size, cached_rows + size * (cached_rows >= max(shape[:2])), thread_count)


def list_head_lengths(feature_count: int) -> list[int]:
    """Return the head lengths to try: up to three quarters of the features, in steps of about a quarter."""
    lengths = [HEAD_ALIGNMENT]
    while (
        length := lengths[-1] + HEAD_ALIGNMENT * max(lengths[-1] // (4 * HEAD_ALIGNMENT), 1)
    ) <= 0.75 * feature_count:
        lengths.append(length)
    return lengths


def choose_head_length(
    pass_rates: dict[int, float], feature_count: int, pairs_per_row: float, *, is_forced: bool
) -> int | None:
    """Return the cheapest head length, given the fraction of pairs that pass each; or None if none is profitable."""
    full_cost = feature_count + _TEST_COLUMNS

    def estimate_cost(length: int) -> float:
        # The fraction of (query, panel) pairs with a passing pair, fitted on image and embedding data in tree order.
        panel_rate = 1 - np.exp(-2.7 * pass_rates[length] ** 0.8)
        preparation = feature_count * (_ROW_PREPARATION_COST + _FLOAT_COLUMN_COST * length) / pairs_per_row
        return length + _TEST_COLUMNS + panel_rate * _GATHERED_STRIP_COST * full_cost + preparation

    length = min(pass_rates, key=estimate_cost)
    return length if is_forced or estimate_cost(length) < _MAX_COST_RATIO * full_cost else None
