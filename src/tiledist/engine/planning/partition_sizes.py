"""The size of partitions: within the memory budget, short enough to checkpoint, and enough for all workers."""

import math

from ...runtime.devices import choose_backend
from ...runtime.memory import UNCHECKED_BYTES
from ...runtime.options import Options
from ...runtime.scheduling import Cluster
from .layouts import Layout, split_condensed, split_evenly, split_grid
from .plan import Partitioning
from .workloads import LIST_ENTRY_BYTES, MatrixWorkload, SearchWorkload, get_kernel_spec, get_row_width

_HOST_PARTITION_BYTES, _GPU_PARTITION_BYTES = 1 << 27, 1 << 30
_HOST_PARTITION_STEPS, _GPU_PARTITION_STEPS = 1 << 37, 1 << 47
"""About ten seconds of two cores, or of a large GPU: what a kill loses, and enough to hide a task's overhead."""
_PARTITIONS_PER_WORKER = 4
_MERGE_COPIES = 4
_SCREEN_SPEEDUP = 4
_TREE_COPIES = 24
"""A tree, its queries and their lists take this many times the memory of the rows."""
_MIN_SECTIONED_ROWS = 1 << 15
_MIN_HELD_LIST_BYTES = 1 << 22
_MIN_FULL_WIDTH_ROWS = 512
"""A stripe of this many rows amortizes packing all the columns for it, and its distances are contiguous."""
_MIN_MIRRORED_STEPS = 128
"""Cheaper pairs are measured twice, as copying a partition to its mirror image would take longer."""


