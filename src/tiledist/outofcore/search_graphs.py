"""A search as a Dask graph: each stripe of queries meets the stripes of the base in turn, and merges their results."""

import math
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array

from ..engine.fitting import FittedMeasure
from ..engine.invalid_rows import UndefinedRows
from ..engine.planning.layouts import Partition
from ..engine.planning.plan import ExecutionPlan
from ..engine.planning.workloads import SearchWorkload, get_kernel_spec
from ..engine.reductions.hit_sorting import HitSorter
from ..engine.reductions.protocol import Arrays, Assembly, FixedSizeReduction, PartialConsumer, Reduction
from ..engine.result_storage import ResultStorage
from ..runtime.devices import choose_backend
from ..runtime.memory import require_memory
from ..runtime.options import Options
from ..runtime.scheduling import Graph
from .partitions import PartitionedCall
from .row_reports import LazyWarning, import_undefined_rows, merge_undefined_rows
from .search_tasks import SearchTask, fold_partial, merge_partials, search_partition
from .spilled_hits import BATCH_COUNT, iter_partition_hits
from .tasks import TaskInputs

_BUDGET_BYTES_PER_HIT = 256
"""A task and the sorter each hold a batch of hits, and copy it twice."""
_MIN_HELD_HITS = 1 << 14


def _discard(_: Any) -> None:
    """Replace a partition's result where only its completion is needed."""


def _finish_chunk(
    reduction: FixedSizeReduction[Any],
    fitted: FittedMeasure,
    dtype: np.dtype[Any],
    warning: LazyWarning,
    arrays: Arrays,
) -> tuple[np.ndarray, ...]:
    warning.add_chunk(arrays)
    return reduction.finish_stripe(fitted, dtype, arrays)


