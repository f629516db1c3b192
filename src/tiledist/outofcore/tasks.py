"""What every task of a partitioned call shares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tiledist_kernels.contract import Rows

from ..engine.fitting import FittedMeasure
from ..engine.planning.layouts import Layout, Partition
from ..inputs.dask_arrays import concatenate_chunks, find_chunk_slices
from ..runtime.checkpoints import Arrays, PartitionStore
from ..runtime.options import Options
from ..runtime.progress import Report
from ..runtime.scheduling import acquire_worker
from ..sources.stored import slice_rows
from .row_reports import relocate_errors


class PartitionProgress:
    """Converts the progress of partitions to that of the call, in pairs."""

    def __init__(self) -> None:
        self.report: Report | None = None
        self.pending_pairs: dict[Partition, int] = {}
        self.done = self.total = 0

    def create_stage(self, partition: Partition) -> Report | None:
        """Return the `progress` option for a partition that runs in this process."""
        pair_count = self.pending_pairs.get(partition, 0)
        return self.report and (lambda done, total: self._show(self.done + pair_count * done // max(total, 1)))

    def finish_partition(self, partition: Partition) -> None:
        """Count all pairs of a partition."""
        self.done += self.pending_pairs.pop(partition, 0)
        self._show(self.done)

    def _show(self, done: int) -> None:
        if self.report is not None and done < self.total:
            self.report(done, self.total)


@dataclass(frozen=True)
class TaskInputs:
    """All that a task needs beside its partition. Each worker receives it once."""

    fitted: FittedMeasure
    options: Options
    names: tuple[str, str]
    inputs: tuple[Rows, Rows]
    """The rows and the columns; None for those whose chunks Dask passes to each task."""
    layout: Layout
    max_loaded_rows: float
    concatenates: tuple[bool, bool]
    """For the rows and for the columns, whether a stripe's chunks are copied into one array."""
    planner_id: tuple[str, int]
    store: PartitionStore | None = None
    progress: PartitionProgress | None = None
    """Set only if the tasks run in the planner's own process."""

    @contextmanager
    def acquire_options(self, partition: Partition) -> Iterator[Options]:
        """Wait for the worker's other tasks, and yield the options to compute a partition with."""
        with acquire_worker(self.options, self.planner_id) as options:
            yield options._replace(progress=self.progress.create_stage(partition) if self.progress else None)

    def read_rows(self, side: int, span: slice, chunk: Any = None) -> Rows:
        """Return a stripe of the rows (side 0) or columns (side 1), from its `chunk` if Dask has computed one."""
        rows, name = self.inputs[side], self.names[side]
        if chunk is None:
            if not getattr(rows, "is_lazy", False) or span.stop - span.start > self.max_loaded_rows:
                return slice_rows(rows, span, self.max_loaded_rows)
            if rows.memory_chunks is None:
                chunk = rows[span]
            else:
                indices, slices = zip(*find_chunk_slices(rows.get_slab_offsets(), span), strict=True)
                chunk = concatenate_chunks(
                    slices, self.concatenates[side], *(rows.memory_chunks[index] for index in indices)
                )
        with relocate_errors({name: (name, span.start)}):
            return self.fitted.reader.read(name, chunk)

    def load_or_compute(self, partition: Partition, compute: Callable[[], Arrays]) -> Arrays:
        """Return a partition's result from the checkpoint, or else compute it and save it there."""
        return compute() if self.store is None else self.store.load_or_compute(partition.name, compute)
