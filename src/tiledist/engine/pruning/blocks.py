"""An input in blocks of near rows, with their heads and bounding boxes."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tiledist_kernels.contract import (
    BOX_AXIS_COUNT,
    BOX_ROW_COUNT,
    KernelSpec,
    PackedBlock,
    PrunedRows,
    Quantizer,
    Side,
)
from tiledist_kernels.measures import CATALOG

from ...inputs.types.dense import convert_block
from ...runtime.threads import run_tasks
from ...sources.memory_maps import lease_pages
from ...sources.temporary_files import ArrayBuilder
from ..planning.pruning_costs import can_measure_in_place
from ..tiling.blocks import Blocks
from .trial import Projections

_FLOAT32 = np.dtype(np.float32)
_MAX_COORDINATE = 2.0**50
"""A row with a larger one is unbounded, so that no squared distance between boxes overflows."""


@functools.cache
def _get_ordering_spec() -> KernelSpec:
    return KernelSpec.from_binding(CATALOG["euclidean"].bind(BOX_AXIS_COUNT), _FLOAT32, _FLOAT32)


class PrunedBlocks(Blocks):
    """The rows of `source` in the order of a k-d tree of their heads. `source` records their undefined rows."""

    def __init__(
        self, source: Blocks, quantizer: Quantizer, projections: Projections, side: Side, thread_count: int
    ) -> None:
        super().__init__(source.backend, source.measure, source.spec, source.name, source.rows, source.block_size)
        assert source.backend.projector is not None
        self._projector, self._quantizer, self._projections, self._side = (
            source.backend.projector,
            quantizer,
            projections,
            side,
        )
        self._heads = np.empty((len(self.rows), BOX_AXIS_COUNT + 1), np.float32)
        """Each row's box coordinates, and their error."""
        # In input order, an error names the first invalid row by its own index.
        run_tasks(lambda _, index: self._project_block(source, index), range(self.block_count), thread_count)
        self._is_bounded = (abs(self._heads) < _MAX_COORDINATE).all(axis=1)
        self._order = self._order_rows(thread_count)
        self._ordered_rows: np.ndarray | None = None

    def store_ordered_rows(self, directory: Path | None) -> None:
        """Copy the rows to a temporary file in their order. Gathering from a memory map costs a page fault a row."""
        builder = ArrayBuilder(0, directory)
        for index in range(self.block_count):
            builder.append_rows(self.rows[self._get_indices(index)])
        self._ordered_rows = builder.build_array()

    def _project_block(self, source: Blocks, index: int) -> None:
        span = slice(index * self.block_size, (index + 1) * self.block_size)
        rows = convert_block(self.backend, self.spec, self.name, self.rows[span], span.start)
        self._heads[span], status = self._projector.project(self.spec, self._quantizer, self._projections.boxes, rows)
        source.validate_block(PackedBlock(self.spec, span.start, len(rows), None, status))

    def _order_rows(self, thread_count: int) -> np.ndarray:
        def run_in_parallel(task: Callable[[int], object], arguments: range) -> None:
            run_tasks(lambda _, argument: task(argument), arguments, min(thread_count, len(arguments)))

        bounded, unbounded = np.flatnonzero(self._is_bounded), np.flatnonzero(~self._is_bounded)
        if not len(bounded) or self.backend.trees is None:
            return np.concatenate([bounded, unbounded])
        coordinates = np.ascontiguousarray(self._heads[bounded, :BOX_AXIS_COUNT])
        _, order = self.backend.trees.build(_get_ordering_spec(), coordinates, bounded, run_in_parallel)
        return np.concatenate([bounded[order], unbounded])

    def _get_indices(self, index: int) -> np.ndarray:
        return self._order[index * self.block_size : (index + 1) * self.block_size]

    def _compute_boxes(self, indices: np.ndarray) -> np.ndarray:
        padded = np.pad(indices, (0, -len(indices) % BOX_ROW_COUNT), "edge")
        heads = self._heads[padded]
        heads[~self._is_bounded[padded]] = [*[0] * BOX_AXIS_COUNT, np.inf]
        heads = heads.reshape(-1, BOX_ROW_COUNT, BOX_AXIS_COUNT + 1)
        coordinates, errors = heads[..., :-1], heads[..., -1:]
        return np.stack([(coordinates - errors).min(axis=1), (coordinates + errors).max(axis=1)], axis=1)

    def pack_block(self, index: int, partner_count: int | None = None) -> PackedBlock:
        if index in self.cached:
            return self.cached[index]
        spec, indices = self.spec, self._get_indices(index)
        if self._ordered_rows is None:
            rows = self.rows[indices]
        else:
            rows = lease_pages(np.asarray(self._ordered_rows[index * self.block_size :][: self.block_size]))
        rows = convert_block(self.backend, spec, self.name, rows, 0)
        pruned, source = (
            PrunedRows(indices, self._compute_boxes(indices)),
            self.rows if can_measure_in_place(spec, self.rows) else None,
        )
        return self._projector.encode(
            spec, self._quantizer, self._projections.heads, self._side, rows, index * self.block_size, pruned, source
        )

    def validate_block(self, block: PackedBlock) -> None:
        """Do nothing: the rows were validated while they were projected."""

    def compute_centroids(self) -> np.ndarray:
        """Return the mean box coordinates of each block's bounded rows."""
        members = (indices[self._is_bounded[indices]] for indices in map(self._get_indices, range(self.block_count)))
        return np.array([self._heads[rows, :-1].sum(axis=0, dtype=np.float64) / max(len(rows), 1) for rows in members])


def order_block_pairs(x_blocks: PrunedBlocks, y_blocks: PrunedBlocks) -> Iterator[tuple[int, int]]:
    """Yield the pairs of blocks to visit, near ones first, in rounds in which no block of x occurs twice."""
    if x_blocks is y_blocks:
        # Blocks whose indices differ only in their low bits are close in the tree.
        count = x_blocks.block_count
        for round_index in range(1 << (count - 1).bit_length()):
            yield from ((i, j) for i in range(count) if i <= (j := i ^ round_index) < count)
        return
    y_centroids = y_blocks.compute_centroids()
    rankings = [np.square(y_centroids - centroid).sum(axis=1).argsort() for centroid in x_blocks.compute_centroids()]
    for round_index in range(y_blocks.block_count):
        yield from ((i, int(ranking[round_index])) for i, ranking in enumerate(rankings))
