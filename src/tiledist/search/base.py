"""The rows to search: validating a request, planning it, and running its reduction in memory or in partitions."""

import math
from functools import partial
from typing import Any, Self

import numpy as np

from tiledist_kernels.contract import Array, Axioms, Backend, Rows, relocate_error

from ..engine.fitting import fit_measure
from ..engine.index_cache import IndexCache
from ..engine.invalid_rows import UndefinedRows, warn_of_undefined
from ..engine.planning.plan import ExecutionPlan
from ..engine.planning.planner import allow_spilling, choose_fitting_backend, plan_execution, requires_partitions
from ..engine.planning.workloads import SearchWorkload
from ..engine.reductions.neighbors import KNearest, WithinRadius
from ..engine.reductions.protocol import FixedSizeReduction, Reduction
from ..engine.search import Search
from ..engine.small_searches import find_nearest_directly
from ..inputs.dask_arrays import convert_to_public_array
from ..inputs.frames import get_labels
from ..inputs.labels import align_parameters
from ..inputs.registry import choose_measure, get_reader
from ..runtime.options import Options, validate_integer
from ..runtime.retries import run_with_retries
from ..sources.tensors import HOST, Origin, get_origin
from .filters import NO_FILTERS, FilterArguments
from .results import Neighbors, RadiusNeighbors
from .thresholds import convert_to_min_distance, convert_to_radius, require_one_threshold, validate_real

_MIN_HASHED_ROWS = 4096
"""With fewer rows on either side, measuring a row against them is about as fast as hashing it."""
_MIN_HASHED_BLOCKS, _PAIR_STEPS = 16, 64
"""A search of fewer blocks would notice even the hashing of a sample. A pair takes these steps beside its features."""
_MAX_EXACT_RADIUS = 1
"""No metric has only copies within this distance."""


def _may_hash_rows(workload: SearchWorkload, plan: ExecutionPlan, options: Options) -> bool:
    """Return whether to try `CopySearch`, which reads all rows in this process, on the host."""
    goal, context = workload.goal, options.context
    if min(plan.shape[:2]) < _MIN_HASHED_ROWS or (goal.k is None and goal.radius >= _MAX_EXACT_RADIUS):
        return False
    if plan.shape[0] * plan.shape[1] * (plan.shape[2] + _PAIR_STEPS) < _MIN_HASHED_BLOCKS * plan.backend.block_terms:
        return False
    is_distributed = context.shard_count is not None or (plan.cluster is not None and plan.cluster.client is not None)
    return workload.gpu_id is None and context.strategy is None and not (is_distributed or workload.has_lazy_input)


