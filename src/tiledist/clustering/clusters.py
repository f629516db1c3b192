"""The cluster parameters, and the sums that a pass returns for them. Neither grows with the row count."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiledist_kernels.algorithms.cmeans_rules import MASS, SCATTER, SUMS
from tiledist_kernels.contract import Rows


@dataclass(frozen=True)
class Clusters:
    """The parameters that determine memberships, in working coordinates."""

    centers: np.ndarray
    m: float = 2.0
    squared_noise_distance: float = math.inf
    """The squared distance of the noise cluster."""
    shape_matrices: np.ndarray | None = None
    """Under Gustafson-Kessel, a triangular W of determinant 1 for each cluster: the distance is |W (x - center)|."""
    typicality_scales: np.ndarray | None = None
    """In a possibilistic fit, the squared distance at which each cluster's typicality is 0.5."""
    medoid_rows: Rows | None = None
    """The medoids. `centers` then has their row indices as its one column, and no distance is squared."""

    def __len__(self) -> int:
        return len(self.centers)

    @property
    def choice_count(self) -> int:
        """The number of clusters, the noise cluster included."""
        return len(self) + (self.squared_noise_distance < math.inf)


@dataclass(frozen=True)
class PassSums:
    """The sums that a rule accumulated over some rows. Sums of disjoint rows can be added."""

    table: np.ndarray
    """The sums of `Backend.run_cmeans_pass`: the two totals, the sum of the row values, then a row for each cluster."""
    moments: np.ndarray | None = None
    """Under Gustafson-Kessel, each cluster's weighted sum of (x - center)(x - center)'."""
    observed_sums: np.ndarray | None = None
    """With missing values, each cluster's weighted sums of the observed values and of their weights, by column."""

    def __add__(self, other: "PassSums") -> "PassSums":
        pairs = zip(self.arrays, other.arrays, strict=True)
        return PassSums(*(own if own is None else own + added for own, added in pairs))  # type: ignore[arg-type]

    @property
    def arrays(self) -> tuple[Any, ...]:
        """The fields, in order."""
        return self.table, self.moments, self.observed_sums

    @property
    def first_total(self) -> float:
        """The rule's first total. For `Rule.UPDATE`, it is the objective."""
        return float(self.table[0, 0])

    @property
    def second_total(self) -> float:
        """The rule's second total. For `Rule.UPDATE`, it is the sum of w u^2."""
        return float(self.table[0, 1])

    @property
    def row_value_sum(self) -> float:
        return float(self.table[1, 0])

    @property
    def masses(self) -> np.ndarray:
        """Each cluster's sum of weights."""
        return self.table[2:, MASS]

    @property
    def mean_squares(self) -> np.ndarray:
        """Each cluster's weighted mean squared distance; 0 if it has no weight."""
        return self.table[2:, SCATTER] / np.where(self.masses > 0, self.masses, 1)

    def compute_means(self, fallback: np.ndarray) -> np.ndarray:
        """Return each cluster's weighted mean row, or its row of `fallback` if it has no weight."""
        sums, masses = self.table[2:, SUMS:], self.masses[:, None]
        if self.observed_sums is not None:
            sums, masses = self.observed_sums[:, 0], self.observed_sums[:, 1]
        return np.divide(sums, masses, out=fallback.copy(), where=masses > 0)
