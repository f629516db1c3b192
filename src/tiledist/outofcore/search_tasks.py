"""The tasks of a partitioned search. A partition's result stands alone, so any set of them can be resumed from."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.contract import Hits, Rows

from ..engine.planning.layouts import Partition
from ..engine.planning.workloads import SearchWorkload
from ..engine.reductions.filters import RowAttributes, SearchFilter
from ..engine.reductions.hit_sorting import HitSorter
from ..engine.reductions.protocol import Arrays, Reduction, Stripe
from ..engine.search import Search
from ..runtime.devices import choose_backend
from ..runtime.options import Options
from ..runtime.retries import run_with_retries
from ..sources.stored import StoredRows
from .row_reports import drop_undefined_rows, export_undefined_rows, merge_undefined_rows, relocate_errors
from .spilled_hits import BATCH_COUNT, MIRRORED_PREFIX, SpilledHits
from .tasks import TaskInputs


class SearchTask(NamedTuple):
    """What a partition of a search computes."""

    reduction: Reduction[Any]
    is_self: bool
    prefers_tree: bool
    max_hit_count: int | None = None
    """See `SearchWorkload`."""
    sorter: HitSorter | None = None
    """Takes the spilled hits if there is no checkpoint. The task then runs in the client's process."""


def _exclude_own_pairs(reduction: Reduction[Any], rows: slice, columns: slice) -> Reduction[Any]:
    """Return the reduction for two different stripes of one input, which leaves out their common rows' own pairs."""
    search_filter = reduction.filter or SearchFilter(RowAttributes(), RowAttributes())
    if rows.stop <= columns.start or columns.stop <= rows.start or search_filter.base.labels is not None:
        return reduction
    queries, base = (
        replace(side, labels=np.arange(span.start, span.stop))
        for side, span in ((search_filter.queries, rows), (search_filter.base, columns))
    )
    return reduction.with_filter(replace(search_filter, queries=queries, base=base))


def _relocate_hits(search: Search, rows: slice, columns: slice, hits: Hits) -> Hits:
    """Return a partition's hits with the indices of the whole inputs."""
    if not search.is_mutual:
        return Hits(hits.queries + rows.start, hits.indices + columns.start, hits.distances)
    base_start = search.base_list_start
    queries, indices = (side + np.where(side < base_start, rows.start, columns.start - base_start) for side in hits[:2])
    return Hits(queries, indices, hits.distances)


def _reduce_partition(
    inputs: TaskInputs, partition: Partition, x: Rows, y: Rows, task: SearchTask, known: Any, options: Options
) -> Arrays:
    reduction, layout, (rows, columns) = task.reduction, inputs.layout, inputs.layout.get_slices(partition)
    is_diagonal = task.is_self and rows == columns
    origins = {"queries": (inputs.names[0], rows.start), "X": (inputs.names[1], columns.start)}
    is_loaded = not (isinstance(x, StoredRows) or isinstance(y, StoredRows))
    if task.is_self and not is_diagonal:
        reduction = _exclude_own_pairs(reduction, rows, columns)
    workload = SearchWorkload(
        reduction, inputs.fitted, y, None, allows_tree=is_loaded or task.prefers_tree, max_hit_count=task.max_hit_count
    )
    spilled = SpilledHits(partition, inputs.store, task.sorter)
    with relocate_errors(origins):
        if is_diagonal:
            search = Search(workload, options)
        elif layout.is_triangular or not reduction.is_per_query:
            search = Search.create_mutual(workload, x, options)
        else:
            search = Search(workload._replace(queries=x), options)
        search.stripe_count, search.prefers_tree = len(layout.rows) - 1, task.prefers_tree
        if task.max_hit_count is not None:
            search.spill_hits = lambda hits: spilled.save_batch(_relocate_hits(search, rows, columns, hits))
        stripes = Stripe(rows), Stripe(columns, search.base_list_start)
        partial = reduction.reduce(search, [pair for pair in zip(stripes, known, strict=False) if pair[1] is not None])
    search.spill_hits = None  # It forms a reference cycle, which would keep the blocks until a garbage collection.
    arrays = reduction.export(search, partial, *stripes)
    if spilled.batch_count:
        arrays[BATCH_COUNT] = np.array(spilled.batch_count)
    if search.is_mutual and reduction.is_per_query:
        mirrored = reduction.export(search, partial, *reversed(stripes))
        arrays |= {MIRRORED_PREFIX + name: values for name, values in mirrored.items()}
    return arrays | export_undefined_rows(search.undefined_rows, origins)


def search_partition(
    inputs: TaskInputs, i: int, j: int, x_chunk: Any, y_chunk: Any, task: SearchTask, *known: Arrays | None
) -> Arrays:
    """Return a partition's result. `known` are the merged results so far of its rows and, if mutual, its columns."""
    partition, is_computed = Partition(i, j), False

    def compute() -> Arrays:
        nonlocal is_computed
        is_computed = True
        (rows, columns), backend = inputs.layout.get_slices(partition), choose_backend(inputs.options.device)
        with inputs.acquire_options(partition) as options, backend.activate():
            x = inputs.read_rows(0, rows, x_chunk)
            y = x if task.is_self and rows == columns else inputs.read_rows(1, columns, y_chunk)
            return run_with_retries(
                backend, options, lambda options: _reduce_partition(inputs, partition, x, y, task, known, options)
            )

    arrays, store = inputs.load_or_compute(partition, compute), inputs.store
    if not is_computed and store is not None and not all(SpilledHits(partition, store).iter_batches(arrays)):
        store.remove(partition.name)  # A batch of its hits is damaged.
        return inputs.load_or_compute(partition, compute)
    return arrays


def merge_partials(reduction: Reduction[Any], *partials: Arrays) -> Arrays:
    """Return `reduction.merge` of the results of one stripe of queries, with all their undefined rows."""
    if len(partials) == 1:
        return partials[0]
    return reduction.merge(list(map(drop_undefined_rows, partials))) | merge_undefined_rows(partials)


def fold_partial(reduction: Reduction[Any], previous: Arrays | None, arrays: Arrays, is_mirrored: bool) -> Arrays:
    """Return a stripe's result after one more partition, whose rows it is or, if `is_mirrored`, whose columns."""
    own = {
        name.removeprefix(MIRRORED_PREFIX): values
        for name, values in arrays.items()
        if name.startswith(MIRRORED_PREFIX) == is_mirrored
    }
    own |= merge_undefined_rows([arrays])
    return own if previous is None else merge_partials(reduction, previous, own)
