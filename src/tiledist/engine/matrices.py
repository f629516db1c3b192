"""Filling a full, condensed or paired matrix in memory, block by block."""

import operator
from functools import partial

from tiledist_kernels.contract import Array, Backend, PackedBlock, Pairs, get_condensed_offset

from ..runtime.options import Options
from ..runtime.retries import run_with_retries
from ..runtime.threads import run_tasks
from .invalid_rows import UndefinedRows
from .outputs import Output, locate_output, require_matrix_memory
from .planning.block_sizes import is_single_block
from .planning.plan import ExecutionPlan
from .planning.planner import plan_execution
from .planning.workloads import MatrixWorkload, get_kernel_spec
from .tiling.blocks import Blocks
from .tiling.sweep import sweep_blocks, sweep_diagonal

NAN_DISTANCES = "their distances are NaN"
_MIN_COPY_BYTES = 1 << 21
_MAX_SMALL_STRING_WIDTH = 256


def compute_small_matrix(workload: MatrixWorkload, backend: Backend, options: Options) -> Array | None:
    """Return a matrix on the host for which planning would take longer than measuring, or None if it is not one.

    It is None too if a row is undefined or invalid, which the general path reports.
    """
    if workload.out is not None or options.memory or options.progress or not backend.is_host:
        return None
    form, fitted, (x, y) = workload.form, workload.fitted, workload.inputs
    (spec, dtype), reader = fitted.get_kernel_spec(x.dtype, y.dtype, options.dtype), fitted.reader
    x_count, y_count, width = len(x), len(y), max(reader.estimate_row_width(x), reader.estimate_row_width(y))
    if not (x_count and y_count) or dtype != spec.variant.stored or fitted.measure.validate_pairs is not None:
        return None
    if not is_single_block(backend, spec, (x_count, y_count, width)):
        return None
    if form == "condensed" and spec.variant.formula.producer == "strings" and width > _MAX_SMALL_STRING_WIDTH:
        return None  # The general path leaves out a long string's pair with itself.
    x_block = y_block = backend.pack(spec, reader.convert_block(backend, spec, "X", x[:], 0), 0)
    if workload.y is not None:
        y_block = backend.pack(spec, reader.convert_block(backend, spec, "Y", y[:], 0), 0)
    if x_block.status is not None or y_block.status is not None:
        return None
    matrix = backend.xp.empty((x_count, y_count) if form == "full" else workload.output_shape, dtype)
    if form == "full":
        pairs = Pairs.UPPER if x_block is y_block and fitted.is_symmetric else Pairs.ALL
        backend.compute_matrix(x_block, y_block, pairs, matrix)
    elif form == "condensed":
        backend.compute_condensed(x_block, y_block, x_count, matrix)
    else:
        backend.compute_paired(x_block, y_block, matrix)
    return matrix


def compute_matrix(
    workload: MatrixWorkload, options: Options, plan: ExecutionPlan | None = None
) -> tuple[Array, UndefinedRows]:
    """Return a matrix, in `workload.out` if that is given, and its undefined rows. The back end must be active."""
    first_plan = plan or plan_execution(workload, options)
    backend, (spec, dtype), shape = first_plan.backend, get_kernel_spec(workload, options.dtype), workload.output_shape
    location, array = locate_output(backend, spec, workload.gpu_id, dtype, workload.out), workload.out
    if array is not None and array.shape != shape:
        raise ValueError(f"out has shape {array.shape}, but the result has shape {shape}")
    if array is None:
        require_matrix_memory(location.backend, shape, dtype)
        array = location.backend.xp.empty(shape, dtype)
    filler = _MatrixFiller(workload, options, backend, Output(backend, location, array))

    def fill(limited: Options) -> UndefinedRows:
        is_retry = limited is not options
        return filler.fill(plan_execution(workload, limited._replace(device=backend.name)) if is_retry else first_plan)

    return array, run_with_retries(backend, options, fill)


