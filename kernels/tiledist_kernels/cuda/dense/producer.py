"""The producer for every measure that is a fold over dense features, or a formula of two short rows."""

from dataclasses import dataclass
from typing import Self

from ...contract import MAX_TILED_COST, Array, KernelSpec, PackedBlock, Variant
from ..device import Device, ceil_div
from ..tiles import TileOutput, TileRegion
from .panels import Panels
from .panels import pack as pack_panels
from .register_tiles import build_register_tile_kernel, choose_tile_shape
from .single_pairs import are_threads_along_columns, build_paired_kernel, build_thin_tile_kernel


def pack(device: Device, spec: KernelSpec, rows: Array, row_start: int) -> PackedBlock:
    """Pack `rows` as a block whose `data` is a `tiles.Producer`."""
    panels, status = pack_panels(device, spec, rows)
    return PackedBlock(spec, row_start, len(rows), DenseRows(device, spec.variant, panels), status)


@dataclass(frozen=True)
class DenseRows:
    """`tiles.Producer` on panels."""

    device: Device
    variant: Variant
    panels: Panels

    def compute_tile(self, other: Self, region: TileRegion, output: TileOutput) -> None:
        device, sizing, operands = self.device, self.device.sizing, (self.panels, other.panels, region)
        shape = choose_tile_shape(self.variant, sizing, self.panels.feature_count)
        short_side, long_side = sorted((region.height, region.width))
        # One pair to a thread needs two loads for each step, which is several times slower than register tiles.
        if (
            short_side <= shape.block_tile // 8
            or self.variant.formula.row_distance
            or self.variant.formula.cost > MAX_TILED_COST
        ):
            short_side, long_side = (
                (region.height, region.width)
                if are_threads_along_columns(region, sizing)
                else (region.width, region.height)
            )
            block_count = short_side * ceil_div(long_side, sizing.thread_count)
            device.launch(
                build_thin_tile_kernel(self.variant, sizing), block_count, *operands, output.without_triangle()
            )
        else:
            block_count = ceil_div(short_side, shape.block_tile) * ceil_div(long_side, shape.block_tile)
            device.launch(build_register_tile_kernel(self.variant, sizing, shape), block_count, *operands, output)

    def compute_paired(self, other: Self, out: Array) -> None:
        sizing = self.device.sizing
        block_count = ceil_div(self.panels.row_count, sizing.thread_count)
        self.device.launch(build_paired_kernel(self.variant, sizing), block_count, self.panels, other.panels, out)
