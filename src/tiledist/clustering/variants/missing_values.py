"""Partial distances: a row with missing values is measured on the others, as `nan_euclidean` does."""

from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Backend, Pairs

from ...catalog import find_measure
from ...engine.fitting import FittedMeasure
from ...inputs.types import dense
from ...runtime.devices import choose_backend

_FLOAT64 = np.dtype(np.float64)
_MAX_DONORS = 512
_DONOR_ROUNDS = 2
_RECIPIENT_BATCH = 256
_MAX_DISTANCE = 1e308
"""That of rows with no common column. Infinity marks a donor that has been used."""


def compute_squared_distances(rows: Array, centers: Array, backend: Backend) -> Array:
    """Return squared partial distances of shape (centers, rows). Columns that `centers` lacks count as equal."""
    xp, feature_count, measured_count = backend.xp, rows.shape[1], centers.shape[1]
    if measured_count < feature_count:
        rows = xp.concatenate([rows[:, :measured_count], rows[:, measured_count:] * 0], axis=1)
        centers = xp.concatenate([centers, xp.zeros((len(centers), feature_count - measured_count))], axis=1)
    spec, _ = FittedMeasure(find_measure("nan_euclidean"), {}, feature_count).get_kernel_spec(_FLOAT64, _FLOAT64, None)
    x, y = (backend.pack(spec, dense.convert_block(backend, spec, "X", side, 0), 0) for side in (centers, rows))
    backend.compute_matrix(x, y, Pairs.ALL, distances := xp.empty((len(centers), len(rows))))
    distances *= distances
    return distances


def compute_observed_sums(rows: Array, weights: Array, xp: Any) -> Array:
    """Return each cluster's weighted sums of the observed values and of their weights, of shape (clusters, 2, d).

    A row's weight is scaled up as its distance is, so that the ratio of the two sums minimizes the objective.
    """
    is_observed = ~xp.isnan(rows)
    weights = weights * (rows.shape[1] / is_observed.sum(axis=1))
    return xp.stack([weights @ xp.where(is_observed, rows, 0), weights @ is_observed.astype(np.float64)], axis=1)


def _fill_from_donors(points: np.ndarray, donors: np.ndarray, donor_positions: np.ndarray) -> None:
    """Fill each NaN of `points` from the donor that has that column and whose row of `donor_positions` is nearest."""
    is_unobserved = np.isnan(donors).all(axis=0)
    points[:, is_unobserved] = np.nan_to_num(points[:, is_unobserved])
    recipients = np.flatnonzero(np.isnan(points).any(axis=1))
    for start in range(0, len(recipients), _RECIPIENT_BATCH):
        indices = recipients[start : start + _RECIPIENT_BATCH]
        distances = compute_squared_distances(donor_positions, points[indices], choose_backend("cpu"))
        np.fmin(distances, _MAX_DISTANCE, out=distances)
        while len(indices):  # Each round takes the values of the nearest donor that has not been used.
            batch, nearest = points[indices], distances.argmin(axis=1)
            points[indices] = batch = np.where(np.isnan(batch), donors[nearest], batch)
            distances[np.arange(len(indices)), nearest] = np.inf
            is_incomplete = np.isnan(batch).any(axis=1)
            indices, distances = indices[is_incomplete], distances[is_incomplete]


def impute_from_neighbors(points: np.ndarray) -> None:
    """Replace each NaN of `points` by the value of a near point, or 0 if none has that column.

    Unlike a mean, this neither creates clusters in a sample nor hides them.
    """
    donors = positions = points[:: -(-len(points) // _MAX_DONORS)].copy()
    # Two rows that share few columns can be near by chance, so the donors are completed before they are compared.
    for _ in range(_DONOR_ROUNDS):
        _fill_from_donors(completed := donors.copy(), donors, positions)
        positions = completed
    _fill_from_donors(points, donors, positions)
