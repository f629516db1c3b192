"""Pruning a screened search by projections onto principal axes, on a back end that can."""

from typing import NamedTuple, Protocol

import numpy as np

from .blocks import PackedBlock, Quantizer, Side
from .rows import Array
from .spec import KernelSpec

BOX_AXIS_COUNT = 16
"""The number of coordinates in a bounding box of heads."""
BOX_ROW_COUNT = 64
"""The number of consecutive rows that share a bounding box."""
HEAD_ALIGNMENT = 16
"""The length of a head is a multiple of this."""


class Projection(NamedTuple):
    """The map from a row, in a `Quantizer`'s coordinates, to its head. See `algorithms.projection_bound`."""

    axes: np.ndarray
    """C-contiguous float32, of shape (features, head length). The last column is 0, and stands for the tail's norm."""
    error: float
    """A bound on the error of a row's coordinates on the axes, relative to its norm."""
    tail_offset: float
    """A constant that is subtracted from each tail's norm, so that heads are shorter. It is 0 for products."""


class PrunedRows(NamedTuple):
    """What a pruned block has beside its rows."""

    indices: np.ndarray
    """int64: each row's index in the input."""
    boxes: np.ndarray
    """float32, of shape (groups of `BOX_ROW_COUNT` rows, 2, `BOX_AXIS_COUNT`): bounds of the exact heads."""


class Projector(Protocol):
    """Its arguments are as for `Backend.encode`."""

    def project(
        self, spec: KernelSpec, quantizer: Quantizer, projection: Projection, rows: Array
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return each row's head followed by a bound on its error, as float32, and the rows' `PackedBlock.status`."""

    def encode(
        self,
        spec: KernelSpec,
        quantizer: Quantizer,
        projection: Projection,
        side: Side,
        rows: Array,
        row_start: int,
        pruned: PrunedRows,
        source: Array = None,
    ) -> PackedBlock:
        """Return a screened block that tests boxes and heads first. `row_start` is its position in the visit order.

        Searches report its rows by `pruned.indices`. `source` may be the whole input, if it needs no conversion or
        preparation: candidates are then measured from it, and the block keeps no copy of `rows`.
        """
