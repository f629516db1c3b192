"""Possibilistic-fuzzy c-means (Pal, Pal, Keller and Bezdek), with a = b = K = 1 and a typicality exponent of 2."""

from typing import Any

import numpy as np

from tiledist_kernels.algorithms.cmeans_rules import MASS, SCATTER, SUMS
from tiledist_kernels.contract import Array

from ..clusters import PassSums


def estimate_scales(sums: PassSums) -> np.ndarray:
    """Return the distance term at which each cluster's typicality is 0.5, from the `sums` of a fuzzy fit."""
    return np.maximum(sums.mean_squares, np.finfo(np.float64).tiny)


def compute_typicalities(distances: Array, scales: Array) -> Array:
    """Return the typicalities for `distances` of shape (clusters, rows), in float64."""
    return scales[:, None] / (scales[:, None] + distances)


def add_typicality_sums(
    table: Array, distances: Array, scales: Array, row_weights: Array, rows: Array, xp: Any
) -> Array:
    """Add the typicalities' terms to the `table` of an update pass, and return their weights w t^2.

    `rows` is None if the sums of rows are not needed.
    """
    typicalities = compute_typicalities(distances, scales)
    weighted = typicalities * row_weights
    # At the optimal t, the terms t^2 D + scale (1 - t)^2 of the objective add up to t D.
    table[0, 0] += (weighted * distances).sum()
    weighted *= typicalities
    table[2:, MASS] += weighted.sum(axis=1)
    table[2:, SCATTER] += xp.einsum("ik,ik->i", weighted, distances)
    if rows is not None:
        table[2:, SUMS:] += weighted @ rows
    return weighted
