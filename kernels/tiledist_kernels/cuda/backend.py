"""`contract.Backend` on a `Device`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ..contract import (
    Array,
    Hits,
    KernelSpec,
    NeighborLists,
    PackedBlock,
    PackedSets,
    PairFilter,
    Pairs,
    PassRequest,
    Quantizer,
    RowMap,
    Selector,
    Side,
    TaskRunner,
)
from . import cmeans
from .dense import panels
from .dense import rows as row_operations
from .device import Device
from .reductions import hits as hit_lists
from .reductions.condensing import condense_tile
from .reductions.masking import mask_pairs
from .reductions.neighbors import merge_pair_lists, merge_tile
from .reductions.pair_lists import Limits, PairLists
from .reductions.union_find import link_tile
from .screen.encoding import EncodedRows
from .screen.launcher import KernelSelector
from .screen.search import ScreenedSearch, is_screen_profitable, is_screen_supported
from .screen.sets import encode_sets
from .screen.vectors import encode_vectors
from .tensor_cores import CHUNK_BYTES
from .tiles import StridedOutput, Tile, TileOutput, TileRegion, compute_tiles

_STEP_RATE = 9e10
"""Float32 steps a second on a multiprocessor with 128 lanes. Up to sm_80 there are 64."""


class CudaBackend:
    """Each call first waits for the one before it. A long queue would hide the progress, and delay Ctrl-C."""

    is_host = False
    trees = projector = None
    pair_bytes = 32
    code_alignment = CHUNK_BYTES
    screen_speedup = 128

    def __init__(self, device: Device) -> None:
        self.device, self.name, self.xp = device, device.name, device.xp
        self.block_terms, self.block_bytes = device.sizing.block_terms, device.sizing.block_bytes
        self.max_workspace_bytes = 4 * device.sizing.tile_bytes
        self.pass_terms, self.pass_bytes = 4 * self.block_terms, 64 * self.block_bytes
        self.screen_kernels = KernelSelector(device)

    def activate(self) -> AbstractContextManager[Any]:
        return self.device.activate()

    def get_worker_count(self, threads: int | None) -> int:
        return 1

    def estimate_step_rate(self, work: np.dtype[Any]) -> float:
        major, minor = self.device.capability
        rate = self.device.multiprocessor_count * _STEP_RATE / (2 if (major, minor) <= (8, 0) else 1)
        has_fast_float64 = minor == 0 and major <= 10
        return rate if work.itemsize == 4 else rate / (2 if has_fast_float64 else 64)

    def get_free_memory(self) -> int:
        return self.device.get_free_memory()

    def to_device(self, array: Array) -> Array:
        return self.device.to_device(array)

    def to_host(self, array: Array) -> np.ndarray:
        return self.device.to_host(array)

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        return self.device.start_download(array)

    def map_rows(self, mapping: RowMap, rows: Array) -> Array:
        return row_operations.map_rows(self.device, mapping, rows)

    def rank_rows(self, rows: Array) -> Array:
        return row_operations.rank_row_values(self.xp, rows)

    def sum_columns(self, rows: Array, center: Array) -> Array:
        return row_operations.sum_columns(self.device, rows, center)

    def pack(self, spec: KernelSpec, rows: Array, row_start: int, partner_count: int | None = None) -> PackedBlock:
        producer = import_module(f"{__package__}.{spec.variant.formula.producer}.producer")
        return producer.pack(self.device, spec, rows, row_start)

    def can_pack(self, spec: KernelSpec, rows: Array) -> bool:
        return rows.dtype == spec.variant.work and rows.flags.c_contiguous

    def unpack(self, block: PackedBlock) -> Array:
        return panels.unpack(self.device, block.data.panels)

    def can_screen(self, spec: KernelSpec) -> bool:
        is_binary = spec.variant.formula.geometry is None
        return is_screen_supported(spec) and self.screen_kernels.select(is_binary) is not None

    is_screen_profitable = staticmethod(is_screen_profitable)

    def encode(
        self, spec: KernelSpec, quantizer: Quantizer, side: Side, rows: Array, row_start: int, source: Array = None
    ) -> PackedBlock:
        if isinstance(rows, PackedSets):
            return encode_sets(self.device, spec, side, rows, row_start)
        return encode_vectors(self.device, spec, quantizer, side, rows, row_start, source)

    def compute_matrix(self, x: PackedBlock, y: PackedBlock, pairs: Pairs, out: Array) -> None:
        self.device.synchronize()
        stride = out.shape[1]
        target, mirror = StridedOutput(out, x.row_start * stride + y.row_start, stride), None
        if pairs is Pairs.UPPER:
            mirror = (
                target if x.row_start == y.row_start else StridedOutput(out, y.row_start * stride + x.row_start, stride)
            )
        x.data.compute_tile(y.data, TileRegion(0, 0, x.size, y.size), TileOutput.create(target, mirror))

    def compute_condensed(self, x: PackedBlock, y: PackedBlock, row_count: int, out: Array) -> None:
        self.device.synchronize()
        # Only a symmetric formula may have the lower half of a tile mirrored, but that half is not read here.
        for tile in compute_tiles(self.device, x, y, Pairs.UPPER):
            condense_tile(self.device, tile, row_count, out)

    def compute_paired(self, x: PackedBlock, y: PackedBlock, out: Array) -> None:
        self.device.synchronize()
        x.data.compute_paired(y.data, out[x.row_start :])

    def iterate_tiles(
        self, x: PackedBlock, y: PackedBlock, pairs: Pairs, limit: NeighborLists | float
    ) -> Iterator[Tile | PairLists]:
        """Return the pairs of two blocks, except those that a screen shows to be outside the radius or the lists."""
        if not isinstance(x.data, EncodedRows):
            self.device.synchronize()  # A screened search waits at its end instead.
            return compute_tiles(
                self.device, x, y, pairs, mirrored=pairs is Pairs.UPPER and isinstance(limit, NeighborLists)
            )
        if isinstance(limit, NeighborLists):
            k = limit.distances.shape[1]
            limits = Limits(limit.distances.reshape(-1)[k - 1 :], k)
        else:
            limits = Limits(self.device.to_device(np.full(1, limit, x.spec.variant.stored)), 0)
        return ScreenedSearch(self.device, self.screen_kernels, limits).find_pairs(x, y, pairs)

    def create_selector(
        self,
        lists: NeighborLists,
        row_count: int,
        memory: int | None = None,
        copy_count: int = 1,
        pair_filter: PairFilter | None = None,
    ) -> Selector:
        return _CudaSelector(self, lists, pair_filter)

    def find_within(self, x: PackedBlock, y: PackedBlock, pairs: Pairs, radius: float) -> Iterator[Hits]:
        batches = [
            hit_lists.find_hits(self.device, tile, pairs, radius) for tile in self.iterate_tiles(x, y, pairs, radius)
        ]
        # One batch: a consumer may search again, which would overwrite the workspace of the remaining tiles.
        batches = batches or [hit_lists.allocate_hits(self.xp, 0, x.spec.variant.stored)]
        return iter([hit_lists.concatenate_hits(self.xp, batches)])

    def link_components(self, x: PackedBlock, y: PackedBlock, pairs: Pairs, radius: float, parents: Array) -> None:
        for tile in self.iterate_tiles(x, y, pairs, radius):
            link_tile(self.device, tile, pairs, radius, parents)

    def group_hits(
        self, hits: Sequence[Hits], query_count: int, is_mirrored: bool, run_tasks: TaskRunner | None = None
    ) -> tuple[Array, Array, Array]:
        return hit_lists.group_hits(self.xp, hits, query_count, is_mirrored)

    def run_cmeans_pass(
        self, x: PackedBlock, request: PassRequest, weights: Array, distances: Array
    ) -> tuple[Array, Array, Array]:
        return cmeans.apply_rule(self.device, x.spec.variant, x.data.panels, request, weights, distances)


class _CudaSelector(NamedTuple):
    """`contract.Selector` for lists that every kernel leaves sorted."""

    backend: CudaBackend
    lists: NeighborLists
    pair_filter: PairFilter | None

    def offer_pairs(self, x: PackedBlock, y: PackedBlock, pairs: Pairs) -> None:
        for tile in self.backend.iterate_tiles(x, y, pairs, self.lists):
            if self.pair_filter is not None:
                tile = mask_pairs(self.backend.device, tile, self.pair_filter)
            if isinstance(tile, Tile):
                merge_tile(self.backend.device, tile, pairs is not Pairs.ALL, self.lists)
            else:
                merge_pair_lists(self.backend.device, tile, self.lists)

    def list_final_tasks(self) -> list[Callable[[], None]]:
        return []
