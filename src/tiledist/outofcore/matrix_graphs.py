"""A partitioned matrix: a lazy Dask array, or partitions streamed into an array in memory or on disk."""

import functools
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from tiledist_kernels.contract import Rows, get_condensed_offset

from ..engine.invalid_rows import UndefinedRows
from ..engine.matrices import NAN_DISTANCES
from ..engine.outputs import require_matrix_memory, validate_output
from ..engine.planning.layouts import Partition
from ..engine.planning.plan import ExecutionPlan
from ..engine.planning.planner import is_result_spilled
from ..engine.planning.workloads import MatrixWorkload
from ..formats.output.destination import Destination
from ..formats.output.remote import create_destination
from ..runtime.checkpoints import Arrays, PartitionStore
from ..runtime.devices import choose_backend
from ..runtime.options import Options, validate_result_dtype
from ..sources import tensors
from ..sources.memory_maps import get_mapped_file, lease_pages, would_overwrite
from ..sources.stored import is_store
from ..sources.temporary_files import allocate_mapped_array
from .matrix_tasks import compute_partition, get_output_slices, run_blockwise_task, run_eager_task, run_lazy_task
from .partitions import PartitionedCall
from .row_reports import import_undefined_rows, merge_undefined_rows
from .tasks import TaskInputs

_BATCH_PER_WORKER, _LOCAL_BATCH = 8, 4096
"""Only this many partitions are submitted at once, so that workers cannot run far ahead of the writing."""
_CHECKSUM = "checksum"
"""The key of a block's CRC-32 in the marker of its partition."""


def validate_stored_output(out: Any, dtype: np.dtype[Any] | None, *inputs: Rows) -> Any:
    """Return the argument `out` as an array or a `Destination`, validated in all but its shape."""
    if isinstance(out, str | os.PathLike):
        sources = (
            getattr(rows, "directory", None) or getattr(rows, "url", None) or get_mapped_file(rows) for rows in inputs
        )
        return create_destination(Path(out), filter(None, sources), ("array", "store"))
    if out is None or isinstance(out, Destination):
        return out
    if any(would_overwrite(out, rows) for rows in inputs):
        raise ValueError("out is also an input, which would be overwritten")
    if not is_store(out):
        return validate_output(out, dtype, *inputs)
    if dtype is not None and out.dtype != dtype:
        raise ValueError(f"out holds {out.dtype}, but dtype={dtype} was requested")
    validate_result_dtype(out.dtype)
    return out


