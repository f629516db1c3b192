"""Subsets of an input's rows, selected without copying the input."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tiledist_kernels.contract import Rows

from ..fitting import FittedMeasure
from ..row_selection import select_rows


@dataclass(frozen=True, eq=False, repr=False)
class RowSubset:
    """Some rows of `source`, each with the id by which a `PairSearch` reports it."""

    source: Rows
    indices: np.ndarray
    """Ascending and distinct, so that a stored input is read sequentially."""
    ids: np.ndarray

    @classmethod
    def from_rows(cls, source: Rows, first_id: int = 0) -> Self:
        """Return all rows of `source`, with consecutive ids."""
        indices = np.arange(len(source))
        return cls(source, indices, indices + first_id if first_id else indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selector: np.ndarray) -> Self:
        """Return the subset that a boolean mask or ascending positions select."""
        return type(self)(self.source, self.indices[selector], self.ids[selector])

    def get_rows(self, fitted: FittedMeasure) -> Rows:
        """Return the rows as the input of a job."""
        return self.source if len(self) == len(self.source) else select_rows(fitted, self.source, self.indices)
