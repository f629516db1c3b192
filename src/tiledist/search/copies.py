"""Searches that hashing makes linear: for exact copies, and for the nearest rows among many copies."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array

from ..engine.duplicates.by_key import ByKey
from ..engine.duplicates.reductions import DuplicateReduction
from ..engine.invalid_rows import UndefinedRows
from ..engine.planning.plan import ExecutionPlan
from ..engine.planning.workloads import SearchWorkload, TreeState, get_kernel_spec
from ..engine.reductions.filters import RowAttributes, SearchFilter
from ..engine.reductions.protocol import Reduction
from ..engine.reductions.sparse_lists import SparseLists
from ..engine.result_storage import ResultStorage
from ..engine.row_hashes import RowHasher, RowHashes, find_min_magnitudes, sort_into_groups
from ..engine.row_selection import select_rows
from ..engine.tiling.blocks import Blocks
from ..engine.tiling.sweep import validate_pairs
from ..runtime.devices import choose_backend
from ..runtime.options import Options
from ..runtime.progress import count_progress
from ..sources.temporary_files import iter_row_slices
from ..sources.tensors import to_host_array

type SearchResult = tuple[tuple[Array, ...], UndefinedRows]

_SAMPLE_FACTOR = 4
"""A sample has this many times the square root of the row count."""
_MIN_COPIES_PER_ENTRY = 2
_MAX_REMAINING_FRACTION = 0.7
_MAX_GROUP_FRACTION = 0.25


def _number_groups(order: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return consecutive codes for the runs of `sort_into_groups`, by row, and -1 for a run of one row."""
    sizes, codes = np.diff(starts, append=len(order)), np.empty(len(order), np.int64)
    codes[order] = np.where(sizes > 1, np.cumsum(sizes > 1) - 1, -1).repeat(sizes)
    return codes


