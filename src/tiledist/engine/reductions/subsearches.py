"""Dividing a filtered search into searches of gathered rows, which leave out most of the pairs that it rejects.

Rows are sorted by key, and consecutive groups are batched until a batch repays the fixed cost of a search. Within a
batch, the kernels apply the filter.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tiledist_kernels.contract import Pairs

from ...runtime.progress import count_progress
from ...runtime.threads import run_tasks
from ...sources.stored import StoredRows
from ..planning.workloads import SearchWorkload, get_row_width
from ..row_selection import select_rows
from ..search import Search
from ..tiling.blocks import Blocks
from ..tiling.sweep import validate_pairs
from .filters import SearchFilter

_MAX_GATHERED_FRACTION, _MAX_GATHERED_INDEX_FRACTION = 0.5, 0.1
"""Above this fraction of allowed rows, masking is faster than gathering. An index has its rows prepared already."""
_BATCHES_PER_BLOCK = 32
"""A search's fixed cost is that of `Backend.block_terms` steps divided by this."""
_MIN_PAIR_STEPS = 32


class Subsearch(NamedTuple):
    """A search of gathered rows, its filter, and the indices that its queries and its rows have in the whole search."""

    search: Search
    filter: SearchFilter
    query_indices: np.ndarray
    base_indices: np.ndarray


class _Side(NamedTuple):
    blocks: Blocks
    list_start: int


class _Batch(NamedTuple):
    filter: SearchFilter
    sides: tuple[_Side, _Side]
    queries: np.ndarray
    base: np.ndarray

    @property
    def pair_count(self) -> int:
        return len(self.queries) * len(self.base)


def is_division_profitable(search: Search, search_filter: SearchFilter | None) -> bool:
    """Return whether `run_subsearches` is faster than a search of all rows with the filter in its kernels."""
    if search_filter is None or search_filter.is_batch:
        return False
    if any(isinstance(blocks.rows, StoredRows) for blocks in (search.query_blocks, search.base_blocks)):
        return False  # Each batch would decode them again.
    if search_filter.base.keys is not None:
        return True
    is_allowed = search_filter.base.is_allowed
    max_fraction = _MAX_GATHERED_INDEX_FRACTION if search.workload.prepared else _MAX_GATHERED_FRACTION
    return is_allowed is not None and int(np.count_nonzero(is_allowed)) < max_fraction * len(is_allowed)


def sort_by_key(keys: np.ndarray, is_selected_key: np.ndarray) -> np.ndarray:
    """Return the rows that have a selected key, ordered by (key, index). A key of -1 is never selected."""
    rows = np.flatnonzero(np.append(is_selected_key, False)[keys])
    return rows[np.argsort(keys[rows].astype(np.min_scalar_type(len(is_selected_key))), kind="stable")]


