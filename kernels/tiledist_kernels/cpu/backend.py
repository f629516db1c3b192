"""`contract.Backend` for the CPU: serial SIMD kernels that release the GIL, so that any thread may call them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..contract import (
    Array,
    Hits,
    KernelSpec,
    NeighborLists,
    PackedBlock,
    PairFilter,
    Pairs,
    PassRequest,
    Projector,
    Quantizer,
    Side,
    TreeFactory,
)
from . import resources
from .blocks import TILE_ROWS, arrange_blocks, get_block_array, get_producer
from .dense import columns, mapping, packing, panels
from .dense import producer as dense_producer
from .ranks import ranking
from .reductions import matrices, searches, sinks
from .reductions.hits import group_by_query
from .reductions.selector import CpuSelector
from .screen import encoding

_NO_CONTEXT = nullcontext()
_STEP_BYTES_PER_SECOND = 1.1e11
"""Between a core with AVX2 and one with AVX-512."""
_MIN_STREAMED_ELEMENTS = 1 << 13
"""A smaller block stays in the cache even if it is packed first."""


class CpuBackend:
    """`contract.Backend` on NumPy arrays."""

    name = "cpu"
    xp: Any = np
    is_host = True
    block_terms = 1 << 28
    block_bytes = 1 << 21
    pass_terms = pass_bytes = 1 << 24
    pair_bytes = max_workspace_bytes = 0
    code_alignment = 1
    screen_speedup = 4

    @cached_property
    def trees(self) -> TreeFactory:
        from .kdtree.factory import CpuTreeFactory  # Most calls need none of its modules.

        return CpuTreeFactory()

    @cached_property
    def projector(self) -> Projector:
        from .screen.projector import CpuProjector

        return CpuProjector()

    def activate(self) -> AbstractContextManager[Any]:
        return _NO_CONTEXT

    def get_worker_count(self, threads: int | None) -> int:
        return threads or resources.get_usable_core_count()

    def estimate_step_rate(self, work: np.dtype[Any]) -> float:
        return _STEP_BYTES_PER_SECOND / work.itemsize

    def get_free_memory(self) -> int:
        return resources.get_free_memory()

    def to_device(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            return array
        with array.device:  # Or CuPy would copy on a stream of the current GPU.
            return array.get()

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        return lambda: array

    map_rows = staticmethod(mapping.map_rows)
    rank_rows = staticmethod(ranking.compute_rank_entries)
    sum_columns = staticmethod(columns.sum_columns)

    def pack(self, spec: KernelSpec, rows: Array, row_start: int, partner_count: int | None = None) -> PackedBlock:
        producer = spec.variant.formula.producer
        if (
            partner_count is not None
            and partner_count <= TILE_ROWS
            and producer == "dense"
            and rows.size >= _MIN_STREAMED_ELEMENTS
        ):
            return dense_producer.stream(spec, rows, row_start)
        return get_producer(producer).pack(spec, rows, row_start)

    def can_pack(self, spec: KernelSpec, rows: Array) -> bool:
        return spec.variant.formula.producer == "dense" and packing.can_read(rows)

    def unpack(self, block: PackedBlock) -> Array:
        return panels.unpack_rows(get_block_array(block), block.spec.variant)

    def can_screen(self, spec: KernelSpec) -> bool:
        return spec.variant.formula.geometry is not None

    def is_screen_profitable(
        self, spec: KernelSpec, query_count: int | None, row_count: int, feature_count: int
    ) -> bool:
        return encoding.is_screen_profitable(query_count, row_count, feature_count)

    def encode(
        self, spec: KernelSpec, quantizer: Quantizer, side: Side, rows: Array, row_start: int, source: Array = None
    ) -> PackedBlock:
        return encoding.encode(spec, quantizer, side, rows, row_start, source)

    def compute_matrix(self, x: PackedBlock, y: PackedBlock, pairs: Pairs, out: Array) -> None:
        x, y = arrange_blocks(x, y)
        fill = matrices.build_mirrored_kernel if pairs is Pairs.UPPER else matrices.build_rectangular_kernel
        fill(out.dtype)(get_block_array(x), x.row_start, get_block_array(y), y.row_start, out)

    def compute_condensed(self, x: PackedBlock, y: PackedBlock, row_count: int, out: Array) -> None:
        x, y = arrange_blocks(x, y)
        matrices.build_condensed_kernel(out.dtype)(
            get_block_array(x), x.row_start, get_block_array(y), y.row_start, row_count, out
        )

    def compute_paired(self, x: PackedBlock, y: PackedBlock, out: Array) -> None:
        get_producer(x.spec.variant.formula.producer).compute_paired(x, y, out[x.row_start :])

    def create_selector(
        self,
        lists: NeighborLists,
        row_count: int,
        memory: int | None = None,
        copy_count: int = 1,
        pair_filter: PairFilter | None = None,
    ) -> CpuSelector:
        return CpuSelector(lists, row_count, memory, copy_count, pair_filter)

    def find_within(self, x: PackedBlock, y: PackedBlock, pairs: Pairs, radius: float) -> Iterator[Hits]:
        x, y = arrange_blocks(x, y, pairs)  # Once: `start` counts the tiles of one arrangement.
        return sinks.iterate_hits(
            partial(searches.search_blocks, sinks.RadiusSink, x, y, pairs), x.spec.variant.stored, radius
        )

    def link_components(self, x: PackedBlock, y: PackedBlock, pairs: Pairs, radius: float, parents: Array) -> None:
        searches.search_blocks(
            sinks.UnionFindSink, x, y, pairs, sinks.make_union_find_state(x.spec.variant.stored, radius, parents)
        )

    group_hits = staticmethod(group_by_query)

    def run_cmeans_pass(
        self, x: PackedBlock, request: PassRequest, weights: Array, distances: Array
    ) -> tuple[Array, Array, Array]:
        from .cmeans import fused

        return fused.apply_rule(x, request, weights, distances)


CPU = CpuBackend()
