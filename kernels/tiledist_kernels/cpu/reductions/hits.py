"""Grouping of the hits of a search into a sorted list for each query."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...arithmetic import Traced
from ...contract import Hits, TaskRunner
from ..jit import types
from ..jit.compiling import kernel, make_array_type, traced
from ..jit.memory import Pointer, call_address
from .ordering import build_partial_sort_kernel, count_scratch_words

_MIN_TASK_HITS = 1 << 15
_MAX_SCATTER_TASKS, _MAX_SORT_TASKS = 8, 64
_MIN_HITS_PER_CURSOR = 4
"""Each scatter task has a cursor for each query, and they should take less memory than the hits."""


@functools.cache
def _build_grouping_kernels(stored_dtype: np.dtype[Any]) -> tuple[Callable[..., None], ...]:
    distance_type, index_type = make_array_type(stored_dtype), make_array_type(np.int64)

    @kernel(types.void(index_type, index_type))
    def count_hits(queries: Any, counts: Any) -> None:
        for hit in range(len(queries)):
            counts[queries[hit]] += 1

    @kernel(types.void(index_type, index_type, distance_type, index_type, index_type, distance_type), stored_dtype.name)
    def scatter_hits(
        queries: Any, indices: Any, distances: Any, cursors: Any, all_indices: Any, all_distances: Any
    ) -> None:
        for hit in range(len(queries)):
            position = cursors[queries[hit]]
            all_indices[position], all_distances[position] = indices[hit], distances[hit]
            cursors[queries[hit]] = position + 1

    @traced()
    def sort_range(
        sort_address: Traced, distances: Pointer, indices: Pointer, offset: Traced, count: Traced, scratch: Pointer
    ) -> None:
        call_address(sort_address, distances + offset, indices + offset, count, 0, count, scratch)

    @kernel(types.void(types.int64, index_type, index_type, distance_type, index_type), stored_dtype.name)
    def sort_rows(sort_address: int, offsets: Any, indices: Any, distances: Any, scratch: Any) -> None:
        for query in range(len(offsets) - 1):
            count = offsets[query + 1] - offsets[query]
            if count > 1:
                sort_range(sort_address, distances, indices, offsets[query], count, scratch)

    return count_hits, scatter_hits, sort_rows


def _run_serially(run_task: Callable[[int], object], task_count: int) -> None:
    for index in range(task_count):
        run_task(index)


def group_by_query(
    hits: Sequence[Hits], query_count: int, is_mirrored: bool, run_tasks: TaskRunner | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """See `contract.Backend.group_hits`. It is a counting sort by query, followed by a sort of each list."""
    stored_dtype = hits[0].distances.dtype
    count_hits, scatter_hits, sort_rows = _build_grouping_kernels(stored_dtype)
    if is_mirrored:
        hits = [*hits, *(Hits(batch.indices, batch.queries, batch.distances) for batch in hits)]
    hit_count = sum(len(batch.queries) for batch in hits)
    max_task_count = hit_count // _MIN_TASK_HITS
    if run_tasks is None or max_task_count < 2:
        run_tasks, max_task_count = _run_serially, 1
    scatter_task_count = min(max_task_count, _MAX_SCATTER_TASKS, hit_count // (_MIN_HITS_PER_CURSOR * query_count + 1))
    scatter_task_count = max(scatter_task_count, 1)

    def get_batches(task: int) -> Sequence[Hits]:
        return hits[len(hits) * task // scatter_task_count : len(hits) * (task + 1) // scatter_task_count]

    def count_batches(task: int) -> None:
        for batch in get_batches(task):
            count_hits(batch.queries, cursors[task])

    def scatter_batches(task: int) -> None:
        for batch in get_batches(task):
            scatter_hits(*batch, cursors[task], indices, distances)

    def sort_lists(task: int) -> None:
        scratch = np.empty(scratch_words, np.int64)
        sort_rows(sort_address, offsets[query_bounds[task] : query_bounds[task + 1] + 1], indices, distances, scratch)

    cursors, offsets = np.zeros((scatter_task_count, query_count), np.int64), np.zeros(query_count + 1, np.int64)
    run_tasks(count_batches, scatter_task_count)
    counts = cursors[0] if scatter_task_count == 1 else cursors.sum(axis=0)
    scratch_words, starts = count_scratch_words(int(counts.max(initial=0))), counts.cumsum(out=offsets[1:])
    for task_cursors in cursors[::-1]:  # A task's hits end where those of the next task start.
        starts = np.subtract(starts, task_cursors, out=task_cursors)
    indices, distances = np.empty(hit_count, np.int64), np.empty(hit_count, stored_dtype)
    run_tasks(scatter_batches, scatter_task_count)
    sort_task_count = min(max_task_count, _MAX_SORT_TASKS)
    sort_address = build_partial_sort_kernel(stored_dtype).address
    query_bounds = offsets.searchsorted([hit_count * task // sort_task_count for task in range(sort_task_count + 1)])
    run_tasks(sort_lists, sort_task_count)
    return offsets, indices, distances
