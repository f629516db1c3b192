"""c-means on a `distributed` cluster. Workers cache their packed partitions, so a pass moves only centers and sums."""

import functools
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Backend, PackedBlock, Rows, Rule

from ..engine.fitting import FittedMeasure
from ..engine.planning.layouts import split_evenly
from ..outofcore.row_reports import relocate_errors
from ..runtime.devices import choose_backend
from ..runtime.options import Options
from ..runtime.scheduling import Cluster, acquire_worker, get_process_id, ignore_large_graph_warning
from ..sources.stored import slice_rows
from .clusters import Clusters, PassSums
from .data_summary import DataSummary
from .passes import BlockCallback, PassRunner, RowWeights
from .space import Space

_PARTITIONS_PER_WORKER = 2


class _WorkerPartition:
    """A row range on a worker. It is pickled without its packed blocks, so Dask may move or rebuild it."""

    def __init__(
        self, rows: Rows, row_start: int, weights: RowWeights, options: Options, planner_id: tuple[str, int]
    ) -> None:
        self.rows = rows
        self.row_start = row_start
        self.weights = weights
        self.options = options
        self.planner_id = planner_id
        self._pass_runners: dict[str, PassRunner] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pass_runners": {}}

    def __sizeof__(self) -> int:
        return getattr(self.rows, "nbytes", 0)

    def run_task(self, task: Callable[..., Any], *arguments: Any) -> Any:
        backend = choose_backend(self.options.device)
        with (
            acquire_worker(self.options, self.planner_id) as options,
            backend.activate(),
            relocate_errors({"X": ("X", self.row_start)}),
        ):
            return task(self, backend, options, *arguments)

    def summarize_rows(
        self, backend: Backend, options: Options, fitted: FittedMeasure
    ) -> tuple[float, int, float, np.ndarray]:
        summary = DataSummary(backend, fitted, self.rows, self.weights, options)
        undefined = np.concatenate([np.empty(0, np.int64), *summary.undefined.values()])
        return summary.max_magnitude, summary.usable_count, summary.total_weight, self.row_start + undefined

    def run_partition_pass(
        self, backend: Backend, options: Options, setup: tuple[Any, ...], callback_name: str | None, **request: Any
    ) -> tuple[PassSums, list[tuple[Any, ...]]]:
        token, space, work_dtype, cluster_count, use_cache = setup
        if token not in self._pass_runners:
            self._pass_runners = {
                token: PassRunner(
                    backend, space, work_dtype, self.rows, self.weights, cluster_count, options, use_cache=use_cache
                )
            }
        block_results: list[tuple[Any, ...]] = []

        def collect_block(block: PackedBlock, values: Array) -> None:
            block_results.append((self.row_start + block.row_start, block.size, block.status, backend.to_host(values)))

        arguments: dict[str, Any] = request | ({callback_name: collect_block} if callback_name else {})
        return self._pass_runners[token].run_pass(**arguments), block_results


