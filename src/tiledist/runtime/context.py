"""How a call is run, beyond the options that the manual documents."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from .checkpoints import Checkpoint

type Strategy = Literal["scan", "screen", "prune", "tree"]
"""How a search finds its pairs. See `ExecutionPlan`."""


class RunContext(NamedTuple):
    """The `context` argument of the computing calls, for the command line, `explain`, tests and benchmarks."""

    checkpoint: "Checkpoint | None" = None
    shard_index: int = 1
    """From 1 to `shard_count`."""
    shard_count: int | None = None
    is_merge: bool = False
    """Whether the call combines the partitions that the shards have saved, and computes nothing."""
    is_dry_run: bool = False
    """Whether the call returns its `ExecutionPlan` in place of its result."""
    has_cluster: bool = False
    """Whether rows in memory are distributed to the active Dask client too."""
    is_command: bool = False
    """Whether the process ends after this call, so that no later call repays the start of a GPU."""
    strategy: Strategy | None = None
    """The strategy to use wherever it supports the metric, whatever the cost models estimate."""
    spill_directory: Path | None = None
    """The directory of temporary files. The default is the system's."""

    @property
    def is_shard(self) -> bool:
        """Whether the call saves one shard's partitions to the checkpoint, and returns None."""
        return self.shard_count is not None and not self.is_merge

    def for_worker(self) -> "RunContext":
        """Return the context of a task, which runs one partition in memory."""
        return RunContext(strategy=self.strategy, spill_directory=self.spill_directory)


DEFAULT_CONTEXT = RunContext()
