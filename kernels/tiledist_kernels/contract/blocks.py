"""Blocks of rows, as a back end packs them."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .spec import KernelSpec


class RowStatus(enum.IntEnum):
    """The result of validating a row while it is packed."""

    VALID = 0
    UNDEFINED = 1
    OUTSIDE_DOMAIN = 2


class PackedBlock(NamedTuple):
    """Prepared rows in a back end's own layout. Every distance to a row that is not `VALID` is NaN."""

    spec: KernelSpec
    row_start: int
    """The index of its first row in the whole input. Results are addressed by these indices."""
    size: int
    data: Any
    status: np.ndarray | None
    """Each row's `RowStatus` as a host array of uint8, or None if all are valid."""
    get_pending_status: Callable[[], np.ndarray] | None = None
    """`encode` may give this in place of `status`, if no row can be outside the domain. It waits for the device."""
    row_indices: np.ndarray | None = None
    """For a pruned block, its rows' indices in the input. `row_start` is then only its position in the visit order."""

    def get_indices(self) -> slice | np.ndarray:
        """Return the indices of its rows in the input."""
        return slice(self.row_start, self.row_start + self.size) if self.row_indices is None else self.row_indices


class Quantizer(NamedTuple):
    """The affine map of a screened search, before rounding: a prepared element x becomes `(x - center) * factor`."""

    center_and_factor: np.ndarray
    """A host array of the work type, of shape (2, features)."""
    scale: float
    """The power of two that the factors contain beside the weights."""


class Side(enum.Flag):
    """The role of a screened block's rows in a search."""

    QUERIES = enum.auto()
    BASE = enum.auto()
    BOTH = QUERIES | BASE