class PartitionSizer:
    """The limits on the partitions of one call."""

    def __init__(self, workload: SearchWorkload | MatrixWorkload, options: Options, cluster: Cluster) -> None:
        self._cluster, self._context = cluster, options.context
        self._spec, self._dtype = get_kernel_spec(workload, options.dtype)
        (x, y), self._width = workload.inputs, get_row_width(workload)
        self._shape, self._row_bytes = (len(x), len(y)), self._width * max(x.dtype.itemsize, y.dtype.itemsize, 4)
        is_small = max(sum(self._shape) * self._row_bytes, math.prod(self._shape)) < UNCHECKED_BYTES
        self._memory = cluster.memory or (
            16 * UNCHECKED_BYTES if is_small else choose_backend("cpu").get_free_memory() // 2
        )
        # Each side's rows and the partition's result get a sixth of the memory, and the engine has the other half.
        self._max_bytes = min(self._memory / 6, _GPU_PARTITION_BYTES if cluster.has_gpus else _HOST_PARTITION_BYTES)
        self._max_rows = self._max_bytes / self._row_bytes
        steps = _GPU_PARTITION_STEPS if cluster.has_gpus else _HOST_PARTITION_STEPS
        self._max_pairs = steps / self._spec.variant.formula.estimate_steps(self._width)

    def _limit_for_parallelism(self, pair_count: float) -> float:
        """Return the most pairs that a partition may have if every worker and every shard is to get several."""
        worker_count, shard_count = self._cluster.worker_count, self._context.shard_count
        per_worker = pair_count / _PARTITIONS_PER_WORKER / worker_count if worker_count > 1 else math.inf
        per_shard = pair_count / _PARTITIONS_PER_WORKER / shard_count if shard_count else math.inf
        return min(max(per_worker, self._max_pairs / 256), per_shard)

    def partition_search(
        self, workload: SearchWorkload, pruned_rows: int, *, uses_tree: bool, allows_sections: bool
    ) -> Partitioning:
        """Return the partitioning of a search.

        `pruned_rows` is the stripe length that pruning needs, or 0. With `allows_sections`, one task would search all
        rows by tree.
        """
        (query_count, row_count), goal, backend = self._shape, workload.goal, self._cluster.backend
        max_pairs = (
            self._max_pairs * (_SCREEN_SPEEDUP if self._spec.variant.formula.geometry else 1) / goal.measured_fraction
        )
        max_rows, list_budget = self._max_rows, self._max_bytes
        if uses_tree:  # Its time grows with the rows, not with the pairs, so every further split is a loss.
            max_pairs, list_budget, max_rows = math.inf, self._memory / 2, self._memory / _TREE_COPIES / self._row_bytes
        elif not backend.is_host:
            list_budget = min(list_budget, backend.get_free_memory() / 4)
        max_loaded_rows = max(max_rows, min(pruned_rows, self._memory / 6 / self._row_bytes))
        max_rows, max_pairs = max(max_rows, pruned_rows), max(max_pairs, pruned_rows**2)
        list_bytes = (goal.k or 0) * LIST_ENTRY_BYTES
        max_queries = min(max_rows, list_budget / (list_bytes * _MERGE_COPIES) if list_bytes else math.inf)
        is_triangular = workload.is_self and workload.fitted.is_symmetric and not (goal.is_per_query and uses_tree)
        # Every stripe of queries would traverse the tree of every stripe of the base. Sections avoid that.
        if allows_sections and row_count > max(max_rows, _MIN_SECTIONED_ROWS) and self._can_run_as_one_task(workload):
            return self._complete(Layout([0, query_count], [0, row_count], is_triangular), max_rows)
        # Measuring each pair once means that no list is complete before all are.
        if is_triangular and self._context.is_command:  # Its result is not held in memory either.
            is_triangular = query_count * list_bytes <= max(self._memory / 2, _MIN_HELD_LIST_BYTES)
        elif is_triangular and query_count * list_bytes > UNCHECKED_BYTES:
            is_triangular = query_count * list_bytes <= choose_backend("cpu").get_free_memory() / 4
        max_pairs = min(max_pairs, self._limit_for_parallelism(query_count * row_count / (2 if is_triangular else 1)))
        # Long lists make the stripes of queries short. Each of them should still meet many rows at once.
        is_square = workload.is_self and (is_triangular or not list_bytes or max_queries > max_rows / 2)
        layout = split_grid(self._shape, (max_queries, max_rows), max_pairs, is_square=is_square)
        return self._complete(
            layout._replace(is_triangular=is_triangular or goal.covers_both_directions), max_loaded_rows
        )

    def _can_run_as_one_task(self, workload: SearchWorkload) -> bool:
        is_local = self._cluster.client is None and self._context.shard_count is None
        return is_local and not workload.has_lazy_input and workload.goal.measured_fraction == 1

    def partition_matrix(self, workload: MatrixWorkload) -> Partitioning:
        """Return the partitioning of a matrix."""
        return self._complete(self._split_matrix(workload), self._max_rows)

    def _split_matrix(self, workload: MatrixWorkload) -> Layout:
        (n, m), max_rows = self._shape, self._max_rows
        max_pairs = min(self._max_pairs, self._max_bytes / self._dtype.itemsize)
        max_pairs = min(max_pairs, self._limit_for_parallelism(math.prod(workload.output_shape)))
        max_pairs = max(max_pairs, 1 if self._context.shard_count else 4096)
        if workload.form == "condensed":
            return Layout(split_condensed(n, max_pairs), [0, n])
        if workload.form == "paired":
            return Layout(split_evenly(n, min(max(max_rows, 64), max_pairs)), [0, n])
        is_triangular = workload.is_self and workload.fitted.is_symmetric and not workload.is_lazy
        is_triangular &= self._width * self._spec.variant.formula.cost >= _MIN_MIRRORED_STEPS
        if not is_triangular and m <= max_rows and max_pairs >= m * min(n, _MIN_FULL_WIDTH_ROWS):
            return Layout(split_evenly(n, min(max(max_rows, 64), max_pairs / max(m, 1))), [0, m])
        layout = split_grid(
            (n, m), (max_rows,) * 2, max_pairs, is_square=workload.is_self, max_partition_count=math.inf
        )
        return layout._replace(is_triangular=is_triangular)

    def _complete(self, layout: Layout, max_rows: float) -> Partitioning:
        """Return the partitioning with `layout`, unless an earlier run or another shard has stored its own."""
        context, checkpoint, device = self._context, self._context.checkpoint, self._cluster.device
        if checkpoint is not None and (stored_layout := checkpoint.read_layout(device)):
            layout = Layout(*stored_layout)
        shard = None if context.shard_count is None else (context.shard_index, context.shard_count)
        saved = None
        if checkpoint is not None and (layout.partition_count > 1 or shard):
            saved = checkpoint.root, checkpoint.count_partitions(device)
        return Partitioning(layout, self._cluster.worker_count, self._memory, max_rows, shard, saved)
