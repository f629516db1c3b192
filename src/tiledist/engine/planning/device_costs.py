"""What `device="auto"` means for inputs on the host: the device on which a cost model expects the job to end sooner."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.contract import KernelSpec, Rows, SetFormula

from ...runtime.context import RunContext
from ...runtime.devices import choose_backend, is_gpu_open, may_have_gpu
from ...runtime.options import Options
from ...sources.tensors import get_gpu_id
from ..fitting import FittedMeasure
from .tree_costs import MIN_TREE_ROWS, TreeCosts, supports_tree
from .workloads import (
    DEFAULT_NEIGHBOR_COUNT,
    CMeansWorkload,
    MatrixWorkload,
    SearchWorkload,
    Workload,
    get_kernel_spec,
    get_row_width,
)

# A *step* is one float32 squared difference, as in `Formula.estimate_steps`. docs/gpu.md derives the values.
_REFERENCE_GPU_STEP_RATE = 1.2e13
"""Assumed for a GPU that is not open yet: an H100's."""
_GPU_START_SECONDS = 2.5
"""Importing CuPy and numba-cuda, creating the context, and loading cached kernels."""
_GPU_CALL_SECONDS, _GPU_SCREEN_SECONDS, _GPU_PASS_SECONDS = 6e-4, 3e-3, 2e-4
_UPLOAD_RATE, _DOWNLOAD_RATE = 8e9, 8e9
"""Bytes a second, with the host's copy into or out of pinned memory."""
_CPU_WRITE_RATE, _MAX_WRITING_THREADS = 3e9, 8
"""Bytes a second with which one thread fills a new array, and the threads beyond which page faults contend."""
_CPU_ROW_STEPS, _CPU_ENTRY_STEPS, _GPU_PAIR_STEPS = 20, 2000, 32
"""Packing a value, entering a neighbor into a list, and storing and selecting a pair of a direct tile."""
_GPU_SCREEN_SPEEDUP, _GPU_CANDIDATES_PER_NEIGHBOR, _GPU_CANDIDATE_COST = 40, 40, 32
_GPU_OTHER_PRODUCER_COST = 4
"""Sets, strings and sparse rows use a GPU's lanes this many times worse than dense rows do, relative to a CPU's."""
_CMEANS_STEPS_PER_FEATURE, _CMEANS_RULE_STEPS = 1.5, 32
_EXPECTED_PASS_COUNT = 30


class Estimate(NamedTuple):
    """A job's expected time on each device."""

    cpu_seconds: float
    gpu_fixed_seconds: float
    """Launches and transfers."""
    gpu_steps: float
    work: np.dtype[Any]
    """The type that those steps are computed in."""


_forgone_seconds = 0.0
"""The time that an open GPU would have saved this process so far."""


def _spans_processes(context: RunContext) -> bool:
    """Return whether the call is shared among the shards of a batch job, or among a cluster's workers."""
    if context.shard_count or context.is_merge or context.has_cluster:
        return True
    if "distributed" not in sys.modules:
        return False
    from ...runtime.scheduling import get_active_client

    return get_active_client() is not None


def is_device_undecided(options: Options, gpu_id: int | None) -> bool:
    """Return whether the cost model chooses. Shards and workers must agree on a device, so they take any GPU."""
    return options.device == "auto" and gpu_id is None and may_have_gpu() and not _spans_processes(options.context)


def select_device(workload: Workload, options: Options) -> Options:
    """Return `options` with the faster device for `workload` in place of "auto", if the cost model chooses."""
    if not is_device_undecided(options, workload.gpu_id):
        return options
    if isinstance(workload, SearchWorkload):
        return choose_device(options, estimate_search(workload, options))
    if isinstance(workload, CMeansWorkload):
        # The last bits of a fit depend on the device, so the choice may not depend on earlier calls.
        return choose_device(options, estimate_cmeans(workload), counts_start=options.context.is_command)
    if get_gpu_id(workload.out) is not None:
        return options
    return choose_device(options, estimate_matrix(workload, options))


def choose_device(options: Options, estimate: Estimate, *, counts_start: bool = True) -> Options:
    """Return `options` with the faster device in place of "auto".

    With `counts_start`, a GPU is opened only once this job and the earlier ones together would have repaid that.
    """
    global _forgone_seconds
    reference_rate = _REFERENCE_GPU_STEP_RATE * 4 / estimate.work.itemsize
    saving = estimate.cpu_seconds - estimate.gpu_fixed_seconds - estimate.gpu_steps / reference_rate
    if saving > 0 and counts_start and not is_gpu_open():
        total_saving = _forgone_seconds + saving
        if not options.context.is_dry_run:
            _forgone_seconds = total_saving
        saving = total_saving - _GPU_START_SECONDS
    if saving <= 0:
        return options._replace(device="cpu")
    gpu = choose_backend("auto")
    gpu_seconds = estimate.gpu_fixed_seconds + estimate.gpu_steps / gpu.estimate_step_rate(estimate.work)
    return options._replace(device=gpu.name if gpu_seconds < estimate.cpu_seconds else "cpu")


def _count_bytes(fitted: FittedMeasure, rows: Rows) -> int:
    return (
        len(rows)
        * fitted.reader.estimate_row_width(rows)
        * (rows.dtype.itemsize if fitted.measure.input_type.is_matrix else 4)
    )


def _count_cpu_seconds(spec: KernelSpec, options: Options, steps: float) -> float:
    cpu = choose_backend("cpu")
    return steps / cpu.estimate_step_rate(_get_step_type(spec)) / cpu.get_worker_count(options.threads)


