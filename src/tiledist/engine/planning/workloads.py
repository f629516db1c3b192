"""What the planner needs to know of each type of call."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from tiledist_kernels.contract import KernelSpec, Rows

from ...runtime.diagnostics import format_size
from ..fitting import FittedMeasure

type MatrixForm = Literal["full", "condensed", "paired"]

LIST_ENTRY_BYTES = 16
HIT_BYTES = 64
"""The peak memory of a streamed pair between the back end's buffer and its consumer."""
DEFAULT_NEIGHBOR_COUNT = 10
"""The cost models assume this many neighbors for each query where a radius decides their number."""


class SearchGoal:
    """The properties of a reduction that affect its plan. `reductions.protocol.Reduction` adds its behavior."""

    k: int | None = None
    """The length of each query's list, if it is bounded."""
    radius = math.inf
    is_per_query = True
    """Whether each query has a result of its own. Otherwise there is one for the whole input of a self search."""
    supports_tree = False
    """Whether it can take its pairs from `Search.open_tree`."""
    supports_self_insertion = False
    """Whether it can add each row's pair with itself to the result of a self search."""
    supports_spilling = False
    """Whether its result is the hits that it passes to `Search.spill_hits`, sorted and cut to `k`."""
    covers_both_directions = False
    """Whether a partition off the diagonal measures its mirror image too, even under an asymmetric metric."""
    measured_fraction = 1.0
    """The fraction of the pairs that its filter leaves to be measured."""

    @property
    def expected_neighbor_count(self) -> int:
        return self.k if self.k is not None and self.radius == math.inf else DEFAULT_NEIGHBOR_COUNT

    def describe_output(self, query_count: int, dtype: np.dtype[Any]) -> str:
        """Return the shape and size of the result, for a printed plan."""
        raise NotImplementedError


class PreparedBase(NamedTuple):
    """What an `Index` holds of its rows on one device."""

    spec: KernelSpec
    block_size: int
    is_screened: bool
    borrows_rows: bool
    """See `tiling.screens.Screen`."""


class TreeState(NamedTuple):
    """The state of an `Index`'s k-d tree."""

    spec: KernelSpec | None = None
    """That of the cached tree, if there is one."""
    memory_budget: int = 0
    """The bytes that the index may keep a tree in."""
    forgone_nanoseconds: float = 0
    """The time that a tree would have saved the earlier searches."""


class SearchWorkload(NamedTuple):
    """A search of `base` for `queries` or, without them, of each row among the others."""

    goal: SearchGoal
    fitted: FittedMeasure
    base: Rows
    queries: Rows | None
    gpu_id: int | None = None
    """The GPU that holds the inputs."""
    returns_to_gpu: bool = False
    """Whether the result is an array on a GPU."""
    is_top_level: bool = False
    """False for the searches that are steps of another."""
    allows_tree: bool = True
    pair_bytes: float = 0
    """The mean memory that the results of a visit take for each of its pairs."""
    prepared: dict[str, PreparedBase] | None = None
    """What an `Index` holds packed, by device name."""
    tree_state: TreeState = TreeState()
    max_hit_count: int | None = None
    """The most hits or list entries to hold in memory, if the search can pass them to `Search.spill_hits`."""

    @property
    def inputs(self) -> tuple[Rows, Rows]:
        return self.base if self.queries is None else self.queries, self.base

    @property
    def is_self(self) -> bool:
        return self.queries is None

    @property
    def has_lazy_input(self) -> bool:
        return any(getattr(rows, "is_lazy", False) for rows in self.inputs)


class MatrixWorkload(NamedTuple):
    """A matrix of distances between x and y or, without `y`, among the rows of x."""

    form: MatrixForm
    fitted: FittedMeasure
    x: Rows
    y: Rows | None
    gpu_id: int | None = None
    """The GPU that holds the inputs."""
    out: Any = None
    """The validated `out` argument."""
    is_partitioned: bool = False
    """See `planner.requires_partitions`."""

    @property
    def inputs(self) -> tuple[Rows, Rows]:
        return self.x, self.x if self.y is None else self.y

    @property
    def is_self(self) -> bool:
        return self.y is None

    @property
    def output_shape(self) -> tuple[int, ...]:
        x_count = len(self.x)
        if self.form == "full":
            return x_count, len(self.inputs[1])
        return (x_count * (x_count - 1) // 2 if self.form == "condensed" else x_count,)

    @property
    def is_lazy(self) -> bool:
        """Whether the result is a Dask array."""
        return self.out is None and any(getattr(rows, "is_lazy", False) for rows in self.inputs)

    def describe_output(self, dtype: np.dtype[Any]) -> str:
        """Return the shape and size of the result, for a printed plan."""
        shape = self.output_shape
        return f"{' x '.join(f'{side:,}' for side in shape)} {dtype}, {format_size(math.prod(shape) * dtype.itemsize)}"


class CMeansWorkload(NamedTuple):
    """Passes of fuzzy c-means over `rows`."""

    rows: Rows
    cluster_counts: tuple[int, ...]
    """Each number of clusters that is fitted."""
    is_fit: bool
    """Otherwise it is one pass, which assigns rows to fitted clusters."""
    gpu_id: int | None = None
    """The GPU that holds the rows."""

    def get_work_dtype(self, result_dtype: np.dtype[Any] | None = None) -> np.dtype[Any]:
        """Return the narrowest type that a pass may compute in."""
        is_single = self.rows.dtype.kind == "f" and self.rows.dtype.itemsize <= 4
        return np.dtype(
            np.float32 if is_single and (result_dtype is None or result_dtype.itemsize <= 4) else np.float64
        )


type Workload = SearchWorkload | MatrixWorkload | CMeansWorkload


def get_kernel_spec(
    workload: SearchWorkload | MatrixWorkload, dtype: np.dtype[Any] | None
) -> tuple[KernelSpec, np.dtype[Any]]:
    """Return `FittedMeasure.get_kernel_spec` for the workload's inputs and the option `dtype`."""
    x, y = workload.inputs
    return workload.fitted.get_kernel_spec(x.dtype, y.dtype, dtype)


def get_row_width(workload: SearchWorkload | MatrixWorkload) -> int:
    """Return the number of dense elements that the longer input's average row costs."""
    (x, y), reader = workload.inputs, workload.fitted.reader
    return reader.estimate_row_width(x) if x is y else max(reader.estimate_row_width(x), reader.estimate_row_width(y))
