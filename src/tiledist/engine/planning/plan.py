"""The result of planning a call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tiledist_kernels.contract import Backend

from ...runtime.context import Strategy
from ...runtime.diagnostics import format_size
from .block_sizes import BlockSizes
from .layouts import Layout

if TYPE_CHECKING:
    from ...runtime.scheduling import Cluster


class Partitioning(NamedTuple):
    """How a call is divided into Dask tasks."""

    layout: Layout
    worker_count: int
    memory: int
    """The host memory budget of one worker, in bytes."""
    max_loaded_rows: float
    """A longer stripe is streamed from its source instead of being loaded."""
    shard: tuple[int, int] | None
    """The index of the shard, from 1, and the number of shards."""
    checkpoint: tuple[Path, int] | None
    """The directory of the checkpoint, and the number of partitions that it holds already."""


@dataclass(frozen=True, slots=True)
class ExecutionPlan:
    """How a call runs, as `explain` returns it and `--dry-run` prints it. No choice in it changes a distance.

    Attributes
    ----------
    device : str
        "cpu" or "cuda:N"; on a cluster's GPUs, "cuda".
    strategy : {"scan", "screen", "prune", "tree"}
        Measure every pair; only those that pass a low-precision bound; only those that first pass a bound from a few
        principal axes; or only those that a k-d tree lists.
    fallbacks : tuple of str
        The strategies that take over, in order, if a sample shows that too little is pruned or if a query's
        candidates overflow.
    shape : tuple of int
        The numbers of queries or rows of X, of rows or clusters that they are measured against, and of features.
    blocks : BlockSizes
        `x_rows` and `y_rows` in a block, the `cached_rows` that stay packed, and `thread_count`. With partitions,
        they are those of the largest one.
    partitioning : Partitioning or None
        The Dask tasks, or None if the call runs in memory.
    output : str
        The shape and size of the result.
    """

    device: str
    strategy: Strategy
    fallbacks: tuple[Strategy, ...]
    shape: tuple[int, int, int]
    blocks: BlockSizes
    partitioning: Partitioning | None
    _describe_output: Callable[[], str] = field(repr=False, compare=False)
    backend: Backend = field(repr=False, compare=False)
    cluster: "Cluster | None" = field(default=None, repr=False, compare=False)
    is_symmetric: bool = False
    """Whether each pair of one input is measured once, for both of its rows."""
    section_rows: int | None = None
    """The number of rows in each tree, if one tree of all rows would not fit the memory budget."""

    @property
    def output(self) -> str:
        return self._describe_output()

    @property
    def is_screened(self) -> bool:
        """Whether blocks are encoded for the screen, which may be a fallback."""
        return self.strategy == "screen" or "screen" in self.fallbacks

    def __str__(self) -> str:
        return "\n".join(self._format_lines())

    def _format_lines(self) -> Iterator[str]:
        (x_count, y_count, feature_count), blocks, partitioning = self.shape, self.blocks, self.partitioning
        workers = "" if partitioning is None else f"{_format_count(partitioning.worker_count, 'worker')} of "
        fallbacks = f", falling back to {' and then '.join(self.fallbacks)}" * bool(self.fallbacks)
        yield f"rows: {x_count:,} against {y_count:,}, with {_format_count(feature_count, 'feature')}"
        yield f"device: {self.device}, {workers}{_format_count(blocks.thread_count, 'thread')}"
        yield f"strategy: {self.strategy}{fallbacks}{'; each pair once' * self.is_symmetric}"
        if self.section_rows is not None:
            yield f"sections: a tree for every {min(self.section_rows, y_count):,} rows or fewer"
        yield f"blocks: up to {min(blocks.x_rows, x_count):,} x {min(blocks.y_rows, y_count):,} rows"
        memory = f"up to {min(blocks.cached_rows, max(x_count, y_count)):,} rows of each input stay packed"
        if partitioning is None:
            yield f"memory: {memory}"
        else:
            layout, (height, width) = partitioning.layout, partitioning.layout.max_shape
            yield f"partitions: {layout.partition_count:,} of up to {height:,} x {width:,} rows"
            if partitioning.shard is not None:
                yield "shard: {} of {}".format(*partitioning.shard)
            yield f"memory: at most {format_size(partitioning.memory)} a worker; {memory}"
            if partitioning.checkpoint is not None:
                yield "checkpoint: {}, {:,} done".format(*partitioning.checkpoint)
        yield f"output: {self.output}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