def _get_step_type(spec: KernelSpec) -> np.dtype[Any]:
    """Return the type whose step rate applies. The costs of other producers than the dense one allow for theirs."""
    return spec.variant.work if spec.variant.formula.producer == "dense" else np.dtype(np.float32)


def _count_gpu_pair_steps(spec: KernelSpec, width: int) -> float:
    formula = spec.variant.formula
    return formula.estimate_steps(width) * (1 if formula.producer == "dense" else _GPU_OTHER_PRODUCER_COST)


def estimate_matrix(workload: MatrixWorkload, options: Options) -> Estimate:
    """Estimate the time of a matrix on each device."""
    fitted, x, y, pair_count = workload.fitted, workload.x, workload.y, math.prod(workload.output_shape)
    inputs, (spec, dtype) = [x] if y is None else [x, y], get_kernel_spec(workload, options.dtype)
    width, output_bytes = get_row_width(workload), pair_count * dtype.itemsize
    if y is None and fitted.is_symmetric:
        pair_count = min(pair_count, len(x) ** 2 // 2)
    cpu_steps = pair_count * spec.variant.formula.estimate_steps(width) + sum(map(len, inputs)) * width * _CPU_ROW_STEPS
    writing_threads = min(choose_backend("cpu").get_worker_count(options.threads), _MAX_WRITING_THREADS)
    write_seconds = output_bytes / _CPU_WRITE_RATE / writing_threads
    upload_seconds = sum(_count_bytes(fitted, rows) for rows in inputs) / _UPLOAD_RATE
    return Estimate(
        _count_cpu_seconds(spec, options, cpu_steps) + write_seconds,
        _GPU_CALL_SECONDS + upload_seconds + max(output_bytes / _DOWNLOAD_RATE, write_seconds),
        pair_count * _count_gpu_pair_steps(spec, width),
        _get_step_type(spec),
    )


def estimate_search(workload: SearchWorkload, options: Options, query_count: int | None = None) -> Estimate:
    """Estimate the time of a search on each device. `query_count` replaces the number of the workload's queries."""
    fitted, base, cpu, width = workload.fitted, workload.base, choose_backend("cpu"), get_row_width(workload)
    spec, _ = get_kernel_spec(workload, options.dtype)
    is_self, row_count, formula = workload.is_self, len(base), spec.variant.formula
    query_count, k = query_count or len(workload.inputs[0]), workload.goal.k or DEFAULT_NEIGHBOR_COUNT
    prepared_on = {device.partition(":")[0] for device in workload.prepared or ()}
    pair_count = query_count * row_count / (2 if is_self and fitted.is_symmetric else 1)

    screened_count = None if "cpu" in prepared_on else query_count
    is_screened = cpu.can_screen(spec) and cpu.is_screen_profitable(spec, screened_count, row_count, width)
    cpu_steps = pair_count * formula.estimate_steps(width) / (cpu.screen_speedup if is_screened else 1)
    cpu_steps += query_count * k * _CPU_ENTRY_STEPS + (
        0 if "cpu" in prepared_on else row_count * width * _CPU_ROW_STEPS
    )
    cpu_seconds = _count_cpu_seconds(spec, options, cpu_steps)
    if row_count >= MIN_TREE_ROWS and supports_tree(cpu, fitted, spec):
        costs = TreeCosts(spec, row_count, width)
        tree_nanoseconds = costs.build_nanoseconds + query_count * costs.estimate_query_nanoseconds(k)
        cpu_seconds = min(cpu_seconds, tree_nanoseconds * 1e-9 / cpu.get_worker_count(options.threads))

    uploaded_count = query_count * (not is_self) + row_count * (is_self or "cuda" not in prepared_on)
    transfer_seconds = _count_bytes(fitted, base) / max(row_count, 1) * uploaded_count / _UPLOAD_RATE
    fixed_seconds = _GPU_CALL_SECONDS + transfer_seconds + query_count * k * 12 / _DOWNLOAD_RATE
    pair_steps = _count_gpu_pair_steps(spec, width)
    gpu_steps = pair_count * (pair_steps + _GPU_PAIR_STEPS)
    if formula.geometry is not None or isinstance(formula, SetFormula):
        screened_steps = pair_count * max(width, 128) / _GPU_SCREEN_SPEEDUP * 4 / _get_step_type(spec).itemsize
        screened_steps += query_count * k * _GPU_CANDIDATES_PER_NEIGHBOR * _GPU_CANDIDATE_COST * pair_steps
        gpu_steps = min(gpu_steps, screened_steps + _GPU_SCREEN_SECONDS * _REFERENCE_GPU_STEP_RATE)
    return Estimate(cpu_seconds, fixed_seconds, gpu_steps, _get_step_type(spec))


def estimate_cmeans(workload: CMeansWorkload) -> Estimate:
    """Estimate the time of all passes. The `threads` option has no effect, because it may change no bit of a fit."""
    cpu, rows, work = choose_backend("cpu"), workload.rows, workload.get_work_dtype()
    (row_count, feature_count), cluster_count = rows.shape, sum(workload.cluster_counts)
    pass_count = _EXPECTED_PASS_COUNT if workload.is_fit else 1
    steps = pass_count * row_count * cluster_count * (feature_count * _CMEANS_STEPS_PER_FEATURE + _CMEANS_RULE_STEPS)
    upload_seconds = row_count * feature_count * rows.dtype.itemsize / _UPLOAD_RATE
    fixed_seconds = _GPU_SCREEN_SECONDS + upload_seconds + pass_count * _GPU_PASS_SECONDS
    return Estimate(steps / cpu.estimate_step_rate(work) / cpu.get_worker_count(None), fixed_seconds, 2 * steps, work)
