"""A search for the best local minimum on a sample: independent restarts, and swaps of one center of the best fit."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

_MAX_TRIAL_COUNT = 24
_MIN_TRIAL_COUNT = 2
_MAX_TERMS = 1 << 26
"""The budget for one pass of all trials together, in rows times clusters times columns."""
_RESTART_PERIOD = 3
"""Every third trial is a restart. Swaps repair most local minima sooner, especially with many clusters."""
_MIN_IMPROVEMENT = 1e-4
_SAME_MINIMUM = 1e-3
_MAX_UNCHALLENGED_TRIALS = 6
"""The search ends after this many successive trials that find the best minimum again, or a much higher one."""
_CENTER_BATCH = 16


class Seeder(Protocol):
    """Weighted points from which centers are drawn. A set of centers is an array with an entry for each."""

    point_weights: np.ndarray

    def compute_distances(self, centers: np.ndarray) -> np.ndarray:
        """Return the terms of the objective, of shape (centers, points)."""

    def choose_seeds(
        self, cluster_count: int, noise: float, seed: np.random.SeedSequence, fixed: np.ndarray | None = None, /
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return up to `cluster_count` centers that start with `fixed`, and each point's distance to the nearest."""


def choose_trial_count(point_count: int, cluster_count: int, feature_count: int) -> int:
    """Return the number of trials that follow the first run."""
    return int(
        np.clip(_MAX_TERMS // (point_count * cluster_count * (feature_count + 16)), _MIN_TRIAL_COUNT, _MAX_TRIAL_COUNT)
    )


def _swap_center(seeder: Seeder, centers: np.ndarray, noise: float, seed: np.random.SeedSequence) -> np.ndarray:
    """Return `centers` with a new seed in place of a center whose removal adds little to the objective."""
    extended = seeder.choose_seeds(len(centers) + 1, noise, seed, centers)[0]
    if len(extended) == len(centers):
        return centers
    min_distances = second_distances = np.full(len(seeder.point_weights), noise)
    labels = np.zeros(len(seeder.point_weights), np.int64)
    for start in range(0, len(extended), _CENTER_BATCH):
        for i, distances in enumerate(seeder.compute_distances(extended[start : start + _CENTER_BATCH]), start):
            labels[distances < min_distances] = i
            second_distances = np.minimum(second_distances, np.maximum(distances, min_distances))
            min_distances = np.minimum(distances, min_distances)
    removal_costs = np.bincount(labels, (second_distances - min_distances) * seeder.point_weights, len(extended))
    # The random factors keep successive trials from removing the same center.
    factors = np.random.default_rng(seed).lognormal(0, 0.7, len(centers))
    return np.delete(extended, np.argmin(removal_costs[:-1] * factors), axis=0)


def search_local_minima[Run](
    seeder: Seeder,
    run_trial: Callable[[np.ndarray], Run],
    get_result: Callable[[Run], tuple[float, np.ndarray]],
    first: tuple[np.ndarray, Run],
    trial_count: int,
    noise: float,
    seed: np.random.SeedSequence,
) -> tuple[np.ndarray, Run]:
    """Return the initial centers and the run of the lowest objective, among `first` and `trial_count` further trials.

    `get_result` returns a run's objective and centers. `noise` is the noise cluster's term, or infinity.
    """
    best, unchallenged_count = first, 0
    for trial_index in range(1, trial_count + 1):
        objective, centers = get_result(best[1])
        trial_seed = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, len(centers), trial_index))
        if trial_index % _RESTART_PERIOD:
            start = _swap_center(seeder, centers, noise, trial_seed)
        else:
            start = seeder.choose_seeds(len(centers), noise, trial_seed)[0]
        excess = get_result(run := run_trial(start))[0] - objective
        if excess < -_MIN_IMPROVEMENT * objective:  # Rounding error must not choose between runs to the same minimum.
            best = start, run
        # A distinct minimum that is nearly as low suggests more of them. The scale is one cluster's share.
        is_rival = _SAME_MINIMUM * objective < abs(excess) and excess < objective / len(centers)
        unchallenged_count = 0 if is_rival else unchallenged_count + 1
        if unchallenged_count == _MAX_UNCHALLENGED_TRIALS:
            break
    return best
