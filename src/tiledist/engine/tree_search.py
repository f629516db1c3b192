"""Searches in few dimensions, through a back end's k-d tree. docs/screening.md describes it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tiledist_kernels.contract import KdTree, NeighborLists, TreeTraversal

from ..inputs.types.dense import convert_contiguous_block
from ..runtime.options import Options
from ..runtime.progress import count_progress
from ..runtime.threads import run_tasks
from .invalid_rows import find_undefined_rows
from .planning.tree_costs import TreeCosts
from .tiling.blocks import Blocks

_READ_ROWS = 1 << 13
_SAMPLE_QUERIES = 16
_SERIAL_QUERIES = 1024
"""The queries between two checks for Ctrl-C, when they must be visited in order."""
_BATCH_ROWS = 1 << 20
"""This many queries are read and sorted together."""
_TASK_NANOSECONDS, _MAX_TASK_PAIRS = 1e6, 1 << 30
"""The target duration of a task, and the most pairs that it measures if the tree prunes nothing."""


class DefinedRows(NamedTuple):
    """Prepared, defined rows of an input, with their indices, and an order that keeps near rows together."""

    rows: np.ndarray
    indices: np.ndarray
    order: np.ndarray


def read_defined_rows(source: Blocks, start: int, stop: int, thread_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the prepared, defined rows in a range, and their indices. `source` records the undefined ones."""
    backend, spec, name, row_starts = source.backend, source.spec, source.name, range(start, stop, _READ_ROWS)
    chunks: dict[int, np.ndarray] = {}
    is_defined = np.ones(stop - start, bool)

    def read_chunk(_: int, row_start: int) -> None:
        rows = convert_contiguous_block(
            backend, spec, name, source.rows[row_start : min(row_start + _READ_ROWS, stop)], row_start
        )
        block = backend.pack(spec, rows, row_start)
        chunks[row_start] = rows if spec.variant.formula.prepare is None else backend.unpack(block)
        if block.status is not None:
            # Negative keys do not collide with those of the source's own blocks.
            undefined = find_undefined_rows(source.measure, name, source.rows, row_start, block.status)
            source.undefined_rows[~row_start], is_defined[undefined - start] = undefined, False
            chunks[row_start] = chunks[row_start][block.status == 0]

    run_tasks(read_chunk, row_starts, min(thread_count, len(row_starts)))
    rows = np.ascontiguousarray(np.concatenate([chunks[row_start] for row_start in row_starts]))
    return rows, start + is_defined.nonzero()[0]


def build_tree(base: Blocks, thread_count: int) -> tuple[KdTree, DefinedRows] | None:
    """Return the tree of an input's defined rows, and those rows; or None if there are none."""
    rows, indices = read_defined_rows(base, 0, len(base.rows), thread_count)
    if not len(rows) or base.backend.trees is None:
        return None

    def run_in_parallel(task: Callable[[int], object], arguments: range) -> None:
        run_tasks(lambda _, argument: task(argument), arguments, min(thread_count, len(arguments)))

    tree, order = base.backend.trees.build(base.spec, rows, indices, run_in_parallel)
    return tree, DefinedRows(rows, indices, order)


class TreeSearch:
    """The traversals of one tree by the rows of `queries`. `own_rows` are those rows, if they are the tree's."""

    def __init__(
        self, tree: KdTree, queries: Blocks, own_rows: DefinedRows | None, costs: TreeCosts, options: Options
    ) -> None:
        self._tree, self._queries, self._costs, self._progress = tree, queries, costs, options.progress
        self._trees, self._thread_count = queries.backend.trees, queries.backend.get_worker_count(options.threads)
        max_batch_size = min(_BATCH_ROWS, (options.memory or 1 << 60) // 3 // costs.row_bytes + 1)
        self._batch_size = len(queries.rows) if own_rows else max_batch_size
        self._first_batch = own_rows or self._read_batch(0)
        self._leaf_count = 0.0

    def _read_batch(self, start: int) -> DefinedRows:
        stop = min(start + self._batch_size, len(self._queries.rows))
        rows, indices = read_defined_rows(self._queries, start, stop, self._thread_count)
        return DefinedRows(rows, indices, self._tree.get_query_order(rows))

    def _create_traversal(self, batch: DefinedRows, order: np.ndarray, *, excludes_self: bool) -> TreeTraversal:
        assert self._trees is not None
        return self._trees.create_traversal(self._tree, batch.rows, batch.indices, order, excludes_self)

    def sample_leaf_count(self, k: int | None, radius: float) -> float:
        """Return the mean number of leaves that a sample of queries reaches. Ties or a wide radius make it large."""
        batch, is_self = self._first_batch, self._costs.is_self
        if len(batch.order) < 4 * _SAMPLE_QUERIES:
            return 0
        stride, indices = len(batch.order) // _SAMPLE_QUERIES, np.arange(_SAMPLE_QUERIES)
        sample = DefinedRows(batch.rows[batch.order[stride // 2 :: stride][:_SAMPLE_QUERIES]], indices, indices)
        traversal = self._create_traversal(sample, indices, excludes_self=False)
        if k is None:
            traversal.count_leaves(radius)
        else:
            shape, dtype = (_SAMPLE_QUERIES, k + is_self), self._costs.spec.variant.stored
            traversal.select_nearest(NeighborLists.create_empty(np, shape, dtype, radius))
        self._leaf_count = traversal.visited_leaf_count / _SAMPLE_QUERIES
        return self._leaf_count

    def traverse(self, visit: Callable[[TreeTraversal], object], task_scale: int = 1) -> None:
        """Pass every defined query to `visit`, in groups, from any thread. `task_scale` makes the groups larger."""
        costs, query_count = self._costs, len(self._queries.rows)
        task_queries = task_scale * _TASK_NANOSECONDS / (self._leaf_count + 1) / costs.leaf_nanoseconds
        step = int(min(task_queries, _MAX_TASK_PAIRS / costs.row_count)) + 1
        pair_count = costs.row_count * (costs.row_count + 1) // 2 if costs.is_self else query_count * costs.row_count

        def run_task(worker: int, start: int) -> None:
            order = batch.order[start : start + step]
            visit(self._create_traversal(batch, order, excludes_self=costs.is_self))
            counter.add(len(order) * pair_count / query_count, report=worker == 0)

        with count_progress(self._progress, pair_count) as counter:
            for batch_start in range(0, query_count, self._batch_size):
                batch = self._read_batch(batch_start) if batch_start else self._first_batch
                starts = range(0, len(batch.order), step)
                run_tasks(run_task, starts, min(self._thread_count, len(starts)) or 1)

    def iterate_in_order(self, ranks: np.ndarray) -> Iterator[TreeTraversal]:
        """Yield the defined rows of a self search in groups, by ascending `ranks`."""
        rows = self._first_batch
        order = np.argsort(ranks[rows.indices])
        with count_progress(self._progress, len(order)) as counter:
            for group in np.split(order, range(_SERIAL_QUERIES, len(order), _SERIAL_QUERIES)):
                yield self._create_traversal(rows, group, excludes_self=True)
                counter.add(len(group))
