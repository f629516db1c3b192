"""Results in the forms that formats store: one array, named arrays, or a table that is generated in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tiledist.sources.temporary_files import iter_releasing_pages

if TYPE_CHECKING:
    import pyarrow as pa

    from tiledist.formats.rows import FileRows
    from tiledist.tables.source_table import TextDialect

_BUDGET_BYTES_PER_ELEMENT = 128
_MIN_BATCH_ELEMENTS = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The data that a writer stores.

    Attributes
    ----------
    iter_batches : callable
        Takes an element count, and yields the table in record batches of about that size, and at least one.
    arrays : mapping
        What a .npz file holds: NumPy arrays, and Arrow arrays of ids.
    array : ndarray or None
        What a .npy file holds.
    search_inputs : tuple or None
        The rows, the queries and the metric name, which a benchmark's HDF5 file also stores.
    dialect : TextDialect or None
        The syntax of the table, if it is a copy of rows of a text file. All its columns are then text.
    is_verbatim : bool
        Whether that copy goes to the format that it came from, so that no value may be escaped.
    """

    iter_batches: Callable[[int], Iterator[pa.RecordBatch]]
    arrays: Mapping[str, Any]
    array: np.ndarray | None = None
    search_inputs: tuple[Any, Any, str] | None = None
    dialect: TextDialect | None = None
    is_verbatim: bool = False

    def limit_batches(self, memory: int) -> Result:
        """Return the result with batches that fit the budget `memory`. A matrix keeps the writer's size."""
        if self.array is not None and self.array.ndim == 2:  # Each batch of a wide table has metadata for every column.
            return self
        max_elements = max(memory // _BUDGET_BYTES_PER_ELEMENT, _MIN_BATCH_ELEMENTS)
        return replace(self, iter_batches=lambda elements: self.iter_batches(min(elements, max_elements)))


def _build_batch(names: Sequence[str], columns: Sequence[Any]) -> pa.RecordBatch:
    import pyarrow as pa

    from tiledist.tables.arrow_arrays import numpy_to_arrow

    arrays = [numpy_to_arrow(column) if isinstance(column, np.ndarray) else column for column in columns]
    return pa.RecordBatch.from_arrays(arrays, names=list(names))


def _iter_batch_slices(row_count: int, column_count: int, batch_elements: int) -> Iterator[slice]:
    """Split `row_count` rows into batches of `batch_elements`. An empty table has one batch, for its header."""
    batch_rows = max(1, batch_elements // max(column_count, 1))
    starts = iter_releasing_pages(range(0, max(row_count, 1), batch_rows))
    return (slice(start, min(start + batch_rows, row_count)) for start in starts)


def _get_row_labels(rows: FileRows, row_indices: np.ndarray) -> Any:
    from tiledist.tables.arrow_arrays import numpy_to_arrow

    row_indices = row_indices.astype(np.int64, copy=False)
    return row_indices if rows.ids is None else rows.ids.take(numpy_to_arrow(row_indices))


def _get_id_arrays(queries: FileRows, base: FileRows) -> dict[str, pa.Array]:
    return {name: rows.ids for name, rows in (("query_ids", queries), ("neighbor_ids", base)) if rows.ids is not None}


def build_table_result(
    columns: Mapping[str, Any], arrays: Mapping[str, Any] | None = None, array: np.ndarray | None = None
) -> Result:
    """Build a result from complete columns.

    Parameters
    ----------
    columns : mapping
        One-dimensional numeric NumPy arrays (views will do) or Arrow arrays, all of one length.
    arrays : mapping, optional
        What a .npz file holds; by default, the columns.
    array : ndarray, optional
        What a .npy file holds.

    Examples
    --------
    >>> next(build_table_result({"label": np.array([1, 0])}).iter_batches(100)).to_pydict()
    {'label': [1, 0]}
    """

    def iter_batches(batch_elements: int) -> Iterator[pa.RecordBatch]:
        for row_slice in _iter_batch_slices(len(next(iter(columns.values()))), len(columns), batch_elements):
            yield _build_batch(list(columns), [column[row_slice] for column in columns.values()])

    return Result(iter_batches, columns if arrays is None else arrays, array)


def build_matrix_result(distances: np.ndarray, left: FileRows, right: FileRows) -> Result:
    """Build a result from a distance matrix, which is condensed if `distances` has one dimension.

    Examples
    --------
    >>> from tiledist.formats import FileRows
    >>> rows = FileRows("points", np.zeros((3, 1)))
    >>> next(build_matrix_result(np.array([1.0, 2.0, 3.0]), rows, rows).iter_batches(100)).to_pydict()
    {'query': [0, 0, 1], 'neighbor': [1, 2, 2], 'distance': [1.0, 2.0, 3.0]}
    """

    def iter_square_batches(batch_elements: int) -> Iterator[pa.RecordBatch]:
        row_count, column_count = distances.shape
        ids = range(column_count) if right.ids is None else right.ids.to_pylist()
        # A blank corner tells scikit-bio, R and pandas that the first column has the row labels.
        names = ["", *("" if name is None else str(name) for name in ids)]
        for row_slice in _iter_batch_slices(row_count, column_count, batch_elements):
            labels = _get_row_labels(left, np.arange(row_slice.start, row_slice.stop))
            yield _build_batch(names, [labels, *np.ascontiguousarray(distances[row_slice].T)])

    def iter_condensed_batches(batch_elements: int) -> Iterator[pa.RecordBatch]:
        row_count = len(left.values)
        starts = np.concatenate([[0], np.cumsum(np.arange(row_count - 1, 0, -1, dtype=np.int64))])
        for row_slice in _iter_batch_slices(len(distances), 3, batch_elements):
            row_index, list_offset = _locate_in_lists(starts, row_slice)
            columns = [
                _get_row_labels(left, row_index),
                _get_row_labels(left, row_index + 1 + list_offset),
                distances[row_slice],
            ]
            yield _build_batch(["query", "neighbor", "distance"], columns)

    return Result(
        iter_square_batches if distances.ndim == 2 else iter_condensed_batches,
        {"distances": distances, **_get_id_arrays(left, right)},
        distances,
    )


def build_neighbor_result(
    distances: np.ndarray,
    indices: np.ndarray,
    queries: FileRows,
    base: FileRows,
    offsets: np.ndarray | None = None,
    similarities: np.ndarray | None = None,
    *,
    unmatched: bool = False,
) -> Result:
    """Build the table ``query, neighbor, rank, distance`` of a search, and ``similarity`` if those are given.

    The arrays have a row for each query or, with `offsets`, are flat. The padding of short lists (index -1) is
    omitted from the table. With `unmatched`, a query without neighbors has one row of nulls. Carried columns come last.

    Examples
    --------
    >>> from tiledist.formats import FileRows
    >>> rows = FileRows("points", np.zeros((2, 1)))
    >>> result = build_neighbor_result(np.array([[0.5], [np.nan]]), np.array([[1], [-1]]), rows, rows)
    >>> next(result.iter_batches(100)).to_pydict()
    {'query': [0], 'neighbor': [1], 'rank': [1], 'distance': [0.5]}
    """

    def iter_batches(batch_elements: int) -> Iterator[pa.RecordBatch]:
        from tiledist.tables.arrow_arrays import numpy_to_arrow

        outputs = {"neighbor": indices, "distance": distances, "similarity": similarities}
        flat_arrays = {name: array.reshape(-1) for name, array in outputs.items() if array is not None}
        # A carried value counts as one element for each 8 bytes, so that batches of documents stay small.
        carried = *queries.carried_columns.values(), *base.carried_columns.values()
        column_count = 4 + sum(column.nbytes // (8 * max(len(column), 1)) + 1 for column in carried)
        for query, list_offset, entries in _iter_entry_batches(
            indices.shape, offsets, column_count, batch_elements, unmatched=unmatched
        ):
            batch_arrays = {
                name: array[entries] if len(array) else np.zeros(len(query), array.dtype)
                for name, array in flat_arrays.items()
            }
            batch_arrays["neighbor"] = batch_arrays["neighbor"].astype(np.int64, copy=False)
            is_neighbor = batch_arrays["neighbor"] >= 0 if offsets is None else offsets[query + 1] > offsets[query]
            is_written = is_neighbor | (list_offset == 0) if unmatched else is_neighbor
            valid, query_indices = is_neighbor[is_written] if unmatched else None, numpy_to_arrow(query[is_written])
            value_columns = {name: numpy_to_arrow(array[is_written], valid) for name, array in batch_arrays.items()}
            neighbor_indices = value_columns.pop("neighbor")
            columns = {
                "query": _get_row_labels(queries, query[is_written]),
                "neighbor": neighbor_indices if base.ids is None else base.ids.take(neighbor_indices),
                "rank": numpy_to_arrow(list_offset[is_written] + 1, valid),
                **value_columns,
                **{f"query_{name}": column.take(query_indices) for name, column in queries.carried_columns.items()},
                **{f"neighbor_{name}": column.take(neighbor_indices) for name, column in base.carried_columns.items()},
            }
            yield _build_batch(list(columns), list(columns.values()))

    arrays = {"distances": distances, "indices": indices, **_get_id_arrays(queries, base)}
    arrays |= {} if similarities is None else {"similarities": similarities}
    return Result(iter_batches, arrays if offsets is None else {"offsets": offsets, **arrays})


def _iter_entry_batches(
    shape: tuple[int, ...], offsets: np.ndarray | None, column_count: int, batch_elements: int, *, unmatched: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, slice | np.ndarray]]:
    """Yield, for batches of the entries of lists with `shape`: their queries, their ranks from 0, and their selector.

    With `unmatched`, an empty list has one entry, for which an arbitrary element is selected.
    """
    if offsets is None:
        for entries in _iter_batch_slices(shape[0] * shape[1], column_count, batch_elements):
            yield *np.divmod(np.arange(entries.start, entries.stop), shape[1]), entries
        return
    starts = np.append(0, np.maximum(np.diff(offsets), 1).cumsum()) if unmatched else offsets
    for entries in _iter_batch_slices(int(starts[-1]), column_count, batch_elements):
        query, rank = _locate_in_lists(starts, entries)
        yield query, rank, np.minimum(offsets[query] + rank, shape[0] - 1) if unmatched else entries


def _locate_in_lists(starts: np.ndarray, row_slice: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return the list index and the offset in that list of each flat index in `row_slice`, given the list `starts`."""
    first, last = np.searchsorted(starts, [row_slice.start, row_slice.stop], side="right")
    lengths = np.diff(starts[first:last], prepend=row_slice.start, append=row_slice.stop)
    list_indices = np.arange(first - 1, last, dtype=np.int64).repeat(lengths)
    return list_indices, np.arange(row_slice.start, row_slice.stop, dtype=np.int64) - starts[list_indices]
