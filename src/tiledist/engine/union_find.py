"""Union-find on the host: each row's parent is itself, or a lower row of its component."""

import numpy as np

from tiledist_kernels.contract import Array


def find_roots(parents: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the lowest row of each one's component, and make it that row's parent."""
    while ((grandparents := parents[parents[rows]]) != parents[rows]).any():
        parents[rows] = grandparents
    return grandparents


def merge_components(parents: np.ndarray, rows: np.ndarray, others: np.ndarray) -> None:
    """Merge the components of each pair.

    >>> parents = np.arange(5)
    >>> merge_components(parents, np.array([4, 3]), np.array([3, 1]))
    >>> flatten_parents(parents)
    array([0, 1, 2, 1, 1])
    """
    while len(rows):
        # Both sides at once: a chain of new links then halves at each step.
        rows, others = find_roots(parents, np.stack([rows, others]))
        is_separate = rows != others
        rows, others = np.maximum(rows, others)[is_separate], np.minimum(rows, others)[is_separate]
        np.minimum.at(parents, rows, others)


def flatten_parents(parents: Array) -> Array:
    """Return the lowest row of every row's component. `parents` may be an array of any back end."""
    while ((grandparents := parents[parents]) != parents).any():
        parents = grandparents
    return parents
