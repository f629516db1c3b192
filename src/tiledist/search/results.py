"""The result types of searches."""

from typing import Any, NamedTuple, Self

import numpy as np

from tiledist_kernels.pickling import STATE_VERSION, use_public_path, validate_state_version

from ..sources.tensors import to_host_array


def _take_ids(name: str, ids: Any, indices: np.ndarray, row_count: int) -> Any:
    """Return the ids at `indices`, by position and in their own type."""
    import pandas as pd

    if ids is None:
        return indices
    if len(ids) != row_count:
        raise ValueError(f"{name} must have {row_count} elements, one for each row, not {len(ids)}")
    ids = ids.to_pandas() if hasattr(ids, "to_pandas") else to_host_array(ids)
    return pd.Series(ids).array.take(indices)


class _NeighborGraph:
    """The conversions that both result types have."""

    shape: tuple[int, int]
    """The numbers of queries and of rows that were searched."""
    _is_self = False

    def _list_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the offsets, indices and distances of the neighbors, without padding, on the host."""
        raise NotImplementedError

    def _get_shape(self, offsets: np.ndarray, indices: np.ndarray) -> tuple[int, int]:
        """Return `shape` or, for a result that was constructed without it, the smallest one that holds its indices."""
        return getattr(self, "shape", None) or (len(offsets) - 1, int(indices.max(initial=-1)) + 1)

    def __getstate__(self) -> dict[str, Any]:
        # The fields are pickled as the constructor's arguments.
        return {"version": STATE_VERSION, "shape": getattr(self, "shape", None), "is_self": self._is_self}

    def __setstate__(self, state: dict[str, Any]) -> None:
        validate_state_version(f"tiledist.{type(self).__name__}", state)
        self._is_self = state.get("is_self", False)
        if state.get("shape") is not None:
            self.shape = state["shape"]

    def _replace(self, **fields: Any) -> Self:
        result = super()._replace(**fields)  # type: ignore[misc]
        if hasattr(self, "shape"):
            result.shape = (len(result[0]) - hasattr(result, "offsets"), self.shape[1])
            result._is_self = self._is_self and result.shape == self.shape
        return result

    def to_sparse(self, symmetric: bool = False) -> Any:
        """Return the distances as a SciPy `csr_array` on the host. A distance of 0 is stored explicitly.

        Parameters
        ----------
        symmetric : bool
            For a search of X in itself, store (j, i) wherever (i, j) is stored. If the two differ, both get the
            smaller distance. Each row is then in index order, instead of nearest first.

        Examples
        --------
        >>> import tiledist as td
        >>> td.radius([[0], [0], [5]], r=1).to_sparse().nnz
        2
        >>> td.knn([[0], [1], [5]], k=1).to_sparse(symmetric=True).toarray()
        array([[0., 1., 0.],
               [1., 0., 4.],
               [0., 4., 0.]])
        """
        from scipy.sparse import csr_array

        offsets, indices, distances = self._list_entries()
        query_count, row_count = shape = self._get_shape(offsets, indices)
        # The arrays are copied because SciPy may sort a row's indices in place. It does not support float16.
        distances = distances.astype("f4" if distances.dtype == "f2" else distances.dtype)
        if not symmetric:
            return csr_array((distances, indices.copy(), offsets.copy()), shape=shape)
        if query_count != row_count:
            raise ValueError(f"symmetric=True needs a search of X in itself, but this result has shape {shape}")
        # SciPy's `maximum` and `+` would drop the stored zeros.
        queries = np.arange(query_count).repeat(np.diff(offsets))
        positions = np.concatenate([queries * row_count + indices, indices * row_count + queries])
        positions = positions[order := np.argsort(positions)]
        starts = np.flatnonzero(np.diff(positions, prepend=-1))
        distances = np.minimum.reduceat(np.tile(distances, 2)[order], starts)
        queries, indices = np.divmod(positions[starts], max(row_count, 1))
        return csr_array((distances, indices, queries.searchsorted(np.arange(query_count + 1))), shape=shape)

    def to_pandas(self, ids: Any = None, query_ids: Any = None) -> Any:
        """Return a data frame with a row for each neighbor: `query`, `neighbor`, `rank` (from 1) and `distance`.

        Parameters
        ----------
        ids, query_ids : array-like, optional
            The ids of the rows of X and of the queries, by position, in place of their indices. In a search without
            queries, `ids` serves for both.

        Examples
        --------
        >>> import tiledist as td
        >>> td.radius([[0], [1], [5]], r=1).to_pandas(ids=["a", "b", "c"])
          query neighbor  rank  distance
        0     a        b     1       1.0
        1     b        a     1       1.0
        """
        import pandas as pd

        offsets, indices, distances = self._list_entries()
        queries = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
        row_count = self._get_shape(offsets, indices)[1]
        if ids is not None and not hasattr(self, "shape"):
            row_count = max(row_count, len(ids))
        neighbors = _take_ids("ids", ids, indices, row_count)
        query_ids = ids if query_ids is None and self._is_self else query_ids
        return pd.DataFrame(
            {
                "query": _take_ids("query_ids", query_ids, queries, len(offsets) - 1),
                "neighbor": neighbors,
                "rank": np.arange(1, len(queries) + 1) - offsets[queries],
                "distance": distances,
            }
        )


class _NeighborFields(NamedTuple):
    distances: Any
    indices: Any


@use_public_path
class Neighbors(_NeighborGraph, _NeighborFields):
    """Each query's k nearest rows, nearest first, with ties in index order. Padding is NaN and -1.

    `shape` is (number of queries, number of rows searched).
    """

    @classmethod
    def from_arrays(cls, distances: Any, indices: Any, shape: tuple[int, int], *, is_self: bool = False) -> Self:
        """Return the result of a search of this `shape`."""
        result = cls(distances, indices)
        result.shape, result._is_self = shape, is_self
        return result

    def _list_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        distances, indices = map(to_host_array, self)
        if hasattr(indices, "dask"):
            from dask.base import compute

            distances, indices = compute(distances, indices)
        is_filled = indices >= 0
        return np.append(0, is_filled.sum(axis=1).cumsum()), indices[is_filled], distances[is_filled]


class _RadiusFields(NamedTuple):
    offsets: Any
    indices: Any
    distances: Any


@use_public_path
class RadiusNeighbors(_NeighborGraph, _RadiusFields):
    """The neighbors of query i are `indices[offsets[i]:offsets[i + 1]]`, nearest first, with ties in index order.

    `shape` is (number of queries, number of rows searched).
    """

    @classmethod
    def from_arrays(cls, offsets: Any, indices: Any, distances: Any, row_count: int, *, is_self: bool = False) -> Self:
        """Return the result of a search among `row_count` rows."""
        result = cls(offsets, indices, distances)
        result.shape, result._is_self = (len(offsets) - 1, row_count), is_self
        return result

    def _list_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return to_host_array(self.offsets), to_host_array(self.indices), to_host_array(self.distances)
