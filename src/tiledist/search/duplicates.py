"""One call of `duplicates`: validating its arguments, and running it."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tiledist_kernels.contract import INVALID_INDEX

from ..catalog import find_measure
from ..engine.duplicates.arguments import sort_by_priority, validate_method
from ..engine.duplicates.by_key import ByKey
from ..engine.duplicates.distances import measure_kept_distances
from ..engine.duplicates.first_match import FirstMatch
from ..engine.duplicates.reductions import Chain, DuplicateReduction, Leader
from ..engine.fitting import fit_measure
from ..engine.overflow import widen_to_hold, widen_to_resolve
from ..engine.reductions.filters import RowAttributes, SearchFilter
from ..engine.reductions.protocol import Reduction
from ..engine.row_selection import select_rows
from ..inputs.frames import get_labels
from ..inputs.labels import align_parameters
from ..inputs.registry import choose_measure, get_reader
from ..runtime.context import RunContext
from ..runtime.options import Memory, Options, ProgressOption, validate_options
from ..sources.tensors import HOST, get_origin, to_host_array
from .base import SearchBase
from .categories import add_categories
from .filters import FilterArguments, encode_labels
from .index import Index
from .thresholds import convert_to_radius, require_one_threshold, validate_real


class DuplicateSearch(SearchBase):
    """A call of `tiledist.duplicates`, with the same arguments. The command line also needs its distances.

    >>> search = DuplicateSearch([[0], [1], [2], [2.5]], r=1)
    >>> kept_rows = search.find_kept_rows()
    >>> kept_rows, search.measure_distances(kept_rows)
    (array([0, 0, 2, 2]), array([0. , 1. , 0. , 0.5]))
    """

    _against: SearchBase | None = None
    _keys: list[np.ndarray] | None = None
    """The codes of `same`, for X and for any `against`."""

    def __init__(
        self,
        X: Any,
        /,
        *,
        r: float | None = None,
        min_similarity: float | None = None,
        method: str = "leader",
        priority: Any = None,
        same: Any = None,
        against: Any = None,
        metric: Any = None,
        device: str = "auto",
        dtype: DTypeLike | None = None,
        threads: int | None = None,
        memory: Memory = None,
        progress: ProgressOption = None,
        context: RunContext | None = None,
        **params: Any,
    ) -> None:
        require_one_threshold(r, min_similarity)
        self._method, filters = validate_method(method, priority), FilterArguments(min_similarity=min_similarity)
        options = validate_options(device, dtype, threads, memory, progress, context)
        if isinstance(against, Index):
            self._read_with_index(X, against, metric, params, options, filters)
        else:
            metric = "euclidean" if metric is None else metric
            params = filters.complete_parameters(metric, params, X, against)
            if against is None:
                super().__init__(X, metric, params, options)
            else:
                self._read_with_rows(X, against, metric, params, options)
        row_counts = {"X": len(self._rows)} | ({} if self._against is None else {"against": len(self._against._rows)})
        if same is not None:
            self._keys = encode_labels("same", same, row_counts)
        if not all(row_counts.values()):
            self._against = None
        radius = self._choose_radius(r, min_similarity)
        visit_order = None if priority is None else sort_by_priority(priority, len(self._rows))
        self._reduction: DuplicateReduction[Any] = Chain(radius)
        if method != "chain":
            self._reduction = Leader(radius, visit_order, counts_neighbors=method == "butina")
            if self._options.context.checkpoint is not None:
                self._options.context.checkpoint.set_method(method)

    def _read_with_index(
        self, X: Any, index: Index, metric: Any, params: dict[str, Any], options: Options, filters: FilterArguments
    ) -> None:
        name = index._fitted.measure.name
        if params or (metric is not None and find_measure(metric).name != name):
            argument = min(params) if params else f"metric={metric!r}"
            raise TypeError(f"against is an Index, whose {name} metric and parameters apply; remove {argument}")
        self._against = base = index._select_base(X, filters)
        self._rows = base._fitted.reader.read_like("X", X, "against", base._rows, base._labels)
        self._fitted, self._origin = add_categories(base._fitted, self._rows), get_origin(X)
        self._options = options._replace(dtype=base._options.dtype) if options.dtype is None else options

    def _read_with_rows(self, X: Any, against: Any, metric: Any, params: dict[str, Any], options: Options) -> None:
        """Read both inputs, and fit the metric as one call on all of their rows would."""
        measure = choose_measure(metric, params, X, against)
        params, reader = align_parameters(measure, params, X, against), get_reader(measure.input_type)
        self._rows, self._origin, self._options = reader.read("X", X), get_origin(X), options
        rows = reader.read_like("against", against, "X", self._rows, get_labels(X))
        with (backend := self._choose_fitting_backend()).activate():
            self._fitted = fit_measure(measure, params, {"against": rows, "X": self._rows}, backend)
        self._against = self._take_snapshot(_rows=rows, _origin=get_origin(against, X))

    def _choose_radius(self, r: float | None, min_similarity: float | None) -> float:
        """Return the radius, and set the option `dtype` to the type that it is compared in."""
        fitted, base_dtype = self._fitted, (self if self._against is None else self._against)._rows.dtype
        threshold = validate_real("min_similarity", min_similarity) if r is None else self._validate_radius(r)
        spec, _ = fitted.get_kernel_spec(self._rows.dtype, base_dtype, self._options.dtype)
        result_dtype = spec.variant.result if r is None else widen_to_resolve(threshold, spec)
        # A threshold that rounded to infinity would admit every pair whose distance overflows.
        result_dtype = widen_to_hold(threshold, result_dtype)
        self._options = self._options._replace(dtype=result_dtype)
        return convert_to_radius(fitted.measure, fitted.parameters, threshold, result_dtype) if r is None else threshold

    def find_kept_rows(self) -> Any:
        """Return the result of `duplicates`."""
        options, row_count = self._options, len(self._rows)
        if self._keys is not None and (options.context.shard_count or options.context.has_cluster):
            raise ValueError("duplicates within blocks are found in one process, without shards or a cluster")
        if self._against is None:
            kept_rows = self._deduplicate(None, options)
            return self._origin.convert_array(kept_rows) if isinstance(kept_rows, np.ndarray) else kept_rows
        # A job has one checkpoint, so the stage with more pairs gets it, and the shards or the dry run.
        context = options.context._replace(checkpoint=None, shard_count=None, is_merge=False, is_dry_run=False)
        minor_options = options._replace(context=context)
        is_matching_major = 2 * len(self._against._rows) >= row_count or self._keys is not None
        if options.context.is_dry_run and not is_matching_major:
            return self._deduplicate(None, options)
        matches = self._find_matches(self._against, options if is_matching_major else minor_options)
        if not isinstance(matches, np.ndarray):
            return matches
        is_matched = matches != INVALID_INDEX
        kept_rows = self._deduplicate(is_matched, minor_options if is_matching_major else options)
        if not isinstance(kept_rows, np.ndarray):
            return kept_rows
        # A component joins the first row that any of its rows does. Otherwise each matched row is its own group.
        np.minimum.at(matches, kept_rows[is_matched], matches[is_matched])
        matches = matches[kept_rows]
        is_matched = matches != INVALID_INDEX
        kept_rows[is_matched] = row_count + matches[is_matched]
        return self._origin.convert_array(kept_rows)

    @property
    def _gathers_unmatched_rows(self) -> bool:
        return self._keys is None and self._method != "chain"

    def _find_matches(self, against: SearchBase, options: Options) -> Any:
        """Return the first row of `against` that each row of X joins, as `FirstMatch` does."""
        reduction = FirstMatch(self._reduction.radius, requires_complete_rows=self._method != "chain")
        if self._keys is not None or against._is_present is not None:
            keys, base_keys = self._keys or (None, None)
            base = RowAttributes(base_keys, None, against._is_present)
            reduction = reduction.with_filter(SearchFilter(RowAttributes(keys), base))
        reported_inputs = ("against",) * bool(against._reported_inputs) + ("X",) * (not self._gathers_unmatched_rows)
        origin = self._origin if against._origin.gpu_id is None else against._origin
        against = against._take_snapshot(_reported_inputs=reported_inputs, _origin=origin)
        result = against._run_reduction(reduction, self._rows, HOST, options)
        return result[0] if isinstance(result, tuple) else result

    def _deduplicate(self, is_matched: np.ndarray | None, options: Options) -> Any:
        """Return the kept rows within X, on the host. Except in a chain, a matched row absorbs none and is its own."""
        search, kept_rows = self, np.arange(len(self._rows))
        indices, is_matched = kept_rows, None if self._method == "chain" else is_matched
        reduction: Reduction[Any] = self._reduction
        if self._keys is not None:
            keys = self._keys[0] if is_matched is None else np.where(is_matched, -1, self._keys[0])
            reduction = ByKey(self._reduction, keys)
        elif is_matched is not None:
            indices = np.flatnonzero(~is_matched)
            rows = select_rows(self._fitted, self._rows, indices) if is_matched.any() else self._rows
            search = self._take_snapshot(_rows=rows, _reported_inputs=("X",))
            reduction = self._reduction.select_rows(indices)
        if not isinstance(result := search._run_reduction(reduction, None, HOST, options), tuple):
            return result
        kept_rows[indices] = indices[result[0]]
        return kept_rows

    def measure_distances(self, kept_rows: Any) -> np.ndarray:
        """Return each row's distance to its kept row, as `measure_kept_distances` defines it, in a NumPy array."""
        backend, kept_rows, rows = self._choose_fitting_backend(), to_host_array(kept_rows), self._rows
        matched = np.flatnonzero(kept_rows >= len(rows))
        local_rows = np.where(kept_rows < len(rows), kept_rows, np.arange(len(rows)))
        with backend.activate():
            distances = measure_kept_distances(backend, self._fitted, self._options, rows, rows, local_rows)
            if self._against is not None and len(matched):
                inputs = select_rows(self._fitted, rows, matched), self._against._rows, kept_rows[matched] - len(rows)
                distances[matched] = measure_kept_distances(backend, self._fitted, self._options, *inputs)
        return distances