class PartitionedSearch(PartitionedCall):
    """Runs any `Reduction` on the partitions of a plan."""

    def __init__(
        self, reduction: Reduction[Any], workload: SearchWorkload, options: Options, plan: ExecutionPlan
    ) -> None:
        super().__init__(workload, options, plan, ("X", "X") if workload.is_self else reduction.input_names)
        self._reduction, self._workload = reduction, workload
        self._task = SearchTask(reduction, workload.is_self, plan.strategy == "tree")
        self._undefined_rows: Arrays = {}
        self._sorter: HitSorter | None = None
        self._max_hit_count = 0

    @property
    def _merges_stripes(self) -> bool:
        """Whether the graph merges the results of each query stripe. If not, the client gets each partition's."""
        return self._reduction.is_per_query and self._sorter is None

    def compute_result(self) -> tuple[tuple[Array, ...], UndefinedRows]:
        """Return the result on the host, which is empty for a shard, and the undefined rows."""
        reduction, host = self._reduction, choose_backend("cpu")
        if isinstance(reduction, FixedSizeReduction) and not self.context.is_command:
            subject = f"a result of shape {(len(self.x), *reduction.list_outputs(self.dtype)[0][0])}"
            require_memory(
                host, reduction.count_output_bytes(len(self.x), self.dtype), subject, reduction.memory_advice
            )
        self.open_checkpoint()
        if self.layout.partition_count > 1:
            self._task = self._task._replace(reduction=reduction.for_partitions())
        self._enable_spilling()
        if self.context.is_shard:
            self._compute_partitions(lambda *_: None)
            return (), {}
        backend, memory = self.cluster.backend, self.partitioning.memory
        storage = ResultStorage(self.context, memory, reduction.memory_advice)
        result = reduction.assemble(
            Assembly(self._workload, self.options, backend, self.dtype, memory, storage, self._run_partitions)
        )
        return result, import_undefined_rows(self._undefined_rows, self.names)

    def _enable_spilling(self) -> None:
        """Let a command's partitions pass their hits to a `HitSorter`, unless the plan has sized their lists."""
        reduction, cluster = self._reduction, self.cluster
        is_unbounded = reduction.k is None or (self.layout.partition_count == 1 and self._task.prefers_tree)
        if not (self.context.is_command and reduction.supports_spilling and is_unbounded):
            return
        self._max_hit_count = max(self.partitioning.memory // _BUDGET_BYTES_PER_HIT, _MIN_HELD_HITS)
        dtype = get_kernel_spec(self._workload, self.options.dtype)[0].variant.stored
        self._sorter = HitSorter(range(len(self.x)), dtype, self._max_hit_count, self.context.spill_directory)
        if self.store is not None:
            self._task = self._task._replace(max_hit_count=self._max_hit_count)
        elif cluster.client is None and not cluster.has_gpus:  # A GPU's retry would pass the same hits again.
            self._task = self._task._replace(max_hit_count=self._max_hit_count, sorter=self._sorter)

    def _consume_sorted_hits(self, sorter: HitSorter, consume: PartialConsumer) -> None:
        k = self._reduction.k
        for queries, lists in sorter.iter_lists():
            lists, step = lists.truncate(np, k), max(self._max_hit_count // (k or 1), 1)
            for start in range(0, len(queries), step):
                rows = queries[start : start + step]
                consume(slice(rows.start, rows.stop), lists.select_queries(slice(start, start + step)).to_arrays())

    def _build_graph(self, inputs: TaskInputs, partitions: list[Partition]) -> tuple[Graph, list[Any]]:
        """Return a graph with the keys (token + "-partition", i, j) and, for each stripe, (token + "-stripe", i)."""
        from dask.task_spec import Task, TaskRef

        (graph, arrays, get_arguments), layout, reduction = self.start_graph(inputs), self.layout, self._task.reduction
        reduction = reduction.select_stripes(slice(0), slice(0))  # Merging needs no filter.

        def add_task(prefix: str, indices: tuple[int, ...], function: Callable[..., Any], *arguments: Any) -> Any:
            key: Any = f"{self.token}-{prefix}", *indices
            graph[key] = Task(key, function, *arguments)
            return TaskRef(key)

        # Bounded results are folded along a chain of partitions. A stripe has several chains if workers would idle.
        worker_count, stripe_count = self.cluster.worker_count, len(layout.rows) - 1
        chain_count = (
            math.ceil((4 if layout.is_triangular else 2) * worker_count / stripe_count) if worker_count > 1 else 1
        )
        is_bounded = reduction.k is not None or isinstance(reduction, FixedSizeReduction)
        passes_known = reduction.k is not None and not self._task.prefers_tree
        latest: dict[int, dict[int, Any]] = {stripe: {} for stripe in range(stripe_count)}
        visit_counts: Counter[int] = Counter()
        for partition in partitions:
            stripes = partition if layout.is_triangular and partition.i != partition.j else partition[:1]
            sides = [(latest[i], visit_counts[i] % chain_count if is_bounded else visit_counts[i]) for i in stripes]
            known = [chains.get(chain) for chains, chain in sides] if passes_known else []
            task = self._task._replace(reduction=self._task.reduction.select_stripes(*layout.get_slices(partition)))
            result = add_task("partition", partition, search_partition, *get_arguments(partition), task, *known)
            visit_counts.update(stripes)
            for side, (chains, chain) in enumerate(sides if self._merges_stripes else ()):
                arguments = reduction, chains.get(chain), result, side == 1
                chains[chain] = add_task("fold", (*partition, side), fold_partial, *arguments)
        for stripe, chains in latest.items():
            if chains:
                add_task("stripe", (stripe,), merge_partials, reduction, *chains.values())
        return graph, arrays

    def _run_partitions(self, consume: PartialConsumer) -> None:
        """See `Assembly.run`."""
        self._compute_partitions(consume)
        if self._sorter is not None:
            self._consume_sorted_hits(self._sorter, consume)

    def _compute_partitions(self, consume: PartialConsumer) -> None:
        """Pass the results to `consume` or to the sorter. A shard only saves its partitions."""

        def deliver(key: tuple[Any, ...], arrays: Arrays | None) -> None:
            if len(key) == 3:
                self.progress.finish_partition(Partition(*key[1:]))
            if arrays is None:
                return
            self._undefined_rows = merge_undefined_rows([self._undefined_rows, arrays])
            if self._sorter is None or (self.layout.partition_count == 1 and BATCH_COUNT not in arrays):
                self._sorter = None
                consume(slice(*self.layout.rows[key[1] : key[1] + 2]), arrays)
            else:
                for hits in iter_partition_hits(self.layout, Partition(*key[1:]), arrays, self.store):
                    self._sorter.add_hits(hits)

        with self.track_partitions() as partitions:
            if self.layout.partition_count == 1 and self.store is None and self.cluster.client is None:
                inputs = self.create_task_inputs(uses_graph=False, reports_progress=True)
                deliver(("", 0, 0), search_partition(inputs, 0, 0, None, None, self._task))
                return
            from dask.task_spec import Task, TaskRef

            graph, arrays = self._build_graph(self.create_task_inputs(self.store, reports_progress=True), partitions)
            keys: list[Any] = [(f"{self.token}-partition", *partition) for partition in partitions]
            if self._merges_stripes or self.context.is_shard:
                done_keys = [(f"{self.token}-done", *partition) for partition in partitions]
                graph |= {done: Task(done, _discard, TaskRef(key)) for done, key in zip(done_keys, keys, strict=True)}
                stripe_keys = [key for key in graph if key[0] == f"{self.token}-stripe"]
                keys = done_keys if self.context.is_shard else done_keys + stripe_keys
            self.run_graph(graph, arrays, keys, deliver)

    def build_lazy_result(self, reduction: FixedSizeReduction[Any]) -> tuple[Any, ...]:
        """Return the result as Dask arrays, with a chunk for each stripe of queries. Tasks warn of undefined rows."""
        import dask.array.core as da
        from dask.highlevelgraph import HighLevelGraph
        from dask.task_spec import Task, TaskRef

        token, inputs, stripes = self.token, self.create_task_inputs(), range(len(self.layout.rows) - 1)
        warning = self.create_warning_task(reduction.undefined_consequence, len(stripes))
        if self.layout.partition_count == 1:
            graph, arrays, get_arguments = self.start_graph(inputs)
            partials = [Task(None, search_partition, *get_arguments(Partition(0, 0)), self._task)]
        else:
            graph, arrays = self._build_graph(inputs, list(self.layout.iterate_partitions()))
            graph[warning.key], warning = warning, warning.ref()
            partials = [graph[f"{token}-stripe", i].ref() for i in stripes]
        reduction = reduction.select_stripes(slice(0), slice(0))
        for i in stripes:
            key: Any = f"{token}-chunk", i
            graph[key] = Task(key, _finish_chunk, reduction, self.fitted, self.dtype, warning, partials[i])
        common, outputs = HighLevelGraph.from_collections(token, graph, arrays), []
        for index, (shape, dtype) in enumerate(reduction.list_outputs(self.dtype)):
            name = f"{token}-output{index}"
            layer: Any = {}
            for i in stripes:
                key = name, i, *[0] * len(shape)
                layer[key] = Task(key, operator.getitem, TaskRef((f"{token}-chunk", i)), index)
            layers = HighLevelGraph({**common.layers, name: layer}, {**common.dependencies, name: {token}})
            chunks = tuple(np.diff(self.layout.rows).tolist()), *((length,) for length in shape)
            outputs.append(da.Array(layers, name, chunks, meta=np.empty((0,) * len(chunks), dtype)))
        return tuple(outputs)
