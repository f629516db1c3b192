"""The contract between producers of distances and the reductions that consume them.

`PackedBlock.data` is a `Producer`. It writes a tile of distances to global memory, and a reduction's kernel reads it
from there, so a reduction is compiled once for each result dtype, independently of the measure.

The subpackage that `Formula.producer` names has `producer.pack(device, spec, rows, row_start) -> PackedBlock`.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ..arithmetic import Value
from ..contract import Array, PackedBlock, Pairs
from .device import Device
from .jit.language import store_if


class TileRegion(NamedTuple):
    """A range of x's rows by a range of y's rows, as block-local indices. Both starts are multiples of a panel."""

    row_start: Any
    column_start: Any
    height: Any
    width: Any


class StridedOutput(NamedTuple):
    """A strided view of an output: element (i, j) of a region is `array[start + i * stride + j]`."""

    array: Any
    start: Any
    stride: Any


class TileOutput(NamedTuple):
    """The destinations of a region's distances and of their transpose, as a kernel argument."""

    out: StridedOutput
    mirror: StridedOutput
    is_mirrored: Any
    is_triangular: Any
    """Whether the region is on the diagonal of a symmetric matrix, so that only its upper triangle is computed."""

    @classmethod
    def create(cls, out: StridedOutput, mirror: StridedOutput | None = None) -> Self:
        """Return an output with an optional `mirror` for the transpose. If `mirror` is `out`, it is triangular."""
        return cls(out, mirror or out, mirror is not None, mirror is out)

    def without_triangle(self) -> Self:
        """Return the equivalent output for a kernel that computes both triangles of a diagonal region."""
        return self.create(self.out) if self.is_triangular else self

    def should_compute(self, i: Value, j: Value) -> Value:
        """In a kernel, return whether element (i, j) is computed rather than mirrored from (j, i)."""
        return (self.is_triangular == 0) | (i <= j)

    def store(self, i: Value, j: Value, distance: Value) -> None:
        """In a kernel, store element (i, j), and element (j, i) of the mirror if there is one."""
        out, mirror = self.out, self.mirror
        out.array[out.start + i * out.stride + j] = distance
        store_if(self.is_mirrored != 0, mirror.array, mirror.start + j * mirror.stride + i, distance)


class Producer(Protocol):
    """A packed block that can compute the distances from its rows to those of another block of the same class."""

    def compute_tile(self, other: Self, region: TileRegion, output: TileOutput) -> None:
        """Write the distances of `region` to `output`."""

    def compute_paired(self, other: Self, out: Array) -> None:
        """Write the distance between row i and row i of `other` to `out[i]`, for every i."""


def download_status(device: Device, statuses: Array) -> np.ndarray | None:
    """Download each row's `RowStatus`, and return it as `PackedBlock.status`."""
    status = device.to_host(statuses)
    return status if status.any() else None


class Tile(NamedTuple):
    """A C-contiguous matrix of distances, and the global indices of its first row and column."""

    distances: Array
    row_start: int
    column_start: int


def compute_tiles(
    device: Device,
    x: PackedBlock,
    y: PackedBlock,
    pairs: Pairs,
    *,
    mirrored: bool = False,
    max_bytes: int | None = None,
) -> Iterator[Tile]:
    """Yield tiles that cover the pairs of two blocks. They share buffers, so later tiles overwrite earlier ones.

    A diagonal tile has both triangles, even for `UPPER` pairs. With `mirrored`, any other tile is followed by its
    transpose.
    """
    sizing, dtype = device.sizing, x.spec.variant.stored
    is_triangular = pairs is Pairs.UPPER and x.row_start == y.row_start
    capacity = (max_bytes or sizing.tile_bytes) // dtype.itemsize // (1 + mirrored)

    def round_down_to_panels(row_count: int) -> int:
        return max(row_count // sizing.panel_rows, 1) * sizing.panel_rows

    # Wide tiles, unless the transpose is read too: a reduction has a fixed cost for each row of each tile.
    max_height = round_down_to_panels(math.isqrt(capacity if pairs is Pairs.UPPER else capacity // 16))
    width = min(y.size, max_height if is_triangular else round_down_to_panels(capacity // min(x.size, max_height)))
    height = min(x.size, max_height if is_triangular else round_down_to_panels(capacity // width))
    buffer_count = 2 if mirrored and not (is_triangular and x.size == height) else 1
    buffers = [device.xp.empty(height * width, dtype) for _ in range(buffer_count)]
    for row_start in range(0, x.size, height):
        for column_start in range(row_start if is_triangular else 0, y.size, width):
            region = TileRegion(
                row_start, column_start, min(height, x.size - row_start), min(width, y.size - column_start)
            )
            out, element_count = StridedOutput(buffers[0], 0, region.width), region.height * region.width
            is_diagonal = is_triangular and row_start == column_start
            mirror = out if is_diagonal else StridedOutput(buffers[1], 0, region.height) if mirrored else None
            x.data.compute_tile(y.data, region, TileOutput.create(out, mirror))
            x_start, y_start = x.row_start + row_start, y.row_start + column_start
            yield Tile(out.array[:element_count].reshape(-1, region.width), x_start, y_start)
            if mirror is not None and mirror is not out:
                yield Tile(mirror.array[:element_count].reshape(-1, region.height), y_start, x_start)