class CopySearch:
    """The shortcuts for one search on the host. `compute(workload)` runs a search without them."""

    def __init__(
        self,
        workload: SearchWorkload,
        options: Options,
        plan: ExecutionPlan,
        compute: Callable[[SearchWorkload], SearchResult],
    ) -> None:
        self._workload, self._options, self._plan, self._compute = workload, options, plan, compute
        self._reduction: Reduction[Any] = workload.goal  # type: ignore[assignment]
        self._spec = get_kernel_spec(workload, options.dtype)[0]
        query_name, base_name = self._reduction.input_names
        self._inputs = {"X" if workload.is_self else query_name: workload.inputs[0]}
        self._inputs |= {} if workload.is_self else {base_name: workload.base}

    def find_result(self) -> SearchResult | None:
        """Return the result, or None if no shortcut applies."""
        reduction, fitted = self._reduction, self._workload.fitted
        is_prepared_alike = self._plan.device == "cpu" or self._spec.variant.formula.prepare is None
        min_magnitudes = find_min_magnitudes(fitted, self._spec, reduction.radius) if is_prepared_alike else None
        # One tree of all rows skips copies itself.
        is_whole_tree = self._plan.strategy == "tree" and self._plan.section_rows is self._plan.partitioning is None
        is_plain = reduction.k is not None and reduction.filter is None and not is_whole_tree
        has_copies = is_plain and is_prepared_alike and self._has_copies()
        if has_copies and (result := self._search_distinct_rows()) is not None:
            return result
        if min_magnitudes is None or (self._plan.strategy == "tree" and reduction.is_per_query):
            return None
        return self._search_equal_keys(RowHasher(fitted, self._spec, min_magnitudes))

    def _hash_inputs(self, hasher: RowHasher) -> tuple[list[RowHashes], UndefinedRows]:
        """Return the hashes of the queries, if there are any, and of the base. All rows are validated."""
        backend, measure = choose_backend("cpu"), self._workload.fitted.measure
        blocks = [Blocks(backend, measure, self._spec, name, rows, 1) for name, rows in self._inputs.items()]
        validate_pairs(blocks[0], blocks[-1])
        hashes = {name: hasher.hash_rows(name, rows) for name, rows in self._inputs.items()}
        undefined = {name: {0: side.undefined_rows} for name, side in hashes.items() if len(side.undefined_rows)}
        if self._plan.is_symmetric and self._workload.queries is self._workload.base:  # It is one input.
            undefined.pop(self._reduction.input_names[0], None)
        return list(hashes.values()), undefined

    def _search_equal_keys(self, hasher: RowHasher) -> SearchResult | None:
        """Measure only the pairs with equal keys, as no others are within the radius."""
        (sides, undefined), reduction = self._hash_inputs(hasher), self._reduction
        if hasher.has_missing_values:
            sides.clear()
            sides = self._hash_inputs(hasher)[0]
        side_keys = [side.keys for side in sides if side.keys is not None]
        if len(side_keys) < len(sides):
            return None
        base_start = 0 if len(sides) == 1 else len(side_keys[0])
        keys = np.concatenate(side_keys)
        excluded = np.append(sides[0].undefined_rows, sides[-1].undefined_rows + base_start)
        search_filter = reduction.filter or SearchFilter(RowAttributes(), RowAttributes())
        labels = search_filter.base.keys
        if isinstance(reduction, ByKey):
            labels, reduction = reduction.keys, reduction.reduction
        elif labels is not None and base_start:
            labels = np.append(np.asarray(search_filter.queries.keys), labels)
        if labels is not None:
            # Unequal labels now differ in the keys of equal rows. Those of unequal rows may collide, and are measured.
            keys += labels.astype(np.uint64)
            excluded = np.append(excluded, np.flatnonzero(labels < 0))
        order, starts = sort_into_groups([keys, *([] if labels is None else [labels])], excluded)
        if hasher.has_missing_values and np.diff(starts, append=len(order)).max() > _MAX_GROUP_FRACTION * len(order):
            return None  # The complete columns separate few rows.
        if isinstance(reduction, DuplicateReduction):
            is_same_group = np.ones(len(order), bool)
            is_same_group[starts] = False
            if not any(np.diff(column[order])[is_same_group[1:]].any() for column in sides[0].values):
                with count_progress(self._options.progress, len(order) * (len(order) + 1) // 2):
                    return (reduction.resolve_copies(order, starts),), undefined
            reduction = ByKey(reduction, _number_groups(order, starts))
        else:
            codes = _number_groups(order, starts)
            queries = replace(search_filter.queries, keys=codes[: base_start or None])
            base = replace(search_filter.base, keys=codes[base_start:])
            reduction = reduction.with_filter(replace(search_filter, queries=queries, base=base))
        workload = self._workload._replace(goal=reduction, is_top_level=reduction.supports_partitions)
        return self._compute(workload)[0], undefined

    def _has_copies(self) -> bool:
        """Return whether a sample of either input shows that a row has several times k copies, on average."""
        hasher, k = RowHasher(self._workload.fitted, self._spec), self._reduction.k or 0
        for name, rows in self._inputs.items():
            size = _SAMPLE_FACTOR * math.isqrt(len(rows))
            sample = np.sort(np.random.default_rng(0).choice(len(rows), min(size, len(rows)), replace=False))
            try:
                hashes = hasher.hash_rows(name, select_rows(self._workload.fitted, rows, sample, math.inf))
            except (TypeError, ValueError):  # The search meets the same invalid row, and reports its true index.
                return False
            counts = np.unique(np.delete(hashes.values[0], hashes.undefined_rows), return_counts=True)[1]
            if counts @ (counts - 1) * len(rows) / len(sample) ** 2 > _MIN_COPIES_PER_ENTRY * (k + 1):
                return True
        return False

    def _search_distinct_rows(self) -> SearchResult | None:
        """Search without the copies that cannot be in any list, and give a query's later copies its list.

        Ties go to the lower index, so a list has only the first k copies of a row: or k + 1, of which one is the query.
        """
        workload, k = self._workload, self._reduction.k or 0
        sides, undefined = self._hash_inputs(RowHasher(workload.fitted, self._spec))
        base_rows, sources = _select_first_copies(sides.pop(), k + workload.is_self)
        query_rows = base_rows
        if sides:
            query_rows, sources = _select_first_copies(sides.pop(), 1)
        if len(query_rows) * len(base_rows) > _MAX_REMAINING_FRACTION * len(sources) * len(workload.base):
            return None
        if (checkpoint := self._options.context.checkpoint) is not None:
            checkpoint.set_method("distinct rows")  # Its partitions are not those of all rows.
        queries = None if workload.is_self else select_rows(workload.fitted, workload.queries, query_rows)
        base = select_rows(workload.fitted, workload.base, base_rows)
        arrays, _ = self._compute(workload._replace(base=base, queries=queries, prepared=None, tree_state=TreeState()))
        arrays = tuple(map(to_host_array, arrays))
        return self._expand_lists(arrays, sources, np.append(base_rows, -1)), undefined

    def _expand_lists(self, arrays: tuple[Array, ...], sources: np.ndarray, base_rows: np.ndarray) -> tuple[Array, ...]:
        """Return the list `sources[i]` for each query i, with the indices that `base_rows` maps to."""
        memory = self._options.memory or choose_backend("cpu").get_free_memory() // 2
        storage, k = ResultStorage(self._options.context, memory, self._reduction.memory_advice), self._reduction.k or 0
        if len(arrays) == 2:
            distances, indices = (storage.allocate_array((len(sources), k), values.dtype) for values in arrays)
            for rows in iter_row_slices(indices.shape):
                distances[rows], indices[rows] = arrays[0][sources[rows]], base_rows[arrays[1][sources[rows]]]
            return distances, indices
        lists = SparseLists(*arrays)
        offsets = np.append(0, np.diff(lists.offsets)[sources].cumsum())
        indices, distances = (storage.allocate_array((int(offsets[-1]),), values.dtype) for values in lists[1:])
        for rows in iter_row_slices((len(sources), k)):
            batch, entries = lists.take_queries(sources[rows]), slice(offsets[rows.start], offsets[rows.stop])
            indices[entries], distances[entries] = base_rows[batch.indices], batch.distances
        return offsets, indices, distances


def _select_first_copies(hashes: RowHashes, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first `count` copies of each row, and every row's position among them: its own, or its last copy's."""
    order, starts = sort_into_groups(list(hashes.values), hashes.undefined_rows)
    positions = np.minimum(np.arange(len(order)), starts.repeat(np.diff(starts, append=len(order))) + (count - 1))
    sources = np.empty_like(order)
    sources[order] = order[positions]
    is_selected = sources == np.arange(len(sources))
    return np.flatnonzero(is_selected), (np.cumsum(is_selected) - 1)[sources]
