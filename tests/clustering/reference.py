"""A reference implementation of fuzzy c-means, in NumPy with n x c arrays, and test data."""

import functools
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

IRIS_FILE = Path(__file__).parents[2] / "examples" / "iris.csv"


@functools.cache
def load_iris():
    rows = np.loadtxt(IRIS_FILE, delimiter=",", skiprows=1, usecols=range(4))
    rows.flags.writeable = False
    return rows


def make_blobs(row_count, feature_count, cluster_count, spread=4.0, seed=0):
    """Return rows with unit noise around normally distributed centers, and each row's center index."""
    rng = np.random.default_rng(seed)
    true_labels = np.arange(row_count) % cluster_count
    return (spread * rng.normal(size=(cluster_count, feature_count)))[true_labels] + rng.normal(
        size=(row_count, feature_count)
    ), true_labels


def make_time_courses(rows_per_profile=60, noise=0.1, seed=0):
    """Return noisy copies of three rising and three falling profiles, and each row's profile index."""
    times = np.linspace(0, 1, 12)
    rising = np.array([1 / (1 + np.exp(-12 * (times - onset))) - 0.5 for onset in (0.25, 0.5, 0.75)])
    true_labels = np.arange(6 * rows_per_profile) % 6
    errors = np.random.default_rng(seed).normal(0, noise, (len(true_labels), len(times)))
    return np.vstack([rising, -rising])[true_labels] + errors, true_labels


def make_strings(string_count, cluster_count, length=12, edit_count=2, seed=0):
    """Return random prototypes with up to `edit_count` characters replaced, and each string's prototype index."""
    rng, true_labels = np.random.default_rng(seed), np.arange(string_count) % cluster_count
    characters = rng.integers(97, 123, (cluster_count, length), np.uint32)[true_labels]
    for _ in range(edit_count):
        characters[np.arange(string_count), rng.integers(length, size=string_count)] = rng.integers(
            97, 123, string_count
        )
    return characters.view(f"U{length}")[:, 0].tolist(), true_labels


def remove_values(rows, fraction, seed=0):
    """Return `rows` with about `fraction` of the values replaced by NaN, none of them in the first column."""
    is_missing = np.random.default_rng(seed).random(rows.shape) < fraction
    is_missing[:, 0] = False
    return np.where(is_missing, np.nan, rows)


def compute_squared_distances(rows, centers):
    return cdist(np.asarray(rows, float), np.asarray(centers, float), "sqeuclidean")


def compute_memberships(squared_distances, m, noise=None):
    """Return memberships, with a last column for the noise cluster at the squared distance `noise`."""
    if noise is not None:
        squared_distances = np.column_stack([squared_distances, np.full(len(squared_distances), noise)])
    is_on_center = squared_distances == 0
    powers = np.where(is_on_center, 1, squared_distances).astype(np.longdouble) ** (-1 / (m - 1))
    powers = np.where(is_on_center.any(axis=1, keepdims=True), is_on_center, powers)
    return (powers / powers.sum(axis=1, keepdims=True)).astype(float)


def compute_centers(rows, memberships, m, weights=1.0):
    powers = memberships.T**m * weights
    return powers @ rows / powers.sum(axis=1, keepdims=True)


def compute_objective(squared_distances, m):
    return (compute_memberships(squared_distances, m) ** m * squared_distances).sum()


def compute_validity_indices(rows, centers, m):
    """Return the six validity indices. The silhouette is computed from all pairs of rows."""
    squared_distances, c = compute_squared_distances(rows, centers), len(centers)
    u, labels, pair_distances = (
        compute_memberships(squared_distances, m),
        squared_distances.argmin(axis=1),
        compute_squared_distances(rows, rows),
    )
    is_member = labels[:, None] == np.arange(c)
    with np.errstate(invalid="ignore"):
        mean_squares = pair_distances @ is_member / (is_member.sum(axis=0) - is_member)
    intra_cluster = mean_squares[is_member]
    nearest_cluster = np.nanmin(np.where(is_member, np.inf, mean_squares), axis=1)
    silhouettes = np.nan_to_num((nearest_cluster - intra_cluster) / np.maximum(intra_cluster, nearest_cluster))
    membership_margins = np.diff(np.sort(u)[:, -2:]).ravel()
    coefficient, objective_value = (u**2).sum() / len(rows), compute_objective(squared_distances, m)
    return {
        "partition_coefficient": coefficient,
        "modified_partition_coefficient": (c * coefficient - 1) / (c - 1),
        "partition_entropy": -(u * np.log(np.where(u > 0, u, 1))).sum() / len(rows),
        "xie_beni": objective_value
        / len(rows)
        / compute_squared_distances(centers, centers)[np.triu_indices(c, 1)].min(),
        "fukuyama_sugeno": objective_value
        - (u**m * compute_squared_distances(centers.mean(axis=0)[None], centers)).sum(),
        "fuzzy_silhouette": (membership_margins * silhouettes).sum() / membership_margins.sum(),
    }
