"""A sample with its distance matrix, on which medoids are seeded and fitted."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from tiledist_kernels.contract import Array, PackedBlock, Rule

from ...runtime.devices import choose_backend
from ...runtime.options import Options
from ..clusters import Clusters
from ..iteration import RunState
from ..passes import RowWeights
from ..seeding import choose_seed_indices
from .passes import SuppliedDistanceRunner, make_placeholder_space

_MIN_IMPROVEMENT = 1e-12
_SUBSPACE_ITERATIONS = 2
_EXTRA_COMPONENTS = 6


def get_medoid_indices(clusters: Clusters) -> np.ndarray:
    """Return the row index of each medoid."""
    return clusters.centers[:, 0].astype(np.int64)


def replace_medoids(clusters: Clusters, indices: np.ndarray, medoid_rows: object = None) -> Clusters:
    """Return `clusters` with the medoids at the row `indices`."""
    return replace(clusters, centers=indices[:, None].astype(np.float64), medoid_rows=medoid_rows)


def choose_distinct_medoids(costs: np.ndarray, candidates: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Return each cluster's candidate of least cost that no other cluster has. Both arrays have a row for each."""
    chosen = current.copy()
    for i, best in enumerate(costs.argmin(axis=1)):
        if candidates[i, best] != chosen[i]:
            is_taken = np.isin(candidates[i], np.delete(chosen, i))
            chosen[i] = candidates[i, np.where(is_taken, np.inf, costs[i]).argmin()]
    return chosen


class MedoidSample(SuppliedDistanceRunner):
    """Distinct sampled rows. In its clusters, a medoid is an index into them.

    `matrix[i, j]` is the distance from row j to row i, and `point_indices` maps the given rows to the distinct ones.
    """

    _medoid_distances: np.ndarray | None = None

    def __init__(self, matrix: np.ndarray, weights: np.ndarray, cluster_count: int, options: Options) -> None:
        first_copies, indices = (matrix == 0).argmax(axis=0), np.arange(len(matrix))
        for i in np.flatnonzero(first_copies != indices):  # A distance of 0 need not mean that two rows are equal.
            first_copies[i] = first_copies[i] if np.array_equal(matrix[i], matrix[first_copies[i]]) else i
        self.distinct_indices, self.point_indices = np.unique(first_copies, return_inverse=True)
        self.matrix = (
            matrix
            if len(self.distinct_indices) == len(matrix)
            else matrix[self.distinct_indices][:, self.distinct_indices]
        )
        self.point_weights = np.bincount(self.point_indices, weights)
        space, row_weights = make_placeholder_space(), RowWeights(self.point_weights)
        super().__init__(
            choose_backend("cpu"), space, len(self.matrix), row_weights, cluster_count, options._replace(threads=1)
        )

    def with_distances(self, distances: np.ndarray) -> Self:
        """Return this sample as a pass runner for any medoids, which have `distances` of shape (medoids, points)."""
        view = copy.copy(self)
        view._medoid_distances = distances
        return view

    def measure_medoids(self, block: PackedBlock, clusters: Clusters) -> Array:
        columns = slice(block.row_start, block.row_start + block.size)
        if self._medoid_distances is not None:
            return self._medoid_distances[:, columns].copy()
        return self.matrix[get_medoid_indices(clusters), columns]

    def compute_distances(self, centers: np.ndarray) -> np.ndarray:
        """Return the distances to the medoids `centers`, of shape (medoids, points)."""
        return self.matrix[centers]

    def choose_seeds(
        self, cluster_count: int, noise: float, seed: np.random.SeedSequence, fixed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return up to `cluster_count` distinct medoids, `fixed` first, and the distances to the nearest."""
        fixed = np.empty(0, np.int64) if fixed is None else fixed
        fixed_distances = self.matrix[fixed].min(axis=0) if len(fixed) else None
        indices, min_distances = choose_seed_indices(
            self.compute_distances, self.point_weights, cluster_count - len(fixed), noise, seed, fixed_distances
        )
        return np.array(list(dict.fromkeys([*fixed, *indices])), np.int64), min_distances

    def compute_costs(self, weights: np.ndarray) -> np.ndarray:
        """Return each cluster's share of the objective with each point as its medoid, under the cluster `weights`."""
        return weights @ self.matrix.T

    def fit_medoids(self, clusters: Clusters, max_iter: int) -> RunState:
        """Alternate memberships and medoids from `clusters`, until no medoid changes."""
        weights, history = np.empty((len(clusters), len(self.matrix))), []
        candidates = np.broadcast_to(np.arange(len(self.matrix)), weights.shape)

        def store_weights(block: PackedBlock, values: np.ndarray) -> None:
            weights[:, block.row_start : block.row_start + block.size] = values

        while True:
            sums, current = (
                self.run_pass(Rule.UPDATE, clusters, on_cluster_values=store_weights),
                get_medoid_indices(clusters),
            )
            history.append(sums.first_total)
            costs = self.compute_costs(weights)
            is_current = candidates == current[:, None]
            costs[is_current] = np.nextafter(costs[is_current] * (1 - _MIN_IMPROVEMENT), -1)  # A tie keeps the medoid.
            chosen = choose_distinct_medoids(costs, candidates, current)
            if (is_converged := np.array_equal(chosen, current)) or len(history) >= max_iter:
                return RunState(clusters, sums, history[:max_iter], 0.0 if is_converged else np.inf)
            clusters = replace_medoids(clusters, chosen)

    def embed_points(self, component_count: int, *, is_metric: bool) -> np.ndarray:
        """Return coordinates whose distances approximate the matrix, by classical scaling.

        Unless `is_metric`, the distances are taken as squared already. A subspace iteration finds the components.
        """
        scale = self.matrix.max() or 1
        squares = (self.matrix / scale) ** 2 if is_metric else self.matrix / scale

        def multiply(vectors: np.ndarray) -> np.ndarray:
            product = squares @ (vectors - vectors.mean(axis=0))
            return (product.mean(axis=0) - product) / 2

        basis = np.random.default_rng(0).standard_normal((len(squares), component_count + _EXTRA_COMPONENTS))
        for _ in range(_SUBSPACE_ITERATIONS):
            basis = np.linalg.qr(multiply(basis))[0]
        projected = basis.T @ (images := multiply(basis))
        eigenvalues, vectors = np.linalg.eigh((projected + projected.T) / 2)
        # Components that are not well above the negative ones only bend the space to fit a non-Euclidean measure.
        kept = np.flatnonzero(eigenvalues > max(-2 * eigenvalues[0], 1e-9 * eigenvalues[-1], 0))[-component_count:]
        return images @ vectors[:, kept] / np.sqrt(eigenvalues[kept])