class SearchBase:
    """Rows that are borrowed and not yet packed, with their fitted metric: what a single search needs."""

    _cache: IndexCache | None = None
    _reported_inputs: tuple[str, ...] = ()
    """The inputs whose undefined rows the user is told of by another step."""
    _is_present: np.ndarray | None = None
    """The mask of the rows that have not been removed, if any has."""

    def __init__(self, X: Any, metric: str, params: dict[str, Any], options: Options, queries: Any = None) -> None:
        measure = choose_measure(metric, params, *((X,) if queries is None else (X, queries)))
        params = align_parameters(measure, params, X, queries)
        self._rows = get_reader(measure.input_type).read("X", X)
        self._labels, self._origin, self._options = get_labels(X), get_origin(X), options
        backend = self._choose_fitting_backend()
        with backend.activate():
            self._fitted = fit_measure(measure, params, {"X": self._rows}, backend)

    def _take_snapshot(self, **attributes: Any) -> Self:
        """Return a shallow copy with other `attributes`. A concurrent `Index.add` or `remove` does not change it."""
        snapshot = object.__new__(type(self))
        snapshot.__dict__ = vars(self).copy() | attributes
        return snapshot

    def _choose_fitting_backend(self) -> Backend:
        is_partitioned = requires_partitions(self._rows, self._rows, self._options)
        return choose_fitting_backend(self._options, self._origin.gpu_id, is_partitioned=is_partitioned)

    def _read_queries(self, queries: Any) -> tuple[Rows | None, Origin]:
        """Return the validated queries, and the origin of the result."""
        if queries is None or queries is self._rows:
            return queries, self._origin
        rows = self._fitted.reader.read_like("queries", queries, "X", self._rows, self._labels)
        return rows, self._origin if (origin := get_origin(queries)) is HOST else origin

    def _run_reduction(self, reduction: Reduction[Any], queries: Rows | None, origin: Origin, options: Options) -> Any:
        """Return a search's arrays as a tuple; in a dry run its `ExecutionPlan`, and in a shard None.

        `queries` and `origin` are from `_read_queries`.
        """
        fitted, base, cache = self._fitted, self._rows, self._cache
        gpu_id = origin.gpu_id if self._origin.gpu_id is None else self._origin.gpu_id
        workload = SearchWorkload(
            reduction, fitted, base, queries, gpu_id, origin.gpu_id is not None, reduction.supports_partitions
        )
        is_plain_knn = type(reduction) is KNearest and reduction.filter is None and reduction.radius == math.inf
        if is_plain_knn and origin is HOST and (lists := find_nearest_directly(workload, options, cache)) is not None:
            return lists
        if cache is not None:
            workload = workload._replace(prepared=cache.prepared, tree_state=cache.tree_state)
        plan = plan_execution(workload, options)
        if options.context.is_dry_run:
            return plan

        result: Any = None
        if _may_hash_rows(workload, plan, options):
            from .copies import CopySearch

            result = CopySearch(workload, options, plan, partial(self._compute_arrays, options)).find_result()
        if result is None and plan.partitioning is not None and workload.has_lazy_input and cache is None:
            from ..outofcore.search_graphs import PartitionedSearch

            if isinstance(reduction, FixedSizeReduction) and reduction.supports_lazy_result:
                lazy_arrays = PartitionedSearch(reduction, workload, options, plan).build_lazy_result(reduction)
                return tuple(map(convert_to_public_array, lazy_arrays))
        arrays, undefined_rows = result or self._compute_arrays(options, workload, plan)
        if options.context.is_shard and plan.partitioning is not None:
            return None
        undefined_rows = {name: rows for name, rows in undefined_rows.items() if name not in self._reported_inputs}
        self._report(undefined_rows, reduction.undefined_consequence, workload.inputs[0])
        return tuple(map(origin.convert_array, arrays))

    def _compute_arrays(
        self, options: Options, workload: SearchWorkload, plan: ExecutionPlan | None = None
    ) -> tuple[tuple[Array, ...], UndefinedRows]:
        """Run the reduction that is the workload's goal. Return its arrays, and the undefined rows."""
        reduction: Any = workload.goal
        plan, cache = plan or plan_execution(workload, options), self._cache if workload.base is self._rows else None
        if (plan := allow_spilling(plan, workload, options)).partitioning is not None:
            from ..outofcore.search_graphs import PartitionedSearch

            return PartitionedSearch(reduction, workload, options, plan).compute_result()

        def run_in_memory(limited: Options) -> tuple[tuple[Array, ...], UndefinedRows]:
            if limited is options:
                search = Search(workload, options, plan, cache)
            else:  # A retry keeps the device, and stays in memory.
                search = Search(
                    workload._replace(is_top_level=False), limited._replace(device=plan.device), None, cache
                )
            try:
                return reduction.finish(search, reduction.reduce(search)), search.undefined_rows
            except (TypeError, ValueError) as error:
                relocate_error(error, {"queries": (reduction.input_names[0], 0), "X": (reduction.input_names[1], 0)})
                raise

        with plan.backend.activate():
            arrays, undefined_rows = run_with_retries(plan.backend, options, run_in_memory)
        if any(undefined_rows.values()):
            undefined_rows = {reduction.input_names[name == "X"]: rows for name, rows in undefined_rows.items()}
        return arrays, undefined_rows

    def _report(self, undefined_rows: UndefinedRows, consequence: str, rows: Array) -> None:
        """Warn of any undefined rows. `rows` are the queries, or those of a new index."""
        warn_of_undefined(self._fitted.measure, undefined_rows, consequence)

    def _apply_filters[Result: KNearest | WithinRadius](
        self, reduction: Result, filters: FilterArguments, queries: Rows | None, options: Options
    ) -> tuple[Result, Rows | None]:
        """Return the filtered reduction, and the queries to run it with."""
        if filters.is_empty and self._is_present is None:
            return reduction, queries
        fitted, base, min_distance = self._fitted, self._rows, -math.inf
        spec, _ = fitted.get_kernel_spec((base if queries is None else queries).dtype, base.dtype, options.dtype)
        measure, params, dtype = fitted.measure, fitted.parameters, spec.variant.result
        if filters.min_similarity is not None:
            reduction.radius = convert_to_radius(measure, params, filters.min_similarity, dtype)
        if filters.max_similarity is not None:
            min_distance = convert_to_min_distance(measure, params, filters.max_similarity, dtype)
            if filters.min_similarity is not None and filters.min_similarity > filters.max_similarity:
                raise ValueError(
                    f"min_similarity is {filters.min_similarity:g}, above max_similarity={filters.max_similarity:g}"
                )
        query_count = None if queries is None else len(queries)
        if search_filter := filters.build_filter(len(base), query_count, min_distance, self._is_present):
            reduction = reduction.with_filter(search_filter)  # type: ignore[assignment]
        return reduction, base if queries is None and filters.include_self else queries

    def _find_nearest(self, queries: Any, k: int, options: Options, filters: FilterArguments = NO_FILTERS) -> Neighbors:
        k, row_count = validate_integer("k", k), len(self._rows)
        if queries is None and k >= row_count and not filters.include_self:
            raise ValueError(f"k={k}, but each of the {row_count} rows of X has only {max(row_count - 1, 0)} others")
        if k > row_count:
            raise ValueError(f"k={k}, but X has only {row_count} rows")
        rows, origin = self._read_queries(queries)
        result = self._run_reduction(*self._apply_filters(KNearest(k), filters, rows, options), origin, options)
        if not isinstance(result, tuple):
            return result
        shape = row_count if rows is None else len(rows), row_count
        return Neighbors.from_arrays(result[0], result[1], shape, is_self=queries is None)

    def _validate_radius(self, r: float) -> float:
        r = validate_real("r", r)
        if math.isnan(r) or (r < 0 and Axioms.IDENTITY in self._fitted.measure.axioms):
            raise ValueError(f"r is {r}, which no {self._fitted.measure.name} distance can be")
        return r

    def _find_within(
        self, queries: Any, r: float | None, k: int | None, options: Options, filters: FilterArguments = NO_FILTERS
    ) -> RadiusNeighbors:
        require_one_threshold(r, filters.min_similarity)
        r, row_count = math.inf if r is None else self._validate_radius(r), len(self._rows)
        k = None if k is None else validate_integer("k", k)
        reduction = WithinRadius(k if k is not None and k < row_count else None, r)
        rows, origin = self._read_queries(queries)
        result = self._run_reduction(*self._apply_filters(reduction, filters, rows, options), origin, options)
        if not isinstance(result, tuple):
            return result
        return RadiusNeighbors.from_arrays(result[0], result[1], result[2], row_count, is_self=queries is None)
