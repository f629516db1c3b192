"""The initial scan of the rows: undefined rows, the largest magnitude, and sampling by row index."""

import numpy as np

from tiledist_kernels.contract import Array, Backend

from ..engine.fitting import FittedMeasure
from ..engine.invalid_rows import warn_of_undefined
from ..inputs.arrays import convert_rows
from ..runtime.options import Options
from ..runtime.threads import run_tasks
from ..sources.tensors import preserve_subnormals, take_rows
from .passes import RowWeights

_FLOAT64 = np.dtype(np.float64)
_NO_ROWS = np.empty(0, np.int64)


def take_host_rows(rows: Array, row_indices: np.ndarray, backend: Backend) -> np.ndarray:
    """Return the rows `row_indices` of a host, device or stored array, on the host."""
    if isinstance(rows, np.ndarray):
        return rows[row_indices]
    return backend.to_host(backend.to_device(take_rows(rows, row_indices)))


class DataSummary:
    """Statistics from one scan of the rows. A row is usable if it is defined and has a positive weight."""

    def __init__(
        self, backend: Backend, fitted: FittedMeasure, rows: Array, weights: RowWeights, options: Options
    ) -> None:
        self._backend, self._rows, self._weights, self._measure = backend, rows, weights, fitted.measure
        self._weighted_columns = (
            slice(None) if fitted.binding.weights is None else np.flatnonzero(fitted.binding.weights)
        )
        memory_budget = min(backend.block_bytes * 2, (options.memory or 1 << 62) // 16)
        self._block_size = max(memory_budget // (8 * (rows.shape[1] + 2)), 16)
        row_starts = range(0, len(rows), self._block_size)
        self._usable_counts = np.zeros(len(row_starts), np.int64)
        self._block_weights = np.zeros(len(row_starts))
        max_magnitudes = np.zeros(len(row_starts))
        self.undefined: dict[int, np.ndarray] = {}

        def summarize_block(_: int, block_index: int) -> None:
            max_magnitudes[block_index], is_usable = self._scan_block(block_index)
            row_count = min(self._block_size, len(rows) - row_starts[block_index])
            self._usable_counts[block_index] = self._block_weights[block_index] = (
                row_count if is_usable is None else int(is_usable.sum())
            )
            if (block_weights := weights.load_block(row_starts[block_index], row_count, _FLOAT64, backend)) is not None:
                self._block_weights[block_index] = float(block_weights[is_usable].sum())

        run_tasks(
            summarize_block,
            range(len(row_starts)),
            max(min(backend.get_worker_count(options.threads), len(row_starts), 4), 1),
        )
        self.max_magnitude, self.usable_count = float(max_magnitudes.max(initial=0)), int(self._usable_counts.sum())
        self.total_weight = float(self._block_weights.sum())

    def _scan_block(self, block_index: int) -> tuple[float, Array]:
        """Return the largest magnitude in a block's defined rows, and its mask of usable rows (None if all are)."""
        backend, row_start, is_usable = self._backend, block_index * self._block_size, None
        block = backend.to_device(self._rows[row_start : row_start + self._block_size])
        if block.dtype.kind != "f" or block.dtype.itemsize not in (4, 8):
            block = convert_rows("X", block, row_start, _FLOAT64, backend.xp)
        max_magnitude = max(float(block.max()), -float(block.min()))
        if self._measure.name in ("cosine", "correlation") or not max_magnitude < np.inf:
            is_usable = self._find_defined_rows(block)
            if len(undefined := np.flatnonzero(~backend.to_host(is_usable))):
                self.undefined[block_index] = row_start + undefined
            if len(undefined) or not max_magnitude < np.inf:
                is_counted = backend.xp.isfinite(block) & is_usable[:, None]
                max_magnitude = float(backend.xp.where(is_counted, abs(block), 0).max())
        if (weights := self._weights.load_block(row_start, len(block), _FLOAT64, backend)) is not None:
            is_usable = weights > 0 if is_usable is None else is_usable & (weights > 0)
        return max_magnitude, is_usable

    def _find_defined_rows(self, block: Array) -> Array:
        xp, metric = self._backend.xp, self._measure.name
        if metric == "nan_euclidean":
            return xp.isfinite(block).any(axis=1) & ~xp.isinf(block).any(axis=1)
        is_defined = xp.isfinite(block).all(axis=1)
        if metric in ("cosine", "correlation"):
            values = preserve_subnormals(block[:, self._weighted_columns], xp)
            is_defined &= (values != (0 if metric == "cosine" else values[:, :1])).any(axis=1)
        return is_defined

    def warn_of_undefined_rows(self, consequence: str) -> None:
        """Issue one warning about the undefined rows, if there are any."""
        warn_of_undefined(self._measure, {"X": self.undefined}, consequence)

    def sample_row_indices(self, sample_size: int, random: np.random.Generator) -> np.ndarray:
        """Return the sorted indices of up to `sample_size` random usable rows. The block size does not affect them."""
        ranks = (
            np.arange(self.usable_count)
            if sample_size >= self.usable_count
            else np.sort(random.choice(self.usable_count, sample_size, False))
        )
        return ranks if self.usable_count == len(self._rows) else self.find_row_indices(ranks)

    def find_row_indices(self, ranks: np.ndarray) -> np.ndarray:
        """Return the indices of the rows that have the sorted `ranks` among the usable rows."""
        rank_offsets, row_indices = np.cumsum(self._usable_counts) - self._usable_counts, [_NO_ROWS]
        for block_index, block_ranks in enumerate(np.split(ranks, np.searchsorted(ranks, rank_offsets[1:]))):
            if len(block_ranks):
                is_usable, local_indices = self._scan_block(block_index)[1], block_ranks - rank_offsets[block_index]
                local_indices = (
                    local_indices
                    if is_usable is None
                    else np.flatnonzero(self._backend.to_host(is_usable))[local_indices]
                )
                row_indices.append(block_index * self._block_size + local_indices)
        return np.concatenate(row_indices)
