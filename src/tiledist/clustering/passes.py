"""One pass over the rows: a rule is applied to blocks in parallel, and their sums are added in block order."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.algorithms.cmeans_rules import SUMS, WEIGHTING_RULES
from tiledist_kernels.contract import Array, Backend, PackedBlock, PassRequest, Rule

from ..engine.planning.block_sizes import choose_pass_sizes
from ..inputs.arrays import convert_rows
from ..inputs.types import dense
from ..runtime.devices import choose_backend
from ..runtime.options import Options
from ..runtime.progress import Report
from ..runtime.threads import run_tasks
from .clusters import Clusters, PassSums
from .space import Space
from .variants import gustafson_kessel, missing_values, possibilistic

_FLOAT64 = np.dtype(np.float64)


class RowWeights(NamedTuple):
    """The rows' weights on the host (None if unweighted), and the power of two that scales the largest to about 1."""

    values: Array = None
    scale: float = 1.0

    def load_block(self, row_start: int, row_count: int, dtype: np.dtype[Any], backend: Backend) -> Array:
        """Return the scaled weights of `row_count` rows from `row_start` on `backend`, or None if unweighted."""
        if self.values is None:
            return None
        return backend.to_device(
            (self.values[row_start : row_start + row_count].astype(np.float64) * self.scale).astype(dtype)
        )


UNWEIGHTED = RowWeights()

BlockCallback = Callable[[PackedBlock, Array], object]
"""Receives a block and its row values or cluster values. It may be called from any thread."""


