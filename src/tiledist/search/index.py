"""Rows prepared once, for many searches."""

from __future__ import annotations

import os
import threading
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tiledist_kernels.contract import Array, Parameters, Rows
from tiledist_kernels.pickling import use_public_path

from ..engine.fitting import FittedMeasure
from ..engine.index_cache import IndexCache
from ..engine.planning.device_costs import choose_device, estimate_search, is_device_undecided
from ..engine.planning.workloads import SearchWorkload
from ..engine.reductions.neighbors import WithinRadius
from ..engine.tiling.blocks import Blocks
from ..inputs.labeled_rows import get_row_ids
from ..inputs.labels import attach_labels
from ..inputs.registry import choose_measure
from ..runtime.context import RunContext
from ..runtime.devices import choose_backend
from ..runtime.diagnostics import format_suggestion
from ..runtime.options import OPTION_NAMES, Memory, Options, ProgressOption, validate_options
from ..sources.memory_maps import MappedRows
from ..sources.segments import get_segments
from ..sources.stored import StoredRows, normalize_indices
from ..sources.tensors import to_host_array, use_array_device
from .base import SearchBase
from .categories import add_categories
from .filters import NO_FILTERS, FilterArguments
from .index_state import IndexState
from .results import Neighbors, RadiusNeighbors
from .thresholds import enable_natural_similarity

_EXPECTED_QUERY_COUNT = 10_000
"""Under "auto", the rows are prepared on the device that would be faster for this many queries."""
_VALIDATED_ELEMENTS = 1 << 17


def _is_memory_map(rows: Array) -> bool:
    return rows is not None and (isinstance(rows, np.memmap) or _is_memory_map(getattr(rows, "base", None)))