class PartitionedMatrix(PartitionedCall):
    """Computes a matrix on the partitions of a plan."""

    def __init__(self, workload: MatrixWorkload, options: Options, plan: ExecutionPlan) -> None:
        super().__init__(workload, options, plan, ("X", "X" if workload.is_self else "Y"))
        self._form, self._shape, self._out = workload.form, workload.output_shape, workload.out
        self.options = options._replace(dtype=self.dtype.newbyteorder("="))

    def count_pairs(self, partition: Partition) -> int:
        if self._form == "full":
            return super().count_pairs(partition)
        (span,) = get_output_slices(self._form, self.layout, partition)
        return span.stop - span.start

    def get_chunk_bounds(self) -> tuple[list[int], list[int]]:
        return self.layout.rows, self.layout.rows if self._form == "paired" else self.layout.columns

    def get_chunk_indices(self, partition: Partition) -> tuple[int, int]:
        return partition.i, partition.i if self._form == "paired" else partition.j

    def count_partners(self) -> tuple[int, int]:
        return (1, 1) if self._form == "paired" else super().count_partners()

    def compute_matrix(self) -> tuple[Any, UndefinedRows]:
        """Return the filled array, which is None for a shard, and the undefined rows."""
        out, shape, checkpoint = self._out, self._shape, self.context.checkpoint
        if getattr(out, "shape", shape) != shape:
            raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
        if out is None and not self.context.is_shard and is_result_spilled(math.prod(shape), self.options):
            self._out = allocate_mapped_array(shape, self.dtype, self.context.spill_directory)
        elif out is None and not self.context.is_shard:
            require_matrix_memory(choose_backend("cpu"), shape, self.dtype)
        elif isinstance(out, Destination) and not self.context.is_shard:
            is_resumed = checkpoint is not None and any(checkpoint.get_directory(self.cluster.device).glob("matrix.*"))
            if not is_resumed:
                out.require_disk_space(math.prod(shape) * self.dtype.itemsize)
        self.open_checkpoint()
        with ExitStack() as cleanup:
            undefined: Arrays = {}
            if self.store is not None and self._is_filled_in_place:
                target = cleanup.enter_context(self._open_target(self.store.directory / f"matrix{out.suffix}"))
                undefined = self._verify_markers(self.store, target)
                cleanup.enter_context(self.track_partitions())
                partitions = list(self.progress.pending_pairs)
            else:
                partitions = cleanup.enter_context(self.track_partitions())
                target = cleanup.enter_context(self._open_target(None))
            undefined = merge_undefined_rows([undefined, self._fill_target(partitions, target)])
        return target, import_undefined_rows(undefined, self.names)

    @property
    def _is_filled_in_place(self) -> bool:
        """Whether the unfinished output is itself the checkpoint, so that a partition's file only marks it done."""
        return self.store is not None and isinstance(self._out, Destination) and self.context.shard_count is None

    @contextmanager
    def _open_target(self, partial_path: Path | None) -> Iterator[Any]:
        if self.context.is_shard:
            yield None
        elif isinstance(self._out, Destination):
            with self._out.open_array(self._shape, self.dtype, partial_path) as array:
                yield array
        else:
            yield np.empty(self._shape, self.dtype) if self._out is None else self._out

    def _verify_markers(self, markers: PartitionStore, target: Any) -> Arrays:
        """Remove the markers whose blocks in `target` fail their checksums. Return the others' undefined rows."""

        def compute_stored_checksum(slices: tuple[slice, ...], is_transposed: bool) -> int:
            block = lease_pages(np.asarray(target[slices]))
            return self._compute_checksum(block.T if is_transposed else block)

        stored_names, undefined = markers.list_names(), []
        for partition in self.layout.iterate_partitions():
            if partition.name not in stored_names:
                continue
            marker, slices = markers.load(partition.name) or {}, get_output_slices(self._form, self.layout, partition)
            checksum, is_mirrored = marker.get(_CHECKSUM), self.layout.is_triangular and partition.i != partition.j
            if (
                checksum is not None
                and checksum == compute_stored_checksum(slices, False)
                and (not is_mirrored or checksum == compute_stored_checksum(slices[::-1], True))
            ):
                undefined.append(marker)
            else:
                markers.remove(partition.name)
        return merge_undefined_rows(undefined)

    def _compute_checksum(self, block: np.ndarray) -> int:
        return zlib.crc32(np.ascontiguousarray(block, self.options.dtype).reshape(-1).view(np.uint8).data)

    def _fill_target(self, partitions: list[Partition], target: Any) -> Arrays:
        """Write the partitions, and return their undefined rows."""
        layout, form, is_local = self.layout, self._form, self.cluster.client is None
        markers = self.store if self._is_filled_in_place else None
        inputs = self.create_task_inputs(
            None if markers else self.store, uses_graph=not is_local, reports_progress=True
        )
        undefined: Arrays = {}

        def get_view(slices: tuple[slice, ...]) -> np.ndarray | None:
            return lease_pages(np.asarray(target[slices])) if isinstance(target, np.ndarray) else None

        def write_block(slices: tuple[slice, ...], block: np.ndarray) -> None:
            if (view := get_view(slices)) is not None:
                view[...] = block
            elif block.size:
                with tensors.use_array_device(target):
                    target[slices] = block if is_store(target) else tensors.Origin(target).convert_array(block)

        def deliver(key: tuple[Any, ...], arrays: Arrays, is_written: bool = False) -> None:
            partition, block = Partition(*key[1:]), arrays.get("distances")
            if block is not None and not is_written:
                write_block(get_output_slices(form, layout, partition), block)
            if block is not None and layout.is_triangular and partition.i != partition.j:
                write_block(layout.get_slices(partition)[::-1], block.T)
            if markers is not None:
                getattr(target, "flush", bool)()
                checksum = np.uint32(self._compute_checksum(arrays["distances"]))
                markers.save(partition.name, {**merge_undefined_rows([arrays]), _CHECKSUM: checksum})
            undefined.update(merge_undefined_rows([undefined, arrays]))
            self.progress.finish_partition(partition)

        def compute_in_place(partition: Partition) -> None:
            view = get_view(get_output_slices(form, layout, partition))
            view = view if view is not None and view.flags.c_contiguous and view.dtype.isnative else None
            deliver(("", *partition), compute_partition(inputs, form, partition, (None, None), view), view is not None)

        if is_local and inputs.store is None:
            for partition in partitions:
                compute_in_place(partition)
            return undefined
        from dask.task_spec import Task

        (input_graph, arrays, get_arguments), returns_result = self.start_graph(inputs), not self.context.is_shard
        for batch in batched(partitions, _LOCAL_BATCH if is_local else _BATCH_PER_WORKER * self.cluster.worker_count):
            keys: dict[Any, Partition] = {(f"{self.token}-partition", *partition): partition for partition in batch}
            graph = {key: Task(key, run_eager_task, *get_arguments(keys[key]), form, returns_result) for key in keys}
            self.run_graph(input_graph | graph, arrays, list(keys), deliver)
        return undefined

    def build_lazy_matrix(self) -> Any:
        """Return the result as a Dask array, with a chunk for each partition."""
        from dask.array.core import Array
        from dask.highlevelgraph import HighLevelGraph
        from dask.task_spec import Task

        bounds = [self.layout.rows, self.layout.columns][: len(self._shape)]
        if self._form == "condensed":
            bounds = [[get_condensed_offset(i, i + 1, len(self.x)) for i in self.layout.rows]]
        chunks = [tuple(np.diff(axis_bounds).tolist()) for axis_bounds in bounds]
        inputs, meta = self.create_task_inputs(), np.empty((0,) * len(chunks), self.dtype)
        warning = self.create_warning_task(NAN_DISTANCES, self.layout.partition_count)
        if self.layout.partition_count > 1:
            return self._build_blockwise(inputs, warning, chunks, meta)
        (_, arrays, get_arguments), key = self.start_graph(inputs), (self.token, *[0] * len(chunks))
        layer: Any = {key: Task(key, run_lazy_task, *get_arguments(Partition(0, 0)), self._form, warning)}
        return Array(HighLevelGraph.from_collections(self.token, layer, arrays), self.token, chunks, meta=meta)

    def _build_blockwise(
        self, inputs: TaskInputs, warning: Any, chunks: list[tuple[int, ...]], meta: np.ndarray
    ) -> Any:
        """Return a blockwise layer, which costs nothing for the chunks that are never computed."""
        from dask.array.blockwise import blockwise
        from dask.array.core import Array
        from dask.array.creation import arange
        from dask.delayed import Delayed
        from dask.highlevelgraph import HighLevelGraph

        (sides, arrays), output_indices = self.create_stripe_tasks(inputs), "ij"[: len(chunks)]
        operands: list[Any] = []
        for bounds, index in zip(self.layout[:2], "ij", strict=True):
            operands += [arange(len(bounds) - 1, chunks=1), index]
        for tasks, index in zip(sides, "ii" if self._form == "paired" else "ij", strict=True):
            if tasks is None:
                operands += [None, None]
                continue
            name = tasks[0].key[0]
            graph = HighLevelGraph.from_collections(name, {task.key: task for task in tasks}, arrays)
            operands += [Array(graph, name, ((1,) * len(tasks),), dtype=object), index]
        return blockwise(
            functools.partial(run_blockwise_task, inputs, self._form),
            output_indices,
            *operands,
            *(Delayed(warning.key, {warning.key: warning}), None),
            name=self.token,
            adjust_chunks=dict(zip(output_indices, chunks, strict=True)),
            align_arrays=False,
            concatenate=True,
            meta=meta,
        )
