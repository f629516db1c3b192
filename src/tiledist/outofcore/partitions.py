"""What partitioned matrices and searches share: their Dask graph's inputs, their shards and their checkpoint."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

from tiledist_kernels.contract import Rows

from ..engine.planning.layouts import Partition
from ..engine.planning.plan import ExecutionPlan
from ..engine.planning.workloads import MatrixWorkload, SearchWorkload, get_kernel_spec
from ..inputs.dask_arrays import concatenate_chunks, find_chunk_slices
from ..runtime.checkpoints import PartitionStore
from ..runtime.options import Options
from ..runtime.progress import report_progress
from ..runtime.scheduling import Graph, get_process_id
from .row_reports import LazyWarning
from .tasks import PartitionProgress, TaskInputs

_MIN_COPYING_PARTNERS = 256
"""Against this many rows, measuring a row takes far longer than copying it."""
_MIN_LOADED_ROWS = 256


class PartitionedCall:
    """A call that runs as Dask tasks, each of which passes one partition to the engine."""

    def __init__(
        self, workload: SearchWorkload | MatrixWorkload, options: Options, plan: ExecutionPlan, names: tuple[str, str]
    ) -> None:
        assert plan.cluster is not None and plan.partitioning is not None
        self.fitted, (self.x, self.y), self.names = workload.fitted, workload.inputs, names
        self.cluster, self.partitioning, self.layout = plan.cluster, plan.partitioning, plan.partitioning.layout
        self.options, self.context, self.dtype = options, options.context, get_kernel_spec(workload, options.dtype)[1]
        self.token, self.progress = f"tiledist-{os.urandom(8).hex()}", PartitionProgress()
        self.store: PartitionStore | None = None
        """The checkpoint's partitions, once it is open."""

    def get_chunk_bounds(self) -> tuple[list[int], list[int]]:
        """Return the bounds of the chunks of the rows and of the columns that tasks receive."""
        return self.layout.rows, self.layout.columns

    def get_chunk_indices(self, partition: Partition) -> tuple[int, int]:
        """Return which of those chunks a partition needs."""
        return partition

    def count_partners(self) -> tuple[int, int]:
        """Return how many times each of the rows, and each of the columns, is measured."""
        return len(self.y), len(self.x)

    def count_pairs(self, partition: Partition) -> int:
        """Return the number of pairs that a partition measures."""
        height, width = (span.stop - span.start for span in self.layout.get_slices(partition))
        return (
            height * (height + 1) // 2 if self.layout.is_triangular and partition.i == partition.j else height * width
        )

    def _is_in_graph(self, rows: Rows) -> bool:
        """Return whether Dask passes the tasks their chunks of these rows.

        Every stripe meets every other, so a scheduler keeps all chunks of one side. If they do not fit, each task
        computes its own instead. A single task needs no scheduler for chunks that are in memory already.
        """
        if not getattr(rows, "is_lazy", False) or (self.layout.partition_count == 1 and rows.memory_chunks):
            return False
        return rows.is_persisted or len(rows) * rows.row_bytes <= self.partitioning.memory / 2

    def create_task_inputs(
        self, store: PartitionStore | None = None, *, uses_graph: bool = True, reports_progress: bool = False
    ) -> TaskInputs:
        """Return what the tasks share. Without `uses_graph`, they read their own rows."""
        x, y = (None if uses_graph and self._is_in_graph(rows) else rows for rows in (self.x, self.y))
        row_partners, column_partners = self.count_partners()
        return TaskInputs(
            self.fitted,
            self.options.for_worker(self.cluster.device),
            self.names,
            (x, y),
            self.layout,
            max(self.partitioning.max_loaded_rows, _MIN_LOADED_ROWS),
            (row_partners >= _MIN_COPYING_PARTNERS, column_partners >= _MIN_COPYING_PARTNERS),
            get_process_id(),
            store,
            self.progress if reports_progress and self.cluster.client is None else None,
        )

    def create_stripe_tasks(self, inputs: TaskInputs) -> tuple[list[list[Any] | None], list[Any]]:
        """Return a task for each stripe of each input that is in the graph, and the Dask arrays that they read."""
        from dask.task_spec import Task, TaskRef

        sides: list[list[Any] | None] = [None, None]
        arrays, bounds = [], self.get_chunk_bounds()
        for side, rows in enumerate((self.x, self.y)):
            if side and rows is self.x and bounds[0] == bounds[1]:
                sides[1] = sides[0]
            elif inputs.inputs[side] is None:
                arrays.append(array := rows.array if rows.array.numblocks[1] == 1 else rows.array.rechunk({1: -1}))
                array_bounds, name, tasks = [0, *accumulate(array.chunks[0])], f"{self.token}-{'xy'[side]}", []
                for stripe, span in enumerate(pairwise(bounds[side])):
                    indices, slices = zip(*find_chunk_slices(array_bounds, slice(*span)), strict=True)
                    chunks = (TaskRef((array.name, index, 0)) for index in indices)
                    tasks.append(Task((name, stripe), concatenate_chunks, slices, inputs.concatenates[side], *chunks))
                sides[side] = tasks
        return sides, arrays

    def create_warning_task(self, consequence: str, chunk_count: int) -> Any:
        """Return the task that creates the `LazyWarning` of a lazy result."""
        from dask.task_spec import Task

        return Task(f"{self.token}-warning", LazyWarning, self.fitted, self.names, consequence, chunk_count)

    def start_graph(self, inputs: TaskInputs) -> tuple[Graph, list[Any], Callable[[Partition], list[Any]]]:
        """Return a graph of the inputs, the Dask arrays that it reads, and the first arguments of each task."""
        from dask.task_spec import DataNode, TaskRef

        (sides, arrays), is_single = self.create_stripe_tasks(inputs), self.layout.partition_count == 1

        def get_arguments(partition: Partition) -> list[Any]:
            x, y = (
                tasks and tasks[index] for tasks, index in zip(sides, self.get_chunk_indices(partition), strict=True)
            )
            if is_single:  # One task does it all: each further one would cost a small call much of its time.
                return [inputs, *partition, x, None if y is x else y]
            return [TaskRef(self.token), *partition, x and x.ref(), y and y.ref()]

        if is_single:
            return {}, arrays, get_arguments
        graph: Graph = {task.key: task for tasks in sides for task in tasks or ()}
        return graph | {self.token: DataNode(self.token, inputs)}, arrays, get_arguments

    def run_graph(
        self, graph: Graph, arrays: list[Any], keys: list[Any], consume: Callable[[Any, Any], object]
    ) -> None:
        """Compute `keys`, as `Cluster.run` does."""
        for array in arrays:
            graph = dict(array.__dask_graph__()) | graph
        self.cluster.run(graph, keys, consume)

    def open_checkpoint(self) -> None:
        """Set `store` if the plan has a checkpoint, and adopt the layout of any shard that started first."""
        context = self.context
        if context.checkpoint is None or self.partitioning.checkpoint is None:
            return
        role = f"shard-{context.shard_index}" if context.is_shard else "merge" if context.shard_count else "job"
        self.layout = type(self.layout)(*context.checkpoint.open(self.cluster.device, self.layout, role))
        self.store = context.checkpoint.store

    def _list_shard_partitions(self, shard_index: int) -> list[Partition]:
        """Return consecutive partitions, among which limits carry over, with a shard's share of the pairs."""
        partitions, shard_count = list(self.layout.iterate_partitions()), self.context.shard_count or 1
        offsets = [0, *accumulate(self.count_pairs(partition) + 1 for partition in partitions)]
        shards = (offset * shard_count // offsets[-1] + 1 for offset in offsets)
        return [partition for partition, shard in zip(partitions, shards, strict=False) if shard == shard_index]

    @contextmanager
    def track_partitions(self) -> Iterator[list[Partition]]:
        """Yield this run's partitions, and report the progress of those not yet stored. A shard is then marked done."""
        context, progress = self.context, self.progress
        partitions = list(self.layout.iterate_partitions())
        if context.is_shard:
            partitions = self._list_shard_partitions(context.shard_index)
        stored_names = set() if self.store is None else self.store.list_names()
        pending = [partition for partition in partitions if partition.name not in stored_names]
        progress.pending_pairs = {partition: self.count_pairs(partition) for partition in pending}
        progress.total = sum(progress.pending_pairs.values())
        if context.is_merge:
            self._require_all_shards(stored_names)
        elif context.checkpoint is not None and (done_count := len(partitions) - len(pending)):
            context.checkpoint.report(f"resuming: {done_count:,} of {len(partitions):,} partitions are done")
        with report_progress(self.options.progress, "pairs") as progress.report:
            yield partitions
            if progress.report is not None and progress.total:
                progress.report(progress.total, progress.total)
        if self.store is not None and context.is_shard:
            self.store.save(f"shard-{context.shard_index}", {})

    def _require_all_shards(self, stored_names: set[str]) -> None:
        shard_count, pending = self.context.shard_count or 1, self.progress.pending_pairs.keys()
        shards = range(1, shard_count + 1)
        missing = [shard for shard in shards if f"shard-{shard}" not in stored_names]
        if not missing and pending:
            missing = [shard for shard in shards if pending & set(self._list_shard_partitions(shard))]
        if missing:
            listing = ", ".join(f"{shard}/{shard_count}" for shard in missing[:10]) + (", ..." if missing[10:] else "")
            raise ValueError(
                f"{len(missing)} of {shard_count} shards {'are' if missing[1:] else 'is'} missing or unfinished: "
                f"{listing}; run each with the same inputs, options, device and version, then merge again"
            )
