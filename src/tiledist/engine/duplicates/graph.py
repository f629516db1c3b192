"""A neighbor graph whose size is linear in the row count, however many pairs are within the radius."""

from collections.abc import Mapping

import numpy as np

from ..union_find import merge_components

MAX_DEGREE = 32
"""The graph of a whole input stores at most this many edges per row."""


class NeighborGraph:
    """What is known of the pairs within the radius, independent of the order in which rows are visited.

    Every such pair is represented, up to exact copies of its rows: by a stored edge, or by two deferred rows. The pairs
    of deferred rows are searched later, and then only from the rows that are kept.
    """

    def __init__(self, row_count: int, max_degree: int = MAX_DEGREE) -> None:
        self.originals = np.arange(row_count)
        """A union-find forest of the rows that are exact copies, and within the radius, of each other."""
        self.is_deferred = np.zeros(row_count, bool)
        self.neighbor_counts = np.zeros(row_count, np.int64)
        """Exact, including the pairs that are not stored. Only method="butina" fills it."""
        self.max_degree = max_degree
        self._degrees = np.zeros(row_count, np.int64)
        self._edges = [np.empty((2, 0), np.int32 if row_count < 1 << 31 else np.int64)]

    def add_edges(self, rows: np.ndarray, neighbors: np.ndarray) -> None:
        """Store pairs. Where both rows of a pair have more than `max_degree` edges, defer the rows instead."""
        edges = np.array([rows, neighbors])
        np.add.at(self._degrees, edges.ravel(), 1)
        is_omitted = (self._degrees[edges] > self.max_degree).all(axis=0)
        if is_omitted.any():
            self.is_deferred[edges[:, is_omitted]] = True
            edges = edges[:, ~is_omitted]
        self._edges.append(edges.astype(self._edges[0].dtype))

    def get_edges(self) -> np.ndarray:
        """Return the stored pairs, with shape (2, edges)."""
        self._edges = [np.concatenate(self._edges, axis=1)]
        return self._edges[0]

    def export_arrays(self, row_indices: np.ndarray) -> dict[str, np.ndarray]:
        """Return the graph as a checkpoint stores it. `row_indices` are those of its rows in the whole input."""
        row_indices = row_indices.astype(np.min_scalar_type(row_indices.max(initial=0)))
        copies = np.flatnonzero(self.originals != np.arange(len(row_indices)))
        counted = np.flatnonzero(self.neighbor_counts)
        return {
            "edges": row_indices[self.get_edges()],
            "copies": row_indices[np.array([copies, self.originals[copies]])],
            "deferred": row_indices[self.is_deferred],
            "counted": row_indices[counted],
            "neighbor_counts": self.neighbor_counts[counted],
        }

    def merge_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Add the exported graph of some pairs that no earlier one has covered."""
        self.add_edges(*arrays["edges"])
        merge_components(self.originals, *arrays["copies"].astype(np.int64))
        self.is_deferred[arrays["deferred"]] = True
        self.neighbor_counts[arrays["counted"]] += arrays["neighbor_counts"]