def _split_into_batches(
    search_filter: SearchFilter, query_count: int, max_pairs: float, *, is_self: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the queries and the allowed rows of each batch. Both are ascending within a key, which preserves ties."""
    query_keys, keys, is_allowed = search_filter.queries.keys, search_filter.base.keys, search_filter.base.is_allowed
    if query_keys is None or keys is None:
        assert is_allowed is not None
        if query_count and is_allowed.any():
            yield np.arange(query_count), np.flatnonzero(is_allowed)
        return
    keys = keys if is_allowed is None else np.where(is_allowed, keys, -1)
    key_count = max(query_keys.max(initial=0), keys.max(initial=0)) + 1
    query_counts, counts = (np.bincount(values + 1, minlength=key_count + 1)[1:] for values in (query_keys, keys))
    has_pairs = (query_counts > is_self) & (counts > 0)
    query_order, order = sort_by_key(query_keys, has_pairs), sort_by_key(keys, has_pairs)
    height = width = query_start = start = 0
    for group_height, group_width in zip(query_counts[has_pairs].tolist(), counts[has_pairs].tolist(), strict=True):
        if height and (height + group_height) * (width + group_width) > max_pairs:
            yield query_order[query_start : query_start + height], order[start : start + width]
            query_start, start, height, width = query_start + height, start + width, 0, 0
        height, width = height + group_height, width + group_width
    if height:
        yield query_order[query_start:], order[start:]


@contextmanager
def report_true_row_indices(search: Search) -> Iterator[None]:
    """Replace an error that names a row by its index in a subset with the error of validating all rows."""
    try:
        yield
    except (TypeError, ValueError):
        validate_pairs(search.query_blocks, search.base_blocks)
        for blocks in search.query_blocks, search.base_blocks:
            blocks.validate_all(search.plan.blocks.thread_count)
        raise


def run_subsearches(search: Search, search_filter: SearchFilter, visit: Callable[[Subsearch], object]) -> None:
    """Call `visit`, from any thread, with searches that cover the admitted pairs. Each list is in at most one."""
    backend, fitted, is_self = search.backend, search.fitted, search.pairs is not Pairs.ALL and not search.is_mutual
    pair_steps = max(search.spec.variant.formula.estimate_steps(get_row_width(search.workload)), _MIN_PAIR_STEPS)
    block_pairs = backend.block_terms / pair_steps
    x, y = _Side(search.query_blocks, 0), _Side(search.base_blocks, search.base_list_start)
    directions = [(search_filter, (x, y)), (search_filter.swap_sides(), (y, x))][: 1 + search.is_mutual]
    batches = [
        _Batch(direction, sides, *indices)
        for direction, sides in directions
        for indices in _split_into_batches(
            direction, len(sides[0].blocks.rows), block_pairs / _BATCHES_PER_BLOCK, is_self=is_self
        )
    ]
    options = search.options._replace(device=backend.name, dtype=search.spec.variant.result, progress=None)
    undefined_keys = itertools.count(-1, -1)  # Negative keys do not collide with those of the input's own blocks.

    def run_batch(batch: _Batch, **overrides: object) -> None:
        (x, y), batch_filter = batch.sides, batch.filter.select(batch.queries, batch.base)
        queries, base = batch_filter.queries, replace(batch_filter.base, is_allowed=None)
        is_self_batch = is_self and len(batch.queries) == len(batch.base)
        if is_self and not is_self_batch and base.labels is None:  # Equal labels exclude each query's own row.
            queries, base = replace(queries, labels=batch.queries), replace(base, labels=batch.base)
        if base.keys is not None and base.keys[0] == base.keys[-1]:
            queries, base = replace(queries, keys=None), replace(base, keys=None)
        query_rows = None if is_self_batch else select_rows(fitted, x.blocks.rows, batch.queries)
        rows = select_rows(fitted, y.blocks.rows, batch.base)
        workload = SearchWorkload(search.workload.goal, fitted, rows, query_rows, pair_bytes=search.workload.pair_bytes)
        subsearch = Search(workload, options._replace(**overrides))  # type: ignore[arg-type]
        batch_filter = replace(batch_filter, queries=queries, base=base, is_batch=True)
        visit(Subsearch(subsearch, batch_filter, batch.queries + x.list_start, batch.base + y.list_start))
        for side, blocks, indices in (x, subsearch.query_blocks, batch.queries), (y, subsearch.base_blocks, batch.base):
            for rows in blocks.undefined_rows.values():
                side.blocks.undefined_rows[next(undefined_keys)] = indices[rows]

    def run_small_batch(worker: int, batch: _Batch) -> None:
        run_batch(batch, threads=1)
        counter.add(batch.pair_count, report=worker == 0)

    total = sum(batch.pair_count for batch in batches)
    with report_true_row_indices(search), count_progress(search.options.progress, total) as counter:
        for batch in batches:
            if batch.pair_count > block_pairs:
                run_batch(batch, progress=counter.create_stage(batch.pair_count))
        small_batches = [batch for batch in batches if batch.pair_count <= block_pairs]
        run_tasks(
            run_small_batch, small_batches, min(backend.get_worker_count(options.threads), len(small_batches)) or 1
        )
