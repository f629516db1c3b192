"""The protocol of a search reduction, which the in-memory path and the Dask graph both drive."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tiledist_kernels.contract import Array, Backend

from ...runtime.diagnostics import format_size
from ...runtime.options import Options
from ...sources.memory_maps import lease_pages
from ..fitting import FittedMeasure
from ..planning.workloads import SearchGoal, SearchWorkload
from ..result_storage import ResultStorage
from ..search import Search
from .filters import SearchFilter

type Arrays = dict[str, np.ndarray]
"""A partial result on the host, as tasks exchange it and as checkpoints store it."""

type PartialConsumer = Callable[[slice, Arrays], object]


class Stripe(NamedTuple):
    """The rows of one side of a partition."""

    rows: slice
    """Their indices in the whole input."""
    list_start: int = 0
    """The index that the partition's search gives to the first of them."""

    @property
    def lists(self) -> slice:
        """Their indices in the partition's search."""
        return slice(self.list_start, self.list_start + self.rows.stop - self.rows.start)


class Assembly(NamedTuple):
    """What a reduction may use to assemble the result of a partitioned search."""

    workload: SearchWorkload
    options: Options
    backend: Backend
    dtype: np.dtype[Any]
    """That of the returned distances."""
    memory: int
    storage: ResultStorage
    run: Callable[[PartialConsumer], None]
    """`run(consume)` computes all partitions. It calls `consume(rows, arrays)` once for each stripe of queries, with
    its merged result; or, unless the reduction `is_per_query`, once for each partition."""


class Reduction[Partial](SearchGoal, ABC):
    """What a search keeps of the pairs. It holds only parameters, and is pickled for the workers.

    In memory, the result is `finish(reduce(search))`. With partitions, each task runs `export(reduce(search))`, the
    graph calls `merge` on the results of the same queries, and `assemble` collects them.
    """

    undefined_consequence = "they have no neighbors and are nobody's"
    memory_advice = "search fewer queries at a time"
    input_names = "queries", "X"
    """What errors and warnings call the queries and the base."""
    filter: SearchFilter | None = None
    supports_partitions = True
    """If not, it reads stored rows itself, in one process."""

    def with_filter(self, search_filter: SearchFilter) -> Self:
        """Return the reduction restricted to the pairs that `search_filter` admits. Only a per-query one applies it."""
        reduction = copy.copy(self)
        reduction.filter, reduction.supports_self_insertion = search_filter, False
        reduction.measured_fraction = search_filter.estimate_keyed_fraction()
        return reduction

    def select_stripes(self, queries: slice, base: slice) -> Self:
        """Return the reduction for the task of one partition, with its filter indexed from the partition's start."""
        if self.filter is None:
            return self
        reduction = copy.copy(self)
        reduction.filter = self.filter.select(queries, base)
        return reduction

    @abstractmethod
    def reduce(self, search: Search, known: Sequence[tuple[Stripe, Arrays]] = ()) -> Partial:
        """Start an `Accumulator`, pass it to `search.scan`, and return what it holds.

        If `k` is set, `known` may have the merged results so far of some queries, which only nearer rows can change.
        """

    @abstractmethod
    def finish(self, search: Search, partial: Partial) -> tuple[Array, ...]:
        """Return the result of a whole search, as arrays of its back end."""

    @abstractmethod
    def export(self, search: Search, partial: Partial, queries: Stripe, base: Stripe) -> Arrays:
        """Return a partition's result for `queries`, with the indices of the whole input.

        If the reduction `is_per_query` and the search `is_mutual`, it is called again with the stripes swapped.
        """

    def merge(self, partials: Sequence[Arrays]) -> Arrays:
        """Combine the results of the same queries against different rows. Only a per-query reduction needs it."""
        raise NotImplementedError

    @abstractmethod
    def assemble(self, assembly: Assembly) -> tuple[Array, ...]:
        """Call `assembly.run`, and return the result of the whole search on the host."""

    def for_partitions(self) -> "Reduction[Partial]":
        """Return the reduction for the tasks of a search with several partitions, without data that they ignore."""
        return self


class FixedSizeReduction[Partial](Reduction[Partial]):
    """A reduction whose result has the same shape for every query. For Dask arrays, it is computed lazily."""

    supports_lazy_result = True

    @abstractmethod
    def list_outputs(self, dtype: np.dtype[Any]) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        """Return, for each array of the result, its shape for one query and its type."""

    @abstractmethod
    def finish_stripe(self, fitted: FittedMeasure, dtype: np.dtype[Any], partial: Arrays) -> tuple[np.ndarray, ...]:
        """Return the result of one stripe of queries, from its merged partial results."""

    def count_output_bytes(self, query_count: int, dtype: np.dtype[Any]) -> int:
        """Return the size of the result."""
        return query_count * sum(math.prod(shape) * item.itemsize for shape, item in self.list_outputs(dtype))

    def describe_output(self, query_count: int, dtype: np.dtype[Any]) -> str:
        shape = " x ".join(f"{side:,}" for side in (query_count, *self.list_outputs(dtype)[0][0]))
        return (
            f"{shape} {'neighbors' if self.k else 'values'}, {format_size(self.count_output_bytes(query_count, dtype))}"
        )

    def assemble(self, assembly: Assembly) -> tuple[Array, ...]:
        query_count = len(assembly.workload.inputs[0])
        shapes = self.list_outputs(assembly.dtype)
        outputs = [assembly.storage.allocate_array((query_count, *shape), dtype) for shape, dtype in shapes]

        def store_stripe(rows: slice, partial: Arrays) -> None:
            stripes = self.finish_stripe(assembly.workload.fitted, assembly.dtype, partial)
            for output, values in zip(outputs, stripes, strict=True):
                lease_pages(output[rows])[...] = values

        assembly.run(store_stripe)
        return tuple(outputs)
