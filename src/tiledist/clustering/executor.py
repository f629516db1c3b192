"""The choice between local and distributed passes, and the checkpointing of a batch job's passes."""

from typing import Any

import numpy as np

from tiledist_kernels.contract import Rule

from ..engine.fitting import FittedMeasure
from ..engine.planning.planner import plan_execution
from ..engine.planning.workloads import CMeansWorkload
from ..runtime.checkpoints import Arrays, PartitionStore, compute_digest
from ..runtime.options import Options
from .clusters import Clusters, PassSums
from .data_summary import DataSummary
from .passes import PassRunner, RowWeights
from .space import Space

_MIN_CHECKPOINTED_TERMS = 1 << 27
"""A pass with fewer terms is faster to recompute than to write to disk."""
_SUMS_KEYS = "tally", "moments", "observed_sums"
"""The array names of a checkpointed pass. They are part of the stored format."""


class PassExecutor:
    """Runs passes in this process, or on the `distributed` cluster that the execution plan selects."""

    def __init__(self, workload: CMeansWorkload, weights: RowWeights, options: Options) -> None:
        self.plan = plan = plan_execution(workload, options)
        assert plan.cluster is not None
        self.rows, self.weights, self.options = workload.rows, weights, options
        self._checkpoint = options.context.checkpoint if workload.is_fit else None
        self._cluster, self.backend = plan.cluster, plan.backend
        self._distributed_rows: Any = None
        self._store: PartitionStore | None = None

    def summarize_rows(self, fitted: FittedMeasure) -> DataSummary:
        """Scan the rows and return their summary. It must be called before a pass runner is created."""
        if self._cluster.client is None:
            return DataSummary(self.backend, fitted, self.rows, self.weights, self.options)
        from .remote import DistributedRows, RemoteDataSummary

        self._distributed_rows = DistributedRows(self._cluster, self.rows, self.weights, self.options)
        return RemoteDataSummary(fitted, self._distributed_rows)

    def create_pass_runner(
        self, space: Space, work_dtype: np.dtype[Any], cluster_count: int, *, use_cache: bool = True
    ) -> PassRunner:
        """Return a pass runner for the rows, and open the checkpoint if it exists or passes are worth storing."""
        checkpoint, element_count = self._checkpoint, len(self.rows) * self.rows.shape[1]
        exceeds_memory = element_count * work_dtype.itemsize > (self.options.memory or np.inf)
        is_long = element_count * (cluster_count + 16) >= _MIN_CHECKPOINTED_TERMS or exceeds_memory
        if (
            checkpoint is not None
            and self._store is None
            and (is_long or checkpoint.get_directory(self._cluster.device).exists())
        ):
            checkpoint.open(self._cluster.device, {}, "job")
            self._store = checkpoint.store
            if self._store is not None and (done_count := len(self._store.list_names())):
                checkpoint.report(f"resuming: {done_count:,} passes are done")
        if self._distributed_rows is None:
            return PassRunner(
                self.backend,
                space,
                work_dtype,
                self.rows,
                self.weights,
                cluster_count,
                self.options,
                use_cache=use_cache,
            )
        from .remote import RemotePassRunner

        return RemotePassRunner(
            self._distributed_rows, self.backend, space, work_dtype, cluster_count, self.options, use_cache
        )

    def run_update_pass(self, pass_runner: PassRunner, clusters: Clusters) -> PassSums:
        """Run one pass of a fit. A resumed fit repeats the same steps, and loads the sums by a digest of `clusters`."""
        if self._store is None:
            return pass_runner.run_pass(Rule.UPDATE, clusters)

        def compute_arrays() -> Arrays:
            sums = pass_runner.run_pass(Rule.UPDATE, clusters)
            return {key: array for key, array in zip(_SUMS_KEYS, sums.arrays, strict=True) if array is not None}

        scales = () if clusters.typicality_scales is None else (clusters.typicality_scales,)
        digest = compute_digest(
            clusters.centers, clusters.shape_matrices, clusters.m, clusters.squared_noise_distance, *scales
        )
        arrays = self._store.load_or_compute(f"pass-{digest}", compute_arrays)
        return PassSums(arrays[_SUMS_KEYS[0]], *map(arrays.get, _SUMS_KEYS[1:]))