class _MatrixFiller:
    """Writes each pair of blocks into an `Output`."""

    def __init__(self, workload: MatrixWorkload, options: Options, backend: Backend, output: Output) -> None:
        self._workload, self._options, self._backend, self._output = workload, options, backend, output
        self._spec = get_kernel_spec(workload, options.dtype)[0]
        self._is_mirrored = workload.is_self and workload.fitted.is_symmetric

    def fill(self, plan: ExecutionPlan) -> UndefinedRows:
        """Fill the whole matrix, and return the undefined rows."""
        workload, sizes, progress = self._workload, plan.blocks, self._options.progress
        create_blocks = partial(Blocks, self._backend, workload.fitted.measure, self._spec)
        x_blocks = y_blocks = create_blocks("X", workload.x, sizes.x_rows)
        if workload.y is not None:
            y_blocks = create_blocks("Y", workload.y, sizes.y_rows)
        if workload.form == "paired":
            sweep_diagonal(x_blocks, y_blocks, sizes, self._write_paired, progress)
        else:
            write = self._write_full if workload.form == "full" else self._write_condensed
            is_upper, is_full = plan.is_symmetric, workload.form == "full"
            sweep_blocks(x_blocks, y_blocks, sizes, write, progress, is_upper=is_upper, needs_own_pairs=is_full)
        self._output.flush()
        return {blocks.name: blocks.undefined_rows for blocks in (x_blocks, y_blocks)}

    def _allocate(self, *shape: int) -> Array:
        return self._backend.xp.empty(shape, self._spec.variant.stored)

    def _stage_rectangle(self, x: PackedBlock, y: PackedBlock) -> Array:
        block = self._allocate(x.size, y.size)
        pairs = Pairs.UPPER if x is y and self._is_mirrored else Pairs.ALL
        self._backend.compute_matrix(x._replace(row_start=0), y._replace(row_start=0), pairs, block)
        return block

    def _store_rectangle(self, block: Array, row_start: int, column_start: int) -> None:
        output, location = self._output, self._output.location

        def assign(block: Array) -> None:
            target = output.array[row_start : row_start + len(block), column_start : column_start + block.shape[1]]
            # One thread's page faults are slower than the download.
            thread_count = location.backend.get_worker_count(self._options.threads) if location.is_downloaded else 1
            thread_count = max(min(thread_count, block.nbytes // _MIN_COPY_BYTES), 1)
            step = -(-len(block) // thread_count)

            def copy_rows(_: int, start: int) -> None:
                target[start : start + step] = block[start : start + step]

            run_tasks(copy_rows, range(0, len(block), step), thread_count)

        output.store_block(block, assign)

    def _write_full(self, _: int, x: PackedBlock, y: PackedBlock) -> None:
        if self._output.location.is_direct:
            self._backend.compute_matrix(x, y, Pairs.UPPER if self._is_mirrored else Pairs.ALL, self._output.array)
            return
        block = self._stage_rectangle(x, y)
        self._store_rectangle(block, x.row_start, y.row_start)
        if self._is_mirrored and x.row_start != y.row_start:
            self._store_rectangle(block.T, y.row_start, x.row_start)

    def _write_condensed(self, _: int, x: PackedBlock, y: PackedBlock) -> None:
        output, row_count = self._output, len(self._workload.x)
        if output.location.is_direct:
            self._backend.compute_condensed(x, y, row_count, output.array)
            return
        if x.row_start == y.row_start:
            block = self._allocate(x.size * (x.size - 1) // 2)
            self._backend.compute_condensed(x._replace(row_start=0), y._replace(row_start=0), x.size, block)
        else:
            block = self._stage_rectangle(x, y).ravel()
        rows, columns = range(x.row_start, x.row_start + x.size), range(y.row_start, y.row_start + y.size)

        def assign(block: Array) -> None:
            source_offset = 0
            for i in rows:
                j = max(i + 1, columns.start)
                offset, length = get_condensed_offset(i, j, row_count), columns.stop - j
                output.array[offset : offset + length] = block[source_offset : source_offset + length]
                source_offset += length

        output.store_block(block, assign)

    def _write_paired(self, _: int, x: PackedBlock, y: PackedBlock) -> None:
        output = self._output
        if output.location.is_direct:
            self._backend.compute_paired(x, y, output.array)
            return
        block = self._allocate(x.size)
        self._backend.compute_paired(x._replace(row_start=0), y._replace(row_start=0), block)
        output.store_block(block, partial(operator.setitem, output.array, slice(x.row_start, x.row_start + x.size)))