class DistributedRows:
    """The partitions of an input, as futures."""

    def __init__(self, cluster: Cluster, rows: Rows, weights: RowWeights, options: Options) -> None:
        self.client, self.rows, self.weights = cluster.client, rows, weights
        partition_count = _PARTITIONS_PER_WORKER * cluster.worker_count
        if is_persisted := getattr(rows, "is_persisted", False):
            partition_count = max(partition_count, len(rows) * rows.row_bytes >> 28)
        bounds = split_evenly(len(rows), -(-len(rows) // partition_count))
        row_slices = [slice(*bounds[i : i + 2]) for i in range(len(bounds) - 1)]
        # A pass runner's cache takes half of its budget, so a worker's partitions together cache half of its memory.
        worker_budget = options.memory or 2 * (
            cluster.memory or choose_backend("cpu").get_free_memory() // 4 // cluster.worker_count
        )
        partition_budget = (
            max(worker_budget * cluster.worker_count // len(row_slices), 1)
            if options.memory or not cluster.has_gpus
            else None
        )
        worker_options = options.for_worker(cluster.device)._replace(memory=partition_budget)
        if is_persisted:
            partition_rows = self.client.compute(
                list(rows.array.rechunk((tuple(np.diff(bounds).tolist()), -1)).to_delayed().flat)
            )
        else:
            partition_rows = [slice_rows(rows, row_slice, 0) for row_slice in row_slices]
        workers = list(self.client.scheduler_info(n_workers=-1)["workers"])
        self.partitions = []
        for partition_index, (row_slice, chunk) in enumerate(zip(row_slices, partition_rows, strict=True)):
            partition_weights = (
                weights if weights.values is None else weights._replace(values=weights.values[row_slice])
            )
            placement = (
                {}
                if is_persisted
                else {"workers": [workers[partition_index % len(workers)]], "allow_other_workers": True}
            )
            make_partition = functools.partial(
                _WorkerPartition,
                row_start=row_slice.start,
                weights=partition_weights,
                options=worker_options,
                planner_id=get_process_id(),
            )
            with ignore_large_graph_warning():
                self.partitions.append(
                    self.client.submit(make_partition, chunk, pure=False, key=_make_task_key("rows"), **placement)
                )

    def map_partitions(self, task: Callable[..., Any]) -> list[Any]:
        """Return `task(partition, backend, options)` for each partition, computed on the worker that stores it."""
        workers_by_key = self.client.who_has(self.partitions)
        futures = []
        for partition in self.partitions:
            # Dask does not count the packed blocks, so it would underestimate the cost of moving a partition.
            placement = (
                {"workers": list(workers_by_key[partition.key]), "allow_other_workers": True}
                if workers_by_key.get(partition.key)
                else {}
            )
            futures.append(
                self.client.submit(
                    _WorkerPartition.run_task, partition, task, pure=False, key=_make_task_key("pass"), **placement
                )
            )
        return self.client.gather(futures)


def _make_task_key(task_name: str) -> str:
    return f"tiledist-{task_name}-{os.urandom(8).hex()}"


class RemoteDataSummary(DataSummary):
    """A `DataSummary` that the workers compute."""

    def __init__(self, fitted: FittedMeasure, distributed_rows: DistributedRows) -> None:
        self._rows, self._weights, self._measure = distributed_rows.rows, distributed_rows.weights, fitted.measure
        max_magnitudes, usable_counts, total_weights, undefined = zip(
            *distributed_rows.map_partitions(functools.partial(_WorkerPartition.summarize_rows, fitted=fitted)),
            strict=True,
        )
        self.max_magnitude, self.usable_count, self.total_weight = (
            max(max_magnitudes),
            sum(usable_counts),
            sum(total_weights),
        )
        self.undefined = {partition_index: rows for partition_index, rows in enumerate(undefined) if len(rows)}

    def find_row_indices(self, ranks: np.ndarray) -> np.ndarray:
        values, scale = self._weights
        is_usable = np.ones(len(self._rows), bool) if values is None else values.astype(np.float64) * scale > 0
        for rows in self.undefined.values():
            is_usable[rows] = False
        return np.flatnonzero(is_usable)[ranks]


class RemotePassRunner(PassRunner):
    """Runs passes on the workers. The partitions' sums are added in row order."""

    def __init__(
        self,
        distributed_rows: DistributedRows,
        backend: Backend,
        space: Space,
        work_dtype: Any,
        cluster_count: int,
        options: Options,
        use_cache: bool,
    ) -> None:
        super().__init__(
            backend,
            space,
            work_dtype,
            distributed_rows.rows,
            distributed_rows.weights,
            cluster_count,
            options,
            use_cache=False,
        )
        self._distributed_rows = distributed_rows
        self._setup = (_make_task_key("passes"), space, work_dtype, cluster_count, use_cache)

    def run_pass(
        self,
        rule: Rule,
        clusters: Clusters,
        *,
        on_row_values: BlockCallback | None = None,
        on_cluster_values: BlockCallback | None = None,
        crisp_statistics: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> PassSums:
        callback_name = "on_row_values" if on_row_values else "on_cluster_values" if on_cluster_values else None
        callback = on_row_values or on_cluster_values
        request: dict[str, Any] = {
            "setup": self._setup,
            "callback_name": callback_name,
            "rule": rule,
            "clusters": clusters,
            "crisp_statistics": crisp_statistics,
        }
        results = self._distributed_rows.map_partitions(
            functools.partial(_WorkerPartition.run_partition_pass, **request)
        )
        for row_start, row_count, status, values in (block for _, block_results in results for block in block_results):
            assert callback is not None
            callback(
                PackedBlock(self.spec, row_start, row_count, None, status), self.backend.to_device(np.array(values))
            )
        if self.report is not None:
            self.report(len(self.rows), len(self.rows))
        return functools.reduce(operator.add, (sums for sums, _ in results))
