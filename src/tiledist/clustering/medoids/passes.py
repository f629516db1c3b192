"""Passes whose distances come from a matrix job, so that they run under any measure and on any input type."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Backend, PackedBlock, PassRequest, Rows

from ...engine.fitting import FittedMeasure
from ...engine.invalid_rows import warn_of_undefined
from ...engine.matrices import compute_matrix
from ...engine.planning.workloads import MatrixWorkload
from ...outofcore.row_reports import relocate_errors
from ...runtime.options import Options
from ...sources.stored import StoredRows
from ...sources.tensors import take_rows
from ..clusters import Clusters
from ..passes import PassRunner, RowWeights
from ..space import Space

_FLOAT64 = np.dtype(np.float64)
_BLOCK_BYTES = 1 << 24
_MIN_BLOCK_ROWS = 16
_DISTANCE_COPIES = 8
"""A block's matrices of one float64 for each row and cluster, those of the candidate medoids included."""


def make_placeholder_space() -> Space:
    """Return the space of a model whose centers are row indices."""
    return Space("medoids", np.zeros(1), 1)


class SuppliedDistanceRunner(PassRunner):
    """Applies rules to distances that a subclass supplies. The packed rows only mark the undefined ones."""

    def __init__(
        self, backend: Backend, space: Space, row_count: int, weights: RowWeights, cluster_count: int, options: Options
    ) -> None:
        self.undefined_rows = np.empty(0, np.int64)
        """Sorted row indices."""
        placeholders = np.broadcast_to(np.zeros((1, 1)), (row_count, 1))
        super().__init__(backend, space, _FLOAT64, placeholders, weights, cluster_count, options, use_cache=False)
        self.measures_in_kernel = False

    def _load_packed_block(self, block_index: int) -> tuple[PackedBlock, Array]:
        row_start = block_index * self.block_size
        placeholders = np.zeros((min(self.block_size, len(self.rows) - row_start), 1))
        start, stop = np.searchsorted(self.undefined_rows, [row_start, row_start + len(placeholders)])
        placeholders[self.undefined_rows[start:stop] - row_start] = np.nan
        packed = self.backend.pack(self.spec, self.backend.to_device(placeholders), row_start)
        return packed, self.weights.load_block(row_start, len(placeholders), _FLOAT64, self.backend)

    def _load_working_rows(self, block: PackedBlock) -> Array:
        return None

    def _compute_distances(self, block: PackedBlock, rows: Array, request: PassRequest, clusters: Clusters) -> Array:
        distances = self.measure_medoids(block, clusters)
        # Under `Rule.VALIDITY`, each medoid also stands for the mean of its crisp cluster.
        return distances if len(request.centers) == len(clusters) else self.backend.xp.concatenate([distances] * 2)

    def measure_medoids(self, block: PackedBlock, clusters: Clusters) -> Array:
        """Return a new array of the distances of the block's rows, of shape (clusters, rows)."""
        raise NotImplementedError


class MedoidPassRunner(SuppliedDistanceRunner):
    """Passes over the rows `source`, which are read a block at a time. Creating it scans them for undefined rows."""

    def __init__(
        self,
        backend: Backend,
        space: Space,
        fitted: FittedMeasure,
        source: Rows,
        weights: RowWeights,
        cluster_count: int,
        options: Options,
    ) -> None:
        super().__init__(backend, space, len(source), weights, cluster_count, options)
        self.fitted, self.source = fitted, source
        self._options = options._replace(device=backend.name, dtype=_FLOAT64, threads=1, progress=None)
        row_bytes = 8 * (_DISTANCE_COPIES * cluster_count + fitted.reader.estimate_row_width(source))
        block_bytes = min(_BLOCK_BYTES * (1 if backend.is_host else 16), (options.memory or 1 << 62) // 8)
        self.block_size = max(block_bytes // row_bytes, _MIN_BLOCK_ROWS)
        self.block_count = -(-len(source) // self.block_size)
        self.thread_count = max(min(backend.get_worker_count(options.threads), self.block_count, 8), 1)
        self.undefined_rows = np.concatenate([self.undefined_rows, *self._scan_rows()])

    def _scan_rows(self) -> Iterator[np.ndarray]:
        """Yield the indices of the undefined rows in order, and raise for a row outside the measure's domain."""
        for row_start in range(0, len(self.source), self.block_size):
            rows = self._read_block(row_start)
            with relocate_errors(dict.fromkeys("XY", ("X", row_start))):
                undefined = compute_matrix(self._build_workload(rows, rows[:1]), self._options)[1]["X"]
            yield from (row_start + undefined[block_index] for block_index in sorted(undefined))

    def _read_block(self, row_start: int) -> Rows:
        return self._read_rows(self.source[row_start : row_start + self.block_size])

    def _read_rows(self, rows: Any) -> Rows:
        return self.fitted.reader.read("X", rows) if isinstance(self.source, StoredRows) else rows

    def _build_workload(self, x: Rows, y: Rows | None) -> MatrixWorkload:
        return MatrixWorkload("full", self.fitted, x, y)

    def take_rows(self, row_indices: np.ndarray) -> Rows:
        """Return a copy of the rows `row_indices`, in memory."""
        if not isinstance(self.source, StoredRows):
            return take_rows(self.source, row_indices)
        ordered, inverse = np.unique(row_indices, return_inverse=True)  # Stored rows are gathered in order.
        return take_rows(self._read_rows(self.source.gather(ordered)), inverse)

    def measure_rows(self, rows: Rows, medoid_rows: Rows) -> np.ndarray:
        """Return the distances from `rows` to `medoid_rows` on the host, of shape (medoid rows, rows).

        A pair on which the measure is undefined counts as `Space.max_distance` apart.
        """
        if self.fitted.is_symmetric:
            distances = compute_matrix(self._build_workload(medoid_rows, rows), self._options)[0]
        else:
            distances = np.ascontiguousarray(
                compute_matrix(self._build_workload(rows, medoid_rows), self._options)[0].T
            )
        if not (distances.min(initial=0) >= 0 and distances.max(initial=0) < np.inf):
            if (is_invalid := (distances < 0) | (distances == np.inf)).any():
                raise ValueError(
                    f"c-means needs finite distances that are not negative, but {self.fitted.measure.name} gives "
                    f"{distances[is_invalid][0]:g} for a pair of rows of X; choose another metric"
                )
            distances[np.isnan(distances)] = self.space.max_distance
        return distances

    def measure_block(self, block: PackedBlock, medoid_rows: Rows) -> np.ndarray:
        """Return `measure_rows` for the rows of `block`."""
        return self.measure_rows(self._read_block(block.row_start), medoid_rows)

    def measure_medoids(self, block: PackedBlock, clusters: Clusters) -> Array:
        return self.backend.to_device(self.measure_block(block, clusters.medoid_rows))

    def warn_of_undefined_rows(self, consequence: str) -> None:
        """Issue one warning about the undefined rows, if there are any."""
        if len(self.undefined_rows):
            warn_of_undefined(self.fitted.measure, {"X": {0: self.undefined_rows}}, consequence)
