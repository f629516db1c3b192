"""Greedy k-means++ on a sample, which is extended with the distant rows that sampling missed."""

import math
import threading
from collections.abc import Callable

import numpy as np

from tiledist_kernels.contract import Array, PackedBlock, Rule

from ..runtime.options import Options
from .clusters import Clusters
from .data_summary import DataSummary, take_host_rows
from .passes import PassRunner, RowWeights
from .space import Space
from .variants import missing_values

_BASE_SAMPLE_ROWS = 4096
_ROWS_PER_CLUSTER = 25
_MAX_SAMPLE_ELEMENTS = 1 << 20


def choose_sample_size(cluster_count: int, feature_count: int) -> int:
    """Return the number of rows to sample for seeding and for trial values of m."""
    return max(min(_BASE_SAMPLE_ROWS, _MAX_SAMPLE_ELEMENTS // feature_count), _ROWS_PER_CLUSTER * cluster_count)


def choose_seed_indices(
    compute_distances: Callable[[np.ndarray], np.ndarray],
    weights: np.ndarray,
    count: int,
    noise: float,
    seed: np.random.SeedSequence,
    fixed_distances: np.ndarray | None = None,
) -> tuple[list[int], np.ndarray]:
    """Return up to `count` points by greedy k-means++, and each point's distance to the nearest center.

    `compute_distances(indices)` has shape (indices, points), and `fixed_distances` are to the nearest center that
    exists already. Distances are clamped to `noise`, or else outliers would be the likeliest seeds.
    """
    seed_indices: list[int] = []
    min_distances, random = np.full(len(weights), noise), np.random.default_rng(seed)
    sampling_weights = weights
    if fixed_distances is not None:
        min_distances = np.minimum(min_distances, fixed_distances)
        sampling_weights = min_distances * weights
    trial_count = 2 + int(math.log(count)) + 4 * (noise < np.inf)
    while len(seed_indices) < count and (cumulative_weights := np.cumsum(sampling_weights))[-1] > 0:
        candidates = np.searchsorted(cumulative_weights, (1 - random.random(trial_count)) * cumulative_weights[-1])
        if seed_indices:  # Sampling often misses the last of many clusters; the farthest point is in one.
            candidates = np.append(candidates, np.argmax(min_distances))
        trial_distances = np.minimum(compute_distances(candidates), min_distances)
        potentials = np.einsum("ck,k->c", trial_distances, weights)
        # The tolerance keeps rounding error from breaking a tie.
        best_trial = int(np.argmax(potentials <= potentials.min() * (1 + 1e-9)))
        seed_indices.append(candidates[best_trial])
        min_distances = trial_distances[best_trial]
        sampling_weights = min_distances * weights
    return seed_indices, min_distances


class WeightedSample:
    """Distinct rows in working coordinates, with weights that sum to the weight of all rows.

    Equal rows are merged and the rest are sorted, so that the seeds depend neither on the row order nor on whether a
    weight is given as repeated rows.
    """

    def __init__(
        self,
        pass_runner: PassRunner,
        summary: DataSummary,
        sampled_indices: np.ndarray,
        cluster_count: int,
        options: Options,
        extra_indices: Array = (),
    ) -> None:
        backend, space = pass_runner.backend, pass_runner.space
        self.has_all_rows = len(sampled_indices) == summary.usable_count
        self.sampled_indices = sampled_indices
        self.extra_indices = np.asarray(extra_indices, np.int64)
        self._constructor_arguments = pass_runner, summary, sampled_indices, cluster_count, options
        row_indices = np.concatenate([sampled_indices, self.extra_indices])
        row_weights = np.ones(len(row_indices))
        if pass_runner.weights.values is not None:
            row_weights = pass_runner.weights.values[row_indices].astype(np.float64) * pass_runner.weights.scale
        weights = row_weights.copy()
        if not self.has_all_rows:
            weights[: len(sampled_indices)] *= (
                max(summary.total_weight - row_weights[len(sampled_indices) :].sum(), 0)
                / row_weights[: len(sampled_indices)].sum()
            )
        points = np.empty((len(row_indices), pass_runner.rows.shape[1]), pass_runner.work_dtype)
        for row_start in range(0, len(row_indices), pass_runner.block_size):
            block = slice(row_start, row_start + pass_runner.block_size)
            points[block] = space.transform_host_rows(
                take_host_rows(pass_runner.rows, row_indices[block], backend), backend
            )
        if space.allows_missing:
            missing_values.impute_from_neighbors(points)
        self.points, inverse = _find_unique_rows(points)
        self.point_weights = np.bincount(inverse, weights)
        self.unexpanded_weights = np.bincount(inverse, row_weights)
        """The weights of the sampled rows themselves, before they are scaled up to represent all rows."""
        self.max_row_weights = np.zeros(len(self.points))
        """For each point, the largest weight of the rows that were merged into it."""
        np.maximum.at(self.max_row_weights, inverse, row_weights)
        identity_space = Space("euclidean", np.zeros(points.shape[1]), space.measured_count)
        self.pass_runner = PassRunner(
            backend,
            identity_space,
            pass_runner.work_dtype,
            self.points,
            RowWeights(self.point_weights),
            cluster_count,
            options,
        )

    def with_extra_rows(self, extra_indices: np.ndarray) -> "WeightedSample":
        """Return this sample plus the rows `extra_indices`, whose weights are not scaled up."""
        return WeightedSample(*self._constructor_arguments, np.union1d(self.extra_indices, extra_indices))

    def compute_distances(self, centers: np.ndarray) -> np.ndarray:
        """Return squared distances of shape (centers, points)."""
        return self.pass_runner.compute_cluster_values(Rule.DISTANCES, Clusters(centers))

    def compute_min_distances(self, centers: np.ndarray) -> np.ndarray:
        """Return each point's squared distance to the nearest center."""
        return np.hstack(
            [
                distances.min(axis=0)
                for _, distances in self.pass_runner.iter_cluster_values(Rule.DISTANCES, Clusters(centers))
            ]
        )

    def choose_seeds(
        self,
        cluster_count: int,
        squared_noise_distance: float,
        seed: np.random.SeedSequence,
        fixed_centers: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return up to `cluster_count` centers, `fixed_centers` first, and the squared distances to the nearest."""
        centers = np.empty((0, self.points.shape[1])) if fixed_centers is None else fixed_centers
        indices, min_distances = choose_seed_indices(
            lambda candidates: self.compute_distances(self.points[candidates]),
            self.point_weights,
            cluster_count - len(centers),
            squared_noise_distance,
            seed,
            self.compute_min_distances(centers) if len(centers) else None,
        )
        return np.vstack([centers, self.points[indices]]), min_distances


def _find_unique_rows(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique rows and the inverse indices, several times faster than `numpy.unique(axis=0)`.

    The sort key is the first column if it has no ties, and otherwise the row's bytes.
    """
    _, first_indices, inverse = np.unique(points[:, 0], return_index=True, return_inverse=True)
    if len(first_indices) < len(points):
        bits = (points + 0.0).view(f"i{points.itemsize}")
        bits ^= bits >> (8 * points.itemsize - 1) | np.iinfo(bits.dtype).min  # The unsigned order is the float order.
        keys = bits.astype(bits.dtype.newbyteorder(">")).view(f"V{points[0].nbytes}")[:, 0]
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return points[first_indices], inverse


def find_farthest_rows(
    pass_runner: PassRunner, seeds: Clusters, threshold: float, max_count: int
) -> tuple[np.ndarray, float]:
    """Return the indices of the `max_count` rows of largest potential above `threshold`, and their total potential.

    A row's potential is its weight times its squared distance to the nearest seed.
    """
    backend, lock = pass_runner.backend, threading.Lock()
    row_indices, potentials = np.empty(0, np.int64), np.empty(0)

    def merge_block(block: PackedBlock, row_values: Array) -> None:
        nonlocal row_indices, potentials
        far_indices = backend.xp.flatnonzero(row_values > threshold)
        with lock:
            row_indices = np.append(row_indices, block.row_start + backend.to_host(far_indices))
            potentials = np.append(potentials, backend.to_host(row_values[far_indices]))
            top_indices = np.lexsort((row_indices, -potentials))[:max_count]
            row_indices, potentials = row_indices[top_indices], potentials[top_indices]

    pass_runner.run_pass(Rule.DISTANCES, seeds, on_row_values=merge_block)
    return row_indices, float(potentials.sum())


def build_distinct_rows_error(cluster_count: int, distinct_count: int, noun: str) -> ValueError:
    """Return the error for an input that has fewer distinct rows than clusters."""
    return ValueError(
        f"n_clusters={cluster_count}, but X has only {distinct_count} distinct {noun}{'s' * (distinct_count != 1)} "
        "to use as centers; ask for fewer clusters"
    )


def extend_sample(
    pass_runner: PassRunner,
    sample: WeightedSample,
    cluster_count: int,
    squared_noise_distance: float,
    seed: np.random.SeedSequence,
) -> tuple[WeightedSample, np.ndarray]:
    """Extend `sample` until it yields `cluster_count` seeds and misses no small, distant cluster. Return both."""
    is_searched = sample.has_all_rows
    while True:
        seeds, min_distances = sample.choose_seeds(cluster_count, squared_noise_distance, seed)
        lacks_seeds = len(seeds) < cluster_count
        if is_searched and not lacks_seeds:
            return sample, seeds
        threshold = float((min_distances * sample.max_row_weights).max()) * (1 + 1e-5)
        extra_indices, potential = (
            ((), 0.0)
            if sample.has_all_rows
            else find_farthest_rows(
                pass_runner,
                Clusters(seeds, squared_noise_distance=squared_noise_distance),
                threshold,
                len(sample.sampled_indices),
            )
        )
        if lacks_seeds and not len(np.setdiff1d(extra_indices, sample.extra_indices)):
            noun = "direction" if pass_runner.space.normalizes_rows else "row"
            raise build_distinct_rows_error(cluster_count, len(seeds), noun)
        if not lacks_seeds and potential < 0.2 * (min_distances * sample.point_weights).sum() / cluster_count:
            return sample, seeds
        sample, is_searched = sample.with_extra_rows(np.asarray(extra_indices)), not lacks_seeds