class PassRunner:
    """Runs repeated passes over rows. Packed blocks are cached between passes, up to the memory budget."""

    def __init__(
        self,
        backend: Backend,
        space: Space,
        work_dtype: np.dtype[Any],
        rows: Array,
        weights: RowWeights,
        cluster_count: int,
        options: Options,
        *,
        use_cache: bool = True,
    ) -> None:
        self.backend, self.space, self.work_dtype, self.rows, self.weights = backend, space, work_dtype, rows, weights
        self.measures_in_kernel = not space.allows_missing
        """Whether the pass kernel can measure the rows itself."""
        self.spec = space.make_kernel_spec(work_dtype)
        has_transform = self.spec.transform is not None
        sizes = choose_pass_sizes(backend, rows.shape, work_dtype, cluster_count, options, has_transform=has_transform)
        self.block_size = sizes.x_rows
        self.thread_count = sizes.thread_count
        self.block_count = -(-len(rows) // sizes.x_rows)
        self.max_cached_blocks = sizes.cached_rows // self.block_size if use_cache else 0
        self.report: Report | None = None
        """The progress callback, which receives the number of processed rows."""
        self._block_cache: dict[int, tuple[PackedBlock, Array]] = {}

    def _load_packed_block(self, block_index: int) -> tuple[PackedBlock, Array]:
        if (block := self._block_cache.get(block_index)) is None:
            row_start = block_index * self.block_size
            rows = self.backend.to_device(self.rows[row_start : row_start + self.block_size])
            packed = self.backend.pack(
                self.spec, dense.convert_block(self.backend, self.spec, "X", rows, row_start), row_start
            )
            block = packed, self.weights.load_block(row_start, self.block_size, self.work_dtype, self.backend)
            if block_index < self.max_cached_blocks:
                self._block_cache[block_index] = block
        return block

    def _build_request(
        self, rule: Rule, clusters: Clusters, crisp_statistics: tuple[np.ndarray, np.ndarray] | None
    ) -> PassRequest:
        """Build a request. `crisp_statistics` holds the crisp clusters' means, and their variances and weights."""
        centers, m = clusters.centers, clusters.m
        constant_values = np.array([1 / (m - 1), m, clusters.squared_noise_distance, self.weights.scale])
        if crisp_statistics is not None:
            centers = np.vstack([centers, crisp_statistics[0]])
            constant_values = np.append(constant_values, crisp_statistics[1])
        with np.errstate(over="ignore"):
            arrays = [
                np.ascontiguousarray(array, self.work_dtype)
                for array in (centers[:, : self.space.measured_count], constant_values)
            ]
        rule = Rule.UPDATE_SQUARES if rule is Rule.UPDATE and m == 2 else rule
        device_centers, constants = map(self.backend.to_device, arrays)
        return PassRequest(
            rule, len(clusters), clusters.choice_count, self.rows.shape[1], device_centers, constants, {}
        )

    def _load_working_rows(self, block: PackedBlock) -> Array:
        """Return the block's rows in float64 working coordinates, with zeros for the undefined ones."""
        backend = self.backend
        rows = backend.to_device(self.rows[block.row_start : block.row_start + block.size])
        rows = self.space.transform_rows(convert_rows("X", rows, block.row_start, _FLOAT64, backend.xp), backend)
        if block.status is not None:
            rows[backend.to_device(block.status != 0)] = 0
        return rows

    def _compute_distances(self, block: PackedBlock, rows: Array, request: PassRequest, clusters: Clusters) -> Array:
        """Return a new array of the squared distances from `rows` to the centers of `request`."""
        backend = self.backend
        if clusters.shape_matrices is not None:
            shape_matrices = backend.to_device(clusters.shape_matrices)
            return gustafson_kessel.compute_squared_distances(rows, request.centers, shape_matrices, backend.xp)
        if self.space.allows_missing:
            return missing_values.compute_squared_distances(rows, request.centers, backend)
        request = request._replace(rule=Rule.DISTANCES, returns_cluster_values=True, cache={})
        return backend.xp.ascontiguousarray(backend.run_cmeans_pass(block, request, None, None)[2])

    def process_block(
        self, block_index: int, request: PassRequest, clusters: Clusters
    ) -> tuple[PackedBlock, Array, Array, PassSums]:
        """Apply `request` to a block. Return the block, its row values, cluster values and sums, on the back end."""
        backend, xp, (packed, weights) = self.backend, self.backend.xp, self._load_packed_block(block_index)
        scales = clusters.typicality_scales if request.rule in (Rule.UPDATE, Rule.UPDATE_SQUARES) else None
        if self.measures_in_kernel and clusters.shape_matrices is None and scales is None:
            table, row_values, cluster_values = backend.run_cmeans_pass(packed, request, weights, None)
            return packed, row_values, cluster_values, PassSums(table)
        rows, moments, observed_sums = self._load_working_rows(packed), None, None
        distances = self._compute_distances(packed, rows, request, clusters)
        table, row_values, cluster_values = backend.run_cmeans_pass(
            packed,
            request._replace(returns_cluster_values=True),
            weights,
            distances if scales is None else distances.copy(),
        )
        if scales is not None:
            row_weights = xp.ones(packed.size) if weights is None else weights
            if packed.status is not None:
                row_weights = row_weights * backend.to_device(packed.status == 0)
            cluster_values = cluster_values + possibilistic.add_typicality_sums(
                table,
                distances,
                backend.to_device(scales),
                row_weights,
                None if self.space.allows_missing else rows,
                xp,
            )
        if request.rule in WEIGHTING_RULES and clusters.shape_matrices is not None:
            moments = gustafson_kessel.compute_moments(rows, request.centers, cluster_values, xp)
        if request.rule in WEIGHTING_RULES and self.space.allows_missing:
            observed_sums = missing_values.compute_observed_sums(rows, cluster_values, xp)
        return packed, row_values, cluster_values, PassSums(table, moments, observed_sums)

    def run_pass(
        self,
        rule: Rule,
        clusters: Clusters,
        *,
        on_row_values: BlockCallback | None = None,
        on_cluster_values: BlockCallback | None = None,
        crisp_statistics: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> PassSums:
        """Apply `rule` to all rows, and return the sums. At most one of the two callbacks may be given."""
        request = self._build_request(rule, clusters, crisp_statistics)._replace(
            returns_row_values=on_row_values is not None, returns_cluster_values=on_cluster_values is not None
        )
        if not self.block_count:
            return PassSums(np.zeros((2 + len(clusters), SUMS + self.rows.shape[1])))
        lock, pending_sums, added_count = threading.Lock(), {}, 0
        total: Any = None

        def run_block_task(worker_index: int, block_index: int) -> None:
            nonlocal total, added_count
            block, row_values, cluster_values, sums = self.process_block(block_index, request, clusters)
            if (callback := on_row_values or on_cluster_values) is not None:
                callback(block, row_values if on_row_values else cluster_values)
            with lock:
                pending_sums[block_index] = sums
                while added_count in pending_sums:
                    total = pending_sums.pop(added_count) if total is None else total + pending_sums.pop(added_count)
                    added_count += 1
            if (
                self.report is not None
                and worker_index == 0
                and (done_row_count := added_count * self.block_size) < len(self.rows)
            ):
                self.report(done_row_count, len(self.rows))

        run_tasks(run_block_task, range(self.block_count), self.thread_count)
        if self.report is not None:
            self.report(len(self.rows), len(self.rows))
        arrays: list[Any] = [array if array is None else self.backend.to_host(array) for array in total.arrays]
        return PassSums(*arrays)

    def assign_labels(self, clusters: Clusters, labels: Array, output_backend: Backend) -> PassSums:
        """Write each row's label to `labels`, an array of `output_backend`. Return the sums of the crisp clusters."""

        def store_labels(block: PackedBlock, block_labels: Array) -> None:
            if block.status is not None:
                block_labels[self.backend.to_device(block.status != 0)] = -1
            labels[block.row_start : block.row_start + block.size] = output_backend.to_device(block_labels)

        return self.run_pass(Rule.ASSIGN, clusters, on_row_values=store_labels)

    def fill_cluster_values(self, rule: Rule, clusters: Clusters, out: Array, output_backend: Backend) -> Array:
        """Write the cluster values of `rule` to `out`, of shape (rows, clusters). Undefined rows get NaN.

        In a possibilistic fit, the values of `Rule.DISTANCES` are converted to typicalities.
        """

        def store_values(block: PackedBlock, cluster_values: Array) -> None:
            if rule is Rule.DISTANCES and clusters.typicality_scales is not None:
                scales = self.backend.to_device(clusters.typicality_scales)
                cluster_values = possibilistic.compute_typicalities(cluster_values, scales)
            if block.status is not None:
                cluster_values[:, self.backend.to_device(block.status != 0)] = np.nan
            out[block.row_start : block.row_start + block.size] = output_backend.to_device(cluster_values).T

        self.run_pass(rule, clusters, on_cluster_values=store_values)
        return out

    def compute_labels(self, clusters: Clusters) -> np.ndarray:
        """Return each row's label, on the host."""
        self.assign_labels(clusters, labels := np.empty(len(self.rows), np.int64), choose_backend("cpu"))
        return labels

    def compute_cluster_values(self, rule: Rule, clusters: Clusters) -> np.ndarray:
        """Return the cluster values of `rule` on the host, of shape (clusters, rows). It is for small samples."""
        return np.hstack([values for _, values in self.iter_cluster_values(rule, clusters)])

    def iter_cluster_values(self, rule: Rule, clusters: Clusters) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each block's first row index and its cluster values on the host. It is serial, for small samples."""
        request = self._build_request(rule, clusters, None)._replace(returns_cluster_values=True)
        for block_index in range(self.block_count):
            yield (
                block_index * self.block_size,
                self.backend.to_host(self.process_block(block_index, request, clusters)[2]),
            )