@use_public_path
class Index(SearchBase):
    """Rows prepared once, for many exact searches. Several threads may search and update it at once.

    Parameters
    ----------
    X : array-like of shape (n, d)
    ids : array-like of shape (n,), optional
        An id for each row: numbers or text. Rows from `read` bring their own.
    copy : bool
        Keep a copy of the rows. Without one, X must not change while the index is in use. Memory maps, Dask,
        Zarr and HDF5 arrays and Parquet data sets are never copied.
    metric, device, dtype, threads, memory, progress, context, **params
        As for `cdist`. Missing variances are fitted on X. The options are the defaults of every search.

    Examples
    --------
    >>> index = Index([[0, 0], [3, 4], [6, 8]])
    >>> index.knn([[3, 0]], k=2)
    Neighbors(distances=array([[3., 4.]]), indices=array([[0, 1]]))
    """

    _reported_inputs = ("X",)
    _ids: Any = None
    _id_array: np.ndarray | None = None
    _file_columns: dict[str, Any] | None = None
    _has_searched = False
    """Whether a search has run since the rows were left unprepared by `load` or `add`."""

    def __init__(
        self,
        X: Any,
        metric: str = "euclidean",
        ids: Any = None,
        *,
        copy: bool = True,
        device: str = "auto",
        dtype: DTypeLike | None = None,
        threads: int | None = None,
        memory: Memory = None,
        progress: ProgressOption = None,
        context: RunContext | None = None,
        **params: Any,
    ) -> None:
        super().__init__(X, metric, params, validate_options(device, dtype, threads, memory, progress, context))
        self._lock = threading.Lock()
        if (ids := get_row_ids(X) if ids is None else ids) is not None:
            from .index_ids import read_ids

            self._ids = read_ids(ids, len(self._rows))
        undefined_rows = self._build_cache(copy).undefined_rows
        self._report({"X": undefined_rows}, WithinRadius.undefined_consequence, self._rows)

    def _build_cache(self, copies_rows: bool) -> IndexCache:
        options, rows = self._options, self._rows
        if is_device_undecided(options, self._origin.gpu_id):
            workload = SearchWorkload(WithinRadius(None), self._fitted, rows, rows)
            options = choose_device(options, estimate_search(workload, options, _EXPECTED_QUERY_COUNT))
        backend = choose_backend(options.device, self._origin.gpu_id)
        with backend.activate():
            is_mapped = any(isinstance(item, StoredRows) or _is_memory_map(item) for item in get_segments(rows))
            if isinstance(rows, MappedRows):
                memory_budget = options.memory or choose_backend("cpu").get_free_memory() // 4
                rows = np.asarray(rows.array) if rows.array.nbytes <= memory_budget else rows
            with use_array_device(rows):
                self._rows = rows.copy() if copies_rows and not is_mapped else rows
            self._cache = IndexCache(backend, self._fitted, self._rows, options, is_mapped)
        return self._cache

    def _get_state(self) -> IndexState:
        index = self._take_snapshot()
        return IndexState._make(getattr(index, f"_{name}") for name in IndexState._fields)

    def _set_state(self, state: IndexState) -> None:
        vars(self).update({f"_{name}": value for name, value in state._asdict().items()}, _lock=threading.Lock())

    def __getstate__(self) -> dict[str, Any]:
        # Packed blocks hold addresses of this process, so they are prepared again on loading.
        return self._get_state().export_pickle_state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set_state(IndexState.from_pickle_state(state))
        self._build_cache(copies_rows=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to the directory `path`, without pickles. An index that is there is replaced atomically.

        Rows that were loaded from `path` are not written again.
        """
        from ..formats.state_directory import lock_directory
        from .index_files import write_index

        with lock_directory(Path(path)):
            write_index(Path(path), self._get_state())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        dtype: DTypeLike | None = None,
        threads: int | None = None,
        memory: Memory = None,
        progress: ProgressOption = None,
    ) -> Self:
        """Open a saved index, with its rows memory-mapped. They are prepared for the device by the second search.

        Examples
        --------
        >>> path = getfixture("tmp_path") / "points"
        >>> Index([[0, 0], [3, 4]], ids=["a", "b"]).save(path)
        >>> Index.load(path).ids.tolist()
        ['a', 'b']
        """
        from .index_files import read_index

        index = object.__new__(cls)
        index._set_state(read_index(Path(path).absolute(), validate_options(device, dtype, threads, memory, progress)))
        return index

    def add(self, X: Any, ids: Any = None) -> None:
        """Append a copy of the rows of X, numbered from `len(self)`. The fitted parameters stay as they are.

        `ids` is required if the index has ids, and is otherwise an error. After any error the index is unchanged.

        Examples
        --------
        >>> index = Index([[0], [9]])
        >>> index.add([[4]])
        >>> index.remove([0])
        >>> index.knn([[1]], k=2).indices
        array([[2, 1]])
        """
        from ..inputs.concatenation import append_rows

        with self._lock:
            fitted, measure, old_rows = self._fitted, self._fitted.measure, self._rows
            if not self._has_input_type(X):
                raise TypeError(
                    f"X needs another input type of {measure.name} than the {measure.input_type} rows of the index"
                )
            new_rows = fitted.reader.read_like("X", X, "the index", old_rows, self._labels)
            all_ids = self._append_ids(get_row_ids(X) if ids is None and self._ids is not None else ids, len(new_rows))
            if not len(new_rows):
                return
            self._validate_rows(new_rows)
            fitted = add_categories(fitted, new_rows)
            rows, unchanged_count = append_rows(measure.input_type, old_rows, new_rows)
            cache, is_present = self._cache and self._cache.extend(rows, unchanged_count), self._is_present
            if is_present is not None:
                is_present = np.append(is_present, np.ones(len(new_rows), bool))
            # One update, so that a search on another thread sees all of it or none.
            vars(self).update(
                _rows=rows,
                _fitted=fitted,
                _cache=cache,
                _is_present=is_present,
                _ids=all_ids,
                _id_array=None,
                _has_searched=False,
            )

    def _append_ids(self, ids: Any, row_count: int) -> Any:
        if ids is None and self._ids is not None:
            raise ValueError("the index has ids, so the new rows need ids too")
        if ids is None:
            return None
        if self._ids is None and len(self):
            raise ValueError("the index has no ids, so the new rows can have none")
        from .index_ids import append_ids, read_ids

        new_ids = read_ids(ids, row_count)
        return self._ids if not row_count else new_ids if self._ids is None else append_ids(self._ids, new_ids)

    def _validate_rows(self, rows: Rows) -> None:
        """Raise an error for a new row outside the metric's domain, and warn of undefined ones."""
        fitted, backend = self._fitted, self._choose_fitting_backend()
        spec, _ = fitted.get_kernel_spec(rows.dtype, self._rows.dtype, self._options.dtype)
        block_size = max(_VALIDATED_ELEMENTS // fitted.reader.estimate_row_width(rows), 1)
        with backend.activate():
            blocks = Blocks(backend, fitted.measure, spec, "X", rows, block_size)
            blocks.validate_all(min(backend.get_worker_count(self._options.threads), blocks.block_count))
            self._report({"X": blocks.undefined_rows}, WithinRadius.undefined_consequence, rows)

    def remove(self, rows: Any) -> None:
        """Leave rows out of all later searches. `rows` are row numbers or a boolean mask; no other row's changes."""
        with self._lock:
            rows = np.asarray(to_host_array(rows))
            if rows.dtype.kind == "i" and (rows < 0).any():  # -1 is the padding of a search's result.
                raise IndexError(f"rows has {rows.min()}, but row numbers start at 0")
            if len(indices := normalize_indices(rows, len(self)).ravel()):
                is_present = np.ones(len(self), bool) if self._is_present is None else self._is_present.copy()
                is_present[indices] = False
                self._is_present = is_present

    @property
    def removed(self) -> np.ndarray:
        """The numbers of the removed rows, in ascending order. `len` still counts them."""
        return np.empty(0, np.int64) if self._is_present is None else np.flatnonzero(~self._is_present)

    @property
    def ids(self) -> np.ndarray | None:
        """The id of each row number, as a read-only array; or None if the index has no ids."""
        with self._lock:
            if self._id_array is None and self._ids is not None:
                self._id_array = self._ids.to_numpy()
                self._id_array.flags.writeable = False
            return self._id_array

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"Index({len(self)} x {self._rows.shape[1]} {self._rows.dtype}, metric={self._fitted.measure.name!r})"

    @property
    def params(self) -> dict[str, Any]:
        """The arguments with which `cdist(queries, X, **params)` gives the distances that searches rank."""
        dtype = {} if self._options.dtype is None else {"dtype": self._options.dtype}
        parameters = attach_labels(deepcopy(dict(self._fitted.parameters)), self._labels)
        return {"metric": self._fitted.measure.handle, **parameters, **dtype}

    def _override_options(self, overrides: dict[str, Any]) -> Options:
        if unknown := overrides.keys() - Options._fields:
            name = min(unknown)
            suggestion = format_suggestion(name, ("k", "r", *FilterArguments._fields, *OPTION_NAMES))
            raise TypeError(f"a search of an index takes no {name!r}{suggestion}")
        return validate_options(**self._options._asdict() | overrides) if overrides else self._options

    def _has_input_type(self, data: Any) -> bool:
        """Return whether `data` beside the rows selects the input type of the index, as it would in `cdist`."""
        measure = self._fitted.measure
        rows = self._rows[:0] if measure.input_type.is_matrix else self._rows  # Dense rows need not be scanned again.
        return data is self._rows or choose_measure(measure.handle, self._fitted.parameters, rows, data) is measure

    def _select_base(self, queries: Any, filters: FilterArguments) -> SearchBase:
        """Return a snapshot of this index, or its rows under the metric that the arguments select, as in `knn`."""
        if self._cache is None:
            with self._lock:
                # Preparing the rows takes several times as long as a first, small search.
                if self._cache is None and self._has_searched:
                    self._build_cache(copies_rows=False)
                self._has_searched = True
        index = self._take_snapshot()
        measure, params = index._fitted.measure, dict(index._fitted.parameters)
        if filters.has_similarity:
            params = enable_natural_similarity(measure, params, filters.similarity_argument)
        if len(params) == len(index._fitted.parameters) and (queries is None or index._has_input_type(queries)):
            return index
        base = SearchBase(index._rows, measure.handle, params, index._options, queries)
        base._labels, base._origin, base._is_present = index._labels, index._origin, index._is_present
        base._reported_inputs = index._reported_inputs
        return base

    def _with_parameters(self, params: Parameters) -> Self:
        """Return a snapshot whose metric has other `params`, which need no fitting."""
        fitted = FittedMeasure(self._fitted.measure, params, self._fitted.feature_count)
        return self._take_snapshot(_fitted=fitted, _cache=None, _has_searched=False)

    def _split_arguments(self, arguments: dict[str, Any]) -> tuple[Options, FilterArguments]:
        if not arguments:
            return self._options, NO_FILTERS
        filters = FilterArguments(**{name: arguments.pop(name) for name in arguments.keys() & FilterArguments._fields})
        return self._override_options(arguments), filters

    def knn(self, queries: Any = None, *, k: int, **arguments: Any) -> Neighbors:
        """Find each query's k nearest rows. `arguments` are the filters and the options of `tiledist.knn`."""
        options, filters = self._split_arguments(arguments)
        return self._select_base(queries, filters)._find_nearest(queries, k, options, filters)

    def radius(
        self, queries: Any = None, *, r: float | None = None, k: int | None = None, **arguments: Any
    ) -> RadiusNeighbors:
        """Find the rows within r of each query. `arguments` are the filters and the options of `tiledist.radius`."""
        options, filters = self._split_arguments(arguments)
        return self._select_base(queries, filters)._find_within(queries, r, k, options, filters)
